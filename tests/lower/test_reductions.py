"""Generators whose threads are written out, siblings in one loop, and generators that are shared."""

import numpy as np
import pytest

import vecc
from tests.support import assert_agrees, built, check_everywhere, profile_of, widths
from vecc.driver import compile_source
from vecc.targets import Options, gpu_target

IMAGE = "a: In[f32, H, W]\n"
SHAPES = [{"H": h, "W": w} for h, w in ((0, 5), (3, 0), (1, 1), (5, 37), (70, 133), (2, 2100))]


@pytest.mark.parametrize("tail", ["guard", "spread", "peel"])
def test_unrolled_threads_take_every_term_once(tail):
    program = "a: In[u8, H, W]\nout: Out[i64, H]\nout[y] = sum(a[y, k] for k in range(W))\n"
    program += f'out.reduction(0).vectorize(k, 16, tail="{tail}").gpu_threads(k, threads=8, unroll=3)\n'
    check_everywhere(program, SHAPES, ["aligned", "odd"])
    assert widths(built(program), "a", "load").count(16) >= 3


@pytest.mark.parametrize(("generator", "threads"), [("sum", 1), ("argmin", 6), ("sum", 40), ("argmin", 256)])
def test_threads_down_columns(generator, threads):
    program = f"a: In[u16, H, W]\nout: Out[i64, W]\nout[x] = {generator}(a[k, x] % 50 for k in range(H))\n"
    program += 'out.vectorize(x, 4, tail="spread")\n'
    program += f'out.reduction(0).gpu_threads(k, threads={threads}, unroll=2, axis="y")\n'
    check_everywhere(program, [*SHAPES, {"H": 700, "W": 9}], ["aligned"])


def test_a_kernel_has_its_generators_on_one_axis():
    program = IMAGE + "out: Out[f32]\nout[()] = max(a[0, k] for k in range(W)) + max(a[k, 0] for k in range(H))\n"
    program += 'out.reduction(0).gpu_threads(k)\nout.reduction(1).gpu_threads(k, axis="y")\n'
    with pytest.raises(vecc.Error, match="on the same axis"):
        built(program)


SIBLINGS = """
out: Out[f32, H]
out[y] = (
    sum(a[y, k] for k in range(W)) + sum(a[y, j] ** 2 for j in range(W) if a[y, j] > 0)
    + max(a[y, k] for k in range(W)) + f32(argmin(a[y, k] for k in range(W) if a[y, k] > 0))
)
"""


def test_siblings_read_their_data_once():
    pipeline = check_everywhere(IMAGE + SIBLINGS, SHAPES[3::2], ["odd"], tolerance=1e-4)
    assert_agrees(pipeline, SHAPES[-1], tolerance=1e-4, device="cpu")
    alone = IMAGE + "out: Out[f32, H]\nout[y] = sum(a[y, k] for k in range(W))\n"
    together, one = (profile_of(each, {"H": 200, "W": 2048}) for each in (IMAGE + SIBLINGS, alone))
    assert together.global_loads == one.global_loads


@pytest.mark.parametrize("generator", ["argmin", "argmax"])
def test_the_first_extreme_or_nan_is_found_in_any_lane(generator):
    rows = np.random.default_rng(0).choice(np.float16([-np.inf, -0.0, 0.0, np.inf]), (8, 300))
    rows[0], rows[1], rows[2], rows[3, [299, 41, 40]] = -np.inf, np.inf, np.nan, np.nan
    rows[4] = np.where(np.isinf(rows[4]), 0, rows[4])
    pipeline = vecc.loads(f"a: In[f16, H, W]\nout: Out[i64, H]\nout[y] = {generator}(a[y, k] for k in range(W))\n")
    for layout in ("aligned", "odd"):
        assert_agrees(pipeline, {"H": 8, "W": 300}, layout, given={"a": rows})


def top_k(count, term="a[i, e]", stop="W"):
    return f"""{IMAGE}n: i32 = 3
ids: Out[i32, H, {count}]
def pick(f, step):
    best[i] = i32(argmax(f[i, e] for e in range({stop})))
    rest[i, e] = -inf if e == best[i] else f[i, e]
    return best[t] if step == {count - 1} else best[t] if k == step else pick(rest, step + 1)
first[i, e] = {term}
ids[t, k] = pick(first, 0)
"""


@pytest.mark.parametrize("changes", [{}, {"term": "a[i, e + 1]", "stop": "n"}])
def test_each_step_of_a_chain_of_generators_runs_once(changes):
    check_everywhere(top_k(4, **changes), SHAPES[3:4], ["aligned"])
    loops = compile_source(top_k(8, **changes), "test.vp", Options(gpu_target("cuda", "sm_80"))).dump("loops")
    assert loops.count("register pick.best") == 2 * 8 * loops.count("# ids")


def test_a_generator_stays_under_the_condition_that_makes_it_safe():
    program = IMAGE + "out: Out[f32, H, W]\n"
    program += "out[y, x] = max(a[y + 1, k] for k in range(W)) if y + 1 < H and x > 0 else 0.0\n"
    check_everywhere(program, SHAPES[2:4], ["aligned"])


@pytest.mark.parametrize("search", ["argmax", "argmin"])
@pytest.mark.parametrize("condition", ["", " if a[k, x] != 0"])
def test_a_search_down_columns_finds_the_first_extreme_or_nan(search, condition):
    program = (
        IMAGE + f"out: Out[i64, W]\nout[x] = {search}(a[k, x] for k in range(H){condition})\nout.vectorize(x, 4)\n"
    )
    special = np.array([-np.inf, np.inf, np.nan, 0, -0.0, 1], np.float32)
    every = special[np.indices([len(special)] * 3).reshape(3, -1)]
    pipeline = vecc.loads(program, specialize=False)
    assert_agrees(pipeline, {"H": 3, "W": every.shape[1]}, given={"a": every})
    assert_agrees(pipeline, {"H": 0, "W": 5})
