"""Add up the instructions, traffic, waits and registers of each body of a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, log, log2, prod

from msgspec.structs import replace

from vecc.analysis.memory.slots import Slots, life_of
from vecc.analysis.stages.rows import column_totals
from vecc.cost.machines import Machine
from vecc.cost.resources import (
    LINE_BYTES,
    SECTOR_BYTES,
    WARP_THREADS,
    Atomics,
    Chain,
    Instructions,
    Local,
    Resources,
    Traffic,
)
from vecc.cost.time import blocks_sharing_an_sm
from vecc.ir.expr import Expr, Op
from vecc.ir.folds import Combiner, is_long_list, sorts_maxima
from vecc.ir.stage import Array, Private, Stage
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.common import may_crowd, private_element_bytes
from vecc.schedule.auto.features.bodies import AccessPattern, merge_operations
from vecc.schedule.auto.features.footprints import box_of, byte_runs, units_touched, values_of
from vecc.schedule.auto.features.placed import PlacedKernel
from vecc.schedule.auto.gpu.passes import registers_kept_per_element
from vecc.schedule.auto.gpu.predict import accesses
from vecc.schedule.auto.gpu.predict.arithmetic import Price, body_price, price_of
from vecc.schedule.auto.gpu.predict.launch import ON_THREADS, PredictedLaunch, Share
from vecc.schedule.auto.gpu.predict.registers import MOST_REGISTERS, WORDS_IN_FLIGHT, registers_for
from vecc.schedule.auto.gpu.predict.traffic import Moved, left_in_l2, moved_bytes
from vecc.schedule.auto.rules import Situation
from vecc.schedule.merges import possible_merges

_CROWDED_LINES = 32
"""Real data is seldom even. The busiest line is taken to get as many updates as if an array had only so many."""
_CLAIM = 8
"""Instructions that find an element's slot and test its owner."""
# These were fitted, roughly, to the code that ptxas makes of the sample pipelines.
_PROLOGUE, _LOOP_STEP, _ROW_ADDRESS = 16, 4, 2.5
"""Instructions that start a thread, go round a loop, and find one row of an access."""
_EDGE_ELEMENT = 50
"""Instructions for an element outside the vectors, with its tests, and with the path that its warp's vectors take."""
_CYCLES_AN_INSTRUCTION = 2.2
"""Of a warp that runs alone."""
_LATER_LIVE_SHARE = 0.2
_KEPT_ROW_REGISTERS, _WORDS_BESIDE_KEPT_ROW = 2.2, 20
"""For each word of a row that is kept, and beside those: `ptxas` starts on a pass while the last is being combined."""
_COLUMN_STEP_REGISTERS = 6
"""For each kept step down a column: its own addresses and predicate."""
_KEPT_PASS = 30
"""Instructions that mask a loop's kept steps, and find that the row has no more."""
_COMBINING_STEP = 5
"""Instructions for each halving of the threads that share a generator."""
_SORTING_STEP, _IN_MEMORY = 7, 10
"""Instructions to compare and move one key of a `topk`, and how many times as long that takes in local memory."""


def _elements_updated(access: AccessPattern, share: Share, private: Private | None) -> int:
    """How many elements in shared memory a block's atomics are spread over."""
    elements = prod(box_of(access, share.block))
    if private and not all(each.is_plain or each.scattered_by for each in access.motions):
        axes = zip(access.motions, box_of(access, share.block), access.shape, strict=True)
        reached = prod(size if motion.is_plain else extent for motion, size, extent in axes)
        elements = min(reached, private.elements or elements)
    return elements


def _in_long_loops(share: Share, loaded: float, results: float) -> float:
    """The further words that a generator's loop keeps: all that it has in flight, its counters, and a sum's carries."""
    is_long = share.own_trips > 1 and any(leaf.team.unroll > 1 for leaf in share.placed.loops.leaves)
    return 24 + loaded / 2 + 2 * results if share.placed.body.reductions and is_long and not share.is_kept else 0


def _state_words(node: Expr) -> float:
    """Of a long list, each thread has only one key."""
    if not (fold := node.reduction.fold):
        return node.type.bytes / 4
    return sum(ceil(each.type.bytes / 4) for each in fold.nothing[: fold.width if is_long_list(fold) else None])


def _shared_bytes(kernel: PlacedKernel, shared: set[Array]) -> int:
    """Tiles at one loop of the kernel's own stage take each other's memory, as in `lower/nests/shared_tiles.py`."""
    host, slots, left = kernel.bodies[0].nest, defaultdict[object, Slots](Slots), set(shared)
    for producer in reversed(host.loops.producers if len(shared) > 2 else ()):
        if (array := producer.nests[0].stage.array) in left:
            left.remove(array)
            for type in array.types:
                slots[producer.at].take(prod(kernel.tiles[array].shape) * type.bytes, *life_of(producer, host))
    return sum(sum(each.sizes_bytes) for each in slots.values()) + sum(kernel.tiles[array].size_bytes for array in left)


def _masked_loops(share: Share) -> int:
    """Those that a pass over a row starts, and finishes with its ends, for each trip."""
    teams = [leaf.team for leaf in share.placed.loops.leaves if leaf.kind is LoopKind.THREAD]
    return len(teams) if share.placed.nest.stage.by_rows and len(teams) > 1 else sum(team.keep > 0 for team in teams)


def _steps_in_turn(share: Share) -> int:
    """Where a row is read again to be stored, each kept line's loads wait for the last line's stores."""
    is_read_again = share.own_trips > 1 and not share.placed.body.reductions and _masked_loops(share) > 2
    return max(leaf.team.keep for leaf in share.placed.loops.leaves) or 1 if is_read_again else 1


class Tally:
    def __init__(self, kernel: PlacedKernel, situation: Situation, gpu: Machine) -> None:
        self._kernel, self._situation, self._gpu = kernel, situation, gpu
        self._launch = PredictedLaunch(kernel, situation.target)
        self._counts: dict[str, float] = defaultdict(float)
        """For one block, or along its slowest warp."""
        self._global: list[tuple[AccessPattern, Share, accesses.Instructions]] = []
        self._words = 0.0
        self._shared = {
            array for array, tile in kernel.tiles.items() if not any(x.leaf.kind in ON_THREADS for x in tile.around)
        }
        self._shared_bytes = _shared_bytes(kernel, self._shared)
        self._add_instructions(Price(alu=_PROLOGUE / 4), self._launch.warps, 1, _PROLOGUE)
        self._kept: set[object] = set()
        """The arrays and the slow functions that some pass over a row has in registers for the others."""
        for share in sorted(self._launch.shares, key=lambda each: each.is_kept and not each.placed.body.reductions):
            self._add_body(share)

    def _add_instructions(self, price: Price, warp_runs: float, trips: float, others: float = 0) -> None:
        for pipe, count in zip(Price._fields, price, strict=True):
            self._counts[pipe] += count * warp_runs
        self._counts["issued"] += (sum(price) + others) * warp_runs
        self._counts["cycles"] += (sum(price) + others) * trips * _CYCLES_AN_INSTRUCTION

    def _add_body(self, share: Share) -> None:
        body, tile = share.placed.body, values_of(share.lanes)
        price = body_price(body, tile, self._kept if share.is_kept else ())
        self._add_instructions(price, share.warp_runs, share.trips, _LOOP_STEP * (share.own_trips > 1))

        fresh = [each for each in body.accesses if each.is_write or not (share.is_kept and each.array in self._kept)]
        words = sum(self._add_access(access, share) for access in fresh)
        self._add_margins(share)
        if share.is_kept:
            self._kept.update(each.array for each in fresh if not each.is_write)
            self._kept.update(each for work in body.work for each in work.operations if each.op is Op.MATH)
            words = max(
                words, _KEPT_ROW_REGISTERS * prod(tile.values()) * registers_kept_per_element(share.placed.nest.stage)
            )
            words += _WORDS_BESIDE_KEPT_ROW
        masking = _KEPT_PASS * _masked_loops(share)
        self._add_instructions(Price(alu=masking / 2), share.warp_runs, share.trips, masking / 2)
        results = sum(map(_state_words, body.reductions)) * prod(tile.get(v, 1) for v in body.free)
        self._words = max(self._words, words + results + _in_long_loops(share, words, results))
        if share.row_threads > 1:
            self._add_combining(share, max(1, results))
        else:
            self._add_insertions(share, prod(tile.values()), prod(tile.get(v, 1) for v in body.free))
        if not body.reductions and share.placed.nest.stage.array in self._shared:
            self._counts["barriers"] += share.trips / share.own_trips

    def _add_margins(self, share: Share) -> None:
        """Where a row is too near its end to be realigned, each element gets a thread. That is most of a short row."""
        body, stage = share.placed.body, share.placed.nest.stage
        margins = max((code.margins for _, own, code in self._global if own is share), default=0)
        if margins and not body.reductions and not possible_merges(stage):
            elements = margins * prod(each.values for each in share.lanes) * share.warp_runs
            others = _EDGE_ELEMENT + (1 + _ROW_ADDRESS) * sum(len(each.points) for each in body.accesses)
            self._add_instructions(body_price(body, {}), elements, 0, others)

    def _add_insertions(self, share: Share, terms: float, lists: float) -> None:
        """With a long list of its own, some thread of a warp inserts nearly every term. Several lists are in memory."""
        folds = (each.reduction.fold for each in share.placed.body.reductions)
        steps = terms * sum(fold.places for fold in folds if is_long_list(fold)) * (_IN_MEMORY if lists > 1 else 1)
        self._add_instructions(Price(alu=_SORTING_STEP * steps), share.warp_runs, share.trips)

    def _add_combining(self, share: Share, results: float) -> None:
        """Shuffles within a warp, and then through shared memory."""
        steps, times = log2(share.row_threads) * results, share.trips / share.own_trips
        for fold in filter(None, (node.reduction.fold for node in share.placed.body.reductions)):
            if sorts_maxima(fold, share.row_threads):
                self._add_sorting(share, fold.places, times)
                continue
            in_turn = 1 if isinstance(fold, Combiner) and fold.only_rescales else log2(share.row_threads)
            merges = in_turn * times * results / sum(map(_state_words, share.placed.body.reductions))
            for operation, count in merge_operations(fold).items():
                self._add_instructions(price_of(operation, False), self._launch.warps * merges * count, merges * count)
        if any(leaf.team.on_y for leaf in share.placed.loops.leaves):
            self._add_combining_on_y(share, results, times)
            return
        self._add_instructions(Price(alu=steps * _COMBINING_STEP), self._launch.warps * times, times)
        self._counts["shuffle"] += steps * self._launch.warps * times
        self._counts["cycles"] += steps / results * times * self._gpu.shared_latency_cycles
        self._counts["barriers"] += times * (share.row_threads > WARP_THREADS)

    def _add_sorting(self, share: Share, places: int, times: float) -> None:
        """Each round of a `topk` sorts one key of each thread, and leaves a part of the terms for the next."""
        threads = max(share.row_threads, 4 * places)
        rounds = 1 + ceil(log(max(1, prod(share.placed.body.extents) / threads), threads / places))
        rounds = max(rounds, 1 + any(leaf.kind is LoopKind.VECTOR for leaf in share.placed.loops.leaves))
        steps, warps = rounds * times * log2(threads) * (log2(threads) + 1) / 2, self._launch.warps
        self._add_instructions(Price(alu=_SORTING_STEP), steps * warps * threads / share.row_threads, steps)
        self._counts["cycles"] += steps * self._gpu.shared_latency_cycles

    def _add_combining_on_y(self, share: Share, words: float, times: float) -> None:
        """Each thread stores its totals and later fetches the result. In between, a few threads fold the table."""
        rounds = ceil(log2(share.row_threads) / 2)
        self._shared_bytes += round(self._launch.threads * 4 * words)
        self._add_instructions(Price(alu=10 + 2 * words), self._launch.warps * times, times * 2 * rounds)
        self._counts["l1_cycles"] += 3 * words * self._launch.warps * times
        self._counts["cycles"] += 4 * rounds * times * self._gpu.shared_latency_cycles
        self._counts["barriers"] += times * (1 + rounds)

    def _is_in_registers(self, array: Array) -> bool:
        return array in self._kernel.tiles and array not in self._shared

    def _add_access(self, access: AccessPattern, share: Share) -> float:
        """Gives the registers that it takes."""
        if self._is_in_registers(access.array):
            return self._kernel.tiles[access.array].size_bytes / 4 * access.is_write
        loops, stage = share.placed.loops, share.placed.nest.stage
        if share.is_kept and access.array in column_totals(stage):
            # It is in registers until the end of its chunk of rows.
            rows = prod(loop.extent for loop in share.placed.path if loop.leaf.axis.ordered)
            share = replace(share, trips=share.trips / rows, warp_runs=share.warp_runs / rows)
            if not access.is_write:
                return prod(each.values for each in share.lanes)
        if loops.combines and access.array is share.placed.nest.stage.array:
            return self._add_atomics(access, share) if access.is_write else 0
        is_shared = access.array in self._shared
        code = accesses.instructions_for(access, share, is_shared, self._situation, self._gpu)
        addresses = 0 if is_shared else code.rows * _ROW_ADDRESS
        price = Price(alu=code.shifts + addresses / 4, imad=addresses / 2)
        self._add_instructions(price, share.warp_runs, share.trips, code.count + addresses / 4)
        self._counts["l1_cycles"] += code.count * code.l1_cycles * share.warp_runs
        self._counts["cycles"] += share.trips * (code.count * (code.l1_cycles - 1))
        if not is_shared:
            self._global.append((access, share, code))
        return code.words * (0.5 if access.is_write else 1)

    def _add_atomics(self, access: AccessPattern, share: Share) -> float:
        lanes, private = prod(each.values for each in share.lanes), share.placed.loops.privatized
        updates, lines = lanes * share.warp_runs, max(1, prod(access.shape) * access.type.bytes / LINE_BYTES)
        self._add_instructions(Price(alu=2 * lanes), share.warp_runs, share.trips, lanes)
        if not private and may_crowd(share.placed.nest.stage):
            lines = min(lines, _CROWDED_LINES)
        if private and private.slots:
            # Data that is spread evenly claims the slots, and then goes past them.
            self._add_instructions(Price(alu=_CLAIM * lanes), share.warp_runs, share.trips, lanes)
            self._counts["shared_turns"] += updates * accesses.RANDOM_CONFLICTS
            private = None
        if not private and access.array not in self._shared:
            self._add_global_atomics(access, share, updates, lines)
            return 0
        elements, replicas = _elements_updated(access, share, private), private.replicas if private else 1
        rivals = WARP_THREADS / replicas
        turns = updates * max(1, min(accesses.RANDOM_CONFLICTS, rivals), rivals / elements)
        self._counts["shared_turns"] += turns
        self._counts["l1_cycles"] += turns
        if private:
            self._add_private_copy(access, share.placed.nest.stage, elements, private, lines)
        return 0

    def _add_global_atomics(self, access: AccessPattern, share: Share, updates: float, lines: float) -> None:
        # Threads that update neighbouring elements share sectors, and those that update one element take turns.
        across = byte_runs(access, share.warp, with_offsets=False)
        is_plain = across and access.motions[-1].is_plain
        sectors = units_touched(across, access.type.bytes, SECTOR_BYTES) if is_plain else WARP_THREADS
        sectors *= max(1, WARP_THREADS / prod(run.values for run in across)) if is_plain else 1
        self._counts["atomic_sectors"] += updates * sectors
        self._counts["hottest"] += updates * sectors / lines

    def _add_private_copy(
        self, access: AccessPattern, stage: Stage, elements: int, private: Private, array_lines: float
    ) -> None:
        """It is cleared, and at the end merged into the array."""
        words, sectors = elements * private.replicas, elements * max(4, access.type.bytes) / SECTOR_BYTES
        self._shared_bytes += (
            min(elements, private.elements or elements)
            * private.replicas
            * private_element_bytes(stage)
            // len(stage.assignments)
        )
        self._add_instructions(Price(alu=(8 * elements + 6 * words) / self._launch.threads), self._launch.warps, 1)
        self._counts["l1_cycles"] += 2 * words / WARP_THREADS
        self._counts["atomic_sectors"] += sectors
        self._counts["hottest"] += sectors / array_lines
        self._counts["barriers"] += 2

    def resources(self) -> Resources:
        counts, blocks = self._counts, self._launch.blocks
        teams = (leaf.team for body in self._kernel.bodies for leaf in body.loops.leaves)
        column_steps = max((team.keep for team in teams if team.on_y), default=0)
        registers = round(registers_for(self._words, _LATER_LIVE_SHARE)) + _COLUMN_STEP_REGISTERS * column_steps
        pipes = [counts[name] * blocks for name in ("issued", "floats", "", "doubles", "alu", "imad", "xu", "shuffle")]
        most = min(MOST_REGISTERS, self._gpu.registers_per_sm // (self._launch.warps * WARP_THREADS))
        shape = Resources(blocks, self._launch.threads, min(registers, most), self._shared_bytes)
        in_memory = [(access, share) for access, share, _ in self._global]
        warm = left_in_l2(self._kernel.bodies[0].nest.stage, self._situation, self._gpu)
        moved = moved_bytes(in_memory, self._launch, blocks_sharing_an_sm(shape, self._gpu), self._gpu, warm)
        traffic, chain = self._traffic(moved), self._chain(moved)
        atomics = Atomics(*(counts[name] * blocks for name in ("atomic_sectors", "hottest", "shared_turns")))
        local = self._spills(max(0, registers - most))
        return replace(
            shape, instructions=Instructions(*pipes), traffic=traffic, atomics=atomics, chain=chain, local=local
        )

    def _spills(self, words: int) -> Local:
        threads = self._launch.blocks * self._launch.threads
        moved = 4 * words * threads * max(share.trips for share in self._launch.shares)
        return Local(4 * words, moved / 2 / WARP_THREADS, moved, moved, words / 4)

    def _traffic(self, moved: Sequence[Moved]) -> Traffic:
        l2_read = l2_written = dram_read = dram_written = lines = 0.0
        for (access, share, code), each in zip(self._global, moved, strict=True):
            if access.is_write:
                requests = code.count * share.warp_runs * self._launch.blocks
                l2_written += requests * code.sectors * SECTOR_BYTES
                lines += requests * code.lines
                dram_written += each.dram_bytes
            else:
                l2_read, dram_read = l2_read + each.l2_bytes, dram_read + each.dram_bytes
        l1_cycles, per_line = (
            self._counts["l1_cycles"] * self._launch.blocks,
            l2_written / lines if lines else LINE_BYTES,
        )
        return Traffic(l1_cycles, l2_read, l2_written, dram_read, dram_written, l2_write_bytes_per_line=per_line)

    def _chain(self, moved: Sequence[Moved]) -> Chain:
        """A body's loads are in flight together, unless one's address comes of another's value."""
        together: dict[tuple[Share, int], list[tuple[float, Moved]]] = {}
        for (access, share, code), each in zip(self._global, moved, strict=True):
            if not access.is_write:
                together.setdefault((share, access.waits), []).append((code.words, each))
        cycles, l2_waits, dram_waits = self._counts["cycles"], 0.0, 0.0
        for (share, _), loads in together.items():
            waits = share.trips * _steps_in_turn(share) * ceil(sum(words for words, _ in loads) / WORDS_IN_FLIGHT)
            # One sector that misses is enough to make a warp wait.
            one_sector_each = SECTOR_BYTES * share.warp_runs * self._launch.blocks
            misses = min(1, sum(each.l2_bytes for _, each in loads) / one_sector_each)
            cycles += waits * self._gpu.l1_latency_cycles
            l2_waits += waits * misses
            from_dram = sum(each.dram_bytes for _, each in loads) / one_sector_each
            # The stores of a row that is read again push some of its sectors out of L2.
            dram_waits += waits * min(misses, 1 if _steps_in_turn(share) > 1 else from_dram)
        return Chain(cycles, l2_waits, dram_waits, self._counts["barriers"])
