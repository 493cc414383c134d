"""A loop that counts in steps of one, and how the expressions in it move with its counter."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from vecc.explain.foreign.cuda.source.declarations import Variable
from vecc.explain.foreign.cuda.source.functions import DEEPEST_DEFINITION, SourceFunction
from vecc.explain.foreign.cuda.source.macros import is_used_by_a_macro
from vecc.explain.foreign.cuda.source.regions import Region
from vecc.explain.foreign.cuda.source.sums import (
    Term,
    as_operand,
    binds_loosely,
    integer,
    split_constant,
    terms_of,
)
from vecc.explain.foreign.cuda.source.tokens import Code, directive_kind

_PRAGMA = re.compile("pragma|unroll", re.IGNORECASE)
_EXITS = ("break", "continue", "return")


class Guard(NamedTuple):
    """A test that keeps the body inside a bound, such as `if (i + j < n)` or `if (i + j >= n) break;`.

    One that passes the first turn and the last passes all, unless its sum wraps.
    """

    run: range
    """The tokens of the body that do nothing where it passes."""
    condition: range
    is_exit: bool = False


class SourceLoop(Region):
    """`for (int j = first; j < limit && more; j++) body`. It may have `<=`, and need not declare its counter."""

    def __init__(self, function: SourceFunction, keyword: int, counter: Variable, first: range, test: range) -> None:
        code = function.code
        self.keyword, self.counter, self.first = keyword, counter, first
        bound, *self._more_tests = code.split(test, "&&")
        self.is_inclusive, self.limit = code.words[bound.start + 1] == "<=", bound[2:]
        statement = code.statement_at(code.after(keyword + 1))
        body = code.inside(statement.start) if code.word(statement.start) == "{" else statement
        super().__init__(function, body, range(_start_of_pragmas(code, keyword), statement.stop))

    @cached_property
    def _trips(self) -> tuple[list[Term], int]:
        """How often it goes round, as terms and a number. `i + 4 - i` has no terms."""
        code = self.code
        terms = [*terms_of(code, self.limit), *terms_of(code, self.first, -1)]
        names, constant = split_constant(code, terms)
        counts = Counter(names)
        others = ((term, " ".join(code.words_of(term.run))) for term in terms if integer(code, term.run) is None)
        left = [term for term, text in others if counts[1, text] != counts[-1, text]]
        return left, constant + self.is_inclusive

    @property
    def counter_type(self) -> str:
        """An `auto` counter is taken only if it starts from a plain number."""
        return "int" if (type := self.function.plain_type(self.counter)) == "auto" else type

    @property
    def constant_trips(self) -> int | None:
        return None if self._trips[0] else self._trips[1]

    def trips_text(self) -> str:
        """Ready to be the left side of `%`."""
        limit, first = as_operand(self.function, self.limit), self.value_text(self.first)
        rest = " + 1" * self.is_inclusive + f" - {first}" * (integer(self.code, self.first) != 0)
        return f"({limit}{rest})" if rest else limit

    def trips_differ_between_threads(self) -> bool:
        return any(self._is_of_thread(term.run, DEEPEST_DEFINITION) for term in self._trips[0])

    def _is_of_thread(self, run: range, depth: int) -> bool:
        if not depth or "threadIdx" in self.code.words_of(run):
            return True
        definitions = (variable.initializer for at in run if (variable := self.function.variable(at)))
        return any(self._is_of_thread(each, depth - 1) for each in definitions if each)

    def steps_by_one(self, run: range, depth: int = DEEPEST_DEFINITION) -> bool:
        """Whether it is the counter, plus terms that are fixed."""
        moving = [term for term in terms_of(self.code, run) if not self.is_fixed(term.run)]
        if len(moving) != 1 or moving[0].sign < 0 or len(moving[0].run) != 1 or not depth:
            return False
        at = moving[0].run.start
        definition = self.definition(at)
        return self.function.variable(at) is self.counter or bool(
            definition and self.steps_by_one(definition, depth - 1)
        )

    def text_at(self, run: range, value: str) -> str:
        """The expression as it can be written outside the body, for a turn on which the counter has this value."""
        code, function, replaced = self.code, self.function, {}
        for at in run:
            variable, definition = function.variable(at), self.definition(at)
            if variable is self.counter:
                replaced[at] = value
            elif variable and definition:
                type, text = function.plain_type(variable), self.text_at(definition, value)
                replaced[at] = f"({text})" if type == "auto" else f"({type})({text})"
        return code.on_one_line(run, replaced)

    def value_text(self, run: range, more: int = 0, is_compared: bool = False) -> str:
        """The first value or the limit, plus a number, as the counter would hold it."""
        code, type = self.code, self.counter_type
        if (number := integer(code, run)) is not None:
            is_safe = type == "int" or not (is_compared or "-" in code.words_of(self.body))
            return str(number + more) if is_safe else f"({type}){number + more}"
        variable = self.function.variable(run.start) if len(run) == 1 else None
        text = as_operand(self.function, run)
        text = f"({text} {'+' if more > 0 else '-'} {abs(more)})" if more else text
        return text if variable and self.function.plain_type(variable) == type else f"({type}){text}"

    @cached_property
    def guards(self) -> list[Guard]:
        code, found = self.code, [Guard(range(0), each) for each in self._more_tests]
        statements = code.statements(self.body)
        for statement in (each for each in statements if code.words_of(each)[:2] == ["if", "("]):
            condition, rest = code.inside(statement.start + 1), range(code.after(statement.start + 1), statement.stop)
            words = [word for word in code.words_of(rest) if word not in "{}"]
            if len(words) == 2 and words[0] in _EXITS and self._is_bound(condition, "||"):
                found.append(Guard(statement, condition, is_exit=True))
            elif statement is statements[-1] and code.statement_at(rest.start) == rest:
                if self._is_bound(condition, "&&"):
                    found.append(Guard(range(statement.start, rest.start), condition))
        return found

    def has_plain_head(self) -> bool:
        are_fixed = bool(self.limit) and self.is_fixed(self.limit) and self.is_fixed(self.first)
        are_fixed &= "auto" not in self.code.words_of(self.counter.type) or self.code.spelled(self.first).isdigit()
        are_bounds = all(self._is_bound(each, "&&") for each in self._more_tests)
        return are_fixed and are_bounds and not binds_loosely(self.code, self.limit)

    def _is_bound(self, condition: range, joiner: str) -> bool:
        code = self.code
        if any(
            code.words[at] in ("?", "&&", "||", ",") and code.words[at] != joiner for at in code.outermost(condition)
        ):
            return False
        moving = [part for part in code.split(condition, joiner) if not self.is_fixed(part)]
        return bool(moving) and all(map(self.compared, moving))

    def compared(self, part: range) -> tuple[range, range] | None:
        """The side that steps with the counter, and the one that is fixed."""
        splits = (self.code.split(part, word) for word in ("<", "<=", ">", ">="))
        sides = next((each for each in splits if len(each) == 2), None)
        if not sides or any(binds_loosely(self.code, side) for side in sides):
            return None
        return next(((a, b) for a, b in (sides, sides[::-1]) if self.steps_by_one(a) and self.is_fixed(b)), None)

    def is_certain(self, at: int) -> bool:
        """Whether every turn gets to a token, given that the guards pass."""
        return any(at in part for part in self._certain)

    @cached_property
    def _certain(self) -> list[range]:
        return list(self.certain_parts(self.body, {each.run.start: each.run.stop for each in self.guards}))


def loop_around(function: SourceFunction, line: int) -> SourceLoop | None:
    """The innermost loop whose text includes the line, if it is of that form and its limit is fixed."""
    code, tokens = function.code, function.code.on_line(line)
    keywords = (at for at in reversed(function.body) if at < tokens.stop and code.words[at] == "for")
    keyword = next((at for at in keywords if code.statement_at(at).stop > tokens.start), None)
    if keyword is None or len(parts := code.split(code.inside(keyword + 1), ";")) != 3:
        return None
    start, test, step = parts
    counter = function.variable(test.start)
    if not counter or counter.declarator or code.word(test.start + 1) not in ("<", "<="):
        return None
    name, first = counter.name, _first_value(function, counter, start)
    if not first or code.words_of(step) not in ([name, "++"], ["++", name], [name, "+=", "1"]):
        return None
    loop = SourceLoop(function, keyword, counter, first, test)
    before = code.word(loop.whole.start - 1)  # A macro, or a pragma under an `#if`, may need a loop to follow it.
    is_free = not before.isidentifier() or before == "else"
    is_free &= (directive_kind(before), directive_kind(code.word(loop.whole.start - 2))) != ("endif", "pragma")
    return loop if is_free and loop.body and loop.has_plain_head() else None


def _start_of_pragmas(code: Code, at: int) -> int:
    """Of those before a loop, whether they are directives, `_Pragma`, or macros such as `PRAGMA_UNROLL`."""
    while True:
        start = code.partner.get(at - 1, at) - 1 if code.word(at - 1) == ")" else at - 1
        word = code.word(start)
        if directive_kind(word) != "pragma" and not (word.isidentifier() and _PRAGMA.search(word)):
            return at
        at = start


def _first_value(function: SourceFunction, counter: Variable, start: range) -> range | None:
    """None if the loop's head sets more than its counter, or if anything may read the counter after the loop."""
    code = function.code
    if len(code.split(start, ",")) > 1:
        return None
    if counter.at in start:
        return counter.initializer
    if function.is_in_memory(counter) or is_used_by_a_macro(code, counter.name, function.body):
        return None
    uses = function.uses(counter, function.body)
    loops = [code.statement_at(at - 2) for at in uses if code.words[at - 2 : at + 2] == ["for", "(", counter.name, "="]]
    around = [each for each in loops if start.start in each]
    is_only_counter = all(any(at in each for each in loops) for at in uses) and len(around) == 1
    is_set_afresh = all(
        len(function.uses(counter, code.split(code.inside(each.start + 1), ";")[0])) == 1 for each in loops
    )
    return start[2:] if is_only_counter and is_set_afresh and around[0].start + 2 == start.start else None
