"""C++ text as tokens, with its brackets paired. Macros are not expanded, so a patch speaks as the source does."""

from __future__ import annotations

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from itertools import accumulate, count

_TOKEN = re.compile(
    r"""(?P<comment> //(?:\\\n|[^\n])*+ | /\*.*?(?:\*/|\Z) | \\\n)
    | \#(?:\\\n|/\*.*?\*/|[^\n])*+  # a whole directive
    | (?:u8|[uUL])?R"(?P<mark>[^(\s"]{0,16})\(.*?(?:\)(?P=mark)"|\Z)  # a raw string
    | "(?:\\.|[^"\\\n])*+" | '(?:\\.|[^'\\\n])*+'
    | \.?\d(?:[eEpP][-+]|[\w.'])*+  # a number, in which ' separates digits
    | \w++ | :: | -> | \+\+ | -- | && | \|\| | <<=? | >>=? | [-+*/%&|^<>=!]= | \S""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"#\s*(if|el|endif|pragma|)")
_DEFINITION = re.compile(r"#\s*define\b")
_OPENERS = {")": "(", "]": "[", "}": "{"}
OUTSIDE = -1


class Code:
    """A token is named by its number, and a run of them by a `range`."""

    def __init__(self, text: str, expanded_lines: Callable[[], Mapping[int, str]] = dict) -> None:
        """`expanded_lines` gives each line after the preprocessor, by its number."""
        self.text = text
        self.expanded = cache(lambda lines: Code("\n".join(expanded_lines().get(line, "") for line in lines)))
        """Some lines, with their macros expanded."""
        found = [each for each in _TOKEN.finditer(text) if not each["comment"]]
        self.words = [each[0] for each in found]
        self.starts = [each.start() for each in found]
        self.partner: dict[int, int] = {}
        """For an opening bracket its closing one, and the other way round."""
        self.parent: list[int] = []
        """For each token, the innermost bracket that is open there, or `OUTSIDE`."""
        self._line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._pair_brackets()

    def _pair_brackets(self) -> None:
        """Each branch of an `#if` starts from the brackets that were open before it."""
        innermost, before_branches = OUTSIDE, []
        for at, word in enumerate(self.words):
            self.parent.append(innermost)
            if word in "([{":
                innermost = at
            elif word in _OPENERS and self.word(innermost) == _OPENERS[word]:
                self.partner[at], self.partner[innermost] = innermost, at
                innermost = self.parent[at] = self.parent[innermost]
            elif (kind := directive_kind(word)) == "if":
                before_branches.append(innermost)
            elif kind and before_branches and kind != "pragma":
                innermost = before_branches[-1] if kind == "el" else innermost
                del before_branches[len(before_branches) - (kind == "endif") :]

    def word(self, at: int) -> str:
        return self.words[at] if 0 <= at < len(self.words) else ""

    def words_of(self, run: range) -> list[str]:
        return self.words[run.start : run.stop]

    def end(self, at: int) -> int:
        return self.starts[at] + len(self.words[at])

    def place(self, position: int) -> tuple[int, int]:
        """The line and the column of a character, each from 1."""
        line = bisect(self._line_starts, position)
        return line, position - self._line_starts[line - 1] + 1

    def line(self, at: int) -> int:
        return self.place(self.starts[at])[0]

    def lines_of(self, run: range) -> range:
        return range(self.line(run.start), self.line(run.stop - 1) + 1)

    def line_start(self, at: int) -> int:
        return self._line_starts[self.line(at) - 1]

    def on_line(self, line: int) -> range:
        first, after = (self._line_starts[min(each, len(self._line_starts) - 1)] for each in (line - 1, line))
        return range(bisect(self.starts, first - 1), bisect(self.starts, after - 1))

    def margin(self, at: int) -> str:
        """The indentation of the token's line."""
        before = self.text[self.line_start(at) : self.starts[at]]
        return before[: len(before) - len(before.lstrip(" \t"))]

    def starts_its_line(self, at: int) -> bool:
        return self.line_start(at) + len(self.margin(at)) == self.starts[at]

    def inside(self, opening: int) -> range:
        return range(opening + 1, self.partner.get(opening, opening + 1))

    def after(self, at: int) -> int:
        """The next token, past all that this one opens."""
        return max(at, self.partner.get(at, at)) + 1

    def outermost(self, run: range) -> Iterator[int]:
        """The tokens that are in none of the run's own brackets. An opening bracket stands for its contents."""
        at = run.start
        while at < run.stop:
            yield at
            at = self.after(at)

    def enclosing(self, at: int) -> Iterator[int]:
        """The brackets that are open at a token, from the innermost."""
        while (at := self.parent[at]) != OUTSIDE:
            yield at

    def is_block(self, at: int) -> bool:
        """Whether a brace opens statements, and not an initializer."""
        return (
            self.words[at] == "{"
            and self.word(self.inside(at).stop - 1)[:1] in (";", "}", "#")
            and self.word(at - 1) != "="
        )

    def split(self, run: range, separator: str) -> list[range]:
        cuts = [at for at in self.outermost(run) if self.words[at] == separator]
        return [range(a + 1, b) for a, b in zip([run.start - 1, *cuts], [*cuts, run.stop], strict=True)]

    def spelled(self, run: range, replaced: Mapping[range, str] | None = None) -> str:
        """As written, but for the runs in `replaced`, which must not overlap."""
        pieces, position = [], self.starts[run.start]
        for part in sorted(replaced or (), key=lambda part: part.start):
            if replaced and part.start in run:
                pieces += [self.text[position : self.starts[part.start]], replaced[part]]
                position = self.end(part.stop - 1)
        return "".join([*pieces, self.text[position : self.end(run.stop - 1)]])

    def on_one_line(self, run: range, replaced: Mapping[int, str] | None = None) -> str:
        """Without comments, and with one space wherever there was any gap."""
        gaps = (" " * (at > run.start and self.starts[at] > self.end(at - 1)) for at in run)
        return "".join(gap + (replaced or {}).get(at, self.words[at]) for gap, at in zip(gaps, run, strict=True))

    def is_whole(self, run: range) -> bool:
        """Whether its brackets pair off among themselves, whichever way each `#if` goes."""
        open_at_branches: list[int] = []
        for at in run:
            kind = directive_kind(self.words[at])
            if kind == "if":
                open_at_branches.append(self.parent[at])
            elif kind in ("el", "endif"):
                if not open_at_branches or open_at_branches[-1] != self.parent[at]:
                    return False
                del open_at_branches[len(open_at_branches) - (kind == "endif") :]
        return not open_at_branches

    def statement_at(self, start: int) -> range:
        """With any `#pragma` before it. One that is not understood runs to the next `;`."""
        at = start
        while True:
            word = self.word(at)
            if word in ("for", "while", "switch") or directive_kind(word) is not None:
                at = self.after(at + 1) if word[0] != "#" else at + 1
            elif word == "if":
                at = self.statement_at(self.after(at + 1 + (self.word(at + 1) == "constexpr"))).stop
                if self.word(at) != "else":
                    return range(start, at)
                at += 1
            else:
                return range(start, self.after(at) if word == "{" else self._past_semicolon(at))

    def _past_semicolon(self, at: int) -> int:
        while self.word(at) not in (";", "}", ""):
            at = self.after(at)
        return at + 1

    def statements(self, run: range) -> list[range]:
        """Those of a block's inside."""
        found, at = [], run.start
        while at < run.stop:
            found.append(self.statement_at(at))
            at = found[-1].stop
        return found

    def occurrences(self, word: str, run: range) -> list[int]:
        every = self._by_word.get(word, [])
        return every[bisect(every, run.start - 1) : bisect(every, run.stop - 1)]

    @cached_property
    def _by_word(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for at, word in enumerate(self.words):
            found[word].append(at)
        return found

    @cached_property
    def _words_of_macros(self) -> set[str]:
        return {name for word in self.words if _DEFINITION.match(word) for name in re.findall(r"\w+", word)}

    def unused_name(self, wanted: str, run: range, taken: Container[str] = ()) -> str:
        """One that hides nothing in the run, nor in its macros, and that no macro of the file has."""
        used = {*self.words_of(run), *self.expanded(self.lines_of(run)).words, *self._words_of_macros}
        names = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        return next(x for x in names if x not in taken and x not in used)


@lru_cache(maxsize=8)
def code_of(text: str) -> Code:
    return Code(text)


def directive_kind(word: str) -> str | None:
    """`if` for each of its forms, `el` for `#else` and `#elif`, `endif`, `pragma`, or empty for any other."""
    return found[1] if word[:1] == "#" and (found := _DIRECTIVE.match(word)) else None
