"""A read that data shifts along its row is whole vectors."""

import numpy as np
import pytest

import vecc
from tests.support import assert_agrees
from vecc.driver import compile_source
from vecc.targets import Options, find_target

HEAD = "a: In[i32, H, W]\ns: In[i8, H]\nout: Out[i32, H, W]\n"
VALUES = [
    "clamp_edges(a)[y, x + s[y]]",
    "constant_edges(a, 7)[y, x - s[y]]",
    "a[y, (x + s[y]) % W]",
    "i32(sum(mirror_edges(a)[k, x + s[k]] for k in range(H)))",
]


@pytest.mark.parametrize("value", VALUES)
def test_it_is_right_for_shifts_within_and_past_the_row(value):
    pipeline, shifts = vecc.loads(f"{HEAD}out[y, x] = {value}\n"), np.array([0, 1, -1, 40, -128, 127], np.int8)
    for width in (1, 30, 200):
        assert_agrees(pipeline, {"H": 6, "W": width}, device="cpu", given={"s": shifts})


@pytest.mark.parametrize("value", VALUES)
def test_some_load_is_a_whole_vector(value):
    program = compile_source(f"{HEAD}out[y, x] = {value}\n", "t.vp", Options(find_target("cpu", "x86-64-v3")))
    loads = [line for line in program.dump("vectors").splitlines() if "= a at " in line and "gather" not in line]
    assert any(f"i32x{lanes} =" in line for line in loads for lanes in (8, 16, 32))
