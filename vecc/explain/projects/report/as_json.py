"""The report on many inputs as JSON. It has the shape of one input's, and adds `files`."""

from __future__ import annotations

from collections import Counter

from vecc.explain.projects.outcomes import Explained, Failure, Project
from vecc.explain.projects.report import summary
from vecc.explain.report.as_json import SCHEMA, Json, dump, finding_fields
from vecc.targets import Target


def render_json(project: Project[Json], source: str, target: Target, top: int | None) -> str:
    """Each product is a file's own report."""
    commonest = Counter((each.target, each.arch) for each in project.explained).most_common(1)
    target_name, arch = commonest[0][0] if commonest else (target.name, target.arch)
    kernels = [{"input": each.file, **kernel} for each in project.explained for kernel in each.product["kernels"]]
    return dump(
        {
            "schema": SCHEMA,
            "source": source,
            "target": target_name,
            "arch": arch,
            "notes": summary.notes_of(project, most_files=None),
            "files": list(map(_file, project.outcomes)),
            "estimate": None,
            "findings": list(map(finding_fields, project.findings[:top])),
            "kernels": kernels,
        }
    )


def _file(outcome: Explained[Json] | Failure) -> Json:
    if isinstance(outcome, Explained):
        fields = {name: outcome.product.get(name) for name in ("target", "arch", "notes", "estimate")}
        return {"file": outcome.file, **fields, "error": None}
    error = outcome.error
    place = {name: getattr(error.span, name, None) for name in ("file", "line", "column")}
    fields = {"target": None, "arch": None, "notes": [], "estimate": None}
    return {"file": outcome.file, **fields, "error": {"message": error.message, **place, "help": error.help}}
