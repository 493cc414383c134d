"""`vecc compile`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vecc.cli.last_build import DEFAULT_FOLDER, REPORT_SUFFIX
from vecc.cli.terminal import print_report
from vecc.cli.typical_sizes import scheduling_options, with_sizes
from vecc.explain.files import Source, build_pipeline
from vecc.explain.report.as_json import render_json
from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import TextLayout
from vecc.explain.report.model import Report
from vecc.files import STDIN, write_files
from vecc.ir.errors import Error, printable
from vecc.targets import Options

if TYPE_CHECKING:
    from vecc.explain.pipelines.build import Build

Outputs = dict[str, str | bytes]
"""Contents by suffix."""


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@scheduling_options
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(readable=False, path_type=Path),
    default=DEFAULT_FOLDER,
    help="Where the files go.  [default: build]",
)
@click.option("--dump-after", metavar="PASS", help="Print the IR as it is after this pass, in place of the report.")
def command(file: str, assignments: dict[str, str], options: Options, folder: Path, dump_after: str | None) -> None:
    """Compile FILE (.vp, .ll or .bc), and print a short report.

    Writes NAME.ll, NAME.ptx (NAME.s for amdgcn; NAME.s and NAME.o for cpu), NAME.report.txt and NAME.report.json;
    for a pipeline also NAME.launch.json and NAME.h.

    NAME=VALUE gives a pipeline's typical sizes, as in H=32 W=131072. The output is right at every size.
    """
    if dump_after is not None:
        _check_pass_name(dump_after)
    source, inputs = Source.read(file), [file]
    if source.is_pipeline:
        pipeline = source.with_imports()
        options, inputs = with_sizes(pipeline, options, assignments), [*pipeline.texts]
        build = build_pipeline(source, options)
        report, outputs = build.report, _pipeline_outputs(build)
    elif dump_after is not None or assignments:
        raise click.UsageError(f"{'NAME=VALUE' if assignments else '--dump-after'} is for .vp files")
    else:
        report, outputs = _compile_llvm(source, options)
    outputs[".ptx" if report.target == "cuda" else ".s"] = report.assembly
    outputs[".report.txt"] = render_text(report, TextLayout(everything=True))
    outputs[REPORT_SUFFIX] = render_json(report, options)
    name = "stdin" if file == STDIN else Path(file).stem
    write_files({folder / f"{name}{suffix}": contents for suffix, contents in outputs.items()}, inputs)
    if dump_after is not None:
        click.echo(build.program.dump(dump_after))
        return
    print_report(report)
    click.echo(f"\nwrote {printable(str(folder / name))}{{{','.join(sorted(outputs))}}}")


def _check_pass_name(name: str) -> None:
    from vecc.driver import PASS_NAMES

    if name not in PASS_NAMES:
        raise click.BadParameter(f"{name!r} is not one of {', '.join(PASS_NAMES)}", param_hint="'--dump-after'")


def _pipeline_outputs(build: Build) -> Outputs:
    from vecc.backends.host.header import c_header
    from vecc.backends.host.manifest import launch_json

    plan, target, module = build.plan, build.program.options.target, build.module
    launches = build.launches()
    outputs: Outputs = {
        ".ll": module.llvm_ir,
        ".launch.json": launch_json(plan, launches, target),
        ".h": c_header(plan, launches, target, module.assembly),
    }
    if target.name == "cpu" and module.object_code is not None:
        outputs[".o"] = module.object_code
    return outputs


def _compile_llvm(source: Source, options: Options) -> tuple[Report, Outputs]:
    from vecc.explain.foreign.files import explain_foreign

    if source.suffix not in (".ptx", ".cu"):
        explained = explain_foreign(source.data, source.file, options, try_fixes=False)
        if explained.llvm_ir is not None:
            return explained.report, {".ll": explained.llvm_ir}
    raise Error(f"{source.file} is not a pipeline or LLVM IR", help="`vecc explain` reads PTX and CUDA")
