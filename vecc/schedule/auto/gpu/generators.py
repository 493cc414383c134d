"""The loops of a generator on a GPU, where no candidate names it."""

from __future__ import annotations

from math import gcd

from vecc.analysis.stages.reads import is_row_reduction, reduction_loops, unrolled_trips
from vecc.ir.expr import Expr
from vecc.ir.plan import Variant
from vecc.schedule.auto.choice import STRIDED, ChosenLoops, vector_bytes
from vecc.schedule.auto.common import RowReduction
from vecc.targets import Target


def choose_for_reduction(node: Expr, variant: Variant, target: Target) -> ChosenLoops:
    choice = ChosenLoops(node.reduction.name)
    if unrolled_trips(node):
        for loop in reduction_loops(node):
            choice.add("unroll", loop.variable)
    elif is_row_reduction(node):
        _share_rows(choice, node, variant, target)
    return choice


def _share_rows(choice: ChosenLoops, node: Expr, variant: Variant, target: Target) -> None:
    row = RowReduction.of(node)
    if variant == "strided":
        choice.reason = STRIDED
    elif row.reads:
        width, size = vector_bytes(variant, target), max(call.type.bytes for call in row.reads)
        if row.channel:
            choice.add("vectorize", row.channel.variable)
        tail = "peel" if variant == "unaligned" else "spread"
        choice.add("vectorize", row.along.variable, width // gcd(width, row.channels * size), tail=tail)
    choice.add("gpu_threads", row.along.variable, steps=8)
