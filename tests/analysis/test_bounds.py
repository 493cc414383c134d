from itertools import product
from pathlib import Path

import pytest

from vecc.analysis.bounds.inference import infer_bounds
from vecc.frontend import parse
from vecc.ir.arithmetic import evaluate
from vecc.ir.errors import Error
from vecc.ir.expr import const

PROGRAMS = sorted((Path(__file__).parents[2] / "testdata" / "pipelines").glob("*/*.vp"))
HEADER = "src: In[i32, N]\nreal: In[f32, N]\nother: In[i32, M]\nout: Out[i32, N]\nshift: i64 = 2\n"
SIZES = (0, 1, 2, 3, 37, 1000)


def analysed(text):
    pipeline = parse(text, "test.vp")
    return pipeline, infer_bounds(pipeline)


def launch_values(pipeline, size, **given):
    return {p.variable: given.get(p.name, size if p.default is None else p.default) for p in pipeline.parameters}


def faults(pipeline, bounds, size, **given):
    values = launch_values(pipeline, size, **given)
    failed = [check for check in bounds.checks if not evaluate([check.condition], values)[0]]
    return [check.message.format(*evaluate(check.shown, values)) for check in failed]


def region(text, name, size):
    pipeline, bounds = analysed(HEADER + text)
    return [tuple(evaluate(extent, launch_values(pipeline, size))) for extent in bounds.regions[name]]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_sample_programs_pass_at_every_size_that_their_facts_allow(path):
    pipeline, bounds = analysed(path.read_text(encoding="utf-8"))
    for size in SIZES:
        if path.stem != "rotary" or size % 2 == 0:
            assert faults(pipeline, bounds, size) == []


@pytest.mark.parametrize(
    "body",
    [
        "src[x - 1] if x > 0 else 0",
        "0 if x == N - 1 else src[x + 1]",
        "src[x - 1] if x != 0 else 0",
        "0 if x < 2 or x >= N - 2 else src[x - 2] + src[x + 2]",
        "src[x - 1] if x == 1 or x > 3 else 0",
        "src[2 * x + 1] if not 2 * x + 2 > N else 0",
        "src[x + shift] if 0 <= x + shift < N else 0",
        "src[x * shift + 1] if 0 <= x * shift < N - 1 else 0",
        "src[src[x]] if 0 <= src[x] < N else 0",
        "src[src[x] + 1] if likely(0 <= src[x] < N - 1) else 0",
        "src[5] if N > 5 else 0",
        "src[N - 5 if N >= 5 else 0]",
        "src[clamp(src[x], 0, N - 1)] + src[src[x] % N] + src[min(u32(src[x]), N - 1)]",
        "src[x - x % 4] + src[x % 64] + src[x & 15] + src[x & -4] + src[x >> shift] + src[i32(x)] + src[u8(x)]",
        "src[(x * 6364136223846793005 >> 33) % N]",
        "src[i32(clamp(real[x], 0, N - 1))] + src[i32(x * 0.5)] + src[i32(sqrt(x))]",
        "src[i32(real[x])] if 0 <= real[x] < N else 0",
        "src[i32(round(x * ((N - 1) / max(N - 1, 1))))] + src[i32(fma(f32(x), 0.5, 0.25))]",
        "(1, 2, 3)[i32(sin(real[x]) + 1)] + (1, 2)[i32(src[x] > 0)] + (1, 2, 3, 4)[u32(src[x]) >> 30]",
        "(1, 2, 3, 4)[sum((1, 2, 1)[k] * (src[x] & 3) for k in range(3)) // 4]",
        "src[argmin(src[k] for k in range(N))] + src[min(k for k in range(x, N))]",
        "max(src[k - x] for k in range(x, N)) + max(src[x + k] for k in range(N - x))",
        "max(src[x + k] for k in range(-2, 3) if -k <= x < N - k)",
        "max((1, 2, 3)[k - x + 1] for k in range(max(x - 1, 0), min(x + 2, N)))",
        "max(src[k + 1] for k in range(0, N - 1, 2)) + max(src[k] for k in range(N - 1, -1, -1))",
        "max(src[k] for k in range(clamp(src[x], 0, N)))",
        "(src[x], src[x - 1])[min(x, 1)]",
        "mirror_edges(src)[3 * x - 7] + wrap_edges(src)[x + 9] + constant_edges(src, 0)[src[x]]",
    ],
)
def test_valid_reads_pass(body):
    pipeline, bounds = analysed(HEADER + f"out[x] = {body}")
    assert [faults(pipeline, bounds, size) for size in SIZES] == [[]] * len(SIZES)


@pytest.mark.parametrize("test", ["x % 2 == 0", "x & 1 != 0", "(x + 1) % 3 < 2", "x % 6 >= 4", "x // 2 % 3 == 1"])
def test_a_test_of_a_remainder_allows_just_the_reads_that_stay_inside(test):
    for spare, offset in product(range(3), range(-5, 6)):
        text = f"a: In[i32, 6 * N + {spare}]\nout: Out[i32, 6 * N + {spare}]\nout[x] = a[x + {offset}] if {test} else 0"
        stays_inside = all(0 <= x + offset < 12 + spare for x in range(12 + spare) if eval(test))
        try:
            is_allowed = not faults(*analysed(text), 2)
        except Error:
            is_allowed = False
        assert is_allowed == stays_inside, text


@pytest.mark.parametrize(
    "text",
    [
        "half[x] = x // 2\nout[x] = src[half[x]]",
        "f[x] = src[x]\nout[x] = f[x - 1] if x > 0 else 0",
        "f[x] = src[x]\nout[x] = mirror_edges(f, shape=(N,))[x - 3]",
        "f[x] = src[x]\nfor k in range(1, N):\n  f[k] += f[k - 1]\nout[x] = f[x]",
        "f[x] = i32(x * x)\nout[x] = f[src[x]] + f[x * 6364136223846793005]",
        "b[x] = (0, 0)\nfor k in range(N):\n"
        "  b[x] = (max(b[x][0], src[k]), i32(k) if src[k] > b[x][0] else b[x][1])\nout[x] = src[b[x][1]]",
        "s[y, x] = src[y] + src[x]\nfor k in range(1, N):\n  s[y, k] += s[y, k - 1]\n"
        "for k in range(1, N):\n  s[k, x] += s[k - 1, x]\nout[x] = s[x, x]",
    ],
)
def test_valid_programs_pass(text):
    pipeline, bounds = analysed(HEADER + text)
    assert [faults(pipeline, bounds, size) for size in SIZES] == [[]] * len(SIZES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("out[x] = src[x + 1]", "src is read out of bounds on axis 0: from 1 to N, but the extent is N"),
        ("out[x] = src[x]\nout[N] = 0", "out is written out of bounds"),
        ("out[x] = (1, 2, 3)[src[x] & 3]", "the table is read out of bounds: from 0 to 3"),
        ("out[x] = src[src[x]]", "nothing bounds the index into src"),
        ("out[x] = src[min(src[x], N - 1)]", "nothing bounds"),
        ("out[x] = src[i32(real[x])]", "nothing bounds"),
        ("f[x] = src[x]\nout[x] = f[src[x] // 2]", "nothing bounds"),
        ("f[x] = 0\nfor k in range(N):\n  f[src[k]] += 1\nout[x] = f[x]", "f has updates"),
        ("out[x] = 0\nif 0 <= out[0] < N:\n  for k in range(2):\n    out[0] += src[out[0]]", "nothing bounds"),
    ],
)
def test_compile_errors(text, message):
    with pytest.raises(Error) as caught:
        analysed(HEADER + text)
    assert message in caught.value.message
    assert "clamp" in caught.value.help
    assert caught.value.span.line > HEADER.count("\n")


def test_a_failed_check_gives_the_range_and_the_extent():
    found = analysed(HEADER + "out[x] = other[x + 1] + other[x + 2]")
    assert faults(*found, 5) == ["other is read out of bounds on axis 0: from 2 to 6, but the extent is 5"]
    assert faults(*found, 5, M=7) == faults(*found, 0) == []


@pytest.mark.parametrize("wrapper", ["clamp_edges", "mirror_edges", "wrap_edges"])
def test_an_empty_buffer_has_no_edge(wrapper):
    found = analysed(HEADER + f"out[x] = {wrapper}(other)[x - 1]")
    assert faults(*found, 5, M=0) == ["other is read here, but it is empty: axis 0 has extent 0"]
    assert faults(*found, 5, M=1) == []


def test_an_index_that_wraps_is_refused():
    found = analysed(HEADER + "out[x] = other[x * shift]")
    assert faults(*found, 5, M=9) == []
    assert faults(*found, 5, M=9, shift=2**62)


def test_facts_remove_checks():
    assert analysed(HEADER + "out[x] = other[x + shift]\nassume(0 <= shift < 4, M >= N + 3)")[1].checks == ()


@pytest.mark.parametrize(
    "text",
    [
        "out[x] = other[0]\nassume(M % 2 == 1)",
        "out[x] = src[x + (M + N) % 3]\nassume((M + N) % 3 == 0)",
        "out[x] = src[x | 3]\nassume(N % 4 == 0)",
    ],
)
def test_remainders_remove_checks(text):
    assert analysed(HEADER + text)[1].checks == ()


def test_a_wide_product_is_checked_whole():
    """`(N - 1) * shift` is 0 here, though `N * shift` is near overflow."""
    assert faults(*analysed(HEADER + "out[x] = other[x * shift]"), 1, shift=2**62) == []


def test_regions():
    stencil = "f[x] = i32(x)\nout[x] = f[x - 1] + f[2 * x]"
    assert region(stencil, "f", 5) == [(-1, 10)]
    assert region(stencil, "f", 0)[0][1] == 0
    assert analysed(HEADER + stencil)[1].regions["f"][0].start is const(-1)
    assert region("f[x] = 0\nfor k in range(N):\n  f[i8(src[k])] += 1\nout[x] = f[x]", "f", 200) == [(-128, 328)]
    assert analysed(HEADER + "f[x] = i32(x)\nout[x] = f[src[x]]")[1].regions["f"] is None


def test_a_deep_chain():
    stages = "".join(f"f{n + 1}[x] = min(f{n}[x - 1], f{n}[x + 1])\n" for n in range(1200))
    assert region(f"f0[x] = src[x % N] % N\n{stages}out[x] = src[f1200[x]]", "f0", 5) == [(-1200, 2405)]


@pytest.mark.parametrize(
    "step",
    [
        "src[x - {n}] if x == {n} else t{n}",
        "t{n} + 1 if src[x] > {n} else t{n} * 2",
        "min(t{n} + {n}, N - 1) if src[t{n}] > {n} else max(t{n} - {n}, 0)",
    ],
)
def test_a_long_run_of_choices(step):
    steps = "".join(f"t{n + 1} = {step.format(n=n)}\n" for n in range(40))
    assert faults(*analysed(f"{HEADER}t0 = x\n{steps}out[x] = src[t40 % N]"), 37) == []
