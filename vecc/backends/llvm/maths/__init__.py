"""The maths functions within 4 ulp, in plain arithmetic: it stays a vector and needs no library."""

from __future__ import annotations

from collections.abc import Callable

from vecc.backends.llvm.builder import Value
from vecc.backends.llvm.maths import angles, exponentials, roots
from vecc.ir.types import F32

_ON_F64: dict[str, Callable[..., Value]] = {
    "rsqrt": roots.rsqrt,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
    **exponentials.FUNCTIONS,
    "asin": angles.asin,
    "acos": angles.acos,
    "atan": angles.atan,
    "atan2": angles.atan2,
}
_ON_F32 = _ON_F64 | angles.ON_F32


def inline(function: str, *args: Value) -> Value | None:
    """One of `MATH_FUNCTIONS`, or None if it takes a library in this type."""
    write = (_ON_F32 if args[0].type.element is F32 else _ON_F64).get(function)
    return write(*args) if write else None
