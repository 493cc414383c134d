"""One compilation of a file with some changes, and what became of its accesses."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vecc import ptx
from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.foreign.cuda.nvcc import SOURCE_NAME, run_nvcc
from vecc.explain.foreign.cuda.patches.changes import Change, ChangeOrigin, PatchedFile
from vecc.explain.foreign.cuda.patches.overlay import Mirror
from vecc.explain.foreign.cuda.patches.subject import Place, Subject
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.sources import statement_of
from vecc.explain.foreign.ptx.values.ssa import Graph, MemoryUse
from vecc.explain.names import short_name
from vecc.explain.report.model import Instruction
from vecc.ir.access import Access
from vecc.ir.errors import Error, Span


class Refused(Exception):
    """nvcc did not take these changes."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self.changes = changes


class _Use(NamedTuple):
    """A memory instruction, in terms that hold from one compilation to the next."""

    site: MemoryUse
    target: Hashable
    """Its kind, its space and its buffer."""
    places: tuple[Place, ...]
    """In the text as it was."""
    sides: tuple[ChangeOrigin, ...] = ()
    """The lines that it comes from and that run only where a test has passed."""

    @property
    def width(self) -> int:
        return self.site.operation.bytes

    @property
    def is_cached(self) -> bool:
        return "nc" in self.site.instruction.modifiers


def _target(site: MemoryUse) -> Hashable:
    root, buffer = site.base.root, None
    if root and isinstance(root.operand, ptx.Identifier):
        buffer = short_name(root.operand.name)
    elif root and root.instruction and "param" in root.instruction.modifiers:
        buffer = str((root.instruction.operands[1], root.part))
    return site.operation.kind, site.operation.space, buffer


class Trial:
    def __init__(self, subject: Subject, changes: Sequence[Change], arch: str, compilation: Compilation) -> None:
        """Raises `Refused`."""
        self._subject, self._changes = subject, changes
        codes = {change.file: change.code for change in changes}
        self._files = {
            file: PatchedFile.of(code, (x for x in changes if x.file == file)) for file, code in codes.items()
        }
        headers = {file: each.text for file, each in self._files.items() if file != subject.file}
        if not headers:
            self._compile(subject.file, arch, compilation, lambda name: name)
            return
        try:
            with tempfile.TemporaryDirectory(prefix="vecc-") as folder:
                mirror = Mirror(Path(folder), headers, subject.sources.texts)
                file = mirror.of(str(Path(subject.file).parent)) / Path(subject.file).name
                self._compile(str(file), arch, mirror.compilation(compilation), mirror.original)
        except OSError:
            raise Refused([each for each in changes if each.file in headers]) from None

    def _compile(self, file: str, arch: str, compilation: Compilation, original: Callable[[str], str]) -> None:
        subject = self._subject
        text = self._files[subject.file].text if subject.file in self._files else subject.source

        def named(name: str) -> str:
            return subject.file if name in (SOURCE_NAME, file) else original(name)

        def blamed(span: Span | None) -> list[Change]:
            name, line = (named(span.file), span.line) if span else ("", 0)
            own = [x for x in self._changes if x.file == name and self._origin(name, line).line in x.lines]
            return [min(own, key=lambda each: len(each.lines))] if own else list(self._changes)

        try:
            compiled = run_nvcc(text, file, arch, compilation)
            self.assembly = compiled.assembly
            self.module = ptx.parse(self.assembly, f"the PTX of {subject.file}")
        except Error as error:  # Something was not what it seemed, such as an integer that is an enum.
            raise Refused(blamed(error.span)) from None
        if warned := [span for span, message in compiled.warnings if message not in subject.warnings]:
            raise Refused([change for span in warned for change in blamed(span)])  # It would break a -Werror build.
        self._names = {number: named(name) for number, name in self.module.files.items()}

    def function_on(self, line: int) -> str:
        """The name of the one that has this line of the PTX, if any has."""
        earlier = [(each.line, name) for name, each in self.module.functions.items() if each.line <= line]
        return max(earlier, default=(0, ""))[1]

    def _origin(self, file: str, line: int) -> ChangeOrigin:
        origins = self._files[file].origins if file in self._files else ()
        return origins[line - 1] if 0 < line <= len(origins) else ChangeOrigin(line)

    def _use(self, site: MemoryUse, is_wrapped: bool) -> _Use:
        frames = [(self._names.get(each.file, ""), each.line) for each in statement_of(site.instruction)]
        origins = [self._origin(*frame) for frame in frames]
        places = [(file, origin.line) for (file, _), origin in zip(frames, origins, strict=True)]
        sides = tuple(each for each in origins if each.widened_by)
        return _Use(site, _target(site), tuple(places[:-1] if is_wrapped else places), sides)

    def outcome(self, name: str, changes: Collection[Change]) -> Outcome | None:
        """For a function that has these changes. None if they made anything in it worse."""
        subject, patched = self._subject, self.module.functions.get(name)
        if not patched or _memory_sizes(patched) != _memory_sizes(subject.module.functions[name]):
            return None
        findings = subject.analysed(name).findings
        before = {
            x.access: [_Use(lane.site, _target(lane.site), tuple(subject.places(lane.statement))) for lane in x.lanes]
            for x in findings
        }
        after = [self._use(site, any(each.wraps_body for each in changes)) for site in Graph(patched).sites]
        if _is_worse([use for uses in before.values() for use in uses], after):
            return None
        widened = _widened(before, after, findings, changes)
        return Outcome(widened, _lines_of([each for _, own in widened.values() for each in own], after))


class Outcome(NamedTuple):
    widened: dict[Access, tuple[Change, tuple[Instruction, ...]]]
    wide_lines: frozenset[int]
    """Of the PTX, with the accesses that run only where a test has passed."""


def _widened(
    before: Mapping[Access, Sequence[_Use]],
    after: Sequence[_Use],
    findings: Sequence[Finding],
    changes: Collection[Change],
) -> dict[Access, tuple[Change, tuple[Instruction, ...]]]:
    """The change that widened each access, and the instructions that it became. No two accesses share one."""
    widened, pool = {}, [each for each in after if each.sides]
    for finding in findings:
        for change in (each for each in changes if finding.access in each.aims and finding.access not in widened):
            if taken := _successors(finding.access, before[finding.access], pool, change):
                widened[finding.access] = change, tuple(_instruction(each) for each in taken)
                pool = [each for each in pool if each not in taken]
    return widened


def _lines_of(instructions: Sequence[Instruction], uses: Sequence[_Use]) -> frozenset[int]:
    """Where the changed code has instructions like these."""
    names = {each.name for each in instructions}
    return frozenset(x.site.instruction.line for x in uses if x.sides and x.site.instruction.mnemonic in names)


def _instruction(use: _Use) -> Instruction:
    return Instruction(use.site.instruction.mnemonic, use.width, 0)


def _memory_sizes(function: ptx.Function) -> list[int]:
    variables = function.variables.values()
    return [sum(each.bytes for each in variables if each.space == space) for space in ("shared", "local")]


def _is_worse(before: Sequence[_Use], after: Sequence[_Use]) -> bool:
    """Whether a statement's access is narrower on either side of a test, or has lost `.nc` or its memory space."""
    cached = {each.target for each in before if each.is_cached} - {each.target for each in before if not each.is_cached}
    if any(each.target in cached and not each.is_cached for each in after):
        return True
    if {each.site.operation.space for each in after} - {each.site.operation.space for each in before}:
        return True
    sides: defaultdict[bool, list[_Use]] = defaultdict(list)
    for each in after:
        if all(side.widened_by and side.widened_by.wraps_body for side in each.sides):
            sides[bool(each.sides)].append(each)
    old = _widest(before)
    return any(width < old.get(key, 0) for side in sides.values() for key, width in _widest(side).items())


def _widest(uses: Iterable[_Use]) -> dict[Hashable, int]:
    return {(each.target, each.places): each.width for each in sorted(uses, key=lambda each: each.width)}


def _successors(access: Access, before: Sequence[_Use], pool: Sequence[_Use], change: Change) -> list[_Use]:
    """The instructions that now move an access's bytes, if they are wider. A loop may have been unrolled further."""
    places = {each.places for each in before}
    own = (x for x in pool if x.target == before[0].target)
    own = (x for x in own if any(side.widened_by is change and access in side.serves for side in x.sides))
    taken, left_bytes = list[_Use](), sum(each.width for each in before)
    for each in sorted((x for x in own if x.places in places or not change.wraps_body), key=lambda x: -x.width):
        if left_bytes > 0 and (each.width <= left_bytes or not taken):
            taken.append(each)
            left_bytes -= each.width
    is_wider = len(taken) < len(before) or (len(before) == 1 and left_bytes < 0)
    return sorted(taken, key=lambda each: each.site.position) if left_bytes <= 0 and is_wider else []
