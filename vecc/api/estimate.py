"""What `Pipeline.estimate` gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from vecc.api.compiled import compiling
from vecc.explain.estimates.gpus import target_for
from vecc.explain.pipelines.explain import explain_pipeline
from vecc.explain.report.estimate import EstimateReport, LaunchReport
from vecc.explain.report.lines import Lines, TextLayout
from vecc.explain.report.listing import write_findings
from vecc.explain.report.model import Finding
from vecc.explain.report.summary import write_estimate
from vecc.explain.request import Arguments, Request
from vecc.sources import PipelineSource
from vecc.targets import Options


class Estimate:
    """A call's time on a GPU as a model estimates it, and what limits it. It prints as a table."""

    def __init__(self, report: EstimateReport, findings: list[Finding]) -> None:
        self._report = report
        self.gpu: str = report.gpu
        self.seconds: float = report.seconds
        self.copy_seconds: float = report.copy_seconds
        """Of a plain copy that moves the bytes which the call cannot avoid."""
        self.known_error: str = report.known_error
        self.launches: list[LaunchReport] = list(report.launches)
        self.findings: list[Finding] = findings
        """Costliest first."""

    def __repr__(self) -> str:
        out = Lines(TextLayout(top=len(self.findings)))
        write_estimate(out, self._report)
        write_findings(out, self.findings)
        return out.text().rstrip()


def estimate_call(
    source: PipelineSource, options: Options, gpu: str | None, is_arch_chosen: bool, arguments: Mapping[str, Any]
) -> Estimate:
    request = Request(
        fixes=lambda _, access: access.lost_seconds > 0,
        findings=True,
        needs_estimate=True,
        gpu=gpu,
        arguments=lambda _: Arguments(arguments),
    )
    options = replace(options, target=target_for(gpu, options.target, is_arch_chosen))
    with compiling:
        report = explain_pipeline(source, options, request)
    assert report.estimate is not None
    return Estimate(report.estimate, list(report.findings or ()))
