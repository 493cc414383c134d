"""Reads under a condition on data: made regardless where they are safe, and never where they are not."""

import pytest

import vecc
from tests.support import assert_agrees, built, check_everywhere, profile_of, widths

IMAGES = "src: In[u8, H, W]\nout: Out[u8, H, W]\n"
SIZES = [{"H": 1, "W": 1, "N": 1}, {"H": 5, "W": 83, "N": 40}]


@pytest.mark.parametrize("edges", ["clamp_edges(src)", "constant_edges(src, 7)", "wrap_edges(src)"])
def test_lazy_conditions_load_what_eager_ones_do(edges):
    head = f"{IMAGES}e = {edges}\nv = src[y, x]\n"
    lazy = head + "out[y, x] = u8(v > e[y, x - 1] and v > e[y, x + 1] or v > e[y - 1, x] and v > e[y + 1, x])\n"
    eager = head + "out[y, x] = u8((v > e[y, x - 1]) & (v > e[y, x + 1]) | (v > e[y - 1, x]) & (v > e[y + 1, x]))\n"
    assert sorted(widths(built(lazy), "src", "load")) == sorted(widths(built(eager), "src", "load"))
    assert_agrees(check_everywhere(lazy, SIZES, ("aligned", "odd")), SIZES[-1], device="cpu")


@pytest.mark.parametrize(
    "body",
    [
        "out[y, x] = other[src[y, x]] if src[y, x] < N else 0",
        "out[y, x] = other[x] if src[y, x] > 9 and x < N else 1",
        "out[y, x] = src[y, x - 200] if x > i32(src[y, x]) + 199 else 2",
        "out[y, x] = (src[y, x], clamp_edges(other)[x], 3)[src[y, x] % 3]",
        "out[y, x] = u8(sum(src[y, k] for k in range(W - 1, x, -1) if src[y, k] > 9 and src[y, k - 1] > 9))",
        "f[y, x] = src[y, x] // 3\nout[y, x] = f[y, x - 1] if src[y, x] > 99 and x > 0 else f[y, x]\n"
        "out.gpu_tile(y, x, yo, xo, yi, xi, 2, 32)\nf.compute_at(out, xo)",
    ],
)
def test_a_read_that_its_condition_keeps_in_bounds_stays_there(body):
    check_everywhere(f"{IMAGES}other: In[u8, N]\n{body}\n", SIZES, ("dense",))


def test_a_condition_on_whole_rows_still_saves_their_loads():
    head = f"{IMAGES}keep: In[u8, H]\n"
    some, every = (f"{head}out[y, x] = src[y, x] if keep[y] > {least} else 0\n" for least in (200, 0))
    sizes = {"H": 32, "W": 512}
    assert profile_of(some, sizes).sectors < 0.8 * profile_of(every, sizes).sectors
    assert_agrees(vecc.loads(some), sizes)


def chain_of(first, link, length):
    lines = [f"v{n} = {link.format(last=f'v{n - 1}', n=n)}" for n in range(1, length + 1)]
    head = "a: In[i32, W]\nb: In[i32, W]\nout: Out[i32, W]\ne = clamp_edges(a)\nf = mirror_edges(b)\n"
    return "\n".join([head, f"v0 = {first}", *lines, f"out[x] = i32(v{length})\n"])


SKIPS = "{last} + 1 if e[x + {n}] % 2 == 0 else {last} * 3 if f[x + {n}] % 16 > 0 else 7"


@pytest.mark.parametrize(
    ("first", "link"),
    [
        ("a[b[x] % 64] if b[x] % 64 < W else 0", SKIPS),
        ("e[x] > 0", "(e[x + {n}] > 0 and {last}) or (x + {n} < W and b[x + {n}] > 0 and not {last})"),
    ],
)
def test_a_chain_whose_branches_share_each_link_stays_small(first, link):
    text = chain_of(first, link, 12)
    assert len(widths(built(text), "a", "load")) < 12 * 16
    check_everywhere(text, [{"W": 1}, {"W": 45}], ["aligned"])


def test_such_a_chain_over_a_generator_that_cannot_be_shared_is_refused():
    with pytest.raises(vecc.Error, match="long chain of conditions"):
        built(chain_of("i32(sum(e[x + k] for k in range(b[x])))", SKIPS, 13))
