"""Reads the declarations of variables and parameters."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from vecc.explain.foreign.cuda.source.tokens import Code

_NO_DECLARATION = frozenset(("return", "else", "goto", "case", "do", "delete", "using", "typedef", "asm", "if"))
ATTRIBUTES = frozenset(("__align__", "alignas", "__attribute__", "__launch_bounds__", "__maxnreg__", "noexcept"))
QUALIFIERS = frozenset(("const", "constexpr", "static", "extern", "register", "__shared__", "__grid_constant__"))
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


def declared_at(code: Code, start: int, scope: range, is_parameter: bool = False) -> Iterator[Variable]:
    """The variables of the declaration that starts there, if one does."""
    at = _past_names(code, start)
    if at == start or code.words[start] in _NO_DECLARATION:
        return
    type = range(start, at - (code.word(at) not in _DECLARATORS))
    at = type.stop
    while set(code.words_of(type)) - QUALIFIERS and code.word(type.stop - 1) != "::":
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
        yield Variable(code.words[name], name, type, range(first, name), dimensions, initializer, scope, is_parameter)
        if is_parameter or code.word(at) != ",":
            return
        at += 1


def parameters_in(code: Code, opening: int, scope: range) -> Iterator[Variable]:
    """Those that have a name."""
    at, stop = opening + 1, code.inside(opening).stop
    while at < stop:
        yield from declared_at(code, at, scope, is_parameter=True)
        while at < stop and code.words[at] != ",":
            at = past_type_arguments(code, at) or code.after(at)
        at += 1


def _past_names(code: Code, at: int) -> int:
    """Past the words of a type, and past the declared name too if no `*` or `&` comes first."""
    while (word := code.word(at)).isidentifier() or word == "::":
        if word in ATTRIBUTES or word == "decltype":
            at = code.after(at + 1)
        else:
            at = past_type_arguments(code, at + 1) or at + 1
    return at


def _goes_on(code: Code, at: int) -> bool:
    return code.word(at).isidentifier() or code.word(at) in _DECLARATORS


def past_type_arguments(code: Code, at: int) -> int | None:
    """None unless a `<` is here, and is closed as a template's would be."""
    depth = 0
    while code.word(at) not in (";", ")", "]", "{", "}", "&&", "||", "?", "") and (depth or code.word(at) == "<"):
        depth += {"<": 1, ">": -1, ">>": -2}.get(code.words[at], 0)
        at = code.after(at)
        if depth <= 0:
            return at
    return None
