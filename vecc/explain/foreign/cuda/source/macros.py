"""Whether the macros in some statements hide anything that a patch would have to know of."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from vecc.explain.foreign.cuda.source.functions import ASSIGNMENTS, is_prefix
from vecc.explain.foreign.cuda.source.regions import JUMPS, Region
from vecc.explain.foreign.cuda.source.tokens import Code
from vecc.ptx.parser import unquote

_MARKER = re.compile(r'^# (\d+) ("(?:[^"\\\n]|\\.)*").*\n', re.MULTILINE)
_TELLING = frozenset(("[", "->", "?", "&&", "||", "if", "for", "asm", *ASSIGNMENTS, *JUMPS))


def expanded_lines(preprocessed: str, is_wanted: Callable[[str], bool]) -> Mapping[int, str]:
    """The lines of one file after the preprocessor. `is_wanted` knows it by its path."""
    lines: defaultdict[int, str] = defaultdict(str)
    markers, is_named = list(_MARKER.finditer(preprocessed)), cache(lambda quoted: is_wanted(unquote(quoted)))
    for marker, end in zip(markers, [*(each.start() for each in markers[1:]), len(preprocessed)], strict=False):
        if is_named(marker[2]):
            for number, text in enumerate(preprocessed[marker.end() : end].split("\n"), int(marker[1])):
                lines[number] += "" if text.lstrip().startswith("#") else f" {text}"
    return lines


def is_as_written(region: Region, expanded: Mapping[int, str]) -> bool:
    """Whether its macros add no access, branch or assignment, and no use of a value that changes in it."""
    code, lines = region.code, region.lines
    written = range(code.on_line(lines[0]).start, code.on_line(lines[-1]).stop)
    names = (at for at in region.whole if code.words[at].isidentifier())
    changing = {code.words[at] for at in names if not region.is_fixed(range(at, at + 1))}

    def telling(code: Code, run: range) -> Counter[str]:
        words = ((at, code.words[at]) for at in run)
        return Counter(x for at, x in words if x in _TELLING or x in changing or (x in "*&" and is_prefix(code, at)))

    after = Code("\n".join(expanded.get(line, "") for line in lines))
    return telling(code, written) == telling(after, range(len(after.words)))
