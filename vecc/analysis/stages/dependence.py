"""Which iterations of an update can run in any order.

Iterations depend on one another only through the array that they update. They are independent if they touch different
elements, and may be reordered if they only accumulate with an associative operation.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import binary, fold
from vecc.ir.errors import Span
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, TRUE, Expr, Op, make, rewrite, walk
from vecc.ir.interning import cache_of_nodes
from vecc.ir.pipeline import Loop
from vecc.ir.stage import RUNNING, Assignment, Stage, level_expressions
from vecc.ir.stmt import OVERWRITE

_NOWHERE = Span("", 0)
LARGEST_SMALL_COUNT = 255
ASSOCIATIVE = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)


def running_reads(*exprs: Expr) -> list[Expr]:
    """The reads that an update makes of its own array, which see what its earlier iterations stored."""
    return [node for node in walk(exprs) if node.op is Op.REF and node.ref.version == RUNNING]


def is_formula_loop(loop: Loop) -> bool:
    """Whether its bounds are known at launch: they depend neither on data nor on another loop."""
    return max(loop.start.level, loop.stop.level) <= LAUNCH_LEVEL


@cache_of_nodes
def independent_variables(stage: Stage) -> Sequence[Expr]:
    """The variables of which no value touches an element that another value stores.

    The element that is stored decides each of them, and so does every element that is read, if it may be stored at all.
    """
    found = variables_with_own_axes(stage)
    is_plain = not (stage.recurrence or stage.independent or stage.by_rows or stage.draws_tickets)
    if not is_plain or len(found) == len(stage.pure) + len(stage.loops):
        return found
    from vecc.analysis.stages.writers import Writers

    writers, known = Writers(stage), Knowledge()
    rest = [loop.variable for loop in stage.loops if loop.variable in writers.axes_of and loop.variable not in found]
    for read, around in writers.reads():
        moved = {n for n, index in enumerate(writers.indices) if known.poly(read.args[n]) != known.poly(index)}
        if any(moved & writers.axes_of[each] for each in rest) and writers.may_store(read, around):
            rest = [each for each in rest if not moved & writers.axes_of[each]]
    return [*found, *rest]


def has_ordered_loops(stage: Stage) -> bool:
    return any(loop.variable not in independent_variables(stage) for loop in stage.loops)


def variables_with_own_axes(stage: Stage) -> list[Expr]:
    """The pure variables, and each loop variable that has an axis to itself in every access to the array.

    In `f[y, k] += f[y, k - 1]`, `y` has the first axis to itself, and `k` has none.
    """
    if stage.recurrence or stage.independent:
        return [*(variable for variable, _ in stage.pure), *stage.independent]
    known, indices = Knowledge(), stage.assignments[0].indices
    reads = running_reads(*stage.expressions())
    found = [variable for variable, _ in stage.pure]
    for loop in stage.loops:
        for axis, index in enumerate(indices):
            poly = known.poly(index)
            varying = [term for term in poly.terms if term[0][0].level > LAUNCH_LEVEL]
            # With a huge factor the index could wrap, and two iterations meet.
            is_own = len(varying) == 1 and varying[0][0] == (loop.variable,) and abs(varying[0][1]) < 2**20
            if is_own and all(known.poly(read.args[axis]) == poly for read in reads):
                found.append(loop.variable)
                break
    return found


def without_spans(expr: Expr) -> Expr:
    """Reads are interned with their position in the source, so equal reads are one node only once that is gone."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is Op.READ:
            return make(node.op, node.type, args, node.site._replace(span=_NOWHERE))
        return make(node.op, node.type, args, node.ref._replace(span=_NOWHERE) if node.op is Op.REF else node.attr)

    return rewrite(expr, rule, {})


def as_accumulation(stage: Stage) -> tuple[Stage, tuple[Op, ...]] | None:
    """The stage with each value rewritten as `op(old, new)`, and each one's `op`; None if it cannot be written so.

    `old` is the element being written, and the stage must read its array in no other way. A stage that does not read it
    at all has `OVERWRITE` for each `op`.
    """
    if (
        stage.recurrence
        or stage.by_rows
        or running_reads(
            *(expr for level in stage.nest for expr in level_expressions(level)), *stage.assignments[0].indices
        )
    ):
        return None
    if not running_reads(*stage.expressions()):
        return stage, (OVERWRITE,) * len(stage.assignments)
    values = [_accumulated(each) for each in stage.assignments]
    if not all(values):
        return None
    assignments = [replace(each, value=value) for each, value in zip(stage.assignments, values, strict=True) if value]
    return replace(stage, assignments=tuple(assignments)), tuple(each.value.op for each in assignments)


def _accumulated(assignment: Assignment) -> Expr | None:
    """The value as `op(old, new)`. For example, `f[i] = a + f[i] - b` gives `f[i] + (a + -b)`."""
    value, op, terms = assignment.value, None, []
    while value.op is not Op.REF or value.ref.version != RUNNING:
        step = _as_associative_step(value)
        if step is None or op not in (None, step[0]):
            return None
        op, value, term = step
        terms.append(term)
    same_point = list(map(without_spans, value.args)) == list(map(without_spans, assignment.indices))
    if op is None or not same_point or value.ref.place != assignment.target.place:
        return None
    new = terms.pop()
    while terms:
        new = binary(op, new, terms.pop())
    return make(op, value.type, (value, new))


def _as_associative_step(value: Expr) -> tuple[Op, Expr, Expr] | None:
    """`value` as an associative operation, its operand that reads the updated array, and its operand that does not."""
    op, sides = value.op, list(value.args)
    if op is Op.SUB and not running_reads(sides[1]):
        op, sides[1] = Op.ADD, fold(Op.NEG, value.type, (sides[1],))
    elif op is Op.SELECT and (sides[1] is TRUE or sides[2] is FALSE):
        # This is `a or b`, or `a and b`. Any other read in `b` must stay behind its condition.
        op, sides = (Op.OR, [sides[0], sides[2]]) if sides[1] is TRUE else (Op.AND, sides[:2])
        if running_reads(sides[1]) and sides[1].op is not Op.REF:
            return None
    if op not in ASSOCIATIVE:
        return None
    carried, term = sorted(sides, key=lambda side: not running_reads(side))
    return (op, carried, term) if running_reads(carried) and not running_reads(term) else None


def is_small_count(combine: Op, term: Expr, known: Knowledge) -> bool:
    """Whether it is a 64-bit sum of terms so small that a block's share of it fits a word."""
    is_wide_sum = combine is Op.ADD and term.type.is_int and term.type.bits == 64
    return is_wide_sum and max(map(abs, known.range(term))) <= LARGEST_SMALL_COUNT


def is_order_free(stage: Stage) -> bool:
    """Whether every order of its iterations gives the same bits. A float sum does not, since each step rounds."""
    found = as_accumulation(stage)
    pairs = zip(stage.assignments, found[1], strict=True) if found else ()
    exact = (op in (Op.MIN, Op.MAX) or (op is not OVERWRITE and not each.value.type.is_float) for each, op in pairs)
    return found is not None and all(exact)
