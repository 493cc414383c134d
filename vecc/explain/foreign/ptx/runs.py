"""Why lanes at constant distances are not fewer instructions, and the least that would make them so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.congruence import ANY, Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.memory.blockers import diagnose_run, multiple_of, show_index
from vecc.analysis.memory.width import Transfer, cover
from vecc.explain.foreign.ptx.assembler import known_to_ptxas, may_merge
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.separation import Neighbourhood, condition_key, slack
from vecc.explain.foreign.ptx.values.integers import rewrapped
from vecc.explain.foreign.ptx.values.signature import Signature, is_pointer
from vecc.ir.access import Blocker, BlockerCode, Edit, Multiple
from vecc.ir.build import lt
from vecc.ir.expr import Expr, Op, variables

_EDITS: dict[BlockerCode, Edit] = {
    "aliasing": Edit("use __restrict__ pointers only where a run-time test shows that the buffers do not overlap"),
    "index-wrap": Edit("add the constants to the pointer only where a run-time test shows that the index cannot wrap"),
    "masked": Edit("test once that all the elements are wanted, and handle the rest apart"),
    "backend": Edit(
        "give the intrinsic or the assembly a vector type, such as float4, "
        "only where a run-time test shows that the address is aligned"
    ),
}
"""Each names the test that keeps the results as they are."""
_TOGETHER = Edit(
    "access all the elements at once, before or after the other part of the buffer, "
    "only where a run-time test shows that the two parts do not overlap"
)
"""`__restrict__` says nothing of two accesses through one pointer."""
_WIDER_COPY = Edit(
    "give each asynchronous copy a size of 16 bytes, only where a run-time test shows that both addresses are aligned"
)

Demand = tuple[Expr, int]
"""An argument or a variable's address, and what it must be a multiple of."""


class Remedy(Struct, frozen=True):
    facts: tuple[Multiple, ...]
    edits: tuple[BlockerCode, ...]
    """The blockers that only a change to the source removes."""
    declarations: tuple[Demand, ...]
    """The variables that must be declared with more alignment."""
    transfers: tuple[Transfer, ...]
    """Their offsets count from the terms that the lanes have in common."""
    is_partial: bool
    edit: Edit | None
    """The declarations and the other changes, in words."""


def declaration_edit(demand: Demand) -> Edit:
    return Edit(f"declare {demand[0].symbol.name} with __align__({demand[1]})")


def joined(edits: Iterable[Edit | None]) -> Edit | None:
    descriptions = [each.description for each in edits if each]
    return Edit("; ".join(descriptions)) if descriptions else None


class Scenarios:
    """What would be known of a function with more facts. Its accesses mostly ask about the same ones."""

    def __init__(self, known: Knowledge, signature: Signature) -> None:
        self.known, self.of_ptxas = known, known_to_ptxas(signature)
        self._tried: dict[frozenset[Demand], Knowledge] = {frozenset(): known}

    def given(self, demands: Iterable[Demand]) -> Knowledge:
        key = frozenset(demands)
        if key not in self._tried:
            known = self._tried[key] = self.known.copy()
            for variable, multiple in key:
                present = known.congruences.get(variable, ANY)
                known.congruences[variable] = present.both(Congruence(multiple)) or present
        return self._tried[key]


class Run:
    def __init__(
        self, lanes: list[Lane], around: Neighbourhood, signature: Signature, scenarios: Scenarios, limit_bytes: int
    ) -> None:
        self.lanes, self.limit_bytes = lanes, limit_bytes
        self._around, self._signature, self._scenarios = around, signature, scenarios
        self.base = Poly(lanes[0].written.terms)
        self.element_bytes = min(lane.site.operation.element_bytes for lane in lanes)
        self.offsets = sorted(offset for lane in lanes for offset in self._elements(lane))
        self.proven = self.witnessed = around.proven_alignment(lanes).modulo(limit_bytes)
        of_ptxas = max(self.proven, scenarios.of_ptxas.alignment(self.base, limit_bytes))
        self._may_merge = of_ptxas.modulus > min(lane.width for lane in lanes) and may_merge(lanes, around)
        if self._may_merge:
            self.proven = of_ptxas
        self.attainable_bytes, self._diagnosed = diagnose_run(
            self.base, self.offsets, self.element_bytes, scenarios.known, limit_bytes, range(0), self.proven
        )
        placings = (Congruence(self.attainable_bytes), Congruence.of(self.attainable_bytes, -self.offsets[0]))
        self._best_placing = min(placings, key=lambda placing: len(self._cover(placing, [0] * len(lanes))))
        self.fewest = len(self._cover(self._best_placing, [0] * len(lanes)))
        """The instructions that it would take with every blocker gone."""

    def _elements(self, lane: Lane) -> range:
        return range(lane.offset, lane.offset + lane.width, self.element_bytes)

    def alignment(self, known: Knowledge) -> Congruence:
        return max(known.alignment(self.base, self.limit_bytes), self.proven)

    def _cover(self, alignment: Congruence, keys: Iterable[Hashable]) -> list[Transfer]:
        """Only lanes with the same key may share an instruction."""
        parts: defaultdict[Hashable, list[int]] = defaultdict(list)
        for lane, key in zip(self.lanes, keys, strict=True):
            parts[key] += self._elements(lane)
        return sorted(
            p for part in parts.values() for p in cover(part, self.element_bytes, alignment, self.limit_bytes)
        )

    @cached_property
    def _guards(self) -> list[frozenset[Expr | int]]:
        return self._around.guards(self.lanes)

    @cached_property
    def _obstacles(self) -> list[Lane | None]:
        return self._around.obstacles(self.lanes)

    def _keys(self, code: BlockerCode, known: Knowledge) -> Sequence[Hashable]:
        """For each lane, a key that two lanes must share if this blocker is not to part them."""
        if code == "masked":
            keys = {each: condition_key(each, known) for each in frozenset().union(*self._guards)}
            return [frozenset([keys[each] for each in guard]) - {None} for guard in self._guards]
        if code == "backend":
            # Triton, which always states its block size, picks each width before it writes the assembly.
            is_fixed = not self._signature.function.required_threads
            return [x if is_fixed and (x.is_inline_assembly or _is_copy(x)) else None for x in self.lanes]
        if code == "aliasing":
            return list(accumulate(int(obstacle is not None) for obstacle in self._obstacles))
        if len({lane.trapped for lane in self.lanes}) == 1 or known is self._scenarios.known:
            return [lane.trapped for lane in self.lanes]
        return [lane.offset - rewrapped(lane.address, known).constant for lane in self.lanes]

    @cached_property
    def _separations(self) -> list[BlockerCode]:
        def separates(keys: Sequence[Hashable]) -> bool:
            return len(set(keys)) > 1 and len(self._cover(self._best_placing, keys)) > self.fewest

        return [code for code in _EDITS if separates(self._keys(code, self._scenarios.known))]

    @cached_property
    def merged(self) -> list[Transfer] | None:
        """What `ptxas` makes of the instructions, if that is fewer."""
        if not self._may_merge:
            return None
        keys = [self._keys(code, self._scenarios.of_ptxas) for code in self._separations if code != "backend"]
        transfers = self._cover(self.proven, zip(*keys, strict=True) if keys else [0] * len(self.lanes))
        return transfers if len(transfers) < len(self.lanes) else None

    @property
    def count(self) -> int:
        """Of the instructions that the GPU runs."""
        return len(self.merged or self.lanes)

    def limits(self) -> list[Blocker]:
        """What the layout itself allows, where the instructions are already as few as that."""
        of_layout = ("lane-count", "not-contiguous")
        return [x for x in self._diagnosed if x.code in of_layout or (x.code == "stride-alignment" and not x.assume)]

    def blockers(self) -> list[Blocker]:
        """Why there are more instructions than `fewest`."""
        found = [each for each in self._diagnosed if each not in self.limits()]
        base = next((each for each in found if each.code == "base-alignment"), None)
        in_place = self._cover(Congruence(self.attainable_bytes), [0] * len(self.lanes))
        falls_short = max(transfer.size_bytes for transfer in in_place) < self.attainable_bytes
        if base and falls_short and found[-1].code == "offset" and not found[-1].assume:
            # No alignment of the pointer gives the full width, so the constant is the cause.
            message = f"{found[-1].message}, even when {self._name(self.lanes[0])} is aligned"
            found = [*(each for each in found[:-1] if each is not base), Blocker("offset", message, base.assume)]
        describe = {
            "aliasing": self._aliasing,
            "index-wrap": self._index_wrap,
            "masked": self._masked,
            "backend": self._inline,
        }
        return found + [replace(describe[code](), edit=self._edit(code)) for code in self._separations]

    def _edit(self, code: BlockerCode) -> Edit:
        first = self.lanes[0]
        if code == "aliasing" and first.pointer and all(x.pointer is first.pointer for x in self._obstacles if x):
            return _TOGETHER
        return _WIDER_COPY if code == "backend" and _is_copy(first) else _EDITS[code]

    def _name(self, lane: Lane) -> str:
        return show_index(lane.pointer) if lane.pointer else "memory"

    def _aliasing(self) -> Blocker:
        rival = next(each for each in self._obstacles if each)
        action = {"load": "load from", "store": "store to", "atomic": "atomic on"}[rival.site.operation.kind]
        own = (place.line for place in rival.statement if place.file == rival.statement[-1].file)
        where = f"line {next(own)}" if rival.statement else f"PTX line {rival.site.instruction.line}"
        return Blocker("aliasing", f"the {action} {self._name(rival)} ({where}) comes in between and may overlap it")

    def _index_wrap(self) -> Blocker:
        first, *others = sorted(self.lanes, key=lambda lane: lane.offset)
        index = wrapping_index(first.address, next(each.address for each in others if each.trapped != first.trapped))
        return Blocker("index-wrap", f"{index}, so the elements need not be neighbours")

    def _inline(self) -> Blocker:
        if _is_copy(first := self.lanes[0]):
            return Blocker("backend", f"each cp.async copies {first.width} bytes, and no compiler merges those")
        return Blocker("backend", "it is inline assembly, as __stcs is, which the compiler does not merge")

    def _masked(self) -> Blocker:
        shared = frozenset.intersection(*self._guards)
        own = list(dict.fromkeys(each for guard in self._guards for each in _in_order(guard - shared)))
        example = f", such as {_show_guard(own[0])}" if own else ""
        lanes = self.attainable_bytes // self.element_bytes
        limits = [atom for each in own if (room := slack(each, self._scenarios.known)) for atom in room.atoms()]
        arguments = [v for v in variables(*limits) if v in self._signature.arguments and not is_pointer(v)]
        facts = tuple(multiple_of(argument, lanes) for argument in arguments)
        return Blocker("masked", f"its elements are under different guards{example}", facts)

    def _transfers(self, demands: Iterable[Demand], edits: Sequence[BlockerCode]) -> list[Transfer]:
        known = self._scenarios.given(demands)
        keys = [self._keys(code, known) for code in self._separations if code not in edits]
        return self._cover(self.alignment(known), zip(*keys, strict=True) if keys else [0] * len(self.lanes))

    def as_one_value(self, blocker: Blocker) -> Remedy:
        """For a blocker whose edit alone makes the access as wide as it can be."""
        transfers = self._cover(self._best_placing, [0] * len(self.lanes))
        return Remedy((), (blocker.code,), (), tuple(transfers), False, blocker.edit)

    def remedy(self, wanted: Iterable[Demand]) -> Remedy | None:
        """Starts from everything that might help, and drops what turns out not to: edits first."""
        demands, edits = list(wanted), list(self._separations)
        transfers = self._transfers(demands, edits)
        if len(transfers) >= self.count:
            return None
        for edit in edits[::-1]:
            if len(self._transfers(demands, fewer := [each for each in edits if each != edit])) == len(transfers):
                edits = fewer
        for demand in demands[::-1]:
            if len(self._transfers(rest := [each for each in demands if each != demand], edits)) == len(transfers):
                demands = rest
        if not demands and not edits:
            return None
        arguments = self._signature.arguments
        needed = dict(sorted(demands, key=lambda demand: demand[1]))
        in_order = sorted(arguments.values(), key=lambda each: (each.position, each.field_offset or 0))
        facts = tuple(each.multiple(needed[each.variable]) for each in in_order if each.variable in needed)
        declarations = tuple(demand for demand in demands if demand[0] not in arguments)
        transfers = self._transfers(demands, edits)
        words = joined([*map(declaration_edit, declarations), *(self._edit(code) for code in edits)])
        return Remedy(facts, tuple(edits), declarations, tuple(transfers), len(transfers) > self.fewest, words)


def wrapping_index(plain: Poly, other: Poly) -> str:
    """Says which index makes two addresses differ by more than a constant."""
    index = max(other.atoms() + plain.atoms(), key=lambda atom: (atom.op is Op.CAST, atom not in plain.atoms()))
    text = show_index(index.args[0] if index.op is Op.CAST else index)
    return f"{text} is {'a signed' if index.type.is_signed else 'an unsigned'} 32-bit sum that may wrap"


def _is_copy(lane: Lane) -> bool:
    return lane.site.instruction.opcode == "cp"


def _show_guard(condition: Expr) -> str:
    """`a <= b - 1` as `a < b`."""
    if condition.op is Op.LE:
        low, high = condition.args
        if high.op is Op.ADD and high.args[1].op is Op.CONST and high.args[1].integer == -1:
            return show_index(lt(low, high.args[0]))
    return show_index(condition)


def _in_order(guard: Iterable[Expr | int]) -> list[Expr]:
    return sorted((each for each in guard if isinstance(each, Expr)), key=lambda each: (each.depth, each.order))
