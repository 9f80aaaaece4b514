"""A job's entry point, which runs from the unpacked upload. It says why a job failed."""

import sys
import traceback
from pathlib import Path
from typing import NoReturn

from .order import FAILED, PYTHON, Order


def main(upload: Path) -> None:
    order = Order.read(upload)
    if order.python != PYTHON:
        _fail(
            "InputError",
            f"The cluster runs Python {PYTHON}, which cannot read code that Python {order.python} "
            f"has pickled. Submit from Python {PYTHON}, or give the cluster {order.python}.",
        )
    try:
        from .driver import carry_out

        carry_out(order, upload)
    except ModuleNotFoundError as error:
        _fail("InputError", f"The cluster lacks a package: {error}. Install it, or add it to pip=.")
    except Exception as error:
        ours = any(kind.__name__ == "HeadraceError" for kind in type(error).__mro__)
        _fail(type(error).__name__, str(error) if ours else traceback.format_exc())


def _fail(kind: str, message: str) -> NoReturn:
    sys.exit(f"\n{FAILED}{kind}: {message}")


if __name__ == "__main__":
    main(Path(__file__).parents[3])
