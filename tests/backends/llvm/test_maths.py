import math

import numpy as np
import pytest

from tests.backends.llvm.harness import compile_for, map_arrays, mapping, op
from vecc.ir.errors import Error
from vecc.ir.expr import MATH_FUNCTIONS, Op
from vecc.ir.types import F32, F64

NUMPY = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: np.array([math.erf(v) for v in x.tolist()]),
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "pow": np.power,
}
SPECIAL = [0.0, 1e-45, 1e-38, 0.5, 1.0, 2.0, 3.0, 88.72, 103.9, 149.5, 2.0**24 + 2, 3e38, math.inf, math.nan]
SPECIAL_IN_F64 = [5e-324, 1e-310, 1e-160, 45.553093477052, 321307.9594422229, 709.9, 744.0, 1e160, 1.7e308]
NEAREST_TO_A_QUARTER_TURN = 16367173 * 2.0**72


def samples(count, dtype):
    """Two operands: every pair of special values, then any bits at all, then ordinary sizes."""
    special = [*SPECIAL, NEAREST_TO_A_QUARTER_TURN, math.pi, 252.898208]
    special = np.array(special + SPECIAL_IN_F64 * (dtype.itemsize == 8))
    pairs = np.meshgrid(*[np.concatenate([special, -special])] * 2)
    random = np.random.default_rng(0)
    parts = [
        [pair.ravel() for pair in pairs],
        random.integers(0, 256, (2, count * dtype.itemsize), np.uint8).view(dtype),
        random.normal(size=(2, count)) * 2.0 ** random.integers(-3, 7, (2, count)),
    ]
    with np.errstate(invalid="ignore"):
        return np.concatenate(parts, axis=1).astype(dtype)


def all_functions(type):
    return lambda *args: [op(Op.MATH, type, *args[:arity], attr=name) for name, arity in MATH_FUNCTIONS.items()]


def worst_errors(target, type, lanes, count):
    """In ulp, for each function. A wrong NaN, infinity or sign of zero counts as infinite."""
    dtype = np.dtype(f"f{type.bytes}")
    operands = samples(count, dtype)
    results = map_arrays(target, (type, type), all_functions(type), operands, lanes)
    errors = {}
    with np.errstate(all="ignore"):
        for (name, arity), (bits, _) in zip(MATH_FUNCTIONS.items(), results, strict=True):
            got = bits.view(dtype)
            exact = (NUMPY.get(name) or getattr(np, name))(*operands[:arity].astype(np.longdouble))
            want = exact.astype(dtype)
            error = np.nan_to_num(abs(got - exact) / np.spacing(abs(want)), nan=np.inf, posinf=np.inf)
            error[(got == want) | (np.isnan(got) & np.isnan(want))] = 0
            error[(np.signbit(got) != np.signbit(want)) & ~np.isnan(want)] = np.inf
            errors[name] = float(error.max()), operands[:arity, error.argmax()].tolist()
    return errors


@pytest.mark.parametrize(
    ("target", "type", "lanes"),
    [("cpu", F32, 1), ("cpu", F32, 8), ("cpu", F64, 2), ("cpu", F64, 8), ("cuda", F32, 1), ("cuda", F64, 1)],
)
def test_functions_are_within_4_ulp(target, type, lanes):
    errors = worst_errors(target, type, lanes, 5000)
    assert {name: error for name, error in errors.items() if error[0] > 4} == {}


def test_sines_of_f64_hold_their_bound_beside_each_quarter_turn():
    x = (np.arange(1, 2**20, 7) * (np.arctan(np.longdouble(1)) * 2)).astype(np.float64)
    results = map_arrays("cpu", (F64,), lambda x: [op(Op.MATH, F64, x, attr=name) for name in ("sin", "cos")], [x], 4)
    for (bits, _), function in zip(results, (np.sin, np.cos), strict=True):
        exact = function(x.astype(np.longdouble))
        assert (abs(bits.view(np.float64) - exact) / np.spacing(abs(exact).astype(np.float64))).max() < 4


def test_f32_functions_on_the_cpu_call_no_library():
    module = compile_for("cpu", mapping((F32, F32), all_functions(F32), 8)[0])
    assert all("@llvm." in line for line in module.llvm_ir.splitlines() if line.startswith("declare"))


def test_amdgcn_has_the_f32_functions_and_names_an_f64_one_that_it_lacks():
    assert "v_fma" in compile_for("amdgcn", mapping((F32, F32), all_functions(F32))[0]).assembly
    with pytest.raises(Error, match=r"amdgcn has no sin for f64"):
        compile_for("amdgcn", mapping((F64, F64), all_functions(F64))[0])


def exp_and_sigmoid(x):
    return [op(Op.MATH, F32, x, attr=name) for name in ("exp", "sigmoid")]


def test_exp_and_sigmoid_hold_their_bounds_from_the_subnormals_to_the_greatest_float():
    x = np.linspace(-105, 88.7228, 2**20).astype(np.float32)
    results = map_arrays("cpu", (F32,), exp_and_sigmoid, [x], 8)
    exp = np.exp(x.astype(np.float64))
    for (bits, _), exact, bound in zip(results, (exp, exp / (1 + exp)), (2, 3.5), strict=True):
        assert (abs(bits.view(np.float32) - exact) / np.spacing(exact.astype(np.float32))).max() < bound


def worst_error_of_large_powers(count):
    """Where the exponent magnifies the logarithm's error most: the result is near the ends of the range."""
    random = np.random.default_rng(1)
    x = np.exp(random.uniform(-1, 1, count) * 2.0 ** random.integers(-30, 6, count))
    y = random.uniform(-700, 700, count) / np.log(x)
    ((bits, _),) = map_arrays("cpu", (F64, F64), lambda *args: [op(Op.MATH, F64, *args, attr="pow")], [x, y], 8)
    exact = x.astype(np.longdouble) ** y.astype(np.longdouble)
    return (abs(bits.view(np.float64) - exact) / np.spacing(exact.astype(np.float64))).max()


def test_a_power_of_f64_holds_its_bound_where_it_is_huge_or_tiny():
    assert worst_error_of_large_powers(100_000) < 4
