"""Find the least change to a pipeline that widens an access, by making the change and compiling again.

Blockers propose facts and edits. Nothing is suggested until the code generator has confirmed it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.pipelines.trials import Change, Trials
from vecc.explain.report.model import AccessReport, Fix, KernelReport, Report, mean_width_bytes
from vecc.explain.request import Wanted
from vecc.files import ImportedFile
from vecc.ir.access import Access, Blocker, Edit
from vecc.sources import TextSource
from vecc.targets import Options

_ROUNDS = 3
"""Removing one blocker can bring the next to light, as vectorizing does with alignment."""
_TESTED = "a launch refuses arguments that fail these facts"
_SPECIALIZE = "without --no-specialize, it takes any layout"


class _Subject(Struct, frozen=True):
    """An access, and enough to know it again in another compilation."""

    step: str
    report: AccessReport
    siblings: Sequence[AccessReport]

    def within(self, others: Sequence[AccessReport]) -> AccessReport | None:
        """Its counterpart. An edge that is gone has become part of the main path."""
        access = self.report.access
        for path in dict.fromkeys((access.path, "main")):
            # An edit may move columns, and a load that serves several places may name another of them.
            for depth in (5, 4, 3):
                key = _identity(access)[:depth]
                twins = [each for each in self.siblings if _identity(each.access)[:depth] == key]
                twins = [each for each in twins if each.access.path == access.path]
                found = [each for each in others if _identity(each.access)[:depth] == key and each.access.path == path]
                if found:
                    position = next(n for n, each in enumerate(twins) if each is self.report)
                    return found[position * len(found) // len(twins)]
        return None


def _identity(access: Access) -> tuple[object, ...]:
    place = ((access.span.file, access.span.line), access.span.column) if access.span else (None, None)
    return access.kind, access.space, access.buffer, *place


class FixFinder:
    def __init__(self, text: str, options: Options, report: Report, imports: tuple[ImportedFile, ...] = ()) -> None:
        """`report` has the best variant of each step that gets a fix, before any other."""
        self._trials = Trials(TextSource(report.source, text, imports), options)
        self._file, self._specializes = report.source, options.specialize
        self._best_variant = {kernel.step or "": kernel for kernel in reversed(report.kernels)}
        self._layout_facts: dict[str, dict[str, tuple[str, ...]]] = {}

    def add_fixes(self, report: Report, wanted: Wanted) -> Report:
        def fixed(kernel: KernelReport) -> Iterable[AccessReport]:
            for each in kernel.accesses:
                yield replace(each, fix=self._fix(kernel, each)) if each.is_narrow and wanted(kernel, each) else each

        return replace(report.map_accesses(fixed), fixes_tried=True)

    def _fix(self, kernel: KernelReport, narrow: AccessReport) -> Fix | None:
        subject = _Subject(kernel.step or "", narrow, kernel.accesses)
        best = self._best_variant[subject.step]
        counterpart = subject.within(best.accesses) or narrow
        blockers = counterpart.costly_blockers
        edits = [blocker.edit for blocker in blockers if blocker.edit and blocker.edit.replacement is not None]
        edits = [edit for edit in edits if self._trials.takes_the_same_arguments(edit)]
        # A lesser variant runs only while the best one's conditions fail, so those come first.
        conditions = [each.text for each in best.when] if best is not kernel else []
        if not (edits or _proposed(blockers) or _is_better(counterpart, narrow)):
            return None
        entry = self._trials.with_facts(Change(), conditions).assume
        if (winner := self._best_change(subject, entry, edits, blockers)) is None:
            return None
        change, result = self._least(subject, *winner, needed=entry)
        order = list(dict.fromkeys((*conditions, *_proposed(blockers), *change.assume)))
        facts = tuple(sorted(change.assume, key=order.index))
        if change.edit is None and set(facts) <= set(conditions):
            return Fix(facts, None, result.instructions, variant=best.variant)
        if (edit := change.edit) and edit.span and edit.span.file != self._file:
            edit = replace(edit, description=f"on line {edit.span.line} of {edit.span.file}, {edit.description}")
        return Fix(facts, edit, result.instructions, note=self._warning(facts, subject.step))

    def _best_change(
        self, subject: _Subject, entry: tuple[str, ...], edits: Sequence[Edit], blockers: Sequence[Blocker]
    ) -> tuple[Change, AccessReport] | None:
        """Facts alone, then each edit, until the access is no longer narrow."""
        winner: tuple[Change, AccessReport] | None = None
        for edit in (None, *dict.fromkeys(edits)):
            change, result = self._pursue(subject, Change(entry, edit), blockers)
            if result and _is_better(result, winner[1] if winner else subject.report):
                winner = change, result
                if not result.is_narrow:
                    break
        return winner

    def _warning(self, facts: Sequence[str], step: str) -> str | None:
        layouts = () if self._specializes else self._layouts(step).values()
        notes = [_TESTED] * bool(facts) + [_SPECIALIZE] * any(set(facts) & set(own) for own in layouts)
        return "; ".join(notes) or None

    def _pursue(
        self, subject: _Subject, change: Change, blockers: Sequence[Blocker]
    ) -> tuple[Change, AccessReport | None]:
        """Add the facts that the blockers ask for, then those that the new blockers ask for."""
        result = None
        for _ in range(_ROUNDS):
            grown = self._trials.with_facts(change, _proposed(blockers))
            if grown == Change() or (result and grown == change):
                break
            change, result = grown, self._try(subject, grown)
            if result is None:
                break
            blockers = result.costly_blockers
        return change, result

    def _least(
        self, subject: _Subject, change: Change, result: AccessReport, needed: Sequence[str]
    ) -> tuple[Change, AccessReport]:
        """Each fact answers a blocker of its own, so one can be idle only beside an edit or a limit that remains."""
        reached = max(result.widths) >= max(each.access.attainable_bytes for each in (result, subject.report))
        if change.edit is None and (reached or len(change.assume) == 1):
            return change, result
        least = change
        for fact in (fact for fact in reversed(change.assume) if fact not in needed):
            planned = subject.within(self._trials.planned(least.minus(fact), subject.step))
            if planned and not _is_better(result, planned):
                least = least.minus(fact)
        confirmed = self._try(subject, least)
        return (least, confirmed) if confirmed and not _is_better(result, confirmed) else (change, result)

    def _try(self, subject: _Subject, change: Change) -> AccessReport | None:
        """Under one schedule a buffer's layout bears on its own accesses alone, so one trial serves all buffers."""
        trials, shared = self._trials, change
        if self._best_variant[subject.step].variant == "static" and change.edit is None:
            others = (
                facts for buffer, facts in self._layouts(subject.step).items() if buffer != subject.report.access.buffer
            )
            shared = change.plus(fact for facts in others for fact in facts)
        if shared != change and trials.schedule(shared) != trials.schedule(change):
            shared = change
        return subject.within(trials.emitted(shared, subject.step))

    def _layouts(self, step: str) -> dict[str, tuple[str, ...]]:
        """For each buffer, the facts about its own address and strides that its accesses ask for."""
        if step not in self._layout_facts:
            asked: dict[str, list[str]] = {}
            for each in self._best_variant[step].accesses:
                layout = self._trials.layout_variables(each.access.buffer)
                facts = (fact for blocker in each.costly_blockers for fact in blocker.multiples)
                own = [str(fact) for fact in facts if fact.subject in layout]
                asked.setdefault(each.access.buffer, []).extend(own)
            self._layout_facts[step] = {
                buffer: self._trials.with_facts(Change(), facts).assume for buffer, facts in asked.items()
            }
        return self._layout_facts[step]


def _proposed(blockers: Iterable[Blocker]) -> list[str]:
    return [str(fact) for blocker in blockers for fact in blocker.assume]


def _is_better(one: AccessReport, other: AccessReport) -> bool:
    """Wider, or no narrower and no longer a path of its own."""
    widths = mean_width_bytes(one.instructions), mean_width_bytes(other.instructions)
    return (widths[0], one.access.path == "main") > (widths[1], other.access.path == "main")
