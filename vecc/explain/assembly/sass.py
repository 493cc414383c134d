"""What ptxas makes of each access: the instructions that the GPU really runs, and the registers that they need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from vecc.explain.assembly.listing import as_module
from vecc.explain.report.model import AccessReport, Instruction, KernelReport, Report, Resources
from vecc.ir.errors import Error
from vecc.ptx.ptxas import Assembled, assemble
from vecc.ptx.sass import SassInstruction, disassemble

_OPCODES = {
    "global": {"LDG", "STG", "ATOMG", "REDG", "RED", "LDGSTS"},
    "shared": {"LDS", "STS", "ATOMS", "LDSM", "STSM", "LDGSTS"},
    "local": {"LDL", "STL"},
    "generic": {"LD", "ST", "ATOM"},
}
_ALL_OPCODES = set().union(*_OPCODES.values())
_KINDS = {"load": ("LD",), "store": ("ST", "LDGSTS"), "atomic": ("ATOM", "RED")}

ByLine = defaultdict[int, list[Instruction]]


def with_resources(report: Report) -> Report:
    """Adds each kernel's registers and spills, which is quicker than `with_sass`."""

    def added(module: Report) -> Report:
        is_known = module.kernels and all(each.resources or each.is_function for each in module.kernels)
        return module if is_known else _add_resources(module, _assemble(module, line_info=False))

    return _for_each_module(report, added)


def with_sass(report: Report) -> Report:
    return _for_each_module(report, _with_sass)


def _for_each_module(report: Report, change: Callable[[Report], Report]) -> Report:
    """A binary's report has many modules of PTX, or none. Each keeps its line numbers."""
    if not any(each.module_lines or each.origin == "sass" for each in report.kernels):
        return change(report)
    modules = defaultdict(list)
    for kernel in report.kernels:
        if kernel.module_lines:
            modules[kernel.module_lines].append(kernel)
    lines, changed = report.assembly.split("\n"), dict[str, KernelReport]()
    for (start, end), kernels in modules.items():
        text = "\n" * start + "\n".join(lines[start:end])
        module = change(replace(report, kernels=tuple(kernels), assembly=text))
        changed |= {each.name: each for each in module.kernels}
    return replace(report, kernels=tuple(changed.get(each.name, each) for each in report.kernels))


def _with_sass(report: Report) -> Report:
    assembled = _assemble(report, line_info=True)
    sections = memory_instructions(disassemble(assembled.cubin))
    in_functions: ByLine = defaultdict(list)
    for name in sorted(sections.keys() - assembled.kernels.keys()):
        for line, instructions in sections[name].items():
            in_functions[line] += instructions

    def annotated(kernel: KernelReport) -> list[AccessReport]:
        if kernel.symbol not in sections:  # A function that no kernel calls is not assembled.
            return list(kernel.accesses)
        return [replace(each, sass=_sass_of(each, sections[kernel.symbol], in_functions)) for each in kernel.accesses]

    if assembled.arch != report.arch:
        report = replace(report, notes=(*report.notes, f"the SASS is for {assembled.arch}"))
    return _add_resources(report.map_accesses(annotated), assembled)


def memory_instructions(functions: dict[str, list[SassInstruction]]) -> dict[str, ByLine]:
    """By function, and by the PTX line that they came from."""
    sections: dict[str, ByLine] = {name: defaultdict(list) for name in functions}
    for name, code in functions.items():
        for each in code:
            if each.opcode in _ALL_OPCODES and not each.never_runs:
                sections[name][each.line].append(Instruction(each.name, each.width_bytes, each.line))
    return sections


def _sass_of(each: AccessReport, own: ByLine, in_functions: ByLine) -> tuple[Instruction, ...]:
    """A spill carries the line of whatever it interrupts, so the kind and the space must agree too."""
    space = each.access.space
    opcodes = _ALL_OPCODES if space == "generic" else _OPCODES[space] | _OPCODES["generic"]
    return tuple(
        instruction
        for line in dict.fromkeys(instruction.line for instruction in each.instructions)
        for instruction in own[line] or in_functions[line]
        if instruction.name.partition(".")[0] in opcodes and instruction.name.startswith(_KINDS[each.access.kind])
    )


def _assemble(report: Report, line_info: bool) -> Assembled:
    if report.target != "cuda":
        raise Error(f"SASS is for NVIDIA's GPUs, and the target is {report.target}", help="leave out --sass")
    file = report.source if report.source.lower().endswith(".ptx") else f"the PTX of {report.source}"
    wrapped = as_module(report.assembly, file, report.arch)
    return assemble(wrapped or report.assembly, report.arch if wrapped else None, file=file, line_info=line_info)


def _add_resources(report: Report, assembled: Assembled) -> Report:
    resources = {
        name: Resources(used.registers, used.stack_bytes, used.spill_store_bytes, used.spill_load_bytes)
        for name, used in assembled.kernels.items()
    }
    # A binary's own SASS is what runs, whatever this ptxas would make.
    kernels = (replace(each, resources=each.resources or resources.get(each.symbol)) for each in report.kernels)
    return replace(report, kernels=tuple(kernels))
