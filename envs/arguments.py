"""What an environment was built with, so that a run folder can record it and notice a change."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

ARGUMENTS = "_headrace_arguments"
"""The attribute in which each environment keeps them."""
NOT_SAVED = "<not saved>"
MAX_CHARACTERS = 10_000


def plain_arguments(
    init: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """A constructor's arguments by name, with NOT_SAVED for those that YAML cannot hold."""
    try:
        call = inspect.signature(init).bind(None, *args, **kwargs)
    except TypeError:  # unpickling passes no arguments, and a wrong call is about to fail anyway
        return {}
    named: dict[str, Any] = {}
    for name, parameter in list(call.signature.parameters.items())[1:]:
        value = call.arguments.get(name, parameter.default)
        if parameter.kind is parameter.VAR_KEYWORD:
            named |= call.arguments.get(name, {})
        elif name in call.arguments or _is_plain(value):
            named[name] = value
    named = {k: v.item() if isinstance(v, np.generic) else v for k, v in named.items()}
    return {name: saveable(value) for name, value in named.items()}


def saveable(value: Any) -> Any:
    """The value, if YAML can hold it and it is short; else NOT_SAVED."""
    return value if _is_plain(value) and len(repr(value)) <= MAX_CHARACTERS else NOT_SAVED


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and _is_plain(inner) for key, inner in value.items())
    return value is None or type(value) in (bool, int, float, str)
