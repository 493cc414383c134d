"""Programs that exercise the CPU path, and their kernels for AVX2."""

import platform
from functools import cache

import pytest

from tests.support import source_of
from vecc.driver import compile_source
from vecc.ir.stmt import Load, statements
from vecc.targets import Options, find_target

AVX2 = Options(find_target("cpu", "x86-64-v3")) if platform.machine() == "x86_64" else None
needs_x86 = pytest.mark.skipif(AVX2 is None, reason="reads x86 assembly")
IMAGE = "src: In[{0}, H, W]\nout: Out[{0}, H, W]\n"
RGB = "src: In[u8, H, W, 3]\nout: Out[u8, H, W, 3]\n"
PROGRAMS = {
    "column sum": "src: In[i16, H, W]\nout: Out[i64, W]\nout[x] = sum(src[k, x] for k in range(H))",
    "total": "src: In[u8, H, W, 3]\nout: Out[i64]\n"
    "out[()] = sum(src[j, i, c] for j in range(H) for i in range(W) for c in range(3))",
    "argmin": "src: In[u8, H, W]\nout: Out[i64, H]\nout[y] = argmin(src[y, k] for k in range(W))",
    "half maximum": "src: In[f16, H, W]\nout: Out[f16, H]\nout[y] = max(src[y, k] for k in range(W))",
    "matrix product": "a: In[i16, H, 40]\nb: In[i16, 40, W]\nout: Out[i32, H, W]\n"
    "out[y, x] = i32(sum(i32(a[y, k]) * b[k, x] for k in range(min(H, 40))))",
    "mirrored channels": RGB + "out[y, x, c] = src[y, W - 1 - x, 2 - c]",
    "quarter turn": "src: In[u8, H, W, 3]\nout: Out[u8, W, H, 3]\nout[y, x, c] = src[H - 1 - x, y, c]",
    "thirds": IMAGE.format("f32") + "out[y, x] = src[y // 3, x // 3] + x % 3",
    "signed pairs": "src: In[i8, H, 2 * W]\nout: Out[i32, H, W]\nout[y, x] = i32(src[y, 2 * x]) * src[y, 2 * x + 1]",
    "saturation": IMAGE.format("u8") + "a, b = i32(src[y, x]), src[y, W - 1 - x]\n"
    "out[y, x] = u8(max(a - b, 0)) ^ u8(min(a + b, 255))",
    "clamped halves": IMAGE.format("bf16") + "out[y, x] = min(max(src[y, x] * src[y, 0] - 1, 0), bf16(x / 7))",
    "divisions": "a: In[i8, H, W]\nb: In[i32, H, W]\nout: Out[i32, H, W]\np, q = a[y, x], a[y, W - 1 - x] >> 4\n"
    "out[y, x] = i32(p // q) + 256 * i32(p % q) + (b[y, x] >> 1) // p ^ (b[y, x] >> 1) % p",
    "narrow sums": IMAGE.format("u8")
    + "n = sum(clamp_edges(src)[y + j, x + i] for j in range(12) for i in range(12))\n"
    "out[y, x] = u8(n // 144) + u8(sum(src[y, k] for k in range(W)))",
    "square of pixels": RGB + "e = clamp_edges(src)\n"
    "out[y, x, c] = u8(sum(e[y + j, x + i, c] for j in range(-2, 3) for i in range(-2, 3)) // 25)",
    "narrow signs": IMAGE.format("i8") + "v = i64(src[y, x])\n"
    "out[y, x] = i8((abs(v) >> 1) + v // 7 + v % 5 + (v << x % 11) + (v * v > 9000))",
    "scans": IMAGE.format("f32") + "out[y, x] = src[y, x]\nfor i in range(1, W):\n    out[y, i] += out[y, i - 1]\n"
    "for j in range(1, H):\n    out[j, x] += out[j - 1, x]",
    "mask": "a: InOut[f32, H, W]\nm: In[u8, H, W]\nfor y in range(H):\n    for x in range(1, W):\n"
    "        if m[y, x] > 128:\n            a[y, x] *= 3",
    "joint histogram": "src: In[u8, H, W, 2]\nout: Out[u32, 256, 256]\nout[i, j] = 0\n"
    "for y in range(H):\n    for x in range(W):\n        out[src[y, x, 0], src[y, x, 1]] += 1",
    "updated tile": IMAGE.format("i32") + "f[y, x] = 1\nfor k in range(3):\n"
    "    f[y, x] = 3 * f[y, x] + clamp_edges(src)[y, x + k]\nout[y, x] = f[y - 1, x] - f[y + 1, x + 1]",
    "input changes later": "a: InOut[f32, H, W]\nf[y, x] = sqrt(abs(clamp_edges(a)[y, x])) / 3\n"
    "a[y, x] = f[y - 1, x] + f[y + 1, x] + f[y, x - 1] + f[y, x + 1]",
    "written tile": IMAGE.format("f32")
    + "f[y, x] = clamp_edges(src)[y, x] * 2\nout[y, x] = f[y - 1, x] + f[y, x + 1]\n"
    "out.tile(y, x, yo, xo, yi, xi, 32, 256).vectorize(xi, 8)\nf.compute_at(out, xo)",
}


def text_of(name):
    return PROGRAMS.get(name) or source_of(name)


@cache
def program(name):
    return compile_source(text_of(name), "test.vp", AVX2)


def first_kernel(name, step=-1):
    return program(name).kernel(program(name).plan.steps[step], "aligned")


def main_path(name, kind, step=-1):
    """The type of each load or store."""
    found = [s for s in statements(first_kernel(name, step).body) if isinstance(s, kind) and s.access.path == "main"]
    return [str((stmt.variable if kind is Load else stmt.value).type) for stmt in found]
