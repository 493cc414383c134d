"""What a CUDA function's definition says that its PTX leaves out."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct

_MAX_HEAD_LINES, _MAX_NESTING = 60, 4
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\[[^\[\]]*\]")
_OPENING = re.compile(r"\)\s*+(?:const\s*+|noexcept\s*+)*\{")
_PARAMETER_LIST = re.compile(r"\(([^()]*)\)$")
_PARAMETER = re.compile(r"(?P<type>[^,=]*[\w*&][\s*&]*?)\b(?P<name>[A-Za-z_]\w*+)\s*+(?:=[^,]*)?(?:,|$)")
_BRACE_OR_LITERAL = re.compile(
    rf"""{_COMMENT.pattern}
    | R"(?P<mark>[^(\s"]*+)\(.*?\)(?P=mark)"  # a raw string
    | "(?:\\.|[^"\\\n])*+" | '(?:\\.|[^'\\\n])*+'
    | \b\d[\w']*+  # a number, in which ' separates digits
    | [{{}}]""",
    re.DOTALL | re.VERBOSE,
)


class Parameter(Struct, frozen=True):
    name: str
    type: str


class Definition(Struct, frozen=True):
    line: int
    parameters: tuple[Parameter, ...]
    body: int
    """The position after its opening brace, in characters from the start of `line`."""


def definition_at(lines: Sequence[str], line: int) -> Definition | None:
    """None unless the parameters are written out plainly, each with a name."""
    text = _blanked(_COMMENT, "\n".join(lines[line - 1 : line - 1 + _MAX_HEAD_LINES]))
    if not (opening := _OPENING.search(text)):
        return None
    head = text[: opening.start() + 1]
    for _ in range(_MAX_NESTING):
        head = _blanked(_INNERMOST_BRACKETS, head)
    if not (listed := _PARAMETER_LIST.search(head)):
        return None
    parameters, position = [], listed.start(1)
    while position < listed.end(1):
        if not (found := _PARAMETER.match(head, position, listed.end(1))):
            return None
        parameters.append(Parameter(found["name"], found["type"]))
        position = found.end()
    is_plain = len({each.name for each in parameters}) == len(parameters)
    return Definition(line, tuple(parameters), opening.end()) if is_plain else None


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: " " * len(found[0]), text)


def closing_brace(source: str, start: int) -> int | None:
    """The position of the brace that closes the block in which `start` lies."""
    depth = 0
    for token in _BRACE_OR_LITERAL.finditer(source, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth < 0:
            return token.start()
    return None
