"""The report on a Triton kernel: the accesses of its PTX, with the causes that its TTIR gives."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import prod
from pathlib import Path

from msgspec.structs import replace

from vecc import ptx
from vecc.cost.resources import WARP_THREADS
from vecc.explain.foreign.binary.report import with_resources_from
from vecc.explain.foreign.llvm.text import SOURCE_NAME
from vecc.explain.foreign.ptx.diagnose import Context
from vecc.explain.foreign.ptx.facts import ParameterFact
from vecc.explain.foreign.ptx.report import Job, analyse, context_for, report_of, selected
from vecc.explain.foreign.ptx.sources import Sources
from vecc.explain.foreign.ptx.values.signature import Declared
from vecc.explain.foreign.triton import ttir
from vecc.explain.foreign.triton.beside import Beside, is_inductors, names_in_source, read_beside
from vecc.explain.foreign.triton.blockers import Words
from vecc.explain.foreign.triton.causes import WIDEST_BYTES, Inquiry
from vecc.explain.foreign.triton.without_ttir import SCRATCH_PARAMETERS, with_likely_causes
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.ir.access import Blocker
from vecc.ir.errors import Error
from vecc.targets import gpu_target

_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?(?:// end inline asm|\Z)", re.DOTALL)
_PLACE = re.compile(r"^[ \t]*\.loc\s.*", re.MULTILINE)
_DEFAULT_WARPS = 4
_NO_TTIR = "the .ttir that Triton's cache has beside it would tell the causes for sure"
_OTHER_TTIR = "the .ttir beside it is of another kernel, and is not used"


def explain_triton(text: str, job: Job) -> Report:
    beside = read_beside(job.file)
    module = ptx.parse(_with_true_lines(text), job.file)
    report = _report(module, Sources(module, {}, shows_ptx=True), text, job, beside)
    if beside and (cubin := Path(job.file).with_suffix(".cubin")).is_file():
        report = replace(report, kernels=tuple(with_resources_from(cubin, list(report.kernels), job)))
    return replace(report, sources={job.file: text, **report.sources})


def explain_triton_ir(text: str, job: Job) -> tuple[Report, str]:
    """It is compiled for the arch that Triton made it for, unless the user chose another."""
    from vecc.explain.foreign.llvm.report import explain_llvm

    beside = read_beside(job.file)
    sm = beside.metadata.target.arch if beside and beside.metadata.target else None
    if isinstance(sm, int) and job.arch is None:
        try:
            job = replace(job, target=gpu_target("cuda", f"sm_{sm}"))
        except Error:
            raise Error(f"{job.file} is for sm_{sm}", help="choose another arch, with --arch") from None
    compiled, ir = explain_llvm(text, replace(job, try_fixes=False))
    module = ptx.parse(compiled.assembly, f"the PTX of {job.file}")
    sources = Sources(module, {SOURCE_NAME: (job.file, text)}, shows_ptx=False)
    return _report(module, sources, compiled.assembly, job, beside), ir


def _report(module: ptx.Module, sources: Sources, assembly: str, job: Job, beside: Beside | None) -> Report:
    # A hint is of 16 bytes, so no launch gets Triton further.
    context = replace(context_for(module, sources, job), limit_bytes=WIDEST_BYTES)
    kernels = [_kernel(function, beside, context) for function in selected(module, job)]
    is_told = any(each.specialization for each in kernels)
    has_narrow = any(x.is_narrow and x.access.space == "global" for each in kernels for x in each.accesses)
    notes = (_OTHER_TTIR if beside else _NO_TTIR,) if has_narrow and not is_told else ()
    return replace(report_of(kernels, assembly, context, job), notes=notes)


def _with_true_lines(text: str) -> str:
    """Newer LLVMs put the second line of inline assembly on the source's next line. Triton's loads have two lines."""
    return _INLINE_ASSEMBLY.sub(lambda block: _PLACE.sub("", block[0]), text)


def _kernel(function: ptx.Function, beside: Beside | None, context: Context) -> KernelReport:
    first = function.instructions[0].location if function.instructions else None
    path = context.module.files.get(first.file, "") if first else ""
    own = beside.functions.get(function.name) if beside else None
    if not beside or not own or not 0 <= len(function.parameters) - len(own.arguments) <= SCRATCH_PARAMETERS:
        return with_likely_causes(function, names_in_source(path, function.name), context)
    lacks_names = not all(each.name for each in own.arguments)
    declared = _declared(own, names_in_source(path, function.name) if lacks_names else ())
    declared += [Declared()] * (len(function.parameters) - len(declared))
    hints = [
        ParameterFact(f"arg{position} % {multiple} == 0")
        for position, each in enumerate(own.arguments)
        for multiple in each.hints().get("divisibility", ())
    ]
    kernel = analyse(function, declared, replace(context, facts=[*context.facts, *hints])).kernel
    return _with_causes(kernel, own, _warps(beside, function))


def _declared(function: ttir.TtirFunction, written: Sequence[str]) -> list[Declared]:
    """The source's names serve only if the launch compiled none of those parameters in. Arguments get theirs here."""
    is_whole = len(written) == len(function.arguments)
    for position, each in enumerate(function.arguments):
        each.name = each.name or (written[position] if is_whole else f"arg{position}")
    return [Declared(each.name, is_number=not each.pointee_bytes) for each in function.arguments]


def _warps(beside: Beside, function: ptx.Function) -> int:
    """The PTX also counts the warps that a kernel may add for moving data."""
    threads = function.required_threads or function.max_threads
    return max(1, beside.metadata.num_warps or (prod(threads) // WARP_THREADS if threads else _DEFAULT_WARPS))


def _with_causes(kernel: KernelReport, function: ttir.TtirFunction, warps: int) -> KernelReport:
    inquiries = [Inquiry(each, warps * WARP_THREADS) for each in function.transfers]
    accesses = tuple(_explained(each, inquiries, is_inductors(kernel.name)) for each in kernel.accesses)
    return replace(kernel, accesses=accesses, origin="triton", specialization=_specialization(function, warps))


def _explained(each: AccessReport, inquiries: Sequence[Inquiry], is_inductor: bool) -> AccessReport:
    """Triton proves the alignment that it uses, so nothing is left to require. Shared memory is all its own doing."""
    if each.is_misaligned:
        return each
    access, width_bytes = each.access, max(each.widths)
    each = replace(each, fix=None, notes=(), requires=())
    if access.kind == "atomic" or any(blocker.code == "volatile" for blocker in access.blockers):
        return each
    if access.space != "global" or width_bytes >= WIDEST_BYTES:
        return replace(each, access=replace(access, blockers=(), attainable_bytes=width_bytes))
    if not (inquiry := _inquiry_into(each, inquiries)):
        blocker = Blocker("backend", f"Triton chose {width_bytes} bytes at a time, and its TTIR does not show why")
        return replace(each, access=replace(access, blockers=(blocker,)))
    words, size_bytes = Words(inquiry, access.buffer, is_inductor), inquiry.transfer.element_bytes
    blockers = tuple(words.blockers())
    if inquiry.causes.factor and not each.coalescing:
        # The PTX leaves open that a run-time step is 1. Triton would have compiled a 1 in, so it is priced as a gather.
        each = replace(each, step=None)
    attainable_bytes = max(width_bytes, words.lanes * size_bytes)
    return replace(
        each, access=replace(access, blockers=blockers, element_bytes=size_bytes, attainable_bytes=attainable_bytes)
    )


def _inquiry_into(each: AccessReport, inquiries: Sequence[Inquiry]) -> Inquiry | None:
    """A cause is told only where Triton's rules, as they are known here, give the very width that the PTX has."""
    access, span = each.access, each.access.span

    def is_placed(inquiry: Inquiry) -> bool:
        places = inquiry.transfer.places
        return span is not None and any((x.line, x.column or span.column) == (span.line, span.column) for x in places)

    def has_buffer(inquiry: Inquiry) -> bool:
        return any(argument.name == access.buffer for argument in inquiry.buffers)

    own = [x for x in inquiries if x.transfer.kind == access.kind]
    placed = list(filter(is_placed, own))
    own = list(filter(has_buffer, placed or own)) or placed
    return next((x for x in own if x.width_bytes == max(each.widths)), None)


def _specialization(function: ttir.TtirFunction, warps: int) -> tuple[str, ...]:
    words = [f"num_warps={warps}"]
    for each in function.arguments:
        type = re.sub(r"!tt\.ptr<(\w+).*", r"*\1", each.text.partition(" {")[0].strip(" ,)"))
        words.append(f"{each.name}: {type}")
        words += (f"{each.name} % {multiple} == 0" for multiple in each.hints().get("divisibility", ()))
    shapes = sorted({each.shape for each in function.transfers} - {ttir.SCALAR})
    return (*words, *(f"block {'x'.join(map(str, shape))}" for shape in shapes))
