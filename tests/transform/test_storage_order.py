"""`store_order` changes where a function's elements lie, and no result."""

import pytest

import vecc
from tests.support import assert_agrees, built, check_everywhere, widths
from vecc.driver import compile_source
from vecc.targets import Options, find_target

BLUR = """
src: In[u8, H, W, 3]
out: Out[u16, H, W]
f[y, x, c] = u16(clamp_edges(src)[y, x, c])
f[y, x, 1] += f[y, x, 0]
out[y, x] = f[y, x, 1] + f[y + 1, x, 1]
"""


@pytest.mark.parametrize(
    "schedule",
    ["f.store_order(c, y, x)", "out.gpu_tile(y, x, yo, xo, yi, xi, 4, 8)\nf.store_order(x, c, y).compute_at(out, xo)"],
)
def test_it_gives_the_same_result(schedule):
    pipeline = check_everywhere(BLUR + schedule, [{"H": 5, "W": 37}, {"H": 0, "W": 3}], ["odd"])
    assert_agrees(pipeline, {"H": 5, "W": 37}, device="cpu")


def test_a_reader_of_one_plane_loads_only_that():
    build = built(
        BLUR.replace("f[y, x, 1] += f[y, x, 0]", "").replace("x, 1]\n", "x, 2]\n")
        + "f.store_order(c, y, x)\nout.vectorize(x, 8)"
    )
    assert widths(build, "f", "load") == [16, 16]


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("f.store_order(c, y)", "wrong arguments for store_order"),
        ("f.store_order(c, y, y)", "wrong arguments for store_order"),
        ("f.update(0).store_order(c, y, x)", "wrong arguments for store_order"),
        ("out.store_order(x, y)", "out is an argument"),
        ("f.store_order(c, y, x).store_order(y, c, x)", "already has another store_order"),
    ],
)
def test_mistakes(schedule, message):
    with pytest.raises(vecc.Error, match=message):
        built(BLUR + schedule)


BANK = """a: In[i32, H, W]
w: In[i32, 8, 3]
out: Out[i64, H, W]
f[y, x, k] = sum(w[k, i] * clamp_edges(a)[y, x + i] for i in range(3))
out[y, x] = max(f[y - 1, x, k] for k in range(8)) - min(f[y, x + 1, k] for k in range(8))
"""


def test_a_cpu_stores_last_the_axis_that_the_readers_run_along():
    options = Options(find_target("cpu"))
    program = compile_source(BANK, "t.vp", options)
    assert ".store_order(y, k, x)" in program.schedule_text()
    assert compile_source(BANK + program.schedule_text(), "t.vp", options).dump("tables") == program.dump("tables")
    assert_agrees(vecc.loads(BANK), {"H": 20, "W": 70}, device="cpu")


def test_a_function_that_is_inlined_is_printed_with_no_order():
    text = "a: In[f32, H, W]\nout: Out[f32, H, W]\nf[x, y] = a[y, x] * 2\nout[y, x] = f[x, y] + 1\n"
    assert "store_order" not in compile_source(text, "t.vp", Options(find_target("cpu"))).schedule_text()
