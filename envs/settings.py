"""Typed settings. One class gives the Python arguments, the YAML keys and their help."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from .errors import InputError


def suggest(given: object, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else all of them."""
    names = {name.lower(): name for name in valid}
    if near := difflib.get_close_matches(str(given).lower(), names, n=1):
        return f"Did you mean {names[near[0]]!r}?"
    return f"Choose from: {', '.join(names.values())}."


def as_list(given: Any) -> Any:
    """Lets a list be typed on a command line: `64` or `64,64`."""
    if not isinstance(given, int | str):
        return given
    items = (item.strip() for item in str(given).strip("()").split(","))
    return [int(item) if item.isdecimal() else item for item in items if item]


Widths = Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list), Field(min_length=1)]


class Settings(BaseModel):
    """Frozen, validated settings that report mistakes as one plain `InputError`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
    )

    if not TYPE_CHECKING:  # type checkers keep the signature that the fields give

        def __init__(self, /, *unnamed: Any, **settings: Any) -> None:
            if unnamed:
                name, first = type(self).__name__, next(iter(type(self).model_fields))
                raise InputError(f"{name} takes settings by name, as in {name}({first}=...).")
            try:
                super().__init__(**settings)
            except ValidationError as error:
                problems = dict.fromkeys(map(self._explain, error.errors()))
                raise InputError("\n".join(problems)) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        key = problem["loc"][0] if problem["loc"] else None
        match problem["type"]:
            case "extra_forbidden":
                return f"{cls.__name__} has no setting {key!r}. {suggest(key, cls.model_fields)}"
            case "missing":
                return f"{cls.__name__} needs the setting {key!r}."
            case "value_error":
                return f"{f'{key}: ' if key else ''}{problem['ctx']['error']}"
            case _:
                return f"{key}={problem['input']!r:.80}: {problem['msg']}."
