"""Whether patched kernels still fit: a second copy of some code can take more registers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from vecc import ptx
from vecc.ir.errors import Error
from vecc.ptx.ptxas import KernelResources, assemble

_REGISTERS_OF_A_BLOCK, _MOST_THREADS = 65536, 1024


def overgrown(module: ptx.Module, before: str, after: str, kernels: Sequence[str]) -> set[str] | None:
    """Those that spill more, or that some launch no longer has the registers for. None if ptxas cannot tell.

    Raises `Error` if ptxas takes the code only as it was.
    """
    try:
        new = assemble(after, entries=kernels).kernels
        doubtful = [
            name for name in kernels if _largest_block(new[name]) < _MOST_THREADS or new[name].spill_store_bytes
        ]
        old = assemble(before, entries=doubtful).kernels if doubtful else {}
    except KeyError:
        return None
    except Error:
        if _assembles(before, kernels):
            raise
        return None

    def is_worse(name: str) -> bool:
        allowed = prod(module.functions[name].max_threads or (_MOST_THREADS,))
        is_smaller = _largest_block(new[name]) < min(allowed, _largest_block(old[name]))
        return is_smaller or new[name].spill_store_bytes > old[name].spill_store_bytes

    return set(filter(is_worse, doubtful))


def _assembles(assembly: str, kernels: Sequence[str]) -> bool:
    try:
        assemble(assembly, entries=kernels)
    except Error:
        return False
    return True


def _largest_block(needs: KernelResources) -> int:
    """A thread gets its registers in eights, and a block its warps in fours."""
    registers = -(-max(1, needs.registers) // 8) * 8
    return min(_MOST_THREADS, _REGISTERS_OF_A_BLOCK // registers // 128 * 128)
