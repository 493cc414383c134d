"""The report for a terminal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from msgspec import Struct

from vecc.explain.report import phrases
from vecc.explain.report.lines import Lines, TextLayout
from vecc.explain.report.listing import write_findings, write_no_findings
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.explain.report.phrases import codes, listing, subject_of, tally
from vecc.explain.report.ranking import NOTABLE_EXCESS, is_fine, notable, rank, ranked
from vecc.explain.report.sass_table import write_sass_table
from vecc.ir.wording import plural


class _Allowance(Struct, frozen=True):
    """How many findings are told in full, and how many more get a line each."""

    full: int
    brief: int


_ONE_SCREEN = _Allowance(full=3, brief=10)
_WHY_SCALAR = _Allowance(full=40, brief=40)
_NAMES_IN_A_LINE = 3
_HEADING_LINES, _KERNEL_LINES, _REMARK_LINES = 3, 10, 4
"""The most for the heading, and what the findings leave of a screen for the kernels' sections or for remarks."""
_VARIANTS = ("static", "aligned", "unaligned", "strided")


def render_text(report: Report, layout: TextLayout) -> str:
    writer = _Writer(ranked(report), layout)
    writer.write_report()
    return writer.text()


class _Writer(Lines):
    def __init__(self, report: Report, layout: TextLayout) -> None:
        super().__init__(layout)
        self.report = report
        self.allowance = _WHY_SCALAR if layout.why_scalar else _ONE_SCREEN
        self.of_sass = [each for each in report.kernels if each.origin == "sass"]
        self.told = 0
        """Findings so far, including those that there was no room for."""
        self.is_listed = report.findings is not None and (layout.is_brief or report.estimate is not None)
        """Whether the findings come first, as a list."""
        listed = report.findings or () if layout.is_brief else ()
        self.in_summary = {id(each.access) for finding in listed for each in finding.accesses}

    def write_report(self) -> None:
        report = self.report
        self.write(
            f"{report.source}: {plural(len(report.kernels), 'kernel')} for {report.target} {report.arch}",
            most_lines=_HEADING_LINES,
        )
        self.write_notes(report.notes)
        if not (self.is_listed and self.layout.is_brief):
            self.write_faults()
        if report.estimate:
            from vecc.explain.report.summary import write_estimate

            write_estimate(self, report.estimate)
        if self.is_listed:
            self.write_list()
        if self.layout.everything:
            for kernel in report.kernels:
                self.write_whole_kernel(kernel)
        elif self.layout.why_scalar and not report.is_pipeline:
            for kernel in (each for each in report.kernels if each.origin != "sass"):
                self.write_scalars(kernel)
        elif self.is_listed and not self.tells_of_kernels:
            self.write_remarks()
        else:
            self.write_sections()
        if self.of_sass and not self.layout.everything:
            write_sass_table(self, self.of_sass)
        if self.is_listed:
            self.cut_to_screen()

    @property
    def tells_of_kernels(self) -> bool:
        """Whether more than the findings was asked for, as with a launch or `--sass`."""
        report = self.report
        # A binary's kernels have resources unasked.
        has_sass = any(k.resources and (not k.arch or any(x.sass for x in k.accesses)) for k in report.kernels)
        return report.is_pipeline or report.estimate is not None or has_sass

    def write_list(self) -> None:
        findings = [each for each in self.report.findings or () if self.layout.is_brief or each.code != "misaligned"]
        has_sections = self.tells_of_kernels or self.of_sass
        write_findings(self, findings, kept_lines=_KERNEL_LINES if has_sections else _REMARK_LINES)
        if not (self.report.findings or self.report.is_pipeline) and len(self.report.kernels) > len(self.of_sass):
            write_no_findings(self)

    def write_remarks(self) -> None:
        """What may be a fault, though it costs no time. The facts that wide accesses rely on share a line."""
        noted = [each for kernel in self.report.kernels for each in kernel.accesses if each.notes]
        # A plain element of a pitched row needs its alignment too, which no one need be told.
        relying = [
            x for x in noted if x.requires and (x.widths[0] != (x.access.declared_bytes or 4) or x.widths[0] > 8)
        ]
        remarks = [f"{phrases.place_of(each, self.report)}: {each.notes[0]}" for each in noted if not each.requires]
        if relying:
            facts = listing(phrases.strongest(fact for each in relying for fact in each.requires), _NAMES_IN_A_LINE)
            remarks.insert(
                0, f"wide accesses such as the {phrases.place_of(relying[0], self.report)} fault unless {facts}"
            )
        self.lines += [""] * bool(remarks and self.report.findings)
        self.write_notes(list(dict.fromkeys(remarks)))

    def write_scalars(self, kernel: KernelReport) -> None:
        """Every access that has a blocker: in full if it costs or can be fixed, and otherwise in a line."""
        found = {id(each.access) for finding in self.report.findings or () for each in finding.accesses}
        blocked = [each for each in kernel.accesses if (each.access.blockers or each.notes) and not each.is_misaligned]
        self.write_heading(kernel.title, [kernel])
        harmless = []
        for group in _alike(blocked):
            if any(id(each.access) in found or each.fix or each.notes or each.sass_differs for each in group):
                self.write_finding(group)
            else:
                harmless.append(group)
        for group in harmless:
            each = group[0]
            causes = "; ".join(f"{code}: {cause}" for code, cause in phrases.coded_causes(each))
            place = phrases.place_of(each, self.report)
            self.write(f"{tally(each.instructions)}{_repeats(group)} ({causes})", 2, f"{place}: ")
        if plain := [each for each in kernel.accesses if not each.access.blockers and not each.notes]:
            self.write_plain(plain, [kernel])
        self.write_kernel_notes([kernel])

    def write_sections(self) -> None:
        report = self.report
        if report.is_of_one_call and report.estimate and not self.layout.why_scalar:
            self.write_what_runs()
        elif report.is_pipeline:
            self.write_variants()
        elif self.is_listed:
            self.write_kernel_lines()
        else:
            self.write_kernels()
        if self.told > self.allowance.full:
            self.lines.append("")
            unseen = self.told - self.allowance.full - self.allowance.brief
            more = f"{plural(unseen, 'more finding')} not shown. " if unseen > 0 else ""
            self.write(f"{more}`vecc explain --all` gives each access in full.", dim=True)

    def write_faults(self) -> None:
        """Before all else, whichever kernels they are in, and however many there are."""
        told = 0
        for kernel in self.report.kernels:
            if groups := _alike(each for each in kernel.accesses if each.is_misaligned):
                self.write_heading(kernel.title, [kernel])
            for group in groups:
                told += 1
                if self.layout.everything or told <= _WHY_SCALAR.full:
                    self.write_finding(group)
                else:
                    self.write_brief_finding(group)

    def write_whole_kernel(self, kernel: KernelReport) -> None:
        self.write_heading(kernel.title, [kernel])
        for each in kernel.accesses:
            if not each.is_misaligned and (each.access.blockers or not self.layout.why_scalar):
                self.write_finding([each])
        self.write_kernel_notes([kernel])

    def write_what_runs(self) -> None:
        """The findings have told all that costs, so the other accesses need only be named."""
        for variant in _VARIANTS:
            if kernels := [kernel for kernel in self.report.kernels if kernel.variant == variant]:
                self.write_heading(variant if self.report.is_pipeline else kernels[0].title, kernels)
                noted = [each for kernel in kernels for each in self.findings(kernel) if _has_more_to_tell(each)]
                for group in _alike(noted)[: self.allowance.brief]:
                    self.write_brief_finding(group)
                self.write_paths(kernels, noted)
                self.write_kernel_notes(kernels)

    def write_variants(self) -> None:
        """A section for each variant and not each kernel, so that a long pipeline still fits a screen."""
        for variant in _VARIANTS:
            if kernels := [k for k in self.report.kernels if k.variant == variant and not k.is_last_resort]:
                self.write_section(variant, kernels)
        if kernels := [kernel for kernel in self.report.kernels if kernel.is_last_resort and kernel.is_of_usual_plan]:
            self.write_strided(kernels)
        self.write_other_plans()

    def write_other_plans(self) -> None:
        """A line for each, on its best variant."""
        plans: defaultdict[str, list[KernelReport]] = defaultdict(list)
        for kernel in (each for each in self.report.kernels if not each.is_of_usual_plan):
            plans[kernel.plan or ""].append(kernel)
        if plans:
            self.lines.append("")
            self.write("other plans, for other sizes", bold=True)
        for when, kernels in plans.items():
            best = [kernel for kernel in kernels if kernel.variant == "aligned"]
            main = [
                each for k in best for each in k.accesses if (each.access.path, each.access.space) == ("main", "global")
            ]
            steps = listing((kernel.step or "" for kernel in best), _NAMES_IN_A_LINE)
            self.write(f"{steps}, {phrases.width_range(main)}", 2, f"{when}: ")

    def write_kernel_lines(self) -> None:
        """What ptxas made of each kernel."""
        for kernel in self.report.kernels:
            self.write_heading(kernel.title, [kernel])
            differing = [each for each in kernel.accesses if each.sass_differs]
            for group in _alike(differing)[: self.allowance.full]:
                self.write_brief_finding(group)
            if others := [each for each in kernel.accesses if not each.sass_differs]:
                self.write(_summary(others), 2, "accesses: ")
            self.write_kernel_notes([kernel])

    def write_kernels(self) -> None:
        quiet = []
        for kernel in self.report.kernels:
            found = self.findings(kernel)
            if found and self.told >= self.allowance.full + self.allowance.brief:
                self.told += len(_alike(found))
            elif found or kernel.notes or len(self.report.kernels) <= self.allowance.brief:
                self.write_section(kernel.title, [kernel])
            elif not any(each.is_misaligned for each in kernel.accesses):
                quiet.append(kernel)
        if quiet:
            self.lines.append("")
            self.write(listing((k.title for k in quiet), _NAMES_IN_A_LINE), label="nothing to report in: ", fg="green")

    def findings(self, kernel: KernelReport) -> list[AccessReport]:
        """But for those that `write_faults` and the summary have told."""
        others = (each for each in notable(kernel) if not each.is_misaligned and id(each.access) not in self.in_summary)
        return [each for each in others if each.is_narrow or each.notes or not self.layout.why_scalar]

    def write_heading(self, title: str, kernels: list[KernelReport]) -> None:
        when = listing(phrases.conditions_of(kernels), 2 * _NAMES_IN_A_LINE)
        title += "" if kernels[0].is_of_usual_plan else f" (the plan for: {kernels[0].plan})"
        count = f" ({len(kernels)} kernels)" if len(kernels) > 1 else ""
        self.lines.append("")
        self.write(f"{title}{count}{f', when {when}' if when else ''}", bold=True)

    def write_section(self, title: str, kernels: list[KernelReport]) -> None:
        self.write_heading(title, kernels)
        found = {id(each) for kernel in kernels for each in self.findings(kernel)}
        accesses = sorted((each for kernel in kernels for each in kernel.accesses), key=rank)
        main = [each for each in accesses if each.access.path == "main" and not each.is_misaligned]
        for group in _alike(each for each in main if id(each) in found):
            self.told += 1
            if self.told <= self.allowance.full:
                self.write_finding(group)
            elif self.told <= self.allowance.full + self.allowance.brief:
                self.write_brief_finding(group)
        self.write_paths(kernels, [each for each in main if id(each) in found])
        if not accesses:
            self.write("no loads or stores", 2)
        self.write_kernel_notes(kernels)

    def write_finding(self, group: list[AccessReport]) -> None:
        each, access = group[0], group[0].access
        edge = "at an edge, " if access.path == "edge" else ""
        headline = f"{edge}{subject_of(each)} {phrases.verdict(each, self.report)}{_repeats(group)}"
        color = "red" if each.is_misaligned else "yellow" if each.is_narrow else None
        self.write(headline, 2, fg=color, bold=color is not None)
        if access.span:
            self.write_place(access.span)
        else:
            self.write(f"line {each.instructions[0].line} of the assembly", 4, fg="blue")
        self.write_rows(phrases.details(each))
        self.write_help(phrases.advice(each, self.report))

    def write_brief_finding(self, group: list[AccessReport]) -> None:
        each = group[0]
        cost = phrases.warp_cost(each) if each.coalescing and each.coalescing.excess > 1 else None
        reasons = [codes([each]), cost[1] if cost and (not each.is_narrow or _is_scattered(each)) else "", *each.notes]
        reasons.append(f"SASS {phrases.sass_text(each)}" if each.sass_differs else "")
        why = "; ".join(filter(None, reasons))
        text = f"{tally(each.instructions)}{_repeats(group)}{f' ({why})' if why else ''}"
        self.write(text, 2, f"{phrases.place_of(each, self.report)}: ", fg="yellow")

    def write_paths(self, kernels: list[KernelReport], told: list[AccessReport]) -> None:
        """The accesses that have not been `told` of, and the share of the work that takes each path."""
        told_of = self.in_summary | {id(each.access) for each in told}
        main = [each for kernel in kernels for each in kernel.accesses if each.access.path == "main"]
        rest = sorted((each for each in main if not each.is_misaligned and id(each.access) not in told_of), key=rank)
        if plain := [each for each in rest if not each.is_narrow]:
            self.write_plain(plain, kernels)
        if narrow := [each for each in rest if each.is_narrow]:
            self.write(_summary(narrow), 2, "narrow, at little cost: ")
        self.write_edges(sorted((e for k in kernels for e in k.accesses if e.access.path == "edge"), key=rank))
        self.write_shares(kernels)

    def write_plain(self, accesses: list[AccessReport], kernels: list[KernelReport]) -> None:
        if all(is_fine(kernel, self.report) for kernel in kernels):
            self.write(_summary(accesses), 2, "fine: ", fg="green")
        else:
            self.write(_summary(accesses), 2, "main path: ")

    def write_shares(self, kernels: list[KernelReport]) -> None:
        """Those with the most work on edges first."""
        titles = {each.kernel: each.title for each in self.report.estimate.launches} if self.report.estimate else {}
        by_paths: defaultdict[str, list[str]] = defaultdict(list)
        for kernel in sorted(kernels, key=lambda kernel: -(kernel.edge_share or 0)):
            if paths := phrases.paths_of(kernel):
                by_paths[paths].append(titles[kernel.name])
        for paths, names in list(by_paths.items())[:_NAMES_IN_A_LINE]:
            which = f", in {listing(names, _NAMES_IN_A_LINE)}" if len(names) < len(kernels) else ""
            self.write(paths + which, 2, "paths: ", fg="cyan")

    def write_edges(self, edges: list[AccessReport]) -> None:
        if edges:
            names = listing(map(subject_of, edges), _NAMES_IN_A_LINE)
            why = f" ({codes(edges)})" if codes(edges) else ""
            self.write(f"{names}: {phrases.width_range(edges)}{why}", 2, "edges: ", dim=True)

    def write_strided(self, kernels: list[KernelReport]) -> None:
        accesses = [each for kernel in kernels for each in kernel.accesses]
        count = plural(len(accesses), "access", "accesses")
        self.lines.append("")
        self.write(f", for any other layout: {count}, {phrases.width_range(accesses)}", label="strided", bold=True)
        self.write_kernel_notes(kernels)

    def write_kernel_notes(self, kernels: list[KernelReport]) -> None:
        measured = [(kernel.resources, kernel) for kernel in kernels if kernel.resources]
        if measured:
            most, kernel = max(measured, key=lambda m: (m[0].spill_store_bytes, m[0].stack_bytes, m[0].registers))
            which = f" (in {kernel.title}, which needs the most)" if len(kernels) > 1 else ""
            self.write(phrases.resource_use(most) + which, 2, "ptxas: ", fg="cyan")
        for note in dict.fromkeys(note for kernel in kernels for note in kernel.notes):
            self.write(note, 2, "note: ", fg="cyan")


def _alike(accesses: Iterable[AccessReport]) -> list[list[AccessReport]]:
    """Groups those of which the same would be said, such as the copies that unrolling makes."""
    groups: defaultdict[Hashable, list[AccessReport]] = defaultdict(list)
    for each in accesses:
        said = (subject_of(each), each.line, tally(each.instructions), codes([each]), each.notes, each.sass_differs)
        groups[said, phrases.warp_cost(each), each.fix and (each.fix.assume, each.fix.edit)].append(each)
    return list(groups.values())


def _has_more_to_tell(each: AccessReport) -> bool:
    """More than its width, which is all that the estimate has priced."""
    return not each.is_narrow or bool(each.notes) or each.sass_differs or _is_scattered(each)


def _is_scattered(each: AccessReport) -> bool:
    """Over the threads of a warp, and not merely over the instructions of one."""
    return each.coalescing is not None and each.coalescing.excess >= NOTABLE_EXCESS and len(each.widths) == 1


def _repeats(group: list[AccessReport]) -> str:
    return f" (and {len(group) - 1} more like it)" if len(group) > 1 else ""


def _summary(accesses: list[AccessReport]) -> str:
    by_subject: defaultdict[str, list[AccessReport]] = defaultdict(list)
    for each in accesses:
        by_subject[subject_of(each)].append(each)
    parts = []
    for name, group in by_subject.items():
        sass = [instruction for each in group for instruction in each.sass or ()]
        remarks = listing(filter(None, [codes(group), f"SASS {tally(sass)}" if sass else ""]))
        emitted = tally([instruction for each in group for instruction in each.instructions])
        parts.append(f"{name}, {emitted}{f' ({remarks})' if remarks else ''}")
    return listing(parts, _NAMES_IN_A_LINE, "; ")
