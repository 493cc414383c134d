"""Conversions between narrow integers and floats, which avoid the conversion unit where they can."""

import numpy as np
import pytest

import vecc
from tests.support import assert_agrees


def program(source, result, value):
    return f"a: In[{source}, N]\nout: Out[{result}, N]\nassume(aligned(a, 16), aligned(out, 16))\nout[i] = {value}\n"


@pytest.mark.parametrize(("name", "dtype"), [("u8", np.uint8), ("i8", np.int8), ("u16", np.uint16), ("i16", np.int16)])
@pytest.mark.parametrize(
    ("result", "value"),
    [("f32", "(f32(a[i]) - 128 + 3) * (f32(a[i] & 15) + 0.5)"), ("bf16", "bf16(a[i])"), ("f16", "f16(u8(a[i]))")],
)
def test_every_integer_becomes_the_same_float(name, dtype, result, value):
    every = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    assert_agrees(vecc.loads(program(name, result, value)), {"N": len(every)}, given={"a": every})


@pytest.mark.parametrize("name", ["u8", "i8", "u16", "i16"])
@pytest.mark.parametrize("value", ["i32({0}(a[i]))", "i32(i8({0}(a[i]))) + u16({0}(a[i]))"])
def test_a_float_saturates_to_a_narrow_integer(name, value):
    ends = [0.0, 0.9, 127.5, 128, 255.9, 256, 32767.5, 32768, 65535.5, 65536, 1e20, np.inf, np.nan]
    floats = np.array([*ends, *np.negative(ends)], np.float32)
    assert_agrees(vecc.loads(program("f32", "i32", value.format(name))), {"N": len(floats)}, given={"a": floats})
