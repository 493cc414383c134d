import math

import ml_dtypes
import numpy as np
import pytest

from vecc.ir.arithmetic import from_bits, round_to, to_bits
from vecc.ir.types import FLOAT_TYPES
from vecc.runtime.arguments.layout import as_numbers, element_type, numpy_type, truncated_to


@pytest.mark.parametrize("type", FLOAT_TYPES, ids=str)
def test_each_row_agrees_with_ml_dtypes(type):
    format, dtype = type.format, np.dtype(type.format.dtype_name)
    known = ml_dtypes.finfo(dtype)
    assert element_type(dtype) is type
    assert (format.bits, format.mantissa_bits, format.least_exponent) == (known.bits, known.nmant, known.minexp)
    assert format.greatest == float(known.max) == round_to(format.greatest, type)
    assert round_to(2 ** (format.greatest_exponent + 1), type) == (format.greatest if type.is_fp8 else math.inf)
    assert not format.has_infinities or from_bits(format.infinity_bits, type) == math.inf
    values = [-0.0, 1.5, -format.greatest, float(known.smallest_subnormal), *[math.inf] * format.has_infinities]
    bits = np.array(values).astype(dtype).view(f"u{type.bytes}")
    assert [to_bits(value, type) for value in values] == bits.tolist()
    assert [from_bits(each, type) for each in bits.tolist()] == values
    assert truncated_to(type, np.array(values)).tobytes() == bits.tobytes()
    assert as_numbers(type, bits.view(numpy_type(type))).tolist() == values
