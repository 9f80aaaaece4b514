"""Reads delimited text as people save it. Every cell stays text until asked for as a number."""

import gzip
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .env import Array
from .errors import InputError
from .settings import suggest

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
HEADER_WITHIN = 50
BLANK = ("", "na", "n/a", "#n/a", "nan", "null", "nd", "n.d.")
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)

Column = str | int
"""A column's name, in any letter case, or its position counted from 1."""


class Table:
    """The rows of a CSV or TSV file that follow its header. Empty rows are left out.

    The header is the first row that holds one of the `expected` names, or else the widest row of
    words above the first number. A file may have none.
    """

    def __init__(self, path: Path, expected: Sequence[Column] = ()) -> None:
        import duckdb  # slow to import, and actors never read tables

        self.path = path
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        self._db = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": ""}
        )
        try:
            raw = self._db.read_csv(
                _utf8(path),
                header=False,
                all_varchar=True,
                null_padding=True,
                comment="",
                parallel=False,
            )
            self._cells = [f"c{i}" for i in range(len(raw.columns))]
            trimmed = (
                f"nullif(trim(\"{column}\", ' \t\xa0'), '') AS {cell}"
                for column, cell in zip(raw.columns, self._cells, strict=True)
            )
            raw.select(", ".join(trimmed)).filter(self._any_of(self._cells)).to_table("cells")
        except duckdb.Error as error:
            cause = " ".join(re.split("Possible|The search space", str(error))[0].split())[:300]
            raise InputError(f"{path} does not read as CSV or TSV. {cause}") from None

        head = self._db.sql(f"FROM cells LIMIT {HEADER_WITHIN}").fetchall()
        header = _find_header(path, head, expected)
        self._first = 0 if header is None else header + 1
        if len(head) <= self._first:
            raise InputError(f"{path} has no rows of data.")
        rows = head[self._first :]
        self.first_row: tuple[str | None, ...] = next(
            (r for r in rows if any(map(is_number, r))), rows[0]
        )
        self.names: list[str] = [] if header is None else [name or "" for name in head[header]]
        self._refuse_overhang(head[self._first if header is None else header])

    def find(self, column: Column) -> list[int]:
        """The positions, from 0, of every column with this name."""
        if isinstance(column, int):
            if 1 <= column <= len(self._cells):
                return [column - 1]
            raise InputError(f"{self.path} has {len(self._cells)} columns, so none is {column}.")
        if found := [i for i, name in enumerate(self.names) if _same(name, column)]:
            return found
        hint = (
            suggest(column, filter(None, self.names))
            if self.names
            else f"It begins {self.first_row}."
        )
        raise InputError(f"{self.path} has no column {column!r}. {hint}")

    def label(self, position: int) -> str:
        """How messages refer to a column."""
        name = self.names[position] if self.names else ""
        return f"column {name!r}" if name else f"column {position + 1}"

    def where(self, row: int, position: int) -> str:
        """How messages refer to a cell."""
        return f"{self.path}, data row {row + 1}, {self.label(position)}"

    def text(self, position: int) -> list[str]:
        """A column as text, with '' for an empty cell."""
        return list(self._select(f"coalesce(c{position}, '')"))

    def numbers(self, position: int) -> Array:
        """A column as float64, with NaN for a cell that is empty or reads NA or the like."""
        cell, text = f"replace(c{position}, '−', '-')", f"coalesce(c{position}, '')"
        if (commas := self._select(f"contains({text}, ',')")).any():
            marks = [
                (group, point)
                for group, point in (",.", ".,")
                if self._select(f"regexp_full_match({text}, '{_numeral(group, point)}')").all()
            ]
            if len(marks) != 1:
                raise InputError(
                    f"{self.where(row := int(commas.argmax()), position)}: the comma in "
                    f"{self.text(position)[row]!r} could mark decimals or thousands. Save the "
                    "numbers with a decimal point and no thousands separator."
                )
            cell = f"replace(replace({cell}, '{marks[0][0]}', ''), '{marks[0][1]}', '.')"
        values = self._select(f"coalesce(TRY_CAST({cell} AS DOUBLE), 'nan')")
        blank = self._select(f"lower({text}) IN {BLANK}")
        if (wrong := ~np.isfinite(values) & ~blank).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{self.where(row, position)}: {self.text(position)[row]!r} is not a finite number."
            )
        return values

    def _select(self, expression: str) -> Array:
        query = f"SELECT {expression} AS x FROM cells WHERE rowid >= {self._first} ORDER BY rowid"
        return np.asarray(self._db.sql(query).fetchnumpy()["x"])

    def _refuse_overhang(self, top: Sequence[str | None]) -> None:
        """A cell beyond the last column means that a separator has split a value."""
        width = max(i for i, cell in enumerate(top) if cell) + 1
        if self._cells[width:] and (over := self._select(self._any_of(self._cells[width:]))).any():
            raise InputError(
                f"{self.path}, data row {over.argmax() + 1}, has more cells than the {width} of "
                "the first row. Name every column, and quote any value that holds the separator."
            )

    @staticmethod
    def _any_of(cells: Sequence[str]) -> str:
        return f"coalesce({', '.join(cells)}) IS NOT NULL"


def is_number(cell: str | None) -> bool:
    """Whether a cell looks like a number."""
    return bool(cell and NUMBER.fullmatch(cell))


def _utf8(path: Path) -> io.BytesIO:
    """The file's text, unpacked and with plain line ends, if it is within the limits."""
    too_large = f"{path} is over the limit for a table: {MAX_ROWS:,} rows or {MAX_BYTES:,} bytes."
    if path.stat().st_size > MAX_BYTES:
        raise InputError(too_large)
    data, lines = io.BytesIO(), 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            while text := file.read(2**24):
                data.write(text.encode())
                if (lines := lines + text.count("\n")) > MAX_ROWS + 1 or data.tell() > MAX_BYTES:
                    raise InputError(too_large)
    except (UnicodeError, gzip.BadGzipFile, EOFError) as error:
        raise InputError(
            f"{path} is not UTF-8 text. Unpack it, or save it as CSV in UTF-8. ({error})"
        ) from None
    data.seek(0)
    return data


def _numeral(group: str, point: str) -> str:
    """A pattern for cells that use these thousands and decimal marks properly, or not at all."""
    return rf"[^.,]*|[-+−]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{point}][^.,]*)?"


def _same(name: str | None, column: Column) -> bool:
    return name is not None and name.casefold() == str(column).strip().casefold()


def _find_header(
    path: Path, rows: Sequence[Sequence[str | None]], expected: Sequence[Column]
) -> int | None:
    names = [column for column in expected if isinstance(column, str)]
    matches = [sum(any(_same(cell, name) for cell in row) for name in names) for row in rows]
    if any(matches):
        return matches.index(max(matches))
    words: list[list[str]] = []
    for row in rows:
        cells = [cell for cell in row if cell]
        is_data = any(is_number(cell) or cell.lower() in BLANK for cell in cells)
        if is_data and len(cells) >= min(2, len(row)):
            break
        words.append(cells)
    else:
        return None
    width = max([min(2, len(rows[0])), *map(len, words)])
    widest = [i for i, cells in enumerate(words) if len(cells) == width]
    if len(widest) > 1:
        raise InputError(
            f"{path}: either {words[widest[0]]} or {words[widest[1]]} could be the header. Remove "
            "a title, mend a row that lacks its number, or choose the columns by name."
        )
    return widest[0] if widest else None
