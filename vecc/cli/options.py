"""The options that every compiling command shares."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

import click

from vecc.ir.pipeline import LEADING
from vecc.targets import Options, TargetName, find_target

Callback = Callable[..., None]


def _definitions(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    definitions = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name == LEADING or all(map(str.isidentifier, name.split(".", 1)))) or not value:
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE")
        definitions[name] = value
    return tuple(definitions.items())


_TARGET_OPTIONS = (
    click.option(
        "--target", type=click.Choice(get_args(TargetName)), default="cuda", help="The machine.  [default: cuda]"
    ),
    click.option("--arch", metavar="ARCH", help="sm_75 to sm_121, gfx942..., or native.  [default: sm_80, gfx942]"),
)
_PROGRAM_OPTIONS = (
    click.option(
        "-D",
        "--define",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_definitions,
        help="Override a constant or type.",
    ),
    click.option("--assume", metavar="FACT", multiple=True, help="Promise a fact, such as 'aligned(out, 16)'."),
    click.option("--no-specialize", is_flag=True, help="Emit one kernel, from the declared facts alone."),
    click.option("--fast-math", is_flag=True, help="Let floating-point results differ, for speed."),
)


def program_options(callback: Callback) -> Callback:
    """Adds -D, --assume, --no-specialize and --fast-math, which the callback gets as `options`."""
    return _with_options(callback, _PROGRAM_OPTIONS)


def compile_options(callback: Callback) -> Callback:
    """Like `program_options`, with --target and --arch too."""
    return _with_options(callback, _TARGET_OPTIONS + _PROGRAM_OPTIONS)


def _with_options(callback: Callback, decorators: tuple[Callable[[Callback], Callback], ...]) -> Callback:
    @wraps(callback)
    def gather(
        *,
        define: tuple[tuple[str, str], ...],
        assume: tuple[str, ...],
        no_specialize: bool,
        fast_math: bool,
        target: str = "cuda",
        arch: str | None = None,
        **others: Any,
    ) -> None:
        callback(options=Options(find_target(target, arch), define, assume, not no_specialize, fast_math), **others)

    decorated: Callback = gather
    for decorator in reversed(decorators):
        decorated = decorator(decorated)
    return decorated


_OF_NVCC = re.compile(r"-I|--?(?:isystem|include|std|arch=|gencode|ccbin|rdc|use_fast_math|expt-|extended-|X[cp]|O\d)")


class WithNvccFlags(click.Command):
    """Gives the callback whatever follows `--` as `nvcc_flags`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:end])
        except click.NoSuchOption as error:
            if flag := next((x for x in args[:end] if x.startswith(error.option_name) and _OF_NVCC.match(x)), None):
                raise click.UsageError(f"flags for nvcc go after `--`, as in `-- {shlex.quote(flag)}`", ctx) from None
            raise
        ctx.params["nvcc_flags"] = tuple(args[end + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- NVCC_FLAGS...]"]
