"""Subscripts in the statements of one block that name neighbouring elements, as `x[2*i]` and `x[2*i + 1]` do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from vecc.explain.foreign.cuda.source.functions import DEEPEST_DEFINITION, SourceFunction
from vecc.explain.foreign.cuda.source.references import Hidden, Reference, array_of, references_in, through_subscript
from vecc.explain.foreign.cuda.source.regions import Region
from vecc.explain.foreign.cuda.source.sums import Term, split_constant, terms_of
from vecc.explain.foreign.cuda.source.tokens import Code

_MAX_STATEMENTS = 150
"""A longer block was generated, and its patch would be too much to review."""


class Neighbours(Struct, frozen=True, eq=False):
    region: Region
    """From the statement that has the first of them to the one that has the last."""
    by_lane: list[list[Reference]]
    is_guessed: bool
    """Whether the text does not show that they are neighbours, so that only a test can."""

    @property
    def references(self) -> list[Reference]:
        return sorted((each for lane in self.by_lane for each in lane), key=lambda each: each.run.start)

    @property
    def is_written(self) -> bool:
        return any(each.is_written for each in self.references)

    @property
    def is_read(self) -> bool:
        return any(each.is_read for each in self.references)


def neighbours_in(function: SourceFunction, block: int, lanes: int) -> Iterator[Neighbours]:
    """Each run of that many elements, among the block's own statements."""
    code, statement_of = function.code, dict[Reference, range]()
    statements = code.statements(code.inside(block))
    for statement in statements if len(statements) <= _MAX_STATEMENTS else ():
        with suppress(Hidden):
            references = references_in(function, statement) if code.words[statement.start] != "for" else ()
            statement_of |= {x: statement for x in references if x.subscripts and _is_directly_in(function, x, block)}

    def group(by_lane: list[list[Reference]], is_guessed: bool) -> Neighbours:
        own = [statement_of.pop(each) for lane in by_lane for each in lane]
        run = range(min(each.start for each in own), max(each.stop for each in own))
        return Neighbours(Region(function, run, run), by_lane, is_guessed)

    yield from [group(each, is_guessed=False) for each in _at_known_offsets(function, list(statement_of), lanes)]
    yield from [group(each, is_guessed=True) for each in _in_order_of_use(code, list(statement_of), lanes)]


def _at_known_offsets(
    function: SourceFunction, references: list[Reference], lanes: int
) -> Iterator[list[list[Reference]]]:
    families = defaultdict[Hashable, defaultdict[int, list[Reference]]](lambda: defaultdict(list))
    for each in references:
        family, offset = position_of(function, each)
        families[family][offset].append(each)
    for by_offset in families.values():
        offsets = sorted(by_offset)
        for start in range(0, len(offsets) - lanes + 1, lanes):
            if offsets[start + lanes - 1] - offsets[start] == lanes - 1:
                yield [by_offset[offset] for offset in offsets[start : start + lanes]]


def _in_order_of_use(code: Code, references: list[Reference], lanes: int) -> Iterator[list[list[Reference]]]:
    """Loads of one array, or stores to it. Two may be the same element, so a group never has both."""
    by_array = defaultdict[tuple[str, bool], defaultdict[str, list[Reference]]](lambda: defaultdict(list))
    for each in (each for each in references if each.is_read != each.is_written):
        by_array[array_of(code, each), each.is_written][code.on_one_line(through_subscript(code, each))].append(each)
    for (_, is_written), by_text in by_array.items():
        if len(by_text) == lanes and not (is_written and any(len(each) > 1 for each in by_text.values())):
            yield list(by_text.values())


def _is_directly_in(function: SourceFunction, reference: Reference, block: int) -> bool:
    code = function.code
    return next(filter(code.is_block, code.enclosing(reference.run.start)), None) == block


def position_of(function: SourceFunction, reference: Reference) -> tuple[Hashable, int]:
    """Two references with the same first part are as far apart as their second parts."""
    code, subscript = function.code, reference.subscripts[-1]
    terms = list(_through_definitions(function, terms_of(code, code.inside(subscript)), DEEPEST_DEFINITION))
    names, offset = split_constant(code, terms)
    tokens = (*range(reference.run.start, subscript), *(at for term in terms for at in term.run))
    meanings = frozenset(map(function.variable, tokens)) - {None}
    return (tuple(code.words[reference.run.start : subscript]), names, meanings), offset


def _through_definitions(function: SourceFunction, terms: Sequence[Term], depth: int) -> Iterator[Term]:
    """After `int odd = even + 1`, the term `odd` is those two."""
    for term in terms:
        variable = function.variable(term.run.start) if len(term.run) == 1 and depth else None
        since = range(variable.at + 2, variable.scope.stop) if variable else range(0)
        definition = function.definition(variable, since) if variable else None
        if variable and definition and Region(function, rest := since[len(definition) :], rest).is_fixed(definition):
            yield from _through_definitions(function, terms_of(function.code, definition, term.sign), depth - 1)
        else:
            yield term
