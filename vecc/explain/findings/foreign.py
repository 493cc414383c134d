"""The findings on another compiler's kernels, in the words of their source."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.explain.findings.merge import joined_by_line
from vecc.explain.findings.stack import stack_findings
from vecc.explain.findings.wastes.collect import finding_of, waste_findings
from vecc.explain.names import kernel_name
from vecc.explain.report.model import Finding, Report


def foreign_findings(report: Report, general: Sequence[Finding], is_timed: bool) -> list[Finding]:
    """`general` has the findings that any kernel may have, which are in seconds if the call was timed."""
    if is_timed:
        found = joined_by_line([_reworded(each, report) for each in general])
    else:
        found = [*general, *(each for kernel in report.kernels for each in waste_findings(kernel))]
        found += (each for kernel in report.kernels for each in stack_findings(kernel))
    titles = {kernel.name: kernel.title for kernel in report.kernels}
    return [replace(each, title=each.title or kernel_name(titles[each.kernel])) for each in found]


def _reworded(finding: Finding, report: Report) -> Finding:
    """A waste names the term or the index at fault, and its advice is in the user's types."""
    kernel = next(each for each in report.kernels if each.name == finding.kernel)
    accesses = finding.accesses or kernel.accesses
    wasteful = [(each, each.waste) for each in accesses if each.waste and each.waste.code == finding.code]
    if not wasteful:
        return finding
    told = finding_of([max(wasteful, key=lambda pair: pair[1].cost)], kernel)
    return replace(finding, span=told.span, message=told.message, advice=told.advice)
