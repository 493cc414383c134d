"""`vecc explain`"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from vecc.cli.assignments import parse_assignments, read_values
from vecc.cli.inputs import explain_all, explain_one, input_options, is_given, select
from vecc.cli.last_build import last_compiled
from vecc.cli.options import WithNvccFlags, compile_options
from vecc.cli.reports import Destination
from vecc.explain.files import Source
from vecc.explain.projects.inputs import Input, Selection, gather
from vecc.explain.report.lines import TextLayout
from vecc.explain.report.model import AccessReport, KernelReport
from vecc.explain.request import Arguments, GivenLaunch, Request, Wanted
from vecc.files import STDIN, refuse_overwriting
from vecc.sources import imported_files
from vecc.targets import Options

Shape = tuple[int, int, int]


def _shapes(_ctx: click.Context, _option: click.Parameter, given: tuple[str, str] | None) -> list[Shape]:
    shapes = []
    for text in given or ():
        if not re.fullmatch(r"[0-9]{1,12}([,x][0-9]{1,12}){0,2}", text):
            raise click.BadParameter(f"{text!r} is not one to three numbers, such as 256 or 32,8")
        x, y, z, *_ = (*map(int, re.split("[,x]", text)), 1, 1)
        shapes.append((x, y, z))
    return shapes


@click.command(cls=WithNvccFlags)
@click.argument("words", nargs=-1, metavar="[FILE|FOLDER...] [NAME=VALUE...]", type=click.Path(readable=False))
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
@click.option("--diff", is_flag=True, help="Print only the findings' verified patches, for `git apply`.")
@click.option("--sass", is_flag=True, help="Add what ptxas makes of each access, with registers and spills.")
@click.option("--kernel", metavar="PATTERN", help="Only kernels with this in their name; * and ? are wildcards.")
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    type=click.Path(readable=False, path_type=Path),
    help="Write the report to this file, or for a folder into it.",
)
@input_options
@compile_options
def command(
    words: tuple[str, ...],
    gpu: str | None,
    launch: list[Shape],
    shared_bytes: int | None,
    top: int | None,
    why_scalar: bool,
    everything: bool,
    form: str | None,
    diff: bool,
    sass: bool,
    kernel: str | None,
    output: Path | None,
    database: str | None,
    nvcc: str | None,
    jobs: int | None,
    options: Options,
    nvcc_flags: tuple[str, ...],
) -> None:
    """List what costs the kernels of each FILE time, and explain their loads and stores: .vp, .ptx, .cu, .ll, .bc, a
    binary or cuobjdump's text of one, Triton's cache, or - for standard input.

    \b
        vecc explain softmax.vp H=4096 W=4096 --gpu H100
        vecc explain scale.cu --launch 4096 256 n=1048576
        vecc explain src/ -- -Iinclude
        vecc explain -p build/

    NAME=VALUE gives a size, a scalar or an input's file; a pipeline has typical sizes by default. With no FILE, takes
    the last one compiled into build/, with the options that it had. Each fix is tried before it is suggested.
    """
    paths, assignments = _paths_and_assignments(words)
    if not paths and database is None:
        file, options = last_compiled(options, keep_target=not any(map(is_given, ("target", "arch", "gpu"))))
        paths = [file]
    options = _for_gpu(options, gpu)
    _check_flags(options, paths, form, sass, diff)
    selection = select(paths, options, database, nvcc, nvcc_flags)
    inputs = gather(selection)
    one = _only_input(selection, inputs, is_of_one_call=bool(assignments or launch or shared_bytes is not None))

    read = _files_read(selection, inputs, assignments, with_imports=output is not None)
    name = _report_name(one.file if one else None)
    to = Destination.of("diff" if diff else form, output, name, TextLayout(everything, why_scalar, top=top), read)
    refuse_overwriting([to.path] if to.path else [], to.inputs)

    wanted = _accesses_to_fix(everything or to.form != "text", only_costly=bool(assignments) and not why_scalar)
    is_only_widths = why_scalar and to.form == "text" and gpu is None
    request = Request(kernel, wanted, sass, findings=True, estimates=not is_only_widths, gpu=gpu or options.gpu)
    request = replace(request, arch=selection.chosen_arch)
    if one:
        source = one.read()
        request = _with_call(request, source, assignments, launch, shared_bytes)
        to.write_report(explain_one(one, source, request))
        return
    project = explain_all(selection, inputs, request, to.part_for, jobs)
    to.write_project(project, selection.title, options.target)
    if project.failures:
        raise click.exceptions.Exit(1)


def _only_input(selection: Selection, inputs: Sequence[Input], is_of_one_call: bool) -> Input | None:
    """None if the inputs are explained as a project."""
    if is_of_one_call and len(inputs) > 1:
        raise click.UsageError(f"NAME=VALUE and --launch are for one file, and there are {len(inputs)}")
    return inputs[0] if selection.is_one_file or is_of_one_call else None


def _files_read(
    selection: Selection, inputs: Sequence[Input], assignments: Mapping[str, str], with_imports: bool
) -> list[str]:
    read = [*(each.file for each in inputs), selection.database_file, *map(os.path.expanduser, assignments.values())]
    read += imported_files(each.file for each in inputs if with_imports)
    return list(filter(None, read))


def _check_flags(options: Options, paths: Sequence[str], form: str | None, sass: bool, diff: bool) -> None:
    if sass and options.target.name != "cuda":
        raise click.UsageError(f"--sass is for the target cuda, not {options.target.name}")
    if diff and (form or STDIN in paths):
        raise click.UsageError("--diff takes no --format" if form else "--diff needs a file, not standard input")


def _report_name(only_file: str | None) -> str:
    return "project" if only_file is None else "stdin" if only_file == STDIN else Path(only_file).stem


def _paths_and_assignments(words: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
    """A file's name may have `=` in it. A bare word after a file is taken for half of an `H=1080`."""
    paths: list[str] = []
    others: list[str] = []
    for word in words:
        looks_assigned = re.match(r"[^/=]*=", word) or (paths and re.fullmatch(r"\w+", word))
        (others if looks_assigned and not os.path.lexists(word) else paths).append(word)
    return paths, parse_assignments(others)


def _for_gpu(options: Options, gpu: str | None) -> Options:
    if gpu is None:
        return options
    from vecc.explain.estimates.gpus import target_for

    return replace(options, target=target_for(gpu, options.target, is_arch_chosen=is_given("arch")))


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
