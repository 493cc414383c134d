"""Turn a read at one of a few offsets that data picks into a choice among reads at constant offsets.

`m[y, x + (1 if v > 0 else -1)]` is a gather. As a choice between `m[y, x + 1]` and `m[y, x - 1]` it is a stencil, whose
vectors are whole and whose `m` can be inlined or tiled. Upwind schemes and non-maximum suppression are like this.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.laziness import always_evaluated
from vecc.ir.build import eq, refold, select
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, const, rewrite, walk
from vecc.ir.stage import RUNNING, Stage
from vecc.ir.staged import StagedProgram
from vecc.ir.types import I64
from vecc.schedule.schedule import Schedule

_MOST_CHOICES, _MOST_READS = 9, 128


def choose_among_reads(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    return program.map_roots(lambda stage: _with_choices(stage) if stage.is_plain and stage.pure else stage)


def _with_choices(stage: Stage) -> Stage:
    known, found, certain = Knowledge(), dict[Expr, list[Expr]](), always_evaluated(stage.expressions())
    for node in walk(stage.expressions(), lambda each: each.level < DATA_LEVEL):
        # With the test of a constant edge around it, which then needs no data either.
        call = node.args[1] if node.op is Op.SELECT and node.args[0].op is Op.LIKELY else node
        if call.op is Op.REF and call.ref.version != RUNNING and (offsets := _offsets(call, stage, known)):
            # The offsets come first now, so no guard may have stood around what they read.
            needed = (each for each in always_evaluated(offsets) if each.op in (Op.REF, Op.REDUCTION))
            if (certain | always_evaluated([node])).issuperset(needed):
                found[node] = offsets
    reads = sum(prod(len(_values(each, known)) for each in offsets) for offsets in found.values())
    if not 0 < reads <= _MOST_READS:
        return stage
    done = {node: _choice(node, offsets, {}, known) for node, offsets in found.items()}
    return stage.map(lambda expr: rewrite(expr, refold, done))


def _offsets(call: Expr, stage: Stage, known: Knowledge) -> list[Expr]:
    """The data that is added to its indices, if that is all their data and has few values."""
    found: dict[Expr, None] = {}
    for node in reversed(walk(call.args, lambda each: each.level < DATA_LEVEL or each.op in (Op.REF, Op.REDUCTION))):
        atoms = known.poly(node).atoms() if node.op in (Op.ADD, Op.SUB) and node.type is I64 else []
        if any(LAUNCH_LEVEL < each.level < DATA_LEVEL for each in atoms):
            found.update((each, None) for each in atoms if each.level >= DATA_LEVEL)
    offsets = [each for each in found if len(_values(each, known)) <= _MOST_CHOICES]
    if not offsets or prod(len(_values(each, known)) for each in offsets) > _MOST_CHOICES:
        return []
    plain = _at(call, dict.fromkeys(offsets, 0))
    is_stream = any(variable in walk(plain.args) for variable, _ in stage.pure[-1:])
    return offsets if is_stream and all(index.level < DATA_LEVEL for index in plain.args) else []


def _values(offset: Expr, known: Knowledge) -> Sequence[int]:
    if offset.op is Op.SELECT and all(arg.op in (Op.CONST, Op.SELECT) for arg in offset.args[1:]):
        return sorted({value for arg in offset.args[1:] for value in _values(arg, known)})
    low, high = known.range(offset)
    return range(low, min(high, low + _MOST_CHOICES) + 1)


def _at(node: Expr, values: dict[Expr, int]) -> Expr:
    return rewrite(node, refold, {offset: const(value, offset.type) for offset, value in values.items()})


def _choice(node: Expr, offsets: Sequence[Expr], values: dict[Expr, int], known: Knowledge) -> Expr:
    """Only the read that is chosen happens, so none leaves its array."""
    if not offsets:
        return _at(node, values)
    offset, *rest = offsets
    *others, last = _values(offset, known)
    result = _choice(node, rest, values | {offset: last}, known)
    for value in reversed(others):
        result = select(eq(offset, value), _choice(node, rest, values | {offset: value}, known), result)
    return result
