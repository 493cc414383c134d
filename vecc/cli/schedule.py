"""`vecc schedule`"""

from __future__ import annotations

import click

from vecc.cli.options import compile_options
from vecc.files import display_name, read_pipeline
from vecc.targets import Options


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@compile_options
def command(file: str, options: Options) -> None:
    """Print the schedule of the pipeline FILE, in a form that can be pasted at its end."""
    from vecc.driver import compile_source
    from vecc.schedule.directives.text import for_target

    lines = compile_source(read_pipeline(file), display_name(file), options).schedule_text()
    chosen = for_target(lines, options.target.name).rstrip("\n")
    click.echo(chosen or "# The file's own schedule leaves nothing to choose.")
