"""Which functions can share the tiles of one host, and the sizes that those tiles could have."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.stages.dependence import variables_with_own_axes
from vecc.analysis.stages.padding import arrays_with_edges, edge_reads
from vecc.analysis.stages.reads import free_variables, row_axis
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.stage import RUNNING, Array, Stage, outermost_reductions
from vecc.ir.staged import StagedProgram, TileSize
from vecc.schedule.auto.cpu.blocks import is_whole_in_tile
from vecc.schedule.auto.cpu.roles import ParallelLoops
from vecc.schedule.auto.cpu.updates import wants_atomics
from vecc.schedule.auto.sizes import power_of_two_below
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.cache_tiles.boxes import Box, along, box_read, moving_variables, whole
from vecc.transform.padded_copies import with_padded_copy

_MOST_STAGES = 24
"""Each nests the rest of the kernel one level deeper, and adds to the time that lowering it takes."""
_HEIGHTS = (128, 64, 32, 16, 8)
_WIDTHS = (8192, 4096, 2048, 1024, 512, 256, 128, 64)
_MOST_SIZES = 3
_SHARE_OF_CACHE = 0.55
"""Of a core's second cache, or of the most that a kernel may declare, for all its tiles. Their rows are padded too."""


class TileGroup(Struct):
    """A kernel's own stage, and the functions that are computed in its tiles."""

    schedule: Schedule
    x: Expr
    y: Expr | None
    boxes: dict[Stage, Box]
    """The host first, and each stage before those that it reads."""
    may_pad: bool
    """`pad_at` on a definition serves its updates too, so of each function's stages only the last may have copies."""

    @property
    def host(self) -> Stage:
        return next(iter(self.boxes))

    @property
    def label(self) -> str:
        inside = dict.fromkeys(stage.array.name for stage in list(self.boxes)[1:])
        return show_stage(self.host.name) + (f" with {', '.join(inside)}" if inside else "")

    def box_of(self, array: Array) -> Box | None:
        users = {s: box for s, box in self.boxes.items() if s.array is not array and s.reads(array)}
        moving = moving_variables(self.boxes[self.host])
        return box_read(array, users, moving, self.schedule.declared, self.schedule.sizes)

    def sizes(self) -> list[TileSize]:
        """For a few widths, the tallest tile that stays in the cache. Then a lower one, so that each core has some."""
        found: list[TileSize] = []
        for size in self._fitting():
            if not found or (size[0] > found[-1][0] and self.repeated(size) < 0.97 * self.repeated(found[-1])):
                found.append(size)
        found = sorted(found, key=self.repeated)[:_MOST_SIZES]
        cores = self.schedule.target.cores
        most_rows = self._typical(self.y) // (2 * cores) if self.y and cores > 1 else _HEIGHTS[0]
        lower = [
            (max(min(rows // 4, most_rows), _HEIGHTS[-1]), columns) for rows, columns in found if rows > _HEIGHTS[-2]
        ]
        lower = [(power_of_two_below(rows), columns) for rows, columns in lower]
        return [*found, *sorted(lower, key=self.repeated)[:1]]

    def _typical(self, variable: Expr) -> int:
        body = self.schedule.features.body(self.host)
        return body.extents[body.variables.index(variable)]

    def _fitting(self) -> Iterator[TileSize]:
        target = self.schedule.target
        most_bytes = _SHARE_OF_CACHE * min(target.cache_bytes[1], target.shared_bytes)
        heights = [n for n in _HEIGHTS if n < 2 * max(self._typical(self.y), _HEIGHTS[-1])] if self.y else [1]
        arrays = {stage.array: box for stage, box in list(self.boxes.items())[1:]}
        for columns in (n for n in _WIDTHS if n < 2 * max(self._typical(self.x), _WIDTHS[-1])):
            for rows in heights:
                sizes = (self._points(box, (rows, columns)) * a.point_bytes for a, box in arrays.items())
                if sum(sizes) <= most_bytes:
                    yield rows, columns
                    break

    def repeated(self, size: TileSize) -> float:
        """The most times over that a function's points are computed, for the margins that tiles share."""
        return max(self._points(box, size) / self._points(box, size, False) for box in self.boxes.values())

    def _points(self, box: Box, size: TileSize, with_margins: bool = True) -> float:
        counts = {self.y: size[0], self.x: size[1]}
        moving = [float(e.scale) * counts.get(e.variable, 1) + e.margin * with_margins for e in box if e.variable]
        return prod(moving) * prod(max(each.margin, 1) for each in box if not each.variable)

    def padded(self) -> TileGroup | None:
        """With a padded copy of each array that it reads past the ends of rows. None if it can have no such copy."""
        if not self.may_pad:
            return None
        group, written = self, {stage.array for stage in self.boxes if stage.name.update is not None}
        for array in dict.fromkeys(each for stage in reversed(self.boxes) for each in arrays_with_edges(stage)):
            stages = list(reversed(group.boxes))
            if array in written or (len(self.boxes) == 1 and _is_read_once(array, self.host)):
                continue
            if not (found := with_padded_copy(array.name, self.host.name, stages, self.schedule)):
                continue
            stages, copier = found
            boxes = dict(
                zip(reversed([each for each in stages if each is not copier]), group.boxes.values(), strict=True)
            )
            if box := replace(group, boxes=boxes).box_of(copier.array):
                group = replace(group, boxes={stage: boxes.get(stage, box) for stage in reversed(stages)})
        return None if group is self else group


class Grouper:
    def __init__(self, program: StagedProgram, schedule: Schedule) -> None:
        self._schedule, self._positions = schedule, {stage: n for n, stage in enumerate(program.roots)}
        self._readers: dict[Array, set[Stage]] = {}
        self._writers: dict[Array, list[Stage]] = {}
        for stage in self._positions:
            for call in (call for call in program.reads_of(stage) if call.ref.version != RUNNING):
                self._readers.setdefault(call.ref.func, set()).add(stage)
            for array in {each.target.func for each in stage.assignments}:
                self._writers.setdefault(array, []).append(stage)
        named = {name.func for name in (*schedule.written, *(each.host for each in program.attachments))}
        alone = (stage for stage, *others in program.kernels if not others and stage.name.func not in named)
        self._plain = set(filter(_is_plain, alone))
        """The stages that may have tiles, or be computed in another's."""
        self._unplaced = {each.stage.func for each in program.chosen if each.name == "compute_root"}
        self._boxes: dict[tuple[object, ...], Box | None] = {}

    def groups(self, most_repeated: float) -> list[TileGroup]:
        """Works back from the last stage, so that each function can join the group that all its readers are in."""
        groups: dict[Stage, TileGroup] = {}
        for stage in (each for each in reversed(self._positions) if each in self._plain and each not in groups):
            if group := self._join_readers(stage.array, groups, most_repeated) or self._group_around(stage):
                groups.update(dict.fromkeys(group.boxes, group))
        return [group for stage, group in groups.items() if stage is group.host]

    def _join_readers(self, array: Array, groups: dict[Stage, TileGroup], most_repeated: float) -> TileGroup | None:
        """The one group that has all its readers, with the array added, if there is such a group and it has room."""
        if not self._can_wait(array):
            return None
        group, *others = (groups.get(user) for user in self._readers[array])
        if group is None or any(each is not group for each in others) or len(group.boxes) > _MOST_STAGES:
            return None
        if (key := (group.host, array)) not in self._boxes:
            self._boxes[key] = group.box_of(array)
        if (box := self._boxes[key]) is None:
            return None
        larger = replace(group, boxes=group.boxes | dict.fromkeys(reversed(self._writers[array]), box))
        return larger if any(larger.repeated(size) <= most_repeated for size in larger.sizes()) else None

    def _can_wait(self, array: Array) -> bool:
        """Whether all its stages can run later, and together, with nothing that they or its readers see changed."""
        if array.name not in self._unplaced or array not in self._readers:
            return False
        own, position, writers = self._writers[array], self._positions, self._writers
        sources = {call.ref.func for stage in own for call in stage.calls()} - {array}
        is_alone = all(s in self._plain and each.target.func is array for s in own for each in s.assignments)
        are_final = all(position[writers[each][-1]] < position[own[0]] for each in sources & writers.keys())
        return is_alone and are_final and min(map(position.__getitem__, self._readers[array])) > position[own[-1]]

    def _group_around(self, host: Stage) -> TileGroup | None:
        """A new group with this stage as its host, if it has long rows to cut into tiles."""
        loops = ParallelLoops.of(host)
        short = {variable: count for variable, count in loops.extents.items() if is_whole_in_tile(loops, variable)}
        y = loops.outer[-1] if loops.outer else None
        if loops.x is None or loops.x in short or (y in short and not short.keys() >= set(loops.outer)):
            return None
        box = [whole(short[v]) if v in short else along(v) for v, _ in host.pure]
        is_last = host is self._writers[host.array][-1]
        return TileGroup(self._schedule, loops.x, None if y in short else y, {host: box}, is_last)


def _is_read_once(array: Array, stage: Stage) -> bool:
    """Whether each point reads one place in a row, as in a crop or a letterbox. The copy would have the same edges."""
    place, *others = {each.point[row_axis(array)] for each in edge_reads(stage) if each.ref.func is array}
    return not others and len(free_variables(place)) == 1


def _is_plain(stage: Stage) -> bool:
    """Whether each of its points stands alone, and shares no reduction with the rest of its row."""
    x, indices = ParallelLoops.of(stage).x, stage.assignments[0].indices
    is_pointwise = len(stage.pure) == len(indices) and len(variables_with_own_axes(stage)) == len(indices)
    is_local = all(x in free_variables(node) for node in outermost_reductions(stage.expressions()))
    one_pass = not any(node.op is Op.REDUCTION and node.reduction.block_loops for node in walk(stage.expressions()))
    return x is not None and is_pointwise and is_local and one_pass and not wants_atomics(stage)
