"""A pipeline that cannot tell a plane from one long row runs it as that, where the arrays allow."""

import numpy as np
import pytest

import vecc
from tests.support import DEVICE, arguments_for, assert_agrees
from vecc import plans
from vecc.analysis.stages.planes import plane_sizes
from vecc.runtime import classes
from vecc.sources import TextSource
from vecc.targets import Options

HEAD = "a: In[i16, N, H, W]\nout: Out[i32, N, H, W]\n"
EACH = "for j in range(H) for i in range(W)"
JOINED = {
    "mean": f"out[n, y, x] = a[n, y, x] - i32(sum(i32(a[n, j, i]) {EACH}) // H // W)",
    "sizes as numbers": f"out[n, y, x] = i32(max(a[n, j, i] {EACH}) * W + H + a[n, y, x])",
    "down planes": "out[n, y, x] = i32(a[n, y, x] - sum(a[k, y, x] for k in range(N)))",
    "scan of planes": "out[n, y, x] = i32(a[n, y, x])\nfor k in range(1, N):\n    out[k, y, x] += out[k - 1, y, x]",
    "histogram": "h[n, b] = 0\nfor j in range(H):\n    for i in range(W):\n        h[n, a[n, j, i] & 7] += 1\n"
    "out[n, y, x] = h[n, a[n, y, x] & 7]",
    "in order": "def mix(p, q):\n    return p[0] * q[1] + q[0], p[1] * q[1]\n"
    f"out[n, y, x] = reduce(mix, ((i32(a[n, j, i]), i32(3)) {EACH}), (i32(0), i32(1)))[0] + a[n, y, x]",
    "last wins": "h[n, b] = 0\nfor j in range(H):\n    for i in range(W):\n        h[n, a[n, j, i] & 3] = a[n, j, i]\n"
    "out[n, y, x] = i32(h[n, a[n, y, x] & 3])",
    "flat": "out[n, y, x] = i32(a[n, y, x] + argmax(a[n, k // W, k % W] for k in range(H * W)) // W)",
    "facts": f"assume(W >= 2, H < 100)\nout[n, y, x] = i32(a[n, y, x] + min(a[n, j, i] {EACH}))",
}
APART = {
    "a position": f"out[n, y, x] = i32(x + max(a[n, j, i] {EACH}))",
    "a weight": f"out[n, y, x] = i32(sum(a[n, j, i] * j {EACH}))",
    "a condition": "out[n, y, x] = i32(max(a[n, j, i] for j in range(H) if j > 0 for i in range(W)))",
    "rows": "out[n, y, x] = i32(max(a[n, y, i] for i in range(W)))",
    "columns first": "out[n, y, x] = i32(max(a[n, j, i] for i in range(W) for j in range(H)))",
    "part of a plane": "out[n, y, x] = i32(max(a[n, j, i] for j in range(H) for i in range(W - 1)))",
    "neighbours": "out[n, y, x] = i32(sum(clamp_edges(a)[k, y, x + 1] for k in range(N)))",
    "a corner": f"out[n, y, x] = i32(a[n, 0, 0] + max(a[n, j, i] {EACH}))",
    "a count of rows": "out[n, y, x] = i32(sum(a[n, y, x] for j in range(H)))",
    "mixed pairs": f"out[n, y, x] = i32(max(a[n, y, i] + a[n, j, x] {EACH}))",
    "work between loops": "h[n] = 0\nfor j in range(H):\n    t = h[n]\n    for i in range(W):\n"
    "        h[n] = t + a[n, j, i]\nout[n, y, x] = h[n]",
    "part of a larger buffer": f"b: In[i16, K, L]\nout[n, y, x] = i32(b[y, x] + max(a[n, j, i] {EACH}))",
    "flat, of a function that can tell": "f[n, y, x] = a[n, y, x] + y\n"
    "out[n, y, x] = i32(max(f[n, k // W, k % W] for k in range(H * W)))",
    "a schedule": f"out[n, y, x] = i32(max(a[n, j, i] {EACH}))\nout.vectorize(x, 4)",
}


def sizes_of(body):
    return [size.symbol.name for size in plane_sizes(TextSource("t.vp", f"{HEAD}{body}\n").pipeline(Options()))]


@pytest.fixture
def lengths(monkeypatch):
    """The `plane_length` of each plan that a call takes."""
    found, first_that_fits = [], classes._first_that_fits

    def noting(make, options, bound):
        made = []
        planned = first_that_fits(lambda each: made.append(each) or make(each), options, bound)
        found.append(made[-1].plane_length)
        return planned

    monkeypatch.setattr(classes, "_first_that_fits", noting)
    return found


@pytest.mark.parametrize("name", APART)
def test_a_program_that_could_tell_keeps_its_rows(name):
    assert sizes_of(APART[name]) == []


def test_more_than_two_sizes():
    assert sizes_of(f"out[n, y, x] = i32(a[n, y, x] + max(a[m, j, i] for m in range(N) {EACH}))") == ["N", "H", "W"]


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("name", JOINED)
def test_values(name, device, lengths):
    assert sizes_of(JOINED[name]) == ["H", "W"]
    pipeline = vecc.loads(f"{HEAD}{JOINED[name]}\n")
    for sizes, length in (({"N": 23, "H": 7, "W": 7}, 64), ({"N": 5, "H": 19, "W": 21}, 512)):
        assert_agrees(pipeline, sizes, "dense+1", device=device)
        assert lengths[-1] == length


@pytest.mark.parametrize(
    ("layouts", "is_one_row"),
    [
        ({"a": "dense*1*2", "out": "dense"}, True),
        ({"a": "reversed", "out": "dense"}, True),
        ({"a": "dense*1", "out": "dense"}, False),
        ({"a": "dense", "out": "odd"}, False),
        ({"a": "transposed", "out": "dense"}, False),
    ],
)
def test_only_without_gaps(layouts, is_one_row, lengths):
    assert_agrees(vecc.loads(f"{HEAD}{JOINED['mean']}\n"), {"N": 5, "H": 19, "W": 21}, layouts, device="cpu")
    assert bool(lengths[-1]) == is_one_row


def test_planes_that_are_innermost_only_as_declared(lengths):
    pipeline = vecc.loads(f"{HEAD}{JOINED['mean']}\n")
    a = np.moveaxis(arguments_for(pipeline, {"N": 19, "H": 21, "W": 5})[0]["a"], -1, 0)
    np.testing.assert_array_equal(pipeline(a=a, device="cpu"), pipeline(a=a, device="reference"))
    assert lengths[0] == 512


def test_compiled_output_has_a_plan_for_any_other_layout():
    options = Options(sizes=(("N", 64), ("H", 32), ("W", 32)), plane_length=1024)
    choices = plans.choose_plans(TextSource("t.vp", f"{HEAD}{JOINED['mean']}\n").pipeline(options), options)
    plan = plans.general_plan(choices)

    def is_one_row(pitch, width=28):
        values = {each.variable: {"N": 64, "H": 28, "W": width}[each.name] for each in plan.parameters}
        for buffer in plan.buffers:
            values |= {buffer.address: 0, **dict(zip(buffer.strides, (28 * pitch, pitch, 1), strict=True))}
        return bool(plans.choice_at(choices, values).program.planes)

    assert [is_one_row(28), is_one_row(32), is_one_row(1, width=1)] == [True, False, False]
