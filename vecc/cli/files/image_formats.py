"""Between an image file's bytes and its samples, as `[H, W, C]`. What would change a sample raises `ValueError`.

Pillow knows the most formats, but squeezes every picture into a few modes: it rescales other depths, and cuts colour to
8 bits. So it identifies a file, and decodes only what it keeps whole. The rest goes to `imagecodecs`, and TIFF to
`tifffile`. Those two are imported when a file needs them.
"""

from __future__ import annotations

import io
import logging
import re
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from PIL import ExifTags, Image

Array = np.ndarray[Any, Any]

MAX_PIXELS = 2**31
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
"""Pillow refuses twice this. Its default is meant for servers that open strangers' files, and stops a large scan."""

for _library in ("imagecodecs", "tifffile"):  # They log remarks on metadata, which is not used.
    logging.getLogger(_library).addHandler(logging.NullHandler())

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_LIBPNG_SIDE_PIXELS = 1_000_000
_PCX_PALETTE_BYTES = 769
_DDS_CUBE_FACES, _DDS_VOLUME = 0xFC00, 0x200000
_FITS_FURTHER_AXIS = re.compile(rb"NAXIS[3-9] *= *(\d+)")
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_RESCALING_RAW_MODE = re.compile(r"(L|LA|[RGBAX]{3,4});\d")
"""Pillow's names for layouts of other than 8 bits that it unpacks into 8, such as `L;4`, `BGR;15` and `RGB;16B`."""


class TooLarge(ValueError):
    """A picture is past a limit of the library that would read or write it."""


def decode(data: bytes) -> Array:
    """Turned as the file's orientation says. One bit is `bool`, and true is white."""
    samples, orientation = _decode_tiff(data) if data.startswith(_TIFF_SIGNATURES) else _decode_other(data)
    samples = np.atleast_3d(samples.astype(samples.dtype.newbyteorder("="), copy=False))
    # EXIF numbers the eight ways to mirror and transpose a picture.
    samples = samples.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else samples
    return samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _require_one_frame(count: int, noun: str = "frames") -> None:
    if count != 1:
        raise ValueError(f"it has {count} {noun}, and a buffer takes one")


def _decode_other(data: bytes) -> tuple[Array, int | None]:
    if (position := _jpeg_depth_position(data)) and data[position] != 8:
        return _decode_deep_jpeg(data, position)
    image: Any = _open(data)
    samples = _DECODERS.get(image.format, _decode_with_pillow)(image, data)
    return samples, _orientation(image)


def _open(data: bytes) -> Any:
    image: Any = Image.open(io.BytesIO(data))
    if image.format != "MPO":  # A camera's further frames are previews.
        _require_one_frame(getattr(image, "n_frames", 1))
    if image.mode not in (*_PLAIN_MODES, "P", "PA"):
        raise ValueError(f"it is {image.mode}, which does not become RGB without loss")
    return image


def _orientation(image: Any) -> int | None:
    orientation: int | None = image.getexif().get(ExifTags.Base.Orientation)
    return orientation


def _jpeg_depth_position(data: bytes) -> int | None:
    """Where a JPEG file says how many bits a sample has: at the start of its frame header."""
    position = 2 if data.startswith(b"\xff\xd8") else len(data)
    while position + 4 < len(data) and data[position] == 0xFF:
        if (marker := data[position + 1]) in _JPEG_FRAME_MARKERS:
            return position + 4
        position += 1 if marker == 0xFF else 2 + int.from_bytes(data[position + 2 : position + 4])
    return None


def _decode_deep_jpeg(data: bytes, depth_position: int) -> tuple[Array, int | None]:
    """Pillow opens only 8 bits, so it reads the header of a copy that claims as many."""
    import imagecodecs

    header = _open(data[:depth_position] + b"\x08" + data[depth_position + 1 :])
    if data.find(b"\xff\xd9", depth_position) < 0:
        raise ValueError("it is truncated")  # libjpeg would fill in grey.
    return imagecodecs.jpeg8_decode(data), _orientation(header)


def _decode_with_pillow(image: Any, _data: bytes) -> Array:
    if image.format in ("EPS", "WMF"):
        raise ValueError(f"{image.format} is a drawing, which has no samples until it is rendered")
    if _would_be_rescaled(image):
        raise ValueError(f"its samples are not of 8 bits, which is all that can be read from {image.format}")
    if image.mode in ("P", "PA") or (image.mode in ("1", "L", "RGB") and image.has_transparency_data):
        image = image.convert(("L" if image.mode in ("1", "L") else "RGB") + "A" * image.has_transparency_data)
    # Pillow's true is the byte 255, which is not a valid bool.
    return np.asarray(image).view(np.uint8) != 0 if image.mode == "1" else np.asarray(image)


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _would_be_rescaled(image: Any) -> bool:
    if image.mode == "1":
        return False
    if image.format == "FITS":
        return bool(image.mode != "L")
    for tile in image.tile:
        if tile.codec_name == "dds_rgb" and any(mask.bit_count() != 8 for mask in tile.args[1]):
            return True
        is_float_or_signed = tile.codec_name == "bcn" and tile.args[1] in ("BC5S", "BC6H", "BC6HS")
        if is_float_or_signed or tile.codec_name == "SGI16" or _RESCALING_RAW_MODE.match(_raw_mode(tile)):
            return True
    return False


def _decode_png(image: Any, data: bytes) -> Array:
    layout = _raw_mode(image.tile[0]).partition(";")[2]
    if image.mode in ("1", "P") or not layout or (image.mode == "I;16" and not image.has_transparency_data):
        return _decode_with_pillow(image, data)
    import imagecodecs

    _require_size_for_libpng(image.width, image.height)
    samples = np.atleast_3d(imagecodecs.png_decode(data))
    if layout in ("2", "4"):
        samples[..., 0] //= 255 // (2 ** int(layout) - 1)  # libpng fills the byte by repeating the bits.
    return samples


def _require_size_for_libpng(width: int, height: int) -> None:
    if max(width, height) > _MOST_LIBPNG_SIDE_PIXELS:
        limit = f"a PNG of this depth may have at most {_MOST_LIBPNG_SIDE_PIXELS:,} pixels a side"
        raise TooLarge(f"it is {width} x {height}, and {limit}")


def _decode_jpeg_2000(_image: Any, data: bytes) -> Array:
    import imagecodecs

    return imagecodecs.jpeg2k_decode(data)


def _decode_avif(_image: Any, data: bytes) -> Array:
    import imagecodecs

    return imagecodecs.avif_decode(data)


def _decode_netpbm(image: Any, data: bytes) -> Array:
    """After the header, a PGM or PPM file is a plain array. Pillow would stretch its maximum to 255 or 65,535."""
    [tile] = image.tile
    if image.mode in ("1", "F"):
        row_bytes = 4 * image.width if image.mode == "F" else -(-image.width // 8)
        if tile.codec_name == "raw":
            _require_end_of_netpbm(data, tile.offset, row_bytes * image.height)
        return _decode_with_pillow(image, data)
    shape = (image.height, image.width, len(image.getbands()))
    is_wide = image.mode == "I" or (tile.codec_name != "raw" and tile.args[-1] > 255)
    dtype, body = np.dtype(">u2" if is_wide else "u1"), data[tile.offset :]
    if tile.codec_name == "ppm_plain":
        samples = np.array(re.sub(rb"#[^\r\n]*", b"", body).split(), dtype)
    else:
        samples = np.frombuffer(body, dtype, min(prod(shape), len(body) // dtype.itemsize))
        _require_end_of_netpbm(data, tile.offset, prod(shape) * dtype.itemsize)
    if samples.size != prod(shape):
        raise ValueError(f"its header promises {prod(shape)} samples, and it has {samples.size}")
    return samples.reshape(shape)


def _require_end_of_netpbm(data: bytes, start: int, size_bytes: int) -> None:
    rest = data[start + size_bytes :]
    if rest and data[start - 1 : start + 1] == b"\r\n":
        raise ValueError("its header ends in CR LF, so where its samples start is ambiguous")
    if rest.strip():
        raise ValueError("more data follows its first frame, and a buffer takes one")


def _decode_pcx(image: Any, data: bytes) -> Array:
    """Without the palette that ends a file of 8-bit indices, Pillow would give the indices as grey."""
    if image.mode == "L" and data[-_PCX_PALETTE_BYTES:][:1] != b"\x0c":
        raise ValueError("it is truncated, or has no palette")
    return _decode_with_pillow(image, data)


def _decode_icon(image: Any, data: bytes) -> Array:
    if image.format == "ICNS":
        _require_one_frame(len(image.info["sizes"]), "sizes")
        picture = image.icns.getimage()
    else:
        _require_one_frame(len(image.ico.entry), "sizes")
        if image.ico.entry[0].bpp == 16:
            raise ValueError("its samples are not of 8 bits, which is all that can be read from ICO")
        picture = image.ico.frame(0)
    return _decode_with_pillow(picture, data) if picture.format else np.asarray(picture)


def _decode_fits(image: Any, data: bytes) -> Array:
    """Pillow would give the first plane of a cube."""
    _require_one_frame(prod(map(int, _FITS_FURTHER_AXIS.findall(data, 0, image.tile[0].offset))), "planes")
    return _decode_with_pillow(image, data)


def _decode_dds(image: Any, data: bytes) -> Array:
    """Pillow would give the first picture of a volume, a cube map or an array."""
    depth, kinds, length = (int.from_bytes(data[offset : offset + 4], "little") for offset in (24, 112, 140))
    slices, faces = depth if kinds & _DDS_VOLUME else 1, (kinds & _DDS_CUBE_FACES).bit_count()
    _require_one_frame(prod(max(each, 1) for each in (slices, faces, length if data[84:88] == b"DX10" else 1)))
    return _decode_with_pillow(image, data)


_DECODERS: dict[str, Callable[[Any, bytes], Array]] = {
    "PNG": _decode_png,
    "JPEG2000": _decode_jpeg_2000,
    "AVIF": _decode_avif,
    "PPM": _decode_netpbm,
    "PCX": _decode_pcx,
    "FITS": _decode_fits,
    "DDS": _decode_dds,
    "ICO": _decode_icon,
    "ICNS": _decode_icon,
}


def _decode_tiff(data: bytes) -> tuple[Array, int | None]:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        pages: list[Any] = [page for page in tiff.pages if not getattr(page, "is_reduced", False)]
        if not pages:
            raise ValueError("it is truncated, or starts with a preview as a camera's raw file does")
        page = pages[0]
        _, depth, height, width, _ = page.shaped
        if height * width > MAX_PIXELS:
            raise ValueError(f"it has {height * width} pixels, and the limit is {MAX_PIXELS}")
        _require_one_frame(len(pages) * depth)
        if not tiff.is_ome:  # Whose series go on in other files.
            _require_one_frame(max(1, tiff.series[0].size // page.size))  # One page may stand for a whole stack.
        link = tiff.pages.next_page_offset  # The last page's link to a next one must be 0.
        has_lost_pages = link is not None and any(data[link : link + tiff.tiff.offsetsize])
        ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=False)]
        if has_lost_pages or len(ends) < prod(page.chunked) or max(ends) > len(data):
            raise ValueError("it is truncated")  # `tifffile` would do without the pages, or fill in zeros.
        planes = page.asarray().reshape(page.shaped)
        samples = np.moveaxis(planes[:, 0], 0, 2).reshape(height, width, -1)
        return _tiff_colours(page, samples), page.tags.valueof("Orientation")


def _tiff_colours(page: Any, samples: Array) -> Array:
    """Grey in which 0 is black, or RGB, with alpha that is not multiplied in: a buffer cannot say that it is other."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    meaning = page.photometric if "PhotometricInterpretation" in page.tags else PHOTOMETRIC.MINISBLACK
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples and (samples[..., -1] != opaque(samples.dtype)).any():
        raise ValueError("its colours are premultiplied by alpha, which cannot be undone without loss")
    if meaning == PHOTOMETRIC.PALETTE:
        # A palette has 16 bits. Writers widen 8 by repeating them, or by adding zeros.
        is_widened = not (page.colormap % 257).any() or not (page.colormap % 256).any()
        palette = (page.colormap >> 8).astype(np.uint8) if is_widened else page.colormap
        return np.dstack([palette.T.take(samples[..., 0], axis=0), *np.moveaxis(samples[..., 1:], 2, 0)])
    if meaning == PHOTOMETRIC.MINISWHITE and samples.dtype == bool:
        return ~samples
    is_jpeg_colour = meaning == PHOTOMETRIC.YCBCR and "JPEG" in page.compression.name and page.shaped[0] == 1
    if meaning not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and not is_jpeg_colour:
        names = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.MINISWHITE: "grey in which 0 is white"}
        name = names.get(meaning, getattr(meaning, "name", f"of the colour space {meaning}"))
        raise ValueError(f"it is {name}, which does not become grey or RGB without changing its samples")
    return samples


def opaque(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def format_of(suffix: str) -> str | None:
    """Pillow's name for the format that a file with this suffix is written in."""
    format = Image.registered_extensions().get(suffix.lower())
    return format if format in Image.SAVE else None


def encode(samples: Array, format: str) -> bytes:
    """Many of Pillow's writers convert or resize without a word, so the caller must read the result back."""
    height, width, channels = samples.shape
    samples, stream = np.ascontiguousarray(samples if channels > 1 else samples[..., 0]), io.BytesIO()
    if format == "TIFF":
        import tifffile

        colours, alpha = "rgb" if channels > 2 else "minisblack", ["unassalpha"] * (channels % 2 == 0)
        layout: dict[str, Any] = {"planarconfig": "contig" if channels > 1 else None, "extrasamples": alpha or None}
        tifffile.imwrite(stream, samples, photometric=colours, metadata=None, **layout)
    elif format == "AVIF" or (format == "PNG" and samples.dtype == np.uint16 and channels > 1):
        import imagecodecs

        if format == "PNG":
            _require_size_for_libpng(width, height)
            return bytes(imagecodecs.png_encode(samples))
        return bytes(imagecodecs.avif_encode(samples * np.uint8(255) if samples.dtype == bool else samples, 100))
    else:
        Image.fromarray(samples).save(stream, format, **({"sizes": [(width, height)]} if format == "ICO" else {}))
    return stream.getvalue()
