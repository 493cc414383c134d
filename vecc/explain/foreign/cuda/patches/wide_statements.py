"""The change that loads or stores a few neighbouring elements as one structure, where no loop has them.

struct alignas(4) Half2 { half at[2]; };
const Half2 x2 = (size_t)&x[i] % 4 == 0
    ? *(const Half2 *)&x[i]
    : Half2{{x[i], x[i + 1]}};
float re = x2.at[0], im = x2.at[1];
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from vecc.explain.foreign.cuda.patches.changes import (
    MARK,
    Change,
    Line,
    Piece,
    above,
    below,
    indented,
    with_commas,
    wrapped,
)
from vecc.explain.foreign.cuda.patches.neighbours import Cluster, Neighbours
from vecc.explain.foreign.cuda.patches.packs import Pack, Packs
from vecc.explain.foreign.cuda.source.references import through_subscript
from vecc.explain.report.phrases import listing
from vecc.ir.access import Access


def packed(file: str, cluster: Cluster, packs: Packs) -> Change:
    first = next(iter(cluster))
    code, start, lanes = first.region.code, first.region.body.start, len(first.by_lane)
    margin = code.margin(start) + ("" if code.starts_its_line(start) else first.region.function.indent)
    named = {each: packs.add(each.by_lane[0][0], _elements(each)[0]) for each in cluster}
    before, after = defaultdict[int, list[str | Line]](list), defaultdict[int, list[str | Line]](list)
    before[start] = [f"{MARK} {lanes} elements at a time, where the address allows it.", *packs.definitions()]
    for group, pack in named.items():
        before[group.region.body.start] += _load(group, pack, cluster[group])
        if group.is_written:
            after[group.region.body.stop - 1] += _store(group, pack, cluster[group])
    pieces = [piece for at, lines in after.items() for piece in below(code, at, margin, indented(lines, margin))]
    pieces += [piece for at, lines in before.items() for piece in above(code, at, margin, indented(lines, margin))]
    pieces += [piece for group, pack in named.items() for piece in _replacements(group, pack)]
    arrays = listing(code.words[each.references[0].run.start] for each in cluster)
    return Change(
        file,
        code,
        range(first.region.lines.start, max(each.region.lines.stop for each in cluster)),
        tuple(pieces),
        f"where a run-time test of the address allows it, take {lanes} elements of {arrays} at a time",
        frozenset().union(*cluster.values()),
    )


def _elements(group: Neighbours) -> list[str]:
    code = group.region.code
    return [code.on_one_line(through_subscript(code, lane[0])) for lane in group.by_lane]


def _load(group: Neighbours, pack: Pack, accesses: list[Access]) -> list[str | Line]:
    if not any(each.is_read for each in group.references):
        return [pack.declaration()]
    elements, hanging = _elements(group), 2 * group.region.function.indent
    each_alone = [f"*(const unsigned *)&{each}" for each in elements] if pack.held_type else elements
    opening, closing = ("{", "};") if pack.held_type else ("{{", "}};")
    return [
        Line(f"{'const ' * (not group.is_written)}{pack.type} {pack.name} = {pack.test(elements[0])}", accesses),
        Line(f"{hanging}? {pack.loaded(elements[0])}", accesses),
        *wrapped(f"{hanging}: {pack.type}{opening}", with_commas(each_alone), closing, 2 * hanging, limit=100),
    ]


def _store(group: Neighbours, pack: Pack, accesses: list[Access]) -> list[str | Line]:
    elements, indent = _elements(group), group.region.function.indent
    return [
        f"if ({pack.test(elements[0])}) {{",
        Line(indent + pack.store(elements[0]), accesses),
        "} else {  // In this order, nvcc keeps the two sides apart.",
        *(f"{indent}{elements[lane]} = {pack.element(lane)};" for lane in reversed(range(len(elements)))),
        "}",
    ]


def _replacements(group: Neighbours, pack: Pack) -> Iterator[Piece]:
    code = group.region.code
    for lane, references in enumerate(group.by_lane):
        for run in (through_subscript(code, each) for each in references):
            start = code.starts[run.start]
            yield Piece(start, pack.element(lane, not group.is_written), removed=code.end(run.stop - 1) - start)
