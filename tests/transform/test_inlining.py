"""Which functions are inlined, and which are stored."""

import pytest

from tests.support import PIPELINES, built
from vecc.driver import compile_source
from vecc.targets import Options, find_target

FIELDS = PIPELINES.parent / "workloads" / "fields"


@pytest.mark.parametrize("name", ["apps/softmax", "apps/layer_norm", "apps/harris", "bench/blur"])
def test_one_kernel(name):
    assert len(built(name).program.plan.steps) == 1


def test_a_chain_of_stencils_is_stored_and_not_inlined():
    assert 4 <= len(built("apps/stencil_chain").program.plan.steps) <= 8


def test_a_function_whose_channels_are_each_read_once_is_not_stored():
    program = """
src: In[u16, H, W, 3]
out: Out[f32, H, W]
linear[y, x, c] = exp2(2.2 * log2(src[y, x, c] / 255))
out[y, x] = 0.2 * linear[y, x, 0] + 0.7 * linear[y, x, 1] + 0.1 * linear[y, x, 2]
"""
    assert len(built(program).program.plan.steps) == 1


def stored(program, target):
    return {each.name for each in compile_source(program, "t.vp", Options(find_target(target))).plan.scratch}


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize(
    ("function", "value"),
    [
        ("f[i] = (i / 255.0) ** 2.2", "f[a[y, x]]"),
        ("f[i] = 0.5 - 0.5 * cos(6.28 * i / W)", "a[y, x] * f[x]"),
    ],
)
def test_costly_work_on_an_index_alone_is_stored(function, value, target):
    assert stored(f"a: In[u8, H, W]\nout: Out[f32, H, W]\n{function}\nout[y, x] = {value}", target) == {"f"}


def test_a_function_that_is_read_once_in_another_order_is_not_stored():
    assert not stored((FIELDS / "patchify.vp").read_text(), "cuda")


def test_a_long_reduction_runs_once_for_two_results():
    assert "variance.compute_root()" in built((FIELDS / "batch_norm_train.vp").read_text()).program.schedule_text()
