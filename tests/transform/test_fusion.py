"""Stages that share a kernel, by `compute_with` or automatically."""

from math import prod

import pytest

from tests.schedule.programs import SIZES
from tests.support import check_everywhere, profile_of
from tests.transform.test_rows import scheduled_for
from vecc.ir.arithmetic import evaluate

ADAM = """
gradient: In[f32, N]
weight: InOut[f32, N]
mean: InOut[f32, N]
square: InOut[f32, N]
new_mean[i] = 0.9 * mean[i] + 0.1 * gradient[i]
mean[i] = new_mean[i]
square[i] = 0.99 * square[i] + 0.01 * gradient[i] ** 2
weight[i] -= 0.001 * new_mean[i] / (sqrt(abs(square[i])) + 1e-8)
"""
TWO = "src: In[i32, H, W]\na: Out[i32, H, W]\nb: Out[i32, H, B]\na[y, x] = src[y, x] + 1\nb[y, x] = y * x\n"


def test_an_optimizer_step_is_one_kernel_that_reads_each_buffer_once():
    counts = profile_of(ADAM, {"N": 64})
    assert (counts.variants, counts.global_loads, counts.global_stores) == (["aligned"], 4 * 16, 3 * 16)
    check_everywhere(ADAM, [{"N": 37}])


@pytest.mark.parametrize("loops", ["gpu_blocks(y, x)", "gpu_tile(y, x, yo, xo, yi, xi, 2, 4)"])
def test_stages_of_unlike_shapes_take_no_more_blocks_than_the_larger(loops):
    program = "src: In[i32, H, W]\na: Out[i32, H, W]\nb: Out[i32, W, H]\na[y, x] = src[y, x]\nb[y, x] = y - x\n"
    program += f"a.{loops}\nb.gpu_blocks(y, x).compute_with(a)\n"
    check_everywhere(program, [{"H": 0, "W": 3}, {"H": 3, "W": 37}, {"H": 9, "W": 1}], ["aligned"])
    compiled = scheduled_for(program, ())
    values = {each.variable: {"H": 1 << 20, "W": 2}[each.name] for each in compiled.plan.parameters}
    (step,) = compiled.plan.steps
    assert prod(evaluate(compiled.launch(step, "aligned").grid, values)) == 1 << 21


@pytest.mark.parametrize("width", ["W", "W + 3"])
def test_compute_with_makes_one_kernel(width):
    program = (
        TWO.replace("B", width) + "a.gpu_blocks(y).gpu_threads(x)\nb.gpu_blocks(y).gpu_threads(x).compute_with(a)\n"
    )
    check_everywhere(program, SIZES)
    assert len(profile_of(program, SIZES[-1]).variants) == 1
