"""An environment as a setting: built from YAML, and described again for the run folder."""

import dataclasses
import inspect
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from ..envs import BUILT_IN, Env, InputError
from ..envs.code import load_code, name_code, names_code
from ..envs.settings import suggest

WRITTEN_AS = "_written_as"
"""The attribute in which an environment remembers the YAML that built it."""


def parse_env(given: Any) -> Env:
    """An `Env` from itself, from a type's name, or from a mapping of `type` and settings."""
    written = given if isinstance(given, dict) else {"type": given}
    settings = dict(written)
    if isinstance(kind := settings.pop("type", ""), str):
        if kind.lower() not in BUILT_IN and not names_code(kind):
            hint = suggest(kind, [*BUILT_IN, "file.py:Class"])
            raise InputError(
                f"{f'there is no type {kind!r}' if kind else 'type is missing'}. {hint}"
            )
        kind = BUILT_IN.get(kind.lower()) or load_code(kind)
    try:
        env = kind(**settings) if callable(kind) else kind
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # not the call, but the user's code
            raise
        hint = "" if inspect.isabstract(kind) else f" It takes {inspect.signature(kind)}."
        raise InputError(f"{error}.{hint}") from None
    if not isinstance(env, Env):
        raise InputError(f"expected an Env, not {env!r:.80}")
    if settings and env is kind:
        raise InputError(f"it is already built, so it cannot take {', '.join(settings)}")
    if names_code(written["type"]):
        vars(env)[WRITTEN_AS] = written
    return env


def describe_env(env: Env) -> dict[str, Any]:
    """The inverse of `parse_env`. Of a user's own object, it knows at most a dataclass's fields."""
    for name, kind in BUILT_IN.items():
        if isinstance(env, kind) and type(env) is kind:
            return {"type": name, **env.model_dump(mode="json")}
    own: Any = env
    fields = dataclasses.fields(own) if dataclasses.is_dataclass(own) else ()
    values = {field.name: getattr(env, field.name) for field in fields if field.init}
    simple = {key: value for key, value in values.items() if type(value) in (bool, int, float, str)}
    return {"type": name_code(env), **simple, **vars(env).get(WRITTEN_AS, {})}


EnvSetting = Annotated[Env, PlainValidator(parse_env), PlainSerializer(describe_env)]
