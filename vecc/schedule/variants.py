"""The variants that a kernel needs, and what each may assume.

A variant is one compilation of a kernel under assumptions about its buffers, which the launcher tests. `aligned`
assumes that rows are contiguous and start on a vector boundary, `unaligned` only that they are contiguous, and
`strided` nothing. Where the layouts of a call are known, the first two assume each buffer's own short strides, and
`unaligned` each buffer's own alignment.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import all_of, le
from vecc.ir.expr import Expr, Op, Role, variables
from vecc.ir.layout import SMALL_SIZE, aligned_rows, as_checked, channel_count, contiguous_rows
from vecc.ir.pipeline import Buffer
from vecc.ir.plan import Condition, Variant
from vecc.ir.printer import show
from vecc.ir.stage import Stage
from vecc.schedule.layouts import BufferLayouts

_SMALL_PITCH_BYTES = 2**31 - 1


def buffers_of(stages: Sequence[Stage]) -> list[Buffer]:
    refs = [ref for s in stages for ref in (*(c.ref for c in s.calls()), *(each.target for each in s.assignments))]
    return list(dict.fromkeys(ref.func.buffer for ref in refs if ref.func.buffer))


class Variants:
    """For the buffers of one kernel. In its methods, `among` is all the variants that the kernel has, in order."""

    def __init__(
        self, buffers: Sequence[Buffer], declared: Knowledge, layouts: BufferLayouts, merges: bool = False
    ) -> None:
        self.buffers, self.declared, self.target = buffers, declared, layouts.target
        self.contiguous = {buffer: self._undecided(layouts.row_conditions(buffer)) for buffer in buffers}
        self.on_boundary = {buffer: self._undecided(layouts.boundary_conditions(buffer)) for buffer in buffers}
        self.on_own_boundary = {buffer: self._undecided(layouts.own_conditions(buffer, merges)) for buffer in buffers}

    def _undecided(self, conditions: Sequence[Expr]) -> list[Expr]:
        """The conditions that the declared facts neither prove nor override, and so that only a launch can test."""
        declared = self.declared.values
        free = [each for each in conditions if not any(variable in declared for variable in variables(each))]
        return [each for each in free if simplify(each, self.declared).op is not Op.CONST]

    def needed(self, gains_from_alignment: bool) -> tuple[Variant, ...]:
        found: list[Variant] = ["aligned"]
        if any(self.on_boundary.values()) and gains_from_alignment:
            found.append("unaligned")
        refuses_some = any(self.contiguous.values()) or ("unaligned" in found and any(self.on_own_boundary.values()))
        is_fitted = any(self.contiguous[each] != self._undecided(contiguous_rows(each)) for each in self.buffers)
        return (*found, "strided") if refuses_some or is_fitted else tuple(found)

    def assumptions(self, variant: Variant, among: Sequence[Variant]) -> list[Expr]:
        """The last variant takes whatever the others refuse, so it cannot assume that sizes are small."""
        if variant in ("strided", "static"):
            return []
        found = [each for conditions in self.contiguous.values() for each in conditions]
        if "unaligned" in among:
            boundaries = self.on_boundary if variant == "aligned" else self.on_own_boundary
            found += [each for conditions in boundaries.values() for each in conditions]
        return found + self._limits() if variant != among[-1] else found

    def _limits(self) -> list[Expr]:
        """The conditions that make indices fit 32 bits.

        A flat buffer has none: one 64-bit index costs next to nothing.
        """
        found = []
        for buffer in self.buffers:
            if row_strides := buffer.strides[: -2 if channel_count(buffer.shape) else -1]:
                found += [le(size, SMALL_SIZE) for size in variables(*buffer.shape) if size.symbol.role is Role.SIZE]
            most = _SMALL_PITCH_BYTES // buffer.type.bytes
            found += [test for stride in row_strides for test in (le(-most, stride), le(stride, most))]
        return self._undecided(list(dict.fromkeys(found)))

    def conditions(self, variant: Variant, among: Sequence[Variant], wide: Collection[str]) -> tuple[Condition, ...]:
        """What to test at launch. Only the buffers in `wide` gained from being aligned."""
        assumed, found = self.assumptions(variant, among), []
        for buffer in self.buffers:
            tests = [each for each in self.contiguous[buffer] if each in assumed]
            boundary = [each for each in self.on_boundary[buffer] if each in assumed and buffer.name in wide]
            if variant == "unaligned":
                boundary = [each for each in self.on_own_boundary[buffer] if each in assumed]
            is_usual = not buffer.order and set(boundary).issubset(aligned_rows(buffer, self.target.vector_bytes))
            if boundary and is_usual and tuple(tests) == contiguous_rows(buffer):
                text = f"aligned({buffer.name}, {self.target.vector_bytes})"
                found.append(Condition(text, self._formula(tests + boundary), buffer.name, is_whole_layout=True))
            else:
                found += [Condition(show(test), self._formula([test]), buffer.name) for test in tests + boundary]
        if limits := [each for each in self._limits() if each in assumed]:
            found.append(Condition("sizes up to 2**30 and row pitches below 2 GiB", self._formula(limits)))
        return tuple(found)

    def _formula(self, tests: Sequence[Expr]) -> Expr:
        return all_of(as_checked(test, self.buffers) for test in tests)

    def knowledge(self, variant: Variant, among: Sequence[Variant]) -> Knowledge:
        return assuming(self.declared, self.assumptions(variant, among)).copy()
