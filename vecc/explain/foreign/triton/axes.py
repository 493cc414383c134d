"""What Triton can prove of a tensor of addresses or a mask, which is what decides the width of a load or a store.

The three terms are Triton's own. Along one axis of `[16, 17, 18, 19, 40, 41, 42, 43]`, the *contiguity* is 4: it is
made of runs of 4 consecutive values. The *divisibility* is 8: each run starts on a multiple of 8. The *constancy*, the
length of its runs of equal values, is 1. All are powers of two.

The rules prove no more than Triton's do, since the question is why Triton did not go wide, and not whether it could.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from math import gcd, prod
from typing import NamedTuple

from vecc.explain.foreign.triton.ttir import SCALAR, Shape, Transfer, TtirValue

HINT = 16
"""The only divisibility that Triton looks for in a launch's integers and pointers."""
_OF_ZERO = 1 << 62
_MOST_ROUNDS = 64
_CONSTANT = re.compile(r"\s*(?:\{[^}]*\}\s*)?(?:dense<)?(-?\d{1,20})>?\s*:")
_RANGE_START = re.compile(r"start = (-?\d{1,10})")
_CASTS = frozenset(
    (
        *("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast", "arith.bitcast"),
        *("tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"),
    )
)


class Axis(NamedTuple):
    contiguity: int = 1
    divisibility: int = 1
    """For a pointer, in bytes."""
    constancy: int = 1

    @property
    def of_each(self) -> int:
        """What every element is a multiple of, and not only the first of a run."""
        return self.divisibility if self.contiguity == 1 else 1


class Known(NamedTuple):
    shape: Shape
    axes: tuple[Axis, ...]
    constant: int | None = None

    @classmethod
    def nothing(cls, shape: Shape) -> Known:
        return cls(shape, (Axis(),) * len(shape))


class Supposed(NamedTuple):
    """How the kernel is imagined to differ from what it is."""

    multiples: Collection[TtirValue] = ()
    """Values that are multiples of `HINT`."""
    unscaled: tuple[TtirValue, int] | None = None
    """A product, and the position of a factor that is 1."""


def constant_of(value: TtirValue) -> int | None:
    found = _CONSTANT.match(value.text) if value.op == "arith.constant" else None
    return int(found[1]) if found else None


def ancestors(roots: Iterable[TtirValue]) -> list[TtirValue]:
    """The roots and what they are made from, in the IR's order."""
    seen, waiting = set[TtirValue](), list(roots)
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            waiting += value.operands if is_followed(value) else ()
    return sorted(seen, key=lambda each: each.order)


def is_followed(value: TtirValue) -> bool:
    return value.op in _RULES or value.op in _ELEMENTWISE or value.op in _CASTS or value.op in ("merge", "tt.load")


def evaluate(values: Sequence[TtirValue], supposed: Supposed) -> dict[TtirValue, Known]:
    """A loop's values start as what enters it, and lose whatever a turn does not keep."""
    known: dict[TtirValue, Known] = {}
    has_merges = any(each.op == "merge" for each in values)
    for _ in range(_MOST_ROUNDS if has_merges else 1):
        before = dict(known)
        for value in values:
            if result := _result(value, known, supposed):
                known[value] = _hinted(value, result, supposed)
        if known == before:
            break
    return known


def longest_run(transfer: Transfer, known: dict[TtirValue, Known]) -> tuple[int, int]:
    """The greatest contiguity of its addresses, and the last axis that has it."""
    axes = _shaped(known.get(transfer.pointer), transfer.shape).axes
    return max((each.contiguity, axis) for axis, each in enumerate(axes))


def lanes_of(transfer: Transfer, known: dict[TtirValue, Known]) -> int:
    """How many elements one instruction may move, for all that the addresses and the mask say."""
    contiguity, axis = longest_run(transfer, known)
    divisibility = _shaped(known.get(transfer.pointer), transfer.shape).axes[axis].divisibility
    lanes = min(contiguity, max(1, divisibility // transfer.element_bytes))
    return (
        min(lanes, _shaped(known.get(transfer.mask), transfer.shape).axes[axis].constancy) if transfer.mask else lanes
    )


def _result(value: TtirValue, known: dict[TtirValue, Known], supposed: Supposed) -> Known | None:
    """None until the operands are known."""
    if not is_followed(value):
        return Known.nothing(value.shape)
    operands = [known[each] for each in value.operands if each in known]
    if value.op == "merge":
        return _joined([*operands, *filter(None, [known.get(value)])]) if operands else None
    return _from_operands(value, operands, supposed) if len(operands) == len(value.operands) else None


def _from_operands(value: TtirValue, operands: list[Known], supposed: Supposed) -> Known:
    if value.op in _ELEMENTWISE and len(operands) == 2:
        a, b = (_shaped(each, value.shape) for each in operands)
        if supposed.unscaled and supposed.unscaled[0] is value:
            return (b, a)[supposed.unscaled[1]]
        return _elementwise(value, a, b)
    if value.op in _RULES and (operands or value.op in ("arith.constant", "tt.make_range")):
        return _RULES[value.op](value, *operands)
    if value.op == "tt.load" and operands:
        runs = zip(*(_shaped(each, value.shape).axes for each in operands[:2]), strict=True)
        return Known(value.shape, tuple(Axis(constancy=gcd(*(x.constancy for x in axes))) for axes in runs))
    return _shaped(operands[0] if value.op in _CASTS and operands else None, value.shape)


def _hinted(value: TtirValue, known: Known, supposed: Supposed) -> Known:
    axes = known.axes
    for kind, numbers in value.hints().items():
        if len(numbers) in (1, len(axes)):
            axes = tuple(x._replace(**{kind: n}) for x, n in zip(axes, numbers * len(axes), strict=False))
    if value in supposed.multiples:
        return Known(known.shape, tuple(x._replace(divisibility=max(HINT, x.divisibility)) for x in axes))
    return known._replace(axes=axes)


def _shaped(known: Known | None, shape: Shape) -> Known:
    return known if known and known.shape == shape else Known.nothing(shape)


def _joined(parts: Sequence[Known]) -> Known:
    parts = [_shaped(each, parts[0].shape) for each in parts]
    columns = zip(*(each.axes for each in parts), strict=True)
    axes = tuple(Axis(*(gcd(*numbers) for numbers in zip(*column, strict=True))) for column in columns)
    return Known(parts[0].shape, axes, parts[0].constant if len({each.constant for each in parts}) == 1 else None)


def _power_in(number: int) -> int:
    return number & -number or _OF_ZERO


def _uniform(shape: Shape, divisibility: int, constant: int | None) -> Known:
    return Known(shape, tuple(Axis(1, divisibility, size) for size in shape), constant)


def _constant(value: TtirValue, *_: Known) -> Known:
    number = constant_of(value)
    return _uniform(value.shape, 1 if number is None else _power_in(number), number)


def _range(value: TtirValue, *_: Known) -> Known:
    start = _RANGE_START.search(value.text)
    return Known(value.shape, tuple(Axis(size, _power_in(int(start[1])) if start else 1) for size in value.shape))


def _splat(value: TtirValue, scalar: Known, *_: Known) -> Known:
    return _uniform(value.shape, scalar.axes[0].divisibility, scalar.constant)


def _reshaped(value: TtirValue, source: Known, *_: Known) -> Known:
    """Axes of size 1 come and go freely. Otherwise only the last axis keeps what it had, as far as it is whole."""
    other = Axis(divisibility=gcd(*(each.of_each for each in source.axes)))
    kept = [(size, axis) for size, axis in zip(source.shape, source.axes, strict=True) if size > 1]
    if [size for size, _ in kept] == [size for size in value.shape if size > 1]:
        axes = (axis for _, axis in kept)
        return Known(value.shape, tuple(next(axes) if size > 1 else other for size in value.shape), source.constant)
    size, (contiguity, divisibility, constancy) = value.shape[-1], source.axes[-1]
    last = Axis(gcd(contiguity, size), gcd(divisibility, size * (contiguity > size)), gcd(constancy, size))
    return Known(value.shape, (*(other for _ in value.shape[1:]), last), source.constant)


def _broadcast(value: TtirValue, source: Known, *_: Known) -> Known:
    if len(source.shape) != len(value.shape):
        return Known.nothing(value.shape)
    sizes = zip(source.axes, source.shape, value.shape, strict=True)
    return Known(value.shape, tuple(x if old > 1 else Axis(1, x.divisibility, new) for x, old, new in sizes))


def _transposed(value: TtirValue, source: Known, *_: Known) -> Known:
    order = [int(x) for found in re.findall(r"array<i32: ([\d, ]{1,99})>", value.text) for x in found.split(",")]
    if sorted(order) != list(range(len(source.shape))) or len(order) != len(value.shape):
        return Known.nothing(value.shape)
    return Known(value.shape, tuple(source.axes[axis] for axis in order), source.constant)


def _counter(_: TtirValue, *bounds: Known) -> Known:
    return _uniform(SCALAR, gcd(*(each.axes[0].divisibility for each in bounds)), None)


def _selected(value: TtirValue, condition: Known, *choices: Known) -> Known:
    either = _joined([_shaped(each, value.shape) for each in choices or [condition]])
    if prod(condition.shape) == 1:
        return either
    axes = []
    for (contiguity, divisibility, constancy), test in zip(
        either.axes, _shaped(condition, value.shape).axes, strict=True
    ):
        run = gcd(contiguity, test.constancy)
        axes.append(
            Axis(run, divisibility if run == contiguity else gcd(divisibility, run), gcd(constancy, test.constancy))
        )
    return Known(value.shape, tuple(axes), either.constant)


_RULES: dict[str, Callable[..., Known]] = {
    "arith.constant": _constant,
    "tt.make_range": _range,
    "tt.splat": _splat,
    "tt.expand_dims": _reshaped,
    "tt.reshape": _reshaped,
    "tt.broadcast": _broadcast,
    "tt.trans": _transposed,
    "counter": _counter,
    "arith.select": _selected,
}


class _Operands(NamedTuple):
    """Of an operation on two tensors, along one axis."""

    value: TtirValue
    a: Axis
    b: Axis
    size: int
    b_constant: int | None

    @property
    def constancy(self) -> int:
        return gcd(self.a.constancy, self.b.constancy)

    @property
    def whole_runs(self) -> int:
        """The length of `a`'s runs that no multiple of `b` cuts: 4, for `8*k + arange(8)` and `b = 12`."""
        is_run = self.a.contiguity == self.size and self.b.constancy == self.size
        return gcd(self.a.contiguity, self.a.divisibility, self.b.divisibility) if is_run else 1


def _elementwise(value: TtirValue, a: Known, b: Known) -> Known:
    if value.op == "arith.muli" and 1 in (a.constant, b.constant):
        return a if b.constant == 1 else b
    rule, triples = _ELEMENTWISE[value.op], zip(a.axes, b.axes, value.shape, strict=True)
    return Known(value.shape, tuple(rule(_Operands(value, x, y, size, b.constant)) for x, y, size in triples))


def _sum(x: _Operands) -> Axis:
    scale = (x.value.op == "tt.addptr" and x.value.pointee_bytes) or 1
    contiguity = gcd(x.a.contiguity, x.b.constancy)
    if x.value.op != "arith.subi":
        contiguity = max(contiguity, gcd(x.a.constancy, x.b.contiguity))
    # Where a run is cut into shorter ones, those start inside it.
    cut = scale * contiguity * (contiguity < max(x.a.contiguity, x.b.contiguity))
    return Axis(contiguity, gcd(x.a.divisibility, scale * x.b.divisibility, cut), x.constancy)


def _product(x: _Operands) -> Axis:
    return Axis(1, min(_OF_ZERO, x.a.of_each * x.b.of_each), x.constancy)


def _quotient(x: _Operands) -> Axis:
    divisor = abs(x.b_constant or 0)
    is_exact = divisor.bit_count() == 1 and x.a.of_each >= divisor
    return Axis(1, x.a.of_each // divisor if is_exact else 1, max(x.constancy, x.whole_runs))


def _remainder(x: _Operands) -> Axis:
    return Axis(x.whole_runs, gcd(x.a.divisibility, x.b.divisibility) if x.b.constancy == x.size else 1, x.constancy)


def _comparison(x: _Operands) -> Axis:
    """`i < n` is the same throughout each run that `n` cannot fall inside. `i <= n` changes one place later."""
    relation = x.value.text.lstrip()[1:3]
    rising, bound = (x.a, x.b) if relation in ("lt", "ge") else (x.b, x.a)
    run = gcd(rising.contiguity, rising.divisibility, bound.divisibility, bound.constancy)
    return Axis(constancy=max(x.constancy, run if relation in ("lt", "ge", "gt", "le") else 1))


def _shifted(x: _Operands) -> Axis:
    places = x.b_constant if x.b_constant is not None and 0 <= x.b_constant < 64 else None
    if x.value.op == "arith.shli":
        return Axis(1, min(_OF_ZERO, x.a.of_each << (places or 0)), x.constancy)
    return Axis(1, 1 if places is None else max(1, x.a.of_each >> places), x.constancy)


def _extreme(x: _Operands) -> Axis:
    contiguity = gcd(x.a.contiguity, x.b.contiguity)
    cut = contiguity * (contiguity < max(x.a.contiguity, x.b.contiguity))
    return Axis(contiguity, gcd(x.a.divisibility, x.b.divisibility, cut), x.constancy)


_ELEMENTWISE: dict[str, Callable[[_Operands], Axis]] = {
    **dict.fromkeys(("arith.addi", "arith.subi", "tt.addptr"), _sum),
    "arith.muli": _product,
    **dict.fromkeys(("arith.divsi", "arith.divui"), _quotient),
    **dict.fromkeys(("arith.remsi", "arith.remui"), _remainder),
    "arith.cmpi": _comparison,
    **dict.fromkeys(("arith.andi", "arith.ori", "arith.xori"), lambda x: Axis(constancy=x.constancy)),
    **dict.fromkeys(("arith.shli", "arith.shrsi", "arith.shrui"), _shifted),
    **dict.fromkeys(("arith.minsi", "arith.maxsi", "arith.minui", "arith.maxui"), _extreme),
}
