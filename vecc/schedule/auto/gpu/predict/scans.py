"""What each form of a recurrence asks of a GPU. Mirrors `vecc.lower.nests.scans`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import ceil, gcd, log2, prod
from typing import NamedTuple

from vecc.analysis.stages.chains import edge_steps, vector_shape
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.cost.machines import Machine
from vecc.cost.resources import LINE_BYTES, SECTOR_BYTES, WARP_THREADS, Chain, Instructions, Resources, Traffic
from vecc.cost.time import l2_hit_share
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.stage import Nest
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.features.bodies import AccessPattern, operation_of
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

Counts = Mapping[Expr, int]
"""How many values of each variable something covers. One, of any that is left out."""


class _Form(NamedTuple):
    blocks: int
    threads: int
    words: float
    """The registers that a thread's data takes."""
    cycles: float
    waits: float
    barriers: float = 0
    shared_bytes: int = 0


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


def _warp_over(counts: Iterable[tuple[Expr, int]]) -> dict[Expr, int]:
    """What neighbouring threads cover, if they go through these from the last."""
    found, left = {}, WARP_THREADS
    for variable, count in reversed(list(counts)):
        found[variable] = min(count, left)
        left = max(left // found[variable], 1)
    return found


class _ScanTally:
    def __init__(self, nest: Nest, situation: Situation, gpu: Machine) -> None:
        assert nest.loops.scan
        self.nest, self.situation, self.gpu, self.form = nest, situation, gpu, nest.loops.scan
        self.scan = scan = ScanFeatures(nest.stage, situation.features)
        self.step, self.tile = nest.stage.loops[-1].variable, scan.covered_by(nest.loops, [LoopKind.THREAD])
        self.pipes, self.issued, self.shuffles = [0.0] * len(Price._fields), 0.0, 0.0
        self.l1_cycles = self.l2_written = self.lines_written = 0.0
        self.waits = 1 + max((each.waits for each in scan.streams if not each.is_write), default=-1)
        """For loads in turn, in each group of steps."""
        # Where there are several carries, a slow function of one mostly overlaps with the next steps of the others.
        links = [node for node in scan.in_order if node.op is not Op.MATH or len(scan.carries) == 1]
        self.step_cycles = max(_path_cycles(links), sum(_price(scan.in_order)) * _ISSUE_CYCLES)

    def _blocks(self) -> int:
        chains = (loop.variable for loop in self.nest.stage.loops[:-1])
        return prod(ceil(self.scan.counts[each] / self.tile.get(each, 1)) for each in chains)

    def _run(self, price: Price, warps: float, others: float = 0) -> float:
        """Gives the instructions of one warp."""
        self.pipes = [total + each * warps for total, each in zip(self.pipes, price, strict=True)]
        self.issued += (sum(price) + others) * warps
        return sum(price) + others

    def _run_bytes(self, access: AccessPattern, covered: Counts) -> int:
        """How many of the bytes that these values of the variables touch lie side by side."""
        run = access.type.bytes
        for motion, extent in zip(access.motions[::-1], access.shape[::-1], strict=True):
            count = max((covered.get(variable, 1) for variable, slope in motion.slopes if slope == 1), default=1)
            run *= min(count, extent)
            if count < extent:
                break
        return run

    def _access(self, access: AccessPattern, own: Counts, threads: Counts, warps: float) -> float:
        """A thread covers `own` at once, and so many warps do. Gives the instructions of one."""
        moving, size = self.scan.moving(access), access.type.bytes
        run = self._run_bytes(access, own)
        together = self._run_bytes(access, {each: own.get(each, 1) * threads.get(each, 1) for each in moving})
        width = min(run, _VECTOR_BYTES) if self.situation.variant_of(access.array) in ("aligned", "static") else size
        count, apart = prod(own.get(each, 1) for each in moving) * size / width, prod(threads.get(v, 1) for v in moving)
        lines = max(apart * run / min(together, LINE_BYTES) if run < LINE_BYTES else apart, 1)
        sectors = apart * (run / min(together, SECTOR_BYTES) if run < SECTOR_BYTES else 1)
        passes = apart * max(width, gcd(run, LINE_BYTES) * (together > run)) / LINE_BYTES
        self.l1_cycles += warps * count * max(1, passes, lines / self.gpu.l1_lines_per_cycle)
        if access.is_write:
            self.l2_written += warps * count * sectors * SECTOR_BYTES
            self.lines_written += warps * count * lines
        return self._run(Price(), warps, count * _EACH_ACCESS)

    def _streams(self, own: Counts, threads: Counts, warps: float) -> float:
        return sum(self._access(each, own, threads, warps) for each in self.scan.streams)

    def resources(self) -> Resources:
        form = (self._through_shared if self.form.movers else self._across if self.form.threads > 1 else self._alone)()
        self._run(Price(alu=_PROLOGUE / 4), form.blocks * form.threads / WARP_THREADS, _PROLOGUE)
        read, dram_read, dram_written = self._bytes()
        per_line = self.l2_written / self.lines_written if self.lines_written else LINE_BYTES
        floats, doubles, alu, imad, xu = self.pipes
        cycles = form.cycles + _PROLOGUE * _RESULT_CYCLES + form.waits * self.gpu.l1_latency_cycles
        return Resources(
            form.blocks,
            form.threads,
            min(round(24 + form.words), 255),
            form.shared_bytes,
            Instructions(self.issued, floats, 0, doubles, alu, imad, xu, self.shuffles),
            Traffic(self.l1_cycles, read, self.l2_written, dram_read, dram_written, l2_write_bytes_per_line=per_line),
            chain=Chain(cycles, form.waits, form.waits * min(1, 4 * dram_read / max(read, 1)), form.barriers),
        )

    def _bytes(self) -> tuple[float, float, float]:
        """Read from L2, read from DRAM, and written to it."""
        totals = [0.0, 0.0, 0.0]
        for access in self.scan.accesses:
            whole, counts = prod(access.shape), (self.scan.counts.get(each, 1) for each in self.scan.moving(access))
            own, size = min(whole, prod(counts)), access.type.bytes
            misses = 1 if access.array.buffer else 1 - l2_hit_share(2 * whole * size, self.gpu)
            totals[0] += own * size * (not access.is_write)
            totals[1 + access.is_write] += own * size * misses
        return totals[0], totals[1], totals[2]

    def _alone(self) -> _Form:
        scan, has_formula_bounds = self.scan, is_formula_loop(self.nest.stage.loops[-1])
        steps = self.form.steps if scan.steps >= self.form.steps else edge_steps(self.form.steps, has_formula_bounds)
        own = scan.covered_by(self.nest.loops, [LoopKind.VECTOR, LoopKind.JAM])
        counts = [(v.variable, ceil(scan.counts[v.variable] / own.get(v.variable, 1))) for v in scan.outer + scan.inner]
        copies, in_all, across = prod(own.values()), prod(count for _, count in counts), _warp_over(counts)
        threads = min(prod(self.tile.values()) if self.tile else _GRID_THREADS, in_all)
        blocks, groups = ceil(in_all / threads), ceil(scan.steps / steps)
        warps = ceil(threads / WARP_THREADS) * blocks
        for access in (each for each in scan.accesses if each not in scan.streams):
            self._access(access, own, across, warps)
        each = self._streams({**own, self.step: steps}, across, warps * groups)
        each += self._run(Price(), warps * groups, _EACH_GROUP)
        each += steps * copies * self._run(_price([*scan.in_order, *scan.at_any_time]), warps * groups * steps * copies)
        cycles = groups * (max(steps * self.step_cycles, each * _ISSUE_CYCLES) + _EACH_GROUP)
        lanes = prod(scan.covered_by(self.nest.loops, [LoopKind.VECTOR]).values())
        words = lanes * self.form.steps * scan.loaded_bytes / 4 + copies * len(scan.carries)
        return _Form(blocks, threads, words, cycles, groups * self.waits)

    def _move(self, tiles: float) -> float:
        """For so many tiles in all. Gives the instructions of one mover for each."""
        scan, form = self.scan, self.form
        order = [*(each.variable for each in scan.outer), self.step, *(each.variable for each in scan.inner)]
        shape = [{**self.tile, self.step: form.steps}.get(each, 1) for each in order]
        lanes = vector_shape(shape, max(form.width_bytes // scan.element_bytes, 1))
        across = _warp_over(zip(order, (a // b for a, b in zip(shape, lanes, strict=True)), strict=True))
        elements, vectors = prod(shape) / WARP_THREADS, ceil(prod(shape) / prod(lanes) / form.movers)
        each = self._streams(dict(zip(order, lanes, strict=True)), across, tiles * elements / prod(lanes))
        staging = max(scan.staged_bytes / _VECTOR_BYTES, len(scan.staged) / prod(lanes))
        each += prod(lanes) * self._run(_price(scan.at_any_time), tiles * elements, staging)
        self.l1_cycles += tiles * elements * scan.staged_bytes / 4
        return vectors * each

    def _through_shared(self) -> _Form:
        scan, form, chains, blocks = self.scan, self.form, prod(self.tile.values()), self._blocks()
        tiles, walkers = ceil(scan.steps / form.steps), ceil(chains / WARP_THREADS)
        outer, inner = (
            [self.tile[x.variable] for x in part if x.variable in self.tile] for part in (scan.outer, scan.inner)
        )
        staging, steps = len(scan.staged) if inner else scan.staged_bytes / _VECTOR_BYTES, blocks * scan.steps
        each = self._run(_price(scan.in_order), walkers * steps, staging + _EACH_GROUP / scan.group_steps)
        self.l1_cycles += steps * max(walkers * staging, chains * scan.staged_bytes / LINE_BYTES)
        self._run(Price(alu=_EACH_TILE), blocks * (tiles + 2) * (walkers + form.movers / WARP_THREADS))
        waiting = 3 * self.gpu.shared_latency_cycles / scan.group_steps
        walk = min(form.steps, scan.steps) * (max(self.step_cycles, each * _ISSUE_CYCLES) + waiting)
        move = (self._move(blocks * tiles) + 2 * _EACH_TILE) * _ISSUE_CYCLES
        # Walking hides as much of the movers' waits as it outlasts their work.
        hidden = min(1, max(0, walk - move) / max(self.waits * self.gpu.dram_latency_cycles, 1))
        return _Form(
            blocks,
            walkers * WARP_THREADS + form.movers,
            chains * form.steps / form.movers * scan.loaded_bytes / 4 + 16,
            (tiles - 1) * max(walk, move) + walk + move,
            self.waits * (1 + (tiles - 1) * (1 - hidden)),
            tiles + 2,
            scan.shared_bytes(outer, form.steps, inner),
        )

    def _across(self) -> _Form:
        composition = self.nest.stage.recurrence and self.nest.stage.recurrence.composition
        assert composition
        scan, form, blocks = self.scan, self.form, self._blocks()
        threads = max(prod(self.tile.values()) * form.threads, WARP_THREADS)
        tiles, rounds = ceil(scan.steps / form.steps / form.threads), log2(form.threads)
        runs, across = (
            tiles * blocks * threads / WARP_THREADS,
            _warp_over([*self.tile.items(), (self.step, form.threads)]),
        )
        combining, words = walk(composition.combined), sum(ceil(each.type.bytes / 4) for each in composition.summary)
        joins = (2 if scan.stores_each_step else 1) * (form.steps + rounds)
        each = self._streams({self.step: form.steps}, across, runs) + joins * self._run(_price(combining), runs * joins)
        each += form.steps * self._run(_price(scan.at_any_time), runs * form.steps)
        each += self._run(Price(alu=_EACH_TILE / 2 + 2 * rounds * words), runs, rounds * words)
        self.shuffles = runs * rounds * words
        path = (2 * form.steps + rounds) * _path_cycles(combining) + rounds * self.gpu.shared_latency_cycles
        barriers = tiles * (form.threads > WARP_THREADS)
        return _Form(blocks, threads, form.steps * words + 8, tiles * (path + each), tiles * self.waits, barriers)
