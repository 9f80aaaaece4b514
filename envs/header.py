"""What a cell's text means, and which row of a text file names its columns."""

import re
from collections.abc import Sequence

from .errors import InputError

BLANK = ("", "na", "n/a", "#n/a", "nan", "null", "nd", "n.d.", "?")
ELEMENTS = ("Na", "Nd")
"""Spelt like this, they are names and not blanks."""
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

Row = Sequence[str | None]


def is_number(cell: str | None) -> bool:
    """Whether a cell looks like a number."""
    return bool(cell and NUMBER.fullmatch(cell))


def as_text(text: str) -> str:
    """A leading `'` stops a spreadsheet running a formula, and an empty row vanishing."""
    return f"'{text}" if not text or text.startswith(FORMULA_STARTS) else text


def from_text(text: str) -> str:
    """The inverse of `as_text`."""
    return text[1:] if text == as_text(text[1:]) else text


def folded(name: str) -> str:
    """The form in which names of columns are compared."""
    return from_text(name.strip()).casefold()


def find_header(origin: object, rows: Sequence[Row], expected: Sequence[str]) -> int | None:
    """The first row with the most `expected` names, or else the widest row of words above the
    first number, or else a top row that numbers the columns. A file may have none."""
    wanted = set(map(folded, expected))
    matches = [len(wanted.intersection(map(folded, filter(None, row)))) for row in rows]
    if any(matches):
        return matches.index(max(matches))
    words: list[list[str]] = []
    for row in rows:
        cells = [cell for cell in row if cell]
        if any(map(_is_value, cells)) and len(cells) >= min(2, len(row)):
            break
        words.append(cells)
    else:
        return None
    width = max([min(2, len(rows[0])), *map(len, words)])
    widest = [i for i, cells in enumerate(words) if len(cells) == width]
    if len(widest) > 1:
        raise InputError(
            f"{origin}: either {words[widest[0]]} or {words[widest[1]]} could be the header. "
            "Remove a title, mend a row that lacks its number, or choose the columns by name."
        )
    return widest[0] if widest else 0 if _numbers_the_columns(rows) else None


def _is_value(cell: str) -> bool:
    return is_number(cell) or (cell.lower() in (*BLANK, "true", "false") and cell not in ELEMENTS)


def _numbers_the_columns(rows: Sequence[Row]) -> bool:
    """pandas heads unnamed columns 0, 1, 2, …, which the rows below tell from data."""
    top = [cell for cell in rows[0] if cell]
    if top != [str(i) for i in range(len(top))] or len(rows) == 1:
        return False
    whole = all(cell.lstrip("-").isdigit() for row in rows for cell in row if cell)
    return len(top) > 3 or not rows[0][0] or not whole
