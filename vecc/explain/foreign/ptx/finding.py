"""What the analysis of a foreign function says of one access."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from vecc.analysis.index.congruence import Congruence
from vecc.analysis.memory.warp import Request
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.runs import Remedy
from vecc.explain.report.model import ThreadStep
from vecc.ir.access import Access


class Finding(Struct, frozen=True):
    access: Access
    lanes: list[Lane]
    requests: Sequence[Request | None]
    alignment: Congruence
    """What is claimed of the first lane's address, less its constant offset."""
    remedy: Remedy | None = None
    notes: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    """Facts that are not known, and without which it faults."""
    step: ThreadStep | None = None
