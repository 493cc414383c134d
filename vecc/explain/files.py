"""From a file of any kind to its report."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.extras import with_extras
from vecc.explain.foreign.binary.containers import is_binary
from vecc.explain.foreign.cuda.compilation import PLAIN, Compilation
from vecc.explain.foreign.kinds import is_binary_file
from vecc.explain.report.model import Report
from vecc.explain.request import Request
from vecc.files import FOREIGN_SUFFIXES, STDIN, decode, display_name, read_bytes
from vecc.ir.access import Access
from vecc.ir.errors import Error
from vecc.sources import TextSource
from vecc.targets import Options

if TYPE_CHECKING:
    from vecc.explain.pipelines.build import Build

_ACCESSES = Request()
_DECLARATION = re.compile(rb":\s*(?:In|Out|InOut)\s*\[")


class Source(Struct, frozen=True):
    file: str
    """As messages name it."""
    data: bytes
    binary: Path | None = None
    """A library may be far too large to read, so it has this and no `data`."""

    @classmethod
    def read(cls, path: str) -> Source:
        if path != STDIN and not path.lower().endswith((".vp", *FOREIGN_SUFFIXES)) and is_binary_file(path):
            return cls(path, b"", Path(path))
        return cls(display_name(path), read_bytes(path))

    @property
    def suffix(self) -> str:
        return Path(self.file).suffix.lower()

    @property
    def is_pipeline(self) -> bool:
        """By its suffix, or for standard input and other names by whether it declares a buffer."""
        is_other = self.suffix in FOREIGN_SUFFIXES or is_binary(self.data)
        return self.suffix == ".vp" or (not is_other and bool(_DECLARATION.search(self.data)))

    @property
    def text(self) -> str:
        return decode(self.data, self.file)

    def with_imports(self) -> TextSource:
        """For a pipeline."""
        return TextSource.with_imports(self.file, self.text)


def build_pipeline(source: Source, options: Options) -> Build:
    """With all the kernels of all its plans."""
    from vecc.explain.pipelines.build import build_plans
    from vecc.plans import choose_plans

    choices = choose_plans(source.with_imports().pipeline(options), options)
    return build_plans(choices, choices[0].program)


def explain(
    source: Source, options: Options, request: Request = _ACCESSES, *, compilation: Compilation = PLAIN
) -> Report:
    is_cuda = compilation.is_cuda or source.suffix == ".cu"
    if compilation.flags and not is_cuda and (source.is_pipeline or source.suffix):
        raise Error(f"flags after `--` go to nvcc, and {source.file} is not a .cu file")
    if source.is_pipeline and not is_cuda:
        from vecc.explain.pipelines.explain import explain_pipeline

        return explain_pipeline(source.with_imports(), options, request)
    from vecc.explain.foreign.cuda.report import narrow_accesses
    from vecc.explain.foreign.files import explain_foreign

    def analysed(*facts: str) -> Report:
        with_facts, try_fixes = replace(options, assume=(*options.assume, *facts)), request.fixes is not None
        return explain_foreign(
            source.binary or source.data,
            source.file,
            with_facts,
            compilation=compilation,
            kernel=request.kernel,
            arch=request.arch,
            try_fixes=try_fixes,
            needs_every_fact=request.needs_every_fact,
            worth_patching=narrow_accesses if request.launch else _with_findings,
        ).report

    report, timed = analysed(), None
    if request.launch:
        from vecc.explain.estimates.foreign import offset_facts, with_launch
        from vecc.explain.foreign.triton.beside import read_metadata

        launch = request.launch
        if not launch.shared_bytes and any(each.origin == "triton" for each in report.kernels):
            launch = replace(launch, shared_bytes=read_metadata(source.file).shared_bytes)
        if facts := offset_facts(report, launch):
            report = analysed(*facts)
        report, timed = with_launch(report, launch, request.gpu, options.assume)
    elif request.gpu:
        report = report.without_estimate("give the kernel's launch, with --launch GRID BLOCK")
    return with_extras(report, request, timed)


def _with_findings(report: Report) -> set[Access]:
    """With a launch the findings come later, from its estimate, but then there is only one kernel to try."""
    findings = with_extras(report, Request(findings=True), None).findings or ()
    return {each.access for finding in findings for each in finding.accesses}
