"""The blockers of a run, in terms of what its author can change."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from vecc.analysis.index.poly import Poly
from vecc.explain.foreign.ptx.buffers import Buffers
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.runs import Demand, Remedy, Run, declaration_edit, joined
from vecc.explain.foreign.ptx.scalars import Scalars
from vecc.explain.foreign.ptx.threads import Threads
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.report.model import ThreadStep
from vecc.ir.access import Blocker, Edit
from vecc.ir.expr import Expr, Role

_WIDEST_BYTES = 16


class RunCauses:
    def __init__(
        self, evaluator: Evaluator, threads: Threads, buffers: Buffers, scalars: Scalars, lanes: Sequence[Lane]
    ) -> None:
        self._signature, self._known = evaluator.signature, evaluator.known
        self._has_facts = evaluator.known is not evaluator.signature.known
        self._threads, self._buffers, self._scalars = threads, buffers, scalars
        self._widest = {(x.pointer, x.site.operation.kind): x.width for x in sorted(lanes, key=lambda x: x.width)}

    def of(self, run: Run, step: ThreadStep | None, wants_remedy: bool) -> tuple[int, list[Blocker], Remedy | None]:
        """The attainable width in bytes, the blockers, and the least that would remove them."""
        lanes, widest = run.lanes, max(lane.width for lane in run.lanes)
        if run.merged and run.fewest >= run.count:
            return widest, [], None
        if run.fewest >= run.count:
            limits = self._why_no_fewer(run, step)
            is_alone = any(each.code in ("not-vectorized", "not-contiguous") for each in limits)
            return run.limit_bytes if is_alone else max(widest, run.attainable_bytes), limits, None
        blockers = _with_data_once([self._reworded(each, lanes[0]) for each in run.blockers()])
        if through_reference := self._through_reference(run, blockers):
            return run.attainable_bytes, [through_reference], run.as_one_value(through_reference)
        if not blockers:
            known = "the facts allow" if self._has_facts else "nothing rules out"
            message = f"{known} {run.attainable_bytes} bytes at a time, but the compiler did not merge them"
            cure = f"access the elements as one value of {run.attainable_bytes} bytes"
            test = ", where a run-time test shows that the facts hold" if self._has_facts else ""
            blockers = [Blocker("backend", message, edit=Edit(cure + test))]
        demands = [self._demands(each) for each in blockers]
        remedy = run.remedy(dict.fromkeys(d for each in demands for d in each)) if wants_remedy else None
        arguments = self._signature.arguments
        facts = [tuple(arguments[v].multiple(factor) for v, factor in each if v in arguments) for each in demands]
        return run.attainable_bytes, [replace(b, assume=f) for b, f in zip(blockers, facts, strict=True)], remedy

    def _through_reference(self, run: Run, blockers: list[Blocker]) -> Blocker | None:
        """nvcc uses a structure's alignment where it copies one whole, but may lose it on the way to a field."""
        first, element = run.lanes[0], self._buffers.element(run.lanes[0])
        if not element or not (pack := element.pack) or not any(x.code == "base-alignment" for x in blockers):
            return None
        size, kind = min(pack.alignment_bytes, run.limit_bytes), first.site.operation.kind
        steps = (
            coefficient for monomial, coefficient in run.base.terms if self._threads.sources(monomial) != {"launch"}
        )
        if run.attainable_bytes != size or run.fewest * size != len(run.offsets) * run.element_bytes:
            return None
        if run.offsets[0] % size or any(each % size for each in steps) or self._widest[first.pointer, kind] >= size:
            return None
        if any(each.code in ("masked", "backend") for each in blockers):
            return None
        message = f"it is used field by field, and nvcc then forgets that {pack.name} is aligned to {size} bytes"
        cure = (
            f"copy the whole {pack.name} to a local variable first, and read its fields from that"
            if kind == "load"
            else f"fill a local {pack.name} first, and assign it whole"
        )
        return Blocker("backend", message, edit=Edit(cure))

    def _why_no_fewer(self, run: Run, step: ThreadStep | None) -> list[Blocker]:
        lanes, first = run.lanes, run.lanes[0]
        offsets = sorted(lane.offset for lane in lanes)
        if all(lane.site.operation.lanes == 1 and lane.width == first.width < _WIDEST_BYTES for lane in lanes):
            has_neighbours = any(b - a == first.width for a, b in pairwise(offsets))
            if not has_neighbours or self._threads.are_adjacent(first.written, first.width):
                return [self._scalars.blocker(lanes, step)]
        if min(lane.width for lane in lanes) >= min(run.attainable_bytes, _WIDEST_BYTES) > run.element_bytes:
            return []
        used = sum(lane.width for lane in lanes)
        whole = 1 << (used - 1).bit_length()
        is_dense = run.offsets[-1] + run.element_bytes - offsets[0] == used
        steps = Poly(tuple(term for term in run.base.terms if term[0][0].level > 1))
        if is_dense and used < whole <= run.limit_bytes and self._known.alignment(steps, whole).modulus == whole:
            return [
                Blocker("padding", f"one {whole}-byte instruction would touch {whole - used} bytes past these {used}")
            ]
        return run.limits()

    def _reworded(self, blocker: Blocker, lane: Lane) -> Blocker:
        """A loaded pointer is still a base, and a variable's alignment is its declaration's to give."""
        pointer = lane.pointer
        if pointer is None or blocker.culprit is not pointer:
            return blocker
        if pointer.symbol.role is Role.DATA:
            return Blocker(
                "base-alignment", f"the pointer {pointer.symbol.name} is read from memory, so may be unaligned"
            )
        demands = [demand for demand in self._demands(blocker) if demand[0] in self._signature.symbols]
        return replace(blocker, edit=joined(map(declaration_edit, demands)))

    def _demands(self, blocker: Blocker) -> list[Demand]:
        """Those of its facts that are about an argument or a declared variable, and so can be made true."""
        return [(fact.subject, fact.of) for fact in blocker.multiples if self._can_be_promised(fact.subject)]

    def _can_be_promised(self, subject: Expr) -> bool:
        symbol = self._signature.symbols.get(subject)
        return symbol.space != "local" if symbol else subject in self._signature.arguments


def _with_data_once(blockers: list[Blocker]) -> list[Blocker]:
    """Where data moves an address off the boundary, what else moves it by less than a vector makes no difference."""
    plainest = min((x for x in blockers if x.code == "data-dependent"), key=lambda x: len(x.message), default=None)
    return [x for x in blockers if not plainest or x is plainest or x.code not in ("data-dependent", "offset")]
