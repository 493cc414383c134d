"""Four layers of a transformer, once as vecc ops and once in plain PyTorch."""

from pathlib import Path

import torch
import torch.nn.functional as F

import vecc


def op(name):
    folder = Path(__file__).parent
    return vecc.torch.op(vecc.load(folder / f"{name}.vp"), vecc.load(folder / f"{name}_backward.vp"))


rms_norm, rotary, swiglu, cross_entropy = map(op, ("rms_norm", "rotary", "swiglu", "cross_entropy"))


class WithVecc:
    def rms_norm(self, x, weight):
        return rms_norm(x=x, weight=weight)[0]

    def rotary(self, x, cosines, sines):
        return rotary(x=x, cosines=cosines, sines=sines)

    def swiglu(self, gate, up):
        return swiglu(gate=gate, up=up)

    def cross_entropy(self, logits, target):
        return cross_entropy(logits=logits, target=target)[0]


class Plain:
    def rms_norm(self, x, weight):
        return F.rms_norm(x, weight.shape, weight, eps=1e-6)

    def rotary(self, x, cosines, sines):
        (first, second), c, s = x.chunk(2, -1), cosines[:, None], sines[:, None]
        return torch.cat([first * c - second * s, second * c + first * s], -1).to(x.dtype)

    def swiglu(self, gate, up):
        return F.silu(gate) * up

    def cross_entropy(self, logits, target):
        return F.cross_entropy(logits.flatten(0, -2).float(), target.flatten(), reduction="none").view_as(target)
