"""What several commands take."""

from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

Folder = Annotated[str, Argument(metavar="DIR", help="A run folder, or its s3:// URL.")]
ConfigFile = Annotated[str, Argument(metavar="CONFIG", help="A YAML file or a preset.")]
Out = Annotated[
    str | None,
    Option(metavar="DIR", help="The run folder, or its s3:// URL. [default: a new one in runs/]"),
]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out, if any.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as seconds=20.")
]
OwnConfig = Annotated[
    str | None,
    Option("--config", metavar="FILE", help="The run's YAML, if it names your own code."),
]


class WithSettings(TyperCommand):
    """Lists every setting in the command's help."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from ..config import PRESETS
        from ..reference import SECTIONS, rows

        with formatter.section("Presets"):
            about = (path.read_text().partition("\n")[0].lstrip("# ") for path in PRESETS.values())
            formatter.write_dl(list(zip(PRESETS, about, strict=True)))
        for title, settings in SECTIONS.items():
            with formatter.section(title.replace("`", "")):
                formatter.write_dl(
                    [
                        (name, f"{meaning} [{default}]" if default else meaning)
                        for name, default, meaning in rows(settings)
                    ]
                )


TAKES_SETTINGS: dict[str, Any] = {
    "cls": WithSettings,
    "context_settings": {"ignore_unknown_options": True},
}
