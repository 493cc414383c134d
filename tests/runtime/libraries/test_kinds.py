import array

import numpy as np
import pytest

import vecc

DOUBLE = "T = f32\nsrc: In[T, N]\nout: Out[T, N]\nout[x] = src[x] + src[x]"


@pytest.fixture(scope="module")
def double():
    return vecc.loads(DOUBLE, device="cpu")


@pytest.fixture(scope="module")
def double_bf16():
    return vecc.loads(DOUBLE, define={"T": "bf16"}, device="reference")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


class OnlyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __array_namespace__(self):
        return Namespace


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


class Namespace:
    @staticmethod
    def from_dlpack(exported):
        return OnlyDLPack(exported)


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack])
def test_dlpack_arrays_are_used_in_place_and_come_back_as_their_own_kind(double, wrap):
    src, out = np.arange(9, dtype=np.float32)[::-2], np.zeros(10, np.float32)
    double(src=wrap(src), out=wrap(out[::2]))
    assert out.tolist() == [16, 0, 12, 0, 8, 0, 4, 0, 0, 0]
    assert np.from_dlpack(double(src=wrap(src)).inner).tolist() == [16, 12, 8, 4, 0]


def test_a_library_that_narrows_an_output_is_caught():
    class Narrowing:
        def __array_namespace__(self):
            return self

        def from_dlpack(self, exported):
            return np.from_dlpack(exported).astype(np.int32)

        __dlpack__, __dlpack_device__ = (source := np.ones(1, np.int32)).__dlpack__, source.__dlpack_device__

    widen = vecc.loads("src: In[i32, N]\nout: Out[i64, N]\nout[x] = i64(src[x]) << 40", device="reference")
    with pytest.raises(vecc.Error, match="turns i64 into int32"):
        widen(src=Narrowing())


def test_dlpack_s_read_only_flag_is_obeyed(double):
    with pytest.raises(vecc.Error, match="read-only"):
        double(src=np.ones(2, np.float32), out=OnlyDLPack(np.frombuffer(bytes(8), np.float32)))


def test_the_buffer_protocol(double):
    out = array.array("f", [0, 0])
    assert double(src=array.array("f", [1, 2]), out=out) is out
    assert out.tolist() == [2, 4]


def test_bf16_in_numpy_keeps_the_form_it_came_in(double_bf16):
    assert double_bf16(src=np.array([0x3F80], np.uint16)).tolist() == [0x4000]
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    out = double_bf16(src=np.array([1.5], bfloat16))
    assert (out.dtype, float(out[0])) == (bfloat16, 3)


def test_torch_tensors(double, torch):
    src = torch.arange(12.0)[1::3]
    out = double(src=src)
    assert isinstance(out, torch.Tensor) and torch.equal(out, src * 2) and out.data_ptr() % 256 == 0
    assert double(src=src, out=out) is out
    assert double(src=src[:0]).shape == (0,)
    with torch.inference_mode():
        assert double(src=src, out=torch.empty(4)).tolist() == out.tolist()


def test_torch_bf16_directly_and_through_dlpack(double_bf16, torch):
    src = torch.tensor([1.5, -3], dtype=torch.bfloat16)
    assert torch.equal(double_bf16(src=src), src * 2)
    assert torch.equal(torch.from_dlpack(double_bf16(src=OnlyDLPack(src)).inner), src * 2)


@pytest.mark.parametrize(("type", "name"), [("f8e4m3", "float8_e4m3fn"), ("f8e5m2", "float8_e5m2")])
def test_torch_fp8_directly_and_through_dlpack(type, name, torch):
    negate = vecc.loads(f"src: In[{type}, N]\nout: Out[{type}, N]\nout[i] = -src[i]", device="reference")
    src = torch.tensor([1.5, -3]).to(getattr(torch, name))
    for out in (negate(src=src), torch.from_dlpack(negate(src=OnlyDLPack(src)).inner)):
        assert (out.dtype, out.tolist()) == (src.dtype, [-1.5, 3])


def test_torch_s_dtypes_and_devices_serve_as_options(torch):
    fill = vecc.loads("T = f32\nout: Out[T, 2]\nout[x] = 3", define={"T": torch.int16}, device=torch.device("cpu"))
    assert fill().dtype == np.int16


def test_a_masked_scalar_is_refused():
    fill = vecc.loads("value: f32\nout: Out[f32, 2]\nout[x] = value", device="reference")
    with pytest.raises(vecc.Error, match="passed as value: it has a mask"):
        fill(value=np.ma.masked)


def test_jax_s_tracers_are_refused_and_a_callback_works(double):
    jax = pytest.importorskip("jax")
    src = jax.numpy.ones((2, 3))
    for transform in (jax.jit, jax.grad, jax.vmap):
        with pytest.raises(vecc.Error, match="it is a tracer"):
            transform(lambda x: double(src=x).sum())(src)
    assert jax.jit(lambda x: jax.pure_callback(lambda y: double(src=y), x, x))(src[0]).tolist() == [2, 2, 2]
