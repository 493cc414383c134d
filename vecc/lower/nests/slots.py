"""A private copy for an array that shared memory cannot hold: a slot for each of the elements that a block meets first.

An element hashes to one slot, and the first to come claims it until the block ends. The others update the array itself.
Data that crowds into a few elements reaches those early, so their updates, which would wait for one another in L2, stay
in the block. Data that is spread evenly makes as many atomics on the array as it would without slots.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.ir.build import add, any_of, binary, cast, eq, mul, sub
from vecc.ir.errors import Span
from vecc.ir.expr import Expr, Op, Role, const
from vecc.ir.stmt import CLAIM, Block, Let, Site, Together, Write
from vecc.ir.types import I64, U32
from vecc.lower.context import Context
from vecc.lower.storage import local_storage, read

MOST_ELEMENTS = 2**31 - 1
"""Of an array whose elements a slot can name."""
_RUN_BITS = 3
"""Runs of eight elements get neighbouring slots, so that they are merged in one sector."""
_GOLDEN_RATIO = 0x9E3779B1


class Slots:
    def __init__(self, count: int, span: Span, context: Context) -> None:
        """`count` is a power of two."""
        self.count, self._span, self._context = count, span, context
        self.owners = local_storage("owners", U32, [count], shared=True)
        """For each slot, the number of its element plus one, or 0 if it is free."""

    def freed(self, slot: Expr) -> Write:
        return Write(Site(self.owners, self._span), (slot,), const(0, U32))

    def with_named_operands(self, update: Together) -> tuple[Block, Together]:
        """What it reads is then loaded once and in vectors, and not in each branch after a claim."""
        operands = [each for write in update.writes for each in (*write.indices, write.value)]
        names = {each: self._context.fresh("term", Role.DATA, each.type) for each in operands if each.args}
        writes = (
            replace(w, indices=tuple(names.get(each, each) for each in w.indices), value=names.get(w.value, w.value))
            for w in update.writes
        )
        return tuple(Let(name, value) for value, name in names.items()), replace(update, writes=tuple(writes))

    def claim(self, element: Expr) -> tuple[Block, Expr, Expr]:
        """Code that tries to, the slot, and whether that is now the element's."""
        number, found = (self._context.fresh(name, Role.DATA, U32) for name in ("element", "owner"))
        spread = mul(binary(Op.SHR, number, _RUN_BITS), const(_GOLDEN_RATIO, U32))
        first = binary(Op.SHR, spread, 33 - self.count.bit_length())
        slot, owner = cast(binary(Op.XOR, first, binary(Op.AND, number, (1 << _RUN_BITS) - 1)), I64), add(number, 1)
        claim = Write(Site(self.owners, self._span), (slot,), owner, combine=CLAIM, result=found)
        return (Let(number, cast(element, U32)), Together((claim,))), slot, any_of([eq(found, 0), eq(found, owner)])

    def element_in(self, slot: Expr) -> Expr:
        """Of a slot that is taken."""
        return cast(sub(read(self.owners, [slot], self._span), 1), I64)
