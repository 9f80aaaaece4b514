"""Reads tables as people save them. Cells are streamed, and only their numbers are kept."""

import glob
import gzip
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .env import Array
from .errors import InputError
from .header import BLANK, NUMBER, Row, find_header, folded
from .header import is_number as is_number
from .settings import suggest

MAX_BYTES = 2**31
MAX_ROWS = 10_000_000
HEADER_WITHIN = 50
MARKS = (",.", ".,")
"""The two conventions for marking thousands and decimals."""
VECTOR_ROWS = 2048
"""DuckDB hands over results in multiples of this."""

Column = str | int
"""A column's name, in any letter case, or its position counted from 1."""


class Table:
    """The rows of a CSV, TSV or Parquet file, or of a DataFrame.

    In a text file they are the rows below the header, which the `expected` names help to find,
    less the empty ones.
    """

    def __init__(self, source: Any, expected: Sequence[Column] = ()) -> None:
        import duckdb  # slow to import, and actors never read tables

        self.path: Path | str = source if isinstance(source, Path) else "the data"
        self.names: list[str] = []
        self._db = duckdb.connect(
            config={
                "allocator_bulk_deallocation_flush_threshold": "0MB",
                "autoinstall_known_extensions": False,
                # These would work out the rare branches of `_number` for every cell.
                "disabled_optimizers": "common_subexpressions,in_clause,expression_rewriter",
                "enable_external_file_cache": False,
                "read_ahead_depth": 0,
                "temp_directory": "",
                "threads": 1,
            }
        )
        with self._reading():
            if not isinstance(source, Path):
                self._open_typed(self._db.from_df(source), source.columns)
            elif not source.is_file():
                raise InputError(f"There is no file {source}.")
            elif source.suffix.lower() in (".parquet", ".pq"):
                raw = self._db.read_parquet(glob.escape(str(source)), hive_partitioning=False)
                self._open_typed(raw, raw.columns)
                self._limit(self._most_rows, 8 * self._most_rows * self.width)
            else:
                self._open_text(source, [name for name in expected if isinstance(name, str)])
            rows = self._head(self.width)
        if not rows:
            raise InputError(f"{self.path} has no rows of data.")
        self.first_row: Row = next((row for row in rows if any(map(is_number, row))), rows[0])

    @property
    def width(self) -> int:
        return len(self._types)

    def find(self, column: Column) -> list[int]:
        """The positions, from 0, of every column with this name."""
        return find_column(self.path, self.names, self.width, column)

    def label(self, position: int) -> str:
        """How messages refer to a column."""
        return column_label(self.names, position)

    def where(self, row: int, position: int) -> str:
        """How messages refer to a cell."""
        return f"{self.path}, data row {row + 1}, {self.label(position)}"

    def rows(self) -> Iterator[Array]:
        """The cells as text, some rows at a time, with '' for an empty one."""
        return self._stream([f"coalesce({_text(i)}, '')" for i in range(self.width)])

    def text(self, position: int) -> list[str]:
        """A column as text, with '' for an empty cell."""
        return list(self._column(f"coalesce({_text(position)}, '')"))

    def numbers(self, position: int) -> Array:
        """A column as float64, with NaN for a cell that is empty or reads NA or the like."""
        values = self.values[:, position].copy()
        if (wrong := np.isinf(values)).any():
            raise self.not_a_number(int(wrong.argmax()), position)
        return values

    @cached_property
    def values(self) -> Array:
        """Every cell as float64 `[n, width]`: NaN if blank, and infinite if not a finite number."""
        values = np.empty((self._most_rows, self.width))
        values = values[: self._fill(values, {i: self._number(i) for i in range(self.width)})]
        if np.fmin.reduce(values, axis=None) == -np.inf and (marks := self._marks()):
            self._fill(values, {i: self._number(i, *marks[i]) for i in marks})
        return values

    def not_a_number(self, row: int, position: int) -> InputError:
        """The error for a cell whose value is infinite."""
        cell = self._column(_text(position), row, 1)[0]
        if is_number(cell) and "," in cell:
            return InputError(
                f"{self.where(row, position)}: the comma in {cell!r} could mark decimals or "
                "thousands. Save the numbers with a decimal point and no thousands separator."
            )
        return InputError(
            f"{self.where(row, position)}: {cell!r} is not a finite number. Correct it, or leave "
            "it blank."
        )

    def _open_typed(self, raw: Any, names: Sequence[object]) -> None:
        _numbered(raw).to_view("cells")
        self.names, self._first = [str(name).strip() for name in names], 0
        self._types = [kind.id for kind in raw.types]
        self._most_rows: int = len(raw)

    def _open_text(self, path: Path, expected: Sequence[str]) -> None:
        raw = self._db.read_csv(
            copy := self._plain_copy(path),
            header=False,
            all_varchar=True,
            null_padding=True,
            comment="",
            quotechar='"',
            parallel=False,
            sample_size=VECTOR_ROWS,
            buffer_size=2**22,
        )
        width = len(raw.columns)
        # Without a limit DuckDB caches the whole file. It needs room for a few batches of rows.
        batch = VECTOR_ROWS * (copy.stat().st_size // self._most_rows + 32 * width)
        self._db.execute(f"SET memory_limit = '{2**25 + 6 * batch} bytes'")
        _numbered(raw).filter(_any_of(range(width))).to_view("cells")
        self._first = 0
        head = self._head(width)
        if not head:
            raise InputError(f"{path} has no rows of data.")
        header = find_header(path, head, expected)
        widths = [max(i for i, cell in enumerate(row) if cell) + 1 for row in head]
        if header is None:
            self._types = ["varchar"] * max(widths[0], int(np.median(widths)))
        else:
            self.names = [name or "" for name in head[header][: widths[header]]]
            self._types, self._first = ["varchar"] * len(self.names), header + 1
        if width > self.width and (over := self._column(_any_of(range(self.width, width)))).any():
            raise InputError(
                f"{path}, data row {over.argmax() + 1}, has more cells than the {self.width} of "
                "the first row. Name every column, and quote any value that holds the separator."
            )

    def _plain_copy(self, path: Path) -> Path:
        """A temporary file of the text, unpacked and with plain line ends."""
        self._limit(0, path.stat().st_size)
        copy = Path(tempfile.mkdtemp(prefix="headrace-"), "table.txt")
        weakref.finalize(self, shutil.rmtree, copy.parent, ignore_errors=True)
        opener, self._most_rows = gzip.open if path.suffix.lower() == ".gz" else open, 1
        try:
            with opener(path, "rt", encoding="utf-8-sig") as file, copy.open("wb") as out:
                while text := file.read(2**20):
                    out.write(text.encode())
                    self._most_rows += text.count("\n")
                    self._limit(self._most_rows - 2, out.tell())
        except (UnicodeError, gzip.BadGzipFile, EOFError) as error:
            raise InputError(
                f"{path} is not UTF-8 text. Save it as CSV in UTF-8; if it is an archive, unpack "
                f"it. ({error})"
            ) from None
        return copy

    def _limit(self, rows: int, size: int) -> None:
        if rows > MAX_ROWS or size > MAX_BYTES:
            raise InputError(
                f"{self.path} is over the limit for a table: {MAX_ROWS:,} rows or {MAX_BYTES:,} "
                "bytes. Use a part of it."
            )

    def _number(self, position: int, group: str = "", point: str = ".") -> str:
        """SQL for a cell's value, which is −∞ for a number whose commas are not yet understood."""
        cell, text = f"c{position}", _text(position)
        if self._types[position] in ("float", "double"):
            return f"coalesce({cell}::DOUBLE, 'nan')"
        plain = f"replace(replace({cell}::VARCHAR, '{group}', ''), '{point}', '.')"
        plain = plain if group else f"{cell}::VARCHAR"
        return f"""coalesce(
            CASE WHEN NOT contains({plain}, '_') THEN TRY_CAST({plain} AS DOUBLE) END,
            CASE WHEN coalesce(lower({text}) IN {BLANK}, true) THEN 'nan'::DOUBLE
                WHEN lower({text}) IN ('true', 'false') THEN (lower({text}) = 'true')::DOUBLE
                WHEN {_numeric(text)} THEN coalesce(
                    TRY_CAST(replace(trim({plain}, ' \xa0'), '−', '-') AS DOUBLE),
                    CASE WHEN contains({text}, ',') THEN '-inf' ELSE 'inf' END::DOUBLE)
                ELSE 'inf' END)"""

    def _marks(self) -> dict[int, str]:
        """The thousands and decimal marks of each column of text whose cells settle them.

        A column that reads either way, such as 1.234, follows the others if they agree.
        """
        texts = [i for i, kind in enumerate(self._types) if kind == "varchar"]
        fits = [_fits(_text(i), *marks) for i in texts for marks in MARKS]
        with self._reading():
            query = f"SELECT {', '.join(['0', *fits])} FROM (FROM cells OFFSET {self._first})"
            found = np.array(self._db.sql(query).fetchall()[0][1:], bool).reshape(-1, len(MARKS))
        usual = found[found.any(axis=1)].all(axis=0)
        found[found.all(axis=1)] = usual
        return {i: MARKS[f.argmax()] for i, f in zip(texts, found, strict=True) if f.sum() == 1}

    def _fill(self, values: Array, columns: dict[int, str]) -> int:
        """Streams expressions into these columns of `values`, and counts the rows."""
        at, into = 0, slice(None) if len(columns) == self.width else list(columns)
        for chunk in self._stream(list(columns.values())):
            values[at : (at := at + len(chunk)), into] = chunk
        return at

    def _stream(self, expressions: Sequence[str]) -> Iterator[Array]:
        with self._reading():
            result = self._select(expressions)
            while len(chunk := result.fetch_df_chunk(max(1, 64 // len(expressions)))):
                yield chunk.to_numpy()

    def _head(self, width: int) -> list[Row]:
        return list(self._select([_text(i) for i in range(width)], 0, HEADER_WITHIN).fetchall())

    def _column(self, expression: str, start: int = 0, count: int | None = None) -> Array:
        with self._reading():
            return np.asarray(self._select([expression], start, count).fetchnumpy()["x0"])

    def _select(self, expressions: Sequence[str], start: int = 0, count: int | None = None) -> Any:
        named = ", ".join(f"{expression} AS x{i}" for i, expression in enumerate(expressions))
        span = f"LIMIT {count or 'ALL'} OFFSET {self._first + start}"
        return self._db.cursor().execute(f"SELECT {named} FROM cells {span}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            cause = re.sub("Original Line:.*", "", re.split("Possible|The search", str(error))[0])
            raise InputError(
                f"{self.path} does not read as a table. {' '.join(cause.split()):.300}"
            ) from None


def find_column(origin: object, names: Sequence[str], width: int, column: Column) -> list[int]:
    """The positions, from 0, of every column with this name. Letter case only breaks ties."""
    if isinstance(column, int):
        if 1 <= column <= width:
            return [column - 1]
        raise InputError(f"{origin} has {width} columns, so none is {column}.")
    exact = [i for i, name in enumerate(names) if name == column]
    if found := exact or [i for i, name in enumerate(names) if folded(name) == folded(column)]:
        return found
    hint = suggest(column, filter(None, names)) if names else "It has no header: give a position."
    raise InputError(f"{origin} has no column {column!r}. {hint:.300}")


def column_label(names: Sequence[str], position: int) -> str:
    """How messages refer to a column."""
    return f"column {names[position]!r}" if names and names[position] else f"column {position + 1}"


def _numbered(raw: Any) -> Any:
    return raw.select(", ".join(f"#{i + 1} AS c{i}" for i in range(len(raw.columns))))


def _text(position: int) -> str:
    return f"nullif(trim(c{position}::VARCHAR, ' \t\xa0'), '')"


def _any_of(positions: range) -> str:
    return f"coalesce({', '.join(map(_text, positions))}) IS NOT NULL"


def _numeric(text: str) -> str:
    return f"regexp_full_match({text}, '{NUMBER.pattern}')"


def _fits(text: str, group: str, point: str) -> str:
    """SQL for whether a column's numbers use these marks properly, or not at all."""
    proper = rf"[^.,]*|[-+−]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{point}][^.,]*)?"
    fits = f"regexp_full_match({text}, '{proper}')"
    return f"bool_and({text} IS NULL OR NOT {_numeric(text)} OR {fits})"
