"""Read a run of elements whose alignment is unknown: load the aligned words around it, and shift them into place.

Sixteen bytes that start 5 past a boundary lie in two aligned 16-byte loads. Selects move their words down by one, and a
funnel shift of each pair of neighbours moves them by the remaining byte.
"""

from __future__ import annotations

from typing import NamedTuple

from vecc.analysis.index.congruence import Congruence
from vecc.ir.build import binary, cast, lt, mul, ne, select
from vecc.ir.expr import TRUE, Expr, Op, make
from vecc.ir.types import U32

REALIGN_BYTES = 16
WORD_BYTES = 4


class AlignedCover(NamedTuple):
    """The aligned loads that hold a run, wherever it starts."""

    load_bytes: int
    loads: int
    excess_bytes: int
    """The most that they reach past either end."""


def window_for(span_bytes: int, alignment: Congruence) -> AlignedCover:
    load_bytes = REALIGN_BYTES if span_bytes > 2 * WORD_BYTES else WORD_BYTES
    step = min(alignment.modulus, load_bytes)
    excess_bytes = load_bytes - (1 if alignment.remainder % step else step)
    return AlignedCover(load_bytes, -(-(span_bytes + excess_bytes) // load_bytes), excess_bytes)


def needs_load(window: AlignedCover, number: int, span_bytes: int, misalignment: Expr) -> Expr:
    """The last load is skipped if the run ends before it."""
    return (
        TRUE if number * window.load_bytes < span_bytes else lt(number * window.load_bytes - span_bytes, misalignment)
    )


def shift_into_place(words: list[Expr], window: AlignedCover, alignment: Congruence, misalignment: Expr) -> list[Expr]:
    """The words that start `misalignment` bytes into `words`. Those past the end of the run hold anything."""
    amount = cast(misalignment, U32)
    for step_bytes in (8, 4):
        step = step_bytes // WORD_BYTES
        if step_bytes < window.load_bytes and (step_bytes >= alignment.modulus or alignment.remainder & step_bytes):
            moves = ne(binary(Op.AND, amount, step_bytes), 0)
            words = [select(moves, words[min(n + step, len(words) - 1)], word) for n, word in enumerate(words)]
    if alignment.divisor % WORD_BYTES == 0:
        return words
    return [
        make(Op.FUNNEL, U32, (word, after, mul(amount, 8)))
        for word, after in zip(words, words[1:] + words[-1:], strict=True)
    ]
