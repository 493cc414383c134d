"""Run in this folder, with Triton installed, to make `cache/` again. It needs no GPU."""

import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def scale(x, out, stride, step, n, BLOCK: tl.constexpr):
    k = tl.arange(0, BLOCK)
    i = tl.program_id(0) * stride + k * step
    v = tl.load(x + i, mask=k < n, other=float("-inf"))
    tl.store(out + i, tl.exp(v.to(tl.float32)), mask=k < n)


@triton.jit
def mixed(x, at, out, n, BLOCK: tl.constexpr):
    k = tl.arange(0, BLOCK)
    start = tl.load(at + tl.program_id(0))
    total = tl.load(x + start + k)
    total += tl.load(x + 2 * k)
    total += tl.load(x + k + 1)
    total += tl.load(x + tl.load(at + k))
    total += tl.load(x + k, mask=k <= n)
    for first in range(0, n, BLOCK):
        x += BLOCK
        total += tl.load(x + k, mask=first + k < n)
    tl.store(out + k, total)


@triton.jit
def triton_poi_fused_0(in_ptr0, out_ptr0, ks0, xnumel, XBLOCK: tl.constexpr):
    xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:]
    tmp0 = tl.load(in_ptr0 + xindex % ks0, xindex < xnumel)
    tl.store(out_ptr0 + xindex % 1001, tmp0, xindex < xnumel)


def build(folder, kernel, constants, odd=(), warps=1):
    """Every argument that is not in `odd` is a multiple of 16."""
    types = {"x": "*fp16", "out": "*fp16", "in_ptr0": "*bf16", "out_ptr0": "*bf16", "at": "*i32"}
    signature = {name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names}
    hints = {(n,): [["tt.divisibility", 16]] for n, name in enumerate(signature) if name not in {*constants, *odd}}
    source = ASTSource(kernel, signature, constants, hints)
    stages = triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"num_warps": warps}).asm
    Path("cache", folder).mkdir(parents=True, exist_ok=True)
    for stage in ("ptx", "ttir", *["llir"] * (folder == "stride")):
        text = re.sub(r"(?s)\t\.section\t\.debug.*", "", stages[stage]).replace(f"{Path.cwd()}/", "")
        text = re.sub(r"(?m)^(\t\.loc.*?) +//.*", r"\1", text).replace(str(Path.cwd()), "")
        Path("cache", folder, f"{kernel.__name__}.{stage}").write_text(text)


build("wide", scale, {"step": 1, "BLOCK": 256})
build("stride", scale, {"step": 1, "BLOCK": 256}, odd=["stride"])
build("mask", scale, {"step": 1, "BLOCK": 256}, odd=["n", "out"])
build("step", scale, {"BLOCK": 128})
build("small", scale, {"step": 1, "BLOCK": 128}, warps=4)
build("mixed", mixed, {"BLOCK": 128}, odd=["n"])
build("inductor", triton_poi_fused_0, {"XBLOCK": 256}, odd=["ks0"])
