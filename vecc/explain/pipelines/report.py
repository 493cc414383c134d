"""The report of a compiled pipeline."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.explain.assembly.emitted import Emitted
from vecc.explain.pipelines.join import report_kernel
from vecc.explain.report.model import Report
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Kernel
from vecc.targets import Target

_NO_MOVE = (
    "an access written like `load f32x8` has no move of its own in the assembly; its width is what LLVM was given"
)


def report_pipeline(pipeline: Pipeline, kernels: Sequence[tuple[str, Kernel]], assembly: str, target: Target) -> Report:
    """`kernels` are those in `assembly`, each with the name of its step."""
    emitted = _read(assembly, target)
    reports = tuple(
        report_kernel(kernel, step, emitted.get(kernel.launch.kernel, ()), pipeline, target) for step, kernel in kernels
    )
    with_better = {kernel.step for kernel in reports if kernel.variant != "strided"}
    reports = tuple(replace(k, is_last_resort=k.variant == "strided" and k.step in with_better) for k in reports)
    lines = (i.line for kernel in reports for each in kernel.accesses for i in each.instructions)
    notes = (*(each.first_is_taken for each in pipeline.choices), *(() if all(lines) else (_NO_MOVE,)))
    return Report(pipeline.file, target.name, target.arch, reports, assembly, notes=notes)


def _read(assembly: str, target: Target) -> dict[str, list[Emitted]]:
    """Each reader compiles its patterns when it is imported, so only the one that is needed is."""
    if target.name == "cuda":
        from vecc.explain.assembly.read_ptx import read_ptx

        return read_ptx(assembly)
    from vecc.explain.assembly.read_native import read_amdgcn, read_x86

    return read_x86(assembly) if target.name == "cpu" else read_amdgcn(assembly)
