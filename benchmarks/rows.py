"""`python -m benchmarks.rows [NAME...]`: estimates of row kernels of all lengths, against Triton's best block."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from statistics import geometric_mean

import click

from benchmarks.estimates.model import Estimated, estimate
from benchmarks.launches import Contender, Launch, vecc_contender
from benchmarks.markdown import table
from benchmarks.peers import triton_rows
from benchmarks.peers.common import portable
from benchmarks.peers.triton_kernels import compile_kernel
from benchmarks.peers.triton_launches import HIDDEN_ARGUMENTS, spelt
from benchmarks.recipes import Call
from benchmarks.workloads import Case, Workload

_APPS, _ML = "apps", "../workloads/ml"
_WORKLOADS = {
    "softmax": (_APPS, "H", "W"),
    "layer_norm": (_APPS, "H", "W"),
    "add_rms_norm": (_ML, "M", "N"),
    "cross_entropy": (_ML, "M", "V"),
    "quantize_fp8_groups": (_ML, "M", "K"),
}
_HEIGHTS, _WIDTHS = (8, 256, 4096, 65536), (128, 1024, 5120, 32768, 262144)
_MOST_ELEMENTS = 1 << 30
_GROUP = 128
_LONGEST_KEPT = 32768
_compile = cache(compile_kernel)


def _blocks(width: int) -> Iterator[tuple[int, int, int]]:
    """The rows, the elements of each and the warps of a block, as one would list them for `triton.autotune`."""
    whole = 1 << (width - 1).bit_length()
    for elements in (8, 16, 32) if whole <= _LONGEST_KEPT else ():
        warps = min(32, max(4, whole // elements // 32))
        yield max(1, 32 * warps * elements // whole), whole, warps
    if width > 4096:
        yield from ((1, block, warps) for block, warps in ((2048, 8), (8192, 32), (32768, 32)) if block < whole)


def _triton(case: Case, height: int, width: int) -> Iterator[Estimated]:
    buffers = case.workload.pipeline.plan.buffers
    if case.workload.name == "quantize_fp8_groups":
        height, width = height * width // _GROUP, _GROUP
    function = getattr(triton_rows, case.workload.name)
    types = (*("*" + spelt(each.type) for each in buffers), "i32", "i32")
    hinted = (*function.arg_names[: len(buffers)], "width")
    arguments = [*(each.name for each in buffers), *(each.to_bytes(4, "little") for each in (height, width))]
    for rows, block, warps in dict.fromkeys(_blocks(width)):
        kernel = _compile(function, types, hinted, warps, ROWS=rows, BLOCK=block, WHOLE=block >= width)
        grid, threads = (-(-height // rows), 1, 1), (32 * warps, 1, 1)
        launch = Launch(portable(kernel.asm["ptx"]), kernel.name, grid, threads, (), kernel.metadata.shared)
        call = Call.of(launch, [*arguments, *HIDDEN_ARGUMENTS])
        yield estimate(Contender("Triton", {}, lambda addresses, call=call: [call.at(addresses)]), case)  # type: ignore[misc]


def case_of(name: str, height: int, width: int) -> Case:
    folder, rows, columns = _WORKLOADS[name]
    given = ((rows, height), (columns, width // _GROUP if columns == "K" else width))
    return Case(Workload(name, folder), "dense", given=given)


def _ratio(name: str, height: int, width: int) -> float:
    case = case_of(name, height, width)
    return estimate(vecc_contender(case, gpu="H100"), case).seconds / min(
        e.seconds for e in _triton(case, height, width)
    )


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_WORKLOADS)))
def main(names: tuple[str, ...]) -> None:
    """Print vecc's estimated time on an H100 over that of the best Triton kernel. It needs Triton, but no GPU."""
    rows, ratios = [], []
    for name, height in ((name, height) for name in names or _WORKLOADS for height in _HEIGHTS):
        own = [_ratio(name, height, width) for width in _WIDTHS if height * width <= _MOST_ELEMENTS]
        rows.append([name, f"{height:,}", *(f"{each:.2f}" for each in own), *[""] * (len(_WIDTHS) - len(own))])
        ratios += own
    click.echo(table(["Pipeline", "Rows", *(f"{width:,}" for width in _WIDTHS)], rows))
    click.echo(f"\nThe geometric mean is {geometric_mean(ratios):.2f}, and the worst {max(ratios):.2f}.")


if __name__ == "__main__":
    main()
