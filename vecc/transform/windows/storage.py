"""Fit the functions that hold windows to what they hold.

`sum` gives an `i64`, but 31 bytes add up to a `u16`, which takes a quarter of the memory. And a function that is read
from `x - 15` on starts at -16, so that its vectors are aligned with those of its input.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.reads import row_axis
from vecc.analysis.stages.windows import is_window, moved, window_axes, windows_in
from vecc.ir.build import add, cast, lt, maximum, mod, select, sub
from vecc.ir.expr import ZERO, Expr, Op, make, rewrite
from vecc.ir.stage import Array, Assignment, Stage
from vecc.ir.staged import StagedProgram
from vecc.ir.types import I8, I16, I32, U8, U16, U32, Type
from vecc.schedule.directives.loop_order import LOOP_DIRECTIVES
from vecc.transform.windows.functions import Functions

_ALIGN_ELEMENTS = 16


def narrow_sums(program: StagedProgram, functions: Functions) -> StagedProgram:
    """A sum that may be too large for the type that it is cast to might as well wrap in that type."""
    least_bits = 32 if functions.schedule.target.has_threads else 16

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        window, type = args[0] if node.op is Op.CAST else node, node.type
        if not (is_window(window) and window.reduction.combine is Op.ADD and window.type.is_int and type.is_int):
            return node.with_args(args)
        low, high = functions.range(node.args[0])
        if not least_bits <= type.bits < window.type.bits or (type.min <= low and high <= type.max):
            return node.with_args(args)
        return make(window.op, type, (window.args[0], cast(window.args[1], type), *window.args[2:]), window.reduction)

    done: dict[Expr, Expr] = {}
    return program.map_roots(lambda stage: stage.map(lambda expr: rewrite(expr, rule, done)))


def narrow_storage(program: StagedProgram, functions: Functions) -> StagedProgram:
    return _refitted(program, functions, _narrowed)


def align_storage(program: StagedProgram, functions: Functions) -> StagedProgram:
    """On a GPU, once it is known which functions have a kernel to themselves, with no tiles in it."""
    directives = (*functions.schedule.directives, *program.chosen)
    sharing = [each for each in directives if each.name != "compute_root" and each.name not in LOOP_DIRECTIVES]
    named = {name.func for each in sharing for name in each.named_stages}
    return _refitted(
        program, functions, lambda stage, _: stage if stage.name.func in named else _aligned(stage, functions)
    )


def _refitted(program: StagedProgram, functions: Functions, fit: Callable[[Stage, Functions], Stage]) -> StagedProgram:
    arrays: dict[Array, Array] = {}

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is not Op.REF or (array := arrays.get(node.ref.func)) is None:
            return node.with_args(args)
        return cast(make(Op.REF, array.types[0], args, node.ref._replace(func=array)), node.type)

    done: dict[Expr, Expr] = {}
    stages = []
    for original in program.roots:
        stage, array = original, original.array
        has_windows = array.name in program.must_store or windows_in(*stage.expressions())
        if has_windows and array in functions.plain and array.name not in functions.schedule.traced:
            stage = fit(stage, functions)
        stages.append(stage.map(lambda expr: rewrite(expr, rule, done)))
        arrays.update({array: stage.array} if stage.array is not array else {})
    return program.with_roots(stages)


def as_stage_of(array: Array, stage: Stage, value: Expr) -> Stage:
    (own,) = stage.assignments
    return replace(stage, assignments=(Assignment(own.target._replace(func=array), own.indices, value),))


def stored_type(value: Expr, functions: Functions) -> Type:
    """The narrowest that holds it."""
    if not value.type.is_int:
        return value.type
    low, high = functions.range(value)
    narrower = (each for each in (U8, I8, U16, I16, I32, U32) if each.bits < value.type.bits)
    return next((each for each in narrower if each.min <= low and high <= each.max), value.type)


def _narrowed(stage: Stage, functions: Functions) -> Stage:
    value = stage.assignments[0].value
    if not value.type.is_int:
        return stage
    (low, high), type = functions.range(value), stored_type(value, functions)
    array = replace(stage.array, types=(type,), values=(min(low, 0), max(high, 0)))
    return as_stage_of(array, stage, cast(value, type))


def _aligned(stage: Stage, functions: Functions) -> Stage:
    """For a window across rows, whose every load gains. The new points repeat the first, and nothing reads them."""
    array, (own,) = stage.array, stage.assignments
    if not array.region:
        return stage
    axis = row_axis(array)
    x, (start, size) = own.indices[axis], array.region[axis]
    extra = simplify(mod(start, _ALIGN_ELEMENTS), functions.known)
    if extra is ZERO or any(side.along is x for node in windows_in(own.value) for side in window_axes(node, stage)):
        return stage
    region = list(array.region)
    region[axis] = sub(start, extra), select(lt(0, size), add(size, extra), 0)
    return as_stage_of(replace(array, region=tuple(region)), stage, moved(own.value, {x: maximum(x, start)}))
