"""Whether declarations show that two references never name the same bytes."""

from __future__ import annotations

from collections.abc import Container

from vecc.explain.foreign.cuda.source.declarations import Variable
from vecc.explain.foreign.cuda.source.functions import DEEPEST_DEFINITION, SourceFunction
from vecc.explain.foreign.cuda.source.operators import is_argument, is_call
from vecc.explain.foreign.cuda.source.references import Reference, takes_a_load


def never_overlap(function: SourceFunction, one: Reference, other: Reference, tables: Container[str]) -> bool:
    """For two that the compiled code gives no reason to doubt. No store reaches the `tables`."""
    code = function.code
    if code.words[one.run.start] == code.words[other.run.start]:
        return False
    if any(_is_apart_from_all(function, each, tables) for each in (one, other)):
        return True
    is_loaded = takes_a_load(code, one) or takes_a_load(code, other)
    return not is_loaded and _are_apart(function, one.variable, other.variable)


def _is_apart_from_all(function: SourceFunction, reference: Reference, tables: Container[str]) -> bool:
    """A table, or an array in a structure of the thread's own, to which nothing gives a pointer."""
    code, variable = function.code, reference.variable
    if not variable:
        return code.words[reference.run.start] in tables
    if variable.is_parameter or variable.declarator or function.is_in_memory(variable):
        return False
    if code.word(variable.at + 1) not in (";", ",") or function.has_alias(variable):
        return False
    is_member = code.word(reference.run.start + 1) == "."
    array = code.words[reference.run.start : min(reference.subscripts, default=reference.run.stop)]
    uses = function.uses(variable, function.body)
    return is_member and not any(code.words[at : at + len(array) + 1] == [*array, "="] for at in uses)


def _are_apart(function: SourceFunction, one: Variable | None, other: Variable | None) -> bool:
    if any(_may_be_swapped(function, each) for each in (*_origins(function, one), *_origins(function, other))):
        return False
    one, other = root_of(function, one), root_of(function, other)
    if not one or not other or one is other:
        return False
    if function.is_restricted(one) or function.is_restricted(other):
        return True
    arrays = [each for each in (one, other) if not each.is_parameter]
    if len(arrays) == 2:  # Every dynamic shared array starts at the same address.
        return not all(function.says(each, "extern") for each in arrays)
    return bool(arrays) and ("__global__" in function.head or not function.says(arrays[0], "extern"))


def _may_be_swapped(function: SourceFunction, variable: Variable) -> bool:
    if not function.is_pointer(variable) or function.own_consts(variable):
        return False
    uses = function.uses(variable, function.body)
    return function.has_alias(variable) or any(is_argument(function.code, range(at, at + 1)) for at in uses)


def root_of(function: SourceFunction, variable: Variable | None) -> Variable | None:
    """The parameter or the array that a pointer points into, if its definitions say so plainly."""
    return next((each for each in _origins(function, variable) if each.is_parameter or each.dimensions), None)


def _origins(function: SourceFunction, variable: Variable | None) -> list[Variable]:
    """A pointer, the one that it was made from, and so on."""
    code, found = function.code, list[Variable]()
    while variable and len(found) <= DEEPEST_DEFINITION and function.is_declared_once(variable):
        if any(code.word(at + 1) == "=" for at in function.uses(variable, function.body)):
            break
        found.append(variable)
        variable = None if variable.dimensions else _made_from(function, variable)
    return found


def _made_from(function: SourceFunction, variable: Variable) -> Variable | None:
    """The one pointer that its definition adds to. Not one that it loads from, as `rows[k]`, or hands to a call."""
    code, definition = function.code, variable.initializer or range(0)
    named = ((at, function.variable(at)) for at in definition if code.word(code.parent[at]) != "[")
    pointers = [(at, each) for at, each in named if each and (function.is_pointer(each) or each.dimensions)]
    if len(pointers) != 1 or "?" in code.words_of(definition):
        return None
    (at, pointer), levels = pointers[0], 0
    if any(is_call(code, each) and code.word(each - 2) != "*" for each in code.enclosing(at) if each in definition):
        return None
    stop = at + 1
    while code.word(stop) == "[":
        stop, levels = code.after(stop), levels + 1
    loads = levels + (code.word(at - 1) == "*") - (code.word(at - 1) == "&") - function.is_reference(variable)
    return pointer if loads < max(1, pointer.dimensions) and code.word(stop) not in ("->", ".") else None
