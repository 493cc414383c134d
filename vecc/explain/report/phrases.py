"""The sentences that the text report and the page have in common."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from vecc.explain.report.model import AccessReport, Finding, Fix, Instruction, KernelReport, Report, Resources
from vecc.explain.report.units import share_text, time_text
from vecc.ir.access import Edit
from vecc.ir.wording import plural

WIDTH_LIMIT = "no instruction moves more than 16 bytes on this arch; from sm_100 on, one moves 32 of global memory"
_VERBS = {"load": "load from", "store": "store to", "atomic": "atomic on"}
_GPU_FORMS = {"vector": "is narrow", **dict.fromkeys(("scalar", "masked", "gathered"), "stays scalar")}
_CPU_FORMS = {**_GPU_FORMS, "masked": "is masked lane by lane", "gathered": "is gathered lane by lane"}


def listing(items: Iterable[str], limit: int | None = None, separator: str = ", ") -> str:
    """Each item once, and only a count of those past the limit."""
    distinct = list(dict.fromkeys(items))
    if limit is not None and len(distinct) > limit + 1:
        distinct[limit:] = [f"and {len(distinct) - limit} more"]
    return separator.join(distinct)


def conditions_of(kernels: Iterable[KernelReport]) -> list[str]:
    """Under which all of the kernels run: alignments, then the strides that those leave open, then the limits."""
    every = [condition for kernel in kernels for condition in kernel.when]
    aligned = [each for each in every if each.is_whole_layout]
    covered = {None, *(each.buffer for each in aligned)}
    left_open = [each for each in every if each.buffer not in covered]
    limits = [each for each in every if each.buffer is None]
    return list(dict.fromkeys(each.text for each in (*aligned, *left_open, *limits)))


def tally(instructions: Sequence[Instruction]) -> str:
    """`2 x ld.global.v4.b32 + 1 x ld.global.b32`, widest first."""
    counts = Counter(map(_with_size, sorted(instructions, key=lambda each: -each.width_bytes)))
    return " + ".join(f"{count} x {name}" for name, count in counts.items())


def _with_size(instruction: Instruction) -> str:
    """The name of a `cp.async` does not tell how much it copies."""
    is_copy = instruction.name.startswith("cp.async")
    return f"{instruction.name} of {instruction.width_bytes} bytes" if is_copy else instruction.name


def width_range(accesses: Iterable[AccessReport]) -> str:
    widths = [width for each in accesses for width in each.widths] or [0]
    low, high = min(widths), max(widths)
    return f"{'' if low == high else f'{low} to '}{plural(high, 'byte')} at a time"


def subject_of(each: AccessReport) -> str:
    space = "" if each.access.space == "global" else f"{each.access.space} "
    return f"{space}{_VERBS[each.access.kind]} {each.access.buffer}"


def place_of(each: AccessReport, report: Report) -> str:
    return subject_of(each) + (f" at {report.line_of(each.access.span)}" if each.access.span else "")


def codes(accesses: Iterable[AccessReport]) -> str:
    return listing(blocker.code for each in accesses for blocker in each.access.blockers)


def causes(each: AccessReport) -> str:
    return listing((blocker.message for blocker in each.costly_blockers), separator="; ")


def verdict(each: AccessReport, report: Report) -> str:
    """What follows the subject in a headline."""
    if each.is_misaligned:
        return f"is misaligned, and faults: {tally(each.instructions)}"
    if not each.is_narrow:
        return f"is {tally(each.instructions)}"
    widest = max(each.widths, default=0)
    text = f"{(_CPU_FORMS if report.target == 'cpu' else _GPU_FORMS)[each.form]}: {tally(each.instructions)}"
    if each.fix and max((i.width_bytes for i in each.fix.instructions), default=0) > widest:
        best = max(each.fix.instructions, key=lambda instruction: instruction.width_bytes)
        whole = sum(i.width_bytes for i in each.fix.instructions) == sum(each.widths)
        return f"{text}, where {tally(each.fix.instructions) if whole else best.name} would do"
    return text


def warp_cost(each: AccessReport) -> tuple[str, str] | None:
    """A label and a sentence."""
    if (found := each.coalescing) is None:
        return None
    ideal = found.cost == found.least
    if each.access.space == "shared":
        passes = plural(found.cost, "pass", "passes")
        return "banks", "no bank conflicts" if ideal else f"bank conflicts: {passes} where {found.least} would do"
    ending = ", the fewest possible" if ideal else f" where {found.least} would do"
    return "coalescing", f"a warp touches {plural(found.cost, 'sector')}{ending}"


def sass_text(each: AccessReport) -> str:
    if not each.sass:
        return "differs from the PTX: ptxas removed it, or merged it with another access"
    return tally(each.sass) + (", which differs from the PTX" if each.sass_differs else "")


def coded_causes(each: AccessReport) -> list[tuple[str, str]]:
    """Its blockers, after its waste if that is of another kind."""
    rows: list[tuple[str, str]] = [(blocker.code, blocker.message) for blocker in each.access.blockers]
    if each.waste and all(each.waste.code != code for code, _ in rows):
        rows.insert(0, (each.waste.code, each.waste.cause))
    return rows


def details(each: AccessReport) -> list[tuple[str, str]]:
    """Labels and sentences: the address, every blocker, then whatever else is known."""
    rows = [("address", each.access.address)] if each.access.address else []
    rows += coded_causes(each) + [("limit", WIDTH_LIMIT)] * each.is_at_width_limit
    if cost := warp_cost(each):
        rows.append(cost)
    if each.sass is not None:
        rows.append(("sass", sass_text(each)))
    return rows + [("note", note) for note in each.notes]


def edit_text(edit: Edit) -> str:
    """The description, and the code if the description lacks it."""
    if edit.replacement is None or edit.replacement.strip() in edit.description:
        return edit.description
    return f"{edit.description}: {edit.replacement.strip()}"


def remedy(fix: Fix, report: Report) -> list[str]:
    """What to change, a sentence or a line of code to a line."""
    edits, facts = [edit_text(fix.edit)] if fix.edit else [], ", ".join(fix.assume)
    if fix.edit and fix.edit.insertions:
        return [*edits, "`vecc explain --diff` prints the patch"]
    if not fix.assume:
        return edits
    if fix.variant:
        return [f"pass arguments with {facts}, for which a launch picks the {fix.variant} kernel"]
    if report.is_pipeline:
        return [", and ".join([*edits, f"add assume({facts})"])]
    tested = " and ".join(fix.assume)
    copy = f"where a run-time test shows that {tested}, run a copy of the code that is promised so"
    return [copy, *(f"in that copy, {edit}" for edit in edits)]


def outcome(fix: Fix) -> str:
    if fix.verified == "compiled":
        emulated = "; the same results in the emulator" * ("emulated" in fix.checks)
        return f"compiled with it: {tally(fix.instructions)}{emulated}"
    return f"analysed with it (not compiled again): {tally(fix.instructions)}"


def patch_offer(fix: Fix) -> str | None:
    """None unless the fix is a patch that was compiled. The patch itself is too long for a list."""
    if fix.verified != "compiled" or not fix.edit or not fix.edit.insertions:
        return None
    return f"{fix.edit.description}\n`vecc explain --diff` prints a verified patch; {outcome(fix)}"


def advice(each: AccessReport, report: Report) -> list[str]:
    """What to change and what came of trying it, a sentence to a line."""
    of_waste = each.waste.advice.split("\n") if each.waste else []
    if each.fix:
        first = of_waste if each.waste and each.waste.code in ("uncoalesced", "bank-conflicts") else []
        return [*first, *remedy(each.fix, report), outcome(each.fix), *([each.fix.note] if each.fix.note else [])]
    if of_waste:
        return of_waste
    if not report.fixes_tried:
        return []
    by_hand = [blocker.edit for blocker in each.costly_blockers if blocker.edit and blocker.edit.replacement is None]
    return [f"{description} (not tried)" for description in dict.fromkeys(edit.description for edit in by_hand)]


def resource_use(resources: Resources) -> str:
    parts = [plural(resources.registers, "register")]
    if resources.stack_bytes:
        parts.append(f"{resources.stack_bytes} bytes of local memory")
    if resources.spill_store_bytes or resources.spill_load_bytes:
        parts.append(f"spills: {resources.spill_store_bytes} bytes stored, {resources.spill_load_bytes} loaded")
    else:
        parts.append("no spills")
    return ", ".join(parts)


def cost_of(finding: Finding) -> str:
    """Empty where there is no estimate."""
    if finding.seconds:
        return f"up to an estimated {time_text(finding.seconds)}"
    return f"an estimated {share_text(finding.cost)} of its time" if finding.cost else ""


def paths_of(kernel: KernelReport) -> str | None:
    """None unless the kernel was estimated, and moves something."""
    if (edge := kernel.edge_share) is None or not any(each.share for each in kernel.accesses):
        return None
    return f"{share_text(1 - edge)} of the work on the main path" + (f", {share_text(edge)} on edges" if edge else "")


def strongest(facts: Iterable[str]) -> list[str]:
    """Shortest first, and without an `n % 2 == 0` that an `n % 8 == 0` implies. Every factor is a power of two."""
    factors: dict[str, int] = {}
    others = []
    for fact in facts:
        if multiple := re.fullmatch(r"(.*) % (\d+) == 0", fact):
            factors[multiple[1]] = max(int(multiple[2]), factors.get(multiple[1], 1))
        else:
            others.append(fact)
    return sorted([*(f"{subject} % {factor} == 0" for subject, factor in factors.items()), *others], key=len)
