"""One live run on a cluster that requires a token, seen by Prometheus, TensorBoard and Ray."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import requests
import yaml
from clusters import nodes, wait_until

from headrace.workflows.embedded import variables
from headrace.workflows.metrics import CHARTS

DEPLOY = Path(__file__).parents[2] / "deploy"
GRAFANA = json.loads((DEPLOY / "grafana.json").read_text())
HEADRACE = [sys.executable, "-c", "from headrace.workflows.cli import main; main()"]
SLOW = """
import time

def reward(sequences):
    time.sleep(0.01 * len(sequences))
    return [1 + sequence.count("A") for sequence in sequences]
"""
RUN = (
    "run sequences env.alphabet=AC env.length=12 env.reward=slow.py:reward hidden=[16] replay=1 "
    "actors=2 seconds=600 --out live"
)
QUIET_CHROMIUM = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """The run has a process of its own, since Ray exports a process's metrics to one cluster."""
    folder, port = tmp_path_factory.mktemp("monitoring"), free_port()
    (folder / "slow.py").write_text(SLOW)
    head = {"num_cpus": 3, "include_dashboard": True, "dashboard_port": port}
    with (
        variables({"RAY_metrics_report_interval_ms": "1000"}),
        nodes(head, connect=False) as cluster,
        running([*HEADRACE, *RUN.split(), f"address={cluster.address}"], cwd=folder) as run,
    ):
        token = Path(os.environ["RAY_AUTH_TOKEN_PATH"])
        yield SimpleNamespace(folder=folder, ray=f"127.0.0.1:{port}", token=token, run=run)


@pytest.fixture(scope="module")
def live(started):
    summary = started.folder / "live/summary.json"
    wait_until(lambda: summary.exists() or started.run.poll() is not None)
    assert started.run.poll() is None
    return started


@pytest.fixture(scope="module")
def prometheus(request):
    """Asks its API. Beside the job of `deploy/`, it has one that lacks the token for scraping."""
    command, live = program("prometheus"), request.getfixturevalue("started")
    text = (DEPLOY / "prometheus.yml").read_text().replace("10s", "1s")
    text = text.replace("127.0.0.1:8265", live.ray)
    config = yaml.safe_load(text.replace("/home/ray/.ray/auth_token", str(live.token)))
    stranger = config["scrape_configs"][0] | {"job_name": "stranger"}
    del stranger["authorization"]
    config["scrape_configs"].append(stranger)
    (live.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **params):
        with suppress(requests.ConnectionError):
            answer = requests.get(f"http://{address}/api/v1/{path}", params, timeout=30)
            if answer.status_code != requests.codes.service_unavailable:
                return answer.json()["data"]
        return None

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
    with running([command, *flags, f"--web.listen-address={address}"], cwd=live.folder):
        wait_until(lambda: ask("targets"))
        yield ask


def test_every_query_of_the_grafana_dashboard_returns_data(prometheus, live):
    (variable,) = (v for v in GRAFANA["templating"]["list"] if v["name"] == "run")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    runs = wait_until(lambda: prometheus(f"label/{label}/values", **{"match[]": metric}))
    assert runs == ["live"]
    for panel in GRAFANA["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$run", "live")
            series = wait_until(lambda q=query: prometheus("query", query=q)["result"], 30)
            assert set(series[0]["metric"]) == set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
    by_actor = 'count(ray_headrace_actor_samples_per_second{run="live"} > 0) == 2'
    wait_until(lambda: prometheus("query", query=by_actor)["result"], 30)


def test_a_scrape_needs_the_token(prometheus):
    def outcomes():
        """Ray's dashboard and autoscaler have endpoints too, which come up when they will."""
        targets = prometheus("targets")["activeTargets"]
        answered = (t for t in targets if t["health"] != "unknown" and "dial" not in t["lastError"])
        found = {(target["scrapePool"], target["lastError"]) for target in answered}
        return len({pool for pool, _ in found}) == 2 and found

    refused = "server returned HTTP status 401 Unauthorized"
    assert wait_until(outcomes) == {("ray", ""), ("stranger", refused)}


def test_rays_dashboard_names_each_role(live):
    headers = {"Authorization": f"Bearer {live.token.read_text()}"}
    answer = requests.get(f"http://{live.ray}/api/v0/actors", headers=headers, timeout=30)
    actors = answer.json()["data"]["result"]["result"]
    assert {(a["class_name"], re.sub(r" \(\w+\)", "", a["name"])) for a in actors} == {
        ("Actor", "live: actor 0"),
        ("Actor", "live: actor 1"),
        ("Learner", "live: learner 0"),
        ("Store", "live: store"),
    }


def test_the_dashboard_shows_the_throughput_page_on_loopback_until_ctrl_c(request):
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    chromium, live = program("chromium"), request.getfixturevalue("live")
    command = [*HEADRACE, "dashboard", str(live.folder), "--port=0"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job does not
    with (
        running(command, stdout=subprocess.PIPE, preexec_fn=heed_ctrl_c) as board,
        playwright.sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
        page = browser.new_page(viewport={"width": 1500, "height": 1500})
        page.goto(re.search(r"http\S+", board.stdout.readline())[0])
        for title in CHARTS.values():
            card = page.locator("tf-custom-scalar-multi-line-chart-card").filter(
                has=page.get_by_text(title, exact=True)
            )
            card.locator(".line-plot path[d]").first.wait_for(state="attached")
        browser.close()

        process = psutil.Process(board.pid)
        listening = [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
        assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
        assert not process.children()
        board.send_signal(signal.SIGINT)
        assert board.wait(30) == 0
