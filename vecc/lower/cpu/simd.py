"""On a CPU, put the lanes that `vectorize` wrote out back together as whole vector operations.

This is SLP vectorization, starting from the stores. A store of `[a[0] + b[0], a[1] + b[1], ...]`, with each element
taken out of a loaded vector, becomes a store of `a + b`.

Writing the lanes out first has already folded all that differs between them into constants: `x % 2`, a channel's
number, a reversed index.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import all_of, cast, conjuncts
from vecc.ir.expr import DATA_LEVEL, Expr, Op, Role, make, rewrite, walk
from vecc.ir.stmt import Block, Let, Load, Stmt, Store, map_blocks, operands
from vecc.ir.types import BOOL
from vecc.lower.context import Context
from vecc.lower.cpu.blockers import with_cpu_blockers
from vecc.lower.cpu.packer import LEAST_LANES, POLYNOMIAL, VectorPacker, grouped_by
from vecc.lower.cpu.reloads import LoadIndex, split_offset
from vecc.lower.cpu.shuffles import shuffled
from vecc.lower.cpu.whole_vectors import with_whole_vectors
from vecc.lower.memory.loads import lane_of


def pack_vectors(block: Block, context: Context) -> Block:
    loads, names = LoadIndex(context), dict[Expr, Expr]()

    def change(block: Block, known: Knowledge) -> Block:
        packer, result = VectorPacker(known, loads, names, context), list[Stmt]()
        for is_access, run in groupby(block, lambda stmt: isinstance(stmt, Load | Store)):
            stmts = list(run)
            names.update(
                (s.variable, s.value) for s in stmts if isinstance(s, Let) and s.variable.symbol.role is Role.DATA
            )
            accesses = [stmt for stmt in stmts if isinstance(stmt, Load | Store)]
            result += _pack_accesses(accesses, packer, loads) if is_access else [_pack_tests(s, packer) for s in stmts]
        return tuple(result)

    packed = _with_used_loads(context.map_straight_code(block, change), loads, set())
    return with_cpu_blockers(with_whole_vectors(packed), context.target.vector_bytes)


def _pack_tests(stmt: Stmt, packer: VectorPacker) -> Stmt:
    """A test that every lane must pass is made in a vector, and not lane by lane."""
    if not isinstance(stmt, Let) or stmt.value.op is not Op.AND or stmt.value.type is not BOOL:
        return stmt
    kinds = grouped_by(packer.shape, conjuncts(stmt.value))
    if max(map(len, kinds), default=0) < 2 * LEAST_LANES:
        return stmt
    tests = [make(Op.ALL, BOOL, (packer.pack(lanes, BOOL),)) if lanes[1:] else lanes[0] for lanes in kinds]
    return replace(stmt, value=all_of(tests))


def _pack_accesses(accesses: Sequence[Load | Store], packer: VectorPacker, loads: LoadIndex) -> list[Load | Store]:
    result: list[Load | Store] = []
    for _, run in groupby(accesses, _neighbours):
        stmts = list(run)
        packer.gatherer.runs.update(loads.note([stmt for stmt in stmts if isinstance(stmt, Load)]))
        stores = [stmt for stmt in stmts if isinstance(stmt, Store)]
        result += _pack_values(stores, packer) if stores else stmts
    result = [replace(s, value=packer.scalars.get(s.value, s.value)) if isinstance(s, Store) else s for s in result]
    done = dict(_pack_indices([stmt.offset_bytes for stmt in result], packer, loads))
    return [replace(s, offset_bytes=rewrite(s.offset_bytes, Expr.with_args, done)) for s in result] if done else result


def _neighbours(stmt: Load | Store) -> Hashable:
    """A key that stores share if they are parts of one contiguous run, or the lanes of one scatter."""
    if isinstance(stmt, Load):
        return None
    return stmt.access, stmt.result, stmt.value.type.lanes > 1 and split_offset(stmt.offset_bytes)[0]


def _pack_values(stores: list[Store], packer: VectorPacker) -> list[Store]:
    lanes = tuple(lane for s in stores for lane in (s.value.args if s.value.op is Op.VECTOR else [s.value]))
    if len(lanes) == len(stores) < LEAST_LANES:
        return stores
    if len(lanes).bit_count() > 1 and len(stores) > 1 and _are_totals(stores):
        # What LLVM moves out of their loop would cross to it as scalars, unless it has a power of two of lanes.
        return [packed for store in stores for packed in _pack_values([store], packer)]
    vector, result, start = packer.pack(lanes, lanes[0].type), [], 0
    for store in stores:
        result.append(replace(store, value=shuffled(vector, range(start, start := start + store.value.type.lanes))))
    return result


def _are_totals(stores: Sequence[Store]) -> bool:
    return all(s.storage.space == "register" and s.value.type.lanes > 1 for s in stores)


def _pack_indices(offsets: Sequence[Expr], packer: VectorPacker, loads: LoadIndex) -> Iterator[tuple[Expr, Expr]]:
    """A gather or a scatter takes one lane at a time, but the indices that it takes are worked out together."""

    def is_term(node: Expr) -> bool:
        return node.op not in POLYNOMIAL and not (node.op is Op.CAST and node.args[0].type.is_int)

    terms = dict.fromkeys(arg for node in walk(offsets, is_term) for arg in node.args if is_term(arg))
    for lanes in grouped_by(packer.shape, [term for term in terms if term.args and not loads.location(term)]):
        first = lanes[0]
        if len(lanes) >= LEAST_LANES and (first.level >= DATA_LEVEL or any(n.type.is_float for n in walk([first]))):
            vector = packer.pack(lanes, packer.holding(lanes))
            yield from ((lane, cast(lane_of(vector, n), lane.type)) for n, lane in enumerate(lanes))


def _with_used_loads(block: Block, loads: LoadIndex, used: set[Expr]) -> Block:
    """`block` with the loads that packing added, and without the loads and `Let`s that it left unused."""
    result: list[Stmt] = []
    for original in reversed(block):
        for stmt in loads.with_added(original) if isinstance(original, Load) else [original]:
            names_data = isinstance(stmt, Load | Let) and stmt.variable.level >= DATA_LEVEL
            if not names_data or stmt.variable in used:  # type: ignore[union-attr]
                result.append(map_blocks(stmt, lambda body: _with_used_loads(body, loads, used)))
                used.update(walk(operands(stmt), used.__contains__))
    return tuple(reversed(result))
