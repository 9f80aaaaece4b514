"""A search as YAML and as `KEY=VALUE`, where a key that is repeated is swept."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ...envs import InputError
from ...envs.code import names_code
from ..config import PATH_KEYS, Config, beside, override, read_config
from .search import RANGE, Search, flattened


def read_search(source: str, overrides: Sequence[str]) -> tuple[Config, Search]:
    """The settings that the trials share, and the search. The command line has the last word."""
    typed: dict[str, list[str]] = {}
    for text in overrides:
        typed.setdefault(text.partition("=")[0], []).append(text)
    config = read_config(source, [texts[0] for texts in typed.values()])
    if not isinstance(listed := config.pop("sweep", {}), dict):
        raise InputError("sweep must hold settings, each with a list of values or a range.")
    over = {
        key: [_beside(source, key, one) for one in values] if isinstance(values, list) else values
        for key, values in flattened(listed)
        if key not in typed
    }
    for key, texts in typed.items():
        values = [reduce(getitem, key.split("."), override({}, [text])) for text in texts]
        if len(values) > 1 or RANGE.fullmatch(str(values[0])):
            over[key] = values if len(values) > 1 else values[0]
    for key in typed.keys() - over:
        if outer := next((swept for swept in over if key.startswith(f"{swept}.")), None):
            raise InputError(f"{key} would be lost, since all of {outer} is swept.")
    counts = {key: config.pop(key) for key in ("seeds", "samples") if key in config}
    return config, Search(over=over, **counts)


def _beside(source: str, key: str, value: Any) -> Any:
    """A path in a file's lists is relative to the file, as it is outside them."""
    if isinstance(value, dict):
        return {name: _beside(source, name, inner) for name, inner in value.items()}
    if names_code(value) or (isinstance(value, str) and key.rpartition(".")[2] in PATH_KEYS):
        return beside(Path(source).expanduser(), value)
    return value
