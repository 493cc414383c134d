"""Long reductions and accumulations are rewritten to run in parallel."""

import pytest

from tests.schedule.programs import SHAPES, threads_of
from tests.support import built, check_everywhere


def over_image(declaration, body):
    return f"src: In[i32, H, W]\nout: Out[{declaration}]\n{body}\n"


PARALLEL = {
    "total": over_image("i64", "out[()] = sum(src[y, x] for y in range(H) for x in range(W))"),
    "flat total": over_image("i32", "out[()] = max(src[0, x] for x in range(W)) if H > 0 else 0"),
    "total by loops": over_image(
        "i32", "out[()] = 0\nfor y in range(H):\n  for x in range(W):\n    out[()] ^= src[y, x]"
    ),
    "column sums": over_image("i64, W", "out[x] = sum(src[k, x] for k in range(H))"),
    "less column maxima": over_image("i32, H, W", "out[y, x] = src[y, x] - max(src[k, x] for k in range(H))"),
}


@pytest.mark.parametrize("name", PARALLEL)
def test_long_reductions_run_in_parallel(name):
    check_everywhere(PARALLEL[name], SHAPES, ["aligned", "odd"])
    height, width = (1, 2**24) if name == "flat total" else (4096, 4096)
    assert max(threads_of(built(PARALLEL[name], sizes=(("H", height), ("W", width))), height, width)) >= 2**15


@pytest.mark.parametrize(("generator", "type"), [("sum", "i64"), ("max", "u16"), ("argmax", "i64"), ("argmin", "i64")])
def test_a_reduction_of_several_chunks(generator, type):
    program = f"src: In[u16, N]\nout: Out[{type}]\nout[()] = {generator}(src[k] for k in range(N))\n"
    assert len(built(program).program.plan.steps) == 2
    check_everywhere(program, [{"N": n} for n in (0, 2**15, 2**15 + 1, 100_003)], ["aligned", "odd", "reversed"])
