"""A finished body as a kernel, with the description of its launch."""

from __future__ import annotations

from vecc.analysis.index.simplify import simplify
from vecc.ir.expr import LAUNCH_LEVEL, variables
from vecc.ir.plan import Argument, Condition, Kernel, Launch, Variant
from vecc.ir.printer import show
from vecc.ir.stmt import Block, Load, Store, all_operands, shared_allocations, statements
from vecc.lower.context import Context


def wide_buffers(body: Block) -> set[str]:
    """The arrays with an access that relies on more than their elements' own alignment."""
    accesses = [stmt for stmt in statements(body) if isinstance(stmt, Load | Store)]
    return {access.storage.name for access in accesses if access.align_bytes > access.storage.type.bytes}


def make_kernel(name: str, variant: Variant, when: tuple[Condition, ...], body: Block, context: Context) -> Kernel:
    stmts = statements(body)
    pointers = [stmt.storage.address for stmt in stmts if isinstance(stmt, Load | Store) and stmt.storage.address]
    scalars = [variable for variable in variables(*all_operands(body)) if variable.level == LAUNCH_LEVEL]
    arguments = tuple(Argument(each, context.resolve(each)) for each in dict.fromkeys([*pointers, *scalars]))
    shared_bytes = sum(shared_allocations(body).values())
    x, y, z, width, height, depth = (context.resolve(simplify(e, context.known)) for e in context.grid + context.block)
    when += tuple(Condition(show(each), context.resolve(each)) for each in dict.fromkeys(context.requires))
    launch = Launch(name, variant, when, arguments, (x, y, z), (width, height, depth), shared_bytes)
    return Kernel(launch, body, context.max_threads, overlaps_loads=context.overlaps_loads)
