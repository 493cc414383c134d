"""Apply loop directives, and refuse those that would change the result.

As in Halide, each loop of the source is a root axis. Splits and fuses make new axes from old, and the axes that are
left, the leaves, are the loops that run. After `split(x, xo, xi, 4)` the roots `y, x` have the leaves `y, xo, xi`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import cast, get_args

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import ceildiv, mul
from vecc.ir.errors import Error, Span
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, const, var, variables
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Directive, Loop
from vecc.ir.stage import Axis, Fuse, Leaf, Private, Split, Tail, iteration_count
from vecc.ir.stmt import WRITTEN_OUT, LoopKind, Team

_GPU_KINDS = (LoopKind.THREAD, LoopKind.BLOCK)
_INNER_NAMES = {LoopKind.VECTOR: "lane", LoopKind.SLIDE: "step"}
_MOST_FACTOR = 2**30
_FEWEST_SLOTS = 8
_OPTIONS = {
    "gpu_threads": {"steps", "threads", "unroll", "axis", "keep", "order"},
    "privatize": {"elements", "replicas", "slots"},
}


class Freedom(Struct, frozen=True):
    """What the loops of one stage or generator allow."""

    owner: str
    """Its name, for messages."""
    independent: Sequence[Expr] = ()
    """The variables whose iterations never touch the same element. The axes of all others are `ordered`."""
    any_order: bool = False
    """Whether even ordered axes may be reordered."""
    concurrent: bool = False
    """Whether iterations that touch the same element may run at once."""
    repeatable: bool = True
    """Whether running an iteration twice changes nothing."""
    rounds_alike: bool = True
    """Whether an iteration gives the same bits on every path. A float sum's order may differ at an edge."""
    can_be_atomic: bool = False
    row_starts: Sequence[int] = ()
    """The numbers of the source loops before which a row stage does something once for each row or group."""

    def advice(self, otherwise: str) -> str:
        return f"add atomic(), as in {self.owner}.atomic()" if self.can_be_atomic else otherwise


class LoopOrder:
    """The loops of one stage or generator, as the directives applied so far leave them."""

    def __init__(self, pure: Sequence[Expr], loops: Sequence[Loop], freedom: Freedom) -> None:
        self.freedom, self.span = freedom, cast("Span | None", None)
        self.leaves: list[Leaf] = []
        self.transforms: list[Split | Fuse] = []
        self.privatized: Private | None = None
        self.sources: dict[Axis, list[Loop]] = {}
        """The source loops that each axis is made of."""
        self.significance: dict[Axis, tuple[int, ...]] = {}
        """Sorting axes by this gives the source's order of iterations. Splitting (1,) gives (1, 0) and (1, 1)."""
        for n, variable in enumerate([*pure, *(loop.variable for loop in loops)]):
            axis = Axis(self.unused_name(variable.symbol.name), variable not in freedom.independent)
            self.leaves.append(Leaf(axis))
            self.sources[axis], self.significance[axis] = [loop for loop in loops if loop.variable is variable], (n,)
        self.roots = tuple(leaf.axis for leaf in self.leaves)

    def unused_name(self, name: str) -> str:
        return unused_name(name, {leaf.axis.name for leaf in self.leaves})

    def first(self, kind: LoopKind) -> Leaf | None:
        return next((leaf for leaf in self.leaves if leaf.kind is kind), None)

    def axis_named(self, name: str, span: Span | None) -> Axis:
        self.span = span
        return self.leaves[self.position(name)].axis

    def extents(self, loops: Sequence[Loop]) -> dict[Axis, Expr]:
        """Of every axis, given the source loop of each root."""
        extents = dict(zip(self.roots, map(iteration_count, loops), strict=True))
        for step in self.transforms:
            if isinstance(step, Fuse):
                extents[step.whole] = mul(extents[step.outer], extents[step.inner])
            else:
                # With these tails the edges take iterations too, and only lowering finds how many.
                unknown = var("iterations") if step.tail in ("spread", "peel") else None
                extents[step.outer] = unknown or ceildiv(extents[step.whole], step.factor)
                extents[step.inner] = const(step.factor)
        return extents

    def copies(self, loops: Sequence[Loop]) -> int:
        """How many times lanes and unrolling write the body out."""
        extents = self.extents(loops)
        counts = [simplify(extents[leaf.axis], Knowledge()) for leaf in self.leaves if leaf.kind in WRITTEN_OUT]
        unrolled = prod(leaf.team.copies for leaf in self.leaves)
        return unrolled * prod(max(count.integer, 1) for count in counts if count.op is Op.CONST)

    def position(self, name: str) -> int:
        names = [leaf.axis.name for leaf in self.leaves]
        if name not in names:
            from difflib import get_close_matches

            visible = [each for each in names if each.isidentifier()]
            near = get_close_matches(name, visible, 1)
            advice = f"did you mean {near[0]}?" if near else f"its loops are {', '.join(visible) or 'none'}"
            raise Error(f"{self.freedom.owner} has no loop {name}", self.span, advice)
        return names.index(name)

    def apply(self, directive: Directive) -> None:
        self.span = directive.span
        _check_usage(directive)
        names = [each for each in directive.arguments if isinstance(each, str)]
        factors = [each for each in directive.arguments if isinstance(each, int)]
        _ACTIONS[directive.name](self, names, factors, dict(directive.options))
        self._check_order()

    def _serial_position(self, name: str) -> int:
        position = self.position(name)
        if (kind := self.leaves[position].kind) is not LoopKind.SERIAL:
            what = {LoopKind.VECTOR: "vectorized", LoopKind.THREAD: "on threads", LoopKind.BLOCK: "on blocks"}
            what[LoopKind.SLIDE] = "sliding"
            raise Error(
                f"{name} is already {what.get(kind, 'unrolled')}", self.span, "split a loop to give it two roles"
            )
        return position

    def _new_axis(self, name: str, ordered: bool) -> Axis:
        if any(leaf.axis.name == name for leaf in self.leaves):
            raise Error(f"{self.freedom.owner} already has a loop {name}", self.span, "choose another name")
        return Axis(name, ordered)

    def split(self, name: str, outer_name: str, inner_name: str, factor: int, tail: object) -> None:
        if not 1 <= factor <= _MOST_FACTOR:
            raise Error(f"cannot split by {factor:,}: a factor lies between 1 and {_MOST_FACTOR:,}", self.span)
        if tail not in get_args(Tail):
            raise Error(f"unknown tail {tail!r}", self.span, f"use one of {', '.join(map(repr, get_args(Tail)))}")
        position = self._serial_position(name)
        whole = self.leaves.pop(position).axis
        if tail == "shift_inwards" and (whole.ordered or not self.freedom.repeatable):
            message = f"shift_inwards would run some iterations of {self.freedom.owner} twice, which changes its result"
            raise Error(message, self.span, 'use tail="guard"')
        if tail == "shift_inwards" and not self.freedom.rounds_alike:
            tail = "guard"  # Two threads would race to store different values.
        if tail == "round_up" and not all(_divides(factor, loop) for loop in self.sources[whole]):
            message = f"round_up would add iterations to {self.freedom.owner}, which changes its result"
            raise Error(message, self.span, 'use tail="guard"')
        parts = []
        for n, part_name in enumerate((outer_name, inner_name)):
            parts.append(part := self._new_axis(part_name, whole.ordered))
            self.leaves.insert(position + n, Leaf(part, span=self.span))
            self.sources[part], self.significance[part] = self.sources[whole], (*self.significance[whole], n)
        self.transforms.append(Split(whole, parts[0], parts[1], factor, cast("Tail", tail), self.span))

    def fuse(self, outer_name: str, inner_name: str, name: str) -> None:
        self._distinct([outer_name, inner_name])
        first, second = self._serial_position(outer_name), self._serial_position(inner_name)
        outer, inner = self.leaves[first].axis, self.leaves[second].axis
        sources = self.sources[outer] + self.sources[inner]
        if any(
            bound.level > LAUNCH_LEVEL and variables(bound) for loop in sources for bound in (loop.start, loop.stop)
        ):
            raise Error(
                "cannot fuse a loop whose bounds depend on another loop or on data", self.span, "keep them apart"
            )
        # Fusing first moves the inner loop to just inside the outer, which must be a legal reordering.
        self.leaves.insert(first + (second > first), self.leaves.pop(second))
        first -= second < first
        self.leaves[first : first + 2] = [Leaf(outer), Leaf(inner)]
        self._check_order()
        del self.leaves[first : first + 2]
        whole = self._new_axis(name, outer.ordered or inner.ordered)
        self.leaves.insert(first, Leaf(whole, span=self.span))
        self.sources[whole], self.significance[whole] = sources, self.significance[outer if outer.ordered else inner]
        ordered = [self.significance[leaf.axis] for leaf in self.leaves if leaf.axis.ordered]
        if outer.ordered and inner.ordered and not self.freedom.any_order:
            if any(self.significance[outer] < each < self.significance[inner] for each in ordered):
                raise self._out_of_order(outer, inner)
        self.transforms.append(Fuse(outer, inner, whole))

    def _distinct(self, names: Sequence[str]) -> None:
        if twice := [name for name in names if names.count(name) > 1]:
            raise Error(f"{twice[0]} is named twice", self.span)

    def reorder(self, names: Sequence[str]) -> None:
        self._distinct(names)
        positions = [self.position(name) for name in names]
        moved = [self.leaves[position]._replace(span=self.span) for position in positions]
        for position, leaf in zip(sorted(positions), moved, strict=True):
            self.leaves[position] = leaf

    def mark(self, name: str, kind: LoopKind, options: Options | None = None) -> None:
        """Say what a loop runs on.

        An unrolled loop whose iterations are independent is interleaved (unroll-and-jam).
        """
        position = self._serial_position(name)
        axis = self.leaves[position].axis
        steps, team = self._count(options or {}, "steps", 1), self._team(options or {})
        if kind is LoopKind.UNROLL and not axis.ordered:
            kind = LoopKind.JAM
        if axis.ordered and kind not in (LoopKind.UNROLL, LoopKind.SLIDE) and not self.freedom.concurrent:
            what = {LoopKind.VECTOR: "lanes", LoopKind.THREAD: "threads", LoopKind.BLOCK: "blocks"}[kind]
            loop, owner = name.partition(".")[0], self.freedom.owner
            message = f"the {what} of {loop} would race: two of them may update the same element in {owner}"
            raise Error(message, self.span, self.freedom.advice("leave this loop serial"))
        self.leaves[position] = Leaf(axis, kind, steps, self.span, team)
        if kind in _GPU_KINDS and sum(leaf.kind is kind for leaf in self.leaves) > 3:
            raise Error(f"at most three loops can run on {kind}s", self.span, "fuse two of them")

    def _count(self, options: Options, name: str, default: int, most: int = 1024) -> int:
        count = options.get(name, 1)
        if not isinstance(count, int) or not 1 <= count <= most:
            raise Error(f"{name} is {count!r}, and must be a whole number from 1 to {most}", self.span)
        return count if name in options else default

    def _team(self, options: Options) -> Team:
        if (axis := options.get("axis", "x")) not in ("x", "y"):
            raise Error(f"axis is {axis!r}", self.span, 'use "x" or "y"')
        if (order := options.get("order", "forwards")) not in ("forwards", "backwards"):
            raise Error(f"order is {order!r}", self.span, 'use "forwards" or "backwards"')
        threads, keep = (self._count(options, name, 0) for name in ("threads", "keep"))
        return Team(threads, self._count(options, "unroll", 1), axis == "y", keep, order == "backwards")

    def _check_order(self) -> None:
        ordered = [leaf.axis for leaf in self.leaves if leaf.axis.ordered and not self.freedom.any_order]
        for first, second in pairwise(ordered):
            if self.significance[first] > self.significance[second]:
                raise self._out_of_order(second, first)

    def _out_of_order(self, outer: Axis, inner: Axis) -> Error:
        message = f"this changes the order of {outer.name} and {inner.name}, and so the result of {self.freedom.owner}"
        return Error(message, self.span, self.freedom.advice("keep the loops in source order"))

    def check_tails(self) -> None:
        """`spread` and `peel` turn the outer part of their split into vectors plus edges, which few loops can take."""
        spreads = [step for step in self.transforms if isinstance(step, Split) and step.tail in ("spread", "peel")]
        if spreads and (len(spreads) > 1 or not self._can_spread(spreads[0])):
            tail = spreads[0].tail
            message = f"the tail {tail} is for a stage's one split into vectors, inside loops that are not unrolled"
            raise Error(message, spreads[0].span, 'use tail="guard"')

    def _can_spread(self, split: Split) -> bool:
        """Whether its inner part is a vector loop, inside all the loops of its outer part, and those
        are loops still.
        """
        outer_axes = self._made_from(split.outer)
        if any(
            isinstance(step, Split) and step.whole in outer_axes and step.tail != "guard" for step in self.transforms
        ):
            return False
        outer = {n: leaf for n, leaf in enumerate(self.leaves) if leaf.axis in outer_axes}
        inside = self.leaves[max(outer) :]
        has_lanes = any(leaf.axis is split.inner and leaf.kind is LoopKind.VECTOR for leaf in inside)
        return has_lanes and all(leaf.kind in (*_GPU_KINDS, LoopKind.SERIAL) for leaf in outer.values())

    def leaves_from(self, roots: Sequence[Axis]) -> list[Leaf]:
        axes = {axis for root in roots for axis in self._made_from(root)}
        return [leaf for leaf in self.leaves if leaf.axis in axes]

    def _made_from(self, axis: Axis) -> set[Axis]:
        """The axis, and all that splits and fuses have made of it."""
        found = {axis}
        for step in self.transforms:
            if isinstance(step, Split) and step.whole in found:
                found |= {step.outer, step.inner}
            elif isinstance(step, Fuse) and found & {step.outer, step.inner}:
                found.add(step.whole)
        return found

    def _tile(self, names: list[str], factors: list[int], options: Options) -> tuple[list[str], list[str]]:
        rank = len(factors)
        outer, inner = names[rank : 2 * rank], names[2 * rank :]
        for parts in zip(names, outer, inner, factors, strict=False):
            self.split(*parts, options.get("tail", "guard"))
        self.reorder([*outer, *inner])
        return outer, inner

    def _gpu_tile(self, names: list[str], factors: list[int], options: Options) -> None:
        for part, kind in zip(self._tile(names, factors, options), (LoopKind.BLOCK, LoopKind.THREAD), strict=True):
            self._mark_all(part, kind)

    def _mark_all(self, names: list[str], kind: LoopKind, options: Options | None = None) -> None:
        for name in names:
            self.mark(name, kind, options)

    def _lanes(self, name: str, factors: list[int], options: Options, kind: LoopKind) -> None:
        if factors:
            inner = self.unused_name(f"{name}.{_INNER_NAMES.get(kind, 'copy')}")
            self.split(name, name, inner, factors[0], options.get("tail", "guard"))
            name = inner
        self.mark(name, kind)

    def _privatize(self, name: str, options: Options) -> None:
        counts = self._count(options, "elements", 0, _MOST_FACTOR), self._count(options, "replicas", 1, 64)
        slots = self._count(options, "slots", 0, _MOST_FACTOR)
        if slots and (slots < _FEWEST_SLOTS or slots.bit_count() > 1 or len(options) > 1):
            message = f"slots must be a power of two from {_FEWEST_SLOTS} on, and takes no elements or replicas"
            raise Error(message, self.span, f"write privatize({name}, slots=2048)")
        self.privatized = Private(self.leaves[self.position(name)].axis, *counts, slots)


def _check_usage(directive: Directive) -> None:
    usage = f"write {_USAGE[directive.name]}"
    shape = "".join("v" if isinstance(a, str) else "n" if isinstance(a, int) else "?" for a in directive.arguments)
    if not any(shape == form or (form == "v+" and set(shape) == {"v"}) for form in _FORMS[directive.name]):
        raise Error(f"wrong arguments for {directive.name}", directive.span, usage)
    allowed = _OPTIONS.get(directive.name, {"tail"} if "n" in shape else set())
    if unknown := sorted(dict(directive.options).keys() - allowed):
        raise Error(f"{directive.name} has no option {unknown[0]} here", directive.span, usage)


def _divides(factor: int, loop: Loop) -> bool:
    constant = loop.start.op is loop.stop.op is Op.CONST
    return constant and len(range(loop.start.integer, loop.stop.integer, loop.step)) % factor == 0


Options = Mapping[str, object]
_ACTIONS: dict[str, Callable[[LoopOrder, list[str], list[int], Options], object]] = {
    "split": lambda order, v, n, options: order.split(v[0], v[1], v[2], n[0], options.get("tail", "guard")),
    "tile": LoopOrder._tile,
    "gpu_tile": LoopOrder._gpu_tile,
    "fuse": lambda order, v, n, options: order.fuse(*v),
    "reorder": lambda order, v, n, options: order.reorder(v),
    "vectorize": lambda order, v, n, options: order._lanes(v[0], n, options, LoopKind.VECTOR),
    "unroll": lambda order, v, n, options: order._lanes(v[0], n, options, LoopKind.UNROLL),
    "slide": lambda order, v, n, options: order._lanes(v[0], n, options, LoopKind.SLIDE),
    "gpu_blocks": lambda order, v, n, options: order._mark_all(v, LoopKind.BLOCK),
    "gpu_threads": lambda order, v, n, options: order._mark_all(v, LoopKind.THREAD, options),
    "privatize": lambda order, v, n, options: order._privatize(v[0], options),
}
LOOP_DIRECTIVES = frozenset(_ACTIONS)
# The arguments that each directive takes: v is a loop's name, v+ any number of those, and n a factor.
_TILES = ["vvv" * rank + "n" * rank for rank in (1, 2, 3)]
_FORMS = {"split": _TILES[:1], "tile": _TILES[1:], "gpu_tile": _TILES, "fuse": ["vvv"], "privatize": ["v"]}
_FORMS |= {
    "reorder": ["v+"],
    "gpu_blocks": ["v+"],
    "gpu_threads": ["v+"],
    "vectorize": ["v", "vn"],
    "unroll": ["v", "vn"],
    "slide": ["v", "vn"],
}
_USAGE = {
    "split": 'split(x, xo, xi, 4, tail="guard")',
    "tile": 'tile(y, x, yo, xo, yi, xi, 8, 32, tail="guard")',
    "gpu_tile": "gpu_tile(x, xo, xi, 128) or gpu_tile(y, x, yo, xo, yi, xi, 8, 32)",
    "fuse": "fuse(outer, inner, fused)",
    "reorder": "reorder(y, x), outermost first",
    "vectorize": 'vectorize(x) or vectorize(x, 4, tail="guard")',
    "unroll": 'unroll(x) or unroll(x, 4, tail="guard")',
    "slide": 'slide(y) or slide(y, 16, tail="guard")',
    "gpu_blocks": "gpu_blocks(y, x)",
    "gpu_threads": "gpu_threads(y, x), gpu_threads(x, steps=4) or gpu_threads(x, threads=128, unroll=4)",
    "privatize": "privatize(xo), privatize(xo, elements=256, replicas=32) or privatize(xo, slots=2048)",
}
