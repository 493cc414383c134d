"""The `vecc` command. Only click is imported until a subcommand is chosen."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

import click

if TYPE_CHECKING:
    from vecc.ir.errors import Error

_COMMANDS = {
    "compile": "Compile a pipeline or LLVM IR, and report its access widths.",
    "explain": "Say why each load and store is as wide as it is, and what widens it.",
    "run": "Run a pipeline on arrays or images.",
    "bench": "Time a pipeline against a plain copy.",
    "schedule": "Print the schedule that the compiler chose.",
    "tune": "Try the most promising schedules, and print the quickest.",
    "check": "Fail if an access got worse than in a baseline.",
}
"""Each names a module of this package with a `command`. The summaries are here so that `--help` imports none."""

INTERRUPTED = 130
_MOST_DETAIL_CHARACTERS = 200


class _LazyGroup(click.Group):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """As a program, it leaves without taking Python and LLVM apart, which takes a twentieth of a small compile."""
        statuses: list[int] = []
        atexit.register(_leave_at_once, statuses)  # After those that the command registers.
        try:
            return super().__call__(*arguments, **keywords)
        except SystemExit as leaving:
            statuses += [leaving.code] if isinstance(leaving.code, int) and _is_the_program() else []
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        command.name, command.short_help = cmd_name, _COMMANDS[cmd_name]
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(args[0], _COMMANDS, 1))
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except OSError as error:  # From printing the help.
            _fail_on(error)

    def invoke(self, ctx: click.Context) -> Any:
        # A compiler makes many small objects that live on; looking for cycles among them so often is wasted time.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)  # Nor need Python look on its way out.
        from vecc.ir.errors import Error

        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except Error as error:
            _fail(str(error))
        except OSError as error:
            _fail_on(error)
        except (MemoryError, RecursionError) as error:
            _fail(str(as_error(error)))
        except KeyboardInterrupt:
            _leave_after_ctrl_c()
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            if os.environ.get("VECC_TRACEBACK"):
                raise
            _fail(str(as_error(error)))
        return result


def _is_the_program() -> bool:
    """Not if another program calls `main`, and may go on afterwards."""
    return os.path.basename(sys.argv[0]) == "vecc" or sys.argv[0].endswith(os.path.join("vecc", "__main__.py"))


def _leave_at_once(statuses: list[int]) -> None:
    with suppress(OSError, AttributeError):  # Python then reports the stream in its own way.
        for status in statuses:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)


def as_error(error: Exception) -> Error:
    """What to tell the user of any exception."""
    from traceback import extract_tb

    from vecc import __version__
    from vecc.ir.errors import Error

    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError | RecursionError):
        return Error("out of memory" if isinstance(error, MemoryError) else "the input is nested too deeply")
    if isinstance(error, OSError):
        return Error(f"{f'{error.filename!r}: ' if error.filename else ''}{error.strerror or error}")
    frame = extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"
    detail = str(error).strip().partition("\n")[0][:_MOST_DETAIL_CHARACTERS]
    message = f"vecc {__version__} failed through a fault of its own ({cause}{f': {detail}' if detail else ''})"
    return Error(message, help="please report this bug, with the input; VECC_TRACEBACK=1 shows where it arose")


def _fail_on(error: OSError) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        raise click.exceptions.Exit(1)
    _fail(str(as_error(error)))


def _leave_after_ctrl_c() -> NoReturn:
    import threading

    from vecc.backends.llvm.compiler_thread import THREAD_NAME

    try:
        _fail("interrupted", INTERRUPTED)
    finally:
        if any(thread.name == THREAD_NAME for thread in threading.enumerate()):
            os._exit(INTERRUPTED)  # Python would wait for LLVM to finish.


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(message, err=True)
    raise click.exceptions.Exit(status)


def _print_version(ctx: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        from vecc import __version__

        click.echo(f"vecc {__version__}")
        ctx.exit()


@click.group("vecc", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_print_version, help="Show the version."
)
def main() -> None:
    """Compile array pipelines to wide GPU loads and stores, and explain the ones that stay scalar."""
    if sys.stdout is None:
        _fail("error: standard output is closed")
    for stream in (sys.stdout, sys.stderr):
        # A name with an accent must not end the run on a terminal that cannot show it.
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
