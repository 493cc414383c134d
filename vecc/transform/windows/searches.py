"""A search over windows, such as the disparity whose block differs least: `argmin(cost[d, y, x] for d in range(64))`.

`cost` has 64 values for each point of the result, and should never be stored whole. A GPU computes it in the thread
that searches, and a CPU in its tiles. If the costs are small integers, each is put above its position in one key, and
the search is then a plain `min`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import calls_in, constant_count, reduction_loops
from vecc.analysis.stages.windows import is_window, own_axes, windows_in
from vecc.ir.build import add, binary, cast, lt, mul, select, sub
from vecc.ir.expr import TRUE, Expr, Op, make, rewrite, walk
from vecc.ir.stage import Array, Stage
from vecc.ir.staged import StagedProgram
from vecc.ir.types import I32, I64
from vecc.transform.inlining import inline_functions
from vecc.transform.windows.functions import Functions


def rewrite_searches(program: StagedProgram, functions: Functions) -> StagedProgram:
    nodes = [node for stage in program.roots for node in reductions_in(*stage.expressions()) if not is_window(node)]
    volumes = {node: _volumes(node, functions) for node in nodes}
    searches = {node for node in nodes if windows_in(node, *_values(volumes[node], functions))}
    if not searches:
        return program

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        return (node in searches and _by_key(node, args, functions)) or node.with_args(args)

    done: dict[Expr, Expr] = {}
    stages = [stage.map(lambda expr: rewrite(expr, rule, done)) for stage in program.roots]
    inlined = _volumes_to_inline(searches, volumes, stages, functions)
    decided = {stage.array: stage.array in inlined and stage.array.name not in functions.named for stage in stages}
    return program.with_roots(inline_functions(stages, decided, functions.schedule)[0])


def _volumes_to_inline(
    searches: Collection[Expr], volumes: Mapping[Expr, set[Array]], stages: Sequence[Stage], functions: Functions
) -> set[Array]:
    if functions.schedule.target.has_threads:
        return {array for node in searches if _fit_in_a_thread(volumes[node], functions) for array in volumes[node]}
    inlined = {array for node in searches for array in _read_once(node, stages) if array in volumes[node]}
    inlined |= {each for node in searches for each in volumes[node] if not windows_in(*_values([each], functions))}
    return inlined


def _read_once(search: Expr, stages: Sequence[Stage]) -> list[Array]:
    """The arrays of which it takes one point for each value, and that nothing else reads."""
    reads = Counter(call.ref.func for stage in stages for call in stage.calls())
    direct = walk([search], is_window)
    return [node.ref.func for node in direct if node.op is Op.REF and reads[node.ref.func] == 1]


def _values(arrays: Collection[Array], functions: Functions) -> list[Expr]:
    return [functions.plain[array].assignments[0].value for array in arrays]


def _volumes(search: Expr, functions: Functions) -> set[Array]:
    """The functions under it that have an axis for its variable alone."""
    found: set[Array] = set()
    waiting = [(search.args[1], set(search.reduction.variables))]
    while waiting:
        value, searched = waiting.pop()
        for call in calls_in(value):
            axes = own_axes(call, searched)
            if axes and call.ref.func in functions.plain and call.ref.func not in found:
                found.add(call.ref.func)
                (own,) = functions.plain[call.ref.func].assignments
                waiting.append((own.value, {own.indices[n] for n in axes}))
    return found


def _fit_in_a_thread(volumes: Collection[Array], functions: Functions) -> bool:
    """Whether they are windows over an image for each value searched, with at most two sides, all of known length."""
    values = _values(volumes, functions)
    nodes = reductions_in(*values)
    counts = [constant_count(loop) for node in nodes for loop in reduction_loops(node)]
    is_free = all(array.name not in functions.named for array in volumes)
    return is_free and all(map(is_window, nodes)) and all(counts) and _sides(volumes, functions) <= 2


def _sides(volumes: Collection[Array], functions: Functions) -> int:
    """The most loops of windows that would be inside one another."""
    depths: dict[Array, int] = {}
    for array in (each for each in functions.plain if each in volumes):
        (value,) = _values([array], functions)
        own = max((len(node.reduction.variables) for node in windows_in(value)), default=0)
        depths[array] = own + max((depths.get(call.ref.func, 0) for call in calls_in(value)), default=0)
    return max(depths.values(), default=0)


def _by_key(search: Expr, args: tuple[Expr, ...], functions: Functions) -> Expr | None:
    """The least key has the first extreme."""
    reduction, (_, cost, _, count, condition, *_) = search.reduction, args
    if not reduction.finds_position or not cost.type.is_int or condition is not TRUE:
        return None
    (low, high), most = functions.range(search.args[1]), max(functions.known.range(count)[1], 1)
    scale = 1 << (most - 1).bit_length()
    type = next((each for each in (I32, I64) if (high - low + 1) * scale <= each.max), None)
    if type is None:
        return None
    distance = sub(cast(cost, type), low) if reduction.combine is Op.MIN else sub(high, cast(cost, type))
    key = add(mul(distance, scale), cast(reduction.variables[0], type))
    least = make(
        Op.REDUCTION, type, (args[0], key, *args[2:]), reduction._replace(combine=Op.MIN, finds_position=False)
    )
    return binary(Op.OR, cast(binary(Op.AND, least, scale - 1), I64), select(lt(0, count), 0, -1))
