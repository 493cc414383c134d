"""Picks the changes to try for the accesses that are worth a patch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from vecc.explain.foreign.cuda.patches.changes import Change
from vecc.explain.foreign.cuda.patches.chunks import chunks_of
from vecc.explain.foreign.cuda.patches.clusters import clusters_in
from vecc.explain.foreign.cuda.patches.dispatch import TestedFact, dispatch, parameter_of
from vecc.explain.foreign.cuda.patches.evidence import Evidence
from vecc.explain.foreign.cuda.patches.packs import Packs
from vecc.explain.foreign.cuda.patches.runs import lanes_if_aligned
from vecc.explain.foreign.cuda.patches.subject import Subject
from vecc.explain.foreign.cuda.patches.wide_loop import wide_loop
from vecc.explain.foreign.cuda.patches.wide_statements import packed
from vecc.explain.foreign.cuda.source.functions import SourceFunction
from vecc.explain.foreign.cuda.source.loops import SourceLoop, loop_around
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.report import Analysed
from vecc.explain.foreign.ptx.values.signature import is_pointer
from vecc.ir.access import Access

_Forms = tuple[Change, Change]
"""A copy, and the same with opaque addresses, which is for where nvcc splits an access of the first."""


class _Narrow(NamedTuple):
    finding: Finding
    facts: list[TestedFact]
    """Those that would be enough for nvcc to merge it, if any would."""
    is_wanted: bool


class Proposals:
    """A promise is the shortest patch, so it comes first. What it cannot widen gets a copy of its own code."""

    def __init__(self, subject: Subject, functions: Sequence[Analysed], wanted: Collection[Access]) -> None:
        self._subject, self._wanted = subject, wanted
        self._copies_of_loop, self._loops = cache(self._try_loop), dict[tuple[str, int], SourceLoop]()
        self._packed, self._names = cache(self._try_packs), defaultdict[SourceFunction, set[str]](set)
        instances: defaultdict[tuple[str, SourceFunction] | str, list[Analysed]] = defaultdict(list)
        for each in functions:
            instances[self._definition(each) or each.kernel.name].append(each)
        self._kernels = [
            self._for_kernel(*definition, group) if isinstance(definition, tuple) else self._for_kernel("", None, group)
            for definition, group in instances.items()
            if any(finding.access in wanted for each in group for finding in each.findings)
            and not any(subject.is_patched(each.kernel.name) for each in group)
        ]

    def _definition(self, analysed: Analysed) -> tuple[str, SourceFunction] | None:
        if analysed.kernel.is_function or not any(each.access.blockers for each in analysed.findings):
            return None
        statements = (self._subject.places(lane.statement) for each in analysed.findings for lane in each.lanes)
        place = next((places[-1] for places in statements if places), None)
        function = self._subject.function_at(place) if place else None
        return (place[0], function) if place and function else None

    def _for_kernel(
        self, file: str, kernel: SourceFunction | None, instances: list[Analysed]
    ) -> tuple[list[Finding], Change | None]:
        """The wanted accesses of a definition's instances, and the promise that should widen some of them."""
        narrow = [
            _Narrow(finding, self._facts(finding, each, kernel) if kernel else [], finding.access in self._wanted)
            for each in instances
            for finding in each.findings
        ]
        wanted = [each.finding for each in narrow if each.is_wanted]
        # Buffers are nearly always aligned, so to ask that of one more costs next to nothing.
        chosen = [x for x in narrow if x.facts and (x.is_wanted or all(fact.is_pointer for fact in x.facts))]
        if not kernel or not any(each.is_wanted for each in chosen):
            return wanted, None
        strongest = {fact.subject: fact for fact in sorted(fact for each in chosen for fact in each.facts)}
        facts = sorted(strongest.values(), key=lambda fact: getattr(parameter_of(kernel, fact.subject), "at", 0))
        is_cached = any("nc" in lane.site.instruction.modifiers for each in narrow for lane in each.finding.lanes)
        return wanted, dispatch(file, kernel, facts, frozenset(each.finding.access for each in chosen), is_cached)

    def _facts(self, finding: Finding, instance: Analysed, kernel: SourceFunction) -> list[TestedFact]:
        remedy = finding.remedy
        if not remedy or remedy.edits or remedy.declarations or self._subject.has_assembly_between(finding.lanes):
            return []
        names = [instance.arguments[fact.subject].source_name or "" for fact in remedy.facts]
        facts = [
            TestedFact(name, each.of, is_pointer(each.subject)) for name, each in zip(names, remedy.facts, strict=True)
        ]
        return facts if all(parameter_of(kernel, name) for name in names) else []

    def changes(
        self, refused: Collection[Change], unhelped: Collection[Access], split: Collection[Access]
    ) -> list[Change]:
        """A promise left the `unhelped` accesses narrow, and a copy the `split` ones."""
        found: list[Change] = []
        for wanted, promise in self._kernels:
            promised = promise.aims.difference(unhelped) if promise and promise not in refused else frozenset()
            copies = [self._copy_for(each, refused, split) for each in wanted if each.access not in promised]
            # To double the whole kernel is too much for a line that has a copy's gain already.
            copied = {_line(access) for each in copies if each for access in each.aims}
            found += filter(None, copies)
            if promise and any(each.access in promised and _line(each.access) not in copied for each in wanted):
                found.append(promise)
        return _without_overlaps(list(dict.fromkeys(found)))

    def _copy_for(self, finding: Finding, refused: Collection[Change], split: Collection[Access]) -> Change | None:
        for plain, opaque in self._copies(finding) if lanes_if_aligned(finding) else ():
            forms = (plain,) if plain.aims.isdisjoint(split) else (opaque, plain)
            if finding.access in plain.aims and (form := next((x for x in forms if x not in refused), None)):
                return form
        return None

    def _copies(self, finding: Finding) -> Iterator[_Forms]:
        """From the innermost function that it was inlined from."""
        for file, line in self._subject.places(finding.lanes[0].statement):
            if not (function := self._subject.function_at((file, line))):
                continue
            if loop := loop_around(function, line):
                yield from self._copies_of_loop(file, self._loops.setdefault((file, loop.keyword), loop))
            # A loop that was unrolled has more neighbours than its text.
            counts = [count for count in (16, 8, 4, 2) if count <= lanes_if_aligned(finding)]
            for block, lanes in product(function.blocks_on(line), counts):
                yield from self._packed(file, function, block, lanes)

    def _try_packs(self, file: str, function: SourceFunction, block: int, lanes: int) -> list[_Forms]:
        clusters = clusters_in(self._subject, file, function, block, lanes, self._wanted)
        return [
            (
                packed(file, each, Packs(function, lanes, set(self._names[function]), is_opaque=False)),
                packed(file, each, Packs(function, lanes, self._names[function], is_opaque=True)),
            )
            for each in clusters
        ]

    def _try_loop(self, file: str, loop: SourceLoop) -> list[_Forms]:
        if not (chunks := chunks_of(loop, Evidence(self._subject, file, loop, self._wanted))):
            return []
        return [(wide_loop(file, loop, chunks, is_opaque=False), wide_loop(file, loop, chunks, is_opaque=True))]


def _line(access: Access) -> tuple[str, int] | None:
    return (access.span.file, access.span.line) if access.span else None


def _without_overlaps(changes: list[Change]) -> list[Change]:
    """A promise may wrap the others, but a copy would not have the changes to what it copies."""
    kept: list[Change] = []
    for change in sorted(changes, key=lambda each: len(each.lines)):
        rivals = (each for each in kept if each.file == change.file and each.wraps_body == change.wraps_body)
        is_shared = change.wraps_body and any(
            each.file == change.file and (change.lines[0] in each.lines or change.lines[-1] in each.lines)
            for each in kept
        )
        if not is_shared and all(set(each.lines).isdisjoint(change.lines) for each in rivals):
            kept.append(change)
    return kept
