"""The launch checks that keep each access inside its buffer or table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vecc.analysis.bounds.accesses import BoundedAccess
from vecc.analysis.bounds.conditions import When, is_negative, unproved
from vecc.analysis.bounds.formulas import formula_of, possibly, surely
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.ir import build
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, Expr
from vecc.ir.plan import Check
from vecc.ir.printer import show

CLAMP_HELP = "bound it with clamp(index, low, high)"
_GUARD_HELP = "clamp the index, guard the access with a condition, or read through clamp_edges"


class _Obligation(NamedTuple):
    margin: Poly
    """It must not be negative where the access happens."""
    access: BoundedAccess
    axis: int
    extent: Poly
    only_not_empty: bool
    """Whether the index is inside the axis as long as that is not empty."""


def access_checks(
    facts: Knowledge, accesses: Iterable[BoundedAccess], shapes: Mapping[str, Sequence[Poly]], outputs: Iterable[str]
) -> list[Check]:
    """Of the taps of a stencil, only the one that reaches furthest each way gets a check."""
    tightest: dict[object, _Obligation] = {}
    for access in accesses:
        target = access.target
        for axis, extent in enumerate([Poly((), target)] if isinstance(target, int) else shapes.get(target.name, ())):
            for each in _obligations(facts.given(access.when), access, axis, extent):
                key = (frozenset(access.when), each.margin.terms)
                if key not in tightest or each.margin.constant < tightest[key].margin.constant:
                    tightest[key] = each
    has_work = unproved(facts, [extent.shifted(-1) for name in outputs for extent in shapes[name]])
    checks = [_check(facts, each, has_work) for each in tightest.values()]
    return [check for check in checks if check.condition is not TRUE]


def _obligations(known: Knowledge, access: BoundedAccess, axis: int, extent: Poly) -> Iterator[_Obligation]:
    index, last = access.box[axis], extent.shifted(-1)
    for margin in (index.low, last.minus(index.high)):
        if known.proves(margin):
            continue
        if known.given(unproved(known, [last])).proves(margin):
            yield _Obligation(last, access, axis, extent, True)
        elif index.is_bounded:
            yield _Obligation(margin, access, axis, extent, False)
        else:
            raise Error("nothing bounds the index into {}{}".format(*_place(access, axis)), access.span, CLAMP_HELP)


def _check(facts: Knowledge, obligation: _Obligation, has_work: When) -> Check:
    """It is a compile error if the check would fail at every launch that `has_work`."""
    margin, access, axis, extent, only_not_empty = obligation
    known, index, (name, where) = facts.given(access.when), access.box[axis], _place(access, axis)
    if only_not_empty:
        message = f"{name} is {access.verb} here, but it is empty: {_axis_name(access, axis)} has extent 0"
        shown, help = tuple[Expr, ...](), None
    elif access.verb == "ranked":
        message = f"`topk` takes at most {extent.constant - 1:,} terms, but this has {{}}"
        shown, help = (formula_of(facts, index.high).expr,), None
    else:
        message = f"{name} is {access.verb} out of bounds{where}: from {{}} to {{}}, but the extent is {{}}"
        shown, help = tuple(formula_of(facts, each).expr for each in (index.low, index.high, extent)), _GUARD_HELP
    if known.proves(is_negative(margin)) and not unproved(facts.given(has_work), access.when):
        raise Error(message.format(*map(show, shown)), access.span, help)
    condition = implies(facts, access.when, surely(facts, unproved(known, [margin])))
    return Check(condition, message, shown, access.span, help)


def implies(facts: Knowledge, when: When, condition: Expr) -> Expr:
    return build.any_of([build.negate(possibly(facts, when)), condition])


def _place(access: BoundedAccess, axis: int) -> tuple[str, str]:
    if isinstance(access.target, int):
        return "the terms of `topk`" if access.verb == "ranked" else "the table", ""
    return access.target.name, f" on {_axis_name(access, axis)}"


def _axis_name(access: BoundedAccess, axis: int) -> str:
    buffer = None if isinstance(access.target, int) else access.target.buffer
    return buffer.axis_name(axis) if buffer else f"axis {axis}"
