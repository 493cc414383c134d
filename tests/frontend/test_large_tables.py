"""Tables whose entries are data, and not operands."""

import numpy as np
import pytest

import vecc
from tests.backends.llvm.harness import options
from vecc.backends import emit
from vecc.driver import compile_source
from vecc.frontend.values import tables
from vecc.ir.arithmetic import convert
from vecc.ir.types import ELEMENT_TYPES

DEVICES = ("cpu", "emulator", "reference")
GENERATOR = np.random.default_rng(0)
AT = GENERATOR.integers(0, 65536, 100, np.uint16)
HEAD = "T = [0]\na: In[u16, N]\n"
FLAT, CUBE = GENERATOR.integers(-99, 99, 300), GENERATOR.integers(0, 99, (5, 20, 3))


def test_a_16_bit_table_serves_every_device_and_target_however_often_it_is_read():
    table = np.arange(65536) + 0.5
    text = HEAD + "out: Out[f32, N]\nout[x] = " + " + ".join(f"T[a[x] ^ {n}] * 2" for n in range(16))
    pipeline = vecc.loads(text.replace("T[a[x] ^ 0]", "f32(T[a[x]])"), define={"T": table})
    wanted = sum((table[AT ^ n] * 2).astype(np.float32) for n in range(16))
    for device in DEVICES:
        np.testing.assert_array_equal(pipeline(a=AT, device=device), wanted)
    written = f"T = {table.tolist()}\na: In[u16, N]\nout: Out[f32, N]\nout[x] = T[a[x]]"
    program = compile_source(written, "test.vp", options("amdgcn"))
    assert emit(program.kernels()[-1:], "test", "test.vp", program.options).llvm_ir.count("[262144 x i8]") == 1


@pytest.mark.parametrize("type", ELEMENT_TYPES)
def test_entries_may_have_any_type(type):
    text = HEAD + f"out: Out[f64, N]\nout[x] = f64({type}(T)[a[x] % 300])"
    pipeline = vecc.loads(text, define={"T": FLAT})
    wanted = np.array([convert(entry, ELEMENT_TYPES[type]) for entry in FLAT.tolist()])[AT % 300]
    for device in DEVICES:
        np.testing.assert_array_equal(pipeline(a=AT, device=device), wanted.astype(np.float64))


@pytest.mark.parametrize(
    ("table", "body"),
    [
        (CUBE, "out[x] = T[i % 5, i % 20, i % 3] + T[i % 5][7][i % 3] + T[2][i % 20][1]"),
        (CUBE / 7, "r, g, b = T[i % 5][i % 20]\nout[x] = f64(r * 3) + f64(g) * b + len(T[i % 5])"),
        (CUBE, "row = T[i % 5]\nout[x] = sum(row[k][x % 3] for k in range(20)) + max(row[3])"),
        (CUBE, "out[x] = (T[i % 5][1] if i > 9000 else T[0][i % 20])[i % 3]"),
        (FLAT / 3, "out[x] = f64(floor(1 / (T[i % 300] + 0.1)) if i % 2 == 0 else 0.1)"),
        (FLAT, "out[x] = a[clamp(T[T[i % 300] + 99] + 99, 0, N - 1)] + (T[i] if i < 300 else 0)"),
        (FLAT, "out[x] = sum(T[k] * x for k in range(300))"),
        ([(n, n / 3) for n in range(300)], "n, third = T[i % 300]\nout[x] = n // 2 + f64(third)"),
        ([*[0.5] * 298, np.inf, -0.0], "out[x] = 1 / f64(T[297 + i % 3])"),
        (FLAT / 3, "out[x] = 1\nfor k in range(3):\n    v = T[i32(out[x]) % 300]\n    out[x] += v"),
    ],
)
def test_a_large_table_means_what_a_small_one_would(table, body, monkeypatch):
    text = f"{HEAD}out: Out[f64, N]\ni = i32(a[x])\n{body}"
    large = [vecc.loads(text, define={"T": table})(a=AT, device=device) for device in DEVICES]
    monkeypatch.setattr(tables, "_MOST_SEPARATE_ENTRIES", 1000)
    wanted = vecc.loads(text, "small.vp", define={"T": table})(a=AT, device="reference")
    for found in large:
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("index", ["i % 6, 0, 0", "i % 5, i % 21, 0", "i % 5, 0, 3", "i % 5, 0, i % 3 - 1"])
def test_each_axis_is_checked(index):
    with pytest.raises(vecc.Error, match=r"outside|bounds"):
        vecc.loads(f"{HEAD}out: Out[i32, N]\ni = i32(a[x])\nout[x] = T[{index}]", define={"T": CUBE})(a=AT)


def test_bounds_follow_the_entries_that_can_be_read():
    pipeline = vecc.loads(HEAD + "out: Out[u16, N]\nout[x] = a[T[a[x] % 100]]", define={"T": np.arange(1000)})
    np.testing.assert_array_equal(pipeline(a=AT, device="cpu"), AT[AT % 100])
    with pytest.raises(vecc.Error):
        pipeline(a=AT[:99], device="cpu")


@pytest.mark.parametrize("table", [np.broadcast_to(1, (10**5, 10**5)), np.full(120_000, 1 / 3)])
def test_a_table_past_the_limit_is_refused(table):
    with pytest.raises(vecc.Error, match=r"000,000 (entries|characters)"):
        vecc.loads(HEAD + "out: Out[f32, N]\nout[x] = T[a[x]]", define={"T": table})
