"""Which of a function's memory instructions belong together, as the lanes of one access."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from msgspec import Struct, field

from vecc.analysis.index.poly import Poly, Terms
from vecc.explain.foreign.ptx.sources import Statement
from vecc.explain.foreign.ptx.values.ssa import MemoryUse
from vecc.ir.expr import Expr, Op, Role, walk
from vecc.ptx.flow import Flow

_MAX_LANES = 256
_SUMS = (Op.CONST, Op.ADD, Op.SUB, Op.MUL, Op.CAST)
_MAX_OPEN_RUNS = 8
"""How many earlier runs a run may try to join. More than one, since a loop's copies use the same offsets."""


class Lane(Struct, eq=False):
    site: MemoryUse
    address: Poly
    written: Poly
    """The address if no index wraps."""
    pointer: Expr | None
    statement: Statement
    is_inline_assembly: bool
    pattern: Hashable
    """The same for the copies of one subscript that unrolling makes, such as `a[min(x, n)]` and `a[min(x + 1, n)]`."""
    turn_bytes: int = 0
    """How far it moves on each turn of its loop, if that is a constant."""

    @property
    def offset(self) -> int:
        return self.written.constant

    @property
    def trapped(self) -> int:
        """The part of the offset that is added inside an index that may wrap."""
        return self.written.constant - self.address.constant

    @property
    def width(self) -> int:
        return self.site.operation.bytes


class _Run(Struct, eq=False):
    """Lanes at constant distances, no two on the same byte."""

    lanes: list[Lane] = field(default_factory=list)
    taken: set[int] = field(default_factory=set)

    def add(self, lane: Lane) -> None:
        self.lanes.append(lane)
        self.taken.update(range(lane.offset, lane.offset + lane.width))

    def accepts(self, lanes: list[Lane], flow: Flow) -> bool:
        if len(self.lanes) + len(lanes) > _MAX_LANES:
            return False
        overlaps = any(not self.taken.isdisjoint(range(lane.offset, lane.offset + lane.width)) for lane in lanes)
        return not overlaps and flow.leads_to(*sorted((self.lanes[-1].site.block, lanes[0].site.block)))


def group(lanes: Iterable[Lane], flow: Flow, limit_bytes: int) -> list[list[Lane]]:
    """Each group is in program order. Its lanes either differ by constants, or are scalars of one statement."""
    families: defaultdict[Hashable, list[Lane]] = defaultdict(list)
    for lane in lanes:
        families[_kind(lane, flow), lane.written.terms].append(lane)
    groups = []
    scalars: defaultdict[Hashable, list[Lane]] = defaultdict(list)
    for family in families.values():
        for run in _join_neighbours(_by_statement(family, flow, limit_bytes), flow, limit_bytes):
            first = run.lanes[0]
            if len(run.lanes) == 1 and first.site.operation.lanes == 1:
                # A loop that walks along an array takes its neighbours from its next turn, not from this statement.
                place = first if first.turn_bytes == first.width else first.statement or flow.region[first.site.block]
                scalars[_kind(first, flow), first.pointer, first.width, first.pattern, place].append(first)
            else:
                groups.append(run.lanes)
    for each in (*groups, *scalars.values()):
        each.sort(key=lambda lane: lane.site.position)
    return sorted([*groups, *scalars.values()], key=lambda each: each[0].site.instruction.line)


def pattern_of(terms: Terms) -> Hashable:
    """The form of the terms that differ between threads, without the constants and loaded values inside them."""
    forms: dict[Expr, Hashable] = {}
    for node in walk([atom for monomial, _ in terms for atom in monomial]):
        if node.op is Op.VAR:
            forms[node] = node if node.symbol.role is Role.THREAD else None
        else:
            parts = frozenset(filter(None, map(forms.__getitem__, node.args)))
            forms[node] = next(iter(parts), None) if len(parts) < 2 and node.op in _SUMS else hash((node.op, parts))
    return frozenset(frozenset(filter(None, map(forms.__getitem__, monomial))) for monomial, _ in terms) - {frozenset()}


def _kind(lane: Lane, flow: Flow) -> Hashable:
    site = lane.site
    return (
        site.instruction.opcode,
        site.operation.kind,
        site.operation.space,
        site.operation.volatile,
        site.phase,
        flow.loop[site.block],
    )


def _by_statement(family: list[Lane], flow: Flow, limit_bytes: int) -> list[_Run]:
    runs: list[_Run] = []
    latest: dict[Statement, _Run] = {}
    for lane in family:
        if lane.statement not in latest or not latest[lane.statement].accepts([lane], flow):
            runs.append(_Run())
            latest[lane.statement] = runs[-1]
        latest[lane.statement].add(lane)
    return [part for run in runs for part in _split_at_gaps(run, limit_bytes)]


def _split_at_gaps(run: _Run, limit_bytes: int) -> list[_Run]:
    """Without line information, only nearness shows that two instructions belong together.

    With it, the parts stay together unless the loop walks along each of them, as it does in `low[i] - high[i]`.
    """
    parts: list[_Run] = []
    for lane in sorted(run.lanes, key=lambda lane: lane.offset):
        if not parts or lane.offset - parts[-1].lanes[-1].offset - parts[-1].lanes[-1].width >= limit_bytes:
            parts.append(_Run())
        parts[-1].add(lane)
    first = run.lanes[0]
    are_streams = first.turn_bytes == first.width and all(len(part.lanes) == 1 for part in parts)
    return parts if are_streams or not first.statement else [run]


def _join_neighbours(runs: list[_Run], flow: Flow, limit_bytes: int) -> list[_Run]:
    joined: list[_Run] = []
    apart: list[_Run] = []
    for run in sorted(runs, key=lambda run: min(run.taken)):
        first = run.lanes[0]
        # Triton writes each statement's lanes as inline assembly, and no compiler merges that with the next.
        if (first.is_inline_assembly and len(run.lanes) > 1) or all(lane.width >= limit_bytes for lane in run.lanes):
            apart.append(run)
            continue
        start = min(run.taken)
        near = (each for each in joined[: -_MAX_OPEN_RUNS - 1 : -1] if start - max(each.taken) <= limit_bytes)
        if target := next((each for each in near if each.accepts(run.lanes, flow)), None):
            for lane in run.lanes:
                target.add(lane)
        else:
            joined.append(run)
    return joined + apart
