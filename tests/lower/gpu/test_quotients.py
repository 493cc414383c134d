"""Lanes that share a divisor. `python -m tests.lower.gpu.test_quotients` tries every hard case."""

import numpy as np
import pytest

import vecc
from tests.support import built

DIVIDE = "a: In[T, H, W]\nd: In[T, H]\nout: Out[T, H, W]\nout[y, x] = a[y, x] / d[y]\n"
DIVIDE += 'out.vectorize(x, 4, tail="spread")\n'
STEPS = """a: In[f32, N]\nd: In[f32, N]\nout: Out[f32, N]
r = 1 / d[x]
q = a[x] * r
out[x] = fma(fma(-d[x], q, a[x]), r, q)
"""
NEAREST = 9
"""`a / d` is `k / (2 * d)` ulp from a midpoint for a whole `k`, and so past this it is more than 2^-22 ulp away."""


def hard_cases(divisors):
    """The significands `a, d` for which `a * 2**s - d * m` is a small `k`, where `m` is odd and has 25 bits."""
    for zeros in range(NEAREST.bit_length()):
        d = divisors[divisors % (2 << zeros) == 1 << zeros]
        inverse = odd = d >> zeros
        for _ in range(4):
            inverse = inverse * (2 - odd * inverse % 2**25) % 2**25
        for s, k in ((s, k) for s in (24, 25) for k in range(-NEAREST, NEAREST + 1) if k % (2 << zeros) == 1 << zeros):
            period = 1 << s - zeros
            for start in range(0, 2**25, period):
                m = start + -(k >> zeros) * inverse % period
                a = d * m + k >> s
                wanted = (m >= 2**24) & (a >= 2**23) & (a < 2**24)
                yield a[wanted].astype(np.float32), d[wanted].astype(np.float32)


def count_hard_cases(divisors):
    steps, count = vecc.loads(STEPS, target="cpu"), 0
    for a, d in hard_cases(divisors):
        np.testing.assert_array_equal(steps(a=a, d=d), a / d)
        count += len(a)
    return count


def test_the_steps_round_the_hard_cases_right():
    ends = [np.arange(2**23, 2**23 + 2000), np.arange(2**24 - 2000, 2**24)]
    assert count_hard_cases(np.concatenate([*ends, np.arange(2**23, 2**24, 499)])) > 100_000


def check_bits(a, d, type="f32"):
    with np.errstate(all="ignore"):
        wanted = a / d[:, None]
    found = vecc.loads(f"T = {type}\n{DIVIDE}")(a=a, d=d, device="emulator")
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(np.signbit(found) & ~np.isnan(found), np.signbit(wanted) & ~np.isnan(wanted))


def test_every_pair_of_exponents():
    """The lanes of a vector have one exponent, so that none takes the slow path for another's sake."""
    rng = np.random.default_rng(0)
    fractions = rng.integers(0, 2**23, (2, 256, 4), dtype=np.uint32) | rng.integers(0, 2, (2, 256, 4), np.uint32) << 31
    fractions[0, :, :2] = 0x7FFFFF, 1
    a, d = (
        (each | np.arange(256, dtype=np.uint32)[:, None] << 23).view(np.float32).ravel() for each in fractions[::-1]
    )
    check_bits(np.tile(a, (len(d), 1)), d)


@pytest.mark.parametrize(("type", "dtype"), [("f32", np.float32), ("f16", np.float16)])
def test_zeros_infinities_and_subnormals_beside_usual_lanes(type, dtype):
    info = np.finfo(dtype)
    values = np.array([0, info.smallest_subnormal, info.tiny, 1, 3, info.max, np.inf, np.nan], dtype)
    values = np.concatenate([values, -values])
    a = np.stack([values, *[np.full_like(values, 7)] * 3], axis=1).ravel()
    check_bits(np.tile(np.concatenate([a, values.repeat(4)]), (len(values), 1)), values, type)


def test_hard_cases_at_the_least_dividends():
    a, d = (np.concatenate(each) for each in zip(*hard_cases(np.arange(2**23, 2**24, 99_991)), strict=True))
    scales = 2.0 ** np.arange(-150, -115, dtype=np.float64).repeat(4)
    check_bits((a[:, None] * scales).astype(np.float32), d * np.float32(2.0**-50))


def test_lanes_share_one_reciprocal():
    assert built(f"T = f32\n{DIVIDE}").module.assembly.split(".entry")[1].count("rcp.rn.f32") == 1


if __name__ == "__main__":
    print(sum(count_hard_cases(np.arange(start, start + 2**19)) for start in range(2**23, 2**24, 2**19)), "are right")
