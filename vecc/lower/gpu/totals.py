"""Keep in registers the elements that a loop accumulates into, and store each once after it.

    for i in range(16):                                            total = 0
        partial[j] = (0 if i == 0 else partial[j]) + a[i, j]       for i in range(16): total = total + a[i, j]
                                                                   partial[j] = total

Elements whose indices change inside the loop, as past the vectors that a thread keeps of a row, stay in memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from vecc.ir.build import all_of, conjuncts, lt, negate, refold
from vecc.ir.expr import Expr, Op, rewrite, variables, walk
from vecc.ir.stmt import (
    Block,
    For,
    If,
    Let,
    Marked,
    Site,
    Stmt,
    Storage,
    Together,
    Write,
    allocated,
    blocks_of,
    map_all_operands,
    map_blocks,
    statements,
)
from vecc.lower.context import Context
from vecc.lower.nests.regions import map_writes
from vecc.lower.storage import local_storage, read

_Element = tuple[Storage, tuple[Expr, ...]]


def keep_totals_in_registers(block: Block, context: Context) -> Block:
    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.totals:
            return _with_registers(stmt)
        return map_blocks(stmt, lambda body: tuple(map(visit, body)))

    has_totals = any(isinstance(stmt, For) and stmt.totals for stmt in statements(block))
    return tuple(map(visit, block)) if has_totals else block


def _with_registers(loop: For) -> Stmt:
    bound = {stmt.variable for stmt in statements(loop.body) if isinstance(stmt, Let | For)}
    found = [each for each in _writes_in(loop.body, ()) if each[0].site.storage in loop.totals]
    # Only the test for the chunk's last row may change. Another could send an element down two paths by turns.
    changing = {
        frozenset(
            part for part in conjuncts(all_of([*conditions, write.predicate])) if loop.variable in variables(part)
        )
        for write, conditions, _ in found
    }
    if len(changing) > 1:
        return loop
    places = [(write.site.storage, write.indices) for write, _, _ in found]
    at_first = {loop.variable: loop.start}
    registers: dict[_Element, Storage] = {}
    starts, stores = list[Write](), dict[tuple[Expr, ...], list[Write]]()
    for place, (write, conditions, facts) in zip(places, found, strict=True):
        is_fixed = {*bound, loop.variable}.isdisjoint(variables(*write.indices)) and places.count(place) == 1
        if is_fixed and bound.isdisjoint(variables(write.predicate, *conditions)) and (start := _start_of(write)):
            register = registers[place] = local_storage(write.site.storage.name, write.value.type)
            starts.append(Write(Site(register, write.site.span), (), start))
            # An iteration that takes in a term comes after others that do.
            happens = rewrite(all_of([*conditions, write.predicate]), refold, at_first)
            lasting = tuple(fact for fact in facts if {*bound, loop.variable}.isdisjoint(variables(fact)))
            stores.setdefault((happens, *lasting), []).append(Write(write.site, write.indices, read(register)))
    if not registers:
        return loop
    after = (
        If(when, (Marked("main", (), (Together(tuple(own)),), (*facts,)),)) for (when, *facts), own in stores.items()
    )
    body: Block = (Together(tuple(starts)), replace(loop, body=_redirected(loop.body, registers)), *after)
    return allocated(registers.values(), body)[0]


def _writes_in(
    block: Block, conditions: tuple[Expr, ...], facts: tuple[Expr, ...] = ()
) -> Iterator[tuple[Write, tuple[Expr, ...], tuple[Expr, ...]]]:
    """Each with the conditions that it is under and the facts that hold there."""
    for stmt in block:
        if isinstance(stmt, Write):
            yield stmt, conditions, facts
        elif isinstance(stmt, If):
            yield from _writes_in(stmt.body, (*conditions, stmt.condition), facts)
            yield from _writes_in(stmt.otherwise, (*conditions, negate(stmt.condition)), facts)
        else:
            runs = [lt(stmt.variable, stmt.stop)] if isinstance(stmt, For) else []
            for body in blocks_of(stmt):
                yield from _writes_in(
                    body, (*conditions, *runs), (*facts, *stmt.facts) if isinstance(stmt, Marked) else facts
                )


def _element_read(node: Expr) -> _Element | None:
    """For `0 if first else partial[j]`."""
    is_start = node.op is Op.SELECT and node.args[1].op is Op.CONST and node.args[2].op is Op.READ
    return (node.args[2].site.storage, node.args[2].args[1:]) if is_start else None


def _start_of(write: Write) -> Expr | None:
    place = (write.site.storage, write.indices)
    return next((node.args[1] for node in walk(write.value.args) if _element_read(node) == place), None)


def _redirected(block: Block, registers: dict[_Element, Storage]) -> Block:
    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        place = _element_read(node)
        return read(registers[place]) if place and place in registers else node.with_args(args)

    def to_register(write: Write) -> Write:
        register = registers.get((write.site.storage, write.indices))
        return replace(write, site=Site(register, write.site.span), indices=()) if register else write

    done: dict[Expr, Expr] = {}
    return map_writes(map_all_operands(block, lambda expr: rewrite(expr, rule, done)), to_register)
