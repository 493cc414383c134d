"""What each form of a recurrence asks of a GPU. Mirrors `vecc.lower.nests.scans`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import ceil, log2, prod

from vecc.cost.machines import Machine
from vecc.cost.resources import LINE_BYTES, SECTOR_BYTES, WARP_THREADS, Chain, Instructions, Resources, Traffic
from vecc.cost.time import l2_hit_share
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.stage import Nest, Split
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.features.bodies import Access, operation_of
from vecc.schedule.auto.features.scans import ScanFeatures
from vecc.schedule.auto.gpu.predict.arithmetic import Price, price_of
from vecc.schedule.auto.rules import Situation

_VECTOR_BYTES, _GRID_THREADS = 16, 256
_RESULT_CYCLES = 4.5
"""From an instruction's issue until the next can use its result."""
_ISSUE_CYCLES = 1.6
"""Between independent instructions of a warp that runs alone."""
_PROLOGUE, _EACH_GROUP, _EACH_TILE, _EACH_ACCESS = 40, 12, 40, 3
"""Instructions for indices, tests and addresses."""


def scan_resources(nest: Nest, situation: Situation, gpu: Machine) -> Resources:
    return _ScanTally(nest, situation, gpu).resources()


def _price(nodes: Iterable[Expr]) -> Price:
    prices = [price_of(operation_of(node), False) for node in nodes if node.args and node.op is not Op.REF]
    return Price(*map(sum, zip(*prices, strict=True)))


def _path_cycles(nodes: Sequence[Expr]) -> float:
    """Along the longest chain of these operations, which come after their operands."""
    ready: dict[Expr, float] = {}
    for node in nodes:
        own = 8 if node.op is Op.REF else ceil(sum(_price([node]))) * (2 if node.type.bits == 64 else 1)
        ready[node] = max((ready.get(arg, 0) for arg in node.args), default=0) + own * _RESULT_CYCLES
    return max(ready.values(), default=0)


class _ScanTally:
    def __init__(self, nest: Nest, situation: Situation, gpu: Machine) -> None:
        assert nest.loops.scan
        self.nest, self.gpu, self.form = nest, gpu, nest.loops.scan
        self.scan = ScanFeatures(nest.stage, situation.features)
        self.situation = situation
        self.tile = self._extents(LoopKind.THREAD)
        self.lanes = prod(self._extents(LoopKind.VECTOR).values())
        self.pipes, self.issued, self.shuffles = [0.0] * len(Price._fields), 0.0, 0.0
        self.l1_cycles = self.l2_written = self.lines_written = 0.0
        self.waits = 1 + max((each.waits for each in self.scan.streams if not each.is_write), default=-1)
        """For loads in turn, in each group of steps."""
        self.step_cycles = max(_path_cycles(self._loop_carried()), sum(_price(self.scan.in_order)) * _ISSUE_CYCLES)

    def _loop_carried(self) -> list[Expr]:
        """A slow function of the carries mostly overlaps with the steps that follow, so only their last links count."""
        links = [node for node in self.scan.in_order if node.op is not Op.MATH]
        return self.scan.in_order if len(self.scan.carries) == 1 else links

    def _extents(self, kind: LoopKind) -> dict[Expr, int]:
        """How many values of each variable the loops of one kind cover."""
        loops, found = self.nest.loops, {}
        source = dict(zip(loops.roots, (loop.variable for loop in self.nest.stage.loops), strict=True))
        factors = {axis: self.scan.counts[variable] for axis, variable in source.items()}
        for step in loops.transforms:
            if isinstance(step, Split) and step.whole in source:
                source[step.inner], factors[step.inner] = source[step.whole], step.factor
        for leaf in loops.leaves:
            if leaf.kind is kind and leaf.axis in source:
                found[source[leaf.axis]] = factors[leaf.axis]
        return found

    def _blocks(self) -> int:
        chains = (loop.variable for loop in self.nest.stage.loops[:-1])
        return prod(ceil(self.scan.counts[each] / self.tile.get(each, 1)) for each in chains)

    def _run(self, price: Price, warps: float, others: float = 0) -> float:
        """Gives the instructions of one warp."""
        self.pipes = [total + each * warps for total, each in zip(self.pipes, price, strict=True)]
        self.issued += (sum(price) + others) * warps
        return sum(price) + others

    def _stream(self, access: Access, thread_elements: float, run_elements: float, steps: int) -> float:
        """Each instruction of a warp moves runs of neighbouring elements. Gives the instructions for each element."""
        size = access.type.bytes
        each = (
            min(thread_elements * size, _VECTOR_BYTES)
            if self.situation.variant_of(access.array) in ("aligned", "static")
            else size
        )
        is_gapless = thread_elements * size <= each
        run = max(run_elements * size, each) if is_gapless else each
        requests = self.scan.chains * steps * size / each / WARP_THREADS
        apart = (
            run
            if is_gapless or run_elements <= thread_elements
            else max(each, each * LINE_BYTES / thread_elements / size)
        )
        lines, sectors = (
            WARP_THREADS * each / min(bytes, unit) for bytes, unit in ((apart, LINE_BYTES), (run, SECTOR_BYTES))
        )
        self.l1_cycles += requests * max(1, WARP_THREADS * each / LINE_BYTES, lines / self.gpu.l1_lines_per_cycle)
        if access.is_write:
            self.l2_written += requests * sectors * SECTOR_BYTES
            self.lines_written += requests * max(lines, 1)
        self.issued += requests * _EACH_ACCESS
        return size / each * _EACH_ACCESS

    def _streams(self, thread_elements: float, run_elements: float) -> float:
        """What some chains share, L1 gives them at no great cost."""
        fullest = max((len(self.scan.moving(each)) for each in self.scan.streams), default=0)
        main = [each for each in self.scan.streams if len(self.scan.moving(each)) == fullest]
        return (
            sum(self._stream(each, thread_elements, run_elements, self.scan.steps) for each in main)
            + len(self.scan.streams)
            - len(main)
        )

    def resources(self) -> Resources:
        build = self._through_shared if self.form.movers else self._across if self.form.threads > 1 else self._in_thread
        blocks, threads, words, shared_bytes, cycles, waits, barriers = build()
        self._run(Price(alu=_PROLOGUE / 4), blocks * threads / WARP_THREADS, _PROLOGUE)
        read, dram_read, dram_written = self._bytes()
        per_line = self.l2_written / self.lines_written if self.lines_written else LINE_BYTES
        floats, doubles, alu, imad, xu = self.pipes
        cycles += _PROLOGUE * _RESULT_CYCLES + waits * self.gpu.l1_latency_cycles
        return Resources(
            blocks,
            threads,
            min(round(24 + words), 255),
            shared_bytes,
            Instructions(self.issued, floats, 0, doubles, alu, imad, xu, self.shuffles),
            Traffic(self.l1_cycles, read, self.l2_written, dram_read, dram_written, l2_write_bytes_per_line=per_line),
            chain=Chain(cycles, waits, waits * min(1, 4 * dram_read / max(read, 1)), barriers),
        )

    def _bytes(self) -> tuple[float, float, float]:
        """Read from L2, read from DRAM, and written to it."""
        totals = [0.0, 0.0, 0.0]
        for access in self.scan.accesses:
            whole = prod(access.shape) * access.type.bytes
            own = min(
                whole, prod(self.scan.counts.get(each, 1) for each in self.scan.moving(access)) * access.type.bytes
            )
            totals[0] += own * (not access.is_write)
            totals[1 + access.is_write] += own * (1 if access.array.buffer else 1 - l2_hit_share(2 * whole, self.gpu))
        return totals[0], totals[1], totals[2]

    def _in_thread(self) -> tuple[int, int, float, int, float, float, float]:
        scan, steps = self.scan, self.form.steps
        threads = min(prod(self.tile.values()) if self.tile else _GRID_THREADS, ceil(scan.chains / self.lanes))
        blocks, groups = ceil(scan.chains / self.lanes / threads), ceil(scan.steps / steps)
        is_along = scan.inner_chains == self.lanes
        moving = self._streams(self.lanes * (steps if is_along else 1), scan.inner_chains)
        for access in (each for each in scan.accesses if each.is_write and each not in scan.streams):
            self._stream(access, self.lanes, WARP_THREADS * self.lanes, 1)
        warps = ceil(threads / WARP_THREADS) * blocks
        each = self._run(_price([*scan.in_order, *scan.at_any_time]), warps * groups * steps * self.lanes)
        self._run(Price(), warps * groups, _EACH_GROUP)
        cycles = groups * (
            steps * max(self.step_cycles, (each + moving) * self.lanes * _ISSUE_CYCLES) + 2 * _EACH_GROUP
        )
        words = self.lanes * (steps * scan.loaded_bytes / 4 + len(scan.carries))
        return blocks, threads, words, 0, cycles, groups * self.waits, 0

    def _through_shared(self) -> tuple[int, int, float, int, float, float, float]:
        scan, form, chains, blocks = self.scan, self.form, prod(self.tile.values()), self._blocks()
        inner = prod(self.tile.get(loop.variable, 1) for loop in scan.inner)
        tiles, walkers = ceil(scan.steps / form.steps), ceil(chains / WARP_THREADS)
        lanes = max(form.width_bytes // scan.element_bytes, 1)
        moving = self._streams(lanes, inner * (form.steps if inner >= scan.inner_chains else 1))
        vectors = scan.staged_bytes / _VECTOR_BYTES
        of_walker = vectors if inner == 1 else len(scan.staged)
        each = self._run(
            _price(scan.in_order), blocks * walkers * scan.steps, of_walker + _EACH_GROUP / scan.group_steps
        )
        elements = blocks * chains * tiles * form.steps / WARP_THREADS
        moving += self._run(_price(scan.at_any_time), elements, max(vectors, len(scan.staged) / lanes))
        self._run(Price(alu=_EACH_TILE), blocks * (tiles + 2) * (walkers + form.movers / WARP_THREADS))
        self.l1_cycles += elements * scan.staged_bytes / 4 + blocks * walkers * scan.steps * max(
            of_walker, chains * scan.staged_bytes / walkers / LINE_BYTES
        )
        step_cycles = (
            max(self.step_cycles, each * _ISSUE_CYCLES) + 2 * self.gpu.shared_latency_cycles / scan.group_steps
        )
        walk = min(form.steps, scan.steps) * step_cycles
        move = (chains * form.steps / form.movers * moving + 2 * _EACH_TILE) * _ISSUE_CYCLES
        # Walking hides as much of the movers' waits as it outlasts their work.
        hidden = min(1, max(0, walk - move) / max(self.waits * self.gpu.dram_latency_cycles, 1))
        cycles = (tiles - 1) * max(walk, move) + walk + move
        shared_bytes = 2 * chains * (form.steps * scan.staged_bytes + _VECTOR_BYTES * len(scan.staged))
        words = chains * form.steps / form.movers * scan.loaded_bytes / 4 + 16
        waits = self.waits * (1 + (tiles - 1) * (1 - hidden))
        return blocks, walkers * WARP_THREADS + form.movers, words, shared_bytes, cycles, waits, tiles + 2

    def _across(self) -> tuple[int, int, float, int, float, float, float]:
        composition = self.nest.stage.recurrence and self.nest.stage.recurrence.composition
        assert composition
        scan, form, blocks = self.scan, self.form, self._blocks()
        threads = max(prod(self.tile.values()) * form.threads, WARP_THREADS)
        tiles, warps = ceil(scan.steps / form.steps / form.threads), blocks * threads / WARP_THREADS
        moving = self._streams(*((form.steps, form.steps * form.threads) if scan.inner_chains == 1 else (1, 1)))
        combining, words = walk(composition.combined), sum(ceil(each.type.bytes / 4) for each in composition.summary)
        rounds = log2(form.threads)
        joins = (2 if scan.stores_each_step else 1) * (form.steps + rounds)
        each = joins * self._run(_price(combining), warps * tiles * joins) + form.steps * moving
        each += form.steps * self._run(_price(scan.at_any_time), warps * tiles * form.steps)
        each += self._run(Price(alu=_EACH_TILE / 2 + 2 * rounds * words), warps * tiles, rounds * words)
        self.shuffles = warps * tiles * rounds * words
        path = (2 * form.steps + rounds) * _path_cycles(combining) + rounds * self.gpu.shared_latency_cycles
        barriers = tiles * (form.threads > WARP_THREADS)
        return blocks, threads, form.steps * words + 8, 0, tiles * (path + each), tiles * self.waits, barriers
