"""CSV that a spreadsheet will not run."""

import csv
from collections.abc import Sequence
from typing import Any, TextIO

from ..envs.env import Array
from ..envs.header import as_text as as_text

CHUNK_CELLS = 2**20


def write_rows(file: TextIO, names: Sequence[str], rows: Array) -> None:
    """Numbers under a header."""
    write_header(file, names)
    write_numbers(file, rows)


def write_header(file: TextIO, names: Sequence[str]) -> None:
    csv.writer(file, lineterminator="\n").writerow(map(as_text, names))


def write_numbers(file: TextIO, rows: Any) -> None:
    """A 2-D array or a DataFrame, each number with the fewest digits that read back as it is."""
    import duckdb  # formats floats several times as fast as Python
    import pandas as pd

    frame = pd.DataFrame(rows, copy=False).set_axis(range(rows.shape[1]), axis=1)
    cells = ", ".join(f"coalesce(#{i + 1}::VARCHAR, 'nan')" for i in frame.columns)
    size = max(2048, CHUNK_CELLS // rows.shape[1])
    with duckdb.connect(config={"threads": 1}) as db:
        for start in range(0, len(frame), size):
            lines = db.from_df(frame[start : start + size]).select(f"concat_ws(',', {cells}) AS x")
            file.write("\n".join(lines.fetchnumpy()["x"]) + "\n")
