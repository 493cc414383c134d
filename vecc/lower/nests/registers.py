"""Keep what an update's inner loops accumulate in registers, and store it once."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.ir.build import refold
from vecc.ir.expr import Expr, Op, rewrite
from vecc.ir.stmt import Block, Site, Together, Write, allocated, map_all_operands
from vecc.lower.nests.regions import map_writes
from vecc.lower.storage import local_storage, read


def accumulate_in_registers(body: Block, writes: Sequence[Write]) -> Block:
    """`writes` are all that `body` makes, and it reads their storage at no other index."""
    registers = {w.site.storage: local_storage(w.site.storage.name, w.site.storage.type) for w in writes}

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        is_accumulated = node.op is Op.READ and node.site.storage in registers
        return read(registers[node.site.storage]) if is_accumulated else refold(node, args)

    def to_register(write: Write) -> Write:
        register = registers.get(write.site.storage)
        return replace(write, site=Site(register, write.site.span), indices=()) if register else write

    done: dict[Expr, Expr] = {}
    body = map_writes(map_all_operands(body, lambda expr: rewrite(expr, rule, done)), to_register)
    fetch = [to_register(Write(w.site, (), read(w.site.storage, w.indices, w.site.span))) for w in writes]
    store = [Write(w.site, w.indices, read(registers[w.site.storage])) for w in writes]
    body = (Together(tuple(fetch)), *body, Together(tuple(store)))
    return allocated(registers.values(), body)
