"""Every sample pipeline against the reference, and what each one's docstring promises."""

import re

import numpy as np
import pytest

import vecc
from tests.support import (
    DEVICE,
    GUARD,
    LAYOUTS,
    PIPELINES,
    arguments_for,
    assert_agrees,
    blockers,
    built,
    check_everywhere,
    profile_of,
    runnable_arch,
    source_of,
    widths,
)
from vecc import ptx
from vecc.explain.files import Source, build_pipeline
from vecc.ir.arithmetic import evaluate
from vecc.ir.plan import FIRST_BLOCK
from vecc.ptx.ptxas import assemble
from vecc.runtime import emulator
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in PIPELINES.glob("*/*.vp") if "refused" not in path.name)
BENCH = [name for name in NAMES if name.startswith("bench/")]
WITH_FACTS = ("sources/eight_shorts", "sources/vec3_slot", "sources/wide_load_scalar_store")
TOLERANCES = {"bench/row_sum": 1e-4, "apps/softmax": 1e-2, "apps/layer_norm": 4e-3, "apps/matvec": 2e-3}


def sizes(height, width):
    return {"H": height, "W": width, "N": width, "D": 4, "SH": 7, "SW": 33, "P": 3}


@pytest.mark.parametrize("name", BENCH)
def test_a_bench_kernel_is_right_at_every_size_and_layout(name):
    shapes = [(0, 0), (0, 3), (1, 1), (3, 3), (37, 37), (1, 1027), (1027, 1), (3, 1027), (37, 1027), (1027, 37)]
    check_everywhere(name, [sizes(*shape) for shape in shapes], LAYOUTS, TOLERANCES.get(name, 0))


@pytest.mark.parametrize("name", [name for name in NAMES if name not in (*BENCH, *WITH_FACTS)])
def test_a_pipeline_is_right_at_friendly_and_odd_sizes(name):
    shapes = [(8, 128), (5, 150), (1, 2), (0, 0)] if name == "apps/rotary" else [(8, 128), (5, 151), (1, 1), (3, 2)]
    scalars = [sizes(*shape) | ({"N": 3} if name == "apps/rotary" else {}) for shape in shapes]
    check_everywhere(name, scalars, tolerance=TOLERANCES.get(name, 0))


def aligned_code(build):
    entries = re.split(r"\.entry ", build.module.assembly)[1:]
    bodies = [entry.split("\n}")[0] for entry in entries if entry.split("(")[0].endswith("_aligned")]
    return [re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]*)", body, re.MULTILINE) for body in bodies]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_ptxas_accepts_it_and_its_printed_schedule_gives_the_same_aligned_kernels(name):
    build = built(name)
    assert assemble(build.module.assembly).cubin
    assert ".local" not in build.module.assembly
    if schedule := build.program.schedule_text():
        assert aligned_code(built(source_of(name) + schedule)) == aligned_code(build)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_100", "sm_120"])
@pytest.mark.parametrize("name", ["bench/bias_relu", "bench/blur", "bench/brighten", "bench/saxpy", "apps/softmax"])
def test_other_archs(name, arch):
    assert assemble(built(name, arch).module.assembly, arch).cubin
    pipeline = vecc.loads(source_of(name), arch=arch)
    device = DEVICE if runnable_arch(arch) == arch else "emulator"
    for layout in ("aligned", "odd"):
        assert_agrees(pipeline, sizes(5, 151), layout, TOLERANCES.get(name, 0), device)


@pytest.mark.parametrize(("arch", "width"), [("sm_80", 16), ("sm_100", 32)])
@pytest.mark.parametrize("name", ["bench/ramp", "bench/saxpy", "bench/bias_relu", "bench/brighten"])
def test_streams_use_only_the_widest_accesses(name, arch, width):
    aligned = next(kernel for kernel in built(name, arch).report.kernels if kernel.variant == "aligned")
    assert {each for access in aligned.accesses if access.access.path == "main" for each in access.widths} == {width}


def test_an_odd_size_costs_only_the_tail():
    counts = profile_of("bench/saxpy", {"H": 3, "W": 1027})
    assert (counts.variants, counts.global_loads, counts.global_stores) == (["aligned"], 2 * 3 * 259, 3 * 259)


def test_dense_rows_are_merged_and_so_stay_aligned():
    counts = profile_of("bench/brighten", {"H": 16, "W": 1001}, "dense")
    assert (counts.variants, counts.global_stores) == (["aligned"], 1001)


MOST_MEMORY_INSTRUCTIONS = {
    "bias_relu": (0.32, 0.75),
    "blur": (0.35, 1.1),
    "brighten": (0.14, 0.5),
    "difference": (0.79, None),
    "gray": (0.27, 1.0),
    "histogram": (0.15, 0.5),
    "jacobi": (1.12, None),
    "row_sum": (0.27, 0.27),
    "transpose": (0.53, None),
}


@pytest.mark.parametrize(("name", "limits"), MOST_MEMORY_INSTRUCTIONS.items())
def test_memory_instructions_for_each_element(name, limits):
    """Of the kernels for large images. Small ones get shorter threads, which share fewer loads."""
    options = Options(sizes=(("H", 4096), ("W", 4096)))
    pipeline = vecc.Pipeline(TextSource("test.vp", source_of(f"bench/{name}")), options)
    for (height, width, layout), limit in zip(((64, 4096, "aligned"), (63, 4099, "odd")), limits, strict=True):
        if limit:
            counts = pipeline.profile(**arguments_for(pipeline, sizes(height, width), layout)[0])
            assert counts.global_loads + counts.global_stores <= limit * height * width


@pytest.mark.parametrize(("name", "width"), [("ramp_shift_inwards", 16), ("wide_load_scalar_store", 8)])
def test_a_written_schedule_stores_wide_without_hints(name, width):
    assert widths(built(f"sources/{name}"), "out", "store") == [width]
    classic = built(f"sources/{name}", specialize=False)
    assert set(widths(classic, "out", "store", "static")) == {4}
    assert blockers(classic, "out", "store", "static") == {"base-alignment", "stride-alignment"}
    check_everywhere(f"sources/{name}", [sizes(3, 37)], ("aligned", "odd"))


def test_eight_shorts_are_one_access():
    build = built("sources/eight_shorts")
    assert {width for kernel in build.report.kernels for access in kernel.accesses for width in access.widths} == {16}
    assert widths(build, "staged", "store", space="shared") == widths(build, "staged", "load", space="shared") == [16]
    check_everywhere("sources/eight_shorts", [{"N": 2048}], ["aligned"])


@pytest.mark.parametrize(("facts", "stores"), [((), [8, 4]), (("owns_padding(out)",), [16])])
def test_three_floats_in_a_slot(facts, stores):
    build = built("sources/vec3_slot", assume=facts)
    assert widths(build, "out", "store") == stores
    assert blockers(build, "out", "store") == (set() if facts else {"padding"})
    records = np.arange(2 * 37 * 4, dtype=np.float32).reshape(2, 37, 4)
    before = records.copy()
    vecc.loads(source_of("sources/vec3_slot"), assume=facts)(
        src=records[0, :, :3], out=records[1, :, :3], device=DEVICE
    )
    assert np.array_equal(records[1, :, :3], 2 * before[0, :, :3])
    assert facts or np.array_equal(records[1, :, 3], before[1, :, 3])


@pytest.mark.parametrize(("facts", "stores"), [((), [12]), (("owns_padding(out)",), [16])])
def test_three_floats_in_a_slot_on_amd(facts, stores):
    source = Source("slot.vp", source_of("sources/vec3_slot").encode())
    assert widths(build_pipeline(source, Options(gpu_target("amdgcn"), assume=facts)), "out", "store") == stores


def test_four_packed_points_are_three_accesses():
    build = built("sources/vec3_packed")
    assert widths(build, "src", "load") == widths(build, "out", "store") == [16, 16, 16]


def test_a_shared_tile_is_read_from_one_register():
    first_kernel = built("sources/tile_offsets").module.assembly.split(".entry")[1]
    addresses = re.findall(r"ld\.shared\S+\s+%\w+, \[(%\w+)\+?(\d*)\]", first_kernel)
    assert len({register for register, _ in addresses}) == 1
    assert sorted(int(offset or 0) for _, offset in addresses) == [0, 4, 128, 132]


def test_flat_broadcast():
    build = built("field/flat_broadcast")
    assert widths(build, "row", "load") == [16]
    assert (widths(build, "odd_row", "load"), blockers(build, "odd_row", "load")) == ([4] * 4, {"not-contiguous"})
    assert blockers(build, "scale", "load") == {"uniform"}


def test_holes_swizzles_and_twelve_bytes():
    assert widths(built("field/rgba_holes"), "src", "load") == [16] * 4
    assert widths(built("field/swizzled_table"), "src", "load") == [4, 4]
    classic = built("field/twelve_bytes", specialize=False)
    assert widths(classic, "src", "load", "static") == [1] * 12
    assert blockers(classic, "src", "load", "static") == {"base-alignment", "stride-alignment"}
    promised = built("field/twelve_bytes", specialize=False, assume=("aligned(src, 4)",))
    assert widths(promised, "src", "load", "static") == [4] * 3


def test_one_array_as_input_and_output_is_refused():
    both = np.ones((4, 4), np.int64)
    with pytest.raises(vecc.Error, match="overlap"):
        vecc.loads(source_of("field/add_transpose"))(src=both, out=both, device=DEVICE)
    assert (both == 1).all()


@pytest.mark.parametrize(("name", "advice"), [("racing_sum", r"atomic\(\)"), ("shifted_update", 'tail="guard"')])
def test_a_refused_schedule_says_what_to_write(name, advice):
    with pytest.raises(vecc.Error, match=advice):
        vecc.load(PIPELINES / "field" / f"refused_{name}.vp")


def run_blocks(build, arrays, sizes, choose):
    """Runs the first kernel's blocks that `choose(grid, block)` names."""
    plan, launch, memory = build.program.plan, build.kernels[0][1].launch, emulator.AddressSpace()
    values = {each.variable: sizes[each.name] for each in plan.parameters} | dict.fromkeys(FIRST_BLOCK, 0)
    for buffer in plan.buffers:
        array = arrays[buffer.name]
        values[buffer.address] = memory.map(buffer.name, array, writable=buffer.name == "out")
        values.update(zip(buffer.strides, (stride // array.itemsize for stride in array.strides), strict=True))
    assert all(evaluate([condition.formula for condition in launch.when], values))
    grid, block = evaluate(launch.grid, values), evaluate(launch.block, values)
    arguments = evaluate([argument.formula for argument in launch.arguments], values)
    module = ptx.parse(build.module.assembly, "huge.ptx")
    emulator.launch(module, launch.kernel, grid, block, arguments, memory, blocks=choose(grid, block))


def test_a_flat_index_past_two_to_the_31(tmp_path):
    size, span, build = 3288334336, 16 * 256, built("field/huge_flat")
    assert widths(build, "src", "load") == widths(build, "out", "store") == [16]
    src, out = (np.memmap(tmp_path / name, np.uint8, "w+", shape=size) for name in ("src", "out"))
    mean, blocks = np.arange(64, dtype=np.uint8), [0, 2**31 // span - 1, 2**31 // span, size // span - 1]
    index = (span * np.array(blocks)[:, None] + np.arange(span)).ravel()
    src[index] = GUARD
    run_blocks(build, {"src": src, "mean": mean, "out": out}, {"N": size}, lambda *_: [(n, 0, 0) for n in blocks])
    assert np.array_equal(out[index], GUARD - mean[index // 12544 % 64])


def test_an_image_past_two_to_the_31(tmp_path):
    height, width = 33_000, 2**16
    src, out = (np.memmap(tmp_path / name, np.uint8, "w+", shape=(height, width)) for name in ("src", "out"))
    src[-9:] = np.random.default_rng(0).integers(0, 256, (9, width), np.uint8)

    def last_rows(grid, block):
        return [(x, grid[1] - 1, 0) for x in range(grid[0])]

    run_blocks(built("bench/blur"), {"src": src, "out": out}, {"H": height, "W": width}, last_rows)
    wanted = vecc.loads(source_of("bench/blur"))(src=np.array(src[-9:]), device="reference")
    assert np.array_equal(out[-8:], wanted[1:])


@pytest.mark.parametrize("name", ["apps/softmax", "apps/harris", "apps/nv12_to_planar"])
def test_fast_math_stays_close(name):
    check_everywhere(name, [sizes(5, 151)], ["aligned", "odd"], 2e-2, fast_math=True)
