"""How the reductions of one stage stand to one another."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.analysis.stages.dependence import without_spans
from vecc.analysis.stages.reads import calls_in, free_variables, reduction_loops
from vecc.ir.expr import DATA_LEVEL, Expr, Op, Phase, make, rewrite, substitute, var, walk

MOST_SIBLINGS = 8
"""The most reductions that share their loops, since each takes registers."""


def reductions_in(*exprs: Expr) -> list[Expr]:
    """At any depth, inner ones first."""
    return [node for node in walk(exprs, lambda node: node.level < DATA_LEVEL) if node.op is Op.REDUCTION]


def shared_reductions(exprs: Sequence[Expr]) -> list[Expr]:
    """Those that can run before all of `exprs`, even if they are inside another reduction."""
    nodes = reductions_in(*exprs)
    bound = {variable for node in nodes for variable in node.reduction.variables}
    return [node for node in nodes if node.reduction.is_shared and bound.isdisjoint(free_variables(node))]


def generations(nodes: Sequence[Expr]) -> list[list[Expr]]:
    """The reductions in groups, each of which needs the results of earlier groups alone."""
    wanted, depths = set(nodes), dict[Expr, int]()
    for node in walk(nodes, lambda node: node.level < DATA_LEVEL):
        depths[node] = max((depths.get(arg, 0) for arg in node.args), default=0) + (node in wanted)
    numbers = sorted({depths[node] for node in nodes})
    return [[node for node in nodes if depths[node] == number] for number in numbers]


def with_variables(node: Expr, variables: Sequence[Expr]) -> Expr:
    """The same reduction, over these variables."""
    args = substitute(node, dict(zip(node.reduction.variables, variables, strict=True))).args
    return make(node.op, node.type, args, node.reduction._replace(variables=tuple(variables)))


def with_new_variables(expr: Expr) -> Expr:
    """With other variables for each reduction in it, so that it can stand inside the originals."""
    old = dict.fromkeys(each for node in reductions_in(expr) for each in node.reduction.variables)
    first = max((each.symbol.serial for each in old), default=0) + 1
    new = {each: var(each.symbol.name, serial=first + n, phase=Phase.SCHEDULING) for n, each in enumerate(old)}

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is not Op.REDUCTION:
            return node.with_args(args)
        variables = tuple(new[each] for each in node.reduction.variables)
        return make(node.op, node.type, args, node.reduction._replace(variables=variables))

    return rewrite(expr, rule, dict(new))


def with_standard_variables(node: Expr, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """Parts of a reduction, in a form that does not depend on the names and places that the source gave them."""
    standard = {each: var("term", serial=n, phase=Phase.SCHEDULING) for n, each in enumerate(node.reduction.variables)}
    return tuple(without_spans(substitute(expr, standard)) for expr in exprs)


def are_siblings(a: Expr, b: Expr) -> bool:
    """Whether they have the same results' variables and the same loops, and read an array in common."""
    arrays = [{call.ref.func for call in calls_in(node)} for node in (a, b)]
    is_alike = term_space(a) == term_space(b) and set(free_variables(a)) == set(free_variables(b))
    return is_alike and not arrays[0].isdisjoint(arrays[1])


def term_space(node: Expr) -> tuple[object, ...]:
    """Equal for reductions whose loops have the same bounds."""
    bounds = [bound for loop in reduction_loops(node) for bound in (loop.start, loop.stop)]
    return node.reduction.steps, with_standard_variables(node, bounds)
