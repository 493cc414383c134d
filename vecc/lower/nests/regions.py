"""The box of a function that the code inside one loop reads."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence

from msgspec.structs import replace

from vecc.analysis.bounds.boxes import Box
from vecc.analysis.bounds.mirrors import mirrored_footprint
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import refold, sub
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, Expr, Op, const, make, rewrite, variables, walk
from vecc.ir.layout import channel_count
from vecc.ir.pipeline import Binding, Loop
from vecc.ir.stage import Level, Producer, Region
from vecc.ir.stmt import (
    Block,
    For,
    Let,
    LoopKind,
    Site,
    Storage,
    Together,
    Write,
    all_operands,
    map_all_operands,
    map_blocks,
    statements,
)

_LONGEST_AXIS = 1 << 20


def box_of_loops(block: Block, known: Knowledge) -> Box:
    levels: list[Level] = []
    for stmt in statements(block):
        if isinstance(stmt, For):
            levels.append(Loop(stmt.variable, stmt.start, stmt.stop))
        elif isinstance(stmt, Let):
            levels.append(Binding(stmt.variable, stmt.value))
    return Box(known, levels)


def needed_region(
    producer: Producer, storages: Sequence[Storage], consumer: Block, known: Knowledge, unbounded_axes: Container[int]
) -> Region | None:
    """Each size is a constant. None if nothing is read. Along `unbounded_axes`, reads may leave the array's region."""
    reads = [node for node in walk(all_operands(consumer)) if node.op is Op.READ and node.site.storage in storages]
    if not reads:
        return None
    box = box_of_loops(consumer, known)
    array, region = producer.nests[0].stage.array, []
    for axis in range(len(reads[0].args) - 1):
        choices, limits = [], array.region[axis] if array.region and axis not in unbounded_axes else None
        # An update may touch any point along an axis that is not pure in it.
        if all(axis in dict(nest.stage.pure).values() for nest in producer.nests):
            indices = [node.args[1 + axis] for node in reads]
            read = (limits and mirrored_footprint(box, indices, limits)) or box.footprint(indices)
            choices += [(read.size, read.low)] if read.size else []
        if limits:
            start, extent = (simplify(formula, box.known) for formula in limits)
            choices.append((box.known.range(extent)[1], start))
        size, start = min(choices, key=lambda choice: choice[0], default=(_LONGEST_AXIS + 1, const(0)))
        if size > _LONGEST_AXIS:
            message = f"no constant bounds how much of axis {axis} of {array.name} is read inside {producer.at.name}"
            other_way = "leave out stage_at" if "@" in array.name else f"use {array.name}.compute_root()"
            raise Error(message, producer.span, f"compute it at an inner loop, or {other_way}")
        region.append((start, const(max(size, 1))))
    return tuple(region)


def is_read_by_column(storages: Sequence[Storage], region: Region, consumer: Block) -> bool:
    """Whether neighbouring threads read the same column of different rows."""
    row = -2 if len(region) > 2 and channel_count(tuple(size for _, size in region)) else -1
    threads = [stmt.variable for stmt in statements(consumer) if isinstance(stmt, For) and stmt.kind is LoopKind.THREAD]
    reads = [node for node in walk(all_operands(consumer)) if node.op is Op.READ and node.site.storage in storages]
    return bool(threads) and any(
        threads[-1] in variables(*node.args[1:row]) and threads[-1] not in variables(*node.args[row:]) for node in reads
    )


def relocate(
    block: Block, moves: Mapping[Storage, Storage], origin: Sequence[Expr], drops_predicates: bool = False
) -> Block:
    """`block` with other storages, whose first element is at `origin`. `drops_predicates` makes each read certain."""

    def moved(site: Site, indices: Sequence[Expr]) -> tuple[Site, tuple[Expr, ...]]:
        return Site(moves[site.storage], site.span), tuple(map(sub, indices, origin))

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is not Op.READ or node.site.storage not in moves:
            return refold(node, args)
        site, indices = moved(node.site, args[1:])
        return make(Op.READ, node.type, (TRUE if drops_predicates else args[0], *indices), site)

    def move_write(write: Write) -> Write:
        if write.site.storage not in moves:
            return write
        site, indices = moved(write.site, write.indices)
        return replace(write, site=site, indices=indices)

    done: dict[Expr, Expr] = {}
    return map_writes(map_all_operands(block, lambda expr: rewrite(expr, rule, done)), move_write)


def map_writes(block: Block, change: Callable[[Write], Write]) -> Block:
    return tuple(
        replace(stmt, writes=tuple(map(change, stmt.writes)))
        if isinstance(stmt, Together)
        else map_blocks(stmt, lambda body: map_writes(body, change))
        for stmt in block
    )
