"""The loops around a stage's vectors: blocks for the cores, and the rows or tiles in each."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Literal

from msgspec import Struct

from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.reads import free_variables
from vecc.analysis.stages.rows import row_starts
from vecc.ir.expr import Expr
from vecc.ir.pipeline import Binding, Loop
from vecc.ir.stage import Stage, outermost_reductions
from vecc.ir.staged import TileSize
from vecc.schedule.auto.choice import ChosenLoops, part_of
from vecc.schedule.auto.common import ROW_CHUNK
from vecc.schedule.auto.cpu.roles import ParallelLoops
from vecc.schedule.auto.rules import Situation
from vecc.schedule.merges import possible_merges

Name = Expr | str
Placement = Literal["inside", "around each row", "around all rows"]
"""Of an update's ordered loops."""

_SCAN_BYTES = 4096
"""How much of each row a block takes through an update that runs down columns."""
_SHORT_AXIS = 32
_BLOCKS_PER_CORE, _SHORTEST_CHUNK = 4, 256


def tile_loop(x: Expr, stage: Stage) -> str:
    """The loop over a stage's tiles along this variable."""
    return part_of(x, "tile", stage)


class BlockLoops(Struct):
    stage: Stage
    loops: ParallelLoops
    x: Expr
    situation: Situation
    choice: ChosenLoops
    placement: Placement = "inside"

    def add(self, lanes: int, copied: Expr | None, count: int, tile: TileSize | None, in_lanes: bool) -> None:
        """From the outside in: blocks, the loops within a block, `x`, `count` values of `copied`, lanes, channels."""
        is_whole = copied is not None and self.loops.extents.get(copied) == count and not (tile and self._is_y(copied))
        outer = [variable for variable in self.loops.outer if not (is_whole and variable is copied)]
        if copied is not None and not is_whole and not self._is_y(copied):
            # Its further values read what the first did, so they follow while the row is still in the cache.
            outer.remove(copied)
            blocks, within = self._split_into_blocks(outer, tile)
            within.append(copied)
        else:
            blocks, within = self._split_into_blocks(outer, tile)
        copies: list[Name] = [] if copied is None else [copied] if is_whole else self._split_off(copied, "copy", count)
        lane = self._split_off(self.x, "lane", lanes, tail="spread")
        # In a row stage each copy is a whole row, with what its points share.
        loops = [*copies, *within, self.x] if self.stage.by_rows else [*within, self.x, *copies]
        self._order([*blocks, *loops], copies, lane, in_lanes)
        if self.situation.is_root:
            self._on_blocks(blocks)

    def add_squares(self, lanes: int, rows: int, tile: TileSize) -> None:
        """For a transpose. The last strip of rows overlaps the one before if it may: a partial one is gathered."""
        tail = "guard" if running_reads(*self.stage.expressions()) else "shift_inwards"
        copies = self._split_off(self.loops.outer[-1], "copy", rows, tail=tail)
        blocks, within = self._split_into_blocks(self.loops.outer, (max(tile[0] // rows, 1), tile[1]))
        lane = self._split_off(self.x, "lane", lanes, tail="spread")
        self._order([*blocks, *within, self.x, *copies], copies, lane, in_lanes=True)
        self._on_blocks(blocks)

    def _loops_around_row(self) -> int | None:
        """Only these can go on blocks, each of which would otherwise work out again what a row's points share."""
        stage, shared = self.stage, []
        for n, level in enumerate(stage.nest if stage.by_rows else ()):
            if isinstance(level, Binding) and outermost_reductions([level.value]):
                shared.append(len(stage.pure) + sum(isinstance(each, Loop) for each in stage.nest[:n]))
        return min([*row_starts(stage), *shared], default=None)

    def _is_y(self, variable: Expr) -> bool:
        return variable is self.loops.outer[-1]

    def _split_into_blocks(self, outer: Sequence[Expr], tile: TileSize | None) -> tuple[list[Name], list[Name]]:
        """The loops over blocks, and those between them and `x`."""
        x = self.x
        around = [loop.variable for loop in self._loops_around()]
        if tile and outer:
            y = outer[-1]
            self.choice.add("tile", y, x, tile_loop(y, self.stage), tile_loop(x, self.stage), y, x, *tile)
            short = [each for each in outer[:-1] if is_whole_in_tile(self.loops, each)]
            return [
                *(each for each in outer[:-1] if each not in short),
                tile_loop(y, self.stage),
                tile_loop(x, self.stage),
            ], [
                y,
                *short,
                *around,
            ]
        if tile:
            self.choice.add("split", x, tile_loop(x, self.stage), x, tile[1])
            return [tile_loop(x, self.stage)], [*around]
        if (count := self._loops_around_row()) is not None:
            loops = [*(variable for variable, _ in self.stage.pure), *(loop.variable for loop in self.stage.loops)]
            count = min([count, *map(loops.index, around)])
            return [*loops[:count]], [*loops[count : loops.index(x)]]
        if self.placement == "around all rows":
            return self._around_rows(outer, around)
        if self.situation.is_root and (chunk := self._chunk()):
            self.choice.add("split", x, part_of(x, "chunk", self.stage), x, chunk)
            return [*outer, part_of(x, "chunk", self.stage)], [*around]
        return [*outer], [*around]

    def _around_rows(self, outer: Sequence[Expr], around: Sequence[Name]) -> tuple[list[Name], list[Name]]:
        """Each core takes a share of the rows, and goes through all the steps for that share."""
        *others, y = outer
        body = self.situation.features.body(self.stage)
        rows = -(-body.extents[body.variables.index(y)] // self.situation.target.cores)
        self.choice.add("split", y, part_of(y, "chunk", self.stage), y, min(rows, ROW_CHUNK))
        return [*others, part_of(y, "chunk", self.stage)], [*around, y]

    def _split_off(self, variable: Expr, part: str, factor: int, **options: str) -> list[Name]:
        """The new inner loop, unless the factor is too small to make one."""
        if factor <= 1:
            return []
        self.choice.add("split", variable, variable, part_of(variable, part, self.stage), factor, **options)
        return [part_of(variable, part, self.stage)]

    def _order(self, loops: Sequence[Name], copies: Sequence[Name], lane: Sequence[Name], in_lanes: bool) -> None:
        """`loops` go outermost, and any ordered loops of an update that are not among them go innermost."""
        channel = [self.loops.channel] if self.loops.channel else []
        placed = (*loops, *channel, *self.loops.outer)
        serial = [loop.variable for loop in self.stage.loops if loop.variable not in placed]
        self.choice.add("reorder", *loops, *lane, *channel, *serial)
        for each in copies:
            self.choice.add("unroll", each)
        for each in [*lane, *channel] if in_lanes else ():
            self.choice.add("vectorize", each)

    def _on_blocks(self, names: Sequence[Name]) -> None:
        """A grid has three axes."""
        for name in names[1:-2]:
            self.choice.add("fuse", names[0], name, names[0])
        if names:
            self.choice.add("gpu_blocks", *names[: len(names) > 2], *names[-2:])

    def _chunk(self) -> int | None:
        """How much of a long row one block takes. None where each chunk would repeat a reduction of its whole row."""
        body, blocks = self.situation.features.body(self.stage), _BLOCKS_PER_CORE * self.situation.target.cores
        typical, reductions = (
            dict(zip(body.variables, body.extents, strict=True)),
            outermost_reductions(self.stage.expressions()),
        )
        rows, length = prod(typical[each] for each in self.loops.outer), typical[self.x]
        chunk = _SCAN_BYTES // self.stage.array.types[0].bytes if self._loops_around() or reductions else ROW_CHUNK
        if self.situation.target.cores > 1 and (reductions or self.stage.loops):
            # A few short rows may then be much work.
            chunk = min(chunk, max(1 << (rows * length // blocks).bit_length() >> 1, _SHORTEST_CHUNK))
        # Without chunks, the ends of a row's vectors are worked out once for all rows.
        are_rows_enough = length <= chunk and rows >= blocks and not possible_merges(self.stage)
        is_local = all(self.x in free_variables(node) for node in reductions)
        # With no other loop on blocks, each vector would be a block of its own.
        is_short = self.loops.extents.get(self.x, inf) <= chunk and bool(self.loops.outer)
        return chunk if is_local and not are_rows_enough and not is_short else None

    def _loops_around(self) -> list[Loop]:
        return ordered_loops(self.stage, self.loops) if self.placement != "inside" or self.stage.by_rows else []


def ordered_loops(stage: Stage, loops: ParallelLoops) -> list[Loop]:
    """Those of an update, if they can go around its rows."""
    ordered = [loop for loop in stage.loops if loop.variable not in (*loops.outer, loops.x, loops.channel)]
    is_plain = all(map(is_formula_loop, ordered)) and list(stage.nest[: len(stage.loops)]) == stage.loops
    return ordered if is_plain or stage.by_rows else []


def is_whole_in_tile(loops: ParallelLoops, variable: Expr) -> bool:
    """Whether it is so short that each tile has all its values, as it has all of an image's planes."""
    return loops.extents.get(variable, inf) <= _SHORT_AXIS
