"""Running NVIDIA's assembler."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from msgspec import Struct

from vecc.ir.errors import Error
from vecc.nvidia.compilers import tool_beside
from vecc.nvidia.toolkit import find_file
from vecc.ptx.syntax import line_span

_TARGET = re.compile(r"^[ \t]*\.target\s+(sm_\w+)", re.MULTILINE)
_FAULT = re.compile(r"^ptxas(?: \S+?, line (\d+);)? *(?:error|fatal) *: *(.*)", re.MULTILINE)
_OLDEST_SM = 75


class KernelResources(Struct, frozen=True):
    """What one kernel needs: shared memory for a block, the rest for a thread."""

    registers: int
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int
    shared_bytes: int


class Assembled(Struct, frozen=True):
    cubin: bytes
    arch: str
    kernels: dict[str, KernelResources]


_chosen: list[tuple[str | None, tuple[str, ...]]] = [(None, ())]
"""A stack, whose top is the nvcc and the flags of `tools_of`."""


@contextmanager
def tools_of(nvcc: str | None, ptxas_flags: tuple[str, ...] = ()) -> Iterator[None]:
    """Meanwhile, the programs of this nvcc's toolkit come before vecc's own, and ptxas gets these flags.

    Only its own ptxas is sure to read an nvcc's PTX, and to use the registers that a build with it would.
    """
    _chosen.append((nvcc, ptxas_flags))
    try:
        yield
    finally:
        _chosen.pop()


def find_tool(name: str) -> str:
    """The path of one of NVIDIA's programs, such as `ptxas`."""
    nvcc, _ = _chosen[-1]
    return (nvcc and tool_beside(nvcc, name)) or _own_tool(name)


@cache
def _own_tool(name: str) -> str:
    if not (path := find_file(f"bin/{name}")):
        package = f"nvidia-cuda-{'nvcc' if name == 'ptxas' else name}"
        raise Error(
            f"NVIDIA's {name} is not installed", help=f"pip install {package}, or set CUDA_HOME to a CUDA toolkit"
        )
    return str(path)


def assemble(
    ptx: str, arch: str | None = None, *, file: str = "<ptx>", line_info: bool = False, entries: Sequence[str] = ()
) -> Assembled:
    """`arch` defaults to the module's own target, or to the oldest that ptxas still has. `file` is for messages.

    `entries` names the only kernels to assemble.
    """
    arch = arch or default_arch(ptx)
    command = [find_tool("ptxas"), f"--gpu-name={arch}", "--verbose", "--output-file=module.cubin", "module.ptx"]
    command += _chosen[-1][1]
    command += [f"--entry={name}" for name in entries]
    if line_info:
        command.append("--generate-line-info")
    try:
        with tempfile.TemporaryDirectory(prefix="vecc-") as folder:
            # ptxas refuses any byte past ASCII, even in a comment.
            Path(folder, "module.ptx").write_text(ptx.removeprefix("\ufeff"), "ascii", "replace", newline="\n")
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            log = result.stdout + result.stderr
            if result.returncode:
                raise _rejection(log, result.returncode, ptx, file)
            return Assembled(Path(folder, "module.cubin").read_bytes(), arch, _resources(log))
    except OSError as fault:
        raise Error(f"cannot run ptxas: {fault.strerror}") from None


def default_arch(ptx: str) -> str:
    target = _TARGET.search(ptx.removeprefix("\ufeff"))
    return target[1] if target and _number(r"sm_(\d{1,4})", target[1]) >= _OLDEST_SM else f"sm_{_OLDEST_SM}"


def _rejection(log: str, status: int, ptx: str, file: str) -> Error:
    if not (fault := _FAULT.search(log)):
        return Error(f"ptxas failed on {file} with status {status}: {log.strip()[-200:]}")
    lines = ptx.split("\n")
    if not fault[1] or not 0 < (line := int(fault[1])) <= len(lines):
        return Error(f"ptxas rejects {file}: {fault[2]}")
    return Error(f"ptxas rejects this: {fault[2]}", line_span(file, lines, line))


def _resources(log: str) -> dict[str, KernelResources]:
    kernels = {}
    for section in log.split("Compiling entry function '")[1:]:
        name = section.partition("'")[0]
        own = section.partition(f"Function properties for {name}")[2]
        kernels[name] = KernelResources(
            registers=_number(r"Used (\d+) registers", section),
            spill_store_bytes=_number(r"(\d+) bytes spill stores", own),
            spill_load_bytes=_number(r"(\d+) bytes spill loads", own),
            stack_bytes=_number(r"(\d+) bytes stack frame", own),
            shared_bytes=_number(r"(\d+) bytes smem", section),
        )
    return kernels


def _number(pattern: str, text: str) -> int:
    match = re.search(pattern, text)
    return int(match[1]) if match else 0
