"""Reports on foreign code, and short ways to write and read them."""

from functools import cache
from pathlib import Path

from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.foreign.files import explain_foreign
from vecc.targets import Options, gpu_target

FOREIGN = Path(__file__).parents[3] / "testdata" / "foreign"


def explain(text, file="test.ptx", *facts, target="cuda", nvcc_flags=(), **options):
    data = text.encode() if isinstance(text, str) else text
    options.setdefault("compilation", Compilation(flags=tuple(nvcc_flags)))
    options.setdefault("worth_patching", lambda _: ())
    return explain_foreign(data, file, Options(gpu_target(target), assume=facts), **options).report


@cache
def explain_file(name, *facts):
    return explain((FOREIGN / name).read_bytes(), str(FOREIGN / name), *facts)


def accesses(report, kernel=None, kind=None):
    kernels = [each for each in report.kernels if kernel in (None, each.name)]
    return [each for k in kernels for each in k.accesses if kind in (None, each.access.kind)]


def codes(each):
    return {blocker.code for blocker in each.access.blockers}


def messages(each):
    return "\n".join(blocker.message for blocker in each.access.blockers)


def fixed_widths(each):
    return [instruction.width_bytes for instruction in each.fix.instructions]


def kernel(body, directives="", pointer=".u64"):
    """`k(a, b, n, m)`, with the pointers in %rd1 and %rd2, the integers in %r1 and %r2, and the thread in %r3."""
    return f""".version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param {pointer} a, .param {pointer} b, .param .u32 n, .param .u32 m) {directives}
{{
.reg .pred %p<99>; .reg .b16 %rs<99>; .reg .b32 %r<99999>; .reg .b64 %rd<99999>;
ld.param.u64 %rd1, [a]; ld.param.u64 %rd2, [b]; ld.param.u32 %r1, [n]; ld.param.u32 %r2, [m];
mov.u32 %r3, %tid.x;
{body}
ret;
}}
"""
