"""The programs of testdata/workloads/ml, softmax and layer norm, against eager PyTorch and `torch.compile`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.races.race import PIPELINES, Call, Race
from benchmarks.workloads import WORKLOADS, WrongResult

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
M = N = 2048
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Entry:
    inputs: dict[str, Tensor]
    peer: Callable[..., Tensor | tuple[Tensor, ...]]
    """Takes the inputs in order, and returns the outputs in order."""
    outputs: str = "out"
    """Their names. One that is also an input is changed in place."""
    tolerance: float = 0.02
    """Relative to each value and to the output's root mean square."""
    scalars: tuple[tuple[str, int], ...] = ()
    compare: Callable[[Tensor], Tensor] = lambda values: values
    """What should agree, of each output."""


CASES: dict[str, Callable[[], Entry]] = {}


def case(make: Callable[[], Entry]) -> Callable[[], Entry]:
    CASES[make.__name__] = make
    return make


def _keep_freed_memory() -> None:
    """PyTorch allocates its outputs, and would otherwise pay for fresh pages in each call while vecc does not."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def race(name: str) -> Race:
    return against_torch(WORKLOADS[name].path if name in WORKLOADS else PIPELINES / "ml" / f"{name}.vp", CASES[name])


def against_torch(path: Path, make: Callable[[], Entry]) -> Race:
    _keep_freed_memory()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    name, entry = path.stem, make()
    theirs = [tensor.clone() for tensor in entry.inputs.values()]
    results = entry.peer(*theirs)
    expected = dict(zip(entry.outputs.split(), results if isinstance(results, tuple) else [results], strict=True))
    arguments = {output: torch.zeros(like.shape, dtype=like.dtype) for output, like in expected.items()} | entry.inputs

    def check(call: Call) -> None:
        call()
        for output, values in expected.items():
            actual, wanted = (entry.compare(each).double() for each in (arguments[output], values))
            scale = float(wanted.square().mean().sqrt())
            if not torch.allclose(actual, wanted, entry.tolerance, entry.tolerance * scale):
                raise WrongResult(f"{name}: {output} differs from PyTorch's, by up to {(actual - wanted).abs().max()}")

    def peers() -> dict[str, Call]:
        torch.compiler.reset()
        compiled = partial(torch.compile(entry.peer, dynamic=False), *theirs)
        compiled()
        return {"eager": partial(entry.peer, *theirs), "torch.compile": compiled}

    return Race(path, arguments | dict(entry.scalars), peers, check)


def normal(*shape: int, dtype: torch.dtype = BF16) -> Tensor:
    return torch.randn(shape).to(dtype)


@case
def softmax() -> Entry:
    return Entry({"src": normal(M, N)}, lambda src: src.softmax(1))


@case
def layer_norm() -> Entry:
    inputs = {"src": normal(M, N, dtype=F16), "gamma": normal(N, dtype=F16), "beta": normal(N, dtype=F16)}
    return Entry(inputs, lambda src, gamma, beta: functional.layer_norm(src, gamma.shape, gamma, beta))


@case
def add_rms_norm() -> Entry:
    def peer(x, r, w):
        s = x + r
        rstd = torch.rsqrt(s.float().square().mean(1) + 1e-6)
        return s, rstd, (s * rstd[:, None]).to(BF16) * w

    return Entry({"x": normal(M, N), "r": normal(M, N), "w": normal(N)}, peer, "s rstd y")


@case
def add_rms_norm_backward() -> Entry:
    def peer(dy, ds, s, w, rstd):
        m, scale = dy.float() * w, rstd[:, None]
        dx = scale * m - scale**3 / N * (m * s).sum(1, keepdim=True) * s + ds
        return dx.to(BF16), (dy.float() * s * scale).sum(0).to(BF16)

    inputs = {"dy": normal(M, N), "ds": normal(M, N), "s": normal(M, N), "w": normal(N), "rstd": torch.rand(M) + 0.5}
    return Entry(inputs, peer, "dx dw")


@case
def causal_conv1d() -> Entry:
    def peer(x, w, bias):
        return functional.silu(functional.conv1d(x, w[:, None], bias, padding=3, groups=len(w))[..., :N])

    return Entry({"x": normal(2, M // 2, N), "w": normal(M // 2, 4), "bias": normal(M // 2)}, peer)


@case
def concatenate() -> Entry:
    inputs = {"a": normal(M, N, dtype=F16), "b": normal(M, N // 4, dtype=F16)}
    return Entry(inputs, lambda a, b: torch.cat((a, b), 1), "o", 0)


@case
def cross_entropy() -> Entry:
    def peer(logits, target):
        logs = logits.float().log_softmax(1)
        is_target = torch.arange(logits.shape[1]) == target[:, None]
        return functional.nll_loss(logs, target, reduction="none"), logits.copy_(logs.exp() - is_target.float())

    return Entry({"logits": normal(32, 128256), "target": torch.randint(128256, (32,))}, peer, "loss logits")


@case
def cumsum() -> Entry:
    return Entry({"x": normal(M, N, dtype=F32)}, lambda x: x.cumsum(1), tolerance=1e-4)


@case
def dropout() -> Entry:
    """The generators differ, so only the means are compared."""
    inputs = {"x": (torch.rand(M * N) + 1).to(BF16)}
    peer = partial(functional.dropout, p=0.1)
    return Entry(inputs, peer, tolerance=0.005, scalars=(("seed", 1),), compare=lambda values: values.float().mean())


@case
def embedding_backward() -> Entry:
    def peer(dy, idx):
        return torch.zeros(4096, dy.shape[1]).index_add_(0, idx, dy.float())

    return Entry({"dy": normal(4096, 1024), "idx": torch.randint(4096, (4096,))}, peer, "dw", 1e-5)


@case
def group_norm() -> Entry:
    def peer(x, w, bias):
        channels_last = x.unflatten(1, (64, 64)).permute(0, 3, 1, 2)
        return functional.group_norm(channels_last, 32, w, bias).permute(0, 2, 3, 1).flatten(1, 2)

    inputs = {"x": normal(2, 4096, 320, dtype=F16), "w": normal(320, dtype=F16), "bias": normal(320, dtype=F16)}
    return Entry(inputs, peer)


@case
def logsumexp_online() -> Entry:
    return Entry({"logits": normal(M, N)}, lambda logits: logits.float().logsumexp(1), "lse", 1e-4)


@case
def paged_cache_write() -> Entry:
    def peer(key, val, slot, kc, vc):
        kc.flatten(0, 1).index_copy_(0, slot, key)
        vc.flatten(0, 1).index_copy_(0, slot, val)
        return kc, vc

    tokens = {"key": normal(M, 8, 128), "val": normal(M, 8, 128), "slot": torch.randperm(4096)[:M].clone()}
    return Entry(tokens | {"kc": normal(256, 16, 8, 128), "vc": normal(256, 16, 8, 128)}, peer, "kc vc", 0)


@case
def quantize_fp8_groups() -> Entry:
    def peer(x):
        groups = x.float().unflatten(1, (-1, 128))
        scale = groups.abs().amax(2).clamp(min=1e-10) / 448
        return scale, (groups / scale[..., None]).to(torch.float8_e4m3fn).view(torch.uint8).flatten(1)

    return Entry({"x": normal(M, N)}, peer, "scale q", 0.01)


@case
def rotary_in_place() -> Entry:
    def peer(q, k, cs, sn):
        cos, sin = cs[:, None], sn[:, None]
        for each in (q, k):
            low, high = each.chunk(2, -1)
            each.copy_(torch.cat((low * cos - high * sin, high * cos + low * sin), -1))
        return q, k

    angles = 6 * torch.rand(512, 64)
    inputs = {"q": normal(2, 512, 32, 128), "k": normal(2, 512, 8, 128), "cs": angles.cos(), "sn": angles.sin()}
    return Entry(inputs, peer, "q k")


@case
def running_max() -> Entry:
    return Entry({"a": torch.randint(2**40, (65536,))}, lambda a: tuple(a.cummax(0)), "top at", 0)


@case
def silu_mul() -> Entry:
    return Entry({"x": normal(M, 2 * N)}, lambda x: functional.silu(x[:, :N]) * x[:, N:])


@case
def top_k_softmax() -> Entry:
    def peer(logits):
        ids = logits.topk(8).indices
        return ids.int(), logits.softmax(1).gather(1, ids)

    return Entry({"logits": normal(4096, 128, dtype=F32)}, peer, "ids wts", 1e-4)
