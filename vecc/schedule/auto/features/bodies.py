"""The accesses and the arithmetic of a stage, each in the innermost generator whose variables it uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from math import ceil, prod
from typing import NamedTuple

from msgspec import Struct, field

from vecc.analysis.stages.reads import free_variables, reduction_loops
from vecc.analysis.stages.rows import without_names
from vecc.analysis.stages.windows import Side, window_axes
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, ZERO, Expr, Op, const, walk
from vecc.ir.folds import Combiner, Fold, Largest, is_long_list
from vecc.ir.pipeline import Loop, StageName
from vecc.ir.stage import Array, Ref, Stage
from vecc.ir.types import BOOL, U32, Type
from vecc.schedule.auto.features.motion import Motion, Probe
from vecc.schedule.auto.sizes import TypicalSizes

_FREE = (Op.REF, Op.LIKELY, Op.TUPLE, Op.PART)
_UNBOUNDED_EXTENT = 1 << 12
_ROOM_FOR_OFFSETS = 64
"""Reads that are further apart along an axis are separate streams, and not one stencil."""


class Operation(NamedTuple):
    op: Op
    type: Type
    operand: Type
    """The type of its first operand."""
    detail: str = ""
    """The function of `Op.MATH`, or "constant" or "launch" if the last operand is known that early. A division
    is "shared" if neighbouring lanes have the same divisor."""


class AccessPattern(Struct, eq=False):
    """Reads, or writes, of one array that move alike, such as the taps of a stencil."""

    array: Array
    type: Type
    is_write: bool
    shape: tuple[int, ...]
    motions: tuple[Motion, ...]
    """Of the first, on each axis."""
    points: set[tuple[int, ...]]
    """The indices of each, in the middle of the loops."""
    waits: int = 0
    """How many loads in turn its indices wait for."""


class Work(Struct, frozen=True):
    """Operations that a stage has several times, shifted along its variables, so that neighbouring lanes share them."""

    reach: tuple[tuple[Expr, float, int], ...]
    """Each variable that they use, the new values that one step of it makes, and how far the shifts go."""
    shifts: int
    operations: Counter[Operation]

    def instances(self, tile: Mapping[Expr, float]) -> float:
        """How many of each straight-line code has, if it covers so many values of each variable."""
        alone = [ceil(tile.get(variable, 1) * rate) for variable, rate, _ in self.reach]
        return min(self.shifts * prod(alone), prod(n + far for n, (*_, far) in zip(alone, self.reach, strict=True)))


class Body(Struct, eq=False):
    """What is directly inside the loops of a stage, or of one of its generators."""

    name: StageName
    variables: tuple[Expr, ...]
    extents: tuple[int, ...]
    reductions: list[Expr] = field(default_factory=list)
    """The generator's nodes, of which inlining may have made several. None for the stage."""
    free: frozenset[Expr] = frozenset()
    """The variables of other bodies that a generator uses."""
    inner: list[Body] = field(default_factory=list)
    accesses: list[AccessPattern] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    sides: Sequence[Side] = ()
    """If it is a window. Its loops then count as unrolled."""

    def terms_in(self, tile: Mapping[Expr, float], unshared: Container[Expr] = ()) -> dict[Expr, float]:
        """The tile of a window's distinct terms, given one of its points and counters.

        Points that differ in an `unshared` variable each compute their own.
        """
        found = dict(tile)
        for counter, _, along, stride in self.sides:
            if along and along not in unshared:
                points, length = found.get(along, 1), found.pop(counter, 1)
                found[along] = min(points * length, (points - 1) * stride + length)
        return found


class Features:
    def __init__(self, sizes: TypicalSizes, has_threads: bool) -> None:
        self.sizes, self._has_threads = sizes, has_threads
        self._bodies: dict[tuple[object, ...], Body] = {}

    def body(self, stage: Stage) -> Body:
        key = (stage.name, stage.array, *stage.expressions())
        if key not in self._bodies:
            self._bodies[key] = _Survey(without_names(stage), self.sizes, self._has_threads).root
        return self._bodies[key]


class _Shifted(NamedTuple):
    """A node as a pattern and a position. Nodes with one pattern are the same computation at different points."""

    pattern: int
    position: dict[Expr, int]
    rates: dict[Expr, float]
    waits: int


_INVARIANT = _Shifted(0, {}, {}, 0)


class _Survey:
    def __init__(self, stage: Stage, sizes: TypicalSizes, has_threads: bool) -> None:
        self.sizes, self.probe, self._has_threads = sizes, Probe(sizes), has_threads
        whole = stage.array.region or ((ZERO, const(_UNBOUNDED_EXTENT)),) * len(stage.assignments[0].indices)
        self.root = self._body(stage.name, [*stage.pure_loops(whole), *stage.loops])
        self._owners: dict[Expr, Body] = {}
        """The generator of each variable, the innermost last."""
        self._patterns: dict[tuple[object, ...], int] = {}
        self._shifted: dict[Expr, _Shifted] = {}
        self._accesses: dict[tuple[object, ...], list[AccessPattern]] = {}

        nodes = walk(stage.expressions(), lambda node: node.level <= LAUNCH_LEVEL)
        self._generators = self._find_generators(stage, nodes)
        for node in nodes:
            self._shifted[node] = self._shift(node)
        computed = self._computed(stage, nodes)
        for node in (each for each in computed if each.op is Op.REF):
            self._add_access(self._owner(node), node.ref, node.args, is_write=False)
        for each in stage.assignments:
            self._add_access(self.root, each.target, each.indices, is_write=True)
        self._add_work([node for node in computed if node.args and node.op not in _FREE])

    def _body(self, name: StageName, loops: Sequence[Loop]) -> Body:
        for loop in loops:
            self.probe.enter(loop)
        variables = tuple(loop.variable for loop in loops)
        return Body(name, variables, tuple(self.probe.extents[each] for each in variables))

    def _find_generators(self, stage: Stage, nodes: Sequence[Expr]) -> dict[StageName, Body]:
        found: dict[StageName, Body] = {}
        for node in (each for each in reversed(nodes) if each.op is Op.REDUCTION):
            if (name := node.reduction.name) not in found:
                body = found[name] = self._body(name, reduction_loops(node))
                body.free = frozenset(free_variables(node))
                body.sides = window_axes(node, stage) if node.reduction.is_window else ()
                self._innermost(body.free).inner.insert(0, body)
                self._owners.update(dict.fromkeys(body.variables, body))
            found[name].reductions.append(node)
        return found

    def _innermost(self, variables: Mapping[Expr, object] | frozenset[Expr]) -> Body:
        return next((body for each, body in reversed(self._owners.items()) if each in variables), self.root)

    def _owner(self, node: Expr) -> Body:
        if node.op is Op.REDUCTION:
            return self._generators[node.reduction.name]
        return self._innermost(self._shifted[node].rates) if self._owners else self.root

    def _computed(self, stage: Stage, nodes: Sequence[Expr]) -> list[Expr]:
        """All but what only plain indices need."""
        plain = {index for each in stage.assignments for index in each.indices if self.probe.motion(index).is_plain}
        needed = {*(set(stage.expressions()) - plain), *(each.value for each in stage.assignments)}
        for node in (each for each in reversed(nodes) if each in needed):
            if node.op is Op.LIKELY and node.level < DATA_LEVEL:
                continue  # The test of an edge is made once for a vector, or not at all.
            needed.update(arg for arg in node.args if node.op is not Op.REF or not self.probe.motion(arg).is_plain)
        return [node for node in nodes if node in needed]

    def _pattern(self, *key: object) -> int:
        return self._patterns.setdefault(key, len(self._patterns) + 1)

    def _shift(self, node: Expr) -> _Shifted:
        if node.op is Op.VAR:
            own = [node] if node in self.probe.extents else self.root.variables
            return _Shifted(self._pattern(node), dict.fromkeys(own, 0), dict.fromkeys(own, 1.0), 0)
        operands = [self._shifted.get(arg, _INVARIANT) for arg in node.args]
        waits = max((each.waits for each in operands), default=0) + (node.op is Op.REF)
        if node.op is Op.REF and all(self.probe.motion(arg).is_plain for arg in node.args):
            return self._shift_read(node, waits)
        position: dict[Expr, int] = {}
        rates: dict[Expr, float] = {}
        for each in reversed(operands):
            position.update(each.position)
            rates.update((v, rate) for v, rate in each.rates.items() if rate > rates.get(v, 0))
        relative = [
            (each.pattern or arg, *(at - position[v] for v, at in each.position.items()))
            for each, arg in zip(operands, node.args, strict=True)
        ]
        if node.op is Op.REDUCTION:
            rates = {v: rate for v, rate in rates.items() if v not in node.reduction.variables}
            position, waits = {v: position[v] for v in rates}, 0
        detail = node.ref.place if node.op is Op.REF else node.function if node.op is Op.MATH else None
        return _Shifted(self._pattern(node.op, node.type, detail, *relative), position, rates, waits)

    def _shift_read(self, node: Expr, waits: int) -> _Shifted:
        position: dict[Expr, int] = {}
        rates: dict[Expr, float] = {}
        phases = []
        for motion in map(self.probe.motion, node.args):
            for variable, slope in motion.slopes:
                position.setdefault(variable, 0)
                rates[variable] = max(rates.get(variable, 0), min(1, slope))
            phase = motion.value
            if motion.slopes:
                longest, slope = max(motion.slopes, key=lambda pair: self.probe.extents[pair[0]])
                position[longest], phase = divmod(motion.value, max(1, round(slope)))
            phases.append((motion.slopes, phase))
        return _Shifted(self._pattern(node.ref.place, *phases), position, rates, waits)

    def _add_access(self, body: Body, ref: Ref, indices: Sequence[Expr], is_write: bool) -> None:
        motions = tuple(map(self.probe.motion, indices))
        point = tuple(each.value for each in motions)
        # Each gather has addresses of its own, although they may well be near another's.
        moves = [(each.slopes, each.scattered_by and index) for each, index in zip(motions, indices, strict=True)]
        alike = self._accesses.setdefault((body, ref.place, is_write, *moves), [])
        for access in alike:
            if all(abs(each.value - at) <= _ROOM_FOR_OFFSETS for each, at in zip(access.motions, point, strict=True)):
                access.points.add(point)
                return
        shape = self.sizes.shape(ref.func) or (_UNBOUNDED_EXTENT,) * len(indices)
        waits = max((self._shifted.get(index, _INVARIANT).waits for index in indices), default=0)
        alike.append(AccessPattern(ref.func, ref.func.types[ref.element], is_write, shape, motions, {point}, waits))
        body.accesses.append(alike[-1])

    def _add_work(self, nodes: Sequence[Expr]) -> None:
        by_pattern: dict[int, list[Expr]] = {}
        for node in nodes:
            by_pattern.setdefault(self._shifted[node].pattern, []).append(node)
        groups: dict[tuple[object, ...], Work] = {}
        for alike in by_pattern.values():
            body, reach = self._owner(alike[0]), tuple(self._reach(alike))
            if (key := (body, reach, len(alike))) not in groups:
                groups[key] = Work(reach, len(alike), Counter())
                body.work.append(groups[key])
            if alike[0].op is Op.REDUCTION and (fold := alike[0].reduction.fold):
                groups[key].operations.update(_operations_for_a_term(fold, self._has_threads))
                continue
            operation = operation_of(alike[0])
            if operation.op is Op.DIV and not operation.detail and body.variables:
                along = self._shifted[alike[0].args[1]].rates.get(body.variables[-1], 0)
                operation = operation._replace(detail="shared" * (along <= 1 / 4))
            groups[key].operations[operation] += 1

    def _reach(self, alike: Sequence[Expr]) -> Iterator[tuple[Expr, float, int]]:
        for variable, rate in self._shifted[alike[0]].rates.items():
            positions = [self._shifted[node].position[variable] for node in alike]
            yield variable, rate, max(positions) - min(positions)
        if alike[0].op is Op.REDUCTION:
            yield from ((variable, 1, 0) for variable in alike[0].reduction.variables)


def merge_operations(fold: Fold) -> Counter[Operation]:
    """To merge two whole states."""
    if isinstance(fold, Largest):
        return _comparisons(fold, 1 if is_long_list(fold) else fold.places * fold.places.bit_length())
    own = [operation_of(node) for node in walk(fold.combined) if node.args]
    return Counter([*own, *(Operation(Op.SELECT, each.type, BOOL) for each in fold.first)])


def _operations_for_a_term(fold: Fold, has_threads: bool) -> Counter[Operation]:
    """A thread merges many terms at once, and a CPU's lane one at a time."""
    if isinstance(fold, Combiner) and fold.only_rescales and has_threads:
        own = [operation_of(node) for node in walk([each.share for each in fold.rescaled]) if node.args]
        return Counter(own)
    if isinstance(fold, Largest) and not is_long_list(fold):
        return _comparisons(fold, fold.places.bit_length() * (fold.places.bit_length() + 1) // 2)
    return merge_operations(fold)


def _comparisons(fold: Largest, count: int) -> Counter[Operation]:
    """Each keeps the lesser or the greater of two keys. Past 32 bits that takes a test, and a choice for each word."""
    words = sum(each.bits for each in fold.words) // 32
    return Counter({Operation(Op.MAX, U32, U32): count * (1 if words == 1 else words + 1)})


def operation_of(node: Expr) -> Operation:
    """A reduction counts as what it does with one term."""
    if node.op is Op.REDUCTION:
        type = node.args[1].type
        return Operation(node.reduction.combine, type, type, "position" * node.reduction.finds_position)
    last = node.args[-1].level
    known = "constant" if not last else "launch" if last <= LAUNCH_LEVEL else ""
    return Operation(node.op, node.type, node.args[0].type, node.function if node.op is Op.MATH else known)
