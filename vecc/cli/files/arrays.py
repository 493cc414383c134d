"""Buffers in files: `.npy`, or through `images` a picture."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from vecc.ir.errors import Error
from vecc.ir.pipeline import Buffer
from vecc.ir.types import Type
from vecc.runtime.arguments.layout import aligned_bytes, aligned_copy, numpy_type

Array = np.ndarray[Any, Any]

_HEADER_READERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,
}


def read_array(path: Path, buffer: Buffer, types: Sequence[Type] = ()) -> Array:
    """Writable, and aligned so that a run does not depend on where the allocator happened to put it.

    `types` are those that the buffer may have, if it is declared with a choice.
    """
    try:
        with path.open("rb") as stream:
            if path.suffix.lower() in (".npy", ".npz") or stream.peek(6).startswith(npy.MAGIC_PREFIX):
                array = _read_npy(stream, path)
                # In C order, all leading axes merge into one.
                return aligned_copy(array) if buffer.leading and not array.flags.c_contiguous else array
            with _needing_image_libraries(path):
                from vecc.cli.files.images import read_image

                return aligned_copy(read_image(stream.read(), path, buffer, types))
    except OSError as error:
        raise Error(f"cannot read {path}, given as {buffer.name}: {error.strerror}") from None


def _read_header(stream: io.BufferedReader) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """`numpy.save` writes a `float8_e5m2` as `<f1`, which NumPy itself cannot read. It is taken as its bits."""
    start = stream.peek()
    if b"{'descr': '<f1'" not in start[:32]:
        return _HEADER_READERS[npy.read_magic(stream)](stream)
    as_bits = io.BytesIO(start.replace(b"<f1", b"|u1", 1))
    header = _HEADER_READERS[npy.read_magic(as_bits)](as_bits)
    stream.read(as_bits.tell())
    return header


def _read_npy(stream: io.BufferedReader, path: Path) -> Array:
    resave = "save one array of numbers with numpy.save"
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = _read_header(stream)
    except (KeyError, ValueError, TypeError, SyntaxError, TokenError):
        raise Error(f"{path} is not a .npy file, or its header is damaged or truncated", help=resave) from None
    if dtype.hasobject:
        raise Error(f"{path} holds pickled Python objects, which vecc does not load", help=resave)
    size = prod(shape) * dtype.itemsize
    try:
        # The header's claim is tested before it is allocated, where the file can say how long it is.
        found = os.fstat(stream.fileno()).st_size - stream.tell() if stream.seekable() else size
        if found < size or (found := stream.readinto((data := aligned_bytes(size)).data)) < size:
            raise Error(f"{path} is truncated: its shape {shape} needs {size} bytes of data, and it has {found}")
        return np.ndarray(shape, dtype, data.data, order="F" if is_fortran else "C")
    except (ValueError, TypeError):
        raise Error(f"{path} has the impossible shape {shape}") from None


def array_encoder(path: Path, buffer: Buffer) -> Callable[[Array], bytes]:
    """Raises at once if this kind of file cannot hold the buffer, so that no run is wasted."""
    if path.suffix.lower() in (".npy", ""):
        return partial(_encode_npy, numpy_type(buffer.type))
    with _needing_image_libraries(path):
        from vecc.cli.files.images import image_encoder

    return _needing_image_libraries(path)(image_encoder(path, buffer))


@contextmanager
def _needing_image_libraries(path: Path) -> Iterator[None]:
    """All else works on a machine without them."""
    try:
        yield
    except ModuleNotFoundError as error:
        help = "pip install pillow imagecodecs tifffile, or use a .npy file"
        raise Error(f"the image {path} needs the module {error.name}, which is not installed", help=help) from None


def _encode_npy(dtype: np.dtype[Any], array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array.view(dtype), allow_pickle=False)
    return stream.getvalue()
