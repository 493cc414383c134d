"""Why instructions that have no neighbour to merge with move one element each."""

from __future__ import annotations

import re
from itertools import pairwise

from msgspec.structs import replace

from vecc.analysis.index.poly import Terms
from vecc.analysis.memory.blockers import diagnose_scattered
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.threads import Threads
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.report.model import ThreadStep
from vecc.ir.access import Blocker, Edit
from vecc.ir.expr import Expr, variables
from vecc.ptx.graphs import loop_body

_WIDEST_BYTES = 16
_REGISTER = re.compile(r"%[a-z]+\d")
_CHANGING_DISTANCE = "the distance between a thread's elements is worked out at run time"
"""For one that only a register's name would describe."""


class Scalars:
    def __init__(self, evaluator: Evaluator, threads: Threads) -> None:
        self._evaluator, self._threads = evaluator, threads
        self._in_kernel = evaluator.graph.function.is_kernel
        self._bodies: dict[int, set[int]] = {}
        self._searched: dict[tuple[Terms, int], bool] = {}

    def blocker(self, lanes: list[Lane], step: ThreadStep | None) -> Blocker:
        first, threads = lanes[0], self._threads
        alone = Blocker("not-vectorized", f"a thread handles one {first.width}-byte element at a time")
        if from_data := self._from_data(first):
            return from_data
        if self._in_kernel and threads.are_adjacent(first.written, first.width):
            return alone
        is_private = first.site.operation.space == "local"
        if self._in_kernel and not is_private and all(threads.is_uniform(each.written) for each in lanes):
            return Blocker("uniform", "every thread of a warp uses the same address")
        if step and step.certainty == "may-be-one":
            stride = f"its stride comes from {' and '.join(step.run_time)} at run time, and may be one element"
            return replace(alone, message=f"{alone.message}; {stride}")
        if len(lanes) == 1 and first.turn_bytes == first.width and not is_private:
            return _rolled_loop(first, step)
        if len(lanes) == 1:
            return replace(alone, message=alone.message + (self._not_followed(first) or _apart(step, first)))
        return _not_contiguous(lanes)

    def is_found_by_search(self, lane: Lane) -> bool:
        """Whether its index counted the turns of an earlier loop, which each thread's own data ended."""
        if (key := (lane.written.terms, lane.site.block)) not in self._searched:
            unknowns = self._evaluator.unknowns
            loops = {unknowns[each].loop for each in variables(*lane.written.atoms()) if each in unknowns}
            self._searched[key] = any(loop and self._is_after_a_search(lane.site.block, loop) for loop in loops)
        return self._searched[key]

    def _is_after_a_search(self, block: int, header: int) -> bool:
        graph = self._evaluator.graph
        if header not in self._bodies:
            self._bodies[header] = set(loop_body(header, graph.flow.predecessors))
        if block in (body := self._bodies[header]):
            return False
        exits = (x for x in body if x in graph.branches and not body.issuperset(graph.flow.successors[x]))
        return "loaded" in self._threads.sources([self._evaluator.condition(graph.branches[x]) for x in exits])

    def _first_from(self, source: str, lane: Lane) -> Expr | None:
        atoms = [atom for atom in lane.written.atoms() if source in self._threads.sources([atom])]
        return next((each for each in variables(*atoms) if source in self._threads.sources([each])), None)

    def _from_data(self, lane: Lane) -> Blocker | None:
        """Arithmetic that is not followed is no data, unless something that a thread loads flows into it."""
        if variable := self._first_from("loaded", lane):
            is_named = self._evaluator.unknowns[variable].cause == "loaded" and variable.symbol.name[0] != "%"
            what = f"{variable.symbol.name}, which each thread loads" if is_named else "data that each thread loads"
            return Blocker("data-dependent", f"the address depends on {what}")
        if self.is_found_by_search(lane):
            return Blocker("data-dependent", "the address depends on where each thread's data ended a loop")
        return None

    def _not_followed(self, lane: Lane) -> str:
        """Why there is no coalescing figure."""
        if variable := self._first_from("opaque", lane):
            through = self._evaluator.unknowns[variable].mnemonic or "a loop"
            return f"; its index goes through {through}, which is not followed"
        return ""


def _not_contiguous(lanes: list[Lane]) -> Blocker:
    first = lanes[0]
    if any(lane.written.terms != first.written.terms for lane in lanes):
        scattered = diagnose_scattered([lane.written for lane in lanes])
        return replace(scattered, message=_CHANGING_DISTANCE) if _REGISTER.search(scattered.message) else scattered
    gap = min(b - a for a, b in pairwise(sorted(lane.offset for lane in lanes)))
    stride = f", a stride of {gap // first.width}" if gap % first.width == 0 else ""
    return Blocker("not-contiguous", f"a thread's elements are {gap} bytes apart{stride}")


def _apart(step: ThreadStep | None, lane: Lane) -> str:
    if step is None or not step.terms or (step.bytes is not None and abs(step.bytes) <= lane.width):
        return ""
    return f", and {step.terms} puts threads {'a row' if step.bytes is None else f'{abs(step.bytes)} bytes'} apart"


def _rolled_loop(lane: Lane, step: ThreadStep | None) -> Blocker:
    own_bytes = min(_WIDEST_BYTES, max(2 * lane.width, abs(step.bytes))) if step and step.bytes else _WIDEST_BYTES
    message = f"each turn of its loop takes the next {lane.width}-byte element, and the loop is not unrolled"
    cure = (
        f"unroll the loop, so that one access can take up to {own_bytes // lane.width} neighbouring elements, "
        "where a run-time test shows that the first is aligned"
    )
    return Blocker("not-vectorized", message, edit=Edit(cure))
