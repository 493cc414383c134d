"""Compute a generator once for all its uses, and not again under each condition and inside each other generator.

    first[y] = argmax(a[y, k] for k in range(W))
    second[y] = argmax(-inf if k == first[y] else a[y, k] for k in range(W))

Once `first` is inlined, the second generator holds a copy of it, and a chain of such steps doubles at each. Bounds
checks cover only the reads that happen, so a generator may leave its conditions only if its reads are safe without.
"""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from vecc.analysis.index.assume import within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.generators import reductions_in, term_space, with_standard_variables
from vecc.analysis.stages.laziness import always_evaluated, is_in_bounds
from vecc.analysis.stages.reads import free_variables, reduction_loops
from vecc.ir.build import refold
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, make, rewrite, walk
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Array, Stage, outermost_reductions, span_of
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule

_LAZY = (Op.SELECT, Op.TABLE)


def share_generators(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    local = {each.array for each in program.attachments if each.host.reduction is not None}
    attachments = [replace(a, stages=tuple(_shared(stage, local) for stage in a.stages)) for a in program.attachments]
    return replace(program.map_roots(lambda stage: _shared(stage, local)), attachments=tuple(attachments))


def _shared(stage: Stage, local: Collection[Array]) -> Stage:
    """The arrays in `local` exist only inside a generator's loop."""
    nodes = reductions_in(*stage.expressions())
    if not nodes or stage.array.region is None:
        return stage
    deciders = _deciding_variables(stage)
    repeated = [node for node in nodes if not deciders[node].issubset(free_variables(node))]
    repeated += _conditional_statistics(stage)
    safety = _Safety(stage, local)
    chosen = {node for node in repeated if not node.reduction.is_shared and safety.holds(node)}

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node in chosen:
            return make(node.op, node.type, args, node.reduction._replace(is_shared=True))
        return node.with_args(args)

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done)) if chosen else stage


def _conditional_statistics(stage: Stage) -> list[Expr]:
    """Those that serve many points under a condition on data, which would keep them from any kernel but this one."""
    values, pure = [each.value for each in stage.assignments], {variable for variable, _ in stage.pure}
    outside = walk(values, lambda node: node.op is Op.REDUCTION)
    lazy = [arg for node in outside if node.op in _LAZY and node.args[0].level >= DATA_LEVEL for arg in node.args[1:]]
    certain = always_evaluated(values)
    return [node for node in outermost_reductions(lazy) if node not in certain and set(free_variables(node)) < pure]


def _deciding_variables(stage: Stage) -> dict[Expr, frozenset[Expr]]:
    """For each node, the variables of the generators around its uses, and of the conditions that those are under."""
    nodes = walk(stage.expressions(), lambda node: node.level < DATA_LEVEL)
    found = dict.fromkeys(nodes, frozenset[Expr]())
    has_reductions: set[Expr] = set()
    for node in nodes:
        if node.op is Op.REDUCTION or not has_reductions.isdisjoint(node.args):
            has_reductions.add(node)
    for node in (each for each in reversed(nodes) if each in has_reductions):
        own = node.reduction.variables if node.op is Op.REDUCTION else ()
        own = (*free_variables(node.args[0]),) if node.op in _LAZY else own
        for position, arg in enumerate(node.args):
            if arg in has_reductions:
                found[arg] = found[arg].union(found[node], own if position else ())
    return found


class _Safety:
    """Finds the generators that can run at every point of a stage, whatever the conditions around them."""

    def __init__(self, stage: Stage, local: Collection[Array]) -> None:
        assert stage.array.region is not None
        self._stage, self._local = stage, local
        self._loops = [*stage.pure_loops(stage.array.region), *filter(is_formula_loop, stage.loops)]
        self._answers: dict[Expr, bool] = {}

    def holds(self, node: Expr) -> bool:
        if node not in self._answers:
            loops, inner = reduction_loops(node), outermost_reductions(node.args)
            own = [each for each in walk(node.args, inner.__contains__) if each.op is Op.REF]
            is_plain = all(map(is_formula_loop, loops)) and not running_reads(node)
            known = _inside([*self._loops, *loops])
            self._answers[node] = (
                is_plain
                and all(call.ref.func not in self._local for call in own)
                and all(is_in_bounds(call, known) or self._is_read_anyway(call, node) for call in own)
                and all(map(self.holds, inner))
            )
        return self._answers[node]

    def _is_read_anyway(self, call: Expr, node: Expr) -> bool:
        """Whether a generator with the same loops is sure to make this read, which the launch has then checked."""
        values, free = (
            [] if self._stage.nest else [each.value for each in self._stage.assignments],
            free_variables(node),
        )
        # It is enough that the other runs at the first value of each variable that this one does not use.
        first = {loop.variable: loop.start for loop in self._loops if loop.variable not in free}
        for other in always_evaluated(rewrite(value, refold, first) for value in values):
            if other.op is Op.REDUCTION and term_space(other) == term_space(node):
                calls = [each for each in always_evaluated(other.args[1:2]) if each.op is Op.REF]
                is_unguarded = all(condition is TRUE for condition in other.args[4::3])
                if is_unguarded and with_standard_variables(node, [call])[0] in with_standard_variables(other, calls):
                    return True
        return False


def _inside(loops: Collection[Loop]) -> Knowledge:
    known = Knowledge()
    for loop in loops:
        ends = span_of(loop)
        known = within(known, loop.variable, *ends)
    return known
