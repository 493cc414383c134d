"""Registers for values that a thread keeps from one iteration of a loop to the next.

They are laid out like a row in memory, with neighbouring lanes side by side in the narrowest type that will do. So the
passes that pack lanes into words or vectors treat them as they do any other load and store.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.index.ranges import Range
from vecc.ir.build import cast
from vecc.ir.expr import Expr, const
from vecc.ir.stmt import Site, Together, Write
from vecc.ir.types import I8, I16, I32, U8, U16, U32, Type
from vecc.lower.storage import local_storage, read
from vecc.targets import Target


def narrowest_type(type: Type, values: Range, target: Target) -> Type:
    """In which to compute integers. A GPU gains only where two unsigned halves share a register."""
    narrower = (U8, I8, U16, I16, I32, U32) if target.has_vector_registers else (U16, I32, U32)
    fitting = (each for each in narrower if each.min <= values[0] and values[1] <= each.max)
    return next((each for each in fitting if each.bits < type.bits), type)


class KeptRow:
    def __init__(self, name: str, type: Type, count: int, values: Range | None) -> None:
        """`values` is the range of all that it will hold, if they are integers."""
        self.storage = replace(local_storage(name, type, [count]), is_packed=type.bytes < 4, values=values)
        self.elements = [read(self.storage, [const(n)]) for n in range(count)]

    def writes(self, values: Sequence[Expr]) -> list[Write]:
        site = Site(self.storage, None)
        return [Write(site, (const(n),), cast(value, self.storage.type)) for n, value in enumerate(values)]

    def assign(self, values: Sequence[Expr]) -> Together:
        return Together(tuple(self.writes(values)))
