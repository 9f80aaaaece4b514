"""Run folders: nothing is lost, and nothing in them is trusted."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from problems import SMALL, RandomGraph, count_a

from headrace.envs import HyperGrid, InputError, Reward, RewardError, Sequences
from headrace.workflows import GFlowNet, load, resume
from headrace.workflows.folder import RunFolder

GRID = GFlowNet(env=SMALL["grid"], hidden=(32,), batch_size=16)


def test_a_loaded_run_is_the_one_that_was_returned(train):
    result = train(GRID, steps=20)
    loaded = load("run")
    assert loaded.summary == result.summary == json.loads(Path("run/summary.json").read_text())
    assert loaded.history == result.history
    assert (loaded.sample(50, seed=1) == result.sample(50, seed=1)).all()


def test_budgets_are_totals_across_resumes(train):
    first = train(GRID, steps=30, evaluate_every=10).summary
    assert resume("run").summary == first
    result = resume("run", steps=300, quiet=True)
    assert (result.summary["steps"], result.summary["samples"]) == (300, 300 * 16)
    assert result.summary["train_seconds"] > first["train_seconds"]
    assert result.summary["tv"] < first["tv"] / 2
    assert [row["step"] for row in result.history if "tv" in row] == list(range(10, 301, 10))


def test_paid_for_samples_are_kept_for_replay(train):
    workflow = GFlowNet(env=Sequences(alphabet="AB", length=9, reward=Reward(lambda: count_a)))
    train(workflow, steps=20)
    scored = resume("run", workflow, steps=40, quiet=True).summary["scored"]
    assert len(RunFolder("run").checkpoint()["store"]["replay"]["items"]["length"]) == scored


def test_an_existing_run_is_never_overwritten(train):
    train(GRID, steps=2, resume=True)
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="already holds a run"):
        train(GRID, steps=2)
    assert before == {path: path.read_bytes() for path in before}


def test_a_users_own_files_are_never_overwritten(train):
    Path("config.yaml").write_text("mine: true")
    with pytest.raises(InputError, match="would overwrite"):
        train(GRID, steps=2, out=".")


def test_two_runs_cannot_share_a_folder(train):
    with RunFolder("run").claimed(resume=False), pytest.raises(InputError, match="Another run"):
        train(GRID, steps=2, resume=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": HyperGrid(dim=2, side=5, r0=0.2)}, "env.r0 was 0.1"),
        ({"hidden": (8,)}, "hidden was"),
    ],
)
def test_a_resume_with_another_problem_or_model_is_refused(train, change, message):
    train(GRID, steps=2)
    with pytest.raises(InputError, match=message):
        resume("run", GRID.model_copy(update=change), steps=4)


def test_the_arguments_of_a_users_environment_are_recorded_and_compared(train):
    train(GFlowNet(env=RandomGraph(3, nodes=5), exact=False), steps=2)
    assert RunFolder("run").config()["env"].items() > {("seed", 3), ("nodes", 5)}
    with pytest.raises(InputError, match=r"env\.seed was 3 and is 4"):
        load("run", GFlowNet(env=RandomGraph(4, 5)))
    with pytest.raises(InputError, match="seed could not be saved"):
        GFlowNet(**GFlowNet(env=RandomGraph(np.arange(2))).model_dump())


def test_a_resume_on_changed_data_is_refused_but_the_run_still_samples(train):
    Path("t.csv").write_text("s,y\nAB,1\nBA,2\n")
    train(GFlowNet(env=Sequences(table="t.csv")), steps=2)
    Path("t.csv").write_text("s,y\nAB,1\nBA,3\n")
    with pytest.raises(InputError, match="data or scaling has changed"):
        resume("run", steps=4)
    Path("t.csv").unlink()
    assert len(load("run").sample(3)) == 3


def test_a_resume_with_an_edited_reward_is_refused(train):
    liked = ["A"]
    env = Sequences(
        alphabet="AB", length=2, reward=lambda strings: [s.count(*liked) for s in strings]
    )
    workflow = GFlowNet(env=env)
    train(workflow, steps=2)
    liked[0] = "B"
    with pytest.raises(InputError, match="reward has changed"):
        resume("run", workflow, steps=4)


@pytest.mark.parametrize("key", ["network", "objective", "evaluate", "env"])
def test_code_that_a_folder_names_is_never_imported(train, key):
    train(GRID, steps=2)
    Path("planted.py").write_text("open('imported', 'w').close()\nf = print")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config[key] = {"type": "planted.py:f"} if key == "env" else "planted.py:f"
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match="not trusted"):
        resume("run", steps=4)
    if key in ("network", "env"):
        with pytest.raises(InputError, match="not trusted"):
            load("run")
    else:
        load("run")
    assert not Path("imported").exists()


def test_a_folder_of_a_newer_format_or_a_damaged_one_is_explained(train):
    train(GRID, steps=2)
    Path("run/checkpoint.safetensors").write_bytes(b"torn")
    with pytest.raises(InputError, match="damaged"):
        load("run")
    Path("run/config.yaml").write_text("format: 2")
    with pytest.raises(InputError, match="format 2"):
        load("run")


def test_a_failed_write_leaves_the_old_file_whole(train, monkeypatch):
    model = train(GRID, steps=2).model

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"checkpoint\.safetensors: No space.*is whole"):
        RunFolder("run").write_checkpoint({})
    torch.testing.assert_close(load("run").model.state_dict(), model.state_dict())


def reward_that(acts, after):
    calls = []

    def reward(strings):
        calls.append(None)
        if len(calls) == after:
            acts()
        return count_a(strings)

    return GFlowNet(
        env=Sequences(alphabet="AB", length=4, reward=reward), exact=False, batch_size=8
    )


def test_a_reward_that_raises_ends_the_run_with_its_traceback_and_a_checkpoint(train):
    workflow = reward_that(lambda: {}["no such protein"], after=5)
    with pytest.raises(RewardError, match=r"(?s)test_folder\.py.*KeyError: 'no such protein'"):
        train(workflow, steps=100)
    assert load("run").summary["status"] == "failed"
    assert resume("run", workflow, quiet=True).summary["steps"] == 100


def test_a_start_that_failed_does_not_block_the_next(train):
    workflow = reward_that(lambda: 1 / 0, after=1)
    with pytest.raises(RewardError):
        train(workflow, steps=5)
    assert train(workflow, steps=5).summary["status"] == "finished"


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_before_it_stops_the_run(train, number, raised):
    handler = signal.getsignal(number)
    with pytest.raises(raised):
        train(reward_that(lambda: signal.raise_signal(number), after=5), steps=10**6)
    summary = load("run").summary
    assert (summary["status"], summary["steps"] > 0) == ("interrupted", True)
    assert signal.getsignal(number) is handler


def test_what_a_kill_in_mid_write_leaves_is_gone_after_a_resume(train):
    train(GRID, steps=2)
    whole = {*Path("run").iterdir()}
    for name in ("checkpoint.safetensors", "summary.json", "config.yaml", "history.jsonl"):
        Path(f"run/.{name}.partial").write_bytes(b"torn")
    with Path("run/history.jsonl").open("a") as history:
        history.write('{"step": 3, "lo')
    assert resume("run", steps=4, quiet=True).history[-1]["step"] == 4
    assert {*Path("run").iterdir()} == whole
