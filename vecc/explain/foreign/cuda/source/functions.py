"""A function's definition, and the variables that it declares."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, cached_property
from itertools import pairwise, takewhile

from msgspec.structs import replace

from vecc.explain.foreign.cuda.source.declarations import (
    ATTRIBUTES,
    QUALIFIERS,
    Variable,
    declared_at,
    parameters_in,
    past_type_arguments,
)
from vecc.explain.foreign.cuda.source.operators import ASSIGNMENTS, is_argument, is_prefix
from vecc.explain.foreign.cuda.source.tokens import Code, directive_kind

DEEPEST_DEFINITION = 6
_LAMBDA_STARTS = ("{", "->", "mutable", "noexcept", "__attribute__")
_NO_INDICES = (
    "float",
    "double",
    "bool",
    "char",
    "short",
    "int8_t",
    "uint8_t",
    "int16_t",
    "uint16_t",
    "uchar",
    "ushort",
)
"""Types that would round a sum, or wrap it early."""


class SourceFunction:
    def __init__(self, code: Code, parameters: int, body: int) -> None:
        """From the brackets that open its parameters and its body."""
        self.code, self._parameters, self.body = code, parameters, code.inside(body)
        self.whole = range(parameters, self.body.stop + 1)
        self.has_alias = cache(self._has_alias)

    @cached_property
    def _head(self) -> range:
        start = self._parameters
        while self.code.word(start - 1) not in (";", "{", "}", ""):
            start -= 1
        return range(start, self._parameters)

    @property
    def head(self) -> list[str]:
        """What comes before its parameters."""
        return self.code.words_of(self._head)

    @property
    def is_method(self) -> bool:
        """Whether it may be one: its name is qualified, or it is inside a class."""
        code, brace = self.code, self.code.parent[self._parameters]
        lead = takewhile(lambda word: word not in (";", "{", "}"), map(code.word, range(brace - 1, -1, -1)))
        return self.head[-2:-1] == ["::"] or not {"struct", "class", "union"}.isdisjoint(lead)

    @cached_property
    def is_device_only(self) -> bool:
        """Not `__host__` too, by whatever macro, nor a host function around a lambda, nor `constexpr`."""
        own = range(self._head.start, self._parameters + 1)
        words = {*self.head, *self.code.expanded(self.code.lines_of(own)).words}
        is_marked = not words.isdisjoint(("__global__", "__device__", "global", "device"))
        return is_marked and words.isdisjoint(("__host__", "host", "constexpr"))

    @cached_property
    def parameters(self) -> list[Variable]:
        return list(parameters_in(self.code, self._parameters, self.body))

    @cached_property
    def _variables(self) -> dict[str, list[Variable]]:
        code, by_name = self.code, defaultdict(list)
        found = list(self.parameters)
        for at in self.body:
            before, block = code.words[at - 1], code.parent[at]
            if before == "(" and code.word(at - 2) == "for":
                found += declared_at(code, at, range(at, code.statement_at(at - 2).stop))
            elif before == "]" and code.words[at] == "(" and code.word(code.after(at)) in _LAMBDA_STARTS:
                brace = next((x for x in code.outermost(range(at, self.body.stop)) if code.words[x] == "{"), at)
                found += (replace(x, is_parameter=False) for x in parameters_in(code, at, code.inside(brace)))
            elif code.word(block) == "{" and (before in (";", "{", "}") or directive_kind(before) is not None):
                found += declared_at(code, at, range(at, code.inside(block).stop))
        for each in found:
            by_name[each.name].append(each)
        return by_name

    def variable(self, at: int) -> Variable | None:
        """What a name means there. None for a member, and for what is declared outside the function."""
        if self.code.word(at - 1) in (".", "->", "::"):
            return None
        visible = (each for each in self._variables.get(self.code.word(at), ()) if each.at <= at and at in each.scope)
        return max(visible, key=lambda each: each.at, default=None)

    def is_declared_once(self, variable: Variable) -> bool:
        """Not so where each branch of an `#if` declares it, so that its type and its value are not sure."""
        return sum(each.scope.stop == variable.scope.stop for each in self._variables[variable.name]) == 1

    def blocks_on(self, line: int) -> list[int]:
        """The braces of the blocks that the line's subscripts are directly in."""
        code = self.code
        subscripts = (at for at in code.on_line(line) if at in self.body and code.words[at] == "[")
        blocks = ((at for at in code.enclosing(each) if code.is_block(at)) for each in subscripts)
        return list(dict.fromkeys(next(each, self.body.start - 1) for each in blocks))

    def uses(self, variable: Variable, run: range) -> list[int]:
        named = self.code.occurrences(variable.name, run)
        return [at for at in named if at != variable.at and self.variable(at) is variable]

    def says(self, variable: Variable, *words: str) -> bool:
        return not set(words).isdisjoint(self.code.words_of(variable.type) + self.code.words_of(variable.declarator))

    def is_pointer(self, variable: Variable) -> bool:
        return self.says(variable, "*") or (variable.is_parameter and variable.dimensions > 0)

    def is_reference(self, variable: Variable) -> bool:
        return self.says(variable, "&", "&&")

    def is_in_memory(self, variable: Variable) -> bool:
        """Whether a store through a pointer may change it."""
        is_static = self.says(variable, "static", "extern") and not self.own_consts(variable)
        return is_static or self.is_reference(variable) or self.says(variable, "__shared__", "volatile")

    def depends_on_type_argument(self, run: range, depth: int = DEEPEST_DEFINITION) -> bool:
        """Whether another instance of the template may have an index that wraps, or an `operator[]` that skips."""
        types = [name for kind, name in pairwise(self.head) if kind in ("class", "typename")]
        for variable in filter(None, map(self.variable, run if types else ())):
            if self.is_pointer(variable) or variable.dimensions:
                continue
            if not depth or self.says(variable, *types):
                return True
            if self.depends_on_type_argument(variable.initializer or range(0), depth - 1):
                return True
        return False

    def is_restricted(self, variable: Variable) -> bool:
        """Projects often have a macro of their own for the keyword."""
        return any("restrict" in word.lower() for word in self.code.words_of(variable.declarator))

    def own_consts(self, variable: Variable) -> list[int]:
        """The tokens that make the variable itself constant, and not what it points to."""
        tokens = [*self.code.outermost(variable.type), *variable.declarator]
        last_star = max((at for at in variable.declarator if self.code.words[at] == "*"), default=-1)
        return [at for at in tokens if at > last_star and self.code.words[at] in ("const", "constexpr")]

    def plain_type(self, variable: Variable) -> str:
        """Of its value or of its elements, with no `const`, storage class or attribute."""
        code, kept, at = self.code, [], variable.type.start
        while at < variable.type.stop:
            word = code.words[at]
            stop = code.after(at + 1) if word in ATTRIBUTES else past_type_arguments(code, at + 1) or at + 1
            if word not in QUALIFIERS and word not in ATTRIBUTES:
                kept.append(code.on_one_line(range(at, stop)))
            at = stop
        return " ".join(kept).replace(" :: ", "::")

    def may_change(self, variable: Variable, run: range) -> bool:
        """Whether the run may assign to it or to a member, by its name, through another, or in a call."""
        if self.own_consts(variable):
            return False
        code = self.code
        for at in self.uses(variable, run):
            stop = at + 1
            while code.word(stop) == ".":
                stop += 2
            before, after = code.word(at - 1), code.word(stop)
            if after in ASSIGNMENTS or before in ("++", "--") or is_argument(code, range(at, stop)):
                return True
        return self.has_alias(variable)

    def _has_alias(self, variable: Variable) -> bool:
        """Whether the function takes its address or binds a reference to it, so that any line may change it."""
        code = self.code
        references = (x for own in self._variables.values() for x in own if self.is_reference(x))
        bound = [range(each.at, code.statement_at(each.at).stop) for each in references if not each.is_parameter]
        for at in self.uses(variable, self.body):
            has_address = code.word(at - 1) == "&" and is_prefix(code, at - 1)
            is_bound = any(at in each for each in bound) and code.word(code.parent[at]) != "["
            if (has_address or is_bound) and code.word(at + 1) not in ("[", "->"):
                return True
        return False

    def is_repointed(self, variable: Variable, run: range) -> bool:
        """Whether the run changes a pointer. To assign to what it points to, or to a member, is not that."""
        code = self.code
        for at in self.uses(variable, run):
            is_stepped = code.word(at - 1) in ("++", "--") and code.word(at + 1) not in ("[", "->", ".")
            if is_stepped or code.word(at + 1) in ASSIGNMENTS:
                return True
        if self.is_pointer(variable):
            return not self.own_consts(variable) and self.has_alias(variable)
        return not variable.dimensions and self.may_change(variable, run)

    def definition(self, variable: Variable, run: range) -> range | None:
        """The expression that an integer stands for, if the run never changes it."""
        if variable.declarator or variable.dimensions or self.says(variable, "static", *_NO_INDICES):
            return None
        is_own = variable.initializer and self.uses(variable, variable.initializer)
        return (
            None
            if is_own or not self.is_declared_once(variable) or self.may_change(variable, run)
            else variable.initializer
        )

    @cached_property
    def indent(self) -> str:
        """One level of its indentation."""
        code, outer = self.code, self.code.margin(self.body.stop)
        margins = (code.margin(at) for at in self.body if code.starts_its_line(at) and code.words[at][0] != "#")
        inner = next(margins, outer)
        return inner[len(outer) :] if inner.startswith(outer) and inner != outer else "    "


def function_around(code: Code, line: int) -> SourceFunction | None:
    """The outermost, so not a lambda in it."""
    tokens = code.on_line(line)
    for at in (*tokens[-1:], *tokens[-2:-1]):  # The last may be the function's own closing brace.
        for brace in reversed(list(code.enclosing(at))):
            if code.words[brace] == "{" and brace in code.partner and (opening := _parameters_before(code, brace)):
                return SourceFunction(code, opening, brace)
    return None


def function_named_on(code: Code, line: int) -> SourceFunction | None:
    """The one whose definition starts on the line."""
    at = code.on_line(line).start
    while code.word(at) not in ("{", ""):
        at = code.after(at)
    opening = _parameters_before(code, at) if at in code.partner else None
    is_own = opening and ";" not in code.words[code.on_line(line).start : opening]
    return SourceFunction(code, opening, at) if opening and is_own else None


def _parameters_before(code: Code, brace: int) -> int | None:
    at = brace - 1
    while code.word(at) in ("const", "noexcept") or code.word(code.partner.get(at, 0) - 1) in ATTRIBUTES:
        at = code.partner.get(at, at + 1) - 2
    return code.partner.get(at) if code.word(at) == ")" else None
