"""Rows whose threads keep more steps than they have predicates."""

import pytest

import vecc
from tests.support import accesses_of, assert_agrees, built

CAUSAL = """a: In[i32, S, S]
out: Out[i32, S, S]
top[y] = max(a[y, k] for k in range(y + 1))
out[y, x] = a[y, x] - top[y] if x <= y else 0
top.compute_root().compute_with(out, y)
top.reduction(0).gpu_threads(k, threads=4, keep=10)
out.gpu_threads(x, threads=4, keep=10)
"""


@pytest.mark.parametrize("size", [1, 4, 39, 40, 45])
def test_each_step_is_taken_just_where_it_exists(size):
    assert_agrees(vecc.loads(CAUSAL), {"S": size}, "odd")


def test_a_causal_row_is_loaded_once():
    assert sum(len(each.widths) for each in accesses_of(built(CAUSAL), "a", "load")) == 10
