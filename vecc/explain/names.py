"""Short names for variables, and patterns that pick kernels."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from vecc.ir.errors import Error
from vecc.ptx.symbols import demangle


class NoKernelMatches(Error):
    """Among many files, this is no fault of any one."""


def short_name(variable: str) -> str:
    """`tile`, for a variable of that name inside any function or namespace."""
    last = re.search(r"\w+$", demangle(variable) or "")
    return last[0] if last else variable.partition("#")[0]


def kernel_name(title: str) -> str:
    """`scale`, for `void ops::scale<float, 4>(float*, int)`."""
    kept, depth = [], 0
    for character in title.replace("(anonymous namespace)", ""):
        depth += character in "<("
        kept.append("" if depth else character)
        depth -= character in ">)" and depth > 0
    return re.split(r"::|\s", "".join(kept).removesuffix(" const").strip())[-1] or title


def matches(symbol: str, pattern: str) -> bool:
    """Whether the pattern, in which `*` and `?` are wildcards, is part of the symbol or of its demangled form."""
    glob = "*" + pattern.replace("[", "[[]") + "*"
    return any(fnmatchcase(name, glob) for name in (symbol, demangle(symbol) or symbol))
