"""Every setting with its default and meaning, from the classes that define them."""

from collections.abc import Iterator

from pydantic_core import to_jsonable_python

from ..envs import BUILT_IN, TARGETS, Reward
from ..envs.settings import Settings
from .density.settings import ContrastiveDivergence, FromData, Likelihood
from .gflownet.settings import GFlowNet
from .mcmc.settings import MCMC
from .options import Options

SECTIONS: dict[str, type[Settings]] = {
    "Options of a run": Options,
    "GFlowNet": GFlowNet,
    **{f"{kind.__name__} (`env.type={name}`)": kind for name, kind in BUILT_IN.items()},
    "Reward": Reward,
    "MCMC": MCMC,
    **{f"{kind.__name__} (`target.type={name}`)": kind for name, kind in TARGETS.items()},
    "Likelihood and ContrastiveDivergence": FromData,
    "Likelihood": Likelihood,
    "ContrastiveDivergence": ContrastiveDivergence,
}


def rows(settings: type[Settings]) -> Iterator[tuple[str, str, str]]:
    """Name, default and meaning. An empty default is one that the meaning explains."""
    for name, field in settings.model_fields.items():
        if settings.__base__ is FromData and name in FromData.model_fields:
            continue  # they have a section of their own
        default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=repr)
        unset = default in (None, "", [], {}) or (name, default) == ("length", 0)
        shown = "required" if field.is_required() else "" if unset else str(default).lower()
        yield name, shown, " ".join((field.description or "").split())


def markdown() -> str:
    """The page `docs/settings.md`."""
    lines = [
        "# Settings",
        "",
        "Each is a Python keyword, a YAML key and a `KEY=VALUE` on the command line, where an",
        "environment's settings begin with `env.` and a built-in target's with `target.`.",
        "`make docs` writes this page from the source.",
    ]
    for title, settings in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [
            f"| `{name}` | {default} | {meaning} |" for name, default, meaning in rows(settings)
        ]
    return "\n".join(lines) + "\n"
