"""Which of a folder's files only repeat the kernels of other inputs."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from vecc.explain.projects.folders import stem_of
from vecc.explain.projects.inputs import Input
from vecc.explain.report.model import KernelReport, Report

_RANKS = {".vp": 0, ".cu": 0, ".ptx": 1, ".ll": 2, ".bc": 3}
"""Of two files with the same kernels, the one with the lower rank has more to tell."""
_BINARY_RANK = 4


class Contents(NamedTuple):
    """An input's kernels, told apart in two ways. A symbol alone will not do: many programs have a `kernel`."""

    places: frozenset[tuple[str, str]]
    """Each symbol with its source file, which is the same in every input that includes it."""
    shapes: frozenset[Hashable]
    """Each symbol with the widths of its accesses, which are the same in an object and in a library made from it."""

    @classmethod
    def of(cls, report: Report) -> Contents:
        places = frozenset((kernel.name, os.path.realpath(_home(kernel, report))) for kernel in report.kernels)
        shapes = ((kernel.name, *(tuple(each.widths) for each in kernel.accesses)) for kernel in report.kernels)
        return cls(places, frozenset(shapes))


def _home(kernel: KernelReport, report: Report) -> str:
    files = (each.access.span.file for each in kernel.accesses if each.access.span)
    return report.source if report.is_pipeline else min(files, default=report.source)


def repeats(inputs: Sequence[tuple[Input, Contents | None]]) -> set[str]:
    """An input that failed has no contents. One that the user named is never a repeat."""
    whole = [(each, contents) for each, contents in inputs if contents is not None and not each.is_part]
    in_wholes = {place for _, contents in whole for place in contents.places}
    # Many a part does not compile alone.
    parts = (each.file for each, own in inputs if each.is_part and (own is None or own.places <= in_wholes))
    return {*parts, *_compiled_from_namesakes(whole), *_binaries_in_others(whole)}


def _compiled_from_namesakes(inputs: Sequence[tuple[Input, Contents]]) -> Iterator[str]:
    """Such as `build/blur.ptx`, from `blur.vp`."""
    best: dict[tuple[str, str], int] = {}
    ranked = sorted(inputs, key=lambda pair: _rank(pair[0]))
    for each, contents in ranked:
        ranks = [best.setdefault((stem_of(each.file), symbol), _rank(each)) for symbol, _ in contents.places]
        if not each.is_named and any(rank < _rank(each) for rank in ranks):
            yield each.file


def _binaries_in_others(inputs: Sequence[tuple[Input, Contents]]) -> Iterator[str]:
    """The one with the most kernels is kept, so a library stands for its objects."""

    def order(pair: tuple[Input, Contents]) -> tuple[bool, int, bool]:
        return _is_found_binary(pair[0]), -len(pair[1].shapes), pair[0].file.endswith(".o")

    seen: set[Hashable] = set()
    for each, contents in sorted(inputs, key=order):
        if _is_found_binary(each) and contents.shapes <= seen:
            yield each.file
        seen |= contents.shapes


def _is_found_binary(each: Input) -> bool:
    return not each.is_named and _rank(each) == _BINARY_RANK


def _rank(each: Input) -> int:
    return _RANKS.get(os.path.splitext(each.file)[1].lower(), _BINARY_RANK)
