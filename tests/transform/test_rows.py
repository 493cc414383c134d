"""Stages that share rows or groups in one kernel, and updates in place that need no copy."""

from pathlib import Path

import pytest

import vecc
from tests.support import PIPELINES, assert_agrees, check_everywhere
from vecc.driver import compile_source
from vecc.ir.dump import show_block
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

ML = Path(PIPELINES).parent / "workloads" / "ml"
ROWS = "a: In[i32, H, W]\ntop: Out[i32, H]\nout: Out[i32, H, W]\ntop[y] = max(a[y, k] for k in range(W))\n"
NORM = ROWS + "out[y, x] = a[y, x] - top[y]\n"
IN_PLACE = "a: InOut[i32, H, {}]\nold = a\na[y, x] = {}\n"
GROUPS = "a: In[i32, H, {width}]\ntop: Out[i32, H, K]\nout: Out[i32, H, {width}]\n"
GROUPS += "top[y, g] = max(a[y, g * {size} + k] for k in range({size}){guard})\nout[y, x] = a[y, x] - top[y, {group}]\n"
WIDTHS = [{"H": 3, "W": 0}, {"H": 0, "W": 5}, {"H": 1, "W": 1}, {"H": 3, "W": 77}, {"H": 2, "W": 600}]
COUNTS = [{"H": 2, "K": 0}, {"H": 3, "K": 1}, {"H": 2, "K": 5}]

ONE_KERNEL = {
    "a saved statistic": (NORM, WIDTHS),
    "groups down columns": (
        "a: In[i32, 32 * K, H]\ntop: Out[i32, K, H]\nout: Out[i32, 16 * K, H]\n"
        "top[g, x] = max(a[32 * g + k, x] for k in range(32))\n"
        "out[y, x] = a[2 * y, x] + a[2 * y + 1, x] - top[y // 16, x]\n",
        [*COUNTS, {"H": 77, "K": 2}],
    ),
    "an output that a statistic reads": (
        "a: In[i32, H, W]\ns: Out[i32, H, W]\ntotal: Out[i64, H]\n"
        "s[y, x] = a[y, x] // 3\ntotal[y] = sum(s[y, k] for k in range(W))\n",
        WIDTHS,
    ),
    "a statistic under a condition": (
        "a: In[i32, H, W]\nn: In[u8, H]\nout: Out[i32, H, W]\ntop[y] = max(a[y, k] for k in range(min(n[y], W)))\n"
        "out[y, x] = a[y, x] - top[y] if x < n[y] else 0\n",
        WIDTHS,
    ),
    "a running statistic": (
        "a: In[i32, H, W]\ntop: InOut[i32, H]\nout: Out[i32, H, W]\nbefore = top\n"
        "top[y] = max(top[y], max(a[y, k] for k in range(W)))\nout[y, x] = a[y, x] - top[y] + before[y]\n",
        WIDTHS,
    ),
    "a row in place": (
        "a: InOut[i32, H, W]\npicked: Out[i32, H]\ntop[y] = max(a[y, k] for k in range(W))\n"
        "picked[y] = a[y, W // 2] - top[y] if W > 0 else 0\na[y, x] -= top[y]\n",
        WIDTHS,
    ),
    "a statistic in a loop": (
        ROWS.replace("max(a[y, k] for k in range(W))", "1\nfor k in range(W):\n    top[y] = max(top[y], a[y, k])")
        + "out[y, x] = a[y, x] - top[y]\n",
        WIDTHS,
    ),
    "a row of three": (
        "a: InOut[i32, H, 3]\ntop: Out[i32, H]\ntop[y] = max(a[y, k] for k in range(3))\na[y, x] -= top[y]\n",
        [{"H": 1}, {"H": 77}],
    ),
    "rows across memory": (
        "a: InOut[i32, K, H]\ntop: Out[i32, H]\ntop[x] = max(a[k, x] for k in range(K))\na[y, x] -= top[x]\n",
        [{"H": 70, "K": 0}, {"H": 3, "K": 100}, {"H": 70, "K": 13}],
    ),
    "halves in two loops": (
        "a: InOut[i32, H, 2 * W]\nold = a\nfor d in range(W):\n    a[y, d] -= old[y, d + W]\n"
        "for k in range(W):\n    a[y, W + k] += old[y, k]\n",
        WIDTHS,
    ),
    "neighbours in two loops": (
        "a: InOut[i32, H, 2 * W]\nold = a\nfor d in range(W):\n    a[y, 2 * d] = old[y, 2 * d + 1]\n"
        "for d in range(W):\n    a[y, 2 * d + 1] = -old[y, 2 * d]\n",
        WIDTHS,
    ),
    "heads": (
        "a: In[i16, B, H, 3, W]\ntop: Out[i16, B, H, 3]\nout: Out[i16, B, H, 3, W]\n"
        "top[b, y, h] = min(a[b, y, h, k] for k in range(W))\nout[b, y, h, x] = a[b, y, h, x] - top[b, y, h]\n",
        [{"B": 2, "H": 5, "W": 40}],
    ),
    "planes": (
        "a: In[i32, B, H, W]\ntop: Out[i32, B]\nout: Out[i32, B, H, W]\n"
        "top[b] = max(a[b, r, k] for r in range(H) for k in range(W))\nout[b, y, x] = a[b, y, x] - top[b]\n",
        [{"B": 2, "H": 5, "W": 21}, {"B": 2, "H": 0, "W": 3}],
    ),
    "a batch of planes": (
        "a: InOut[i32, K, B, H, W]\ntop: Out[i32, B]\n"
        "top[b] = max(a[q, b, r, k] for q in range(K) for r in range(H) for k in range(W))\na[n, b, y, x] -= top[b]\n",
        [{"K": 37, "B": 2, "H": 3, "W": 5}, {"K": 0, "B": 2, "H": 3, "W": 5}, {"K": 2, "B": 1, "H": 41, "W": 44}],
    ),
    "groups": (GROUPS.format(width="64 * K", size=64, guard="", group="x // 64"), COUNTS),
    "groups by a shift": (GROUPS.format(width="32 * K", size=32, guard="", group="x >> 5"), COUNTS),
    "groups that are written out": (GROUPS.format(width="16 * K", size=16, guard="", group="x // 16"), COUNTS),
    "groups of a run-time size": (
        GROUPS.format(width="G * K", size="G", guard="", group="x // G"),
        [{"H": 2, "K": 3, "G": 0}, {"H": 2, "K": 3, "G": 64}, {"H": 2, "K": 3, "G": 37}],
    ),
    "a partial last group": (
        GROUPS.format(width="W", size=32, guard=" if g * 32 + k < W", group="x // 32"),
        [{"H": 2, "K": 3, "W": 70}, {"H": 2, "K": 3, "W": 20}, {"H": 2, "K": 1, "W": 0}],
    ),
    "groups within a normalised row": (
        "a: In[i32, H, 32 * K]\ntop: Out[i32, H, K]\nout: Out[i32, H, 32 * K]\n"
        "low[y] = min(a[y, k] for k in range(32 * K))\nb[y, x] = (a[y, x] - low[y]) * a[y, x]\n"
        "top[y, g] = max(b[y, 32 * g + k] for k in range(32))\nout[y, x] = b[y, x] - top[y, x // 32]\n",
        COUNTS,
    ),
    "square blocks": (
        "a: In[i32, 8 * H, 32 * K]\ntop: Out[i32, H, K]\nout: Out[i32, 8 * H, 32 * K]\n"
        "top[v, u] = max(a[8 * v + r, 32 * u + k] for r in range(8) for k in range(32))\n"
        "out[y, x] = a[y, x] - top[y // 8, x // 32]\n",
        COUNTS,
    ),
    "halves": (IN_PLACE.format("2 * W", "old[y, x + W] if x < W else -old[y, x - W]"), WIDTHS),
    "halves by a remainder": (IN_PLACE.format("2 * W", "old[y, (x + W) % (2 * W)] - old[y, x]"), WIDTHS[1:]),
    "halves of each head": (IN_PLACE.format("16 * K", "old[y, x // 16 * 16 + (x + 8) % 16]"), COUNTS),
    "halves of a part": (
        IN_PLACE.format(24, "old[y, x + 8] if x < 8 else old[y, x - 8] if x < 16 else old[y, x]"),
        COUNTS,
    ),
    "neighbours": (IN_PLACE.format("2 * W", "old[y, x ^ 1] - old[y, x]"), WIDTHS),
    "neighbours by parity": (
        IN_PLACE.format("2 * W", "old[y, x // 2 * 2 + 1] if x % 2 == 0 else -old[y, x // 2 * 2]"),
        WIDTHS,
    ),
    "a mirror": (IN_PLACE.format("W", "old[y, W - 1 - x]"), WIDTHS),
    "channels": (IN_PLACE.format(3, "old[y, 2 - x] + old[y, 1]"), COUNTS),
}
LARGE = (("B", 4096), ("H", 4096), ("W", 512), ("K", 16), ("G", 64))


def typical_for(name):
    return (("K", 8), ("B", 4096), ("H", 32), ("W", 32)) if "planes" in name else LARGE


def scheduled_for(text, sizes, target=None):
    return compile_source(text, "test.vp", Options(target or gpu_target("cuda"), sizes=sizes))


def aligned_kernels(program):
    return [show_block(program.kernel(step, "aligned").body) for step in program.plan.steps]


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_and_no_scratch(name):
    text, runs = ONE_KERNEL[name]
    typical = typical_for(name)
    plan = scheduled_for(text, typical).plan
    assert (len(plan.steps), plan.scratch) == (1, ())
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=typical))
    for scalars in runs:
        assert_agrees(pipeline, scalars, "aligned")
    assert_agrees(pipeline, runs[-1], "odd")
    assert_agrees(pipeline, runs[-1], "dense", device="cpu")


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_the_printed_schedule_gives_the_same_kernel(name):
    chosen = scheduled_for(text := ONE_KERNEL[name][0], typical := typical_for(name))
    assert aligned_kernels(scheduled_for(text + chosen.schedule_text(), typical)) == aligned_kernels(chosen)


COLUMNS = """a: In[i32, {rows}, W]\nb: InOut[i32, {rows}, W]\ntotal: Out[i64, W]\nlow: Out[i32, W]
total[x] = sum(a[{k}, x] * b[{k}, x] {loops} if a[{k}, x] > 0)
top[{y}] = max(a[{y}, k] for k in range(W))
b[{y}, x] += {value}
low[x] = min(b[{k}, x] {loops})
"""
FLAT = {"rows": "H", "y": "y", "k": "r", "loops": "for r in range(H)"}
NESTED = {"rows": "B, H", "y": "z, y", "k": "q, r", "loops": "for q in range(B) for r in range(H)"}


@pytest.mark.parametrize(
    "text",
    [COLUMNS.format(**FLAT, value=each) for each in ("top[y]", "a[y, x]")]
    + [COLUMNS.format(**NESTED, value="top[z, y]")],
)
def test_columns_are_reduced_in_the_kernel_of_the_rows(text):
    typical = (("B", 2), ("H", 16384), ("W", 512))
    chosen = scheduled_for(text, typical)
    assert [step.name for step in chosen.plan.steps] == ["b_update0", "total", "low"]
    assert aligned_kernels(scheduled_for(text + chosen.schedule_text(), typical)) == aligned_kernels(chosen)
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=typical))
    for height, width, layout in (
        (0, 9, "aligned"),
        (3, 0, "aligned"),
        (35, 21, "aligned"),
        (18, 603, "aligned"),
        (35, 21, "odd"),
    ):
        assert_agrees(pipeline, {"B": 2, "H": height, "W": width}, layout)
    assert_agrees(
        vecc.loads(f"{text}total.reduction(0).compute_with(b.update(0), x, rows=4)\n"),
        {"B": 2, "H": 9, "W": 77},
        device="cpu",
    )


@pytest.mark.parametrize("text", [COLUMNS.format(**FLAT, value="top[y]"), COLUMNS.format(**NESTED, value="top[z, y]")])
def test_the_totals_of_very_many_chunks_are_combined_in_a_few_runs(text):
    typical = (("B", 2), ("H", 1 << 21), ("W", 32))
    chosen = scheduled_for(text, typical)
    assert [step.name for step in chosen.plan.steps] == ["b_update0", "total_partial", "total", "low_partial", "low"]
    assert aligned_kernels(scheduled_for(text + chosen.schedule_text(), typical)) == aligned_kernels(chosen)
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=typical))
    for height in (0, 3, 2203):
        assert_agrees(pipeline, {"B": 2, "H": height, "W": 5}, "aligned")


def test_the_totals_of_chunks_are_not_cut_into_many_runs():
    schedule = "total.reduction(0).compute_with(b.update(0), x, rows=4).partials(r, 17)\n"
    with pytest.raises(vecc.Error, match="at most 16 partials"):
        vecc.loads(COLUMNS.format(**FLAT, value="top[y]") + schedule)


def test_a_chunk_stores_its_totals_once():
    text = (Path(PIPELINES).parent / "goldens" / "totals.vp").read_text()
    pipeline = vecc.loads(text)
    counts = pipeline.profile(**assert_agrees(pipeline, {"H": 64}, "aligned", tolerance=1e-5))
    assert counts.global_stores == (64 + 8 + 1) * 32


def test_the_last_element_of_an_odd_row_has_a_kernel_of_its_own():
    text = IN_PLACE.format("W", "old[y, x + W // 2] if x < W // 2 else old[y, x - W // 2]") + "a[y, x] += old[y, x]\n"
    check_everywhere(text, WIDTHS, ["dense"])
    plan = scheduled_for(text.rpartition("a[y, x] +=")[0], LARGE).plan
    assert (len(plan.steps), plan.scratch) == (2, ())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a[y, d] = old[y, d + 1]", "a[y, d + 1] = old[y, d]"),
        ("a[y, d] = old[y, d + W]", "a[y, d + W] = between[y, d]"),
    ],
)
def test_updates_that_meet_keep_their_own_loops(first, second):
    text = "a: InOut[i32, H, 2 * W]\nold = a\nfor d in range(W):\n    {}\nbetween = a\nfor d in range(W):\n    {}\n"
    check_everywhere(text.format(first, second), WIDTHS[3:4], ["dense"])
    with pytest.raises(vecc.Error, match="cannot run by rows"):
        vecc.loads(text.format(first, second) + "a.update(0).compute_with(a.update(1), d)\n")


def test_a_shifted_row_still_needs_a_copy():
    text = IN_PLACE.format("W", "old[y, max(x - 1, 0)]")
    assert len(scheduled_for(text, LARGE).plan.scratch) == 1
    with pytest.raises(vecc.Error, match="do not fall into small sets"):
        scheduled_for(text + "a.update(0).by_rows()\n", LARGE)


@pytest.mark.parametrize("name", ["add_rms_norm", "cross_entropy", "quantize_fp8_groups"])
@pytest.mark.parametrize("target", [gpu_target("cuda"), gpu_target("amdgcn")], ids=lambda target: target.name)
def test_a_workload_is_one_kernel(name, target):
    plan = scheduled_for((ML / f"{name}.vp").read_text(), (), target).plan
    assert (len(plan.steps), plan.scratch) == (1, ())


def test_a_reduction_that_stays_inside_another_is_no_pass_of_its_own():
    text = "a: InOut[i32, H, W]\nfirst[y] = i32(sum(a[y, k] for k in range(y)))\n"
    text += "low[y] = min(a[y, k] * first[y] for k in range(W))\na[y, x] = low[y]\n"
    assert len(aligned_kernels(scheduled_for(text, (("H", 8), ("W", 32768))))) == 1


def test_partners_half_a_row_apart_are_vectors():
    typical = (("B", 2), ("S", 2048), ("HQ", 32), ("HK", 8), ("D", 64))
    assert scheduled_for((ML / "rotary_in_place.vp").read_text(), typical).schedule_text().count("vectorize(d, 8") == 2


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("top.compute_with(out, x)", "one value for each iteration of y"),
        ("top.compute_with(out, y)\nout.gpu_blocks(y, x)", "one block must run all of x"),
        ("top.compute_with(out, y)\nout.reorder(x, y)", "one block must run all of x"),
        ("top.compute_with(out, y).gpu_blocks(y)", "has none of its own"),
        ("out.compute_with(top, y)", "no value for each row or group of top"),
        ("top.reduction(0).compute_with(out, x, rows=4)", "does not run once down each column"),
        ("top.by_rows()", "nothing is shared"),
    ],
)
def test_refusals(schedule, message):
    with pytest.raises(vecc.Error, match=message):
        vecc.loads(f"{NORM}{schedule}\n")


@pytest.mark.parametrize(
    "options", ["threads=128, steps=2, keep=2", "threads=4, keep=3", "threads=64, keep=1, unroll=2"]
)
def test_kept_steps_and_any_number_of_warps(options):
    loops = f'vectorize(V, 4, tail="spread").gpu_threads(V, {options})'
    text = (
        f"{NORM}top.compute_with(out, y)\ntop.reduction(0).{loops.replace('V', 'k')}\nout.{loops.replace('V', 'x')}\n"
    )
    check_everywhere(text, [{"H": 3, "W": width} for width in (0, 7, 300, 700, 1500)], ["aligned"])


def test_a_kept_row_is_loaded_once_even_in_place():
    text = "a: InOut[f32, H, W]\ntop[y] = max(a[y, k] for k in range(W))\na[y, x] -= top[y]\n"
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=LARGE))
    counts = pipeline.profile(**assert_agrees(pipeline, {"H": 4, "W": 512}, "aligned"))
    assert (counts.global_loads, counts.global_stores) == (4 * 128, 4 * 128)


@pytest.mark.parametrize("rows", [1024, 2048, 4096])
def test_a_norm_is_one_kernel_where_its_input_nearly_fills_l2(rows):
    options = Options(gpu_target("cuda", "sm_90"), sizes=(("H", rows), ("W", 4096)))
    assert len(compile_source(NORM, "norm.vp", options).plan.steps) == 1
