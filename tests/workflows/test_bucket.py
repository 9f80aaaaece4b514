"""Run folders on S3."""

import sys
import tempfile
from pathlib import Path

import pytest
from buckets import bucket
from problems import SMALL, count_a
from typer.testing import CliRunner

from headrace.envs import InputError, Sequences
from headrace.workflows import GFlowNet, lease, load, resume
from headrace.workflows.api import saved_settings
from headrace.workflows.bucket import Objects
from headrace.workflows.cli import app
from headrace.workflows.disk import StorageError
from headrace.workflows.folder import RunFolder

GRID = GFlowNet(env=SMALL["grid"], hidden=(32,), batch_size=16)


@pytest.fixture(scope="module", autouse=True)
def server():
    with bucket("runs"):
        yield


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(lease, "LISTEN_SECONDS", 0.05)
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("scratch")))
    return folder


@pytest.fixture
def url(tmp_path):
    return f"s3://runs/{tmp_path.name}"


@pytest.fixture
def uploads(monkeypatch):
    """Lists what is uploaded, and fails for the names in its `refused`."""
    write, seen = Objects.write, type("Uploads", (list,), {"refused": ()})()

    def watched(self, name, data):
        if name in seen.refused:
            raise StorageError("Service unavailable.")
        seen.append(name)
        write(self, name, data)

    monkeypatch.setattr(Objects, "write", watched)
    return seen


def test_a_run_resumes_and_samples_from_a_url_and_leaves_nothing_here(train, url, scratch, uploads):
    first = train(GRID, steps=20, evaluate_every=10, out=url)
    assert uploads.index("history.jsonl") < uploads.index("checkpoint.safetensors")
    assert uploads.index("checkpoint.safetensors") < uploads.index("summary.json")
    assert any(name.startswith("events/") for name in uploads)
    assert (first.path, load(url).summary) == (url, first.summary)
    with pytest.raises(InputError, match="already holds a run"):
        train(GRID, steps=2, out=url)

    said = CliRunner().invoke(app, ["resume", url, "steps=40"], catch_exceptions=False).stdout
    assert f"{url}/distribution.png" in said
    assert f"headrace sample {url} " in said
    assert [row["step"] for row in load(url).history if "tv" in row] == [10, 20, 30, 40]
    assert len(CliRunner().invoke(app, ["sample", url, "-n", "3"]).stdout.splitlines()) == 4
    assert [*scratch.glob("headrace-*"), *Path().iterdir()] == []


def test_code_that_a_url_names_runs_only_if_its_config_is_trusted(train, url):
    train(GFlowNet(env=Sequences(alphabet="AB", length=2, reward=count_a)), steps=2, out=url)
    with pytest.raises(InputError, match=f"not trusted.* --config {url}/config.yaml"):
        saved_settings(url)
    assert saved_settings(url, f"{url}/config.yaml")["env"]["reward"].endswith(":count_a")


def test_any_fsspec_url_will_do(train):
    train(GRID, steps=2, out="memory://run")
    assert resume("memory://run", steps=4, quiet=True).summary["steps"] == 4


def test_a_users_own_objects_are_never_overwritten(train, url):
    Objects(url).write("summary.json", b"mine")
    with pytest.raises(InputError, match=f"would overwrite {url}/summary.json"):
        train(GRID, steps=2, out=url)


def test_a_second_writer_is_refused_and_the_first_goes_on(url):
    with (first := RunFolder(url)).claimed(resume=False):
        with pytest.raises(InputError, match="Another run"), RunFolder(url).claimed(resume=True):
            pass
        first.write_summary({"steps": 1})
    assert RunFolder(url).summary() == {"steps": 1}


def test_a_killed_writer_is_replaced_and_one_that_was_replaced_writes_no_more(url, monkeypatch):
    monkeypatch.setattr(lease, "ANSWER_SECONDS", 0.1)
    Objects(url).write(".lock", b"killed")

    def be_replaced(folder):
        with folder.claimed(resume=True):
            folder.write_summary({"steps": 1})
            Objects(url).write(".lock", b"successor")
            folder.write_summary({"steps": 2})

    with pytest.raises(InputError, match="taken over"):
        be_replaced(RunFolder(url))
    assert RunFolder(url).summary() == {"steps": 1}
    assert Objects(url).read(".lock") == b"successor"


def test_a_run_outlasts_an_outage_and_its_summary_never_outruns_its_checkpoint(url, uploads):
    with (folder := RunFolder(url)).claimed(resume=False):
        uploads.refused = ["checkpoint.safetensors"]
        folder.write_checkpoint({"steps": 1})
        folder.write_summary({"steps": 1})
        assert RunFolder(url).summary() == {}
        uploads.refused = []
    assert RunFolder(url).checkpoint() == RunFolder(url).summary() == {"steps": 1}


def test_work_that_cannot_be_uploaded_is_kept_here(train, url, uploads, scratch, monkeypatch):
    train(GRID, steps=2, out=url)
    monkeypatch.setattr("headrace.workflows.bucket.CLOSING_SECONDS", 0.0)
    uploads.refused = ["checkpoint.safetensors"]
    with pytest.raises(StorageError, match=f"is whole.*latest files are in {scratch}"):
        resume(url, steps=4, quiet=True)
    assert load(url).summary["steps"] == 2
    assert load(*scratch.glob("headrace-run-*")).summary["steps"] == 4


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("s3://misspelt/run", "bucket does not exist"),
        (Path("s3://runs/a"), "lost a slash"),
        ("s3://", "not the URL of a folder"),
        ("s4://runs/a", "cannot be opened"),
    ],
)
def test_a_wrong_url_is_explained(train, out, message):
    with pytest.raises((InputError, StorageError), match=message):
        train(GRID, steps=2, out=out)


def test_missing_credentials_and_a_missing_s3fs_are_explained(train, url, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(StorageError, match="Unable to locate credentials"):
        train(GRID, steps=2, out=url)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3")
    with pytest.raises(InputError, match="pip install s3fs"):
        load(url)
