"""Gets the user's own code to the actors, which may be unable to import it."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import PickleBuffer
from types import ModuleType
from typing import Any

import numpy as np
from ray import cloudpickle

from ..envs import InputError
from ..envs.env import Array

HOME = str(Path(__file__).parents[2])
"""Holds Headrace. In a job it holds the user's files too, and may differ from node to node."""


@dataclass(frozen=True)
class Parcel:
    """An object, with the user's modules pickled by value, and the sender's surroundings.

    Read-only arrays stay out of the pickle, so Ray keeps one copy of them for each node.
    """

    pickled: bytes
    shared: list[Array]
    import_path: list[str]
    working_folder: str
    home: str

    @classmethod
    def of(cls, content: Any) -> "Parcel":
        shared = []

        def is_copied(buffer: PickleBuffer) -> bool:
            if (raw := buffer.raw()).readonly:
                shared.append(np.frombuffer(raw, np.uint8))
            return not raw.readonly

        with by_value("the actors", "; or set actors=0"):
            pickled = cloudpickle.dumps(content, protocol=5, buffer_callback=is_copied)
        import_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        return cls(pickled, shared, import_path, os.getcwd(), HOME)  # noqa: PTH109

    def open(self) -> Any:
        """Where the sender's files exist too, relative paths and late imports work as they did."""
        if os.path.isdir(folder := self._here(self.working_folder)):  # noqa: PTH112
            os.chdir(folder)
        sys.path[:0] = [self._here(entry) for entry in self.import_path if not is_installed(entry)]
        return cloudpickle.loads(self.pickled, buffers=self.shared)

    def _here(self, path: str) -> str:
        return path if os.path.exists(path) else path.replace(self.home, HOME, 1)  # noqa: PTH110


@contextmanager
def by_value(receiver: str, other_remedy: str = "") -> Iterator[None]:
    """Within this, cloudpickle takes the user's modules along instead of naming them."""
    modules = _user_modules()
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The workflow cannot be sent to {receiver}: {error}. Create what cannot be pickled "
            "(a connection, a lock, an open file) inside the function that uses it, or the factory "
            f"of a Reward{other_remedy}."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def is_installed(path: str) -> bool:
    roots = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return path.startswith(roots) or "site-packages" in path or "dist-packages" in path


def _user_modules() -> list[ModuleType]:
    """Python files that are neither installed nor ours. `__main__` travels by value anyway."""
    taken = {"headrace", "__main__", *cloudpickle.cloudpickle.list_registry_pickle_by_value()}
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and module.__name__ == name
        and name not in taken
        and name.partition(".")[0] not in taken
        and (file := str(vars(module).get("__file__"))).endswith(".py")
        and not is_installed(file)
    ]
