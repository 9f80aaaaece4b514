"""Decides which columns to model and how, and says so in notes."""

import re
from collections.abc import Sequence

import numpy as np

from .env import Array
from .errors import InputError
from .grid import Profile, profile
from .images import channels_first
from .schema import Kind, Schema, not_binary, not_fraction, not_level
from .sources import Source, some
from .table import Column, find_column

SAMPLE_ROWS = 10_000
SAMPLE_CELLS = 2**23
COARSE = 0.01
"""A grid is worth a note when its step is this share of the column's scale."""
ID_NAME = re.compile(
    r"|#|(.*[ _.-])?id|(?-i:.*[a-z]I[dD])|idx|index|row(.?(id|names?))?"
    r"|unnamed: \d+|__index_level_\d+__",
    re.I,
)


def choose_columns(source: Source, columns: Sequence[Column]) -> tuple[Array, list[str]]:
    """The positions of the columns to keep, in the data's order."""
    width = source.values.shape[1]
    if len(source.layout) > 1:
        if columns:
            raise InputError(f"{source.origin} holds images, so leave columns= out.")
        return channels_first(source.layout).ravel(), []
    useless = _without_numbers(source)
    if columns:
        found = [find_column(source.origin, source.names, width, column) for column in columns]
        kept = np.unique(np.concatenate(found))
        if wrong := [i for i in kept.tolist() if i in useless]:
            raise InputError(
                f"{source.origin}: {_listed(source, wrong)} is {useless[wrong[0]]}, and only "
                "numbers can be modelled. Take it out of columns=, or code it as numbers."
            )
        return kept, []
    if len(useless) == width:
        raise InputError(
            f"{source.origin} has no rows of numbers. Columns must be separated by commas, "
            "semicolons or tabs, and numbers written without units."
        )
    counters = [i for i in range(width) if i not in useless and _counts_rows(source, i)]
    if len(counters) + len(useless) < width:
        useless |= dict.fromkeys(counters, "a count of the rows")
    notes = [
        f"Left out as {why}: {_listed(source, [i for i in useless if useless[i] == why])}."
        for why in dict.fromkeys(useless.values())
    ]
    return np.setdiff1d(np.arange(width), list(useless)), notes


def find_kind(source: Source, rows: Array, kept: Array, binary: bool | None) -> tuple[Kind, int]:
    """The kind of data, and the value of a white pixel."""
    if binary or not source.first(rows, kept, not_binary):
        return "real" if binary is False else "binary", 255
    if len(source.layout) > 1:
        for white, wrong in ((255, not_level), (1, not_fraction)):
            if not source.first(rows, kept, wrong):
                return "pixels", white
    return "real", 255


def infer_schema(
    source: Source, rows: Array, train: Array, kept: Array, kind: Kind, white: int, key: str | None
) -> tuple[Schema, list[str]]:
    """Constant columns are those of all `rows`. The rest comes from a sample of `train`."""
    image = channels_first(source.layout).shape if len(source.layout) > 1 else None
    constants = np.full(len(kept), np.nan)
    if kind != "real":
        profiles = [Profile(0.0, 1.0, 1.0, 0.0, float(kind == "pixels"), [])] * len(kept)
    elif image:  # A channel's pixels share their units.
        channels = _sample(source, train, kept, SAMPLE_CELLS // 16).reshape(image[0], -1)
        profiles = [p for p in map(profile, channels) for _ in range(image[1] * image[2])]
    else:
        low, high = _extremes(source, rows, kept)
        constants[low == high] = low[low == high]
        if (low == high).all():
            raise InputError(
                f"Every row of {source.origin} is the same: there is nothing to learn."
            )
        samples = _sample(source, train, kept, SAMPLE_CELLS)
        profiles = [
            profile(sample if np.ptp(sample) else np.append(sample, [low[j], high[j]]))
            for j, sample in enumerate(samples)
            if low[j] < high[j]
        ]
    shift, scale, step, grid, origin = np.array(
        [(p.shift, p.scale, p.step, p.grid, p.origin) for p in profiles]
    ).T.copy()
    names = [source.names[i] or f"column {i + 1}" for i in kept] if source.names else []
    schema = Schema(
        kind=kind,
        shape=image or (len(profiles),),
        shift=shift,
        scale=scale,
        step=step,
        grid=grid,
        origin=origin,
        atoms=[p.atoms for p in profiles],
        layout=source.layout,
        kept=kept,
        constants=constants,
        names=names,
        white=white,
        key=key,
    )
    return schema, _treatments(source, schema) if kind == "real" else []


def _treatments(source: Source, schema: Schema) -> list[str]:
    fixed = zip(schema.kept[~schema.modelled], schema.constants[~schema.modelled], strict=True)
    constant = [f"{_name(source, i)} = {value:g}" for i, value in fixed]
    coarse, atoms = [], []
    pixels = schema.dim // schema.shape[0]
    for j, i in list(enumerate(schema.kept[schema.modelled]))[::pixels]:
        name = f"channel {j // pixels + 1}" if len(schema.shape) == 3 else _name(source, i)
        if schema.atoms[j]:
            values = some([f"{atom:g}" for atom in schema.atoms[j]], 3)
            atoms.append(f"{name} ({schema.step[j]:g} around {values})")
        elif schema.step[j] >= COARSE * schema.scale[j]:
            coarse.append(f"{name} ({schema.step[j]:.3g})")
    notes = {
        "Constant, so left out of the model and put back in samples": constant,
        "On a grid, so dequantised with noise one step wide, and rounded in samples": coarse,
        "Often exactly one value, so given a little noise, and snapped back in samples": atoms,
    }
    return [f"{treatment}: {some(items, 12)}." for treatment, items in notes.items() if items]


def _without_numbers(source: Source) -> dict[int, str]:
    """The columns that are empty or mostly text, each with which it is."""
    n, width = source.values.shape
    if source.values.dtype.kind != "f":
        return {}
    text, numbers = np.zeros((2, width), int)
    for _, block in source.blocks(np.arange(n, dtype=np.int32), np.arange(width)):
        finite = np.isfinite(block)
        if finite.all():
            numbers += len(block)
        else:  # −∞ is a number that a table could not read, which calls for an error.
            words = (block == np.inf) & bool(source.table)
            text, numbers = text + words.sum(0), numbers + (~words & ~np.isnan(block)).sum(0)
    wanting = np.flatnonzero((text > numbers) | (numbers == 0)).tolist()
    return {i: "text" if text[i] else "empty" for i in wanting}


def _counts_rows(source: Source, position: int) -> bool:
    """Under a name such as `id`, distinct whole numbers. With no header, 0, 1, … or 1, 2, …"""
    column = source.values[:, position]
    if not source.names:
        return column[0] in (0, 1) and column[-1] > 1 and bool((np.diff(column) == 1).all())
    if not ID_NAME.fullmatch(source.names[position]):
        return False
    return bool((column % 1 == 0).all() and np.diff(np.sort(column)).all())


def _extremes(source: Source, rows: Array, columns: Array) -> tuple[Array, Array]:
    ends = np.array([(block.min(0), block.max(0)) for _, block in source.blocks(rows, columns)])
    return ends[:, 0].min(0).astype(float), ends[:, 1].max(0).astype(float)


def _sample(source: Source, rows: Array, columns: Array, cells: int) -> Array:
    """float64 `[columns, n]`, from the same rows every time."""
    if len(rows) > (n := min(SAMPLE_ROWS, max(100, cells // len(columns)))):
        rows = rows[np.unique((np.arange(n) * (5**0.5 - 1) / 2 % 1 * len(rows)).astype(int))]
    return np.ascontiguousarray(source.values[np.ix_(rows, columns)].T, np.float64)


def _name(source: Source, position: int) -> str:
    name = source.names[position] if source.names else ""
    return repr(name) if name else f"column {position + 1}"


def _listed(source: Source, positions: Sequence[int]) -> str:
    return some([_name(source, i) for i in positions])
