"""The sizes that stand for a class of calls. `vecc compile` needs them too, and need not import NumPy for that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from msgspec.structs import replace

from vecc.ir.arithmetic import Scalar
from vecc.ir.expr import Expr
from vecc.ir.layout import SMALL_SIZE
from vecc.ir.plan import ExtentSetter
from vecc.targets import Options, Target

_SHORT_ROW = 256


def options_for_sizes(options: Options, extents: Sequence[ExtentSetter], values: Mapping[Expr, Scalar]) -> Options:
    """Each up to the next power of two, and the small ones exactly. `values` may lack some."""
    exact = exact_sizes(extents, values) if options.specialize else {}
    rounded = {
        each.variable: rounded_up(each.variable, values[each.variable]) for each in extents if each.variable in values
    }
    return replace(options, sizes=by_name(rounded | exact), constants=by_name(exact))


def plane_length(sizes: Sequence[Expr], values: Mapping[Expr, Scalar], target: Target, has_flat_reads: bool) -> int:
    """For `Options.plane_length`, if the planes with these sizes have no gaps. 0 if their rows do well as they are."""
    if not sizes or not values.keys() >= set(sizes):
        return 0
    row, length = int(values[sizes[-1]]), prod(int(values[each]) for each in sizes)
    is_odd = row % target.vector_bytes and target.alignment_rule != "none"
    if has_flat_reads:
        return rounded_up(sizes[-1], length) if 1 < row <= length <= SMALL_SIZE else 0
    return rounded_up(sizes[-1], length) if 1 < row < length <= SMALL_SIZE and (row <= _SHORT_ROW or is_odd) else 0


def exact_sizes(extents: Sequence[ExtentSetter], values: Mapping[Expr, Scalar]) -> dict[Expr, Scalar]:
    return {
        each.variable: values[each.variable] for each in extents if 1 <= values.get(each.variable, 0) <= each.most_exact
    }


def rounded_up(variable: Expr, value: int, least: int = 1) -> int:
    """A negative scalar, such as the start of a window, keeps its sign."""
    power = 1 << (max(abs(value), least) - 1).bit_length()
    return -power if value < 0 else min(power, variable.type.max)


def by_name(values: Mapping[Expr, Scalar]) -> tuple[tuple[str, int], ...]:
    return tuple((variable.symbol.name, int(value)) for variable, value in values.items())
