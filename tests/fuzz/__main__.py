"""Run the fuzzer for long: `python -m tests.fuzz --count 10000 --jobs 8`."""

import gc
import os
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tests.fuzz.cases import ORACLES, PERIODS, Case, generate
from tests.fuzz.child import Died, in_child
from tests.fuzz.draft import THEMES
from tests.fuzz.oracles import judge
from tests.fuzz.outcomes import Outcome
from tests.fuzz.shrink import cpu_seconds, shrink

_BATCH = 50
"""Programs for each forked process. That is enough to pay for the fork, and bounds what a leak can take."""
_KILLED_AFTER_SECONDS = 180
"""Of CPU time. The judge's own limit cannot interrupt LLVM."""


class _Entry(Struct):
    seed: int
    outcome: Outcome
    cpu_seconds: float


class _Campaign(Struct):
    """Its folder has each failure, and a log with a line for each program."""

    folder: Path
    deadline: float
    shrink_seconds: int
    oracles: list[str]
    is_automatic: bool
    theme: str | None

    @property
    def log(self):
        return self.folder / "log.jsonl"

    def entries(self):
        return msgspec.json.Decoder(_Entry).decode_lines(self.log.read_bytes())

    def run_batch(self, seeds):
        """A crash of the compiler itself costs only the program that caused it."""
        while seeds and time.time() < self.deadline:
            try:
                return in_child(partial(self._run_each, seeds))
            except Died as death:
                how, seed = death.args
                self._record(self._case(seed), Outcome("failed", f"the fuzzer's process died: {how}"), 0)
                seeds = seeds[seeds.index(seed) + 1 :]
        return None

    def _case(self, seed):
        case = generate(seed, self.is_automatic, self.theme)
        return replace(case, oracles=self.oracles or case.oracles)

    def _run_each(self, seeds, note):
        for seed in seeds:
            if time.time() >= self.deadline:
                break
            note(seed)
            started = cpu_seconds()
            _die_after(_KILLED_AFTER_SECONDS + self.shrink_seconds)
            outcome = judge(case := self._case(seed))
            is_new = outcome.verdict == "failed" and all(each.outcome.cause != outcome.cause for each in self.entries())
            self._record(case, outcome, cpu_seconds() - started)
            if is_new and self.shrink_seconds and not outcome.cause.endswith("too slow"):
                self._path(case).write_text(str(shrink(case, outcome.cause, self.shrink_seconds)))

    def _path(self, case):
        return self.folder / f"{case.seed}.vp"

    def _record(self, case, outcome, seconds):
        if outcome.verdict == "failed":
            self._path(case).write_text(str(case))
            click.echo(f"{self._path(case)}: {outcome.cause}")
        with self.log.open("ab") as log:
            log.write(msgspec.json.encode(_Entry(case.seed, outcome, round(seconds, 3))) + b"\n")


def _die_after(seconds):
    _, hard = resource.getrlimit(resource.RLIMIT_CPU)
    if hard == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + seconds, hard))


def _summarize(entries):
    outcomes = [entry.outcome for entry in entries]
    tallies = {
        "Outcomes": Counter(each.verdict for each in outcomes),
        "Causes": Counter(f"{each.verdict}: {each.cause}" for each in outcomes if each.cause),
        "Passed, by oracle": Counter(check for each in outcomes for check in each.checks),
    }
    for title, tally in tallies.items():
        click.echo("\n".join([title, *(f"{times:7} {name}" for name, times in sorted(tally.items()))]))
    mean = sum(entry.cpu_seconds for entry in entries) / max(len(entries), 1)
    click.echo(f"{len(entries)} programs, {mean:.2f} s of CPU time each, shrinking aside")


def _replay(path, shrink_seconds):
    case = Case.parse(path.read_text())
    outcome = judge(case)
    if outcome.verdict == "failed" and shrink_seconds:
        case = shrink(case, outcome.cause, shrink_seconds)
        outcome = judge(case)
    click.echo(f"{path}: {outcome.verdict}")
    if outcome.verdict != "passed":
        click.echo(f"{case}\n{outcome.detail}")
    return outcome.verdict == "failed"


def _warm_up():
    """Forked processes then find everything imported."""
    text = "a: In[f32, W]\nout: Out[f32, W]\nout[x] = exp(a[x])\n"
    judge(Case(text, [{"W": 9}], oracles=list(ORACLES)))
    gc.freeze()
    gc.set_threshold(50_000)  # The compiler makes few cycles.


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--count", default=10_000, show_default=True, help="How many programs to run.")
@click.option("--seed", default=0, show_default=True, help="That of the first program. The others follow in order.")
@click.option("--seconds", default=float("inf"), help="Start no program after this long.")
@click.option("--jobs", default=1, type=click.IntRange(1), show_default=True, help="How many processes to use.")
@click.option("--shrink", "shrink_seconds", default=30, show_default=True, help="CPU seconds to shrink a failure in.")
@click.option("--failures", default="build/fuzz", type=click.Path(path_type=Path), show_default=True)
@click.option("--resume", is_flag=True, help="Skip the seeds in the folder's log, and count them in the summary.")
@click.option(
    "--oracle", "oracles", multiple=True, type=click.Choice(ORACLES), help="Use just these, on every program."
)
@click.option("--automatic", is_flag=True, help="Write no schedules, so that the search decides everything.")
@click.option("--theme", type=click.Choice([*THEMES, *PERIODS]), help="Write only programs of this kind.")
def main(files, count, seed, seconds, jobs, shrink_seconds, failures, resume, oracles, automatic, theme):
    """Run random programs, and save each that fails. With FILES, run those saved cases again."""
    os.environ.setdefault("VECC_VERIFY", "1")
    if files:
        sys.exit(sum(_replay(path, shrink_seconds) for path in files) > 0)
    campaign = _Campaign(failures, time.time() + seconds, shrink_seconds, list(oracles), automatic, theme)
    failures.mkdir(parents=True, exist_ok=True)
    campaign.log.open("a" if resume else "w").close()
    seeds = sorted({*range(seed, seed + count)} - {entry.seed for entry in campaign.entries()})
    size = min(_BATCH, len(seeds) // jobs + 1)
    _warm_up()
    pool = ProcessPoolExecutor(jobs, get_context("fork"))
    try:
        list(pool.map(campaign.run_batch, [seeds[first : first + size] for first in range(0, len(seeds), size)]))
    finally:
        pool.shutdown(cancel_futures=True)
        _summarize(entries := campaign.entries())
    sys.exit(any(entry.outcome.verdict == "failed" for entry in entries))


if __name__ == "__main__":
    main()
