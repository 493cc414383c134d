"""Rewrites that meet in one program: twice on one function, or one on what another made."""

import pytest

import vecc
from tests.support import assert_agrees
from vecc.driver import compile_source
from vecc.sources import TextSource
from vecc.targets import Options, find_target, gpu_target

GPU = gpu_target("cuda", "sm_90")
LARGE, SMALL = (("H", 1024), ("W", 1024)), {"H": 5, "W": 37}
IMAGE = "a: In[u8, H, W]\ne = clamp_edges(a)\n"
COUNT = "sum({} for j in range(H) for k in range(W) if a[j, k] == i)"
SEARCH = (
    "argmin(sum(absd(e[y + j, x + k], e[y + j, x + k - {0}]) for j in range(4) for k in range(7)) for {0} in range(9))"
)
TWO_TILED_UPDATES = """
out: InOut[u8, H, W]
out[y, x] += e[y, x - 1] + e[y, x + 1]
out[y, x] *= e[y - 1, x - 2] + e[y, x + 2]
out.update(0).gpu_tile(y, x, yo, xo, yi, xi, 8, 32)
out.update(1).gpu_tile(y, x, yo, xo, yi, xi, 8, 32)
a.pad_at(out.update(0), xo).vectorize(_1, 4)
a.stage_at(out.update(1), xo).vectorize(_1, 2)
"""
PROGRAMS = {
    "two counts by bin": f"out: Out[i64, 256]\nout[i] = {COUNT.format(1)}\nout[i] -= {COUNT.format('k')}",
    "two copies": TWO_TILED_UPDATES,
    "a copy for one update of a guest": """
other: InOut[u8, H, W]
out: Out[u8, H, W]
other[y, x] += e[y, x - 2]
out[y, x] = e[y, x - 1]
other[y, x] *= e[y + 1, x + 3]
out.gpu_tile(y, x, yo, xo, yi, xi, 8, 32)
other.update(0).compute_with(out)
a.pad_at(out, xo)
""",
    "a copy of a cheap function": """
out: Out[u8, H, W]
f[y, x] = a[y, x] * 3
out[y, x] = clamp_edges(f, shape=(H, W))[y - 1, x - 1]
out.gpu_tile(y, x, yo, xo, yi, xi, 8, 32)
f.pad_at(out, xo)
""",
    "a helper's chain inside itself": f"""
out: Out[u8, H, W]
def box(f):
    r[y, x] = {" + ".join(f"f[y, x + {k}]" for k in range(7))}
    return r
out[y, x] = box(box(e))[y, x]
local("box.r", 0).inline()
""",
    "the best of some sums": """
out: Out[i64, H]
best[y] = (i64(1 << 40), i64(-1))
for k in range(H):
    distance = sum(absd(a[y, j], a[k, j] // 2) for j in range(W))
    if distance < best[y][0]:
        best[y] = (distance, k)
out[y] = best[y][0] + best[y][1]
""",
}


def check(text):
    pipeline = vecc.Pipeline(TextSource("test.vp", IMAGE + text), Options(GPU, sizes=LARGE))
    assert_agrees(pipeline, SMALL, "aligned")


def steps(text, target=GPU, sizes=LARGE):
    program = compile_source(IMAGE + text, "test.vp", Options(target, sizes=sizes))
    return [step.name for step in program.plan.steps], program.schedule_text()


@pytest.mark.parametrize("name", PROGRAMS)
def test_results(name):
    check(PROGRAMS[name])


def test_two_searches_of_one_function_each_have_their_tiles():
    names, _ = steps(f"out: Out[i64, H, W]\nout[y, x] = {SEARCH.format('d')}\nout[y, x] += {SEARCH.format('d')}")
    assert sum("padded" in name for name in names) == 2


def test_cells_keep_the_old_values_that_other_cells_read():
    text = """
first: Out[f32, H, 8]
second: Out[f32, H, 8]
second[y, i] = f32(i)
first[y, i] = 0
for k in range(W):
    first[y, a[y, k] % 8] += second[y, 1]
for k in range(W):
    second[y, a[y, k] // 32] += 1.5
"""
    picks = tuple((f"the updates of {name}", "in shared memory") for name in ("first", "second"))
    options = Options(GPU, sizes=(("H", 1 << 18), ("W", 64)), picks=picks)
    assert_agrees(vecc.Pipeline(TextSource("test.vp", IMAGE + text), options), SMALL, "aligned")


def test_a_stage_has_one_copy_of_an_array():
    with pytest.raises(vecc.Error, match=r"out.update\(1\) already has a copy of a"):
        steps(TWO_TILED_UPDATES + "a.pad_at(out.update(1), yo)")


def test_tiles_that_are_refused_give_way(monkeypatch):
    """The tiles' loops are given a name that the program has for a variable of its own."""
    monkeypatch.setattr("vecc.schedule.auto.choice.unused_name", lambda name, taken: name)
    text = f"out: Out[i64, H, W]\nout[y, x] = {SEARCH.format('x_lane')}"
    with pytest.raises(vecc.Error, match="has no loop"):
        steps(text)
    monkeypatch.delenv("VECC_VERIFY")
    assert steps(text)[0] == ["out"]


@pytest.mark.parametrize("target", [GPU, find_target("cpu", "x86-64-v3")], ids=["cuda", "cpu"])
@pytest.mark.parametrize(
    "text",
    [
        f"out: Out[i64, 256]\nout[i] = {COUNT.format(1)}",
        "f: InOut[i64, H, W]\nfor k in range(1, H):\n  f[k, x] = f[k - 1, x] + sum(a[k, j] for j in range(W))",
        "f: InOut[i32, H, W]\nfor j in range(1, H):\n for k in range(1, W):\n"
        "  f[j, k] += f[j - 1, k] + f[j, k - 1] - f[j - 1, k - 1]",
        "out: Out[i64, H, W]\nout[y, x] = e[y, x - 1] + e[y, x + 1] + sum(a[k, x] for k in range(H))",
        "rows: Out[i64, H]\nout: Out[i64, H, W]\nf[y] = sum(a[y, k] for k in range(W))\nf.inline()\n"
        "rows[y] = f[H - 1 - y]\nout[y, x] = a[y, x] - f[y]",
    ],
    ids=["bins", "terms of a scan", "summed area", "tiles beside a reduction", "a generator in two kernels"],
)
def test_the_printed_schedule_gives_the_same_kernels_beside_stages_that_the_compiler_made(text, target):
    names, printed = steps(text, target)
    assert steps(f"{text}\n{printed}", target)[0] == names
