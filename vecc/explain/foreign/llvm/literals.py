"""Floating-point literals as LLVM 23 and later print them, spelled so that LLVM 22 reads them."""

from __future__ import annotations

import math
import re
import struct

from vecc.ir.arithmetic import round_to
from vecc.ir.types import BF16, F16, F32, F64

_TYPES = {"half": F16, "bfloat": BF16, "float": F32, "double": F64}
_FRACTION_BITS = {"half": 10, "bfloat": 7, "float": 23, "double": 52}
_TOKEN = re.compile(
    r"""
    "[^"]*" | ;.* | [%@!$][-\w$.]+  # Strings, comments and names stay as they are.
    | \b(?P<type>half|bfloat|float|double|fp128|x86_fp80|ppc_fp128)\b(?![-$.:])
    | (?<![-\w$.])(?:
        f0x(?P<bits>[0-9A-Fa-f]{1,16})
        | (?P<sign>[-+])(?:(?P<nan>qnan|s?nan(?=\())(?:\(0x(?P<payload>[0-9A-Fa-f]{1,13})\))?|inf)
        | (?P<decimal>[-+]?\d+\.\d*(?:[eE][-+]?\d+)?)
    )(?![-\w$.:])
    """,
    re.VERBOSE,
)
_DOUBLE_INFINITY = 0x7FF << 52


def with_older_literals(text: str) -> str:
    """`f0x3FB8AA3B`, `+inf`, `-qnan`, and decimals that their type can only round. Every line keeps its number.

    A literal's type is the last that was named before it, as in `fmul float %x, +inf`.
    """
    type = ""

    def respelled(token: re.Match[str]) -> str:
        nonlocal type
        type = token["type"] or type
        if type not in _TYPES or not (token["bits"] or token["sign"] or token["decimal"]):
            return token[0]
        if token["bits"]:
            return _from_bits(int(token["bits"], 16), type) or token[0]
        if token["decimal"]:
            value = float(token[0])
            return token[0] if (rounded := round_to(value, _TYPES[type])) == value else _as_double(rounded)
        is_quiet, payload = token["nan"] in ("qnan", "nan"), int(token["payload"] or "0", 16)
        fraction = is_quiet << 51 | payload << (52 - _FRACTION_BITS[type])
        return f"0x{(token['sign'] == '-') << 63 | _DOUBLE_INFINITY | fraction:016X}"

    return _TOKEN.sub(respelled, text)


def _from_bits(bits: int, type: str) -> str | None:
    if bits >> _TYPES[type].bits:
        return None
    if type != "float":
        return {"half": f"0xH{bits:04X}", "bfloat": f"0xR{bits:04X}", "double": f"0x{bits:016X}"}[type]
    (value,) = struct.unpack("<f", struct.pack("<I", bits))
    if math.isnan(value):  # Widening it by value would make a signalling one quiet.
        return f"0x{bits >> 31 << 63 | _DOUBLE_INFINITY | (bits & 0x7FFFFF) << 29:016X}"
    return _as_double(value)


def _as_double(value: float) -> str:
    """LLVM takes a double's bits for a value of any narrower type that holds it exactly."""
    return f"0x{struct.pack('>d', value).hex().upper()}"
