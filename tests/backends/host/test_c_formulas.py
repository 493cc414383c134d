"""The header's arithmetic and overlap test give what Python's do."""

import ctypes
import itertools
import math
import random

import pytest

from tests.runtime.cuda.mock_driver import WARNINGS, needs_gcc, run
from vecc.backends.host.as_c import Body, comment_text, identifier, string
from vecc.backends.host.header import fixed_part
from vecc.ir.arithmetic import can_compute, convert, evaluate, from_bits, round_to, to_bits
from vecc.ir.expr import COMPARISONS, Op, Role, make, var
from vecc.ir.types import BF16, BOOL, ELEMENT_TYPES, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, I64, U8, U32, U64
from vecc.runtime.arguments.layout import Layout, OverlapTest

pytestmark = needs_gcc

UNARY = (Op.NEG, Op.ABS, Op.NOT, Op.SQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC)
TYPES = (BOOL, U8, I8, U32, I32, U64, I64, F8E4M3, F8E5M2, F16, BF16, F32, F64)
AWKWARD_TEXT = 'é "a" \\ ??/ */ /* \n\t\x1b1'


def formulas(type):
    a, b = (var(name, Role.PARAMETER, type) for name in "ab")
    found = [make(Op.CAST, other, (a,)) for other in ELEMENT_TYPES.values()]
    for op in (Op.AND, Op.OR, Op.XOR, Op.NOT, Op.EQ, Op.NE) if type is BOOL else () if type.is_fp8 else Op:
        if can_compute(op, type) and op not in (Op.CAST, Op.SELECT, Op.LIKELY):
            found.append(make(op, BOOL if op in COMPARISONS else type, (a,) if op in UNARY else (a, b)))
    return a, b, [*found, make(Op.SELECT, type, (make(Op.NE, BOOL, (a, b)), b, a))]


def edge_values(type):
    if type.is_float:
        values = [0.0, -0.0, 0.1, -2.5, 3.5, 255.5, 65504.0, 6e-8, 1e-39, 2.0**63, -1e30, math.inf, math.nan]
        values += [464.0, 0.003, 2e-5]
    else:
        values = [0, 1, -1, 3, -7, 64, type.min, type.max, 2**60 + 2**36 + 1]
    return [(round_to if type.is_float else convert)(value, type) for value in values]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = [fixed_part("common")]
    for type in TYPES:
        a, b, roots = formulas(type)
        body = Body({a: "a", b: "b"})
        for n, root in enumerate(roots):
            body.line(f"out[{n}] = {body.bits(root, root.type)};")
        held_in = "double" if type.is_float else "int64_t"
        source += [f"void on_{type}({held_in} a, {held_in} b, uint64_t *out) {{", *body.lines, "}"]
    source += [
        "int overlap(vecc_array *a, int a_rank, int a_bytes, vecc_array *b, int b_rank, int b_bytes) {",
        "return vecc_may_overlap(vecc_footprint_of(a, a_rank, a_bytes), vecc_footprint_of(b, b_rank, b_bytes)); }",
        f"const char *{identifier('é-t')}(void) {{ return {string(AWKWARD_TEXT)}; }}",
        f"/* {comment_text(AWKWARD_TEXT)} */",
    ]
    path = tmp_path_factory.mktemp("c") / "formulas.c"
    path.write_text("\n".join(source))
    run("gcc", "-std=c99", "-pedantic", *WARNINGS, "-shared", "-fPIC", path, "-o", path.with_suffix(".so"), "-lm")
    return ctypes.CDLL(path.with_suffix(".so"))


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_every_operation_at_edge_values(library, type):
    a, b, roots = formulas(type)
    out = (ctypes.c_uint64 * len(roots))()
    for x, y in itertools.product(edge_values(type), repeat=2):
        held = [ctypes.c_double(v) if type.is_float else ctypes.c_int64(I64.wrap(v)) for v in (x, y)]
        library[f"on_{type}"](*held, out)
        for root, wanted, word in zip(roots, evaluate(roots, {a: x, b: y}), out, strict=True):
            if wanted != wanted:
                assert math.isnan(from_bits(word & (1 << root.type.bits) - 1, root.type)), (root, x, y)
            else:
                assert word & (1 << 8 * root.type.bytes) - 1 == to_bits(wanted, root.type), (root, x, y)


def test_overlap_agrees_with_python_and_never_misses_a_shared_byte(library):
    generator, verdicts = random.Random(1), []
    for _ in range(3000):
        sides, c_arguments, byte_sets = [], [], []
        for type in generator.choices([U8, F16, F32], k=2):
            rank = generator.randrange(4)
            shape = tuple(generator.choices([0, 1, 2, 2, 2, 3, 3, 3, 3], k=rank))
            strides = tuple(generator.choices([0, 1, 2, 4, 8, 12, 24, -8, 7], k=rank))
            address = 4096 + generator.randrange(12) * type.bytes
            sides.append((Layout(type, shape, strides), address))
            padding = [0] * (8 - rank)
            c_arguments += [(ctypes.c_int64 * 17)(address, *shape, *padding, *strides, *padding), rank, type.bytes]
            starts = (
                address + type.bytes * sum(map(math.prod, zip(index, strides, strict=True)))
                for index in itertools.product(*map(range, shape))
            )
            byte_sets.append({start + n for start in starts for n in range(type.bytes)})
        verdicts.append(OverlapTest(sides[0][0], sides[1][0])(sides[0][1], sides[1][1]))
        assert verdicts[-1] == bool(library.overlap(*c_arguments)), sides
        assert verdicts[-1] or byte_sets[0].isdisjoint(byte_sets[1]), sides
    assert 300 < sum(verdicts) < 2700


def test_text_stays_text(library):
    library.u00e9_t.restype = ctypes.c_char_p
    assert library.u00e9_t().decode() == AWKWARD_TEXT
