"""How long the commands, the emulator and a call take, each against its target."""

from __future__ import annotations

import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import vecc
from benchmarks.emulate import emulate
from benchmarks.launches import vecc_contender
from benchmarks.markdown import figure, table, verdict
from benchmarks.processes import Sandbox
from benchmarks.workloads import ROOT, TRANSFORMER, WORKLOADS, Case

_KERNELS = [WORKLOADS["saxpy"], WORKLOADS["blur"]]
_VECC, _COMPILE_ONE = ("-m", "vecc"), ("-m", "benchmarks.compile_one")
_MOST_GROWTH = 12
Row = tuple[str, str, str, str]


def section() -> str:
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder))
        rows = [*_compiling(sandbox), _help(sandbox), *_scaling(sandbox), _emulator(), *_warm_calls(), *_ops()]
    return table(["what", "measured", "target", "verdict"], rows)


def _ratio(what: str, ours: float, other: str, theirs: float, most: float) -> Row:
    measured = f"{figure(1e3 * ours)} ms, {ours / theirs:.2f}x {other} ({figure(1e3 * theirs)} ms)"
    return what, measured, f"at most {most:g}x", verdict(ours <= most * theirs)


def _compiling(sandbox: Sandbox) -> Iterator[Row]:
    def command(*words: str) -> float:
        return geometric_mean(sandbox.seconds(*_VECC, *words, kernel.path) for kernel in _KERNELS)

    def cold(compiler: str) -> float:
        return geometric_mean(sandbox.seconds(*_COMPILE_ONE, compiler, kernel.name) for kernel in _KERNELS)

    def warm(compiler: str) -> float:
        runs = (sandbox.repeat(*_COMPILE_ONE, compiler, "ramp", kernel.name) for kernel in _KERNELS)
        return geometric_mean(median(float(cost.output) for cost in costs) for costs in runs)

    compiling = command("compile")
    yield _ratio("`vecc compile`, all variants", compiling, "Halide's one variant", cold("halide"), 1)
    yield _ratio("`vecc compile`, all variants", compiling, "Triton's one variant", cold("triton"), 0.5)
    yield _ratio("one variant, in a warm process", warm("vecc"), "Halide", warm("halide"), 0.5)
    yield _ratio("`vecc explain --why-scalar`", command("explain", "--why-scalar"), "`compile`", compiling, 3)
    classic = command("explain", "--why-scalar", "--no-specialize"), command("compile", "--no-specialize")
    yield _ratio("the same with `--no-specialize`, which has fixes to verify", classic[0], "`compile`", classic[1], 3)


def _help(sandbox: Sandbox) -> Row:
    # The console script does just this; `-m vecc` would import runpy too.
    ours = sandbox.seconds("-c", "from vecc.cli import main; main(['--help'])", times=9)
    return _ratio("`vecc --help`", ours, "importing click", sandbox.seconds("-c", "import click", times=9), 1.3)


def _stages(count: int) -> str:
    lines = ["src: In[f32, H, W]", "out: Out[f32, H, W]", "f0 = clamp_edges(src)"]
    lines += [f"f{n + 1}[y, x] = 0.5 * f{n}[y, x - 1] + 0.25 * f{n}[y + 1, x] + {n}" for n in range(count)]
    return "\n".join([*lines, f"out[y, x] = f{count}[y, x]\n"])


def _taps(count: int) -> str:
    """Written out, since a long `sum` stays a loop whatever its length."""
    terms = " + ".join(f"{1 / (n + 2)} * src[y, x + {n}]" for n in range(count))
    return f"src: In[f32, H, W]\nout: Out[f32, H, W - {count - 1}]\nout[y, x] = {terms}\n"


def _ptx_lines(count: int) -> str:
    head = """.version 8.0\n.target sm_80\n.address_size 64
.visible .entry scale(.param .u64 data) {
.reg .b32 %r<1>; .reg .b64 %rd<4>; .reg .f32 %f<{count}>;
ld.param.u64 %rd0, [data]; cvta.to.global.u64 %rd1, %rd0;
mov.u32 %r0, %tid.x; mul.wide.u32 %rd2, %r0, 16; add.s64 %rd3, %rd1, %rd2;
""".replace("{count}", str(count))
    steps = (
        f"ld.global.f32 %f{n}, [%rd3+{4096 * n}];\nmul.f32 %f{n + 1}, %f{n}, %f{n};\n"
        f"add.f32 %f{n + 2}, %f{n + 1}, %f{n};\nst.global.f32 [%rd3+{4096 * n}], %f{n + 2};\n"
        for n in range(0, count, 4)
    )
    return f"{head}{''.join(steps)}ret;\n}}\n"


def _scaling(sandbox: Sandbox) -> Iterator[Row]:
    families: list[tuple[str, Callable[[int], str], int, str, str]] = [
        ("stencil stages", _stages, 20, "compile", "vp"),
        ("taps", _taps, 40, "compile", "vp"),
        ("PTX lines", _ptx_lines, 2000, "explain", "ptx"),
    ]
    for name, write, count, command, suffix in families:
        path = sandbox.folder / f"scaled.{suffix}"
        path.write_text(write(count))
        [small] = sandbox.repeat(*_VECC, command, path, times=1)
        path.write_text(write(10 * count))
        large = sandbox.run(*_VECC, command, path)
        growths = large.seconds / small.seconds, large.peak_kib / small.peak_kib
        yield (
            f"`vecc {command}`, from {count:,} to {10 * count:,} {name}",
            f"{growths[0]:.1f}x the time (to {figure(large.seconds)} s), {growths[1]:.1f}x the memory",
            f"at most {_MOST_GROWTH}x",
            verdict(max(growths) <= _MOST_GROWTH),
        )


def _emulator() -> Row:
    rates = []
    for kernel in _KERNELS:
        case = Case(kernel, "aligned", 1024, 4096, judge="cpu")
        run = emulate(vecc_contender(case), case)
        rates.append(run.counts.thread_instructions / run.cpu_seconds / 1e6)
    rate, least = geometric_mean(rates), 100
    measured = f"{figure(rate)} million thread-instructions a second"
    return "the emulator, checks on", measured, f"at least {least} million", verdict(rate >= least)


def _warm_calls() -> Iterator[Row]:
    saxpy, dropout = WORKLOADS["saxpy"].pipeline, vecc.load(ROOT / "testdata" / "workloads" / "ml" / "dropout.vp")
    a, b, out = (np.zeros((4, 16), np.float32) for _ in range(3))
    x, seeds = np.zeros(64, np.uint16), iter(range(1 << 62))
    yield _warm_call("a warm call on tiny arrays, `cpu` device", lambda: saxpy(a=a, b=b, out=out))
    yield _warm_call("the same for `dropout`, with a new seed and output", lambda: dropout(x=x, seed=next(seeds)))


def _ops() -> Iterator[Row]:
    import torch

    forward, backward = (vecc.load(TRANSFORMER / f"rms_norm{suffix}.vp") for suffix in ("", "_backward"))
    op, x, weight = vecc.torch.op(forward, backward), torch.ones(2, 4, 16), torch.ones(16)
    learned, registered = torch.nn.Parameter(weight), getattr(torch.ops.vecc, op._name).default
    plain = _microseconds(lambda: forward(x=x, weight=weight))
    for what, call in (
        ("what `vecc.torch.op` adds to a call of `rms_norm`", lambda: op(x=x, weight=weight)),
        ("the same, recorded for a gradient", lambda: op(x=x, weight=learned)),
        ("the same through PyTorch's dispatcher, as a graph calls it", lambda: registered(x, weight)),
    ):
        yield _at_most(what, _microseconds(call) - plain, 15)


def _warm_call(what: str, call: Callable[[], object]) -> Row:
    return _at_most(what, _microseconds(call), 20)


def _microseconds(call: Callable[[], object]) -> float:
    calls = 2000
    return 1e6 * median(timeit.repeat(call, timer=time.process_time, number=calls)) / calls


def _at_most(what: str, microseconds: float, most: float) -> Row:
    return what, f"{figure(microseconds)} µs", f"at most {most} µs", verdict(microseconds <= most)
