"""What the model counts of kernels whose work is known. How near its times are is for test_timings.py."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from pytest import approx

from vecc import Error
from vecc.cost import time, what_if
from vecc.cost.calls import KernelLaunch, Pointer, VirtualBuffer
from vecc.cost.machines import find_machine
from vecc.cost.measure import estimate_call
from vecc.explain.foreign.cuda.nvcc import compile_cuda

SOURCE = Path(__file__).parents[2] / "testdata" / "cost" / "kernels.cu"
H100 = find_machine("H100")
MIB = 1 << 20


@pytest.fixture(scope="module")
def ptx():
    return compile_cuda(SOURCE.read_text(), str(SOURCE), "sm_90")


@pytest.fixture
def measure(ptx):
    def measure(kernel, grid, block, n, *more, floats=1 << 40, buffers=(), shared_bytes=0):
        grid = grid if isinstance(grid, tuple) else (grid,)
        launch = KernelLaunch(ptx, kernel, grid, (block,), (Pointer("out"), Pointer("in"), n, *more), shared_bytes)
        named = {each.name: each for each in (*(VirtualBuffer(name, 4 * floats) for name in ("out", "in")), *buffers)}
        return estimate_call([launch], list(named.values()), H100).launches[0]

    return measure


def executions(launch, kind):
    return sum(each.executions for each in launch.accesses if each.kind == kind and each.space == "global")


@pytest.mark.parametrize("n", [1, 1000, 1_000_003, 2**38 + 5])
def test_a_ragged_copy_is_counted_exactly_at_any_size(measure, n):
    launch = measure("copy", -(-n // 256), 256, n)
    assert executions(launch, "load") == executions(launch, "store") == approx(n, rel=1e-12)
    assert launch.buffers["in"].dram_read_bytes == launch.buffers["out"].dram_write_bytes == approx(-(-n // 8) * 32)
    assert launch.limiter == (time.DRAM if n > 1000 else time.LAUNCH)


def test_the_largest_size_takes_little_memory_and_always_gives_the_same(measure):
    tracemalloc.start()
    try:
        launch = measure("grid_stride_copy", 1056, 256, 1 << 40)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 200 * MIB
    assert executions(launch, "load") == approx(1 << 40, rel=1e-4)
    assert launch.dram_bytes == approx(8 << 40, rel=1e-3)
    assert launch == measure("grid_stride_copy", 1056, 256, 1 << 40)


def test_edge_blocks_count_in_their_true_share_and_rows_are_shared_through_l2(measure):
    launch = measure("three_rows", (64, 9000), 256, 16384)
    assert executions(launch, "load") == approx(3 * 8998 * 16384)
    assert launch.buffers["in"].dram_read_bytes == approx(4 * 9000 * 16384, rel=1e-4)
    assert launch.resources.traffic.l2_read_bytes == approx(12 * 8998 * 16384)


@pytest.mark.parametrize(("floats", "passes"), [(MIB, 1), (32 * MIB, 5)])
def test_an_input_is_read_again_once_l2_has_lost_it(measure, floats, passes):
    use = measure("copy_to_planes", (floats // 256, 5), 256, floats).buffers["in"]
    assert use.read_bytes == 4 * floats
    assert use.dram_read_bytes == approx(4 * floats * passes, rel=0.02)


@pytest.mark.parametrize(("row", "from_l2", "from_dram"), [(1024, 1, 1), (1 << 17, 2, 1), (1 << 22, 2, 2)])
def test_a_row_that_is_read_twice_comes_from_the_nearest_cache_that_holds_it(measure, row, from_l2, from_dram):
    launch, once = measure("row_twice", 60, 1024, row), 4 * 60 * row
    assert launch.resources.traffic.l2_read_bytes == approx(once * from_l2, rel=0.1)
    assert launch.buffers["in"].dram_read_bytes == approx(once * from_dram, rel=0.1)
    assert launch.resources.chain.barriers == approx(1)


def test_strided_accesses_pay_for_whole_sectors_and_for_the_rest_of_each(measure):
    launch = measure("strided_copy", 65536, 256, 1 << 24, 64, 2)
    assert launch.buffers["in"].dram_read_bytes == approx(32 << 24)
    assert launch.buffers["out"].dram_read_bytes == launch.buffers["out"].dram_write_bytes == approx(8 << 24)
    assert launch.resources.traffic.dram_scatter_bytes == approx(32 << 24)


@pytest.mark.parametrize(
    ("table", "dram_bytes", "l2_bytes"),
    [(256, 1024, 132 * 1024), (MIB, 4 * MIB, 32 << 24), (1 << 30, 32 << 24, 32 << 24)],
)
def test_a_gather_moves_what_it_touches_of_a_table_and_no_more(measure, table, dram_bytes, l2_bytes):
    indices = VirtualBuffer("indices", 4 << 24, "i32", value_limit=table)
    launch = measure("gather", 65536, 256, 0, Pointer("indices"), buffers=[indices, VirtualBuffer("in", 4 * table)])
    assert launch.buffers["in"].dram_read_bytes == approx(dram_bytes, rel=0.05)
    assert launch.resources.traffic.l2_read_bytes - (4 << 24) == approx(l2_bytes, rel=0.05)


def test_a_gather_misses_l2_in_a_table_that_is_too_large_for_it(measure):
    table = VirtualBuffer("in", 200 * MIB)
    indices = VirtualBuffer("indices", 4 << 28, "i32", value_limit=50 * MIB)
    launch = measure("gather", 1 << 20, 256, 0, Pointer("indices"), buffers=[indices, table])
    assert 0.7 < launch.buffers["in"].dram_read_bytes / (32 << 28) < 0.85


def test_a_branch_on_data_sees_noise_or_the_real_contents(measure):
    assert executions(measure("if_small", 4096, 256, 0), "store") == approx(MIB / 4, rel=0.05)
    zeros = VirtualBuffer("in", 4 * MIB, contents=np.zeros(4 * MIB, np.uint8))
    assert executions(measure("if_small", 4096, 256, 0, buffers=[zeros]), "store") == approx(MIB)


@pytest.mark.parametrize(
    ("kernel", "threads", "n", "loads"),
    [
        ("serial_sum", 1, 27, 27),
        ("serial_sum", 1, 10**9 + 7, 10**9 + 7),
        ("triangle", 1, 10**6, 10**6 * (10**6 + 1) / 2),
        ("four_loops", 1, 900, 900**4),
        ("ragged", 96, 10**5, 10**5 * 96 * 97 / 2),
    ],
)
def test_long_loops_are_extrapolated(measure, kernel, threads, n, loads):
    launch = measure(kernel, 1, threads, n)
    assert executions(launch, "load") == approx(loads, rel=0.01)
    assert launch.notes == ()


def test_the_turns_of_an_unrolled_loop_are_shared_among_its_copies(measure):
    assert [measure("serial_sum", 1, 1, n).resources.instructions.fp32 for n in (3, 27, 10**6)] == approx(
        [3, 27, 10**6]
    )


def test_a_loop_with_no_end_in_sight_is_left_with_a_note(measure):
    [note] = measure("spin", 1, 1024, 0).notes
    assert "was not followed to its end" in note


@pytest.mark.parametrize(("stride", "turns"), [(1, 1), (2, 2), (32, 32), (33, 1)])
def test_bank_conflicts_in_dynamic_shared_memory_after_an_asynchronous_copy(measure, stride, turns):
    launch = measure("through_shared", 10000, 256, stride, shared_bytes=1024 * stride)
    shared = [each.l1_cycles / each.warp_executions for each in launch.accesses if each.space == "shared"]
    assert shared == approx([turns, turns])
    assert launch.shared_bytes == 1024 * stride
    assert launch.resources.chain.dram_waits == approx(1)


def test_atomics_on_one_address_queue_up(measure):
    crowded, spread = (measure("scatter_add", 4096, 256, n) for n in (1, MIB))
    assert crowded.resources.atomics.on_hottest_address == approx(MIB)
    assert crowded.limiter == time.GLOBAL_ATOMICS
    assert spread.resources.atomics.on_hottest_address <= 4
    assert spread.resources.atomics.sectors == approx(MIB / 8)


@pytest.mark.parametrize(("bins", "turns"), [(32, 1), (4, 8)])
def test_atomics_in_shared_memory_take_turns(measure, bins, turns):
    assert measure("count_in_shared", 4096, 256, bins).resources.atomics.shared_turns == approx(turns * MIB / 32)


def test_a_local_array_and_spills_cost_time(measure):
    table, spills = measure("local_table", 4096, 256, 5), measure("spills", 1024, 1024, MIB)
    assert (table.local_bytes, table.spill_bytes) == (512, 0)
    assert table.resources.local.write_bytes == approx(512 * MIB)
    assert spills.resources.local.write_bytes == approx(spills.spill_bytes * MIB)
    assert spills.spill_bytes > 0
    assert table.seconds_if(what_if.no_spills) < table.seconds / 10
    assert spills.seconds_if(what_if.no_spills) < spills.seconds


@pytest.mark.parametrize(("floats", "through_dram"), [(MIB, 0), (64 * MIB, 1)])
def test_scratch_goes_through_dram_only_if_l2_cannot_carry_it_to_the_next_launch(ptx, floats, through_dram):
    buffers = [VirtualBuffer(name, 4 * floats, is_scratch=name == "between") for name in ("in", "between", "out")]
    launches = [
        KernelLaunch(ptx, "copy", (floats // 256,), (256,), (Pointer(out), Pointer(source), floats))
        for out, source in (("between", "in"), ("out", "between"))
    ]
    estimate = estimate_call(launches, buffers, H100)
    first, second = (each.buffers["between"] for each in estimate.launches)
    assert first.dram_write_bytes == second.dram_read_bytes == approx(4 * floats * through_dram)
    assert estimate.least_bytes == approx(8 * floats)
    warm = estimate_call(launches, buffers, H100, warm_l2=True)
    assert sum(each.dram_bytes for each in warm.launches) == approx(16 * floats * through_dram)


def test_a_launch_gains_nothing_from_one_that_used_another_part_of_the_buffer(ptx):
    halves = [(Pointer("out", start), Pointer("in", start), MIB) for start in (0, 4 * MIB, 0)]
    launches = [KernelLaunch(ptx, "copy", (4096,), (256,), arguments) for arguments in halves]
    estimate = estimate_call(launches, [VirtualBuffer(name, 8 * MIB) for name in ("in", "out")], H100)
    assert [each.buffers["in"].dram_read_bytes / MIB for each in estimate.launches] == approx([4, 4, 0])
    assert [each.buffers["out"].dram_write_bytes / MIB for each in estimate.launches] == approx([0, 4, 4])
    assert estimate.least_bytes == approx(16 * MIB)


def test_a_kernel_of_tritons_moves_the_bytes_that_it_must():
    text = (SOURCE.parents[1] / "foreign" / "triton_anyw_saxpy.ptx").read_text()
    height, width, stride = 3000, 4001, 4016
    buffers = [VirtualBuffer(name, 4 * height * stride) for name in "abc"]
    arguments = (*map(Pointer, "abc"), 2.0, width, stride, stride, stride, 0, 0)
    estimate = estimate_call([KernelLaunch(text, "saxpy", (8, height), (128,), arguments)], buffers, H100)
    assert sum(each.bytes for each in estimate.launches[0].accesses) == approx(12 * height * width)
    assert estimate.least_bytes == approx(12 * height * width, rel=0.005)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "absent"}, "has no kernel named absent"),
        ({"block": (2048,)}, "the block"),
        ({"arguments": (Pointer("out"), Pointer("out"))}, "takes 3 arguments"),
        ({"arguments": (Pointer("out"), Pointer("other"), 1)}, "other, which is not one of the buffers"),
        ({"arguments": (Pointer("out"), 0, 1)}, "outside all global memory"),
        ({"shared_bytes": 200_000}, "no SM holds a block"),
        ({"shared_bytes": -1}, "no GPU has -1 bytes"),
    ],
)
def test_a_launch_that_cannot_run_is_refused(ptx, change, message):
    fields = {"kernel": "copy", "grid": (1,), "block": (32,), "arguments": (Pointer("out"), Pointer("out"), 1)}
    machine = replace(H100, shared_bytes_per_sm=102_400)
    with pytest.raises(Error, match=message):
        estimate_call([KernelLaunch(ptx, **fields | change)], [VirtualBuffer("out", 4096)], machine)


@pytest.mark.parametrize("space", ["global", "shared"])
def test_an_index_of_made_up_data_may_point_anywhere(space):
    text = f""".version 8.0\n.target sm_90\n.address_size 64
    .visible .entry wild(.param .u64 table) {{
        .reg .b64 %a, %i; .reg .b32 %r; .shared .align 4 .b8 bins[64];
        ld.param.u64 %a, [table]; ld.global.u64 %i, [%a];
        {"neg.s64 %i, %i;" if space == "global" else "mov.u64 %a, bins;"}
        add.s64 %i, %a, %i; ld.{space}.u32 %r, [%i]; st.{space}.u32 [%a], %r; ret;
    }}"""
    launch = KernelLaunch(text, "wild", (4,), (32,), (Pointer("table"),))
    (estimate,) = estimate_call([launch], [VirtualBuffer("table", 4096)], H100).launches
    assert sum(each.executions for each in estimate.accesses if each.kind == "load") == 2 * 4 * 32
