"""What a model must remember of its data, to read rows to score and to hand samples back."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .env import Array
from .errors import InputError
from .grid import snap
from .header import folded
from .images import channels_first
from .sources import Source, open_source
from .table import find_column

Kind = Literal["real", "binary", "pixels"]


@dataclass(frozen=True, eq=False)
class Schema:
    """Maps between the user's rows and the model's `[n, dim]`, and holds none of the rows.

    The *kept* columns are those that samples have: the modelled ones and the constant ones.
    """

    kind: Kind
    shape: Sequence[int]
    """`(dim,)` for rows and `(C, H, W)` for images."""
    shift: Array
    scale: Array
    """float64 `[dim]`. Real data is modelled as (x − shift) / scale."""
    step: Array
    """The width of the centred uniform noise that dequantises each column, or 0."""
    grid: Array
    origin: Array
    """Samples are rounded to origin + k · grid, where grid > 0."""
    atoms: Sequence[Sequence[float]]
    """For each column, the values that take every sample within half a step of them."""
    layout: Sequence[int]
    """The shape of one of the user's rows or images."""
    kept: Array
    """Where the kept columns lie in one of the user's rows, flattened."""
    constants: Array
    """The value of each kept column, or NaN if it is modelled."""
    names: Sequence[str] = ()
    """Of the kept columns, if the data had names."""
    white: int = 255
    """The brightest pixel in the user's arrays: 255 or 1."""
    key: str | None = None
    """The array to take from an `.npz` file."""

    @property
    def dim(self) -> int:
        return math.prod(self.shape)

    @property
    def modelled(self) -> Array:
        """Which of the kept columns are modelled."""
        return np.asarray(np.isnan(self.constants))

    @property
    def header(self) -> list[str]:
        """A name for each kept column."""
        return list(self.names) or [f"x{i}" for i in range(len(self.kept))]

    @property
    def labels(self) -> list[str]:
        """A name for each modelled column."""
        header = self.header
        return [header[i] for i in np.flatnonzero(self.modelled)]

    def read(self, data: Any) -> tuple[Array, Array]:
        """Rows to score: float64 `[n, dim]` in the user's units, with pixels as 0 to 255, and
        whether each is possible, which it is not if a constant column has another value."""
        source = self.open(data)
        columns = self.match(source)
        return self.decode(source, source.complete_rows(columns, None), columns)

    def present(self, x: Array) -> Any:
        """Samples `[n, dim]`, as `read` gives them, in the form that the data came in."""
        x = np.asarray(x, np.float64).reshape(len(x), self.dim)
        if self.kind == "real":
            kept = self._restore(x)
        else:
            levels = np.clip(np.rint(x), 0, 1 if self.kind == "binary" else 255).astype(np.uint8)
            kept = list((levels / np.float32(255) if self.white == 1 else levels).T)
        if self.names:
            import pandas as pd

            return pd.DataFrame(dict(enumerate(kept))).set_axis(list(self.names), axis=1)
        if len(self.layout) == 1:
            return np.stack(kept, axis=1)
        return np.stack([kept[i] for i in np.argsort(self.kept)], axis=1).reshape(-1, *self.layout)

    def open(self, data: Any, keys: Sequence[str] = ("test",)) -> Source:
        """Other rows of the same kind, or a single one."""
        source = open_source(data, [self.key, *keys] if self.key else keys, self.names)
        given = (len(source.values), *source.layout)
        one_row = not source.layout and len(self.kept) > 1
        one_image = len(self.shape) == 3 and given in (tuple(self.layout), tuple(self.shape))
        if one_row or one_image:
            return replace(source, values=source.values.reshape(1, -1), layout=given)
        return source

    def match(self, source: Source) -> Array:
        """Where the kept columns lie in `source`."""
        width = source.values.shape[1]
        if len(source.layout) > 1:
            if (places := channels_first(source.layout)).shape != tuple(self.shape):
                raise InputError(
                    f"{source.origin} holds images of shape {source.layout}, but the model was "
                    f"trained on data of shape {tuple(self.layout)}."
                )
            return places.ravel()
        if self.names and source.names:
            return _by_name(source, self.names)
        if set(self.header) <= set(map(folded, source.names)):
            columns = _by_name(source, self.header)
            return columns[self.kept] if len(self.shape) == 3 else columns
        if width == math.prod(self.layout):
            return self.kept
        if width == len(self.kept):
            return np.arange(width)
        raise InputError(
            f"{source.origin} has {width} columns, but the model takes {len(self.kept)}. Without "
            "names on both sides columns go by position, so give exactly those."
        )

    def decode(self, source: Source, rows: Array, columns: Array) -> tuple[Array, Array]:
        """As `read`, for some complete rows of a source and the columns that `match` found."""
        factor = self.check(source, rows, columns)
        x, possible = np.empty((len(rows), self.dim)), np.empty(len(rows), bool)
        for span, block in source.blocks(rows, columns):
            x[span], possible[span] = block[:, self.modelled], ~self.strays(block).any(axis=1)
        return x if factor == 1 else np.rint(x * factor), possible

    def check(self, source: Source, rows: Array, columns: Array) -> int:
        """Refuses values that this kind lacks. Gives the factor that takes pixels to 0 to 255."""
        if self.kind == "binary":
            problem = (
                "but the model takes only 0 and 1. Binarise the data, or choose another model=."
            )
            source.refuse(rows, columns, not_binary, problem)
        if self.kind != "pixels":
            return 1
        fractions = source.values.dtype.kind == "f" and not source.first(
            rows, columns, not_fraction
        )
        if fractions and (self.white == 1 or source.first(rows, columns, not_binary)):
            return 255
        problem = "but pixels are whole numbers from 0 to 255, or those over 255. Round the images."
        source.refuse(rows, columns, not_level, problem)
        return 1

    def strays(self, kept: Array) -> Array:
        """Where a constant column has another value, by more than float32 would change it."""
        wrong, fixed = np.zeros(kept.shape, bool), ~self.modelled
        constants = self.constants[fixed]
        rounded = kept[:, fixed].astype(np.float32) == constants.astype(np.float32)
        whole = constants % 1 == 0
        wrong[:, fixed] = np.where(whole, kept[:, fixed] != constants, ~rounded)
        return wrong

    def _restore(self, x: Array) -> list[Array]:
        """The kept columns of real samples."""
        kept = [
            np.full(len(x), int(c) if abs(c) < 2**53 and c % 1 == 0 else c) for c in self.constants
        ]
        for j, at in enumerate(np.flatnonzero(self.modelled)):
            column = x[:, j]
            for atom in self.atoms[j]:
                column = np.where(np.abs(x[:, j] - atom) <= self.step[j] / 2, atom, column)
            grid, origin = float(self.grid[j]), float(self.origin[j])
            kept[at] = snap(column, grid, origin) if grid else column
        return kept


def not_binary(x: Array) -> Array:
    return np.asarray((x != 0) & (x != 1))


def not_level(x: Array) -> Array:
    """Where a value is not a whole number from 0 to 255."""
    return np.asarray(x != np.clip(x, 0, 255).astype(np.uint8))


def not_fraction(x: Array) -> Array:
    """Where a value is not k/255, to the precision of four decimals."""
    levels = x * np.float32(255)
    return np.asarray(np.abs(levels - np.clip(np.rint(levels), 0, 255)) > 0.02)


def _by_name(source: Source, names: Sequence[str]) -> Array:
    """Columns that share a name are matched in their order."""
    columns, seen = [], Counter[str]()
    for name in names:
        found = find_column(source.origin, source.names, len(source.names), name)
        if seen[name] == len(found):
            raise InputError(f"{source.origin} needs {names.count(name)} columns named {name!r}.")
        columns.append(found[seen[name]])
        seen[name] += 1
    return np.array(columns)
