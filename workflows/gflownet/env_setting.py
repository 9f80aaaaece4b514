"""An environment as a setting: built from YAML, and described again for the run folder."""

import json
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from ...envs import BUILT_IN, Env, InputError
from ...envs.arguments import ARGUMENTS, NOT_SAVED
from ...envs.code import load_code, name_code, names_code
from ...envs.errors import own_traceback
from ...envs.settings import Settings, suggest


def parse_env(given: Any) -> Env:
    """An `Env` from itself, from a type's name, or from a mapping of `type` and settings."""
    settings = dict(given) if isinstance(given, dict) else {"type": given}
    if isinstance(kind := settings.pop("type", ""), str):
        if kind.lower() not in BUILT_IN and not names_code(kind):
            problem = f"there is no type {kind!r}" if kind else "type is missing"
            raise InputError(f"{problem}. {suggest(kind, [*BUILT_IN, 'file.py:Class'])}")
        kind = BUILT_IN.get(kind.lower()) or load_code(kind)
    if lost := [
        key for key, value in settings.items() if isinstance(value, str) and value == NOT_SAVED
    ]:
        raise InputError(f"{', '.join(lost)} could not be saved as YAML, so build it in Python")
    try:
        env = kind(**settings) if callable(kind) else kind
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"building it raised:\n\n{own_traceback(error)}") from error
    if not isinstance(env, Env):
        raise InputError(f"expected an Env, not {env!r:.80}")
    if settings and env is kind:
        raise InputError(f"it is already built, so it cannot take {', '.join(settings)}")
    return env


def describe_env(env: Env) -> dict[str, Any]:
    """The inverse of `parse_env`."""
    name = next((name for name, kind in BUILT_IN.items() if type(env) is kind), name_code(env))
    if isinstance(env, Settings):
        return {"type": name, **env.model_dump(mode="json")}
    arguments = json.loads(json.dumps(vars(env).get(ARGUMENTS, {})))  # tuples become lists
    return {**arguments, "type": name}


EnvSetting = Annotated[Env, PlainValidator(parse_env), PlainSerializer(describe_env)]
