"""One load for lanes that each read a few bytes at an index of their own.

A lookup in a table, or the taps of a resize, reach this pass as a small run of loads for each lane. Here those runs
become one *gather*, whose offsets are worked out as a vector, and which takes a whole pixel in each of its lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import add, bitcast, mul
from vecc.ir.expr import DATA_LEVEL, ONE, TRUE, ZERO, Expr, Op, Role, walk
from vecc.ir.stmt import Gather, Load
from vecc.ir.types import BOOL, I32, I64, U32, Type, type_of
from vecc.lower.context import Context
from vecc.lower.cpu.reloads import LoadRun, Location, split_offset
from vecc.lower.cpu.shuffles import Pick, shuffled
from vecc.lower.cpu.usual_lanes import has_short_offsets

_LEAST_LANES = 8
_MOST_TABLE_BYTES = 256
"""As much as four of the widest registers hold."""

Pack = Callable[[tuple[Expr, ...], Type], Expr]


class _Offsets(NamedTuple):
    """Lane `n` reads at `shared + scale * indices[n]`."""

    shared: Expr
    scale: int
    indices: tuple[Expr, ...]


class Gatherer:
    """For one block."""

    def __init__(self, known: Knowledge, context: Context, pack: Pack) -> None:
        self._known, self._context, self._pack = known, context, pack
        self._words: dict[tuple[LoadRun, ...], Expr] = {}
        self.runs: set[LoadRun] = set()
        """Those of the block itself. What it knows may not hold where another block's loads are."""

    def picks(self, locations: Sequence[Location]) -> list[Pick] | None:
        """None unless the locations are in many runs that are alike, and that are not evenly spaced."""
        runs = tuple(dict.fromkeys(run for run, _ in locations))
        lanes = len(runs) & -len(runs)
        if lanes < _LEAST_LANES or not self._are_alike(runs):
            return None
        # A gather has a power of two of lanes.
        groups = [runs[at : at + lanes] for at in range(0, len(runs), lanes)]
        offsets = [
            _offsets([add(split_offset(run.first.offset_bytes)[0], run.start) for run in each]) for each in groups
        ]
        if not all(self._are_uneven(each.indices) for each in offsets):
            return None
        for group, own in zip(groups, offsets, strict=True):
            if group not in self._words:
                self._words[group] = self._gather(group, own)
        element = runs[0].first.variable.type.element
        places = {run: (self._words[group], lane) for group in groups for lane, run in enumerate(group)}
        return [_pick(*places[run], position - run.start, element) for run, position in locations]

    def _are_alike(self, runs: Sequence[LoadRun]) -> bool:
        """In one wave, each a few neighbouring elements of one array."""
        first = runs[0]
        return self.runs.issuperset(runs) and all(
            run.is_scattered
            and (run.wave, run.first.storage, run.size_bytes) == (first.wave, first.first.storage, first.size_bytes)
            for run in runs
        )

    def _are_uneven(self, indices: Sequence[Expr]) -> bool:
        """Lanes that are a stride apart need no vector of offsets, and single loads are then as quick."""
        polys = [self._known.poly(each) for each in (indices[0], indices[-1])]
        return set(polys[0].atoms()) != set(polys[1].atoms())

    def _gather(self, runs: Sequence[LoadRun], offsets: _Offsets) -> Expr:
        first, last = runs[0].first, max(runs, key=lambda run: run.number)
        span_bytes = runs[0].size_bytes
        word = type_of("u", 8 << (span_bytes - 1).bit_length(), len(runs))
        lows, highs = zip(*map(self._known.range, offsets.indices), strict=True)
        predicates = tuple(run.first.predicate for run in runs)
        mask = TRUE if set(predicates) == {TRUE} else self._pack(predicates, BOOL)
        low, high = min(lows), max(highs)
        type, has_room = next(each for each in (I32, U32, I64) if each.min <= low and high <= each.max), low >= 0
        if type is I64 and simplify(has_short_offsets(first.storage), self._known) is TRUE:
            whole = (add(offsets.shared, mul(offsets.scale, index)) for index in offsets.indices)
            offsets, type, has_room = _Offsets(ZERO, 1, tuple(whole)), I32, True
        indices, shared = self._pack(offsets.indices, type), offsets.shared
        table_bytes = high * offsets.scale + span_bytes
        is_table = mask is TRUE and low >= 0 and self._can_read(first, shared, table_bytes)
        # Lanes that are far apart must not seem close because their difference wraps.
        is_ordered = mask is TRUE and high - low < U32.max - _MOST_TABLE_BYTES and _moves_along_row(offsets.indices[0])
        gather = Gather(indices, offsets.scale, mask, span_bytes, table_bytes * is_table, is_ordered, has_room)
        variable = self._context.fresh(first.storage.name, Role.DATA, word)
        last.gathers.append(
            replace(first, variable=variable, offset_bytes=shared, align_bytes=1, predicate=TRUE, gather=gather)
        )
        return variable

    def _can_read(self, load: Load, offset: Expr, size_bytes: int) -> bool:
        """Whether so many bytes are few, and are all inside a table that has no gaps."""
        storage, length = load.storage, 1
        for extent, stride in reversed(list(zip(storage.shape, storage.strides, strict=True))):
            extent, stride = simplify(extent, self._known), simplify(stride, self._known)
            if extent.op is not Op.CONST or stride.op is not Op.CONST or stride.integer != length:
                return False
            length *= extent.integer
        low, high = self._known.range(offset)
        return size_bytes <= _MOST_TABLE_BYTES and low >= 0 and high + size_bytes <= length * storage.type.bytes


def _pick(words: Expr, lane: int, at: int, element: Type) -> Pick:
    """The element `at` bytes into a lane. Bytes are taken out of 32-bit lanes with shifts, which need no shuffle."""
    count = words.type.lanes
    if words.type.bits == 64 and element.bits < 32:
        words, at = shuffled(bitcast(words, U32.vector(2 * count)), range(at // 4, 2 * count, 2)), at % 4
    elements = bitcast(words, element.vector(words.type.bytes // element.bytes))
    return elements, (lane * words.type.element.bytes + at) // element.bytes


def _offsets(offsets: Sequence[Expr]) -> _Offsets:
    """Lanes have their offsets in the same form, so what they share is found term by term."""
    shared, own = ZERO, [ZERO] * len(offsets)
    waiting = [list(offsets)]
    while waiting:
        terms = waiting.pop()
        if len(set(terms)) == 1:
            shared = add(shared, terms[0])
        elif all(term.op is Op.ADD for term in terms):
            waiting += map(list, zip(*(term.args for term in terms), strict=True))
        else:
            own = list(map(add, own, terms))
    factors = [sorted(each.args, key=lambda arg: arg.level) if each.op is Op.MUL else [ONE, each] for each in own]
    scale = factors[0][0]
    if scale.op is Op.CONST and scale.integer > 0 and all(factor is scale for factor, _ in factors):
        return _Offsets(shared, scale.integer, tuple(index for _, index in factors))
    return _Offsets(shared, 1, tuple(own))


def _moves_along_row(index: Expr) -> bool:
    """As the taps of a resize do: it comes from the position alone, and holds no stride."""
    has_stride = any(node.op is Op.VAR and node.symbol.role is Role.STRIDE for node in walk([index]))
    return index.level < DATA_LEVEL and not has_stride
