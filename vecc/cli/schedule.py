"""`vecc schedule`"""

from __future__ import annotations

import click

from vecc.cli.typical_sizes import require_one_leading_axis, scheduling_options, with_sizes
from vecc.sources import TextSource
from vecc.targets import Options


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@scheduling_options
def command(file: str, assignments: dict[str, str], options: Options) -> None:
    """Print the schedule of the pipeline FILE, in a form that can be pasted at its end.

    NAME=VALUE gives the sizes to choose it for, as in H=32 W=131072.
    """
    from vecc.driver import Program
    from vecc.schedule.directives.text import for_target

    require_one_leading_axis(options)
    source = TextSource.read(file)
    options = with_sizes(source, options, assignments)
    program = Program(source.pipeline(options), options.general())
    for choice in program.pipeline.choices:
        click.echo(f"# {choice.first_is_taken}.")
    if facts := ", ".join(f"{name} == {value}" for name, value in options.constants):
        click.echo(f"# This is for any sizes. A call gets a schedule of its own, as with --assume '{facts}'.")
    if options.plane_length:
        click.echo("# This is for any layout. A call with dense arrays runs each plane as one row.")
    chosen = for_target(program.schedule_text(), options.target.name).rstrip("\n")
    click.echo(chosen or "# The compiler chose nothing that a directive can say.")
