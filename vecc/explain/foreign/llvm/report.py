"""The report on LLVM IR: compile it, analyse the PTX, and compile it again with each fix."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from vecc import ptx
from vecc.explain.foreign.llvm import process as llvm
from vecc.explain.foreign.llvm.amdgcn import on_amdgcn
from vecc.explain.foreign.llvm.text import SOURCE_NAME, IrText, retargeted
from vecc.explain.foreign.llvm.vec3 import three_element_lines
from vecc.explain.foreign.ptx.diagnose import Context
from vecc.explain.foreign.ptx.facts import ParameterFact
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.report import (
    UNTESTED_WARNING,
    Analysed,
    Job,
    analyse,
    context_for,
    placed_lanes,
    report_of,
    selected,
    successors,
)
from vecc.explain.foreign.ptx.sources import Sources
from vecc.explain.foreign.ptx.values.signature import Declared
from vecc.explain.report.model import AccessReport, Fix, KernelReport, Report
from vecc.ir.access import Edit
from vecc.ir.errors import Error
from vecc.targets import gpu_target

_MAX_TRIALS = 16
"""Compilations for fixes. Each tries one set of facts in every function."""
_NO_ALIAS = Edit("mark the pointer parameters noalias only where a run-time test shows that the buffers do not overlap")


class _Trial(NamedTuple):
    facts: tuple[str, ...]
    unaliased: bool


def explain_llvm(given: str | bytes, job: Job) -> tuple[Report, str]:
    if job.target.name not in llvm.TRIPLES:
        raise Error(f"LLVM IR can be compiled for cuda or amdgcn, not {job.target.name}")
    printed = llvm.read_module(given, job.file)
    source = given if isinstance(given, str) else printed
    ir = IrText(printed, source)
    if not ir.functions:
        raise Error(f"{job.file} defines no function")
    text = retargeted(ir.text(dict.fromkeys(ir.functions, job.facts)), job.target.name)
    _check_triple(ir, job)
    (assembly,) = llvm.compile_modules([text], job.target, job.file)
    if job.target.name == "cuda":
        report = _Compilation(ir, source, job).report(assembly)
    else:
        report = on_amdgcn(assembly, _on_cuda(ir, text, source, job), source, job)
    if not ir.has_own_lines:
        padded = three_element_lines(source.split("\n"))
        report = report.map_accesses(lambda kernel: [_with_padding_note(each, padded) for each in kernel.accesses])
    if ir.triple and ir.triple.partition("-")[0] != llvm.TRIPLES[job.target.name].partition("-")[0]:
        report = replace(report, notes=(f"this IR was made for {ir.triple}, and compiled for {job.target.name}",))
    return report, text


def _check_triple(ir: IrText, job: Job) -> None:
    if ir.triple.startswith("amdgcn") and job.target.name != "amdgcn":
        raise Error(f"{job.file} is for {ir.triple}", help="add --target amdgcn")


def _on_cuda(ir: IrText, text: str, source: str, job: Job) -> list[Analysed]:
    """Only PTX is analysed, so AMD's accesses borrow their addresses from the same IR compiled for NVIDIA."""
    twin = replace(job, target=gpu_target("cuda"), try_fixes=False)
    try:
        (assembly,) = llvm.compile_modules([retargeted(text, "cuda")], twin.target, job.file)
        return _Compilation(ir, source, twin).analysed(assembly, job.facts)[0]
    except Error:
        return []


class _Compilation:
    def __init__(self, ir: IrText, source: str, job: Job) -> None:
        self._ir, self._source, self._job = ir, source, job
        # LLVM spells a name that PTX cannot have in another way.
        self._definitions = {re.sub(r"[^\w$]", "", symbol): each for symbol, each in ir.functions.items()}

    def analysed(self, assembly: str, facts: Sequence[ParameterFact]) -> tuple[list[Analysed], Context]:
        job = replace(self._job, facts=facts)
        module = ptx.parse(assembly, f"the PTX of {job.file}")
        sources = Sources(module, {SOURCE_NAME: (job.file, self._source)}, shows_ptx=False)
        context = replace(context_for(module, sources, job), notes_wrapping=True)
        return [analyse(each, self._declared(each.name), context) for each in selected(module, job)], context

    def _symbol(self, name: str) -> str | None:
        definition = self._ir.functions.get(name) or self._definitions.get(name.replace("_$_", ""))
        return definition.symbol if definition else None

    def _declared(self, name: str) -> list[Declared]:
        symbol = self._symbol(name)
        return [each.declared for each in self._ir.functions[symbol].parameters] if symbol else []

    def report(self, assembly: str) -> Report:
        functions, context = self.analysed(assembly, self._job.facts)
        outcomes = self._try_remedies(functions)
        kernels = [_with_fixes(each, outcomes.get(each.kernel.name, {})) for each in functions]
        return report_of(kernels, assembly, context, self._job)

    def _try_remedies(self, functions: list[Analysed]) -> dict[str, dict[_Trial, list[Finding]]]:
        wanted = {
            each.kernel.name: list(dict.fromkeys(filter(None, map(_trial_for, each.findings))))[:_MAX_TRIALS]
            for each in functions
            if self._symbol(each.kernel.name)
        }
        rounds = [
            {name: trial for name, trial in zip(wanted, trials, strict=True) if trial}
            for trials in zip_longest(*wanted.values())
        ]
        outcomes: dict[str, dict[_Trial, list[Finding]]] = {name: {} for name in wanted}
        texts = [self._text_with(trials) for trials in rounds]
        assemblies = llvm.compile_modules(texts, self._job.target, self._job.file) if texts else []
        for trials, assembly in zip(rounds, assemblies, strict=True):
            for each in self.analysed(assembly, ())[0]:
                if each.kernel.name in trials:
                    outcomes[each.kernel.name][trials[each.kernel.name]] = each.findings
        return outcomes

    def _text_with(self, trials: Mapping[str, _Trial]) -> str:
        by_symbol = {self._symbol(name) or name: trial for name, trial in trials.items()}
        more = {symbol: [*self._job.facts, *map(ParameterFact, trial.facts)] for symbol, trial in by_symbol.items()}
        unaliased = [symbol for symbol, trial in by_symbol.items() if trial.unaliased]
        return retargeted(self._ir.text(dict.fromkeys(self._ir.functions, self._job.facts) | more, unaliased), "cuda")


def _trial_for(finding: Finding) -> _Trial | None:
    remedy = finding.remedy
    return _Trial(tuple(map(str, remedy.facts)), "aliasing" in remedy.edits) if remedy else None


def _with_fixes(function: Analysed, outcomes: Mapping[_Trial, list[Finding]]) -> KernelReport:
    accesses = []
    for each, finding in zip(function.kernel.accesses, function.findings, strict=True):
        trial, fix = _trial_for(finding), None
        after = successors(finding, placed_lanes(outcomes[trial])) if trial and trial in outcomes else ()
        if trial and finding.remedy and after and len(after) < len(each.instructions):
            edit = _NO_ALIAS if trial.unaliased else None
            fix = Fix(trial.facts, edit, after, "compiled", UNTESTED_WARNING, multiples=finding.remedy.facts)
        accesses.append(replace(each, fix=fix))
    return replace(function.kernel, accesses=tuple(accesses))


def _with_padding_note(each: AccessReport, padded: set[int]) -> AccessReport:
    if each.line not in padded or sum(each.widths).bit_count() != 1:
        return each
    harm = "overwrites" if each.access.kind == "store" else "reads"
    subject = f"this {sum(each.widths)}-byte {each.access.kind}"
    note = f"{subject} is made from a three-element vector, so it also {harm} whatever follows the third"
    return replace(each, notes=(*each.notes, note))
