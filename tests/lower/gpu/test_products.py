"""Multiplies are fused with additions only where no bit can change."""

import numpy as np
import pytest

import vecc
from tests.support import assert_agrees, built


@pytest.mark.parametrize(
    ("type", "product", "is_exact"),
    [
        ("f16", "f32(a[i]) * f32(b[i])", True),
        ("f16", "f32(a[i]) * 0.375", True),
        ("u8", "f32(a[i]) * f32(b[i])", True),
        ("f16", "f32(a[i]) * 0.1", False),
        ("f16", "f32(a[i]) * 2.0**120", False),
        ("bf16", "f32(a[i]) * f32(b[i])", False),
        ("u16", "f32(a[i]) * f32(b[i])", False),
    ],
)
def test_only_an_exact_product_is_fused(type, product, is_exact):
    program = f"a: In[{type}, N]\nb: In[{type}, N]\nc: In[f32, N]\nout: Out[f32, N]\nout[i] = {product} + c[i]\n"
    assert ("fma.rn.f32" in built(program).module.assembly) == is_exact
    every = np.arange(2**16, dtype=np.uint16)
    given = {"a": every.view(np.float16), "b": (every * 40503).view(np.float16)} if type == "f16" else None
    assert_agrees(vecc.loads(program), {"N": len(every)}, given=given)
