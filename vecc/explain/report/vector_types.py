"""CUDA's names for several elements in one access."""

from __future__ import annotations

_PAIRS = {"__half": "__half2", "half": "half2", "__nv_bfloat16": "__nv_bfloat162", "nv_bfloat16": "nv_bfloat162"}
_STEMS = {
    "float": "float",
    "double": "double",
    "int": "int",
    "unsigned": "uint",
    "unsigned int": "uint",
    "short": "short",
    "unsigned short": "ushort",
    "char": "char",
    "signed char": "char",
    "unsigned char": "uchar",
    "bool": "uchar",
    "long": "long",
    "unsigned long": "ulong",
    "long long": "longlong",
    "unsigned long long": "ulonglong",
}
_WORDS = {2: "uint16_t", 4: "uint32_t", 8: "uint2", 16: "uint4", 32: "ulonglong4_32a"}


def wide_type(scalar_type: str | None, element_bytes: int, width_bytes: int) -> str:
    """A vector of the elements where CUDA has one, as `__half2` or `float4`; or else plain words, as `uint4`."""
    count, name = width_bytes // element_bytes, scalar_type or ""
    if name in _PAIRS and count == 2:
        return _PAIRS[name]
    if name.startswith("__nv_fp8_") and count in (2, 4):
        return name.replace("fp8", f"fp8x{count}")
    if name in _STEMS and count in (2, 4):
        return f"{_STEMS[name]}{count}{'_32a' * (width_bytes == 32)}"
    return _WORDS[width_bytes]
