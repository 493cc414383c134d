"""From a build's command to a `Compilation`.

Only known flags are kept, so nothing that writes a file, runs a program or turns warnings into errors gets through.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.projects.archs import ARCH_OPTIONS
from vecc.explain.projects.database.entries import Command, Entry, command_of, split_words
from vecc.ir.errors import Error
from vecc.nvidia.compilers import installed_host_compiler, installed_nvcc

_SYNONYMS = {
    "include-path": "I",
    "include-directory": "I",
    "define-macro": "D",
    "undefine-macro": "U",
    "system-include": "isystem",
    "pre-include": "include",
    "compiler-options": "Xcompiler",
    "ptxas-options": "Xptxas",
    "compiler-bindir": "ccbin",
    "relocatable-device-code": "rdc",
    "expt-extended-lambda": "extended-lambda",
}
_FOLDERS = ("I", "isystem", "iquote", "idirafter")
_JOINED = re.compile(r"-(isystem|iquote|idirafter|[IDU])=?(.+)", re.DOTALL)
_TRUTH = "true|false"
_VALUES = {
    **dict.fromkeys(("ftz", "prec-div", "prec-sqrt", "fmad", "rdc", "static-global-template-stub"), _TRUTH),
    **dict.fromkeys(("maxrregcount", "ftemplate-depth"), "[0-9]{1,9}"),
    "diag-suppress": "[0-9,]+",
    "default-stream": "legacy|null|per-thread",
}
"""nvcc's options that are kept with their value, if it is of this form."""
_SWITCHES = {
    **{name: f"-{name}" for name in ("expt-relaxed-constexpr", "extended-lambda", "extra-device-vectorization")},
    **{name: f"-{name}" for name in ("restrict", "allow-unsupported-compiler")},
    **dict.fromkeys(("dc", "device-c", "fgpu-rdc", "fcuda-rdc"), "-rdc=true"),
    **dict.fromkeys(("ewp", "extensible-whole-program"), "-ewp"),
    "use_fast_math": "-use_fast_math",
}
_HOST_SWITCHES = ("fopenmp", "pthread", "fsigned-char", "funsigned-char")
"""The host compiler's, which define macros that headers test."""
_TAKES_VALUE = {
    *_FOLDERS,
    *_VALUES,
    *ARCH_OPTIONS,
    *("D", "U", "include", "std", "ccbin", "o", "MF", "MT", "MQ", "mllvm", "include-pch"),
    *("linker-options", "nvlink-options", "archive-options", "run-args"),
}
"""With every `-X...`. Other options' values do not start with a dash, so they are passed over as file names are."""
_STANDARD = re.compile(r"(?:c|gnu)\+\+(\w\w)")
_STANDARD_YEARS = {"17": 17, "1z": 17, "20": 20, "2a": 20, "23": 23, "2b": 23, "14": 14, "1y": 14, "11": 11, "0x": 11}
_OLDEST_CURRENT_STANDARD = 17
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\])*"|\\.|[^,])+', re.DOTALL)
_ESCAPE = re.compile(r'"(?:\\.|[^"\\])*"|\\(.)', re.DOTALL)
_AS_CLANG_DOES = ("-expt-relaxed-constexpr", "-extended-lambda")
_CLANG_NOTE = "built with clang, and analysed as nvcc compiles it, which may differ"
_DEBUG_NOTE = "built with -G, and analysed with optimization"


class Build(Struct, frozen=True):
    """What a command says of its source."""

    compilation: Compilation
    arch_words: tuple[str, ...]
    """The values of the options that choose archs."""
    notes: tuple[str, ...]

    def differs_from(self, other: Build) -> bool:
        """CMake defines `NAME_EXPORTS` for a shared library, which changes no kernel."""
        macros = set(self.compilation.preprocessor_flags).symmetric_difference(other.compilation.preprocessor_flags)
        return any(not flag.endswith("_EXPORTS") for flag in macros)


def builds_of(entries: Sequence[Entry], nvcc: str | None) -> list[Build]:
    """`nvcc` is the one that the user chose. Without one, each command's own is used if it is installed here.

    Ninja also lists commands that only copy or format a source, so those of a known compiler are preferred.
    """
    commands = list(map(command_of, entries))
    return [_build(command, nvcc) for command in [each for each in commands if each.compiler] or commands]


def _build(command: Command, nvcc: str | None) -> Build:
    own_nvcc = installed_nvcc(command.compiler)
    reader = _Reader(command, is_own_nvcc=own_nvcc is not None and nvcc in (None, own_nvcc))
    if command.is_clang:
        reader.flags += _AS_CLANG_DOES
        reader.notes.append(_CLANG_NOTE)
    elif os.path.isabs(command.compiler):
        reader.read_toolkit(os.path.dirname(os.path.dirname(command.compiler)))
        if not (nvcc or own_nvcc) and os.path.exists(command.compiler):
            reader.notes.append(f"built with {command.compiler}, which is not on PATH, and so is run only with --nvcc")
    for name, value in _options(command.words):
        reader.read(name, value)
    flags = tuple(dict.fromkeys(reader.flags))
    compilation = Compilation(nvcc or own_nvcc, flags, tuple(reader.preprocessor), tuple(reader.headers), is_cuda=True)
    return Build(compilation, tuple(reader.archs), tuple(dict.fromkeys(reader.notes)))


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each option's name without dashes, and its value. `-Ix`, `-I x`, `-I=x` and `--include-path x` are the same."""
    rest = iter(words)
    for word in rest:
        if joined := _JOINED.fullmatch(word):
            yield joined[1], joined[2]
        elif word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            name = _SYNONYMS.get(name, name)
            takes_next = not has_value and (name in _TAKES_VALUE or name.startswith("X"))
            yield name, next(rest, "") if takes_next else value


def _items(value: str) -> list[str]:
    """nvcc cuts a value at each comma that is not in quotes or behind a backslash."""
    return [_ESCAPE.sub(lambda found: found[1] or found[0], item) for item in _LIST_ITEM.findall(value)]


class _Reader(Struct):
    command: Command
    is_own_nvcc: bool
    flags: list[str] = field(default_factory=list)
    preprocessor: list[str] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)
    archs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def read(self, name: str, value: str) -> None:
        if name in ("Xcompiler", "Xptxas", "Xcudafe"):
            self.read_forwarded(name, [word for item in _items(value) for word in split_words(item, f"-{name}")])
        elif name in _SWITCHES:
            self.flags.append(_SWITCHES[name])
        elif name in _VALUES and re.fullmatch(_VALUES[name], value):
            self.flags.append(f"-{name}={value}")
        elif name in ARCH_OPTIONS:
            self.archs.append(value)
        elif name in ("G", "device-debug"):
            self.notes.append(_DEBUG_NOTE)
        elif name == "std":
            self.read_standard(value)
        elif name == "ccbin" and (host_compiler := installed_host_compiler(value)):
            self.flags.append(f"-ccbin={host_compiler}")
        elif self.command.is_clang:
            self.read_clangs(name, value)
        else:
            for item in _items(value) or [""]:
                self.read_preprocessors(name, item)

    def read_clangs(self, name: str, value: str) -> None:
        if name == "ffast-math":
            self.flags.append(_SWITCHES["use_fast_math"])
        elif name == "cuda-path":
            self.read_toolkit(value)
        else:
            self.read_preprocessors(name, value)

    def read_forwarded(self, to: str, words: list[str]) -> None:
        for name, value in _options(words):
            if to == "Xcompiler":
                self.read_preprocessors(name, value)
            elif to == "Xptxas" and name == "maxrregcount":
                self.read(name, value)
            elif to == "Xcudafe" and name == "diag_suppress" and re.fullmatch(r"\w+", value, re.ASCII):
                self.flags.append(f"-Xcudafe=--diag_suppress={value}")

    def read_preprocessors(self, name: str, value: str) -> None:
        """Each value is joined to its option, since the host compiler would take a word `@x` for a response file."""
        if name in _HOST_SWITCHES:
            self.preprocessor.append(f"-{name}")
        elif not value:
            return
        elif name in ("D", "U"):
            self.preprocessor.append(f"-{name}{value}")
        elif name in _FOLDERS:
            # Another toolkit's runtime headers must not hide those of the nvcc that runs.
            folder = self.path(value)
            is_toolkits = not self.is_own_nvcc and os.path.isfile(os.path.join(folder, "cuda_runtime.h"))
            self.preprocessor.append(f"-{'idirafter' if is_toolkits else name}{folder}")
        elif name == "include":
            header = self.path(value) if os.path.isfile(self.path(value)) else value
            if re.search(r'["\r\n]', header):
                raise Error(f"its command includes {header!r}, which `#include` cannot name")
            self.headers.append(header)

    def read_standard(self, value: str) -> None:
        """CUDA 13's own headers need C++17, so an older standard is kept only for the build's own nvcc."""
        year = _STANDARD_YEARS.get(found[1], 0) if (found := _STANDARD.fullmatch(value)) else 0
        if year >= _OLDEST_CURRENT_STANDARD or (year and self.is_own_nvcc):
            self.flags = [*(flag for flag in self.flags if not flag.startswith("-std=")), f"-std=c++{year}"]

    def read_toolkit(self, root: str) -> None:
        """Its libraries' headers, such as cuBLAS's, serve where the nvcc that runs has none."""
        if not self.is_own_nvcc and os.path.isfile(os.path.join(folder := self.path(f"{root}/include"), "cuda.h")):
            self.preprocessor.append(f"-idirafter{folder}")

    def path(self, name: str) -> str:
        return os.path.join(self.command.directory, name.strip('"'))
