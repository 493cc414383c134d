"""The pipeline with each plane as one row, for calls whose arrays have no gaps between their rows.

In the kernels the outer axes have one element, and the launcher passes a whole plane's length as that of a row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.stages.planes import plane_sizes
from vecc.ir.build import all_of, any_of, eq, floordiv, le, mul, product, refold
from vecc.ir.expr import ONE, TRUE, Expr, rewrite, variables
from vecc.ir.layout import SMALL_SIZE
from vecc.ir.pipeline import Buffer, Pipeline
from vecc.ir.plan import Check, Merge, Plan
from vecc.targets import Options
from vecc.transform.specialize import specialized


class Planes(Struct, frozen=True):
    sizes: tuple[Expr, ...]
    """From `plane_sizes`."""

    @staticmethod
    def of(pipeline: Pipeline, options: Options) -> Planes | None:
        """If the options ask for that, and the pipeline allows it."""
        sizes = plane_sizes(pipeline) if options.plane_length and not options.trace else ()
        return Planes(sizes) if sizes else None

    def for_rows(self, options: Options) -> Options:
        """With the typical sizes of `as_rows`."""
        *outer, row = (size.symbol.name for size in self.sizes)
        typical = {**dict(options.sizes), **dict.fromkeys(outer, 1), row: options.plane_length}
        return replace(options, sizes=tuple(typical.items()))

    def as_rows(
        self, pipeline: Pipeline, constants: Mapping[Expr, Expr], orders: Mapping[str, Sequence[int]]
    ) -> Pipeline:
        """As `specialized` gives it. Where a size is used as a number, as in a mean, it is still the call's."""
        *outer, row = self.sizes
        length = product(map(constants.__getitem__, self.sizes)) if constants.keys() >= set(self.sizes) else row
        extents = {**dict.fromkeys(outer, ONE), row: length}
        values = {row: floordiv(row, product(constants.get(size, size) for size in outer)), **constants}
        return specialized(self._without_their_facts(pipeline), values, orders, extents, row)

    def _without_their_facts(self, pipeline: Pipeline) -> Pipeline:
        """Those hold of the call's own sizes and pitches."""
        pitches = (pitch for buffer in pipeline.buffers for pitch in self._strides(buffer)[:-1])
        changed = {*self.sizes, *pitches}
        facts = (
            replace(fact, conditions=tuple(each for each in fact.conditions if changed.isdisjoint(variables(each))))
            for fact in pipeline.facts
        )
        return replace(pipeline, facts=tuple(facts))

    def are_rows(self, buffers: Sequence[Buffer]) -> Expr:
        """Whether a call's are. Each size is bounded, so that their product cannot wrap."""
        lengths = [product(self.sizes[first:]) for first in range(len(self.sizes))]
        tests = [le(2, self.sizes[-1]), *(le(1, size) for size in self.sizes[:-1])]
        tests += [le(each, SMALL_SIZE) for each in dict.fromkeys([*self.sizes, *lengths])]
        return all_of([*tests, *(test for buffer in buffers for test in self._without_gaps(buffer, lengths))])

    def _without_gaps(self, buffer: Buffer, lengths: Sequence[Expr]) -> Iterator[Expr]:
        strides = self._strides(buffer)
        for size, pitch, inside in zip(self.sizes, strides[:-1], lengths[1:], strict=False):
            yield any_of([le(size, 1), eq(pitch, mul(inside, strides[-1]))])

    def _strides(self, buffer: Buffer) -> list[Expr]:
        return [stride for size, stride in zip(buffer.shape, buffer.strides, strict=True) if size in self.sizes]

    def plan_for_call(self, plan: Plan, declared: Sequence[Check]) -> Plan:
        """In terms of the call's sizes. `plan` is in terms of the kernels', and lacks the checks of the facts."""
        merge = Merge(TRUE, ((self.sizes[-1], product(self.sizes)),))

        def of_call(formula: Expr) -> Expr:
            return rewrite(formula, refold, dict(merge.values))

        checks = (
            replace(each, condition=of_call(each.condition), shown=tuple(map(of_call, each.shown)))
            for each in plan.checks
        )
        scratch = (
            replace(
                each,
                size_bytes=of_call(each.size_bytes),
                holds=each.holds and each.holds._replace(limit=of_call(each.holds.limit)),
            )
            for each in plan.scratch
        )
        steps = (replace(step, merges=(merge, *step.merges)) for step in plan.steps)
        are_rows = Check(self.are_rows(plan.buffers), "the rows of a plane have gaps between them")
        return replace(plan, checks=(are_rows, *declared, *checks), scratch=tuple(scratch), steps=tuple(steps))
