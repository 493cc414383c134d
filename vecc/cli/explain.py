"""`vecc explain`"""

from __future__ import annotations

import os
import re
from pathlib import Path

import click
from click.core import ParameterSource
from msgspec.structs import replace

from vecc.cli.assignments import parse_assignments, read_values
from vecc.cli.last_build import last_compiled
from vecc.cli.options import WithNvccFlags, compile_options
from vecc.cli.terminal import print_report
from vecc.explain.files import Source, explain
from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.report.as_json import render_json
from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import Layout
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.explain.report.ranking import only_blocked
from vecc.explain.request import Arguments, GivenLaunch, Request, Wanted
from vecc.files import refuse_overwriting, write_files
from vecc.targets import Options

Shape = tuple[int, int, int]
_FORMS_BY_SUFFIX = {".json": "json", ".html": "html", ".htm": "html"}


def _shapes(_ctx: click.Context, _option: click.Parameter, given: tuple[str, str] | None) -> list[Shape]:
    shapes = []
    for text in given or ():
        if not re.fullmatch(r"[0-9]{1,12}([,x][0-9]{1,12}){0,2}", text):
            raise click.BadParameter(f"{text!r} is not one to three numbers, such as 256 or 32,8")
        x, y, z, *_ = (*map(int, re.split("[,x]", text)), 1, 1)
        shapes.append((x, y, z))
    return shapes


@click.command(cls=WithNvccFlags)
@click.argument("file", required=False, type=click.Path(readable=False, allow_dash=True))
@click.argument("words", nargs=-1, metavar="[NAME=VALUE...]")
@click.option("--gpu", metavar="GPU", help="The GPU to estimate for, such as H100.  [default: by the arch]")
@click.option(
    "--launch",
    nargs=2,
    metavar="GRID BLOCK",
    callback=_shapes,
    help="Estimate another compiler's kernel, launched like 1024 256 or 32,32 32,8.",
)
@click.option("--shared-bytes", type=click.IntRange(0), metavar="N", help="Dynamic shared memory, with --launch.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="List N findings.  [default: what fits 60 lines]")
@click.option("--why-scalar", is_flag=True, help="Keep only the accesses that are narrower than they could be.")
@click.option("--all", "everything", is_flag=True, help="Give every kernel and path in full, with nothing folded.")
@click.option("--format", "form", type=click.Choice(["text", "json", "html"]), help="[default: text, or as -o ends]")
@click.option("--sass", is_flag=True, help="Add what ptxas makes of each access, with registers and spills.")
@click.option("--kernel", metavar="PATTERN", help="Only kernels with this in their name; * and ? are wildcards.")
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    type=click.Path(readable=False, path_type=Path),
    help="Write the report to this file, or for a folder into it.",
)
@compile_options
def command(
    file: str | None,
    words: tuple[str, ...],
    gpu: str | None,
    launch: list[Shape],
    shared_bytes: int | None,
    top: int | None,
    why_scalar: bool,
    everything: bool,
    form: str | None,
    sass: bool,
    kernel: str | None,
    output: Path | None,
    options: Options,
    nvcc_flags: tuple[str, ...],
) -> None:
    """Estimate the time of FILE on a GPU, and explain its loads and stores: .vp, .ptx, .cu, .ll, .bc, or - for
    standard input.

    \b
        vecc explain softmax.vp H=4096 W=4096 --gpu H100
        vecc explain scale.cu --launch 4096 256 n=1048576

    NAME=VALUE gives a size, a scalar or an input's file; a pipeline has typical sizes by default. With no FILE, takes
    the last one compiled into build/, with the options that it had. Each fix is tried before it is suggested.
    """
    if file is not None and re.fullmatch(r"\w+=.*", file) and not os.path.lexists(file):
        words, file = (file, *words), None
    assignments = parse_assignments(words)
    file, options = _file_and_options(file, options, gpu)
    if sass and options.target.name != "cuda":
        raise click.UsageError(f"--sass is for the target cuda, not {options.target.name}")
    form, output = _form_and_path(form, output, file)
    inputs = [file, *map(os.path.expanduser, assignments.values())]
    refuse_overwriting([output] if output else [], inputs)

    source = Source.read(file)
    wanted = _accesses_to_fix(everything or form != "text", only_costly=bool(assignments) and not why_scalar)
    is_only_widths = why_scalar and form == "text" and gpu is None
    request = Request(kernel, wanted, sass, findings=True, estimates=not is_only_widths, gpu=gpu or options.gpu)
    request = _with_call(request, source, assignments, launch, shared_bytes)
    report = explain(source, options, request, compilation=Compilation(flags=nvcc_flags))
    if output:
        write_files({output: _render(report, form, everything, why_scalar, top)}, inputs)
    elif form == "text":
        print_report(report, everything=everything, why_scalar=why_scalar, top=top)
    else:
        click.echo(_render(report, form, everything, why_scalar, top).encode(errors="backslashreplace"), nl=False)


def _file_and_options(file: str | None, options: Options, gpu: str | None) -> tuple[str, Options]:
    source_of = click.get_current_context().get_parameter_source
    chosen = {name for name in ("target", "arch") if source_of(name) is not ParameterSource.DEFAULT}
    if file is None:
        file, options = last_compiled(options, keep_target=not chosen and gpu is None)
    if gpu is not None:
        from vecc.explain.estimates.gpus import target_for

        options = replace(options, target=target_for(gpu, options.target, is_arch_chosen="arch" in chosen))
    return file, options


def _form_and_path(form: str | None, output: Path | None, file: str) -> tuple[str, Path | None]:
    form = form or _FORMS_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    if output and output.is_dir():
        output /= f"{Path(file).stem if file != '-' else 'stdin'}.explain.{'txt' if form == 'text' else form}"
    return form, output


def _accesses_to_fix(shows_all: bool, only_costly: bool) -> Wanted:
    """A fix takes a compilation, so only the accesses that will be shown in full get one."""

    def is_shown(kernel: KernelReport, each: AccessReport) -> bool:
        if shows_all or (only_costly and each.share is not None):
            return shows_all or each.lost_seconds > 0
        return each.lost_seconds > 0 or (each.access.path == "main" and not kernel.is_last_resort)

    return is_shown


def _with_call(
    request: Request, source: Source, assignments: dict[str, str], launch: list[Shape], shared_bytes: int | None
) -> Request:
    if shared_bytes is not None and not launch:
        raise click.UsageError("--shared-bytes goes with --launch")
    if source.is_pipeline and launch:
        raise click.UsageError("--launch is for other compilers' kernels; give a pipeline its sizes, as in N=4096")
    if launch:
        return replace(request, launch=GivenLaunch(launch[0], launch[1], shared_bytes or 0, assignments))
    if not assignments:
        return request
    if not source.is_pipeline:
        raise click.UsageError(f"NAME=VALUE needs --launch GRID BLOCK, since {source.file} is not a pipeline")
    return replace(request, arguments=lambda plan: Arguments(read_values(plan, assignments), are_from_files=True))


def _render(report: Report, form: str, everything: bool, why_scalar: bool, top: int | None) -> str:
    if form == "text":
        return render_text(report, Layout(everything, why_scalar, top=top))
    report = replace(report, findings=report.findings and report.findings[:top])
    report = only_blocked(report) if why_scalar else report
    if form == "json":
        return render_json(report)
    from vecc.explain.report.as_html import render_html

    return render_html(report)
