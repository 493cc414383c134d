"""Random reads along a row: seams, wide edges, remainders and gathers. `python -m tests.fuzz.seams FIRST COUNT`."""

import os
import random
import sys

import vecc
from tests.support import assert_agrees
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

_OFFSETS = ("0", "1", "-2", "3", "-5", "p", "-p", "S", "-S", "-T", "S // 2", "y", "-y")
_EDGES = ("constant_edges(a, 3)", "constant_edges(a, 3)", "wrap_edges(a)", "mirror_edges(a)", "clamp_edges(a)")


def _read(rng, channel):
    at, step = f"x + {rng.choice(_OFFSETS)}", rng.choice((-1, 1, 2))
    forms = (
        f"{rng.choice(_EDGES)}[y, {at}{channel}]",
        f"(a[y, {at}{channel}] if 0 <= {at} < S else 1)",
        f"(b[y, x - S{channel}] if S <= x < S + T else a[y, x % S{channel}])",
        f"(2 if {at} >= T or {at} < 0 else b[y, T - 1 - ({at}){channel}])",
        f"a[y, ({at}) % S{channel}]",
        f"clamp_edges(b)[y, ({at}) // S{channel}]",
        f"clamp_edges(a)[y, x {rng.choice('^|&')} {rng.choice((1, 2, 5, -2))}{channel}]",
        f"clamp_edges(a)[y, (x + 2) * S // T{channel}]",
        f"(e[j, i{channel}] + e[j, i + {step}{channel}] + e[j + 1, i{channel}])",
        f"(clamp_edges(a)[y, {at}{channel}] if clamp_edges(b)[y, x{channel}] > 1 and x != 4 else 0)",
    )
    return rng.choice(forms)


def program(rng):
    type, is_rgb = rng.choice(("u8", "u8", "i16", "f16", "f32", "i64")), rng.random() < 0.35
    shape, channel = (", 3", ", c") if is_rgb else ("", "")
    width = rng.choice(("S + T", "2 * S", "S", "T"))
    value = " + ".join(_read(rng, channel) for _ in range(rng.choice((1, 1, 2, 3))))
    return (
        f"a: In[{type}, H, S{shape}]\nb: In[{type}, H, T{shape}]\nout: Out[{type}, H, {width}{shape}]\np: i32\n"
        f"assume(S > 0, T > 0)\ne = {rng.choice(_EDGES)}\n"
        "i = i32(f32(x) * 0.8 - f32(y))\nj = i32(f32(x) * 0.02 + f32(y) - 1)\n"
        f"out[y, x{channel}] = {value}\n"
    )


def check(seed):
    rng = random.Random(seed)
    text, target = program(rng), gpu_target("cuda", rng.choice(("sm_75", "sm_90", "sm_100")))
    options = Options(target, sizes=(("H", 1024), ("S", 2048), ("T", 2048)), random_picks=seed)
    pipeline = vecc.Pipeline(TextSource("seams.vp", text), options)
    for layout in ("aligned", "aligned", "odd"):
        s, t = (rng.choice((1, 5, 32, 64, 77, 160, 611)) for _ in "st")
        try:
            assert_agrees(pipeline, {"H": 3, "S": s, "T": t, "p": rng.choice((-40, 0, 3, 16, 90))}, layout)
        except (AssertionError, vecc.Error) as fault:
            raise AssertionError(f"seed {seed}, {target.arch}, S={s} T={t}, {layout}:\n{text}") from fault


if __name__ == "__main__":
    os.environ["VECC_VERIFY"] = "1"
    first, count = map(int, sys.argv[1:])
    for each in range(first, first + count):
        check(each)
