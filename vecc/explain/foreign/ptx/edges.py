"""Narrow accesses that only stand in for a wide one on another branch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial

from msgspec.structs import replace

from vecc.analysis.index.simplify import simplify
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.runs import Scenarios
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.paths import Paths
from vecc.explain.foreign.ptx.values.signature import is_pointer
from vecc.explain.foreign.ptx.values.ssa import Graph
from vecc.ir.access import Blocker, Multiple
from vecc.ir.build import conjuncts
from vecc.ir.expr import FALSE, Expr, Op, variables, walk
from vecc.ptx import Float
from vecc.ptx.flow import Flow

_MAX_RIVALS = 32
"""How many wide accesses to a buffer are asked whether they are its main path."""
LARGEST_QUICK_ANGLES = (Float(0x47CE4780, 32), Float(0x41E0000000000000, 64))
"""`sinf`, `sin` and their like take a slow path, with an array in local memory, only past 105,615 and 2**31."""
_SLOW_PATH_NESTING = 4
_FOR_HUGE_ANGLES = Blocker("tail", "sines, cosines and tangents use it only for angles past 100,000")
_LEFT_OVER = Blocker("tail", "it takes the turns that are left over from the unrolled loop")


def with_edges(findings: list[Finding], evaluator: Evaluator, scenarios: Scenarios) -> list[Finding]:
    """Marks elements that each have a guard, the copy of a statement for unaligned arguments, and rare paths."""
    flow, paths = evaluator.graph.flow, Paths(evaluator)
    tests_in = cache(partial(_low_bit_tests, evaluator))
    unrolled = {_statement_key(each) for each in findings if _is_unrolled(each)}
    wide: defaultdict[Hashable, list[Lane]] = defaultdict(list)
    for each in sorted(findings, key=lambda each: -_widest(each).width):
        wide[each.access.kind, each.access.buffer].append(_widest(each))

    def placed(finding: Finding) -> Finding:
        access, first, width = finding.access, finding.lanes[0], _widest(finding).width
        edge = replace(finding, access=replace(access, path="edge"))
        if access.space == "local" and _is_for_huge_angles(first, evaluator.graph):
            return replace(finding, access=replace(edge.access, blockers=(_FOR_HUGE_ANGLES,)), remedy=None)
        if _statement_key(finding) in unrolled and _is_left_over(finding):
            return replace(finding, access=replace(edge.access, blockers=(_LEFT_OVER,)), remedy=None)
        if fact := _ruled_out(finding, paths, scenarios):
            blocker = Blocker("tail", f"it runs only where {fact.name} is no multiple of {fact.of}")
            kept = (each for each in access.blockers if not each.assume)
            return replace(finding, access=replace(edge.access, blockers=(blocker, *kept)), remedy=None)
        rivals = wide[access.kind, access.buffer][:_MAX_RIVALS]
        others = [
            x for x in rivals if (x.width > width or x.site.operation.lanes > 1) and _are_exclusive(first, x, flow)
        ]
        if any(_is_for_unaligned(first, x, evaluator, tests_in) for x in others if x.width > width):
            return replace(edge, remedy=None)  # The fix is there already.
        is_masked = any(blocker.code == "masked" for blocker in access.blockers)
        return edge if is_masked and any(x.site.operation.lanes > 1 for x in others) else finding

    return list(map(placed, findings))


def _is_for_huge_angles(lane: Lane, graph: Graph) -> bool:
    region = graph.flow.region[lane.site.block]
    for _ in range(_SLOW_PATH_NESTING):
        test = graph.entry_test(region)
        if test and (made := test.value.instruction) and any(x in LARGEST_QUICK_ANGLES for x in made.operands):
            return True
        region = graph.flow.enclosing(region)
    return False


def _is_unrolled(finding: Finding) -> bool:
    """Whether it takes several neighbouring elements on each turn of a loop that walks along them."""
    first, own_bytes = finding.lanes[0], sum(lane.width for lane in finding.lanes)
    is_several = len(finding.lanes) > 1 or first.site.operation.lanes > 1
    return bool(first.statement) and is_several and 0 < first.turn_bytes <= own_bytes


def _is_left_over(finding: Finding) -> bool:
    first, *others = finding.lanes
    is_alone = [each.code for each in finding.access.blockers] == ["not-vectorized"]
    return is_alone and not others and first.turn_bytes == first.width


def _ruled_out(finding: Finding, paths: Paths, scenarios: Scenarios) -> Multiple | None:
    """A fact that its remedy asks for, and that is false wherever it runs, as in the `else` of `if (n % 4 == 0)`."""
    if not finding.remedy or not finding.remedy.facts:
        return None
    guards = [(each, variables(each)) for each in conjuncts(paths.to_site(finding.lanes[0].site))]
    for fact in finding.remedy.facts:
        known = scenarios.given([(fact.subject, fact.of)])
        if any(used == [fact.subject] and simplify(guard, known) is FALSE for guard, used in guards):
            return fact
    return None


def _statement_key(finding: Finding) -> Hashable:
    """The same for the copies of a statement that inlining makes."""
    places = tuple((place.file, place.line) for place in finding.lanes[0].statement[:1])
    return finding.access.kind, finding.access.buffer, places


def _widest(finding: Finding) -> Lane:
    return max(finding.lanes, key=lambda lane: lane.width)


def _is_for_unaligned(
    narrow: Lane, wide: Lane, evaluator: Evaluator, tests_in: Callable[[int], list[list[Expr]]]
) -> bool:
    """Whether they part on an address's low bits, or are copies of one statement that part on those of arguments."""
    places = [[(each.file, each.line) for each in lane.statement[:1]] for lane in (narrow, wide)]
    are_copies = bool(narrow.statement) and places[0] == places[1]
    return any(
        any(is_pointer(each) or each is wide.pointer for each in tested)
        or (are_copies and all(each in evaluator.signature.arguments for each in tested))
        for block in _forks(narrow, wide, evaluator.graph.flow)
        for tested in tests_in(block)
    )


def _are_exclusive(one: Lane, other: Lane, flow: Flow) -> bool:
    return not flow.leads_to(*sorted((one.site.block, other.site.block)))


def _forks(narrow: Lane, wide: Lane, flow: Flow) -> Iterator[int]:
    """The blocks on the way to the wide one, since the two parted."""
    block, behind = wide.site.block, narrow.site.block
    while block != behind:
        if block < behind:
            behind = flow.dominator[behind]
        else:
            yield (block := flow.dominator[block])


def _low_bit_tests(evaluator: Evaluator, block: int) -> list[list[Expr]]:
    """For each test of low bits in the block's branch, the values that it is of."""
    branches = evaluator.graph.branches
    # A chain of `&&` may end in one branch, on a predicate that each of its parts leads to.
    parts = branches[block].value.sources if block in branches else []
    nodes = walk([evaluator.condition(branches[each]) for each in (block, *parts) if each in branches])
    return [variables(node) for node in nodes if node.op in (Op.MOD, Op.AND) and node.type.bits > 1]
