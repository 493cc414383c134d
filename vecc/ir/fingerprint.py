"""A digest of any of the compiler's records, which is the same in every process for the same structure."""

from __future__ import annotations

from collections.abc import Mapping, Set
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from vecc.ir.expr import Expr
from vecc.ir.types import Type


def fingerprint(value: object) -> str:
    """Records that are compared by identity are numbered, so two equal ones differ from one that is used twice.

    An object with the default `repr` gives a digest that nothing else has, which is always safe.
    """
    words: list[str] = []
    numbers: dict[object, int] = {}
    waiting = [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Expr) or (isinstance(part, Struct) and not part.__struct_config__.eq):
            if part in numbers:
                words.append(f"#{numbers[part]}")
                continue
            numbers[part] = len(numbers)
        if (inside := _parts(part)) is None:
            words.append(ascii(part))
        else:
            words.append(f"{type(part).__name__}/{len(inside)}")
            waiting += inside
    return sha256(" ".join(words).encode()).hexdigest()


def _parts(part: Any) -> tuple[object, ...] | None:
    if isinstance(part, Expr):
        return part.op.value, part.type, part.attr, *part.args
    if isinstance(part, Type):
        return (str(part),)
    if isinstance(part, Struct):
        return astuple(part)
    if isinstance(part, Mapping):
        return tuple(part.items())
    return tuple(part) if isinstance(part, tuple | list | Set) else None
