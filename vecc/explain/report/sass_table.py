"""A row for each kernel that is known only as SASS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from vecc.explain.report.lines import CUT, Lines
from vecc.explain.report.model import KernelReport
from vecc.ir.errors import printable
from vecc.ir.wording import plural

_HEADER = ("registers", "spilled", "stack", "loads (n x bytes)", "stores")
_LEAST_TITLE_COLUMNS = 16


def write_sass_table(out: Lines, kernels: Sequence[KernelReport]) -> None:
    """Those that spill most come first. Spills and the stack are in bytes, and the widths are of global memory."""
    ranked = sorted(kernels, key=lambda each: -(each.resources.spill_store_bytes if each.resources else 0))
    fit = out.room - 2
    shown = ranked if len(ranked) <= fit else ranked[: max(1, int(fit) - 1)]
    rows = [("SASS of", *_HEADER), *((printable(each.title), *_cells(each)) for each in shown)]
    title, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    title = min(title, max(_LEAST_TITLE_COLUMNS, out.layout.columns - sum(others) - 2 * len(others)))
    out.lines.append("")
    for name, *cells in rows:
        name = name if len(name) <= title else name[: title - len(CUT)] + CUT
        padded = (
            x.rjust(size) if n < 3 else x.ljust(size) for n, (x, size) in enumerate(zip(cells, others, strict=True))
        )
        out.lines.append("  ".join((name.ljust(title), *padded)).rstrip()[: out.layout.columns])
    if unseen := len(ranked) - len(shown):
        out.write(f"{plural(unseen, 'more kernel')}: `--kernel` picks some, and `--why-scalar` lists all", dim=True)


def _cells(kernel: KernelReport) -> tuple[str, ...]:
    used = kernel.resources
    figures = (used.registers, used.spill_store_bytes, used.stack_bytes) if used else (0, 0, 0)
    return *(str(each or "-") for each in figures), _widths(kernel, "load"), _widths(kernel, "store")


def _widths(kernel: KernelReport, kind: str) -> str:
    own = (each for each in kernel.accesses if each.access.kind == kind and each.access.space in ("global", "generic"))
    counts = Counter(width for each in own for width in each.widths)
    return " + ".join(f"{counts[width]}x{width}" for width in sorted(counts, reverse=True)) or "-"
