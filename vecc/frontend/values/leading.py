"""What can be done with a place on the leading axes. A *row* is one such place, whatever axes follow it."""

from __future__ import annotations

from vecc.frontend.values.model import LeadingIndex, NamedFunction, Typed, TypeOrigin
from vecc.ir import build
from vecc.ir.edges import moved_inside
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.wording import plural


def row_count(place: LeadingIndex) -> Typed:
    return Typed(build.product(place.sizes), TypeOrigin.INDEX)


def row_number(place: LeadingIndex) -> Typed:
    """In C order, which merging neighbouring axes keeps."""
    number = place.indices[0]
    for index, size in zip(place.indices[1:], place.sizes[1:], strict=True):
        number = build.add(build.mul(number, size), index)
    return Typed(number, TypeOrigin.INDEX)


def row_numbered(number: Expr, sizes: tuple[Expr, ...]) -> LeadingIndex:
    """The inverse of `row_number`. The clamp changes nothing, but bounds inference cannot divide by a size."""
    inner: list[Expr] = []
    for size in sizes[:0:-1]:
        inner.insert(0, build.mod(number, size))
        number = build.floordiv(number, size)
    return LeadingIndex((moved_inside("clamp", number, sizes[0]) if inner else number, *inner), sizes)


def check_indices(function: NamedFunction, is_leading: bool, count: int, name: str = "") -> None:
    """A number cannot stand for the leading axes, since there may be several or none."""
    name = name or function.name
    if function.leading and not is_leading:
        help = "write `...`, or the `r` of `for r in ...`"
        raise Error(f"`{name}` has leading axes, so its first index must stand for them", help=help)
    if is_leading and not function.leading:
        raise Error(f"`{name}` has no leading axes", help="leave that index out, or give it `...` where it is defined")
    if is_leading and count != function.rank:
        own, given = plural(function.rank - function.leading, "axis", "axes"), count - function.leading
        raise Error(f"`{name}` has {own} after `...`, but is given {plural(given, 'index', 'indices')} there")
