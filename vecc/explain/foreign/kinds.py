"""Which of a folder's files have kernels to explain."""

from __future__ import annotations

import os
import re
from pathlib import Path

from vecc.explain.foreign.binary.containers import HEAD_BYTES, containers_in, is_binary
from vecc.ir.errors import Error

_TRITON_STAGES = frozenset((".source", ".ttir", ".ttgir", ".llir", ".cubin", ".sass", ".json"))
_TRIPLE = re.compile(rb'^target triple = "([^-"]+)', re.MULTILINE)
_IR_HEAD_BYTES = 1 << 16
_MACHINES = {"cuda": (b"nvptx", b"spir", b"unknown"), "amdgcn": (b"amdgcn", b"nvptx", b"spir", b"unknown")}


def is_binary_file(path: str | Path) -> bool:
    """By its first bytes. A pipe is never one, since looking would use them up."""
    try:
        if not Path(path).is_file():
            return False
        with open(path, "rb") as stream:
            return is_binary(stream.read(HEAD_BYTES))
    except OSError:
        return False


def has_device_code(path: str | Path) -> bool:
    """Whether it is a binary with CUDA code in it. One that is cut short counts, so that its error is told."""
    if not is_binary_file(path):
        return False
    try:
        with open(path, "rb") as stream:
            return next(containers_in(stream, str(path)), None) is not None
    except (OSError, Error):
        return True


def is_for_another_machine(path: str, target: str) -> bool:
    """Whether it is LLVM IR, as text, for a host or for a GPU whose IR `target` cannot take."""
    if not path.lower().endswith(".ll"):
        return False
    try:
        with open(path, "rb") as stream:
            triple = _TRIPLE.search(stream.read(_IR_HEAD_BYTES))
    except OSError:
        return False
    return triple is not None and not triple[1].startswith(_MACHINES[target])


def is_by_product(path: str | Path) -> bool:
    """Whether it is another stage of a Triton kernel whose PTX is beside it."""
    path = Path(path)
    return path.suffix in _TRITON_STAGES and has_ttir(path) and os.path.isfile(path.with_suffix(".ptx"))


def has_ttir(path: str | Path) -> bool:
    """Whether Triton's IR is beside it, under the same name."""
    return os.path.isfile(os.path.splitext(path)[0] + ".ttir")
