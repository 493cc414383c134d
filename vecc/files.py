"""Reading the user's files, and writing ours so that a failure leaves nothing half done."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from vecc.ir.errors import Error, Span

STDIN = "-"
FOREIGN_SUFFIXES = (".ptx", ".cu", ".ll", ".bc")
MAX_INPUT_BYTES = 1 << 28


class ImportedFile(NamedTuple):
    """A `.vp` file that a pipeline may import, as it was when the pipeline was read."""

    module: str
    """As an import names it."""
    file: str
    text: str = ""
    problem: str = ""
    """Why it could not be read. That is an error only if it is really imported."""
    is_pipeline: bool = False
    """Whether it is the pipeline's own file."""


def display_name(path: str | Path) -> str:
    return "<stdin>" if path == STDIN else str(path)


def shortest_path(path: str | Path) -> str:
    """One name for a file however it was reached, which opens from the current folder."""
    real = os.path.realpath(path)
    relative = os.path.relpath(real)
    return min(relative, real, key=len) if relative.startswith(os.pardir + os.sep) else relative


def read_bytes(path: str | Path) -> bytes:
    """The contents of a file, or of standard input for `-`."""
    try:
        with open(path, "rb") if path != STDIN else _standard_input() as stream:
            data = stream.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise Error(f"cannot read {display_name(path)}: {error.strerror}") from None
    if len(data) > MAX_INPUT_BYTES:
        raise Error(f"{display_name(path)} is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    return data


def _standard_input() -> nullcontext[BinaryIO]:
    if sys.stdin is None:
        raise Error("standard input is closed")
    return nullcontext(sys.stdin.buffer)


def decode(data: bytes, file: str) -> str:
    """UTF-8 text without its byte order mark, and with `\\n` ending each line."""
    try:
        return _with_newlines(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        place = Span(file, before.count(b"\n") + 1, error.start - before.rfind(b"\n"))
        raise Error("this is not UTF-8 text", place, "if it is source code, save it as UTF-8") from None


def decode_source(data: bytes) -> str:
    """Like `decode`, for C++, whose comments may be in any encoding. `surrogateescape` gives such bytes back."""
    return _with_newlines(data.decode("utf-8-sig", "surrogateescape"))


def printable(source: str) -> str:
    """With a replacement character for each byte that is not UTF-8, so that columns stay as they are."""
    return source if source.isascii() else re.sub("[\udc80-\udcff]", "\ufffd", source)


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | Path) -> str:
    return decode(read_bytes(path), display_name(path))


def parse_json(text: str, file: str, kind: str, help: str) -> Any:
    """`kind` says what the file should be, such as `baseline`."""
    import json

    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        place = Span(file, error.lineno, error.colno, error.colno + 1, line)
        raise Error(f"the {kind} is not valid JSON: {error.msg}", place, help) from None
    except (ValueError, RecursionError):
        raise Error(f"{file} is not a {kind}: it is too large or too deeply nested", help=help) from None


def read_pipeline(path: str | Path) -> str:
    if Path(path).suffix.lower() in FOREIGN_SUFFIXES:
        raise Error(f"{path} is not a pipeline", help="`vecc explain` reads PTX, CUDA and LLVM IR")
    return read_text(path)


def refuse_overwriting(outputs: Iterable[str | Path], inputs: Iterable[str | Path]) -> None:
    """Raises if an output is an input under any name, links included."""
    existing = [path for path in inputs if path != STDIN and os.path.exists(path)]
    for output in filter(os.path.exists, outputs):
        for source in existing:
            if os.path.samefile(output, source):
                raise Error(f"writing {output} would overwrite the input {source}", help="choose another output path")


def write_files(contents: Mapping[Path, str | bytes], inputs: Iterable[str | Path] = ()) -> None:
    """Write every file or none, making folders as needed. A reader sees a file's old contents or its new ones.

    All are written beside their places first, and moved there only once nothing is left that can run out of room.
    """
    refuse_overwriting(contents, inputs)
    with ExitStack() as cleanup:
        moves: list[tuple[Path, Path]] = []
        streams: list[tuple[Path, bytes]] = []
        try:
            for path, content in contents.items():
                data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
                if path.is_dir():
                    raise Error(f"cannot write {path}: it is a folder")
                if path.exists() and not path.is_file():
                    streams.append((path, data))  # A pipe or a device must be written to, not replaced.
                else:
                    destination = Path(os.path.realpath(path))
                    moves.append((_stage(destination, data, cleanup), destination))
            for path, data in streams:
                path.write_bytes(data)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None
        _move_all(moves)


def _stage(destination: Path, data: bytes, cleanup: ExitStack) -> Path:
    if not destination.parent.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
    staged = destination.with_name(f".vecc-{os.urandom(8).hex()}.tmp")
    cleanup.callback(_discard, staged)
    with staged.open("xb") as stream:
        stream.write(data)
    with suppress(FileNotFoundError):
        staged.chmod(stat.S_IMODE(destination.stat().st_mode))
    return staged


def _discard(staged: Path) -> None:
    with suppress(OSError):
        staged.unlink()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    try:
        for staged, destination in moves:
            staged.replace(destination)
    except KeyboardInterrupt:
        # Some are in place already, so finishing is the only way to a matching set.
        _move_all([move for move in moves if move[0].exists()])
        raise
