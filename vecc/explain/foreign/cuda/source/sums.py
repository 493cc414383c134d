"""An index as a sum of terms, which is enough to see that two subscripts are neighbours."""

from __future__ import annotations

import re
from typing import NamedTuple

from vecc.explain.foreign.cuda.source.functions import SourceFunction
from vecc.explain.foreign.cuda.source.operators import is_prefix
from vecc.explain.foreign.cuda.source.tokens import Code

_LOOSER_THAN_PLUS = frozenset(("<<", ">>", "<", ">", "<=", ">=", "==", "!=", "&", "^", "|", "&&", "||", "?", ",", "="))
_SIGNED = frozenset(("int", "long", "long long", "int32_t", "int64_t", "ptrdiff_t"))
_INTEGER = re.compile(r"(0|[1-9]\d{0,8})[uUlL]*")


class Term(NamedTuple):
    sign: int
    run: range


def terms_of(code: Code, run: range, sign: int = 1) -> list[Term]:
    """A term that is a sum in brackets is opened. What is no sum is one term."""
    outermost = list(code.outermost(run))
    if len(outermost) == 1 and code.words[run.start] == "(":
        return terms_of(code, code.inside(run.start), sign)
    cuts = [at for at in outermost[1:] if code.words[at] in ("+", "-") and not is_prefix(code, at)]
    if not cuts or binds_loosely(code, run):
        return [Term(sign, run)]
    signs = [sign, *(sign if code.words[at] == "+" else -sign for at in cuts)]
    parts = map(range, [run.start, *(at + 1 for at in cuts)], [*cuts, run.stop])
    return [term for part, own in zip(parts, signs, strict=True) for term in terms_of(code, part, own)]


def binds_loosely(code: Code, run: range) -> bool:
    """Whether it needs brackets to be a term."""
    return any(code.words[at] in _LOOSER_THAN_PLUS for at in code.outermost(run))


def integer(code: Code, run: range) -> int | None:
    """The value of a plain decimal number."""
    return int(found[1]) if len(run) == 1 and (found := _INTEGER.fullmatch(code.words[run.start])) else None


def split_constant(code: Code, terms: list[Term]) -> tuple[tuple[tuple[int, str], ...], int]:
    """The terms that are not numbers, in an order of their own, and the sum of those that are."""
    values = [integer(code, term.run) for term in terms]
    others = (term for term, value in zip(terms, values, strict=True) if value is None)
    constant = sum(term.sign * (value or 0) for term, value in zip(terms, values, strict=True))
    return tuple(sorted((term.sign, " ".join(code.words_of(term.run))) for term in others)), constant


def as_operand(function: SourceFunction, run: range) -> str:
    """Its text, in brackets unless it is one value already. A name from elsewhere may be a macro for a sum."""
    code, text = function.code, function.code.on_one_line(run)
    is_known = function.variable(run.start) or code.word(run.start) in function.head or not text[0].isidentifier()
    words = (code.words[at] for at in code.outermost(run))
    return text if is_known and all(word[0].isalnum() or word[0] in "_(.:" for word in words) else f"({text})"


def is_signed(function: SourceFunction, run: range) -> bool:
    """Whether it plainly has a signed type, in which no sum wraps."""
    code = function.code
    for at in run:
        word, variable = code.words[at], function.variable(at)
        type = function.plain_type(variable) if variable and not variable.declarator else word
        if (word[0].isalnum() or word[0] == "_") and not word.isdigit() and type not in _SIGNED:
            return False
    return True
