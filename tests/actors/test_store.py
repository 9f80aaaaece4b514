from types import SimpleNamespace

import numpy as np
import pytest

from headrace.actors import orders
from headrace.actors import store as store_module
from headrace.actors.orders import Badge, Receipt
from headrace.actors.pace import Pace
from headrace.actors.replay import ReplayBuffer
from headrace.actors.store import Store
from headrace.models import Block


def numbered(ids, version=0):
    """Sample i has 1 + i % 3 rows, each holding i."""
    ids = np.asarray(ids)
    lengths = 1 + ids % 3
    items = {"id": ids, "length": lengths, "version": np.full(len(ids), version)}
    return Block(items, {"row": np.repeat(ids, lengths)})


def assert_whole(block):
    assert block.rows["row"].tolist() == numbered(block.items["id"]).rows["row"].tolist()


@pytest.mark.parametrize(("capacity", "rows"), [(7, 1000), (1000, 20)])
def test_a_full_buffer_keeps_the_newest_samples_whole(capacity, rows):
    buffer, rng, added = (
        ReplayBuffer(numbered([0]), capacity, 8 * rows),
        np.random.default_rng(0),
        0,
    )
    for size in rng.integers(1, 15, 50):
        buffer.add(numbered(np.arange(added, added := added + size)))
        kept = buffer.read(np.arange(len(buffer)))
        assert kept.items["id"].tolist() == list(range(added - len(buffer), added))
        assert len(kept) == min(capacity, added) or len(kept.rows["row"]) > rows - 3
        assert_whole(kept)


@pytest.fixture
def opened(monkeypatch):
    monkeypatch.setattr(store_module, "WAIT_SECONDS", 0)

    def opened(**pace):
        store = Store(np.random.SeedSequence(0))
        store.open(
            Pace(**{"batch_size": 4, "max_lag": 8, "replay": 0, "actors": 1, "timed": True} | pace),
        )
        store.take(0, {}, 0.0)
        return store

    return opened


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("actors", "max_lag", "replay"), [(1, 0, 0), (3, 2, 0), (9, 30, 0), (3, 2, 4)]
)
def test_any_interleaving_keeps_the_bounds_and_loses_nothing(opened, seed, actors, max_lag, replay):
    store, rng = opened(actors=actors, max_lag=max_lag, replay=replay), np.random.default_rng(seed)
    held, made, step, fresh, replayed = {}, 0, 0, [], 0
    for who in rng.integers(actors + 1, size=1500):
        if who == actors:
            block = store.take(step, {}, 0.001)
            if block is not None:
                assert_whole(block)
                lag = step + np.arange(len(block)) // 4 - block.items["version"]
                assert replay or lag.max() <= max_lag
                fresh += block.items["id"][block.items["fresh"]].tolist()
                replayed += (~block.items["fresh"]).sum()
                step += len(block) // 4
        elif order := held.pop(who, None):
            ids = np.arange(made, made := made + order.size)
            store.put(numbered(ids, order.version), Receipt(order.serial))
        elif (order := store.order(Badge(who), int(rng.integers(1, 40)))).size:
            held[who] = order
    status = store.status()
    assert step > 20
    assert len(set(fresh)) == len(fresh)
    assert made == status["scored"] == len(fresh) + status["dropped"] + store._queued
    assert replayed <= replay * made
    assert not replay or (replayed > 0 and status["dropped"] == 0)


@pytest.mark.parametrize("replay", [0, 4])
def test_a_full_store_stops_the_actors(opened, replay):
    store, made = opened(replay=replay), 0
    while (order := store.order(Badge(0), 100)).size:
        store.put(numbered(np.arange(made, made := made + order.size)), Receipt(order.serial))
        assert made < 100
    assert made >= 4


def test_the_store_owns_what_it_is_given(opened):
    store, block = opened(), numbered([0, 1, 2, 3])
    store.put(block, Receipt(store.order(Badge(0), 4).serial))
    block.rows["row"][:] = -1
    assert_whole(store.take(0, None, 0.0))


def test_versions_only_rise_and_known_weights_are_not_sent_again(opened):
    store = opened()
    store.take(5, {"w": np.array(5)}, 0.0)
    store.take(3, {"w": np.array(3)}, 0.0)
    order = store.order(Badge(0), 1)
    assert (order.version, order.weights["w"]) == (5, 5)
    assert store.order(Badge(0), 1).weights is None
    store.close()
    assert store.order(Badge(0), 1) is None


def test_a_lost_actors_job_is_dealt_again_and_its_late_answer_is_refused(opened):
    store = opened(batch_size=2, max_lag=0, timed=False, dealt=True, actors=2)
    store.take(0, ["first", "second"], 0.0)
    lost, kept = store.order(Badge(0), 1), store.order(Badge(1), 1)
    store.roll_call([1, 0])
    assert store.order(Badge(0), 1) is None
    again = store.order(Badge(0, 1), 1)
    assert (lost.weights, kept.weights, again.weights) == ("first", "second", "first")
    for i, order in enumerate((lost, kept, again)):
        store.put(numbered([i]), Receipt(order.serial))
    assert store.take(0, None, 0.0).items["id"].tolist() == [1, 2]


@pytest.mark.parametrize(("replay", "kept"), [(0, 0), (4, 4)])
def test_after_a_return_to_a_checkpoint_only_costly_samples_are_kept(opened, replay, kept):
    store = opened(replay=replay)
    store.take(9, {"w": 9}, 0.0)
    order = store.order(Badge(0), 4)
    store.open(store._pace)
    store.take(2, {"w": 2}, 0.0)
    store.put(numbered(range(order.size), order.version), Receipt(order.serial))
    assert store.status()["scored"] == kept
    assert store.order(Badge(0), 4).weights == {"w": 2}


def test_an_order_is_overdue_only_when_far_slower_than_any_before(opened, monkeypatch):
    store, clock = opened(replay=4), [0.0]
    monkeypatch.setattr(orders, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    first, _ = (store.order(Badge(i), 1) for i in range(2))
    clock[0] = 100.0
    assert (store.overdue(None, 0), store.overdue(99, 0)) == ({}, {Badge(0): 100, Badge(1): 100})
    store.put(numbered([0]), Receipt(first.serial))
    clock[0] = 1999.0
    assert store.overdue(None, 0) == {}
    clock[0] = 2001.0
    assert (store.overdue(None, 0), store.overdue(None, 1001)) == ({Badge(1): 2001}, {})


def test_an_actor_that_never_turns_up_at_a_new_store_is_overdue(opened):
    store = opened()
    store.expect([Badge(0), Badge(1)])
    store.put(numbered([0]), Receipt(store.order(Badge(0), 1).serial))
    assert store.overdue(1e-9, 0).keys() == {Badge(1)}
