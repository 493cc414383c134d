"""Updates written as loops over a part of an array run side by side, and may join their definition."""

import pytest

import vecc
from tests.support import DEVICE, assert_agrees, built, widths
from vecc.driver import compile_source
from vecc.ir.dump import show_block
from vecc.sources import TextSource
from vecc.targets import Options, find_target

HEAD = "a: In[i32, H, W]\nn: In[u8, H]\nu: InOut[i32, H, W]\n"
ROWS = "for y in range(1, H - 1):\n    "
INDEPENDENT = {
    "red and black": ROWS + "for x in range(1 + y % 2, W - 1, 2):\n        u[y, x] = u[y - 1, x] + u[y, x + 1]",
    "a guard on parity": ROWS
    + "for x in range(1, W):\n        if (x + y) % 2 == 0:\n            u[y, x] = u[y, x - 1]",
    "lifting": "for x in range((W - 1) // 2):\n    u[y, 2 * x + 1] -= u[y, 2 * x] + u[y, 2 * x + 2]",
    "a mirror": "for x in range(W // 2):\n    u[y, x] = u[y, W - 1 - x]",
    "a triangle": ROWS + "for x in range(y + 1, W):\n        u[y, x] = a[y, x]",
    "a band": ROWS + "for x in range(max(y - 2, 0), min(y + 3, W)):\n        u[y, x] += a[y, x]",
    "a row that follows": "for y in range(H):\n    for x in range(y, W, 2):\n        u[min(x % 2, H - 1), x] += y",
    "loaded lengths": ROWS + "for x in range(min(i64(n[y]), W)):\n        u[y, x] += a[y, x]",
    "blocks": "for b in range(W // 4):\n    for x in range(4):\n        u[y, 4 * b + x] += a[y, b]",
}
ORDERED = {
    "Gauss-Seidel": ROWS + "for x in range(1, W - 1):\n        u[y, x] = u[y - 1, x] + u[y, x - 1]",
    "a whole mirror": "for x in range(W):\n    u[y, x] = u[y, W - 1 - x] + 1",
    "every other one of its own": "for x in range(2, W, 2):\n    u[y, x] = u[y, x - 2] + 1",
    "blocks that overlap": "for x in range((W - 1) // 4):\n    for k in range(5):\n        u[y, 4 * x + k] = a[y, x]",
}
PASTE = "a: In[f32, H, W]\nout: Out[f32, H + 6, W + 6]\nout[y, x] = 0\n"
PASTE += "for y in range(H):\n    for x in range(W):\n        out[y + 3, x + 3] = a[y, x]\n"


def compiled(text):
    return compile_source(text, "t.vp", Options(find_target("cuda")))


def kernels(text):
    program = compiled(text)
    return [show_block(program.kernel(step, step.variants[0]).body) for step in program.plan.steps]


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("name", [*INDEPENDENT, *ORDERED])
def test_results_are_those_of_the_loops_in_order(name, device):
    pipeline = vecc.loads(HEAD + (INDEPENDENT | ORDERED)[name])
    for sizes, layout in (({"H": 7, "W": 150}, "aligned"), ({"H": 4, "W": 37}, "odd"), ({"H": 1, "W": 1}, "dense")):
        assert_agrees(pipeline, sizes, layout, device=device)


@pytest.mark.parametrize("name", ["a guard on parity", "lifting", "a mirror", "blocks"])
def test_an_independent_loop_can_go_on_threads(name):
    assert kernels(f"{HEAD}{INDEPENDENT[name]}\nu.update(0).gpu_threads(x)\n")


@pytest.mark.parametrize("name", ORDERED)
def test_a_loop_that_reads_or_overwrites_its_own_stores_cannot(name):
    with pytest.raises(vecc.Error, match=r"order|race"):
        kernels(f"{HEAD}{ORDERED[name]}\nu.update(0).gpu_threads(x)\n")


@pytest.mark.parametrize("name", ["a triangle", "loaded lengths"])
def test_vectors_stay_whole_within_a_ragged_bound(name):
    assert set(widths(built(HEAD + INDEPENDENT[name]), "u", "store")) == {16}


def test_a_band_takes_no_more_turns_than_its_width():
    assert "for x in range(min(min(W, H + 1), 5)):" in compiled(HEAD + INDEPENDENT["a band"]).dump("updates")


@pytest.mark.parametrize("bounds", ["W // (y + 1)", "min(i64(n[y]), W)"])
def test_a_cpu_does_not_sweep_a_row_for_a_few_of_its_elements(bounds):
    text = f"{HEAD}for y in range(H):\n    for x in range({bounds}):\n        u[y, x] += 1\n"
    assert "if " not in compile_source(text, "t.vp", Options(find_target("cpu"))).dump("updates")


def test_an_array_that_is_cleared_and_filled_is_stored_once():
    assert len(kernels(PASTE)) == 1


@pytest.mark.parametrize("text", [PASTE, "u: InOut[u8, H, W, 4]\nfor c in range(3):\n    u[y, x, c] &= u[y, x, 3]"])
def test_the_printed_schedule_gives_the_same_kernels(text):
    printed = compiled(text).schedule_text()
    assert ".with_updates()" in printed
    assert kernels(f"{text}\n{printed}") == kernels(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + ORDERED["Gauss-Seidel"] + "\nu.with_updates()", "may not read what its own earlier iterations store"),
        (HEAD + ORDERED["blocks that overlap"] + "\nu.with_updates()", "which one iteration stores there"),
        (PASTE + "out.update(0).with_updates()", "is for a whole function"),
        (PASTE + "out.with_updates()\nout.update(0).vectorize(x, 4)", "needs one of its updates as it is written"),
        ("a: In[f32, W]\nout: Out[f32, W]\nout[x] = a[x]\nout.with_updates()", "from 1 to 16 updates"),
    ],
)
def test_a_refusal_says_why(text, cause):
    with pytest.raises(vecc.Error, match=cause):
        kernels(text + "\n")


CELLS = """a: In[f32, H, W]
out: Out[f32, (H + 3) // 4, (W + 3) // 4, 6]
out[y, x, k] = 0
for j in range(H):
    for i in range(1, W):
        out[j // 4, i // 4, clamp(i32(a[j, i] * 3), 0, 5)] += a[j, i]
"""


def test_weighted_bins_for_each_block_take_one_kernel_and_keep_their_order():
    options = Options(find_target("cuda"), sizes=(("H", 2048), ("W", 2048)))
    assert len(compile_source(CELLS, "t.vp", options).plan.steps) == 1
    pipeline = vecc.Pipeline(TextSource("t.vp", CELLS), options)
    for sizes in ({"H": 1, "W": 1}, {"H": 9, "W": 70}):
        assert_agrees(pipeline, sizes)
