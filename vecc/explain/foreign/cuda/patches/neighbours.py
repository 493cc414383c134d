"""Subscripts in the statements of one block that name neighbouring elements, as `x[2*i]` and `x[2*i + 1]` do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from vecc.explain.foreign.cuda.patches.evidence import Evidence
from vecc.explain.foreign.cuda.patches.subject import Subject
from vecc.explain.foreign.cuda.source.functions import Function
from vecc.explain.foreign.cuda.source.references import Hidden, Reference, never_overlap, references_in
from vecc.explain.foreign.cuda.source.regions import DEEPEST_DEFINITION, Region
from vecc.explain.foreign.cuda.source.sums import Term, split_constant, terms_of
from vecc.ir.access import Access


class Neighbours(Struct, frozen=True, eq=False):
    region: Region
    """From the statement that has the first of them to the one that has the last."""
    by_lane: list[list[Reference]]

    @property
    def references(self) -> list[Reference]:
        return sorted((each for lane in self.by_lane for each in lane), key=lambda each: each.run.start)

    @property
    def is_written(self) -> bool:
        return any(each.is_written for each in self.references)


Cluster = dict[Neighbours, list[Access]]
"""Groups that share lines, each with the narrow accesses that it was."""


def clusters_in(
    subject: Subject, file: str, function: Function, block: int, lanes: int, wanted: Collection[Access]
) -> list[Cluster]:
    """Of the block that this brace opens, those that have a wanted access."""
    clusters: list[Cluster] = []
    for group in sorted(_neighbours_in(function, block, lanes), key=lambda each: each.region.body.start):
        if aims := _aims(group, Evidence(subject, file, group.region, wanted)):
            if not clusters or all(each.region.lines.stop <= group.region.lines.start for each in clusters[-1]):
                clusters.append({})
            clusters[-1][group] = aims
    return [each for each in clusters if any(access in wanted for aims in each.values() for access in aims)]


def _aims(group: Neighbours, evidence: Evidence) -> list[Access]:
    try:
        references = references_in(group.region.function, group.region.body)
    except Hidden:
        return []
    if not evidence.is_spelled_out(references) or not _can_move(group, references, evidence.may_alias):
        return []
    return evidence.narrow(group.references, len(group.by_lane), references)


def _neighbours_in(function: Function, block: int, lanes: int) -> Iterator[Neighbours]:
    """Each run of that many elements, among the block's own statements."""
    code, families = function.code, defaultdict[Hashable, defaultdict[int, list[Reference]]](lambda: defaultdict(list))
    statements, statement_of = code.statements(code.inside(block)), {}
    for statement in statements:
        with suppress(Hidden):
            for each in references_in(function, statement):
                if each.subscripts and code.words[statement.start] != "for" and _is_directly_in(function, each, block):
                    family, offset = _position(function, each)
                    families[family][offset].append(each)
                    statement_of[each] = statement
    for by_offset in families.values():
        offsets = sorted(by_offset)
        for start in range(0, len(offsets) - lanes + 1, lanes):
            if offsets[start + lanes - 1] - offsets[start] == lanes - 1:
                by_lane = [by_offset[offset] for offset in offsets[start : start + lanes]]
                own = [statement_of[each] for lane in by_lane for each in lane]
                run = range(min(each.start for each in own), max(each.stop for each in own))
                yield Neighbours(Region(function, run, run), by_lane)


def _is_directly_in(function: Function, reference: Reference, block: int) -> bool:
    code = function.code
    return next(filter(code.is_block, code.enclosing(reference.run.start)), None) == block


def _position(function: Function, reference: Reference) -> tuple[Hashable, int]:
    """Two references with the same first part are as far apart as their second parts."""
    code, subscript = function.code, reference.subscripts[-1]
    terms = list(_through_definitions(function, terms_of(code, code.inside(subscript)), DEEPEST_DEFINITION))
    names, offset = split_constant(code, terms)
    tokens = (*range(reference.run.start, subscript), *(at for term in terms for at in term.run))
    meanings = frozenset(map(function.variable, tokens)) - {None}
    return (tuple(code.words[reference.run.start : subscript]), names, meanings), offset


def _through_definitions(function: Function, terms: Sequence[Term], depth: int) -> Iterator[Term]:
    """After `int odd = even + 1`, the term `odd` is those two."""
    for term in terms:
        variable = function.variable(term.run.start) if len(term.run) == 1 and depth else None
        since = range(variable.at + 2, variable.scope.stop) if variable else range(0)
        definition = function.definition(variable, since) if variable else None
        if variable and definition and Region(function, since[len(definition) :], range(0)).is_fixed(definition):
            yield from _through_definitions(function, terms_of(function.code, definition, term.sign), depth - 1)
        else:
            yield term


def _can_move(group: Neighbours, references: Sequence[Reference], may_alias: bool) -> bool:
    """Whether one load may come before all its statements, and one store after. `references` are all those in them."""
    region, code, own = group.region, group.region.code, {each.run for each in group.references}
    certain = list(region.certain_parts(region.body, {}))
    if not region.is_plain() or not all(_is_same_throughout(region, each) for each in group.references):
        return False
    needed = [[x for x in lane if x.is_written or not group.is_written] for lane in group.by_lane]
    if not all(any(each.run.start in part for each in lane for part in certain) for lane in needed):
        return False
    if any(each.is_written and code.words[each.run.stop - 1] != "]" for each in group.references):
        return False
    rivals = (each for each in references if each.run not in own and _is_passed(group, each))
    return all(_are_apart(group, each, may_alias) for each in rivals)


def _is_same_throughout(region: Region, reference: Reference) -> bool:
    """Its text must mean the same before the statements, and after them."""
    function, code = region.function, region.code
    variables = (variable for at in reference.run if (variable := function.variable(at)))
    if any(each.at in region.body for each in variables) or code.line(reference.run.start) != code.line(
        reference.run[-1]
    ):
        return False
    is_moved = reference.variable and function.is_repointed(reference.variable, region.body)
    return not is_moved and all(region.is_fixed(code.inside(at)) for at in reference.subscripts)


def _is_passed(group: Neighbours, other: Reference) -> bool:
    """Whether the group's load or its store would change places with another access."""
    code = group.region.code
    first, *_ = statements = code.statements(group.region.body)
    last = statements[-1]
    is_stored_last = other.run.start == last.start and len(code.split(last, ",")) == 1
    is_loaded_first = other.run.start in first and not other.is_written and len(code.split(first, ",")) == 1
    is_read = any(each.is_read for each in group.references)
    return (is_read and other.is_written and not is_stored_last) or (group.is_written and not is_loaded_first)


def _are_apart(group: Neighbours, other: Reference, may_alias: bool) -> bool:
    region, first = group.region, group.by_lane[0][0]
    family, start = _position(region.function, first)
    if other.subscripts and (position := _position(region.function, other))[0] == family:
        return not 0 <= position[1] - start < len(group.by_lane)
    return not may_alias and never_overlap(region.function, first, other)
