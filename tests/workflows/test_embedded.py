"""The embedded Ray's confinement and lifetime."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants

from headrace.workflows import embedded_ray

READ_AS_RAY_DOES = """
import os, ray
from ray._common.usage import usage_lib
def probe(): raise SystemExit("Ray would probe the metadata addresses")
usage_lib.get_cloud_from_metadata_requests = probe
usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
assert not usage_lib.usage_stats_enabled()
assert "://" not in usage_lib._usage_stats_report_url()
assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
assert ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.TOKEN
"""


def test_the_daemons_environment_is_confined_even_when_built_from_an_empty_one(
    monkeypatch, tmp_path
):
    """Ray is not started: `ray.init` is replaced by a look at what its daemons would inherit."""
    looks = []

    def look(**settings):
        assert not ray_constants.ENABLE_RAY_CLUSTER
        looks.append(
            subprocess.run(
                [sys.executable, "-c", READ_AS_RAY_DOES],
                capture_output=True,
                text=True,
                check=False,
            )
        )

    for name in list(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)  # as after a plain `import ray`
    monkeypatch.setattr(ray, "init", look)
    with embedded_ray():
        assert os.environ["HOME"] == str(tmp_path)
    assert [(look.returncode, look.stderr) for look in looks] == [(0, "")]
    assert dict(os.environ) == {"HOME": str(tmp_path)}
    assert list(tmp_path.iterdir()) == []


SCRIPT = """
from sibling import Base
from headrace.workflows import GFlowNet, run

class Mine(Base):
    def reward(self, objects):
        return 1.0 + objects[:, 0]

run(GFlowNet(env=Mine(dim=2, side=4)), out="run", seconds=600)
"""


def test_a_script_runs_from_another_folder_and_sigterm_saves_and_leaves_no_process():
    Path("code").mkdir()
    Path("code/script.py").write_text(SCRIPT)
    Path("code/sibling.py").write_text(
        "from headrace.envs import HyperGrid\nclass Base(HyperGrid): pass"
    )
    for decoy in ("sibling.py", "envs.py"):
        Path(decoy).write_text("raise SystemExit('the working folder was preferred')")
    with subprocess.Popen(
        [sys.executable, "code/script.py"],
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
    ) as script:
        try:
            deadline = time.monotonic() + 120
            while not Path("run/summary.json").exists():
                assert script.poll() is None, script.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            children = psutil.Process(script.pid).children(recursive=True)
            os.killpg(script.pid, signal.SIGTERM)  # as `timeout` does
            assert "Saved at step" in script.communicate(timeout=60)[1]
        finally:
            script.kill()
    assert len(children) >= 5
    assert '"status": "interrupted"' in Path("run/summary.json").read_text()
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
