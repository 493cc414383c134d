"""Updates whose order matters, and how to run each under every choice that the search has."""

import numpy as np

import vecc
from tests.support import arguments_for, assert_same_outputs, random_values
from vecc.driver import compile_source
from vecc.sources import TextSource
from vecc.targets import Options


def rows(body, inputs="f32", outputs=None):
    return f"a: In[{inputs}, M, N]\nb: In[{inputs}, M, N]\nout: Out[{outputs or inputs}, M, N]\n{body}\n"


def each_row(body, inputs="f32", outputs=None):
    return f"a: In[{inputs}, M, N]\nout: Out[{outputs or inputs}, M]\n{body}\n"


def along(step, inputs="i32", outputs=None, first="a[i, j]"):
    return rows(
        f"out[i, j] = {first}\nfor k in range(1, N):\n  p = out[i, k - 1]\n  out[i, k] = {step}", inputs, outputs
    )


def best(step, type="f32"):
    update = f"for k in range(1, N):\n  p = run[i, k - 1]\n  v = run[i, k]\n  run[i, k] = {step}"
    return rows(f"run[i, j] = (a[i, j], i32(j))\n{update}\nout[i, j] = run[i, j][1]", type, "i32")


IN_ORDER = {
    "sum": along("out[i, k] + p", "f32"),
    "sum in place": "out: InOut[f32, M, N]\nfor k in range(1, N):\n  out[i, k] += out[i, k - 1]\n",
    "down columns": rows("out[i, j] = a[i, j]\nfor k in range(1, M):\n  out[k, j] += 0.5 * out[k - 1, j]", "f16"),
    "returns": rows(
        "g[i, j] = f32(0)\nfor k in range(N - 1, -1, -1):\n"
        "  g[i, k] = a[i, k] + (0.9 * g[i, k + 1] if b[i, k] > 0 else 0)\nout[i, j] = g[i, j] - b[i, j]"
    ),
    "mirrored index": rows("out[i, j] = a[i, j]\nfor k in range(1, N):\n  out[i, N - 1 - k] += out[i, N - k]"),
    "second order": rows(
        "out[i, j] = 0\nfor k in range(2, N):\n"
        "  out[i, k] = a[i, k] + 0.25 * a[i, k - 2] - 0.5 * out[i, k - 1] + 0.125 * out[i, k - 2]"
    ),
    "first element apart": rows(
        "out[i, j] = 0\nif N > 0:\n  out[i, 0] = b[i, 0]\n"
        "for k in range(1, N):\n  out[i, k] = a[i, k] - out[i, k - 1] / 2"
    ),
    "guarded": rows("out[i, j] = a[i, j]\nfor k in range(-3, N + 5):\n  if 0 < k < N:\n    out[i, k] *= out[i, k - 1]"),
    "looks ahead": "out: InOut[f32, M, N]\n"
    "for k in range(1, N - 1):\n  out[i, k] = out[i, k - 1] / 2 + out[i, k + 1]\n",
    "a part": "out: InOut[f32, M, N]\nfor i in range(M // 3):\n  for k in range(N // 2 + 1, N):\n"
    "    out[i, k] += out[i, k - 1]\n",
    "ragged": rows(
        "out[i, j] = a[i, j]\nfor k in range(1, clamp(i32(b[i, 0] * N), 0, N) if N > 0 else 0):\n"
        "  out[i, k] += out[i, k - 1]"
    ),
    "channels": "a: In[u8, M, N, 3]\nout: Out[u8, M, N, 3]\nf[i, j, c] = f32(a[i, j, c])\nfor k in range(1, N):\n"
    "  f[i, k, c] += 0.75 * (f[i, k - 1, c] - f[i, k, c])\nout[i, j, c] = u8(f[i, j, c])\n",
    "echoes": rows(
        "out[i, j] = a[i, j]\nfor k in range(40, N):\n  out[i, k] += out[i, k - 20] / 2 - out[i, k - 40] / 4"
    ),
    "automaton": along("b[i, (p + a[i, k]) % N]", "u8"),
    "total": each_row("out[i] = 1\nfor k in range(N):\n  out[i] += a[i, k]"),
    "every other, backwards": each_row("out[i] = 1\nfor k in range(N - 1, -1, -2):\n  out[i] = out[i] / 2 + a[i, k]"),
    "triangle": each_row("out[i] = 0\nfor k in range(min(i, N)):\n  out[i] += a[i, k]"),
    "mean and spread": each_row(
        "s[i] = (f32(0), f32(0))\nfor k in range(N):\n  d = a[i, k] - s[i][0]\n  m = s[i][0] + d / (k + 1)\n"
        "  s[i] = (m, s[i][1] + d * (a[i, k] - m))\nout[i] = s[i][1] + s[i][0]"
    ),
    "saturating": along("max(p + a[i, k] % 7 - 3, 0)"),
    "a maximum and where, with NaN": best("(max(p[0], v[0]), v[1] if v[0] > p[0] else p[1])"),
}
ASSOCIATIVE = {
    "integer sum": along("out[i, k] + p", "u8", "u32"),
    "difference": along("p - a[i, k] + 3", "i16"),
    "float minimum": along("min(a[i, k], p)", "f32"),
    "segmented": along("a[i, k] + (0 if b[i, k] % 16 == 0 else p)", "i64"),
    "masked": along("p ^ a[i, k] if b[i, k] > 0 else p"),
    "last valid": along("p if isnan(a[i, k]) else a[i, k]", "f32"),
    "hash": along("u8(31 * i32(p) + a[i, k])", "u8"),
    "seen": along("p or a[i, k] == 3", "u8", "bool", first="a[i, j] == 3"),
    "backwards": rows("out[i, j] = a[i, j]\nfor k in range(N - 2, -1, -1):\n  out[i, k] += out[i, k + 1]", "i32"),
    "in place, down columns": "out: InOut[u16, M, N]\nfor k in range(2, M):\n  out[k, j] += out[k - 1, j]\n",
    "first maximum": best("v if v[0] > p[0] else p"),
    "last maximum": best("v if v[0] >= p[0] else p"),
    "NaN starts anew": best("p if p[0] >= v[0] else v"),
    "least magnitude": best("v if abs(v[0]) < abs(p[0]) else p"),
    "a maximum and where": best("(max(p[0], v[0]), v[1] if v[0] > p[0] else p[1])", "u8"),
    "seasons, backwards": rows(
        "f[i, j] = a[i, j]\nfor k in range(N - 25, -1, -1):\n  f[i, k] += f[i, k + 24]\nout[i, j] = -f[i, j]", "i32"
    ),
    "last match": each_row("out[i] = -1\nfor k in range(N):\n  if a[i, k] < 9:\n    out[i] = k", "u8", "i64"),
}


def into_rows(body, out="Out"):
    return f"a: In[f32, M, N]\nidx: In[i32, M]\nout: {out}[f32, V, N]\n{'out[v, j] = v' * (out == 'Out')}\n{body}\n"


_AT_KEY = "for t in range(M):\n  v = idx[t]\n  if 0 <= v < V:\n    "
SCATTERS = {
    "add": into_rows(_AT_KEY + "out[v, j] += a[t, j]"),
    "add in place": into_rows(_AT_KEY + "out[v, j] -= a[t, j]", "InOut"),
    "average, backwards": into_rows(_AT_KEY.replace("(M)", "(M - 1, -1, -1)") + "out[v, j] = out[v, j] / 2 + a[t, j]"),
    "if nearer": into_rows(_AT_KEY + "if a[t, j] < out[v, j]:\n      out[v, j] = a[t, j] + 0.5", "InOut"),
    "overwrite": into_rows(_AT_KEY + "out[v, j] = a[t, j]"),
    "overwrite in place": into_rows(_AT_KEY + "out[v, j] = a[t, j]", "InOut"),
    "half of a row": into_rows(_AT_KEY + "for j in range(N // 2):\n      out[v, j] = a[t, j]"),
    "by element": "a: In[f32, M, N]\nidx: In[i32, M, N]\nout: Out[f32, V, N]\nout[v, j] = 0\n"
    "for t in range(M):\n  v = idx[t, j]\n  if 0 <= v < V:\n    out[v, j] += a[t, j]\n",
    "splat": "a: In[f32, M, N]\nout: Out[f32, V + 1]\nout[v] = 0\n"
    "for y in range(M):\n  for x in range(N):\n    out[clamp(i32(a[y, x] * 3), 0, V)] += x\n",
}


def spread(shape, loops, update):
    nest = "".join(f"{'  ' * n}for {name} in range({bounds}):\n" for n, (name, bounds) in enumerate(loops.items()))
    return f"a: In[f32, M, N]\nout: InOut[f32, {shape}]\n{nest}{'  ' * len(loops)}{update}\n"


LINEAR = {
    "overlap-add": spread("3 * M + N", {"f": "M", "k": "N"}, "out[3 * f + k] += a[f, k]"),
    "frames inside": spread("3 * M + N", {"k": "N", "f": "M"}, "out[3 * f + k] = out[3 * f + k] / 2 + a[f, k]"),
    "falling": spread("2 * M + N + 2", {"f": "1, M", "k": "N"}, "out[2 * (M - f) + k + 1] -= a[f, k]"),
    "diagonals": spread("M + N", {"f": "M", "k": "N"}, "out[M + k - f - 1] += a[f, k]"),
    "transposed filter": spread(
        "2 * M + 1, N + 2",
        {"y": "M", "x": "N", "j": "3", "i": "3"},
        "out[2 * y + j, x + i] += a[y, x] / (1 + 3 * j + i)",
    ).replace("InOut[f32, 2 * M + 1, N + 2]", "Out[f32, 2 * M + 1, N + 2]\nout[p, q] = p"),
    "with another loop": spread(
        "M, N + 1", {"i": "2", "c": "3", "x": "N"}, "out[y, x + i] = out[y, x + i] / 2 + a[y, x] + c"
    ),
}
GENERATORS = {
    "prefix": rows("out[i, j] = sum(a[i, k] for k in range(j + 1))", "i16", "i64"),
    "before": rows("out[i, j] = b[i, j] + max(a[k, j] for k in range(i) if b[k, j] > 0)"),
    "suffix": rows("out[i, j] = min(a[i, k] for k in range(N - 1, j, -1))", "u8"),
    "late start": rows("out[i, j] = sum(round(8 * a[i, k]) for k in range(2, j + 1))"),
    "masked by key": "a: In[f32, M, N]\nout: Out[f32, M]\n"
    "out[v] = sum(round(a[y, x]) if v == i64(a[y, x] * 9) else 0 for y in range(M) for x in range(N))\n",
}
_OVER_AREA = "for y in range({0}, M):\n  for x in range({0}, N):\n    "
AREAS = {
    "padded": "a: In[u8, M, N]\nout: Out[u32, M + 1, N + 1]\nout[i, j] = u32(i * j + 5)\n"
    + _OVER_AREA.format(0)
    + "out[y + 1, x + 1] = a[y, x] + out[y, x + 1] + out[y + 1, x] - out[y, x]\n",
    "guarded": rows(
        "out[i, j] = a[i, j]\n"
        + _OVER_AREA.format(0)
        + "out[y, x] += (out[y - 1, x] if y > 0 else 0) + (out[y, x - 1] if x > 0 else 0)"
        " - (out[y - 1, x - 1] if x > 0 and y > 0 else 0)",
        "i16",
    ),
    "in place": "out: InOut[i64, M, N, 3]\n"
    + _OVER_AREA.format(1)
    + "out[y, x, c] += out[y, x - 1, c] - (out[y - 1, x - 1, c] - out[y - 1, x, c])\n",
}
STATES = """a: In[f32, M, N]
out: Out[f32, M, N]
h[i, j, n] = f32(n)
for k in range(N):
    h[i, k, n] = h[i, k - 1, n] / (n + 2) + a[i, k]
out[i, j] = h[i, j, 0] - h[i, j, 1] * h[i, j, 2] + h[i, j, 3] / h[i, j, 4]
"""


def awkward_values(type, shape, rng):
    """With ties, NaN and both zeros, and with keys that repeat, come in runs, and fall outside."""
    values = random_values(type, shape, rng)
    if type.is_float and type.bits == 32:
        special = rng.choice(np.float32([np.nan, 0.0, -0.0, 1.5, -1.5, 1.5, 2, 2]), shape)
        return np.where(rng.random(shape) < 0.02, special, values)
    return values


def keys(shape, count, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-1, count + 1, shape, dtype=np.int32)
    return np.sort(values, axis=0) if seed % 2 else values


def planned(text, typical=None):
    return compile_source(text, "test.vp", Options(sizes=tuple((typical or {}).items())))


def compiled(text, typical=None, seed=None):
    return vecc.Pipeline(TextSource("test.vp", text), Options(sizes=tuple((typical or {}).items()), random_picks=seed))


def check(pipeline, sizes, layout="aligned", device="emulator", given=None):
    actual, wanted = (arguments_for(pipeline, sizes, layout, given=given, fill=awkward_values) for _ in "ab")
    pipeline.on("reference")(**wanted[0])
    pipeline.on(device)(**actual[0])
    assert_same_outputs(pipeline.plan.buffers, actual, wanted, 0, f"{sizes}, {layout}")
