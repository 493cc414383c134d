"""Stages that copy an array, and taking a stage's reads from such a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from vecc.ir.build import cast_back
from vecc.ir.expr import Expr, Op, make, rewrite, var
from vecc.ir.pipeline import StageName
from vecc.ir.stage import Array, Assignment, Ref, Stage, as_pure


def copy_stage(source: Ref, target: Ref, rank: int) -> Stage:
    """Every element of the tuple, at indices `_0`, `_1`..."""
    point = tuple(var(f"_{axis}") for axis in range(rank))
    reads = [make(Op.REF, type, point, source._replace(element=n)) for n, type in enumerate(source.func.types)]
    assignments = [
        Assignment(target._replace(element=n), point, cast_back(read, type))
        for n, (read, type) in enumerate(zip(reads, target.func.types, strict=True))
    ]
    return Stage(StageName(target.func.name), as_pure(point), (), tuple(assignments))


def redirect(stage: Stage, change: Callable[[Expr], Ref]) -> Stage:
    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        return make(Op.REF, node.type, args, change(node)) if node.op is Op.REF else node.with_args(args)

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done))


def through_copy(stage: Stage, name: str, reads: Sequence[Expr]) -> tuple[Stage, Stage]:
    """The stage with these reads, of one version of an array, taken from a copy; and the stage that makes the copy."""
    source = reads[0].ref
    copier = copy_stage(
        source, Ref(replace(source.func, name=name, buffer=None), 0, 1, source.span), len(reads[0].args)
    )
    return with_reads_from(stage, copier.array, reads), copier


def with_reads_from(stage: Stage, copy: Array, reads: Sequence[Expr]) -> Stage:
    return redirect(stage, lambda call: call.ref._replace(func=copy, version=1) if call in reads else call.ref)
