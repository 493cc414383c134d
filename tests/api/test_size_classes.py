import numpy as np
import pytest

import vecc
from tests.support import assert_agrees, built, profile_of
from vecc import backends, driver
from vecc.analysis.stages.extents import extent_setters
from vecc.frontend import parse
from vecc.runtime.call import Launcher
from vecc.targets import Options

ROWS = "a: In[i32, H, W]\no: Out[i64, H]\no[y] = sum(a[y, x] for x in range(W))\n"
SCALE = "a: In[f32, H, W]\no: Out[f32, H, W]\no[y, x] = 2 * a[y, x]\n"
BLUR = "a: In[u8, H, W, C]\no: Out[u8, H, W - 1, C]\no[y, x, c] = a[y, x, c] // 2 + a[y, x + 1, c] // 2\n"
WINDOW = """a: In[i32, N]
first: i32
r: i32
seed: u32
o: Out[i64, N]
e = clamp_edges(a)
o[x] = sum(e[x + k] for k in range(first, first + r)) ^ i64(seed)
"""


@pytest.fixture
def work(monkeypatch, tmp_path):
    """The options of each plan that is made, and the name of each kernel that is emitted."""
    monkeypatch.setenv("VECC_CACHE_DIR", str(tmp_path))
    plans, kernels, schedule, emit = [], [], driver.Program.__init__, backends.emit
    monkeypatch.setattr(driver.Program, "__init__", lambda *given: (plans.append(given[2]), schedule(*given))[1])
    monkeypatch.setattr(backends, "emit", lambda *given: (kernels.append(given[0][0].launch.kernel), emit(*given))[1])
    return plans, kernels


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        (ROWS, {"H": 4, "W": 31}),
        (SCALE, {"H": 0, "W": 0}),
        (SCALE.replace("2 *", "f32(x) *"), {"H": 4, "W": 16}),
        ("a: In[u8, H, W, 3]\no: Out[u8, H, W]\nf[y, x] = a[y, x, 0]\no[y, x] = f[y, x]", {"H": 0, "W": 0}),
        ("a: In[u8, H, W]\no: Out[u8, H, W]\nf[y, x] = a[y, x]\no[y, x] = f[y, 0]", {"H": 4, "W": 16}),
        (
            "w: In[f32, D]\no: Out[f32, B, S, D]\no[b, s, d] = w[d]",
            {"B": 0, "S": 0, "D": 16},
        ),
        (BLUR, {"H": 4, "W": 4, "C": 16}),
        (WINDOW, {"N": 4, "r": 16}),
    ],
)
def test_what_steers_the_schedule(text, limits):
    assert {each.variable.symbol.name: each.most_exact for each in extent_setters(parse(text, "t.vp"))} == limits


def test_a_class_is_scheduled_once_and_loading_schedules_nothing(work):
    plans, _ = work
    pipeline = vecc.loads(ROWS)
    assert plans == []
    for height, width in ((300, 40), (512, 33), (257, 64), (300, 8), (400, 8), (3, 5), (16, 9)):
        assert_agrees(pipeline, {"H": height, "W": width}, device="cpu")
    assert [(dict(each.sizes), dict(each.constants)) for each in plans] == [
        ({"H": 512, "W": 64}, {}),
        ({"H": 512, "W": 8}, {"W": 8}),
        ({"H": 16, "W": 16}, {}),
    ]
    assert_agrees(vecc.loads(ROWS), {"H": 299, "W": 8}, device="cpu")
    assert len(plans) == 3


def test_classes_with_the_same_decisions_share_their_code(work):
    plans, kernels = work
    pipeline = vecc.loads(SCALE)
    for height, width in ((512, 1024), (1024, 1024), (2048, 512), (1 << 18, 3)):
        assert pipeline(a=np.ones((height, width), np.float32)).min() == 2
    assert (len(plans), len(kernels)) == (4, 1)


@pytest.mark.parametrize(("text", "sizes"), [(BLUR, {"H": 9, "W": 200, "C": 3}), (ROWS, {"H": 2000, "W": 8})])
def test_a_small_extent_compiles_like_a_constant(text, sizes):
    name, value = [*sizes.items()][-1]
    constant = f"{name} = {value}\n{text}"
    assert profile_of(text, sizes, "dense") == profile_of(constant, sizes, "dense")
    declared, written = (
        built(each).module.assembly for each in (f"{text}assume({name} == {value})\n", f"{constant}\n")
    )
    assert declared.count("\n") == written.count("\n")


def test_a_scalar_that_sets_an_extent_picks_the_plan_in_each_call():
    pipeline = vecc.loads(WINDOW)
    for first, radius in ((0, 3), (-2, 4), (5, 3), (0, 0), (1, -4), (-9, 20)):
        assert_agrees(pipeline, {"N": 1100, "first": first, "r": radius, "seed": 5}, device="cpu")


def test_a_constant_refuses_no_schedule_that_took_the_size():
    text = "a: In[i32, H, W]\no: Out[i64, H]\nf[y, x] = a[y, x] + 1\no[y] = sum(f[y, x] for x in range(W))\n"
    assert_agrees(vecc.loads(f"{text}f.compute_at(o.reduction(0), x)\n"), {"H": 600, "W": 2})


def test_a_message_names_the_size_that_was_declared():
    with pytest.raises(vecc.Error, match="axis 2 of o has size 4, but is declared as C, which is 3"):
        vecc.loads(BLUR)(a=np.zeros((40, 40, 3), np.uint8), o=np.zeros((40, 39, 4), np.uint8))


def test_new_scalars_are_prepared_again_only_if_they_change_a_decision(monkeypatch):
    text = """a: In[u32, N]
seed: u64
shift: i32
n: i32
o: Out[u32, N - 64]
o[x] = u32(sum(a[x + shift] ^ u32(seed >> 7) for k in range(n)))
"""
    pipeline, a, prepared, prepare = vecc.loads(text), np.arange(2000, dtype=np.uint32), [], Launcher._prepare
    monkeypatch.setattr(Launcher, "_prepare", lambda *given: (prepared.append(1), prepare(*given))[1])
    for step in range(1, 30):
        seed, shift, n = step * 0x9E3779B97F4A7C15 % 2**64, 2 * step, 33 + step
        wanted = (a[shift : shift + 1936] ^ np.uint32(seed >> 7 & 0xFFFFFFFF)) * np.uint32(n)
        assert np.array_equal(pipeline(a=a, seed=seed, shift=shift, n=n), wanted)
    assert len(prepared) == 1
    with pytest.raises(vecc.Error, match="out of bounds"):
        pipeline(a=a, seed=1, shift=65, n=40)


def test_a_kernel_that_relies_on_a_bound_is_not_shared_with_a_plan_that_merges_rows(monkeypatch):
    def key():
        program = driver.compile_source(f"{SCALE}assume(W <= 64)\n", "t.vp", Options())
        return program.kernel_key(program.plan.steps[0], "strided")

    merging = key()
    monkeypatch.setattr(driver, "dense_merges", lambda *_: ())
    assert key() != merging
