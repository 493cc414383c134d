"""What can be said of Triton's PTX alone, which shows neither the hints nor the blocks."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from vecc import ptx
from vecc.explain.foreign.ptx.diagnose import Context
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.report import Analysed, analyse
from vecc.explain.foreign.ptx.values.signature import Argument, Declared, is_pointer
from vecc.explain.foreign.triton.axes import HINT
from vecc.explain.foreign.triton.causes import WIDEST_BYTES
from vecc.explain.report.model import AccessReport, KernelReport
from vecc.ir.access import Blocker, Edit

SCRATCH_PARAMETERS = 2
"""The most pointers that Triton adds after a kernel's own parameters."""


def with_likely_causes(function: ptx.Function, written: Sequence[str], context: Context) -> KernelReport:
    """`written` has the source's names. They serve only where the count shows that none was compiled in."""
    declared = [*map(Declared, written), *[Declared()] * SCRATCH_PARAMETERS] if written else []
    analysed = analyse(function, declared, context)
    settled = {word for fact in context.facts for word in re.findall(r"\w+", fact.text)}
    wide = (each for each in analysed.findings if each.lanes[0].width >= WIDEST_BYTES)
    settled |= {argument.names[0] for each in wide for argument in _strides(each, analysed)}
    pairs = zip(analysed.kernel.accesses, analysed.findings, strict=True)
    accesses = tuple(_with_likely_cause(each, finding, analysed, settled) for each, finding in pairs)
    return replace(analysed.kernel, accesses=accesses, origin="triton")


def _with_likely_cause(each: AccessReport, finding: Finding, analysed: Analysed, settled: set[str]) -> AccessReport:
    """Where Triton cannot prove alignment, it deals a thread's several elements out one at a time.

    `settled` names the parameters that a fact or a wide access speaks for. Edits and fixes are for CUDA, so they go.
    """
    blockers = [replace(blocker, edit=None) for blocker in each.access.blockers]
    is_dealt_out = len(finding.lanes) > 1 and [blocker.code for blocker in blockers] == ["not-vectorized"]
    strides = [f"`{x.source_name or x.names[0]}`" for x in _strides(finding, analysed) if settled.isdisjoint(x.names)]
    if strides and is_dealt_out and each.access.space == "global":
        names = " or ".join(strides)
        message = f"Triton moves one element at a time, as it does where {names} is not a multiple of {HINT}"
        cure = Edit(f"pad the rows so that {' and '.join(strides)} is a multiple of {HINT}")
        blockers = [Blocker("stride-alignment", message, edit=cure)]
    elif len(finding.lanes) > 1 and (bounds := _bounds(each)):
        message = f"its mask may differ from one element to the next, as where {bounds} is not a multiple of {HINT}"
        cure = Edit(
            f"give blocks that are wholly inside a branch with no mask, or pad {bounds} to a multiple of {HINT}"
        )
        blockers = [Blocker("masked", message, edit=cure) if x.code == "masked" else x for x in blockers]
    return replace(each, access=replace(each.access, blockers=tuple(blockers)), fix=None, notes=(), requires=())


def _strides(finding: Finding, analysed: Analysed) -> list[Argument]:
    """The integer parameters that may move the address off a boundary."""
    terms = finding.lanes[0].written.terms
    atoms = (atom for monomial, factor in terms if factor % HINT for atom in monomial if not is_pointer(atom))
    return [analysed.arguments[atom] for atom in dict.fromkeys(atoms) if atom in analysed.arguments]


def _bounds(each: AccessReport) -> str:
    facts = (fact for blocker in each.access.blockers if blocker.code == "masked" for fact in blocker.multiples)
    return " or ".join(f"`{fact.subject.symbol.name}`" for fact in facts)
