"""The CPU's vector code: the reference's results, and the instructions that make them."""

import re

import numpy as np
import pytest

import vecc
from tests.lower.cpu.programs import AVX2, PROGRAMS, first_kernel, main_path, needs_x86, text_of
from tests.support import PIPELINES, assert_agrees, source_of
from vecc.backends import emit
from vecc.driver import compile_source
from vecc.explain.files import Source, build_pipeline
from vecc.ir.stmt import Load, Store
from vecc.sources import TextSource
from vecc.targets import Options, find_target

NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in PIPELINES.glob("*/*.vp") if "refused" not in path.name)
TOLERANCES = {"bench/row_sum": 1e-4, "apps/softmax": 1e-2, "apps/layer_norm": 4e-3, "apps/matvec": 2e-3}

ENDS = {
    "in place": "a: InOut[i16, H, W]\na[y, x] = 3 * a[y, x] + i16(x)",
    "in place, with edges": "a: InOut[i32, H, W]\nb: In[i32, H, W]\n"
    "a[y, x] += clamp_edges(b)[y, x - 3] * constant_edges(b, 2)[y, x + 5]",
    "sum": "a: In[i32, H, W]\nout: Out[i32, H]\nout[y] = i32(sum(a[y, k] * i32(k) for k in range(W)))",
    "position": "a: In[f32, H, W]\nout: Out[i64, H]\nout[y] = argmax(a[y, k] for k in range(W))",
    "ties": "a: In[u8, H, W]\nout: Out[i64, H]\n"
    "out[y] = 1000 * argmin(a[y, k] >> 6 for k in range(W)) + argmax(a[y, k] // 100 for k in range(W))",
    "some terms": "a: In[u8, H, W]\nout: Out[i64, H]\n"
    "out[y] = sum(1 for k in range(W) if a[y, k] > 9) + 999 * argmax(a[y, k] for k in range(W) if a[y, k] < 77)",
    "channels": "a: In[u8, H, W, 3]\nout: Out[i64, H, 3]\nout[y, c] = sum(a[y, k, c] for k in range(W))",
    "joined": "a: In[i16, H, S]\nb: In[i16, H, W]\nout: Out[i16, H, S + W]\n"
    "out[y, x] = a[y, x] if x < S else b[y, x - S]",
    "rolled": "a: In[u8, H, W]\nout: Out[u8, H, W]\nout[y, x] = a[y, (x + W // 3) % W]",
    "repeated": "a: In[i32, H, S]\nout: Out[i32, H, W]\nout[y, x] = a[y, (x - 7) % S] + i32((x - 7) // S)",
    "three parts": "a: In[i32, H, W]\nout: Out[i32, H, W + S]\n"
    "out[y, x] = a[y, x - 20] if 0 <= x - 20 < W else a[y, W + S - 1 - x] if x >= S else -1",
}


def sizes(height, width):
    return {"H": height, "W": width, "N": width, "D": 4, "SH": 7, "SW": 33, "P": 3}


@pytest.mark.parametrize("name", [*NAMES, *PROGRAMS])
def test_it_gives_the_reference_result(name):
    pipeline = vecc.loads(text_of(name), device="cpu")
    runs = [(sizes(*shape), layout) for shape, layout in (((35, 1062), "odd"), ((4, 96), "dense"), ((1, 2), "aligned"))]
    if name == "apps/rotary":
        runs = [(scalars | {"N": 3}, layout) for scalars, layout in runs]
    elif name.startswith("sources/"):
        runs = [(sizes(3, 2048), "aligned")]
    elif name.startswith("bench/") or name in ("apps/harris", "updated tile"):
        runs.append((sizes(9, 34), "transposed"))
    if name == "sources/vec3_slot":
        records = np.arange(2 * 37 * 4, dtype=np.float32).reshape(2, 37, 4)
        wanted = np.column_stack([2 * records[0, :, :3], records[1, :, 3]])
        pipeline(src=records[0, :, :3], out=records[1, :, :3])
        assert np.array_equal(records[1], wanted)
        return
    for scalars, layout in runs:
        assert_agrees(pipeline, scalars, layout, TOLERANCES.get(name, 0), device="cpu")


@pytest.mark.parametrize(("name", "shape"), [("bench/blur", (33, 4100)), ("bench/difference", (2, 33000))])
def test_tiles_and_chunks_meet_without_a_seam(name, shape):
    assert_agrees(vecc.loads(source_of(name), device="cpu"), sizes(*shape), "odd", device="cpu")


@needs_x86
def test_a_half_is_converted_without_waiting_for_another_register():
    program = compile_source("a: In[f16, N]\nout: Out[f32, N]\nout[x] = a[x]", "test.vp", AVX2)
    assembly = emit([program.kernel(program.plan.steps[0], "strided")], "test", "test.vp", AVX2).assembly
    assert "vcvtph2ps" in assembly and "vpinsrw" not in assembly


def instructions(name):
    assembly = emit([first_kernel(name)], "test", "test.vp", AVX2).assembly
    return re.findall(r"^\t(v\w+)\t.*%ymm", assembly, re.MULTILINE)


@needs_x86
@pytest.mark.parametrize(
    ("name", "wanted", "unwanted"),
    [
        ("bench/brighten", "vpaddb", "vpmovzx|vpaddw"),
        ("bench/blur", "vpmulhuw", "vpaddd|vpaddq"),
        ("bench/downsample", "vpsrld", "vpshufb|vpaddq"),
        ("bench/saxpy", "vfmadd", "vperm|vshuf|vinsert"),
        ("bench/jacobi", "vaddps", "vperm|vshuf|vinsert|vpalignr"),
        ("apps/median3x3", "vpminub", "vperm|vpshuf|vpalignr|vpmovzx"),
        ("apps/softmax", "vdivps", "vinsertps"),
        ("narrow sums", "vpaddw", "vpaddd|vpaddq"),
        ("divisions", "vdivps", "vpinsr"),
        ("saturation", "vpsubusb", "vpmovzx"),
    ],
)
def test_arithmetic_is_in_whole_vectors_of_the_narrowest_type(name, wanted, unwanted):
    found = instructions(name)
    assert any(each.startswith(wanted) for each in found)
    assert not [each for each in found if re.match(unwanted, each)]


@needs_x86
def test_a_stencil_loads_each_tap_where_it_starts():
    text = source_of("bench/jacobi") + '\nout.vectorize(x, 16, tail="spread")'
    assert main_path(text, Load) == ["f32x8"] * 10
    assert main_path(text, Store) == ["f32x8"] * 2


@needs_x86
def test_channels_share_their_loads_and_a_transpose_moves_squares():
    assert main_path("bench/gray", Load) == ["u8x32"] * 3
    assert main_path("bench/transpose", Load) == main_path("bench/transpose", Store) == ["f32x8"] * 8


@needs_x86
def test_a_row_is_summed_in_four_vectors():
    in_the_loop, at_the_end, carries, totals, fold = 4, 1, 4 + 1 + 1, 4, 3
    assert instructions("bench/row_sum").count("vaddps") == in_the_loop + at_the_end + carries + totals + fold


@needs_x86
def test_the_report_tells_vectors_from_gathers():
    def main_loads(name):
        kernels = build_pipeline(Source("test.vp", text_of(name).encode()), AVX2).report.kernels
        found = [each for kernel in kernels if kernel.variant == "aligned" for each in kernel.accesses]
        loads = [each for each in found if (each.access.kind, each.access.path) == ("load", "main")]
        return {each.access.buffer: (each.form, {b.code for b in each.access.blockers}) for each in loads}

    assert main_loads("bench/blur") == {"src": ("vector", set()), "rows": ("vector", set())}
    lookup = "src: In[u8, W]\nlut: In[f32, 256]\nout: Out[f32, W]\nout[x] = lut[src[x]] + 1"
    assert main_loads(lookup)["lut"] == ("gathered", {"data-dependent"})
    assert main_loads("field/swizzled_table")["src"][1].isdisjoint({"base-alignment", "stride-alignment"})


@pytest.mark.parametrize("name", ENDS)
def test_rows_of_any_length_are_right_at_their_ends_and_seams(name):
    options = Options(find_target("cpu"), sizes=(("H", 64), ("W", 256), ("S", 256)))
    pipeline = vecc.Pipeline(TextSource("test.vp", ENDS[name]), options, "cpu")
    for width in (0, 1, 7, 8, 15, 16, 17, 63, 64, 65, 100, 131):
        assert_agrees(pipeline, {"H": 3, "W": width, "S": 77 - width // 2}, "odd", device="cpu")


@pytest.mark.parametrize("kind", ["clamp", "mirror", "wrap"])
def test_wide_margins_are_right_beside_images_of_any_width(kind):
    text = f"a: In[i32, H, W]\nout: Out[i32, H, W + 40 + S]\nout[y, x] = {kind}_edges(a)[y, x - 40]"
    options = Options(find_target("cpu"), sizes=(("H", 64), ("W", 256), ("S", 64)))
    pipeline = vecc.Pipeline(TextSource("test.vp", text), options, "cpu")
    for width, after in ((1, 20), (16, 0), (39, 38), (40, 39), (40, 40), (41, 42), (70, 7), (131, 300)):
        assert_agrees(pipeline, {"H": 2, "W": width, "S": after}, "odd", device="cpu")


@needs_x86
def test_a_transpose_takes_one_shuffle_for_each_register_and_round():
    text = "a: In[f32, H, W]\nout: Out[f32, W, H]\nout[y, x] = a[x, y]"
    shuffles = [each for each in instructions(text) if re.match("vperm|vshuf|vunpck|vpunpck|vinsert|v.?blend", each)]
    assert 0 < len(shuffles) <= 2 * 8 * 3  # AVX2 needs a second one to cross the halves of a register.


@pytest.mark.parametrize(("type", "value"), [("u8", 255), ("i8", -128), ("u16", 65535)])
def test_narrow_partial_sums_are_carried_before_they_overflow(type, value):
    pipeline = vecc.loads(f"a: In[{type}, W]\nout: Out[i64]\nout[()] = sum(a[k] for k in range(W))", device="cpu")
    count = 2**22 + 77
    assert pipeline(a=np.full(count, value, type.replace("u", "uint").replace("i8", "int8"))) == count * value


@needs_x86
def test_both_sides_of_a_seam_are_vectors():
    assert {each.partition("x")[2] for each in main_path(ENDS["joined"], Load)} == {"16"}


def test_fast_math_leaves_integer_division_exact():
    text = "a: In[i16, N]\nd: i16\nout: Out[i16, N]\nout[x] = a[x] // d + a[x] % d\n"
    pipeline, multiples = vecc.loads(text, fast_math=True), np.arange(-20000, 20000, dtype=np.int16)
    for divisor in (41, -47, 0):
        assert_agrees(pipeline, {"N": multiples.size, "d": divisor}, device="cpu", given={"a": multiples})


@needs_x86
def test_spilled_vectors_are_aligned():
    taps = "a[y + j, x + i] for j in range(5) for i in range(5)"
    text = f"a: In[u8, H + 4, W + 4]\nout: Out[u8, H, W]\nout[y, x] = sorted({taps})[12]"
    program = compile_source(text, "test.vp", AVX2)
    assembly = emit([program.kernel(program.plan.steps[0], "aligned")], "test", "test.vp", AVX2).assembly
    spills = re.findall(r"vmov(\w+)\t%ymm\d+, -?\d*\(%rsp\)", assembly)
    assert spills and set(spills) <= {"dqa", "aps"}
