"""Samples arrive as stored and leave as computed, or the file is refused with the cause."""

import io
import struct
import sys
import zlib
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import vecc
from vecc.cli.files.arrays import array_encoder, read_array
from vecc.runtime.arguments.layout import element_type

H, W = 10, 24


def noise(dtype, channels=1, bits=None):
    size = np.dtype(dtype).itemsize
    samples = np.frombuffer(np.random.default_rng(0).bytes(H * W * channels * size), dtype).reshape(H, W, channels)
    return samples >> (8 * size - bits) if bits else np.nan_to_num(samples)


GREY, RGB, RGBA, MASK = noise("u1"), noise("u1", 3), noise("u1", 4), noise("u1") > 99


@cache
def buffer_of(type, channels="C"):
    program = f"src: In[{type}, H, W, {channels}]\nout: Out[{type}, 1]\nout[x] = src[0, 0, 0]"
    return vecc.loads(program).plan.buffers[0]


@pytest.fixture
def read(tmp_path):
    def read(data, type, channels="C"):
        (tmp_path / "image").write_bytes(data)
        return read_array(tmp_path / "image", buffer_of(str(type), channels))

    return read


def write(samples, suffix):
    return array_encoder(Path(f"out.{suffix}"), buffer_of(str(element_type(samples.dtype))))(samples)


def pillow(samples, format, **options):
    image = Image.fromarray(samples.squeeze()) if isinstance(samples, np.ndarray) else samples
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def tiff(samples, photometric="minisblack", **options):
    tifffile.imwrite(stream := io.BytesIO(), samples.squeeze(), photometric=photometric, **options)
    return stream.getvalue()


def grey_png(bits, *chunks):
    """Pillow and libpng's simple interface write no grey of 2 or 4 bits."""
    rows = np.packbits(np.unpackbits(noise("u1", bits=bits), axis=2)[..., -bits:].reshape(H, -1), axis=1)
    header = b"IHDR" + struct.pack(">IIB4x", W, H, bits)
    chunks = (header, *chunks, b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()), b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def netpbm(samples, maximum, is_text=False):
    number = (2 if is_text else 5) + (samples.shape[2] == 3)
    body = " ".join(map(str, samples.flat)).encode() if is_text else samples.astype(f">u{samples.itemsize}").tobytes()
    return f"P{number}\n# a comment\n{W} {H}\n{maximum}\n".encode() + body


def deep_jpeg(samples, bits):
    return imagecodecs.jpeg8_encode(samples, bitspersample=bits, lossless=True)


def stored_cases():
    for channels in (1, 2, 3, 4):
        yield f"16-bit PNG x {channels}", noise("u2", channels), imagecodecs.png_encode
    for bits in (2, 4):
        yield f"{bits}-bit PNG", (grey := noise("u1", bits=bits)), lambda _, bits=bits: grey_png(bits)
    keyed = np.dstack([grey, np.uint8(255) * (grey != 2)])
    yield "4-bit PNG with a transparent value", keyed, lambda _: grey_png(4, b"tRNS\0\2")
    for dtype in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"):
        yield f"{dtype} TIFF", noise(dtype, 3), lambda a: tiff(a, "rgb", byteorder=">", compression="zlib")
    yield "planar TIFF", noise("u2", 3), lambda a: tiff(np.moveaxis(a, 2, 0), "rgb", planarconfig="separate")
    yield "tiled TIFF of 5 bands", noise("u2", 5), lambda a: tiff(a, planarconfig="contig", tile=(16, 16))
    yield "12-bit TIFF", noise("u2", bits=12), lambda a: tiff(a, bitspersample=12)
    for compression in ("group3", "group4", "tiff_ccitt", "packbits", "tiff_lzw"):
        yield f"{compression} TIFF", MASK, lambda a, name=compression: pillow(a, "TIFF", compression=name)
    yield "TIFF in which 0 is white", MASK, lambda a: tiff(~a, "miniswhite")
    palette = noise("u2", 6).reshape(-1, 3)[:256]
    yield "16-bit palette", palette[GREY[..., 0]], lambda _: tiff(GREY, "palette", colormap=palette.T)
    quantized = Image.fromarray(RGB).quantize()
    for format in ("PNG", "TIFF", "GIF", "BMP"):
        yield f"{format} palette", np.asarray(quantized.convert("RGB")), lambda _, f=format: pillow(quantized, f)
    for bits, channels, is_text in ((4, 1, False), (12, 1, False), (16, 3, False), (8, 3, False), (10, 3, True)):
        samples = noise("u1" if bits <= 8 else "u2", channels, bits)
        yield f"{bits}-bit Netpbm x {channels}", samples, lambda a, m=2**bits - 1, t=is_text: netpbm(a, m, t)
    yield "PBM", MASK, lambda a: pillow(a, "PPM")
    for samples, bits in ((noise("u2", 3), 16), (noise("u2", bits=12), 12), (noise("i2"), 16)):
        name = f"JPEG 2000 of {bits} bits in {samples.dtype}"
        yield name, samples, lambda a, bits=bits: imagecodecs.jpeg2k_encode(a, 0, bitspersample=bits, reversible=True)
    for bits, channels in ((12, 1), (12, 3), (16, 3)):
        yield f"{bits}-bit JPEG x {channels}", noise("u2", channels, bits), lambda a, bits=bits: deep_jpeg(a, bits)
    yield "10-bit AVIF", noise("u2", 3, 10), lambda a: imagecodecs.avif_encode(a, 100, bitspersample=10, speed=10)


@pytest.mark.parametrize(("samples", "encode"), [pytest.param(*case, id=name) for name, *case in stored_cases()])
def test_samples_arrive_as_stored(read, samples, encode):
    data = bytes(encode(samples))
    np.testing.assert_array_equal(read(data, element_type(samples.dtype)), samples, strict=True)
    with pytest.raises(vecc.Error):
        read(data[: len(data) // 2], element_type(samples.dtype))


def test_jpeg_inside_tiff_is_rgb(read):
    flat = np.full((16, 16, 3), (200, 30, 90), np.uint8)
    for data in (pillow(flat, "TIFF", compression="jpeg"), tiff(flat, "rgb", compression="jpeg")):
        np.testing.assert_allclose(read(data, "i16"), flat, atol=2)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(read, format, orientation):
    (exif := Image.Exif())[274] = orientation
    data = pillow(RGB, format, exif=exif)
    np.testing.assert_array_equal(read(data, "u8"), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def test_a_lossy_jpeg_of_12_bits_is_read_and_turned(read):
    (exif := Image.Exif())[274] = 6
    flat, segment = np.full((H, W, 3), (4000, 300, 900), np.uint16), exif.tobytes()
    data = imagecodecs.jpeg8_encode(flat, 100, bitspersample=12)
    data = data[:2] + b"\xff\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment + data[2:]
    np.testing.assert_allclose(read(data, "i32"), flat.swapaxes(0, 1), atol=2)


def test_a_png_past_the_limit_of_libpng(read, capfd):
    grey, colour = (np.full((1, 1_000_001, channels), 777, np.uint16) for channels in (1, 3))
    np.testing.assert_array_equal(read(write(grey, "png"), "u16"), grey)
    for use in (lambda: write(colour, "png"), lambda: read(imagecodecs.spng_encode(colour), "u16")):
        with pytest.raises(vecc.Error, match=r"1000001 x 1, .* at most 1,000,000 pixels a side"):
            use()
    assert not capfd.readouterr().err


def fits_cube():
    cards = {"SIMPLE": "T", "BITPIX": 8, "NAXIS": 3, "NAXIS1": 10, "NAXIS2": 8, "NAXIS3": 3}
    header = "".join(f"{key:8}= {value}".ljust(80) for key, value in cards.items()) + "END"
    return header.ljust(2880).encode() + bytes(2880)


def dds_cube():
    data = pillow(RGB, "DDS")
    return data[:112] + (0xFE00).to_bytes(4, "little") + data[116:128] + data[128:] * 6


def two_frames(format):
    return pillow(RGB, format, save_all=True, append_images=[Image.fromarray(~RGB)])


def bmp_of_16_bits():
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 58, 54, 40, 2, 1, 1, 16)
    return header + b"\x21\x04\xff\x7f"


REFUSED = {
    **{f"frames of {f}": (lambda f=f: two_frames(f), "2 frames") for f in ("PNG", "TIFF", "GIF", "WEBP")},
    "cube of FITS": (fits_cube, "3 planes"),
    "cube of DDS": (dds_cube, "6 frames"),
    "frames of PGM": (lambda: netpbm(GREY, 255) * 2, "follows its first frame"),
    "PGM in text mode": (lambda: netpbm(GREY, "255\r"), "CR LF"),
    "frames of PBM": (lambda: pillow(MASK, "PPM") * 2, "follows its first frame"),
    "stack of one page": (lambda: tiff(np.stack([GREY] * 5), truncate=True), "5 frames"),
    "lost page": (lambda: two_frames("TIFF")[: len(pillow(RGB, "TIFF"))], "truncated"),
    "PCX with a cut palette": (lambda: pillow(Image.fromarray(RGB).quantize(), "PCX")[:-9], "truncated"),
    "PGM past its type": (lambda: b"P2 1 1 255 300", "cannot read"),
    "icon sizes": (lambda: pillow(RGBA, "ICO", sizes=[(8, 8), (4, 4)]), "2 sizes"),
    "CMYK TIFF": (lambda: tiff(RGBA, "separated"), "CMYK"),
    "CMYK JPEG": (lambda: pillow(Image.new("CMYK", (2, 2)), "JPEG"), "CMYK"),
    "inverted grey": (lambda: tiff(GREY, "miniswhite"), "0 is white"),
    "premultiplied": (lambda: tiff(RGBA, "rgb", extrasamples=["assocalpha"]), "premultiplied"),
    "16-bit SGI": (lambda: pillow(RGB, "SGI", bpc=2), "not of 8 bits"),
    "5-bit BMP": (bmp_of_16_bits, "not of 8 bits"),
    "drawing": (lambda: pillow(RGB, "EPS"), "drawing"),
    "i64 as f64": (lambda: tiff(noise("i8")), "cannot hold its values"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_whose_samples_would_change_is_refused(read, name):
    make, cause = REFUSED[name]
    with pytest.raises(vecc.Error, match=cause):
        read(make(), "f64")


@pytest.mark.parametrize(
    ("suffixes", "samples"),
    [
        ("png tif bmp pbm xbm", MASK),
        ("png tif bmp pgm jp2 avif tga pcx gif", GREY),
        ("png tif jp2 tga", noise("u1", 2)),
        ("png tif bmp ppm jp2 avif qoi sgi", RGB),
        ("png tif jp2 avif tga ico dds", RGBA),
        ("png tif pgm", noise("u2")),
        *(("png tif", noise("u2", channels)) for channels in (2, 3, 4)),
        *(("tif", noise(dtype, 3)) for dtype in ("i1", "i4", "u8", "f2", "f4", "f8")),
        *(("png tif", samples) for samples in (RGB[:1], RGB[:, :1], GREY[:, :3], noise("u2", 4)[:3, :1])),
    ],
)
def test_what_is_written_comes_back(read, suffixes, samples):
    for suffix in suffixes.split():
        back = read(write(samples, suffix), element_type(samples.dtype), samples.shape[2])
        np.testing.assert_array_equal(back, samples, suffix, strict=True)


def test_lossy_formats_keep_the_size_and_the_alpha(read):
    for suffix in ("jpg", "webp", "gif"):
        assert read(write(RGB, suffix), "u8").shape == RGB.shape
    np.testing.assert_array_equal(read(write(RGBA, "webp"), "u8")[..., 3], RGBA[..., 3])


@pytest.mark.parametrize(
    ("suffix", "samples", "cause"),
    [
        *((suffix, RGBA, "alpha would be lost") for suffix in ("ppm", "gif")),
        ("jpg", RGBA, "cannot hold u8"),
        ("ico", np.zeros((300, 400, 3), np.uint8), "cannot hold u8"),
        ("icns", RGB, "cannot hold u8"),
        ("pdf", RGB, "samples would change"),
        ("ppm", noise("u2", 3), "cannot hold u16"),
        ("webp", noise("u2"), "src is In"),
    ],
)
def test_a_format_that_would_lose_something_is_refused(suffix, samples, cause):
    with pytest.raises(vecc.Error, match=cause):
        write(samples, suffix)


def test_a_missing_library_is_named_when_a_file_needs_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    np.testing.assert_array_equal(read(write(RGB, "png"), "u8"), RGB)
    for needs_it in (lambda: read(grey_png(2), "u8"), lambda: write(noise("u2", 3), "png")):
        with pytest.raises(vecc.Error, match="needs the module imagecodecs"):
            needs_it()
