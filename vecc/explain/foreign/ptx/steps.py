"""How far apart neighbouring threads are, and whether a warp's cost can be told without the arguments.

`Threads` takes every argument to be large, so a figure stands only where `Strides` agrees.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.index.poly import Monomial, Poly, Terms
from vecc.analysis.index.simplify import simplify
from vecc.analysis.memory.blockers import show_address
from vecc.analysis.memory.coalescing import Coalescing, Request, coalescing
from vecc.analysis.memory.width import Transfer
from vecc.explain.foreign.ptx.block import Block
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.strides import Strides
from vecc.explain.foreign.ptx.threads import Threads
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.remainders import as_written
from vecc.explain.report.model import ThreadStep, ThreadTerm
from vecc.ir.access import AddressSpace
from vecc.ir.build import cast
from vecc.ir.expr import Expr, substitute, variables, walk
from vecc.ir.types import BOOL

_NOTABLE_EXCESS = 1.3
"""A warp that only starts off a boundary touches 5 sectors for 4, in a block of any shape."""
_DEEPEST_ATOM, _MAX_SUBSTITUTIONS, _MAX_SHOWN_NODES = 12, 2, 40
_MAX_COPIES = 4
"""How many of an access's unrolled copies are asked for their step."""

Pairs = tuple[tuple[int, int], ...]
"""Lanes that take part, each with the next one that does."""


class Spread(NamedTuple):
    """How one access lies across a warp."""

    requests: Sequence[Request | None]
    """Empty if they would rest on a guess at a stride."""
    step: ThreadStep | None = None


class Steps:
    def __init__(self, evaluator: Evaluator, threads: Threads, block: Block, strides: Strides) -> None:
        self._evaluator, self._threads, self._block, self._strides = evaluator, threads, block, strides
        self._known = evaluator.known
        self._steps: dict[tuple[Terms, Pairs, bool], ThreadStep] = {}
        self._parts_of: dict[Terms, tuple[ThreadTerm, ...]] = {}
        self._factors: dict[Expr, list[Expr]] = {}

    def spread(self, lanes: Sequence[Lane], space: AddressSpace, merged: Sequence[Transfer] | None = None) -> Spread:
        """`merged` is what `ptxas` makes of lanes that lie at constant distances, if it merges any."""
        spread, excess = self._in_this_block(lanes, space, merged)
        if excess < _NOTABLE_EXCESS or not spread.step or not self._other:
            return spread
        other, its_excess = self._other._in_this_block(lanes, space, merged)
        if max(excess, its_excess) < _NOTABLE_EXCESS * min(excess, its_excess) or (
            its_excess > excess and self._block.source != "guessed"
        ):
            return spread
        best = other if its_excess < excess else spread
        request, parts = (best.step.request, best.step.parts) if best.step else (None, ())
        return Spread(best.requests, replace(spread.step, certainty="guessed-block", request=request, parts=parts))

    @cached_property
    def _other(self) -> Steps | None:
        if (shape := self._block.alternative) is None:
            return None
        return Steps(self._evaluator, Threads(self._evaluator, shape), Block(shape, "guessed"), self._strides)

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
        return self._far_apart(far, requests, space, cost)

    def _far_apart(
        self,
        far: Sequence[tuple[Terms, Request, Pairs]],
        requests: list[Request | None],
        space: AddressSpace,
        cost: Coalescing,
    ) -> tuple[Spread, float]:
        """For an access that costs more than its least, with neighbouring threads far from each other."""
        steps = [self._step(*each, True) for each in far[:_MAX_COPIES]]
        # Whether rows of shared memory start in the same bank depends on their exact length.
        if unsure := [x for x in steps if x.certainty == "may-be-one" or (x.run_time and space == "shared")]:
            return Spread((), replace(unsure[0], at_worst=None if space == "shared" else cost)), 1
        terms, request, _ = far[0]
        return Spread(requests, replace(steps[0], request=request, parts=self._parts(terms))), cost.excess

    def _parts(self, terms: Terms) -> tuple[ThreadTerm, ...]:
        if terms not in self._parts_of:
            parts = []
            for monomial, coefficient in self._varying(terms):
                term = Poly(((monomial, coefficient),))
                if len(set(values := self._threads.addresses(term) or ())) > 1:
                    stride = self._run_time_factors(monomial)
                    names = tuple(each.symbol.name for each in stride)
                    may_be_one = bool(stride) and not self._strides.is_a_row(stride)
                    parts.append(ThreadTerm(show_address(term), values, names, may_be_one))
            self._parts_of[terms] = tuple(parts)
        return self._parts_of[terms]

    def _varying(self, terms: Terms) -> Terms:
        return self._on_the_first_turn(Poly(tuple(x for x in terms if any(map(self._varies, x[0]))))).terms

    def _step(self, terms: Terms, request: Request, pairs: Pairs, is_far: bool) -> ThreadStep:
        if (key := (terms, pairs, is_far)) not in self._steps:
            at = [each or 0 for each in request.addresses]
            distances = Counter(at[b] - at[a] for a, b in pairs if at[b] != at[a])
            usual = distances.most_common(1)[0][0] if distances else 0
            pairs = tuple((a, b) for a, b in pairs if at[b] - at[a] == usual)
            moving = [term for term in self._varying(terms) if usual and self._differs(Poly((term,)), pairs)]
            strides = [found for monomial, _ in moving if (found := self._run_time_factors(monomial))]
            step = ThreadStep(show_address(Poly(tuple(moving))) if moving else "", usual)
            if strides:
                names = tuple(dict.fromkeys(each.symbol.name for stride in strides for each in stride))
                are_rows = all(map(self._strides.is_a_row, strides))
                step = ThreadStep(step.terms, None, names, "row-stride" if are_rows else "may-be-one")
            self._steps[key] = step
        return self._steps[key]

    def _on_the_first_turn(self, address: Poly) -> Poly:
        """With what each register that is not followed starts as, since its name would tell a reader nothing."""
        unknowns, turns = self._evaluator.unknowns, self._evaluator.turns
        for _ in range(_MAX_SUBSTITUTIONS):
            used = (x for x in variables(*address.atoms()) if x in unknowns and x not in turns)
            starts = {x: like for x in used if unknowns[x].cause == "changing" and (like := unknowns[x].like)}
            if not starts or len(walk(x for start in starts.values() for x in start.atoms())) > _MAX_SHOWN_NODES:
                break
            values = {variable: cast(start.expr(), variable.type) for variable, start in starts.items()}
            first = simplify(substitute(address.expr(), values), self._known)
            address = as_written(self._known.poly(first), self._known)
        return address

    def _differs(self, poly: Poly, pairs: Pairs) -> bool:
        values = (any(map(self._varies, poly.atoms())) and self._threads.addresses(poly)) or ()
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
                    self._factors[atom] = self._strides.values_in(atom)
            found += self._factors[atom]
        return list(dict.fromkeys(found))

    def _operands(self, atom: Expr) -> list[Poly]:
        unknown = self._evaluator.unknowns.get(atom)
        if unknown and unknown.like:
            return [unknown.like]
        return [self._known.poly(each) for each in atom.args if each.type is not BOOL]


def _neighbours(request: Request, is_far: bool = False) -> Pairs:
    """With `is_far`, only those that have a gap between them."""
    active = [(lane, at) for lane, at in enumerate(request.addresses) if at is not None]
    used = sorted({at for _, at in active})
    if is_far and all(b - a <= request.width_bytes for a, b in pairwise(used)):
        return ()
    return tuple((a, b) for (a, p), (b, q) in pairwise(active) if not is_far or abs(q - p) > request.width_bytes)
