"""The programs of testdata/workloads/imaging, against OpenCV, numba and PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path

import cv2
import numpy as np

from benchmarks.races.race import PIPELINES, Call, Race
from benchmarks.workloads import Array, WrongResult
from vecc.runtime.arguments.layout import aligned_bytes

U8, F32 = np.uint8, np.float32


@dataclass(frozen=True)
class Entry:
    """vecc's arguments, and peers that each return what vecc should leave in `out`, to within `tolerance`."""

    arguments: dict[str, Array]
    peers: dict[str, Call]
    tolerance: float = 0
    expected: Call | None = None
    """For when the peers do the same work but give something else."""
    compared: tuple[slice, ...] = ()
    """All of `out` but an edge at which the peers have a rule of their own."""


CASES: dict[str, Callable[[int, int], Entry]] = {}


def case(make):
    CASES[make.__name__] = make
    return make


def race(name: str, height: int, width: int) -> Race:
    return race_of(PIPELINES / "imaging" / f"{name}.vp", CASES[name](height, width))


def race_of(path: Path, entry: Entry) -> Race:
    cv2.setNumThreads(1)

    def check(call: Call) -> None:
        call()
        expected = (entry.expected or next(iter(entry.peers.values())))()
        error = np.abs(entry.arguments["out"].astype(np.float64) - expected)[entry.compared]
        if wrong := np.count_nonzero(~(error <= entry.tolerance)):
            raise WrongResult(f"{path.stem}: {wrong} values differ from the peer's, by up to {error.max():.2g}")

    return Race(path, entry.arguments, lambda: entry.peers, check)


def empty(shape, dtype):
    """An array that starts on a cache line, so that neither side is at the allocator's mercy."""
    return aligned_bytes(prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def like(array):
    return empty(array.shape, array.dtype)


def aligned(array, dtype=None):
    copy = empty(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy


def noise(*shape, seed=0):
    return aligned(np.random.default_rng(seed).random(shape, F32))


def photo(h, w, *channels, seed=0):
    """Smooth shapes under a little noise: nearer to a photograph than white noise is."""
    coarse = cv2.resize(noise(h // 16 + 2, w // 16 + 2, *channels, seed=seed), (w, h), interpolation=cv2.INTER_CUBIC)
    return aligned(np.clip(240 * coarse + 16 * noise(h, w, *channels, seed=seed + 1), 0, 255), U8)


def opencv(src, call, tolerance=0, shape=None, **arguments):
    """The common race: `src` to `out` against one call of OpenCV."""
    out = empty(shape or src.shape, src.dtype)
    dst = like(out)
    return Entry({"src": src, "out": out, **arguments}, {"OpenCV": lambda: call(src, dst)}, tolerance)


@case
def gauss5_rgb(h, w):
    return opencv(photo(h, w, 3), lambda s, d: cv2.GaussianBlur(s, (5, 5), 0, d))


@case
def gauss5_any_channels(h, w):
    return gauss5_rgb(h, w)


@case
def box31(h, w):
    return opencv(photo(h, w), lambda s, d: cv2.blur(s, (31, 31), d, borderType=cv2.BORDER_REPLICATE), 1)


@case
def box_runtime(h, w):
    return box31(h, w)


@case
def resize_bilinear(h, w):
    oh, ow = h * 2 // 3, w * 2 // 3
    return opencv(photo(h, w, 3), lambda s, d: cv2.resize(s, (ow, oh), d), 1, (oh, ow, 3))


@case
def warp_affine(h, w):
    m = cv2.getRotationMatrix2D((w / 2, h / 2), 10, 0.95).astype(F32)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return opencv(photo(h, w, 3), lambda s, d: cv2.warpAffine(s, m, (w, h), d, flags), 1, m=m)


@case
def clahe(h, w):
    return opencv(photo(h, w), cv2.createCLAHE(2.0, (8, 8)).apply, 1)


@case
def median5(h, w):
    return opencv(photo(h, w), lambda s, d: cv2.medianBlur(s, 5, d))


@case
def canny_nms(h, w):
    return opencv(photo(h, w), lambda s, d: cv2.Canny(s, 60, 60, d))  # equal thresholds leave no hysteresis


@case
def guided(h, w):
    guide, src = aligned(photo(h, w) / 255, F32), aligned(photo(h, w, seed=5) / 255, F32)

    def mean(image):
        return cv2.blur(image, (17, 17), borderType=cv2.BORDER_REPLICATE)

    def peer():
        mi, mp = mean(guide), mean(src)
        a = (mean(guide * src) - mi * mp) / (mean(guide * guide) - mi * mi + F32(0.01))
        return mean(a) * guide + mean(mp - a * mi)

    return Entry({"guide": guide, "src": src, "out": like(src)}, {"OpenCV+NumPy": peer}, 1e-4)


@case
def dilate15(h, w):
    square = np.ones((15, 15), U8)
    return opencv(photo(h, w), lambda s, d: cv2.dilate(s, square, d))


@case
def stereo(h, w):
    left = photo(h, w)
    right = aligned(np.roll(left, -17, 1) // 2 + photo(h, w, seed=3) // 8 + 40)
    matcher = cv2.StereoBM.create(64, 9)  # which also prefilters, and refines to a sixteenth of a pixel

    def expected():
        a, b = np.pad(left, 4, "edge"), np.pad(right, ((4, 4), (68, 4)), "edge")
        differences = (cv2.absdiff(a, b[:, 64 - d : 72 - d + w]) for d in range(64))
        costs = [cv2.boxFilter(d, cv2.CV_16U, (9, 9), normalize=False)[4:-4, 4:-4] for d in differences]
        return np.argmin(costs, 0)

    arguments = {"left": left, "right": right, "out": like(left)}
    return Entry(arguments, {"OpenCV": lambda: matcher.compute(left, right)}, expected=expected)


@case
def iir_blur(h, w):
    from benchmarks.races import in_numba

    src, dst = noise(h, w), empty((h, w), F32)
    return Entry({"src": src, "out": like(src)}, {"numba": lambda: in_numba.iir(src, dst, F32(0.1))}, 1e-5)


@case
def lbm(h, w):
    from benchmarks.races import in_numba

    src = aligned(noise(9, h, w) + 1)
    dst = like(src)
    return Entry({"src": src, "out": like(src)}, {"numba": lambda: in_numba.lbm(src, dst, F32(1.7))}, 1e-4)


@case
def conv_layer(h, w):
    import torch

    torch.set_num_threads(1)
    src, weight, bias = noise(16, h // 4, w // 4), aligned(noise(16, 16, 3, 3) - 0.5), noise(16)
    tensors = [torch.from_numpy(array) for array in (src[None], weight, bias)]
    peers = {"PyTorch": lambda: torch.conv2d(*tensors, padding=1).relu_()[0].numpy()}
    return Entry({"src": src, "weight": weight, "bias": bias, "out": like(src)}, peers, 1e-4)
