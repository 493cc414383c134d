"""Accesses to global memory that take more requests than their bytes need."""

from __future__ import annotations

from math import inf

from vecc.cost.resources import WARP_THREADS
from vecc.explain.findings.wastes.prices import WIDEST_BYTES, Priced, PricedKernel
from vecc.explain.findings.wastes.wording import is_readable
from vecc.explain.report import phrases
from vecc.explain.report.model import AccessReport, Fix
from vecc.explain.report.usage import Waste
from vecc.explain.report.vector_types import wide_type
from vecc.ir.access import Blocker, Multiple, Promise
from vecc.ir.expr import Op, Role

_LEAST_COST, _LEAST_COST_OF_TWO_WORDS, _LEAST_COST_OF_RECORDS = 0.13, 0.15, 0.16
_LEAST_COST_OF_A_TABLE = 0.25
"""What all blocks read stays in the caches."""
_LONGEST_CAUSE, _MOST_CAUSES = 130, 3
_MOST_UNROLLED = 4
_WORD_BYTES = 4
"""From this width on, a warp's coalesced request fills a cache line, and widening it gains little."""
_ALIGNMENT = ("base-alignment", "stride-alignment", "offset")
_FLOATS = {"f32": "float", "f64": "double"}
_OF_RECORDS = ("lane-count", "padding")


def narrow(each: Priced, kernel: PricedKernel) -> Waste | None:
    report = each.report
    if not each.is_global or not report.is_narrow or not each.is_of_many_threads:
        return None
    if kernel.kernel.is_function or kernel.widest.is_fallback(kernel.kernel, report):
        return None
    if any(blocker.code in ("atomic", "volatile") for blocker in report.costly_blockers):
        return None
    if each.are_adjacent:
        can_widen = not is_fine_as_it_is(each) and each.boundary_bytes >= _WORD_BYTES and not _slides(each)
        return _one_small_element(each, kernel) if can_widen else None
    if _overlaps_its_neighbour(report) or _may_walk_a_few_elements(each):
        return None
    if _is_steered_by_data(each):
        return None
    if fix := report.fix:
        return _with_a_fix(each, fix, kernel) if _widens(report, fix) else None
    record = _small_record(each, kernel)
    return record if record and record.least_cost < inf else _with_a_cure(each, kernel) or record


def is_fine_as_it_is(each: Priced) -> bool:
    """Neighbouring threads use neighbouring words, or half of a warp has nothing to move."""
    return each.are_adjacent and (max(each.report.widths) >= _WORD_BYTES or 2 * each.lanes <= WARP_THREADS)


def _causes(report: AccessReport) -> str:
    """Where an address is too long to read, the facts that are not known say as much."""
    told = (
        blocker.message
        if is_readable(blocker.message, _LONGEST_CAUSE) or not blocker.assume
        else f"it is not known that {' and '.join(map(_in_words, blocker.assume))}"
        for blocker in sorted(report.costly_blockers, key=lambda blocker: blocker.code in _ALIGNMENT)
    )
    return phrases.listing(told, _MOST_CAUSES, "; ")


def _vector(report: AccessReport, width_bytes: int) -> str:
    """Of the declared type; or, for a structure's fields or under a cast, of what the instruction moves."""
    access, name = report.access, report.instructions[0].name
    if access.scalar_type and access.declared_bytes in (access.element_bytes, min(report.widths)):
        return wide_type(access.scalar_type, access.declared_bytes or 1, width_bytes)
    return wide_type(_FLOATS.get(name.rpartition(".")[2]), access.element_bytes, width_bytes)


def _overlaps_its_neighbour(report: AccessReport) -> bool:
    """As a stencil's taps do. No alignment suits every thread, and L1 has the sectors after the first tap."""
    return report.step is not None and 0 < abs(report.step.bytes or 0) < sum(report.widths) <= 2 * WIDEST_BYTES


def _slides(each: Priced) -> bool:
    """As a window does: the next turn reads what a neighbour just did, from L1, and at another alignment."""
    return each.access.kind == "load" and 0 < (each.usage.turn_bytes or 0) <= _MOST_UNROLLED * max(each.report.widths)


def _may_walk_a_few_elements(each: Priced) -> bool:
    """As a loop over a pixel's channels does. Its unrolled turns, which could be wide, may then never run."""
    step = each.report.step
    return step is not None and step.certainty == "may-be-one" and each.usage.turn_bytes == sum(each.report.widths)


def _is_steered_by_data(each: Priced) -> bool:
    """A list that starts anywhere, or a search that reads a record's next field only if the first one fits."""
    codes = {blocker.code for blocker in each.report.costly_blockers}
    return ("data-dependent" in codes and not each.report.fix) or (each.is_gathered and "masked" in codes)


def _widens(report: AccessReport, fix: Fix) -> bool:
    """To a word or more, with a third fewer instructions, and for likely arguments.

    A run-time stride between records of 18 bytes is most likely 18, which no test of alignment would pass.
    """
    widest_bytes = max(instruction.width_bytes for instruction in fix.instructions)
    is_odd = report.step is not None and report.step.bytes is None and sum(report.widths) % widest_bytes
    is_fewer = 3 * len(fix.instructions) <= 2 * len(report.instructions)
    return widest_bytes >= _WORD_BYTES and widest_bytes > min(report.widths) and is_fewer and not is_odd


def _one_small_element(each: Priced, kernel: PricedKernel) -> Waste:
    access, size = each.access, max(each.report.widths)
    element = f"{size}-byte {access.element_type if access.declared_bytes == size else 'element'}"
    cause = (
        f"a thread moves one {element} at a time, so a warp's request has only {WARP_THREADS * size} bytes, "
        "too few to keep the memory busy"
    )
    widths = dict.fromkeys((_WORD_BYTES, each.boundary_bytes))
    choices = ", or ".join(f"{width // size} as one {_vector(each.report, width)}" for width in widths)
    gains = " or ".join(str(width // size) for width in widths)
    advice = (
        f"give each thread neighbouring elements of {each.name}: {choices}, for {gains} times fewer requests; "
        "keep this code for a tail, and for rows that are not aligned"
    )
    cost = kernel.share_of(each.saved_by_widening(each.count * size / max(widths)))
    least_cost = _LEAST_COST_OF_A_TABLE if each.usage.is_same_in_all_blocks else _LEAST_COST
    return Waste("not-vectorized", cause, _cures(each.report) or advice, cost, least_cost)


def _with_a_fix(each: Priced, fix: Fix, kernel: PricedKernel) -> Waste:
    report = each.report
    cost = kernel.share_of(each.saved_by_widening(len(fix.instructions)))
    cause = f"{phrases.tally(report.instructions)}, where {phrases.tally(fix.instructions)} would do"
    is_a_pair_of_words = each.count == 2 and min(report.widths) >= _WORD_BYTES
    least_cost = _LEAST_COST_OF_TWO_WORDS if is_a_pair_of_words else _LEAST_COST
    return Waste(_chief(report).code, f"{cause}: {_causes(report)}", _remedy(each, fix), cost, least_cost)


def _chief(report: AccessReport) -> Blocker:
    """Alignment alone does not cure an access that has another blocker too."""
    return min(report.costly_blockers, key=lambda blocker: blocker.code in _ALIGNMENT)


def _remedy(each: Priced, fix: Fix) -> str:
    report, access = each.report, each.access
    width = max(instruction.width_bytes for instruction in fix.instructions)
    vector = _vector(report, width)
    if patch := phrases.patch_offer(fix):
        is_in_pieces = any(x.width_bytes != width for x in fix.instructions) or (access.declared_bytes or 0) > width
        how = f"in pieces of up to {width} bytes" if is_in_pieces else f"as {vector}"
        return f"{access.kind} {each.name} {how}: {patch}"
    if not fix.assume or each.is_asynchronous_copy:
        return phrases.edit_text(fix.edit) if fix.edit else _cures(report)
    facts = " and ".join(dict.fromkeys(map(_in_words, fix.multiples) if fix.multiples else fix.assume))
    wide = f"where a run-time test shows that {facts}, {access.kind} {width} bytes of {each.name} as one {vector}"
    if any(blocker.code == "aliasing" for blocker in report.costly_blockers):
        wide += ", with all loads before all stores if the buffers are the same or apart"
    # A wide type says by itself that nothing comes between its elements, and that their indices do not wrap.
    others = _cures(report, but=("aliasing", "index-wrap"))
    return "\n".join(filter(None, [f"{wide}; keep this code for other arguments", others]))


def _in_words(fact: Promise) -> str:
    """A fix has `arg1 % 4 == 0`, which `--assume` takes whatever the parameter's name."""
    if not isinstance(fact, Multiple) or fact.subject.op is not Op.VAR:
        return str(fact)
    name, role = fact.subject.symbol.name, fact.subject.symbol.role
    return f"`{name}` is {fact.of}-byte aligned" if role is Role.ADDRESS else f"{name} % {fact.of} == 0"


def _small_record(each: Priced, kernel: PricedKernel) -> Waste | None:
    """Such as three bytes a thread. The sectors are all used, so only the requests cost.

    Whole words need few of those, so they get advice but are never a finding.
    """
    report, access, record_bytes = each.report, each.access, sum(each.report.widths)
    if not any(blocker.code in _OF_RECORDS for blocker in report.costly_blockers) or each.count == 1:
        return None
    if any(blocker.code == "masked" for blocker in report.costly_blockers) and access.kind == "store":
        return None  # A wide store would write the fields that the kernel leaves alone.
    if report.step is None or not record_bytes <= (report.step.bytes or 0) <= WIDEST_BYTES:
        return None
    size, whole_bytes = access.element_bytes, 1 << (record_bytes - 1).bit_length()
    record = access.element_type if access.declared_bytes == report.step.bytes else None
    advice = f"pad each {record or 'record'} of {each.name} to {whole_bytes // size} elements"
    advice += f", align it to {whole_bytes} bytes and {access.kind} it as one {_vector(each.report, whole_bytes)}"
    if report.step.bytes == record_bytes:  # This comes first, since an image's layout is seldom the kernel's to choose.
        wide_bytes = min(4 * size, WIDEST_BYTES)
        words = f"{4 * record_bytes // wide_bytes} x {_vector(each.report, wide_bytes)}"
        advice = f"give each thread 4 neighbouring records, as {words} where they are aligned; or {advice}"
    cause = f"{phrases.tally(report.instructions)} for {record_bytes} bytes: {_causes(report)}"
    cost = kernel.share_of(each.saved_by_widening(record_bytes / whole_bytes))
    least_cost = _LEAST_COST_OF_RECORDS if min(report.widths) < _WORD_BYTES else inf
    return Waste(_chief(report).code, cause, advice, cost, least_cost)


def _with_a_cure(each: Priced, kernel: PricedKernel) -> Waste | None:
    """One that the analysis has put in words, such as to unroll a loop."""
    report = each.report
    if not (advice := _cures(report)):
        return None
    count = sum(report.widths) / max(report.access.attainable_bytes, *report.widths)
    cause = f"{phrases.tally(report.instructions)}: {_causes(report)}"
    cost = kernel.share_of(each.saved_by_widening(count))
    return Waste(_chief(report).code, cause, advice, cost, _LEAST_COST)


def _cures(report: AccessReport, but: tuple[str, ...] = ()) -> str:
    edits = (blocker.edit for blocker in report.costly_blockers if blocker.code not in but)
    return "\n".join(dict.fromkeys(edit.description for edit in edits if edit))
