"""In a loop that slides, keep whatever the next iteration would load or compute again.

    for y in range(16), sliding:            becomes          for y in range(16):
        out[y] = f(y - 1) + f(y) + f(y + 1)                      if y != ready:
                                                                     a, b = f(y - 1), f(y)
                                                                 out[y], a, b = a + b + f(y + 1), b, f(y + 1)
                                                                 ready = y + 1

This is predictive commoning. Lanes are already written out, and expressions are interned, so a value can be kept if its
expression, moved on by one iteration, is another node of the same body. The test of `ready` makes that right on any
path through the body, since a path that the last iteration did not take starts afresh.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify_node
from vecc.ir.build import add, cast, lt, ne, sub
from vecc.ir.expr import DATA_LEVEL, Expr, Op, const, rewrite, substitute, walk
from vecc.ir.stmt import (
    Allocate,
    Block,
    Exchange,
    For,
    If,
    Let,
    Marked,
    Stmt,
    Together,
    Write,
    all_operands,
    allocated,
    map_operands,
    statements,
)
from vecc.ir.types import I64
from vecc.lower.context import Context
from vecc.lower.storage import read
from vecc.lower.windows.kept import KeptRow, narrowest_type


def slide_loops(block: Block, context: Context) -> Block:
    def visit(block: Block, known: Knowledge) -> Block:
        result: Block = ()
        for stmt in (context.map_bodies(stmt, known, visit) for stmt in block):
            result += _SlidingLoop(stmt, context).lower(known) if _slides(stmt) and isinstance(stmt, For) else (stmt,)
        return result

    return visit(block, context.known) if any(map(_slides, statements(block))) else block


def _slides(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.slides


class _SlidingLoop:
    def __init__(self, loop: For, context: Context) -> None:
        self.loop, self.context = loop, context
        self._next = add(loop.variable, loop.step)
        inside = statements(loop.body)
        self._changing: set[object] = {stmt.variable for stmt in inside if isinstance(stmt, Let | Exchange | For)}
        """The variables and storage that may hold something else in the next iteration."""
        self._changing.update(x for stmt in inside if isinstance(stmt, Write) for x in (stmt.site.storage, stmt.result))
        self._rows: list[KeptRow] = []
        self._start: list[Write] = []

    def lower(self, known: Knowledge) -> Block:
        path = [lt(self.loop.variable, self.loop.stop)]
        loop = replace(self.loop, body=self._block(self.loop.body, self.context.inside(self.loop, known), path))
        storages = [row.storage for row in self._rows]
        return allocated(storages, (Together(tuple(self._start)), loop)) if self._rows else (self.loop,)

    def _block(self, block: Block, known: Knowledge, path: Sequence[Expr]) -> Block:
        """`path` has the conditions that hold in `block`."""
        return tuple(new for stmt in block for new in self._stmt(stmt, known, path))

    def _stmt(self, stmt: Stmt, known: Knowledge, path: Sequence[Expr]) -> Block:
        inner = self.context.inside(stmt, known)
        match stmt:
            case Together() if not any(write.combine for write in stmt.writes):
                return self._with_kept_values(stmt, known, path)
            case If():
                return (replace(stmt, body=self._block(stmt.body, inner, [*path, stmt.condition])),)
            case Marked():
                return (replace(stmt, body=self._block(stmt.body, inner, [*path, *stmt.facts])),)
            case Allocate():
                return (replace(stmt, body=self._block(stmt.body, inner, path)),)
        return (stmt,)

    def _steady_nodes(self, roots: Sequence[Expr]) -> list[Expr]:
        """Those that the loop's variable alone can change."""
        steady: dict[Expr, None] = {}
        for node in walk(roots):
            source = node.site.storage if node.op is Op.READ else node
            if source not in self._changing and all(arg in steady for arg in node.args):
                steady[node] = None
        return list(steady)

    def _successors(self, roots: Sequence[Expr], known: Knowledge, path: Sequence[Expr]) -> dict[Expr, Expr]:
        """For each node whose value in the next iteration is that of another node in this one: that other node.

        It need only be so if the next iteration takes this path too. Its conditions may settle a clamp: the row
        `min(y + 1, H - 1)` is the next iteration's `y`.
        """
        moved, steady = {self.loop.variable: self._next}, set(self._steady_nodes(path))
        both = assuming(known, [substitute(condition, moved) for condition in path if condition in steady]).copy()
        nodes = [node for node in self._steady_nodes(roots) if node.level >= DATA_LEVEL]
        same: dict[Expr, Expr] = {}

        def value(node: Expr, args: tuple[Expr, ...]) -> Expr:
            if node.op is Op.READ:  # Reads of one element are equal, wherever the source has them.
                return read(node.site.storage, args[1:], None, args[0])
            return simplify_node(node, args, both)

        by_value = {rewrite(node, value, same): node for node in nodes}
        later = {node: rewrite(node, value, moved) for node in nodes if not _only_widens(node)}
        return {node: by_value[each] for node, each in later.items() if each in by_value and each is not same[node]}

    def _with_kept_values(self, stmt: Together, known: Knowledge, path: Sequence[Expr]) -> Block:
        roots = all_operands((stmt,))
        successors = self._successors(roots, known, path)
        groups = _side_by_side(_worth_keeping(roots, successors), known)
        if not groups:
            return (stmt,)
        rows = [self._row(group, [successors[node] for node in group], known) for group in groups]
        kept = {
            n: cast(e, n.type)
            for g, row in zip(groups, rows, strict=True)
            for n, e in zip(g, row.elements, strict=True)
        }

        def with_kept(expr: Expr) -> Expr:
            return rewrite(expr, Expr.with_args, kept)

        ready = KeptRow("ready", I64, 1, None)
        self._rows += [*rows, ready]
        self._start += ready.writes([sub(self.loop.start, 1)])
        fill, advance = [], ready.writes([self._next])
        for group, row in zip(groups, rows, strict=True):
            self._start += row.writes([const(0, row.storage.type)] * len(group))
            fill += row.writes(group)
            advance += row.writes([with_kept(successors[node]) for node in group])
        changed = map_operands(stmt, with_kept)
        assert isinstance(changed, Together)
        is_fresh = ne(ready.elements[0], self.loop.variable)
        return If(is_fresh, (Together(tuple(fill)),)), Together((*changed.writes, *advance))

    def _row(self, group: Sequence[Expr], successors: Sequence[Expr], known: Knowledge) -> KeptRow:
        type = group[0].type
        if not type.is_int:
            return KeptRow("kept", type, len(group), None)
        lows, highs = zip(*map(known.range, (*group, *successors)), strict=True)
        values = min(lows), max(highs)
        type = type if group[0].op is Op.READ else narrowest_type(type, values, self.context.target)
        return KeptRow("kept", type, len(group), values)


def _only_widens(node: Expr) -> bool:
    return node.op is Op.CAST and node.type.is_int and node.args[0].type.bits <= node.type.bits


def _worth_keeping(roots: Sequence[Expr], successors: dict[Expr, Expr]) -> list[Expr]:
    """The outermost nodes that can be kept, less those that are one operation away from others that are kept anyway."""
    kept: dict[Expr, None] = {}
    waiting, seen = list(reversed(roots)), set()
    while waiting:
        if (node := waiting.pop()) not in seen and node.level >= DATA_LEVEL:
            seen.add(node)
            if node in successors:
                kept[node] = None
            waiting += [successors[node]] if node in successors else node.args[::-1]

    def is_at_hand(node: Expr) -> bool:
        return node in kept or node.level < DATA_LEVEL or (_only_widens(node) and is_at_hand(node.args[0]))

    return [node for node in kept if node.op is Op.READ or not all(map(is_at_hand, node.args))]


def _side_by_side(nodes: Sequence[Expr], known: Knowledge) -> list[list[Expr]]:
    """Groups of nodes that differ only in constants, each in the order in which its reads lie in memory."""
    shapes: dict[Expr, int] = {}
    places: dict[Expr, tuple[int, ...]] = {}
    for node in walk(nodes, lambda node: node.level < DATA_LEVEL):
        inner = [arg for arg in node.args if arg in shapes]
        key: Hashable = (node.op, node.type, *[shapes[arg] for arg in inner])
        places[node] = places[inner[0]] if inner else ()
        if node.op is Op.READ and not inner:
            indices = [known.poly(index) for index in node.args[1:]]
            # An index that is clamped in each row is no polynomial of the others, so each row is then a group.
            key, places[node] = (
                (node.site.storage, *[each.terms for each in indices]),
                tuple(e.constant for e in indices),
            )
        shapes[node] = hash(key)
    groups: dict[Hashable, list[Expr]] = {}
    for node in nodes:
        groups.setdefault((shapes[node], node.type, node.op), []).append(node)
    return [sorted(group, key=places.__getitem__) for group in groups.values()]
