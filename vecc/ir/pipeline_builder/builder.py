"""A pipeline so far, and each way to add to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import PurePath

from msgspec.structs import replace

from vecc.ir import layout
from vecc.ir.build import conjuncts
from vecc.ir.errors import Error, Span
from vecc.ir.expr import FALSE, TRUE, Expr, Op, Role, make, var, walk
from vecc.ir.folds import Combiner, tuple_of
from vecc.ir.pipeline import (
    DIRECTIVES,
    Binding,
    Buffer,
    Call,
    Direction,
    Directive,
    Fact,
    Func,
    Generator,
    Loop,
    Parameter,
    Pipeline,
    ReductionKind,
    StageName,
)
from vecc.ir.pipeline_builder import checks
from vecc.ir.pipeline_builder.combiners import closed
from vecc.ir.pipeline_builder.dependencies import Dependencies
from vecc.ir.pipeline_builder.updates import OpenUpdate
from vecc.ir.types import BOOL, I64, Type
from vecc.ir.wording import example_indices

HOW_TO_ADD_AN_OUTPUT = "declare an output and define it, as in\n    out: Out[i32, N]\n    out[x] = 2 * x"
_ON_BOOLS: dict[ReductionKind, ReductionKind] = {"min": "all", "max": "any"}


def read_func(func: Func, indices: Sequence[Expr], span: Span) -> list[Expr]:
    """One version of a function at a point: a value for each element of its tuple."""
    checks.check_rank(func.name, func.rank, len(indices))
    checks.check_indices(indices)
    return [make(Op.CALL, type, tuple(indices), Call(func, n, span)) for n, type in enumerate(func.types)]


class PipelineBuilder:
    """Functions are known by name. Whatever is given no span gets the next line of `file`, so reports keep its order.

    An error has a span only if it is about an earlier call. Otherwise the caller knows the place best.
    """

    def __init__(self, file: str, spend: Callable[[int], None] = lambda steps: None) -> None:
        """`spend` is told of work that can grow faster than the calls do, and may raise to put a stop to it."""
        self.file = file
        self.dependencies = Dependencies(spend)
        self.buffers: dict[str, Buffer] = {}
        self.parameters: dict[str, Parameter] = {}
        self.versions: dict[str, list[Func]] = {}
        """Each function's definition and updates. The list is empty for an output that is not defined yet."""
        self._funcs: list[Func] = []
        self._facts: list[Fact] = []
        self._schedule: list[Directive] = []
        self._layout_variables: set[Expr] = set()
        self._named_stages: dict[StageName, Span] = {}
        self._serials, self._lines = count(1), count(1)

    def _place(self, span: Span | None) -> Span:
        return span or Span(self.file, next(self._lines))

    # Arguments

    def size(self, name: str, span: Span | None = None) -> Expr:
        return self._add_parameter(var(name, Role.SIZE), None, span)

    def scalar(self, name: str, type: Type, default: float | None = None, span: Span | None = None) -> Expr:
        return self._add_parameter(var(name, Role.PARAMETER, type), default, span)

    def _add_parameter(self, variable: Expr, default: float | None, span: Span | None) -> Expr:
        self._check_new_name(variable.symbol.name)
        self.parameters[variable.symbol.name] = Parameter(variable, default, self._place(span))
        self.dependencies.declared.add(variable)
        return variable

    def buffer(
        self,
        name: str,
        direction: Direction,
        type: Type,
        shape: Sequence[Expr],
        span: Span | None = None,
        leading: int = 0,
    ) -> Buffer:
        self._check_new_name(name)
        checks.check_axis_count(len(shape), "a buffer")
        buffer = Buffer(name, direction, type, tuple(map(self.dimension, shape)), self._place(span), leading=leading)
        self.buffers[name], self.versions[name] = buffer, []
        self._layout_variables.update([buffer.address, *buffer.strides])
        if direction != "Out":
            self._add(Func(name, (type,), len(shape), buffer.span, buffer))
        return buffer

    def dimension(self, extent: Expr) -> Expr:
        """`extent`, checked and folded, as a buffer's shape holds it."""
        checks.check_indices([extent], "a dimension")
        extent = self._for_the_launcher(extent, "a dimension")
        if self.dependencies.free(extent):
            raise Error("a dimension cannot depend on a stride or an address")
        return extent

    def _for_the_launcher(self, expr: Expr, role: str) -> Expr:
        nodes = walk([expr := self.dependencies.folded(expr)])
        self.dependencies.spend(len(nodes))
        checks.check_known_at_launch(nodes, role)
        checks.check_closed(self.dependencies.free(expr) - self._layout_variables, role)
        return expr

    def describe_argument(self, name: str) -> str | None:
        """What a declaration made of `name`, if any did."""
        if buffer := self.buffers.get(name):
            return f"a buffer, declared on line {buffer.span.line}"
        if parameter := self.parameters.get(name):
            kind = "a size" if parameter.variable.symbol.role is Role.SIZE else "a run-time parameter"
            return f"{kind}, declared on line {parameter.span.line}"
        return None

    def _check_new_name(self, name: str) -> None:
        if name in self.versions or name in self.parameters:
            raise Error(f"`{name}` is already {self.describe_argument(name) or 'defined'}", help="pick another name")

    # Values

    def read(self, name: str, indices: Sequence[Expr], span: Span | None = None) -> list[Expr]:
        """The function as it stands now. `read_func` reads an earlier version."""
        if name not in self.versions:
            raise Error(f"`{name}` is not defined")
        if not self.versions[name]:
            raise checks.read_before_defined(name)
        return read_func(self.versions[name][-1], indices, self._place(span))

    def loop(self, name: str, start: Expr, stop: Expr, step: int = 1) -> Loop:
        """For one generator or one update. Its variable differs from all others, whatever their names."""
        checks.check_indices([start, stop], "a bound of `range`")
        checks.check_step(step)
        return Loop(var(name, Role.INDEX, I64, next(self._serials)), start, stop, step)

    def reduce(
        self, kind: ReductionKind, term: Expr, levels: Sequence[tuple[Loop, Expr]], span: Span | None = None
    ) -> Expr:
        """`kind(term for ... if ...)`. `levels` has each loop with its condition, outermost first."""
        is_position = kind in ("argmin", "argmax")
        kind = _ON_BOOLS.get(kind, kind) if term.type is BOOL else kind
        if (kind in ("any", "all")) != (term.type is BOOL):
            raise Error(f"`{kind}` cannot reduce values of type {term.type}")
        node = self._generator(kind, term, levels, span)
        return make(Op.GENERATOR, I64, node.args, node.generator) if is_position else node

    def argument(self, name: str, type: Type) -> Expr:
        """A variable for one value of an argument of the helper that `combine` is given."""
        return var(name, Role.DATA, type, next(self._serials))

    def combine(
        self,
        first: Sequence[Expr],
        second: Sequence[Expr],
        combined: Sequence[Expr],
        term: Sequence[Expr],
        levels: Sequence[tuple[Loop, Expr]],
        span: Span | None = None,
    ) -> Expr:
        """`reduce` without its initial value, for a helper that gives `combined` from `first` and `second`."""
        combiner, given = closed(first, second, combined, self.dependencies, self.argument)
        return self._generator("reduce", tuple_of([TRUE, *term, *given]), levels, span, combiner=combiner)

    def largest(self, places: int, term: Expr, levels: Sequence[tuple[Loop, Expr]], span: Span | None = None) -> Expr:
        """`topk(term for ... if ..., places)`."""
        return self._generator("topk", term, levels, span, places=places)

    def _generator(
        self,
        kind: ReductionKind,
        term: Expr,
        levels: Sequence[tuple[Loop, Expr]],
        span: Span | None,
        combiner: Combiner | None = None,
        places: int = 0,
    ) -> Expr:
        if not levels:
            raise Error(f"`{kind}` needs a loop")
        if kind in ("argmin", "argmax", "topk") and len(levels) > 1:
            raise Error(f"`{kind}` takes one variable", help="count both with one, and split it with `//` and `%`")
        operands = [term]
        for loop, condition in levels:
            checks.check_condition(condition)
            operands += [loop.start, loop.stop, condition]
        variables, steps = tuple(loop.variable for loop, _ in levels), tuple(loop.step for loop, _ in levels)
        generator = Generator(kind, variables, steps, self._place(span), combiner, places)
        return make(Op.GENERATOR, term.type, tuple(operands), generator)

    # Definitions and updates

    def define(
        self, name: str, indices: Sequence[Expr], values: Sequence[Expr], span: Span | None = None, alias: str = ""
    ) -> Func:
        """`name[indices] = values`, for a new function or an `Out` buffer. Messages call it `alias`, if it has one."""
        buffer, alias = self.buffers.get(name), alias or name
        if buffer and not self.versions[name]:
            checks.check_rank(alias, len(buffer.shape), len(indices))
            checks.check_stored_types(alias, [buffer.type], values)
        else:
            self._check_new_name(name)
            checks.check_axis_count(len(indices), "a function")
        if not values:
            raise Error("a function cannot hold an empty tuple")
        checks.check_indices(indices)
        for axis, index in enumerate(indices):
            checks.check_new_axis(index, indices[:axis])
        free = self.dependencies.union(map(self.dependencies.free, values))
        checks.check_closed(free.difference(indices), f"`{alias}`")
        types = tuple(value.type for value in values)
        return self._add(Func(name, types, len(indices), self._place(span), buffer, tuple(indices), tuple(values)))

    def check_updatable(self, name: str, rank: int = 1, alias: str = "") -> None:
        """`rank` is only for the example in a message."""
        if not self.versions.get(name):
            raise checks.updated_before_defined(alias or name, rank)
        latest = self.versions[name][-1]
        if latest.buffer and latest.buffer.direction == "In":
            help = "declare it `InOut` to work in place"
            raise Error(f"`{name}` is an input, so it cannot be assigned to", help=help)
        if checks.is_stand_in(latest):
            raise Error(f"`{alias or name}` is updated in the middle of another of its updates")

    def begin_update(self, name: str, span: Span | None = None) -> OpenUpdate:
        """Until it is finished or abandoned, a read of `name` gives what the update's earlier iterations have left."""
        self.check_updatable(name)
        update = OpenUpdate(self.versions[name][-1], self._place(span))
        self.versions[name].append(update.stand_in)
        return update

    def bind(self, update: OpenUpdate, name: str, value: Expr) -> Expr:
        """A variable for `value` as it is at this level of the update, which the loops inside cannot change."""
        variable = var(name, Role.DATA, value.type, next(self._serials))
        update.nest.append(Binding(variable, value))
        return variable

    def finish_update(
        self, update: OpenUpdate, indices: Sequence[Expr], values: Sequence[Expr], span: Span | None = None
    ) -> Func:
        """`f[indices] = values`, inside all the loops and conditions that the update has entered."""
        whole = update.closed(tuple(indices), tuple(values), self.dependencies)
        self.abandon_update(update)
        return self._add(replace(update.stand_in, span=span or update.stand_in.span, update=whole))

    def abandon_update(self, update: OpenUpdate) -> None:
        versions = self.versions[update.stand_in.name]
        if versions[-1] is not update.stand_in:
            raise Error(f"this update of `{update.stand_in.name}` has already ended")
        versions.pop()

    def _add(self, func: Func) -> Func:
        self.versions.setdefault(func.name, []).append(func)
        self._funcs.append(func)
        self.dependencies.declared.add(func)
        return func

    # Facts and the schedule. A fact's `text` is what reports and failed launch checks show.

    def assume(self, text: str, condition: Expr, span: Span | None = None) -> None:
        checks.check_condition(condition)
        parts = conjuncts(self._for_the_launcher(condition, "a fact"))
        if FALSE in parts:
            raise Error("this fact is never true")
        self._facts.append(Fact(text, tuple(parts), self._place(span)))

    def assume_aligned(self, text: str, buffer: Buffer, boundary_bytes: int, span: Span | None = None) -> None:
        checks.check_alignment(boundary_bytes)
        self._facts.append(Fact(text, layout.aligned(buffer, boundary_bytes), self._place(span)))

    def assume_dense(self, text: str, buffer: Buffer, span: Span | None = None) -> None:
        self._facts.append(Fact(text, layout.dense(buffer), self._place(span)))

    def assume_owns_padding(self, text: str, buffer: Buffer, span: Span | None = None) -> None:
        self._facts.append(Fact(text, (), self._place(span), buffer.name))

    def schedule(self, directive: Directive) -> None:
        """The scheduler checks its arguments later, when the loops are known."""
        if directive.name not in DIRECTIVES:
            raise Error(f"`{directive.name}` is not a schedule directive")
        span = self._place(directive.span)
        for stage in directive.named_stages:
            self.require_stage(stage, span)
        self._schedule.append(replace(directive, span=span))

    @contextmanager
    def only_scheduling(self, is_kept: bool) -> Iterator[None]:
        """For the directives of some targets. Those of another than the one compiled for are dropped."""

        def meaning() -> tuple[int, ...]:
            return len(self._funcs), len(self._facts), len(self.buffers), len(self.parameters)

        before, directives = meaning(), len(self._schedule)
        yield
        if meaning() != before:
            help = "results are the same on every target, so move definitions, declarations and facts above it"
            raise Error("a block for a target can hold only a schedule", help=help)
        if not is_kept:
            del self._schedule[directives:]

    def require_stage(self, stage: StageName, span: Span) -> None:
        """Checked by `finish`, since a directive may come before the update that it names."""
        self._named_stages.setdefault(stage, span)

    def finish(self) -> Pipeline:
        if all(buffer.direction == "In" for buffer in self.buffers.values()):
            raise Error("the pipeline has no output", Span(self.file, 1), HOW_TO_ADD_AN_OUTPUT)
        for name, versions in self.versions.items():
            if not versions:
                buffer = self.buffers[name]
                raise Error(f"the output `{name}` is never defined", buffer.span, self._how_to_define(buffer))
            if checks.is_stand_in(versions[-1]):
                raise Error(f"an update of `{name}` is never finished", versions[-1].span)
        for stage, span in self._named_stages.items():
            if stage.func.partition("@")[0] not in self.versions:
                raise Error(f"there is no function `{stage.func}`", span)
            checks.check_stage_exists(stage, self.versions.get(stage.func, ()), span)
        return Pipeline(
            PurePath(self.file).stem,
            self.file,
            tuple(self.buffers.values()),
            tuple(self.parameters.values()),
            tuple(self._funcs),
            tuple(self._facts),
            tuple(self._schedule),
        )

    def _how_to_define(self, buffer: Buffer) -> str:
        from difflib import get_close_matches

        help = f"add `{buffer.name}[{example_indices(len(buffer.shape), buffer.leading)}] = ...`"
        if any(f".{buffer.name}#" in name for name in self.versions):
            return f"{help} at the top level; a function that a helper defines is local to it"
        for name in get_close_matches(buffer.name, [name for name in self.versions if name not in self.buffers], 1):
            help += f"; is `{name}`, on line {self.versions[name][0].span.line}, a misspelling?"
        return help
