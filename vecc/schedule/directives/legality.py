"""What the loops of a stage or a generator may do, given what it reads and where it is computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

from vecc.analysis.stages.dependence import (
    as_accumulation,
    independent_variables,
    is_formula_loop,
    is_order_free,
    running_reads,
)
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import reduction_loops, reductions_around
from vecc.analysis.stages.rows import row_starts
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op
from vecc.ir.folds import Combiner, is_long_list
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Fuse, Leaf, Split, Stage
from vecc.ir.stmt import OVERWRITE, LoopKind
from vecc.schedule.directives.loop_order import Freedom, LoopOrder
from vecc.schedule.directives.text import show_stage

ComputeLevel = Literal["root", "block", "thread"]
"""Who computes a stage: a whole kernel, each block for itself, or each thread for itself."""


def reduction_order(node: Expr, directives: Sequence[Directive]) -> LoopOrder:
    """A reduction's loops under these directives. They may take any order, since the language leaves it open."""
    freedom = Freedom(show_stage(node.reduction.name), any_order=True, concurrent=True, repeatable=False)
    order = LoopOrder((), reduction_loops(node), freedom)
    for directive in directives:
        if directive.name in ("atomic", "privatize"):
            raise Error(f"a generator needs no {directive.name}()", directive.span, "remove it")
        order.apply(directive)
    order.check_tails()
    # One thread has no totals to combine, and needs no axis of the block.
    order.leaves = [leaf._replace(kind=LoopKind.SERIAL) if leaf.team.threads == 1 else leaf for leaf in order.leaves]
    threads = [leaf for leaf in order.leaves if leaf.kind is LoopKind.THREAD]
    if len(threads) > 1 and any(leaf.team.on_y for leaf in threads):
        raise Error('with axis="y", only one loop of a generator can be on threads', threads[-1].span, "fuse them")
    if node.reduction.keeps_order:
        _keep_order(order)
    if is_long_list(node.reduction.fold):  # Only neighbouring threads can share it.
        order.leaves = [Leaf(leaf.axis) if leaf.team.on_y else leaf for leaf in order.leaves]
    if is_long_list(node.reduction.fold) and (blocks := order.first(LoopKind.BLOCK)):
        raise Error("a topk of so many places cannot have loops on blocks", blocks.span, "write partials(k, 16)")
    return order


def _keep_order(order: LoopOrder) -> None:
    """For a `reduce` whose helper may not commute. Each thread then takes one run of terms, with its lanes."""
    owner, why = order.freedom.owner, "the compiler cannot show that its helper commutes"
    leaves = [leaf for leaf in order.leaves if leaf.kind is not LoopKind.BLOCK]
    if order.leaves != sorted(order.leaves, key=lambda leaf: order.significance[leaf.axis]) or any(
        isinstance(step, Fuse) for step in order.transforms
    ):
        raise Error(f"this changes the order of the terms of {owner}, and {why}", order.span, "keep the loops in order")
    for outer, inner in pairwise(leaves):
        if inner.kind is LoopKind.THREAD or (outer.kind is LoopKind.VECTOR and inner.kind is not LoopKind.VECTOR):
            message = f"this interleaves the terms of {owner}, and {why}"
            raise Error(message, inner.span, "put only its outermost loop on threads, and only its innermost on lanes")
    # The other tails leave the edges to other threads, and so do steps that are unrolled around a vector's edges.
    order.transforms = [step._replace(tail="guard") if isinstance(step, Split) else step for step in order.transforms]
    for n, leaf in enumerate(order.leaves):
        unroll = leaf.team.unroll if len(leaves) == 1 else 1
        order.leaves[n] = leaf._replace(team=leaf.team._replace(in_runs=True, keep=0, unroll=unroll))


def check_reductions(nodes: Sequence[Expr], orders: Mapping[StageName, LoopOrder], stage: Stage) -> None:
    """Refuse reductions on blocks that got no second pass, and those whose threads could not all meet to combine."""
    for node in nodes:
        order, name = orders[node.reduction.name], show_stage(node.reduction.name)
        if (blocks := order.first(LoopKind.BLOCK)) and not node.reduction.block_loops:
            message = f"{name} cannot take a second pass here: it must run once at every point of a kernel's own stage"
            raise Error(message, blocks.span, "give it a function of its own, with compute_root()")
        if threads := order.first(LoopKind.THREAD):
            around = reductions_around(node, nodes)
            loops = [*stage.loops, *(loop for other in around for loop in reduction_loops(other))]
            in_threads = any(orders[other.reduction.name].first(LoopKind.THREAD) for other in around)
            if in_threads or not all(map(is_formula_loop, loops)):
                message = f"threads cannot share {name} inside a loop that they do not all run alike"
                raise Error(message, threads.span, "leave it serial, or give it a function of its own")
            if running_reads(node) and not stage.by_rows:
                message = f"the threads of {name} would race with the update around it"
                raise Error(message, threads.span, "leave it serial")


def stage_order(
    stage: Stage, directives: Sequence[Directive], level: ComputeLevel
) -> tuple[Stage, LoopOrder, tuple[Op, ...]]:
    """The stage, its loops under these directives, and the operation of each of its atomic updates.

    An atomic stage comes back with each value as `op(old, new)`. Any other comes back as it is, with no operations.
    """
    accumulation, combines = as_accumulation(stage) or (stage, ())
    atomic = next((directive for directive in directives if directive.name == "atomic"), None)
    freedom = _freedom_of(stage, combines, atomic)
    order = LoopOrder([variable for variable, _ in stage.pure], stage.loops, freedom)
    for directive in (each for each in directives if each.name not in ("atomic", "scan")):
        if directive.name == "privatize" and (not atomic or OVERWRITE in combines or level != "root"):
            message = "privatize needs an atomic() update that accumulates, in a kernel of its own"
            raise Error(message, directive.span, f"write {freedom.owner}.atomic().privatize(...)")
        order.apply(directive)
    order.check_tails()
    if on_y := [leaf for leaf in order.leaves if leaf.team.on_y]:
        raise Error("only a generator's threads take an axis", on_y[0].span, "order the loops with reorder()")
    _check_rows(order)
    if level != "root":
        _check_inner_stage(stage, order, level)
    return (accumulation, order, combines) if atomic else (stage, order, ())


def _freedom_of(stage: Stage, combines: Sequence[Op], atomic: Directive | None) -> Freedom:
    name = show_stage(stage.name)
    # Racing stores of a tuple could leave elements from different writers.
    can_be_atomic = bool(combines) and (OVERWRITE not in combines or len(combines) == 1)
    if atomic and not can_be_atomic:
        if fp8 := next((type for type in stage.array.types if type.is_fp8), None):
            message = f"{name} cannot be atomic: an update of {fp8} can only store one value in any order"
            raise Error(message, atomic.span, "accumulate in an f32 function, and cast that")
        message = f"{name} cannot be atomic: it neither stores one value nor accumulates with + * min max & | or ^"
        raise Error(message, atomic.span, "remove atomic(), and run only its pure variables in parallel")
    return Freedom(
        name,
        independent_variables(stage),
        any_order=bool(atomic) or is_order_free(stage),
        concurrent=bool(atomic),
        repeatable=not running_reads(*stage.expressions()) and not stage.recurrence,
        rounds_alike=not any(map(_may_round, reductions_in(*stage.expressions()))),
        can_be_atomic=can_be_atomic,
        row_starts=row_starts(stage),
    )


def _may_round(node: Expr) -> bool:
    term = node.args[1]
    has_floats = any(each.type.is_float for each in (term.args if term.op is Op.TUPLE else [term]))
    is_inexact = isinstance(node.reduction.fold, Combiner) or node.reduction.combine in (Op.ADD, Op.MUL)
    return has_floats and is_inexact


def _check_rows(order: LoopOrder) -> None:
    """What a row stores once, or reads before it is overwritten, needs a place outside all of the row's own loops."""
    peels = [step for step in order.transforms if isinstance(step, Split) and step.tail == "peel"]
    if order.freedom.row_starts and peels and any(axis.ordered for axis in order.roots):
        message = f"the threads of {order.freedom.owner} keep totals of their columns, so its rows cannot be peeled"
        raise Error(message, peels[0].span, 'use tail="spread"')
    for start in order.freedom.row_starts:
        outer, inner = order.leaves_from(order.roots[:start]), order.leaves_from(order.roots[start:])
        late = [leaf for leaf in outer if order.leaves.index(leaf) >= order.leaves.index(inner[0])]
        if wrong := late + [leaf for leaf in inner if leaf.kind is LoopKind.BLOCK]:
            row, along = order.roots[start - 1].name, order.roots[start].name
            message = f"{order.freedom.owner} runs by rows, so one block must run all of {along} inside each {row}"
            raise Error(message, wrong[0].span or inner[0].span, f"keep {along} inside {row}, on threads or lanes")


def _check_inner_stage(stage: Stage, order: LoopOrder, level: ComputeLevel) -> None:
    if leaf := order.first(LoopKind.BLOCK) or (level == "thread" and order.first(LoopKind.THREAD)):
        message = (
            f"{order.freedom.owner} is computed inside one {level}, so {leaf.axis.name} cannot run on {leaf.kind}s"
        )
        raise Error(message, leaf.span, "compute it at an outer loop, or use compute_root()")
    racing = [leaf for leaf in order.leaves if leaf.kind is LoopKind.THREAD and leaf.axis.ordered]
    if racing and any(type.bits < 32 for type in stage.array.types):
        raise Error(
            "an atomic update in shared memory needs a 32- or 64-bit type", racing[0].span, "widen the function"
        )
