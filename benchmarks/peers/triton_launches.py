"""Compiles the Triton kernels with no GPU, told what Triton's JIT would find out from each case's arguments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import triton

from benchmarks.launches import Launch
from benchmarks.peers import triton_kernels as kernels
from benchmarks.peers.common import HISTOGRAM_ROWS, packed, portable, row_arguments
from benchmarks.recipes import Call, Recipe
from benchmarks.workloads import HAND_WRITTEN, Case, Workload
from vecc.ir.types import Type
from vecc.runtime.planning import Extents

_TUNED_BLOCKS = ((256, 4), (512, 4), (1024, 4), (2048, 4), (4096, 4), (1024, 8), (4096, 8))
"""The elements and the warps of a block, as one would list them for `triton.autotune`."""
_TUNED_TILES = ((32, 4), (32, 8), (64, 4), (64, 8))
_TUNED_ROW_WARPS = (8, 4, 16)
_compile = cache(kernels.compile_kernel)
HIDDEN_ARGUMENTS = [bytes(8)] * 2
"""Triton adds two pointers to scratch memory, which these kernels do not use."""


def recipes(workload: Workload, cases: Sequence[Case]) -> Iterator[Recipe]:
    for case in cases if workload.name in HAND_WRITTEN else ():
        usual, *others = _configurations(case)
        for variant, calls in _variants(case, *usual):
            yield Recipe(f"Triton {variant}", case, calls)
        for block, warps in others if case.is_timed else ():
            for variant, calls in _variants(case, block, warps):
                yield Recipe(f"Triton {variant} {block}x{warps}", case, calls)


def _configurations(case: Case) -> list[tuple[int, int]]:
    """Each BLOCK with its warps. The first is the usual choice, and the rest are for a GPU to choose among."""
    if case.workload.name == "transpose":
        return list(_TUNED_TILES)
    if case.workload.name in ("softmax", "layer_norm"):
        return [(triton.next_power_of_2(case.shape("out")[1]), warps) for warps in _TUNED_ROW_WARPS]
    sixteen_bytes_a_thread = (4 * 32 * 16 // case.workload.buffer(case.workload.per).type.bytes, 4)
    return list(dict.fromkeys([sixteen_bytes_a_thread, *_TUNED_BLOCKS]))


def _variants(case: Case, block: int, warps: int) -> Iterator[tuple[str, list[Call]]]:
    name = case.workload.name
    function, (height, width) = getattr(kernels, name), case.shape(case.workload.per)
    across = triton.cdiv(width, block)

    def call(function: Any, grid: Extents, **constants: object) -> Call:
        return _call(case, function, grid, warps, BLOCK=block, **constants)

    if name == "transpose":
        yield "plain", [call(function, (across, triton.cdiv(height, block), 1))]
    elif name in ("row_sum", "softmax", "layer_norm"):
        yield "plain", [call(function, (height, 1, 1))]
    elif name == "histogram":
        clear, down = _call(case, kernels.clear_histogram, (1, 1, 1), 4), triton.cdiv(height, HISTOGRAM_ROWS)
        yield "plain", [clear, call(function, (across, height, 1))]
        yield "privatised", [clear, call(kernels.private_histogram, (across, down, 1), ROWS=HISTOGRAM_ROWS)]
    else:
        forms = {"plain": (function, False), "peeled": (function, True)}
        if name == "downsample":
            forms["split"] = (kernels.downsample_split, False)
        for variant, (value, peel) in forms.items():
            yield variant, [call(kernels.pointwise, (across, height, 1), VALUE=value, PEEL=peel)]


def _call(case: Case, function: Any, grid: Extents, warps: int, **constants: object) -> Call:
    types, multiples_of_16 = {}, []
    for role, value in row_arguments(case).items():
        if isinstance(value, str):
            types[role], number = "*" + spelt(case.workload.buffer(value).type), case.offset_bytes(value)
        else:
            types[role], number = "i64" if role in ("a", "b", "c") else "i32", value
        multiples_of_16 += [role] * (number % 16 == 0)
    scalars = [each.variable.type for each in case.workload.pipeline.plan.parameters if each.default is not None]
    types["scalar"] = spelt(scalars[0]) if scalars else "i32"
    kernel = _compile(function, tuple(types.values()), tuple(multiples_of_16), warps, **constants)
    launch = Launch(portable(kernel.asm["ptx"]), kernel.name, grid, (32 * warps, 1, 1), (), kernel.metadata.shared)
    return Call.of(launch, [*packed(case), *HIDDEN_ARGUMENTS])


def spelt(type: Type) -> str:
    return str(type).replace("f", "fp") if str(type).startswith("f") else str(type)
