"""The one place that drives LLVM: its switches, its passes and its code generators."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import llvmlite.binding as binding

ModuleRef = Any
TargetMachine = Any

_SWITCHES = (
    # Lowering chose each access, and the report finds it again by its debug location: none may merge or shrink.
    "--disable-nvptx-load-store-vectorizer",
    "--amdgpu-load-store-vectorizer=false",
    "--amdgpu-scalarize-global-loads=false",
    "--combiner-store-merging=false",
    "--combiner-reduce-load-op-store-width=false",
    "--combiner-shrink-load-replace-store-with-store=false",
    "--enable-tail-merge=false",
    # Else the parser runs the verifier itself, and aborts the process where `verify` would raise.
    "--disable-auto-upgrade-debug-info",
    # On gfx1100, a clause of accesses keeps only its first one's location.
    "--amdgpu-hard-clause-length-limit=1",
    # Straight-line strength reduction finds nothing left to do, so skip its slowest test and all its rewrites.
    "--enable-poison-reuse-guard=false",
    f"--debug-counter=slsr-counter={1 << 62}",
)
"""Not `--opt-disable`: after that, llvmlite leaks a 54 KB table of the passes' names each time it runs some."""


@cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    for switch in _SWITCHES:
        binding.set_option("vecc", switch)
    if host_triple().startswith("x86"):
        binding.set_option("vecc", "--x86-cmov-converter=false")  # A choice on data is seldom predictable.


@cache
def target_machine(triple: str, arch: str, features: str, level: int) -> TargetMachine:
    _initialize()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(arch, features, opt=level, reloc="pic", codemodel="small")


def parse(source: str | bytes, machine: TargetMachine, context: Any = None) -> ModuleRef:
    """Text or bitcode. A context of its own frees the module's constants and metadata along with it."""
    read = binding.parse_assembly if isinstance(source, str) else binding.parse_bitcode
    module = read(source, context or binding.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    return module


def assembly_with_fewest_live(module: ModuleRef, machine: TargetMachine) -> str:
    """With the instructions in the order that needs the fewest registers, and not in that of the IR."""
    with binding.ffi.lib._lock:  # The switch is the whole process's, so no other thread may compile meanwhile.
        try:
            binding.set_option("vecc", "--pre-RA-sched=list-burr")
            return str(machine.emit_assembly(module))
        finally:
            binding.set_option("vecc", "--pre-RA-sched=default")


def assemble(assembly: str, machine: TargetMachine) -> bytes:
    """The host's assembly as an object, which is much quicker than generating the code a second time."""
    escaped = assembly.replace("\\", "\\5C").replace('"', "\\22")
    return bytes(machine.emit_object(parse(f'module asm "{escaped}"', machine)))


def host_triple() -> str:
    return str(binding.get_process_triple())


def new_context() -> Any:
    return binding.create_context()


def run_passes(module: ModuleRef, machine: TargetMachine, *names: str) -> None:
    """Each name is that of an `add_NAME_pass` method in llvmlite."""
    passes = binding.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    _run_once(passes, module, _pass_builder(machine, 0))


def optimize(module: ModuleRef, machine: TargetMachine, level: int) -> None:
    """LLVM's standard pipeline, without the passes that would choose widths or copy loop bodies."""
    builder = _pass_builder(machine, level)
    _run_once(builder.getModulePassManager(), module, builder)


def _run_once(passes: Any, module: ModuleRef, builder: Any) -> None:
    try:
        passes.run(module, builder)
    finally:
        # llvmlite never frees a pass manager: its first base class hides this method with one that does nothing.
        passes._dispose = partial(binding.newpassmanagers.NewPassManager._dispose, passes)
        passes.close()
        del passes._dispose


def _pass_builder(machine: TargetMachine, level: int) -> Any:
    tuning = binding.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = False
    return binding.create_pass_builder(machine, tuning)
