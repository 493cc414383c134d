"""A few threads of a typical launch, with the values that a function's expressions have in each."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Literal

from vecc.analysis.index.poly import Poly
from vecc.analysis.memory.warp import TYPICAL_SIZE, typical_values
from vecc.explain.foreign.ptx.block import WARP_THREADS
from vecc.explain.foreign.ptx.threads import TYPICAL_GRID
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.paths import Paths
from vecc.explain.foreign.ptx.values.signature import LANE, is_pointer
from vecc.explain.foreign.ptx.values.ssa import MemoryUse
from vecc.ir.arithmetic import can_compute, compute
from vecc.ir.build import conjuncts
from vecc.ir.expr import COMPARISONS, TRUE, Expr, Op, Role, variables, walk
from vecc.ir.types import BOOL

Values = Mapping[Expr, int]
Scope = Literal["address", "guards", "proof"]
"""Which indices vary: the address's; the guards' too; or those, less any that a guard's data was loaded with."""

_INDICES = (1, 0, *range(2, 17), 32, 64, 128, 256)
"""Every remainder against a 16-byte boundary, and then enough to reach the second row of `index / length`."""
_MAX_LIMITS = 8
"""How many of the constants that guards compare with are also tried as indices."""
_TYPICAL_ADDRESS = 1 << 40
_WIDEST_ELEMENT_BYTES = 8
"""Code that aligns a pointer itself may take it to be on an element."""


class Thread:
    """One thread of one launch, at one turn of each loop. What depends on its data has the value None."""

    def __init__(self, launch: Values, indices: Values) -> None:
        self.indices = indices
        self._values: dict[Expr, int | None] = {**launch, **indices}

    def value(self, expr: Expr) -> int | None:
        values = self._values
        if expr not in values:
            for node in walk([expr], values.__contains__):
                values[node] = computed(node, [values[arg] for arg in node.args])
        return values[expr]

    def known_values(self) -> Values:
        return {node: value for node, value in self._values.items() if value is not None}


def computed(node: Expr, operands: list[int | None]) -> int | None:
    if node.op is Op.CONST:
        return int(node.value)
    if node.type is BOOL and node.op in (Op.AND, Op.OR) and (deciding := int(node.op is Op.OR)) in operands:
        return deciding
    known = [each for each in operands if each is not None]
    if node.op is Op.VAR or len(known) < len(operands):
        return None
    if node.op is Op.MATH:  # PTX's `div` and `rem`, which are `//` and `%` where nothing is negative.
        is_natural = known[0] >= 0 and known[1] > 0
        return divmod(known[0], known[1])[node.function == "rem"] if is_natural else None
    return int(compute(node.op, node.type, known)) if can_compute(node.op, node.type) else None


class Sampler:
    """A launch gives a value to all that its threads share. The indices are what tells one thread from another."""

    def __init__(self, evaluator: Evaluator, facts: Sequence[Expr]) -> None:
        self._evaluator, self._facts, self._special = evaluator, facts, evaluator.signature.special
        self._paths = Paths(evaluator)
        self.path = cache(self._paths.to_site)
        self._guards = cache(conjuncts)
        self._extents = {
            self._special[f"{index}.{axis}"]: self._special[f"{extent}.{axis}"]
            for index, extent in (("%tid", "%ntid"), ("%ctaid", "%nctaid"))
            for axis in "xyz"
        }

    def is_shared(self, variable: Expr) -> bool:
        """Whether a block's threads agree on it: an argument, the launch's shape, or what is loaded from there."""
        if unknown := self._evaluator.unknowns.get(variable):
            used = self._loaded_by(variable)
            is_by_block = used is not None and all(self._is_given(x) or x.symbol.role is Role.BLOCK for x in used)
            return is_by_block or unknown.compares_float_arguments
        return self._is_given(variable)

    def _loaded_by(self, variable: Expr) -> list[Expr] | None:
        """The variables in the address that it was loaded from."""
        unknown = self._evaluator.unknowns.get(variable)
        return variables(*unknown.like.atoms()) if unknown and unknown.cause == "loaded" and unknown.like else None

    def _changes_with(self, variable: Expr) -> list[Expr]:
        """The variables that must stay the same for a loaded value to."""
        unknown = self._evaluator.unknowns.get(variable)
        if not (unknown and unknown.in_shared_memory):
            return self._loaded_by(variable) or []
        blocks = (self._special[f"%ctaid.{axis}"] for axis in "xyz")
        return [*(self._loaded_by(variable) or ()), *blocks, *self._evaluator.turns]

    def _is_given(self, variable: Expr) -> bool:
        return is_pointer(variable) or variable in self._evaluator.signature.arguments or variable in self._shape

    @property
    def _shape(self) -> Collection[Expr]:
        return self._extents.values()

    def is_index(self, variable: Expr, site: MemoryUse) -> bool:
        """A function's arguments may differ from thread to thread, so only a kernel's threads can be compared."""
        if variable in self._evaluator.turns:
            return self._paths.is_in_loop(site.block, self._evaluator.turns[variable])
        return self._evaluator.graph.function.is_kernel and (variable is LANE or variable in self._extents)

    def typical_launch(self, site: MemoryUse, wanted: Sequence[Expr]) -> dict[Expr, int] | None:
        """Aligned pointers and round sizes, moved as the facts and the site's own guards require."""
        path = self.path(site)
        used = variables(path, *wanted, *self._facts, *self._shape, *self._evaluator.signature.arguments)
        launch = {variable: self._typical(variable) for variable in used if self.is_shared(variable)}
        for flag in (each for each in launch if each.type is BOOL):
            launch[flag] = int(
                Thread({**launch, flag: 1}, {}).value(path) != 0 or Thread({flag: 0}, {}).value(path) == 0
            )
        if not self.is_possible(launch) or Thread(launch, {}).value(path) == 0:
            guards = [part for part in conjuncts(path) if all(map(self.is_shared, variables(part)))]
            launch = typical_values((), [*self._facts, *guards], launch)
        return launch if self.is_possible(launch) else None

    def _typical(self, variable: Expr) -> int:
        block = {self._special[f"%ntid.{axis}"]: extent for axis, extent in zip("xyz", (64, 8, 2), strict=True)}
        if variable is self._special["%ntid.x"] and not self._evaluator.graph.reads("%tid.y"):
            wanted = 256
        elif variable in self._shape:
            wanted = block.get(variable, TYPICAL_GRID)
        else:
            wanted = _TYPICAL_ADDRESS if is_pointer(variable) else min(TYPICAL_SIZE, (variable.type.max + 1) // 4)
        low, high = self._evaluator.known.range(variable)
        return max(low, min(wanted, high))

    def is_possible(self, launch: Values) -> bool:
        known, thread = self._evaluator.known, Thread(launch, {})
        in_range = all(known.range(each)[0] <= launch[each] <= known.range(each)[1] for each in self._shape)
        return in_range and all(map(thread.value, self._facts))

    def neighbours(self, launch: Values, variable: Expr) -> Iterator[Values]:
        """The launches in which the variable has each of its low bits changed, as far as the facts allow."""
        step = self._evaluator.known.congruence(Poly.atom(variable)).modulus
        step = max(step, _WIDEST_ELEMENT_BYTES) if is_pointer(variable) else step
        moved = ({**launch, variable: launch[variable] + count * step} for count in (1, -1, 2, 4, 8))
        return filter(self.is_possible, moved)

    def threads(self, site: MemoryUse, address: Poly, launch: Values, scope: Scope) -> Iterator[Thread]:
        """From all indices 0 and from all 1, each index is varied alone. Whether they run is for `runs` to say."""
        path, common = TRUE if scope == "address" else self.path(site), Thread(launch, {})
        if common.value(path) == 0:
            return
        common.value(address.expr())
        shared = common.known_values()
        used = [each for each in variables(path, *address.atoms()) if self.is_index(each, site)]
        indices = list(dict.fromkeys(self._special["%tid.x"] if each is LANE else each for each in used))
        extents = {index: self._extent(index, site, launch) for index in indices}
        # What a block loads for itself is one value only as long as the block stays the same.
        relied_on = variables(*address.atoms(), path if scope == "proof" else TRUE)
        extents |= {index: 1 for each in relied_on for index in self._changes_with(each) if index in extents}
        for place in _places(extents, _worth_trying(path)):
            yield Thread(shared, place | self._lane_of(place, launch) if LANE in used else place)

    def _extent(self, index: Expr, site: MemoryUse, launch: Values) -> int:
        if index in self._evaluator.turns:
            return 2  # Whether a loop reaches a later turn would depend on all those before.
        if site.instruction.opcode.endswith("matrix"):  # Only the first lanes may give an address.
            return min(8, launch[self._extents[index]])
        return launch[self._extents[index]]

    def _lane_of(self, place: Values, launch: Values) -> dict[Expr, int]:
        number = 0
        for index in (self._special[f"%tid.{axis}"] for axis in "zyx"):
            number = number * launch[self._extents[index]] + place.get(index, 0)
        return {LANE: number % WARP_THREADS}

    def runs(self, site: MemoryUse, thread: Thread, launch: Values) -> bool | None:
        """None if that depends on data."""
        guards = self._guards(self.path(site))
        for position, guard in enumerate(guards):
            if thread.value(guard) == 0:
                guards.insert(0, guards.pop(position))  # It is likely to stop the next thread too.
                return False
        outcomes = list(map(thread.value, guards))
        for turn, header in self._evaluator.turns.items():
            if thread.indices.get(turn):
                # The turn before must have gone round. Its test may use indices and sizes that the site does not.
                again = self._paths.to_next_turn(header)
                others = {x: 0 for x in variables(again) if self.is_index(x, site)}
                shared = {x: self._typical(x) for x in variables(again) if self.is_shared(x)}
                outcomes.append(Thread({**shared, **launch}, {**others, **thread.indices, turn: 0}).value(again))
        return False if 0 in outcomes else None if None in outcomes else True


def _worth_trying(path: Expr) -> list[int]:
    """The usual values of an index, and those at and just past each constant that a guard compares with."""
    compared = (side for node in walk([path]) if node.op in COMPARISONS for side in node.args)
    limits = list(dict.fromkeys(abs(side.integer) for side in compared if side.op is Op.CONST))[-_MAX_LIMITS:]
    return [*_INDICES, *(limit + step for limit in limits for step in (0, 1, 2))]


def _places(extents: dict[Expr, int], tried: Sequence[int]) -> Iterator[dict[Expr, int]]:
    """Values for all indices, each set once: the origin, then one index varied, then one at its last."""
    origins = [{index: min(start, extent - 1) for index, extent in extents.items()} for start in (0, 1)]
    varied = ({**origin, x: at} for at in tried for origin in origins for x in extents if at < extents[x])
    last = ({**origins[0], x: extent - 1} for x, extent in extents.items())
    seen = set()
    for place in chain(origins[:1], varied, last):
        if (key := tuple(place.values())) not in seen:
            seen.add(key)
            yield place
