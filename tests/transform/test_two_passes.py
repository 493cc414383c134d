"""Reductions of any shape fill a GPU, in one pass or two, and stay right at sizes far from those they were made for."""

from math import prod

import pytest

import vecc
from tests.support import DEVICE, assert_agrees, built, check_everywhere, widths
from tests.transform.test_rows import aligned_kernels
from vecc.driver import compile_source
from vecc.ir.arithmetic import evaluate
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

TARGET = gpu_target("cuda", "sm_80")
IMAGE = "a: In[i16, H, W]\n"
SHAPES = [{"H": h, "W": w} for h, w in ((0, 3), (3, 0), (1, 1), (37, 5), (5, 1037))]
GROUPS = """a: In[i16, H, 3 * 10]
out: Out[i64, 3]
out[g] = sum(a[p, g * 10 + k] * (g + k) for p in range(H) for k in range(10))
"""
CENTRED = (
    IMAGE
    + """out: Out[i64, H, W]
top[y] = max(a[y, k] for k in range(W))
total[y] = sum(a[y, k] ^ top[y] for k in range(W))
out[y, x] = a[y, x] + total[y]
"""
)
KINDS = {
    "rows": (IMAGE + "out: Out[i64, H]\nout[y] = sum(a[y, k] for k in range(W))\n", {"H": 4, "W": 1 << 22}),
    "columns": (IMAGE + "out: Out[i16, W]\nout[x] = min(a[k, x] for k in range(H))\n", {"H": 1 << 18, "W": 64}),
    "whole": (
        IMAGE + "out: Out[i64]\nout[()] = sum(a[y, x] for y in range(H) for x in range(W) if a[y, x] > y)\n",
        {"H": 64, "W": 1 << 18},
    ),
    "position": (IMAGE + "out: Out[i64, H]\nout[y] = argmax(a[y, k] % 7 for k in range(W))\n", {"H": 2, "W": 1 << 23}),
    "one row": (
        "a: In[i16, W]\nout: Out[i64, W]\ntop[()] = max(a[k] for k in range(W))\n"
        "out[x] = a[x] + sum(a[k] ^ top[()] for k in range(W))\n",
        {"W": 1 << 23},
    ),
    "groups": (GROUPS, {"H": 1 << 19}),
    "one after another": (CENTRED, {"H": 8, "W": 1 << 20}),
}


def options_for(sizes):
    return Options(TARGET, sizes=tuple(sizes.items()))


@pytest.mark.parametrize("kind", KINDS)
def test_few_results_fill_the_machine(kind):
    text, sizes = KINDS[kind]
    program = compile_source(text, "test.vp", options_for(sizes))
    launch = program.launch(program.plan.steps[0], "aligned")
    values = {each.variable: sizes[each.name] for each in program.plan.parameters}
    assert prod(evaluate([*launch.grid, *launch.block], values)) >= 1 << 16
    pipeline = vecc.Pipeline(TextSource("test.vp", text), options_for(sizes))
    for shape in SHAPES:
        assert_agrees(pipeline, shape, "aligned" if shape["W"] < 1000 else "odd")


@pytest.mark.parametrize("kind", KINDS)
def test_the_printed_schedule_gives_the_same_kernels(kind):
    text, sizes = KINDS[kind]
    chosen = compile_source(text, "test.vp", options_for(sizes))
    assert "partials(" in chosen.schedule_text()
    written = compile_source(text + chosen.schedule_text(), "test.vp", options_for(sizes))
    assert aligned_kernels(written) == aligned_kernels(chosen)


@pytest.mark.parametrize("where", ["in kernels of their own", "in its own kernel"])
@pytest.mark.parametrize("passes", ["one pass", "two passes", "two passes, with few runs"])
def test_each_way_to_reduce_one_row_can_be_written(where, passes):
    text = "a: In[i32, W]\nout: Out[i32, W]\nout[x] = a[x] // (max(a[k] for k in range(W)) + 1)\n"
    picks = (("the reductions of out", where), ("the passes of out", passes), ("the passes of out.reduction", passes))
    chosen = compile_source(text, "test.vp", Options(TARGET, sizes=(("W", 1 << 20),), picks=picks))
    written = compile_source(text + chosen.schedule_text(), "test.vp", options_for({"W": 1 << 20}))
    assert aligned_kernels(written) == aligned_kernels(chosen)


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
@pytest.mark.parametrize(
    "calls", ["partials(y, 3).partials(x, 40, multiple=8)", "partials(y)", "partials(x).partials(y, 2)"]
)
def test_written_partials_take_each_term_once(calls, device):
    terms = "a[y, x] * x for y in range(H - 1, -1, -2) if y != 2 for x in range(1, W) if a[y, x] > 0"
    pipeline = vecc.loads(f"{IMAGE}out: Out[i64]\nout[()] = sum({terms})\nout.reduction(0).{calls}\n")
    for shape in SHAPES:
        assert_agrees(pipeline, shape, device=device)


def test_groups_are_summed_as_whole_columns():
    text = (
        GROUPS.replace("3 * 10", "8 * 10").replace("i64, 3", "i64, 8")
        + "out.reduction(0).partials(k).partials(p, 64)\n"
    )
    check_everywhere(text, [{"H": 0}, {"H": 777}], ["aligned"])
    assert set(widths(built(text), "a", "load")) == {16}


def test_a_table_keeps_its_own_reduction():
    text = "a: In[i16, 256]\nout: Out[i16, 256]\nout[x] = a[x] - min(a[k] for k in range(256) if a[k] > 0)\n"
    chosen = compile_source(text, "test.vp", options_for({}))
    written = compile_source(text + chosen.schedule_text(), "test.vp", options_for({}))
    assert len(chosen.plan.steps) == len(written.plan.steps) == 1
    check_everywhere(text, [{}])


def test_a_long_reduction_inside_another_gets_the_whole_machine():
    text = IMAGE + "out: Out[i64]\nout[()] = sum(y * max(a[y, k] for k in range(W)) for y in range(1, H))\n"
    sizes = {"H": 4096, "W": 4096}
    assert 16 in widths(built(text, sizes=tuple(sizes.items())), "a", "load")
    pipeline = vecc.Pipeline(TextSource("test.vp", text), options_for(sizes))
    for shape in SHAPES:
        assert_agrees(pipeline, shape)


def test_stored_siblings_share_their_first_pass():
    text = IMAGE + "out: Out[i64, H, W]\nlow[x] = min(a[k, x] for k in range(H))\n"
    text += "total[x] = sum(a[j, x] for j in range(H))\nout[y, x] = a[y, x] * low[x] + total[x]\n"
    sizes = {"H": 1 << 18, "W": 64}
    assert len(compile_source(text, "test.vp", options_for(sizes)).plan.steps) == 3
    assert_agrees(vecc.Pipeline(TextSource("test.vp", text), options_for(sizes)), {"H": 700, "W": 19})


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ("reduction(0).partials(k)", "no loop"),
        ("reduction(0).partials(j, 4)", "has no loop j"),
        ("reduction(0).partials(k, 0)", "between 1 and"),
        ("reduction(0).partials(k, 4, size=2)", "wrong arguments"),
        ("reduction(0).partials(k, 4).partials(k, 2)", "already has"),
        ("partials(y, 4)", "only a generator"),
    ],
)
def test_wrong_partials_are_refused(calls, message):
    with pytest.raises(vecc.Error, match=message):
        built(KINDS["rows"][0] + f"out.{calls}\n")
