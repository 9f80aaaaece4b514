"""`cluster.yaml`, as Ray completes it with its defaults. Nothing is launched or contacted."""

import re
from pathlib import Path

import pytest
import yaml
from jsonschema import ValidationError
from ray.autoscaler._private.util import prepare_config, validate_config

from headrace.workflows.cluster.capacity import Capacity
from headrace.workflows.cluster.placement import Placement
from headrace.workflows.options import Options
from headrace.workflows.workflow import Needs

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "cluster.yaml").read_text()


@pytest.fixture
def config(monkeypatch):
    for name in ("socket.connect", "getaddrinfo"):
        monkeypatch.setattr(f"socket.{name}", lambda *_: pytest.fail("a connection"))
    return prepare_config(yaml.safe_load(TEXT))


def commands(config):
    return [line for key, lines in config.items() if key.endswith("_commands") for line in lines]


def test_rays_validator_accepts_it(config):
    validate_config(config)
    with pytest.raises(ValidationError):
        validate_config(config | {"max_wrokers": 1})


def test_only_the_cpu_workers_are_spot_and_all_workers_scale_from_none(config):
    types = config["available_node_types"]
    spot = [name for name, t in types.items() if "InstanceMarketOptions" in t["node_config"]]
    assert spot == ["cpu"]
    assert types.pop(config["head_node_type"])["resources"] == {"CPU": 0}
    assert all(t["min_workers"] == 0 < t["max_workers"] for t in types.values())
    assert sum(t["max_workers"] for t in types.values()) == config["max_workers"]


def test_it_can_grow_to_hold_a_run_on_gpus(config):
    types = config["available_node_types"].values()
    limit = [t["resources"] for t in types for _ in range(t["max_workers"])]
    options = Options(actors=64, learners=2, device="cuda")
    placement = Placement.plan(options, Needs(), Capacity([], [], limit))
    assert (placement.actor["CPU"], placement.learner["GPU"]) == (1, 1)


def test_its_versions_are_the_tested_ones(config):
    tested = dict(re.findall(r"(\w+)==(\S+)", (ROOT / "constraints.txt").read_text()))
    for node in ("head", "worker"):
        setup = " ".join(config[f"{node}_setup_commands"])
        assert dict(re.findall(r"(\w+)==(\S+)", setup)) == {n: tested[n] for n in ("ray", "torch")}
        assert "--constraint constraints.txt '.[s3,sweep]'" in setup
    assert config["docker"]["image"].partition(":")[2].startswith(f"{tested['ray']}-")
    assert not any("://" in line for line in commands(config))  # Ray's default is a nightly wheel


def test_it_needs_a_token_and_exposes_no_dashboard(config):
    assert config["auth_mode"] == "token"
    assert "RAY_AUTH" not in TEXT
    assert re.findall(r"--dashboard-host=(\S+)", " ".join(commands(config))) == ["127.0.0.1"]
    assert "security_group" not in config["provider"]  # Ray's own opens only SSH


def test_it_uses_autoscaler_v2_and_one_metrics_port(config):
    head, worker = (config[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))
    assert head.startswith("RAY_enable_autoscaler_v2=1 ray start --head")
    assert "--autoscaling-config" in head
    assert all("--metrics-export-port=8080" in line for line in (head, worker))
