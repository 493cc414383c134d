"""The change that puts a copy of a loop before it, which moves several elements at a time as one structure.

It serves where a promise does not: nvcc merges nothing across inline assembly before sm_100, and each conversion of a
`__half` is that; pointers that may overlap stay narrow; and a test of the addresses needs no fact about parameters.

    if (n % 4 == 0 && (size_t)&x[0] % 8 == 0) {
      struct alignas(8) Half4 { half at[4]; };
      for (int j4 = 0; j4 < n; j4 += 4) {
        const Half4 x4 = *(const Half4 *)&x[j4];
        #pragma unroll
        for (int lane = 0; lane < 4; lane++) {
          sum += (float)x4.at[lane];
        }
      }
    } else {
      for (int j = 0; j < n; j++) sum += (float)x[j];
    }
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from vecc.explain.foreign.cuda.patches.changes import MARK, Change, Line, as_else, copied_lines, if_lines, indented
from vecc.explain.foreign.cuda.patches.chunks import Chunks, Stream
from vecc.explain.foreign.cuda.patches.packs import Packs, apart_test, are_pairs
from vecc.explain.foreign.cuda.patches.runs import may_wrap
from vecc.explain.foreign.cuda.patches.turns import constant_trips_tests, entry_test, guard_tests
from vecc.explain.foreign.cuda.source.loops import SourceLoop
from vecc.explain.foreign.cuda.source.references import (
    array_of,
    is_plain_array,
    takes_a_load,
    through_subscript,
)
from vecc.explain.report.phrases import listing

_PLUS_ZERO = re.compile(r"(?<=\[)0 ?\+ ?| ?\+ ?0(?=\s*[-+\])<>])")


def wide_loop(file: str, loop: SourceLoop, chunks: Chunks, is_opaque: bool) -> Change:
    code, indent, writer = loop.code, loop.function.indent, _Writer(loop, chunks, is_opaque)
    margin = code.margin(loop.keyword) + ("" if code.starts_its_line(loop.keyword) else indent)
    lines: list[str | Line] = [f"{margin}{MARK} {chunks.lanes} elements at a time, where the addresses allow it."]
    lines += if_lines(list(dict.fromkeys(writer.tests())), margin)
    lines += [*indented(writer.copy(), margin + indent)]
    pieces = as_else(code, loop.whole, lines, margin, indent)
    names = listing(array_of(code, each.references[0]) for each in chunks.wide)
    description = (
        f"where a run-time test of the addresses allows it, let the loop on line {code.line(loop.keyword)} "
        f"of {PurePath(file).name} take {chunks.lanes} elements of {names} at a time"
    )
    return Change(file, code, loop.lines, tuple(pieces), description, frozenset().union(*chunks.wide.values()))


class _Writer:
    def __init__(self, loop: SourceLoop, chunks: Chunks, is_opaque: bool) -> None:
        self._loop, self._code, self._chunks = loop, loop.code, chunks
        self._packs = packs = Packs(loop.function, chunks.lanes, set(), is_opaque)
        self._chunk, self._lane = packs.new_name(f"{loop.counter.name}{chunks.lanes}"), packs.new_name("lane")
        self._first = loop.value_text(loop.first)
        self._of = {
            each: packs.add(each.references[0], self._element(each, self._first), are_pairs(chunks.wide[each]))
            for each in chunks.wide
        }

    def _element(self, stream: Stream, counter: str) -> str:
        reference = stream.references[0]
        run = reference.run if stream.subscript is None else through_subscript(self._code, reference)
        return _PLUS_ZERO.sub("", self._loop.text_at(run, counter))

    def tests(self) -> Iterator[str]:
        """The counts come first, since an address may take a load that is safe only if the loop goes round."""
        loop, chunks = self._loop, self._chunks
        tested = [*self._of, *(each for pair in chunks.to_test for each in pair)]
        if loop.constant_trips is None:
            yield f"{loop.trips_text()} % {chunks.lanes} == 0"
            if loop.guards or any(map(self._needs_a_turn, tested)):
                yield entry_test(loop)
        else:
            yield from constant_trips_tests(loop)
        yield from (_PLUS_ZERO.sub("", test) for guard in loop.guards for test in guard_tests(loop, guard))
        yield from (pack.test(self._element(stream, self._first)) for stream, pack in self._of.items())
        for stream in filter(self._may_skip, tested):
            last = self._element(stream, loop.value_text(loop.limit, loop.is_inclusive - 1))
            yield f"&{last} + 1 == {self._extent(stream)[1]}"
        yield from (apart_test(self._extent(a), self._extent(b)) for a, b in chunks.to_test)

    def _needs_a_turn(self, stream: Stream) -> bool:
        """Whether its tests may load, divide or overflow where the loop does not go round."""
        reference = stream.references[0]
        is_plain = not reference.subscripts or is_plain_array(self._loop.function, reference)
        may_fault = takes_a_load(self._code, reference) or self._loop.may_divide_by_zero(reference.run)
        return may_fault or not is_plain or self._may_skip(stream)

    def _may_skip(self, stream: Stream) -> bool:
        """Whether its elements need not lie side by side. The compiled code shows that only of a wide one."""
        function, reference = self._loop.function, stream.references[0]
        if stream.subscript is None:
            return False
        if function.depends_on_type_argument(reference.run):
            return True
        return may_wrap(self._chunks.wide[stream]) if stream in self._of else not is_plain_array(function, reference)

    def _extent(self, stream: Stream) -> tuple[str, str]:
        start = f"&{self._element(stream, self._first)}"
        if stream.subscript is None:
            return start, f"({start} + 1)"
        return start, f"({start} + {self._loop.constant_trips or self._loop.trips_text()})"

    def copy(self) -> list[str | Line]:
        loop, code, lanes, indent = self._loop, self._code, self._chunks.lanes, self._loop.function.indent
        type, is_one_chunk = loop.counter_type, loop.constant_trips == lanes
        chunk, accesses = self._first if is_one_chunk else self._chunk, self._chunks.wide
        lines: list[str | Line] = [Line(self._declaration(stream, chunk), accesses[stream]) for stream in self._of]
        lines += ["#pragma unroll", f"for (int {self._lane} = 0; {self._lane} < {lanes}; {self._lane}++) {{"]
        lines += [*indented(self._body(type, chunk), indent), "}"]
        lines += [
            Line(pack.store(self._element(x, chunk)), accesses[x]) for x, pack in self._of.items() if x.is_written
        ]
        if not is_one_chunk:
            test = f"{chunk} {'<=' if loop.is_inclusive else '<'} {code.on_one_line(loop.limit)}"
            head = f"for ({type} {chunk} = {code.on_one_line(loop.first)}; {test}; {chunk} += {lanes}) {{"
            pragmas = [word for word in code.words[loop.whole.start : loop.keyword] if word.split()[-1] == "unroll"]
            lines = [*pragmas, head, *indented(lines, indent), "}"]
        return [*self._packs.definitions, *lines]

    def _declaration(self, stream: Stream, chunk: str) -> str:
        """An element that each turn sets before anything reads it need not be loaded."""
        first, *others = stream.references
        statement = self._code.statement_at(first.run.start)
        is_set_first = not first.is_read and self._loop.is_certain(first.run.start)
        if is_set_first and not any(each.run.start in statement for each in others):
            return self._of[stream].declaration()
        pack, qualifier = self._of[stream], "const " * (not stream.is_written)
        return f"{qualifier}{pack.type} {pack.name} = {pack.loaded(self._element(stream, chunk))};"

    def _body(self, type: str, chunk: str) -> list[str]:
        loop, code = self._loop, self._code
        replaced = {each.run: "" for each in loop.guards if each.run}
        for stream, pack in self._of.items():
            replaced |= dict.fromkeys(
                (through_subscript(code, each) for each in stream.references),
                pack.element(self._lane, not stream.is_written),
            )
        replaced |= dict.fromkeys(self._unused_definitions(replaced), "")
        lines = copied_lines(code, loop.body, replaced)
        if self._are_left(loop.function.uses(loop.counter, loop.body), replaced):
            value = self._lane if chunk == "0" else f"{chunk} + {self._lane}"
            lines.insert(0, f"const {type} {loop.counter.name} = {value};")
        return lines

    def _unused_definitions(self, replaced: Iterable[range]) -> list[range]:
        """Of indices that only the replaced subscripts used. nvcc would warn of them."""
        loop, code, gone, unused = self._loop, self._code, list(replaced), list[range]()
        for statement in reversed(code.statements(loop.body)):
            name = next((at - 1 for at in statement if code.words[at] == "="), statement.start)
            variable, definition = loop.function.variable(name), loop.definition(name)
            if not variable or not definition or definition.stop != statement.stop - 1 or variable.at != name:
                continue
            is_pure = loop.is_fixed(definition) or loop.steps_by_one(definition)
            if is_pure and not self._are_left(loop.function.uses(variable, loop.body), [*gone, *unused]):
                unused.append(statement)
        return unused

    @staticmethod
    def _are_left(uses: Iterable[int], gone: Iterable[range]) -> bool:
        return bool(set(uses).difference(*gone))
