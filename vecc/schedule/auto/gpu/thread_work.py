"""Choose what one thread computes, from the bytes that it moves, the reads that it shares and its code's size."""

from __future__ import annotations

from functools import cached_property
from math import gcd

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.reads import channels_of, distinct_points, reads_along, unrolled_trips
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, variables, walk
from vecc.ir.pipeline import StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import MAX_LANES, outermost_reductions
from vecc.schedule.auto.choice import (
    COALESCED,
    STRIDED,
    USUAL_VECTOR_BYTES,
    WORD_BYTES,
    ChosenLoops,
    part_of,
    vector_bytes,
)
from vecc.schedule.auto.common import StageChooser
from vecc.targets import Target

_NODE_BUDGET = 6000
"""About how many operations a thread's straight-line code may have, which bounds registers and compile time."""
_ROWS_BUDGET = 3500
"""Less, since more rows only save loads, and each takes registers."""
_ROWS = 4
_SCALARS_IN_FLIGHT = 8
_TILE_THREAD_ROWS = 4
_MOST_STAGED = 3


class ThreadWork(StageChooser):
    """Vectors along `x` with all their channels, in one row or several along `y`."""

    x: Expr
    y: Expr | None
    channel: tuple[Expr, int] | None
    planes: list[tuple[Expr, int]]
    """Outer variables with a few values, such as the colour of a planar image."""
    variant: Variant
    target: Target

    @property
    def channels(self) -> int:
        return self.channel[1] if self.channel else 1

    @cached_property
    def most_copies(self) -> int:
        """How many lanes and rows a thread can have, beside its channels and an unrolled generator."""
        trips = [unrolled_trips(node) or 1 for node in self.nodes if node.op is Op.REDUCTION]
        return MAX_LANES // (self.channels * max(trips, default=1))

    @cached_property
    def transposed_reads(self) -> list[Expr]:
        """The reads that a transpose makes."""
        along_y = reads_along(self.calls, self.y) if self.y is not None and not self.stage.nest else []
        return [call for call in along_y if self.x in variables(*call.args)]

    def choose(self, atomic: bool, shares_rows: bool) -> None:
        """With `shares_rows`, the threads that have reduced a row together also store it together."""
        along = reads_along(self.calls, self.x)
        element_bytes = self._element_bytes(along, atomic, shares_rows)
        is_long_filter = self._is_long_filter(along)
        lanes = self._lanes(element_bytes, is_long_filter)
        has_planes = not shares_rows and not self.stage.nest and self._unroll_planes(lanes)
        is_narrow = min([element_bytes, *(call.type.bytes for call in along)]) < WORD_BYTES
        gains_from_realigning = (is_narrow or is_long_filter) and not has_planes
        one_row = shares_rows or atomic or has_planes
        if self.variant == "strided":
            self.choice.reason = STRIDED
        elif self.variant != "unaligned" or (gains_from_realigning and self._can_realign(atomic)):
            self._rows_of_vectors(lanes, one_row, self._peels(atomic, is_narrow))
        else:
            self.choice.reason = COALESCED
            if not shares_rows:
                self._coalesced_scalars(one_row)
        if shares_rows:
            self.choice.add("gpu_threads", self.x, steps=4)

    def _element_bytes(self, along: list[Expr], atomic: bool, shares_rows: bool) -> int:
        """The size that vectors are fitted to: that of the outputs, or of the inputs where far more is read."""
        reads_dominate = along and (atomic or any(node.op is Op.REDUCTION for node in self.nodes)) and not shares_rows
        return max(each.type.bytes for each in (along if reads_dominate else [a.value for a in self.stage.assignments]))

    def _lanes(self, element_bytes: int, is_long_filter: bool) -> int:
        """The fewest that make whole vectors, or twice as many for a long filter, as far as the code's size allows."""
        width, size = vector_bytes(self.variant, self.target), self.channels * len(self.nodes)
        lanes = max(width // gcd(width, self.channels * element_bytes), self._period(self.x))
        if is_long_filter and self.y is None and element_bytes >= WORD_BYTES:
            lanes *= 2
        while lanes > 1 and (lanes * size > 2 * _NODE_BUDGET or lanes * _ROWS > self.most_copies):
            lanes //= 2
        return lanes

    def _peels(self, atomic: bool, is_narrow: bool) -> bool:
        """Peeled rows no longer share their reads. For elements of a word or more, that costs more than it gains."""
        has_unaligned_rows = self.variant == "unaligned" and (atomic or self.stage.array.buffer is not None)
        return has_unaligned_rows and (is_narrow or self.y is None)

    def _rows_of_vectors(self, lanes: int, one_row: bool, peels: bool) -> None:
        rows = 1 if one_row else self._rows_in_step(lanes) if peels else self._rows(lanes)
        most_rows = 1 << (self.most_copies // lanes).bit_length() - 1
        self._vectors(lanes, min(rows, most_rows), "peel" if peels else "spread")

    def _is_long_filter(self, along: list[Expr]) -> bool:
        """Whether four neighbouring points need at most half the reads that they would apart."""
        wide_enough = len(along) > 4 and all(call.type.bytes <= WORD_BYTES for call in along)
        return wide_enough and distinct_points(along, [(self.x, 4)]) <= 2 * distinct_points(along, [(self.x, 1)])

    def _period(self, variable: Expr) -> int:
        """How many values of the variable a thread must take for each `variable % n` in a condition to
        be a constant.
        """
        decisions = walk(node.args[0] for node in self.nodes if node.op in (Op.SELECT, Op.TABLE))
        divisors = [node.args[1] for node in decisions if node.op is Op.MOD and node.args[0] is variable]
        return max((each.integer for each in divisors if each.op is Op.CONST and each.integer in (2, 4, 8)), default=1)

    def _unroll_planes(self, lanes: int) -> bool:
        """A thread takes all planes if they are made from the same reads."""
        for variable, count in self.planes:
            one, every = (distinct_points(self.calls, [(variable, n)]) for n in (1, count))
            are_channels = any(call.args[-1:] == (variable,) and channels_of(call.ref.func) for call in self.calls)
            if (are_channels or 2 * every <= count * one + 1) and count * lanes * len(self.nodes) <= 2 * _NODE_BUDGET:
                self.choice.add("unroll", variable)
                return True
        return False

    def _can_realign(self, atomic: bool) -> bool:
        """A row can be peeled to the boundary of one output only."""
        peelable = atomic or not self.stage.array.buffer or len(self.stage.assignments) == 1
        choices = [node.args[0] for node in self.nodes if node.op is Op.SELECT and node.level >= DATA_LEVEL]
        # Peeling moves the vectors, so lanes no longer agree on `x % 2` or `x < half`.
        by_position = any(c.op is not Op.LIKELY and c.level < DATA_LEVEL and self.x in variables(c) for c in choices)
        return bool(peelable) and not self.transposed_reads and not by_position

    def _rows(self, lanes: int) -> int:
        """Several, if neighbouring rows read some of the same elements, or if even and odd rows differ."""
        y, size = self.y, len(self.nodes)
        if y is None or self.stage.nest or (outermost_reductions(self.stage.expressions()) and size > 100):
            return 1
        if self.transposed_reads:
            pixel_bytes = min(call.type.bytes for call in self.transposed_reads) * self.channels
            return max(USUAL_VECTOR_BYTES // gcd(USUAL_VECTOR_BYTES, pixel_bytes), 2)
        if (period := self._period(y)) > 1 and period * lanes * self.channels * size <= 2 * _NODE_BUDGET:
            return period
        return self._rows_sharing_work(y, lanes)

    def _rows_sharing_work(self, y: Expr, lanes: int) -> int:
        size, varying = len(self.nodes), [call for call in self.calls if self.x in variables(*call.args)]
        one, two = (distinct_points(varying, [(y, rows)]) for rows in (1, 2))
        if two == 2 * one:
            # The rows share no reads. When they cannot be merged into one either, give each thread several of them,
            # so that the cost of computing a row's address is shared.
            cannot_merge = any(self.x not in call.args or y not in call.args for call in varying)
            return _ROWS if cannot_merge and lanes > 1 and self.variant == "aligned" and size * lanes < 300 else 1
        # Lanes and rows share a stencil's work about as they share its reads.
        new_per_point = distinct_points(varying, [(y, 2), (self.x, 2)]) / (4 * one) if one else 1
        fitting = (rows for rows in (_ROWS, 2) if rows * lanes * self.channels * size * new_per_point <= _ROWS_BUDGET)
        return next(fitting, 1)

    def _rows_in_step(self, lanes: int) -> int:
        """Rows 16 apart are equally misaligned whatever the pitch, so a thread that takes several of
        them peels once.
        """
        if self.y is None or self.stage.nest or _ROWS * lanes * self.channels * len(self.nodes) > _NODE_BUDGET / 4:
            return 1
        self.choice.add("split", self.y, self.y, part_of(self.y, "phase"), USUAL_VECTOR_BYTES)
        return _ROWS

    def _vectors(self, lanes: int, rows: int, tail: str) -> None:
        choice, x, y = self.choice, self.x, self.y
        if self.channel:
            choice.add("vectorize", self.channel[0])
        if rows > 1 and y is not None and self.transposed_reads and len(self.stage.pure) <= 3:
            # Eight threads by four use whole sectors both along the rows written and along those read.
            ys, xs = ([part_of(v, part) for part in ("block", "thread", "lane")] for v in (y, x))
            choice.add("split", y, y, ys[2], rows)
            choice.add("split", x, x, xs[2], lanes, tail=tail)
            choice.add("reorder", y, x, ys[2], xs[2])
            choice.add("unroll", ys[2])
            choice.add("vectorize", xs[2])
            choice.add("gpu_tile", y, x, ys[0], xs[0], ys[1], xs[1], 16, 8)
            self._other_axes_on_blocks()
            return
        if rows > 1 and y is not None:
            choice.add("unroll", y, rows)
        if lanes > 1:
            choice.add("vectorize", x, lanes, tail=tail)

    def _other_axes_on_blocks(self) -> None:
        for variable, _ in self.stage.pure:
            if variable not in (self.x, self.y) and variable.symbol.name not in self.choice.names():
                self.choice.add("gpu_blocks", variable)

    def _coalesced_scalars(self, one_row: bool) -> None:
        """Neighbouring threads take neighbouring elements, and each takes several to keep loads in flight."""
        choice, x, y, size = self.choice, self.x, None if one_row else self.y, len(self.nodes)
        if y is not None and (staged := self._worth_staging()):
            self._through_shared_memory(y, staged)
        elif y is not None and (rows := self._rows(1)) > 1:
            choice.add("unroll", y, _SCALARS_IN_FLIGHT if size < 60 else rows)
        elif not self.channel and not self.stage.nest and size * _SCALARS_IN_FLIGHT < _NODE_BUDGET / 4:
            inner, copy, thread = (part_of(x, part) for part in ("inner", "copy", "thread"))
            choice.add("split", x, x, inner, _SCALARS_IN_FLIGHT * self.target.warp_threads)
            choice.add("split", inner, copy, thread, self.target.warp_threads)
            choice.add("fuse", x, thread, x)
            choice.add("unroll", copy)
        if self.channel:
            channel, count = self.channel
            one, every = (distinct_points(self.calls, [(channel, n)]) for n in (1, count))
            if every < count * one:
                choice.add("unroll", channel)

    def _worth_staging(self) -> list[Expr]:
        """The transposed reads that move by one element for each step of the stage."""

        def is_plain(call: Expr) -> bool:
            terms = [term for index in call.args for term in Knowledge().poly(index).terms]
            moving = [(atoms, step) for atoms, step in terms if atoms[0].level > LAUNCH_LEVEL]
            by_one = all(len(atoms) == 1 and atoms[0].op is Op.VAR and abs(step) == 1 for atoms, step in moving)
            return by_one and all(len(set(variables(index)) & {self.x, self.y}) < 2 for index in call.args)

        plain = [call for call in self.transposed_reads if is_plain(call) and self.x not in variables(call.args[-1])]
        simple = not self.channel and len(self.stage.pure) <= 3 and not outermost_reductions(self.stage.expressions())
        return plain if simple and len(plain) <= _MOST_STAGED else []

    def _through_shared_memory(self, y: Expr, reads: list[Expr]) -> None:
        """A tile is read along its rows, and then across them from shared memory."""
        choice, side = self.choice, 32
        ys, xs = ([part_of(v, part) for part in ("block", "thread", "copy")] for v in (y, self.x))
        choice.add("tile", y, self.x, ys[0], xs[0], ys[1], xs[1], side, side)
        choice.add("split", ys[1], ys[2], ys[1], _TILE_THREAD_ROWS)
        choice.add("reorder", ys[1], xs[1], ys[2])
        choice.add("unroll", ys[2])
        choice.add("gpu_threads", ys[1], xs[1])
        choice.add("gpu_blocks", ys[0], xs[0])
        self._other_axes_on_blocks()
        for call in reads:
            down = next(f"_{axis}" for axis, index in enumerate(call.args) if self.x in variables(index))
            copy = ChosenLoops(StageName(f"{call.ref.func.name}@{len(choice.staged)}"), reason=COALESCED)
            copy.add("split", down, "copy", down, _TILE_THREAD_ROWS)
            copy.add("unroll", "copy")
            copy.add("gpu_threads", down, f"_{len(call.args) - 1}")
            choice.staged.append((call, xs[0], copy))
