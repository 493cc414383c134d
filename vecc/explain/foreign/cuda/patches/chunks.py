"""Which of a loop's subscripts may move several elements at a time, and what must be tested first.

A chunk is a few turns of the loop. Its loads come before all of them and its stores after, so each may pass any other
access in the loop. That is right only where the two cannot overlap, which either their declarations show or a test.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import combinations
from math import gcd

from msgspec import Struct

from vecc.explain.foreign.cuda.patches.evidence import Evidence
from vecc.explain.foreign.cuda.patches.packs import MAX_OVERLAP_TESTS
from vecc.explain.foreign.cuda.patches.runs import is_masked, may_wrap
from vecc.explain.foreign.cuda.source.loops import SourceLoop
from vecc.explain.foreign.cuda.source.operators import ASSIGNMENTS
from vecc.explain.foreign.cuda.source.references import Hidden, Reference, is_rerouted, references_in, takes_a_load
from vecc.explain.foreign.cuda.source.sums import split_constant, terms_of
from vecc.ir.access import Access


class Stream(Struct, eq=False):
    """The references that name the same element on each turn."""

    references: list[Reference]
    subscript: int | None
    """In the first reference, the one that steps with the counter."""
    has_known_extent: bool
    family: Hashable = None
    """The same for streams whose indices differ only in `offset`."""
    offset: int = 0

    @property
    def is_written(self) -> bool:
        return any(each.is_written for each in self.references)


class Chunks(Struct, frozen=True):
    lanes: int
    wide: dict[Stream, list[Access]]
    """Each with the narrow accesses that it was."""
    to_test: list[tuple[Stream, Stream]]
    """The pairs that must be found not to overlap."""


def chunks_of(loop: SourceLoop, evidence: Evidence) -> Chunks | None:
    """None if the loop is not one that this can be sure of."""
    lanes = gcd(evidence.lanes, loop.constant_trips or 0) if evidence.lanes else 0
    # A warp whose threads disagree on the test would run both copies.
    if lanes < 2 or not _can_be_copied(loop) or loop.trips_differ_between_threads():
        return None
    try:
        references = references_in(loop.function, loop.body)
    except Hidden:
        return None
    if not evidence.is_spelled_out(references):
        return None
    streams = _streams(loop, references)
    narrow = {each: evidence.narrow(each.references, lanes, references) for each in streams if _can_be_wide(loop, each)}
    wide = {each: own for each, own in narrow.items() if own and (loop.guards or not is_masked(own))}
    for each in streams:  # Only a wide one gets a test that its index does not wrap.
        each.has_known_extent &= each in wide or each.subscript is None or not evidence.may_wrap
    return _plan(loop, streams, lanes, wide, evidence)


def _can_be_copied(loop: SourceLoop) -> bool:
    """The copy's counter is constant, so nvcc refuses one that a call would change."""
    code = loop.code
    if not loop.can_be_copied():
        return False
    uses = loop.function.uses(loop.counter, loop.body)
    is_stepped = any(code.words[at - 1] in ("++", "--") or code.words[at + 1] in ASSIGNMENTS for at in uses)
    return not is_stepped and loop.is_plain(each.run for each in loop.guards)


def _streams(loop: SourceLoop, references: Sequence[Reference]) -> list[Stream]:
    streams: dict[Hashable, Stream] = {}
    for each in references:
        stream = Stream([], None, False) if is_rerouted(loop.code, each, references) else _stream(loop, each)
        streams.setdefault((stream.family, stream.offset) if stream.family else each, stream).references.append(each)
    return list(streams.values())


def _stream(loop: SourceLoop, reference: Reference) -> Stream:
    """With no references yet."""
    code, variable, subscripts = loop.code, reference.variable, reference.subscripts
    is_moved = variable and (variable.at in loop.whole or loop.function.is_repointed(variable, loop.body))
    if is_moved or (subscripts and "->" in code.words[code.after(subscripts[-1]) : reference.run.stop]):
        return Stream([], None, False)
    may_fault = takes_a_load(code, reference) or loop.may_divide_by_zero(reference.run)
    is_known = not may_fault or loop.is_certain(reference.run.start)
    moving = [at for at in subscripts if not loop.is_fixed(code.inside(at))]
    if not moving or moving != [subscripts[-1]] or not loop.steps_by_one(code.inside(moving[0])):
        return Stream([], None, is_known and not moving)
    terms, offset = split_constant(code, terms_of(code, code.inside(moving[0])))
    meanings = frozenset(loop.function.variable(at) for at in reference.run) - {None}
    return Stream(
        [], moving[0], is_known, (tuple(code.words[reference.run.start : moving[0]]), terms, meanings), offset
    )


def _can_be_wide(loop: SourceLoop, stream: Stream) -> bool:
    """A wide access must touch nothing that the loop might have left alone."""
    if stream.subscript is None:
        return False
    writes = [each for each in stream.references if each.is_written]
    is_whole = all(loop.code.words[each.run.stop - 1] == "]" for each in writes)
    return is_whole and any(loop.is_certain(each.run.start) for each in writes or stream.references)


def _plan(
    loop: SourceLoop, streams: Sequence[Stream], lanes: int, wide: dict[Stream, list[Access]], evidence: Evidence
) -> Chunks | None:
    while wide:
        pairs = [
            (a, b)
            for a, b in combinations(streams, 2)
            if (a in wide or b in wide) and (a.is_written or b.is_written)
            if not _never_meet(loop, a, b, lanes if a in wide and b in wide else None, evidence)
        ]
        untestable = [pair for pair in pairs if not _can_be_tested(*pair)] or pairs[MAX_OVERLAP_TESTS:]
        if not untestable:
            return Chunks(lanes, wide, pairs)
        for each in untestable[0]:
            each.has_known_extent &= not may_wrap(wide.pop(each, ()))
    return None


def _can_be_tested(a: Stream, b: Stream) -> bool:
    """Neighbours such as `x[j]` and `x[j - 1]` would always fail."""
    return a.has_known_extent and b.has_known_extent and (a.family is None or a.family != b.family)


def _never_meet(loop: SourceLoop, a: Stream, b: Stream, lanes: int | None, evidence: Evidence) -> bool:
    """Within one chunk. `lanes` is None unless both are wide."""
    if a.family and a.family == b.family:
        distance = abs(a.offset - b.offset)
        return distance >= (loop.constant_trips or distance + 1) or (lanes is not None and distance % lanes == 0)
    return evidence.never_overlap(a.references[0], b.references[0])
