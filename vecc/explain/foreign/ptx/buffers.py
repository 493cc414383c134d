"""Which buffer an address lies in, and what the source calls it and its elements."""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.poly import Poly
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.signature import Declarations, Element, is_pointer
from vecc.explain.foreign.ptx.values.ssa import MemoryUse
from vecc.ir.access import Access
from vecc.ir.expr import Expr, Op, variables


def pointer_in(address: Poly, site: MemoryUse) -> Expr | None:
    alone = [monomial[0] for monomial, factor in address.terms if factor == 1 and len(monomial) == 1]
    root = site.base.root
    loaded = (atom for atom in alone if atom.op is Op.VAR and root and atom.symbol.serial == root.order)
    return next(filter(is_pointer, alone), None) or next(loaded, None)


class Buffers:
    def __init__(self, evaluator: Evaluator, declarations: Declarations | None) -> None:
        self._unknowns, self._signature, self._declarations = evaluator.unknowns, evaluator.signature, declarations
        self._elements: dict[Expr, Element | None] = {}

    def name(self, lane: Lane) -> str:
        arguments = self._signature.arguments
        names = sorted({arguments[x].buffer if x in arguments else x.symbol.name for x in _pointers(lane)})
        base = lane.site.operation.address.base
        return " or ".join(names) or (base.name.partition("#")[0] if base else "an absolute address")

    def element(self, lane: Lane) -> Element | None:
        held = set(map(self._held_by, _pointers(lane)))
        return held.pop() if len(held) == 1 else None

    def typed(self, access: Access, lane: Lane) -> Access:
        if (held := self.element(lane)) is None or held.name == "void":
            return access
        access = replace(access, element_type=held.name, scalar_type=held.scalar)
        return replace(access, declared_bytes=held.size_bytes, shape=held.shape)

    def _held_by(self, pointer: Expr) -> Element | None:
        if pointer not in self._elements:
            signature = self._signature
            if self._declarations and (symbol := signature.symbols.get(pointer)):
                self._elements[pointer] = self._declarations.variable(symbol.name.partition("#")[0], signature.function)
            else:
                origin = signature.arguments.get(pointer) or self._unknowns.get(pointer)
                self._elements[pointer] = origin.element if origin else None
        return self._elements[pointer]


def _pointers(lane: Lane) -> list[Expr]:
    """More than one where the code chooses between them."""
    return [lane.pointer] if lane.pointer else list(filter(is_pointer, variables(*lane.written.atoms())))
