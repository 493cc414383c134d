"""A stage that uses reductions along its rows, as *passes* over each: one for each reduction, and one to store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from math import prod

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import running_reads, without_spans
from vecc.analysis.stages.generators import generations, reductions_in
from vecc.analysis.stages.reads import (
    constant_count,
    fills_short_axis,
    free_variables,
    is_row_reduction,
    reads_along,
    reduction_loops,
)
from vecc.analysis.stages.rows import chunk_loops, row_starts, without_names
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, Phase, dependents, substitute, var, walk
from vecc.ir.folds import Largest
from vecc.ir.interning import cache_of_nodes
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Loop, StageName
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import WORD_BYTES

_ALONG = var("along", phase=Phase.SCHEDULING)


class Pass(Struct, frozen=True, eq=False):
    name: StageName
    loops: Sequence[Loop]
    """Those inside the row, the last of which runs along it."""
    channel: Loop | None
    """Inside all of those."""
    terms: Sequence[Expr]
    free: frozenset[Expr] = frozenset()
    """The stage's variables that a reduction uses."""

    @classmethod
    def over(cls, name: StageName, loops: Sequence[Loop], terms: Sequence[Expr], free: Sequence[Expr] = ()) -> Pass:
        has_channels = len(loops) > 1 and 0 < (constant_count(loops[-1]) or 0) <= MAX_CHANNELS
        return cls(
            name, loops[: -1 if has_channels else None], loops[-1] if has_channels else None, terms, frozenset(free)
        )

    @property
    def along(self) -> Loop:
        return self.loops[-1]

    @property
    def channels(self) -> int:
        return (self.channel and constant_count(self.channel)) or 1

    def nodes(self) -> list[Expr]:
        """What it works out for each element."""
        own = walk(self.terms, lambda node: node.op is Op.REDUCTION or node.level <= LAUNCH_LEVEL)
        varying = dependents([self.along.variable], own)
        return [node for node in walk(self.terms) if node in varying and node.level >= DATA_LEVEL]

    def reads(self) -> list[Expr]:
        return reads_along([node for node in self.nodes() if node.op is Op.REF], self.along.variable)


class Passes(Struct, frozen=True):
    outer: Sequence[Loop]
    """Those that tell the rows apart."""
    reducing: Sequence[Pass]
    storing: Pass
    others: Sequence[Expr]
    """The reductions that run inside a pass."""
    rounds: Sequence[Collection[StageName]]
    """The reductions that need none of one another, in turn. After each round a row's threads wait for its totals."""
    ranks: bool
    """Whether one of the reductions is a `topk`."""

    @property
    def all(self) -> list[Pass]:
        return [*self.reducing, self.storing]

    def round_of(self, one: Pass) -> int:
        return next((n for n, names in enumerate(self.rounds) if one.name in names), len(self.rounds))


def passes_over_rows(stage: Stage) -> Passes | None:
    """None unless something is computed once for each row, and the stage's points share it."""
    if not (stage.by_rows or (not stage.nest and stage.array.region)):
        return None
    loops, plain = stage.all_loops(), without_names(stage)
    if not loops:
        return None
    nodes = reductions_in(*plain.expressions())
    shared = _shared_reductions(stage, loops, nodes)
    first_inner = _first_inner_loop(stage, loops, shared)
    if not (first_inner or (shared and len(loops) == 1)) or any(node.reduction.block_loops for node in nodes):
        return None
    return _passes(stage, plain, loops, first_inner, nodes, shared)


def _shared_reductions(stage: Stage, loops: Sequence[Loop], nodes: Sequence[Expr]) -> list[Expr]:
    own = [loop.variable for loop in loops]
    # A reduction that uses the row's own loop, or the channels inside that, differs from point to point.
    along = loops[-1] if any(fills_short_axis(node, own) for node in nodes) else Pass.over(stage.name, loops, ()).along
    outer = own[: own.index(along.variable)]
    # One that reads what the stage changes cannot move out of the reduction that uses it.
    inner = reductions_in(*(arg for node in reductions_in(*stage.expressions()) for arg in node.args))
    held = {node.reduction.name for node in inner if running_reads(node)}
    return [node for node in nodes if node.reduction.name not in held and _is_shared_by_row(node, outer, stage)]


def _first_inner_loop(stage: Stage, loops: Sequence[Loop], shared: Sequence[Expr]) -> int:
    own = [loop.variable for loop in loops]
    used = [max((own.index(each) + 1 for each in free_variables(node)), default=0) for node in shared]
    first_inner = min([*used, *row_starts(stage)], default=0)
    return max([first_inner, *(loops.index(each) + 1 for each in chunk_loops(stage))])


def _passes(
    stage: Stage, plain: Stage, loops: Sequence[Loop], first_inner: int, nodes: Sequence[Expr], shared: Sequence[Expr]
) -> Passes:
    """A pass for each shared reduction, and one that stores."""
    reducing = {
        node.reduction.name: Pass.over(node.reduction.name, reduction_loops(node), node.args[1:], free_variables(node))
        for node in shared
    }
    storing = Pass.over(stage.name, loops[first_inner:], [a.value for a in plain.assignments if a.depth is None])
    others = [node for node in nodes if node.reduction.name not in reducing]
    ranks = any(isinstance(node.reduction.fold, Largest) for node in shared) and len(storing.loops) == 1
    rounds = [{node.reduction.name for node in each} for each in generations(shared)]
    return Passes(loops[:first_inner], [*reducing.values()], storing, others, rounds, ranks)


def _is_shared_by_row(node: Expr, outer: Sequence[Expr], stage: Stage) -> bool:
    if node.reduction.is_second_pass or not set(outer).issuperset(free_variables(node)):
        return False
    is_long = prod(constant_count(loop) or MAX_CHANNELS + 1 for loop in reduction_loops(node)) > MAX_CHANNELS
    return is_row_reduction(node) or (is_long and stage.by_rows)


@cache_of_nodes
def registers_kept_per_element(stage: Stage) -> float:
    """The most registers that an element takes between passes, which reuse all that earlier ones worked out."""
    passes = found.all if (found := passes_over_rows(stage)) else []
    standard = [
        Pass(each.name, [Loop(_ALONG, _ALONG, _ALONG)], None, [_standard(term, each) for term in each.terms])
        for each in passes
    ]
    nodes = [each.nodes() for each in standard]
    most = max(_registers_reused(standard, nodes), *_registers_of_shared_arrays(nodes), 0)
    return most + _registers_of_last_pass(nodes)


def _registers_reused(passes: Sequence[Pass], nodes: Sequence[list[Expr]]) -> float:
    """The most that the passes before some point work out and those after it need."""
    most = 0.0
    for n in range(1, len(passes)):
        done = {node for each in nodes[:n] for node in each}
        needed = {arg for each in nodes[n:] for node in each if node not in done for arg in node.args}
        needed.update(term for each in passes[n:] for term in each.terms)
        most = max(most, sum(node.type.bytes for node in needed & done) / WORD_BYTES)
    return most


def _registers_of_shared_arrays(nodes: Sequence[list[Expr]]) -> list[float]:
    # Passes may reach the same elements by other indices, as those of a row and of its groups do.
    arrays = Counter(array for each in nodes for array in {node.ref.func for node in each if node.op is Op.REF})
    shared = [array.types[0] for array, count in arrays.items() if count > 1]
    return [max(type.bytes / WORD_BYTES, type.is_float) for type in shared]


def _registers_of_last_pass(nodes: Sequence[list[Expr]]) -> float:
    # Columns' totals stay from row to row, and the last pass's own rows are read ahead.
    in_hand = {node.ref.func for each in nodes[:-1] for node in each if node.op is Op.REF}
    later = {node.ref.func for each in nodes[-1:] for node in each if node.op is Op.REF and len(node.args) > 1}
    return sum(array.types[0].bytes for array in later - in_hand) / WORD_BYTES


def _standard(term: Expr, of: Pass) -> Expr:
    """Other reductions become variables, so that their own terms keep their variables."""
    inner = {node: var("total", type=node.type, serial=node.order % (1 << 30)) for node in reductions_in(term)}
    loops = [*filter(None, [of.channel]), *reversed(of.loops[:-1])]
    others = {loop.variable: var("across", serial=n, phase=Phase.SCHEDULING) for n, loop in enumerate(loops)}
    return simplify(without_spans(substitute(term, {**inner, **others, of.along.variable: _ALONG})), Knowledge())
