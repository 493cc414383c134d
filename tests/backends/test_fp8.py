"""The 8-bit floats against `ml_dtypes`, on every device and with and without the hardware's conversions."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import vecc
from tests.support import DEVICE, built, runnable_arch, widths
from vecc.cli import main
from vecc.ir.arithmetic import convert, to_bits
from vecc.ir.types import ELEMENT_TYPES
from vecc.ptx.ptxas import assemble

DTYPES = {"f8e4m3": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2}
CODES = np.arange(256, dtype=np.uint8)
PLACES = [("reference", None), ("cpu", None), (DEVICE, "sm_80"), (DEVICE, "sm_89")]
each_type = pytest.mark.parametrize("type", DTYPES)
everywhere = pytest.mark.parametrize(("device", "arch"), PLACES)


def load(text, type, device="reference", arch=None):
    return vecc.loads(f"T = {type}\n{text}", device=device, **{"arch": runnable_arch(arch)} if arch else {})


def values_of(type):
    with np.errstate(invalid="ignore"):
        return CODES.view(DTYPES[type]).astype(np.float32)


def boundaries(type, dtype):
    """Each value and each tie, the numbers on both sides of them, and what is out of range; with their codes."""
    finite = np.sort(abs(values_of(type)[:128]))[: np.isfinite(values_of(type)[:128]).sum()].astype(dtype)
    ties, codes = (finite[:-1] + finite[1:]) / 2, np.arange(len(finite))
    beyond = np.array([finite[-1] * 1.07, finite[-1] * 2, np.finfo(dtype).max, np.inf], dtype)
    parts = [
        (finite, codes),
        (np.nextafter(finite, np.inf, dtype=dtype), codes),
        (np.nextafter(ties, 0, dtype=dtype), codes[:-1]),
        (ties, codes[1:] & ~1),
        (np.nextafter(ties, np.inf, dtype=dtype), codes[1:]),
        (beyond, [codes[-1]] * 4),
    ]
    values, codes = map(np.concatenate, zip(*parts, strict=True))
    return np.concatenate([values, -values, [np.nan, -np.nan]], dtype=dtype), [*codes, *codes | 128, 127, 127]


@each_type
def test_the_expected_codes_are_those_of_ml_dtypes_and_of_constants(type):
    values, codes = boundaries(type, np.float32)
    most = float(ml_dtypes.finfo(DTYPES[type]).max)
    assert np.clip(values[:-2], -most, most).astype(DTYPES[type]).view(np.uint8).tolist() == codes[:-2]
    values, codes = boundaries(type, np.float64)
    assert [to_bits(convert(v, ELEMENT_TYPES[type]), ELEMENT_TYPES[type]) for v in values.tolist()] == codes


@each_type
@everywhere
def test_every_boundary_is_rounded_once_and_every_code_is_read(type, device, arch):
    text = "a: In[f32, N]\nb: In[f64, N]\nc: In[T, N]\np: Out[T, N]\nq: Out[u8, N]\nr: Out[f32, N]\ns: Out[u8, N]\n"
    text += "p[i] = T(a[i])\nq[i] = bitcast(u8, T(b[i]))\nr[i] = c[i]\ns[i] = bitcast(u8, c[i])"
    (a, codes), (b, _) = boundaries(type, np.float32), boundaries(type, np.float64)
    c = np.resize(CODES, len(a))
    p, q, r, s = load(text, type, device, arch)(a=a, b=b, c=c)
    assert p.tolist() == q.tolist() == codes
    assert list(map(repr, r.tolist())) == list(map(repr, values_of(type)[c].tolist()))
    assert s.tolist() == c.tolist()


@each_type
@pytest.mark.parametrize(("device", "arch"), [PLACES[0], PLACES[1], PLACES[3]])
def test_choices_keep_the_type_and_its_infinities(type, device, arch):
    text = "a: In[T, 16, 16]\ngain: T\nout: Out[T, 16, 16]\npeak: Out[T, 16]\ntotal: Out[f32, 16]\n"
    text += "out[y, x] = clamp(-abs(a[y, x]), -inf if T == f8e5m2 else -448, gain) if x != 3 else T([0.5, 2])[y % 2]\n"
    text += "peak[y] = max(a[y, k] for k in range(13))\ntotal[y] = sum(a[y, k] * a[y, k] for k in range(2))"
    a = values_of(type).reshape(16, 16)
    out, peak, total = load(text, type, device, arch)(a=CODES.reshape(16, 16).view(DTYPES[type]), gain=-0.26)
    wanted = np.minimum(-abs(a), -0.25)
    wanted[:, 3] = [0.5, 2] * 8
    assert out.dtype == DTYPES[type]
    np.testing.assert_array_equal(out.astype(np.float32), wanted)
    np.testing.assert_array_equal(peak.astype(np.float32), a[:, :13].max(1))
    np.testing.assert_array_equal(total, a[:, 0] ** 2 + a[:, 1] ** 2)


@pytest.mark.parametrize("device", ["reference", "cpu", DEVICE])
def test_updates_round_at_each_step_and_leave_other_elements_alone(device):
    text = "at: In[u8, N]\nout: InOut[T, 4]\nfor k in range(N):\n    out[at[k] % 2] += 1\n"
    text += "for k in range(N):\n    out[at[k] % 2 + 1] = 3\nout.update(1).atomic()"
    out = np.array([0, 0, math.inf, -math.inf], DTYPES["f8e5m2"])
    load(text, "f8e5m2", device)(at=np.zeros(20, np.uint8), out=out)
    assert out.tolist() == [8, 3, math.inf, -math.inf]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("out[i] = a[i] * 2", "holds f8e4m3, so .*f32.* without a cast"),
        ("out[i] = max(a[i], 0.3)", "without a cast"),
        ("out[i] = f8e5m2(a[i])", "without a cast"),
        ("out[i] = u8(a[i])", "without a cast"),
        ("out[i] = 500", "500 does not fit f8e4m3"),
        ("out[i] = 0\nfor k in range(N):\n    out[k // 2] += a[k]\nout.update(0).atomic()", "in an f32 function"),
    ],
)
def test_nothing_is_rounded_unasked(text, message):
    with pytest.raises(vecc.Error, match=message):
        load("a: In[T, N]\nout: Out[T, N]\n" + text, "f8e4m3")


@each_type
def test_files_hold_the_bits(type, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "copy.vp").write_text(f"a: In[{type}, N]\nout: Out[{type}, N]\nout[i] = a[i]")
    np.save("a.npy", CODES.view(DTYPES[type]))
    result = CliRunner().invoke(main, ["run", "copy.vp", "a=a.npy", "out=out.npy", "--device", "reference"])
    assert result.exit_code == 0, result.output
    np.testing.assert_array_equal(np.load("out.npy"), CODES, strict=True)


def test_a_scalar_out_of_range_is_refused():
    with pytest.raises(vecc.Error, match="gain is too large for f8e4m3"):
        load("gain: T\nout: Out[f32]\nout[()] = gain", "f8e4m3")(gain=500.0)


@pytest.mark.parametrize(("arch", "conversions"), [("sm_86", 0), ("sm_89", 8), ("sm_90", 8)])
def test_streams_are_wide_and_convert_in_pairs(arch, conversions):
    text = "a: In[f8e4m3, 4096]\nout: Out[f8e5m2, 4096]\nassume(aligned(a, 16), aligned(out, 16))\n"
    build = built(text + "out[i] = f8e5m2(a[i] * 3)", arch, specialize=False)
    assert widths(build, "a", "load", "static") == widths(build, "out", "store", "static") == [16]
    ptx = build.module.assembly
    assert len(re.findall(r"cvt.rn.f16x2.e4m3x2", ptx)) == len(re.findall(r"satfinite.e5m2x2.f32", ptx)) == conversions
    assert assemble(ptx).kernels
