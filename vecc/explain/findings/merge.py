"""One ranked list, with one entry for a source line, from the findings of any number of kernels and files."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from functools import cache

from msgspec.structs import replace

from vecc.explain.report.model import Finding
from vecc.explain.report.phrases import listing, subject_of


def merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The costliest finding on a line speaks for the others, such as those of a template's other instances.

    Findings in seconds stay apart: they are of one call, and each has another cure.
    """
    real_path = cache(os.path.realpath)
    groups: dict[Hashable, list[Finding]] = {}
    for number, each in enumerate(sorted(findings, key=rank)):
        key = (real_path(each.span.file), each.line) if each.span and each.seconds is None else number
        groups.setdefault(key, []).append(each)
    return tuple(sorted(map(_joined, groups.values()), key=rank))


def joined_by_line(findings: Iterable[Finding]) -> list[Finding]:
    """Of one call: the accesses of a line that have one fault are put right together."""
    groups: dict[Hashable, list[Finding]] = {}
    for number, each in enumerate(findings):
        is_joined = each.accesses and each.span and each.seconds
        groups.setdefault((each.code, each.file, each.line) if is_joined else number, []).append(each)
    return sorted((_summed(*group) for group in groups.values()), key=lambda x: (rank(x)[0], -(x.seconds or 0)))


def _summed(first: Finding, *others: Finding) -> Finding:
    if not others:
        return first
    group, subject = (first, *others), subject_of(first.accesses[0])
    subjects = listing(name for each in others if (name := subject_of(each.accesses[0])) != subject)
    return replace(
        first,
        message=f"{first.message}; likewise {subjects}" if subjects else first.message,
        seconds=sum(each.seconds or 0 for each in group),
        cost=first.cost and min(1, sum(each.cost or 0 for each in group)),
        accesses=tuple(access for each in group for access in each.accesses),
    )


def rank(finding: Finding) -> tuple[bool, float]:
    """Faults first, then the costliest."""
    return finding.code != "misaligned", -(finding.cost or 0)


def _has_one_cure(one: Finding, other: Finding) -> bool:
    """The first line of advice says what to do, and any more how a trial of it went."""
    return one.advice.partition("\n")[0] == other.advice.partition("\n")[0]


def _joined(group: list[Finding]) -> Finding:
    """Of the kernel that it describes, it also tells one more fault that the line has."""
    first = group[0]
    others = (each for each in group if each.kernel == first.kernel and each.code != first.code and each.cost)
    if first.cost and (other := next(others, None)):
        first = replace(
            first,
            message=f"{first.message}. Also {other.code}, {other.message}",
            advice=first.advice if _has_one_cure(first, other) else f"{first.advice}\n{other.advice}",
            cost=min(1, first.cost + (other.cost or 0)),
        )
    kernels = dict.fromkeys(name for each in group for name in each.kernels or (each.kernel,))
    return replace(first, kernels=tuple(kernels), accesses=tuple(x for each in group for x in each.accesses))
