"""Sort a thread's accesses into groups at constant distances from one address, and choose their instructions.

`a[y, x - 1]`, `a[y, x]` and `a[y, x + 1]` are one group, and `a[y + 1, x]` is in another unless the stride is a
constant. To "cover" a group is to find the fewest instructions that hold all its elements.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from msgspec import Struct, field

from vecc.analysis.index.congruence import Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify
from vecc.analysis.memory.width import Transfer, cover
from vecc.ir.access import AccessKind
from vecc.ir.expr import DATA_LEVEL, ONE, TRUE, Expr, Op
from vecc.ir.stmt import Site, Storage
from vecc.lower.context import Context
from vecc.lower.storage import address_of, is_padded, position_in_row

_ANYWHERE = range(-(2**62), 2**62)


class Element(Struct, frozen=True):
    """One lane's access."""

    site: Site
    indices: tuple[Expr, ...]
    predicate: Expr
    address: Poly

    @staticmethod
    def at(site: Site, indices: Sequence[Expr], predicate: Expr, known: Knowledge) -> Element:
        return Element(site, tuple(indices), predicate, address_of(site.storage, indices, known))


class AccessGroup(Struct):
    """Elements with one predicate, by their offset from `base` in bytes."""

    storage: Storage
    base: Poly
    predicate: Expr
    elements: dict[int, Element] = field(default_factory=dict)
    transfers: list[Transfer] = field(default_factory=list)
    realigned: bool = False
    """It is read by aligned loads around it, and shifted into place."""


class Coverer:
    """Chooses the instructions for groups of one kind, under what is known at one place."""

    def __init__(
        self, kind: AccessKind, known: Knowledge, context: Context, updated_in_turn: Container[Storage]
    ) -> None:
        """`updated_in_turn` is the storage that neighbouring statements both read and write, for the report."""
        self.updated_in_turn = updated_in_turn
        self.kind, self.known, self.context, self.target = kind, known, context, context.target

    def limit_bytes(self, storage: Storage) -> int:
        has_vectors = storage.space != "register" or storage.is_packed or self.target.has_vector_registers
        if self.kind == "atomic" or not has_vectors:
            return storage.type.bytes
        return self.target.vector_bytes if storage.space != "shared" else 16

    def alignment(self, group: AccessGroup) -> Congruence:
        """Of the group's base.

        A buffer's address is a term of the base, so what is known of it counts by itself. Other storage has no such
        term, and is only as aligned as its allocation.
        """
        limit_bytes = self.target.vector_bytes
        if group.storage.address is None:
            limit_bytes = min(limit_bytes, self.target.allocation_align_bytes)
        return self.known.alignment(group.base, limit_bytes)

    def margins_bytes(self, group: AccessGroup) -> tuple[int, int]:
        """How much of the row is sure to lie before the group's first element, and after its last."""
        first, last = (
            position_in_row(group.storage, group.elements[at].indices, self.known)
            for at in (min(group.elements), max(group.elements))
        )
        if first is None or last is None:
            return 0, 0
        # The group's instructions run only under its predicate.
        is_telling = group.predicate is not TRUE and group.predicate.level < DATA_LEVEL
        known = self.context.assuming(self.known, group.predicate) if is_telling else self.known
        polys = [known.poly(simplify(side, known)) for side in (first[0], last[1])]
        before, after = [max(known.least(poly), 0) * known.fits(poly) for poly in polys]
        return before * group.storage.type.bytes, after * group.storage.type.bytes

    def padding(self, group: AccessGroup) -> set[int]:
        """The offsets of the padding after the group's pixels or rows, such as the fourth byte of RGB with a stride of
        4.
        """
        storage, size = group.storage, group.storage.type.bytes
        if len(storage.shape) < 2 or storage.space != "global":
            return set()
        length, pitch, step = (simplify(e, self.known) for e in (storage.shape[-1], *storage.strides[-2:]))
        if length.op is not Op.CONST or pitch.op is not Op.CONST or step is not ONE:
            return set()
        gap = range(size, min((pitch.integer - length.integer + 1) * size, self.target.vector_bytes), size)
        last = [
            at
            for at, e in group.elements.items()
            if e.indices[-1].op is Op.CONST and e.indices[-1].integer == length.integer - 1
        ]
        return {at + extra for at in last for extra in gap}

    def spare(self, group: AccessGroup, owns_padding: bool) -> range | set[int]:
        """The bytes that an instruction may touch without needing them.

        A store may touch only padding that the buffer owns. A load may also read any other element of the row.
        """
        padding = self.padding(group) if owns_padding else set()
        if self.kind != "load":
            return padding
        # Only an aligned access is sure to stay inside the padding.
        if is_padded(group.storage) and self.target.alignment_rule != "none":
            return _ANYWHERE
        first, last = min(group.elements), max(group.elements)
        before, after = self.margins_bytes(group)
        return range(first - before, max([last + after, *padding]) + 1)

    def transfers(self, group: AccessGroup, owns_padding: bool) -> list[Transfer]:
        size, limit = group.storage.type.bytes, self.limit_bytes(group.storage)
        if len(group.elements) == 1 or limit == size:
            return [Transfer(offset, size) for offset in sorted(group.elements)]
        alignment = self.alignment(group)
        rule = self.target.alignment_rule
        on_words = rule == "word" and group.storage.space == "global" and alignment.modulus >= 4
        natural = rule != "none" and not (on_words and size >= 4)
        spare = (
            () if _fills_transfers(group, limit, alignment if natural else None) else self.spare(group, owns_padding)
        )
        return cover(
            group.elements,
            size,
            alignment,
            limit,
            spare,
            natural,
            triples=on_words and not natural and not owns_padding,
        )


def _fills_transfers(group: AccessGroup, limit_bytes: int, alignment: Congruence | None) -> bool:
    """Whether the widest transfers hold its elements and nothing else, so that spare bytes cannot help.

    `alignment` is that of its base, if a transfer must be aligned.
    """
    first, size_bytes = min(group.elements), group.storage.type.bytes
    span_bytes = max(group.elements) + size_bytes - first
    widest = min(span_bytes, limit_bytes)
    is_gapless = span_bytes == len(group.elements) * size_bytes
    is_aligned = alignment is None or (alignment.remainder + first) % widest == 0
    return is_gapless and is_aligned and widest.bit_count() == 1 and span_bytes % widest == 0
