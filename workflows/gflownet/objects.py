"""Objects in CSV files: what `headrace sample` writes and `headrace score` reads."""

import ast
import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ...envs import Env, InputError, Sequences
from ...envs.env import Array
from ...envs.measurements import SEQUENCE_COLUMNS
from ...envs.reward import plain
from ...envs.table import Column, Table
from ..rows import as_text

TEXT_COLUMNS = (*SEQUENCE_COLUMNS, "object")


def write_objects(file: TextIO, env: Env, chunks: Iterable[tuple[Any, dict[str, Array]]]) -> None:
    """Write each chunk of objects with any further columns. Rows of numbers become x0, x1, …"""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for i, (objects, more) in enumerate(chunks):
        if _are_rows(objects):
            names, columns = _row_names(objects), objects.T.tolist()
        else:
            names = ["sequence" if isinstance(env, Sequences) else "object"]
            columns = [
                [as_text(one if isinstance(one, str) else repr(plain(one))) for one in objects]
            ]
        if i == 0:
            file.write(",".join([*names, *more]) + "\n")
        writer.writerows(zip(*columns, *(values.tolist() for values in more.values()), strict=True))


def read_objects(path: Path, env: Env, like: Any, columns: list[Column]) -> Any:
    """Objects of the same kind as the batch `like`, from these columns or the obvious ones."""
    usual = _row_names(like) if _are_rows(like) else TEXT_COLUMNS
    table = Table(path, expected=columns or usual)
    if not columns:
        present = [name for name in usual if name in map(str.lower, table.names)]
        columns = list(present) or [i + 1 for i, cell in enumerate(table.first_row) if cell]
        columns = columns if _are_rows(like) else columns[:1]
    positions = [table.find(column)[0] for column in columns]
    if _are_rows(like):
        return np.stack([table.numbers(position) for position in positions], axis=1)
    texts = [text[1:] if text == as_text(text[1:]) else text for text in table.text(positions[0])]
    return texts if isinstance(like[0], str) else [_literal(path, text) for text in texts]


def _literal(path: Path, text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise InputError(f"{path}: {text!r:.80} is not a Python literal. Use log_prob.") from None


def _are_rows(objects: Any) -> bool:
    return isinstance(objects, np.ndarray) and objects.ndim == 2 and objects.dtype.kind in "iuf"


def _row_names(rows: Array) -> list[str]:
    return [f"x{i}" for i in range(rows.shape[1])]
