"""The user's own code, named as `file.py:name` in YAML and on the command line."""

import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Collection
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from .errors import InputError, own_traceback
from .settings import suggest


def names_code(value: object) -> bool:
    """Whether `load_code` would import something for this value."""
    return isinstance(value, str) and re.fullmatch(r"(?s).+\.py:[^:]+", value) is not None


def load_code(value: object) -> Any:
    """The object that `file.py:name` names. Anything but text is returned as it is."""
    if not isinstance(value, str):
        return value
    if not names_code(value):
        raise InputError(f"{value!r} does not name code; write it as file.py:name")
    file, name = value.rsplit(":", 1)
    module = _import_file(Path(file).expanduser().resolve())
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{file} defines no {name!r}") from None


def name_code(code: Any) -> str:
    """`file.py:name` for a function or class, or for the class of any other object."""
    while isinstance(code, partial):
        code = code.func
    named = code if hasattr(code, "__qualname__") else type(code)
    file = getattr(inspect.getmodule(named), "__file__", None) or ""
    return f"{file if file.endswith('.py') else '<interactive>.py'}:{named.__qualname__}"


def named_or_code(names: Collection[str | None], given: Any) -> Any:
    """One of the built-in names, or else a callable, given as itself or as `file.py:name`."""
    if isinstance(given, str | None) and given in names:
        return given
    if callable(code := load_code(given) if names_code(given) else given):
        return code
    hint = suggest(given, filter(None, names))
    raise InputError(f"{given!r} is neither built in nor code. {hint}")


def _import_file(path: Path) -> ModuleType:
    """Import a file once, with its folder on the path as if it were a script."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    name = path.stem.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.path.insert(0, str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise InputError(f"importing {path} raised:\n\n{own_traceback(error)}") from error
    return module


Code = Annotated[Callable[..., Any], BeforeValidator(load_code), PlainSerializer(name_code)]
"""A setting that holds a callable, given as itself or as `file.py:name`."""
BY_NAME = PlainSerializer(lambda given: name_code(given) if callable(given) else given)
"""For a setting that `named_or_code` checks."""
