"""A data set, split and scaled for a model to learn its density."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .env import Array
from .errors import InputError
from .inference import choose_columns, find_kind, infer_schema
from .schema import Schema
from .settings import suggest
from .sources import Source, arrays_in, open_source, some
from .split import find_leaders, split
from .table import Column

MIN_ROWS = 8
MOST_HELD_OUT = {"validation": 5_000, "test": 50_000}
ARRAY_NAMES = {"validation": ("validation", "valid", "val"), "test": ("test",)}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Three read-only parts `[n, dim]`, not yet dequantised.

    Binary data and pixels are uint8, with images in C, H, W order. Real data is float32, as
    (x − schema.shift) / schema.scale.
    """

    schema: Schema
    train: Array
    validation: Array
    test: Array
    notes: list[str]
    """What was read, and every treatment that it got."""
    digest: str
    """The same for the same values, however they were saved."""


def read_data(
    data: Any,
    *,
    validation: Any = None,
    test: Any = None,
    columns: Sequence[Column] = (),
    key: str | None = None,
    skip_blank: bool = False,
    binary: bool | None = None,
) -> Dataset:
    """Reads a table, an `.npy` or `.npz` file, a folder of images, an array or a DataFrame.

    `validation` and `test` are each a fraction of the rows, other data, or None for a tenth.
    `binary` says whether the values must be 0 and 1, or must be taken for integers if they are.
    """
    arrays = arrays_in(data)
    if key is not None and key not in arrays:
        hint = suggest(key, arrays) if arrays else "Only .npz files take key=."
        raise InputError(f"The data holds no array {key!r}. {hint}")
    held = {"validation": validation, "test": test}
    if key in (None, "train") and "train" in arrays:
        key = None
        held |= {p: data for p in held if held[p] is None and set(ARRAY_NAMES[p]) & set(arrays)}

    source = open_source(data, [key or "train"], [c for c in columns if isinstance(c, str)])
    kept, left_out = choose_columns(source, columns)
    rows = source.complete_rows(kept, skip_blank)
    sizes = _held_out_sizes(source, len(rows), held)
    kind, white = find_kind(source, rows, kept, binary)
    leaders, copies = np.arange(len(rows), dtype=np.int32), list[str]()
    if kind != "binary" and any(sizes):
        leaders, copies = find_leaders(source, rows, kept)
    chosen = split(rows, leaders, *sizes)
    del leaders
    schema, treatments = infer_schema(source, rows, chosen[0], kept, kind, white, key)

    notes = [_describe(source, schema), *source.notes, *left_out, *_dropped(source, rows)]
    notes += [*treatments, *copies]
    factor = schema.check(source, rows, kept)
    del rows
    parts = [_encode(schema, source, part, kept, factor) for part in chosen]
    origins = ["", "", ""]
    for i, (name, given) in enumerate(held.items(), start=1):
        if not isinstance(given, Real | None):
            other = schema.open(given, ARRAY_NAMES[name])
            parts[i], dropped = _read_part(schema, other, skip_blank)
            notes += [*other.notes, *dropped]
            origins[i] = f" (from {other.origin})"
    counts = [f"{len(part):,}{origin}" for part, origin in zip(parts, origins, strict=True)]
    notes.append("Rows: {} to train, {} to validate and {} to test.".format(*counts))
    return Dataset(schema, parts[0], parts[1], parts[2], notes, _digest(schema, parts))


def _held_out_sizes(source: Source, n: int, held: dict[str, Any]) -> list[int]:
    sizes = []
    for name, given in held.items():
        if given is None:
            sizes.append(min(round(n / 10), MOST_HELD_OUT[name]))
        elif not isinstance(given, Real) or given == 0:
            sizes.append(0)
        elif 0 < float(given) < 1:
            sizes.append(max(1, round(n * float(given))))
        else:
            raise InputError(f"{name}={given} must be a fraction from 0 to below 1, or other data.")
    if n - sum(sizes) < MIN_ROWS:
        raise InputError(
            f"{source.origin} has {n:,} complete rows, which leaves {max(0, n - sum(sizes))} to "
            f"train on, and {MIN_ROWS} is the least. Add rows, or lower validation= and test=."
        )
    return sizes


def _read_part(schema: Schema, source: Source, skip_blank: bool) -> tuple[Array, list[str]]:
    columns = schema.match(source)
    rows = source.complete_rows(columns, skip_blank)
    problem = "but that column is constant in the training data. Leave it out with columns=."
    source.refuse(rows, columns, schema.strays, problem)
    factor = schema.check(source, rows, columns)
    return _encode(schema, source, rows, columns, factor), _dropped(source, rows)


def _encode(schema: Schema, source: Source, rows: Array, columns: Array, factor: int) -> Array:
    part = np.empty((len(rows), schema.dim), np.float32 if schema.kind == "real" else np.uint8)
    columns = columns[schema.modelled]

    def too_far(x: Array) -> Array:
        return np.asarray(np.abs(x - schema.shift) > 1e30 * schema.scale)

    for span, block in source.blocks(rows, columns):
        if schema.kind != "real":
            part[span] = block if factor == 1 else np.rint(block * np.float32(factor))
        elif too_far(block).any():
            problem = "too far from the other values to model. Correct it, or take logarithms."
            source.refuse(rows[span], columns, too_far, problem)
        else:
            part[span] = (block - schema.shift) / schema.scale + 0.0
    part.flags.writeable = False
    return part


def _describe(source: Source, schema: Schema) -> str:
    n, values = len(source.values), {"real": "number", "binary": "bit", "pixels": "pixel"}
    if len(schema.shape) == 3:
        size = "{2}×{1}, in {0} channel".format(*schema.shape) + "s" * (schema.shape[0] > 1)
        return f"Read {n:,} images of {values[schema.kind]}s, {size}, from {source.origin}."
    bare = ", which has no header" if source.table and not source.table.names else ""
    names = f": {some(schema.names)}" if schema.names else ""
    what = f"{len(schema.kept):,} {values[schema.kind]}" + "s" * (len(schema.kept) > 1)
    return f"Read {n:,} rows of {what} from {source.origin}{bare}{names}."


def _dropped(source: Source, rows: Array) -> list[str]:
    count = len(source.values) - len(rows)
    return [f"Dropped {count:,} of the rows of {source.origin} for blank cells."] if count else []


def _digest(schema: Schema, parts: Sequence[Array]) -> str:
    digest = hashlib.sha256(repr([part.shape for part in parts]).encode())
    units = np.concatenate([schema.shift, schema.scale, schema.constants[~schema.modelled]])
    for array in ((units + 0.0).astype(np.float32), *parts):
        digest.update(array.data)
    return digest.hexdigest()
