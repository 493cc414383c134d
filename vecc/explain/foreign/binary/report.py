"""The report on built code: one for the whole file, with each kernel from one of its archs."""

from __future__ import annotations

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from vecc import ptx
from vecc.explain.foreign.binary.choice import Batch, Choice, choose, sm_of
from vecc.explain.foreign.binary.dump import Ptx, Usage
from vecc.explain.foreign.binary.element_types import with_element_types
from vecc.explain.foreign.binary.frames import resources_of
from vecc.explain.foreign.binary.sass import SourceFiles, accesses_of
from vecc.explain.foreign.binary.stack_costs import stack_uses
from vecc.explain.foreign.binary.units import CompiledUnit, units_of_binary, units_of_text
from vecc.explain.foreign.cuda.source.functions import function_named_on
from vecc.explain.foreign.cuda.source.tokens import code_of
from vecc.explain.foreign.ptx.report import Job, analyse, context_for
from vecc.explain.foreign.ptx.sources import Sources
from vecc.explain.foreign.ptx.values.signature import Declared
from vecc.explain.report.model import KernelReport, Report
from vecc.explain.report.phrases import listing
from vecc.ir.errors import Error
from vecc.ir.wording import plural
from vecc.ptx.sass import SassInstruction, parse_listing
from vecc.ptx.symbols import demangle


def explain_binary(given: Path | bytes, job: Job) -> Report:
    try:
        with given.open("rb") if isinstance(given, Path) else io.BytesIO(given) as stream:
            report = _explain(units_of_binary(stream, job.file), job, is_text=False)
    except OSError as error:
        raise Error(f"cannot read {job.file}: {error.strerror}") from None
    if not report.kernels:
        help = "code for link-time optimisation (-dlto) has them only once it is linked"
        raise Error(f"{job.file} has device code, but no kernel as PTX or SASS", help=help)
    return report


def explain_dump(text: str, job: Job) -> Report:
    report = _explain(units_of_text(text), job, is_text=True)
    if not report.kernels:
        help = "give the binary itself, or the output of cuobjdump -ptx -sass -res-usage"
        raise Error(f"{job.file} is cuobjdump's output, but has no kernel's code", help=help)
    return report


def with_resources_from(cubin: Path, kernels: list[KernelReport], job: Job) -> list[KernelReport]:
    """For kernels whose PTX has the cubin that was made from it beside it. One that cannot be read adds nothing."""
    job, builder = replace(job, file=str(cubin), kernel=None, arch=None), _Builder(job)
    with suppress(OSError, Error), cubin.open("rb") as stream:
        for batch in choose(units_of_binary(stream, job.file), job).batches:
            kernels = builder.with_resources(kernels, batch, is_relocatable=False)
    return kernels


def _explain(units: Iterable[CompiledUnit], job: Job, is_text: bool) -> Report:
    choice, builder = choose(units, job), _Builder(job)
    kernels = tuple(_told_apart([kernel for batch in choice.batches for kernel in builder.kernels(batch)]))
    if builder.failure and all(each.origin == "sass" and not each.accesses for each in kernels):
        raise builder.failure
    counts = Counter(kernel.arch for kernel in kernels if kernel.arch)
    arch = max(counts, key=counts.__getitem__, default=job.target.arch)
    notes = (*_arch_notes(counts, choice, job), *_lack_notes(kernels, job, is_text), *builder.notes)
    assembly = "".join(f"{line}\n" for line in builder.lines)
    return Report(job.file, "cuda", arch, kernels, assembly, builder.files.texts, job.try_fixes, notes)


class _Builder:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.lines: list[str] = []
        """Of the report's assembly: each module of PTX, and each function's SASS, in turn."""
        self.files = SourceFiles()
        self.notes: dict[str, None] = {}
        self.failure: Error | None = None
        """Of nvdisasm, which does not stop the kernels of other archs."""

    def kernels(self, batch: Batch) -> list[KernelReport]:
        text, cubin = batch.form
        if text:
            return self.with_resources(list(self._from_ptx(text)), batch, text.is_relocatable)
        usage, codes = cubin.usage if cubin else {}, self._disassembled(batch, batch.symbols)
        kernels = (self._from_sass(name, codes.get(name, []), usage.get(name)) for name in batch.symbols)
        return [self._measured(each, codes, batch) for each in kernels]

    def with_resources(self, kernels: list[KernelReport], batch: Batch, is_relocatable: bool) -> list[KernelReport]:
        """With no stack there are no spills, and nothing else needs the SASS."""
        usage = batch.form.cubin.usage if batch.form.cubin else {}
        unsure = [name for name in batch.symbols if name not in usage or usage[name].stack_bytes or is_relocatable]
        codes = self._disassembled(batch, unsure)
        return [self._measured(each, codes, batch) for each in kernels]

    def _measured(self, kernel: KernelReport, codes: Mapping[str, list[SassInstruction]], batch: Batch) -> KernelReport:
        kernel = replace(kernel, arch=batch.form.arch or None)
        usage = batch.form.cubin.usage.get(kernel.name) if batch.form.cubin else None
        if not (code := codes.get(kernel.name, [])) and not usage:
            return kernel
        if not usage:
            self.notes["registers are estimated from the SASS; cuobjdump -res-usage gives their number"] = None
        resources = resources_of(code, usage)
        return replace(kernel, resources=resources, stack_uses=stack_uses(code, resources.stack_bytes, self.files))

    def _disassembled(self, batch: Batch, symbols: Sequence[str]) -> dict[str, list[SassInstruction]]:
        if not (cubin := batch.form.cubin) or not symbols:
            return {}
        try:
            codes = parse_listing(batch.unit.listing(cubin, symbols))
        except Error as error:
            help = error.help or "--nvcc can name a toolkit that knows this arch"
            self.failure = Error(
                f"the SASS for {cubin.arch} in {self._job.file} cannot be read: {error.message}", help=help
            )
            self.notes[f"SASS for {cubin.arch} cannot be read, so its widths and spills are missing: {help}"] = None
            return {}
        if lacking := [symbol for symbol in symbols if symbol not in codes and symbol in cubin.usage]:
            what = "spills cannot be told from arrays" if batch.form.ptx else "there are no widths or spills"
            self.notes[f"{what} without the SASS: add -sass to cuobjdump's options"] = None
            codes |= {symbol: [] for symbol in lacking}
        return codes

    def _from_ptx(self, image: Ptx) -> Iterator[KernelReport]:
        module = ptx.parse(image.text, f"the PTX of {self._job.file}")
        sources = Sources(module, {}, shows_ptx=False)
        context = replace(context_for(module, sources, self._job), cuda_words=True)
        start = len(self.lines)
        self.lines += image.text.split("\n")
        for function in module.functions.values():
            if function.is_kernel or self._job.kernel is None:
                declared = with_element_types(_declared(function, sources), function)
                kernel = _moved(analyse(function, declared, context).kernel, start)
                yield replace(kernel, module_lines=(start, len(self.lines)))
        self.files.texts |= sources.texts

    def _from_sass(self, symbol: str, code: Sequence[SassInstruction], usage: Usage | None) -> KernelReport:
        self.lines.append(f"Function : {symbol}")
        accesses = accesses_of(code, len(self.lines) + 1, self.files)
        self.lines += (f"  {' '.join(filter(None, (each.guard, each.name, each.operands)))} ;" for each in code)
        opcodes = {each.opcode for each in code}
        return KernelReport(
            symbol,
            accesses,
            demangled=demangle(symbol),
            is_function=not usage.is_kernel if usage else "RET" in opcodes and "EXIT" not in opcodes,
            origin="sass",
        )


def _declared(function: ptx.Function, sources: Sources) -> list[Declared]:
    """The parameters' names, where the line information leads to a source that is still there."""
    start = sources.start_of(function)
    if not start or not (definition := function_named_on(code_of(start[0]), start[1])):
        return []
    return [Declared(name=each.name, no_alias=definition.is_restricted(each)) for each in definition.parameters]


def _moved(kernel: KernelReport, by_lines: int) -> KernelReport:
    if not by_lines:
        return kernel
    accesses = (
        replace(each, instructions=tuple(replace(x, line=x.line + by_lines) for x in each.instructions))
        for each in kernel.accesses
    )
    return replace(kernel, accesses=tuple(accesses))


def _told_apart(kernels: Sequence[KernelReport]) -> Iterator[KernelReport]:
    """Of kernels with one symbol, copies are dropped, and the others are `symbol#2` and so on."""
    seen: defaultdict[str, list[object]] = defaultdict(list)
    in_ptx = {kernel.name for kernel in kernels if kernel.origin != "sass"}
    for kernel in (each for each in kernels if each.origin != "sass" or each.name not in in_ptx):
        uses = [(x.access.span, x.access.address, [each.name for each in x.instructions]) for x in kernel.accesses]
        if uses not in (others := seen[kernel.name]):
            others.append(uses)
            yield replace(kernel, name=f"{kernel.name}#{len(others)}") if others[1:] else kernel


def _arch_notes(counts: Counter[str], choice: Choice, job: Job) -> Iterator[str]:
    if len(choice.archs) > 1:
        shares = [f"{arch} ({plural(count, 'kernel')})" for arch, count in counts.most_common()]
        analysed = listing(shares if len(counts) > 1 else counts)
        yield f"of its code for {listing(choice.archs)}, this is that for {analysed}; --arch picks another"
    if choice.left_out:
        names = listing(((demangle(each) or each).partition("(")[0][:60] for each in choice.left_out), 3)
        yield f"left out, for having no code that runs on {job.arch}: {names}"


def _lack_notes(kernels: Sequence[KernelReport], job: Job, is_text: bool) -> Iterator[str]:
    archs = [kernel.arch or job.target.arch for kernel in kernels if kernel.origin == "sass"]
    if count := len(archs):
        virtual = f"compute_{max(map(sm_of, archs))}"
        which = "there is" if count == len(kernels) else f"for {plural(count, 'kernel')} there is"
        cure = f"build with -gencode arch={virtual},code={virtual} too"
        cure = f"add -ptx to cuobjdump's options; if that prints none, {cure}" if is_text else cure
        yield f"{which} only SASS, which shows widths, registers and spills but no causes: those need PTX, so {cure}"
    accesses = [each.access for kernel in kernels for each in kernel.accesses]
    if accesses and not any(each.span for each in accesses):
        is_lost = is_text and count == len(kernels)  # cuobjdump prints none for SASS.
        yield f"there are no source lines or names: build with -lineinfo{', and give the binary itself' * is_lost}"
