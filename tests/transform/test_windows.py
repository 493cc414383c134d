"""Windows in every spelling give the reference's results, and take less than their length in work."""

import pytest

import vecc
from tests.support import PIPELINES, assert_agrees
from vecc.driver import compile_source
from vecc.ir.dump import show_block
from vecc.sources import TextSource
from vecc.targets import Options, cpu_target, gpu_target

IMAGE = "src: In[{0}, H, W]\nout: Out[{1}, H, W]\nr: i32\nedge = clamp_edges(src)\n"
BYTES, FLOATS = IMAGE.format("u8", "i32"), IMAGE.format("f32", "f32")
CHAIN = " + ".join(f"edge[y + {k}, x]" for k in range(-7, 8))
COLUMN_SUMS = {
    "generator": "out[y, x] = i32(sum(edge[y + k, x] for k in range(-7, 8)))",
    "backwards": "out[y, x] = i32(sum(edge[y - k + 7, x] for k in range(15)))",
    "absolute": "out[y, x] = i32(sum(edge[k, x] for k in range(y - 7, y + 8)))",
    "chain": f"out[y, x] = i32(0) + {CHAIN}",
    "update": "out[y, x] = 0\nfor k in range(-7, 8):\n    out[y, x] += edge[y + k, x]",
}
PROGRAMS = {
    **{name: BYTES + text for name, text in COLUMN_SUMS.items() if name != "generator"},
    "square at run time": BYTES
    + "out[y, x] = i32(sum(edge[y + j, x + k] for j in range(-r, r + 1) for k in range(-r, r + 1)))",
    "nested": BYTES + "out[y, x] = max(max(edge[y + j, x + k] for k in range(9)) for j in range(-4, 5))",
    "inlined": BYTES
    + "cols[y, x] = sum(edge[y + k, x] for k in range(7))\nout[y, x] = i32(sum(cols[y, x + k] for k in range(8)))\n"
    + "cols.inline()",
    "flat": BYTES + "out[y, x] = i32(sum(edge[y + j, x + k] for j in range(2) for k in range(11)))",
    "small": FLOATS + "out[y, x] = sum(edge[y + j, x + k] for j in range(3) for k in range(4))",
    "clipped": BYTES + "out[y, x] = i32(sum(src[y, k] for k in range(max(x - r, 0), min(x + r, W - 1) + 1)))",
    "guarded": FLOATS + "out[y, x] = min(src[y + k, x] for k in range(-4, 5) if 0 <= y + k < H)",
    "conditional": FLOATS + "out[y, x] = sum(src[y, x - k] for k in range(12)) if x >= 11 else -1",
    "extremes at run time": FLOATS
    + "out[y, x] = max(edge[y, x + k] for k in range(r)) - min(edge[y + k, x] for k in range(r + 1))",
    "long": FLOATS + "out[y, x] = sum(mirror_edges(src)[y, x + k] for k in range(-300, 411))",
    "long extreme": BYTES + "out[y, x] = min(wrap_edges(src)[y + k, x] + u8(x) for k in range(700))",
    "wrapping": IMAGE.format("i64", "i64") + "out[y, x] = sum(edge[y, x + k] for k in range(9))",
    "strided": BYTES + "out[y, x] = i32(sum(edge[2 * y + j, 3 * x + k] for j in range(7) for k in range(8)))",
    "flags": IMAGE.format("u8", "bool") + "out[y, x] = any(edge[y + k, x] > 240 for k in range(r + 3))",
    "channels": "src: In[u8, H, W, 3]\nout: Out[u8, H, W, 3]\nedge = clamp_edges(src)\n"
    + "out[y, x, c] = max(edge[y + j, x + k, c] for j in range(-3, 4) for k in range(-3, 4))",
    "volume": "src: In[u16, 5, H, W]\nout: Out[u32, 5, H, W]\nedge = constant_edges(src, 7)\n"
    + "out[z, y, x] = u32(sum(edge[z + i, y - j, x + k] for k in range(7) for j in range(3) for i in range(2)))",
    "search": BYTES
    + "cost[d, y, x] = sum(absd(edge[y + j, x + k], edge[y + j + 1, x + k - d]) // 64"
    + " for j in range(3) for k in range(7))\n"
    + "out[y, x] = i32(argmax(cost[d, y, x] for d in range(-2, r)))",
    "tiled search": BYTES
    + "cost[d, y, x] = sum(absd(edge[y + j, x + k], edge[y + j, x + k - d]) >> 6 for j in range(5) for k in range(5))\n"
    + "out[y, x] = i32(argmin(cost[d, y, x] for d in range(r)))",
    "tiled search of floats": "src: In[f32, 2, H, W]\nout: Out[i32, 2, H, W]\nedge = constant_edges(src, 0)\n"
    + "cols[d, z, y, x] = max(sqrt(edge[z, y + j, x - d] + 0.98) for j in range(7))\n"
    + "cost[d, z, y, x] = max(cols[d, z, y, x + k] for k in range(-3, 4))\n"
    + "out[z, y, x] = i32(argmax(cost[d, z, y, x] for d in range(6)))",
    "tiled sums": BYTES
    + "near[v, u, y, x] = sum(edge[y + j + v, x + k - u] for j in range(7) for k in range(4)) % 5\n"
    + "total = sum(near[v, u, y, x] * edge[y, x + u] for v in range(2) for u in range(-2, 3))\n"
    + "out[y, x] = i32(total - max(near[v, u, y, x] for v in range(2) for u in range(-2, 3)))",
    "tiled search with no edges": "src: In[u8, H + 6, W + 16]\nout: Out[i32, H, W]\n"
    + "cost[d, y, x] = sum(src[y + j, x + k + 10 - d] for j in range(7) for k in range(7))\n"
    + "out[y, x] = i32(min(cost[d, y, x] for d in range(11)))",
}
SIZES = [{"H": 1, "W": 1, "r": 2}, {"H": 0, "W": 5, "r": 1}, {"H": 11, "W": 45, "r": -1}, {"H": 19, "W": 80, "r": 13}]


@pytest.mark.parametrize("device", ["emulator", "cpu"])
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_a_window_has_the_references_results_at_sizes_that_it_was_not_planned_for(name, device):
    pipeline = vecc.Pipeline(TextSource("t.vp", PROGRAMS[name] + "\n"), Options(sizes=(("H", 2048), ("W", 4096))))
    for sizes in SIZES:
        assert_agrees(pipeline, sizes, "aligned", tolerance=1e-4, device=device)


def kernels_of(program, target, **sizes):
    return compile_source(program + "\n", "t.vp", Options(target, sizes=tuple(sizes.items())))


@pytest.mark.parametrize("name", COLUMN_SUMS)
def test_rows_share_their_loads_in_every_spelling(name):
    program = kernels_of(BYTES + COLUMN_SUMS[name], gpu_target("cuda", "sm_90"), H=2048, W=4096)
    assert len(program.plan.steps) == 1
    assert "unroll(y, " in program.schedule_text()


@pytest.mark.parametrize("distance", ["absd(a[y + k, x], b[y + k, x])", "abs(i16(a[y + k, x]) - b[y + k, x])"])
def test_a_running_sum_of_distances_stays_two_to_a_register(distance):
    program = f"""
a: In[u8, H + 8, W]
b: In[u8, H + 8, W]
out: Out[u16, H, W]
out[y, x] = u16(sum({distance} for k in range(9)))
out.unroll(y, 4).vectorize(x, 8, tail="spread")
"""
    assert_agrees(vecc.loads(program), {"H": 9, "W": 43})
    packed = kernels_of(program, gpu_target("cuda", "sm_90")).dump("pack").partition("edge")[0]
    assert packed.count("abs(") == (4 + 8) * 8 // 2


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.startswith("tiled")])
def test_a_search_stores_no_window_of_its_own(name):
    scratch = [each.name for each in kernels_of(PROGRAMS[name], gpu_target("cuda", "sm_90")).plan.scratch]
    assert scratch and all("padded" in each for each in scratch)


@pytest.mark.parametrize("target", [gpu_target("cuda", "sm_90"), cpu_target("haswell", 32)], ids=["cuda", "cpu"])
def test_a_printed_schedule_gives_the_same_kernels(target):
    source = (PIPELINES.parent / "workloads" / "imaging" / "box31.vp").read_text()
    chosen = kernels_of(source, target, H=1024, W=2048)
    pasted = kernels_of(source + chosen.schedule_text(), target, H=1024, W=2048)
    assert loops_of(pasted) == loops_of(chosen)


def loops_of(program):
    return [show_block(program.kernel(step, step.variants[0]).body) for step in program.plan.steps]


SEARCH = """
src: In[u8, H, W]
out: Out[i32, H, W]
edge = clamp_edges(src)
cost[d, y, x] = sum(absd(edge[y + j, x + i], edge[y + j, x + i - d]) for j in range(-3, 4) for i in range(-3, 4))
def best(p, q):
    return argmin(cost[SHIFT, p, q] for SHIFT in range(32))
out[ROW, x] = best(ROW, x)"""
CHAIN = """
src: In[f32, H, W]
out: Out[f32, H, W]
def blur(f):
    g[ROW, x] = sum(f[ROW + j, x + i] * f[ROW - j, x] for j in range(-2, 3) for i in range(-2, 3))
    return g
out[ROW, x] = blur(blur(clamp_edges(src)))[ROW, x]"""


@pytest.mark.parametrize(
    ("program", "row", "shift"),
    [(SEARCH, "x_tile", "x"), (SEARCH, "d_step", "d"), (SEARCH, "x_lane", "d"), (CHAIN, "x_tile", "")],
    ids=["shadowed", "step", "lane", "stencils"],
)
def test_the_names_of_variables_do_not_change_the_predicted_time(program, row, shift):
    def seconds(row, shift):
        text = program.replace("ROW", row).replace("SHIFT", shift)
        compiled = kernels_of(text, gpu_target("cuda", "sm_80"), H=2048, W=4096)
        return [compiled.predicted_seconds(step, "aligned") for step in compiled.plan.steps]

    assert seconds(row, shift) == seconds("y", "d")
