"""Turn reads into the fewest loads: group them, cover each group, and take each element out of what was loaded."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify
from vecc.analysis.memory.width import Transfer
from vecc.ir.access import Access
from vecc.ir.build import add, all_of, any_of, bitcast, cast, mod, ne, sub
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, Role, make
from vecc.ir.stmt import Load, Marked, Storage
from vecc.ir.types import BOOL, U8, U16, U32, Type
from vecc.lower.context import Context
from vecc.lower.memory.explanations import explained
from vecc.lower.memory.groups import AccessGroup, Coverer, Element
from vecc.lower.memory.realign import WORD_BYTES, AlignedCover, needs_load, shift_into_place, window_for
from vecc.lower.storage import has_element, is_padded, offset_of


def memory_type(type: Type) -> Type:
    return U8 if type is BOOL else type


def lane_of(vector: Expr, lane: int) -> Expr:
    return make(Op.EXTRACT, vector.type.element, (vector,), lane) if vector.type.lanes > 1 else vector


def transfer_offset(group: AccessGroup, at: int, coverer: Coverer) -> tuple[Expr, int]:
    """The byte offset of the group's byte `at`, as an expression and a constant."""
    first, element = next(iter(group.elements.items()))
    varying, constant = offset_of(group.storage, element.indices, coverer.known)
    return varying, constant + at - first


def transfer_alignment(group: AccessGroup, transfer: Transfer, coverer: Coverer) -> int:
    modulus, remainder = coverer.alignment(group)
    bits = modulus | (remainder + transfer.offset_bytes) | 1 << (transfer.size_bytes - 1).bit_length()
    return max(bits & -bits, group.storage.type.bytes)


class Loader:
    """Loads some elements that can all be read at one point."""

    def __init__(self, coverer: Coverer, mark: Marked, context: Context) -> None:
        self.coverer, self.known, self.mark, self.context = coverer, coverer.known, mark, context
        self.loads: list[Load] = []
        self._values: dict[tuple[Storage, Poly], Expr] = {}

    def load(self, elements: Sequence[Element]) -> list[Expr]:
        groups = self._groups(elements)
        windows = {id(group): self._plan(group) for group in groups}
        for group, access in explained(elements, groups, self.coverer, self.mark):
            if window := windows[id(group)]:
                self._load_realigned(group, window, access)
            else:
                self._load_transfers(group, access)
        values = [self._values[element.site.storage, element.address] for element in elements]
        for element, value in zip(elements, values, strict=True):
            if limits := element.site.storage.values:
                self.known.kernel_ranges[value] = limits
        return [ne(v, 0) if e.site.storage.type is BOOL else v for e, v in zip(elements, values, strict=True)]

    def _groups(self, elements: Sequence[Element]) -> list[AccessGroup]:
        by_base: dict[tuple[Storage, Poly], dict[int, list[Element]]] = {}
        for element in elements:
            same_base = by_base.setdefault((element.site.storage, Poly(element.address.terms)), {})
            same_base.setdefault(element.address.constant, []).append(element)
        groups: dict[object, AccessGroup] = {}
        for (storage, base), by_offset in by_base.items():
            wanted = {at: self._any_predicate(same) for at, same in by_offset.items()}
            if len(set(wanted.values())) > 1:
                # Lanes with different predicates cannot share a load. An element that surely exists can do without.
                wanted = {at: TRUE if p is TRUE or self._exists(by_offset[at][0]) else p for at, p in wanted.items()}
            for at, predicate in wanted.items():
                group = groups.setdefault((storage, base, predicate), AccessGroup(storage, base, predicate))
                group.elements[at] = by_offset[at][0]
        return list(groups.values())

    def _any_predicate(self, elements: Sequence[Element]) -> Expr:
        predicates = [element.predicate for element in elements]
        return TRUE if TRUE in predicates else simplify(any_of(predicates), self.known)

    def _exists(self, element: Element) -> bool:
        return element.address.level < DATA_LEVEL and has_element(element.site.storage, element.indices, self.known)

    def _plan(self, group: AccessGroup) -> AlignedCover | None:
        """Choose the group's transfers. If realigning takes fewer loads and stays inside the row, give its window."""
        storage = group.storage
        group.transfers = self.coverer.transfers(group, storage.owns_padding)
        if len(group.transfers) < 3 or storage.space != "global" or storage.type.bytes > WORD_BYTES:
            return None
        if not self.context.options.specialize or self.context.target.alignment_rule == "none":
            return None
        first, last = min(group.elements), max(group.elements)
        alignment = self.known.alignment(group.base.shifted(first), 16)
        window = window_for(last + storage.type.bytes - first, alignment)
        if window.loads >= len(group.transfers) or alignment.modulus >= window.load_bytes:
            return None
        if min(self.coverer.margins_bytes(group)) < window.excess_bytes and not is_padded(storage):
            return None
        group.transfers = [Transfer(n * window.load_bytes, window.load_bytes) for n in range(window.loads)]
        group.realigned = True
        return window

    def _emit(
        self, group: AccessGroup, offset: Expr, size_bytes: int, align_bytes: int, access: Access, predicate: Expr
    ) -> Expr:
        """On a GPU, registers hold words, so that is how narrow elements are loaded."""
        element = memory_type(group.storage.type)
        if element.bytes < min(WORD_BYTES, size_bytes) and not self.context.target.has_vector_registers:
            element = U32 if size_bytes >= WORD_BYTES else U16
        variable = self.context.fresh(group.storage.name, Role.DATA, element.vector(size_bytes // element.bytes))
        self.loads.append(Load(variable, group.storage, offset, align_bytes, access, predicate))
        return variable

    def _remember(self, group: AccessGroup, units: Sequence[Expr], first: int) -> None:
        """Note the group's elements that lie in `units`, which start at its byte `first`."""
        type, unit_bytes = memory_type(group.storage.type), units[0].type.bytes
        for at in range(first, first + len(units) * unit_bytes, type.bytes):
            if at in group.elements:
                number, within = divmod(at - first, unit_bytes)
                unit = cast(units[number], U32) if type.bytes < unit_bytes < WORD_BYTES else units[number]
                lanes = bitcast(unit, type.vector(unit.type.bytes // type.bytes))
                self._values[group.storage, group.base.shifted(at)] = lane_of(lanes, within // type.bytes)

    def _load_transfers(self, group: AccessGroup, access: Access) -> None:
        varying, constant = transfer_offset(group, 0, self.coverer)
        for transfer in group.transfers:
            offset, align = (
                add(varying, constant + transfer.offset_bytes),
                transfer_alignment(group, transfer, self.coverer),
            )
            loaded = self._emit(group, offset, transfer.size_bytes, align, access, group.predicate)
            self._remember(group, [lane_of(loaded, n) for n in range(loaded.type.lanes)], transfer.offset_bytes)

    def _load_realigned(self, group: AccessGroup, window: AlignedCover, access: Access) -> None:
        first = min(group.elements)
        span_bytes = max(group.elements) + group.storage.type.bytes - first
        start = group.base.shifted(first)
        misalignment = simplify(mod(self.known.residue(start, window.load_bytes).expr(), window.load_bytes), self.known)
        varying, constant = transfer_offset(group, first, self.coverer)
        boundary = sub(varying, sub(misalignment, constant))
        words = []
        for n, transfer in enumerate(group.transfers):
            predicate = all_of([group.predicate, needs_load(window, n, span_bytes, misalignment)])
            loaded = self._emit(
                group, add(boundary, transfer.offset_bytes), transfer.size_bytes, transfer.size_bytes, access, predicate
            )
            words += [bitcast(lane_of(loaded, lane), U32) for lane in range(loaded.type.lanes)]
        alignment = self.known.alignment(start, window.load_bytes)
        self._remember(group, shift_into_place(words, window, alignment, misalignment), first)
