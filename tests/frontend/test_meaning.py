"""What programs mean: their types, and the shape of their IR."""

from pathlib import Path

import pytest

from vecc.frontend import parse
from vecc.ir.arithmetic import evaluate
from vecc.ir.expr import Op, var, walk
from vecc.ir.pipeline import Binding, Guard, Loop, StageName
from vecc.ir.printer import show
from vecc.ir.types import ELEMENT_TYPES

ROOT = Path(__file__).parents[2]
PARAMETERS = "".join(f"a_{name}: {name}\n" for name in ELEMENT_TYPES)
HEAD = "src: In[i32, N]\nout: Out[i32, N]\n"
COPY = HEAD + "out[x] = src[x]\n"


def func(text, name, **options):
    return [f for f in parse(text, "t.vp", **options).funcs if f.name == name][-1]


def value(expression):
    return func(f"{PARAMETERS}{COPY}f[x] = {expression}", "f").values[0]


def reads(f):
    """Each read as `name`, or as `current`."""
    nodes = [node for node in walk(f.expressions()) if node.op in (Op.CALL, Op.CURRENT)]
    return [node.call.func.name if node.op is Op.CALL else "current" for node in nodes]


@pytest.mark.parametrize("path", sorted(ROOT.glob("testdata/pipelines/*/*.vp")), ids=lambda path: path.stem)
def test_every_sample_is_well_typed_and_in_order(path):
    pipeline = parse(path.read_text("utf-8"), str(path))
    assert pipeline.name == path.stem
    for position, f in enumerate(pipeline.funcs):
        assert tuple(v.type for v in (f.update.values if f.update else f.values)) in (f.types, ())
        for node in walk(f.expressions()):
            if node.op is Op.CALL:
                assert node.call.func in pipeline.funcs[:position]
                assert [str(index.type) for index in node.args] == ["i64"] * node.call.func.rank
            elif node.op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX, Op.FMA):
                assert {arg.type for arg in node.args} == {node.type}


@pytest.mark.parametrize(
    ("expression", "type"),
    [
        ("1 + 2", "i32"),
        ("1 / 2", "f32"),
        ("x + N", "i64"),
        ("a_u8 + 1", "u8"),
        ("a_u8 + a_i8", "i16"),
        ("a_u32 * a_i8", "i64"),
        ("a_u64 + a_u8", "u64"),
        ("a_i64 + a_f16", "f16"),
        ("x + a_f16", "f32"),
        ("a_f16 + a_bf16", "f32"),
        ("a_f8e4m3 + a_f8e4m3", "f32"),
        ("a_f8e4m3 * a_bf16", "f32"),
        ("a_f8e5m2 * a_f64", "f64"),
        ("floor(a_f8e5m2)", "f32"),
        ("-sign(a_f8e5m2)", "f8e5m2"),
        ("min(a_f8e4m3, a_f8e5m2)", "f32"),
        ("max(a_f8e4m3, 0)", "f8e4m3"),
        ("a_f8e4m3 if a_bool else 1.5", "f8e4m3"),
        ("a_f8e4m3 if a_bool else -inf", "f32"),
        ("sat(f8e4m3, a_i64)", "f8e4m3"),
        ("a_u8 / 256", "f32"),
        ("a_u8 * 0.5", "f32"),
        ("a_bool + 1", "i32"),
        ("a_bool * a_u16", "u16"),
        ("a_u8 << a_i64", "u8"),
        ("a_f16 ** 3", "f16"),
        ("exp(a_bf16)", "bf16"),
        ("sqrt(a_u64)", "f32"),
        ("sqrt(2) * a_f64", "f64"),
        ("absd(a_i8, a_i8)", "u8"),
        ("bitcast(u32, a_f32)", "u32"),
        ("[1, 2][x] * a_u8", "i32"),
        ("[1, 2][0] * a_u8", "i32"),
        ("(1, 2)[0] * a_u8", "u8"),
        ("u16([1, 2])[x]", "u16"),
        ("2 * [1, 0.5][x] * a_f16", "f16"),
        ("[[1, 2], [3, 0.5]][0][0] * a_f64", "f64"),
        ("(255 if a_bool else 0) & a_u8", "u8"),
        ("sum(a_u8 for k in range(3))", "i64"),
        ("sum(a_u64 for k in range(3))", "u64"),
        ("prod(a_f16 for k in range(3))", "f32"),
        ("max(a_f16 for k in range(3))", "f16"),
        ("argmin(a_f16 for k in range(3))", "i64"),
        ("any(k > x for k in range(3))", "bool"),
    ],
)
def test_types(expression, type):
    assert str(value(expression).type) == type


def computed(expression, **arguments):
    root = value(expression)
    return evaluate([root], {v: arguments[v.symbol.name] for v in walk([root]) if v.op is Op.VAR})[0]


@pytest.mark.parametrize("symbol", ["<", "<=", ">", ">=", "==", "!="])
def test_comparisons_compare_true_values(symbol):
    for unsigned in (0, 5, 2**63 - 1, 2**63, 2**64 - 1):
        for signed in (-(2**63), -1, 0, 5, 2**63 - 1):
            names = {"a_u64": unsigned, "a_i64": signed, "a_u8": 5}
            for left, right in (("a_u64", "a_i64"), ("a_u64", signed), ("a_u8", signed), ("a_i64", unsigned)):
                for text in (f"{left} {symbol} {right}", f"{right} {symbol} {left}"):
                    assert computed(text, **names) == eval(text, {}, names), (text, names)


@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("sat(u8, a_i16)", {"a_i16": -3}, 0),
        ("sat(i8, a_u64)", {"a_u64": 2**64 - 1}, 127),
        ("sat(u64, a_i8)", {"a_i8": -1}, 0),
        ("sat(u8, 300)", {}, 255),
        ("u8(300)", {}, 44),
        ("absd(a_i8, -128)", {"a_i8": 127}, 255),
        ("a_u8 ** 5", {"a_u8": 7}, 7**5 % 256),
        ("a_f32 ** 0", {"a_f32": 7.0}, 1.0),
        ("a_i8 >> 1000", {"a_i8": -5}, -1),
        ("a_u8 << -1", {"a_u8": 5}, 0),
        ("clamp(a_i32, 0, 9)", {"a_i32": 12}, 9),
        ("isnan(a_f16)", {"a_f16": float("nan")}, True),
        ("-7 // 2 + 2 ** 70 // 2 ** 68", {}, 0),
    ],
)
def test_values(expression, arguments, expected):
    assert computed(expression, **arguments) == expected


def test_a_u64_index_does_not_wrap_into_range():
    (index,) = value("src[a_u64]").args
    (variable,) = [node for node in walk([index]) if node.op is Op.VAR]
    assert evaluate([index], {variable: 2**64 - 1}) == [2**63 - 1]


@pytest.mark.parametrize(("kind", "mode"), [("clamp", "edge"), ("mirror", "reflect"), ("wrap", "wrap")])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_edges_match_numpy(kind, mode, size):
    import numpy

    (index,) = value(f"{kind}_edges(src)[x]").args
    (extent,) = [v for v in walk([index]) if v.op is Op.VAR and v.symbol.name == "N"]
    found = [evaluate([index], {var("x"): x, extent: size})[0] for x in range(-12, size + 12)]
    assert found == list(numpy.pad(numpy.arange(size), 12, mode))


def test_what_was_made_before_an_update_keeps_the_old_values():
    before = COPY + "old = out\nedge = clamp_edges(out)\nfirst = out[0]\n"
    update = func(before + "out[x] = old[x - 1] + edge[x + 1] + first + out[x]", "out")
    assert reads(update) == ["out", "out", "out", "current"]
    assert update.update.pure == (var("x"),)


def test_a_helper_reads_and_updates_the_function_it_is_passed():
    text = COPY + "def last(f, k): return f[k - 1]\ndef scan(f):\n for k in range(1, N): f[k] += last(f, k)\nscan(out)"
    assert reads(func(text, "out")) == ["current", "current"]


def test_a_local_name_is_bound_only_before_a_loop():
    nest = "for i in range(N):\n t = out[i]\n if out[0] > 0:\n  for k in range(i):\n   u = out[k]\n   out[k] = t + u"
    update = func(COPY + nest, "out").update
    assert [type(level) for level in update.nest] == [Loop, Binding, Guard, Loop]
    assert show(update.values[0]) == "t + current[k]"
    assert show(update.nest[2].condition) == "0 < current[0]"


def test_an_if_on_constants_is_a_branch():
    text = HEAD + "FAST = False\nif FAST:\n out[x] = 1\nelse:\n out[x] = 2\nif FAST:\n out[x] += 1"
    assert show(func(text, "out").values[0]) == "2"
    assert show(func(text, "out", define={"FAST": "True"}).update.values[0]) == "current[x] + 1"


def test_a_helpers_loop_does_not_capture_its_argument():
    text = HEAD + "def total(at): return sum(src[at] + k for k in range(3))\nout[k] = i32(total(k))"
    variables = [node for node in walk(func(text, "out").values) if node.op is Op.VAR]
    assert sorted((v.symbol.name, v.symbol.serial > 0) for v in variables) == [("k", False), ("k", True)]


def test_a_helpers_names_are_local():
    text = (
        "x: In[i32, N]\nout: Out[i32, N]\ndef twice(f):\n out[x] = 2 * f[x]\n return out\nout[i] = twice(twice(x))[i]"
    )
    assert [f.name for f in parse(text, "t.vp").funcs] == ["x", "twice.out#0", "twice.out#1", "out"]


def test_declarations_and_overrides():
    text = "T = f32\nR = 1\nn: i32 = 4\na: InOut[T, H, 2 * R + 1, n]\ngain: T = 0.1\na[y, x, c] *= gain"
    pipeline = parse(text, "t.vp", define={"T": "f64", "R": "3"})
    (buffer,) = pipeline.buffers
    assert (str(buffer.type), [show(extent) for extent in buffer.shape]) == ("f64", ["H", "7", "i64(n)"])
    assert [(p.name, p.default) for p in pipeline.parameters] == [("n", 4), ("H", None), ("gain", 0.1)]


def test_facts():
    text = COPY + "dense[x] = 0\nassume(0 < N <= 64 and aligned(out, 16), 1 < 2)"
    facts = parse(text, "t.vp", assume=["dense(src), owns_padding(out)"]).facts
    assert [(fact.text, [show(c) for c in fact.conditions], fact.span.file, fact.owns_padding) for fact in facts] == [
        ("0 < N <= 64", ["0 < N", "N <= 64"], "t.vp", None),
        ("aligned(out, 16)", ["out.stride(0) == 1", "out.address % 16 == 0"], "t.vp", None),
        ("1 < 2", [], "t.vp", None),
        ("dense(src)", ["src.stride(0) == 1"], "--assume", None),
        ("owns_padding(out)", [], "--assume", "out"),
    ]


def test_schedules():
    text = """
LANES = 4
def blur(f):
    t[x] = sum(f[x + k] for k in range(3))
    return t
g = blur(blur(src))
out[x] = i32(g[x])
out.split(x, g, LANES, LANES * 2, tail="round_up")
g.compute_at(out.update(0), x)
local("blur.t", 0).reduction(0).unroll(k)
copy = src.stage_at(out, g)
copy.vectorize(_0, LANES)
out[x] += 1
"""
    assert [(d.stage, d.name, d.arguments, d.options) for d in parse(HEAD + text, "t.vp").schedule] == [
        (StageName("out"), "split", ("x", "g", "LANES", 8), (("tail", "round_up"),)),
        (StageName("blur.t#1"), "compute_at", (StageName("out", 0), "x"), ()),
        (StageName("blur.t#0", None, 0), "unroll", ("k",), ()),
        (StageName("src"), "stage_at", (StageName("out"), "g"), ()),
        (StageName("src@out"), "vectorize", ("_0", 4), ()),
    ]


def test_a_function_whose_name_is_reused_can_still_be_scheduled():
    pipeline = parse(HEAD + 'f[x] = src[x]\nf = clamp_edges(f, N)\nout[x] = f[x]\nlocal("f", 0).inline()', "t.vp")
    assert pipeline.funcs[1].name == pipeline.schedule[0].stage.func == "f#0"


def test_text_as_editors_save_it():
    clean = "é: In[i32, N]\nout: Out[i32, N]\ndef f(a):\n    return a\nout[x] = f(é[x]) + é[0]\n"
    messy = "\ufeff" + clean.replace("    ", "\t").replace("\n", "  \r\n").rstrip()
    for text in (clean, messy):
        span = func(text, "out").values[0].args[1].call.span
        assert (span.line, span.text[span.column - 1 : span.end_column - 1]) == (5, "é[0]")


def test_long_sums_and_chains():
    total = func(HEAD + "out[x] = " + " + ".join(f"src[x + {k}]" for k in range(2500)), "out")
    assert len(reads(total)) == 2500
    chain = "def chain(f, n):\n if n == 0: return f\n g[x] = f[x] + 1\n return chain(g, n - 1)\n"
    assert len(parse(HEAD + chain + "out[x] = chain(src, 1500)[x]", "t.vp").funcs) == 1502


def test_a_shared_value_stays_shared():
    text = HEAD + "t = src[x]\n" + "t = t * t\n" * 300 + "out[x] = t"
    assert len(walk(func(text, "out").values)) == 302
