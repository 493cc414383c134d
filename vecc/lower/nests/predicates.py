"""Give each read the condition under which it happens, so that everything else can be evaluated eagerly.

In `a[x - 1] if x > 0 else 0` the source evaluates only the side that is taken. Afterwards the read has the predicate `x
> 0`, and the choice is a plain select of two values.

A value that several branches use is copied into each, so a chain of such values doubles at each link. Where the copies
become too many, reads leave their conditions, and each happens wherever its element exists.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import reduce
from operator import and_, or_

from msgspec import Struct

from vecc.ir.build import all_of, eq, negate
from vecc.ir.errors import Error
from vecc.ir.expr import DATA_LEVEL, Expr, Op, rewrite, walk
from vecc.ir.trampoline import Work, finish

_USUAL_COPIES, _MOST_COPIES = 8, 64
"""Of each node, on average: before reads leave their conditions, and before the program is refused."""
_FEWEST_NODES = 128

PredicateOf = Callable[[Expr, Sequence[Expr]], Expr]
"""Takes a read and the conditions that lead to it."""
GuardOf = Callable[[Expr], Expr | None]
"""Gives the test that a read's element exists, if there is one."""


class _TooManyCopies(Exception):
    pass


class _Branch(Struct, frozen=True, eq=False):
    parent: _Branch | None
    conditions: tuple[Expr, ...]
    certain: int
    """The reads and the choices that happen whenever this branch is taken, as a set of bits."""


def _reads_of_each(
    roots: Sequence[Expr], guarded: Container[Expr]
) -> tuple[dict[Expr, int], dict[Expr, int], dict[Expr, int]]:
    """For each node, the reads that it may make and those that it always makes, with one bit for each read.

    Each choice that may make reads has a bit too, which is the third result. It counts only among what is certain.
    """
    choices: dict[Expr, int] = {}
    possible: dict[Expr, int] = {}
    certain: dict[Expr, int] = {}
    reads = 0
    for node in walk(roots, lambda node: node.level < DATA_LEVEL):
        args = () if node.op is Op.REDUCTION else node.args
        own = 1 << reads if node.op in (Op.READ, Op.REDUCTION) and node not in guarded else 0
        reads += bool(own)
        possible[node] = reduce(or_, [possible.get(arg, 0) for arg in args], own)
        sure = [certain.get(arg, 0) for arg in args]
        certain[node] = sure[0] | reduce(and_, sure[1:]) if _is_lazy(node) else reduce(or_, sure, own)
        if _is_lazy(node) and possible[node] & ~certain[node]:
            choices[node], reads = 1 << reads, reads + 1
            certain[node] |= choices[node]
    return possible, certain, choices


def predicate_reads(roots: Sequence[Expr], predicate_of: PredicateOf, guard_of: GuardOf) -> list[Expr]:
    try:
        return _by_branches(roots, predicate_of, (), _USUAL_COPIES)
    except _TooManyCopies:
        roots, guarded = _with_guards(roots, guard_of)
    try:
        return _by_branches(roots, predicate_of, guarded, _MOST_COPIES)
    except _TooManyCopies:
        span = next((node.reduction.span for node in walk(roots) if node.op is Op.REDUCTION), None)
        message = "a long chain of conditions would repeat what its branches share too many times"
        raise Error(message, span, "give a part of the chain a function with compute_root()") from None


def _with_guards(roots: Sequence[Expr], guard_of: GuardOf) -> tuple[list[Expr], set[Expr]]:
    """Also gives the reads that now have their guard for a predicate. Those that always happen need none."""
    possible, certain, _ = _reads_of_each(roots, ())
    always, guarded = reduce(or_, [certain.get(root, 0) for root in roots], 0), set[Expr]()

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        new = node.with_args(args)
        # A read's own bit comes after those of all that it needs.
        is_optional = node.op is Op.READ and not always >> (possible[node].bit_length() - 1) & 1
        if is_optional and (guard := guard_of(new)):
            guarded.add(new := node.with_args((guard, *args[1:])))
        return new

    done = {node: node for node in walk(roots) if node.op is Op.REDUCTION}
    return [rewrite(root, rule, done) for root in roots], guarded


def _by_branches(roots: Sequence[Expr], predicate_of: PredicateOf, guarded: Container[Expr], copies: int) -> list[Expr]:
    """A read stays in the outermost branch that is sure to make it, so shared work is not repeated."""
    possible, certain, choices = _reads_of_each(roots, guarded)

    def visit(node: Expr, branch: _Branch) -> Work[Expr]:
        if len(done) > copies * max(len(possible), _FEWEST_NODES):
            raise _TooManyCopies
        args: list[Expr] = []
        for n, arg in enumerate(() if node.op is Op.REDUCTION else node.args):
            inner = branch
            if n and _is_lazy(node):
                taken = eq(args[0], n - 1) if node.op is Op.TABLE else args[0] if n == 1 else negate(args[0])
                inner = _Branch(branch, (*branch.conditions, taken), branch.certain | certain.get(arg, 0))
            args.append((yield predicated(arg, inner)))
        if node.op is Op.READ and node not in guarded:
            args[0] = predicate_of(node.with_args(tuple(args)), branch.conditions)
        elif node.op is Op.REDUCTION:
            args = [all_of(branch.conditions), *node.args[1:]]
        done[node, branch] = result = node.with_args(tuple(args))
        return result

    def predicated(node: Expr, branch: _Branch) -> Work[Expr] | Expr:
        wanted = possible.get(node, 0)
        if not wanted & ~top.certain:
            return node
        # A choice that is made anyway is not copied into each branch, which would double a chain of them at each link.
        while branch.parent and (not wanted & ~branch.parent.certain or choices.get(node, 0) & branch.parent.certain):
            branch = branch.parent
        return done.get((node, branch)) or visit(node, branch)

    top = _Branch(None, (), reduce(or_, [certain.get(root, 0) for root in roots], 0))
    done: dict[tuple[Expr, _Branch], Expr] = {}
    return [finish(predicated(root, top)) for root in roots]


def _is_lazy(node: Expr) -> bool:
    return node.op in (Op.SELECT, Op.TABLE)
