"""A written schedule keeps the result, or is refused."""

import numpy as np
import pytest

import vecc
from tests.schedule.programs import BLUR, HISTOGRAM, SCAN, SIZES
from tests.support import DEVICE, built, check_everywhere, widths

BOTH_TILES = "out.gpu_tile(y, x, yo, xo, yi, xi, 64, 128)\nrows.compute_at(out, xo)\nmore.compute_at(out, xo)"


@pytest.mark.parametrize(
    "schedule",
    [
        "rows.inline()",
        "rows.compute_root()",
        "out.fuse(y, x, i).gpu_tile(i, io, ii, 64)",
        "out.reorder(x, y).gpu_blocks(x).gpu_threads(y)",
        "out.unroll(y, 3).unroll(x, 2)",
        "out.gpu_threads(y, x)",
        'out.tile(y, x, yo, xo, yi, xi, 4, 8, tail="shift_inwards").gpu_blocks(yo).gpu_threads(xo).vectorize(xi)',
        "out.gpu_tile(y, x, yo, xo, yi, xi, 8, 16)\nrows.compute_at(out, xo)",
        "out.gpu_tile(y, x, yo, xo, yi, xi, 8, 16)\nrows.compute_at(out, xo).vectorize(x, 4).gpu_threads(y, x)",
        "out.gpu_tile(y, x, yo, xo, yi, xi, 8, 16)\nrows.compute_at(out, xi)",
        "out.tile(y, x, yo, xo, yi, xi, 4, 16).gpu_blocks(yo).gpu_threads(yi, xi)\nrows.compute_at(out, xo)",
        "out.gpu_tile(y, x, yo, xo, yi, xi, 8, 16)\nsrc.stage_at(out, xo).gpu_threads(_0, _1)",
        "out.gpu_tile(y, x, yo, xo, yi, xi, 8, 16)\nrows.compute_at(out, xo)\nsrc.stage_at(rows, y)",
        "out.tile(y, x, yo, xo, yi, xi, 2, 4).unroll(yi).vectorize(xi)\nrows.compute_at(out, xo)",
    ],
)
def test_a_schedule_keeps_the_result(schedule):
    check_everywhere(BLUR + schedule + "\n", SIZES, ["aligned", "odd"])


def test_a_block_level_function_is_in_shared_memory_and_a_thread_level_one_in_registers():
    tiled = BLUR + "out.gpu_tile(y, x, yo, xo, yi, xi, 8, 16)\n"
    shared = built(tiled + "rows.compute_at(out, xo)\n")
    assert widths(shared, "rows", "load", space="shared") == [4, 4]
    assert "bar.sync" in shared.module.assembly or "barrier" in shared.module.assembly
    private = built(tiled + "rows.compute_at(out, xi)\n").module.assembly
    assert ".shared" not in private
    assert ".local" not in private


def test_extents_past_the_devices_limits_are_looped_over():
    program = "out: Out[i32, H, W]\nout[y, x] = x - y\n"
    check_everywhere(program + "out.gpu_blocks(y).gpu_threads(x)\n", [{"H": 2, "W": 2500}], ["dense"])
    check_everywhere(program + "out.gpu_blocks(y, x)\n", [{"H": 70000, "W": 1}], ["dense"])


@pytest.mark.parametrize("type", ["u8", "i16", "u32", "i64", "f32"])
@pytest.mark.parametrize("more", ["", ".gpu_blocks(y).gpu_threads(x)", ".gpu_blocks(y).gpu_threads(x).privatize(y)"])
def test_atomic_updates(type, more):
    check_everywhere(HISTOGRAM.replace("T", type) + f"out.update(0).atomic(){more}\n", SIZES, ["aligned", "odd"])


@pytest.mark.parametrize("type", ["u8", "i64", "f32"])
def test_slots_hold_some_elements_and_the_array_takes_the_rest(type):
    schedule = "out.update(0).atomic().vectorize(x, 4).gpu_blocks(y).gpu_threads(x).privatize(y, slots=8)\n"
    check_everywhere(HISTOGRAM.replace("T", type) + schedule, SIZES, ["aligned", "odd"])


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (BLUR + "out.vectorize(z, 4)", "has no loop z"),
        (BLUR + "out.vectorize(x)", "is not a constant"),
        (BLUR + "out.vectorize(x, 10**8)", "the limit is 1,024"),
        (BLUR + "out.split(x, y, xi, 4)", "already has a loop y"),
        (BLUR + "out.split(x, xo, 4)", "write split"),
        (BLUR + 'out.split(x, xo, xi, 4, tail="up")', "unknown tail"),
        (BLUR + "out.inline()", "is an output"),
        (BLUR + "rows.inline().vectorize(x, 4)", "has no loops"),
        (BLUR + "out.gpu_blocks(y).gpu_threads(x)\nrows.compute_at(out, y)", "compute_root"),
        (BLUR + "out.gpu_tile(y, x, yo, xo, yi, xi, 128, 128)\nrows.compute_at(out, xo)", "allows 49,152"),
        (
            BLUR.replace("out[y, x] =", "more[y, x] = src[y, x]\nout[y, x] = more[y, x] +") + BOTH_TILES,
            "for the rest of its kernel",
        ),
        (BLUR + "out.gpu_tile(x, xo, xi, 32)\nrows.compute_at(out, xi).gpu_threads(x)", "inside one thread"),
        (SCAN + "data.update(0).gpu_threads(k)", "would race"),
        (SCAN + "data.update(0).atomic()", "cannot be atomic"),
        (
            "a: In[u16, N]\nbins: InOut[u32, 65536]\nfor k in range(N):\n    bins[a[k]] += 1\nbins.update(0).invert()",
            "cannot take invert",
        ),
        ("a: InOut[f32, H, W]\nfor k in range(H):\n    a[k, x] = a[k, x]\na.update(0).atomic()", "cannot be atomic"),
        (SCAN + "data.update(0).split(k, ko, ki, 4).reorder(ki, ko)", "changes the order"),
        (SCAN + 'data.update(0).split(k, ko, ki, 4, tail="round_up")', "would add iterations"),
        (
            "o: Out[i64]\no[()] = sum(k for k in range(clamp(i64(exp(f32(1))), 1, 4)))\n"
            'o.reduction(0).split(k, ko, ki, 2, tail="round_up")',
            "would add iterations",
        ),
        (HISTOGRAM.replace("T", "u32") + "out.update(0).gpu_blocks(y).privatize(y)", "atomic"),
        (HISTOGRAM.replace("T", "u32") + "out.update(0).atomic().gpu_blocks(y).privatize(x)", "runs on blocks"),
        (HISTOGRAM.replace("T", "u32") + "out.update(0).atomic().gpu_blocks(y).privatize(y, slots=24)", "power of two"),
        (
            "n: In[u8, H]\nout: InOut[u8, H]\nfor k in range(n[y]):\n    out[y] *= 3\nn.stage_at(out, k)",
            "computed inside that loop",
        ),
        (BLUR + "rows.compute_with(out)", "do not match"),
        (BLUR + "assume(W % 4 == 1, W % 2 == 0)", "contradicts"),
        (BLUR + "assume(W > 9, W < 4)", "contradicts"),
    ],
)
def test_an_illegal_schedule_is_refused_with_its_line(program, message):
    with pytest.raises(vecc.Error, match=message) as caught:
        vecc.loads(program + "\n")
    assert caught.value.span.line >= program.count("\n")


def test_a_plain_scatter_lets_any_writer_win():
    program = "src: In[u8, N]\nout: Out[i32, 4]\nout[i] = -1\nfor r in range(N):\n    out[src[r] % 4] = r\n"
    src = np.arange(200, dtype=np.uint8)
    out = vecc.loads(program + "out.update(0).atomic().gpu_tile(r, ro, ri, 32)\n")(src=src, device=DEVICE)
    assert list(out % 4) == [0, 1, 2, 3]
