"""Whether the macros in some statements hide anything that a patch would have to know of."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from vecc.explain.foreign.cuda.source.operators import ASSIGNMENTS, is_call, is_prefix
from vecc.explain.foreign.cuda.source.regions import JUMPS, Region
from vecc.explain.foreign.cuda.source.tokens import Code
from vecc.ptx.parser import unquote

_MARKER = re.compile(r'^# (\d+) ("(?:[^"\\\n]|\\.)*").*\n', re.MULTILINE)
_TELLING = frozenset(
    ("[", "->", "?", "&&", "||", "and", "or", "if", "for", "asm", "__asm", "__asm__", *ASSIGNMENTS, *JUMPS)
)


def expanded_lines(preprocessed: str, is_wanted: Callable[[str], bool]) -> Mapping[int, str]:
    """The lines of one file after the preprocessor. `is_wanted` knows it by its path."""
    lines: defaultdict[int, str] = defaultdict(str)
    markers, is_named = list(_MARKER.finditer(preprocessed)), cache(lambda quoted: is_wanted(unquote(quoted)))
    for marker, end in zip(markers, [*(each.start() for each in markers[1:]), len(preprocessed)], strict=False):
        if is_named(marker[2]):
            for number, text in enumerate(preprocessed[marker.end() : end].split("\n"), int(marker[1])):
                lines[number] += "" if text.lstrip().startswith("#") else f" {text}"
    return lines


def is_as_written(region: Region) -> bool:
    """Whether its macros add no access, branch, call or assignment, and no use of a value that changes in it."""
    code, lines = region.code, region.lines
    written = range(code.on_line(lines[0]).start, code.on_line(lines[-1]).stop)
    names = (at for at in region.whole if code.words[at].isidentifier())
    changing = {code.words[at] for at in names if not region.is_fixed(range(at, at + 1))}

    def telling(code: Code, run: range) -> Counter[str]:
        words = ((at, code.words[at]) for at in run)
        return Counter(x for at, x in words if x in _TELLING or x in changing or (x in "*&" and is_prefix(code, at)))

    def calls(code: Code, run: range) -> int:
        """Not those of the compiler's own functions, which `INFINITY` and the like stand for."""
        return sum(is_call(code, at) and not code.word(at - 1).startswith(("_", ">")) for at in run)

    after = code.expanded(lines)
    expanded = range(len(after.words))
    return telling(code, written) == telling(after, expanded) and calls(after, expanded) <= calls(code, written)


def is_used_by_a_macro(code: Code, name: str, run: range) -> bool:
    def count(line: int) -> int:
        return code.expanded(range(line, line + 1)).words.count(name)

    return any(count(line) > len(code.occurrences(name, code.on_line(line))) for line in code.lines_of(run))
