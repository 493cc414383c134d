"""How wide a stage's lanes are. Integers are computed in the narrowest type that their ranges allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.expr import BY_LOW_BITS, DATA_LEVEL, Expr, Op, walk
from vecc.ir.interning import cache_of_nodes
from vecc.ir.stage import Stage
from vecc.ir.types import BOOL, F32, Type


def lane_bytes(stage: Stage) -> Mapping[tuple[Op, Type], float]:
    """For each operation on data and each type that it has in the source, the mean over the stage."""
    return _mean_bytes(tuple(stage.expressions()))


def usual_bytes(stage: Stage) -> int:
    """The narrowest lane that the stage has much arithmetic in, or else that it stores."""
    counts = Counter(_bytes_of_each(tuple(stage.expressions())).values())
    common = [size for size, count in counts.items() if 3 * count >= counts.total()]
    return min(common or [each.value.type.bytes for each in stage.assignments])


@cache_of_nodes
def _mean_bytes(roots: tuple[Expr, ...]) -> Mapping[tuple[Op, Type], float]:
    sizes: dict[tuple[Op, Type], list[int]] = {}
    for node, size in _bytes_of_each(roots).items():
        is_reduction = node.op is Op.REDUCTION
        sizes.setdefault((node.reduction.combine if is_reduction else node.op, node.type), []).append(size)
    return {key: sum(each) / len(each) for key, each in sizes.items()}


@cache_of_nodes
def _bytes_of_each(roots: tuple[Expr, ...]) -> Mapping[Expr, int]:
    known, found = Knowledge(), {}
    nodes = walk(roots, lambda node: node.level < DATA_LEVEL)
    wanted = {root: root.type.bytes for root in roots}
    for node in reversed(nodes):
        own = min(wanted[node], _holding(node, known))
        is_int_cast = node.op is Op.CAST and node.type.is_int and node.args[0].type.is_int
        passes_low_bits = node.type.is_int and (is_int_cast or node.op in (*BY_LOW_BITS, Op.SELECT, Op.SHL))
        for arg in node.args:
            wanted[arg] = max(wanted.get(arg, 0), own if passes_low_bits else arg.type.bytes)
        if node.args and node.op not in (Op.REF, Op.LIKELY) and not is_int_cast:
            operands = () if passes_low_bits or node.op is Op.REDUCTION else node.args
            found[node] = max([own, *(_holding(arg, known) for arg in operands)])
    return found


def _holding(node: Expr, known: Knowledge) -> int:
    if node.type.is_float or node.type is BOOL:
        return max(node.type.bytes, F32.bytes * node.type.is_float)
    low, high = known.range(node)
    bits = max(high, ~low, 0).bit_length() + (low < 0)
    return next((size for size in (1, 2, 4) if bits <= 8 * size), node.type.bytes)
