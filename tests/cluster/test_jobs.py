"""`submit`: what travels, and three jobs on a real job server that wants a token."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import requests
from buckets import bucket
from clusters import nodes, wait_until
from typer.testing import CliRunner

import headrace.envs
from headrace.envs import HeadraceError, HyperGrid, InputError, Sequences
from headrace.workflows import MCMC, GFlowNet, Job, Likelihood, load, resume, shipping, submit
from headrace.workflows.cli import app
from headrace.workflows.folder import RunFolder
from headrace.workflows.jobs import __main__ as entry
from headrace.workflows.jobs import bundle as bundling
from headrace.workflows.jobs import driver, order, server

GRID = GFlowNet(env=HyperGrid(dim=2, side=4))

SCRIPT = """
import json, sys
from pathlib import Path
import headrace.envs
from headrace.envs import Sequences
from headrace.workflows import GFlowNet, submit

def reward(sequences):
    import headrace.envs, scoring
    assert headrace.envs.EDITION == "the caller's"
    assert "runtime_resources" in scoring.__file__
    return scoring.count(sequences, Path("motif.txt").read_text())

def evaluate(model, step):
    import headrace.envs
    print("The driver has", headrace.envs.EDITION)
    return {}

workflow = GFlowNet(env=Sequences(alphabet="AB", length=3, reward=reward), evaluate=evaluate)
job = submit(workflow, out="s3://jobs/script", steps=150, actors=1, **json.loads(sys.argv[1]))
log = "\\n".join(job.follow())
print(json.dumps({"id": job.id, "log": log, "samples": job.result().sample(200, seed=0)}))
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def head():
    ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
    with nodes({"num_cpus": 2, "include_dashboard": True, **ports}, connect=False) as cluster:
        yield cluster


@pytest.fixture
def address(head):
    return f"http://{head.head_node.webui_url}"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_script_submits_its_own_reward_and_headrace_and_samples_from_s3(address, tmp_path):
    for name in bundling.PACKAGES:
        shutil.copytree(Path(headrace.envs.__file__).parents[1] / name, f"own/headrace/{name}")
    with Path("own/headrace/envs/__init__.py").open("a") as file:
        file.write('EDITION = "the caller\'s"\n')
    scoring = "def count(sequences, motif):\n    return [0.01 + (s == motif) for s in sequences]"
    write({"script.py": SCRIPT, "scoring.py": scoring, "motif.txt": "ABA"})
    elsewhere = f"http://127.0.0.1:{free_port()}"
    with bucket("jobs") as aws:
        script = subprocess.run(
            [sys.executable, "script.py", json.dumps({"address": address, "env": aws})],
            env=os.environ
            | {"PYTHONPATH": str(tmp_path / "own")}
            | {"RAY_ADDRESS": elsewhere, "RAY_API_SERVER_ADDRESS": elsewhere},
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert script.returncode == 0, script.stderr
        said = json.loads(script.stdout)
        assert "with motif.txt, scoring.py" in script.stderr
        assert "The driver has the caller's" in said["log"]
        assert said["samples"].count("ABA") > 100

        found = Job(said["id"], address)
        assert (found.status(), found.result().sample(200, seed=0)) == (
            "succeeded",
            said["samples"],
        )
        assert RunFolder(found.out).config()["env"]["reward"] == f"{tmp_path}/script.py:reward"

    token = Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()
    record = requests.get(
        f"{address}/api/jobs/{found.id}", headers={"Authorization": f"Bearer {token}"}
    ).json()
    assert token not in f"{record}{said}{script.stderr}"
    del record["runtime_env"]["env_vars"]
    assert aws["AWS_SECRET_ACCESS_KEY"] not in f"{record}{said}{script.stderr}"


@pytest.mark.filterwarnings("ignore::headrace.envs.ConvergenceWarning")
def test_a_job_from_the_command_line_saves_when_stopped_and_resumes_here(address, tmp_path):
    def command(*words):
        words = [*words, "--address", address]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout.strip()

    np.save("rows.npy", np.random.default_rng(0).normal(size=(200, 2)))
    settings = ("data=rows.npy", "actors=0", "seconds=600", "early_stopping=false", "compile=false")
    job = Job(command("submit", "likelihood", *settings, "--out", "run", "--detach"), address)
    first = wait_until(lambda: job.require_success() or RunFolder("run").summary())
    with pytest.raises(TimeoutError):
        job.result(timeout=0)
    assert command("job", job.id, "stop") == f"stopped\t{tmp_path}/run"
    assert "Saved at step" in command("job", job.id, "logs")
    with pytest.raises(HeadraceError, match="was stopped"):
        job.result()
    saved = load("run").summary
    assert (saved["status"], saved["steps"] > first["steps"]) == ("interrupted", True)
    assert RunFolder("run").config()["data"] == str(tmp_path / "rows.npy")
    steps = saved["steps"] + 1
    assert resume("run", steps=steps, quiet=True).summary["steps"] == steps


def test_a_folder_that_the_cluster_does_not_see_is_refused_before_training(address):
    with pytest.raises(InputError, match="does not see the caller's memory://mine"):
        submit(GRID, address=address, out="memory://mine")


def test_a_wrong_token_address_or_id_is_explained(head, address, tmp_path, monkeypatch):
    for wrong, message in {
        f"http://127.0.0.1:{free_port()}": "Connection refused",
        f"http://{head.address}": "dashboard's port",
        f"{address}/nowhere": "not Ray's dashboard",
        address.removeprefix("http://"): "Write it with http://",
    }.items():
        with pytest.raises(HeadraceError, match=message):
            submit(GRID, address=wrong)
    with pytest.raises(InputError, match="has no job 'headrace-0'"):
        Job("headrace-0", address)
    with pytest.raises(InputError, match="refused the token from token=") as refusal:
        submit(GRID, address=address, token="hunter2")
    assert "hunter2" not in str(refusal.value)
    monkeypatch.delenv("RAY_AUTH_TOKEN_PATH")
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError, match="needs a token"):
        submit(GRID, address=address)
    assert not [*tmp_path.iterdir()]


class Uploaded(Exception):
    """Carries what would have gone to the cluster."""


@pytest.fixture
def unpacked(tmp_path_factory, monkeypatch):
    """`submit` as far as the upload, which it unpacks in a folder of its own."""

    def upload(self, archive):
        raise Uploaded(archive)

    def unpacked(workflow, **options):
        with pytest.raises(Uploaded) as uploaded:
            submit(workflow, **{"out": "run", "actors": 0, "quiet": True} | options)
        folder = tmp_path_factory.mktemp("upload")
        zipfile.ZipFile(io.BytesIO(*uploaded.value.args)).extractall(folder)
        return folder

    monkeypatch.setattr(server.Server, "__init__", lambda *given: None)
    monkeypatch.setattr(server.Server, "upload", upload)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return unpacked


def test_what_the_code_needs_travels_and_nothing_else_does(unpacked, tmp_path, capsys):
    reward = """
from pathlib import Path
HERE = Path(__file__).parent
def reward(sequences):
    import lazy_package
    if not sequences:
        open("api_key.txt"), open(".env.local")
    return [float((HERE / "in" / "beside.txt").read_text()) for _ in sequences]
"""
    needed = {
        "code/in/beside.txt": "2",
        "code/lazy_package/__init__.py": "from .unrelated import *",
        "code/lazy_package/unrelated.py": "def f():\n    import lazy_second",
        "code/lazy_second.py": "NAME = 'inputs/named.csv'",
        "inputs/named.csv": "",
        "added/weights": "",
    }
    others = [
        "code/unrelated.py",
        "code/in/other.txt",
        "notes.csv",
        "added/.hidden",
        "added/old/.lock",
        "added/old/a.b",
    ]
    write(
        needed | dict.fromkeys([*others, "api_key.txt", ".env.local"], "") | {"code/r.py": reward}
    )
    workflow = GFlowNet(env=Sequences(alphabet="AB", length=2, reward="code/r.py:reward"))
    upload = unpacked(workflow, files="added", steps=2)
    mirror = upload / order.mirrored(tmp_path)
    assert {str(f.relative_to(mirror)) for f in mirror.rglob("*") if f.is_file()} == {*needed}
    assert "Not sending .env.local, api_key.txt" in capsys.readouterr().err

    shutil.rmtree("code")
    entry.main(upload)
    assert load(tmp_path / "run").summary["log_z_exact"] == pytest.approx(np.log(4 * 2))


def test_large_data_is_read_in_place_if_it_is_the_same_and_else_refused(unpacked, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    np.save("rows.npy", rows)
    monkeypatch.setattr(bundling, "MAX_BYTES", 20_000)
    with pytest.raises(InputError, match="too much data in memory"):
        submit(Likelihood(data=rows))
    with pytest.raises(InputError, match=r"With rows\.npy, the job comes to"):
        submit(GRID, files=["rows.npy"])

    same, changed = (unpacked(Likelihood(data="rows.npy")) for _ in range(2))
    assert not [*same.rglob("rows.npy")]
    data, trained = Path("rows.npy").absolute(), []
    monkeypatch.setattr(driver, "train", lambda workflow, *rest: trained.append(workflow.data))
    entry.main(same)
    assert trained == [data]
    np.save(data, -rows)
    with pytest.raises(SystemExit, match="does not have the same data"):
        entry.main(changed)


def test_another_python_is_refused_before_anything_is_unpickled(unpacked, monkeypatch):
    (upload := unpacked(GRID)).joinpath(order.WORKFLOW).unlink()
    monkeypatch.setattr(entry, "PYTHON", "3.99")
    with pytest.raises(SystemExit, match=r"cluster runs Python 3\.99"):
        entry.main(upload)


def test_a_node_that_unpacked_the_job_elsewhere_works_in_its_own_copy(tmp_path, monkeypatch):
    write({"here/files/project/motif.txt": "ABA"})
    monkeypatch.setattr(shipping, "HOME", str(tmp_path / "here"))
    there = str(tmp_path / "there")
    parcel = shipping.Parcel.of(None)
    replace(parcel, import_path=[], working_folder=f"{there}/files/project", home=there).open()
    assert Path("motif.txt").read_text() == "ABA"


def test_mistakes_are_refused_before_the_upload(unpacked, train):
    train(GRID, steps=2)
    for workflow, options, message in [
        (GRID, {"step": 1}, "Did you mean 'steps'"),
        (GRID, {"files": ["absent"]}, "no file or folder absent"),
        (GRID, {"env": {"THREADS": 1}}, "env must map"),
        (GRID, {"out": "run"}, "already holds a run"),
        (GRID.model_copy(update={"hidden": (8,)}), {"out": "run", "resume": True}, "hidden was"),
        (Likelihood(data=np.zeros((3, 2))), {}, "3 complete rows"),
        (MCMC(target=lambda x: x[:, 5], dim=2), {}, "IndexError"),
    ]:
        with pytest.raises(HeadraceError, match=message):
            submit(workflow, **options)
