"""The whole report on a pipeline: its kernels, an estimate of one call, fixes, and findings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from vecc.driver import Program
from vecc.explain.extras import with_extras
from vecc.explain.names import NoKernelMatches, matches
from vecc.explain.pipelines.build import build, build_plans
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.explain.report.phrases import listing
from vecc.explain.request import Request
from vecc.ir.errors import Error
from vecc.ir.pipeline import Pipeline
from vecc.plans import choose_plans
from vecc.sources import PipelineSource, TextSource
from vecc.targets import Options

if TYPE_CHECKING:
    from vecc.explain.estimates.pipeline import PlannedCall
    from vecc.explain.estimates.timed import TimedCall


def explain_pipeline(source: PipelineSource, options: Options, request: Request) -> Report:
    if request.gpu is not None:
        options = replace(options, gpu=request.gpu)
    pipeline = source.pipeline(options)
    if request.arguments:
        from vecc.explain.estimates.calls import instance_called

        pipeline, options, arguments = instance_called(source, options, pipeline, request.arguments)
        request = replace(request, arguments=lambda _: arguments)
    programs, whole, planned = _kernels(pipeline, options, request)
    timed = None
    if planned and options.target.name == "cuda":
        whole, timed = _estimated(whole, planned, request)
    elif planned:
        whole = whole.without_estimate(f"the model is of NVIDIA's GPUs, and the target is {options.target.name}")
    report = whole if request.kernel is None else _matching(whole, request.kernel)
    if isinstance(source, TextSource):
        report = replace(report, sources=source.texts)
        for program in programs:
            report = _with_fixes(report, whole, program, source, request)
    report = with_extras(report, request, timed)
    if planned and timed and report.findings:
        from vecc.explain.pipelines.advice import with_advice

        report = with_advice(report, planned, timed)
    return report


def _kernels(
    pipeline: Pipeline, options: Options, request: Request
) -> tuple[list[Program], Report, PlannedCall | None]:
    """With the user's arguments, those that run. Without, all of them, and a call at typical sizes if one is wanted."""
    if request.arguments:
        from vecc.explain.estimates.pipeline import plan_as_called

        call = plan_as_called(pipeline, options, request.arguments)
        report = build(call.program, ((each.step, each.variant) for each in call.launches)).report
        return [call.program], replace(report, is_of_one_call=True), call
    choices = choose_plans(pipeline, options)
    programs, planned, failure = [each.program for each in choices], None, None
    if request.estimates and options.target.name == "cuda":
        from vecc.explain.estimates.pipeline import plan_typical_call

        try:
            planned = plan_typical_call(choices)
        except Error as error:
            failure = f"no typical sizes were found, so give some ({error.message})"
    report = build_plans(choices, planned.program if planned else programs[0]).report
    return programs, report.without_estimate(failure) if failure else report, planned


def _estimated(report: Report, planned: PlannedCall, request: Request) -> tuple[Report, TimedCall | None]:
    from vecc.explain.estimates.gpus import machine_for
    from vecc.explain.estimates.loop_data.pipeline import loop_data_notes
    from vecc.explain.estimates.report import with_estimate
    from vecc.explain.estimates.timed import MOST_KERNEL_LINES

    lines = planned.lines_of(report.assembly).values()
    if not request.arguments and sum(lines) > MOST_KERNEL_LINES >= max(lines):
        reason = f"one of {sum(lines):,} lines of PTX takes long, so it is made only for given sizes"
        return report.without_estimate(reason), None
    machine = machine_for(request.gpu, report.arch)
    try:
        timed = planned.timed(report.assembly, machine)
    except Error as error:
        if request.needs_estimate:
            raise
        return report.without_estimate(error.message), None
    notes = loop_data_notes(planned.program.pipeline, planned.buffers)
    return with_estimate(report, timed, planned.described.conditions, planned.titles(), notes), timed


def _with_fixes(report: Report, whole: Report, program: Program, source: TextSource, request: Request) -> Report:
    """A fix starts from its step's best variant, which is compiled here if it does not run and a fix needs it."""
    if (is_asked_for := request.fixes) is None:
        return report
    from vecc.explain.pipelines.fixes import FixFinder

    own = {step.name for step in program.plan.steps}

    def wanted(kernel: KernelReport, each: AccessReport) -> bool:
        return kernel.step in own and is_asked_for(kernel, each)

    steps = {k.step for k in report.kernels if any(each.is_narrow and wanted(k, each) for each in k.accesses)}
    present = {(kernel.step, kernel.variant) for kernel in whole.kernels}
    best = [(step, step.variants[0]) for step in program.plan.steps if step.name in steps]
    if lacking := [(step, variant) for step, variant in best if (step.name, variant) not in present]:
        whole = replace(whole, kernels=(*build(program, lacking).report.kernels, *whole.kernels))
    return FixFinder(source.text, program.options, whole, source.imports).add_fixes(report, wanted)


def _matching(report: Report, pattern: str) -> Report:
    kernels = tuple(each for each in report.kernels if matches(each.name, pattern))
    if not kernels:
        names = listing((each.name for each in report.kernels), 12)
        which = "the kernels that run" if report.is_of_one_call else "its kernels"
        raise NoKernelMatches(
            f"no kernel of {report.source} matches {pattern!r}", help=names and f"{which} are {names}"
        )
    return replace(report, kernels=kernels)
