import socket
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from headrace.actors.pace import Pace
from headrace.actors.trainer import Progress, Report
from headrace.envs import HyperGrid, InputError
from headrace.workflows import GFlowNet
from headrace.workflows.bottleneck import bottleneck
from headrace.workflows.cli import app
from headrace.workflows.meter import Meter
from headrace.workflows.metrics import BY_ACTOR, FLOW, METRICS, PER_ACTOR, PIPELINE

PACE = Pace(batch_size=10, max_lag=128, replay=0, actors=2, timed=True)
REPLAYING, ROUNDS = replace(PACE, replay=32), Pace.in_rounds(jobs=2, actors=2)


def read(meter, seconds, filled, learner=0.0, actors=0.0, store=0.0, lag=0, fill=0.5, replay=0):
    """The row of a run whose roles have spent these shares of its time, and learned all it made."""
    samples = sum(filled.values())
    progress = Progress(0, samples // 10, seconds, samples, replay * samples, 5 * samples)
    status = {"store_fill": fill, "store_busy": store * seconds, "filled": filled}
    status |= {"actors_waiting": actors * seconds, "actors_working": 2}
    return meter.read(Report(progress, {"lag": lag, "lag_max": lag}, learner * seconds, 0), status)


def test_rates_and_shares_follow_from_the_totals():
    row = read(Meter(PACE, Progress()), 2.0, {0: 300, 1: 100}, learner=0.25, actors=0.5, replay=3)
    assert {name: row[name] for name in (*FLOW[:4], BY_ACTOR)} == {
        "samples_per_second": 200,
        PER_ACTOR: 100,
        "updates_per_second": 20,
        "states_per_second": 1000,
        BY_ACTOR: {0: 150, 1: 50},
    }
    assert (row["replay_ratio"], row["learner_waiting"], row["actors_waiting"]) == (3, 0.25, 0.5)


def test_a_resumed_run_is_not_credited_with_earlier_work():
    meter = Meter(PACE, Progress(train_seconds=10.0, samples=900))
    assert read(meter, 11.0, {0: 1000})["samples_per_second"] == 100


def test_rates_are_steady_when_blocks_are_far_apart():
    meter = Meter(REPLAYING, Progress())
    rows = [read(meter, t, {0: 60 * (t // 60), 1: 60 * ((t + 20) // 60)}) for t in range(1, 900)]
    for row in rows[300:]:
        assert row["samples_per_second"] == pytest.approx(2, rel=0.15)
        assert row[BY_ACTOR] == pytest.approx({0: 1, 1: 1}, rel=0.25)


def test_rates_forget_a_slow_start_and_fall_in_a_stall():
    meter = Meter(PACE, Progress())
    made = [*range(20), *range(100, 2100, 100), *[2000] * 100]
    rates = [read(meter, t + 1, {0: n})["samples_per_second"] for t, n in enumerate(made)]
    assert rates[39] == 100
    assert rates[-1] < 10


def test_store_fill_is_a_mean_over_readings():
    meter = Meter(PACE, Progress())
    fills = [read(meter, t, {0: t}, fill=t % 2)["store_fill"] for t in range(1, 30)]
    assert fills[-2:] == pytest.approx([0.5, 0.5], abs=0.05)


@pytest.mark.parametrize(
    ("pace", "absent"),
    [
        (PACE, set()),
        (replace(PACE, actors=0), {"store_busy", "actors_working", PER_ACTOR, BY_ACTOR}),
        (replace(PACE, tight=True), {"replay_ratio"}),
        (ROUNDS, {"lag", "lag_max", "store_fill", "replay_ratio", "learner_waiting"}),
        (Pace.unfed(10, timed=True), {*PIPELINE, PER_ACTOR, BY_ACTOR}),
    ],
)
def test_a_row_holds_only_what_means_something(pace, absent):
    row = read(Meter(pace, Progress()), 1.0, {0: 10})
    assert {*FLOW, BY_ACTOR} - row.keys() == {*absent, "restarts"}  # the loop adds those


@pytest.mark.parametrize(
    ("pace", "shares", "role", "advice"),
    [
        (PACE, {"learner": 0.02, "actors": 0.5}, "learner", "device=cuda"),
        (PACE, {"learner": 0.5, "actors": 0.02}, "actors", "actors=4"),
        (PACE, {"learner": 0.99}, "actors", "actors=8"),
        (replace(PACE, max_lag=0), {"learner": 0.7, "actors": 0.25}, "lag", "max_lag=16"),
        (replace(PACE, max_lag=0), {"learner": 0.95, "actors": 0.05}, "actors", "actors=8"),
        (PACE, {"learner": 0.4, "actors": 0.4, "lag": 120}, "lag", "max_lag=512"),
        (PACE, {"learner": 0.4, "actors": 0.4, "lag": 9}, "messages", "batch_size"),
        (PACE, {"learner": 0.4, "actors": 0.4, "store": 0.9}, "store", "would not help"),
        (REPLAYING, {"actors": 0.2, "replay": 2}, "actors", "actors=4"),
        (REPLAYING, {"actors": 0.5}, "learner", "device=cuda"),
        (ROUNDS, {"learner": 0.9, "actors": 0.1}, "actors", "More actors"),
        (ROUNDS, {"learner": 0.9, "actors": 0.6}, "rounds", "more chains"),
        (replace(PACE, actors=0), {"learner": 0.9}, "sampling", "Leave out actors=0"),
        (replace(PACE, actors=0), {"learner": 0.1}, "learner", "device=cuda"),
        (Pace.unfed(10, timed=True), {}, "learner", "device=cuda"),
    ],
)
def test_the_bottleneck_is_named_with_a_remedy(pace, shares, role, advice):
    read(meter := Meter(pace, Progress()), 10.0, {0: 100, 1: 100}, **shares)
    named = bottleneck(pace, "cpu", meter.overall())
    assert named.startswith(f"{role}: ")
    assert advice in named
    assert "cuda" not in bottleneck(pace, "cuda", meter.overall())


def test_the_manual_names_every_metric():
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    assert [name for name in (*METRICS, BY_ACTOR) if f"`{name}`" not in manual] == []


def test_the_report_names_the_bottleneck_any_restarts_and_the_dashboard(train):
    result = train(GFlowNet(env=HyperGrid(dim=2, side=4)), seconds=1.6, out="my run")
    assert result.summary["bottleneck"].startswith(("learner:", "sampling:"))
    assert f"\nBottleneck   {result.summary['bottleneck']}\n\n" in result.report()
    assert result.report().endswith("headrace dashboard 'my run'")
    result.summary["restarts"] = 2
    assert "\nRestarts     2\n" in result.report()


def test_the_dashboard_explains_a_wrong_folder_and_a_busy_port():
    def refused(command, message):
        with pytest.raises(InputError, match=message):
            CliRunner().invoke(app, f"dashboard {command}", catch_exceptions=False)

    refused("runs", "runs does not exist")
    Path("runs/a").mkdir(parents=True)
    refused("runs", "runs holds no run")
    Path("runs/a/events").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        refused(f"{Path.cwd()} --port {port}", f"Port {port} is in use")
