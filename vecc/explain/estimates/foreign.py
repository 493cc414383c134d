"""One launch of another compiler's kernel, from the shape and the parameter values that a user gives."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from msgspec.structs import replace

from vecc import ptx
from vecc.cost.calls import BUFFER_SPACING_BYTES, KernelLaunch, VirtualBuffer, buffer_addresses
from vecc.explain.estimates.gpus import machine_for
from vecc.explain.estimates.loop_data.foreign import loop_roles
from vecc.explain.estimates.loop_data.roles import TYPICAL_TURNS, Role, made_up_note, ramp_for
from vecc.explain.estimates.report import with_estimate
from vecc.explain.estimates.timed import Submitted, TimedCall, check_size, time_call
from vecc.explain.foreign.ptx.diagnose import GUESSED_BLOCK_NOTE
from vecc.explain.foreign.ptx.facts import ParameterFact
from vecc.explain.report.estimate import Conditions
from vecc.explain.report.model import KernelParameter, KernelReport, Report
from vecc.explain.report.phrases import listing
from vecc.explain.request import GivenLaunch
from vecc.ir import expr
from vecc.ir.errors import Error
from vecc.ir.plan import MAX_SPAN_BYTES
from vecc.ir.types import I64, type_of
from vecc.runtime.arguments.layout import PAGE_BYTES
from vecc.runtime.emulator.access import DynamicSharedError
from vecc.runtime.emulator.launcher import checked_geometry

_FLOAT_CODES = {2: "<e", 4: "<f", 8: "<d"}
_FLOATS = {1: "u8", 2: "f16", 4: "f32", 8: "f64"}
_TRUTHS = {"true": "1", "false": "0"}
_HEADROOM_BYTES = MAX_SPAN_BYTES >> 4
"""Nothing says where in its allocation a pointer is, and a stencil may well read before it."""


def with_launch(
    report: Report, given: GivenLaunch, gpu: str | None, facts: Sequence[str]
) -> tuple[Report, TimedCall | None]:
    """A launch that breaks a GPU's limits or a fact is an error. A kernel that the model cannot follow gets a note."""
    kernel, module, submitted, buffers = _describe(report, given, facts)
    function = module.functions[kernel.name]
    titles = {kernel.name: kernel.title.partition("(")[0].removeprefix("void ")}
    machine = machine_for(gpu, report.arch)
    if given.shared_bytes > (room := machine.shared_bytes_per_sm - machine.reserved_shared_bytes):
        raise Error(f"a block on the {machine.name} can have {room} bytes of shared memory, not {given.shared_bytes}")
    report = replace(report, is_of_one_call=True)
    try:
        lines = [each.line for each in function.instructions] or [0]
        check_size(titles[kernel.name], lines[-1] - lines[0] + 1)
        buffers = _with_loop_data(buffers, kernel, loop_roles(module, function))
        timed = time_call([submitted], buffers, machine, knows_sizes=False)
    except Error as error:
        lacks_shared = not given.shared_bytes and isinstance(error, DynamicSharedError)
        return report.without_estimate(error.message + "; it may need --shared-bytes" * lacks_shared), None
    aligned = {each.name for each in buffers if not each.misalignment_bytes}
    names = (_usual_name(each) for each in kernel.parameters if each.title in aligned)
    conditions = Conditions(layouts=dict.fromkeys(names, "aligned to 256 bytes"))
    notes = tuple(note for note in kernel.notes if note != GUESSED_BLOCK_NOTE)
    launched = replace(kernel, notes=notes, block=given.block, block_source="declared")
    report = replace(report, kernels=tuple(launched if each is kernel else each for each in report.kernels))
    ramps = {each.name: each.ramp for each in buffers if each.ramp}
    return with_estimate(report, timed, conditions, titles, [made_up_note(ramps)] if ramps else []), timed


def offset_facts(report: Report, given: GivenLaunch) -> tuple[str, ...]:
    """For each pointer that is given off a boundary. The model checks no address, but the analysis does."""
    pointers = (each for kernel in report.kernels for each in kernel.parameters if each.is_pointer)
    if all(given.values.keys().isdisjoint(each.names) for each in pointers):
        return ()
    kernel, _, _, buffers = _describe(report, given, ())
    offsets = {each.name: each.misalignment_bytes for each in buffers if each.misalignment_bytes}
    pointers = (each for each in kernel.parameters if each.title in offsets)
    return tuple(f"{each.names[0]} % {PAGE_BYTES} == {offsets[each.title]}" for each in pointers)


def _describe(
    report: Report, given: GivenLaunch, facts: Sequence[str]
) -> tuple[KernelReport, ptx.Module, Submitted, list[VirtualBuffer]]:
    """Each pointer gets a buffer of its own. Raises `Error` unless the report has one kernel, and `given` suits it."""
    _check_can_launch(report)
    file = report.source if report.source.lower().endswith(".ptx") else f"the PTX of {report.source}"
    module = ptx.parse(report.assembly, file)
    kernel, function = _the_kernel(report, module)
    checked_geometry(function, given.grid, given.block, [(0, 0, 0)])
    texts = _by_parameter(kernel, given.values)
    used = {operand.name for each in function.instructions for operand in _symbols(each.operands)}
    needed = [each for each in kernel.parameters if function.parameters[each.position].name in used]
    if missing := [_usual_name(each) for each in needed if not each.is_pointer and each not in texts]:
        wanted = " ".join(f"{name}=VALUE" for name in missing)
        raise Error(f"the launch of {kernel.title} needs a value for {listing(missing)}", help=f"add {wanted}")
    numbers = {each: _bits(each, text, function.parameters[each.position]) for each, text in texts.items()}
    _check_facts(facts, kernel, given.block, numbers)
    pointers = [each for each in needed if each.is_pointer and numbers.get(each) != 0]
    threads = prod(given.grid) * prod(given.block)
    buffers = [_buffer(each, kernel, numbers.get(each, 0) % PAGE_BYTES, threads) for each in pointers]
    addresses = buffer_addresses(buffers)
    numbers |= {each: addresses[each.title] + _HEADROOM_BYTES for each in pointers}
    arguments = [bytearray(parameter.bytes) for parameter in function.parameters]
    for each, bits in numbers.items():
        arguments[each.position][each.offset_bytes : each.offset_bytes + each.size_bytes] = bits.to_bytes(
            each.size_bytes, "little"
        )
    launch = KernelLaunch(
        report.assembly, kernel.name, given.grid, given.block, tuple(map(bytes, arguments)), given.shared_bytes, file
    )
    return kernel, module, Submitted(launch, given.grid), buffers


def _check_can_launch(report: Report) -> None:
    if report.target != "cuda":
        raise Error(f"estimates are for NVIDIA's GPUs, and the target is {report.target}", help="leave out --launch")
    if any(each.origin == "sass" for each in report.kernels):
        raise Error(f"an estimate needs PTX, and {report.source} has only SASS", help="leave out --launch")
    if len({each.module_lines for each in report.kernels}) > 1:
        raise Error(f"--launch is for one kernel, and {report.source} has several", help="pick one with --kernel")


def _check_facts(
    facts: Sequence[str], kernel: KernelReport, block: Sequence[int], numbers: Mapping[KernelParameter, int]
) -> None:
    """The report holds only where its facts do. What has no value, being unused, may have any."""
    names = {f"{word}.{x}": expr.const(n) for word in ("blockDim", "ntid") for x, n in zip("xyz", block, strict=True)}
    for n, each in enumerate(kernel.parameters):
        bits = numbers.get(each)
        if each.is_pointer and bits != 0:
            value = expr.const((n + 1) * BUFFER_SPACING_BYTES + (bits or 0) % BUFFER_SPACING_BYTES)
        elif bits is None:
            value = expr.var(each.title, expr.Role.PARAMETER, I64)
        else:  # As the analysis reads it.
            value = expr.const(type_of("i" if each.size_bytes >= 4 else "u", 8 * each.size_bytes, 1).wrap(bits))
        names |= dict.fromkeys(each.names, value)
    for fact in map(ParameterFact, facts):
        if fact.condition(names) is expr.FALSE:
            help = "change the fact, or the launch's block or values; a pointer with no value is aligned to 256 bytes"
            raise fact.error("this fact does not hold in the launch that is given", help)


def _with_loop_data(
    buffers: list[VirtualBuffer], kernel: KernelReport, roles: Mapping[tuple[str, int], Role]
) -> list[VirtualBuffer]:
    """Nothing says how long the arrays are that a loop runs over, so each loop gets a typical length."""
    titles, by_name = {each.names[0]: each.title for each in kernel.parameters}, {each.name: each for each in buffers}
    for (name, element_bytes), role in roles.items():
        if buffer := by_name.get(titles[name]):
            origin = _HEADROOM_BYTES // element_bytes
            ramp = ramp_for(role, TYPICAL_TURNS, ((1, 2 * origin),), origin)
            by_name[buffer.name] = replace(buffer, element_type=f"i{8 * element_bytes}", ramp=ramp)
    return list(by_name.values())


def _the_kernel(report: Report, module: ptx.Module) -> tuple[KernelReport, ptx.Function]:
    entries = {each.name: each for each in module.kernels if not each.is_listing}
    kernels = [each for each in report.kernels if each.name in entries]
    if not kernels:
        raise Error(f"--launch needs a whole kernel, and {report.source} has none among what was chosen")
    if len(kernels) > 1:
        names = listing((each.title.partition("(")[0] for each in kernels), 12)
        raise Error(
            f"--launch is for one kernel, and there are {len(kernels)}", help=f"pick one with --kernel: {names}"
        )
    return kernels[0], entries[kernels[0].name]


def _symbols(operands: tuple[ptx.Operand, ...]) -> Iterator[ptx.Identifier]:
    bases = (each.base if isinstance(each, ptx.Address) else each for each in operands)
    return (each for each in bases if isinstance(each, ptx.Identifier))


def _usual_name(parameter: KernelParameter) -> str:
    """The source's name, if that is known."""
    return parameter.names[-1] if len(parameter.names) > 2 else parameter.names[0]


def _by_parameter(kernel: KernelReport, values: Mapping[str, str]) -> dict[KernelParameter, str]:
    found: dict[KernelParameter, str] = {}
    for name, text in values.items():
        # A parameter that the source itself calls `arg1` need not be the second.
        matching = sorted(
            (each for each in kernel.parameters if name in each.names), key=lambda each: _usual_name(each) != name
        )
        if not matching:
            names = listing(map(_usual_name, kernel.parameters))
            raise Error(f"{kernel.title} has no parameter named {name}", help=names and f"its parameters are {names}")
        if matching[0] in found:
            raise Error(f"the parameter {_usual_name(matching[0])} is given twice")
        found[matching[0]] = text
    return found


def _bits(parameter: KernelParameter, text: str, declared: ptx.Variable) -> int:
    """PTX need not tell a float from an integer. Where it does not, a point or an exponent in the text does."""
    name, bits = _usual_name(parameter), 8 * parameter.size_bytes
    text = _TRUTHS.get(text.lower(), text)
    whole = re.fullmatch(r"[-+]?(?:(0[xX][\da-fA-F]{1,32})|\d{1,40})", text)
    if whole and declared.type[0] != "f":
        number = int(text, 16 if whole[1] else 10)
        if not -(1 << bits - 1) <= number < 1 << bits:
            raise Error(f"{name} is {number}, which does not fit in its {bits} bits")
        return number % (1 << bits)
    if parameter.is_pointer or declared.type[0] in "su" or parameter.size_bytes not in _FLOAT_CODES:
        help = "a pointer needs no value" if parameter.is_pointer else None
        raise Error(f"{name} must be an integer, not {text!r}", help=help)
    try:
        return int.from_bytes(struct.pack(_FLOAT_CODES[parameter.size_bytes], float(text)), "little")
    except (ValueError, OverflowError):
        raise Error(f"{name} must be a number of {bits} bits, not {text!r}") from None


def _buffer(pointer: KernelParameter, kernel: KernelReport, misalignment_bytes: int, threads: int) -> VirtualBuffer:
    """It holds indices if an address is made of what is loaded from it, and otherwise noise."""
    loads = [each for each in kernel.accesses if each.access.buffer == pointer.title and each.access.kind == "load"]
    element_bytes = min((each.access.element_bytes for each in loads), default=4)
    is_index = any(f"{pointer.title}[" in each.access.address for each in kernel.accesses)
    type = f"i{8 * element_bytes}" if is_index and element_bytes in (2, 4, 8) else _FLOATS.get(element_bytes, "f32")
    limit = min(threads, 1 << 8 * element_bytes - 1) if type[0] == "i" else None
    return VirtualBuffer(pointer.title, 2 * _HEADROOM_BYTES, type, misalignment_bytes, limit)
