"""What got worse between a baseline and a fresh report."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.explain.check.baseline import (
    AccessRecord,
    FileRecord,
    KernelRecord,
    by_place,
    is_guarded,
    record_access,
    record_kernel,
    with_long_strides,
)
from vecc.explain.check.matching import Name, Pair, paired_kernels
from vecc.explain.report import phrases
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.explain.report.ranking import NOTABLE_EXCESS, uncoalesced
from vecc.ir.errors import Span
from vecc.ir.wording import plural
from vecc.ptx.symbols import demangle

_BY_POSITION = re.compile(r"_param_\d+\b")

Weights = Counter[Fraction]
"""How much of something there is at each quality. Higher is better."""


class Regression(Struct, frozen=True):
    message: str
    span: Span | None = None
    reasons: tuple[str, ...] = ()


class Comparison(Struct):
    regressions: list[Regression] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Changes that fail nothing, but that the baseline should learn of."""
    kernels_compared: int = 0
    kernels_recorded: int = 0
    """How many the baseline has for this file."""


def compare(report: Report, file: str, baseline: Sequence[FileRecord]) -> Comparison:
    result = Comparison()
    before = _closest_record(report, file, baseline)
    if before is None:
        result.notes.append(f"{report.source} is not in the baseline for {report.target}, so nothing guards its widths")
    elif (before.file, before.arch) != (file, report.arch):
        result.notes.append(f"{report.source} ({report.arch}) is compared with {before.file} ({before.arch})")
    recorded = before.kernels if before else ()
    pairs = paired_kernels(recorded, report.kernels)
    for old, new in pairs:
        _compare_kernels(old, with_long_strides(new), result)
    old_names, new_names = {old.name for old, _ in pairs}, {new.name for _, new in pairs}
    result.notes += [f"the kernel {_title(old)} is gone" for old in recorded if old.name not in old_names]
    for new in (each for each in report.kernels if each.name not in new_names):
        result.notes += [f"the kernel {new.title} is new"] if before else []
        result.regressions += _newly_misaligned(0, new)
        result.regressions += _newly_uncoalesced(new.title, [], list(filter(is_guarded, new.accesses)), _wasteful(new))
        if new.is_function:
            result.regressions += _narrower_than_inlined(new, pairs)
    result.kernels_compared, result.kernels_recorded = len(new_names), len(recorded)
    return result


def _narrower_than_inlined(function: KernelReport, pairs: Sequence[Pair]) -> Iterator[Regression]:
    """A new function answers for the accesses that the kernels have lost."""
    lost = [
        each
        for old, new in pairs
        for each in (
            Counter(map(_figures, old.accesses)) - Counter(map(_figures, record_kernel(new).accesses))
        ).elements()
    ]
    for kind in dict.fromkeys(each.kind for each in lost):
        if now := [each for each in function.accesses if is_guarded(each) and each.access.kind == kind]:
            yield from _access_regressions(function.title, [each for each in lost if each.kind == kind], now)


def _title(old: KernelRecord) -> str:
    return demangle(old.name) or old.name


def _compare_kernels(old: KernelRecord, new: KernelReport, result: Comparison) -> None:
    if old.step is None and old.name != new.name:
        result.notes.append(f"{new.title} is compared with {_title(old)}")
    result.regressions += _newly_misaligned(old.misaligned, new)
    result.regressions += _memory_regressions(old, new)
    wasteful = _wasteful(new)
    for before, now in _paired_accesses(old, new):
        found = list(_access_regressions(new.title, before, now))
        result.regressions += found or _newly_uncoalesced(new.title, before, now, wasteful)
        if _declined(_widths([record_access(each) for each in now]), _widths(before)):
            result.notes.append(f"{new.title}: {phrases.subject_of(now[0])} has got wider")


def _closest_record(report: Report, file: str, baseline: Sequence[FileRecord]) -> FileRecord | None:
    """The record of this file, or else of one with the same kernels, since files get moved and renamed."""
    records = [old for old in baseline if old.target == report.target]
    if own := [old for old in records if old.file == file]:
        return max(own, key=lambda old: old.arch == report.arch)
    symbols = {kernel.name for kernel in report.kernels}
    bases = {Name.of(symbol).base for symbol in symbols}

    traits = {trait for kernel in report.kernels for trait in kernel.specialization}

    def likeness(old: FileRecord) -> tuple[int, int, bool, int]:
        names = [kernel.name for kernel in old.kernels]
        differences = len(traits ^ {trait for kernel in old.kernels for trait in kernel.specialization})
        shared = len(symbols.intersection(names)), sum(Name.of(x).base in bases for x in names)
        return *shared, old.arch == report.arch, -differences

    closest = max(records, key=likeness, default=None)
    return closest if closest and likeness(closest)[1] else None


def _paired_accesses(old: KernelRecord, new: KernelReport) -> list[tuple[list[AccessRecord], list[AccessReport]]]:
    """By kind and buffer. Buffers that only one side has are pooled, since one may be the other renamed.

    So are those that PTX names by position, once the signature has changed: the parameters may have moved.
    """
    guarded = list(filter(is_guarded, new.accesses))
    records = list(map(record_access, guarded))
    kept = {each.buffer for each in old.accesses} & {each.buffer for each in records}
    if old.name != new.name:
        kept = {buffer for buffer in kept if not _BY_POSITION.search(buffer)}

    def key(each: AccessRecord) -> tuple[str, bool, str | None]:
        return each.kind, each.space == "shared", each.buffer if each.buffer in kept else None

    groups: defaultdict[object, tuple[list[AccessRecord], list[AccessReport]]] = defaultdict(lambda: ([], []))
    for old_record in old.accesses:
        groups[key(old_record)][0].append(old_record)
    for new_record, each in zip(records, guarded, strict=True):
        groups[key(new_record)][1].append(each)
    return [(before, after) for before, after in groups.values() if after]


def _newly_misaligned(recorded: int, kernel: KernelReport) -> list[Regression]:
    """The baseline has only their number, so where that has grown, all are told."""
    places = by_place(each for each in kernel.accesses if each.is_misaligned)
    return [
        Regression(f"{kernel.title}: {phrases.subject_of(each)} is misaligned", each.access.span, _reasons(each))
        for each, *_ in (places if len(places) > recorded else ())
    ]


def _wasteful(kernel: KernelReport) -> set[int]:
    """The ids of the accesses that `vecc explain` calls out. A last resort is for layouts that cannot coalesce."""
    return set() if kernel.is_last_resort else {id(each) for each in uncoalesced(kernel) if not each.is_misaligned}


def _newly_uncoalesced(
    kernel: str, before: list[AccessRecord], now: list[AccessReport], wasteful: set[int]
) -> list[Regression]:
    """Each wasteful place needs a record of its own in the baseline that is at least as bad, at any width."""
    spare = Counter(_figures(each) for each in before if _excess(each) >= NOTABLE_EXCESS)
    changed = []
    for copies in by_place(now):
        same = spare & Counter(_figures(record_access(each)) for each in copies)
        spare -= same
        if not same and (costly := [each for each in copies if id(each) in wasteful]):
            changed.append(max(costly, key=lambda each: _excess(record_access(each))))
    allowed = sorted(_excess(each) for each in spare.elements())
    found = []
    for each in sorted(changed, key=lambda each: -_excess(record_access(each))):
        if allowed and allowed[-1] >= _excess(record_access(each)):
            allowed.pop()
            continue
        what = "has bank conflicts" if each.access.space == "shared" else "is uncoalesced"
        reason = f"{_warp_cost(each)}; the baseline has no such access"
        found.append(Regression(f"{kernel}: {phrases.subject_of(each)} {what}", each.access.span, (reason,)))
    return found


def _warp_cost(each: AccessReport) -> str:
    _, sentence = phrases.warp_cost(each) or ("", "")
    return f"if {' * '.join(each.step.run_time)} is large, {sentence}" if each.step and each.step.at_worst else sentence


def _figures(each: AccessRecord) -> AccessRecord:
    """What a renamed buffer leaves as it was."""
    return replace(each, buffer="")


def _excess(each: AccessRecord) -> Fraction:
    return 1 / _efficiency(each) if each.coalescing else Fraction(0)


def _reasons(each: AccessReport) -> tuple[str, ...]:
    return tuple(f"{blocker.code}: {blocker.message}" for blocker in each.access.blockers)


def _declined(before: Weights, after: Weights) -> Fraction | None:
    """A quality at or above which there is now less, and below which there is now more.

    Adding, removing or unrolling code changes only one side of such a line, so it does not count.
    """
    for level in sorted(before, reverse=True):
        above = [sum(weight for quality, weight in side.items() if quality >= level) for side in (before, after)]
        if above[1] < above[0] and after.total() - above[1] > before.total() - above[0]:
            return level
    return None


def _widths(records: Sequence[AccessRecord]) -> Weights:
    counts = Counter(width for each in records for width in each.bytes)
    return Counter({Fraction(width): width * count for width, count in counts.items()})


def _efficiency(each: AccessRecord) -> Fraction:
    return Fraction(each.coalescing[1], each.coalescing[0])


def _access_regressions(kernel: str, before: list[AccessRecord], now: list[AccessReport]) -> Iterator[Regression]:
    after = list(map(record_access, now))
    if width := _declined(_widths(before), _widths(after)):
        narrower = [each for each in now if min(each.widths) < width]
        culprit = max(narrower, key=lambda each: record_access(each) not in before)
        yield Regression(
            f"{kernel}: {phrases.subject_of(culprit)} is narrower: {_sizes(after)}, and was {_sizes(before)}",
            culprit.access.span,
            _reasons(culprit),
        )
    if width or _declined(_widths(after), _widths(before)):
        return  # Coalescing is counted by the instruction, so it does not compare across widths.
    qualities = [Counter(_efficiency(each) for each in side if each.coalescing) for side in (before, after)]
    if level := _declined(*qualities):
        worse = [pair for pair in zip(after, now, strict=True) if pair[0].coalescing and _efficiency(pair[0]) < level]
        _, culprit = max(worse, key=lambda pair: pair[0] not in before)
        cost, least = next(each.coalescing for each in before if each.coalescing and _efficiency(each) == level)
        what = "has more bank conflicts" if culprit.access.space == "shared" else "is less well coalesced"
        yield Regression(
            f"{kernel}: {phrases.subject_of(culprit)} {what}",
            culprit.access.span,
            (f"{_warp_cost(culprit)}; the baseline has {cost} against {least}",),
        )


def _sizes(records: Sequence[AccessRecord]) -> str:
    counts = Counter(width for each in records for width in each.bytes)
    return " + ".join(f"{counts[width]} x {width}" for width in sorted(counts, reverse=True)) + " bytes"


def _memory_regressions(old: KernelRecord, kernel: KernelReport) -> Iterator[Regression]:
    new = record_kernel(kernel)
    place = next((each.access.span for each in kernel.accesses if each.access.space == "local"), None)
    if _grew(old.spill_bytes, new.spill_bytes):
        yield Regression(f"{kernel.title} spills {new.spill_bytes} bytes of registers, and spilled {old.spill_bytes}")
    elif _grew(old.stack_bytes, new.stack_bytes):
        yield Regression(
            f"{kernel.title} uses {new.stack_bytes} bytes of local memory, and used {old.stack_bytes}", place
        )
    elif new.local_instructions and not old.local_instructions:
        count = plural(new.local_instructions, "instruction")
        yield Regression(f"{kernel.title} has {count} on local memory, and had none", place)


def _grew(before: int | None, after: int | None) -> bool:
    return before is not None and after is not None and after > before
