"""The images of each source file, from a binary through cuobjdump, or from its text."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.foreign.binary.containers import Container, containers_in, symbol_indices
from vecc.explain.foreign.binary.dump import Cubin, Image, images_in
from vecc.ir.errors import Error
from vecc.ptx.ptxas import find_tool
from vecc.ptx.sass import run_nvdisasm

_COPY = "input.fatbin"
_CUBIN_NAME = re.compile(r"^ELF file +\d+: (.*)", re.MULTILINE)
_CUBIN_ARCH = re.compile(r"\.(sm_\d+[af]?)\.cubin")
_MOST_PICKED = 5000
"""More indices than these would not fit one argument of nvdisasm."""


class UnitOrigin(Struct, frozen=True):
    file: str
    stream: BinaryIO
    container: Container


class CompiledUnit(Struct, frozen=True):
    """What one source file was compiled to."""

    images: list[Image]
    origin: UnitOrigin | None = None
    """None for text."""

    def listing(self, cubin: Cubin, symbols: Collection[str]) -> str:
        """The SASS of these functions, as far as it is to be had."""
        if self.origin is None:
            return "\n".join(cubin.listings.get(symbol, "") for symbol in symbols)
        data = _extract(self.origin, cubin.position)
        options, indices = ["--print-line-info-inline"], symbol_indices(data)
        if len(symbols) <= _MOST_PICKED and indices.keys() >= set(symbols):
            options.append(f"--cuda-function-index={','.join(str(indices[symbol]) for symbol in symbols)}")
        return run_nvdisasm(data, options)


def units_of_binary(stream: BinaryIO, file: str) -> Iterator[CompiledUnit]:
    has_any = False
    for container in containers_in(stream, file):
        origin, has_any = UnitOrigin(file, stream, container), True
        with _copied(origin) as folder:
            images = list(images_in(_cuobjdump(origin, folder, "--dump-resource-usage", "--dump-ptx")))
            if container.is_cubin and (arch := _CUBIN_ARCH.search(_cuobjdump(origin, folder, "--list-elf"))):
                images = [replace(each, arch=arch[1]) for each in images]
        yield CompiledUnit(images, origin)
    if not has_any:
        raise Error(f"{file} has no CUDA device code", help="name the library, program or object that has the kernels")


def units_of_text(text: str) -> Iterator[CompiledUnit]:
    """Nothing marks where a source file's images end, but none has two of one kind for an arch."""
    images: dict[tuple[type, str], Image] = {}
    for image in images_in(text):
        if (key := (type(image), image.arch)) in images:
            yield CompiledUnit(list(images.values()))
            images = {}
        images[key] = image
    yield CompiledUnit(list(images.values()))


def _extract(origin: UnitOrigin, position: int) -> bytes:
    with _copied(origin) as folder:
        if origin.container.is_cubin:
            return (folder / _COPY).read_bytes()
        names = _CUBIN_NAME.findall(_cuobjdump(origin, folder, "--list-elf"))
        name = names[position] if position < len(names) else ""
        # The option takes a list, so a source's name with a comma cannot be given whole.
        _cuobjdump(origin, folder, f"--extract-elf={name.rpartition(',')[2] or 'all'}")
        if (path := next((each for each in folder.iterdir() if each.name == name), None)) is None:
            raise Error(f"cuobjdump did not extract the SASS of {origin.file}")
        return path.read_bytes()


@contextmanager
def _copied(origin: UnitOrigin) -> Iterator[Path]:
    """A new folder with the container in it."""
    try:
        with tempfile.TemporaryDirectory(prefix="vecc-") as folder:
            with Path(folder, _COPY).open("wb") as output:
                origin.container.copy(origin.stream, output)
            yield Path(folder)
    except OSError as fault:
        raise Error(f"cannot run cuobjdump on {origin.file}: {fault.strerror}") from None


def _cuobjdump(origin: UnitOrigin, folder: Path, *options: str) -> str:
    command = [find_tool("cuobjdump"), *options, _COPY]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode:
        reason = " ".join(result.stderr.partition(":")[2].split())[:200].replace(str(folder / _COPY), origin.file)
        raise Error(
            f"cuobjdump cannot read the device code of {origin.file}: {reason or 'it crashed'}",
            help="the file may be damaged, or from a newer CUDA toolkit, which --nvcc can name",
        )
    return result.stdout
