"""Compilers other than vecc's own: those that the user names, and those that a build names."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from vecc.ir.errors import Error
from vecc.nvidia.toolkit import roots

_HOST_COMPILER = re.compile(r"(?:[\w.-]+-)?(?:gcc|g\+\+|cc|c\+\+|clang(?:\+\+)?)(?:-[\d.]+)?", re.ASCII)
_SAFE_IN_A_SHELL = re.compile(r"[\w./+-]+")
_ANSWER_SECONDS = 30


def chosen_nvcc(name: str) -> str:
    """From a path to nvcc or to its toolkit, or a name on PATH."""
    name = os.path.expanduser(name)
    places = (os.path.join(name, "bin", "nvcc"), os.path.join(name, "nvcc")) if os.path.isdir(name) else (name,)
    if not (path := next(filter(None, map(shutil.which, places)), None)):
        raise Error(f"there is no nvcc at {name}", help="give --nvcc a path such as /usr/local/cuda/bin/nvcc")
    nvcc_archs(path := os.path.abspath(path))
    return path


@cache
def installed_nvcc(name: str) -> str | None:
    """A build's nvcc, if it is also that of PATH or of a known toolkit. Any other could be any program."""
    if os.path.basename(name) != "nvcc":
        return None
    toolkits = (*roots(), *sorted(Path("/usr/local").glob("cuda-*")))
    return _same_program(name, [*_on_path("nvcc"), *(str(root / "bin" / "nvcc") for root in toolkits)])


@cache
def installed_host_compiler(name: str) -> str | None:
    """Likewise for the value of `-ccbin`, which must be a C or C++ compiler on PATH."""
    base = os.path.basename(name)
    found = _same_program(name, _on_path(base)) if _HOST_COMPILER.fullmatch(base) else None
    return found if found and _SAFE_IN_A_SHELL.fullmatch(found) else None


def _on_path(name: str) -> list[str]:
    return [os.path.join(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder)]


def _same_program(name: str, trusted: list[str]) -> str | None:
    """Always one of `trusted`, and the first if `name` has no folder."""
    present = (path for path in trusted if shutil.which(path))
    return next(
        (path for path in present if os.sep not in name or os.path.realpath(path) == os.path.realpath(name)), None
    )


def nvcc_archs(nvcc: str) -> set[int]:
    """As 80 for `sm_80`."""
    if not (archs := re.findall(r"^compute_([0-9]+)", _answer(nvcc, "--list-gpu-arch"), re.MULTILINE)):
        raise Error(
            f"{nvcc} is not an nvcc that vecc can use: it lists no archs", help="name one of CUDA 11.2 or later"
        )
    return set(map(int, archs))


def has_option(nvcc: str, option: str) -> bool:
    return option in _answer(nvcc, "--help")


def tool_beside(nvcc: str, name: str) -> str | None:
    """nvcc may be a script that starts the real one, so it is asked where it lives."""
    homes = re.findall(r"^#\$ _HERE_=(.*)", _answer(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull), re.MULTILINE)
    places = (os.path.join(folder, name) for folder in (*homes, os.path.dirname(nvcc)))
    return next(filter(None, map(shutil.which, places)), None)


@cache
def _answer(nvcc: str, *flags: str) -> str:
    try:
        result = subprocess.run([nvcc, *flags], stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_SECONDS)
    except OSError as fault:
        raise Error(f"cannot run {nvcc}: {fault.strerror}") from None
    except subprocess.TimeoutExpired:
        raise Error(f"{nvcc} did not answer {flags[0]} in {_ANSWER_SECONDS} seconds") from None
    return os.fsdecode(result.stdout + result.stderr)
