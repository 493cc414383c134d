"""Helpers of `reduce` that keep totals relative to a running peak, as online softmax does, with fewer exponentials."""

from __future__ import annotations

from collections.abc import Iterator

from vecc.ir.build import eq, refold, select, sub
from vecc.ir.expr import Expr, Op, const, rewrite, substitute, variables, walk
from vecc.ir.folds import Combiner, Rescaled

_EXPONENTIALS = ("exp", "exp2")


def rescaled_totals(combiner: Combiner) -> tuple[Rescaled, ...]:
    """Each value whose result is `a * exp(a_peak - peak) + b * exp(b_peak - peak)`."""
    first, second, combined = combiner.first, combiner.second, combiner.combined
    swapped = dict(zip(first, second, strict=True))
    peaks = [
        n
        for n, node in enumerate(combined)
        if node.op in (Op.MAX, Op.MIN) and {*node.args} == {first[n], second[n]} and node.type.is_float
    ]
    return tuple(
        Rescaled(total, peak, share)
        for total, node in enumerate(combined)
        if node.op is Op.ADD and not node.type.is_narrow_float
        for peak in peaks
        for share, other in _in_either_order(node)
        if _is_share(share, first[total], first[peak], combined[peak], combiner)
        and {*substitute(share, swapped | {combined[peak]: combined[peak]}).args} == {*other.args}
        and other.op is Op.MUL
    )


def _in_either_order(node: Expr) -> Iterator[tuple[Expr, ...]]:
    yield from (node.args, node.args[::-1])


def _is_share(share: Expr, total: Expr, own_peak: Expr, peak: Expr, combiner: Combiner) -> bool:
    """Whether it is `total` times an exponential of the gap, so that two such steps make one."""
    if share.op is not Op.MUL or total not in share.args:
        return False
    factor = share.args[share.args[0] is total]
    if factor.op is not Op.MATH or factor.function not in _EXPONENTIALS:
        return False
    exponent, gaps = factor.args[0], (_gap(own_peak, peak), _gap(peak, own_peak))
    while exponent.op in (Op.MUL, Op.DIV):
        moving, fixed = exponent.args
        if exponent.op is Op.MUL and {*variables(moving)} <= {*combiner.given}:
            moving, fixed = fixed, moving
        if not {*variables(fixed)} <= {*combiner.given}:
            return False
        exponent = moving
    return exponent in gaps


def _gap(a: Expr, b: Expr) -> Expr:
    """As the language has `a - b` inside a helper's exponential."""
    return select(eq(a, b), 0, sub(a, b))


def with_one_exponential(combiner: Combiner) -> tuple[Expr, ...]:
    """Online softmax has `exp(a - m)` and `exp(b - m)`, where `m` is `a` or `b`. One of them is always `exp(0)`."""
    replacements: dict[Expr, Expr] = {}
    nodes = walk(combiner.combined)
    for chosen in (node for node in nodes if node.op in (Op.MAX, Op.MIN, Op.SELECT) and node.type.is_float):
        a, b = chosen.args[-2:]
        zero, gaps = const(0, chosen.type), [_gap(each, chosen) for each in (a, b)]
        other = sub(select(eq(a, chosen), b, a), chosen)
        for node in (each for each in nodes if each.op is Op.MATH and gaps[0] in walk(each.args)):
            if (twin := substitute(node, {gaps[0]: gaps[1]})) in nodes and gaps[1] not in walk(node.args):
                at_zero, at_other = (rewrite(node, _folded, {gaps[0]: each}) for each in (zero, other))
                replacements |= {n: select(eq(each, chosen), at_zero, at_other) for n, each in ((node, a), (twin, b))}
    return tuple(substitute(each, replacements) for each in combiner.combined)


def _folded(node: Expr, args: tuple[Expr, ...]) -> Expr:
    is_one = node.op is Op.MATH and node.function in _EXPONENTIALS and args[0].op is Op.CONST and not args[0].value
    return const(1, node.type) if is_one else refold(node, args)
