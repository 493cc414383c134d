"""Forms of integer arithmetic that suit a GPU's units better, and give the same values."""

from itertools import combinations

import numpy as np
import pytest

import vecc
from tests.support import assert_agrees, check_everywhere
from vecc.backends import emit
from vecc.driver import compile_source
from vecc.targets import Options


def ptx_of(text):
    program = compile_source(text, "test.vp", Options())
    step = program.plan.steps[-1]
    return emit([program.kernel(step, step.variants[0])], "test", "test.vp", program.options).assembly


DIVIDE = """
a: In[i32, N]
quotient: Out[i32, N]
remainder: Out[i32, N]
d: i32
assume(0 <= d <= 2**30)
quotient[i] = (a[i] >> 1) // d
remainder[i] = (a[i] >> 1) % d
"""


@pytest.mark.parametrize("divisor", [0, 1, 2, 3, 7, 641, 65535, 65537, 2**30 - 1, 2**30])
def test_a_division_by_an_argument_is_exact_around_each_multiple(divisor):
    multiples = np.linspace(-(2**30), 2**30 - 1, 500).astype(np.int64) // max(divisor, 1) * divisor
    near = np.clip(np.concatenate([multiples + step for step in (-1, 0, 1)]), -(2**30), 2**30 - 1)
    assert_agrees(vecc.loads(DIVIDE), {"N": len(near), "d": divisor}, given={"a": (2 * near).astype(np.int32)})


def test_it_needs_no_division_instruction():
    assert "div." not in ptx_of(DIVIDE) and "rem." not in ptx_of(DIVIDE)


@pytest.mark.parametrize(("type", "mask", "is_shared"), [("u8", 255, True), ("u16", 2047, True), ("u16", 4095, False)])
def test_a_sorting_network_shares_its_exchanges_with_the_float_unit_where_that_is_exact(type, mask, is_shared):
    lines = [f"a: In[{type}, 6, N]", f"out: Out[{type}, N]", *(f"v{k} = a[{k}, i] & {mask}" for k in range(6))]
    lines += [f"v{j}, v{k} = min(v{j}, v{k}), max(v{j}, v{k})" for j, k in combinations(range(6), 2)]
    text = "\n".join([*lines, "out[i] = v0 ^ v1 ^ v2 ^ v3 ^ v5", ""])
    assert ("sat.f16x2" in ptx_of(text)) == is_shared
    check_everywhere(text, [{"N": 4099}], ("aligned",))


def test_lanes_share_a_division_of_64_bits():
    text = "a: In[u8, H, S]\nout: Out[u8, H, T]\nout[y, x] = clamp_edges(a)[y, x * S // T] + u8((x + 3) * S % T)\n"
    check_everywhere(text, [{"H": 1, "S": s, "T": t} for s, t in ((1, 70), (99, 33), (70001, 70003))], ("aligned",))
    assert ptx_of(text).count("div.u64") < 8
