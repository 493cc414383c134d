"""The places in memory that a run of statements names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct

from vecc.explain.foreign.cuda.source.declarations import Variable
from vecc.explain.foreign.cuda.source.functions import SourceFunction
from vecc.explain.foreign.cuda.source.operators import ASSIGNMENTS, assigns_to_brackets, is_prefix
from vecc.explain.foreign.cuda.source.tokens import Code

_UNEVALUATED = ("sizeof", "decltype", "alignof", "noexcept")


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


def references_in(function: SourceFunction, run: range) -> list[Reference]:
    """A thread's own variables and arrays are left out. Raises `Hidden` at `*p`, `&x`, `f(p)` or a method."""
    code, found = function.code, []
    for at in run:
        word = code.words[at]
        if word in ("*", "&") and is_prefix(code, at):
            raise Hidden
        if assigns_to_brackets(code, at) or (word in _UNEVALUATED and "[" in code.words[at : code.after(at + 1)]):
            raise Hidden
        if word.isidentifier() and code.word(at - 1) not in (".", "->", "::"):
            found += [each] if (each := _reference_at(function, at)) else []
        elif word in ("[", "->") and not (code.word(at - 1).isidentifier() or code.word(at - 1) == "]"):
            raise Hidden
    return found


def _reference_at(function: SourceFunction, at: int) -> Reference | None:
    code, variable = function.code, function.variable(at)
    stop, subscripts = _postfixes(code, at)
    before, after = code.word(at - 1), code.word(stop)
    if _calls_variable_or_member(code, variable, stop):
        raise Hidden
    if variable and variable.at == at:
        if variable.declarator:
            raise Hidden
        return None
    is_written = after in ASSIGNMENTS or before in ("++", "--")
    is_indirect = bool(subscripts) or "->" in code.words[at:stop]
    if variable and not is_indirect and (function.is_pointer(variable) or variable.dimensions):
        if not _is_tested(code, at, stop):
            raise Hidden
        return None
    reference = Reference(range(at, stop), variable, subscripts, after != "=", is_written)
    if not variable:
        return reference if is_indirect or is_written else None
    return None if _stays_in_own_variable(function, variable, reference) else reference


def _calls_variable_or_member(code: Code, variable: Variable | None, stop: int) -> bool:
    return code.word(stop) == "(" and bool(variable or code.word(stop - 2) in (".", "->"))


def _is_tested(code: Code, at: int, stop: int) -> bool:
    return code.word(stop) in ("?", "&&", "==", "!=") or code.words[at - 2 : at] == ["if", "("]


def _stays_in_own_variable(function: SourceFunction, variable: Variable, reference: Reference) -> bool:
    is_own = not function.is_in_memory(variable) and not function.is_pointer(variable)
    return is_own and len(_steps(function.code, reference)) <= variable.dimensions


def _steps(code: Code, reference: Reference) -> list[int]:
    """Its subscripts and arrows."""
    return [at for at in code.outermost(reference.run) if code.words[at] in ("[", "->")]


def is_rerouted(code: Code, reference: Reference, every: Iterable[Reference]) -> bool:
    """Whether another may set a pointer on the way to it, as `p->row += 4` does for `p->row[j]`."""
    own = (each for each in every if each.is_written and code.words[each.run.start] == code.words[reference.run.start])
    return any(len(_steps(code, each)) < len(_steps(code, reference)) for each in own)


def _postfixes(code: Code, name: int) -> tuple[int, tuple[int, ...]]:
    at, subscripts = name + 1, []
    while code.word(at) in ("[", ".", "->", "::"):
        subscripts += [at] * (code.words[at] == "[")
        at = code.after(at) if code.words[at] == "[" else at + 2
    return at, tuple(subscripts)


def through_subscript(code: Code, reference: Reference) -> range:
    """Without the members that follow its last subscript."""
    return range(reference.run.start, code.after(reference.subscripts[-1]))


def array_of(code: Code, reference: Reference) -> str:
    """The text before its last subscript."""
    return code.on_one_line(range(reference.run.start, max(reference.subscripts, default=reference.run.stop)))


def takes_a_load(code: Code, reference: Reference) -> bool:
    """Whether its address may, so that it is safe to work out only where the code would have got that far."""
    return len(_steps(code, reference)) > max(1, reference.variable.dimensions if reference.variable else 0)


def is_read_back(code: Code, references: Sequence[Reference]) -> bool:
    """Whether an element is stored and read again, and another store starts in between."""
    stores = [each for each in references if each.is_written]
    for store in stores:
        end = code.split(code.statement_at(store.run.start), ",")[0].stop
        later = (each for each in references if each.is_read and each.run.start >= end)
        loads = [each.run.start for each in later if code.words_of(each.run) == code.words_of(store.run)]
        if loads and any(end <= each.run.start <= loads[-1] for each in stores):
            return True
    return False


def is_plain_array(function: SourceFunction, reference: Reference) -> bool:
    """Whether a declaration shows that its last subscript is no `operator[]`."""
    variable, code = reference.variable, function.code
    before = (code.words[at] for at in code.outermost(reference.run) if at < reference.subscripts[-1])
    if not variable or not {".", "->"}.isdisjoint(before):
        return False
    return variable.dimensions + code.words_of(variable.declarator).count("*") == len(reference.subscripts)


def element_type(function: SourceFunction, reference: Reference) -> str | None:
    """Of what its last subscript gives, where a declaration spells it."""
    variable = reference.variable
    if not variable or not is_plain_array(function, reference) or not function.is_declared_once(variable):
        return None
    spelled = function.plain_type(variable)
    return None if spelled == "auto" else spelled
