"""One function of foreign PTX to its accesses, each with its blockers and remedy."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.poly import Poly, Terms
from vecc.analysis.memory.blockers import show_address
from vecc.explain.foreign.ptx.block import likely_block
from vecc.explain.foreign.ptx.buffers import Buffers, pointer_in
from vecc.explain.foreign.ptx.edges import with_edges
from vecc.explain.foreign.ptx.facts import ParameterFact
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.grouping import Lane, group, pattern_of
from vecc.explain.foreign.ptx.misalignment import Misalignment
from vecc.explain.foreign.ptx.run_causes import RunCauses
from vecc.explain.foreign.ptx.runs import Run, Scenarios, wrapping_index
from vecc.explain.foreign.ptx.scalars import Scalars
from vecc.explain.foreign.ptx.separation import Neighbourhood
from vecc.explain.foreign.ptx.sources import Sources, statement_of
from vecc.explain.foreign.ptx.steps import Spread, Steps
from vecc.explain.foreign.ptx.strides import Strides
from vecc.explain.foreign.ptx.threads import Threads
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.remainders import as_written
from vecc.explain.foreign.ptx.values.signature import (
    UNKNOWN_SHAPE,
    Declarations,
    Declared,
    Signature,
)
from vecc.explain.foreign.ptx.values.ssa import Graph, MemoryUse
from vecc.explain.report.phrases import WIDTH_LIMIT
from vecc.ir.access import Access, AddressSpace, Blocker
from vecc.ir.errors import Span
from vecc.ptx import Function, Module

GUESSED_BLOCK_NOTE = "coalescing is for the better of blocks 16 and 32 threads wide; --assume 'blockDim.x == 16' picks"
_WIDEST_BYTES = 16
"""Outside global memory, on every arch."""


class Context(Struct, frozen=True):
    """What all the functions of a file share."""

    module: Module
    sources: Sources
    limit_bytes: int
    facts: Sequence[ParameterFact] = ()
    cuda_words: bool = False
    """Whether to say `threadIdx.x` for `%tid.x`."""
    wants_remedies: bool = True
    notes_wrapping: bool = False
    """Whether to remark on each constant that is stuck inside a narrow index, even where no width is lost."""
    declarations: Declarations | None = None


class Analysis:
    def __init__(self, function: Function, declared: Sequence[Declared], context: Context) -> None:
        self._context = context
        self._graph = graph = Graph(function)
        self.signature = signature = Signature(context.module, graph, declared, context.cuda_words)
        self._known, names = signature.known, signature.names()
        conditions = []
        for fact in context.facts:
            if condition := fact.condition(names):
                conditions.append(condition)
                self._known = assuming(self._known, [condition])
            if self._known.contradictory:
                raise fact.error(f"this fact cannot hold in {function.name}, given the others and its declaration")
        self.evaluator = Evaluator(graph, signature, self._known)
        addresses = {site: self.evaluator.address(site) for site in graph.sites}
        written = {site: as_written(address, self._known) for site, address in addresses.items()}
        launched = context.declarations.block(function) if context.declarations and graph.sites else UNKNOWN_SHAPE
        self.block = likely_block(self.evaluator, launched, written)
        self.threads = Threads(self.evaluator, self.block.shape)
        self._scenarios = Scenarios(self._known, signature)
        self._buffers = Buffers(self.evaluator, context.declarations)
        self._scalars = Scalars(self.evaluator, self.threads)
        self._patterns: dict[Terms, Hashable] = {}
        lanes = [self._lane(site, addresses[site], written[site]) for site in graph.sites]
        self._steps = Steps(self.evaluator, self.threads, self.block, Strides(self.evaluator, set(self._patterns)))
        self._runs = RunCauses(self.evaluator, self.threads, self._buffers, self._scalars, lanes)
        self._around = Neighbourhood(lanes, self.evaluator)
        self._least_wrapped = {x.written.terms: x for x in sorted(lanes, key=lambda x: -abs(x.trapped))}
        self._misalignment = Misalignment(lanes, self.evaluator, conditions)
        findings = [self._finding(each) for each in group(lanes, graph.flow, _WIDEST_BYTES)]
        findings = with_edges(findings, self.evaluator, self._scenarios)
        self.findings = list(map(self._with_faults, findings))

    def notes(self) -> list[str]:
        notes = []
        if local_bytes := sum(each.bytes for each in self._graph.function.variables.values() if each.space == "local"):
            notes.append(f"each thread keeps {local_bytes} bytes in local memory, where arrays indexed at run time go")
        if any(site.operation.space == "generic" for site in self._graph.sites):
            notes.append("a generic access is one whose memory space the compiler could not tell")
        if self.block.source == "guessed" and self.block.alternative and self._graph.sites:
            notes.append(GUESSED_BLOCK_NOTE)
        if self._context.limit_bytes == _WIDEST_BYTES and any(map(_fills_two_vectors, self.findings)):
            notes.append(WIDTH_LIMIT)
        if unknown := self._graph.unknown:
            names = ", ".join(sorted({instruction.opcode for instruction in unknown}))
            notes.append(f"not analysed: {len(unknown)} other uses of memory ({names}), from line {unknown[0].line}")
        return notes

    def _lane(self, site: MemoryUse, address: Poly, written: Poly) -> Lane:
        is_inline = self._context.sources.is_inline_assembly(site.instruction)
        if written.terms not in self._patterns:
            varying = tuple(term for term in written.terms if self.threads.sources(term[0]) - {"launch"})
            self._patterns[written.terms] = self.threads.sources(written.atoms()) - {"launch"}, pattern_of(varying)
        loop, turns = self._graph.flow.loop[site.block], self.evaluator.turns
        turn_bytes = next((abs(step) for atom, step in written.linear_terms() if turns.get(atom) == loop), 0)
        pointer, statement = pointer_in(written, site), statement_of(site.instruction)
        return Lane(site, address, written, pointer, statement, is_inline, self._patterns[written.terms], turn_bytes)

    def _finding(self, lanes: list[Lane]) -> Finding:
        first, operation = lanes[0], lanes[0].site.operation
        limit_bytes = self._context.limit_bytes if operation.space == "global" else _WIDEST_BYTES
        limit_bytes = max(limit_bytes, *(lane.width for lane in lanes))
        is_fixed = operation.kind == "atomic" or operation.volatile
        is_run = not is_fixed and len(lanes) > 1 and all(lane.written.terms == first.written.terms for lane in lanes)
        run = Run(lanes, self._around, self.signature, self._scenarios, limit_bytes) if is_run else None
        (requests, step), remedy = self._spread(lanes, run), None
        if run:
            attainable, blockers, remedy = self._runs.of(run, step, self._context.wants_remedies)
        elif operation.kind == "atomic":
            attainable, blockers = first.width, [Blocker("atomic", "an atomic update stays as it is")]
        elif operation.volatile:
            attainable, blockers = first.width, [Blocker("volatile", "a volatile or ordered access stays as it is")]
        elif all(lane.site.operation.lanes > 1 or lane.width >= _WIDEST_BYTES for lane in lanes):
            attainable, blockers = first.width, []
        else:
            attainable, blockers = limit_bytes, [self._scalars.blocker(lanes, step)]
        access = Access(
            operation.kind,
            cast(AddressSpace, operation.space),
            self._buffers.name(first),
            self._context.sources.span([lane.site.instruction for lane in lanes]) or self._nearest_span(first),
            "main",
            min(lane.site.operation.element_bytes for lane in lanes),
            attainable,
            show_address(min(lanes, key=lambda lane: lane.offset).written if run else first.written),
            tuple(blockers),
        )
        base = self._known.alignment(Poly(first.written.terms), limit_bytes)
        base = max(base, run.witnessed) if run else base
        notes = self._wrap_notes(lanes, blockers)
        return Finding(self._buffers.typed(access, first), lanes, requests, base, remedy, notes, step=step)

    def _nearest_span(self, lane: Lane) -> Span | None:
        """An instruction that the compiler made of two, one from each side of a branch, has no line of its own."""
        flow, site = self._graph.flow, lane.site
        code = flow.instructions[site.block]
        at = code.index(site.instruction)
        earlier = (each for block in reversed(flow.entrances(site.block)) for each in flow.instructions[block][::-1])
        return (
            self._context.sources.span([*code[:at][::-1], *earlier, *code[at:]]) if site.instruction.location else None
        )

    def _wrap_notes(self, lanes: list[Lane], blockers: list[Blocker]) -> tuple[str, ...]:
        if not self._context.notes_wrapping or any(each.code == "index-wrap" for each in blockers):
            return ()
        for lane in lanes:
            if lane.trapped * lane.address.constant < 0:  # The two cancel only in the address as it is shown.
                return (f"{wrapping_index(lane.written, lane.address)}; the address is shown as if it did not",)
            if (plain := self._least_wrapped[lane.written.terms]).trapped != lane.trapped:
                index = wrapping_index(plain.address, lane.address)
                return (
                    f"{lane.offset - plain.offset:+} bytes could not be split from the index as an offset: {index}",
                )
        return ()

    def _spread(self, lanes: list[Lane], run: Run | None) -> Spread:
        """A function's arguments may differ from thread to thread, and only global memory has sectors."""
        lane, space = lanes[0], cast(AddressSpace, lanes[0].site.operation.space)
        symbol = self.signature.symbols.get(lane.pointer) if lane.pointer else None
        is_elsewhere = space == "local" or (space == "generic" and symbol and symbol.space != "global")
        if not self._graph.function.is_kernel or is_elsewhere or self._scalars.is_found_by_search(lane):
            return Spread(())
        return self._steps.spread(lanes, space, run.merged if run else None)

    def _with_faults(self, finding: Finding) -> Finding:
        """An access that faults is nobody's edge, and there is no sense in widening it."""
        verdict, access = self._misalignment.verdict(finding.lanes), finding.access
        if verdict.misaligned:
            return replace(finding, access=replace(access, path="main", blockers=(verdict.misaligned,)), remedy=None)
        if not verdict.requires:
            return finding
        width, facts = max(lane.width for lane in finding.lanes), " and ".join(verdict.requires)
        note = f"it faults off a multiple of {width} bytes, so this must hold: {facts}"
        return replace(finding, notes=(*finding.notes, note), requires=verdict.requires)


def _fills_two_vectors(finding: Finding) -> bool:
    """Whether a thread uses 32 neighbouring bytes of global memory, which the arch's limit alone keeps apart."""
    first, lanes = finding.lanes[0], finding.lanes
    if (finding.access.space, finding.access.attainable_bytes) != ("global", _WIDEST_BYTES) or len(lanes) < 2:
        return False
    used = {at for x in lanes if x.written.terms == first.written.terms for at in range(x.offset, x.offset + x.width)}
    return first.site.instruction.opcode != "cp" and used.issuperset(range(min(used), min(used) + 2 * _WIDEST_BYTES))
