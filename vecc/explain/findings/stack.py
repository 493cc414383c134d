"""Findings on what a kernel's own SASS keeps in local memory."""

from __future__ import annotations

from collections.abc import Iterator

from vecc.explain.report.model import Finding, KernelReport, Resources

_LEAST_COST = 0.05
_MOST_REGISTERS = 255
_TO_INDEX = (
    "index a thread's arrays only with constants, as in loops with #pragma unroll, or keep them in shared memory; "
    "with PTX in the binary, the finding names the array and its index"
)


def stack_findings(kernel: KernelReport) -> Iterator[Finding]:
    """Where there is PTX, it tells more of the arrays."""
    for use in kernel.stack_uses:
        if not (used := kernel.resources) or use.cost < _LEAST_COST:
            continue
        span = use.span or kernel.span
        if use.is_spill:
            message = (
                f"a thread's values do not fit its {used.registers} registers: its code stores "
                f"{used.spill_store_bytes} bytes of them to local memory, and loads {used.spill_load_bytes}"
            )
            yield Finding("spills", kernel.name, span, message, _to_stop_spilling(kernel, used), cost=use.cost)
        elif kernel.origin == "sass":
            message = f"each thread keeps arrays in its {used.stack_bytes} bytes of local memory, and not in registers"
            yield Finding("local-memory", kernel.name, span, message, _TO_INDEX, cost=use.cost)


def _to_stop_spilling(kernel: KernelReport, used: Resources) -> str:
    if kernel.origin == "triton":
        return "give each thread less of the block: use smaller blocks, or more warps"
    fewer = "keep fewer values at once in each thread, as with a smaller tile or less unrolling"
    if used.registers >= _MOST_REGISTERS:
        return fewer
    return f"{fewer}; or allow more registers, if __launch_bounds__ or -maxrregcount is what limits them"
