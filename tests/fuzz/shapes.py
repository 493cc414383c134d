"""Random programs of the kinds whose code a call's own shape decides. `python -m tests.fuzz.shapes FIRST COUNT`."""

import os
import random
import sys
from math import prod

import vecc
from tests.support import DEVICE, assert_agrees
from vecc.sources import TextSource
from vecc.targets import Options

_EXTENTS = (1, 2, 3, 4, 5, 7, 9, 14, 16, 17, 20, 33, 64, 70, 129, 300)
_FEWEST_POINTS, _MOST_POINTS = 1024, 24_000
_TYPES = ("u8", "u8", "i16", "i32", "i64")
_EDGES = ("constant_edges(a, 3)", "wrap_edges(a)", "mirror_edges(a)", "clamp_edges(a)")
_PLANE = "for j in range(H) for i in range(W)"


def _permute(rng, type):
    axes = list(zip("NCHW", "ncyx", strict=True))
    (sizes, indices), (new_sizes, new_indices) = (zip(*rng.sample(axes, 4), strict=True) for _ in range(2))
    more = rng.choice(("", "", f" + {type}({rng.choice(indices)})", f" * 2 + b[{rng.choice(indices)} % 2]"))
    return (
        f"a: In[{type}, {', '.join(sizes)}]\nb: In[{type}, 2]\nout: Out[{type}, {', '.join(new_sizes)}]\n"
        f"out[{', '.join(new_indices)}] = a[{', '.join(indices)}]{more}\n"
    )


def _flat(rng, type):
    at = rng.choice(("k", "k", "H * W - 1 - k", "k // 2", "min(k + W, H * W - 1)"))
    term = f"{rng.choice('af')}[n, ({at}) // W, ({at}) % W]"
    found = f"{rng.choice(('argmax', 'argmin', 'sum', 'max'))}({term} for k in range(H * W))"
    use = rng.choice(("", " // W", " % W", f" + max(a[n, j, i] {_PLANE})", " + a[n, 0, W - 1]"))
    own = rng.choice(("a[n, y, x] >> 1", "a[n, y, x] >> 1", f"a[n, y, x] + {type}(y)", "a[n, y, W - 1 - x]"))
    return f"a: In[{type}, N, H, W]\nout: Out[i64, N]\nf[n, y, x] = {own}\nout[n] = {found}{use}\n"


def _choice(rng, type):
    shape, c = rng.choice((("", ""), (", 3", ", c")))
    test = rng.choice(("b[y] > 0", "b[y] > 0 and y > 0", "y % 3 == 0", "H > 9", "y > 0 and b[y - 1] > b[y]"))
    long = f"a[y, x{c}] * a[y, W - 1 - x{c}] + (a[y, x{c}] >> 1) * 3 + a[0, x{c}]"
    value = rng.choice(
        (
            f"a[y, W - 1 - x if {test} else x{c}]",
            f"({long}) if {test} else 1",
            f"a[y, x{c}] if {test} else ({long})",
            f"(a[y - 1, x{c}] + {long}) if y > 0 else a[y, x{c}]",
            f"a[y, x{c}] if x >= H else 2",
        )
    )
    kind, sign = rng.choice((("Out", "="), ("InOut", "+=")))
    return f"a: In[{type}, H, W{shape}]\nb: In[i8, H]\nout: {kind}[{type}, H, W{shape}]\nout[y, x{c}] {sign} {value}\n"


def _filter(rng, type):
    shape, c = rng.choice((("", ""), (", 3", ", c")))
    value = rng.choice(
        (
            f"sum(i32(e[y, x + k - K // 2{c}]) * w[k] for k in range(K))",
            f"sum(i32(e[y + j, x - k{c}]) * w[k] for j in range(2) for k in range(K))",
            f"max(e[y + j, x + i{c}] for j in range(-1, 2) for i in range(-1, 2)) + w[0]",
        )
    )
    return (
        f"a: In[{type}, H, W{shape}]\nw: In[i8, K]\nout: Out[i32, H, W{shape}]\ne = {rng.choice(_EDGES)}\n"
        f"out[y, x{c}] = i32({value})\n"
    )


def _totals(rng, type):
    position = rng.choice(("i", "j", "i - j", "i << 30"))
    value = rng.choice(
        (
            "sum(a[n, k, x, 0] for k in range(H) if m[n, k]) // max(sum(m[n, k] for k in range(H)), 1)",
            "max(a[n, k, x, 1] for k in range(H)) + min(k for k in range(H) if m[n, k])",
            f"sum(a[n, j, i, x % 3] {_PLANE})",
            f"{rng.choice(('min', 'max'))}({position} {_PLANE} if a[n, j, i, 2] > 120)",
        )
    )
    if "x % 3" in value:
        return f"a: In[{type}, N, H, W, 4]\nout: Out[i64, N, 3]\nout[n, x] = {value.replace('x % 3', 'x')}\n"
    return f"a: In[{type}, N, H, W, 4]\nm: In[bool, N, H]\nout: Out[i64, N, W]\nout[n, x] = {value}\n"


def _groups(rng, type):
    group = rng.choice((2, 2, 4, 32, 128))
    term = f"a[y, k // 2] * s[y, k // {group}]"
    head = f"a: In[{type}, H, W]\ns: In[{type}, H, (2 * W + {group - 1}) // {group}]\n"
    if rng.random() < 0.5:
        return f"{head}out: Out[{type}, H, 2 * W]\nout[y, k] = {term}\n"
    return f"{head}out: Out[i64, H]\nout[y] = sum({term} for k in range(2 * W))\n"


def _tables(rng, type):
    curves = [f"(a[y, x, {n}] / 255.0 + 1) ** {rng.choice((2.4, 2.4, 0.7))}" for n in range(3)]
    mixes = (" + ".join(f"{rng.randint(1, 9)} * {each}" for each in curves) for _ in range(3))
    return f"a: In[u8, H, W, 3]\nout: Out[f32, H, W, 3]\nout[y, x, c] = ({', '.join(mixes)})[c]\n"


def _near(rng, type):
    offsets = ("(1 if b[y, x] > 0 else -1)", "(0 if b[y, x] > 9 else 3 if a[y, x] > 9 else -2)", "i32(b[y, x] & 1)")
    dy, dx = (rng.choice((*offsets, "clamp(i64(b[y, x]) // 50, -1, 1)", "0")) for _ in "yx")
    value = rng.choice(
        (
            f"e[y + {dy}, x + {dx}] - e[y - {dy}, x - {dx}]",
            f"a[y, x + {dx}] if 0 <= x + {dx} < W else 7",
            f"f[y + {dy}, 2 * x + {dx}]",
            f"max(e[y + k, x + {dx}] for k in range(H % 5 + 1))",
            f"e[y, x + (e[y, x + {dx}] & 1)]",
        )
    )
    return (
        f"a: In[{type}, H, W]\nb: In[i8, H, W]\nout: Out[{type}, H, W]\ne = {rng.choice(_EDGES)}\n"
        f"f[y, x] = e[y, x - 1] * e[y + 1, x]\nout[y, x] = {value}\n"
    )


def _shifted(rng, type):
    shape, c = rng.choice((("", ""), (", 3", ", c")))
    shift = rng.choice(("s[{}]", "s[{}] // 16", "i64(s[{}]) * 99999999999", "i32(floor(0.75 * {}))", "-(s[{}] & 31)"))
    here, other = (f"x {rng.choice('+-')} ({shift.format(each)})" for each in "yk")
    value = rng.choice(
        (
            f"e[y, {here}{c}] + e[y - 1, {here} + 1{c}]",
            f"a[y, ({here}) % W{c}]",
            f"a[y, {here}{c}] if 0 <= {here} < W else 1",
            f"e[y, x + s[y - 1]{c}] if y > 0 else 0",
            f"{type}(sum(e[y - k, {other}{c}] for k in range(min(H, 20))))",
        )
    )
    kind, sign = rng.choice((("Out", "="), ("Out", "="), ("InOut", "+=")))
    return (
        f"a: In[{type}, H, W{shape}]\ns: In[i8, H]\nout: {kind}[{type}, H, W{shape}]\ne = {rng.choice(_EDGES)}\n"
        f"out[y, x{c}] {sign} {value}\n"
    )


def _cells(rng, type):
    """The order of its sources matters."""
    rows, columns = rng.choice((1, 1, 2, 8)), rng.choice((1, 2, 3))
    key = rng.choice(("b[j, i] & 3", "clamp(i32(exp2(f32(b[j, i] & 3)) / 2.5), 0, 3)"))
    place = f"out[j // {rows}, i // {columns}, {key}]"
    loops = [f"for j in range({rng.choice((0, 0, 3))}, H):", f"for i in range(W - {rng.choice((0, 0, 2))}):"]
    lines = [*loops[:: rng.choice((1, 1, -1))], *["if b[j, i] > -99:"] * (rng.random() < 0.3)]
    lines.append(f"{place} = 3 * {place} + a[j, i]")
    return (
        f"a: In[{type}, H, W]\nb: In[i8, H, W]\nout: Out[{type}, H // {rows} + 1, W // {columns} + 1, 4]\n"
        "out[y, x, k] = 1\n" + "".join(f"{'    ' * n}{line}\n" for n, line in enumerate(lines))
    )


def _short_rows(rng, type):
    last = rng.choice(("a[y, x] - top[y] + total[y]", "a[y, x] * total[y] if top[y] > 9 else 0"))
    return (
        f"a: In[{type}, H, W]\nout: Out[i64, H, W]\ntop[y] = max(a[y, k] for k in range(W))\n"
        f"total[y] = sum(a[y, k] ^ top[y] for k in range({rng.choice(('W', 'W', 'min(y + 1, W)'))}))\n"
        f"out[y, x] = i64({last})\n"
    )


_KINDS = (_permute, _flat, _choice, _filter, _totals, _groups, _tables, _near, _cells, _short_rows, _shifted)


def _sizes(rng, names):
    while True:
        sizes = {name: rng.choice(_EXTENTS[:-2] if name == "K" else _EXTENTS) for name in names}
        if _FEWEST_POINTS <= prod(n for name, n in sizes.items() if name != "K") <= _MOST_POINTS:
            return sizes


def check(seed):
    rng, kind = random.Random(seed), _KINDS[seed % len(_KINDS)]
    text, picks = kind(rng, rng.choice(_TYPES)), rng.choice((None, seed))
    pipeline = vecc.Pipeline(TextSource("shapes.vp", text), Options(random_picks=picks))
    for device in ("cpu", DEVICE):
        sizes = _sizes(rng, [each.name for each in pipeline.plan.parameters])
        layout = rng.choice(("dense", "dense", "dense+1", "aligned", "odd"))
        try:
            assert_agrees(pipeline, sizes, layout, 1e-5 * (kind is _tables), device)
        except (AssertionError, vecc.Error) as fault:
            raise AssertionError(f"seed {seed}, {device}, {sizes}, {layout}:\n{text}") from fault


if __name__ == "__main__":
    os.environ["VECC_VERIFY"] = "1"
    first, count = map(int, sys.argv[1:])
    for each in range(first, first + count):
        check(each)
