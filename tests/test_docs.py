"""The manual's Python runs, its links resolve, and its reference page is current."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest

from headrace import workflows
from headrace.workflows.config import read_config
from headrace.workflows.kinds import parse
from headrace.workflows.reference import markdown
from headrace.workflows.workflow import Workflow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{i}")
        for page in PAGES
        for i, code in enumerate(re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text()))
    ]


def briefly(run, workflow, **options):
    """Trade a run on Ray for a few steps in this process."""
    short = {} if "steps" in options else {"seconds": None, "steps": 20}
    return run(workflow, **options | short | {"actors": 0})


@pytest.mark.filterwarnings("ignore::headrace.envs.ConvergenceWarning")
@pytest.mark.parametrize("code", blocks("python"))
def test_python_blocks_run(code, monkeypatch):
    monkeypatch.setattr(workflows, "run", partial(briefly, workflows.run))
    exec(code, {"__name__": "__main__"})
    for summary in Path().glob("runs/*/summary.json"):
        assert '"status": "finished"' in summary.read_text()


def test_the_hierarchical_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(workflows, "run", partial(workflows.run, actors=0, steps=800))
    runpy.run_path(str(ROOT / "examples/hierarchical.py"), run_name="__main__")
    assert re.search(r"(?s)r_hat.*spread.*rate of 0\.7", capsys.readouterr().out)
    assert len(list(Path().glob("runs/*/draws.nc"))) == 1


@pytest.mark.parametrize("code", blocks("yaml"))
def test_yaml_blocks_parse(code):
    Path("config.yaml").write_text(code)
    assert isinstance(parse(read_config("config.yaml"))[0], Workflow)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == markdown(), "run `make docs`"
