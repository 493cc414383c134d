"""An `f32` sum keeps to the manual's bound under every schedule, shape and layout."""

import numpy as np
import pytest

import vecc
from tests.support import DEVICE, built, laid_out, profile_of
from vecc.driver import compile_source
from vecc.targets import Options, cpu_target

ROUNDING = 2.0**-24
HEAD = "a: In[f32, H, W]\n"
ALL = HEAD + "o: Out[f32]\no[()] = sum(a[y, x] for y in range(H) for x in range(W))\n"
ROWS = HEAD + "o: Out[f32, H]\no[y] = sum(a[y, x] for x in range(W))\n"
COLUMNS = HEAD + "o: Out[f32, W]\no[x] = sum(a[y, x] for y in range(H))\n"
RAGGED = HEAD + "o: Out[f32, H]\no[y] = sum(a[y, x] for x in range(W - y) if a[y, x] > 0)\n"


def hard_terms(shape, axis):
    """A large term first, and then terms that are each just too small to count beside it."""
    terms = np.full(shape, 0.99 * ROUNDING, np.float32)
    terms[(0,) * terms.ndim if axis is None else (slice(None),) * axis + (0,)] = 1
    return terms


def relative_error(found, wanted):
    return np.max(np.abs(found / wanted - 1))


@pytest.mark.parametrize("device", ["cpu", DEVICE, "reference"])
@pytest.mark.parametrize(
    ("program", "shape", "axis"),
    [
        (ALL, (600, 1), None),
        (ALL, (40, 191), None),
        (ROWS, (2, 64 * 63 + 63), 1),
        (ALL + "o.reduction(0).reorder(y, x)", (200, 3), None),
        (ALL + "o.reduction(0).reorder(y, x)", (4, 150), None),
        (ALL + "o.reduction(0).gpu_blocks(y)", (600, 2), None),
        (ROWS + "o.reduction(0).vectorize(x, 2)", (2, 1201), 1),
        (ROWS + "o.reduction(0).unroll(x, 256)", (2, 600), 1),
        (ROWS + "o.reduction(0).split(x, x, t, 2).gpu_threads(t)", (2, 1200), 1),
        (COLUMNS + "o.vectorize(x, 4)\no.reduction(0).unroll(y, 3)", (600, 9), 0),
        (COLUMNS, (600, 70), 0),
    ],
)
def test_small_terms_count_beside_a_large_one(program, shape, axis, device):
    pipeline, terms = vecc.loads(program, device=device), hard_terms(shape, axis)
    for layout in ("aligned", "transposed"):
        found = pipeline(a=laid_out(terms, layout)[0])
        assert relative_error(found, terms.sum(axis, np.float64)) < 70 * ROUNDING, layout


@pytest.mark.parametrize("device", ["cpu", DEVICE, "reference"])
@pytest.mark.parametrize(
    "table",
    ["f32(T)", str([f"a[{k}]" for k in range(300)]).replace("'", ""), f"[a[0], {'a[1], T[1], ' * 149}a[2]]"],
    ids=["constants", "expressions", "mixed"],
)
def test_a_sum_of_a_table_has_the_same_bound(table, device):
    terms = hard_terms((300,), None)
    program = f"T = {terms.tolist()}\na: In[f32, 300]\no: Out[f32]\no[()] = sum({table})"
    assert relative_error(vecc.loads(program, device=device)(a=terms), terms.sum(dtype=np.float64)) < 70 * ROUNDING


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_lanes_with_loops_of_their_own_length(device):
    terms = hard_terms((6, 600), 1)
    found = vecc.loads(RAGGED + "o.vectorize(y, 4)", device=device)(a=terms)
    assert relative_error(found, [row[: 600 - y].sum(dtype=np.float64) for y, row in enumerate(terms)]) < 70 * ROUNDING


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize(("program", "shape"), [(ALL, (2**25, 1)), (ALL, (1, 2**25)), (ROWS, (1, 2**25))])
def test_a_sum_goes_past_two_to_the_24_terms(program, shape, fast_math):
    terms = np.broadcast_to(np.float32(0.1), shape)
    found = vecc.loads(program, device="cpu", fast_math=fast_math)(a=terms)
    assert relative_error(found, 2**25 * np.float64(terms[0, 0])) < 1e-5


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_infinities_and_nans_survive_a_carry(device):
    terms = np.ones((4, 200), np.float32)
    terms[:, 3], terms[2, 150], terms[3, :] = [np.inf, np.nan, np.inf, 0], -np.inf, 3e38
    found = vecc.loads(ROWS + "o.reduction(0).reorder(x)", device=device)(a=terms)
    np.testing.assert_array_equal(found, [np.inf, np.nan, np.nan, np.inf])


@pytest.mark.parametrize(("terms", "carries"), [(64, False), (65, True)])
def test_a_short_sum_pays_nothing(terms, carries):
    program = ROWS.replace("W", str(terms)) + "o.reduction(0).reorder(x)"
    assert ("add_error" in built(program).program.dump("sums")) == carries


def test_a_row_is_still_loaded_once_for_all_its_sums():
    counted = profile_of("apps/layer_norm", {"H": 4, "W": 1024})
    vectors = 4 * 1024 // 8
    assert (counted.global_loads, counted.global_stores) == (3 * vectors, vectors)  # the row, gamma and beta


def test_the_end_of_a_row_is_a_short_loop_that_carries_one_lane():
    options = Options(cpu_target("haswell", 32))
    aligned = compile_source(ROWS, "rows.vp", options).dump("trips").split("# o, strided")[0]
    *_, row_end = aligned.split("serial strip")
    assert "at most 7 trips" in row_end
    assert row_end.count("add_error") == 1
