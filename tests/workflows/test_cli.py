import csv
import io
import math
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from headrace.workflows import cli, load
from headrace.workflows.config import PRESETS, read_config
from headrace.workflows.kinds import parse

ROOT = Path(__file__).parents[2]
QUICK = "steps=5 actors=0 hidden=[8] batch_size=8"


@pytest.fixture
def headrace(monkeypatch, capsys):
    """Runs a command, and returns what it printed or the message that it exited with."""

    def headrace(command, succeeds=True):
        monkeypatch.setattr(sys, "argv", ["headrace", *shlex.split(command)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert (not ended.value.code) == succeeds, ended.value.code
        return capsys.readouterr().out if succeeds else str(ended.value.code)

    return headrace


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


OWN_ENV = f"env: {{type: '{ROOT}/examples/subsets.py:Teams', people: 5}}"


@pytest.mark.parametrize(
    "config", ["hypergrid env.dim=2", f"{ROOT}/examples/motif.yaml", "own.yaml"]
)
def test_the_suggested_next_commands_work(headrace, config):
    Path("own.yaml").write_text(OWN_ENV)
    report = headrace(f"run {config} {QUICK} --out 'my run'")
    sample, score, resume, _ = (
        line.split(maxsplit=1)[1] for line in report.split("Next:\n")[1].splitlines()
    )
    headrace(sample)
    scored = rows(headrace(score))
    assert len(scored) == 1000
    assert all(-100 < float(row["log_prob"]) < 0 for row in scored)
    assert "9 updates" in headrace(resume.replace("seconds=2", "steps=9"))


def test_score_reads_objects_as_people_save_them(headrace):
    Path("t.csv").write_text("s,y\n0011,1\n0101,3\n")
    headrace(f"run sequences env.table=t.csv env.alphabet=01 {QUICK} --out r")
    expected = load("r").log_prob(["0011", "0101"]).tolist()
    for text, more in [
        ("0011\n0101\n", ""),
        ("id;Sequence\r\n1;0011\r\n2;0101\r\n", ""),
        ("bits\n0011\n0101", "--column bits"),
    ]:
        Path("in.csv").write_text(text)
        scored = rows(headrace(f"score r in.csv {more}"))
        assert [row["sequence"] for row in scored] == ["0011", "0101"]
        assert [float(row["log_prob"]) for row in scored] == pytest.approx(expected)


def test_samples_cannot_become_formulas_and_still_read_back(headrace):
    Path("t.csv").write_text("s,y\n=A,1\n-A,1\n'A,1\nAA,1\n")
    headrace(f"run sequences env.table=t.csv {QUICK} --out r")
    headrace("sample r -n 200 --seed 0 -o s.csv")
    assert {row["sequence"][0] for row in rows(Path("s.csv").read_text())} == {"'", "A"}
    scored = [float(row["log_prob"]) for row in rows(headrace("score r s.csv"))]
    assert scored == pytest.approx(load("r").log_prob(load("r").sample(200, seed=0)).tolist())
    assert "--force" in headrace("sample r -o s.csv", succeeds=False)


KINDS = """
from headrace.envs import HyperGrid
class Line(HyperGrid):
    def to_objects(self, states): return [OBJECTS[x] for x, in states]
    def to_states(self, objects): return super().to_states([[OBJECTS.index(o)] for o in objects])
    def reward(self, objects): return [1] * len(objects)
"""


@pytest.mark.parametrize("objects", [["", "a"], [(), ("a", 1)]])
def test_score_reads_back_every_object_that_sample_wrote(headrace, objects):
    Path("line.py").write_text(f"OBJECTS = {objects!r}{KINDS}")
    Path("c.yaml").write_text("env: {type: line.py:Line, dim: 1, side: 2}")
    headrace(f"run c.yaml {QUICK} --out r")
    headrace("sample r -n 50 --seed 0 -o s.csv --config c.yaml")
    scored = rows(headrace("score r s.csv --config c.yaml"))
    assert (len(scored), len({row["log_prob"] for row in scored})) == (50, 2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run hypergird", "Did you mean 'hypergrid'"),
        ("run hypergrid secnds=1", "Did you mean 'seconds'"),
        ("run hypergrid env.sides=3", "Did you mean 'side'"),
        ("run hypergrid side=3", "Did you mean 'env.side'"),
        ("run hypergrid objective=subTb", "Did you mean 'subtb'"),
        ("run hypergrid seconds=-1", "greater than 0"),
        ("run hypergrid --seconds 3", "KEY=VALUE"),
        ("run hypergrid device=tpu9", "not a device"),
        ("run tfbind8", "exactly one of"),
        ("run tfbind8 env.table=absent.txt", "no file"),
        ("run sequences env.reward=absent.py:f", "no file"),
        ("run sequences env.reward=broken.py:f", "SyntaxError"),
        ("run twice.yaml", "'seconds' is set twice"),
        ("run hypergrid lr=1 lr=2", "use headrace sweep"),
        ("sample nowhere", "not a run folder"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing_behind(headrace, command, message):
    Path("broken.py").write_text("def f(")
    Path("twice.yaml").write_text("seconds: 1\nseconds: 2\n")
    assert message in headrace(command, succeeds=False)
    assert not Path("runs").exists()


def test_yaml_means_what_people_mean_by_it():
    Path("sub").mkdir()
    Path("sub/t.csv").write_text("s,y\n01,1\n")
    Path("sub/c.yaml").write_text(
        "\ufeffenv:\r\n  type: sequences\r\n  alphabet: 01\r\n  table: t.csv\r\nlr: 1e-3\r\n"
    )
    workflow, _ = parse(read_config("sub/c.yaml"))
    assert (workflow.env.alphabet, workflow.lr) == ("01", 0.001)


def test_help_lists_presets_and_settings(headrace):
    text = headrace("run --help")
    assert all(name in text for name in [*PRESETS, "subtb_lambda", "checkpoint_seconds", "r0"])


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import headrace.workflows.cli", "torch"),
        ("import headrace.envs, headrace.models, headrace.learners", "ray"),
        (
            "from headrace.workflows import *; from headrace.envs import *;"
            "run(GFlowNet(env=HyperGrid(dim=2)), steps=2, actors=0).sample(1)",
            "ray",
        ),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(code, unwanted):
    check = f"{code}; import sys; sys.exit({unwanted!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_mcmc_from_yaml_to_arviz(headrace):
    Path("model.py").write_text("def f(p):\n    return -p['rate'] - p['=w'].square().sum()\n")
    Path("m.yaml").write_text("target: model.py:f\nparams: {rate: positive, '=w': [2]}\n")
    report = headrace("run m.yaml steps=800 actors=0 --out 'my run'")
    sample, export, resume, _ = (
        line.split(maxsplit=1)[1] for line in report.split("Next:\n")[1].splitlines()
    )
    for command in (sample, export, resume.replace("seconds=", "steps=900 seconds=99")):
        headrace(command)
    assert Path("samples.csv").read_text().startswith("rate,'=w[0],'=w[1]\n")
    assert Path("draws.nc").stat().st_size > 10**6
    assert "--config" in headrace("score 'my run' samples.csv", succeeds=False)
    scored = rows(headrace("score 'my run' samples.csv --config m.yaml"))[0]
    rate, w0, w1, log_prob = map(float, scored.values())
    assert log_prob == pytest.approx(-rate - w0**2 - w1**2 - math.log(math.pi), abs=0.05)


def test_chains_that_have_not_converged_set_the_exit_status(headrace, capsys):
    assert headrace("run mixture temperatures=1 steps=50 actors=0", succeeds=False) == "3"
    assert capsys.readouterr().out.startswith("WARNING      Not converged: R-hat")


@pytest.mark.parametrize("config", ["likelihood data=in/rows.csv", "in/energy.yaml"])
def test_a_table_is_sampled_and_scored_under_its_own_names(headrace, config):
    Path("in").mkdir()
    lines = [f"{i % 7};{i * 37 % 101},5;=kind{i % 2};3" for i in range(90)]
    Path("in/rows.csv").write_text("\n".join(["=count;size;label;fixed", *lines, "1;;a;3"]))
    Path("in/energy.yaml").write_text("data: rows.csv\nmodel: mlp\nk: 1\n")
    assert "Baseline" in headrace(f"run {config} {QUICK} skip_blank=true --out run")
    assert "writes CSV" in headrace("sample run -o samples.npy", succeeds=False)
    samples = rows(headrace("sample run -n 3"))
    assert [(list(row), row["fixed"]) for row in samples] == [
        (["'=count", "size", "fixed"], "3")
    ] * 3
    *scored, blank = rows(headrace("score run in/rows.csv"))
    assert blank["log_prob"] == ""
    assert scored[1]["label"] == "'=kind1"
    assert all(math.isfinite(float(row["log_prob"])) for row in scored)


@pytest.mark.parametrize(("name", "columns"), [("geyser", 2), ("winequality-red", 12)])
def test_real_tables_beat_a_gaussian(headrace, data, name, columns):
    headrace(f"run likelihood data={data}/tables/{name}.csv steps=200 actors=0 --out run")
    summary = load("run").summary
    assert summary["test_log_likelihood"] > summary["baseline_log_likelihood"]
    assert len(rows(headrace("sample run"))[0]) == columns
