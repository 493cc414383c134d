"""The entries of `compile_commands.json` that compile CUDA, each with its command as words."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

import msgspec
from msgspec import Struct

from vecc.files import parse_json, read_text, shortest_path
from vecc.ir.errors import Error

_HOW_TO_MAKE = "get one from `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`, Meson, `bear -- make` or `ninja -t compdb`"
_COMPILER = re.compile(r"nvcc[\w.-]*|clang(?:\+\+)?(?:-[\d.]+)?")
_LANGUAGE = re.compile(r"""(?:^|\s)["']?--?x["']?[\s=]*["']?(c|cu|cuda|c\+\+|hip)["']?(?=\s|$)""")
_OPTIONS_FILE = re.compile(r"(?:--options-file|-optf)(?:=(.*))?", re.DOTALL)
_SHELL_ESCAPE = re.compile(r"'[^'\"]*'|\\(\$)\$?|\\(`)|\\.")
"""`shlex` keeps the backslash of `\\$` in double quotes, and CMake doubles the dollar sign, as for Make."""
_NOT_IN_A_PATH = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
_SHELL_SEPARATORS = ("&&", "||", ";", "|")
_MOST_RESPONSE_FILES = 64


class Entry(Struct, frozen=True):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] | None = None

    @property
    def text(self) -> str:
        return self.command if self.arguments is None else " ".join(self.arguments)

    @property
    def is_cuda(self) -> bool:
        """Bear also records the host compiler that nvcc starts, which reads a `.cu` file with `-x c++`."""
        languages = _LANGUAGE.findall(self.text)
        return languages[-1] in ("cu", "cuda") if languages else self.file.lower().endswith(".cu")


class Command(Struct, frozen=True):
    compiler: str
    """As it is written, and empty if it is neither nvcc nor clang."""
    words: list[str]
    """Those after the compiler, with response files opened."""
    directory: str

    @property
    def is_clang(self) -> bool:
        return os.path.basename(self.compiler).startswith("clang")


def cuda_entries(file: str) -> dict[str, list[Entry]]:
    """By source file, named as reports name it."""
    if not os.path.exists(file):
        raise Error(f"{file} does not exist", help=_HOW_TO_MAKE)
    try:
        entries = msgspec.convert(parse_json(read_text(file), file, "compilation database", _HOW_TO_MAKE), list[Entry])
    except msgspec.ValidationError as fault:
        raise Error(f"{file} is not a compilation database: {fault}", help=_HOW_TO_MAKE) from None
    found: dict[str, list[Entry]] = {}
    home = Path(file).resolve().parent
    for number, entry in enumerate(entries):
        if not entry.text or not entry.is_cuda:  # Ninja lists its aliases too, with no command.
            continue
        if _NOT_IN_A_PATH.search(entry.directory + entry.file + entry.text):
            raise Error(f"{file} has a character that cannot be in a path or a command - at `$[{number}]`")
        directory = os.path.join(home, entry.directory)
        own = found.setdefault(shortest_path(os.path.join(directory, entry.file)), [])
        own.append(msgspec.structs.replace(entry, directory=directory))
    if not found:
        raise Error(f"no entry of {file} compiles CUDA", help="configure with CUDA turned on")
    return found


def command_of(entry: Entry) -> Command:
    """Whatever comes before the compiler, such as `ccache` or `cd x &&`, is left out."""
    command = _SHELL_ESCAPE.sub(lambda found: found[1] or found[2] or found[0], entry.command)
    words = entry.arguments if entry.arguments is not None else split_words(command, "its command")
    compilers = (n for n, word in enumerate(words) if _COMPILER.fullmatch(os.path.basename(word)) and word[0] != "-")
    # A launcher comes first, and a later word such as that of `-ccbin clang++` only names a compiler.
    start = next((n for n in compilers if n == 0 or words[n - 1] not in ("-ccbin", "--compiler-bindir")), None)
    own = words[(start or 0) + 1 :]
    end = next((n for n, word in enumerate(own) if word in _SHELL_SEPARATORS), len(own))
    return Command("" if start is None else words[start], _opened(own[:end], entry.directory), entry.directory)


def split_words(text: str, what: str, quotes: str = "\"'") -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", quotes
    try:
        return list(lexer)
    except ValueError as fault:
        raise Error(f"cannot split {what} into words: {str(fault).lower()}") from None


def _opened(words: list[str], directory: str) -> list[str]:
    """With the words of each response file in place of `@file` or `--options-file file`."""
    done: list[str] = []
    pending, files_read = words[::-1], 0
    while pending:
        word = pending.pop()
        if option := _OPTIONS_FILE.fullmatch(word):
            # To nvcc, an apostrophe is a letter like any other.
            names, quotes = (option[1] or (pending.pop() if pending else "")).split(","), '"'
        elif word.startswith("@"):
            names, quotes = [word[1:]], "\"'"
        else:
            done.append(word)
            continue
        for path in (shortest_path(os.path.join(directory, name)) for name in reversed(names)):
            if (files_read := files_read + 1) > _MOST_RESPONSE_FILES:
                raise Error(
                    f"its command reads more than {_MOST_RESPONSE_FILES} response files, or {path} names itself"
                )
            pending += reversed(_response_file(path, quotes))
    return done


def _response_file(path: str, quotes: str) -> list[str]:
    if not os.path.isfile(path):
        raise Error(f"its command reads flags from {path}, which is missing", help="configure the build again")
    if "\0" in (text := read_text(path)):
        raise Error(f"{path} is not a response file: it has a zero byte")
    return split_words(text, path, quotes)
