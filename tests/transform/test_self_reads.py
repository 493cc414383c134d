"""Rewrites keep what an update reads of its own array, and what a loop without steps leaves there."""

import pytest

import vecc
from tests.support import assert_agrees
from vecc.sources import TextSource
from vecc.targets import Options

ROWS = "a: In[u8, H, W]\nf: InOut[i64, H]\n"
IMAGE = "a: In[u8, H, W]\nf: InOut[i64, H, W]\nedge = clamp_edges(a)\n"
PROGRAMS = {
    "between two windows": IMAGE
    + "g[y, x] = i64(0)\nfor k in range(9):\n    g[y, x] += edge[y, x + k]\n"
    + "first = g\nfor k in range(11):\n    g[y, x] += edge[y, x - k]\n"
    + "f[y, x] = g[y, x] - 3 * first[y, x]\n",
    "an echo that reads ahead": IMAGE + "for k in range(32, W - 1):\n    f[y, k] += f[y, k - 32] + f[y, k + 1]\n",
    "a special first step": ROWS + "for k in range(W):\n    f[y] = a[y, k] if k == 0 else max(f[y], a[y, k])\n",
    "in a generator": ROWS + "f[y] = sum(f[y] * a[y, k] for k in range(W))\n",
    "old values in a generator": ROWS + "old = f\nf[y] = max(old[y] ^ a[y, k] for k in range(W))\n",
    "in a count": ROWS + "f[i] += sum(f[i] & 3 for k in range(W) if a[0, k] & 3 == i)\n",
    "in a search": IMAGE
    + "cost[d, y, x] = sum(edge[y + j, x + k + d] for j in range(7) for k in range(7))\n"
    + "f[y, x] = min((f[y, x] & d) + cost[d, y, x] for d in range(9))\n",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_the_reference_result(name):
    pipeline = vecc.Pipeline(TextSource("test.vp", PROGRAMS[name]), Options(sizes=(("H", 256), ("W", 1 << 16))))
    for width in (0, 150):
        assert_agrees(pipeline, {"H": 3, "W": width})


def stencil(name):
    return " + ".join(f"{name}[y + {j}, x + {k}] * {3 * j + k + 9}" for j in (-1, 0, 1) for k in (-1, 0, 1))


def wide_stencil(name):
    return " + ".join(f"{name}[y + {j}, x + {k}] * {5 * j + k + 20}" for j in range(-2, 3) for k in range(-2, 3))


TILED = "a: In[i32, H, W]\nf: InOut[i32, H, W]\nedge = mirror_edges(a)\n"
CHAINS = {
    "two updates that could each copy the input": f"g[y, x] = {stencil('edge')}\nh[y, x] = {stencil('edge')} + 7\n"
    + f"f[y, x] += {wide_stencil('g')}\nf[y, x] *= {wide_stencil('h')}\n",
    "an output between two tiles": "early: Out[i32, H, W]\nlate: Out[i32, H, W]\n"
    + f"before = mirror_edges(f)\ng[y, x] = {stencil('before')}\nearly[y, x] = g[y, x]\nf[y, x] += a[y, x]\n"
    + f"after = mirror_edges(f)\nh[y, x] = {stencil('after')}\nlate[y, x] = {stencil('h')} + {stencil('g')}\n",
}


@pytest.mark.parametrize("name", CHAINS)
def test_tiles_around_updates_can_be_built(name):
    pipeline = vecc.Pipeline(TextSource("test.vp", TILED + CHAINS[name]), Options(sizes=(("H", 2048), ("W", 2048))))
    assert_agrees(pipeline, {"H": 19, "W": 70}, "aligned")


def test_threads_do_not_share_a_scan_that_reads_ahead():
    text = "f: InOut[i32, H, W]\nfor k in range(1, W - 1):\n    f[y, k] = f[y, k - 1] + f[y, k + 1]\n"
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(sizes=(("H", 64), ("W", 1 << 16))))
    assert_agrees(pipeline, {"H": 2, "W": 2500}, "aligned")
    with pytest.raises(vecc.Error, match="it reads ahead of what it stores"):
        vecc.loads(f"{text}f.update(0).gpu_tile(y, yo, yi, 4).scan(k, 4, threads=32)\n")
