"""CUDA source to PTX."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vecc.explain.foreign.cuda.compilation import PLAIN, Compilation
from vecc.files import printable, shortest_path
from vecc.ir.errors import Error, Span
from vecc.nvidia.compilers import has_option
from vecc.ptx.parser import unquote
from vecc.ptx.ptxas import find_tool
from vecc.ptx.syntax import line_span

_FAULT = re.compile(
    r"^(?P<file>.+?)(?:\((?P<line>\d+)\)|:(?P<row>\d+):\d+): (?:fatal |catastrophic )?error[^:\n]*: (?P<message>.*)",
    re.MULTILINE,
)
_WARNING = re.compile(r"^(.+?)\((\d+)\): warning[^:\n]*: (.*)", re.MULTILINE)
_NO_HOST_COMPILER = re.compile(r"(?:gcc|g\+\+|c\+\+|clang\+*): No such file|Failed to preprocess host compiler|cc1plus")
_MISSING = re.compile(r"(.*): No such file|'(.*)' file not found")
_LIBRARY_HEADER = re.compile(
    r"cu(?:blas|sparse|rand|fft|solver|file|pti|daProfiler|da_profiler)|npp|nv(?:jpeg|rtc|ml|ToolsExt|tx3|JitLink)"
)
_OF_ANOTHER_VERSION = re.compile(r'identifier "cuda[A-Z]|class "cuda\w+" has no member|(?:texture|surface) is not a')
_CHOOSES_ARCH = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")
_AFTER_HASH = "_9_source_cu_"
_FILE = re.compile(r'^(\t\.file\s+\d+ )("(?:[^"\\\n]|\\.)*")', re.MULTILINE)
SOURCE_NAME = "/vecc-input.cu"
"""What the PTX calls the source."""


class _MissingHeader(Error):
    header: str
    """As `#include` names it."""


class Outputs(NamedTuple):
    assembly: str
    lowered: str
    """The device code as plain C. Empty, like the next, if this nvcc left no such file."""
    preprocessed: str
    warnings: tuple[tuple[Span, str], ...] = ()


def compile_cuda(text: str, file: str, arch: str, compilation: Compilation = PLAIN) -> str:
    return run_nvcc(text, file, arch, compilation).assembly


def run_nvcc(text: str, file: str, arch: str, compilation: Compilation = PLAIN) -> Outputs:
    """`file` is for messages, and for the folder in which `#include` looks first.

    The PTX names each header by a path that opens from the current folder.
    """
    beside = Path(file).parent.resolve()
    try:
        return _run(text, file, beside, arch, compilation)
    except _MissingHeader as error:
        # `#include <x.h>` looks there too, but only if it must: a project's own `cuda.h` would hide the toolkit's.
        if not os.path.isfile(beside / error.header):
            raise
    flags = (*compilation.preprocessor_flags, f"-I{beside}")
    return _run(text, file, beside, arch, replace(compilation, preprocessor_flags=flags))


def _run(text: str, file: str, beside: Path, arch: str, compilation: Compilation) -> Outputs:
    try:
        with tempfile.TemporaryDirectory(prefix="vecc-") as name:
            # nvcc hands its arguments to a shell, so it only ever sees names of ours. `#line` has the user's.
            folder = Path(name)
            # As deep as the real one, so that `#include "../x.h"` cannot find a stray file in /tmp.
            source, output = folder.joinpath(*"d" * len(beside.parts), "source.cu"), folder / "source.ptx"
            source.parent.mkdir(parents=True)
            source.write_text(f'#line 1 "{SOURCE_NAME}"\n{text}', "utf-8", "surrogateescape")
            command = [*_command(compilation, arch), *_preprocessing(compilation, beside, folder)]
            result = subprocess.run(
                [*command, *_keeping(folder), f"--output-file={output}", str(source)],
                env={**os.environ, "TMPDIR": name},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if result.returncode or not output.exists():
                raise _rejection(result.stderr + result.stdout, printable(text), file)
            assembly, lowered = (_without_hash(_read(each)) for each in (output, folder / "source.cudafe1.gpu"))
            warnings = tuple((Span(file, int(line)), text) for file, line, text in _WARNING.findall(result.stderr))
            return Outputs(_FILE.sub(_renamed, assembly), lowered, _read(folder / "source.cpp1.ii"), warnings)
    except OSError as fault:
        raise Error(f"cannot run nvcc: {fault.strerror}") from None


def _command(compilation: Compilation, arch: str) -> list[str]:
    flags = compilation.flags
    command = [compilation.nvcc or find_tool("nvcc"), "--ptx", "--generate-line-info", *flags]
    if not any(flag.startswith(_CHOOSES_ARCH) for flag in flags):
        command.append(f"--gpu-architecture={arch}")
    takes_seed = not compilation.nvcc or has_option(compilation.nvcc, "--frandom-seed")
    return command + ["--frandom-seed=1"] * (takes_seed and not any("frandom-seed" in flag for flag in flags))


def _keeping(folder: Path) -> list[str]:
    """The front end writes its C only if it is given all three names, as it is when nvcc makes an object file."""
    stem = folder / "source.cudafe1"
    names = f"--gen_device_file_name,{stem}.gpu,--gen_c_file_name,{stem}.c,--stub_file_name,{stem}.stub.c"
    return [] if "," in str(folder) else ["--keep", f"--keep-dir={folder}", f"-Xcicc={names}"]


def _read(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.exists() else ""


def _without_hash(text: str) -> str:
    """Names in an anonymous namespace hold a hash of the path, and a baseline needs them the same in every run."""
    *parts, last = text.split(_AFTER_HASH)
    return _AFTER_HASH.join([*(part[:-8] + "00000000" for part in parts), last])


def _preprocessing(compilation: Compilation, beside: Path, folder: Path) -> list[str]:
    """Writes the user's paths and macros to files in `folder`, and gives the flags that name those."""
    words = ["-iquote", str(beside), *compilation.preprocessor_flags]
    options, header = folder / "preprocessor.rsp", folder / "first.h"
    options.write_bytes(os.fsencode("\n".join(re.sub(r"""[\s\\'"]""", r"\\\g<0>", word) for word in words)))
    header.write_bytes(os.fsencode("".join(f'#include "{path}"\n' for path in compilation.first_headers)))
    return [f"--compiler-options=@{options}", *[f"--pre-include={header}"] * bool(compilation.first_headers)]


def _renamed(directive: re.Match[str]) -> str:
    if (path := unquote(directive[2])) == SOURCE_NAME:
        return directive[0]
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(shortest_path(path)))
    return f'{directive[1]}"{escaped.decode()}"'


def _rejection(log: str, text: str, file: str) -> Error:
    if fault := _FAULT.search(log):
        line, lines = int(fault["line"] or fault["row"]), text.split("\n")
        is_own = fault["file"] == SOURCE_NAME and 0 < line <= len(lines)
        span = line_span(file, lines, line) if is_own else Span(shortest_path(fault["file"]), line)
        return _error_at(span, fault["message"])
    if _NO_HOST_COMPILER.search(log):
        help = "install g++, or name another after `--`: -ccbin clang++"
        return Error("nvcc needs a host C++ compiler to read a .cu file, and found none", help=help)
    return Error(f"nvcc wrote no PTX for {file}: {' '.join(log.split())[:400] or 'it gave no reason'}")


def _error_at(span: Span, message: str) -> Error:
    if missing := _MISSING.match(message):
        header = missing[1] or missing[2] or ""
        error = _MissingHeader(f"nvcc: {message}", span, _how_to_find(header))
        error.header = header
        return error
    help = "if this is for another version of CUDA, name that toolkit with --nvcc"
    return Error(f"nvcc: {message}", span, help if _OF_ANOTHER_VERSION.match(message) else None)


def _how_to_find(header: str) -> str:
    if _LIBRARY_HEADER.match(header):
        return "this nvcc lacks CUDA's libraries; name a whole toolkit's, as in `--nvcc /usr/local/cuda/bin/nvcc`"
    return (
        "give nvcc its -I flags after `--`, or take them from the build with -p; a generated header must be built first"
    )
