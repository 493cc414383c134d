"""A call is refused where PyTorch would have had to see it, and is right everywhere else."""

import copy
import pickle
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import vecc

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

SCALE = vecc.loads("src: In[f32, N]\ngain: f32 = 2.0\nout: Out[f32, N]\nout[x] = src[x] * gain", device="cpu")
TWICE = vecc.loads("a: InOut[f32, N]\na[x] *= 2", device="cpu")
USES = {
    "In": lambda x: SCALE(src=x),
    "Out": lambda x: SCALE(src=np.ones(4, np.float32), out=x),
    "InOut": lambda x: TWICE(a=x),
    "scalar": lambda x: torch.as_tensor(SCALE(src=np.ones(4, np.float32), gain=x[0])),
}
double = USES["In"]


@pytest.fixture(params=USES)
def use(request):
    """A call with a tensor in one role, whose layout the pipeline already remembers."""
    for _ in range(2):
        USES[request.param](torch.ones(4))
    return USES[request.param]


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_gradient_is_refused_before_anything_is_written(use):
    x = torch.ones(4, requires_grad=True) * 3
    with pytest.raises(vecc.Error, match="requires a gradient") as refusal:
        use(x)
    assert "torch.no_grad()" in refusal.value.help and x.tolist() == [3] * 4


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad])
def test_a_tangent_is_refused(use, mode):
    with forward_ad.dual_level(), mode():
        assert use(torch.ones(4)).shape == (4,)
        with pytest.raises(vecc.Error, match="has a tangent"):
            use(forward_ad.make_dual(torch.ones(4), torch.ones(4)))


def under_fake_mode(f, x):
    with FakeTensorMode(allow_non_fake_inputs=True):
        f(x)


TRACERS = {
    "vmap": lambda f, x: torch.vmap(f)(x[None]),
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "make_fx fake": lambda f, x: make_fx(f, tracing_mode="fake")(x),
    "make_fx symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "symbolic_trace": lambda f, x: torch.fx.symbolic_trace(f),
    "jit.trace": lambda f, x: torch.jit.trace(f, x),
    "export": lambda f, x: torch.export.export(Calls(f), (x,)),
    "FakeTensorMode": under_fake_mode,
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_tracing_is_refused(use, tracer):
    with pytest.raises(vecc.Error) as refusal:
        TRACERS[tracer](use, torch.ones(4))
    assert "vecc.torch.op" in refusal.value.help


def resized(view, size_bytes):
    view.untyped_storage().resize_(size_bytes)
    return view


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *arguments, **options):
        raise NotImplementedError


ODD_TENSORS = {
    "freed": (lambda: resized(torch.ones(4), 0), "freed"),
    "view of freed": (lambda: resized(torch.ones(8)[4:], 0), "freed"),
    "one byte short": (lambda: resized(torch.ones(8)[1::2], 31), "too small"),
    "fake": (lambda: FakeTensorMode().from_tensor(torch.ones(4)), "has no values"),
    "functional": (lambda: torch._to_functional_tensor(torch.ones(8)[4:]), "storage is missing"),
    "meta": (lambda: torch.ones(8, device="meta")[4:], "on meta"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(4)]), "nested"),
    "jagged": (lambda: torch.nested.nested_tensor([torch.ones(4)], layout=torch.jagged), "__torch_dispatch__"),
    "wrapper": (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (4,)), "__torch_dispatch__"),
    "sparse": (lambda: torch.ones(4).to_sparse(), "sparse_coo"),
    "compressed": (lambda: torch.ones(4, 4).to_sparse_csr(), "sparse_csr"),
    "mkldnn": (lambda: torch.ones(4).to_mkldnn(), "mkldnn"),
    "quantized": (lambda: torch.quantize_per_tensor(torch.ones(4), 1.0, 0, torch.qint8), "qint8"),
    "conjugate": (lambda: torch.ones(4, dtype=torch.complex64).conj(), "complex64"),
    "negative": (lambda: torch._neg_view(torch.ones(4)), "negation"),
    "zeros": (lambda: torch._efficientzerotensor(8)[4:], "stands for zeros"),
    "lazy": (lambda: torch.nn.UninitializedBuffer(), "uninitialized"),
}


@pytest.mark.parametrize("name", ODD_TENSORS)
def test_tensors_without_plain_memory_are_refused(name):
    make, words = ODD_TENSORS[name]
    for _ in range(2):
        double(torch.ones(4)), double(torch.ones(8)[1::2])
    with pytest.raises(vecc.Error, match=words):
        double(make())
    with pytest.raises(vecc.Error):
        SCALE(src=torch.ones(4), gain=make())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_parameter_serves_where_no_gradient_is_taken(use, mode):
    parameter = torch.nn.Parameter(torch.ones(4))
    with mode():
        assert use(parameter).tolist() == use(torch.ones(4)).tolist()


@pytest.mark.parametrize("mode", [lambda: FlopCounterMode(display=False), lambda: torch.device("meta")])
def test_modes_that_record_no_graph_are_let_through(mode):
    x = torch.ones(4).as_subclass(type("Tagged", (torch.Tensor,), {}))
    with mode():
        assert double(x).tolist() == [2] * 4


def test_autograd_notices_that_a_saved_tensor_was_overwritten():
    result = torch.ones(2, requires_grad=True).exp()
    TWICE(a=result.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


class Double(torch.autograd.Function):
    forward = staticmethod(double)
    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward = jvp = staticmethod(lambda ctx, x: Double.apply(x))
    vmap = staticmethod(lambda info, axes, x: (Double.apply(x.flatten()).view(x.shape), axes[0]))


def test_an_autograd_function_gives_every_derivative():
    x = torch.arange(4.0, requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.tolist() == [2] * 4
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert torch.equal(jacobian(Double.apply)(x), 2 * torch.eye(4))
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(Double.apply(forward_ad.make_dual(x, x.grad))).tangent.tolist() == [4] * 4


def test_a_custom_op_can_be_traced():
    op = torch.library.custom_op("vecc_tests::double", double, mutates_args=(), schema="(Tensor x) -> Tensor")
    op.register_fake(lambda x: x.new_empty(x.shape))
    op.register_autograd(lambda ctx, gradient: op(gradient))
    x = torch.arange(4.0)
    torch.library.opcheck(op, (x.clone().requires_grad_(),))
    for name in ("make_fx", "make_fx before dispatch", "jit.trace"):
        assert TRACERS[name](lambda x: op(x), torch.ones(4))(x).tolist() == [0, 2, 4, 6]


def test_an_operator_s_kernel_runs_below_autograd():
    library = torch.library.Library("vecc_tests", "FRAGMENT")
    library.define("kernel(Tensor x) -> Tensor")
    library.impl("kernel", double, "CPU")
    x = torch.ones(4, requires_grad=True)
    with torch._C._AutoDispatchBelowAutograd():  # As an operator's own Autograd kernel does.
        assert torch.ops.vecc_tests.kernel(x).tolist() == [2] * 4


def test_torch_compile_breaks_its_graph_at_a_call():
    @torch.compile(backend="aot_eager")
    def mixed(x):
        y = x + 1
        before = y * 1
        TWICE(a=y)
        return before + double(y)

    for x in (torch.ones(4), torch.arange(4.0), torch.arange(7.0)):
        assert torch.equal(mixed(x), 5 * (x + 1))
    with pytest.raises(vecc.Error, match="requires a gradient"):
        mixed(torch.ones(4, requires_grad=True))


@pytest.mark.parametrize(
    ("facts", "remainder"),
    [
        ([], 0),
        (["out.stride(0) % 16 == 0", "owns_padding(out)"], 0),
        (["out.stride(1) == 3"], 0),
        (["out.address % 16 == 4"], 4),
    ],
)
def test_an_output_starts_where_its_storage_does(facts, remainder):
    program = "src: In[f32, H, W]\nout: Out[f32, H, W]\nout[y, x] = src[y, x]"
    identity = vecc.loads(program, assume=facts, device="reference")
    for src in (torch.rand(3, width) for width in range(1, 20)):
        out = identity(src=src)
        assert (out.storage_offset(), out.data_ptr() % 256) == (0, remainder)
        for same in (copy.deepcopy(out), pickle.loads(pickle.dumps(out)), out.share_memory_()):
            assert torch.equal(same, src)


def test_a_call_on_numpy_arrays_imports_no_other_library():
    call = "import sys, vecc; vecc.loads('out: Out[u8, 1]\\nout[x] = 1')(device='reference'); print(*sys.modules)"
    assert not {"torch", "jax"} & set(subprocess.check_output([sys.executable, "-c", call], text=True).split())
