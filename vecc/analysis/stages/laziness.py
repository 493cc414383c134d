"""Which parts of an expression may be evaluated early, ahead of the conditions around them.

The bounds checks cover only the reads that happen. So a read may leave its condition only if it happens anyway, or if
it can be shown to stay inside its array.
"""

from __future__ import annotations

from collections.abc import Iterable

from vecc.analysis.index.assume import assuming, within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import le
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, TRUE, Expr, Op, const, walk
from vecc.ir.pipeline import Loop
from vecc.ir.stage import level_expressions, reduction_levels, region_tests, span_of

_MOST_SCOPES = 64
"""The conditions and loops that one proof may enter."""


def always_evaluated(roots: Iterable[Expr]) -> set[Expr]:
    """The nodes that are under no condition, and inside no reduction."""
    found, waiting = set[Expr](), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.args[: 1 if _has_scopes(node) else None]
    return found


def reads_stay_inside(root: Expr, known: Knowledge) -> bool:
    """Whether each read that the expression makes was shown to be inside its array."""
    scopes, entered = [(root, known)], 0
    while scopes and entered < _MOST_SCOPES:
        (expr, known), entered = scopes.pop(), entered + 1
        for node in always_evaluated([expr]):
            if node.op is Op.REF and not is_in_bounds(node, known):
                return False
            if node.level >= DATA_LEVEL and _has_scopes(node):
                scopes += [each for each in _scopes_of(node, known) if each[0].level >= DATA_LEVEL]
    return not scopes


def _has_scopes(node: Expr) -> bool:
    return node.op in (Op.SELECT, Op.TABLE, Op.REDUCTION)


def is_in_bounds(call: Expr, known: Knowledge) -> bool:
    region = call.ref.func.region
    return region is not None and all(_holds(test, known) for test in region_tests(call.args, region))


def _holds(test: Expr, known: Knowledge) -> bool:
    """`simplify` does not compare what depends on data, such as `min(a[k], N - 1) < N`."""
    if (test := simplify(test, known)).op not in (Op.LT, Op.LE):
        return test is TRUE
    low, high = map(known.poly, test.args)
    return known.fits(low) and known.fits(high) and known.proves(high.minus(low).shifted(-(test.op is Op.LT)))


def _scopes_of(node: Expr, known: Knowledge) -> list[tuple[Expr, Knowledge]]:
    """The operands that are not always evaluated, each with what is known where it is."""
    if node.op is Op.TABLE:
        return [(entry, known) for entry in node.args[1:]]
    if node.op is Op.SELECT:
        return [(side, assuming(known, node.args[:1], holds=n == 0)) for n, side in enumerate(node.args[1:])]
    found = []
    for level in reduction_levels(node):
        if isinstance(level, Loop):
            found += [(level.start, known), (level.stop, known)]
            known = _inside_loop(level, known)
        else:
            found += [(expr, known) for expr in level_expressions(level)]
            known = assuming(known, level_expressions(level))
    return [*found, (node.args[1], known)]


def _inside_loop(loop: Loop, known: Knowledge) -> Knowledge:
    start, stop = span_of(loop)
    if stop.level >= DATA_LEVEL:
        # The prover cannot bound a variable by data, so `min(n[y], W)` gives way to `W`.
        formulas = (node for node in walk([stop]) if node.level <= LAUNCH_LEVEL and node.type is stop.type)
        stop = next((each for each in formulas if _holds(le(stop, each), known)), const(known.range(stop)[1]))
    return within(known, loop.variable, start, stop)
