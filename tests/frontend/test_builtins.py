"""Built-ins that are made of other operations, their constants, and names that a file may use for itself."""

import math

import numpy as np
import pytest

import vecc
from tests.support import DEVICE

DEVICES = ("reference", "cpu", DEVICE)


def results(program, **arguments):
    pipeline = vecc.loads(program)
    return [pipeline.on(device)(**arguments) for device in DEVICES]


@pytest.mark.parametrize("type", ["i8", "u16", "f16", "f64"])
def test_sign_is_numpys_and_keeps_the_type(type):
    dtype = np.dtype(f"{type[0]}{int(type[1:]) // 8}")
    if type[0] == "f":
        a = np.array([0.0, -0.0, np.finfo(dtype).smallest_subnormal, -2.5, math.inf, -math.inf, math.nan], dtype)
    else:
        a = np.array([0, 1, 2, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    for out in results(f"a: In[{type}, N]\nout: Out[{type}, N]\nout[i] = sign(a[i])", a=a):
        np.testing.assert_array_equal(out, np.sign(a), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_lerp_is_exact_at_its_ends_and_close_between(dtype):
    type, rng = f"f{np.finfo(dtype).bits}", np.random.default_rng(0)
    a, b = (rng.normal(size=(2, 3000)) * 2.0 ** rng.integers(-10, 10, (2, 3000))).astype(dtype)
    t = np.concatenate([np.zeros(1000), np.ones(1000), rng.random(1000)]).astype(dtype)
    program = "".join(f"{name}: In[{type}, N]\n" for name in "abt") + f"out: Out[{type}, N]\n"
    exact = a + t * (b.astype(np.longdouble) - a)
    for out in results(program + "out[i] = lerp(a[i], b[i], t[i])", a=a, b=b, t=t):
        np.testing.assert_array_equal(out[:2000], np.concatenate([a[:1000], b[1000:2000]]))
        assert (abs(out - exact) <= 2 * np.spacing(np.maximum(abs(a), abs(b)))).all()


def test_literals_fold_in_double_precision():
    wanted = {"sigmoid(-740)": math.exp(-740), "sigmoid(1000)": 1, "cbrt(-27)": -3, "hypot(3e300, 4e300)": 5e300}
    wanted |= {"lerp(0.1, 7, 1)": 7, "lerp(2, 4, 0.25)": 2.5, "sign(-9) << 2": -4, "sign(nan)": math.nan}
    wanted |= {f"{name}(0.3)": getattr(math, name)(0.3) for name in ("tan", "asin", "acos", "atan")}
    out = vecc.loads(f"out: Out[f64, {len(wanted)}]\nout[i] = [{', '.join(wanted)}][i]").on("reference")()
    np.testing.assert_array_equal(out, [*wanted.values()])


def test_bounded_functions_may_feed_an_index():
    program = "a: In[f32, N]\nt: In[u8, 20]\nout: Out[u8, N]\n"
    program += "out[i] = t[i32(sigmoid(a[i]) * 9) + i32(acos(a[i])) + i32(atan(a[i]) + sign(a[i]) + 3)]"
    for out in results(program, a=np.float32([-50, 0.5, 50]), t=np.arange(20, dtype=np.uint8)):
        assert out.tolist() == [0, 10, 14]


@pytest.mark.parametrize("name", ["sign", "f8e4m3"])
@pytest.mark.parametrize(
    "program",
    [
        "a: In[i32, NAME]\nout: Out[i32, NAME]\nout[i] = a[i] + i32(NAME) - 2",
        "a: In[i32, N]\nout: Out[i32, N]\nhere = a[NAME] + 1\nout[NAME] = here",
        "a: In[i32, N]\nout: Out[i32, N]\nNAME[i] = a[i] + 1\nout[i] = NAME[i]",
        "a: In[i32, N]\nout: Out[i32, N]\nNAME: i32 = 1\nout[i] = a[i] + NAME",
        "a: In[i32, N]\nout: Out[i32, N]\ndef NAME(v):\n    return v + 1\nout[i] = NAME(a[i])",
        "a: In[i32, N]\nout: Out[i32, N]\nf[NAME] = a[NAME] + 1\nout[i] = f[i] + i32(NAME(0))",
    ],
    ids=["size", "free index", "function", "parameter", "helper", "both"],
)
def test_a_files_own_use_of_a_new_name_wins(program, name):
    out = vecc.loads(program.replace("NAME", name)).on("reference")(a=np.int32([4, 5, 6]))
    assert out.tolist() == [5, 6, 7]
