"""Sweeps. Only the last test starts Ray."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ray
from clusters import nodes, wait_until

from headrace.envs import Env, HeadraceError, HyperGrid, InputError, Reward, Sequences
from headrace.workflows import MCMC, GFlowNet, Likelihood, load, sweep
from headrace.workflows.cluster.capacity import Capacity
from headrace.workflows.options import Options
from headrace.workflows.sweeps.config import read_search
from headrace.workflows.sweeps.folder import SweepFolder
from headrace.workflows.sweeps.packing import Berth
from headrace.workflows.sweeps.result import SweepResult, Trial
from headrace.workflows.sweeps.search import Search, folder_name, spelled
from headrace.workflows.sweeps.variants import changed, variants
from headrace.workflows.workflow import Needs

GRID = GFlowNet(env=HyperGrid(dim=2, side=4), hidden=(8,))
CPUS, GPUS = Capacity.fixed({"CPU": 8}), Capacity.fixed({"CPU": 8, "GPU": 2})


def points(over, seed=0, **search):
    return Search(over=over, **search).expand(seed)[0]


def values(over, key, **search):
    return [point[key].value for point in points(over, **search)]


def test_a_grid_has_every_combination_for_each_seed():
    found, seeds = Search(over={"lr": [1, 2], "env": {"side": np.arange(3)}}, seeds=2).expand(5)
    assert [spelled(p) for p in found] == [f"lr={a} env.side={b}" for a in (1, 2) for b in range(3)]
    assert seeds == [5, 6]
    assert Search(over={"seed": [3, 1]}).expand(0) == Search(over={}, seeds=[3, 1]).expand(0)


def test_draws_follow_their_ranges():
    over = {"a": "uniform:-1..3", "b": "log:1e-6..1e-2", "c": "int:1..4", "d": ["x", "y"]}
    drawn = points(over, samples=2000)
    a, b, c, d = ([point[key].value for point in drawn] for key in over)
    for share in ((np.array(a) + 1) / 4, (np.log10(b) + 6) / 4):
        assert np.abs(np.sort(share) - np.linspace(0, 1, 2000)).max() < 0.05
    assert (set(c), set(d)) == ({1, 2, 3, 4}, {"x", "y"})
    assert abs(np.corrcoef(a, np.log(b))[0, 1]) < 0.1


def test_more_samples_keep_the_earlier_draws_and_none_repeats():
    over = {"lr": "log:0.999..0.9999"}
    assert values(over, "lr", samples=9)[:4] == values(over, "lr", samples=4)
    assert values(over, "lr", samples=4) != values(over, "lr", samples=4, seed=1)
    assert sorted(values({"k": "int:1..3"}, "k", samples=10)) == [1, 2, 3]


def test_names_are_readable_safe_and_distinct():
    [point] = points({"lr": [1e-3], "hidden": [(64, 64)], "exact": [False]})
    assert folder_name(point, 2) == "exact=false,hidden=64,64,lr=0.001,seed=2"
    places = ["/a/rows.csv", "/b/rows.csv", "/a/mine.py:f"]
    assert [point["x"].label for point in points({"x": places})] == ["rows.csv", "rows.csv-2", "f"]
    odd = ["../a", "..\\a", "a" * 300, "a" * 301, "é", "\n", lambda: 0, lambda: 1, GRID.env]
    names = [folder_name(point, 0) for point in points({"x": odd})]
    assert len(set(names)) == len(odd)
    assert all(len(n) < 150 and n.isascii() and not set(n) & set("/\\\n *") for n in names)


@pytest.mark.parametrize(
    ("over", "more", "message"),
    [
        ({"lrr": [1]}, {}, "Did you mean 'lr'"),
        ({"side": [4]}, {}, "Did you mean 'env.side'"),
        ({"env.sid": [4]}, {}, "Did you mean 'side'"),
        ({"lr": [0.1, -1]}, {}, "With lr=-1: .*greater than 0"),
        ({"steps": [5, 0]}, {}, "With steps=0"),
        ({"hidden.x": [1]}, {}, "hidden has no settings"),
        ({"address": ["a", "b"]}, {}, "cannot be swept"),
        ({"lr": 0.1}, {}, "nothing to sweep"),
        ({"lr": []}, {}, "nothing to sweep"),
        ({"lr": [0.1, 0.1]}, {}, "twice"),
        ({"lr": "log:0.1..1"}, {}, "Set samples"),
        ({"lr": "log:0..1"}, {"samples": 2}, "above 0"),
        ({"lr": "uniform:2..1"}, {"samples": 2}, "lower one first"),
        ({"lr": "unifrom:1..2"}, {"samples": 2}, "Did you mean 'uniform'"),
        ({"max_lag": "int:0.5..2"}, {"samples": 2}, "whole numbers"),
        (dict.fromkeys("abcdefghi", range(1000)), {}, "over the limit"),
        ({"lr": range(10**12)}, {}, "over the limit"),
        ({}, {"seeds": 0}, "seeds"),
        ({}, {"seeds": [1, -1]}, "seed=-1"),
        ({"seed": [1, 2]}, {"seeds": 2}, "Keep one"),
        ({}, {"lr": 0.1}, "a setting of GFlowNet"),
        ({}, {"actors": 10, "actor_resources": {"x": 1}}, "never"),
        ({}, {"learner_resources": {"CPU": 4096}}, "never be placed"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(over, more, message, monkeypatch):
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started"))
    with pytest.raises(InputError, match=message):
        sweep(GRID, over, out="s", **more)
    assert not Path("s/sweep.json").exists()


def test_each_points_problem_is_checked_before_ray_starts():
    with pytest.raises(InputError, match="With model=made"):
        sweep(Likelihood(data=np.arange(200.0).reshape(100, 2) / 7), {"model": ["nice", "made"]})


def test_the_extra_is_named_if_tune_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.tune", None)
    with pytest.raises(HeadraceError, match=r"pip install '\.\[sweep\]'"):
        sweep(GRID, {"lr": [0.1]})


def test_dotted_keys_reach_into_what_is_built():
    env = Sequences(alphabet="AB", length=3, reward=Reward(dict, timeout=5))
    new = changed(GFlowNet(env=env), {"env.reward.batch_size": 2, "env.length": 4, "lr": 0.1})
    assert (new.lr, new.env.length, new.env.reward) == (
        *(0.1, 4),
        Reward(dict, timeout=5, batch_size=2),
    )
    assert changed(MCMC(target="funnel"), {"target.dim": 3}).target.dim == 3


def test_your_own_environment_is_built_again_from_its_arguments():
    class Own(Env):
        start = forward_mask = step = backward_mask = unstep = None

        def __init__(self, size, data=None):
            self.size, self.data = size, data

    assert changed(Own(3, "x"), {"size": 4}).data == "x"
    with pytest.raises(InputError, match="no record of its data"):
        changed(Own(3, np.ones(2)), {"size": 4}, "env")
    with pytest.raises(InputError, match="sise"):
        changed(Own(3), {"sise": 4}, "env")


def test_points_that_agree_on_the_environment_share_it():
    built = list(variants({"env": "hypergrid"}, points({"env.side": [4, 5], "lr": [1, 2]})))
    assert [(v.workflow.env.side, v.workflow.lr) for v in built] == [(4, 1), (4, 2), (5, 1), (5, 2)]
    assert len({id(v.workflow.env) for v in built}) == 2


def test_a_search_is_read_from_yaml_and_repeated_keys(tmp_path):
    (tmp_path / "project").mkdir()
    Path("project/s.yaml").write_text(
        "seconds: 5\nseeds: 2\nsweep:\n  data: [a.csv, b.csv]\n  lr: [1e-3, 1e-2]\n"
    )
    typed = "lr=0.5 hidden=8,8 hidden=16 steps=1 steps=2 k=int:1..9 samples=4 columns=x,y"
    config, search = read_search("project/s.yaml", typed.split())
    assert search == Search(
        over={
            "data": [str(tmp_path / "project" / name) for name in ("a.csv", "b.csv")],
            "hidden": ["8,8", 16],
            "steps": [1, 2],
            "k": "int:1..9",
        },
        seeds=2,
        samples=4,
    )
    assert (config["lr"], config["columns"], config["seconds"]) == (0.5, "x,y", None)
    with pytest.raises(InputError, match="would be lost"):
        read_search("hypergrid", ["env=hypergrid", "env=ising", "env.side=4"])


def test_help_imports_neither_torch_nor_ray():
    code = "import sys, headrace.workflows.cli; print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("options", "needs", "bundles", "device"),
    [
        ({}, Needs(), [{"CPU": 1}], "cpu"),
        ({}, Needs(lone_learner=8), [{"CPU": 1}], "cpu"),
        ({"device": "cuda"}, Needs(), [{"CPU": 1, "GPU": 1}], "cuda"),
        ({"learner_resources": {"GPU": 0.25}}, Needs(), [{"CPU": 1, "GPU": 0.25}], "cuda"),
        ({"actors": 0}, Needs(0.5, True), [{"CPU": 1, "GPU": 0.5}], "cuda"),
        ({"actors": 2}, Needs(), [{}, *[{"CPU": 1}] * 3], None),
        ({"learners": 2}, Needs(lone_learner=8), [{}, *[{"CPU": 1}] * 2], None),
        ({}, Needs(0.5, True), [{}, {"CPU": 1}, {"CPU": 1, "GPU": 0.5}], None),
    ],
)
def test_a_trial_reserves_the_least_that_will_do(options, needs, bundles, device):
    berth = Berth.plan(Options(**options), needs, GPUS)
    assert (berth.bundles, berth.options.get("device")) == (bundles, device)
    assert (berth.options["actors"] == 0) == (len(bundles) == 1)


def test_a_trial_cannot_have_a_gpu_that_is_not_there():
    with pytest.raises(InputError, match="never be placed"):
        Berth.plan(Options(device="cuda"), Needs(), CPUS)


def test_a_folder_takes_only_its_own_sweep_and_tells_itself_from_a_namesake():
    folder = SweepFolder.at("s")
    with folder.claimed(["a"], resume=True):
        folder.begin(["a"])
        folder.require_in_sight("here")
    with pytest.raises(InputError, match="cannot see"):
        SweepFolder.at("s").require_in_sight("there")
    with folder.claimed(["b", "a"], resume=True), pytest.raises(InputError, match="Another run"):
        sweep(GRID, out="s", resume=True)
    with pytest.raises(InputError, match="already holds a sweep"):
        sweep(GRID, out="s")
    with pytest.raises(InputError, match="lacks, such as a"):
        sweep(GRID, out="s", resume=True)
    Path("s/sweep.json").write_text("[]")
    with pytest.raises(InputError, match="not a sweep's list"):
        sweep(GRID, out="s", resume=True)


def test_the_tables_count_every_seed_and_keep_text_as_text():
    [variant] = variants({"data": "x.csv"}, points({"key": ["=1+1"]}))
    ends = [
        ({"status": "finished", "test_log_likelihood": -1.0, "log_z": 2.0}, None),
        ({"status": "finished", "test_log_likelihood": -3.0, "warning": "poor"}, None),
        ({"status": "failed", "test_log_likelihood": 9.0}, "@cause"),
        ({"status": "running"}, None),
    ]
    trials = [Trial(f"t{i}", f"t{i}", i, variant, *end) for i, end in enumerate(ends)]
    result = SweepResult(SweepFolder.at("."), trials)
    assert str(result).splitlines()[1].split("  ")[:3] == [
        "=1+1",
        "1 finished, 1 unconverged, 1 failed, 1 interrupted",
        "-2.0 ± 1.4",
    ]
    assert str(result).endswith("2 (n=1)")
    assert "t2 failed:\n  @cause" in result.report()
    assert result.means.loc[0, "test_log_likelihood_sd"] == pytest.approx(2**0.5)
    result.save()
    rows = list(csv.DictReader(Path("trials.csv").read_text().splitlines()))
    assert [rows[0]["key"], rows[0]["test_log_likelihood"]] == ["'=1+1", "-1.0"]
    assert [row["cause"] for row in rows] == ["", "poor", "'@cause", ""]


def test_twelve_trials_on_two_cpus_outlive_a_failure_and_a_death_then_resume(tmp_path, capsys):
    def first_to_take(name):
        try:
            (tmp_path / name).mkdir()
        except FileExistsError:
            return False
        return True

    def evaluate(model, step):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(f"{os.getpid()} {step}\n")
        if step == 4 and first_to_take("death"):
            os._exit(1)
        if step == 4 and first_to_take("failure"):
            raise ZeroDivisionError("on purpose")
        return {}

    def calls():
        lines = Path("calls").read_text().splitlines()
        Path("calls").unlink()
        return zip(*(map(int, line.split()) for line in lines), strict=True)

    workflow = GRID.model_copy(update={"evaluate": evaluate})
    over = {"lr": [1e-3, 1e-2], "env.side": [3, 4]}
    same = {"out": "s", "steps": 8, "evaluate_every": 2, "seeds": 3}
    with nodes({"num_cpus": 2}):
        first = sweep(workflow, over, **same)
        [failed] = first.failed
        assert "ZeroDivisionError: on purpose" in failed.cause
        assert first.frame["status"].value_counts().to_dict() == {"finished": 11, "failed": 1}
        printed = capsys.readouterr()
        assert printed.out.endswith(first.report() + "\n")
        assert "2 finished, 1 failed" in printed.out
        assert printed.err.count("lost its process") == 1
        processes, steps = calls()
        assert len(set(processes)) <= 4
        assert steps.count(2) == 12  # the trial that died did not start over

        again = sweep(workflow, over, **same, resume=True, actors=1)
        assert min(list(calls())[1]) > 4
        wait_until(lambda: ray.available_resources().get("CPU") == 2)

    assert repr(again).endswith("12 finished)")
    assert [t.name for t in again.trials if t.summary["actors"]] == [failed.name]
    run = load("s/env.side=3,lr=0.01,seed=2")
    assert (run.summary["steps"], run.env.side, len(run.sample(2))) == (8, 3, 2)
    assert f"evaluate: {__file__}:" in (run.path / "config.yaml").read_text().replace("\n  ", " ")
    tvs = [load(f"s/env.side=3,lr=0.001,seed={seed}").summary["tv"] for seed in range(3)]
    assert len(set(tvs)) == 3
    assert [*again.means.loc[0, ["tv_mean", "tv_sd"]]] == pytest.approx(
        [np.mean(tvs), np.std(tvs, ddof=1)]
    )
    names = json.loads(Path("s/sweep.json").read_text())["trials"]
    assert {p.name for p in Path("s").glob("[!.]*")} == {
        *names,
        *("sweep.json", "trials.csv", "means.csv"),
    }
    assert {p.parts[1] for p in Path("s").rglob("*tfevents*")} == set(names)

    shutil.move("s", "moved")  # what follows needs no Ray
    same |= {"out": "moved", "resume": True}
    assert str(sweep(workflow, dict(reversed(over.items())), **same)).count("3 finished") == 4
    for other, more in (
        (workflow.model_copy(update={"batch_size": 2}), {}),
        (workflow, {"steps": 9}),
    ):
        with pytest.raises(InputError, match="differ from the saved"):
            sweep(other, over, **same | more)
