"""The addresses that a typical warp gives each load and store of a finished kernel."""

from __future__ import annotations

from collections.abc import Iterator

from vecc.analysis.memory.warp import Request, Warp, typical_values
from vecc.ir.build import add, all_of, cast, negate
from vecc.ir.expr import TRUE, Expr, Role, walk
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import BLOCK_INDEX, FIRST_BLOCK, GRID_LIMITS, Kernel
from vecc.ir.stmt import Block, Exchange, For, If, Let, Load, Store, blocks_of, statements
from vecc.ir.types import I64

_TYPICAL_PARAMETER = 64
"""A pipeline's parameter is a shift or a radius more often than a size."""


def width_bytes(stmt: Load | Store) -> int:
    return (stmt.variable if isinstance(stmt, Load) else stmt.value).type.bytes


def warp_requests(kernel: Kernel, pipeline: Pipeline, lanes: int) -> list[Request | None]:
    """One for each `Load` and `Store`, in order. None if it is unknown, or on an edge, where this warp never goes."""
    warp = _middle_warp(kernel, pipeline, lanes)
    if warp is None:
        return [None for stmt in statements(kernel.body) if isinstance(stmt, Load | Store)]
    return list(_requests(kernel.body, warp, TRUE, _address_inputs(kernel.body)))


def _middle_warp(kernel: Kernel, pipeline: Pipeline, lanes: int) -> Warp | None:
    launch = kernel.launch
    conditions = [each.formula for each in launch.when] + [each for fact in pipeline.facts for each in fact.conditions]
    preferred = dict.fromkeys(FIRST_BLOCK, 0) | {
        each.variable: _TYPICAL_PARAMETER if each.default is None else int(each.default)
        for each in pipeline.parameters
        if each.variable.symbol.role is Role.PARAMETER and each.variable.type.is_int
    }
    host = Warp((1, 1, 1), values=typical_values((), conditions, preferred))
    extents = [value[0] for formula in (*launch.grid, *launch.block) if (value := host.value(formula))]
    if len(extents) < 6 or min(extents) < 1:
        return None
    warp = Warp(extents[3:], lanes)
    for index, extent, limit in zip(BLOCK_INDEX, extents, GRID_LIMITS, strict=False):
        warp.bind(index, (min(extent, limit) // 2,))
    for argument in launch.arguments:
        warp.bind(argument.variable, host.value(argument.formula))
    return warp


def _address_inputs(body: Block) -> set[Expr]:
    """Every node that an address or a condition needs, so that the arithmetic on data is never evaluated."""
    needed: set[Expr] = set()
    for stmt in reversed(statements(body)):
        roots: tuple[Expr, ...] = ()
        if isinstance(stmt, Load | Store):
            roots = (stmt.offset_bytes, stmt.predicate)
        elif isinstance(stmt, If | For):
            roots = (stmt.condition if isinstance(stmt, If) else stmt.start,)
        elif isinstance(stmt, Let) and stmt.variable in needed:
            roots = (stmt.value,)
        if not needed.issuperset(roots):
            needed.update(walk(roots, needed.__contains__))
    return needed


def _requests(block: Block, warp: Warp, active: Expr, needed: set[Expr]) -> Iterator[Request | None]:
    for stmt in block:
        if isinstance(stmt, Load | Store):
            yield _request(stmt, warp, active) if stmt.access.path == "main" else None
            if loaded := stmt.variable if isinstance(stmt, Load) else stmt.result:
                warp.bind(loaded, None)
        elif isinstance(stmt, Exchange):
            warp.bind(stmt.variable, None)
        elif isinstance(stmt, Let) and stmt.variable in needed:
            warp.bind(stmt.variable, warp.value(stmt.value))
        elif isinstance(stmt, If):
            yield from _requests(stmt.body, warp, _narrowed(warp, active, stmt.condition), needed)
            yield from _requests(stmt.otherwise, warp, _narrowed(warp, active, negate(stmt.condition)), needed)
        else:
            if isinstance(stmt, For):
                warp.bind(stmt.variable, warp.value(stmt.start))
            for inner in blocks_of(stmt):
                yield from _requests(inner, warp, active, needed)


def _narrowed(warp: Warp, active: Expr, condition: Expr) -> Expr:
    """A condition that is unknown, or that shuts this whole warp out, says nothing of the warps that do get in."""
    both = all_of([active, condition])
    lanes = warp.value(both)
    return both if lanes and any(lanes) and not all(lanes) else active


def _request(stmt: Load | Store, warp: Warp, active: Expr) -> Request | None:
    address = cast(stmt.offset_bytes, I64)
    if stmt.storage.address is not None:
        address = add(stmt.storage.address, address)
    return warp.request(address, width_bytes(stmt), _narrowed(warp, active, stmt.predicate))
