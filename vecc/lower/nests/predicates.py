"""Give each read the condition under which it happens, so that everything else can be evaluated eagerly.

In `a[x - 1] if x > 0 else 0` the source evaluates only the side that is taken. Afterwards the read has the predicate `x
> 0`, and the choice is a plain select of two values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_, or_

from msgspec import Struct

from vecc.ir.build import all_of, eq, negate
from vecc.ir.expr import DATA_LEVEL, Expr, Op, walk
from vecc.ir.trampoline import Work, finish


class _Branch(Struct, frozen=True, eq=False):
    parent: _Branch | None
    conditions: tuple[Expr, ...]
    certain: int
    """The reads and the choices that happen whenever this branch is taken, as a set of bits."""


def _reads_of_each(roots: Sequence[Expr]) -> tuple[dict[Expr, int], dict[Expr, int], dict[Expr, int]]:
    """For each node, the reads that it may make and those that it always makes, with one bit for each read.

    Each choice that may make reads has a bit too, which is the third result. It counts only among what is certain.
    """
    choices: dict[Expr, int] = {}
    possible: dict[Expr, int] = {}
    certain: dict[Expr, int] = {}
    reads = 0
    for node in walk(roots, lambda node: node.level < DATA_LEVEL):
        args = () if node.op is Op.REDUCTION else node.args
        own = 1 << reads if node.op in (Op.READ, Op.REDUCTION) else 0
        reads += bool(own)
        possible[node] = reduce(or_, [possible.get(arg, 0) for arg in args], own)
        sure = [certain.get(arg, 0) for arg in args]
        certain[node] = sure[0] | reduce(and_, sure[1:]) if _is_lazy(node) else reduce(or_, sure, own)
        if _is_lazy(node) and possible[node] & ~certain[node]:
            choices[node], reads = 1 << reads, reads + 1
            certain[node] |= choices[node]
    return possible, certain, choices


def predicate_reads(roots: Sequence[Expr], predicate_of: Callable[[Expr, Sequence[Expr]], Expr]) -> list[Expr]:
    """A read stays in the outermost branch that is sure to make it, so shared work is not repeated.

    `predicate_of` takes a read and the conditions that lead to it.
    """
    possible, certain, choices = _reads_of_each(roots)

    def visit(node: Expr, branch: _Branch) -> Work[Expr]:
        args: list[Expr] = []
        for n, arg in enumerate(() if node.op is Op.REDUCTION else node.args):
            inner = branch
            if n and _is_lazy(node):
                taken = eq(args[0], n - 1) if node.op is Op.TABLE else args[0] if n == 1 else negate(args[0])
                inner = _Branch(branch, (*branch.conditions, taken), branch.certain | certain.get(arg, 0))
            args.append((yield predicated(arg, inner)))
        if node.op is Op.READ:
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
