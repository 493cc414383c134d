"""Explains every input, and keeps of each report only what the whole needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.files import Source
from vecc.explain.findings.merge import merged
from vecc.explain.names import NoKernelMatches
from vecc.explain.projects.inputs import Input
from vecc.explain.projects.repeats import Contents, repeats
from vecc.explain.projects.workers import Progress, run_apart
from vecc.explain.report.model import Finding, Report
from vecc.explain.request import Request
from vecc.files import STDIN, display_name
from vecc.ir.errors import Error

Product = TypeVar("Product")


class Explained(Struct, Generic[Product], frozen=True):
    file: str
    target: str
    arch: str
    contents: Contents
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
        return len({key for each in self.explained for key in each.contents.places})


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
        if each.compilation.is_cuda and not source.data.strip():  # Builds have these as placeholders.
            source = replace(source, data=b"// Empty.")
        return each.explain(source, request, lambda report: _digest(report, product(report)))

    results = run_apart([partial(task, each) for each in inputs], jobs, as_error, progress)
    if len(inputs) > 1 and all(isinstance(result, NoKernelMatches) for result in results):
        raise Error(f"no kernel of any file matches {request.kernel!r}")
    pairs = list(zip(inputs, results, strict=True))
    left_out = repeats([(each, None if isinstance(result, Error) else result.contents) for each, result in pairs])
    outcomes = [
        Failure(display_name(each.file), result) if isinstance(result, Error) else result
        for each, result in pairs
        if each.file not in left_out and (len(inputs) == 1 or not isinstance(result, NoKernelMatches))
    ]
    project = Project(outcomes, sorted(left_out))
    if not project.failures:
        _check_facts(project.explained)
    return project


def _digest(report: Report, product: Product) -> Explained[Product]:
    findings = tuple(replace(finding, accesses=()) for finding in report.findings or ())
    notes, unused = report.notes, report.unused_facts
    return Explained(report.source, report.target, report.arch, Contents.of(report), findings, notes, unused, product)


def _check_facts(explained: Sequence[Explained[Product]]) -> None:
    """A fact need only be about some kernel of some file."""
    for fact in explained[0].unused_facts if explained else ():
        if all(fact in each.unused_facts for each in explained):
            help = "parameters go by name, or as arg0, arg1..."
            raise Error(f"no kernel of any file has the parameters of the fact {fact!r}", help=help)
