"""How an address differs from one thread of a warp to the next."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from vecc.analysis.index.poly import Poly, Terms
from vecc.analysis.memory.warp import TYPICAL_SIZE, Lanes, Request, Warp
from vecc.explain.foreign.ptx.block import WARP_THREADS
from vecc.explain.foreign.ptx.values.evaluate import Evaluator, Unknown
from vecc.explain.foreign.ptx.values.origins import ValueSources
from vecc.explain.foreign.ptx.values.signature import LANE
from vecc.explain.foreign.ptx.values.ssa import MemoryUse, Test
from vecc.ir.build import conjuncts
from vecc.ir.expr import Expr, Op, Role, const, make, variables, walk
from vecc.ir.plan import THREAD_INDEX
from vecc.ir.types import BOOL, I64
from vecc.ptx.flow import ENTRY

_EVERY_LANE = (True,) * WARP_THREADS
TYPICAL_GRID = 128
_TYPICAL_SHIFT = TYPICAL_SIZE.bit_length() - 1


class Threads:
    """The first warp of a block, on the first turn of every loop."""

    def __init__(self, evaluator: Evaluator, shape: tuple[int, ...]) -> None:
        self._evaluator, self.shape = evaluator, shape
        self._warp = warp = Warp(self.shape, WARP_THREADS)
        special = evaluator.signature.special
        warp.bind(LANE, tuple(range(warp.lanes)))
        for axis, letter in enumerate("xyz"):
            warp.bind(special[f"%tid.{letter}"], warp.value(THREAD_INDEX[axis]))
            warp.bind(special[f"%ntid.{letter}"], (self.shape[axis],))
            warp.bind(special[f"%nctaid.{letter}"], (TYPICAL_GRID,))
        for variable in evaluator.signature.arguments:
            if variable.symbol.role is Role.PARAMETER:
                warp.bind(variable, (self._typical(variable),))
        self._sources: dict[Expr, frozenset[str]] = {}
        """Of "thread", "launch", "loaded" and "opaque", those that a node depends on. Data that all share is launch."""
        self._lanes: dict[Terms, Lanes | None] = {}
        self._active: dict[int, tuple[bool, ...]] = {ENTRY: _EVERY_LANE}

    def _typical(self, variable: Expr) -> int:
        low, high = self._evaluator.known.range(variable)
        modulus, remainder = self._evaluator.known.congruence(Poly.atom(variable))
        value = max(low, min(TYPICAL_SIZE, (high + 1) // 2))
        return value - (value - remainder) % modulus if modulus else remainder

    def sources(self, atoms: Sequence[Expr]) -> frozenset[str]:
        found, unknowns = self._sources, self._evaluator.unknowns
        if len(atoms) == 1 and atoms[0] in found:
            return found[atoms[0]]
        waiting = walk(atoms, found.__contains__)[::-1]
        while waiting:
            node = waiting.pop()
            like = unknown.like if (unknown := unknowns.get(node)) else None
            if like and (earlier := walk(like.atoms(), found.__contains__)):
                waiting += [node, *earlier[::-1]]
            elif node not in found:
                found[node] = self._describe(node)
        return frozenset().union(*[found[atom] for atom in atoms])

    def _describe(self, node: Expr) -> frozenset[str]:
        """Also gives the warp a value for what it cannot work out itself."""
        unknown = self._evaluator.unknowns.get(node)
        parts = unknown.like.atoms() if unknown and unknown.like else node.args
        inherited = frozenset().union(*[self._sources[part] for part in parts])
        if unknown:
            return self._describe_unknown(node, unknown, inherited)
        if node.op is Op.VAR:
            return frozenset(["thread" if node.symbol.role is Role.THREAD else "launch"])
        if node.op in (Op.MATH, Op.FLOORDIV, Op.MOD, Op.SHL, Op.SHR) and inherited <= {"thread", "launch"}:
            self._warp.bind(node, self._warp.value(self._as_meant(node)))
        return inherited

    def _as_meant(self, node: Expr) -> Expr:
        """Typical arguments are too large for a shift, and the product of three of them overflows as a divisor."""
        left, right = node.args
        op = node.op if node.op is not Op.MATH else Op.FLOORDIV if node.function == "div" else Op.MOD
        if right.op is not Op.CONST and len(values := self._warp.value(right) or ()) == 1:
            if op in (Op.SHL, Op.SHR) and values[0] >= node.type.bits:
                right = const(_TYPICAL_SHIFT, right.type)
            elif op in (Op.FLOORDIV, Op.MOD) and values[0] <= 0:
                right = const(right.type.max, right.type)
            elif op is Op.FLOORDIV and self._is_a_share_of_the_grid(left, right):
                right = const(1, right.type)
        return make(op, node.type, (left, right))

    def _is_a_share_of_the_grid(self, size: Expr, threads: Expr) -> bool:
        """Like `n / (gridDim.x * blockDim.x)`, where a typical `n` would leave each thread nothing."""
        special = self._evaluator.signature.special
        if not {special["%nctaid.x"], special["%ntid.x"]} <= set(variables(threads)):
            return False
        while size.op is Op.CAST:  # It would hide the thread's own term in a loop's count of turns, `n - i - 1`.
            size = size.args[0]
        terms = self._evaluator.known.poly(size).terms
        roles = [{each.symbol.role for each in variables(*monomial)} for monomial, _ in terms]
        sized = [Role.PARAMETER in each for each in roles]
        return any(sized) and all(is_sized or Role.THREAD not in x for is_sized, x in zip(sized, roles, strict=True))

    def _describe_unknown(self, node: Expr, unknown: Unknown, inherited: frozenset[str]) -> frozenset[str]:
        if unknown.like is None or (ValueSources.THREAD in unknown.origin and inherited <= {"launch"}):
            if unknown.cause == "loaded" or ValueSources.OWN_DATA in unknown.origin:
                return frozenset(["loaded"])
            if ValueSources.THREAD in unknown.origin:
                return frozenset(["opaque"])
        elif unknown.cause == "changing":
            self._warp.bind(node, self._evaluate(unknown.like))
            return inherited | ({"launch", "thread"} if node.type is BOOL else {"launch"})
        elif inherited - {"launch"} and len(set(self.addresses(unknown.like) or ())) != 1:
            return frozenset(["loaded"])
        self._warp.bind(node, (min(TYPICAL_SIZE, (node.type.max + 1) // 2),))
        # In a typical warp, all threads load the same `rows[i // n]`. In others they do not.
        return frozenset(["launch"] if unknown.like is None or self.is_uniform(unknown.like) else ["launch", "thread"])

    def value(self, atom: Expr) -> Lanes | None:
        return None if self.sources([atom]) - {"thread", "launch"} else self._warp.value(atom)

    def _evaluate(self, poly: Poly) -> Lanes | None:
        if poly.terms not in self._lanes:
            self._lanes[poly.terms] = self._sum(poly.terms)
        lanes = self._lanes[poly.terms]
        return lanes and tuple([each + poly.constant for each in lanes])

    def _sum(self, terms: Terms) -> Lanes | None:
        shared, total = 0, [0] * self._warp.lanes
        for monomial, coefficient in terms:
            factors = [lanes for atom in monomial if (lanes := self._warp.value(atom))]
            if len(factors) < len(monomial):
                return None
            coefficient *= prod(lanes[0] for lanes in factors if len(lanes) == 1)
            if varying := [lanes for lanes in factors if len(lanes) > 1]:
                total = [so_far + coefficient * prod(own) for so_far, *own in zip(total, *varying, strict=True)]
            else:
                shared += coefficient
        return tuple([I64.wrap(each + shared) for each in total])

    def addresses(self, address: Poly) -> Lanes | None:
        return None if self.sources(address.atoms()) - {"thread", "launch"} else self._evaluate(address)

    def is_uniform(self, address: Poly) -> bool:
        varying = [self.sources([atom]) for atom in address.atoms() if self.sources([atom]) - {"launch"}]
        # With typical arguments, a term such as `min(x, W)` may be the same in every lane by chance.
        if any(each != {"thread"} for each in varying) or len(set(self.addresses(address) or ())) != 1:
            return False
        products = (atom for monomial, _ in address.terms if len(monomial) > 1 for atom in monomial)
        return all(len(set(self.value(atom) or ())) == 1 for atom in products)

    def are_adjacent(self, address: Poly, width_bytes: int) -> bool:
        """Whether most threads use the bytes next to their neighbour's."""
        if lanes := self.addresses(address):
            return 2 * sum(abs(b - a) == width_bytes for a, b in pairwise(lanes)) >= len(lanes) - 1
        steps = (abs(address.coefficient(thread)) for thread in (self._evaluator.signature.special["%tid.x"], LANE))
        return width_bytes in steps and "loaded" not in self.sources(address.atoms())

    def request(self, site: MemoryUse, address: Poly, width_bytes: int) -> Request | None:
        if not (lanes := self.addresses(address)):
            return None
        active = self._narrowed(self._active_in(self._evaluator.graph.flow.region[site.block]), site.guard)
        if site.instruction.opcode.endswith("matrix"):  # Eight lanes give the rows of each matrix.
            rows = next((8 * int(m[1]) for m in site.instruction.modifiers if m in ("x1", "x2")), WARP_THREADS)
            active = tuple(lane < rows for lane in range(WARP_THREADS))
        if active is not _EVERY_LANE:
            return Request(width_bytes, tuple(at if on else None for at, on in zip(lanes, active, strict=False)))
        return Request(width_bytes, lanes)

    def _active_in(self, region: int) -> tuple[bool, ...]:
        graph, chain = self._evaluator.graph, [region]
        while chain[-1] not in self._active:
            chain.append(graph.flow.enclosing(chain[-1]))
        for outer, inner in pairwise(chain[::-1]):
            self._active[inner] = self._narrowed(self._active[outer], graph.entry_test(inner))
        return self._active[region]

    def _narrowed(self, active: tuple[bool, ...], test: Test | None) -> tuple[bool, ...]:
        """A test of the thread's place counts, unless it leaves the work to other warps. So does any `i == n`."""
        is_relevant = test and self._evaluator.origins.of(test.value) & ValueSources.THREAD
        for part in conjuncts(self._evaluator.condition(test)) if test and is_relevant else ():
            if lanes := self._passing(part):
                both = tuple(bool(on and also) for on, also in zip(active, lanes, strict=False))
                active = both if any(both) and not all(lanes) else active
        return active

    def _passing(self, condition: Expr) -> Lanes | None:
        if "thread" not in self.sources([condition]) or len(lanes := self.value(condition) or ()) < 2:
            return None
        if condition.op is Op.EQ and not any(lanes):
            left, right = (self._warp.value(side) or () for side in condition.args)
            if {len(set(left)), len(set(right))} == {1, len(lanes)}:  # No more than one thread of any warp passes.
                return (True, *[False] * (len(lanes) - 1))
        is_of_place = all(x.symbol.role in (Role.THREAD, Role.BLOCK, Role.BLOCK_SHAPE) for x in variables(condition))
        return lanes if is_of_place or condition.op is Op.EQ else None
