"""A pipeline's kernels, emitted as one module and reported on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vecc.backends import emit
from vecc.driver import Program
from vecc.explain.pipelines.report import report_pipeline
from vecc.explain.report.model import KernelReport, Report
from vecc.ir.code import Code
from vecc.ir.plan import Kernel, Launch, Plan, Step, Variant
from vecc.plans import Choice, as_one_plan


class Build(Struct, frozen=True):
    program: Program
    """Of several plans, the usual one."""
    plan: Plan
    kernels: list[tuple[str, Kernel]]
    """Each with the name of its step."""
    module: Code
    report: Report

    def launches(self) -> dict[str, list[Launch]]:
        """Each step's variants in order, by the step's name."""
        found: dict[str, list[Launch]] = {}
        for step, kernel in self.kernels:
            found.setdefault(step, []).append(kernel.launch)
        return found


def emit_kernels(program: Program, kernels: list[Kernel]) -> Code:
    return emit(kernels, program.pipeline.name, program.pipeline.file, program.options)


def build(program: Program, chosen: Iterable[tuple[Step, Variant]] | None = None) -> Build:
    """Of the chosen variants, or else of all."""
    pipeline, options = program.pipeline, program.options
    if chosen is None:
        chosen = ((step, variant) for step in program.plan.steps for variant in step.variants)
    kernels = [(step.name, program.kernel(step, variant)) for step, variant in chosen]
    module = emit_kernels(program, [kernel for _, kernel in kernels])
    return Build(
        program, program.plan, kernels, module, report_pipeline(pipeline, kernels, module.assembly, options.target)
    )


def build_plans(choices: Sequence[Choice], usual: Program) -> Build:
    """All kernels of all the plans. The report tells most of those of `usual`."""
    steps = [(each, step) for each in choices for step in each.program.plan.steps]
    kernels = [(step.name, each.program.kernel(step, variant)) for each, step in steps for variant in step.variants]
    module, owners = emit_kernels(usual, [kernel for _, kernel in kernels]), {step.name: each for each, step in steps}
    report = report_pipeline(usual.pipeline, kernels, module.assembly, usual.options.target)

    def with_plan(kernel: KernelReport) -> KernelReport:
        program, when = owners[kernel.step or ""]
        is_last_resort = kernel.is_last_resort or program is not usual
        return replace(
            kernel, plan=when and when.text, is_of_usual_plan=program is usual, is_last_resort=is_last_resort
        )

    report = replace(report, kernels=tuple(map(with_plan, report.kernels)))
    return Build(usual, as_one_plan(choices), kernels, module, report)
