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
    as_else,
    below,
    copied_lines,
    if_lines,
    indented,
    with_ands,
    with_commas,
    wrapped,
)
from vecc.explain.foreign.cuda.patches.clusters import Cluster, Stretch
from vecc.explain.foreign.cuda.patches.neighbours import Neighbours
from vecc.explain.foreign.cuda.patches.packs import Pack, Packs, apart_test
from vecc.explain.foreign.cuda.source.references import array_of, through_subscript
from vecc.explain.foreign.cuda.source.tokens import Code
from vecc.explain.report.phrases import listing

_Packs = dict[Neighbours, Pack]


def packed(file: str, cluster: Cluster, packs: Packs) -> Change:
    region, groups = cluster.region, cluster.groups
    code, lanes = region.code, len(next(iter(groups)).by_lane)
    margin = code.margin(region.body.start) + region.function.indent * (not code.starts_its_line(region.body.start))
    named = {each: packs.add(each.by_lane[0][0], _elements(each)[0]) for each in groups}
    comment = f"{MARK} {lanes} elements at a time, where the addresses allow it."
    write = _as_a_copy if cluster.to_test else _in_place
    arrays = listing(array_of(code, each.references[0]) for each in groups)
    return Change(
        file,
        code,
        region.lines,
        tuple(write(cluster, named, comment, packs.definitions, margin)),
        f"where a run-time test of the addresses allows it, take {lanes} elements of {arrays} at a time",
        frozenset().union(*groups.values()),
    )


def _in_place(cluster: Cluster, packs: _Packs, comment: str, types: list[str], margin: str) -> Iterator[Piece]:
    code = cluster.region.code
    before, after = defaultdict[int, list[str | Line]](list), defaultdict[int, list[str | Line]](list)
    before[cluster.region.body.start] = [comment, *types]
    for group, pack in packs.items():
        before[group.region.body.start] += _load(cluster, group, pack) if group.is_read else [pack.declaration()]
        if group.is_written:
            after[group.region.body.stop - 1] += _store(cluster, group, pack)
    for place, by_token in ((below, after), (above, before)):
        yield from (
            piece for at, lines in by_token.items() for piece in place(code, at, margin, indented(lines, margin))
        )
    for run, text in _replacements(packs).items():
        yield Piece(code.starts[run.start], text, removed=code.end(run[-1]) - code.starts[run.start])


def _as_a_copy(cluster: Cluster, packs: _Packs, comment: str, types: list[str], margin: str) -> list[Piece]:
    region, code, indent = cluster.region, cluster.region.code, cluster.region.function.indent
    tests = [test for group, pack in packs.items() for test in _tests(cluster, group, pack)]
    tests += [apart_test(_extent(code, a), _extent(code, b)) for a, b in cluster.to_test]
    copy: list[str | Line] = [*types]
    for group, pack in packs.items():
        load = f"{_declared(group, pack)} = {pack.loaded(_elements(group)[0])};"
        copy.append(Line(load, cluster.groups[group]) if group.is_read else pack.declaration())
    copy += copied_lines(code, region.body, _replacements(packs))
    copy += [Line(pack.store(_elements(x)[0]), cluster.groups[x]) for x, pack in packs.items() if x.is_written]
    lines = [margin + comment, *if_lines(list(dict.fromkeys(tests)), margin)]
    return as_else(code, region.body, [*lines, *indented(copy, margin + indent)], margin, indent)


def _elements(group: Neighbours) -> list[str]:
    code = group.region.code
    return [code.on_one_line(through_subscript(code, lane[0])) for lane in group.by_lane]


def _extent(code: Code, stretch: Stretch) -> tuple[str, str]:
    elements = _elements(stretch) if isinstance(stretch, Neighbours) else [code.on_one_line(stretch.run)]
    return f"&{elements[0]}", f"(&{elements[-1]} + 1)"


def _tests(cluster: Cluster, group: Neighbours, pack: Pack) -> list[str]:
    first, *others = _elements(group)
    distances = [f"&{each} == &{first} + {lane}" for lane, each in enumerate(others, 1)]
    return [pack.test(first), *distances * cluster.needs_distances(group)]


def _declared(group: Neighbours, pack: Pack) -> str:
    return f"{'const ' * (not group.is_written)}{pack.type} {pack.name}"


def _load(cluster: Cluster, group: Neighbours, pack: Pack) -> list[str | Line]:
    elements, hanging = _elements(group), 2 * group.region.function.indent
    each_alone = [f"*(const unsigned *)&{each}" for each in elements] if pack.held_type else elements
    opening, closing = ("{", "};") if pack.held_type else ("{{", "}};")
    test = wrapped(f"{_declared(group, pack)} = ", with_ands(_tests(cluster, group, pack)), "", 2 * hanging, limit=100)
    return [
        *(Line(each, cluster.groups[group]) for each in (*test, f"{hanging}? {pack.loaded(elements[0])}")),
        *wrapped(f"{hanging}: {pack.type}{opening}", with_commas(each_alone), closing, 2 * hanging, limit=100),
    ]


def _store(cluster: Cluster, group: Neighbours, pack: Pack) -> list[str | Line]:
    """Elements that may be one and the same must be stored in their order."""
    elements, indent = _elements(group), group.region.function.indent
    alone = [f"{indent}{each} = {pack.element(lane)};" for lane, each in enumerate(elements)]
    return [
        *if_lines(_tests(cluster, group, pack), ""),
        Line(indent + pack.store(elements[0]), cluster.groups[group]),
        "} else {" + "  // In this order, nvcc keeps the two sides apart." * (not group.is_guessed),
        *(alone if group.is_guessed else alone[::-1]),
        "}",
    ]


def _replacements(packs: _Packs) -> dict[range, str]:
    return {
        through_subscript(group.region.code, each): pack.element(lane, not group.is_written)
        for group, pack in packs.items()
        for lane, references in enumerate(group.by_lane)
        for each in references
    }
