"""Copy what a search reads, with its edges filled in, so that none of its many passes over it meets a clamp."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.stages.borders import fill_borders, through_border
from vecc.analysis.stages.dependence import without_spans
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import calls_in, free_variables, reduction_loops
from vecc.analysis.stages.windows import linear_indices, moved
from vecc.ir.build import add, all_of, clamp, lt, select, sub
from vecc.ir.errors import Span
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, ZERO, Expr, Op, make, substitute, variables
from vecc.ir.pipeline import Loop, StageName
from vecc.ir.stage import Array, Assignment, Ref, Stage, as_pure
from vecc.transform.windows.factors import certain_nodes, covers_a_box


def with_padded_reads(
    stages: Sequence[Stage], points: Sequence[Expr], spare: Mapping[Expr, int]
) -> tuple[list[Stage], list[Stage]]:
    """The copies, and the stages with their reductions reading those. A copy's axes are some of `points`.

    Each variable may then go past its loop's end by its `spare` count.
    """
    copies: dict[object, Stage] = {}
    changed = []
    for stage in stages:
        nodes: dict[Expr, Expr] = {}
        for node in (n for each in stage.assignments for n in certain_nodes(each.value) if n.op is Op.REDUCTION):
            loops = {k.variable: k for k in (*stage.pure_loops(stage.array.region or ()), *reduction_loops(node))}
            reads: dict[Expr, Expr] = {}
            for read in _reads_in(node.args[1]) if covers_a_box(node) else ():
                name = stage.name.helper(f"padded{len(copies)}")
                if found := _copy_of(read, points, loops, spare, name):
                    (own,), position = found[0].assignments, found[1]
                    copy = copies.setdefault((without_spans(own.value), found[0].array.region), found[0])
                    reads[read] = make(Op.REF, read.type, position, copy.assignments[0].target)
            nodes[node] = substitute(node, reads)
        changed.append(stage.map(partial(substitute, replacements=nodes)))
    return list(copies.values()), changed


def _reads_in(term: Expr) -> list[Expr]:
    """Those that always happen, each with the choice around it that gives it a constant edge."""

    def is_edge(node: Expr) -> bool:
        return (
            node.op is Op.SELECT
            and node.args[0].level < DATA_LEVEL
            and len(calls_in(node)) == 1
            and not reductions_in(node)
        )

    return [node for node in certain_nodes(term) if (node.op is Op.REF and len(calls_in(node)) == 1) or is_edge(node)]


def _copy_of(
    read: Expr, points: Sequence[Expr], loops: Mapping[Expr, Loop], spare: Mapping[Expr, int], name: str
) -> tuple[Stage, tuple[Expr, ...]] | None:
    """The copy and where to read it, if each other variable only moves one of `points`, by one element a step."""
    known, free = Knowledge(), free_variables(read)
    point, others = tuple(each for each in points if each in free), [each for each in free if each not in points]
    indices = [known.poly(index) for index in linear_indices(read, known)]
    positions = []
    for variable in point:
        index = next((each for each in indices if each.coefficient(variable) == 1), Poly.atom(variable))
        positions.append(index.partition(lambda atoms, _: atoms[0].level > LAUNCH_LEVEL)[0])
    terms = [term for position in positions for term in position.terms]
    if sorted(atoms[0].order for atoms, _ in terms) != sorted(each.order for each in free):
        return None
    value, position = moved(read, dict.fromkeys(others, ZERO)), tuple(each.expr() for each in positions)
    is_plain = len(point) > 1 and all(len(atoms) == 1 and abs(step) == 1 for atoms, step in terms)
    if not is_plain or moved(value, dict(zip(point, position, strict=True))) is not moved(read, {}):
        return None
    read_at, span = dict(zip(point, positions, strict=True)), calls_in(read)[0].ref.span
    return _copying_stage(value, read_at, loops, spare, name, span), position


def _copying_stage(
    value: Expr,
    read_at: Mapping[Expr, Poly],
    loops: Mapping[Expr, Loop],
    spare: Mapping[Expr, int],
    name: str,
    span: Span,
) -> Stage:
    """It stores `value` wherever the loops read it. `read_at` has the position on each of its variables' axes."""
    point, positions = tuple(read_at), read_at.values()
    is_needed = all_of(lt(loop.start, loop.stop) for loop in loops.values())
    longer = {v: Loop(v, loop.start, add(loop.stop, spare.get(v, 0))) for v, loop in loops.items()}
    ends, widest = ([(_end(each, own, -1), _end(each, own, 1)) for each in positions] for own in (loops, longer))
    region = tuple((low, select(is_needed, moved(add(sub(high, low), 1), {}), 0)) for low, high in widest)
    # Bounds checks cover only what is read, so the spare points repeat the last of that.
    clamps = {v: clamp(v, *own) for v, own, wide in zip(point, ends, widest, strict=True) if own != wide}
    value = moved(value, {v: clamped for v, clamped in clamps.items() if not _stays_inside(value, v)})
    target = Ref(Array(name, (value.type,), span, region), 0, 1, span)
    return Stage(StageName(name), as_pure(point), (), (Assignment(target, point, value),))


def _stays_inside(read: Expr, variable: Expr) -> bool:
    """Whether the read's own edges keep it in its array, at any value of the variable."""
    (call,), known = calls_in(read), Knowledge()
    borders = fill_borders(read) or [through_border(index)[1] for index in call.args]
    for index, border, (start, size) in zip(call.args, borders, call.ref.func.region or (), strict=False):
        limits = [known.poly(each) for each in border[1:] if each] if border else []
        if variable in variables(index) and limits != [known.poly(start), known.poly(add(start, size)).shifted(-1)]:
            return False
    return call.ref.func.region is not None


def _end(position: Poly, loops: Mapping[Expr, Loop], direction: int) -> Expr:
    steps = position.linear_terms()
    return moved(
        position.expr(), {v: sub(loops[v].stop, 1) if step == direction else loops[v].start for v, step in steps}
    )
