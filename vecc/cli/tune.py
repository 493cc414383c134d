"""`vecc tune`"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource
from msgspec.structs import replace

from vecc.cli.assignments import parse_assignments, read_call
from vecc.cli.calling import say, with_progress
from vecc.cli.options import compile_options
from vecc.cli.typical_sizes import require_one_leading_axis
from vecc.explain.report.units import time_text
from vecc.files import STDIN, read_bytes, read_pipeline, write_files
from vecc.ir.errors import Error
from vecc.ir.wording import plural
from vecc.sources import TextSource
from vecc.targets import Options, find_target, target_of_gpu

if TYPE_CHECKING:
    from vecc.cli.tuning.candidates import Candidates
    from vecc.cli.tuning.judges import Clock, Model

_NOTICEABLE = 0.97
"""A later schedule must take less than this share of an earlier one's time, so that noise decides nothing."""
_HARMFUL = 1.1
_FINALISTS, _MOST_SHOWN = 3, 8


class _Trial(NamedTuple):
    seconds: float
    label: str
    source: TextSource
    block: str | None
    """None for the file as it is."""


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@click.argument(
    "assignments", nargs=-1, metavar="NAME=VALUE...", callback=lambda _, __, given: parse_assignments(given)
)
@click.option(
    "--device",
    type=click.Choice(["auto", "cuda", "cpu"]),
    default="auto",
    help="auto is cpu, unless a GPU or its arch is named.",
)
@click.option("--gpu", metavar="GPU", help="Rank by the estimate for this GPU, such as H100, and not by the clock.")
@click.option("--seconds", type=click.FloatRange(0), default=30, help="Start no trial after this long.  [default: 30]")
@click.option("--write", is_flag=True, help="Put the winner in FILE, in place of its block for the target.")
@compile_options
def command(
    file: str, assignments: dict[str, str], device: str, gpu: str | None, seconds: float, write: bool, options: Options
) -> None:
    """Try the most promising schedules for the pipeline in FILE, and print the quickest.

    \b
        vecc tune blur.vp H=1080 W=1920 --write
        vecc tune softmax.vp H=32 W=131072 --device cuda

    Each result is checked. For a GPU that is absent, the schedules are ranked by their estimates.
    """
    from vecc.cli.tuning.blocks import without_block
    from vecc.ir.plan import Plan
    from vecc.runtime.instances import options_with

    if write and file == STDIN:
        raise click.UsageError("--write needs a file, and not standard input")
    require_one_leading_axis(options)
    source = TextSource.read(file)
    options, has_device = _where(options, device, gpu)
    instance, values = read_call(Plan.declared(source.pipeline(options)), assignments)
    options = options_with(options, instance.define)
    taken = [each.first_is_taken for each in source.pipeline(options).choices]
    bare = replace(source, text=without_block(source.text, options.target.name))

    def work(report: Callable[[float], None]) -> tuple[list[_Trial], list[str]]:
        given, candidates = _prepare(source, bare, options, values)
        judge, how = _judge_for(source, options, given, has_device)
        trials, notes = _try_in_turn(source, bare, candidates, judge, seconds, report)
        sizes = " ".join(f"{name}={value}" for name, value in given.items() if isinstance(value, int))
        heading = f"{plural(len(trials), 'schedule')} {how}{sizes and f', at {sizes}'}"
        return _with_finalists_timed_again(trials, judge) if has_device else trials, [heading, *taken, *notes]

    trials, notes = with_progress(f"tuning {Path(source.file).name}", work)
    block = _print_outcome(trials, notes, has_block=bare != source)
    if write and block:
        _write(file, source, options, block)


def _where(options: Options, device: str, gpu: str | None) -> tuple[Options, bool]:
    """The options for the device, and whether it is there to be timed."""
    from vecc.api.devices import name_in_model
    from vecc.explain.estimates.gpus import target_for
    from vecc.nvidia import driver

    source_of = click.get_current_context().get_parameter_source
    named = {name for name in ("target", "arch") if source_of(name) is not ParameterSource.DEFAULT}
    if options.target.name not in ("cuda", "cpu"):
        raise Error(f"vecc can neither run nor estimate kernels for {options.target.name}", help="tune for cuda or cpu")
    is_for_gpu = gpu is not None or (bool(named) and options.target.name == "cuda")
    if (device == "cpu" and is_for_gpu) or (options.target.name == "cpu" and (gpu or device == "cuda")):
        raise click.UsageError("--device, --gpu and --target name different machines")
    if device != "cuda" and not is_for_gpu:
        return options if options.target.name == "cpu" else replace(options, target=find_target("cpu")), True
    if gpu is not None or not driver.has_gpu():
        return replace(options, target=target_for(gpu, options.target, "arch" in named), gpu=gpu), False
    target = target_of_gpu(current := driver.current_gpu(), options.target.arch if "arch" in named else None)
    return replace(options, target=target, gpu=name_in_model(current)), True


def _prepare(
    source: TextSource, bare: TextSource, options: Options, values: dict[str, Any]
) -> tuple[dict[str, Any], Candidates]:
    """The arguments, with a typical value for each size or scalar that is not given, and the schedules to try."""
    from vecc.cli.tuning.candidates import Candidates
    from vecc.driver import interface_of
    from vecc.explain.estimates.calls import describe_call
    from vecc.explain.request import Arguments
    from vecc.runtime.classes import options_for_call

    interface = interface_of(pipeline := source.pipeline(options), options)
    bound = describe_call(pipeline, interface.plan, Arguments(values, are_from_files=True)).bound
    given = values | {each.name: bound.values[each.variable] for each in interface.plan.parameters}
    return given, Candidates(bare, replace(options_for_call(options, interface, bound), layouts=(), plane_length=0))


def _judge_for(
    source: TextSource, options: Options, given: dict[str, Any], has_device: bool
) -> tuple[Clock | Model, str]:
    from vecc.cli.tuning.judges import Clock, Model

    if has_device:
        judge = Clock(source, options, "cpu" if options.target.name == "cpu" else "cuda", given)
        return judge, f"timed on {options.target.name} {options.target.arch}"
    model = Model(source, options, given)
    return model, f"ranked by the estimate for the {model.machine.name}, and not timed, since no GPU is in use"


def _try_in_turn(
    source: TextSource,
    bare: TextSource,
    candidates: Candidates,
    judge: Clock | Model,
    most_seconds: float,
    report: Callable[[float], None],
) -> tuple[list[_Trial], list[str]]:
    """The file as it is comes first, and then the compiler's choice written out, whatever the time."""
    from vecc.cli.tuning.blocks import with_block
    from vecc.cli.tuning.judges import WrongResult

    started, taken, notes = monotonic(), 0, []
    trials = [_Trial(judge.seconds(source), "the file as it is", source, None)]
    while candidates and (not taken or monotonic() - started < most_seconds):
        taken += 1
        if (candidate := candidates.take()) is None:
            continue
        pasted = replace(bare, text=with_block(bare.text, candidate.block))
        try:
            trials.append(_Trial(judge.seconds(pasted), candidate.label, pasted, candidate.block))
        except WrongResult as fault:
            notes.append(f"{fault} came out wrong with {candidate.label}. This is a bug in vecc, so please report it")
        except Error as error:
            notes.append(f"left out {candidate.label}, since {error.message}")
        if taken == 1 or _best(trials[1:] or trials).source is pasted:
            candidates.build_on(candidate)
        report(min(1, max((monotonic() - started) / max(most_seconds, 1), taken / (taken + len(candidates)))))
    return trials, notes + [f"the time ran out with up to {plural(len(candidates), 'schedule')} untried"] * bool(
        candidates
    )


def _best(trials: list[_Trial]) -> _Trial:
    best = trials[0]
    for each in trials:
        best = each if each.seconds < _NOTICEABLE * best.seconds else best
    return best


def _with_finalists_timed_again(trials: list[_Trial], judge: Clock | Model) -> list[_Trial]:
    """The least of many noisy times is likely to be a lucky one."""
    finalists = {*sorted(trials, key=lambda each: each.seconds)[:_FINALISTS], *trials[:2]}
    return [
        each._replace(seconds=(each.seconds + judge.seconds(each.source)) / 2) if each in finalists else each
        for each in trials
    ]


def _print_outcome(trials: list[_Trial], notes: list[str], has_block: bool) -> str | None:
    """All but the winner is a comment, so that the output can be pasted. Gives the block, if it is worth having."""
    current, winner = trials[0], _best(trials[1:] or trials)
    say(f"# {notes[0]}")
    shown = sorted(trials, key=lambda each: each.seconds)[:_MOST_SHOWN]
    for each in shown + [current] * (current not in shown):
        say(f"# {time_text(each.seconds):>10}  {each.label}")
    for note in notes[1:]:
        say(f"# note: {note}")
    if winner.block is None or winner.seconds > (_NOTICEABLE if has_block else _HARMFUL) * current.seconds:
        say("# None of these beats the file as it is, so leave it so.")
        return None
    click.echo(winner.block.rstrip("\n") or "# The file's own schedule leaves nothing to choose.")
    return winner.block


def _write(file: str, source: TextSource, options: Options, block: str) -> None:
    from vecc.cli.tuning.blocks import with_block, without_block
    from vecc.driver import interface_of

    if read_pipeline(file) != source.text:
        raise Error(f"{file} changed while it was being tuned, so nothing was written", help="paste the schedule above")
    text = with_block(without_block(read_bytes(file).decode(), options.target.name), block)
    try:
        plain = replace(options, assume=())
        interface_of(replace(source, text=text).pipeline(plain), plain)
    except Error as error:
        message = f"nothing was written, since the schedule relies on --assume: {error.message}"
        raise Error(message, help="put the facts in the file, with assume(...)") from None
    write_files({Path(file): text})
    say(f"# written to {file}")
