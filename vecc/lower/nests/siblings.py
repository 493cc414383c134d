"""Siblings are reductions with the same loops and the same schedule. They run as one loop, and share reads."""

from __future__ import annotations

from vecc.analysis.stages.generators import term_space, with_standard_variables
from vecc.ir.expr import Expr
from vecc.ir.folds import Largest
from vecc.ir.stage import Loops, Split


def kind_of_loops(node: Expr, loops: Loops) -> object:
    """Equal for siblings. Only their innermost conditions may differ, since those can move into the terms."""
    if loops.producers or node.reduction.is_window or isinstance(node.reduction.fold, Largest):
        return node
    numbers = {axis: n for n, axis in enumerate(loops.roots)}
    steps = []
    for step in loops.transforms:
        axes = [numbers.setdefault(axis, len(numbers)) for axis in (step.whole, step.outer, step.inner)]
        steps.append((*axes, *((step.factor, step.tail) if isinstance(step, Split) else ())))
    leaves = [(numbers[leaf.axis], leaf.kind, leaf.steps, leaf.team) for leaf in loops.leaves]
    end = 2 + 3 * len(node.reduction.variables)
    outer_conditions = with_standard_variables(node, node.args[4 : end - 1 : 3])
    return (
        node.args[0],
        node.args[end:],
        term_space(node),
        outer_conditions,
        node.reduction.keeps_order,
        *steps,
        *leaves,
    )
