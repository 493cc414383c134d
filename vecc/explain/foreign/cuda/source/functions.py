"""A function's definition, and the variables that it declares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from vecc.explain.foreign.cuda.source.tokens import Code, directive_kind

ASSIGNMENTS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"))
_NO_DECLARATION = frozenset(("return", "else", "goto", "case", "do", "delete", "using", "typedef", "asm", "if"))
_ATTRIBUTES = frozenset(("__align__", "alignas", "__attribute__", "__launch_bounds__", "__maxnreg__", "noexcept"))
_QUALIFIERS = frozenset(("const", "constexpr", "static", "extern", "register", "__shared__", "__grid_constant__"))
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
_DECLARATORS = ("*", "&", "&&")


class Variable(Struct, frozen=True):
    name: str
    at: int
    type: range
    """The tokens before the first name of its declaration, less any `*` and `&`."""
    declarator: range
    """Those between the type, or a comma, and its name."""
    dimensions: int
    initializer: range | None
    scope: range
    is_parameter: bool = False


class Function:
    def __init__(self, code: Code, parameters: int, body: int) -> None:
        """From the brackets that open its parameters and its body."""
        self.code, self._parameters, self.body = code, parameters, code.inside(body)
        self.whole = range(parameters, self.body.stop + 1)

    @cached_property
    def head(self) -> list[str]:
        """What comes before its parameters."""
        start = self._parameters
        while self.code.word(start - 1) not in (";", "{", "}", ""):
            start -= 1
        return self.code.words[start : self._parameters]

    @cached_property
    def parameters(self) -> list[Variable]:
        """Those that have a name."""
        code, inside = self.code, self.code.inside(self._parameters)
        found, at = list[Variable](), inside.start
        while at < inside.stop:
            found += self._declared(at, self.body, is_parameter=True)
            while at < inside.stop and code.words[at] != ",":
                at = _past_type_arguments(code, at) or code.after(at)
            at += 1
        return found

    @cached_property
    def _variables(self) -> dict[str, list[Variable]]:
        code, by_name = self.code, defaultdict(list)
        found = list(self.parameters)
        for at in self.body:
            before, block = code.words[at - 1], code.parent[at]
            if before == "(" and code.word(at - 2) == "for":
                found += self._declared(at, range(at, code.statement_at(at - 2).stop))
            elif code.word(block) == "{" and (before in (";", "{", "}") or directive_kind(before) is not None):
                found += self._declared(at, range(at, code.inside(block).stop))
        for each in found:
            by_name[each.name].append(each)
        return by_name

    def _declared(self, start: int, scope: range, is_parameter: bool = False) -> Iterator[Variable]:
        code, at = self.code, _past_names(self.code, start)
        if at == start or code.words[start] in _NO_DECLARATION:
            return
        type = range(start, at - (code.word(at) not in _DECLARATORS))
        at = type.stop
        while set(code.words_of(type)) - _QUALIFIERS and code.word(type.stop - 1) != "::":
            first = at
            while code.word(at) in _DECLARATORS or (code.word(at).isidentifier() and _goes_on(code, at + 1)):
                at += 1
            if not code.word(at).isidentifier():
                return
            name, dimensions, at = at, 0, at + 1
            while code.word(at) == "[":
                dimensions, at = dimensions + 1, code.after(at)
            value = at + 1 if code.word(at) == "=" else None
            while code.word(at) not in (",", ";", ")", "}", ""):
                at = code.after(at)
            initializer = range(value, at) if value and not is_parameter else None
            yield Variable(
                code.words[name], name, type, range(first, name), dimensions, initializer, scope, is_parameter
            )
            if is_parameter or code.word(at) != ",":
                return
            at += 1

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
            stop = code.after(at + 1) if word in _ATTRIBUTES else _past_type_arguments(code, at + 1) or at + 1
            if word not in _QUALIFIERS and word not in _ATTRIBUTES:
                kept.append(code.on_one_line(range(at, stop)))
            at = stop
        return " ".join(kept).replace(" :: ", "::")

    def may_change(self, variable: Variable, run: range) -> bool:
        """Whether the run assigns to it or to a member, takes its address, or may pass it by reference."""
        if self.own_consts(variable):
            return False
        code = self.code
        for at in self.uses(variable, run):
            stop = at + 1
            while code.word(stop) == ".":
                stop += 2
            before, after = code.word(at - 1), code.word(stop)
            is_argument = before in ("(", ",") and after in (")", ",") and is_call(code, code.parent[at])
            has_address = before == "&" and is_prefix(code, at - 1) and after not in ("[", "->")
            if after in ASSIGNMENTS or before in ("++", "--") or has_address or is_argument:
                return True
        return False

    def is_repointed(self, variable: Variable, run: range) -> bool:
        """Whether the run changes a pointer. To assign to what it points to, or to a member, is not that."""
        code = self.code
        for at in self.uses(variable, run):
            is_stepped = code.word(at - 1) in ("++", "--") and code.word(at + 1) not in ("[", "->", ".")
            if is_stepped or code.word(at + 1) in ASSIGNMENTS:
                return True
        return not self.is_pointer(variable) and not variable.dimensions and self.may_change(variable, run)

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


def function_around(code: Code, line: int) -> Function | None:
    """The outermost, so not a lambda in it."""
    tokens = code.on_line(line)
    for at in (*tokens[-1:], *tokens[-2:-1]):  # The last may be the function's own closing brace.
        for brace in reversed(list(code.enclosing(at))):
            if code.words[brace] == "{" and brace in code.partner and (opening := _parameters_before(code, brace)):
                return Function(code, opening, brace)
    return None


def function_named_on(code: Code, line: int) -> Function | None:
    """The one whose definition starts on the line."""
    at = code.on_line(line).start
    while code.word(at) not in ("{", ""):
        at = code.after(at)
    opening = _parameters_before(code, at) if at in code.partner else None
    is_own = opening and ";" not in code.words[code.on_line(line).start : opening]
    return Function(code, opening, at) if opening and is_own else None


def _parameters_before(code: Code, brace: int) -> int | None:
    at = brace - 1
    while code.word(at) in ("const", "noexcept") or code.word(code.partner.get(at, 0) - 1) in _ATTRIBUTES:
        at = code.partner.get(at, at + 1) - 2
    return code.partner.get(at) if code.word(at) == ")" else None


def _past_names(code: Code, at: int) -> int:
    """Past the words of a type, and past the declared name too if no `*` or `&` comes first."""
    while (word := code.word(at)).isidentifier() or word == "::":
        if word in _ATTRIBUTES or word == "decltype":
            at = code.after(at + 1)
        else:
            at = _past_type_arguments(code, at + 1) or at + 1
    return at


def _goes_on(code: Code, at: int) -> bool:
    return code.word(at).isidentifier() or code.word(at) in _DECLARATORS


def _past_type_arguments(code: Code, at: int) -> int | None:
    """None unless a `<` is here, and is closed as a template's would be."""
    depth = 0
    while code.word(at) not in (";", ")", "]", "{", "}", "&&", "||", "?", "") and (depth or code.word(at) == "<"):
        depth += {"<": 1, ">": -1, ">>": -2}.get(code.words[at], 0)
        at = code.after(at)
        if depth <= 0:
            return at
    return None


def is_call(code: Code, opening: int) -> bool:
    before = code.word(opening - 1)
    is_name = before.isidentifier() and before not in ("if", "for", "while", "return", "sizeof", "min", "max")
    return code.word(opening) == "(" and (is_name or before in (">", ">>"))


def is_prefix(code: Code, at: int) -> bool:
    """Whether an operator such as `*` or `-` has nothing on its left. After a cast to a pointer it has not."""
    before = code.word(at - 1)
    if before == ")":
        return code.word(at - 2) == "*" or code.word(code.partner.get(at - 1, 0) - 1) in ("if", "for", "while")
    return before in ("else", "return") or not (before[-1:].isalnum() or before[-1:] in ("_", "]", ".", "'"))
