"""Tries changes until those that are left have passed every check together, and attaches them to their accesses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.foreign.cuda.patches.changes import Change
from vecc.explain.foreign.cuda.patches.proposals import Proposals
from vecc.explain.foreign.cuda.patches.registers import overgrown
from vecc.explain.foreign.cuda.patches.subject import Subject
from vecc.explain.foreign.cuda.patches.trial import Outcome, Refused, Trial
from vecc.explain.foreign.ptx.report import PARTIAL_NOTE, Analysed
from vecc.explain.report.model import AccessReport, Check, Fix, KernelReport
from vecc.ir.access import Access, Edit
from vecc.ir.errors import Error

if TYPE_CHECKING:
    from vecc.explain.foreign.cuda.patches.emulation import Comparer, Verdict

_MAX_TRIALS = 4
"""Compilations of a file with changes. Most files need one."""
UNMERGED_NOTE = "nvcc does not merge them when it is only told the facts"

_Plan = dict[str, frozenset[Change]]
"""The changes that each function has in it."""


class _Passed(NamedTuple):
    changes: frozenset[Change]
    outcome: Outcome
    checks: tuple[Check, ...]


class Search:
    def __init__(self, subject: Subject, arch: str, compilation: Compilation) -> None:
        self._subject, self._arch, self._compilation = subject, arch, compilation
        self._refused: set[Change] = set()
        self._unhelped: set[Access] = set()
        """Those that a promise left narrow."""
        self._split: set[Access] = set()
        """Those that a copy left narrow, or in pieces."""
        self._wrong: set[Access] = set()
        """Those for which a change gave other results, so that no other is tried."""
        self._passed: dict[str, _Passed] = {}
        self._emulated: set[frozenset[Change]] = set()

    def patched(self, functions: Sequence[Analysed], wanted: Collection[Access]) -> list[KernelReport]:
        plan = self._plan(self._search(Proposals(self._subject, functions, wanted), wanted))
        passed = {name: self._passed[name] for name in plan}
        return [self._with_fixes(each, passed.get(each.kernel.name)) for each in functions]

    def _search(self, proposals: Proposals, wanted: Collection[Access]) -> list[Change]:
        def proposed() -> list[Change]:
            changes = proposals.changes(self._refused, self._unhelped, self._split)
            return [each for each in changes if each.aims.isdisjoint(self._wrong)]

        changes = proposed()
        for trials_left in reversed(range(_MAX_TRIALS)):
            if not (pending := self._pending(changes)):
                break
            try:
                trial = Trial(self._subject, changes, self._arch, self._compilation)
            except Refused as refusal:
                self._refused.update(refusal.changes)
            else:
                outcomes = self._outcomes(trial, pending, wanted)
                # The dearer checks wait for the text that will stay.
                staying = self._plan(proposed() if trials_left else set(changes) - self._refused)
                self._check(trial, pending, {x: own for x, own in outcomes.items() if staying[x] == pending[x]})
            changes = proposed() if trials_left else [each for each in changes if each not in self._refused]
        while pending := self._pending(changes):
            changes = [each for each in changes if not any(each in own for own in pending.values())]
        return changes

    def _plan(self, changes: Iterable[Change]) -> _Plan:
        plan: _Plan = defaultdict(frozenset)
        for change in changes:
            for name in self._subject.functions_under(change):
                plan[name] |= {change}
        return plan

    def _pending(self, changes: Iterable[Change]) -> _Plan:
        """The functions that have not passed with just the changes that they would have."""
        passed = {name: each.changes for name, each in self._passed.items()}
        return {name: own for name, own in self._plan(changes).items() if passed.get(name) != own}

    def _outcomes(self, trial: Trial, pending: _Plan, wanted: Collection[Access]) -> dict[str, Outcome]:
        """Refuses the changes that made something worse, and those that widened nothing that is wanted."""
        outcomes = {}
        for name, changes in pending.items():
            if outcome := trial.outcome(name, changes):
                outcomes[name] = outcome
                self._note_misses(name, changes, outcome, wanted)
            else:
                self._blame(changes)
        known = [*outcomes.values(), *(each.outcome for name, each in self._passed.items() if name not in pending)]
        helpful = {change for each in known for access, (change, _) in each.widened.items() if access in wanted}
        self._refused |= {change for changes in pending.values() for change in changes} - helpful
        return outcomes

    def _check(self, trial: Trial, pending: _Plan, outcomes: dict[str, Outcome]) -> None:
        subject = self._subject
        kernels = [name for name in outcomes if subject.module.functions[name].is_kernel]
        try:
            too_large = overgrown(subject.module, subject.assembly, trial.assembly, kernels) if kernels else None
        except Error as error:  # Inline assembly that names a register or a label cannot be there twice.
            name = trial.function_on(error.span.line if error.span else 0)
            self._blame(pending.get(name) or frozenset().union(*pending.values()))
            return
        for name, outcome in outcomes.items():
            changes = pending[name]
            if name in (too_large or ()):
                self._blame(changes)
            elif (verdict := self._emulate(name, trial, changes, outcome)) == "differs":
                self._refused |= changes
                self._wrong.update(*(each.aims for each in changes))
            else:
                is_assembled = too_large is not None and name in kernels
                made: dict[Check, bool] = {"compiled": True, "assembled": is_assembled, "emulated": verdict == "same"}
                self._passed[name] = _Passed(changes, outcome, tuple(check for check in made if made[check]))

    def _note_misses(self, name: str, changes: Iterable[Change], outcome: Outcome, wanted: Collection[Access]) -> None:
        own = {each.access for each in self._subject.analysed(name).findings}.intersection(wanted)
        widths = {access: {each.width_bytes for each in after} for access, (_, after) in outcome.widened.items()}
        for change in changes:
            if change.wraps_body:
                self._unhelped |= (own & change.aims).difference(widths)
            else:
                self._split |= {each for each in own & change.aims if len(widths.get(each, ())) != 1}

    def _blame(self, changes: frozenset[Change]) -> None:
        """A promise changes the whole kernel, so it is the likeliest."""
        self._refused.update([each for each in changes if each.wraps_body] or changes)

    def _emulate(self, name: str, trial: Trial, changes: frozenset[Change], outcome: Outcome) -> Verdict:
        """Only the first instance of a template is run."""
        kernel = self._subject.analysed(name).kernel
        if kernel.is_function or not outcome.widened or changes in self._emulated:
            return "unknown"
        self._emulated.add(changes)
        return self._comparer.compare(kernel, trial.module, outcome)

    @cached_property
    def _comparer(self) -> Comparer:
        from vecc.explain.foreign.cuda.patches.emulation import Comparer

        return Comparer(self._subject.module)

    def _with_fixes(self, function: Analysed, passed: _Passed | None) -> KernelReport:
        changes = sorted(passed.changes if passed else (), key=lambda each: (each.file, each.lines.start))
        insertions = tuple(insertion for each in changes for insertion in each.insertions())

        def fixed(each: AccessReport, is_partial: bool) -> AccessReport:
            if not passed or each.access not in passed.outcome.widened:
                is_unmerged = each.fix and each.access in self._unhelped
                return replace(each, fix=replace(each.fix, note=UNMERGED_NOTE)) if each.fix and is_unmerged else each
            change, instructions = passed.outcome.widened[each.access]
            facts, multiples = (each.fix.assume, each.fix.multiples) if each.fix else ((), ())
            edit, note = Edit(change.description, insertions=insertions), PARTIAL_NOTE if is_partial else None
            fix = Fix(facts, edit, instructions, "compiled", note, checks=passed.checks, multiples=multiples)
            return replace(each, fix=fix)

        pairs = zip(function.kernel.accesses, function.findings, strict=True)
        return replace(
            function.kernel, accesses=tuple(fixed(a, bool(f.remedy and f.remedy.is_partial)) for a, f in pairs)
        )
