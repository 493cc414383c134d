"""What is timed, most telling first. Nothing here compiles a pipeline, since that too may hang."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import click
from msgspec import Struct

from benchmarks.workloads import APPS, KERNELS, LAYOUTS, ROOT, Case, LayoutName, Workload, gpu_case, trial_case

NARROW_KERNELS = ("bias_relu", "brighten", "blur", "gray", "downsample", "histogram")
"""Those of 8 and 16 bits, where wide accesses matter most."""
Suite = Literal["kernels", "workloads", "apps", "fields"]
_LISTS: dict[Suite, str] = {"workloads": "workloads", "fields": "workloads/fields"}
"""The folders of testdata that have a `cases.txt`."""
_LARGEST_TRIAL_SIZE = 16


class Row(Struct, frozen=True):
    suite: Suite
    workload: Workload
    layout: LayoutName
    given: tuple[tuple[str, int], ...] = ()
    """Without these, the sizes are those of `gpu_case`."""
    is_heavy: bool = False
    moved_bytes: int | None = None
    """What it must read and write, if that is not all of its arrays."""

    @property
    def label(self) -> str:
        return " ".join([self.workload.name, *(f"{name}={value}" for name, value in self.given), self.layout])

    @property
    def is_listed(self) -> bool:
        """Whether it has sizes of its own, and no peers."""
        return self.suite in _LISTS

    def case(self, is_trial: bool) -> Case:
        if not self.is_listed:
            return (trial_case if is_trial else gpu_case)(self.workload, self.layout)
        given = tuple((name, min(value, _LARGEST_TRIAL_SIZE) if is_trial else value) for name, value in self.given)
        return Case(self.workload, self.layout, judge="cpu", given=given)


def all_rows() -> list[Row]:
    kernels = [Row("kernels", kernel, layout) for layout in reversed(LAYOUTS) for kernel in KERNELS]
    kernels.sort(key=lambda row: row.workload.name not in NARROW_KERNELS)
    return [*kernels, *_listed_rows("workloads"), *(Row("apps", app, layout) for layout in LAYOUTS for app in APPS)]


def chosen_rows(names: Sequence[str]) -> list[Row]:
    """Those of these suites, pipelines and labels, or all but those of `fields`."""
    rows = [*all_rows(), *(_listed_rows("fields") if names else ())]
    known = {row: {row.suite, row.workload.name, row.label} for row in rows}
    if unknown := set(names).difference(*known.values()):
        raise click.UsageError(f"there is no suite, pipeline or row named {min(unknown)!r}")
    return [row for row in rows if not names or known[row].intersection(names)]


def _listed_rows(suite: Suite) -> Iterator[Row]:
    for line in (ROOT / "testdata" / _LISTS[suite] / "cases.txt").read_text().splitlines():
        if words := line.partition("#")[0].split():
            folder, _, name = words[0].rpartition("/")
            given = {key: int(value) for key, value in (word.split("=") for word in words if "=" in word)}
            moved_bytes = given.pop("bytes", None)
            workload = Workload(name, f"../{_LISTS[suite]}/{folder}", tolerance=None)
            layout = "odd" if "odd" in words else "dense"
            yield Row(suite, workload, layout, tuple(given.items()), "heavy" in words, moved_bytes)
