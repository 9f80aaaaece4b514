import os
import shutil
from pathlib import Path

import pytest
import torch
from torch.distributions import Distribution

from headrace.workflows import embedded_ray, run


@pytest.fixture(autouse=True)
def quiet_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Distribution, "_validate_args", True)  # importing zuko turns it off
    torch.set_num_threads(1)


@pytest.fixture
def train(tmp_path):
    """`run` in this process, into `tmp_path/run` unless told otherwise."""

    def train(workflow, **options):
        return run(workflow, **{"out": tmp_path / "run", "actors": 0, "quiet": True} | options)

    return train


@pytest.fixture(scope="module")
def cluster():
    with embedded_ray():
        yield


@pytest.fixture(scope="session")
def data():
    if "HEADRACE_DATA" not in os.environ:
        pytest.skip("HEADRACE_DATA does not name the folder of real data")
    return Path(os.environ["HEADRACE_DATA"])


@pytest.fixture(scope="session")
def compiles():
    if not shutil.which(os.environ.get("CXX", "g++")):
        pytest.skip("there is no C++ compiler")
