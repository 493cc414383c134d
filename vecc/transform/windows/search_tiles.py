"""On a GPU, run a search over square windows tile by tile, with a few of its values at a time in shared memory.

    for each tile of the result:
        best = the identity
        for d in range(0, 64, 8):
            columns = the sums down the columns of the tile, for d to d + 7
            best = min(best, the sums along the rows of those)

A thread on its own would compute the columns of its neighbours again, and has too few registers to make up for that.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from vecc.analysis.stages.generators import reductions_in, term_space, with_variables
from vecc.analysis.stages.reads import calls_in, channels_of, constant_count, reduction_loops
from vecc.analysis.stages.windows import IDEMPOTENT, flattened, is_window, moved, window_axes, windows_in
from vecc.ir.build import add, any_of, binary, cast, ceildiv, le, lt, minimum, mul, ne, select, sub
from vecc.ir.copies import redirect
from vecc.ir.expr import TRUE, ZERO, Expr, Op, Phase, const, make, rewrite, substitute, var
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Directive, Loop, StageName
from vecc.ir.stage import (
    RUNNING,
    Array,
    Assignment,
    Ref,
    Region,
    Stage,
    identity,
    iteration_count,
    outermost_reductions,
)
from vecc.ir.staged import StagedProgram
from vecc.ir.types import I32, I64
from vecc.schedule.auto.choice import part_of
from vecc.schedule.auto.gpu.searches import (
    COLUMN_BYTES,
    LONGEST_SIDE,
    MOST_LANES,
    MOST_POINT_BYTES,
    ROWS,
    values_at_once,
)
from vecc.transform.windows.factors import SHORTEST_SPLIT_SIDE, certain_nodes, covers_a_box
from vecc.transform.windows.functions import Functions, has_written_tiles
from vecc.transform.windows.padding import with_padded_reads
from vecc.transform.windows.storage import as_stage_of, stored_type

_MOST_FLOAT_TERMS = 64
"""Of a float sum that may become a loop, and still keep its bound on the error."""


def with_hosts_of_tiles(program: StagedProgram, functions: Functions) -> tuple[StagedProgram, set[StageName]]:
    """The program as `tile_searches` wants it, and the stages that it is to put in tiles."""
    schedule = functions.schedule
    if not (schedule.target.has_threads and schedule.may_tile) or has_written_tiles(schedule):
        return program, set()
    hosts = {stage: host for stage in program.roots if (host := _for_tiles(stage, functions))}
    return program.map_roots(lambda stage: hosts.get(stage, stage)), {stage.name for stage in hosts}


def _for_tiles(stage: Stage, functions: Functions) -> Stage | None:
    """If its searches suit tiles: the stage with each window of windows as one with two sides."""
    searches = _searches(stage)
    is_free = stage.array.name not in functions.named and (stage.array.buffer or stage.array in functions.plain)
    if (
        not searches
        or not is_free
        or stage.nest
        or len(stage.pure) < 2
        or not stage.array.region
        or channels_of(stage.array)
    ):
        return None
    # Other stages are to make its reads, so those of its own array must name the version before it.
    old = stage.last.target.version - 1
    stage = redirect(stage, lambda call: call.ref._replace(version=old) if call.ref.version == RUNNING else call.ref)
    searches = _searches(stage)
    certain = {node for each in stage.assignments for node in certain_nodes(each.value)}
    if len(set(map(term_space, searches))) > 1 or not all(node in certain and _is_plain(node) for node in searches):
        return None
    # With the same variables, searches share the windows that they both have.
    common = _named_apart(searches[0].reduction.variables, stage)
    alike = {node: with_variables(node, common) for node in searches}
    return _with_square_windows(stage.map(lambda expr: substitute(expr, alike)), list(alike.values()), functions)


def _with_square_windows(stage: Stage, searches: Sequence[Expr], functions: Functions) -> Stage | None:
    """None unless each window of the searches can have two sides, and a point's state fits in a tile."""
    outer = outermost_reductions([node.args[1] for node in searches])
    merged = {node: each for node in outer if len((each := flattened(node, functions.known)).args) > len(node.args)}
    windows = [merged.get(node, node) for node in outer]
    state_bytes = sum(each.type.bytes for node in searches for each in _start(node))
    fits = state_bytes + max(COLUMN_BYTES, 8 * len(windows)) <= MOST_POINT_BYTES
    is_evaluated = set(outer) <= {node for each in searches for node in certain_nodes(each.args[1])}
    if not (fits and is_evaluated and all(_is_square(window, stage) for window in windows)):
        return None
    return stage.map(lambda expr: substitute(expr, merged))


def _searches(stage: Stage) -> list[Expr]:
    return [node for node in outermost_reductions(stage.expressions()) if not is_window(node) and windows_in(node)]


def _named_apart(searched: Sequence[Expr], stage: Stage) -> list[Expr]:
    """These are to be loops beside the stage's own, and directives know a loop by its name."""
    found = [variable for variable, _ in stage.pure]
    for name, _, serial, phase in (each.symbol for each in searched):
        found.append(var(unused_name(name, [each.symbol.name for each in found]), serial=serial, phase=phase))
    return found[len(stage.pure) :]


def _is_plain(search: Expr) -> bool:
    loops, inner = reduction_loops(search), reductions_in(*search.args)
    is_exact = search.reduction.combine in (Op.MIN, Op.MAX) or not search.type.is_float
    is_short = len(loops) == 1 and (constant_count(loops[0]) or _MOST_FLOAT_TERMS + 1) <= _MOST_FLOAT_TERMS
    return not search.reduction.fold and (is_exact or is_short) and covers_a_box(search) and all(map(is_window, inner))


def _is_square(window: Expr, stage: Stage) -> bool:
    """Whether it has a side along each axis, with the last outermost if they are windows of their own."""
    nodes, axes = windows_in(window), [variable for variable, _ in stage.pure[-2:]]
    sides = [side for node in nodes for side in window_axes(node, stage)]
    along = [side.along for side in sides]
    is_steady = all(side.stride == 1 and SHORTEST_SPLIT_SIDE <= (side.length or 0) <= LONGEST_SIDE for side in sides)
    return is_steady and (along == axes or (len(nodes) == 1 and along[::-1] == axes))


def _start(search: Expr) -> list[Expr]:
    """Its value before any term and, for `argmin` and `argmax`, its position."""
    position = const(0, I32 if constant_count(reduction_loops(search)[0]) else I64)
    return [identity(search.reduction.combine, search.args[1].type), *[position] * search.reduction.finds_position]


def tile_searches(program: StagedProgram, functions: Functions, hosts: Collection[StageName]) -> StagedProgram:
    """The windows of the hosts have been cut in two, so each comes after the functions that hold its columns."""
    stages: list[Stage] = []
    directives: list[Directive] = []
    for stage in program.roots:
        if stage.name not in hosts:
            stages.append(stage)
            continue
        searches = _searches(stage)
        searched = {variable for node in searches for variable in node.reduction.variables}
        read = {call.ref.func for node in windows_in(*searches) for call in calls_in(node)}
        columns = [each for each in stages if each.array in read and searched & {*dict(each.pure)}]
        at_once = values_at_once(stored_type(each.assignments[0].value, functions) for each in columns)
        pads, padded, host, region = _in_whole_patches(columns, _without_narrowing(stage, functions), at_once)
        start, update, host = _Search(host, _searches(host), region, at_once).stages()
        stages = [*(each for each in stages if each not in columns), *pads, *padded, start, update, host]
        directives.append(Directive(start.name, "compute_at", (host.name, part_of(host.pure[-1][0], "tile", host))))
        directives += [Directive(each.name, "compute_with", (pads[0].name,)) for each in pads[1:]]
        step = update.loops[-1].variable.symbol.name
        directives += [Directive(each.name, "compute_at", (update.name, step)) for each in padded]
    made = {stage.array.name for stage in stages if stage not in program.roots}
    return replace(
        program.with_roots(stages),
        must_store=program.must_store | made,
        chosen=(*program.chosen, *directives),
        left_open=program.left_open | made,
    )


def _without_narrowing(stage: Stage, functions: Functions) -> Stage:
    """Once the columns are in shared memory, nothing would show that a cast of their sum changes nothing."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        narrow = node.args[0] if node.op is Op.CAST else node
        if narrow is not node and narrow.op is Op.CAST and narrow.type.is_int and narrow.args[0].type.is_int:
            low, high = functions.range(narrow.args[0])
            if narrow.type.min <= low and high <= narrow.type.max:
                return cast(done[narrow.args[0]], node.type)
        return node.with_args(args)

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done))


def _in_whole_patches(
    columns: Sequence[Stage], host: Stage, at_once: int
) -> tuple[list[Stage], list[Stage], Stage, Region]:
    """The padded copies, the columns and the host as they read those, and the region to search.

    One thread with a partial patch would take it point by point, at every step, while its block waited. So if nothing
    is read but the copies, which have room to spare, the regions are rounded up.
    """
    *_, y, x = points = [variable for variable, _ in host.pure]
    searched, region = _searches(host)[0].reduction.variables[-1], host.array.region or ()
    multiples = {searched: at_once, y: ROWS[0], x: MOST_LANES}
    pads, (*columns, host) = with_padded_reads([*columns, host], points, {**multiples, x: 2 * MOST_LANES})
    made = {each.array for each in (*pads, *columns)}
    terms = [*(each.assignments[0].value for each in columns), *_searches(host)]
    if not made.issuperset(call.ref.func for call in calls_in(*terms)):
        return pads, columns, host, region

    def rounded(stage: Stage, region: Region, multiples: Mapping[Expr, int], extra: int) -> Region:
        sizes = [
            (start, size, multiples.get(v, 1), extra * (v is x))
            for (v, _), (start, size) in zip(stage.pure, region, strict=True)
        ]
        return tuple(
            (start, select(lt(0, size), mul(ceildiv(add(size, more), n), n), 0) if n > 1 else size)
            for start, size, n, more in sizes
        )

    arrays = {
        e.array: replace(e.array, region=rounded(e, e.array.region or (), multiples, MOST_LANES)) for e in columns
    }
    columns = [as_stage_of(arrays[each.array], each, each.assignments[0].value) for each in columns]
    host = redirect(host, lambda call: call.ref._replace(func=arrays.get(call.ref.func, call.ref.func)))
    return pads, columns, host, rounded(host, region, {x: MOST_LANES}, 0)


class _Search:
    """The searches of one stage, as one function with an update."""

    def __init__(self, host: Stage, searches: Sequence[Expr], region: Region, at_once: int) -> None:
        self._host, self._searches = host, searches
        self._point = tuple(variable for variable, _ in host.pure)
        types = tuple(each.type for node in searches for each in _start(node))
        self._best = Array(host.name.helper("best"), types, host.span, region)
        self._at_once = at_once

    def _assignments(self, version: int, values: Sequence[Expr]) -> tuple[Assignment, ...]:
        refs = (Ref(self._best, n, version, self._host.span) for n in count())
        return tuple(Assignment(ref, self._point, value) for ref, value in zip(refs, values, strict=False))

    def _states(self, version: int) -> Iterator[list[Expr]]:
        numbers = count()
        for node in self._searches:
            refs = (Ref(self._best, n, version, self._host.span) for n in numbers)
            yield [make(Op.REF, each.type, self._point, ref) for each, ref in zip(_start(node), refs, strict=False)]

    def stages(self) -> tuple[Stage, Stage, Stage]:
        """The definition, the update, and the host as it reads them."""
        name, pure, first = StageName(self._best.name), self._host.pure, self._searches[0]
        start = Stage(name, pure, (), self._assignments(1, [each for node in self._searches for each in _start(node)]))
        *outer, last = reduction_loops(first)
        step = var(part_of(last.variable, "step", self._host), phase=Phase.SCHEDULING)
        states = list(self._states(RUNNING))
        for n in range(self._at_once):
            at = add(add(last.start, mul(self._at_once, step)), n)
            is_inside = TRUE if not n or (constant_count(last) or 1) % self._at_once == 0 else lt(at, last.stop)
            for node, state in zip(self._searches, states, strict=True):
                state[:] = self._with_value(node, state, at, is_inside)
        loops = (*outer, Loop(step, ZERO, ceildiv(iteration_count(last), self._at_once)))
        update = Stage(name._replace(update=0), pure, loops, self._assignments(2, [e for each in states for e in each]))
        results = {
            node: select(lt(0, last.stop), cast(state[1], I64), -1) if state[1:] else state[0]
            for node, state in zip(self._searches, self._states(2), strict=True)
        }
        return start, update, self._host.map(lambda expr: substitute(expr, results))

    def _with_value(self, search: Expr, state: Sequence[Expr], at: Expr, is_inside: Expr) -> list[Expr]:
        """The state after one more value. Past the last, a search for an extreme can just take the last again."""
        combine, last = search.reduction.combine, reduction_loops(search)[-1]
        if combine in IDEMPOTENT and is_inside is not TRUE:
            at, is_inside = minimum(at, sub(last.stop, 1)), TRUE
        term = moved(search.args[1], {last.variable: at})
        if not search.reduction.finds_position:
            return [binary(combine, state[0], select(is_inside, term, identity(combine, term.type)))]
        best, found = state
        stays = le(best, term) if combine is Op.MIN else le(term, best)
        stays = any_of([stays, ne(best, best)]) if term.type.is_float else stays
        return [select(stays, best, term), select(stays, found, cast(at, found.type))]
