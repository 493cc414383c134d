"""Compiling with other text in place of some headers, while the user's files stay as they are.

The compiler is shown a mirror of the file system. Its folders on the way to a header or to an include path are real,
so that `#include "../x.h"` stays inside it, and all else in them is a link to the original.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.files import shortest_path

_PATH_FLAG = re.compile(
    r"(-I|-isystem|-iquote|-idirafter|-include|--include-path|--system-include|--pre-include)=?(.*)", re.DOTALL
)


class Mirror:
    def __init__(self, folder: Path, headers: Mapping[str, str], includers: Iterable[str]) -> None:
        """`headers` has the new text of each. `includers` are files that may name them by a relative path."""
        self._folder, self._root, self._aliases = folder, folder / "root", 0
        self._real_folders: set[Path] = set()
        for file in includers:
            self.of(file)
        for file, text in headers.items():
            (path := self.of(file)).unlink(missing_ok=True)
            path.write_text(text, "utf-8", "surrogateescape")

    def of(self, path: str) -> Path:
        """The same file or folder in the mirror."""
        real = Path(path).resolve()
        for folder in (*reversed(real.parents), real):
            if folder.is_dir() and folder not in self._real_folders:
                self._real_folders.add(folder)
                (mirrored := self._mirrored(folder)).unlink(missing_ok=True)
                mirrored.mkdir()
                self._link_contents(folder)
        return self._mirrored(real)

    def original(self, name: str) -> str:
        """For a name in the compiler's output."""
        path, root = Path(name).resolve(), self._root.resolve()
        return shortest_path("/" / path.relative_to(root)) if path.is_relative_to(root) else name

    def compilation(self, given: Compilation) -> Compilation:
        return replace(
            given,
            flags=self._redirected(given.flags, ","),
            preprocessor_flags=self._redirected(given.preprocessor_flags, "\0"),
            first_headers=tuple(str(self.of(each)) for each in given.first_headers),
        )

    def _redirected(self, flags: Iterable[str], separator: str) -> tuple[str, ...]:
        found, follows_flag = [], False
        for flag in flags:
            parts = _PATH_FLAG.fullmatch(flag)
            paths = flag if follows_flag else parts[2] if parts else ""
            found.append(flag.removesuffix(paths) + separator.join(map(self._alias, paths.split(separator))))
            follows_flag = bool(parts) and not paths
        return tuple(found)

    def _alias(self, path: str) -> str:
        """nvcc hands its flags to a shell, so a folder gets a name of ours."""
        if not os.path.isdir(path):
            return path
        self._aliases += 1
        (alias := self._folder / f"path{self._aliases}").symlink_to(self.of(path))
        return str(alias)

    def _mirrored(self, real: Path) -> Path:
        return self._root / real.relative_to("/")

    def _link_contents(self, folder: Path) -> None:
        mirrored = self._mirrored(folder)
        with suppress(PermissionError):
            for entry in os.scandir(folder):
                target = self._mirrored(Path(entry.path).resolve()) if entry.is_symlink() else entry.path
                os.symlink(target, mirrored / entry.name)
