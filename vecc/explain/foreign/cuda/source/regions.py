"""Some statements of one block: which values stay the same through them, and which parts always run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from vecc.explain.foreign.cuda.source.effects import is_jumped_into, may_have_other_effects
from vecc.explain.foreign.cuda.source.functions import DEEPEST_DEFINITION, SourceFunction
from vecc.explain.foreign.cuda.source.operators import ASSIGNMENTS, is_call, is_prefix
from vecc.explain.foreign.cuda.source.tokens import directive_kind

_MAX_COPIED_LINES = 40
_CHOICES = ("?", "&&", "||", "and", "or", "if", "for")
_PURE_CALLS = ("int", "unsigned", "size_t", "int64_t", "long", "__umul24", "__mul24")
JUMPS = frozenset(("break", "continue", "return", "goto", "while", "do", "switch", "case", "default"))
_NOT_TO_MOVE = frozenset(("asm", "__asm", "__asm__", "static", "__shared__", "volatile"))


class Region:
    def __init__(self, function: SourceFunction, body: range, whole: range) -> None:
        """`whole` includes what leads into the statements, such as the head of a loop."""
        self.function, self.code, self.body, self.whole = function, function.code, body, whole

    @property
    def lines(self) -> range:
        return self.code.lines_of(self.whole)

    def is_plain(self, ignored: Iterable[range] = ()) -> bool:
        """Whether it runs to its end, is the same under any macros, and is only for the device."""
        skipped = {at for run in ignored for at in run}
        words = [self.code.words[at] for at in self.whole if at not in skipped]
        if not self.function.is_device_only or any(directive_kind(word) not in (None, "pragma") for word in words):
            return False
        if may_have_other_effects(self.function, self.body) or is_jumped_into(self.function, self.whole):
            return False
        return JUMPS.isdisjoint(words) and _NOT_TO_MOVE.isdisjoint(words)

    def can_be_copied(self) -> bool:
        """Whether it is short enough to review twice, and may be indented."""
        text = self.code.spelled(self.whole)
        return len(self.lines) <= _MAX_COPIED_LINES and "\\\n" not in text and 'R"' not in text

    def definition(self, at: int) -> range | None:
        """For a name that the statements declare and never change, the expression that it stands for."""
        variable = self.function.variable(at)
        return self.function.definition(variable, self.body) if variable and variable.at in self.body else None

    def may_divide_by_zero(self, run: range, depth: int = DEEPEST_DEFINITION) -> bool:
        """If so, it is safe to work out only where the code would have got that far."""
        definitions = filter(None, map(self.definition, run))
        is_inherited = not depth or any(self.may_divide_by_zero(each, depth - 1) for each in definitions)
        return is_inherited or any(
            self.code.words[at] in ("/", "%") and not self.code.word(at + 1).isdigit() for at in run
        )

    def is_fixed(self, run: range, depth: int = DEEPEST_DEFINITION) -> bool:
        """Whether it is arithmetic on values that stay the same throughout, and reads no memory."""
        return bool(depth) and all(self._is_fixed_token(at, depth) for at in run)

    def _is_fixed_token(self, at: int, depth: int) -> bool:
        code, word = self.code, self.code.words[at]
        if word in ASSIGNMENTS or word in ("[", "->") or (word in ("*", "&") and is_prefix(code, at)):
            return False
        if is_call(code, at):
            return code.word(at - 1) in _PURE_CALLS or (code.word(at - 4), code.word(at - 1)) == ("static_cast", ">")
        if not (variable := self.function.variable(at)):
            return not word.isidentifier() or not any(map(self._is_assigned, code.occurrences(word, self.body)))
        if variable.at in self.whole:
            definition = self.definition(at)
            return definition is not None and self.is_fixed(definition, depth - 1)
        is_in_memory = self.function.is_in_memory(variable) and not variable.dimensions
        return not is_in_memory and not self.function.may_change(variable, self.whole)

    def _is_assigned(self, at: int) -> bool:
        return self.code.word(at + 1) in ASSIGNMENTS or self.code.word(at - 1) in ("++", "--")

    def certain_parts(self, block: range, guarded: Mapping[int, int]) -> Iterator[range]:
        """What always runs. Whatever follows `?`, `&&` or `||` is left out.

        `guarded` leads from the start of each test that is known to pass to its end.
        """
        code = self.code
        for statement in code.statements(block):
            statement = range(guarded.get(statement.start, statement.start), statement.stop)
            word = code.word(statement.start) if statement else "for"
            if word == "{":
                yield from self.certain_parts(code.inside(statement.start), guarded)
            elif word != "for" and directive_kind(word) is None:
                stop = code.after(statement.start + 1) if word == "if" else statement.stop
                later = range(statement.start + 1, stop)
                choices = (at for at in later if code.words[at] in _CHOICES or code.is_block(at))
                yield range(statement.start, next(choices, stop))
