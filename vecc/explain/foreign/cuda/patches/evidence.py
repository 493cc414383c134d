"""What the compiled code shows of some statements, in every function that has them.

Their text does not show what a call does, nor whether an index wraps. A copy is made only if both agree.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from math import prod

from vecc import ptx
from vecc.explain.foreign.cuda.patches.runs import (
    WIDEST_BYTES,
    has_blocker,
    is_rolled,
    is_run,
    lanes_if_aligned,
    may_wrap,
    without_remainders,
)
from vecc.explain.foreign.cuda.patches.subject import Subject
from vecc.explain.foreign.cuda.source.macros import is_as_written
from vecc.explain.foreign.cuda.source.overlap import never_overlap, root_of
from vecc.explain.foreign.cuda.source.references import Reference, array_of, element_type, is_read_back
from vecc.explain.foreign.cuda.source.regions import Region
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.sources import Statement, statement_of
from vecc.explain.names import short_name
from vecc.ir.access import Access

_TOGETHER = frozenset(
    """bar barrier mbarrier membar fence shfl vote match redux activemask elect call
    atom red cp mma wmma wgmma ldmatrix stmatrix movmatrix tcgen05 sust suld
    multimem griddepcontrol exit trap""".split()  # noqa: SIM905
)
"""Instructions that threads must reach together, or that no access may pass."""


class Evidence:
    def __init__(self, subject: Subject, file: str, region: Region, wanted: Collection[Access]) -> None:
        self._subject, self._file, self._wanted = subject, file, wanted
        self._region, self._function, self._lines = region, region.function, region.lines
        self._names = list(subject.functions_with(file, self._lines))

    def _line(self, statement: Statement) -> int | None:
        places = self._subject.places(statement)
        return next((line for file, line in places if file == self._file and line in self._lines), None)

    def _is_in_a_call(self, statement: Statement) -> bool:
        """Of one of the user's functions. A library's only copies a value, as `__half`'s assignment does."""
        places = self._subject.places(statement)
        inner = list(takewhile(lambda place: place[0] != self._file or place[1] not in self._lines, places))
        return len(inner) < len(places) and any(self._subject.is_users(file) for file, _ in inner)

    @cached_property
    def _by_function(self) -> list[list[Finding]]:
        every = (self._subject.analysed(name).findings for name in self._names)
        return [[x for x in own if x.access.space != "local" and self._lines_of(x)] for own in every]

    def _lines_of(self, finding: Finding) -> set[int]:
        return set(filter(None, map(self._line, {lane.statement for lane in finding.lanes})))

    @cached_property
    def _findings(self) -> list[Finding]:
        return [each for own in self._by_function for each in own]

    @property
    def lanes(self) -> int:
        """What gives one of the wanted buffers its widest access, in all instances of a template."""
        by_buffer: dict[tuple[str, str], tuple[int, int]] = {}
        for each in (each for each in self._findings if each.access in self._wanted):
            if lanes := lanes_if_aligned(each):
                key, own = (each.access.kind, each.access.buffer), (lanes, each.lanes[0].width)
                by_buffer[key] = min(own, by_buffer.get(key, own))
        return max(by_buffer.values(), key=lambda each: (prod(each), -each[0]), default=(0, 0))[0]

    def never_overlap(self, one: Reference, other: Reference) -> bool:
        """The compiled code and the declarations must agree."""
        return not self._may_alias and never_overlap(self._function, one, other, self._tables)

    @cached_property
    def _may_alias(self) -> bool:
        return has_blocker((each.access for each in self._findings), "aliasing")

    @cached_property
    def _tables(self) -> set[str]:
        """The variables at file scope that are in constant memory, or that nvcc knows nothing here changes."""
        spaces = {short_name(name).split("::")[-1]: x.space for name, x in self._subject.module.variables.items()}
        lanes = [(each.access.buffer, lane.site.instruction) for each in self._findings for lane in each.lanes]
        cached = {buffer for buffer, _ in lanes} - {buffer for buffer, each in lanes if "nc" not in each.modifiers}
        return {name for name, space in spaces.items() if space == "const" or name in cached}

    @property
    def may_wrap(self) -> bool:
        return may_wrap(each.access for each in self._findings)

    def is_spelled_out(self, references: Sequence[Reference]) -> bool:
        """Whether the statements only compute, and touch no more buffers than their text names."""
        if any(map(self._subject.is_patched, self._names)) or not is_as_written(self._region):
            return False
        if self._has_call_with_effects(references) or self._has(lambda each: each.opcode in _TOGETHER):
            return False
        # A copy keeps such an element in a register, where a product and a later sum may fuse and round otherwise.
        if is_read_back(self._function.code, references) and self._has(_is_fusable_product):
            return False
        if any(lane.site.operation.volatile for each in self._findings for lane in each.lanes):
            return False
        return not any(self._has_unnamed_buffer(own, references) for own in self._by_function)

    def _has_call_with_effects(self, references: Sequence[Reference]) -> bool:
        """One that stores, loads what may have been stored, or may change a member that an index or a bound names."""
        called = {x.access.kind for x in self._findings for lane in x.lanes if self._is_in_a_call(lane.statement)}
        if "store" in called or (called and any(each.is_written for each in references)):
            return True
        return self._function.is_method and self._has(lambda each: self._is_in_a_call(statement_of(each)))

    def _has(self, is_wanted: Callable[[ptx.Instruction], bool]) -> bool:
        functions = (self._subject.module.functions[name] for name in self._names)
        return any(self._line(statement_of(x)) for each in functions for x in filter(is_wanted, each.instructions))

    def _has_unnamed_buffer(self, findings: list[Finding], references: Sequence[Reference]) -> bool:
        """Such as a `__device__` variable or a member, whose bare name is a load that a store may overlap."""
        code = self._function.code
        stored = {each.access.buffer for each in findings if each.access.kind == "store"}
        if len(stored) > len({array_of(code, each) for each in references if each.is_written}):
            return True
        buffers = {each.access.buffer for each in findings} - self._tables
        named = [each for each in references if each.variable or code.words[each.run.start] not in self._tables]
        bare = {code.words[at] for at in self._region.whole if not self._function.variable(at)}
        bare -= {code.words[at] for each in named for at in code.outermost(each.run)}
        is_more = len(buffers) > len({array_of(code, each) for each in named})
        return bool(stored) and (is_more or not bare.isdisjoint(buffers))

    def narrow(self, references: Sequence[Reference], lanes: int, every: Sequence[Reference]) -> list[Access]:
        """What these references to one array became, in the functions where all could have that many lanes.

        `every` has all the references of the statements.
        """
        found, wraps = [], False
        for own in self._by_function:
            matches = self._matches(own, references, every)
            runs = list(filter(is_run, matches)) or [each for each in matches if is_rolled(each.access)]
            wraps = wraps or may_wrap(each.access for each in runs)
            runs = without_remainders(runs, lanes)
            if all(lanes_if_aligned(each) >= min(lanes, WIDEST_BYTES // each.lanes[0].width) > 0 for each in runs):
                found += [each.access for each in runs]
        return found if may_wrap(found) == wraps else []

    def _matches(
        self, findings: list[Finding], references: Sequence[Reference], every: Sequence[Reference]
    ) -> list[Finding]:
        """By the buffer's name. In a function that a kernel calls it has another, so there only the line tells."""
        function, code, first = self._function, self._function.code, references[0]
        kinds, lines = _kinds(references), {code.line(each.run.start) for each in references}
        root, array = root_of(function, first.variable), array_of(code, first)
        findings = [each for each in findings if each.access.kind in kinds]
        named = [each for each in findings if each.access.buffer in (array, root and root.name)]
        on_lines = [each for each in named or findings if not lines.isdisjoint(self._lines_of(each))]
        if named or element_type(function, first):
            return on_lines or named
        # This may be an object whose `operator[]` skips, so the line must have no other access that it could be.
        runs = {each.run for each in references}
        others = (each for each in every if each.run not in runs and code.line(each.run.start) in lines)
        return on_lines if kinds.isdisjoint(_kinds(others)) else []


def _is_fusable_product(instruction: ptx.Instruction) -> bool:
    is_float = any(each.startswith(("f", "bf")) for each in instruction.modifiers)
    return instruction.opcode == "mul" and is_float and "rn" not in instruction.modifiers


def _kinds(references: Iterable[Reference]) -> set[str]:
    pairs = (zip(("load", "store"), (each.is_read, each.is_written), strict=True) for each in references)
    return {kind for pair in pairs for kind, is_so in pair if is_so}
