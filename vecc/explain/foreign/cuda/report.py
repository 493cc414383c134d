"""The report on CUDA source: compile it, analyse the PTX, and try patches where they would pay."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache

from msgspec.structs import replace

from vecc import ptx
from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.foreign.cuda.lowered.unit import LoweredUnit
from vecc.explain.foreign.cuda.nvcc import SOURCE_NAME, run_nvcc
from vecc.explain.foreign.ptx.report import Analysed, Job, analyse, context_for, report_of, selected
from vecc.explain.foreign.ptx.sources import Sources
from vecc.explain.report.model import Report
from vecc.files import printable
from vecc.ir.access import Access

_NO_KERNELS = "nvcc made no device code; a template has none until something instantiates it"

WorthPatching = Callable[[Report], Collection[Access]]
"""Picks accesses from a report that has no patches yet."""


def narrow_accesses(report: Report) -> Collection[Access]:
    every = (each for kernel in report.kernels for each in kernel.accesses)
    return {each.access for each in every if each.is_narrow and each.access.path == "main"}


def explain_cuda(source: str, compilation: Compilation, job: Job, worth_patching: WorthPatching) -> Report:
    compiled = run_nvcc(source, job.file, job.target.arch, compilation)
    assembly, unit = compiled.assembly, LoweredUnit(compiled.lowered, compiled.preprocessed)
    module = ptx.parse(assembly, f"the PTX of {job.file}")
    sources = Sources(module, {SOURCE_NAME: (job.file, printable(source))}, shows_ptx=False)
    context = replace(context_for(module, sources, job), cuda_words=True, declarations=unit)

    @cache
    def analysed(name: str) -> Analysed:
        return analyse(module.functions[name], unit.parameters(module.functions[name]), context)

    functions = [analysed(each.name) for each in selected(module, job)]
    report = report_of((each.kernel for each in functions), assembly, context, job)
    if not functions:
        return replace(report, notes=(*report.notes, _NO_KERNELS))
    if not job.try_fixes or not (wanted := worth_patching(report)):
        return report
    from vecc.explain.foreign.cuda.patches.search import Search
    from vecc.explain.foreign.cuda.patches.subject import Subject

    search = Search(Subject(job.file, source, compiled, context, analysed), job.target.arch, compilation)
    return replace(report, kernels=tuple(search.patched(functions, wanted)))
