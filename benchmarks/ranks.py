"""How well the CPU's predictor ranks the search's candidates against the clock: `python -m benchmarks.ranks [NAME...]`.

Each option of each decision is compiled and timed in turn, with the other decisions left to the search.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import click
from msgspec.structs import replace

import vecc
from benchmarks.markdown import figure, table
from benchmarks.page import PAGE, rewrite
from benchmarks.races.race import PIPELINES, least_times
from benchmarks.races.suites import one_core
from benchmarks.workloads import WORKLOADS, Case, Workload
from vecc.driver import Program
from vecc.sources import TextSource
from vecc.targets import Options, find_target

_IMAGE, _ROWS = {"H": 1024, "W": 2048}, {"M": 2048, "N": 2048}
CASES = {
    **dict.fromkeys(("blur", "jacobi", "harris", "unsharp", "demosaic", "median3x3"), _IMAGE),
    **dict.fromkeys(("softmax", "matvec", "imaging/gauss5_rgb", "imaging/box31", "imaging/dilate15"), _IMAGE),
    **dict.fromkeys(("imaging/canny_nms", "imaging/median5", "imaging/lbm"), _IMAGE),
    "imaging/conv_layer": {"H": 256, "W": 512},
    **dict.fromkeys(("ml/add_rms_norm", "ml/silu_mul"), _ROWS),
}
_TIE = 1.15


class _Program(Workload):
    @property
    def path(self) -> Path:
        return WORKLOADS[self.name].path if self.name in WORKLOADS else PIPELINES / f"{self.name}.vp"


class Option(NamedTuple):
    label: str
    predicted_seconds: float
    measured_ms: float


Decision = Sequence[Option]
"""The search's own choice comes first."""


def decisions(name: str) -> Iterator[tuple[str, Decision]]:
    """Those that bear on the kernels that run. Options that give the same kernels count once."""
    sizes, workload = CASES[name], _Program(name)
    source, case = (
        TextSource(workload.path.name, workload.path.read_text()),
        Case(workload, "dense", given=(*sizes.items(),)),
    )
    options, arguments = Options(find_target("cpu"), sizes=(*sizes.items(),)), case.arrays() | case.scalars
    pipeline, times = source.pipeline(options), dict[tuple[str, ...], float]()

    def kernels_with(picked: Options) -> tuple[str, ...]:
        program = Program(pipeline, picked)
        keys = tuple(program.kernel_key(step, step.variants[0]) for step in program.plan.steps)
        if keys not in times:
            compiled = vecc.Pipeline(source, picked, "cpu")
            compiled(**arguments)
            times[keys] = least_times({"vecc": lambda: compiled(**arguments)}, seconds=0.1)["vecc"]
        return keys

    for question, ranking in Program(pipeline, options).rankings.items():
        distinct: dict[tuple[str, ...], Option] = {}
        for label, seconds in ranking.items():
            keys = kernels_with(replace(options, picks=((question, label),)))
            distinct.setdefault(keys, Option(label, seconds, times[keys]))
        if len(distinct) > 1:
            yield question, list(distinct.values())


def _regret(found: Sequence[Decision]) -> float:
    """The time of the search's schedule over that of the best which differs from it in one decision."""
    return max((each[0].measured_ms / min(option.measured_ms for option in each) for each in found), default=1)


def _row(name: str, found: Sequence[Decision], regret: float) -> list[object]:
    pairs = [sorted(pair, key=lambda each: each.measured_ms) for each in found for pair in combinations(each, 2)]
    clear = [(quick, slow) for quick, slow in pairs if slow.measured_ms > _TIE * quick.measured_ms]
    right = sum(quick.predicted_seconds < slow.predicted_seconds for quick, slow in clear)
    share = f"{right} of {len(clear)}" + (f" ({right / len(clear):.0%})" if clear else "")
    return [name, len(found), sum(map(len, found)), share, f"{regret:.2f}"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(CASES))
def main(names: tuple[str, ...]) -> None:
    """Print each option's predicted and measured time. With no NAME, rewrite the table in docs/performance.md."""
    found: dict[str, list[Decision]] = {}
    with one_core():
        for name in names or CASES:
            found[name] = []
            for question, options in decisions(name):
                found[name].append(options)
                times = (f"{label}: {figure(1e3 * seconds)} / {figure(ms)}" for label, seconds, ms in options)
                click.echo(f"{name}, {question}, predicted / measured ms\n    {'; '.join(times)}", err=True)
    rows = [_row(name.rpartition("/")[2], own, _regret(own)) for name, own in found.items()]
    everything = [decision for own in found.values() for decision in own]
    rows.append(_row("all (geometric mean)", everything, geometric_mean(map(_regret, found.values()))))
    text = table(["case", "decisions", "options", "pairs ranked rightly", "chosen / best"], rows)
    click.echo(text)
    if not names:
        rewrite(PAGE, "cpu-ranks", text)


if __name__ == "__main__":
    main()
