"""A halo is right if chunks that overlap by it give what one call gives."""

import random

import numpy as np
import pytest

import vecc

IMAGES = "src: In[i32, H, W]\nout: Out[i32, H, W]\n"
ROWS = "src: In[i32, N]\nout: Out[i32, N]\n"


def assert_chunks_agree(pipeline, axis, halo, whole, chunk, **scalars):
    before, after = halo
    expected, extent = pipeline(src=whole, **scalars), whole.shape[axis]
    for start in range(0, extent, chunk):
        first, stop = max(start - before, 0), min(start + chunk, extent)
        result = pipeline(src=whole.take(range(first, min(stop + after, extent)), axis), **scalars)
        kept = result.take(range(start - first, stop - first), axis)
        assert np.array_equal(kept, expected.take(range(start, stop), axis)), (axis, halo, whole.shape, chunk, start)


@pytest.mark.parametrize(
    ("body", "halo"),
    [
        ("out[y, x] = src[y, x]", ((0, 0), (0, 0))),
        ("e = clamp_edges(src)\nf[y, x] = e[y, x - 1] + e[y, x + 2]\nout[y, x] = f[y + 3, x - 1]", ((0, 3), (2, 1))),
        ("e = constant_edges(src, 0)\nout[y, x] = sum(e[y + k, x] for k in range(-2, 3)) > 0", ((2, 2), (0, 0))),
        ("e = mirror_edges(src)\nout[y, x] = e[y - 1, x + 1] + e[y + 1, x - 1]", ((1, 1), (1, 1))),
        ("out[y, x] = mirror_edges(src)[y, x + 2]", ((0, 0), (2, 2))),
        ("g[y, x] = clamp_edges(src)[y, x + 1]\nout[y, x] = clamp_edges(g, shape=(H, W))[y, x - 1]", ((0, 0), (1, 1))),
        ("out[y, x] = src[y, x - 1] if x > 0 else 7", ((0, 0), (1, 0))),
        ("out[y, x] = src[y + 1 if y < H - 1 else H - 1, x - 1 if x > 0 else 0]", ((0, 1), (1, 0))),
        ("out[y, x] = 0 if x < 3 or y == H - 1 else src[y, x]", ((0, 1), (3, 0))),
        ("out[y, x] = max(src[y, k] for k in range(max(x - 1, 0), min(x + 3, W)))", ((0, 0), (1, 2))),
        ("d[y, x] = clamp(src[y, x], -2, 3)\nout[y, x] = clamp_edges(src)[y, x + d[y, x]]", ((0, 0), (2, 3))),
        ("out[y, x] = 0\nfor k in range(3):\n    out[y, x] += clamp_edges(src)[y - k, x]", ((2, 0), (0, 0))),
        ("f[y, x, k] = clamp_edges(src)[y, x + k]\nout[y, x] = f[y, x, 0] + f[y, x, 2]", ((0, 0), (0, 2))),
        ("out[y, x] = wrap_edges(src)[y, x + 1]", ((0, 0), None)),
        ("out[y, x] = src[y, x - 1 if x > 0 else W - 1]", ((0, 0), None)),
        ("out[y, x] = src[y, x] + i32(x)", ((0, 0), None)),
        ("out[y, x] = src[y, x] * i32(H)", (None, (0, 0))),
        ("out[y, x] = src[y, x] if y % 2 == 0 else 0", (None, (0, 0))),
        ("out[y, x] = src[y, x] if x < y else 0", (None, None)),
        ("out[y, x] = src[y, x] if W > 5 else 0", ((0, 0), None)),
        ("out[y, x] = src[y, x] - src[0, x]", (None, (0, 0))),
        ("out[y, x] = i32(argmax(clamp_edges(src)[y, k] for k in range(x, x + 3)))", ((0, 0), None)),
        ("half[y, x] = clamp_edges(src)[y, 2 * x + 1]\nout[y, x] = half[y, x // 2]", ((0, 0), None)),
        ("out[y, x] = src[y, x] - max(src[y, k] for k in range(W))", ((0, 0), None)),
        ("out[y, x] = src[H - 1 - y, x]", (None, (0, 0))),
        ("out[y, x] = clamp_edges(src)[x, y]", (None, None)),
        ("out[y, x] = src[y, x]\nfor k in range(1, W):\n    out[y, k] += out[y, k - 1]", ((0, 0), None)),
    ],
)
def test_halo(body, halo):
    pipeline = vecc.loads(IMAGES + body, device="reference")
    assert pipeline.halo() == {"src": halo}
    image = np.random.default_rng(0).integers(-9, 9, (9, 11), np.int32)
    for axis in (axis for axis in (0, 1) if halo[axis]):
        assert_chunks_agree(pipeline, axis, halo[axis], image, 2)


@pytest.mark.parametrize(
    ("text", "halos"),
    [
        ("a: In[u8, M]\nout: Out[u8, N]\nout[x] = a[clamp(x * M // N, 0, M - 1)]", {"a": (None,)}),
        ("a: In[u8, N + 2]\nout: Out[u8, N]\nout[x] = a[x + 2]", {"a": (None,)}),
        ("a: In[u8, N]\nout: Out[u8, 2 * N]\nout[x] = a[x // 2]", {"a": (None,)}),
        ("a: In[u8, H, W]\nout: Out[u8, W, H]\nout[x, y] = a[y, x]", {"a": (None, None)}),
        ("a: In[u8, N, N]\nout: Out[u8, N, N]\nout[y, x] = a[y, x]", {"a": (None, None)}),
        ("a: In[u8, N]\nb: Out[u8, N]\nc: Out[u8]\nb[x] = a[x]\nc[()] = a[0]", {"a": (None,)}),
        ("a: In[u8, H, W]\nout: Out[u8, H]\nout[y] = max(a[y, k] for k in range(W))", {"a": ((0, 0), None)}),
        ("a: In[u8, H, W, 3]\nout: Out[u8, H, W]\nout[y, x] = a[y, x, 1]", {"a": ((0, 0), (0, 0), None)}),
        ("a: InOut[u8, N]\na[x] += 1", {"a": ((0, 0),)}),
        ("a: InOut[u8, N]\nold = clamp_edges(a)\na[x] -= old[x - 1]", {"a": (None,)}),
        (
            "a: In[u8, N]\nb: In[u8, N]\nt: In[u8, 256]\nout: Out[u8, N]\nout[x] = t[a[x]] + clamp_edges(b)[x + 1]",
            {"a": ((0, 1),), "b": ((0, 1),), "t": (None,)},
        ),
    ],
)
def test_shapes(text, halos):
    assert vecc.loads(text).halo() == halos


@pytest.mark.parametrize("type", ["u8", "i32", "i64"])
def test_a_halo_that_depends_on_a_scalar(type):
    body = f"r: {type}\ngain: i32\ne = clamp_edges(src)\nout[y, x] = gain * max(e[y, x + k] for k in range(i64(r)))"
    box = vecc.loads(IMAGES + body)
    assert box.halo(r=5) == {"src": ((0, 0), (0, 4))}
    with pytest.raises(vecc.Error, match="the halo depends on r"):
        box.halo()


def test_a_halo_that_depends_on_a_size():
    body = "taps: In[i32, K]\nout[x] = max(taps[k] * clamp_edges(src)[x + k - K // 2] for k in range(K))"
    assert vecc.loads(ROWS + body).halo()["src"] == (None,)
    assert vecc.loads(ROWS + body).halo(K=5, N=100) == {"src": ((2, 2),), "taps": (None,)}


def random_stencil(rng, source):
    """Most can be cut. The rest are near misses."""

    def small():
        return rng.randint(-3, 3)

    def edged(kinds=("clamp", "clamp", "mirror", "mirror", "constant")):
        kind = rng.choice(kinds)
        return f"{kind}_edges({source}, {'5, ' * (kind == 'constant')}shape=(N,))"

    def test():
        edge = rng.choice([f"{small() + 1}", f"N + {small() - 1}"])
        sides = rng.sample([f"x + {small()}", edge], 2)
        return f"{sides[0]} {rng.choice(['<', '<=', '==', '!=', '>', '>='])} {sides[1]}"

    usual = [
        lambda: f"{edged()}[x + {small()}]",
        lambda: f"{edged()}[x + {small()}]",
        lambda: f"{edged()}[x + {small()}]" if source == "src" else f"{source}[x + {small()}]",
        lambda: f"({edged()}[x + {small()}] if {test()} else {small()})",
        lambda: f"i32(sum(i32(k) * {edged()}[x + k] for k in range({small()}, {small() + 2})))",
        lambda: f"i32(sum({source}[k] for k in range(max(x + {small()}, 0), min(x + {small() + 2}, N))))",
        lambda: f"{edged()}[x + clamp({edged()}[x], -1, {rng.randint(0, 2)})]",
        lambda: f"{edged()}[{rng.choice(['min', 'max'])}(x + {small()}, {rng.choice(['', 'N + '])}{small()})]",
        lambda: f"{edged()}[abs(x + {small()})]",
        lambda: f"i32(min(x, 2) + min(N - x, {rng.randint(1, 3)}))",
        lambda: f"{edged()}[x + {small()} if {test()} else {rng.choice(['x', 'x', '0', 'N - 1'])}]",
    ]
    unusual = [
        lambda: f"{edged(['wrap'])}[x + {small()}]",
        lambda: f"{edged()}[{rng.choice(['x // 2 * 2', 'x ^ 1', 'N - 1 - x', '2 * x', '1', 'N - 1', 'x + N'])}]",
        lambda: f"i32({rng.choice(['x', 'N', 'N - x', 'x % 3', '2 * x < N', 'u8(x) < 3', 'min(x, N - 2)'])})",
        lambda: f"mirror_edges({source}, shape=(max(N - 1, 1),))[x + {small()}]",
    ]
    terms = [rng.choice(unusual if rng.random() < 0.06 else usual)() for _ in range(rng.randint(1, 2))]
    return " * 3 + ".join(terms)


def random_program(rng):
    lines, source = [], "src"
    for name in [*(f"f{n}" for n in range(rng.randint(0, 2))), "out"]:
        lines.append(f"{name}[x] = i32({random_stencil(rng, source)})")
        if (chance := rng.random()) < 0.15:
            lines.append(f"for j in range(2):\n    {name}[x] = {name}[x] * 2 + i32({random_stencil(rng, source)})")
        elif chance < 0.2:
            lines.append(rng.choice([f"{name}[0] = 1", f"for j in range(1, N):\n    {name}[j] += {name}[j - 1]"]))
        source = name
    return ROWS + "\n".join(lines)


def check_random_program(rng):
    """Whether it has a halo."""
    text = random_program(rng)
    pipeline = vecc.loads(text, device="reference")
    [halo] = pipeline.halo()["src"]
    if halo:
        whole = np.array([rng.randint(-99, 99) for _ in range(sum(halo) + rng.randint(1, 4))], np.int32)
        try:
            assert_chunks_agree(pipeline, 0, halo, whole, 1)
        except (AssertionError, vecc.Error) as error:
            raise AssertionError(text) from error
    return bool(halo)


def test_random_programs_in_chunks():
    with_halo = sum(check_random_program(random.Random(seed)) for seed in range(50))
    assert 20 <= with_halo <= 45


def test_a_halo_suits_every_type_of_a_choice():
    pipeline = vecc.loads(
        "T = f16 | f32 | f64 | u8\nsrc: In[T, H, W]\nout: Out[T, H, W]\nedge = clamp_edges(src)\n"
        "out[y, x] = sqrt(edge[0 if T == f64 else y, x + (3 if T == f32 else -1)])"
    )
    assert pipeline.halo() == {"src": (None, (1, 3))}
    assert pipeline.halo(T="f32") == {"src": ((0, 0), (0, 3))}
