"""How far apart neighbouring threads are, and whether a warp's cost can be told without the arguments.

`Threads` takes every argument to be large. That is right for the `h` of `out[x * h + y]`, since `y` needs the room
between two threads. It is wrong for the `stride` of `x[i * stride]`, which is 1 in most calls.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.index.poly import Monomial, Poly, Terms
from vecc.analysis.memory.blockers import show_address
from vecc.analysis.memory.coalescing import Request, coalescing
from vecc.analysis.memory.width import Transfer
from vecc.explain.foreign.ptx.block import Block
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.threads import Threads
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.remainders import as_written
from vecc.explain.report.model import ThreadStep
from vecc.ir.access import AddressSpace
from vecc.ir.expr import Expr, Op, Role, variables, walk
from vecc.ir.types import BOOL

_NAMES_A_ROW = re.compile(r"pitch|width|cols|row_?(?:stride|size|len)|stride_?row|(?:^|\.)ld_?\w?$", re.IGNORECASE)
_LONGEST_ELEMENT_STEP_BYTES = 64
"""An index along a row moves by one element or, in an unrolled loop, by a few."""
_SHORTEST_ROW = 16
_DEEPEST_ATOM = 12
_DIVISIONS = (Op.FLOORDIV, Op.MOD, Op.MATH)

Pairs = tuple[tuple[int, int], ...]
"""Lanes that take part, each with the next one that does."""


class Spread(NamedTuple):
    """How one access lies across a warp."""

    requests: Sequence[Request | None]
    """Empty if they would rest on a guess at a stride."""
    step: ThreadStep | None = None


class Steps:
    def __init__(self, evaluator: Evaluator, threads: Threads, block: Block, lanes: Sequence[Lane]) -> None:
        self._evaluator, self._threads, self._block, self._lanes = evaluator, threads, block, lanes
        self._known = evaluator.known
        self._steps: dict[tuple[Terms, Pairs, bool], ThreadStep] = {}
        self._factors: dict[Expr, list[Expr]] = {}

    def spread(self, lanes: Sequence[Lane], space: AddressSpace, merged: Sequence[Transfer] | None = None) -> Spread:
        """`merged` is what `ptxas` makes of lanes that lie at constant distances, if it merges any."""
        spread, excess = self._in_this_block(lanes, space, merged)
        if excess <= 1 or not spread.step or not self._other:
            return spread
        other, its_excess = self._other._in_this_block(lanes, space, merged)
        if its_excess == excess or (its_excess > excess and self._block.source != "guessed"):
            return spread
        best = other if its_excess < excess else spread
        return Spread(best.requests, replace(spread.step, certainty="guessed-block"))

    @cached_property
    def _other(self) -> Steps | None:
        if (shape := self._block.alternative) is None:
            return None
        return Steps(self._evaluator, Threads(self._evaluator, shape), Block(shape, "guessed"), self._lanes)

    def _in_this_block(
        self, lanes: Sequence[Lane], space: AddressSpace, merged: Sequence[Transfer] | None
    ) -> tuple[Spread, float]:
        """Also how many times its least cost it takes."""
        starts = {each.offset_bytes: each.size_bytes for each in merged or ()}
        if merged and starts.keys() <= {lane.offset for lane in lanes}:
            lanes = [lane for lane in lanes if lane.offset in starts]
        requests = [self._threads.request(x.site, x.written, starts.get(x.offset, x.width)) for x in lanes]
        if (cost := coalescing(space, requests)) is None:
            return Spread(requests), 1
        distinct = {lane.written.terms: request for lane, request in zip(lanes, cost.requests, strict=True)}
        far = [(terms, each, pairs) for terms, each in distinct.items() if (pairs := _neighbours(each, is_far=True))]
        if cost.excess == 1 or not far:
            first = cost.requests[0]
            return Spread(requests, self._step(lanes[0].written.terms, first, _neighbours(first), False)), cost.excess
        steps = [self._step(*each, True) for each in far]
        # Whether rows of shared memory start in the same bank depends on their exact length.
        if unsure := [x for x in steps if x.certainty == "may-be-one" or (x.run_time and space == "shared")]:
            return Spread((), unsure[0]), 1
        return Spread(requests, steps[0]), cost.excess

    def _step(self, terms: Terms, request: Request, pairs: Pairs, is_far: bool) -> ThreadStep:
        if (key := (terms, pairs, is_far)) not in self._steps:
            at = [each or 0 for each in request.addresses]
            distances = Counter(at[b] - at[a] for a, b in pairs if at[b] != at[a])
            usual = distances.most_common(1)[0][0] if distances else 0
            pairs = tuple((a, b) for a, b in pairs if at[b] - at[a] == usual)
            spelt = self._on_the_first_turn(Poly(terms)).terms if usual else ()
            moving = [term for term in spelt if self._differs(Poly((term,)), pairs)]
            strides = [found for monomial, _ in moving if (found := self._run_time_factors(monomial))]
            step = ThreadStep(show_address(Poly(tuple(moving))) if moving else "", usual)
            if strides:
                names = tuple(dict.fromkeys(each.symbol.name for stride in strides for each in stride))
                are_rows = all(any(map(self._is_a_length, stride)) for stride in strides)
                step = ThreadStep(step.terms, None, names, "row-stride" if are_rows else "may-be-one")
            self._steps[key] = step
        return self._steps[key]

    def _on_the_first_turn(self, address: Poly) -> Poly:
        """With what each register that is not followed starts as, since its name would tell a reader nothing."""
        for _ in range(_DEEPEST_ATOM):
            unknowns = ((atom, self._evaluator.unknowns.get(atom), n) for atom, n in address.linear_terms())
            starts = [(x, own.like, n) for x, own, n in unknowns if own and own.cause == "changing" and own.like]
            if not starts:
                break
            for atom, start, factor in starts:
                address = address.without(atom).plus(as_written(start, self._known).scaled(factor))
        return address

    def _differs(self, poly: Poly, pairs: Pairs) -> bool:
        values = self._threads.addresses(poly) or ()
        return len(values) > 1 and any(values[a] != values[b] for a, b in pairs)

    def _varies(self, atom: Expr) -> bool:
        return "thread" in self._threads.sources([atom]) and len(set(self._threads.value(atom) or ())) > 1

    def _run_time_factors(self, monomial: Monomial, depth: int = 0) -> list[Expr]:
        """The run-time values that multiply a thread's index, here or inside an atom such as `min(i * stride, n)`."""
        if not any(map(self._varies, monomial)) or depth > _DEEPEST_ATOM:
            return []
        found = []
        for atom in monomial:
            if atom not in self._factors:
                if self._varies(atom):
                    inner = (each for poly in self._operands(atom) for each, _ in poly.terms)
                    self._factors[atom] = [x for each in inner for x in self._run_time_factors(each, depth + 1)]
                else:
                    self._factors[atom] = self._run_time_values(atom)
            found += self._factors[atom]
        return list(dict.fromkeys(found))

    def _operands(self, atom: Expr) -> list[Poly]:
        unknown = self._evaluator.unknowns.get(atom)
        if unknown and unknown.like:
            return [unknown.like]
        return [self._known.poly(each) for each in atom.args if each.type is not BOOL]

    def _run_time_values(self, atom: Expr) -> list[Expr]:
        found, waiting = [], variables(atom)
        for variable in waiting:
            unknown = self._evaluator.unknowns.get(variable)
            if unknown and unknown.cause == "changing" and unknown.like:
                waiting += [each for each in variables(*unknown.like.atoms()) if each not in waiting]
            elif unknown or variable.symbol.role in (Role.PARAMETER, Role.INDEX):
                found.append(variable)
        return found

    def _is_a_length(self, variable: Expr) -> bool:
        is_grid = variable.symbol.role is Role.INDEX and variable not in self._evaluator.unknowns
        if is_grid or _NAMES_A_ROW.search(variable.symbol.name):
            return True
        return variable in self._row_strides or variable in self._extents

    @cached_property
    def _row_strides(self) -> set[Expr]:
        """The run-time factors of the other indices, in each address that has an index along a row."""
        found: set[Expr] = set()
        for terms in {lane.written.terms for lane in self._lanes}:
            indexed = [(monomial, step) for monomial, step in terms if any(map(self._is_index, monomial))]
            if any(
                len(x) == 1 and abs(step) <= _LONGEST_ELEMENT_STEP_BYTES and self._is_long(*x) for x, step in indexed
            ):
                factors = (atom for monomial, _ in indexed for atom in monomial if not self._is_index(atom))
                found.update(each for atom in factors for each in self._run_time_values(atom))
        return found

    def _is_long(self, index: Expr) -> bool:
        low, high = self._known.range(index)
        return high - low >= _SHORTEST_ROW - 1

    @cached_property
    def _extents(self) -> set[Expr]:
        """The values that an index is kept below, by a guard or by a division."""
        conditions = list(map(self._evaluator.condition, self._evaluator.graph.branches.values()))
        atoms = {atom for lane in self._lanes for atom in lane.written.atoms()}
        return {each for node in walk([*conditions, *atoms]) for each in self._bounds_in(node)}

    def _bounds_in(self, node: Expr) -> Iterator[Expr]:
        if node.op in (Op.LT, Op.LE, *_DIVISIONS):
            for index, bound in (node.args,) if node.op in _DIVISIONS else (node.args, node.args[::-1]):
                if bound.op is not Op.CONST and self._is_index(index) and not self._is_index(bound):
                    yield from set(self._run_time_values(bound)).difference(variables(index))

    def _is_index(self, atom: Expr) -> bool:
        unknowns = self._evaluator.unknowns
        return any(
            each.symbol.role in (Role.THREAD, Role.BLOCK)
            or (each in unknowns and unknowns[each].cause == "changing" and each.type is not BOOL)
            for each in variables(atom)
        )


def _neighbours(request: Request, is_far: bool = False) -> Pairs:
    """With `is_far`, only those that have a gap between them."""
    active = [(lane, at) for lane, at in enumerate(request.addresses) if at is not None]
    return tuple((a, b) for (a, p), (b, q) in pairwise(active) if not is_far or abs(q - p) > request.width_bytes)
