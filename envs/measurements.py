"""A table of measured sequences, used as a reward."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from .alphabet import SpellingError, encode
from .env import Array
from .errors import InputError
from .keys import distinct, state_keys
from .table import Column, Table, is_number

Scale = Literal["minmax", "clip", "exp"]
SEQUENCE_COLUMNS = ("sequence", "sequences", "seq", "variant", "variants")


@dataclass(frozen=True, eq=False)
class Measurements:
    """Looks up the logarithm of a sequence's scaled score: −inf where it has no row."""

    alphabet: str
    length: int
    keys: Array
    log_scores: Array
    positive: Array
    """The codes of the sequences that score above 0."""
    source: str

    def __call__(self, sequences: Sequence[str]) -> Array:
        keys = state_keys(encode(sequences, self.alphabet, self.length))
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.log_scores[at], -np.inf)

    def about(self) -> str:
        return (
            f"Read {len(self.keys):,} of the {len(self.alphabet)}^{self.length} sequences over "
            f"{self.alphabet!r} from {self.source}."
        )

    def digest(self) -> str:
        """The same for the same measurements, however their file was saved."""
        return hashlib.sha256(
            self.keys.tobytes() + self.log_scores.astype("f4").tobytes()
        ).hexdigest()


def read_measurements(
    path: Path,
    key: Sequence[Column],
    score: Column | None,
    alphabet: str | None,
    length: int | None,
    scale: Scale | None,
    skip_blank: bool,
) -> Measurements:
    """Read and check a table. Columns, alphabet and length are inferred where not given."""
    table = Table(path, expected=[*key, score or 0])
    key_at, score_at = _choose_columns(table, key, score)
    scores = table.numbers(score_at)
    if np.isnan(scores).any() and not skip_blank:
        raise InputError(
            f"{table.where(int(np.isnan(scores).argmax()), score_at)} has no score. Fill it in, or "
            "set env.skip_blank=true to treat such rows as not measured."
        )
    rows = np.flatnonzero(~np.isnan(scores))
    if not len(rows):
        raise InputError(f"{path} has no scores in {table.label(score_at)}.")
    strings = [column[row] for column in map(table.text, key_at) for row in rows.tolist()]
    scores = np.tile(scores[rows], len(key_at))

    def where(i: int) -> str:
        return table.where(int(rows[i % len(rows)]), key_at[i // len(rows)])

    length = length or Counter(map(len, strings)).most_common(1)[0][0] or 1
    try:
        alphabet = alphabet or _infer_alphabet(strings, length)
        codes = encode(strings, alphabet, length)
    except SpellingError as error:
        zeros = " Has a spreadsheet dropped leading zeros?" * strings[error.index].isdigit()
        raise InputError(f"{where(error.index)}: {error}.{zeros}") from None

    first, rank = distinct(keys := state_keys(codes))
    if (conflict := scores != scores[first][rank]).any():
        i, j = sorted((int(conflict.argmax()), int(first[rank[conflict.argmax()]])))
        raise InputError(
            f"{where(j)}: {strings[j]!r} scores {scores[j]:g} here but {scores[i]:g} in data row "
            f"{rows[i % len(rows)] + 1}. Keep one row for each sequence, or average them."
        )
    if scale is None and scores.min() < 0:
        i = int(scores.argmin())
        raise InputError(
            f"{path}: {strings[i]!r} scores {scores[i]:g}, but a reward cannot be negative. Choose "
            "env.scale=minmax (onto 0 to 1), clip (negatives become 0) or exp."
        )
    log_scores = _log_scaled(scores[first], scale)
    if not np.isfinite(log_scores).any():
        raise InputError(f"{path}: every score is 0 after scaling, so there is nothing to sample.")
    source = f"{table.label(key_at[0])}, scored by {table.label(score_at)}"
    positive = codes[first[np.isfinite(log_scores)]]
    return Measurements(alphabet, length, keys[first], log_scores, positive, source)


def _choose_columns(
    table: Table, key: Sequence[Column], score: Column | None
) -> tuple[list[int], int]:
    key_at = [position for column in key for position in table.find(column)]
    score_at = [] if score is None else table.find(score)
    named = [
        i for i, cell in enumerate(table.first_row) if cell and (not table.names or table.names[i])
    ]
    free = [i for i in named if i not in key_at + score_at]
    if len(named) < 2 and not (key_at and score_at):
        raise InputError(
            f"{table.path} needs a column of sequences and one of scores, separated by commas, "
            f"semicolons or tabs. Its first row of data reads {table.first_row}."
        )
    obvious = [i for i in free if table.names and table.names[i].lower() in SEQUENCE_COLUMNS]
    key_at = (
        key_at or obvious or [i for i in free if not is_number(table.first_row[i])] or free[:-1]
    )
    score_at = score_at or [i for i in free if i not in key_at]
    for setting, found, role in (
        ("key", key or key_at, "sequences"),
        ("score", score_at, "scores"),
    ):
        if len(found) != 1 and not (setting == "key" and key):
            labels = ", ".join(table.label(i) for i in named)
            raise InputError(
                f"{table.path}: set env.{setting}= to the column of {role}, by name or position. "
                f"It has {labels}."
            )
    return key_at, score_at[0]


def _infer_alphabet(strings: Sequence[str], length: int) -> str:
    letters = set("".join(strings))
    if any(map(str.islower, letters)):
        for i, string in enumerate(strings):
            if len(string) == length and string not in (string.upper(), string.lower()):
                raise SpellingError(i, f"{string!r} mixes cases; set env.alphabet= if they differ")
    return "".join(sorted({letter.upper() for letter in letters})) or "?"


def _log_scaled(scores: Array, scale: Scale | None) -> Array:
    if scale == "exp":
        return scores
    if scale == "minmax":
        scores = (scores - scores.min()) / (np.ptp(scores) or 1.0)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.maximum(scores, 0.0)))
