"""Remainders and integer quotients stay vectors, and are exact."""

import numpy as np
import pytest

import vecc
from tests.backends.llvm.test_maths import samples
from tests.lower.cpu.programs import needs_x86

BOTH = "a: In[{}, N]\nb: In[{}, N]\nout: Out[{}, 2, N]\nout[k, x] = (a[x] // b[x], a[x] % b[x])[k]"


def assert_exact(text, a, b, **options):
    got, want = (vecc.loads(text, device="cpu", **options)(a=a, b=b, device=each) for each in ("cpu", "reference"))
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[want == want].all()


@pytest.mark.parametrize("arch", ["native", pytest.param("x86-64-v2", marks=needs_x86)])
@pytest.mark.parametrize("type", ["f32", "f64"])
def test_floats_near_a_multiple_and_far_apart(type, arch):
    a, b = samples(20_000, dtype := np.dtype(f"f{int(type[1:]) // 8}"))
    with np.errstate(all="ignore"):
        multiples = b * np.floor(2 ** np.random.default_rng(0).uniform(0, 60, len(b))).astype(dtype)
        dividends = [a, multiples, np.nextafter(multiples, 0), np.nextafter(multiples, np.inf)]
    assert_exact(BOTH.format(type, type, type), np.concatenate(dividends), np.tile(b, 4), arch=arch)


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize(("dividend", "result"), [("u8", "i32"), ("i16", "i32"), ("i32", "i32"), ("i32", "i64")])
def test_integers_to_the_ends_of_i32(dividend, result, fast_math):
    ends = np.array([each + step for each in (0, 41, 2**15, 2**24, 2**31) for step in (-2, -1, 0, 1)])
    values = np.concatenate([ends, -ends, np.random.default_rng(0).integers(-(2**31), 2**31, 60)])
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    text = BOTH.format(dividend, "i32", result).replace("a[x]", f"{result}(a[x])")
    assert_exact(text, a.astype(f"{dividend[0]}{int(dividend[1:]) // 8}"), b.astype("i4"), fast_math=fast_math)


@pytest.mark.parametrize("fast_math", [False, True])
def test_integers_to_the_end_of_u32(fast_math):
    values = [0, 1, 41, 2**24 + 1, 2**31, 2**32 - 2, 2**32 - 1, *np.random.default_rng(0).integers(0, 2**32, 60)]
    a, b = (each.ravel().astype("u4") for each in np.meshgrid(values, values))
    assert_exact(BOTH.format("u32", "u32", "u32"), a, b, fast_math=fast_math)


@pytest.mark.parametrize("type", ["i64", "u64"])
def test_64_bit_integers_on_both_sides_of_what_floats_hold(type):
    ends = [each + step for each in (0, 41, 2**31, 2**50, 2**51, 2**53, 2**63 - 2) for step in (-1, 0, 1)]
    values = np.array([*ends, *(-each for each in ends), *np.random.default_rng(0).integers(0, 2**50, 30)])
    a, b = (np.repeat(each.ravel(), 32).astype(f"{type[0]}8") for each in np.meshgrid(values, values))
    assert_exact(BOTH.format(type, type, type), a, b)
