"""The estimates as tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from statistics import geometric_mean

from benchmarks.estimates.model import MACHINE
from benchmarks.estimates.results import Result
from benchmarks.gpu.rows import NARROW_KERNELS, Row
from benchmarks.markdown import figure, table
from benchmarks.workloads import HAND_WRITTEN
from vecc.cost.accuracy import known_error

COMPILERS = ("Halide", "Triton", "nvcc")
TIE = 1.15
"""The model cannot tell apart two times that are within this factor."""
_GROUPS: dict[str, Callable[[Row], bool]] = {
    "Ordinary programs, streaming": lambda row: row.suite == "workloads" and not row.is_heavy,
    "Ordinary programs, heavy": lambda row: row.suite == "workloads" and row.is_heavy,
    "Other fields, streaming": lambda row: row.suite == "fields" and not row.is_heavy,
    "Other fields, heavy": lambda row: row.suite == "fields" and row.is_heavy,
    "Simple kernels, aligned rows": lambda row: (row.suite, row.layout) == ("kernels", "aligned"),
    "Simple kernels, odd rows, 32 bits": lambda row: _is_odd_kernel(row) and row.workload.name not in NARROW_KERNELS,
    "Simple kernels, odd rows, 8 and 16 bits": lambda row: _is_odd_kernel(row) and row.workload.name in NARROW_KERNELS,
    "Softmax and layer norm": lambda row: row.suite == "apps" and row.workload.name in HAND_WRITTEN,
    "Image apps": lambda row: row.suite == "apps" and row.workload.name not in HAND_WRITTEN,
}


def _is_odd_kernel(row: Row) -> bool:
    return (row.suite, row.layout) == ("kernels", "odd")


def headline(results: Sequence[Result]) -> str:
    groups = {name: [each for each in results if belongs(each.row)] for name, belongs in _GROUPS.items()}
    header = [
        "programs",
        "cases",
        "of a copy's speed",
        "slowest case",
        "best peer's time / vecc's",
        "wins, ties, losses",
    ]
    rows = ([name, *_summary(members)] for name, members in groups.items() if members)
    return (
        f"{table(header, rows)}\n\n"
        f"Estimates for an {MACHINE.name}, as geometric means of the cases that have one. "
        f"Times within {TIE - 1:.0%} of each other are a tie.\nThe model is {known_error()}."
    )


def _summary(members: Sequence[Result]) -> list[str]:
    done = [each for each in members if each.vecc]
    cases = str(len(members)) if done == list(members) else f"{len(done)} of {len(members)}"
    shares = [each.share_of_a_copy for each in done]
    speeds = [percent(geometric_mean(shares)), percent(min(shares))] if shares else ["", ""]
    if not (speedups := [each.speedup for each in done if each.peers]):
        return [cases, *speeds, "", ""]
    outcomes = Counter(map(_outcome, speedups))
    score = ", ".join(str(outcomes[each]) for each in ("win", "tie", "loss"))
    return [cases, *speeds, f"{geometric_mean(speedups):.2f}", score]


def against_peers(results: Sequence[Result]) -> str:
    header = ["pipeline", "copy", "vecc", *COMPILERS, "best peer", "its time / vecc's"]
    return table([*header, "its memory instructions / vecc's"], map(_peer_cells, results))


def _peer_cells(result: Result) -> list[str]:
    name, ours, best = result.row.label, result.vecc, result.best_peer()
    if not ours:
        return [name, "", f"**{result.failure}**", *[""] * (len(COMPILERS) + 3)]
    times = [_microseconds(each.seconds) if each else "" for each in (ours, *map(result.best_peer, COMPILERS))]
    compared = ["", "", ""]
    if best:
        counts = best.memory_instructions / ours.memory_instructions
        compared = [best.name, f"{result.speedup:.2f}, {_outcome(result.speedup)}", f"{counts:.1f}"]
    return [name, _microseconds(result.copy_seconds), *times, *compared]


def against_a_copy(results: Sequence[Result]) -> str:
    return table(["case", "copy", "vecc", "of a copy's speed", "launches", "limiter"], map(_copy_cells, results))


def _copy_cells(result: Result) -> list[object]:
    name, ours = result.row.label.removesuffix(" dense"), result.vecc
    if not ours:
        return [name, "", f"**{result.failure}**", "", "", ""]
    times = map(_microseconds, (result.copy_seconds, ours.seconds))
    return [name, *times, percent(result.share_of_a_copy), ours.launches, ours.limiter + "; spills" * ours.spills]


def _outcome(speedup: float) -> str:
    return "win" if speedup >= TIE else "loss" if speedup <= 1 / TIE else "tie"


def _microseconds(seconds: float) -> str:
    return figure(float(f"{1e6 * seconds:.3g}"))


def percent(share: float) -> str:
    """At least two significant digits, and no exponent."""
    return f"{share:.0%}" if share >= 0.1 else f"{Decimal(f'{100 * share:.2g}'):f}%"
