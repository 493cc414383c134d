"""Share functions out among kernels, from the last to the first, each where it adds the fewest seconds.

A function's own inputs are taken to be stored until their turn comes. That makes fusing one more stencil look cheap
each time, until shared memory is full, where the cut may be at the worst place. So the search is run again with limits
on how many stencils a kernel may have in a row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from vecc.ir.expr import Op, walk
from vecc.ir.stage import Array
from vecc.schedule.auto.search import NOTICEABLE
from vecc.transform.stencils.graph import StencilFunction
from vecc.transform.stencils.groups import Group, Groups
from vecc.transform.stencils.units import Reaches, Unit, own_reaches

_MOST_TILES, _MOST_ROOTS = 10, 6
_SLOW = (Op.MATH, Op.DIV, Op.SQRT)
_NOTICEABLY_SMALLER = 0.75


class Freedom(Enum):
    ANY = auto()
    INLINED = auto()
    NOT_INLINED = auto()
    STORED = auto()  # by a kernel that it may share
    ALONE = auto()
    UNTILED = auto()  # as ALONE, and no directive could name its loops


UNPLACED = (Freedom.ANY, Freedom.NOT_INLINED)
_MAY_SHARE = (*UNPLACED, Freedom.STORED)


class Policy(NamedTuple):
    most_stencils: float = inf
    """In a row along any one axis, in one kernel."""
    prefers_tiles: bool = False
    """A function that is read as a stencil gets a tile whenever it can have one."""
    has_tiles: bool = True
    long_code_nodes: float = inf
    """Past this, a tile wins a tie. Long code leaves a thread fewer points, and all later functions pay for that."""
    joins_outputs: bool = True
    """Wherever they can be. What they share shows only once their inputs are placed."""
    cuts: frozenset[StencilFunction] = frozenset()
    """These are stored."""


class Problem(NamedTuple):
    functions: dict[StencilFunction, Freedom]
    """In the program's order."""
    first_other_reads: Mapping[Array, int]
    """The position of the first stage that reads each array, and is none of `functions`."""


Change = dict[int, Group]
"""New groups, by their number."""


class GreedySearch:
    def __init__(self, problem: Problem, groups: Groups) -> None:
        self._problem, self._groups = problem, groups
        self._readers: dict[Array, list[StencilFunction]] = {}
        self._overlaps: dict[tuple[StencilFunction, Array], set[int]] = {}
        self.depths: dict[Array, dict[int, int]] = {}
        """By axis, the most stencils in a row that lead up to each function."""
        for function in problem.functions:
            depths = self.depths[function.array] = {}
            for array in dict.fromkeys(taps.array for taps in function.taps):
                self._readers.setdefault(array, []).append(function)
                own = self._overlaps[function, array] = function.overlaps(array)
                _deepen(depths, self.depths.get(array, {}), own)

    def seconds(self, groups: Sequence[Group]) -> float:
        return sum(self._groups.layout(group).seconds for group in groups)

    def with_better_cuts(self, policy: Policy, groups: Sequence[Group]) -> Policy:
        """A kernel that filled up may have left a large function stored, where its one smaller reader could be."""
        stored = {function for group in groups for function in group.roots}
        cuts = {
            reader
            for function in stored
            if self._problem.functions[function] in UNPLACED and len(self._readers[function.array]) == 1
            for reader in self._readers[function.array]
            if reader not in stored and reader.size_bytes < function.size_bytes * _NOTICEABLY_SMALLER
        }
        return policy._replace(cuts=policy.cuts | cuts)

    def run(self, policy: Policy) -> list[Group]:
        groups: list[Group] = []
        homes: dict[StencilFunction, list[int]] = {}
        levels: dict[StencilFunction, dict[int, int]] = {}
        for function, freedom in reversed(self._problem.functions.items()):
            readers, level = self._readers.get(function.array, []), dict[int, int]()
            for reader in readers:
                _deepen(level, levels[reader], self._overlaps[reader, function.array])
            using = {number: groups[number] for reader in readers for number in homes[reader]}
            before = self.depths[function.array]
            is_cut = bool(before) and all(level.get(axis, 0) >= policy.most_stencils for axis in before)
            left = Freedom.STORED if (is_cut or function in policy.cuts) and freedom in UNPLACED else freedom
            change = self._cheapest(self._options(function, left, using, groups, policy), groups)
            groups += [change[len(groups)]] if len(groups) in change else []
            for number, group in change.items():
                groups[number] = group
            homes[function] = list(change)
            levels[function] = {} if any(function in group.roots for group in change.values()) else level
        return groups

    def _options(
        self, function: StencilFunction, freedom: Freedom, using: Change, groups: list[Group], policy: Policy
    ) -> list[Change]:
        """`using` has the groups that read it."""
        inlined = {n: group._replace(inlined=(*group.inlined, function)) for n, group in using.items()}
        if freedom not in UNPLACED:
            stored = [] if freedom is Freedom.INLINED else list(self._storing(function, freedom, using, groups))
            joined = [each for each in stored[1:] if policy.joins_outputs and self.seconds([*each.values()]) < inf]
            return joined or stored or [inlined]
        fused = [inlined] if freedom is Freedom.ANY else []
        if len(using) == 1:
            ((number, group),) = using.items()
            ways, is_settled = self._fusing(function, group, inlined[number], freedom is Freedom.ANY, policy)
            fused = [{number: each} for each in ways]
            if is_settled:
                return fused
        return [*fused, *self._storing(function, freedom, using, groups)]

    def _fusing(
        self, function: StencilFunction, group: Group, inlined: Group, may_inline: bool, policy: Policy
    ) -> tuple[list[Group], bool]:
        """The ways to fuse it into the one group that reads it, and whether they make storing it not worth a try."""
        fused = [inlined] if may_inline else []
        is_free = _is_slight(function) or self._is_pointwise(function, group)
        if may_inline and is_free and self.seconds([inlined]) < inf:
            return fused, True
        is_stencil, is_shared = self._how_read(function, group)
        if policy.has_tiles and self._has_room(group) and (is_shared or not may_inline):
            tiled = group._replace(tiles=(*group.tiles, function))
            if policy.prefers_tiles and is_stencil and self.seconds([tiled]) < inf:
                return [tiled], True
            fused.append(tiled)
            if max(unit.written_nodes for unit in self._units(inlined)) > policy.long_code_nodes:
                fused.reverse()
        return fused, False

    def _how_read(self, function: StencilFunction, group: Group) -> tuple[bool, bool]:
        """Whether the group reads it as a stencil, and whether it uses one value several times in any way."""
        reads = self._reads(function, group)
        is_stencil = any(each and each.axis is not None and each.high > each.low for x in reads for each in x)
        return is_stencil, is_stencil or len(reads) > 1 or any(each and 0 < each.scale < 1 for each in reads[0])

    def _has_room(self, group: Group) -> bool:
        return self._problem.functions[group.roots[0]] is not Freedom.UNTILED and len(group.tiles) < _MOST_TILES

    def _is_pointwise(self, function: StencilFunction, group: Group) -> bool:
        """Whether one loop nest reads it, and only at its own point."""
        rank = len(function.shape)
        is_alike = all(len(each.shape) == rank for each in (*group.roots, *group.tiles))
        return is_alike and self._reads(function, group) == [own_reaches(rank)]

    def _reads(self, function: StencilFunction, group: Group) -> list[Reaches]:
        """By each loop nest that has any."""
        return [unit.sources[function.array] for unit in self._units(group) if function.array in unit.sources]

    def _units(self, group: Group) -> list[Unit]:
        return [self._groups.unit(roots, group.inlined) for roots in (group.roots, *([each] for each in group.tiles))]

    def _storing(
        self, function: StencilFunction, freedom: Freedom, using: Change, groups: list[Group]
    ) -> Iterator[Change]:
        yield {len(groups): Group((function,))}
        first_read = self._problem.first_other_reads.get(function.array, inf)
        for number, group in enumerate(groups) if freedom in _MAY_SHARE else ():
            host, others = group.roots[0], [each.roots[0].position for n, each in using.items() if n != number]
            may_share = self._problem.functions[host] in _MAY_SHARE
            is_in_time = min([first_read, *others]) > host.position
            if (
                may_share
                and is_in_time
                and len(group.roots) < _MOST_ROOTS
                and host.array.region == function.array.region
            ):
                joined = group._replace(roots=(*group.roots, function))
                if number not in using or self._is_read_by_host(function, group):
                    yield {number: joined}

    def _is_read_by_host(self, function: StencilFunction, group: Group) -> bool:
        return self._is_pointwise(function, group) and function.array in self._groups.unit(*group[::2]).sources

    def _cheapest(self, options: Sequence[Change], groups: Sequence[Group]) -> Change:
        """Each is compared on all the kernels that any of them changes."""
        if len(options) == 1:
            return options[0]
        touched = {number: groups[number] for option in options for number in option if number < len(groups)}
        best, least = options[-1], inf
        for option in options:
            if (seconds := self.seconds([*(touched | option).values()])) < NOTICEABLE * least:
                best, least = option, seconds
        return best if least < inf else next(each for each in options if len(groups) in each)


def _is_slight(function: StencilFunction) -> bool:
    """Whether it is an operation or two on each point of its inputs.

    While those are taken to be stored, a tile of it may look cheaper than it is once they have tiles of their own.
    """
    is_quick = all(node.op not in _SLOW for node in walk(function.stage.expressions()))
    return function.nodes <= 4 and is_quick and all(each.points == 1 for each in function.taps)


def _deepen(depths: dict[int, int], before: Mapping[int, int], overlaps: set[int]) -> None:
    for axis in {*before, *overlaps}:
        depths[axis] = max(depths.get(axis, 0), before.get(axis, 0) + (axis in overlaps))
