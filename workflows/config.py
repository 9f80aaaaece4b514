"""Settings as YAML: files, presets and `KEY=VALUE` overrides."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from ..envs import InputError
from ..envs.arguments import NOT_SAVED
from ..envs.code import names_code
from ..envs.settings import suggest

Config = dict[str, Any]

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
TYPED_KEYS = ("env", "target")
"""These hold a `type` and its settings, or just the type."""
PATH_KEYS = ("table", "data", "validation", "test")
TEXT_KEYS = {"alphabet", "table", "data"}
"""Read as typed: YAML would make `01` a number and `NO` a boolean."""


class _Loader(yaml.SafeLoader):
    """Safe YAML that refuses a repeated key, and reads `1e-3` as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name!r} is set twice", key.start_mark)
            seen.add(name)
            swept = "." in name and isinstance(value, yaml.SequenceNode)
            for one in value.value if swept else [value]:
                is_text = name.rpartition(".")[2] in TEXT_KEYS and isinstance(one, yaml.ScalarNode)
                if is_text and "null" not in one.tag:
                    one.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> Config:
    """The mapping in a file."""
    try:
        with path.open("rb") as file:
            config = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold settings, one `key: value` to a line.")
    return config


def read_config(source: str, overrides: Sequence[str] = ()) -> Config:
    """A file or a preset, with overrides. A file's paths are relative to that file."""
    path = Path(source).expanduser()
    if not path.is_file():
        if source not in PRESETS:
            raise InputError(
                f"{source!r} is neither a file nor a preset. {suggest(source, PRESETS)}"
            )
        path = PRESETS[source]
    config = read_yaml(path)
    for parent, key, value in leaves(config):
        if names_code(value) or (
            key in PATH_KEYS and isinstance(value, str) and value != NOT_SAVED
        ):
            parent[key] = beside(path, value)
    return override(config, overrides)


def beside(file: Path, path: str) -> str:
    return str(file.absolute().parent / Path(path).expanduser())


def override(config: Config, overrides: Sequence[str]) -> Config:
    """Apply `a.b=value` in place. A budget that is given replaces the whole earlier budget."""
    keys = [text.partition("=")[0] for text in overrides]
    for key in (key for key in keys if keys.count(key) > 1):
        raise InputError(f"{key} is set twice. To try several values, use headrace sweep.")
    if {"steps", "seconds"}.intersection(keys):
        config.update(steps=None, seconds=None)
    for text in overrides:
        dotted, equals, value = text.partition("=")
        if not equals or text.startswith("-"):
            raise InputError(f"{text!r} is not a setting. Write KEY=VALUE, such as seconds=20.")
        *parents, key = dotted.split(".")
        level = config
        for parent in parents:
            if not isinstance(inner := level.get(parent), dict):
                level[parent] = {"type": inner} if parent in TYPED_KEYS and inner else {}
            level = level[parent]
        try:
            as_typed = key in TEXT_KEYS and value != "null"
            level[key] = value if as_typed else yaml.load(value, _Loader)
        except yaml.YAMLError:
            level[key] = value
    return config


def leaves(config: Config) -> Iterator[tuple[Config, str, Any]]:
    """Each value that is not a mapping, with its mapping and key."""
    for key, value in list(config.items()):
        yield from leaves(value) if isinstance(value, dict) else [(config, key, value)]


def code_in(config: Config) -> list[str]:
    """The code that parsing these settings would import."""
    return [value for _, _, value in leaves(config) if names_code(value)]


def with_code_from(trusted: Config, saved: Config) -> Config:
    """The saved settings, except that each one that names code is taken from the trusted ones."""
    merged = dict(saved)
    for key, value in saved.items():
        given = trusted.get(key)
        typed = key in TYPED_KEYS and isinstance(given, dict) and isinstance(value, dict)
        if typed and given and not names_code(value["type"]):
            merged[key] = with_code_from(given, value)
        elif code_in({key: value}):
            if given is None:
                raise InputError(f"The run's {key} is your own code, but --config does not set it.")
            merged[key] = given
    return merged
