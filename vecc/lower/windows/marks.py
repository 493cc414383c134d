"""Find a window, as `lower/nests/windows.py` builds it, among a kernel's statements."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from vecc.ir.expr import LAUNCH_LEVEL, ZERO, Expr, Op, walk
from vecc.ir.stmt import Allocate, Block, For, Let, LoopKind, Marked, Together, Write, all_operands, statements

if TYPE_CHECKING:
    from vecc.lower.windows.lanes import Window


class MarkedWindow(NamedTuple):
    window: Window
    result: Expr
    rest: Block
    """The code that uses the result."""

    def can_wait_for_its_use(self) -> bool:
        """Whether its expression can stand wherever the result does, where the passes that pack lanes will see it."""
        inside = statements(self.rest)
        sources = {node.site.storage for node in walk([self.window.term]) if node.op is Op.READ}
        loops = [stmt for stmt in inside if isinstance(stmt, For) and stmt.kind is LoopKind.SERIAL]
        is_overwritten = any(isinstance(stmt, Write) and stmt.site.storage in sources for stmt in inside)
        return not is_overwritten and self.result not in walk(all_operands(tuple(loops)))


def has_windows(block: Block) -> bool:
    return any(isinstance(stmt, Marked) and stmt.window for stmt in statements(block))


def marked_window(stmt: Allocate) -> MarkedWindow | None:
    """None too if anything else has come between its loops. They then run as they are."""
    match stmt.body:
        case (_, Marked(window=True, body=body), Let(result), *rest):
            counts: dict[Expr, Expr] = {}
            while len(body) == 1 and isinstance(loop := body[0], For) and _is_counted(loop):
                counts[loop.variable], body = loop.stop, loop.body
            match body:
                case (Together((Write(value=term, combine=Op() as combine),)),):
                    from vecc.lower.windows.lanes import Window

                    return MarkedWindow(Window(combine, term, counts), result, tuple(rest))
    return None


def _is_counted(loop: For) -> bool:
    return loop.start is ZERO and loop.stop.level <= LAUNCH_LEVEL
