"""The report as one page that needs no other file: the source beside the assembly, linked access by access."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from vecc.explain.report import phrases, picture
from vecc.explain.report.markup import document, escape
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.explain.report.overview import overview
from vecc.explain.report.ranking import is_fine, notable, ranked
from vecc.explain.report.units import share_text
from vecc.ir.access import Access
from vecc.ir.errors import Span
from vecc.ir.wording import plural

_CHUNK_LINES = 200
"""The browser lays out only the chunks that are in view."""

Owners = Mapping[int, list[int]]
"""For each line of a listing, the numbers of the accesses on it."""


def render_html(report: Report) -> str:
    page = _Page(ranked(report))
    details = "\n".join(page.details())
    body = f"""<header><h1>{escape(report.source)}</h1><p>{escape(page.summary())}</p></header>
{overview(report, page.numbers_by_access())}
<nav aria-label="Accesses">{"".join(page.navigation())}</nav>
<main>
<section id="details">{details or "<p>No loads or stores to show.</p>"}</section>
{"".join(page.source_pane())}
{page.assembly_pane()}
</main>
<svg width="0" height="0" aria-hidden="true"><defs>{"".join(page.picture_definitions())}</defs></svg>"""
    return document(report.source, body, is_scripted=True)


class _Page:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.accesses = [(kernel, each) for kernel in report.kernels for each in kernel.accesses]
        self.numbers = {id(each): number for number, (_, each) in enumerate(self.accesses)}
        self.notable = {id(each) for kernel in report.kernels for each in notable(kernel)}
        fine_kernels = (kernel for kernel in report.kernels if is_fine(kernel, report))
        self.in_fine_kernels = {id(each) for kernel in fine_kernels for each in kernel.accesses}
        self.pictures: dict[str, int] = {}
        """Many accesses look the same, so each picture is defined once."""

    def summary(self) -> str:
        report = self.report
        main = [each for kernel, each in self.accesses if each.access.path == "main" and not kernel.is_last_resort]
        narrow = f"{sum(each.is_narrow for each in main)} of {len(main)} main-path accesses narrow"
        faults = sum(each.is_misaligned for each in main)
        parts = [plural(faults, "misaligned access", "misaligned accesses")] if faults else []
        parts += [f"{report.target} {report.arch}", plural(len(report.kernels), "kernel"), narrow]
        return " · ".join((*parts, *report.notes))

    def numbers_by_access(self) -> dict[Access, int]:
        return {each.access: number for number, (_, each) in enumerate(self.accesses)}

    def state(self, each: AccessReport) -> str:
        if id(each) not in self.notable:
            return "fine" if id(each) in self.in_fine_kernels else "plain"
        return "edge" if each.access.path == "edge" and not each.lost_seconds else "narrow"

    def navigation(self) -> Iterator[str]:
        for kernel in self.report.kernels:
            yield f"<details{'' if kernel.is_last_resort else ' open'}><summary>{escape(kernel.title)}</summary>"
            remarks = [f"when {', '.join(each.text for each in kernel.when)}"] if kernel.when else []
            remarks += [f"the plan for: {kernel.plan}"] if kernel.plan else []
            remarks += filter(None, [phrases.paths_of(kernel)])
            remarks += [phrases.resource_use(kernel.resources)] if kernel.resources else []
            yield from (f"<p>{escape(remark)}</p>" for remark in (*remarks, *kernel.notes))
            for each in kernel.accesses:
                number, low, high = self.numbers[id(each)], min(each.widths), max(each.widths)
                where = [escape(self.report.line_of(each.access.span))] if each.access.span else []
                where += ["edge"] * (each.access.path == "edge")
                where += ["misaligned"] * each.is_misaligned
                yield (
                    f'<a href="#a{number}" data-access="{number}" class="{self.state(each)}">'
                    f"<span>{escape(phrases.subject_of(each))} <small>{', '.join(where)}</small></span>"
                    f"<b>{low if low == high else f'{low}-{high}'} B</b></a>"
                )
            yield "</details>\n"

    def details(self) -> Iterator[str]:
        for number, (kernel, each) in enumerate(self.accesses):
            yield f'<article id="a{number}" class="{self.state(each)}">{"".join(self.card(kernel, each))}</article>'

    def card(self, kernel: KernelReport, each: AccessReport) -> Iterator[str]:
        access = each.access
        yield f"<h2>{escape(f'{phrases.subject_of(each)} {phrases.verdict(each, self.report)}')}</h2>"
        where = [kernel.title, str(access.span or "no source line"), f"{access.path} path"]
        where += [f"{share_text(each.share)} of the kernel's bytes"] if each.share else []
        yield f'<p class="where">{escape(" · ".join(where))}</p><dl>'
        blockers = {blocker.code for blocker in each.costly_blockers}
        for label, text in phrases.details(each):
            yield f'<dt class="{"blocker" if label in blockers else "fact"}">{label}</dt><dd>{escape(text)}</dd>'
        if advice := phrases.advice(each, self.report):
            yield f'<dt class="help">help</dt><dd class="help">{"<br>".join(map(escape, advice))}</dd>'
        yield "</dl>"
        if each.coalescing and each.coalescing.requests:
            shapes, height = picture.draw(each.coalescing.requests, access.space == "shared")
            number = self.pictures.setdefault(shapes, len(self.pictures))
            legend = _SHARED_LEGEND if access.space == "shared" else _GLOBAL_LEGEND
            yield (
                f'<figure><svg viewBox="0 0 {picture.WIDTH} {height}" role="img" aria-label="{legend}">'
                f'<use href="#p{number}"/></svg><figcaption>{legend}</figcaption></figure>'
            )

    def picture_definitions(self) -> Iterator[str]:
        return (f'<g id="p{number}">{shapes}</g>\n' for shapes, number in self.pictures.items())

    def source_pane(self) -> Iterator[str]:
        spans: defaultdict[str, list[tuple[Span, int]]] = defaultdict(list)
        for number, (_, each) in enumerate(self.accesses):
            if each.access.span:
                spans[each.access.span.file].append((each.access.span, number))
        sources = self.report.sources
        # For PTX with no line information, the source is the assembly itself.
        names = [name for name in dict.fromkeys((*sources, *spans)) if not self.is_assembly(name)]
        if not names:
            return
        yield '<section id="source" class="pane">'
        for name in names:
            owners: defaultdict[int, list[int]] = defaultdict(list)
            for span, number in spans[name]:
                owners[span.line].append(number)
            if name in sources:
                lines = dict(enumerate(sources[name].removesuffix("\n").split("\n"), 1))
            else:
                lines = {span.line: span.text or "(not at hand)" for span, _ in sorted(spans[name])}
            yield f"<h3>{escape(name)}</h3>{''.join(_listing(lines, owners))}"
        yield "</section>"

    def is_assembly(self, name: str) -> bool:
        known = self.report.sources.get(name)
        return name == self.report.source and (known is None or known == self.report.assembly)

    def assembly_pane(self) -> str:
        owners: defaultdict[int, list[int]] = defaultdict(list)
        for number, (_, each) in enumerate(self.accesses):
            for instruction in each.instructions:
                owners[instruction.line].append(number)
        lines = enumerate(self.report.assembly.removesuffix("\n").split("\n"), 1)
        shown = {number: line for number, line in lines if number in owners or not _is_debug_directive(line)}
        title = "PTX" if self.report.target == "cuda" else f"{self.report.target} assembly"
        return f'<section id="assembly" class="pane"><h3>{title}</h3>{"".join(_listing(shown, owners))}</section>'


_GLOBAL_LEGEND = "One colour a lane. Each pale box of a warp's row is a 32-byte sector that is fetched whole."
_SHARED_LEGEND = "One colour a lane, one column a bank. Words in one column are served one after another."


def _is_debug_directive(line: str) -> bool:
    return line.lstrip().startswith((".loc ", ".loc\t", "$L__tmp", ".Ltmp", ".cfi_"))


def _listing(lines: Mapping[int, str], owners: Owners) -> Iterator[str]:
    numbered = list(lines.items())
    for first in range(0, len(numbered), _CHUNK_LINES):
        chunk = numbered[first : first + _CHUNK_LINES]
        yield f'<pre style="--lines:{len(chunk)}">'
        for number, line in chunk:
            link = f' data-access="{" ".join(map(str, owners[number]))}"' if number in owners else ""
            yield f"<span{link}><i>{number}</i>{escape(line.expandtabs(4))}\n</span>"
        yield "</pre>"
