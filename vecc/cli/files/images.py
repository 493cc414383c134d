"""Pictures as buffers. Channels and types are converted only where nothing is lost."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from PIL import UnidentifiedImageError

from vecc.cli.files.image_formats import TooLarge, decode, encode, format_of, opaque
from vecc.ir.errors import Error
from vecc.ir.expr import Op
from vecc.ir.layout import MAX_CHANNELS, channel_count
from vecc.ir.pipeline import Buffer
from vecc.ir.printer import show
from vecc.ir.types import BOOL, U8, U16, Type
from vecc.runtime.arguments.layout import element_type, numpy_lacks, numpy_type, truncated_to

Array = np.ndarray[Any, Any]

_CHANNEL_NAMES = {1: "grey", 2: "grey with alpha", 3: "RGB", 4: "RGBA"}
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "GIF")
_EXACT_FORMATS = ("PNG", "TIFF")
"""They hold all that their writers accept, so reading the file back would only cost time."""
_EXACT_UNREADABLE = {"EPS": ("grey", "RGB"), "PDF": ("bool", "grey with alpha", "RGBA"), "PALM": ("bool",)}
"""What is written whole in the formats that cannot be read back. PDF would hold grey and RGB as JPEG."""


def _declared(buffer: Buffer) -> str:
    return f"{buffer.name} is {buffer.direction}[{', '.join([str(buffer.type), *map(show, buffer.shape)])}]"


def _channel_axis(buffer: Buffer) -> int:
    """The last, unless only the first is a small constant, as in `[3, H, W]`."""
    first, _, last = (size.op is Op.CONST and size.integer <= MAX_CHANNELS for size in buffer.shape)
    return 0 if first and not last else 2


def _with_rank(buffer: Buffer, rank: int) -> Buffer:
    """With as many sizes in place of `...` as that takes."""
    own = buffer.shape[buffer.leading :]
    return replace(buffer, shape=buffer.shape[:1] * (rank - len(own)) + own, leading=0) if buffer.leading else buffer


def _fitted_to(pixels: Array, buffer: Buffer, types: Sequence[Type]) -> Buffer:
    """A generic buffer takes the image's own type if it can, and its `...` takes only the axes that are left over."""
    own, sample = buffer.shape[buffer.leading :], pixels[:0]
    holding = [type for type in types if _with_type(sample, replace(buffer, type=type)) is not None]
    type = next((each for each in holding if each is element_type(pixels.dtype)), [*holding, buffer.type][0])
    has_channels = channel_count(buffer.shape) or (pixels.shape[2] > 1 and len(own) < 2)
    return _with_rank(replace(buffer, type=type), 3 if has_channels else 2)


def read_image(data: bytes, path: Path, buffer: Buffer, types: Sequence[Type] = ()) -> Array:
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels = decode(data)
    except UnidentifiedImageError:
        message = f"{path}, given as {buffer.name}, is neither a .npy file nor an image of a known format and depth"
        raise Error(message) from None
    except (MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:  # The decoders raise all kinds on a damaged file.
        raise Error(f"cannot read the image {path}: {error}") from None
    found = f"{path} is {_channels_name(pixels)} of {element_type(pixels.dtype)}, but {_declared(buffer)}"
    buffer = _fitted_to(pixels, buffer, types)
    if len(buffer.shape) not in (2, 3):
        raise Error(found, buffer.span, "an image fills a buffer of 2 or 3 axes; use a .npy file")
    wanted = buffer.shape[_channel_axis(buffer)] if len(buffer.shape) == 3 else None
    channels = _with_channels(
        pixels, 1 if wanted is None else wanted.integer if wanted.op is Op.CONST else pixels.shape[2]
    )
    if channels is None:
        raise Error(f"{found}, so colour or transparency would be lost", buffer.span, "convert the image first")
    if (converted := _with_type(channels, buffer)) is None:
        raise Error(f"{found}, which cannot hold its values", buffer.span, "convert the image, or declare a wider type")
    return converted[..., 0] if wanted is None else np.moveaxis(converted, 2, _channel_axis(buffer))


def _channels_name(pixels: Array) -> str:
    return _CHANNEL_NAMES.get(pixels.shape[2], f"{pixels.shape[2]} channels")


def _with_channels(pixels: Array, count: int) -> Array | None:
    if count == pixels.shape[2]:
        return pixels
    if count not in _CHANNEL_NAMES or pixels.shape[2] not in _CHANNEL_NAMES:
        return None
    full = opaque(pixels.dtype)
    has_alpha, wants_alpha = pixels.shape[2] % 2 == 0, count % 2 == 0
    colour = pixels[..., :-1] if has_alpha else pixels
    alpha = pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], full)
    if (count < 3 and (colour != colour[..., :1]).any()) or (not wants_alpha and (alpha != full).any()):
        return None
    colour = colour[..., :1] if count < 3 else np.broadcast_to(colour, (*colour.shape[:2], 3))
    return np.concatenate([colour, alpha], axis=2) if wants_alpha else colour


def _with_type(pixels: Array, buffer: Buffer) -> Array | None:
    """Values are kept as they are, not scaled."""
    if pixels.dtype == bool and buffer.type is not BOOL:
        pixels = pixels * np.uint8(U8.max)
    if numpy_lacks(buffer.type):
        return truncated_to(buffer.type, pixels) if 8 * pixels.itemsize <= buffer.type.format.digits else None
    dtype = numpy_type(buffer.type)
    # NumPy calls it safe to round a 64-bit integer to a float.
    fits = dtype == pixels.dtype or (np.can_cast(pixels.dtype, dtype) and dtype.itemsize > pixels.itemsize)
    return pixels.astype(dtype, copy=False) if fits else None


def image_encoder(path: Path, buffer: Buffer) -> Callable[[Array], bytes]:
    if (format := format_of(path.suffix)) is None:
        raise Error(f"cannot tell how to write {path}", help="end its name with .npy, or with an image's .png or .tif")

    def refusal(reason: str) -> Error:
        help = "write a .npy file" if format == "TIFF" or numpy_lacks(buffer.type) else "write a .npy or a .tif file"
        return Error(f"cannot write {path} as {format}: {reason}", buffer.span, help)

    if len(_with_rank(buffer, 2).shape) not in (2, 3) or not _may_hold(format, buffer.type):
        raise refusal(_declared(buffer))

    def encode_whole(array: Array) -> bytes:
        is_batch = array.ndim > len(buffer.shape) - buffer.leading >= 2 and not channel_count(buffer.shape)
        if is_batch or array.ndim not in (2, 3):
            raise refusal(f"the shape of {buffer.name} is {array.shape}")
        pixels = np.moveaxis(array, _channel_axis(_with_rank(buffer, 3)), 2) if array.ndim == 3 else array[..., None]
        if not pixels.size or pixels.shape[2] > (1 if buffer.type is BOOL else MAX_CHANNELS):
            raise refusal(f"the shape of {buffer.name} is {array.shape}")
        try:
            with warnings.catch_warnings(action="ignore"):
                loss = _loss(pixels, data := encode(pixels, format), format)
        except (MemoryError, ModuleNotFoundError):
            raise
        except TooLarge as error:
            raise refusal(str(error)) from None
        except Exception:  # The encoders raise all kinds, and some write a file that cannot be read.
            raise refusal(f"it cannot hold {buffer.type} of the shape {array.shape}") from None
        if loss:
            raise refusal(loss)
        return data

    return encode_whole


def _may_hold(format: str, type: Type) -> bool:
    return (
        type in (BOOL, U8) or (type is U16 and format in ("PNG", "PPM")) or (format == "TIFF" and not numpy_lacks(type))
    )


def _loss(pixels: Array, data: bytes, format: str) -> str | None:
    """What reading `data` would not give back of `pixels`. A lossy format may change colours, and nothing else."""
    if format in _EXACT_FORMATS:
        return None
    if format in _EXACT_UNREADABLE:
        kind = "bool" if pixels.dtype == bool else _channels_name(pixels)
        return None if kind in _EXACT_UNREADABLE[format] else "its samples would change"
    stored = decode(data)
    if stored.shape[:2] != pixels.shape[:2]:
        return f"it would be resized to {stored.shape[1]} x {stored.shape[0]}"
    before, after = (_as_rgba(each) for each in (pixels, stored))
    if not np.array_equal(before[..., 3], after[..., 3]):
        return "its alpha would be lost or changed"
    return None if format in _LOSSY_FORMATS or np.array_equal(before, after) else "its samples would change"


def _as_rgba(pixels: Array) -> Array:
    rgba = _with_channels(pixels * np.uint8(U8.max) if pixels.dtype == bool else pixels, 4)
    assert rgba is not None
    return rgba
