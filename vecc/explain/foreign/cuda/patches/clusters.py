"""Which neighbours in straight code may move as one, and what must be tested first.

A group's load comes before all its statements, and its store after them. If that passes an access that may overlap
it, the statements need a copy under a test, as a loop does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from msgspec import Struct

from vecc.explain.foreign.cuda.patches.evidence import Evidence
from vecc.explain.foreign.cuda.patches.neighbours import Neighbours, neighbours_in, position_of
from vecc.explain.foreign.cuda.patches.packs import MAX_OVERLAP_TESTS
from vecc.explain.foreign.cuda.patches.runs import is_masked, may_wrap
from vecc.explain.foreign.cuda.patches.subject import Subject
from vecc.explain.foreign.cuda.source.functions import SourceFunction
from vecc.explain.foreign.cuda.source.references import Hidden, Reference, is_rerouted, references_in, takes_a_load
from vecc.explain.foreign.cuda.source.regions import Region
from vecc.ir.access import Access

Stretch = Neighbours | Reference


class Cluster(Struct, frozen=True):
    """Groups that share lines."""

    region: Region
    groups: dict[Neighbours, list[Access]]
    """Each with the narrow accesses that it was."""
    to_test: Sequence[tuple[Stretch, Stretch]] = ()
    """The pairs that must be found not to overlap."""

    def needs_distances(self, group: Neighbours) -> bool:
        """Whether its elements must be found to be neighbours."""
        is_generic = any(self.region.function.depends_on_type_argument(each.run) for each in group.references)
        return group.is_guessed or is_generic or may_wrap(self.groups[group])


def clusters_in(
    subject: Subject, file: str, function: SourceFunction, block: int, lanes: int, wanted: Collection[Access]
) -> Iterator[Cluster]:
    """Of the block that this brace opens, those that have a wanted access."""

    def seen(region: Region) -> tuple[Evidence, list[Reference]] | None:
        evidence = Evidence(subject, file, region, wanted)
        try:
            references = references_in(function, region.body)
        except Hidden:
            return None
        is_steady = not any(is_rerouted(function.code, each, references) for each in references)
        return (
            (evidence, references) if is_steady and region.is_plain() and evidence.is_spelled_out(references) else None
        )

    narrow, free = {}, set()
    for group in neighbours_in(function, block, lanes):
        if _is_whole(group) and (found := seen(group.region)):
            evidence, references = found
            if (accesses := evidence.narrow(group.references, lanes, references)) and not is_masked(accesses):
                narrow[group] = accesses
                free |= {group} if _passes_nothing(group, references, evidence) else set()
    for cluster in _clustered(narrow):
        if not free.issuperset(cluster.groups) and (found := seen(cluster.region)):
            if tested := _with_tests(cluster, found[1], found[0]):
                yield from _if_wanted([tested], wanted)
                continue
        yield from _if_wanted(_clustered({each: own for each, own in cluster.groups.items() if each in free}), wanted)


def _if_wanted(clusters: list[Cluster], wanted: Collection[Access]) -> list[Cluster]:
    return [each for each in clusters if any(x in wanted for accesses in each.groups.values() for x in accesses)]


def _clustered(groups: dict[Neighbours, list[Access]]) -> list[Cluster]:
    clusters: list[Cluster] = []
    for group in sorted(groups, key=lambda each: each.region.body.start):
        region, own = group.region, {group: groups[group]}
        if clusters and region.lines.start < clusters[-1].region.lines.stop:
            earlier = clusters.pop()
            run = range(earlier.region.body.start, max(earlier.region.body.stop, region.body.stop))
            region, own = Region(region.function, run, run), earlier.groups | own
        clusters.append(Cluster(region, own))
    return clusters


def _is_whole(group: Neighbours) -> bool:
    """Whether the statements always touch all of it, so that a wide access touches nothing more."""
    region = group.region
    certain = list(region.certain_parts(region.body, {}))
    needed = [[x for x in lane if x.is_written or not group.is_written] for lane in group.by_lane]
    return (
        all(_is_same_throughout(region, each) for each in group.references)
        and all(any(each.run.start in part for each in lane for part in certain) for lane in needed)
        and not any(each.is_written and region.code.words[each.run[-1]] != "]" for each in group.references)
    )


def _is_same_throughout(region: Region, reference: Reference) -> bool:
    """Its text must mean the same before the statements, and after them."""
    function, code, run = region.function, region.code, reference.run
    variables = (variable for at in run if (variable := function.variable(at)))
    if any(each.at in region.body for each in variables) or code.line(run[0]) != code.line(run[-1]):
        return False
    is_moved = reference.variable and function.is_repointed(reference.variable, region.body)
    return not is_moved and all(region.is_fixed(code.inside(at)) for at in reference.subscripts)


def _passes_nothing(group: Neighbours, references: Sequence[Reference], evidence: Evidence) -> bool:
    own = {each.run for each in group.references}
    rivals = (each for each in references if each.run not in own and _is_passed(group, each))
    return all(_are_apart(group, each, evidence) for each in rivals)


def _is_passed(group: Neighbours, other: Reference) -> bool:
    """Whether the group's load or its store would change places with another access."""
    code = group.region.code
    statements = code.statements(group.region.body)
    first, last = statements[0], statements[-1]
    is_stored_last = other.run.start == last.start and len(code.split(last, ",")) == 1
    stores = [each.run for each in group.references if each.is_written and each.run.start in first]
    is_one_store = all(each.start == first.start for each in stores) and len(code.split(first, ",")) == 1
    is_loaded_first = other.run.start in first and not other.is_written and is_one_store
    return (group.is_read and other.is_written and not is_stored_last) or (group.is_written and not is_loaded_first)


def _are_apart(group: Neighbours, other: Reference, evidence: Evidence) -> bool:
    function, first = group.region.function, group.by_lane[0][0]
    family, start = position_of(function, first)
    if other.subscripts and not group.is_guessed and (position := position_of(function, other))[0] == family:
        return not 0 <= position[1] - start < len(group.by_lane)
    return evidence.never_overlap(first, other)


def _pairs_that_may_overlap(
    cluster: Cluster, references: Sequence[Reference], evidence: Evidence
) -> list[tuple[Neighbours, Stretch]]:
    """A group with another, or with a reference in none, where either is written."""
    function, code = cluster.region.function, cluster.region.code
    grouped = {each.run for group in cluster.groups for each in group.references}
    ungrouped = (each for each in references if each.run not in grouped)
    others = {(code.on_one_line(x.run), x.is_written, *map(function.variable, x.run)): x for x in ungrouped}.values()
    pairs: list[tuple[Neighbours, Stretch]] = [*combinations(cluster.groups, 2)]
    pairs += [(group, other) for group in cluster.groups for other in others]
    return [
        (a, b)
        for a, b in pairs
        if (a.is_written or b.is_written) and not all(_are_apart(a, each, evidence) for each in _references(b))
    ]


def _with_tests(cluster: Cluster, references: Sequence[Reference], evidence: Evidence) -> Cluster | None:
    """None unless the statements can go in an `else`, and every address can be worked out before them."""
    region, function, code = cluster.region, cluster.region.function, cluster.region.code
    later = range(region.body.stop, function.body.stop)
    declared = {variable for at in region.body if (variable := function.variable(at)) and variable.at == at}
    if not region.can_be_copied() or any(function.uses(each, later) for each in declared):
        return None
    pairs = _pairs_that_may_overlap(cluster, references, evidence)
    tested = [each for stretch in (*cluster.groups, *(b for _, b in pairs)) for each in _references(stretch)]
    are_known = all(_is_same_throughout(region, each) and not takes_a_load(code, each) for each in tested)
    are_known &= not any(region.may_divide_by_zero(b.run) for _, b in pairs if isinstance(b, Reference))
    return Cluster(region, cluster.groups, pairs) if are_known and 0 < len(pairs) <= MAX_OVERLAP_TESTS else None


def _references(stretch: Stretch) -> list[Reference]:
    return stretch.references if isinstance(stretch, Neighbours) else [stretch]
