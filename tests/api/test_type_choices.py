"""`T = f16 | bf16 | f32`, and the signature that tells a framework of it."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest

import vecc
from vecc.api.compiled import CachedPipeline
from vecc.ir.types import BF16, F16, F32, F64, I32

SCALE = """
T = f16 | bf16 | f32
Result = f32 | f64
Alias = T
a: In[T, ..., N]
gain: T = 0.1
b: In[Alias, N]
out: Out[Result, ..., (N + 1) // 2]
same: Out[T, N - 2, K]

def bonus():
    if T == f16:
        return 100
    return 0

out[..., j] = Result(a[..., 2 * j] * gain) + bonus()
same[j, k] = b[j]
"""


@pytest.fixture(scope="module")
def scale():
    return vecc.loads(SCALE, device="reference")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_the_arguments_choose(scale, dtype, device):
    a = np.arange(8).reshape(2, 4).astype(dtype)
    out, same = scale(a=a, b=a[1], K=1, device=device)
    wanted = (a[:, ::2] * dtype(0.1)).astype(np.float32) + 100 * (dtype is np.float16)
    np.testing.assert_array_equal(out, wanted, strict=True)
    assert same.dtype == dtype and same.tolist() == [[4], [5]]


def test_a_name_that_only_outputs_use(scale):
    given = {"a": np.ones(4, np.float32), "b": np.ones(4, np.float32), "K": 1}
    assert scale(**given)[0].dtype == np.float32
    for way in ({"Result": np.float64}, {"Result": "f64"}, {"out": np.zeros(2)}):
        assert scale(**given, **way)[0].dtype == np.float64
    assert vecc.loads(SCALE, define={"Result": np.float64}, device="reference")(**given)[0].dtype == np.float64


@pytest.mark.parametrize(
    "choice",
    ["U = T | f64", "Wide = f16 if T == f16 else f32\nU = Wide | f16 | f32", "U = f32 | f16",
     "if T == f16:\n    U = f16 | f32\nelse:\n    U = f32 | f16"],
)  # fmt: skip
def test_one_choice_does_not_change_what_picks_another(choice):
    text = f"T = f32 | f16\n{choice}\nx: In[T, N]\nout: Out[U, N]\nout[i] = U(x[i])"
    convert = vecc.loads(text, device="reference")
    for given, wanted in product((np.float32, np.float16), repeat=2):
        x = np.ones(2, given)
        assert convert(x=x, U=wanted).dtype == convert(x=x, out=np.empty(2, wanted)).dtype == wanted
    assert convert(x=np.ones(2, np.float16)).dtype == (np.float32 if choice == "U = f32 | f16" else np.float16)


@pytest.mark.parametrize("store", ["out[i] = f32(1)", "out[i] = 0; out[i] = f32(1)", "out[i] = 0; out[i] += f32(1)"])
def test_the_cast_that_is_advised_holds_for_every_type(store):
    with pytest.raises(vecc.Error) as caught:
        vecc.loads(f"T = f16 | f32\nout: Out[T, N]\n{store}")
    assert caught.value.help == "cast it with `T(...)`"


def test_only_the_types_that_are_called_are_read(monkeypatch):
    made, original = [], CachedPipeline.__init__
    monkeypatch.setattr(CachedPipeline, "__init__", lambda *given: made.append(given[2].define) or original(*given))
    halve = vecc.loads("T = i32 | i64 | f32\nx: InOut[T, N]\nx[i] >>= 1", device="reference")
    for _ in range(2):
        assert halve(x=np.array([4], np.int64)) == 2
    assert made == [(), (("T", "i64"),)]
    with pytest.raises(vecc.Error, match=r"3:1: .*\(with T = f32\)"):
        halve(x=np.ones(1, np.float32))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"a": np.ones(4)}, "T can be f16, bf16 or f32, but a holds f64 (float64)"),
        ({"a": np.ones(4, np.float16)}, "b is declared as T and holds f32 (float32), but a holds f16 (float16)"),
        ({"T": np.float16}, "a is declared as T and holds f32 (float32), but T was passed as f16"),
        ({"Result": np.int8}, "Result can be f32 or f64, but not i8"),
        ({"Result": [1]}, "Result can be f32 or f64, but not [1]"),
    ],
)
def test_errors_of_a_call(scale, changed, message):
    with pytest.raises(vecc.Error) as caught:
        scale(**{"a": np.ones(4, np.float32), "b": np.ones(4, np.float32), "K": 1} | changed)
    assert caught.value.message == message


@pytest.mark.parametrize(
    ("text", "define", "message"),
    [
        (SCALE, {"T": "f64"}, "`T` can be f16, bf16 or f32, but not f64"),
        (SCALE, {"T": 3}, "expected an element type"),
        ("x: In[f16 | f32, N]", {}, "a choice of types needs a name"),
        ("T = f16 | 3 | f32", {}, "expected an element type"),
        ("T = f16\nT = f16 | f32", {}, "`T` is already defined"),
    ],
)
def test_errors_of_a_program(text, define, message):
    with pytest.raises(vecc.Error, match=message):
        vecc.loads(text, define=define)


def test_every_type_has_the_same_arguments():
    pipeline = vecc.loads("T = f16 | f32\nx: InOut[T, N]\nif T == f32:\n    y: In[T, N]")
    with pytest.raises(vecc.Error, match="not the same for every type"):
        pipeline(x=np.ones(1, np.float32))


def test_the_signature_lists_the_declarations(scale):
    listed = [
        (p.name, p.kind, p.type_name, p.has_leading_axes, p.dimensions)
        for p in scale.signature.parameters
        if not p.is_solved
    ]
    assert listed == [
        ("a", "In", "T", True, ("N",)),
        ("gain", "scalar", "T", False, ()),
        ("b", "In", "T", False, ("N",)),
        ("out", "Out", "Result", True, ("(N + 1) // 2",)),
        ("same", "Out", "T", False, ("N - 2", "K")),
        ("K", "size", None, False, ()),
    ]
    assert scale.signature.parameters[0].choices == (F16, BF16, F32)


class Symbol(str):
    """Has arithmetic, but no value to branch on."""

    __add__ = __radd__ = lambda a, b: Symbol(f"({a} + {b})")
    __mul__ = __rmul__ = lambda a, b: Symbol(f"({a} * {b})")
    __sub__, __floordiv__ = (lambda a, b, op=op: Symbol(f"({a} {op} {b})") for op in ("-", "//"))
    __bool__ = __int__ = __lt__ = __gt__ = None


def test_the_signature_gives_the_outputs(scale):
    arrays = {"a": ((2, 3, 1), np.dtype("f4")), "b": ((1,), F32)}
    assert scale.signature.outputs(arrays, {"K": 5, "Result": "f64"}) == {
        "out": ((2, 3, 1), F64),
        "same": ((0, 5), F32),
    }
    arrays = {"a": ((Symbol("B"), Symbol("n")), BF16), "b": ((Symbol("n"),), BF16)}
    found = scale.signature.outputs(arrays, {"K": 5}, maximum=lambda a, b: Symbol(f"max({a}, {b})"))
    assert found == {"out": (("B", "max(((n + 1) // 2), 0)"), F32), "same": (("max((n - 2), 0)", 5), BF16)}
    with pytest.raises(vecc.Error, match="gives the size K"):
        scale.signature.outputs(arrays)
    flat = vecc.loads("x: In[f32, ...]\nn: i32 = 2\nout: Out[i32, n * len(...)]\nout[i] = i").signature
    assert flat.outputs({"x": ((2, 3), F32)}) == {"out": ((12,), I32)}
