"""The pointers whose data bounds the loops of another compiler's kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from vecc.explain.estimates.loop_data.roles import Read, Role, roles_of
from vecc.explain.foreign.ptx.values.signature import Signature
from vecc.explain.foreign.ptx.values.ssa import Graph, MemoryUse, SsaValue
from vecc.ptx import Function, Module
from vecc.ptx.graphs import loop_body

_NEGATED_INPUT = {"sub": 1, "setp": 1, "neg": 0, "not": 0}
_BY_CERTAINTY: tuple[Role, ...] = ("lengths", "starts", "ends", "offsets")
"""An unrolled loop ends in several tests, and some show only a part of its bounds."""


def loop_roles(module: Module, kernel: Function) -> dict[tuple[str, int], Role]:
    """By the pointer's name as `argN`, and the size in bytes of what is loaded."""
    loads = _Loads(module, kernel)
    found = [each for test, header in _exits(loads.graph) for each in loads.roles_in(test, header).items()]
    found.sort(key=lambda each: _BY_CERTAINTY.index(each[1]))
    return {(name, loads.element_bytes[name]): role for name, role in found}


def _exits(graph: Graph) -> Iterator[tuple[SsaValue, int]]:
    """Each predicate that can end a loop, with the loop's header."""
    flow = graph.flow
    for header in flow.headers:
        body = loop_body(header, flow.predecessors)
        for block in sorted(body & graph.branches.keys()):
            if not body.issuperset(flow.successors[block]):
                yield graph.branches[block].value, header


class _Loads:
    def __init__(self, module: Module, kernel: Function) -> None:
        self.graph = graph = Graph(kernel)
        signature = Signature(module, graph, (), False)
        self._sites: dict[int, tuple[str, MemoryUse]] = {}
        """Those that load through a parameter, by the identity of their instruction."""
        for site in graph.sites:
            if site.operation.kind == "load" and site.base.root and (pointer := signature.loaded(site.base.root)):
                self._sites[id(site.instruction)] = (signature.arguments[pointer].names[0], site)
        self.element_bytes = {name: site.operation.element_bytes for name, site in self._sites.values()}
        self._in_addresses = {value for value, _ in _integer_terms(site.base for site in graph.sites)}

    def roles_in(self, test: SsaValue, header: int) -> dict[str, Role]:
        sides: dict[bool, dict[Read, SsaValue]] = {True: {}, False: {}}
        for value, is_added in _integer_terms([test]):
            if value.kind == "load" and id(value.instruction) in self._sites:
                name, site = self._sites[id(value.instruction)]
                if not _changes_in(header, site.base):
                    sides[is_added][Read(name, (site.base, site.operation.address.offset, value.part))] = value
        # A comparison may be either way round. Addresses are made from a loop's start, and seldom from its end.
        added, subtracted = sorted(sides.values(), key=self._share_in_addresses)
        reads = added | subtracted
        # Unrolling subtracts a length from itself, as in `n - n % 4`, which does not make it a start.
        starts = {read.array for read, value in reads.items() if value in self._in_addresses and len(reads) > 1}
        roles = roles_of(added, subtracted)
        return {name: "lengths" if role == "starts" and name not in starts else role for name, role in roles.items()}

    def _share_in_addresses(self, side: dict[Read, SsaValue]) -> float:
        return len(self._in_addresses.intersection(side.values())) / max(1, len(side))


def _integer_terms(values: Iterable[SsaValue]) -> dict[tuple[SsaValue, bool], None]:
    """All that they are computed from, as far as loads and floats, and whether each is added or subtracted."""
    found: dict[tuple[SsaValue, bool], None] = {}
    pending = [(value, True) for value in values]
    while pending:
        value, is_added = term = pending.pop()
        is_float = value.instruction and any("f" in type for type in value.instruction.types)
        if term in found or is_float:
            continue
        found[term] = None
        if value.kind != "load":
            # Of a choice, only the arms count.
            inputs = (
                value.inputs[1:] if value.kind == "guarded" else value.inputs[: 2 if value.opcode == "selp" else None]
            )
            pending += [(each, is_added != (n == _NEGATED_INPUT.get(value.opcode))) for n, each in enumerate(inputs)]
    return found


def _changes_in(header: int, address: SsaValue) -> bool:
    """A search loads from another place in each turn, and what it finds there is no bound."""
    seen, pending = {address}, [address]
    while pending:
        value = pending.pop()
        if value.kind == "join" and value.part == header:
            return True
        # What comes round an outer loop is fixed while this one runs.
        earlier = {each for each in value.inputs if value.kind != "join" or each.order < value.order}
        pending += earlier - seen
        seen |= earlier
    return False
