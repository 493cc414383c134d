"""Bad input raises `Error`, with its place and cause."""

import random
import re
import sys
from pathlib import Path

import pytest

from vecc.frontend import parse
from vecc.ir.errors import Error

ROOT = Path(__file__).parents[2]
HEAD = "src: In[u8, H, W]\nout: Out[u8, H, W]\n"
COPY = "out[y, x] = src[y, x]\n"

# What follows HEAD, the text that the carets start at, and part of the message.
CASES = [
    ("", "out:", "the output `out` is never defined"),
    ("outt[y, x] = 0", "out:", "is `outt`, on line 3, a misspelling?"),
    ("out(x, y) = 0", "out(", "write `out[x, y] = ...`"),
    ("out[y, x] = src(x, y)", "src(", "square brackets"),
    ("out[y, x] = scr[y, x]", "scr", "did you mean `src`?"),
    ("out[y, x] = u8(sqr(x))", "sqr", "did you mean `sqrt`?"),
    ("out[y, x] = select(x > 0, 1, 0)", "select", "a if condition else b"),
    ("out[y, x] = src[y, x] && 1", "& 1", "`and`"),
    *(
        (f"g[i] = 0\ndef bump():\n g[0] += 1\n return 1\n{call}", "g[0]", "is called under a loop or a run-time")
        for call in (
            "f[i] = 0\nfor k in range(W):\n f[k] += bump()",
            "f[i] = 0\nif W > 1:\n f[0] += bump()",
            "t = sum(bump() for k in range(W))",
            "t = bump() if W > 1 else 0",
            "t = W > 1 and bump() > 0",
        )
    ),
    ("t = 1\ndef h(): return t + 1\nf[i] = 0\nfor k in range(W):\n t = k\n f[k] = h()", "t + 1", "pass `t` as an"),
    ("import os", "import", "`import` is not part of"),
    ("while True: pass", "while", "`while` is not part of"),
    ("f = lambda: 0", "lambda", "write a helper"),
    ("out[y, x] = src[y, 1:]", "1:", "a slice"),
    ("t = src[y, x + k]\nout[y, x] = sum(t for k in range(3))", "k]", "exists only inside it"),
    ("f[x] = f[x - 1]", "f[x - 1]", "a cycle"),
    ("f[x] = g[x]\ng[x] = f[x]", "g[x]", "before its definition on line 4"),
    ("out[y, x] = out[y, x]", "out[y, x]", "read before it is defined"),
    ("def f(n): return f(n + 1)\nR = f(0)", "f(n + 1)", "more than 2,000 calls deep"),
    ("def f(n): return 1 if n == 0 else f(n - 1) + f(n - 1)\nR = f(99)", "", "the program is too large"),
    ("t = (1, 1)\n" + "t = (t, t)\n" * 99, "(t, t)", "nested more than 32 deep"),
    ("R = 9 ** 9 ** 9", "9 ** 9 ** 9", "more than 1,024 bits"),
    ("R = 1 << 10 ** 12", "1 <<", "more than 1,024 bits"),
    ("R = 1 // 0", "1 // 0", "divides by zero"),
    ("R = (-8) ** 0.5", "(-8)", "not defined for"),
    ("R = f32(W) ** 10 ** 9", "f32", "at most 1,024"),
    ("R = " + "(" * 5000 + "1" + ")" * 5000, "(", "nested more than 200 deep"),
    ("R = " + "-" * 50_000 + "1", "R", "too deeply nested"),
    ("R = 1" + "+1" * 50_000, "R", "too long"),
    ("R = \0", "", "binary data"),
    ("out[y, x] = src[y, x] + 256", "src", "256 does not fit u8"),
    ("out[y, x] = u16(src[y, x])", "u16", "sat(u8, ...)"),
    ("out[y, x] = 0.5", "0.5", "without a cast"),
    ("R = u64(W) + W", "u64", "no integer type holds both"),
    ("R = f64(W) * (1 / W)", "f64", "1 / f64(W)"),
    ("f[x] = x / 3\nR = f64(W) * f[0]", "f64", "1 / f64(W)"),
    ("R = (W > 0) + (H > 0)", "(W", "bools alone"),
    ("R = 2 ** W", "2", "1 << n"),
    ("R = 1 if W else 0", "W else", "must be a bool"),
    ("out[y, x] = src[y, x / 2]", "x / 2", "divide with `//`"),
    ("out[y, x] = src[x]", "src", "has 2 axes, but is given 1 index"),
    ("R = [1, 2][-1]", "[1", "do not count from the end"),
    ("R = [[1], [2, 3]][W]", "[[", "cannot choose at run time"),
    ("f[x] = src[y, x]\n" + COPY, "y, x]", "is not an index of `f`"),
    ("t = src[y, x]\nf[x] = t\n" + COPY, "t", "`t` depends on `y`"),
    ("t = src[y, x]\nout[y, x] = max(t for x in range(W))", "t for", "under a loop of that name"),
    ("def t(): return src[y, x]\nout[y, x] = max(t() for x in range(W))", "t()", "under a loop of that name"),
    ("out[H, W] = 0", "H, W", "already a size"),
    ("f[x, x] = 0", "x]", "two axes"),
    ("W = 4", "W", "already a size"),
    ("src[y, x] = 0", "src", "`InOut`"),
    ("hist[0] += 1", "hist", "updated before it is defined"),
    (COPY + "out[y, x] += out[y, x - 1]", "out[y, x - 1]", "only at `x` on axis 1"),
    (COPY + "out[y, x] /= 2", "out", "without a cast"),
    (COPY + "old = out\nout[0, 0] = 1\nold[0, 0] = 2", "old", "from before an update"),
    (COPY + "for k in range(W):\n out[0, k] = 1\n out[1, k] = 1", "out[1", "one assignment"),
    (COPY + "if W > 0:\n out[0, 0] = 1\nelse:\n out[0, 0] = 2", "if", "cannot have an `else`"),
    (COPY + "t = u8(0)\nfor k in range(W):\n t += src[0, k]\n out[0, k] = t", "t +=", "one iteration to the next"),
    (COPY + "t = 0\nfor k in range(W):\n t = k\n out[0, k] = t\nout[0, 0] = t", "t", "does not outlive"),
    (COPY + "for k in range(0, W, H): out[0, k] = 1", "H)", "must be a constant"),
    (COPY + "def g(f):\n h[x] = f[0, x]\n return h\nout[0, 0] = g(out)[1]", "h[x]", "in the middle of an update"),
    ("f[x] = 0\ne = clamp_edges(f)", "clamp", "shape=(H, W)"),
    ("def f(a, b): return a\nR = f(1)", "f(1)", "called as `f(a, b)`"),
    ("def f(): n: i32\nf()", "n:", "cannot hold a declaration"),
    ("a: In[float32, W]", "float32", "write `f32`"),
    ("a: In[u8, src[0, 0]]", "src", "a dimension cannot read `src`"),
    ("out[y, x] = src.stride(0)", "out", "only in a fact"),
    ("assume(4 % 3 == 0)", "4", "never true"),
    ("assume(aligned(out, 12))", "12", "power of two"),
    ("assume(alinged(out, 16))", "alinged", "did you mean `aligned`?"),
    ("assume(out.stride(2) == 1)", "out", "no axis 2"),
    ("W % 4 == 0", "W", "assume(...)"),
    (COPY + "out.vectorise(x, 4)", "vectorise", "did you mean `vectorize`?"),
    (COPY + "out.vectorize(x, W)", "W)", "must be a constant"),
    (COPY + "out.update(0).atomic()", "update", "has 0 updates"),
    (COPY + "out.reduction(0)", "reduction", "has 0 generators"),
    (COPY + "clamp_edges(src).compute_root()", "clamp", "define a function from it"),
    (COPY + 'local("blur.t", 0).inline()', "local", "there is no function `blur.t`"),
]


def failure(text, **options):
    with pytest.raises(Error) as caught:
        parse(text, "t.vp", **options)
    return caught.value


@pytest.mark.parametrize(("text", "place", "cause"), CASES, ids=[case[0][-40:] for case in CASES])
def test_place_and_cause(text, place, cause):
    recursion_limit = sys.getrecursionlimit()
    error = failure(HEAD + text)
    assert cause in str(error)
    assert error.span.text[error.span.column - 1 :].startswith(place)
    assert sys.getrecursionlimit() == recursion_limit


@pytest.mark.parametrize(("text", "cause"), [("", "empty"), ("# soon\n", "empty"), ("a: In[u8, N]", "no output")])
def test_nothing_to_compile(text, cause):
    assert cause in failure(text).message


@pytest.mark.parametrize(
    ("options", "file", "cause"),
    [
        ({"define": {"RADIS": "1"}}, "-D", "did you mean `RADIUS`?"),
        ({"define": {"W": "1"}}, "-D", "given at run time"),
        ({"define": {"RADIUS": "f32"}}, "-D", "must be a constant"),
        ({"define": {"RADIUS": ""}}, "-D", "expected a value"),
        ({"assume": ["W = 4"]}, "--assume", "expected a fact"),
        ({"assume": ["w == 4"]}, "--assume", "did you mean `W`?"),
    ],
)
def test_bad_options(options, file, cause):
    error = failure(HEAD + COPY + "RADIUS = 2", **options)
    assert error.span.file == file
    assert cause in str(error)


TOKEN = re.compile(r'"[^"\n]*"|\d+\.\d+|\w+|\*\*|//|<<|>>|[-+*|<>=!]=|\s+|.')
ODD = [
    *(
        "()",
        "[]",
        "(1,)",
        "[[]]",
        "[0.5, 1]",
        "(1, (2, 3))",
        "None",
        "True",
        "...",
        "1j",
        "''",
        "-1",
        "0",
        "nan",
        "inf",
    ),
    *("1e999", "2**64", "2**1023", "bool", "f16", "u64", "len", "sum", "argmax", "sat", "bitcast", "local", "isnan"),
    *("out.address", "src.stride(0)", "clamp_edges(src)", "(1 if x > 0 else 2)", "[1.5, 0][x]", "u64(x)", "(x > 0)"),
]


def mutated(text, words, rng):
    """Mostly swaps a name or number for another, which keeps the syntax valid and so reaches the checks behind it."""
    tokens = TOKEN.findall(text)
    for _ in range(rng.randint(1, 2)):
        at = rng.choice([n for n, token in enumerate(tokens) if not token.isspace()])
        if tokens[at][:1].isalnum():
            tokens[at] = rng.choice(rng.choice([ODD, words, [t for t in tokens if t[:1].isalnum()]]))
        elif tokens[at] not in "()[],:." or rng.random() < 0.1:
            tokens[at] = rng.choice(["+", "/", "//", "**", "<<", "&", "<", "==", "=", "+=", ",", " and ", " "])
    return "".join(tokens)


def test_only_errors_come_out_of_mutated_programs_and_facts(rounds=1000, seed=0):
    rng = random.Random(seed)
    paths = sorted(ROOT.glob("testdata/pipelines/*/*.vp"))
    sources = [re.sub('""".*"""', "", path.read_text("utf-8")) for path in paths]
    facts = ["0 <= W % 4 < 2 and H == 8", "aligned(out, 16), dense(src)", "src.stride(0) % 4 == out.address"]
    words = sorted({word for text in sources + facts for word in re.findall(r"\w+", text)})
    refused = 0
    for round in range(rounds):
        text, assume = mutated(rng.choice(sources), words, rng), []
        if round % 5 == 0:
            text, assume = HEAD + COPY, [mutated(rng.choice(facts), words, rng)]
        try:
            parse(text, "t.vp", assume=assume)
        except Error as error:
            assert str(error).startswith(("t.vp:", "--assume:")), (text, assume)
            refused += 1
    assert rounds / 2 < refused < rounds
