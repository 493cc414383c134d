"""Statements that may synchronize or leave, in this build or under other macros and template arguments."""

from __future__ import annotations

import re

from vecc.explain.foreign.cuda.source.functions import SourceFunction
from vecc.explain.foreign.cuda.source.operators import ASSIGNMENTS
from vecc.explain.foreign.cuda.source.tokens import Code

_COOPERATES = re.compile(r"sync|shfl|shuffle|atomic|fence|barrier|ballot|vote|warp_?(?:all|reduce|sum|scan)", re.I)


def may_have_other_effects(function: SourceFunction, run: range) -> bool:
    """Whether it calls something that threads do together, or something only for an effect that is not plain."""
    code = function.code
    if any(code.word(at + 1) in ("(", "<") and _COOPERATES.search(code.words[at]) for at in run):
        return True
    ends = (at for at in run if code.words[at] == ";" and code.word(code.parent[at]) == "{")
    return not all(_has_plain_purpose(function, _simple_statement(code, end)) for end in ends)


def _simple_statement(code: Code, end: int) -> range:
    """What comes before a semicolon, without any `if` or `for` that leads to it."""
    start = end
    while code.word(start - 1) not in (";", "{", "else", "") and code.word(start - 1)[0] != "#":
        opening = min(start - 1, code.partner.get(start - 1, start))
        is_head = code.words[opening] == "(" and code.word(opening - 1) in ("if", "for", "constexpr")
        if is_head or code.is_block(opening):
            break
        start = opening
    return range(start, end)


def _has_plain_purpose(function: SourceFunction, statement: range) -> bool:
    """It assigns, declares, jumps, or hands an element to a function, as `add(sum, x[j])` does."""
    code, words = function.code, function.code.words_of(statement)
    if not words or words[0] in ("break", "continue", "return", "typedef", "using"):
        return True
    for at in code.outermost(statement):
        if code.words[at] in ASSIGNMENTS or ((variable := function.variable(at)) and variable.at == at):
            return True
    return "[" in words and words[0] in code.expanded(code.lines_of(statement)).words


def is_jumped_into(function: SourceFunction, run: range) -> bool:
    code = function.code
    labels = {code.word(at + 1) for at in code.occurrences("goto", function.body)}
    return any(code.words[at] in labels and code.word(at + 1) == ":" for at in run)
