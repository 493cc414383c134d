"""Which of a folder's files only repeat the kernels of other inputs."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from vecc.explain.projects.folders import stem_of
from vecc.explain.projects.inputs import Input
from vecc.explain.report.model import KernelReport, Report
from vecc.files import read_bytes
from vecc.ir.errors import Error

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
    return {*_parts_in_others(inputs), *_compiled_from_namesakes(whole), *_binaries_in_others(whole)}


def _parts_in_others(inputs: Sequence[tuple[Input, Contents | None]]) -> Iterator[str]:
    """Many a part does not compile alone. That is a failure only if its kernels are nowhere else, as under `#if 0`."""
    wholes = [contents for each, contents in inputs if not each.is_part]
    places = {place for contents in wholes if contents for place in contents.places}
    homes = {file for _, file in places}
    for each, own in inputs:
        if each.is_part and own is not None and own.places <= places:
            yield each.file
        elif each.is_part and own is None:
            if None in wholes or os.path.realpath(each.file) in homes or not _may_have_kernels(each.file):
                yield each.file


def _may_have_kernels(file: str) -> bool:
    try:
        return b"__global__" in read_bytes(file)
    except Error:
        return True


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
