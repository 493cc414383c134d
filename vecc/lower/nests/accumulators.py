"""The state of one reduction in a thread's registers: how it starts, takes in a term, and meets another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from vecc.analysis.bounds.boxes import Box
from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import all_of, any_of, binary, cast, eq, le, lt, ne, negate, select
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, Role, const, rewrite
from vecc.ir.folds import Fold, Largest, State, part_of, tuple_of
from vecc.ir.networks import is_below
from vecc.ir.stage import identity, reduction_levels
from vecc.ir.stmt import Block, Let, Site, Together, Write, map_all_operands, map_blocks
from vecc.ir.types import BOOL, F32, I32, I64, Type
from vecc.lower.context import Context
from vecc.lower.storage import local_storage, read
from vecc.targets import Target

_EXTREMES = (Op.MIN, Op.MAX)


class Accumulator(ABC):
    is_long_sum = False

    def __init__(self, result: Expr, node: Expr, start: State) -> None:
        """`result` is the variable that the code after the reduction has for it."""
        self.result, self.node, self.start = result, node, start
        self.registers = [local_storage(node.reduction.name.func, each.type) for each in start]

    def write(self, number: int, value: Expr, op: Op | None = None) -> Write:
        return Write(Site(self.registers[number], self.node.reduction.span), (), value, combine=op)

    @abstractmethod
    def terms(self) -> State:
        """The state of one term."""

    @abstractmethod
    def combine(self, a: State, b: State) -> State: ...

    @abstractmethod
    def take_in(self, term: State, context: Context) -> Block:
        """For any number of lanes that share the registers."""

    @abstractmethod
    def before(self, rest: Block, context: Context) -> Block:
        """`rest` with the result."""

    def is_worse(self, best: State, term: State) -> Expr | None:
        """For a search: a quick test under which the term changes nothing."""
        return None


def accumulator_for(result: Expr, node: Expr, known: Knowledge, target: Target, in_turn: bool) -> Accumulator:
    """With `in_turn`, it gets its terms one at a time and in their order."""
    if fold := node.reduction.fold:
        return _Folding(result, node, fold)
    if target.has_vector_registers and _finds_first_true(node):
        return _FirstTrue(result, node, known)
    if _fits_a_word(node, known):
        return _NarrowExtreme(result, node, I32)
    if not node.reduction.finds_position:
        # A CPU would round the least or greatest of narrow floats at every step, which `f32` finds without that.
        is_widened = target.has_vector_registers and node.type.is_narrow_float and node.reduction.combine in _EXTREMES
        return _Total(result, node, F32 if is_widened and not node.reduction.is_window else node.type)
    return (_SearchInTurn if in_turn and target.has_threads else _Search)(result, node, known)


class _Total(Accumulator):
    def __init__(self, result: Expr, node: Expr, type: Type) -> None:
        self._op = node.reduction.combine
        self.is_long_sum = self._op is Op.ADD and type is F32
        super().__init__(result, node, [identity(self._op, type)])

    def terms(self) -> State:
        return [cast(self.node.args[1], self.start[0].type)]

    def combine(self, a: State, b: State) -> State:
        return [binary(self._op, a[0], b[0])]

    def take_in(self, term: State, context: Context) -> Block:
        return (Together((self.write(0, term[0], self._op),), in_order=True),)

    def before(self, rest: Block, context: Context) -> Block:
        return Let(self.result, cast(read(self.registers[0]), self.node.type)), *rest


def _fits_a_word(node: Expr, known: Knowledge) -> bool:
    """Whether it is the least or greatest of some positions or small integers, none of which is an `i32`'s identity."""
    if (
        node.type is not I64
        or node.reduction.combine not in _EXTREMES
        or node.reduction.is_window
        or node.reduction.finds_position
    ):
        return False
    box = Box(known, reduction_levels(node))
    (least, greatest), ends = box.known.range(node.args[1]), box.interval(node.args[1])
    return I32.min < max(least, box.known.least(ends.low)) and min(greatest, box.known.greatest(ends.high)) < I32.max


class _NarrowExtreme(_Total):
    def before(self, rest: Block, context: Context) -> Block:
        found = read(self.registers[0])
        return Let(self.result, select(eq(found, self.start[0]), identity(self._op, I64), cast(found, I64))), *rest


def _finds_first_true(node: Expr) -> bool:
    reduction, (_, term, _, stop, condition, *_) = node.reduction, node.args
    is_whole = condition is TRUE and stop.level < DATA_LEVEL and not reduction.block_loops
    is_test = term.op is Op.CAST and term.args[0].type is BOOL
    return reduction.finds_position and reduction.combine is Op.MAX and is_test and is_whole


def _nowhere(search: Expr, known: Knowledge) -> Expr:
    """The position until something is found. It is the greatest, so that any true one wins a tie with it."""
    type = I32 if known.range(search.args[3])[1] < I32.max else I64
    return const(type.max, type)


class _FirstTrue(Accumulator):
    """For the `argmax` of a test, which needs only the least position that passes."""

    def __init__(self, result: Expr, node: Expr, known: Knowledge) -> None:
        super().__init__(result, node, [_nowhere(node, known)])

    def terms(self) -> State:
        nowhere = self.start[0]
        return [select(self.node.args[1].args[0], cast(self.node.reduction.variables[0], nowhere.type), nowhere)]

    def combine(self, a: State, b: State) -> State:
        return [binary(Op.MIN, a[0], b[0])]

    def take_in(self, term: State, context: Context) -> Block:
        return (Together((self.write(0, term[0], Op.MIN),), in_order=True),)

    def before(self, rest: Block, context: Context) -> Block:
        found, if_none = read(self.registers[0]), select(lt(0, self.node.args[3]), const(0), -1)
        return Let(self.result, select(eq(found, self.start[0]), if_none, cast(found, I64))), *rest


class _Search(Accumulator):
    """For `argmin` and `argmax`: the extreme so far, and where it was found."""

    def __init__(self, result: Expr, node: Expr, known: Knowledge) -> None:
        self._op, type = node.reduction.combine, node.args[1].type
        start = [identity(self._op, F32 if type.is_narrow_float else type), _nowhere(node, known)]
        super().__init__(result, node, start)

    def terms(self) -> State:
        values = [self.node.args[1], self.node.reduction.variables[0]]
        return [cast(value, start.type) for value, start in zip(values, self.start, strict=True)]

    def combine(self, a: State, b: State) -> State:
        """The first extreme or NaN of the two."""
        takes_b = any_of([self._beats(b[0], a[0]), all_of([negate(self._beats(a[0], b[0])), lt(b[1], a[1])])])
        return [select(takes_b, new, old) for old, new in zip(a, b, strict=True)]

    def _beats(self, value: Expr, other: Expr) -> Expr:
        is_no_better = le(other, value) if self._op is Op.MIN else le(value, other)
        return all_of([negate(is_no_better), *[eq(other, other)] * value.type.is_float])

    def take_in(self, term: State, context: Context) -> Block:
        """All lanes first find the extreme, and then the first that has it: far less work than comparing pairs."""
        best, nowhere = read(self.registers[0]), self.start[1]
        old, value = (context.fresh(name, Role.DATA, best.type) for name in ("best", "term"))

        def is_best(candidate: Expr) -> Expr:
            return any_of([eq(candidate, best), *[ne(candidate, candidate)] * best.type.is_float])

        writes = (
            self.write(0, value, self._op),
            self.write(1, select(is_best(old), 0, nowhere), Op.MAX),
            self.write(1, select(is_best(value), term[1], nowhere), Op.MIN),
        )
        return Let(old, best), Let(value, term[0]), *(Together((write,), in_order=True) for write in writes)

    def before(self, rest: Block, context: Context) -> Block:
        found = read(self.registers[1])
        return Let(self.result, cast(select(eq(found, self.start[1]), -1, found), I64)), *rest

    def is_worse(self, best: State, term: State) -> Expr:
        return lt(best[0], term[0]) if self._op is Op.MIN else lt(term[0], best[0])


class _SearchInTurn(_Search):
    """A later term never wins a tie, which halves the work."""

    def take_in(self, term: State, context: Context) -> Block:
        (best, found), value = map(read, self.registers), context.fresh("term", Role.DATA, self.start[0].type)
        # A first term that equals the identity beats nothing, but its position is less than `nowhere`.
        position = select(self._beats(value, best), term[1], binary(Op.MIN, found, term[1]))
        return Let(value, term[0]), Together((self.write(0, binary(self._op, best, value)), self.write(1, position)))


class _Folding(Accumulator):
    """For `reduce`, and a short `topk`."""

    def __init__(self, result: Expr, node: Expr, fold: Fold) -> None:
        self._fold = fold.for_term(node.args[1])
        super().__init__(result, node, fold.nothing)

    def terms(self) -> State:
        return self._fold.state_of(self.node.args[1])

    def combine(self, a: State, b: State) -> State:
        """A CPU's lanes hold narrow floats as `f32`."""
        exact = ([cast(each, own.type) for each, own in zip(state, self.start, strict=True)] for state in (a, b))
        return [cast(new, old.type) for new, old in zip(self._fold.merge(*exact), a, strict=True)]

    def take_in(self, term: State, context: Context) -> Block:
        writes = (self.write(n, value, Op.TUPLE) for n, value in enumerate(term))
        return (Together(tuple(writes), in_order=True, fold=self._fold),)

    def before(self, rest: Block, context: Context) -> Block:
        lets = [
            Let(context.fresh(self.result.symbol.name, Role.DATA, each.type), read(each)) for each in self.registers
        ]
        state = tuple_of([each.variable for each in lets])
        return *lets, *with_parts(rest, self.result, lambda node, place: part_of(state, node.type, node.part, place))

    def is_worse(self, best: State, term: State) -> Expr | None:
        width = self._fold.width
        return is_below((*term[:width],), (*best[-width:],)) if isinstance(self._fold, Largest) else None


def with_parts(block: Block, result: Expr, value_of: Callable[[Expr, Expr], Expr]) -> Block:
    """`block` with `value_of(node, place)` for each `Op.PART` of `result`. A row stage gives that another name."""
    names = {result}

    def without_names(block: Block) -> Block:
        own = [stmt for stmt in block if isinstance(stmt, Let) and stmt.value in names]
        names.update(stmt.variable for stmt in own)
        return tuple(map_blocks(stmt, without_names) for stmt in block if not any(stmt is each for each in own))

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        return value_of(node, args[1]) if node.op is Op.PART and args[0] in names else node.with_args(args)

    done: dict[Expr, Expr] = {}
    return map_all_operands(without_names(block), lambda expr: rewrite(expr, rule, done))
