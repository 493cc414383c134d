"""A second copy of a vector's code, for when none of its gathers meets an edge.

The taps of a warp are at `ix` and `ix + 1`, each behind a clamp or a test of its own, so each takes a gather. Nearly
always all lanes are clear of the edges. The two taps are then neighbours, and one gather takes both. Unlike the edges
of a stencil, these cannot be solved for beforehand, so each vector tests for them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import as_inequality, simplify
from vecc.ir.build import add, all_of, cast, conjuncts, le, maximum, mul, refold, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, TRUE, Expr, Op, Role, const, rewrite, substitute, variables, walk
from vecc.ir.layout import channel_count
from vecc.ir.stmt import (
    WRITTEN_OUT,
    Block,
    For,
    If,
    Let,
    LoopKind,
    Marked,
    Stmt,
    Storage,
    Together,
    Write,
    all_operands,
    statements,
    substitute_in,
)
from vecc.ir.types import BOOL, I32, I64
from vecc.lower.context import Context
from vecc.lower.edges.interior import tightest

_MOST_TESTS = 12
_PERMUTED_BYTES = 64
"""Only the widest registers have permutes of bytes."""
_LONGEST_READ_BYTES = 64


def with_usual_case(body: Block, known: Knowledge, context: Context) -> Block:
    """`body` is the loops over one vector's lanes."""
    stmts = statements(body)
    lanes = _lane_counts(stmts)
    if not is_straight_code(stmts):
        return body
    reads = _gathers(body)
    if not reads or _are_permutes(reads, stmts, context):
        return body
    edges = _edges_of(reads, stmts, known)
    usual = substitute_in(body, edges.replacements())
    if _neighbourhoods(_gathers(usual), known) >= _neighbourhoods(reads, known) or len(edges.tests()) > _MOST_TESTS:
        return body
    if any(isinstance(stmt, If) for stmt in stmts) and any(test.level >= DATA_LEVEL for test in edges.tests()):
        return body  # The tests come first, and would read for rows that a guard rules out.
    near = [has_short_offsets(storage) for storage in dict.fromkeys(read.site.storage for read in reads)]
    tests = [_in_all_lanes(test, lanes, context) for test in edges.tests()]
    return *tests, If(all_of([*(test.variable for test in tests), *near]), usual, body)


def _lane_counts(stmts: Sequence[Stmt]) -> dict[Expr, int]:
    return {stmt.variable: stmt.stop.integer for stmt in stmts if isinstance(stmt, For) and stmt.kind in WRITTEN_OUT}


def _are_permutes(reads: Sequence[Expr], stmts: Sequence[Stmt], context: Context) -> bool:
    has_permutes = context.target.vector_bytes == _PERMUTED_BYTES
    return has_permutes and all(_stays_in_row(read, stmts) for read in reads)


def _edges_of(reads: Sequence[Expr], stmts: Sequence[Stmt], known: Knowledge) -> _Edges:
    edges = _Edges(known, {stmt.site.storage for stmt in stmts if isinstance(stmt, Write)})
    for read in reads:
        edges.note(read)
    return edges


def _in_all_lanes(test: Expr, lanes: dict[Expr, int], context: Context) -> Let:
    return Let(
        context.fresh("usual", Role.DATA, BOOL), all_of(substitute(test, point) for point in _points(test, lanes))
    )


def is_straight_code(stmts: Sequence[Stmt]) -> bool:
    """Whether they are only lanes and their writes, with any guards on indices."""
    return all(
        isinstance(stmt, Together | Write | Marked)
        or (isinstance(stmt, For) and stmt.kind in WRITTEN_OUT)
        or (isinstance(stmt, If) and stmt.condition.level < DATA_LEVEL)
        for stmt in stmts
    )


def has_short_offsets(storage: Storage) -> Expr:
    """The launch condition under which every element is near enough to the first for an offset of 32 bits."""
    reach = const(0)
    for extent, stride in zip(storage.shape, storage.strides, strict=True):
        reach = add(reach, mul(sub(extent, 1), maximum(stride, sub(0, stride))))
    return le(reach, (I32.max - _LONGEST_READ_BYTES) // storage.type.bytes)


def _gathers(body: Block) -> list[Expr]:
    return [node for node in walk(all_operands(body)) if node.op is Op.READ and any(map(is_uneven, node.args[1:]))]


def _stays_in_row(read: Expr, stmts: Sequence[Stmt]) -> bool:
    """As the taps of a resize do. A few permutes then take the place of each gather, and there is little to save."""
    vectors = {stmt.variable for stmt in stmts if isinstance(stmt, For) and stmt.kind is LoopKind.VECTOR}
    outer = read.args[1 : -2 if channel_count(read.site.storage.shape) else -1]
    return (
        read.args[0] is TRUE
        and max(index.level for index in read.args[1:]) < DATA_LEVEL
        and vectors.isdisjoint(variables(*outer))
    )


def is_uneven(index: Expr) -> bool:
    return index.level >= DATA_LEVEL or any(node.type.is_float and node.level > LAUNCH_LEVEL for node in walk([index]))


def _neighbourhoods(reads: Sequence[Expr], known: Knowledge) -> int:
    """How many groups they make, of reads that are at constant distances along a row."""
    return len({(r.site.storage, r.args[0], *(known.poly(index).terms for index in r.args[1:])) for r in reads})


def _points(test: Expr, lanes: dict[Expr, int]) -> Iterator[dict[Expr, Expr]]:
    used = [variable for variable in variables(test) if variable in lanes]
    for values in product(*(range(lanes[variable]) for variable in used)):
        yield dict(zip(used, map(const, values), strict=True))


class _Edges:
    """The tests that gathers make of their indices, and what they come to where all of those pass."""

    def __init__(self, known: Knowledge, written: set[Storage]) -> None:
        self._known, self._written = known, written
        self._limits: list[Poly] = []
        self._settled: dict[Expr, Expr] = {}
        self._widened: dict[Expr, Expr] = {}

    def note(self, read: Expr) -> None:
        hints = [node for node in walk(read.args, lambda node: node.op is Op.READ) if node.op is Op.LIKELY]
        for part in (each for hint in hints for each in conjuncts(hint)):
            if self._require(part):
                self._settled[part] = TRUE
        for index in read.args[1:]:
            clamps = []
            while index.op in (Op.MIN, Op.MAX) and min(arg.level for arg in index.args) <= LAUNCH_LEVEL < index.level:
                clamps.append(index)
                index = max(index.args, key=lambda arg: arg.level)
            for clamp in reversed(clamps):
                limit = min(clamp.args, key=lambda arg: arg.level)
                if not self._require(le(index, limit) if clamp.op is Op.MIN else le(limit, index)):
                    break
                self._settled[clamp] = index

    def _require(self, test: Expr) -> bool:
        """Only a test that is safe to make first: whatever it reads is read anyway, and does not change."""
        reads = [node for node in walk([test]) if node.op is Op.READ]
        if any(read.args[0] is not TRUE or read.site.storage in self._written for read in reads) or not is_uneven(test):
            return False
        if (limit := as_inequality(self._wide(test), self._known)) is not None:
            self._limits.append(limit)
        return limit is not None

    def _wide(self, expr: Expr) -> Expr:
        """With `i64(ix + 1)` as `i64(ix) + 1`, and a limit that keeps the first from wrapping."""

        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            inner = args[0] if node.op is Op.CAST and node.type is I64 else node
            if (
                inner.type is not I32
                or inner is node
                or inner.op not in (Op.ADD, Op.SUB)
                or inner.args[1].op is not Op.CONST
            ):
                return refold(node, args)
            step = inner.args[1].integer * (1 if inner.op is Op.ADD else -1)
            wide = add(cast(inner.args[0], I64), step)
            poly = self._known.poly(wide)
            self._limits.append(poly.scaled(-1).shifted(I32.max) if step > 0 else poly.shifted(-I32.min))
            return wide

        return rewrite(expr, rule, self._widened)

    def replacements(self) -> dict[Expr, Expr]:
        widened = {old: new for old, new in self._widened.items() if old.op is Op.CAST and new.op is Op.ADD}
        return widened | {old: self._widened.get(new, new) for old, new in self._settled.items()}

    def tests(self) -> list[Expr]:
        """Each with its lane's value on one side, so that it is compared in the type that it was computed in."""
        found = []
        for limit in tightest(self._limits):
            late, early = limit.partition(lambda monomial, _: monomial[0].level > LAUNCH_LEVEL)
            is_upper = bool(late.terms) and late.terms[0][1] < 0
            test = le(late.scaled(-1).expr(), early.expr()) if is_upper else le(early.scaled(-1).expr(), late.expr())
            found.append(simplify(test, self._known))
        return [test for test in found if test is not TRUE]
