"""What is known of each buffer's layout before a launch: from the declared facts, and from a call's own arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod

from msgspec.structs import replace

from vecc.analysis.index.facts import knowledge_of
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.reads import calls_in
from vecc.ir.build import eq
from vecc.ir.expr import FALSE, TRUE, Expr, Op, variables, walk
from vecc.ir.layout import aligned_rows, channel_count, contiguous_rows
from vecc.ir.pipeline import Buffer, Fact
from vecc.ir.plan import Merge, Variant
from vecc.ir.stage import Fuse, Nest
from vecc.schedule.auto.choice import USUAL_VECTOR_BYTES
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.merges import is_bound_on
from vecc.targets import CallLayout, Options

_NOTICEABLE_SHARE = 1 / 8
"""Of the largest buffer's bytes. The alignment of a smaller one does not decide how stages are grouped."""
_SHORT_ROW_BYTES = 64
"""Vectors run across rows this short, so it does not matter where each starts."""


class BufferLayouts:
    def __init__(self, buffers: Sequence[Buffer], facts: Sequence[Fact], options: Options) -> None:
        self.target, self._buffers, self._facts = options.target, buffers, facts
        given = {each.buffer: each for each in options.layouts}
        self._of_call: dict[Buffer, CallLayout] = {
            buffer: given[buffer.name]
            for buffer in buffers
            if buffer.name in given and len(given[buffer.name].steps) == len(contiguous_rows(buffer))
        }
        self.declared = knowledge_of(facts, buffers)

    def row_conditions(self, buffer: Buffer) -> tuple[Expr, ...]:
        """On the strides within a row, for each variant but `strided`."""
        if (layout := self._of_call.get(buffer)) is None:
            return contiguous_rows(buffer)
        strides = zip(reversed(buffer.strides), reversed(layout.steps), strict=False)
        return tuple(eq(stride, step) for stride, step in strides if step is not None)

    def boundary_conditions(self, buffer: Buffer) -> tuple[Expr, ...]:
        """For the `aligned` variant."""
        layout = self._of_call.get(buffer)
        if self.target.alignment_rule == "none" or (layout and None in layout.steps):
            return ()
        return aligned_rows(buffer, self.target.vector_bytes, layout.lead_bytes if layout else 0)

    def own_conditions(self, buffer: Buffer, merges: bool) -> tuple[Expr, ...]:
        """For the `unaligned` variant, so that one misaligned buffer does not make the others narrow."""
        layout = self._of_call.get(buffer)
        if layout is None or not self.boundary_conditions(buffer) or (layout.needs_merging and not merges):
            return ()
        return aligned_rows(buffer, layout.align_bytes, layout.lead_bytes)

    def variant_of(self, buffer: Buffer, variant: Variant) -> Variant:
        """The variant that describes this one buffer, in a kernel of that variant."""
        layout = self._of_call.get(buffer)
        if variant in ("strided", "static"):
            return variant
        if layout and layout.has_gaps and not _can_read_over_gaps(buffer, layout):
            return "strided"
        if buffer in self._declared_misaligned:
            return "unaligned"
        return "aligned" if layout and layout.align_bytes >= USUAL_VECTOR_BYTES else variant

    def keeps_rows_in_step(self, buffer: Buffer) -> bool:
        """Whether its rows are known to be all equally far from a boundary."""
        layout = self._of_call.get(buffer)
        if layout is None or layout.rows_differ:
            return False
        return layout.align_bytes > buffer.type.bytes or len(layout.order) == len(layout.steps)

    def narrow_boundaries(self) -> dict[str, int]:
        """For the buffers whose short rows all start on a boundary of 4 or 8 bytes, that number."""
        return {buffer.name: layout.align_bytes for buffer, layout in self._of_call.items() if layout.rows_differ}

    def typical_variant(self, sizes: TypicalSizes) -> Variant:
        if not self._of_call:
            return "aligned"
        sizes_bytes = {each: each.type.bytes * prod(map(sizes.value, each.shape)) for each in self._of_call}
        large = [each for each in sizes_bytes if sizes_bytes[each] >= _NOTICEABLE_SHARE * max(sizes_bytes.values())]
        is_aligned = all(self._of_call[each].align_bytes >= USUAL_VECTOR_BYTES for each in large)
        return "aligned" if is_aligned else "unaligned"

    @cached_property
    def _declared_misaligned(self) -> set[Buffer]:
        """Such as a dense buffer of a constant odd width."""
        return {
            buffer
            for buffer in (self._buffers if self._facts else ())
            if any(simplify(each, self.declared) is FALSE for each in self.boundary_conditions(buffer))
            and not self._has_short_rows(buffer)
        }

    def _has_short_rows(self, buffer: Buffer) -> bool:
        row = buffer.shape[-2 if channel_count(buffer.shape) else -1 :]
        return prod(self.declared.range(each)[1] for each in row) * buffer.type.bytes < _SHORT_ROW_BYTES

    def knowledge_for(self, nests: Sequence[Nest], merges: Sequence[Merge]) -> Knowledge:
        """The declared facts, less those that would hurt.

        After `dense(a)` a row's stride is `W`, and no longer something that a variant can ask to be aligned. That is
        only worth it where vectors run from one row into the next.
        """
        if not self._facts:
            return self.declared
        tests = [test for buffer in self._buffers for test in self.boundary_conditions(buffer)[1:]]
        open_tests = [test for test in tests if simplify(test, self.declared) not in (TRUE, FALSE)]
        crosses_rows = any(_runs_across_rows(each) for nest in nests for each in nest.with_producers())
        pitches = set() if crosses_rows else set(variables(*open_tests)).intersection(self.declared.values)
        merged = {variable for merge in merges for variable, _ in merge.values}

        def is_kept(condition: Expr) -> bool:
            return pitches.isdisjoint(condition.args) if condition.op is Op.EQ else not is_bound_on(condition, merged)

        facts = [replace(fact, conditions=tuple(filter(is_kept, fact.conditions))) for fact in self._facts]
        return knowledge_of(facts, self._buffers)


def _can_read_over_gaps(buffer: Buffer, layout: CallLayout) -> bool:
    """As with three channels out of four. Where most of a row is gaps, it is not worth it."""
    is_half_full = all(
        step is not None and abs(step) <= 2 * (channel_count(buffer.shape) or 1) for step in layout.steps
    )
    return buffer.direction == "In" and is_half_full


def _runs_across_rows(nest: Nest) -> bool:
    """By a fused loop, or by indices such as `a[i // W, i % W]`."""
    stage = nest.stage
    constant = {loop.variable.symbol.name for loop in stage.pure_loops(stage.array.region or ()) if not loop.stop.level}
    for loops in (nest.loops, *nest.reductions.values()):
        inner = (step.inner for step in loops.transforms if isinstance(step, Fuse))
        if any(axis in loops.roots and axis.name not in constant for axis in inner):
            return True
    indices = [call.args for call in calls_in(*stage.expressions())] + [each.indices for each in stage.assignments]
    return any(
        _divisions(point[:n], Op.FLOORDIV) & _divisions(point[n:], Op.MOD)
        for point in indices
        for n in range(1, len(point))
    )


def _divisions(indices: Sequence[Expr], op: Op) -> set[tuple[Expr, ...]]:
    """The operands of each division by a size. A remainder alone, as at a mirrored edge, stays in its row."""
    return {node.args for node in walk(indices) if node.op is op and node.args[1].level}
