"""Every kind of data as one matrix of numbers, which can say where a value came from."""

import math
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .env import Array
from .errors import InputError
from .header import from_text
from .images import SUFFIXES, read_images
from .settings import suggest
from .table import Table, column_label

BLOCK_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Source:
    """Rows as they were given, with images flattened."""

    origin: str
    values: Array
    """`[n, width]`, of any numeric type: NaN where blank, infinite where not a finite number."""
    layout: tuple[int, ...]
    """The shape of a row as it was given: `()` for a 1-D array."""
    names: Sequence[str] = ()
    table: Table | None = None
    files: Sequence[str] = ()
    notes: Sequence[str] = ()

    def blocks(self, rows: Array, columns: Array) -> Iterator[tuple[slice, Array]]:
        """`values[rows][:, columns]` in pieces that take little memory, each with its place."""
        size = max(1, BLOCK_CELLS // self.values.shape[1])
        for start in range(0, len(rows), size):
            span = slice(start, start + size)
            yield span, self.values.take(rows[span], axis=0).take(columns, axis=1)

    def first(
        self, rows: Array, columns: Array, test: Callable[[Array], Array]
    ) -> tuple[int, int] | None:
        """The row and column of the first value that passes `test`."""
        for span, block in self.blocks(rows, columns):
            if (found := test(block)).any():
                row, column = np.argwhere(found)[0]
                return int(rows[span][row]), int(columns[column])
        return None

    def refuse(
        self, rows: Array, columns: Array, test: Callable[[Array], Array], problem: str
    ) -> None:
        """Raises with the place of the first value that passes `test`."""
        if at := self.first(rows, columns, test):
            raise InputError(f"{self.where(*at)} is {self.values[at]:.10g}, {problem}")

    def complete_rows(self, columns: Array, skip_blank: bool | None) -> Array:
        """The rows with a finite number in all these columns. None: skipping is not on offer."""
        rows = np.arange(len(self.values), dtype=np.int32)
        if self.values.dtype.kind != "f":
            return rows
        if self.table and (at := self.first(rows, columns, np.isinf)):
            raise self.table.not_a_number(*at)
        self.refuse(rows, columns, np.isinf, "which is not finite. Correct it, or remove the row.")
        if not (at := self.first(rows, columns, np.isnan)):
            return rows
        if not skip_blank:
            remedy = "remove the row" if skip_blank is None else "drop such rows: skip_blank=true"
            raise InputError(f"{self.where(*at)} is blank or NaN. Fill it in, or {remedy}.")
        blank = [np.isnan(block).any(axis=1) for _, block in self.blocks(rows, columns)]
        return np.asarray(rows[~np.concatenate(blank)])

    def where(self, row: int, column: int) -> str:
        """How messages refer to a value."""
        if self.table:
            return self.table.where(row, column)
        if len(self.layout) < 2:
            return f"{self.origin}, row {row + 1}, {column_label((), column)}"
        pixel = [int(i) for i in np.unravel_index(column, self.layout)]
        return f"{self.origin}, image {self.files[row] if self.files else row + 1}, pixel {pixel}"


def open_source(data: Any, keys: Sequence[str] = (), expected: Sequence[str] = ()) -> Source:
    """Reads a file, a folder, an array or a DataFrame.

    Of several arrays in an `.npz` file it takes the first of `keys` that is there. The `expected`
    names help to find a table's header.
    """
    if not isinstance(data, str | os.PathLike):
        return _from_memory(data)
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.is_dir():
        return _from_images(path, sorted(file for file in path.rglob("*") if file.is_file()))
    if path.suffix.lower() in SUFFIXES:
        return _from_images(path.parent, [path])
    if path.suffix.lower() == ".npy":
        return _from_array(str(path), _load(path))
    if not (arrays := arrays_in(path)):
        table = Table(path, expected)
        return _from_table(table, [from_text(name) for name in table.names])
    key = next((key for key in keys if key in arrays), arrays[0] if len(arrays) == 1 else None)
    if key is None:
        hint = suggest(keys[0] if keys else "", arrays)
        raise InputError(f"{path} holds {len(arrays)} arrays. Name the data with key=. {hint}")
    return _from_array(f"{path}[{key}]", _load(path, key))


def arrays_in(data: Any) -> list[str]:
    """The names of the arrays, if `data` is an `.npz` file."""
    if not isinstance(data, str | os.PathLike) or Path(data).suffix.lower() != ".npz":
        return []
    return list(_load(Path(data).expanduser()))


def _load(path: Path, key: str | None = None) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return loaded.files if key is None else loaded[key]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} does not read as NumPy arrays of numbers, and objects are never unpickled. "
            f"Save it again with numpy.save or numpy.savez. ({str(error).split('. ')[0]})"
        ) from None


def _from_memory(data: Any) -> Source:
    import pandas as pd

    if hasattr(data, "detach"):  # a tensor, whose type NumPy may lack
        data = data.detach().cpu()
        data = data.float() if data.is_floating_point() and data.element_size() < 4 else data
    if isinstance(data, pd.Series):
        data = [data.to_dict()] if data.index.inferred_type == "string" else data.to_frame()
    if isinstance(data, list) and data and isinstance(data[0], dict):
        data = pd.DataFrame(data)
    if isinstance(data, pd.DataFrame):
        named = not isinstance(data.columns, pd.RangeIndex)
        table = Table(data)
        return _from_table(table, table.names if named else ())
    if np.ma.is_masked(data):
        data = data.astype(float).filled(np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows of the data differ in length. Give each the same.") from None
    return _from_array("the data", array)


def _from_array(origin: str, array: Array) -> Source:
    if array.dtype.names or (array.dtype.kind in "OU" and array.ndim in (1, 2)):
        import pandas as pd

        return replace(_from_memory(pd.DataFrame(array)), origin=origin)
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 4 or not array.size:
        raise InputError(
            f"{origin} is {array.dtype} of shape {array.shape}. Give a file, a folder of images, a "
            "DataFrame, or real numbers as rows [n, d] or images [n, H, W], [n, H, W, C] or "
            "[n, C, H, W]."
        )
    layout = array.shape[1:]
    return Source(origin, np.ascontiguousarray(array).reshape(-1, math.prod(layout)), layout)


def _from_table(table: Table, names: Sequence[str]) -> Source:
    return Source(str(table.path), table.values, (table.width,), names, table)


def _from_images(folder: Path, files: Sequence[Path]) -> Source:
    paths = [file for file in files if file.suffix.lower() in SUFFIXES and file.name[0] != "."]
    if not paths:
        raise InputError(f"{folder} holds no images ({' '.join(SUFFIXES)}). Name a file of data.")
    others = [file.name for file in sorted(set(files) - set(paths))]
    return replace(
        _from_array(str(folder), read_images(paths)),
        files=[path.relative_to(folder).as_posix() for path in paths],
        notes=[f"Left out files that are not images: {some(others)}."] if others else [],
    )


def some(items: Sequence[str], most: int = 5) -> str:
    """A list for a message, kept short."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
