"""Explains every input, and keeps of each report only what the whole needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.files import Source
from vecc.explain.findings.merge import merged
from vecc.explain.names import NoKernelMatches
from vecc.explain.projects.inputs import Input
from vecc.explain.projects.workers import Progress, run_apart
from vecc.explain.report.model import Finding, KernelReport, Report
from vecc.explain.request import Request
from vecc.files import STDIN, display_name
from vecc.ir.errors import Error

Product = TypeVar("Product")
KernelKey = tuple[str, str]
"""A kernel's symbol and its source file, which are the same in each input that includes it from a header."""

_RANKS = {".vp": 0, ".cu": 0, ".ptx": 1, ".ll": 2, ".bc": 3}
"""Of two files with the same kernels, the one with the lower rank has more to tell."""


class Explained(Struct, Generic[Product], frozen=True):
    file: str
    target: str
    arch: str
    kernels: frozenset[KernelKey]
    findings: tuple[Finding, ...]
    """Without their accesses."""
    notes: tuple[str, ...]
    unused_facts: tuple[str, ...]
    product: Product
    """What the caller made of the report."""


class Failure(Struct, frozen=True):
    file: str
    error: Error


class Project(Struct, Generic[Product], frozen=True):
    outcomes: list[Explained[Product] | Failure]
    """In the order of the inputs."""
    left_out: list[str]
    """Files of a folder that are parts or copies of other inputs."""

    @property
    def explained(self) -> list[Explained[Product]]:
        return [each for each in self.outcomes if isinstance(each, Explained)]

    @property
    def failures(self) -> list[Failure]:
        return [each for each in self.outcomes if isinstance(each, Failure)]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return merged(finding for each in self.explained for finding in each.findings)

    @property
    def kernel_count(self) -> int:
        return len({key for each in self.explained for key in each.kernels})


def explain_inputs(
    inputs: Sequence[Input],
    request: Request,
    product: Callable[[Report], Product],
    *,
    jobs: int,
    as_error: Callable[[Exception], Error],
    progress: Progress,
) -> Project[Product]:
    """`product` runs in a worker, and its result must pickle. `as_error` words whatever exception a worker meets."""
    request = replace(request, needs_every_fact=len(inputs) == 1)
    piped = Source.read(STDIN) if any(each.file == STDIN for each in inputs) else None

    def task(each: Input) -> Explained[Product]:
        source = piped if piped and each.file == STDIN else each.read()
        return each.explain(source, request, lambda report: _digest(report, product(report)))

    results = run_apart([partial(task, each) for each in inputs], jobs, as_error, progress)
    if len(inputs) > 1 and all(isinstance(result, NoKernelMatches) for result in results):
        raise Error(f"no kernel of any file matches {request.kernel!r}")
    outcomes = [
        (each, Failure(display_name(each.file), result) if isinstance(result, Error) else result)
        for each, result in zip(inputs, results, strict=True)
        if len(inputs) == 1 or not isinstance(result, NoKernelMatches)
    ]
    project = _without_repeats(outcomes)
    if not project.failures:
        _check_facts(project.explained)
    return project


def _digest(report: Report, product: Product) -> Explained[Product]:
    kernels = frozenset(_key(kernel, report) for kernel in report.kernels)
    findings = tuple(replace(finding, accesses=()) for finding in report.findings or ())
    notes, unused = report.notes, report.unused_facts
    return Explained(report.source, report.target, report.arch, kernels, findings, notes, unused, product)


def _key(kernel: KernelReport, report: Report) -> KernelKey:
    files = (each.access.span.file for each in kernel.accesses if each.access.span)
    return kernel.name, os.path.realpath(report.source if report.is_pipeline else min(files, default=report.source))


def _check_facts(explained: Sequence[Explained[Product]]) -> None:
    """A fact need only be about some kernel of some file."""
    for fact in explained[0].unused_facts if explained else ():
        if all(fact in each.unused_facts for each in explained):
            help = "parameters go by name, or as arg0, arg1..."
            raise Error(f"no kernel of any file has the parameters of the fact {fact!r}", help=help)


def _without_repeats(outcomes: list[tuple[Input, Explained[Product] | Failure]]) -> Project[Product]:
    whole = [outcome for each, outcome in outcomes if isinstance(outcome, Explained) and not each.is_part]
    in_wholes = {key for each in whole for key in each.kernels}
    by_stem: dict[str, list[Explained[Product]]] = {}
    for outcome in whole:
        by_stem.setdefault(_stem(outcome.file), []).append(outcome)
    project = Project[Product]([], [])
    for each, result in outcomes:
        if each.is_part:  # Many a part does not compile alone.
            is_repeat = isinstance(result, Failure) or result.kernels <= in_wholes
        else:
            is_repeat = not each.is_named and _is_compiled_from(result, by_stem.get(_stem(each.file), ()))
        if is_repeat:
            project.left_out.append(each.file)
        else:
            project.outcomes.append(result)
    return project


def _is_compiled_from(outcome: Explained[Product] | Failure, namesakes: Iterable[Explained[Product]]) -> bool:
    """Such as `build/blur.ptx` from `blur.vp`."""
    if isinstance(outcome, Failure):
        return False
    symbols = {symbol for symbol, _ in outcome.kernels}
    sources = (each for each in namesakes if _rank(each.file) < _rank(outcome.file))
    return any(symbol in symbols for each in sources for symbol, _ in each.kernels)


def _stem(file: str) -> str:
    return os.path.basename(file).partition(".")[0]


def _rank(file: str) -> int:
    return _RANKS.get(os.path.splitext(file)[1].lower(), len(_RANKS))
