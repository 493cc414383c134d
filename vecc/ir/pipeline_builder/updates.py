"""An update, from its first loop or condition to its assignment."""

from __future__ import annotations

from msgspec.structs import replace

from vecc.ir.errors import Error, Span
from vecc.ir.expr import Expr, Op, make, walk
from vecc.ir.pipeline import Binding, Current, Func, Guard, Loop, Update
from vecc.ir.pipeline_builder import checks
from vecc.ir.pipeline_builder.dependencies import Dependencies, is_index_variable


class OpenUpdate:
    """An update that has begun and has no assignment yet.

    It must tell two kinds of read apart: of the values from before it, and of what its earlier iterations have left.
    So while it is open, the function's latest version is `stand_in`. Reads of that become `Op.CURRENT` at the end, and
    reads that were made before it began still call the version before.
    """

    def __init__(self, previous: Func, span: Span) -> None:
        self.stand_in = replace(previous, span=span, indices=(), values=(), previous=previous, update=None)
        self.nest: list[Loop | Guard | Binding] = []
        self.leading = 0
        """How many of the function's axes a message calls `...`."""

    def enter_loop(self, loop: Loop) -> None:
        self.nest.append(loop)

    def enter_guard(self, condition: Expr) -> None:
        checks.check_condition(condition)
        self.nest.append(Guard(condition))

    def closed(self, indices: tuple[Expr, ...], values: tuple[Expr, ...], dependencies: Dependencies) -> Update:
        """The whole update, given its assignment."""
        stand_in = self.stand_in
        checks.check_rank(stand_in.name, stand_in.rank, len(indices))
        checks.check_indices(indices)
        checks.check_stored_types(stand_in.name, stand_in.types, values)
        pure = tuple(dict.fromkeys(filter(is_index_variable, indices)))
        update = Update(pure, tuple(self.nest), indices, values)
        exprs = replace(stand_in, update=update).expressions()
        bound = [stand_in, *pure, *(level.variable for level in self.nest if not isinstance(level, Guard))]
        free = dependencies.union(map(dependencies.free, exprs))
        checks.check_closed(free.difference(bound), f"this update of `{stand_in.name}`")

        changed: dict[Expr, Expr] = {}
        for node in walk(exprs, lambda node: stand_in not in dependencies.free(node)):
            args = tuple([changed.get(arg, arg) for arg in node.args])
            if node.op is Op.CALL and node.call.func is stand_in:
                _check_pure_axes(node, indices, self.leading)
                changed[node] = make(Op.CURRENT, node.type, args, Current(node.call.element, node.call.span))
            else:
                changed[node] = node.with_args(args)
        return _with_replacements(update, changed)


def _with_replacements(update: Update, changed: dict[Expr, Expr]) -> Update:
    def new(expr: Expr) -> Expr:
        return changed.get(expr, expr)

    nest: list[Loop | Guard | Binding] = []
    for level in update.nest:
        if isinstance(level, Loop):
            nest.append(replace(level, start=new(level.start), stop=new(level.stop)))
        elif isinstance(level, Guard):
            nest.append(Guard(new(level.condition)))
        else:
            nest.append(Binding(level.variable, new(level.value)))
    return Update(update.pure, tuple(nest), tuple(map(new, update.indices)), tuple(map(new, update.values)))


def _check_pure_axes(read: Expr, indices: tuple[Expr, ...], leading: int) -> None:
    """The values of a pure variable run in parallel, so none may read what another writes."""
    for axis, (written, index) in enumerate(zip(indices, read.args, strict=True)):
        if is_index_variable(written) and index is not written:
            name, variable = read.call.func.name, written.symbol.name
            if axis < leading:
                message = f"this update applies to every row at once, so it can read `{name}` only at `...`"
                raise Error(message, read.call.span, "to read other rows, first name the old values: `old = f`")
            raise Error(
                f"this update applies at every `{variable}` at once, so it can read `{name}` only at `{variable}` "
                f"on axis {axis}",
                read.call.span,
                f"to go in order, put it in `for {variable} in range(...)`; to read the values from before the "
                "update, first name them, as in `old = f`",
            )
