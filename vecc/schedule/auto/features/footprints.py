"""What an access touches while some of its loops run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from vecc.ir.expr import Expr
from vecc.schedule.auto.features.bodies import AccessPattern


class Piece(NamedTuple):
    """Some values of a source variable, evenly spaced."""

    variable: Expr
    step: float
    values: float


class Run(NamedTuple):
    """Evenly spaced elements of one axis, or bytes of an array."""

    step: float
    values: float


def values_of(pieces: Iterable[Piece]) -> dict[Expr, float]:
    found: dict[Expr, float] = {}
    for variable, _, values in pieces:
        found[variable] = found.get(variable, 1) * values
    return found


def runs_on_axis(access: AccessPattern, axis: int, pieces: Sequence[Piece], with_offsets: bool = True) -> list[Run]:
    """Runs that overlap or touch are joined. Without offsets, it is for only one of a stencil's taps."""
    motion, extent = access.motions[axis], access.shape[axis]
    if motion.scattered_by:
        values = min(extent, prod(each.values for each in pieces if each.variable in motion.scattered_by))
        return [Run(extent / values, values)] if values > 1 else []
    runs = [Run(slope * p.step, p.values) for v, slope in motion.slopes for p in pieces if p.variable is v]
    if with_offsets and len(offsets := {point[axis] for point in access.points}) > 1:
        runs.append(Run((max(offsets) - min(offsets)) / (len(offsets) - 1), len(offsets)))
    joined: list[Run] = []
    for step, values in sorted(runs):
        if step < 1:
            step, values = 1, max(1, step * values)
        if joined and step <= joined[-1].step * joined[-1].values:
            last = joined.pop()
            step, values = last.step, last.values + step / last.step * (values - 1)
        if values > 1:
            joined.append(Run(step, min(values, max(1, extent / step))))
    return joined


def box_of(access: AccessPattern, pieces: Sequence[Piece]) -> list[int]:
    """From the lowest index to the highest, on each axis."""
    spans = ([run.step * (run.values - 1) for run in runs_on_axis(access, n, pieces)] for n in range(len(access.shape)))
    return [round(1 + sum(span)) for span in spans]


def byte_runs(access: AccessPattern, pieces: Sequence[Piece], with_offsets: bool = True) -> list[Run]:
    """In a dense array, with the shortest steps first."""
    found, stride = [], access.type.bytes
    for axis in reversed(range(len(access.shape))):
        found += [Run(step * stride, values) for step, values in runs_on_axis(access, axis, pieces, with_offsets)]
        stride *= access.shape[axis]
    return sorted(found)


def stretches(runs: Sequence[Run], element_bytes: float, gap_bytes: float = 0) -> tuple[float, float]:
    """How many separate stretches of memory the runs make, and the bytes of each. They reach over short gaps."""
    count, length = 1.0, element_bytes
    for step, values in runs:
        if step <= max(length, gap_bytes):
            length += step * (values - 1)
        else:
            count *= values
    return count, length


def units_touched(runs: Sequence[Run], element_bytes: float, unit_bytes: int, is_aligned: bool = True) -> float:
    """Sectors or cache lines, on average."""
    count, length = stretches(runs, element_bytes, unit_bytes)
    fits = is_aligned and (length % unit_bytes == 0 or unit_bytes % length == 0)
    return count * (max(1, length / unit_bytes) if fits else 1 + (length - element_bytes) / unit_bytes)
