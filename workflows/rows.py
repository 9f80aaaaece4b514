"""CSV that a spreadsheet will not run."""

import csv
from collections.abc import Sequence
from typing import TextIO

from ..envs.env import Array

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
CHUNK_ROWS = 4096


def write_rows(file: TextIO, names: Sequence[str], rows: Array) -> None:
    """Numbers under a header, each with the fewest digits that read back as it is."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(as_text, names))
    for start in range(0, len(rows), CHUNK_ROWS):
        writer.writerows(rows[start : start + CHUNK_ROWS].astype(str).tolist())


def as_text(text: str) -> str:
    """A leading `'` stops a spreadsheet running a formula, and an empty row vanishing."""
    return f"'{text}" if not text or text.startswith(FORMULA_STARTS) else text
