"""The cycles that one core spends on one body of a kernel, if all that it touches is in its first cache."""

from __future__ import annotations

from math import ceil, log2, prod

from msgspec import Struct

from vecc.analysis.stages.dependence import running_reads
from vecc.analysis.stages.rows import without_names
from vecc.cost.processors import Processor
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, walk
from vecc.ir.folds import Combiner
from vecc.ir.interning import cache_of_nodes
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.stmt import MOST_GATHERED_BYTES, LoopKind
from vecc.schedule.auto.cpu.predict.edges import scalar_columns
from vecc.schedule.auto.cpu.predict.nesting import Nesting
from vecc.schedule.auto.cpu.predict.prices import price_of
from vecc.schedule.auto.cpu.predict.widths import lane_bytes, usual_bytes
from vecc.schedule.auto.features.bodies import AccessPattern, Work, merge_operations
from vecc.schedule.auto.features.footprints import byte_runs, runs_on_axis, stretches
from vecc.schedule.auto.features.motion import moved_by
from vecc.schedule.auto.features.placed import Placed
from vecc.schedule.auto.rules import Situation

_LOOP_INSTRUCTIONS = 3
_LOOP_START_CYCLES = 6
_LANE_CYCLES = 1
"""To load or store one lane on its own."""
_LATENCY_CYCLES = 3
_THROUGH_MEMORY_CYCLES, _GATHER_CYCLES = 5, 25
_CONVERSION_STEPS = 3
"""To `f32` and back, around an operation on narrow floats."""
_SPARE_REGISTERS = 4
_EDGE_GROUPS = 1.5
_PERMUTE_INSTRUCTIONS = 5
_LEAST_PICKED = 4
"""With so many lanes in each register of a row, shuffling them out is quicker than loading each."""
_INDEX_INSTRUCTIONS = 4
"""For each access at an edge, which works out its own clamps."""


class _Trip(Struct):
    """The instructions of one trip of the innermost loop."""

    operations: float = 0
    loads: float = 0
    stores: float = 0
    lane_cycles: float = 0

    def cycles(self, machine: Processor) -> float:
        issued = (self.operations + self.loads + self.stores + _LOOP_INSTRUCTIONS) / machine.issued_per_cycle
        memory = self.loads / machine.loads_per_cycle + self.stores / machine.stores_per_cycle
        return self.lane_cycles + max(self.operations / machine.operations_per_cycle, memory, issued)


def core_cycles(placed: Placed, machine: Processor, situation: Situation) -> float:
    nesting = Nesting(placed)
    inner = prod(loop.extent for loop in [each for each in nesting.serial if each.extent > 1][-1:])
    in_vectors = _TripCycles(placed, nesting, machine, situation)
    if (scan := placed.nest.loops.scan) and scan.steps > 1 and not nesting.vector and not nesting.unrolled:
        return nesting.trips * in_vectors.step_among(scan.steps, inner)
    cycles = nesting.trips * (in_vectors.total() + (_LOOP_START_CYCLES + in_vectors.folding_cycles()) / inner)
    if nesting.vector and (columns := scalar_columns(placed, nesting)):
        at_edge = Nesting(placed, at_edge=True)
        in_turn = at_edge.trips / nesting.trips / nesting.vector[0].extent
        cycles += columns * in_turn * _TripCycles(placed, at_edge, machine, situation).total(_INDEX_INSTRUCTIONS)
    return cycles


class _TripCycles:
    def __init__(self, placed: Placed, nesting: Nesting, machine: Processor, situation: Situation) -> None:
        self.body, self.stage, self.widths = placed.body, placed.nest.stage, lane_bytes(placed.nest.stage)
        self.nesting, self.machine, self.situation = nesting, machine, situation

    def total(self, instructions_per_load: int = 0) -> float:
        trip = _Trip(sum(map(self._instructions, self.body.work)))
        for access in self.body.accesses:
            self._add_access(trip, access)
        trip.operations += instructions_per_load * trip.loads
        if (accumulators := self._accumulators()) + _SPARE_REGISTERS > self.machine.registers:
            trip.lane_cycles += accumulators / self.machine.stores_per_cycle
        return max(trip.cycles(self.machine), self._waiting_cycles(trip))

    def step_among(self, lanes: int, steps: float) -> float:
        """For one step of a chain whose running totals are in lanes. Its first and last groups are edges."""
        alone, registers = self.total(), self._registers(lanes, usual_bytes(self.stage))
        in_lanes = registers * (alone + 2 * log2(lanes) / self.machine.operations_per_cycle) / lanes
        at_edges = min(_EDGE_GROUPS * lanes / steps, 1)
        return (1 - at_edges) * in_lanes + at_edges * self.total(_INDEX_INSTRUCTIONS)

    def _registers(self, lanes: float, size_bytes: float) -> int:
        return ceil(lanes * size_bytes / self.machine.vector_bytes - 0.1) or 1

    def _instructions(self, work: Work) -> float:
        """A vector that is shifted along its lanes is another vector, so only unrolled copies share their work."""
        used = {variable: rate for variable, rate, _ in work.reach}
        count = prod(
            max(values * used[variable], 1) for variable, values in self.nesting.lanes.items() if variable in used
        )
        each = sum(
            number * price_of(operation) * self._registers(count, self.widths.get(operation[:2], 4))
            for operation, number in work.operations.items()
        )
        return each * work.instances(self.nesting.copies) * self.nesting.share_of_trips(used)

    def _add_access(self, trip: _Trip, access: AccessPattern) -> None:
        nesting = self.nesting
        used = moved_by(access.motions)
        alone = len(access.points) * prod(count for variable, count in nesting.copies.items() if variable in used)
        axes = range(len(access.shape))
        shared = prod(run.values for axis in axes for run in runs_on_axis(access, axis, nesting.copy_pieces))
        count = min(alone, shared) * nesting.share_of_trips(used)
        cost = self._access_in_lanes(access, lanes) if (lanes := nesting.lanes_of(used)) > 1 else _Trip(loads=1)
        # The taps that one unrolled row leaves for the next must wait in registers, or else on the stack.
        if shared < alone and len(access.points) * cost.loads + _SPARE_REGISTERS > self.machine.registers:
            trip.lane_cycles += (alone + shared) * cost.loads / self.machine.loads_per_cycle
        trip.operations += count * cost.operations
        trip.lane_cycles += count * cost.lane_cycles
        trip.loads += count * cost.loads * (not access.is_write)
        trip.stores += count * cost.loads * access.is_write

    def _access_in_lanes(self, access: AccessPattern, lanes: float) -> _Trip:
        """Its `loads` stand for stores too."""
        nesting, size = self.nesting, access.type.bytes
        gap_bytes = 0 if access.is_write else max(MAX_CHANNELS * size, self.machine.vector_bytes // _LEAST_PICKED)
        pieces, length = stretches(byte_runs(access, nesting.lane_pieces, False), size, gap_bytes)
        is_even = all(nesting.lanes.keys().isdisjoint(each.uneven_along) for each in access.motions)
        registers, pixels = self._registers(lanes, size), nesting.vector[0].extent
        if self._is_in_registers(access):
            return _Trip(_PERMUTE_INSTRUCTIONS * registers)
        if self._is_transposed(access, pieces):
            return _Trip(registers * log2(lanes), registers)
        if pieces > 1 or (access.array.buffer and self.situation.variant_of(access.array) == "strided"):
            return _Trip(lane_cycles=_LANE_CYCLES * max(pieces, pixels))
        if is_even:
            return _Trip(self._registers(length, 1) * (abs(length - lanes * size) >= size), self._registers(length, 1))
        if self.machine.vector_bytes == 64 and not access.is_write and lanes / pixels * size <= MOST_GATHERED_BYTES:
            return _Trip(_PERMUTE_INSTRUCTIONS * self._registers(pixels, 4), 2 * self._registers(pixels, 4))
        return _Trip(lane_cycles=_LANE_CYCLES * pixels)

    def _is_in_registers(self, access: AccessPattern) -> bool:
        """Whether it looks up a table that four of the widest registers hold."""
        is_lookup = not access.is_write and any(motion.scattered_by for motion in access.motions)
        return is_lookup and self.machine.vector_bytes == 64 and prod(access.shape) * access.type.bytes <= 256

    def _is_transposed(self, access: AccessPattern, pieces: float) -> bool:
        along = moved_by(access.motions[-1:])
        if self.stage.recurrence:
            return pieces > 1 and self.stage.loops[-1].variable in along
        return pieces > 1 and any(self.nesting.copies.get(variable, 1) >= pieces for variable in along)

    def _accumulators(self) -> float:
        """The registers that a generator's loop carries."""
        if not self.body.reductions or not any(loop.reduces for loop in self.nesting.serial):
            return 0
        term = self.body.reductions[0].args[1]
        copies = prod(loop.extent for loop in self.nesting.unrolled if not loop.reduces)
        lanes = prod(loop.extent for loop in self.nesting.vector)
        return len(self.body.reductions) * copies * self._registers(lanes, max(term.type.bytes, 2))

    def folding_cycles(self) -> float:
        """To combine the lanes' accumulators, after the loop."""
        lanes = prod(loop.extent for loop in self.nesting.vector if loop.reduces)
        merges = (merge_operations(fold) for node in self.body.reductions if (fold := node.reduction.fold))
        merging = sum(price_of(operation) * count for each in merges for operation, count in each.items())
        registers = self._registers(lanes, 4) * (lanes > 1)
        return _LATENCY_CYCLES * 2 * log2(lanes) + merging * (log2(lanes) + registers)

    def _window_cycles(self) -> float:
        """Its loop takes one term at a time, for all of a trip's registers."""
        is_slow = self.body.reductions[0].type.is_float
        return prod(self.body.extents) * (_LATENCY_CYCLES if is_slow else 1.5)

    def _waiting_cycles(self, trip: _Trip) -> float:
        """The least that a trip takes, because of operations that wait for one another."""
        nesting, innermost = self.nesting, self.nesting.serial[-1:]
        if self.body.reductions:
            in_turn = prod(loop.extent for loop in nesting.unrolled if loop.reduces) if innermost else 1
            if self.body.sides:
                return self._window_cycles()
            return in_turn * _merging_cycles(self.body.reductions[0]) * any(loop.reduces for loop in innermost)
        roots = tuple((self.stage if self.body.inner else without_names(self.stage)).expressions())
        if recurrence := self.stage.recurrence:
            carries = recurrence.carries
            carried = _chain_cycles(tuple(each.following for each in carries), tuple(each.variable for each in carries))
            return max(carried, self._overlapped_cycles(roots, trip))
        if any(loop.leaf.axis.ordered for loop in innermost):
            in_turn = prod(loop.extent for loop in nesting.unrolled if loop.leaf.kind is LoopKind.UNROLL)
            return in_turn * _chain_cycles(roots, tuple(running_reads(*roots))) + _THROUGH_MEMORY_CYCLES
        return self._overlapped_cycles(roots, trip)

    def _overlapped_cycles(self, roots: tuple[Expr, ...], trip: _Trip) -> float:
        """The registers of a trip are independent chains. The core also starts on later trips, as far as it can see."""
        nesting = self.nesting
        chains = prod(nesting.copies.values()) * self._registers(prod(nesting.lanes.values()), usual_bytes(self.stage))
        seen = self.machine.waiting_operations * chains / max(trip.operations, 1)
        return _chain_cycles(roots, ()) * chains / max(chains, seen)


def _merging_cycles(reduction: Expr) -> float:
    """How long each term waits for the one before."""
    if not isinstance(fold := reduction.reduction.fold, Combiner):
        return _LATENCY_CYCLES if reduction.type.is_float else 1
    return max(_chain_cycles((new,), (old,)) for old, new in zip(fold.first, fold.combined, strict=True))


@cache_of_nodes
def _chain_cycles(roots: tuple[Expr, ...], sources: tuple[Expr, ...]) -> float:
    """The longest chain of operations on data or floats, or the longest that starts at one of `sources`."""
    ready: dict[Expr, float] = dict.fromkeys(sources, 0)
    for node in walk(roots, lambda node: node.level <= LAUNCH_LEVEL or node in sources or node.op is Op.REDUCTION):
        waits = [ready[arg] for arg in node.args if arg in ready]
        if waits or (not sources and (node.op is Op.REF or node.type.is_float)):
            ready[node] = max(waits, default=0) + _latency_cycles(node, waits_for_index=bool(waits))
    return max(ready.values(), default=0)


def _latency_cycles(node: Expr, waits_for_index: bool) -> float:
    if node.op is Op.REF:
        return _GATHER_CYCLES if waits_for_index else _LATENCY_CYCLES
    steps = {Op.MATH: 12, Op.DIV: 4, Op.SQRT: 5, Op.CAST: node.type.is_float}.get(node.op, 1)
    is_slow = node.op is Op.MUL or (node.type.is_float and node.op not in (Op.ADD, Op.SUB))
    steps += _CONVERSION_STEPS * (node.type.is_narrow_float and node.op is not Op.CAST)
    return steps * (_LATENCY_CYCLES if is_slow else 2)
