"""`python -m benchmarks.races [NAME...]`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.page import PAGE, rewrite
from benchmarks.races.race import Result, run
from benchmarks.races.suites import SIZES, SUITES, Suite, one_core


def _chosen(names: Sequence[str]) -> dict[Suite, list[str]]:
    chosen: dict[Suite, list[str]] = {}
    for name in names:
        if name in SUITES:
            chosen[SUITES[name]] = list(SUITES[name].module.CASES)
        elif suite := next((suite for suite in SUITES.values() if name in suite.module.CASES), None):
            chosen.setdefault(suite, []).append(name)
        else:
            raise click.BadParameter(f"no case or suite is called {name!r}", param_hint="NAME")
    return chosen


def _result(suite: Suite, name: str, size: str, peer_times: Path | None) -> Result:
    label = f"{name} {size}".strip()
    known = json.loads(peer_times.read_text()) if peer_times and peer_times.exists() else {}
    result = run(name, suite.race(name, size), known.get(label))
    if peer_times and label not in known:
        peer_times.write_text(json.dumps(known | {label: (result.peer, result.peer_ms)}, indent=1))
    times = f"{result.vecc_ms:9.3f} ms {result.ratio:6.2f}x {result.peer:14}"
    click.echo(f"{label:30}{times} first call {result.first_call_seconds:.2f} s", err=True)
    return result


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--size", "sizes", multiple=True, type=click.Choice(SIZES), help="Of the images. By default, all.")
@click.option(
    "--peer-times",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A JSON file that keeps the peers' times, so that a later run times only vecc.",
)
def main(names: tuple[str, ...], sizes: tuple[str, ...], peer_times: Path | None) -> None:
    """Race these cases or suites (halide, imaging, routines, ml, transformer) on one core, and print the times.

    With no NAME and no option, rewrite the tables in docs/performance.md.
    """
    with one_core():
        for suite, cases in _chosen(names or list(SUITES)).items():
            wanted = [size for size in suite.sizes if size in sizes] or suite.sizes
            text = suite.table({size: [_result(suite, name, size, peer_times) for name in cases] for size in wanted})
            click.echo(f"{text}\n")
            if not (names or sizes or peer_times):
                rewrite(PAGE, f"cpu-{suite.name}", text)


if __name__ == "__main__":
    main()
