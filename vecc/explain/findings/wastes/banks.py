"""Bank conflicts in shared memory, and the padding that cures them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from vecc.analysis.memory.coalescing import BANK_BYTES, BANKS, Request
from vecc.explain.findings.wastes.blame import Blame, blame
from vecc.explain.findings.wastes.prices import Priced, PricedKernel, bank_passes
from vecc.explain.findings.wastes.wording import culprit
from vecc.explain.report.model import ThreadStep
from vecc.explain.report.ranking import NOTABLE_EXCESS
from vecc.explain.report.usage import Waste
from vecc.ir.wording import plural

_LEAST_COST, _LEAST_COST_IF_EASY, _MANY_WAYS = 0.3, 0.08, 4
"""It is easy to pad away a conflict of many ways."""
_ALL_BANKS_BYTES = BANKS * BANK_BYTES
_MOST_PADDING_BYTES, _SHORTEST_ROW_BYTES = 64, 32
_CLEARLY_LESS = 0.75
"""More padding must leave at most this share of the passes."""
_MOST_TRIED = 16
"""Of an array's accesses, the costliest so many are worked out again for each padding."""
_OFFSETS = 1 << 32
"""An array's typical address is a multiple of this."""
_BLOCK_EXTENT = re.compile(r"(?<=threadIdx\.x\*)blockDim\.[xyz]$")
_TREE_LEVELS = 3
_FOR_A_TREE = (
    "if this is a reduction, let thread t combine {name}[t] and {name}[t + k], with k halving from half the block"
)


class _Padding(NamedTuple):
    row_bytes: int
    added_bytes: int

    def moved(self, each: Priced) -> list[Request]:
        """Accesses that ptxas merges fall apart again if the padding takes their alignment away."""
        (row, added), own_bytes = self, max(each.report.widths)
        found = []
        for request in each.requests:
            width = request.width_bytes if added % request.width_bytes == 0 else own_bytes
            for offset in range(0, request.width_bytes, width):
                addresses = (at and at + offset for at in request.addresses)
                found.append(Request(width, tuple(at and at + at % _OFFSETS // row * added for at in addresses)))
        return found


def conflicting(each: Priced, kernel: PricedKernel) -> Waste | None:
    """A stride that only a run would tell may well be odd, and then has no conflicts."""
    step = each.report.step
    if each.access.space != "shared" or not each.requests or step is None or step.bytes is None:
        return None
    if each.is_asynchronous_copy and each.report.is_narrow and each.count > 1:
        return None  # A wider copy cures both of its sides.
    if not _is_notable(each):
        return None
    if (blamed := _blamed(step)) is None or blamed.step.run_time:
        return None
    return _conflict(each, blamed.step, kernel)


def _is_notable(each: Priced) -> bool:
    passes, least = each.passes
    if passes < NOTABLE_EXCESS * least:
        return False
    if each.usage.has_changing_pattern and not each.usage.has_changing_stride:
        # Only the first turn was worked out, and its padding may do nothing for the others.
        return passes >= _MANY_WAYS * least
    return True


def _conflict(each: Priced, step: ThreadStep, kernel: PricedKernel) -> Waste:
    """Words and prices the conflict that this step causes."""
    passes, least = each.passes
    array = _array(kernel, each.access.buffer)
    padding = _best_padding(each, step, array)
    after, least_after = bank_passes(padding.moved(each)) if padding else (least, least)
    taken = f"{plural(passes, 'pass', 'passes')} where {least} would do"
    ways = f"{passes / least:.0f}-way"
    cause = f"{culprit(step)} puts threads of a warp on the same bank ({ways}), so it takes {taken}"
    left = "no conflict" if after == least_after else plural(after, "pass", "passes")
    advice = _advice(each, step, padding, left)
    if each.usage.has_changing_stride:
        cause += " on the loop's first turn, and more as the stride grows"
    if each.usage.has_changing_stride or array.is_an_unrolled_tree(each):
        advice = f"{_FOR_A_TREE.format(name=each.access.buffer)}; otherwise {advice}"
    cost = kernel.share_of(each.usage.runs * (passes - after))
    is_easy = each.usage.has_changing_stride or (padding is not None and passes >= _MANY_WAYS * least)
    return Waste("bank-conflicts", cause, advice, cost, _LEAST_COST_IF_EASY if is_easy else _LEAST_COST)


def _blamed(step: ThreadStep) -> Blame | None:
    if step.request is None:
        return None
    passes, least = bank_passes([step.request])
    most = min(passes, NOTABLE_EXCESS * least) - 1
    return blame(step.request, step.parts, lambda request: bank_passes([request])[0], most)


def _advice(each: Priced, step: ThreadStep, padding: _Padding | None, left: str) -> str:
    """Passes that were worked out for one turn of a loop, or for a guess at the block, promise nothing of others."""
    name = each.access.buffer
    if each.usage.has_changing_stride:
        return f"use {name}[i + i / {BANKS}] in place of {name}[i], in an array that is larger by as much"
    if extent := _BLOCK_EXTENT.search(step.terms):
        return f"make the rows of {each.name} {extent[0]} + 1 elements long, in its indices and in its size"
    if padding is None:
        return f"let neighbouring threads use neighbouring elements of {each.name}, or swizzle its index by XOR"
    told = _in_words(padding, each)
    return told if _rests_on_a_guess(each) else f"{told}; worked out again, that leaves {left}"


def _rests_on_a_guess(each: Priced) -> bool:
    return each.report.step is not None and each.report.step.certainty == "guessed-block"


class _Array:
    """What all the accesses to one array cost with each padding."""

    def __init__(self, accesses: Sequence[Priced]) -> None:
        self.widest_bytes = max(width for each in accesses for width in each.report.widths)
        self._tried = sorted((each for each in accesses if each.requests), key=lambda x: -x.cycles)[:_MOST_TRIED]
        self.cycles = sum(each.cycles for each in self._tried)
        self.ideal_cycles = sum(each.usage.runs * each.passes[1] for each in self._tried)
        self._padded: dict[_Padding, float] = {}
        self._steps = {(x.report.line, x.report.step.bytes) for x in accesses if x.report.step}

    def is_an_unrolled_tree(self, each: Priced) -> bool:
        """Whether copies of its line put the threads 2, 4 and 8 elements apart."""
        size = max(each.report.widths)
        return all((each.report.line, size << level) in self._steps for level in range(1, _TREE_LEVELS + 1))

    def cycles_with(self, padding: _Padding) -> float:
        if padding not in self._padded:
            self._padded[padding] = sum(x.usage.runs * bank_passes(padding.moved(x))[0] for x in self._tried)
        return self._padded[padding]


@lru_cache(maxsize=8)
def _array(kernel: PricedKernel, name: str) -> _Array:
    return _Array(kernel.on("shared", name))


def _best_padding(each: Priced, step: ThreadStep, array: _Array) -> _Padding | None:
    """The least that does most for the whole array, of those that at least halve this access's passes."""
    best, limit_cycles = None, array.cycles
    for padding in _paddings(each, step, array.widest_bytes):
        if limit_cycles <= array.ideal_cycles:
            break
        cycles = array.cycles_with(padding)
        if cycles < limit_cycles and NOTABLE_EXCESS * bank_passes(padding.moved(each))[0] <= each.passes[0]:
            best, limit_cycles = padding, _CLEARLY_LESS * cycles
            if _rests_on_a_guess(each):  # More padding may suit this shape better, and the other one worse.
                break
    return best


def _paddings(each: Priced, step: ThreadStep, widest_bytes: int) -> Iterator[_Padding]:
    """Only multiples of the widest access keep it aligned."""
    access = each.access
    unit_bytes = max(widest_bytes, access.declared_bytes or 1)
    declared = _declared_row_bytes(each)
    rows = [declared] if declared else [abs(step.bytes or 0), _ALL_BANKS_BYTES]
    for row_bytes in dict.fromkeys(rows):
        if (declared or row_bytes >= _SHORTEST_ROW_BYTES) and row_bytes % unit_bytes == 0:
            most_bytes = min(_MOST_PADDING_BYTES, row_bytes // 2)
            yield from (_Padding(row_bytes, added) for added in range(unit_bytes, most_bytes + 1, unit_bytes))


def _declared_row_bytes(each: Priced) -> int | None:
    access = each.access
    return access.shape[-1] * access.declared_bytes if access.shape[1:] and access.declared_bytes else None


def _in_words(padding: _Padding, each: Priced) -> str:
    access = each.access
    name, element_bytes = access.buffer, access.declared_bytes or access.element_bytes
    row, added = padding.row_bytes // element_bytes, padding.added_bytes // element_bytes
    if padding.row_bytes == _declared_row_bytes(each):
        outer = "".join(f"[{extent}]" for extent in access.shape[:-1])
        return f"pad each row by {added}: declare {name}{outer}[{row + added}] in place of {name}{outer}[{row}]"
    skew = f"i / {row}" if added == 1 else f"i / {row} * {added}"
    return (
        f"pad {each.name} by {plural(added, 'element')} after every {row}: {name}[i + {skew}] in place of {name}[i], "
        f"or rows of {row + added} if its rows have {row}"
    )
