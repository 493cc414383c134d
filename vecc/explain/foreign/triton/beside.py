"""What the files beside a Triton kernel's PTX or LLVM IR say of it."""

from __future__ import annotations

import ast
import os
import re
import warnings
from contextlib import suppress

import msgspec
from msgspec import Struct

from vecc.explain.foreign.kinds import has_ttir
from vecc.explain.foreign.ptx.sources import read_source
from vecc.explain.foreign.triton import ttir
from vecc.files import read_text

_INDUCTOR = re.compile(r"triton_(?:$|(?:poi|red|per|tem|for|spl|mix|unk)_)")


class _Target(Struct):
    arch: int | str | None = None


class Metadata(Struct):
    num_warps: int | None = None
    target: _Target | None = None
    shared_bytes: int = msgspec.field(default=0, name="shared")


class Beside(Struct, frozen=True):
    functions: dict[str, ttir.TtirFunction]
    metadata: Metadata


def read_beside(file: str) -> Beside | None:
    if not has_ttir(file):
        return None
    return Beside(ttir.parse(read_text(f"{os.path.splitext(file)[0]}.ttir")), read_metadata(file))


def read_metadata(file: str) -> Metadata:
    if os.path.isfile(path := f"{os.path.splitext(file)[0]}.json"):
        with suppress(msgspec.DecodeError):  # The PTX has the number of threads too.
            return msgspec.json.decode(read_text(path), type=Metadata)
    return Metadata()


def is_inductors(symbol: str) -> bool:
    return bool(_INDUCTOR.match(symbol))


def names_in_source(path: str, symbol: str) -> list[str]:
    """The kernel's parameters, less those that are `tl.constexpr`. Empty if the file is gone."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(read_source(path))
    except (SyntaxError, ValueError, RecursionError):
        return []
    found = [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and each.name == symbol]
    parameters = found[0].args.args if len(found) == 1 else []
    return [each.arg for each in parameters if not each.annotation or "constexpr" not in ast.unparse(each.annotation)]
