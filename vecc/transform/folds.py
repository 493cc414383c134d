"""`reduce` and `topk`, from the language's terms to those of a stage's reductions."""

from __future__ import annotations

from vecc.analysis.stages.commutation import commutes
from vecc.ir.build import refold
from vecc.ir.expr import (
    LAUNCH_LEVEL,
    TRUE,
    Expr,
    Op,
    Phase,
    Role,
    make,
    rewrite,
    var,
)
from vecc.ir.folds import Combiner, Fold, parts_of, tuple_of, with_parts_taken
from vecc.ir.pipeline import StageName
from vecc.ir.stage import Reduction, Stage
from vecc.transform.rescaling import rescaled_totals, with_one_exponential
from vecc.transform.short_generators import MOST_TERMS, counted_from_zero, has_own_row, merged, written_out
from vecc.transform.topk_keys import Keys


class Folds:
    """Converts `reduce` and `topk`.

    Their results often go to several outputs. The generator then has one name in all those stages, unless a schedule
    names it, and so is one node again if they come to share a kernel.
    """

    def __init__(self) -> None:
        self._names: dict[Expr, StageName] = {}
        self._keys: dict[Expr, Keys] = {}

    def part(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        keys = self._keys.get(node.args[0])
        return keys.part(args[0], node.part, args[1]) if keys else with_parts_taken(node, args)

    def reduction(
        self, source: Expr, args: tuple[Expr, ...], name: StageName, stage: Stage, is_scheduled: bool
    ) -> Expr:
        """Or the tuple of its result, if it is short."""
        first_name = self._names.setdefault(source, name)
        node, fold = self._with_fold(source, args)
        if not is_scheduled and not has_own_row(node, stage) and (short := merged(node, fold, MOST_TERMS)):
            return short
        _, bound, steps, span, *_ = node.generator
        reduction = Reduction(Op.TUPLE, False, bound, steps, span, name if is_scheduled else first_name, fold=fold)
        whole = make(Op.REDUCTION, node.type, (TRUE, *node.args), reduction)
        return _one_loop_each(whole) if reduction.keeps_order else whole

    def _with_fold(self, source: Expr, args: tuple[Expr, ...]) -> tuple[Expr, Fold]:
        """The generator with a term that the fold takes."""
        node = source.with_args(args)
        if combiner := node.generator.combiner:
            done: dict[Expr, Expr] = {}
            combined = tuple(rewrite(each, self._inside_helper, done) for each in combiner.combined)
            combiner, term = _prepared(combiner._replace(combined=combined), args[0])
            return node.with_args((term, *args[1:])), combiner
        loop, (value, *levels) = counted_from_zero(node)
        keys = self._keys[source] = Keys(value, loop, node.generator.places)
        term = keys.term(value, loop.variable)
        return make(Op.GENERATOR, term.type, (term, *levels), node.generator._replace(steps=(1,))), keys.fold

    def _inside_helper(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        """Its generators are all written out."""
        if node.op is not Op.GENERATOR:
            return self.part(node, args) if node.op is Op.PART else refold(node, args)
        if node.generator.kind in ("reduce", "topk"):
            found = merged(*self._with_fold(node, args), most_terms=None)
        else:
            found = written_out(node.with_args(args), most_terms=None)
        assert found
        return found


def _prepared(combiner: Combiner, term: Expr) -> tuple[Combiner, Expr]:
    """The helper as the stages run it, and its term."""
    is_free, rescaled = commutes(combiner, term), rescaled_totals(combiner)
    state, given = combiner.state_of(term), dict(zip(combiner.given, term.args[combiner.width :], strict=True))
    # What is known only where there are terms, as `scale[y]` is, travels with them. So every merge has it at hand.
    carried = [name for name, value in given.items() if value.level > LAUNCH_LEVEL]
    unused = [var("unused", Role.DATA, each.type, n, Phase.SCHEDULING) for n, each in enumerate(carried)]
    values = [given.pop(each) for each in carried]
    first, second = (*combiner.first, *carried), (*combiner.second, *unused)
    prepared = Combiner(first, second, tuple(given), (*with_one_exponential(combiner), *carried), is_free, rescaled)
    return prepared, tuple_of([*state, *values, *given.values()])


def _one_loop_each(node: Expr) -> Expr:
    """A reduction that keeps its order, with a reduction of its own for each further loop.

    Threads keep the order by taking one run of a loop each, which they could not do with an inner loop alone.
    """
    reduction = node.reduction
    if len(reduction.variables) == 1:
        return node
    assert reduction.fold
    name = reduction.name._replace(func=f"{reduction.name.func}.inner")
    rest = reduction._replace(variables=reduction.variables[1:], steps=reduction.steps[1:], name=name)
    inner = _one_loop_each(make(Op.REDUCTION, node.type, (TRUE, node.args[1], *node.args[5:]), rest))
    term = reduction.fold.term_of(parts_of(inner, reduction.fold, reduction.span), node.args[1])
    outer = reduction._replace(variables=reduction.variables[:1], steps=reduction.steps[:1])
    return make(Op.REDUCTION, node.type, (TRUE, term, *node.args[2:5]), outer)
