"""The programs of testdata/workloads/routines, each against the one call of OpenCV or NumPy that does its job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from benchmarks.races.imaging import F32, U8, Entry, aligned, empty, noise, opencv, photo, race_of
from benchmarks.races.race import PIPELINES, Race


def race(name: str, height: int, width: int) -> Race:
    return race_of(PIPELINES / "routines" / f"{name}.vp", CASES[name](height, width))


def _border(src, dst):
    return cv2.copyMakeBorder(src, 16, 16, 16, 16, cv2.BORDER_REFLECT_101, dst)


def _resize(src, shape, interpolation):
    return opencv(src, lambda s, d: cv2.resize(s, shape[1::-1], d, interpolation=interpolation), 1, shape)


def _row_argmax(h, w):
    src, found = noise(h, w), empty((h,), np.intp)
    return Entry({"src": src, "out": empty((h,), np.int32)}, {"NumPy": lambda: src.argmax(1, out=found)})


def _lookup(h, w):
    table = aligned(np.random.default_rng(0).permutation(256), U8)
    return opencv(photo(h, w, 3), lambda s, d: cv2.LUT(s, table, d), table=table)


def _pyramid_up(h, w):
    return replace(opencv(photo(h, w), cv2.pyrUp, shape=(2 * h, 2 * w)), compared=np.s_[:-2, :-2])


def _integral(h, w):
    src, sums = photo(h, w), empty((h + 1, w + 1), np.int32)
    return Entry({"src": src, "out": empty((h, w), np.int32)}, {"OpenCV": lambda: cv2.integral(src, sums)[1:, 1:]})


def _mean_deviation(h, w):
    arguments = {"src": (src := photo(h, w, 3)), "mean": empty((3,), np.float64), "out": empty((3,), np.float64)}
    return Entry(arguments, {"OpenCV": lambda: cv2.meanStdDev(src)[1][:, 0]}, 1e-6)


def _to_planes(h, w):
    src, planes = photo(h, w, 3), empty((3, h, w), F32)
    peers = {
        "OpenCV": lambda: cv2.dnn.blobFromImage(src, 0.0039, swapRB=True)[0],
        "NumPy": lambda: np.multiply(src.transpose(2, 0, 1)[::-1], F32(0.0039), planes),
    }
    return Entry({"src": src, "out": empty((3, h, w), F32)}, peers, 1e-6)


CASES: dict[str, Callable[[int, int], Entry]] = {
    "median3_rgb": lambda h, w: opencv(photo(h, w, 3), lambda s, d: cv2.medianBlur(s, 3, d)),
    "median3_gray": lambda h, w: opencv(photo(h, w), lambda s, d: cv2.medianBlur(s, 3, d)),
    "border": lambda h, w: opencv(photo(h, w, 3), _border, shape=(h + 32, w + 32, 3)),
    "row_argmax": _row_argmax,
    "resize_cubic": lambda h, w: _resize(photo(h, w), (h * 4 // 3, w * 4 // 3), cv2.INTER_CUBIC),
    "flip_rgb": lambda h, w: opencv(photo(h, w, 3), lambda s, d: cv2.flip(s, 1, d)),
    "rotate90_rgb": lambda h, w: opencv(
        photo(h, w, 3), lambda s, d: cv2.rotate(s, cv2.ROTATE_90_CLOCKWISE, d), shape=(w, h, 3)
    ),
    "transpose_gray": lambda h, w: opencv(photo(h, w), cv2.transpose, shape=(w, h)),
    "lookup": _lookup,
    "pyramid_up": _pyramid_up,
    "resize_area": lambda h, w: _resize(photo(h, w, 3), (h // 4, w // 4, 3), cv2.INTER_AREA),
    "integral": _integral,
    "mean_deviation": _mean_deviation,
    "to_planes": _to_planes,
    "in_range": lambda h, w: opencv(
        photo(h, w, 3), lambda s, d: cv2.inRange(s, (20,) * 3, (200,) * 3, d), shape=(h, w)
    ),
}
