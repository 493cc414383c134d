"""Generators whose running result, their *state*, is several values: `reduce` and `topk`.

The term of such a generator is an `Op.TUPLE`, and each value of its result is read by an `Op.PART`. A *fold* says how
two states become one, which is all that lanes, threads and blocks need to share the terms out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

from vecc.ir import networks
from vecc.ir.build import add, any_of, fold, refold, select
from vecc.ir.errors import Span
from vecc.ir.expr import FALSE, ZERO, Expr, Op, const, make, rewrite
from vecc.ir.types import Type

State = Sequence[Expr]
"""What a reduction has so far. For `argmin` and `argmax` that is a value and where it was found."""

MOST_MERGED_WORDS = 16
"""The longest state of a `topk` that each lane or thread can have in registers, and merge by a network."""


class Rescaled(NamedTuple):
    """A value of a helper that is a total relative to another, the peak. Both are given by their places."""

    total: int
    peak: int
    share: Expr
    """What the first argument adds to the total, given the result's peak."""


class Combiner(NamedTuple):
    """The helper of a `reduce`. A state is whether it has taken in any term, and then the helper's values.

    With that flag the helper needs no identity, and never sees a state that is empty. A term is a state followed by a
    value for each of `given`.
    """

    first: tuple[Expr, ...]
    second: tuple[Expr, ...]
    """Variables, for the helper's two arguments."""
    given: tuple[Expr, ...]
    """Variables, for all else that it reads but constants."""
    combined: tuple[Expr, ...]
    """Its result. It has no other variables."""
    commutes: bool = False
    """Whether the compiler has shown that the arguments can trade places."""
    rescaled: tuple[Rescaled, ...] = ()

    @property
    def width(self) -> int:
        return 1 + len(self.first)

    @property
    def nothing(self) -> State:
        return [FALSE, *(const(0, each.type) for each in self.first)]

    @property
    def only_rescales(self) -> bool:
        """Whether each of its values is a peak or a total that is relative to one."""
        return len({place for each in self.rescaled for place in (each.total, each.peak)}) == len(self.first)

    def state_of(self, term: Expr) -> State:
        return term.args[: self.width]

    def term_of(self, state: State, like: Expr) -> Expr:
        return tuple_of([*state, *like.args[self.width :]])

    def for_term(self, term: Expr) -> Combiner:
        """With the term's values in place of `given`."""
        values = dict(zip(self.given, term.args[self.width :], strict=True))
        combined = tuple(rewrite(each, refold, values) for each in self.combined)
        rescaled = tuple(each._replace(share=rewrite(each.share, refold, values)) for each in self.rescaled)
        return self._replace(given=(), combined=combined, rescaled=rescaled)

    def apply(self, a: State, b: State) -> State:
        values = dict(zip((*self.first, *self.second), (*a, *b), strict=True))
        return [rewrite(each, refold, values) for each in self.combined]

    def merge(self, a: State, b: State) -> State:
        both = networks.either(b[0], self.apply(a[1:], b[1:]), a[1:])
        return [any_of([a[0], b[0]]), *networks.either(a[0], both, b[1:])]

    def merge_all(self, states: Sequence[State]) -> State:
        """Rescaled totals go straight to the peak of all, and not to that of each pair in turn."""
        has_terms, *values = networks.in_pairs(self.merge, states)
        for each in self.rescaled if len(states) > 2 else ():
            values[each.total] = networks.in_pairs(add, [self.share(each, own, values[each.peak]) for own in states])
        return [has_terms, *values]

    def share(self, of: Rescaled, state: State, peak: Expr) -> Expr:
        """What a state adds to a total that is relative to `peak`."""
        values = dict(zip(self.first, state[1:], strict=True)) | {self.combined[of.peak]: peak}
        return select(state[0], rewrite(of.share, refold, values), 0)

    def provided(self, condition: Expr, state: State) -> State:
        """`state` where the condition holds, and elsewhere one that is empty."""
        return [*networks.either(condition, state[:1], [FALSE]), *state[1:]]


class Largest(NamedTuple):
    """A `topk`. A state is the largest keys so far in falling order, laid end to end, and a term is its first few.

    No two terms have the same key, and a key of zeros stands for no term.
    """

    places: int
    words: tuple[Type, ...]
    """Of one key. They are unsigned."""

    @property
    def commutes(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return len(self.words)

    @property
    def nothing(self) -> State:
        return [const(0, type) for type in self.words] * self.places

    def state_of(self, term: Expr) -> State:
        return [*term.args, *self.nothing[len(term.args) :]]

    def term_of(self, state: State, like: Expr) -> Expr:
        return tuple_of(state)

    def for_term(self, term: Expr) -> Largest:
        return self

    def merge(self, a: State, b: State) -> State:
        """Places that are known to be empty take no comparisons, so merging short runs makes a sorting network."""
        keys = networks.merged(self._keys(a), self._keys(b), networks.descending)
        return [*(word for key in keys for word in key), *self.nothing][: len(a)]

    def merge_all(self, states: Sequence[State]) -> State:
        return networks.in_pairs(self.merge, states)

    def _keys(self, state: State) -> list[networks.Key]:
        keys = (tuple(state[n : n + self.width]) for n in range(0, len(state), self.width))
        return [key for key in keys if any(word is not const(0, word.type) for word in key)]

    def provided(self, condition: Expr, state: State) -> State:
        return networks.either(condition, state, self.nothing)


Fold = Combiner | Largest


def is_long_list(of: Fold | None) -> TypeGuard[Largest]:
    """Whether it is a `topk` whose state is too long for each lane to have one."""
    return isinstance(of, Largest) and of.places * of.width > MOST_MERGED_WORDS


def sorts_maxima(of: Fold | None, threads: int) -> TypeGuard[Largest]:
    """Whether so many threads that share a `topk` each keep one key and sort those, and do not merge lists."""
    return is_long_list(of) or (isinstance(of, Largest) and of.places >= 4 and threads >= 256)


class Part(NamedTuple):
    """What `Op.PART` reads. A result is a table of tuples, which for `reduce` has one entry."""

    element: int
    width: int
    """Of a tuple."""
    span: Span


def tuple_of(values: Sequence[Expr]) -> Expr:
    return make(Op.TUPLE, values[0].type, tuple(values))


def part_of(result: Expr, type: Type, part: Part, place: Expr = ZERO) -> Expr:
    """`result` is a generator, or the `Op.TUPLE` of a state that has taken the place of one."""
    if result.op is not Op.TUPLE:
        return make(Op.PART, type, (result, place), part)
    return fold(Op.TABLE, type, (place, *result.args[part.element :: part.width]), part.span)


def with_parts_taken(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """A rule for `rewrite`, where tuples are to take the place of generators."""
    return part_of(args[0], node.type, node.part, args[1]) if node.op is Op.PART else node.with_args(args)


def parts_of(result: Expr, of: Fold, span: Span) -> State:
    """The whole of its last state."""
    return [
        part_of(result, each.type, Part(n % of.width, of.width, span), const(n // of.width))
        for n, each in enumerate(of.nothing)
    ]
