"""C++ and Rust symbols, as their authors wrote them."""

from __future__ import annotations

import re

_LONGEST_MANGLED = 1 << 14
_STATIC = re.compile(r"__nv_static_(\d{1,4})_")
"""With `-rdc`, nvcc puts this and that many characters that name the file before a static function's symbol."""


def demangle(symbol: str) -> str | None:
    if static := _STATIC.match(symbol):
        symbol = symbol[static.end() + int(static[1]) + 1 :]
    if not symbol.startswith(("_Z", "_R")) or len(symbol) > _LONGEST_MANGLED:
        return None
    import pycxxfilt

    try:
        name: str | None = pycxxfilt.demangle(symbol)
    except ValueError:
        return None
    return name
