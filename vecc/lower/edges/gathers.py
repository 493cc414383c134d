"""Test once that a gather's neighbourhood lies inside its array, and then read it with no clamps and no predicates.

A bilinear sample reads `a[iy, ix]` and `a[iy, ix + 1]`, where `ix` comes from a float or from data. Through an edge
wrapper each tap has an address or a predicate of its own. Clear of the edges, two RGB pixels are one run of six bytes,
which a few aligned words hold. Threads near an edge take the code as it was.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.access import Blocker
from vecc.ir.build import add, all_of, cast, conjuncts, le, likely, maximum, minimum, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, variables, walk
from vecc.ir.layout import channel_count
from vecc.ir.stmt import Block, If, Let, Marked, Stmt, Together, all_operands, map_all_operands, substitute_in
from vecc.ir.types import I64
from vecc.lower.context import Context
from vecc.lower.memory.realign import WORD_BYTES

_NEAR_EDGE = Blocker("data-dependent", "this path takes the points whose neighbourhood reaches an edge")
_MOST_POSITIONS = 16
"""With more in one thread, too few threads would have all of theirs inside."""


class _Limit(NamedTuple):
    """`position` must be at least, or at most, `bound`."""

    position: Expr
    bound: Expr
    is_upper: bool


def split_gathers_from_edges(block: Block, context: Context) -> Block:
    def visit(block: Block, known: Knowledge) -> Block:
        return tuple(new for stmt in block for new in visit_stmt(stmt, known))

    def visit_stmt(stmt: Stmt, known: Knowledge) -> Block:
        if isinstance(stmt, Together) and not any(write.result for write in stmt.writes):
            return _split(stmt, known, context)
        is_edge = isinstance(stmt, Marked) and stmt.path == "edge"
        return (stmt if is_edge else context.map_bodies(stmt, known, visit),)

    return visit(block, context.known)


def _split(stmt: Together, known: Knowledge, context: Context) -> Block:
    reads = [node for node in walk(all_operands((stmt,)), lambda node: node.level < DATA_LEVEL) if node.op is Op.READ]
    limits = [limit for read in reads if _may_gain(read) for limit in _limits_of(read)]
    positions = list(dict.fromkeys(limit.position for limit in limits))
    # A gather with one tap has no neighbours to load with it, and its one test is no dearer than this one.
    if not positions or len(positions) > _MOST_POSITIONS or len(set(limits)) <= 2 * len(positions):
        return (stmt,)
    names = {each: context.fresh("at") for each in positions}
    lets = [Let(name, cast(position, I64)) for position, name in names.items()]
    for let in lets:
        context.inside(let, known)
    inside = all_of(test for position, name in names.items() for test in _tests(name, position, limits, known))
    named = substitute_in((stmt,), {position: cast(name, position.type) for position, name in names.items()})
    within = context.assuming(known, inside)
    if within.contradictory:
        return (stmt,)
    plain = map_all_operands(named, lambda expr: simplify(expr, within))
    return *lets, If(likely(inside), plain, (Marked("edge", (_NEAR_EDGE,), (stmt,)),))


def _tests(name: Expr, position: Expr, limits: Sequence[_Limit], known: Knowledge) -> Iterator[Expr]:
    for is_upper in (False, True):
        if bounds := [each.bound for each in limits if each.position is position and each.is_upper == is_upper]:
            bound = simplify(reduce(minimum if is_upper else maximum, dict.fromkeys(bounds)), known)
            yield le(name, bound) if is_upper else le(bound, name)


def _may_gain(read: Expr) -> bool:
    """Clamps alone are as cheap as the test. It pays for them only to save loads that scatter over many rows."""
    storage = read.site.storage
    if storage.space != "global" or read.args[0].op is not Op.CONST:
        return storage.space == "global"
    if channel_count(storage.shape) != 3 or storage.type.bytes >= WORD_BYTES:
        return False
    rows, columns = (
        {v for v in variables(*part) if v.level > LAUNCH_LEVEL} for part in (read.args[1:-2], read.args[-2:])
    )
    return not rows.isdisjoint(columns)


def _limits_of(read: Expr) -> Iterator[_Limit]:
    """Those under which none of its clamps or tests applies, with room for aligned words around a narrow element."""
    storage, found = read.site.storage, list[_Limit | None]()
    for node in walk(read.args[1:], lambda node: node.op is Op.READ or node.type.is_float):
        if node.op in (Op.MIN, Op.MAX):
            found.append(_limit(node.args[0], node.args[1], is_upper=node.op is Op.MIN))
    for test in (each for each in conjuncts(read.args[0]) if each.op in (Op.LT, Op.LE) and each.args[0].type is I64):
        (low, high), gap = test.args, int(test.op is Op.LT)
        found += [_limit(low, sub(high, gap), True), _limit(high, add(low, gap), False)]
    channels = channel_count(storage.shape)
    column = _position(read.args[-2 if channels else -1])[0] if len(read.args) > 1 else None
    margin = -(-(WORD_BYTES - 1) // (storage.type.bytes * (channels or 1))) if storage.type.bytes < WORD_BYTES else 0
    for each in filter(None, found):
        room = margin if each.position is column else 0
        yield each._replace(bound=add(each.bound, -room if each.is_upper else room))


def _limit(index: Expr, bound: Expr, is_upper: bool) -> _Limit | None:
    position, offset = _position(index)
    if bound.level > LAUNCH_LEVEL or position.level <= LAUNCH_LEVEL:
        return None
    is_opaque = position.level >= DATA_LEVEL or (position.op is Op.CAST and position.args[0].type.is_float)
    return _Limit(position, sub(cast(bound, I64), offset), is_upper) if is_opaque else None


def _position(index: Expr) -> tuple[Expr, int]:
    """The index as a value and a constant offset from it, where no clamp applies and nothing wraps.

    That only suggests what to test: the clamps go only if the test proves them idle.
    """
    offset = 0
    while index.args and index.args[0].type.is_int:
        if index.op in (Op.ADD, Op.SUB) and index.args[1].op is Op.CONST:
            offset += index.args[1].integer * (1 if index.op is Op.ADD else -1)
        elif index.op not in (Op.CAST, Op.MIN, Op.MAX):
            break
        index = index.args[0]
    return index, offset
