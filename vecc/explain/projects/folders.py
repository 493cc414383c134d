"""The files that a folder stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from vecc.explain.foreign.kinds import has_device_code, is_by_product
from vecc.files import read_bytes
from vecc.ir.errors import Error
from vecc.sources import TextSource

_TOOLS_FOLDERS = re.compile(r"\..*|__pycache__|node_modules|site-packages|meson-private|CompilerId\w+", re.DOTALL)
_MARKS_OF_A_BUILD = ("CMakeCache.txt", "build.ninja")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\0\n]+)[">]', re.MULTILINE)


def walk(folder: str) -> tuple[list[str], dict[str, Error]]:
    """The files at any depth, and the folders that cannot be read. Links to folders are not followed."""
    files: list[str] = []
    unreadable = {}

    def record(fault: OSError) -> None:
        unreadable[_tidy(fault.filename)] = Error(f"cannot read {_tidy(fault.filename)}: {fault.strerror}")

    for parent, folders, names in os.walk(folder, onerror=record):
        folders[:] = [name for name in folders if not _is_a_tools(parent, name)]
        files += (_tidy(os.path.join(parent, name)) for name in names if not name.startswith("."))
    # A file comes before any link to it. A pipe would never end, and a broken link is nothing to explain.
    return sorted(filter(os.path.isfile, files), key=lambda file: (os.path.islink(file), file)), unreadable


def _tidy(path: str) -> str:
    """Without `./` and `//`. A `..` stays, since it may follow a link."""
    return re.sub(r"(?<![^/])\./|(?<=/)/", "", path)


def _is_a_tools(parent: str, name: str) -> bool:
    return bool(_TOOLS_FOLDERS.fullmatch(name)) or os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))


def binaries_among(files: Sequence[str], folder: str) -> list[str]:
    """Those with device code. Where there is CUDA source, what was built from it would only repeat it."""
    sources = {stem_of(file) for file in files if file.lower().endswith(".cu")}
    builds = {os.path.dirname(file) for file in files if sources and os.path.basename(file) in _MARKS_OF_A_BUILD}
    inside = tuple(os.path.join(each, "") for each in builds if each and not os.path.samefile(each, folder))
    candidates = (file for file in files if stem_of(file) not in sources and not file.startswith(inside))
    return [file for file in candidates if not is_by_product(file) and has_device_code(file)]


def stem_of(file: str) -> str:
    """`scale` for `scale.cu`, and for the `scale.cu.o` or `scale.sm_80.ptx` that is made from it."""
    return os.path.basename(file).partition(".")[0]


def parts_of_others(sources: Iterable[str], files: Iterable[str]) -> set[str]:
    """The `sources` that another includes or imports, directly or through any of `files`."""
    by_name: dict[str, list[str]] = {}
    for file in files:
        by_name.setdefault(os.path.basename(file), []).append(file)
    used: dict[str, set[str]] = {}
    pending = list(sources := set(sources))
    while pending:
        if (file := pending.pop()) not in used:
            used[file] = {each for name in _names_used(file) for each in _meant(name, file, by_name)} - {file}
            pending += used[file]
    # Files that only include each other are parts of nothing.
    pending, reached = list(sources.difference(*used.values())), set[str]()
    while pending:
        fresh = used[pending.pop()] - reached
        reached |= fresh
        pending += fresh
    return reached & sources


def _names_used(file: str) -> Iterator[str]:
    with suppress(Error):  # Explaining the file will say why it cannot be read.
        if file.lower().endswith(".vp"):
            yield from (os.path.basename(each.file) for each in TextSource.read(file).imports)
        else:
            yield from map(os.fsdecode, _INCLUDE.findall(read_bytes(file)))


def _meant(name: str, user: str, by_name: dict[str, list[str]]) -> list[str]:
    """The file beside its user, or else the only one that an `-I` could find."""
    namesakes = by_name.get(os.path.basename(name), [])
    beside = os.path.abspath(os.path.join(os.path.dirname(user), name))
    if exact := [file for file in namesakes if os.path.abspath(file) == beside]:
        return exact
    elsewhere = [file for file in namesakes if os.path.abspath(file).endswith(os.sep + name)]
    return elsewhere if len(elsewhere) == 1 else []
