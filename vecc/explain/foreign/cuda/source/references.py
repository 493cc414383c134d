"""The places in memory that a run of statements names."""

from __future__ import annotations

from msgspec import Struct

from vecc.explain.foreign.cuda.source.functions import ASSIGNMENTS, Function, Variable, is_prefix
from vecc.explain.foreign.cuda.source.tokens import Code

_DEEPEST_DEFINITION = 8


class Reference(Struct, frozen=True, eq=False):
    """Such as `rows[y].data[x].re`."""

    run: range
    variable: Variable | None
    """What its first name means."""
    subscripts: tuple[int, ...]
    """The brackets that open them."""
    is_read: bool
    is_written: bool


class Hidden(Exception):
    """The text may reach memory in a way that it does not spell out."""


def references_in(function: Function, run: range) -> list[Reference]:
    """A thread's own variables and arrays are left out. Raises `Hidden` at `*p`, `&x`, `f(p)` or a method."""
    code, found = function.code, []
    for at in run:
        word = code.words[at]
        if word in ("*", "&") and is_prefix(code, at):
            raise Hidden
        if word.isidentifier() and code.word(at - 1) not in (".", "->", "::"):
            found += [each] if (each := _reference_at(function, at)) else []
        elif word in ("[", "->") and not (code.word(at - 1).isidentifier() or code.word(at - 1) == "]"):
            raise Hidden
    return found


def _reference_at(function: Function, at: int) -> Reference | None:
    code, variable = function.code, function.variable(at)
    stop, subscripts = _postfixes(code, at)
    before, after = code.word(at - 1), code.word(stop)
    if after == "(" and (variable or code.word(stop - 2) in (".", "->")):
        raise Hidden
    if variable and variable.at == at:
        if variable.declarator:
            raise Hidden
        return None
    is_written = after in ASSIGNMENTS or before in ("++", "--")
    is_indirect = bool(subscripts) or "->" in code.words[at:stop]
    if variable and not is_indirect and (function.is_pointer(variable) or variable.dimensions):
        is_tested = after in ("?", "&&", "==", "!=") or code.words[at - 2 : at] == ["if", "("]
        if not is_tested:
            raise Hidden
        return None
    if variable and not function.says(variable, "&", "__shared__") and not function.is_pointer(variable):
        if not is_indirect or (variable.dimensions and len(subscripts) == variable.dimensions):
            return None
    if not variable and not is_indirect and not is_written:
        return None
    return Reference(range(at, stop), variable, subscripts, after != "=", is_written)


def _postfixes(code: Code, name: int) -> tuple[int, tuple[int, ...]]:
    at, subscripts = name + 1, []
    while code.word(at) in ("[", ".", "->", "::"):
        subscripts += [at] * (code.words[at] == "[")
        at = code.after(at) if code.words[at] == "[" else at + 2
    return at, tuple(subscripts)


def root_of(function: Function, variable: Variable | None) -> Variable | None:
    """The parameter or the array that a pointer points into, if its definitions say so plainly."""
    code = function.code
    for _ in range(_DEEPEST_DEFINITION):
        if not variable or not function.is_declared_once(variable):
            return None
        if any(code.word(at + 1) == "=" for at in function.uses(variable, function.body)):
            return None
        if variable.is_parameter or variable.dimensions:
            return variable
        definition = variable.initializer or range(0)
        named = (each for at in definition if (each := function.variable(at)) and code.word(code.parent[at]) != "[")
        pointers = [each for each in named if function.is_pointer(each) or each.dimensions]
        variable = pointers[0] if len(pointers) == 1 and "?" not in code.words_of(definition) else None
    return None


def through_subscript(code: Code, reference: Reference) -> range:
    """Without the members that follow its last subscript."""
    return range(reference.run.start, code.after(reference.subscripts[-1]))


def array_of(code: Code, reference: Reference) -> str:
    """The text before its last subscript."""
    return code.on_one_line(range(reference.run.start, max(reference.subscripts, default=reference.run.stop)))


def takes_a_load(code: Code, reference: Reference) -> bool:
    """Whether its address may, so that it is safe to work out only where the code would have got that far."""
    steps = [code.words[at] for at in code.outermost(reference.run) if code.words[at] in ("[", "->")]
    return len(steps) > max(1, reference.variable.dimensions if reference.variable else 0)


def never_overlap(function: Function, one: Reference, other: Reference) -> bool:
    """For two that the compiled code gives no reason to doubt. Their declarations must agree, if they say anything.

    Those of a table at file scope, or of an object with `operator[]`, do not.
    """
    variables = one.variable, other.variable
    says_nothing = (
        not x or not (x.declarator or x.dimensions or function.says(x, "auto", "__shared__")) for x in variables
    )
    is_one_name = function.code.words[one.run.start] == function.code.words[other.run.start]
    return (any(says_nothing) and not is_one_name) or _are_apart(function, *variables)


def _are_apart(function: Function, one: Variable | None, other: Variable | None) -> bool:
    one, other = root_of(function, one), root_of(function, other)
    if not one or not other or one is other:
        return False
    if function.is_restricted(one) or function.is_restricted(other):
        return True
    arrays = [each for each in (one, other) if not each.is_parameter]
    if len(arrays) == 2:  # Every dynamic shared array starts at the same address.
        return not all(function.says(each, "extern") for each in arrays)
    return bool(arrays) and ("__global__" in function.head or not function.says(arrays[0], "extern"))


def element_type(function: Function, reference: Reference, subscript: int) -> str | None:
    """Of what that subscript gives, where a declaration spells it."""
    variable, code = reference.variable, function.code
    if not variable or not {".", "->"}.isdisjoint(
        code.words[at] for at in code.outermost(reference.run) if at < subscript
    ):
        return None
    if not function.is_declared_once(variable):
        return None
    levels = variable.dimensions + code.words_of(variable.declarator).count("*")
    type = function.plain_type(variable)
    return type if levels == reference.subscripts.index(subscript) + 1 and type != "auto" else None
