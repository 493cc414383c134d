"""Small constant powers need no `pow`, and give what it does."""

import numpy as np
import pytest

import vecc
from tests.backends.llvm.test_maths import samples
from tests.support import DEVICE, built

EXPONENTS = [n / 2 for n in range(-6, 7) if n]
POWERS = ", ".join(f"a[x] ** {each}" for each in EXPONENTS)
PROGRAM = f"a: In[T, N]\nout: Out[T, {len(EXPONENTS)}, N]\nout[k, x] = [{POWERS}][k]"


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
def test_they_are_within_3_ulp_with_the_limits_of_pow(dtype, device):
    a = samples(2000, dtype)[0]
    got = vecc.loads(f"T = f{8 * dtype.itemsize}\n{PROGRAM}", device=device)(a=a)
    with np.errstate(all="ignore"):
        exact = np.power(a.astype(np.longdouble), np.repeat(EXPONENTS, len(a)).reshape(got.shape))
        want = exact.astype(dtype)
        is_near = (got == want) | (abs(got - exact) <= 3 * np.spacing(abs(want))) | (np.isnan(got) & np.isnan(want))
    assert is_near.all()
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_only_other_exponents_take_a_logarithm():
    def has_pow(exponent):
        return "pow" in built(f"a: In[f32, N]\nout: Out[f32, N]\nout[x] = a[x] ** {exponent}").program.dump("stages")

    assert [has_pow(each) for each in (0.5, -2, 2.0, 2.2, 3.5)] == [False, False, False, True, True]
