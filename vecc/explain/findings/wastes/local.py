"""Arrays that a run-time index keeps in local memory, and not in registers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from vecc.explain.findings.wastes.prices import Priced, PricedKernel
from vecc.explain.findings.wastes.wording import is_readable
from vecc.explain.report.usage import LocalIndex, Waste

_LEAST_COST = 0.15
_MOST_NAMES = 2
_MOST_BYTES_IN_REGISTERS, _MOST_BYTES_IN_SHARED_MEMORY = 256, 512
"""For each thread. More would leave an SM too few warps."""
_SUBSCRIPTED = re.compile(r"([A-Za-z_][\w.]*)\s*(?=((?:\[(?:[^][]|\[[^][]*\])*\])+|\[))")
_CONSTANT_SUBSCRIPTS = re.compile(r"(\[\s*\d+\s*\])+")
_OF_AN_UNROLLED_LOOP = re.compile(r" if |\bturn\d*\b")
"""Such an index is the compiler's, and little like the one that was written."""
_ADVICE = {
    "loop": "put #pragma unroll on that loop, so that each index of {name} is a constant",
    "run-time-loop": "make that loop's bound a constant, such as a template parameter, and put #pragma unroll on it; "
    "or loop over all of {name}, unrolled, with the run-time bound as an `if` inside",
    "value": "index {name} only with constants, as in an unrolled loop over k that tests `if (k == index)`; "
    "or keep it in shared memory, laid out as [index][threadIdx.x]",
    "table": "make {name} `static const`, or a `__device__` array outside the function, so that there is one copy",
}
_FOR_A_PARAMETER = (
    "declare {name} as `const __grid_constant__` and do not write to it, so that it is read in place; "
    "or pass a pointer to it in global memory"
)


def indexed_at_run_time(each: Priced, kernel: PricedKernel) -> Waste | None:
    """Those that have the index share the cost of all local accesses. A stack or a queue has no better place."""
    index = each.usage.local_index
    if index is None or index.cause == "walk":
        return None
    if index.frame_bytes > _MOST_BYTES_IN_SHARED_MEMORY and not index.parameter and index.cause != "table":
        return None
    fellows = kernel.on("local", each.access.buffer)
    if each not in (culprits := _culprits(index, fellows)):
        return None
    cost = kernel.share_of(sum(x.cycles for x in fellows)) * each.cycles / (sum(x.cycles for x in culprits) or 1)
    arrays = _arrays_on_the_line(each, index, kernel)
    names = [index.parameter] if index.parameter else list(dict.fromkeys(name for name, _ in arrays))
    written = [f"`{text[1:-1]}`" for _, text in arrays if len(arrays) == 1 and text.count("[") == text.count("]") == 1]
    name = " or ".join(f"`{x}`" for x in names) if 0 < len(names) <= _MOST_NAMES else _unnamed(each)
    return Waste(
        "local-memory",
        _cause(index, name, _indices_on_the_line(each, culprits) or written),
        _advice(index).format(name=name if "`" in name else "the array"),
        cost,
        _LEAST_COST,
    )


def _culprits(index: LocalIndex, fellows: Sequence[Priced]) -> list[Priced]:
    """Of the accesses to one array, those that keep it in local memory."""
    indexed = [(x, x.usage.local_index.cause) for x in fellows if x.usage.local_index]
    if index.cause != "value" and any(cause == "walk" for _, cause in indexed):
        return []  # The loop fills or searches a stack, which stays there if it is unrolled.
    # A loop may only fill or copy an array that something else keeps there.
    by_value = [x for x, cause in indexed if not cause.endswith("loop")]
    found = by_value or [x for x, cause in indexed if cause != "loop"] or [x for x, _ in indexed]
    return [] if index.cause == "loop" and all(x.access.kind == "store" for x in found) else found


def _advice(index: LocalIndex) -> str:
    if index.parameter:
        return _FOR_A_PARAMETER
    if index.frame_bytes > _MOST_BYTES_IN_REGISTERS and index.cause != "table":
        return (
            f"a thread's arrays have {index.frame_bytes} bytes, too many for registers: make {{name}} smaller, "
            "or keep it in shared memory, laid out as [index][threadIdx.x]"
        )
    return _ADVICE[index.cause]


def _unnamed(each: Priced) -> str:
    """A line with no subscript only calls the function that has the array."""
    is_elsewhere = each.usage.has_source_line and each.access.span and "[" not in each.access.span.text
    return "an array in a function that this line calls" if is_elsewhere else "the array"


def _indices_on_the_line(each: Priced, culprits: Sequence[Priced]) -> list[str]:
    indices = (x.usage.local_index for x in (each, *culprits) if x.report.line == each.report.line)
    texts = dict.fromkeys(index.text for index in indices if index and index.cause == "value")
    return [text for text in texts if is_readable(text) and not _OF_AN_UNROLLED_LOOP.search(text)][:_MOST_NAMES]


def _cause(index: LocalIndex, name: str, indices: Sequence[str]) -> str:
    if index.cause == "table":
        return f"{name} is a table of constants that is indexed at run time, so each thread writes it to local memory"
    if index.cause == "value":
        indexed = f"{name} is indexed at run time{' by ' if indices else ''}{' and by '.join(indices)}"
    else:
        indexed = f"{name} is indexed by the counter of a loop that is not unrolled"
    if index.parameter:
        return f"{indexed}, so each thread copies the whole parameter to local memory"
    return f"{indexed}, so it is in local memory and not in registers"


def _arrays_on_the_line(each: Priced, index: LocalIndex, kernel: PricedKernel) -> list[tuple[str, str]]:
    """With their subscripts. The PTX has one name for all of a thread's arrays, so only the line can tell which."""
    elsewhere = {x.access.buffer for x in kernel.accesses if x.access.space != "local"}
    found = dict.fromkeys(_SUBSCRIPTED.findall(each.access.span.text if each.access.span else ""))
    arrays = [
        (name, text) for name, text in found if name not in elsewhere and not _CONSTANT_SUBSCRIPTS.fullmatch(text)
    ]
    # In `x[(i + j) % 5] * w[j]`, an index that takes a remainder is that of `x`, since `j` is only a part of it.
    wrapped = [(name, text) for name, text in arrays if "%" in text and " % " in index.text]
    words = {word for _, text in wrapped for word in re.findall(r"\w+", text)}
    return [(name, text) for name, text in arrays if text[1:-1].strip() not in words]
