"""The addresses that a block spans in a stretch of time, which bound what it brings into a cache."""

from __future__ import annotations

import numpy as np

from vecc.runtime.emulator.arrays import Array

_NOWHERE = np.iinfo(np.int64).max // 2


def spanned_sectors(time: Array, sector: Array, starts: Array, ends: Array) -> Array:
    """Of the touches at these times and sectors, those from each start to its end."""
    lows, highs = (np.full(max(time.max(), ends.max()) + 1, each) for each in (_NOWHERE, -_NOWHERE))
    np.minimum.at(lows, time, sector)
    np.maximum.at(highs, time, sector)
    spans, levels = np.zeros(len(starts), np.int64), np.log2(ends - starts + 1).astype(int)
    # Two runs of the same power of two cover any stretch.
    for level in range(levels.max() + 1):
        length, own = 1 << level, levels == level
        first, second = starts[own], ends[own] - length + 1
        spans[own] = np.maximum(highs[first], highs[second]) - np.minimum(lows[first], lows[second]) + 1
        lows, highs = np.minimum(lows[:-length], lows[length:]), np.maximum(highs[:-length], highs[length:])
    return np.maximum(spans, 0)
