"""One function of foreign PTX to its accesses, each with its blockers and remedy."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.poly import Poly, Terms
from vecc.analysis.memory.blockers import diagnose_scattered, show_address
from vecc.explain.foreign.ptx.block import likely_block
from vecc.explain.foreign.ptx.edges import with_edges
from vecc.explain.foreign.ptx.facts import Fact
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.grouping import Lane, group
from vecc.explain.foreign.ptx.misalignment import Misalignment
from vecc.explain.foreign.ptx.runs import Demand, Remedy, Run, Scenarios, declaration_edit, joined, wrapping_index
from vecc.explain.foreign.ptx.separation import Neighbourhood
from vecc.explain.foreign.ptx.sources import Sources, statement_of
from vecc.explain.foreign.ptx.steps import Spread, Steps
from vecc.explain.foreign.ptx.threads import Threads
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.integers import as_written
from vecc.explain.foreign.ptx.values.signature import (
    UNKNOWN_SHAPE,
    Declarations,
    Declared,
    Element,
    Signature,
    is_pointer,
)
from vecc.explain.foreign.ptx.values.ssa import Graph, Site
from vecc.ir.access import Access, AddressSpace, Blocker
from vecc.ir.expr import Expr, Op, Role, variables
from vecc.ptx import Function, Module

GUESSED_BLOCK_NOTE = "coalescing is for the better of blocks 16 and 32 threads wide; --assume 'blockDim.x == 16' picks"
_WIDEST_BYTES = 16
"""Outside global memory, on every arch."""


class Context(Struct, frozen=True):
    """What all the functions of a file share."""

    module: Module
    sources: Sources
    limit_bytes: int
    facts: Sequence[Fact] = ()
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
        self._scenarios = Scenarios(self._known)
        self._elements: dict[Expr, Element | None] = {}
        self._searched: dict[tuple[Terms, int], Expr | None] = {}
        lanes = [self._lane(site, addresses[site], written[site]) for site in graph.sites]
        self._steps = Steps(self.evaluator, self.threads, self.block, lanes)
        self._around = Neighbourhood(lanes, self.evaluator)
        self._least_wrapped = {x.written.terms: x for x in sorted(lanes, key=lambda x: -abs(x.trapped))}
        self._misalignment = Misalignment(lanes, self.evaluator, conditions)
        findings = with_edges([self._finding(each) for each in group(lanes, graph.flow, _WIDEST_BYTES)], self.evaluator)
        self.findings = list(map(self._with_faults, findings))

    def notes(self) -> list[str]:
        notes = []
        if local_bytes := sum(each.bytes for each in self._graph.function.variables.values() if each.space == "local"):
            notes.append(f"each thread keeps {local_bytes} bytes in local memory, where arrays indexed at run time go")
        if any(site.operation.space == "generic" for site in self._graph.sites):
            notes.append("a generic access is one whose memory space the compiler could not tell")
        if self.block.source == "guessed" and self.block.alternative and self._graph.sites:
            notes.append(GUESSED_BLOCK_NOTE)
        if unknown := self._graph.unknown:
            names = ", ".join(sorted({instruction.opcode for instruction in unknown}))
            notes.append(f"not analysed: {len(unknown)} other uses of memory ({names}), from line {unknown[0].line}")
        return notes

    def _lane(self, site: Site, address: Poly, written: Poly) -> Lane:
        is_inline = self._context.sources.is_inline_assembly(site.instruction)
        varies_with = self.threads.sources(written.atoms()) - {"launch"}
        statement = statement_of(site.instruction)
        return Lane(site, address, written, self._pointer(site, written), statement, is_inline, varies_with)

    def _pointer(self, site: Site, address: Poly) -> Expr | None:
        alone = [monomial[0] for monomial, factor in address.terms if factor == 1 and len(monomial) == 1]
        loaded = (
            atom
            for atom in alone
            if atom.op is Op.VAR and site.base.root and atom.symbol.serial == site.base.root.order
        )
        return next(filter(is_pointer, alone), None) or next(loaded, None)

    def _buffer(self, lane: Lane) -> str:
        pointers = [lane.pointer] if lane.pointer else list(filter(is_pointer, variables(*lane.written.atoms())))
        arguments = self.signature.arguments
        names = sorted({arguments[each].buffer if each in arguments else each.symbol.name for each in pointers})
        base = lane.site.operation.address.base
        return " or ".join(names) or (base.name.partition("#")[0] if base else "an absolute address")

    def _element(self, pointer: Expr | None) -> Element | None:
        if pointer is None:
            return None
        if pointer not in self._elements:
            declarations, symbol = self._context.declarations, self.signature.symbols.get(pointer)
            if declarations and symbol:
                self._elements[pointer] = declarations.variable(symbol.name.partition("#")[0], self._graph.function)
            else:
                origin = self.signature.arguments.get(pointer) or self.evaluator.unknowns.get(pointer)
                self._elements[pointer] = origin.element if origin else None
        return self._elements[pointer]

    def _finding(self, lanes: list[Lane]) -> Finding:
        first, operation = lanes[0], lanes[0].site.operation
        limit_bytes = self._context.limit_bytes if operation.space == "global" else _WIDEST_BYTES
        limit_bytes = max(limit_bytes, *(lane.width for lane in lanes))
        run, remedy = None, None
        if operation.kind == "atomic":
            attainable, blockers = first.width, [Blocker("atomic", "an atomic update stays as it is")]
        elif operation.volatile:
            attainable, blockers = first.width, [Blocker("volatile", "a volatile or ordered access stays as it is")]
        elif len(lanes) == 1 and (operation.lanes > 1 or first.width >= _WIDEST_BYTES):
            attainable, blockers = first.width, []
        elif len(lanes) == 1 or any(lane.written.terms != first.written.terms for lane in lanes):
            attainable, blockers = limit_bytes, [self._why_scalar(lanes)]
        else:
            run = Run(lanes, self._around, self.signature, self._scenarios, limit_bytes)
            attainable, blockers, remedy = self._diagnose(run)
        access = Access(
            operation.kind,
            cast(AddressSpace, operation.space),
            self._buffer(first),
            self._context.sources.span([lane.site.instruction for lane in lanes]),
            "main",
            min(lane.site.operation.element_bytes for lane in lanes),
            attainable,
            show_address(min(lanes, key=lambda lane: lane.offset).written if run else first.written),
            tuple(blockers),
        )
        if held := self._element(first.pointer):
            access = replace(
                access,
                element_type=held.name,
                scalar_type=held.scalar,
                declared_bytes=held.size_bytes,
                shape=held.shape,
            )
        base = run.alignment(self._known) if run else self._known.alignment(Poly(first.written.terms), limit_bytes)
        requests, step = self._spread(lanes)
        notes = self._wrap_notes(lanes, blockers)
        return Finding(access, lanes, requests, base, remedy, notes, step=step)

    def _wrap_notes(self, lanes: list[Lane], blockers: list[Blocker]) -> tuple[str, ...]:
        if not self._context.notes_wrapping or any(each.code == "index-wrap" for each in blockers):
            return ()
        for lane in lanes:
            if (plain := self._least_wrapped[lane.written.terms]).trapped != lane.trapped:
                index = wrapping_index(plain.address, lane.address)
                return (
                    f"{lane.offset - plain.offset:+} bytes could not be split from the index as an offset: {index}",
                )
        return ()

    def _spread(self, lanes: list[Lane]) -> Spread:
        """A function's arguments may differ from thread to thread, and only global memory has sectors."""
        lane, space = lanes[0], cast(AddressSpace, lanes[0].site.operation.space)
        symbol = self.signature.symbols.get(lane.pointer) if lane.pointer else None
        is_elsewhere = space == "local" or (space == "generic" and symbol and symbol.space != "global")
        if not self._graph.function.is_kernel or is_elsewhere or self._found_by_search(lane):
            return Spread(())
        return self._steps.spread(lanes, space)

    def _found_by_search(self, lane: Lane) -> Expr | None:
        """An index that counted the turns of an earlier loop, which each thread's own data ended."""
        if (key := (lane.written.terms, lane.site.block)) not in self._searched:
            unknowns, is_after = self.evaluator.unknowns, self.evaluator.origins.is_ended_by_data
            loops = ((each, unknowns[each].loop) for each in variables(*lane.written.atoms()) if each in unknowns)
            self._searched[key] = next((x for x, loop in loops if loop and is_after(loop, lane.site.block)), None)
        return self._searched[key]

    def _why_scalar(self, lanes: list[Lane]) -> Blocker:
        """For instructions that have no neighbour."""
        first, threads = lanes[0], self.threads
        in_kernel = self._graph.function.is_kernel
        alone = Blocker("not-vectorized", f"a thread handles one {first.width}-byte element at a time")
        if from_data := self._from_data(first):
            return from_data
        if in_kernel and threads.are_adjacent(first.written, first.width):
            return alone
        if in_kernel and first.site.operation.space != "local" and all(threads.is_uniform(x.written) for x in lanes):
            return Blocker("uniform", "every thread of a warp uses the same address")
        if (step := self._spread(lanes).step) and step.certainty == "may-be-one":
            return alone
        if any(lane.written.terms != first.written.terms for lane in lanes):
            return diagnose_scattered([lane.written for lane in lanes])
        if len(lanes) == 1:
            return replace(alone, message=alone.message + self._not_followed(first))
        gap = min(b - a for a, b in pairwise(sorted(lane.offset for lane in lanes)))
        stride = f", a stride of {gap // first.width}" if gap % first.width == 0 else ""
        return Blocker("not-contiguous", f"a thread's elements are {gap} bytes apart{stride}")

    def _from_data(self, lane: Lane) -> Blocker | None:
        """Arithmetic that is not followed is no data, unless something that a thread loads flows into it."""
        atoms = [atom for atom in lane.written.atoms() if "loaded" in self.threads.sources([atom])]
        for variable in (each for each in variables(*atoms) if "loaded" in self.threads.sources([each])):
            name, unknown = variable.symbol.name, self.evaluator.unknowns[variable]
            what = f"{name}, which each thread loads" if unknown.cause == "loaded" else "data that each thread loads"
            return Blocker("data-dependent", f"the address depends on {what}")
        if self._found_by_search(lane):
            return Blocker("data-dependent", "the address depends on where each thread's data ended a loop")
        return None

    def _not_followed(self, lane: Lane) -> str:
        """Why there is no coalescing figure."""
        atoms = [atom for atom in lane.written.atoms() if "opaque" in self.threads.sources([atom])]
        for variable in (each for each in variables(*atoms) if "opaque" in self.threads.sources([each])):
            unknown = self.evaluator.unknowns[variable]
            return f"; its index goes through {unknown.mnemonic or 'a loop'}, which is not followed"
        return ""

    def _diagnose(self, run: Run) -> tuple[int, list[Blocker], Remedy | None]:
        lanes, widest = run.lanes, max(lane.width for lane in run.lanes)
        if run.fewest >= len(lanes):
            limits = self._why_no_fewer(run)
            is_alone = any(each.code in ("not-vectorized", "not-contiguous") for each in limits)
            return run.limit_bytes if is_alone else max(widest, run.attainable_bytes), limits, None
        blockers = [self._reworded(each, lanes[0]) for each in run.blockers()]
        if not blockers:
            known = "the facts allow" if self._context.facts else "nothing rules out"
            blockers = [
                Blocker(
                    "backend", f"{known} {run.attainable_bytes} bytes at a time, but the compiler did not merge them"
                )
            ]
        demands = [self._demands(each) for each in blockers]
        remedy = (
            run.remedy(dict.fromkeys(d for each in demands for d in each)) if self._context.wants_remedies else None
        )
        arguments = self.signature.arguments
        facts = [tuple(arguments[v].multiple(factor) for v, factor in each if v in arguments) for each in demands]
        return run.attainable_bytes, [replace(b, assume=f) for b, f in zip(blockers, facts, strict=True)], remedy

    def _why_no_fewer(self, run: Run) -> list[Blocker]:
        lanes, first = run.lanes, run.lanes[0]
        offsets = sorted(lane.offset for lane in lanes)
        if all(lane.site.operation.lanes == 1 and lane.width == first.width < _WIDEST_BYTES for lane in lanes):
            has_neighbours = any(b - a == first.width for a, b in pairwise(offsets))
            if not has_neighbours or self.threads.are_adjacent(first.written, first.width):
                return [self._why_scalar(lanes)]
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
        demands = [demand for demand in self._demands(blocker) if demand[0] in self.signature.symbols]
        return replace(blocker, edit=joined(map(declaration_edit, demands)))

    def _demands(self, blocker: Blocker) -> list[Demand]:
        """Those of its facts that are about an argument or a declared variable, and so can be made true."""
        return [(fact.subject, fact.of) for fact in blocker.multiples if self._can_be_promised(fact.subject)]

    def _can_be_promised(self, subject: Expr) -> bool:
        symbol = self.signature.symbols.get(subject)
        return symbol.space != "local" if symbol else subject in self.signature.arguments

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
