"""Pipelines as custom ops: calls, gradients, and what PyTorch's own checks and compilers make of them."""

import copy
import io
import pickle
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import vecc

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def op(forward, backward=None, name="f"):
    pipelines = [vecc.loads(f"T = f64 | f32\n{text}".replace("; ", "\n"), f"{name}{suffix}.vp") if text else None
                 for text, suffix in ((forward, ""), (backward, "_backward"))]  # fmt: skip
    return vecc.torch.op(*pipelines)


SCALE = (
    "x: In[T, ..., N]; gain: f64 = 3.0; w: In[T, N]; y: Out[T, ..., N]; peak: Out[T, ...]; "
    "y[..., j] = x[..., j] * w[j] * T(gain); peak[...] = max(x[..., k] for k in range(N))"
)
SCALE_BACKWARD = (
    "grad_y: In[T, ..., N]; w: In[T, N]; x: In[T, ..., N]; gain: f64 = 7.0; grad_w: Out[T, N]; grad_x: Out[T, ..., N]; "
    "grad_x[..., j] = grad_y[..., j] * w[j] * T(gain); grad_w[j] = sum(grad_y[r, j] * x[r, j] for r in ...) * T(gain)"
)
DOUBLE = "x: In[T, N]; y: Out[T, N]; y[i] = 2 * x[i]"
ADD = "x: In[T, N]; total: InOut[T, N]; total[i] += x[i]"
scale = op(SCALE, SCALE_BACKWARD, "scale")
square_ = op(
    "x: InOut[T, N]; total: Out[T]; total[()] = sum(x[k] for k in range(N)); x[i] = x[i] * x[i]",
    "x: In[T, N]; grad_x: InOut[T, N]; grad_total: In[T]; grad_x[i] = 2 * sqrt(x[i]) * grad_x[i] + grad_total[()]",
)
mean = op(
    "x: In[T, ..., N]; y: Out[f64]; y[()] = f64(sum(x[r, k] for r in ... for k in range(N))) / f64(len(...) * N)",
    "grad_y: In[f64]; grad_x: Out[T, ..., M]; grad_x[..., j] = T(grad_y[()] / f64(len(...) * M))",
)


def leaf(*shape):
    return (torch.rand(shape, dtype=torch.float64) + 0.5).requires_grad_()


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


@pytest.fixture(params=["directly", "through the dispatcher"])
def either_way(request):
    with nullcontext() if request.param == "directly" else FlopCounterMode(display=False):
        yield


def test_importing_vecc_imports_no_pytorch():
    code = "import sys, vecc; from vecc import *; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_values_and_gradients(either_way):
    x, w = leaf(2, 3, 5), leaf(5)
    y, peak = scale(x=x, w=w)
    assert torch.equal(y, x * w * 3) and torch.equal(peak, x.amax(-1)) and not peak.requires_grad
    # The backward gets the forward's default, and a gradient whose strides are 0.
    torch.testing.assert_close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad((x * w * 3).sum(), (x, w)))
    assert torch.equal(scale(x, w, np.float32(0.5))[0], x * w * 0.5)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(scale, [(2, 3, 5), (5,)]), (mean, [(2, 3, 5)]), (lambda x: square_(x=x.clone()), [(5,)])],
    ids=["scale", "mean", "in place"],
)
def test_gradcheck(function, shapes, either_way):
    assert torch.autograd.gradcheck(function, [leaf(*shape) for shape in shapes], fast_mode=True)


def test_opcheck():
    torch.library.opcheck(scale, (), {"x": leaf(2, 3, 5), "w": leaf(5), "gain": 0.5})
    torch.library.opcheck(square_, (leaf(5).detach(),))


def test_compiled_once_for_all_sizes():
    def loss(x, w):
        squares, total = square_(x=scale(x=x, w=w, gain=2)[0].flatten().clone())
        return mean(x=squares) + total

    function = compiled(loss)
    for turn, (rows, columns) in enumerate([(3, 5), (6, 5)]):
        x, w = leaf(rows, columns), leaf(columns)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            result = function(x, w)
        expected = (2 * x * w).square().mean() + (2 * x * w).sum()
        torch.testing.assert_close(torch.autograd.grad(result, (x, w)), torch.autograd.grad(expected, (x, w)))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.op, self.w = scale, torch.nn.Parameter(leaf(5))

    def forward(self, x):
        return self.op(x=x, w=self.w)[0]


def test_an_exported_program_is_saved_and_trained():
    model, file = Model(), io.BytesIO()
    torch.export.save(torch.export.export(model, (leaf(3, 5),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]), file)
    x = leaf(6, 5)
    torch.export.load(file).module()(x).sum().backward()
    assert torch.equal(x.grad, (3 * model.w).expand(6, 5))


def test_an_op_is_known_by_what_it_does():
    assert copy.deepcopy(Model()).op is pickle.loads(pickle.dumps(scale)) is op(SCALE, SCALE_BACKWARD, "scale") is scale
    assert op(SCALE, SCALE_BACKWARD.replace("7.0", "8.0"), "scale") is not scale


def test_outputs_may_be_passed(either_way):
    x, w, y = leaf(3, 5), leaf(5), torch.empty(3, 5, dtype=torch.float64)
    assert scale(x=x, w=w, y=y)[0] is y and torch.equal(y, x * w * 3) and y.requires_grad
    with pytest.raises(vecc.Error, match="y must"):
        scale(x=x, w=w, y=y[0])


def test_in_place_without_gradients(either_way):
    x = torch.arange(5.0, dtype=torch.float64)
    version = x._version
    changed, total = square_(x=x)
    assert changed is x and x.tolist() == [0, 1, 4, 9, 16] and total == 10 and x._version > version


def test_fakes_follow_the_declarations():
    text = "é: In[u8, H, W]; k: i32 = 2; not_: Out[T, (H + 1) // k, 2 * W, L]; not_[a, b, c] = 0"
    out = op(text)(é=torch.empty(9, 4, dtype=torch.uint8, device="meta"), L=3, T=torch.float32)
    assert (out.shape, out.dtype, out.device.type) == ((5, 8, 3), torch.float32, "meta")


def test_an_op_without_inputs_and_with_a_wide_scalar():
    ramp = op("seed: u64; out: Out[i64, N]; out[i] = i + i64(seed >> 60)")
    assert ramp(N=3, seed=2**64 - 1).tolist() == [15, 16, 17]
    assert ramp(N=3, seed=0, device="meta").is_meta


def test_padded_outputs_are_made_dense(either_way):
    padded = op("x: In[f32, H, W]; y: Out[f32, H, W]; assume(y.stride(0) % 8 == 0); y[i, j] = x[i, j]")
    assert padded(x=torch.ones(2, 3)).stride() == (3, 1)


def test_facts_hold_for_the_copies_and_gradients_that_the_caller_never_sees():
    double_ = op(
        "x: InOut[f32, H, W]; assume(x.stride(0) == 8); x[i, j] *= 2",
        "grad_x: InOut[f32, H, W]; assume(aligned(grad_x, 16)); grad_x[i, j] *= 2",
    )
    x = torch.ones(2, 8, requires_grad=True)
    y = double_(x=(x * 1)[:, :4])
    assert torch.autograd.grad(y, x, torch.ones(9)[1:].view(2, 4))[0].tolist() == [[2] * 4 + [0] * 4] * 2
    twice = op(DOUBLE, "grad_y: In[T, N]; grad_x: Out[T, N]; assume(aligned(grad_y, 16)); grad_x[i] = 2 * grad_y[i]")
    for gradient in (torch.ones(9)[1:], torch.ones(1).expand(8)):
        assert torch.autograd.grad(twice(x=x[0]), x, gradient)[0].tolist() == [[2] * 8, [0] * 8]


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_a_gradient_with_no_backward_is_an_error(wrap):
    double = op(DOUBLE, name="double")
    y = wrap(lambda x: double(x=x))(leaf(5))
    with pytest.raises(vecc.Error, match="gradient of x is asked for, and double has no backward"):
        y.sum().backward()


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_a_buffer_that_is_changed_in_place_does_not_lose_its_gradient(wrap):
    add = op(f"y: Out[T, N]; {ADD}; y[i] = 2 * x[i]", "grad_y: In[T, N]; grad_x: Out[T, N]; grad_x[i] = 2 * grad_y[i]")
    call = wrap(lambda x, total: add(x=x, total=total * 1))
    with pytest.raises(vecc.Error, match="f_backward has no output grad_total"):
        call(leaf(5), leaf(5))[1].sum().backward()
    x = leaf(5)
    y, total = call(x, leaf(5).detach())
    assert not total.requires_grad and torch.autograd.grad(y.sum(), x)[0].tolist() == [2] * 5


def test_no_gradient_is_lost_in_silence(either_way):
    only_x = op(SCALE, "grad_y: In[T, ..., N]; grad_x: Out[T, ..., N]; grad_x[..., j] = grad_y[..., j]")
    with pytest.raises(vecc.Error, match="f_backward has no output grad_w"):
        only_x(x=leaf(3, 5), w=leaf(5))[0].sum().backward()
    with pytest.raises(vecc.Error, match="gain requires a gradient"):
        scale(x=leaf(3, 5), w=leaf(5), gain=leaf())
    with forward_ad.dual_level(), pytest.raises(vecc.Error, match="x has a tangent"):
        scale(x=forward_ad.make_dual(leaf(3, 5).detach(), leaf(3, 5).detach()), w=leaf(5).detach())
    with forward_ad.dual_level(), pytest.raises(vecc.Error, match="gain has a tangent"):
        scale(x=leaf(3, 5), w=leaf(5), gain=forward_ad.make_dual(leaf().detach(), leaf().detach()))
    x = leaf(3, 5)
    (slope,) = torch.autograd.grad(scale(x=x, w=leaf(5))[0].sum(), x, create_graph=True)
    with pytest.raises(vecc.Error, match="scale cannot be differentiated twice"):
        slope.sum().backward()


def test_a_saved_tensor_must_not_change():
    x = leaf(5) * 1
    y, _ = scale(x=x, w=leaf(5))
    square_(x=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_transforms_of_torch_func():
    x, w = leaf(3, 5).detach(), leaf(5).detach()
    slopes = torch.func.vmap(torch.func.grad(lambda w, x: scale(x=x, w=w)[0].sum()), (None, 0))(w, x)
    assert torch.equal(slopes, 3 * x)


@pytest.mark.parametrize(
    "jacobian",
    [
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f, x: torch.stack([torch.func.vjp(f, x)[1](row)[0] for row in torch.eye(5, dtype=x.dtype)]),
    ],
    ids=["batched gradients", "vjp"],
)
def test_wrappers_that_no_mode_tells_of(jacobian):
    w = leaf(5).detach()
    assert torch.equal(jacobian(lambda x: scale(x=x, w=w)[0], leaf(5).detach()), torch.diag(3 * w))


def test_a_gradient_that_only_stands_for_zeros():
    x = leaf(5)
    scale(x=x, w=leaf(5))[0].sgn().sum().backward()
    assert not x.grad.any()


def test_vmap_in_place():
    x = torch.arange(6.0).view(2, 3)
    assert torch.vmap(square_, 1)(x)[1].tolist() == [3, 5, 7] and x.tolist() == [[0, 1, 4], [9, 16, 25]]
    with pytest.raises(vecc.Error, match="vmap must map over it"):
        torch.vmap(op(ADD), (0, None))(x, torch.ones(3))


def test_autocast_leaves_a_buffer_that_changes_alone():
    add = op("U = bf16 | f32; x: In[U, N]; total: InOut[f32, N]; total[i] += x[i]")
    add.register_autocast("cpu", torch.bfloat16)
    total = torch.ones(1)
    with torch.autocast("cpu"):
        add(x=torch.tensor([257.0]), total=total)
    assert total == 257


def test_the_backward_gets_the_types_and_defaults_of_the_call():
    head = "Q = f8e4m3 | f8e5m2; gain: f32 = (2 if T == f64 else 3) * (1 if Q == f8e4m3 else 5); "
    rounded = op(
        head + "x: In[T, N]; y: Out[T, N]; y[i] = Q(x[i]) * gain",
        "Q = f8e5m2 | f8e4m3; gain: f32; x: In[T, N]; grad_y: In[T, N]; grad_x: Out[T, N]; "
        "grad_x[i] = grad_y[i] * gain if x[i] <= (448 if Q == f8e4m3 else 57344) else 0",
    )
    for dtype, types, slopes in [(torch.float64, {}, [2, 0]), (torch.float32, {"Q": "f8e5m2"}, [15, 15])]:
        x = torch.tensor([1, 1024], dtype=dtype, requires_grad=True)
        assert torch.autograd.grad(rounded(x=x, **types).sum(), x)[0].tolist() == slopes


@pytest.mark.parametrize("kind", [float, torch.tensor])
def test_compiled_once_for_all_scalars(kind):
    function = compiled(lambda x, w, gain: scale(x=x, w=w, gain=gain)[0])
    for turn, gain in enumerate([0.5, 0.25, 6.0]):
        x, w = leaf(3, 5), leaf(5)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            y = function(x, w, kind(gain))
        assert torch.equal(y, x * w * gain) and torch.equal(torch.autograd.grad(y.sum(), x)[0][0], w * gain)


def test_the_backward_gets_a_scalar_as_it_was(either_way):
    x, w, gain = leaf(5), leaf(5), torch.tensor(2.0, dtype=torch.float64)
    y, _ = scale(x=x, w=w, gain=gain)
    gain += 1
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * w)


def test_an_output_that_is_passed_picks_its_type_and_shape():
    ramp, out = op("y: Out[T, ..., N]; y[..., j] = j"), torch.empty(2, 1, 3)
    assert ramp(y=out) is out and out.tolist() == [[[0, 1, 2]]] * 2
    assert ramp(N=3, T=np.float32, **{"...": 2}).shape == (2, 3)


@pytest.mark.parametrize("name", ["rms-norm", "3x3", "é", "a b"])
def test_any_file_name(name):
    assert op(DOUBLE, name=name)(x=torch.ones(1, device="meta")).is_meta


def test_an_argument_named_like_one_of_the_compiler_s():
    add, total = op(ADD.replace("x", "mode")), torch.ones(3)
    compiled(lambda x, total: add(x, total))(torch.ones(3), total)
    assert total.tolist() == [2, 2, 2]


@pytest.mark.parametrize(("backward", "help"), [(lambda gradient: gradient, "register_autograd"), (DOUBLE, "loads")])
def test_what_is_no_pipeline(backward, help):
    with pytest.raises(vecc.Error) as error:
        vecc.torch.op(vecc.loads("x: InOut[f32]; x[()] = 0"), backward)
    assert help in error.value.help


def test_a_backward_in_pytorch():
    double = op(DOUBLE, name="by_hand")
    double.register_autograd(lambda ctx, gradient: 2 * gradient)
    assert torch.autograd.gradcheck(double, leaf(5))


@pytest.mark.parametrize(
    ("backward", "line", "message"),
    [
        ("dy: In[T, N]; grad_x: Out[T, N]; grad_x[i] = dy[i]", 2, "dy is no buffer of f"),
        ("grad_y: In[T, N]; dx: Out[T, N]; dx[i] = grad_y[i]", 3, "dx is not the gradient of an input of f"),
        ("grad_y: In[T, N]; a: f32; grad_x: Out[T, N]; grad_x[i] = a", 3, "a is no scalar of f"),
        ("y: In[T, N]; grad_x: Out[T, N]; grad_x[i] = y[i]", None, "takes the gradient of no output"),
    ],
)
def test_a_backward_that_does_not_match(backward, line, message):
    with pytest.raises(vecc.Error, match=message) as error:
        op(DOUBLE, backward)
    assert (error.value.span and error.value.span.line) == line and error.value.help


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "needs the input x"),
        ({"x": np.ones(5)}, "x must be a torch.Tensor, not ndarray"),
        ({"gian": 2}, "did you mean gain"),
        ({"gain": "2"}, "gain must be a number"),
        ({"T": "half"}, "T can be f64 or f32, but not 'half'"),
        ({"w": torch.ones(5, dtype=torch.float64, device="meta")}, "w is on the meta device, but x is on cpu"),
        ({"device": "cpu"}, r"pipeline.on\(device"),
        ({"w": torch.ones(4, dtype=torch.float64)}, "w"),
    ],
)
def test_bad_arguments(change, message, either_way):
    with pytest.raises(vecc.Error, match=message):
        scale(**{"x": leaf(3, 5), "w": leaf(5), **change})
