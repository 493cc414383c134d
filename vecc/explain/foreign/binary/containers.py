"""Finds the device code in a binary file, without loading it or holding it in memory.

nvcc puts the code of each source file, for all its archs, in one *fatbin*, which linkers and archivers copy as it is.
cuobjdump reads the whole of any file that it is given, so it is given one fatbin at a time.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from vecc.ir.errors import Error

HEAD_BYTES = 20
"""Enough to tell a file's kind."""
_ELF = b"\x7fELF"
_THIN_ARCHIVE = b"!<thin>\n"
_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
"""The magic number, version 1, and a header of 16 bytes."""
_FATBIN_HEADER = struct.Struct("<8sQHHI")
"""With the start of its first entry: the magic, the bytes that follow; the entry's kind, version and header's size."""
_ENTRY_VERSION = 0x0101
_CUDA_MACHINE = (190).to_bytes(2, "little")
_CHUNK_BYTES = 1 << 20
_SECTION = struct.Struct("<4xI16xQQI20x")
"""An ELF64 section's type, offset, size and link."""
_SYMBOL = struct.Struct("<I20x")
_SYMBOL_TABLE = 2


class Container(NamedTuple):
    """A fatbin or a cubin, as a stretch of a file."""

    offset_bytes: int
    size_bytes: int
    is_cubin: bool = False

    def copy(self, stream: BinaryIO, output: BinaryIO) -> None:
        stream.seek(self.offset_bytes)
        for start in range(0, self.size_bytes, _CHUNK_BYTES):
            output.write(stream.read(min(_CHUNK_BYTES, self.size_bytes - start)))


def is_binary(head: bytes) -> bool:
    """Whether a file that starts so is an object, a library, a program, an archive, a fatbin or a cubin."""
    return head.startswith((_ELF, b"!<arch>\n", _THIN_ARCHIVE, _FATBIN[:4], b"MZ\x90\0"))


def containers_in(stream: BinaryIO, file: str) -> Iterator[Container]:
    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    head = stream.read(HEAD_BYTES)
    if head.startswith(_THIN_ARCHIVE):
        raise Error(f"{file} is a thin archive, which only names its objects", help="give the objects themselves")
    if head.startswith(_ELF) and head[18:] == _CUDA_MACHINE:
        yield Container(0, end, is_cubin=True)
        return
    offset = 0
    while (found := _find(stream, _FATBIN, offset)) is not None:
        stream.seek(found)
        header = stream.read(_FATBIN_HEADER.size).ljust(_FATBIN_HEADER.size, b"\0")
        _, size_bytes, _, version, entry_header_bytes = _FATBIN_HEADER.unpack(header)
        offset = found + 16
        if version == _ENTRY_VERSION and 0 < entry_header_bytes <= size_bytes:  # Host code may hold the magic too.
            offset += size_bytes
            if offset > end:
                raise Error(f"{file} is cut short: its device code needs {offset:,} bytes, and it has {end:,}")
            yield Container(found, offset - found)


def _find(stream: BinaryIO, wanted: bytes, offset: int) -> int | None:
    chunk_bytes = 1 << 12  # The next fatbin usually follows at once.
    while True:
        stream.seek(offset)
        chunk = stream.read(chunk_bytes)
        if (index := chunk.find(wanted)) >= 0:
            return offset + index
        if len(chunk) < chunk_bytes:
            return None
        offset, chunk_bytes = offset + chunk_bytes - len(wanted), _CHUNK_BYTES


def symbol_indices(cubin: bytes) -> dict[str, int]:
    """nvdisasm picks functions by these. Empty if the table cannot be read."""
    try:
        start, count = struct.unpack_from("<Q12xH", cubin, 0x28)
        sections = list(_SECTION.iter_unpack(cubin[start : start + count * _SECTION.size]))
        _, offset, size, link = next(each for each in sections if each[0] == _SYMBOL_TABLE)
        starts = [sections[link][1] + name for (name,) in _SYMBOL.iter_unpack(cubin[offset : offset + size])]
        return {cubin[at : cubin.index(0, at)].decode(errors="replace"): index for index, at in enumerate(starts)}
    except (struct.error, StopIteration, IndexError, ValueError):
        return {}
