"""Find whether the steps of a recurrence are associative, so that runs of them can be summarised in parallel.

Conditions that read no carry split a step into cases. In each case the step must keep the carries, replace them, or
apply one exact operation to them and a term. That covers plain, masked and segmented scans, and fills with the last
valid value. The operation is one of:

    an integer `+ * & | ^`, or any `min` or `max`         s = s + t
    an integer multiply and add                           s = a * s + b
    the choice of the better of two tuples                s = t if t[0] > s[0] else s
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import count
from typing import NamedTuple

from vecc.analysis.stages.dependence import ASSOCIATIVE, without_spans
from vecc.ir.build import add, any_of, binary, cast, eq, mul, ne, negate, refold, select, sub
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, TRUE, Expr, Op, Phase, Role, const, dependents, rewrite, var, walk
from vecc.ir.recurrence import Carry, Composition
from vecc.ir.stage import identity
from vecc.ir.types import BOOL

_MOST_CASES = 32
_DEEPEST_STEP = 40

Values = tuple[Expr, ...]


class Setting(NamedTuple):
    """What the analysis needs to know of the stage around the carries."""

    safe: Callable[[Expr], Expr]
    """Guards the reads of a term that the source evaluates only for some values of the carries."""
    is_first_step: Callable[[Expr], bool]
    """Whether a condition holds at the first step, and at no other."""
    regroups_floats: bool = False
    """The steps come from a generator, so their order is the compiler's."""
    has_steps: Expr = TRUE
    """Where there is no first step, the carries keep their initial values."""


def composition_of(carries: Sequence[Carry], setting: Setting) -> tuple[Sequence[Carry], Composition | None]:
    """The carries may come back with other initial values, where the first step does not read those."""
    serials = count()
    groups = [_Group(group, setting, serials) for group in _groups(carries)]
    parts = [part for group in groups if (part := group.composition())]
    if len(parts) < len(groups):
        return carries, None
    applied = {
        v: new for group, p in zip(groups, parts, strict=True) for v, new in zip(group.state, p.applied, strict=True)
    }
    initial = {variable: value for group in groups for variable, value in group.initial.items()}
    carries = [
        each._replace(initial=select(setting.has_steps, initial[each.variable], each.initial))
        if each.variable in initial
        else each
        for each in carries
    ]
    fields = zip(*((p.summary, p.nothing, p.first, p.second, p.combined) for p in parts), strict=True)
    summary, nothing, first, second, combined = (sum(each, ()) for each in fields)
    return carries, Composition(summary, nothing, first, second, combined, tuple(applied[c.variable] for c in carries))


def depending_on(sources: Sequence[Expr], roots: Sequence[Expr]) -> set[Expr]:
    """`sources`, and each node under `roots` that is computed from one."""
    return dependents(sources, walk(roots))


def _groups(carries: Sequence[Carry]) -> list[list[Carry]]:
    """The sets of carries that do not read one another."""
    groups = [[each] for each in carries]
    for carry in carries:
        used = {carry.variable, *walk([carry.following])}
        meeting = [group for group in groups if any(each.variable in used for each in group)]
        groups = [group for group in groups if group not in meeting]
        groups.append([each for each in carries if any(each in group for group in meeting)])
    return groups


class _Effect(NamedTuple):
    """What a step does."""

    acts: Expr
    replaces: Expr
    """It implies `acts`."""
    terms: Values


class _Operation(NamedTuple):
    match: Callable[[Values], _Effect | None]
    """The effect of a case that reads the carries and does not just keep them."""
    apply: Callable[[Values, Values], Values]
    """From the carries and the terms."""
    join: Callable[[Values, Values], Values]
    """The terms that do what two do in turn."""
    nothing: Values
    is_neutral: bool
    """Whether applying `nothing` changes no carry."""
    replacing: Callable[[Values], _Effect] = lambda values: _Effect(TRUE, TRUE, values)
    is_total: bool = False
    """Whether applying terms to `nothing` gives those terms."""


class _NotAssociative(Exception):
    pass


class _Group:
    def __init__(self, carries: Sequence[Carry], setting: Setting, serials: Iterator[int]) -> None:
        self.state, self.setting, self._serials = tuple(each.variable for each in carries), setting, serials
        self.initial: dict[Expr, Expr] = {}
        self.values = tuple(each.following for each in carries)
        self.zeros = tuple(const(0, each.type) for each in self.state)
        self._cases = 0
        self._takes: tuple[Expr, bool, Values] | None = None
        """For a choice: the comparison, the value of it that takes the terms, and those."""

    def _reads_state(self, expr: Expr) -> bool:
        return any(node in self.state for node in walk([expr]))

    def composition(self) -> Composition | None:
        dependent = depending_on(self.state, self.values)
        if len(dependent) > _DEEPEST_STEP * len(self.state):
            return None
        for operation in self._operations():
            self._cases = 0
            try:
                return self._composed(self._effect(self.values, operation), operation)
            except _NotAssociative:
                continue
        return None

    def _operations(self) -> Iterator[_Operation]:
        type = self.state[0].type
        yield _Operation(lambda _: None, lambda state, _: state, lambda first, _: first, self.zeros, True)
        for op in ASSOCIATIVE if len(self.state) == 1 else ():
            if op in (Op.MIN, Op.MAX) or not type.is_float or self.setting.regroups_floats:
                pairwise = partial(lambda op, a, b: (binary(op, a[0], b[0]),), op)
                nothing = (const(-0.0, type) if type.is_float and op is Op.ADD else identity(op, type),)
                yield _Operation(partial(self._accumulation, op), pairwise, pairwise, nothing, True, is_total=True)
        if len(self.state) == 1 and type.is_int and type is not BOOL:
            yield _Operation(
                self._affine,
                lambda state, t: (add(mul(t[0], state[0]), t[1]),),
                lambda a, b: (mul(b[0], a[0]), add(mul(b[0], a[1]), b[1])),
                (const(1, type), const(0, type)),
                True,
                lambda values: _Effect(TRUE, FALSE, (const(0, type), *values)),
            )
        yield _Operation(self._choice, self._better, self._better, self.zeros, False)

    def _effect(self, values: Values, operation: _Operation) -> _Effect:
        self._cases += 1
        if self._cases > _MOST_CASES:
            raise _NotAssociative
        if values == self.state:
            return _Effect(FALSE, FALSE, operation.nothing)
        dependent = depending_on(self.state, values)
        if dependent.isdisjoint(values):
            return operation.replacing(values)
        if (condition := _first_free_condition(values, dependent)) is None:
            if found := operation.match(values):
                return found
            raise _NotAssociative
        yes, no = (self._effect(_given(values, condition, truth), operation) for truth in (TRUE, FALSE))
        terms = tuple(select(condition, a, b) for a, b in zip(yes.terms, no.terms, strict=True))
        return _Effect(select(condition, yes.acts, no.acts), select(condition, yes.replaces, no.replaces), terms)

    def _accumulation(self, op: Op, values: Values) -> _Effect | None:
        value, terms = values[0], []
        while value is not self.state[0]:
            sides = value.args
            if value.op is Op.SELECT and op in (Op.OR, Op.AND) and value.type is BOOL:
                settled, other = sides[1:] if op is Op.OR else sides[:0:-1]
                sides = (sides[0], self.setting.safe(other)) if settled is const(op is Op.OR, BOOL) else ()
            elif value.op is Op.SUB and op is Op.ADD and not self._reads_state(sides[1]):
                sides = (sides[0], sub(0, sides[1]))
            elif value.op is not op:
                return None
            carried = [side for side in sides if self._reads_state(side)]
            if len(carried) != 1:
                return None
            value = carried[0]
            terms.append(sides[sides[0] is value])
        return _Effect(TRUE, FALSE, (reduce(partial(binary, op), terms),))

    def _affine(self, values: Values) -> _Effect:
        """Sums and products keep the low bits right, so any wider type on the way can be the carry's own."""
        type = self.state[0].type

        def parts(node: Expr) -> tuple[Expr, Expr]:
            if node is self.state[0]:
                return const(1, type), const(0, type)
            if not node.type.is_int or node.type is BOOL or node.type.bits < type.bits:
                raise _NotAssociative
            if node not in dependent:
                return const(0, type), cast(node, type)
            a, b = parts(node.args[0])
            if node.op in (Op.CAST, Op.NEG):
                return (a, b) if node.op is Op.CAST else (sub(0, a), sub(0, b))
            if node.op is Op.SHL and node.args[1].op is Op.CONST and 0 <= node.args[1].integer < type.bits:
                return mul(a, 1 << node.args[1].integer), mul(b, 1 << node.args[1].integer)
            if node.op not in (Op.ADD, Op.SUB, Op.MUL) or (node.op is Op.MUL and dependent.issuperset(node.args)):
                raise _NotAssociative
            c, d = known(node.args[1])
            if node.op is Op.MUL:
                return add(mul(a, d), mul(b, c)), mul(b, d)
            return binary(node.op, a, c), binary(node.op, b, d)

        def known(node: Expr) -> tuple[Expr, Expr]:
            self._cases += 1
            if self._cases > _MOST_CASES:
                raise _NotAssociative
            return parts(node)

        dependent = depending_on(self.state, values)
        return _Effect(TRUE, FALSE, parts(values[0]))

    def _choice(self, values: Values) -> _Effect | None:
        """All carries take their terms, or none does, by comparing one function of the terms and of the carries."""
        chooser = next((each for each in values if each.op is Op.SELECT), None)
        if chooser is None:
            return None
        comparison, wanted = chooser.args[0], chooser.args[1] not in self.state
        while comparison.op is Op.NOT:
            comparison, wanted = comparison.args[0], not wanted
        if comparison.op not in (Op.LT, Op.LE):
            return None
        own, key = sorted(comparison.args, key=self._reads_state, reverse=True)
        taken, kept = (_decided(values, comparison, truth) for truth in (wanted, not wanted))
        if kept != self.state or any(map(self._reads_state, (*taken, key))):
            return None
        if without_spans(rewrite(own, refold, dict(zip(self.state, taken, strict=True)))) is not without_spans(key):
            return None
        if self._takes not in (None, (comparison, wanted, taken)) or not _is_function_of(own, self.state):
            return None
        self._takes = comparison, wanted, taken
        terms = tuple(map(self.setting.safe, taken))
        if not key.type.is_float:
            return _Effect(TRUE, FALSE, terms)
        # A comparison with NaN is false. So such a term is never taken or, if false takes it, always.
        return _Effect(eq(key, key), FALSE, terms) if wanted else _Effect(TRUE, ne(key, key), terms)

    def _better(self, state: Values, terms: Values) -> Values:
        assert self._takes
        comparison, wanted, _ = self._takes
        own = next(filter(self._reads_state, comparison.args))
        old, new = (rewrite(own, refold, dict(zip(self.state, each, strict=True))) for each in (state, terms))
        holds = binary(comparison.op, *((old, new) if own is comparison.args[0] else (new, old)))
        return tuple(select(holds if wanted else negate(holds), b, a) for a, b in zip(state, terms, strict=True))

    def _composed(self, effect: _Effect, operation: _Operation) -> Composition:
        """A flag is part of the summary only if it can matter."""
        if operation.is_total and self.setting.is_first_step(effect.replaces):
            self.initial, effect = (
                dict(zip(self.state, operation.nothing, strict=True)),
                effect._replace(replaces=FALSE),
            )
        has_flag = (not operation.is_neutral, effect.replaces is not FALSE)
        flags = tuple(flag for flag, is_kept in zip(effect[:2], has_flag, strict=True) if is_kept)
        summary = (*flags, *effect.terms)
        first, second = (tuple(self._variable(name, each) for each in summary) for name in ("first", "second"))

        def unpacked(parts: Values) -> _Effect:
            replaces = parts[len(flags) - 1] if has_flag[1] else FALSE
            return _Effect(parts[0] if has_flag[0] else TRUE, replaces, parts[len(flags) :])

        def after(old: Values, changed: Values) -> Values:
            kept = tuple(select(b.acts, new, each) for new, each in zip(changed, old, strict=True))
            return kept if b.replaces is FALSE else tuple(map(partial(select, b.replaces), b.terms, kept))

        a, b = unpacked(first), unpacked(second)
        terms = map(partial(select, a.acts), after(a.terms, operation.join(a.terms, b.terms)), b.terms)
        combined = (*(any_of(pair) for pair in zip(first[: len(flags)], second, strict=False)), *terms)
        nothing = (*(FALSE for _ in flags), *operation.nothing)
        applied = after(self.state, operation.apply(self.state, b.terms))
        return Composition(summary, nothing, first, second, combined, applied)

    def _variable(self, name: str, like: Expr) -> Expr:
        return var(name, Role.DATA, like.type, next(self._serials), Phase.SCHEDULING)


def _is_function_of(expr: Expr, state: Values) -> bool:
    """Whether it is the same at every step, for the same carries."""
    return all(node in state or node.level <= LAUNCH_LEVEL for node in walk([expr]) if node.op in (Op.VAR, Op.REF))


def _first_free_condition(values: Values, dependent: set[Expr]) -> Expr | None:
    """One that reads no carry and chooses something that does. No other choice decides whether it is evaluated."""
    waiting, seen = list(values), set()
    while waiting:
        node = waiting.pop(0)
        if node in seen or node not in dependent:
            continue
        seen.add(node)
        if node.op is Op.SELECT and node.args[0] not in dependent:
            return node.args[0]
        waiting += node.args[:1] if node.op in (Op.SELECT, Op.TABLE) else node.args
    return None


def _given(values: Values, condition: Expr, truth: Expr) -> Values:
    done = {condition: truth}
    return tuple(rewrite(each, refold, done) for each in values)


def _decided(values: Values, comparison: Expr, truth: bool) -> Values:
    """The values where the comparison is so, which also decides an integer `min` or `max` of its two sides."""
    less, greater = comparison.args if truth else comparison.args[::-1]
    sides = {without_spans(side) for side in comparison.args}

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op in (Op.MIN, Op.MAX) and node.type.is_int and set(map(without_spans, args)) == sides:
            return less if node.op is Op.MIN else greater
        return refold(node, args)

    done = {comparison: const(truth, BOOL)}
    return tuple(rewrite(each, rule, done) for each in values)
