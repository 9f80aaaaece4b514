"""Samples and scores of a learned density, as CSV."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from ..envs.env import Array
from ..envs.header import as_text, folded, from_text, is_number
from ..envs.schema import Schema
from ..envs.sources import Source
from .rows import write_header, write_numbers

SCORE = "log_prob"


def write_samples(file: TextIO, schema: Schema, chunks: Iterable[Array]) -> None:
    """Chunks `[n, dim]` in the user's units. Images become flat rows x0, x1, …"""
    write_header(file, schema.header)
    for chunk in chunks:
        rows = schema.present(chunk)
        write_numbers(file, rows if schema.names else rows.reshape(len(rows), len(schema.kept)))


def write_scores(
    file: TextIO,
    schema: Schema,
    path: Path,
    log_prob: Callable[[Array, Array], Array],
    skip_blank: bool = False,
) -> None:
    """The rows of `path` as they are, or the names of its images, with `log_prob(x, possible)`.

    New scores replace any that the file holds. With `skip_blank`, a row with a blank gets none.
    """
    source = schema.open(path)
    columns = schema.match(source)
    rows = source.complete_rows(columns, skip_blank or None)
    scores = np.full(len(source.values), np.nan)
    scores[rows] = log_prob(*schema.decode(source, rows, columns))
    names = ["file"] if source.files else _names(source, schema, columns)
    shown = [i for i, name in enumerate(names) if folded(name) != SCORE or i in columns]
    write_header(file, [*(names[i] for i in shown), SCORE])
    writer, done = csv.writer(file, lineterminator="\n"), 0
    for cells in _cells(source):
        span = slice(done, done := done + len(cells))
        text = np.where(np.isnan(scores[span]), "", scores[span].astype(str))
        writer.writerows(np.column_stack([cells[:, shown], text]).tolist())


def _names(source: Source, schema: Schema, columns: Array) -> Sequence[str]:
    """The source's own names, or else those by which the model knows its columns."""
    if source.names:
        return source.names
    header = schema.header
    order = schema.kept if len(schema.shape) == 3 else range(len(header))
    known = {column: header[i] for column, i in zip(columns.tolist(), order, strict=True)}
    return [known.get(i, f"column {i + 1}") for i in range(source.values.shape[1])]


def _cells(source: Source) -> Iterator[Array]:
    """One chunk of rows after another, as text."""
    if source.files:
        yield np.array([[as_text(name)] for name in source.files])
    elif source.table:
        text = np.isinf(source.values).any(axis=0)
        for cells in map(np.array, source.table.rows()):
            cells[:, text] = np.frompyfunc(_harmless, 1, 1)(cells[:, text])
            yield cells
    else:
        for _, block in source.blocks(*map(np.arange, source.values.shape)):
            yield (block + 0).astype(str)  # booleans as 0 and 1


def _harmless(cell: str) -> str:
    return cell if not cell or is_number(cell) else as_text(from_text(cell))
