"""Finished kernels to machine code: one LLVM emitter, and for each target only what differs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vecc.ir.code import Code
from vecc.ir.plan import Kernel
from vecc.targets import Options, Target

if TYPE_CHECKING:
    from vecc.backends.llvm.machine import LlvmMachine


def emit(kernels: Sequence[Kernel], name: str, file: str, options: Options) -> Code:
    """Compile `kernels`, which come from the pipeline `name` in `file`, into one module.

    A memory instruction's debug location is its source line, and as its column 1 + its position among the kernel's
    `Load` and `Store` statements. Every other instruction has column 0.
    """
    from vecc.backends.llvm.builder import ModuleText
    from vecc.backends.llvm.compiler_thread import run_llvm
    from vecc.backends.llvm.function import write_kernel

    machine = _machine_for(options.target)(options)

    def attempt() -> Code:
        text = ModuleText(name, file, machine.triple, machine.soft_floats)
        text.hides_extremes = machine.reassociates_extremes
        for kernel in kernels:
            write_kernel(kernel, text, machine)
        llvm_ir = text.finish()
        return Code(llvm_ir, *run_llvm(lambda: machine.compile(llvm_ir, text), len(llvm_ir)))

    module = attempt()
    return attempt() if machine.wants_second_try(module.assembly) else module


def _machine_for(target: Target) -> type[LlvmMachine]:
    match target.name:
        case "cuda":
            from vecc.backends.llvm.cuda import Cuda

            return Cuda
        case "amdgcn":
            from vecc.backends.llvm.amdgcn import Amdgcn

            return Amdgcn
        case "cpu":
            from vecc.backends.llvm.cpu.machine import Cpu

            return Cpu
