"""Decide which functions are recomputed where they are used, and put them there.

With `f[x] = a[x] * 2` inlined, `g[x] = f[x] + f[x + 1]` becomes `a[x] * 2 + a[x + 1] * 2`, and `f` has no stage. Where
the schedule does not say, a function is inlined if recomputing it costs less than storing it and reading it back.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from math import prod

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify_node
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import (
    channels_of,
    distinct_points,
    free_variables,
    is_row_reduction,
    reduction_loops,
    row_axis,
    row_terms,
    short_axes,
    unrolled_trips,
)
from vecc.analysis.stages.windows import Side, window_axes, windows_in
from vecc.ir.errors import Error
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, Phase, make, rewrite, var, variables, walk
from vecc.ir.stage import Array, Stage, outermost_reductions, unless_empty
from vecc.schedule.auto.rules import Prices
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.inputs import ScheduleInputs

# Costs are in instructions for each point.
_COSTS = {Op.MATH: 20, Op.DIV: 8, Op.SQRT: 8, Op.FLOORDIV: 4, Op.MOD: 4, Op.CAST: 0.5}
_COST_OF_LOAD, _COST_OF_KERNEL = 2, 4
_USUAL_WINDOW, _ROWS_OF_A_WINDOW = 16, 8
_LONG_TERMS, _MANY_ROWS = 64, 16
_USUAL_NODES = 1500
"""The most that one function's copies may add to a consumer, unless there is no choice."""
MAX_NODES = 50_000


Uses = Mapping[Stage, list[Expr]]
"""The stages that read one function, each with its reads of it."""


class _Candidate(Struct, frozen=True):
    """A function that could be inlined, with all that was inlined into it."""

    stage: Stage
    nodes: int
    cost: float
    uses: Uses
    evaluations: Mapping[Stage, float]
    """How many of its points each user would compute for one of its own."""
    results: int
    """How many outputs and updates need it."""


def inline_functions(
    stages: Sequence[Stage], decided: Mapping[Array, bool], schedule: ScheduleInputs
) -> tuple[list[Stage], list[Stage]]:
    """The stages that remain and those that were inlined. `decided` says whether to inline, where that is settled."""
    all_uses, prices = _uses_by_array(stages), schedule.rules.prices
    updated = {stage.array for stage in stages if stage.name.update is not None}
    results = _results_by_array(stages, all_uses, updated)
    inliner, stored, inlined_costs = _Inliner(), [], dict[Stage, float]()
    for original in stages:
        array, stage = original.array, original.map(inliner.expand)
        nodes = _checked_size(stage)
        if array.buffer or array in updated or decided.get(array) is False:
            stored.append(stage)
            continue
        uses = all_uses.get(array, {})
        cost = inlined_costs.get(original, 0) + _own_cost(original, uses, prices)
        evaluations = {
            user: _evaluations(user, calls, prices) * _overlap(user, calls, prices) for user, calls in uses.items()
        }
        is_forced = decided.get(array) or array.region is None
        candidate = _Candidate(stage, nodes, cost, uses, evaluations, len(results[array]))
        if not is_forced and _is_better_stored(candidate, prices, schedule):
            stored.append(stage)
            continue
        inliner.bodies[array] = stage
        for user, times in evaluations.items():
            # Its users mostly end up in one kernel and share its values there, so they share its cost.
            inlined_costs[user] = inlined_costs.get(user, 0) + times * cost / len(evaluations)
    return stored, list(inliner.bodies.values())


def _uses_by_array(stages: Sequence[Stage]) -> Mapping[Array, Uses]:
    uses: dict[Array, dict[Stage, list[Expr]]] = {}
    for stage in stages:
        for call in stage.calls():
            uses.setdefault(call.ref.func, {}).setdefault(stage, []).append(call)
    return uses


def _results_by_array(
    stages: Sequence[Stage], uses: Mapping[Array, Uses], updated: set[Array]
) -> Mapping[Array, set[Stage]]:
    found: dict[Array, set[Stage]] = {}
    for stage in reversed(stages):
        users = uses.get(stage.array, {})
        found[stage.array] = {
            each
            for user in users
            for each in ([user] if user.array.buffer or user.array in updated else found.get(user.array, ()))
        }
    return found


def _checked_size(stage: Stage) -> int:
    nodes = len(walk(stage.expressions()))
    if nodes > MAX_NODES:
        message = f"inlining makes {stage.array.name} larger than {MAX_NODES:,} operations"
        raise Error(message, stage.span, "store a function that it reads, with compute_root()")
    return nodes


def _own_cost(stage: Stage, uses: Uses, prices: Prices) -> float:
    """Lanes share arithmetic on indices, but not on an index that is looked up, or on their own index as a float."""
    looked_up, of_lanes = set[Expr](), set[Expr]()
    for user, calls in uses.items():
        lane = set(_point_variables(user)[-1:])
        for index, arg in (
            pair for call in calls for pair in zip(stage.assignments[0].indices, call.args, strict=True)
        ):
            if arg.level >= DATA_LEVEL:
                looked_up.add(index)
            elif not lane.isdisjoint(variables(arg)):
                of_lanes.add(index)
    cost = 0.0
    for node in (each for each in walk(stage.expressions()) if each.args):
        for dependent in (looked_up, of_lanes):
            if not dependent.isdisjoint(node.args):
                dependent.add(node)
        is_own = node.level >= DATA_LEVEL or node in looked_up or (node in of_lanes and node.type.is_float)
        cost += _COSTS.get(node.op, 1) * (1 if is_own else prices.index)
    return cost


class _Inliner:
    def __init__(self) -> None:
        self.bodies: dict[Array, Stage] = {}
        self.known = Knowledge()
        self._expanded: dict[Expr, Expr] = {}
        self._instances: dict[tuple[Array, tuple[Expr, ...]], dict[Expr, Expr]] = {}
        self._serials = count()

    def _renamed(self, variable: Expr) -> Expr:
        return var(variable.symbol.name, serial=next(self._serials), phase=Phase.INLINING)

    def expand(self, expr: Expr) -> Expr:
        return rewrite(expr, self._expand_node, self._expanded)

    def _expand_node(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        body: Stage | None = self.bodies.get(node.ref.func) if node.op is Op.REF else None
        if body is None:
            return simplify_node(node, args, self.known)
        value, indices = body.assignments[node.ref.element].value, body.assignments[0].indices
        if args == indices:
            return value
        key = (body.array, args)
        if key not in self._instances:
            self._instances[key] = dict(zip(indices, args, strict=True))
            # In f[f[x]], a generator of f would end up inside a copy of itself, so one of them needs new variables.
            for inner in (n for arg in args if arg.level >= DATA_LEVEL for n in walk([arg]) if n.op is Op.REDUCTION):
                self._instances[key].update({v: self._renamed(v) for v in inner.reduction.variables})
        done = self._instances[key]

        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            if node.op is Op.REDUCTION:
                renamed = tuple(done.get(variable, variable) for variable in node.reduction.variables)
                return make(node.op, node.type, args, node.reduction._replace(variables=renamed))
            return simplify_node(node, args, self.known)

        return rewrite(value, rule, done)


def _point_variables(stage: Stage) -> list[Expr]:
    """The variables that run over many values. A thread takes all of a pixel's channels, and all of a few planes."""
    pure = stage.pure[:-1] if channels_of(stage.array) else stage.pure
    planes = [(variable, axis) for variable, axis in pure[:-2] if axis in short_axes(stage.array)]
    return [variable for variable, axis in pure if (variable, axis) not in planes] + [x.variable for x in stage.loops]


def _evaluations(user: Stage, calls: Sequence[Expr], prices: Prices) -> float:
    """How many points of the function one point of its user needs, when a thread's tile shares them."""
    if len({call.args for call in calls}) == 1 and set(calls[0].args) >= set(_point_variables(user)):
        return 1
    tile = [(variable, prices.tile) for variable in _point_variables(user)[-2:]]
    return distinct_points(calls, tile) / prod(size for _, size in tile)


def _overlap(user: Stage, calls: Sequence[Expr], prices: Prices) -> float:
    """How many times over the tiles of a window compute its terms."""
    windows = [node for node in windows_in(*user.expressions()) if not set(calls).isdisjoint(walk([node]))]

    def times(side: Side) -> float:
        points = prices.tile if side.along in _point_variables(user)[-1:] else _ROWS_OF_A_WINDOW
        return 1 + ((side.length or _USUAL_WINDOW) - 1) / points

    return max((prod(map(times, window_axes(node, user))) for node in windows), default=1)


def _density(user: Stage, calls: Sequence[Expr], sizes: TypicalSizes) -> float:
    """How many points of the function would be stored for each point of its user.

    It is 4 for a user that reads `f[2 * y, 2 * x]`, 1/4 for `f[y // 2, x // 2]`, and 1/H for `f[x]`. Reads with
    different constant indices, such as channels, are counted apart.
    """
    planes = {tuple(index if index.op is Op.CONST else None for index in call.args): call for call in reversed(calls)}
    return sum(_plane_density(user, call, sizes) for call in planes.values())


def _plane_density(user: Stage, call: Expr, sizes: TypicalSizes) -> float:
    if _is_small_table(call.ref.func):
        return 0
    if any(node.type.is_float or node.level >= DATA_LEVEL for node in walk(call.args)):
        return 1  # A gather could read anything, so take the function to be as large as its user.
    if _is_rearranged(user, call) and call.ref.func.region is not None and user.array.region is not None:
        return prod(sizes.shape(call.ref.func)) / sizes.iterations(user.all_loops())
    known, shared = Knowledge(), set(_point_variables(user)).difference(variables(*call.args))
    density = prod(_axis_density(known.poly(index)) for index in call.args)
    if shared and user.array.region is not None:
        return density / sizes.iterations(loop for loop in user.all_loops() if loop.variable in shared)
    return 0 if shared else density


def _is_rearranged(user: Stage, call: Expr) -> bool:
    """Whether one variable moves along several axes, as `k` does in `f[k // 4, k % 4]`. No axis then tells alone."""
    return any(sum(each in variables(index) for index in call.args) > 1 for each in _point_variables(user))


def _is_small_table(array: Array) -> bool:
    sizes = [unless_empty(size) for _, size in array.region or ()]
    return all(size.op is Op.CONST for size in sizes) and prod(size.integer for size in sizes) <= 1 << 16


def _axis_density(index: Poly) -> float:
    steps = [(atoms[0], abs(factor)) for atoms, factor in index.terms if atoms[0].level > LAUNCH_LEVEL]
    if len(steps) == 1:
        atom, step = steps[0]
        divisor = abs(atom.args[1].integer) if atom.op is Op.FLOORDIV and atom.args[1].op is Op.CONST else 1
        return step / (divisor or 1)
    # In a window such as `x + k`, many iterations read each point. An eighth is a guess.
    return 1 / 8 if len(steps) > len({step for _, step in steps}) else 1


def _is_better_stored(candidate: _Candidate, prices: Prices, schedule: ScheduleInputs) -> bool:
    if not schedule.target.has_threads and (_could_host_tiles(candidate) or _would_be_scalar(candidate)):
        return True
    return not _is_worth_inlining(candidate, prices, schedule.sizes)


def _is_worth_inlining(candidate: _Candidate, prices: Prices, sizes: TypicalSizes) -> bool:
    stage, uses, cost = candidate.stage, candidate.uses, candidate.cost
    most_copies = max((len({call.args for call in calls}) for calls in uses.values()), default=0)
    if candidate.nodes * most_copies > _USUAL_NODES and candidate.nodes > 12:
        return False
    reductions = outermost_reductions(stage.expressions())
    if reductions and stage.pure and not any(map(free_variables, reductions)) and _is_one_certain_use(uses):
        reductions = []  # A total of everything gets a kernel of its own wherever it stands.
    if reductions:
        return _can_inline_reductions(candidate, reductions, sizes)
    if len(uses) > 1 and row_terms(stage) and any(len(user.pure) > len(stage.pure) for user in uses):
        return False  # A user would repeat it all along the row.
    needed = sum(candidate.evaluations.values())
    density = max((_density(user, calls, sizes) for user, calls in uses.items()), default=0)
    stored_bytes = stage.array.point_bytes
    cost_if_stored = density * (cost + stored_bytes * prices.stored_byte) + _COST_OF_LOAD * needed + _COST_OF_KERNEL
    return needed * cost <= cost_if_stored


def _can_inline_reductions(candidate: _Candidate, reductions: Sequence[Expr], sizes: TypicalSizes) -> bool:
    stage, uses = candidate.stage, candidate.uses
    # A row's statistic that several results need is stored. If they share a kernel, it then stays in a register.
    if candidate.results > 1 and any(len(user.pure) > len(stage.pure) for user in uses):
        return False
    # Results that do not share a kernel would each run it.
    if min(candidate.results, len(uses)) > 1 and any(_terms(node, sizes) >= _LONG_TERMS for node in reductions):
        return False
    return len(uses) <= 3 and all(_computes_once(stage, reductions, *use) for use in uses.items())


def _could_host_tiles(candidate: _Candidate) -> bool:
    """Whether it is a stencil on several stored functions that is only summed up. A generator can have no tiles."""
    stage = candidate.stage
    stored = (call for call in stage.calls() if not call.ref.func.buffer)
    rows = {(call.ref.func, *call.args[: row_axis(call.ref.func)]) for call in stored}
    is_summed = all(len(user.pure) < len(stage.pure) and not user.nest for user in candidate.uses)
    return is_summed and len({row[0] for row in rows}) > 1 and len(rows) >= _MANY_ROWS


def _would_be_scalar(candidate: _Candidate) -> bool:
    """Whether it has maths along its own row, and weights the terms of a generator whose lanes would all share it."""
    stage = candidate.stage
    own = walk(stage.expressions(), lambda node: node.op is Op.REDUCTION)
    if not any(node.op is Op.MATH and set(stage.last.indices[-1:]) & set(variables(node)) for node in own):
        return False
    for user, calls in candidate.uses.items():
        long = [node for node in outermost_reductions(user.expressions()) if not unrolled_trips(node)]
        steps = {each for node in long if not is_row_reduction(node) for each in node.reduction.variables}
        lanes = set(_point_variables(user)[-1:])
        if lanes and any(call.args[-1] in steps and lanes.isdisjoint(variables(*call.args)) for call in calls):
            return True
    return False


def _is_one_certain_use(uses: Uses) -> bool:
    return len(uses) == 1 and all(
        not user.nest and not always_evaluated(user.expressions()).isdisjoint(calls) for user, calls in uses.items()
    )


def _terms(node: Expr, sizes: TypicalSizes) -> int:
    return sizes.iterations(reduction_loops(node))


def _computes_once(stage: Stage, reductions: Sequence[Expr], user: Stage, calls: Sequence[Expr]) -> bool:
    """Whether the user would run each reduction once for each of its values: at every point, or once a row."""
    indices, outer = stage.assignments[0].indices, [variable for variable, _ in user.pure]
    for node in reductions:
        axes = sorted(indices.index(variable) for variable in free_variables(node))
        points = {tuple(call.args[axis] for axis in axes) for call in calls}
        once_a_row = (
            (bool(axes) or len(outer) == 1)
            and is_row_reduction(node)
            and points == {tuple(_point_variables(user)[:-1])}
        )
        if user.nest or not (points == {tuple(outer)} or once_a_row):
            return False
    return True
