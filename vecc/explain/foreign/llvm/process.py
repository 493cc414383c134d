"""Handing foreign IR to LLVM, in a child process."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vecc.explain.foreign.llvm.literals import with_older_literals
from vecc.explain.foreign.llvm.text import SOURCE_NAME
from vecc.ir.errors import Error, Span
from vecc.nvidia.toolkit import LIBDEVICE, find_file
from vecc.targets import Target

TRIPLES = {"cuda": "nvptx64-nvidia-cuda", "amdgcn": "amdgcn-amd-amdhsa"}
_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_OF_NEW_ARCHS = re.compile(r"\b(?:wgmma|tcgen05|setmaxnreg|tensormap|cp\.async\.bulk|fence\.proxy|stmatrix)\.")
"""Instructions of sm_90 and later that LLVM has only for a recent PTX, and some only for an arch such as `sm_90a`."""
_TIME_LIMIT_SECONDS = 300
_PLACED_FAULT = re.compile(r"^<string>:(\d+):(\d+): error: (.*)", re.MULTILINE)
_INTERNALS = re.compile(rf"\b0x[0-9a-f]{{6,}}: |^.*: (?=Assertion )|, {re.escape(SOURCE_NAME)}\S*")
_PREAMBLE = re.compile(
    r"LLVM (?:IR|bitcode) parsing error|LLVM ERROR: |^(?:<\w+>:\d+:\d+: )?error: |^warning: .*", re.MULTILINE
)


def is_bitcode(data: bytes) -> bool:
    return data.startswith(_BITCODE_MAGIC)


def read_module(source: str | bytes, file: str) -> str:
    """Text or bitcode of any age, checked, as today's LLVM prints it: one instruction to a line."""
    if isinstance(source, str) and "\0" in source:
        raise Error(
            "this is not LLVM IR: it has a zero byte", Span(file, source.count("\n", 0, source.index("\0")) + 1)
        )
    answer, log = _run(["read"], with_older_literals(source).encode() if isinstance(source, str) else source, file)
    if answer is not None:
        return str(answer)
    if (fault := _PLACED_FAULT.search(log)) and isinstance(source, str):
        line, column, lines = int(fault[1]), int(fault[2]), source.split("\n")
        text = lines[line - 1] if 0 < line <= len(lines) else ""
        raise Error(f"invalid LLVM IR: {fault[3]}", Span(file, line, column, column + 1, text))
    raise Error(f"{file} is not valid LLVM IR: {_reason(log)}", _quoted_line(log, source, file))


def compile_modules(texts: Sequence[str], target: Target, file: str) -> list[str]:
    """Assembly for each, from LLVM's own -O3 pipeline with its vectorizers on."""
    features = "+ptx88" if target.name == "cuda" and target.vector_bytes == 32 else ""
    arch = target.arch
    if target.sm >= 90 and any(map(_OF_NEW_ARCHS.search, texts)):
        arch, features = f"{arch}a", "+ptx88"
    arguments = ["compile", TRIPLES[target.name], arch, features, str(find_file(LIBDEVICE) or "")]
    answer, log = _run(arguments, json.dumps(texts).encode(), file)
    if answer is None:
        help = "name the arch that it was made for, with --arch" if _OF_NEW_ARCHS.search(log) else None
        raise Error(f"LLVM cannot compile {file} for {target.name} {target.arch}: {_reason(log)}", help=help)
    return list(answer)


def _run(arguments: list[str], data: bytes, file: str) -> tuple[Any, str]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), *arguments]
    try:
        result = subprocess.run(command, input=data, capture_output=True, timeout=_TIME_LIMIT_SECONDS)
    except subprocess.TimeoutExpired:
        raise Error(f"LLVM did not finish {file} in {_TIME_LIMIT_SECONDS} seconds") from None
    except OSError as fault:
        raise Error(f"cannot start LLVM: {fault.strerror}") from None
    return None if result.returncode else json.loads(result.stdout), result.stderr.decode(errors="replace")


def _reason(log: str) -> str:
    lines = [line.strip() for line in _PREAMBLE.sub("", log).split("\n") if line.strip()]
    return _INTERNALS.sub("", lines[0])[:300] if lines else "LLVM crashed on it"


def _quoted_line(log: str, source: str | bytes, file: str) -> Span | None:
    """The verifier gives no place, but quotes the instruction."""
    quoted = {line.strip() for line in log.split("\n") if line.startswith("  ")}
    for number, text in enumerate(source.split("\n") if isinstance(source, str) else (), 1):
        if text.strip() and text.strip() in quoted:
            return Span(file, number, text.index(text.strip()) + 1, len(text) + 1, text)
    return None
