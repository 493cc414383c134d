"""The pipelines of examples/transformer, forward and backward, against eager PyTorch and `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from benchmarks.races.ml import Entry, against_torch, normal
from benchmarks.races.race import Race
from benchmarks.workloads import TRANSFORMER

ROWS, WIDTH, HEADS, HIDDEN, VOCABULARY = (2, 512), 2048, 16, 2816, 32000
CASES: dict[str, Callable[[torch.dtype], Entry]] = {}


def case(make: Callable[[torch.dtype], Entry]) -> Callable[[torch.dtype], Entry]:
    CASES[make.__name__] = make
    return make


def race(name: str, dtype: str) -> Race:
    path = TRANSFORMER / f"{name.removesuffix('_forward')}.vp"
    return against_torch(path, partial(CASES[name], getattr(torch, dtype)))


@case
def rms_norm(dtype: torch.dtype) -> Entry:
    def peer(x, weight):
        scale = torch.rsqrt(x.float().square().mean(-1) + 1e-6)
        return (x * scale[..., None] * weight).to(dtype), scale

    return Entry({"x": normal(*ROWS, WIDTH, dtype=dtype), "weight": normal(WIDTH, dtype=dtype)}, peer, "y scale")


@case
def rms_norm_backward(dtype: torch.dtype) -> Entry:
    def peer(x, weight, scale, grad_y):
        weighted, normed = grad_y.float() * weight, x * scale[..., None]
        grad_x = (weighted - (weighted * normed).mean(-1, keepdim=True) * normed) * scale[..., None]
        return grad_x.to(dtype), (grad_y * normed).sum((0, 1)).to(dtype)

    inputs = rms_norm(dtype).inputs | {"scale": torch.rand(ROWS) + 0.5, "grad_y": normal(*ROWS, WIDTH, dtype=dtype)}
    return Entry(inputs, peer, "grad_x grad_weight")


def _rotation(dtype: torch.dtype, source: str, result: str, sign: int) -> Entry:
    def peer(x, cosines, sines):
        (first, second), c, s = x.chunk(2, -1), cosines[:, None], sign * sines[:, None]
        return torch.cat((first * c - second * s, second * c + first * s), -1).to(dtype)

    x, angles = normal(*ROWS, HEADS, WIDTH // HEADS, dtype=dtype), 6 * torch.rand(ROWS[1], WIDTH // HEADS // 2)
    return Entry({source: x, "cosines": angles.cos(), "sines": angles.sin()}, peer, result)


@case
def rotary(dtype: torch.dtype) -> Entry:
    return _rotation(dtype, "x", "y", 1)


@case
def rotary_backward(dtype: torch.dtype) -> Entry:
    return _rotation(dtype, "grad_y", "grad_x", -1)


@case
def swiglu(dtype: torch.dtype) -> Entry:
    inputs = {name: normal(*ROWS, HIDDEN, dtype=dtype) for name in ("gate", "up")}
    return Entry(inputs, lambda gate, up: functional.silu(gate) * up, "y")


@case
def swiglu_backward(dtype: torch.dtype) -> Entry:
    def peer(gate, up, grad_y):
        return torch.ops.aten.silu_backward(grad_y * up, gate), functional.silu(gate) * grad_y

    inputs = {name: normal(*ROWS, HIDDEN, dtype=dtype) for name in ("gate", "up", "grad_y")}
    return Entry(inputs, peer, "grad_gate grad_up")


@case
def cross_entropy_forward(dtype: torch.dtype) -> Entry:
    def peer(logits, target):
        log_total = logits.float().logsumexp(-1)
        return log_total - logits.gather(-1, target[..., None])[..., 0], log_total

    inputs = {"logits": normal(2, 64, VOCABULARY, dtype=dtype), "target": torch.randint(VOCABULARY, (2, 64))}
    return Entry(inputs, peer, "loss log_total", 1e-4)


@case
def cross_entropy_backward(dtype: torch.dtype) -> Entry:
    def peer(logits, target, log_total, grad_loss):
        is_target = torch.arange(VOCABULARY) == target[..., None]
        return (((logits - log_total[..., None]).exp() - is_target.float()) * grad_loss[..., None]).to(dtype)

    inputs = cross_entropy_forward(dtype).inputs
    inputs |= {"log_total": inputs["logits"].float().logsumexp(-1), "grad_loss": torch.rand(2, 64)}
    return Entry(inputs, peer, "grad_logits")
