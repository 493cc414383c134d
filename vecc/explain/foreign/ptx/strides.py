"""Which run-time strides are the length of a row, and which may well be one element.

The `h` of `out[x * h + y]` is a row, since `y` needs the room between two threads. The `stride` of `x[i * stride]` is
1 in most calls. So is that of a convolution's `x[i * stride + k]`, which only its name tells from a walk along a row.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from vecc.analysis.index.poly import Terms
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.ir.expr import COMPARISONS, Expr, Op, Role, variables, walk
from vecc.ir.types import BOOL

_AXIS = "(?:row|batch|token|seq|head)"
_NAMES_A_ROW = re.compile(rf"(?i)pitch|width|cols|{_AXIS}_?(?:stride|size|len)|stride_?{_AXIS}|(?:^|\.)ld_?\w?$")
_NAMES_A_STEP = re.compile(
    r"(?i:stride|step|inc|dilat|scale|factor|sampl|skip|comp|bpp|(?:^|[._])(?:up|down|cn|n?ch)(?:$|_))"
    r"|(?i:channels?(?:_?count|_?num)?$|(?:^|[._])k(?:ernel)?_?size$)"
    r"|(?:^|\.)(?:s_?[whdxyzt\d]?|d_?[WHTwh\d])$"
)
_HAS_NO_NAME = re.compile(r"_param_\d|^%")
_OF_AN_ACCESSOR = re.compile(r"(.*\.strides_)\[(\d+)\]")
_LONGEST_ELEMENT_STEP_BYTES = 64
"""An index along a row moves by one element or, in an unrolled loop, by a few."""
_SHORTEST_ROW = 16
_DIVISIONS = (Op.FLOORDIV, Op.MOD, Op.MATH)


class Strides:
    def __init__(self, evaluator: Evaluator, addresses: set[Terms]) -> None:
        self._evaluator, self._addresses = evaluator, addresses
        self._indices: dict[Expr, bool] = {}

    def is_a_row(self, factors: Sequence[Expr]) -> bool:
        """Whether the product of these run-time values is one."""
        if any(map(self._says_so, factors)):
            return True
        if frozenset(factors) in self._of_pixels:
            return False
        named = [each for each in factors if not _NAMES_A_STEP.search(each.symbol.name)]
        for stride, is_beside_a_thread in self._beside_an_index:
            is_telling = any(each in stride and not _HAS_NO_NAME.search(each.symbol.name) for each in named)
            if stride.issubset(factors) and (is_beside_a_thread or is_telling):
                return True
        return any(each in self._extents for each in named)

    def values_in(self, atom: Expr) -> list[Expr]:
        """The arguments, loaded values and extents of the grid. For what a loop changes, those that it starts with."""
        found, waiting = [], variables(atom)
        for variable in waiting:
            unknown = self._evaluator.unknowns.get(variable)
            if unknown and unknown.cause == "changing" and unknown.like:
                waiting += [each for each in variables(*unknown.like.atoms()) if each not in waiting]
            elif unknown or variable.symbol.role in (Role.PARAMETER, Role.INDEX):
                found.append(variable)
        return found

    def _says_so(self, variable: Expr) -> bool:
        """An extent of the grid, a name such as `pitch`, or any stride of PyTorch's accessors but the last."""
        name = variable.symbol.name
        if of_accessor := _OF_AN_ACCESSOR.fullmatch(name):
            following = f"{of_accessor[1]}[{int(of_accessor[2]) + 1}]"
            return any(each.source_name == following for each in self._evaluator.signature.arguments.values())
        is_of_grid = variable.symbol.role is Role.INDEX and variable not in self._evaluator.unknowns
        return is_of_grid or bool(_NAMES_A_ROW.search(name))

    @cached_property
    def _of_pixels(self) -> set[frozenset[Expr]]:
        """Like the `c` of `y * pitch + x * c + k`: `threadIdx.y` picks the row, so `threadIdx.x` moves within one.

        It does not if its stride has all the factors of the other's, as in `(x * h + y) * d`.
        """
        special, found = self._evaluator.signature.special, set[frozenset[Expr]]()
        for terms in self._addresses:
            of_x, of_y = (self._strides_of(special[name], terms) for name in ("%tid.x", "%tid.y"))
            found.update(x for x in of_x if any(not y <= x for y in of_y))
            # A flat index that is taken apart, with a stride of its own for each axis.
            found.update(x for x in of_x if len(of_x) > 1 and all(y and y.isdisjoint(x) for y in of_x - {x}))
        return found

    def _strides_of(self, index: Expr, terms: Terms) -> set[frozenset[Expr]]:
        """Of the terms that have a thread's index."""
        own = (monomial for monomial, _ in terms if index in variables(*monomial))
        return {frozenset(x for atom in each if not self._is_index(atom) for x in self.values_in(atom)) for each in own}

    @cached_property
    def _beside_an_index(self) -> set[tuple[frozenset[Expr], bool]]:
        """The strides in each address that has an index along a row, and whether that is a thread's or a block's."""
        found = set()
        for terms in self._addresses:
            indexed = [(monomial, step) for monomial, step in terms if any(map(self._is_index, monomial))]
            near = (x[0] for x, step in indexed if len(x) == 1 and abs(step) <= _LONGEST_ELEMENT_STEP_BYTES)
            if along := list(filter(self._runs_along_a_row, near)):
                is_of_launch = any(x.op is Op.VAR and x.symbol.role in (Role.THREAD, Role.BLOCK) for x in along)
                for monomial, _ in indexed:
                    factors = (each for atom in monomial if not self._is_index(atom) for each in self.values_in(atom))
                    found.add((frozenset(factors), is_of_launch))
        return {each for each in found if each[0]}

    def _runs_along_a_row(self, index: Expr) -> bool:
        """Over many values, and with no run-time stride inside it."""
        low, high = self._evaluator.known.range(index)
        unknown = self._evaluator.unknowns.get(index)
        inside = walk([unknown.like.expr() if unknown and unknown.like else index])
        return high - low >= _SHORTEST_ROW - 1 and not self._multipliers(inside)

    def _multipliers(self, nodes: list[Expr]) -> set[Expr]:
        products = (node.args for node in nodes if node.op is Op.MUL and self._is_index(node))
        return {x for pair in products for each in pair if not self._is_index(each) for x in self.values_in(each)}

    @cached_property
    def _extents(self) -> set[Expr]:
        """The values that an index is kept below: by a guard, the end of a loop or a division."""
        conditions = list(map(self._evaluator.condition, self._evaluator.graph.branches.values()))
        atoms = {atom for terms in self._addresses for monomial, _ in terms for atom in monomial}
        return {each for node in walk([*conditions, *atoms]) for each in self._bounds_in(node)}

    def _bounds_in(self, node: Expr) -> Iterator[Expr]:
        if node.op in _DIVISIONS and not self._is_index(node.args[1]):
            yield from self.values_in(node.args[1])
        elif node.op in COMPARISONS and self._is_index(node):
            yield from set(self.values_in(node)) - self._multipliers(walk([node]))

    def _is_index(self, atom: Expr) -> bool:
        """Whether a thread's or a block's index is in it, or something that a loop changes."""
        found, unknowns = self._indices, self._evaluator.unknowns
        for node in walk([atom], found.__contains__) if atom not in found else ():
            if node.op is not Op.VAR:
                found[node] = any(map(found.__getitem__, node.args))
            elif node in unknowns:
                found[node] = unknowns[node].cause == "changing" and node.type is not BOOL
            else:
                found[node] = node.symbol.role in (Role.THREAD, Role.BLOCK)
        return found[atom]
