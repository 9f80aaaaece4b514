"""Text to integer codes and back."""

from collections.abc import Sequence

import numpy as np

from .env import Array


class SpellingError(ValueError):
    """One of several strings is not a sequence."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def encode(strings: Sequence[str], alphabet: str, length: int) -> Array:
    """Each letter's place in the alphabet, uint8 `[n, length]`.

    Letter case is ignored, unless the alphabet has a letter in both cases.
    """
    lengths = np.fromiter(map(len, strings), dtype=np.int64, count=len(strings))
    if (wrong := lengths != length).any():
        i = int(wrong.argmax())
        raise SpellingError(i, f"{strings[i]!r:.80} has length {lengths[i]}, not {length}")
    spellings = [alphabet]
    if len(set(alphabet.casefold())) == len(alphabet) == len(alphabet.swapcase()):
        spellings.append(alphabet.swapcase())
    unknown = len(alphabet)
    code_of = np.full(ord(max("".join(spellings))) + 2, unknown, dtype=np.uint8)
    for spelling in spellings:
        code_of[_code_points(spelling)] = np.arange(len(alphabet))
    codes = code_of.take(_code_points("".join(strings)), mode="clip").reshape(-1, length)
    if (wrong := codes == unknown).any():
        i, at = divmod(int(wrong.argmax()), length)
        problem = f"{strings[i]!r:.80} has {strings[i][at]!r}, which is not in {alphabet!r}"
        raise SpellingError(i, problem)
    return codes


def decode(codes: Array, alphabet: str) -> list[str]:
    """The strings that rows of codes spell."""
    strings: list[str] = (
        _code_points(alphabet).take(codes).view(f"<U{codes.shape[1]}")[:, 0].tolist()
    )
    return strings


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), dtype="<u4")
