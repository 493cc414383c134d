"""The CPU workloads as a careful user would write them in NumPy. Each takes its pipeline's inputs by name."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from benchmarks.workloads import Array

CHAIN_WEIGHTS = ((-1, 0, 2, 1, -2), (1, 3, 5, 2, 0), (2, 6, 24, 4, 1), (0, 3, 7, 3, -1), (-2, 1, 3, 2, 0))
PYRAMID_TAPS = (0.0625, 0.25, 0.375, 0.25, 0.0625)


def _shifted(array: Array, axis: int, count: int, step: int = 1) -> list[Array]:
    """The view that each of so many taps along an axis reads."""
    length = array.shape[axis] - count + 1
    return [array[(slice(None),) * axis + (slice(k, k + length, step),)] for k in range(count)]


def _filtered(array: Array, axis: int, taps: Sequence[float], step: int = 1) -> Array:
    views = _shifted(array, axis, len(taps), step)
    return reduce(np.add, (view if tap == 1 else tap * view for tap, view in zip(taps, views, strict=True) if tap))


def _separable(array: Array, taps: Sequence[float], step: int = 1) -> Array:
    return _filtered(_filtered(array, 1, taps, step), 0, taps, step)


def ramp(H: int, W: int) -> Array:
    return np.arange(H, dtype=np.int32)[:, None] + np.arange(W, dtype=np.int32)


def saxpy(a: Array, b: Array, alpha: float) -> Array:
    return alpha * a + b


def bias_relu(src: Array, bias: Array) -> Array:
    return np.maximum(src + bias, 0)


def brighten(src: Array, amount: int) -> Array:
    return np.minimum(src, 255 - amount) + amount


def difference(src: Array) -> Array:
    return np.diff(src)


def blur(src: Array) -> Array:
    return (_separable(np.pad(src, 1, "edge").astype(np.uint16), (1, 1, 1)) // 9).astype(np.uint8)


def jacobi(src: Array) -> Array:
    return 0.2 * (src[1:-1, 1:-1] + src[1:-1, :-2] + src[1:-1, 2:] + src[:-2, 1:-1] + src[2:, 1:-1])


def gray(src: Array) -> Array:
    return (sum(np.uint16(weight) * src[..., n] for n, weight in enumerate((77, 150, 29))) >> 8).astype(np.uint8)


def downsample(src: Array) -> Array:
    return ((_separable(src.astype(np.uint32), (1, 1), step=2) + 2) >> 2).astype(np.uint16)


def transpose(src: Array) -> Array:
    return np.ascontiguousarray(src.T)


def row_sum(src: Array) -> Array:
    return src.sum(axis=1)


def histogram(src: Array) -> Array:
    return np.bincount(src.ravel(), minlength=256)


def harris(src: Array, kappa: float) -> Array:
    luma = np.pad(0.299 * src[..., 0] + 0.587 * src[..., 1] + 0.114 * src[..., 2], 2, "edge")
    gx, gy = (_filtered(_filtered(luma, axis, (-1, 0, 1)), 1 - axis, (0.125, 0.25, 0.125)) for axis in (1, 0))
    sxx, syy, sxy = (_separable(product, (1, 1, 1)) for product in (gx * gx, gy * gy, gx * gy))
    return sxx * syy - sxy**2 - kappa * (sxx + syy) ** 2


def unsharp(src: Array, amount: float) -> Array:
    edge, value = np.pad(src, ((3, 3), (3, 3), (0, 0)), "reflect").astype(np.int32), src.astype(np.float32)
    blurred = _separable(edge, (1, 6, 15, 20, 15, 6, 1)).astype(np.float32) / 4096
    return np.rint(value + amount * (value - blurred)).clip(0, 255).astype(np.uint8)


def bilateral_grid(src: Array) -> Array:
    cell, bins, (height, width) = 8, 8, src.shape
    shape = ((height - 1) // cell + 6, (width - 1) // cell + 6, bins + 6)
    margin = 2 * cell + cell // 2
    level = np.pad(src.clip(0, 1), (margin, 5 * cell), "edge")[: shape[0] * cell, : shape[1] * cell]
    rows, columns = (np.arange(extent) // cell for extent in level.shape)
    places = np.ravel_multi_index((rows[:, None], columns, (level * bins + 0.5).astype(np.int32) + 2), shape).ravel()
    level, depth = level.ravel(), src.clip(0, 1) * bins
    near, (y, x) = depth.astype(np.int32), np.ogrid[:height, :width]

    def lerp(a: Array, b: Array, t: Array) -> Array:
        return a + t.astype(np.float32) * (b - a)

    def sliced(weights: Array | None) -> Array:
        grid = np.bincount(places, weights, np.prod(shape)).reshape(shape).astype(np.float32)
        grid = _separable(_filtered(grid, 2, (1, 4, 6, 4, 1)), (1, 4, 6, 4, 1))
        corners = [(y // cell + j, x // cell + i) for j in (0, 1) for i in (0, 1)]
        a, b, c, d = (lerp(grid[j, i, near], grid[j, i, near + 1], depth - near) for j, i in corners)
        return lerp(lerp(a, b, x % cell / cell), lerp(c, d, x % cell / cell), y % cell / cell)

    return sliced(level) / sliced(None)


def median3x3(src: Array) -> Array:
    def median(a: Array, b: Array, c: Array) -> Array:
        return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))

    column = _shifted(np.pad(src, 1, "edge"), 0, 3)
    low = reduce(np.maximum, _shifted(reduce(np.minimum, column), 1, 3))
    high = reduce(np.minimum, _shifted(reduce(np.maximum, column), 1, 3))
    return median(low, median(*_shifted(median(*column), 1, 3)), high)


def demosaic(raw: Array) -> Array:
    edge, out = np.pad(raw, 1, "reflect").astype(np.uint32), np.empty((*raw.shape, 3), np.uint16)
    here, across, down = [(1, 1)], [(1, 0), (1, 2)], [(0, 1), (2, 1)]
    cross, corners = across + down, [(0, 0), (0, 2), (2, 0), (2, 2)]
    sites = ((here, cross, corners), (across, here, down), (down, here, across), (corners, cross, here))
    for (y, x), site in zip(np.ndindex(2, 2), sites, strict=True):
        for channel, offsets in enumerate(site):
            total = sum(edge[y + j : j + raw.shape[0] : 2, x + i : i + raw.shape[1] : 2] for j, i in offsets)
            out[y::2, x::2, channel] = (total + len(offsets) // 2) // len(offsets)
    return out


def stencil_chain(src: Array) -> Array:
    image = np.pad(src, 16, "edge")
    for _ in range(8):
        image = (
            sum(_filtered(rows, 1, taps) for rows, taps in zip(_shifted(image, 0, 5), CHAIN_WEIGHTS, strict=True)) / 64
        )
    return image


def pyramid_blend(a: Array, b: Array, mask: Array) -> Array:
    """Every level keeps a margin, half as wide as the last, whose outer part is wrong and is never used."""

    def down(f: Array) -> Array:
        return _separable(np.pad(f, 2), PYRAMID_TAPS, step=2)

    def up(f: Array) -> Array:
        return _separable(np.pad(f.repeat(2, 0).repeat(2, 1), (0, 1)), (0.5, 0.5))

    def blend(p: Array, q: Array, t: Array, levels: int) -> Array:
        coarse: Array | int = 0
        if levels > 1:
            small_p, small_q = down(p), down(q)
            coarse, p, q = up(blend(small_p, small_q, down(t), levels - 1)), p - up(small_p), q - up(small_q)
        return coarse + (q + t * (p - q))

    margins = [(32, 32 + -extent % 8) for extent in a.shape]
    blended = blend(*(np.pad(each, margins, "edge") for each in (a, b, mask.clip(0, 1))), 4)
    return blended[32 : 32 + a.shape[0], 32 : 32 + a.shape[1]]
