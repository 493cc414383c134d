"""Transposes of images with channels, in registers. Each pixel moves as one word, with a spare channel if it has 3."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.build import bitcast
from vecc.ir.expr import Expr
from vecc.ir.types import BOOL, U32, type_of
from vecc.lower.cpu.reloads import LoadRun, Location
from vecc.lower.cpu.shuffles import column_of, gathered, shuffled

_LEAST_PIXELS = 4


def column_of_pixels(locations: Sequence[Location]) -> Expr | None:
    """If these are the channels of one pixel in each of several rows that were loaded. All such columns share work."""
    runs = list(dict.fromkeys(run for run, _ in locations))
    element, channels = runs[0].first.variable.type.element, len(locations) // len(runs)
    if len(runs) < _LEAST_PIXELS or len(runs).bit_count() > 1 or channels < 2 or element is BOOL:
        return None
    padded = 1 << (channels - 1).bit_length()
    if (pixels := _pixels_per_row(runs, channels, padded)) is None:
        return None
    starts, rows = {run: run.start for run in runs}, {run: n for n, run in enumerate(runs)}
    places = [divmod((position - starts[run]) // element.bytes, channels) for run, position in locations]
    if any(pixel != places[0][0] for pixel, _ in places):
        return None
    words = _pixels_as_words(runs, pixels, channels, padded)
    column = column_of([(each, places[0][0]) for each in words])
    assert column
    picks = [padded * rows[run] + channel for (run, _), (_, channel) in zip(locations, places, strict=True)]
    return shuffled(bitcast(column, element.vector(padded * len(runs))), picks)


def _pixels_per_row(runs: Sequence[LoadRun], channels: int, padded: int) -> int | None:
    """None unless the rows are alike, and each pixel fits a word when it has `padded` channels."""
    element, size_bytes = runs[0].first.variable.type.element, runs[0].size_bytes
    pixels, rest = divmod(size_bytes, channels * element.bytes)
    # Longer pixels are as quickly loaded one by one.
    if padded * element.bytes > U32.bytes or rest or pixels < _LEAST_PIXELS or pixels.bit_count() > 1:
        return None
    if any(run.first.variable.type.element is not element or _span_bytes(run) != size_bytes for run in runs):
        return None
    return pixels


def _pixels_as_words(runs: Sequence[LoadRun], pixels: int, channels: int, padded: int) -> list[Expr]:
    word = type_of("u", padded * runs[0].first.variable.type.element.bits, pixels)
    spread = [channels * pixel + min(channel, channels - 1) for pixel in range(pixels) for channel in range(padded)]
    return [bitcast(shuffled(_whole(run), spread), word) for run in runs]


def _span_bytes(run: LoadRun) -> int | None:
    """None if it has gaps."""
    return run.size_bytes if max(run.picks) - run.start < run.size_bytes else None


def _whole(run: LoadRun) -> Expr:
    return gathered([run.picks[position] for position in sorted(run.picks)])
