"""Which kernel of a baseline a kernel of today's report is, when its symbol may have changed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from vecc.explain.check.baseline import AccessRecord, KernelRecord, record_kernel
from vecc.explain.report.model import KernelReport
from vecc.ptx.symbols import demangle

Pair = tuple[KernelRecord, KernelReport]
_Step = str | None

_BEST_FIRST = {"aligned": 0, "unaligned": 1}
_ANONYMOUS = "(anonymous namespace)::"
_BRACKETS = re.compile(r"[<>()]")
_OWNER = re.compile(r"\w+(?=_param_\d)")
"""PTX names a parameter after its kernel."""
_WORD = re.compile(r"\w+|[*&]")


class Name(NamedTuple):
    """The parts of `void demo::scale<float, 4>(float*, int)`. A C name has only its `base`."""

    scope: str
    base: str
    template: str
    parameters: str

    @classmethod
    def of(cls, symbol: str) -> Name:
        title = (demangle(symbol) or symbol).replace(_ANONYMOUS, "")
        head, parameters = _split_last_brackets(title, ")")
        head, template = _split_last_brackets(head, ">")
        scope, _, base = head.removeprefix("void ").rpartition("::")
        return cls(scope, base, template, parameters)


def _split_last_brackets(text: str, closing: str) -> tuple[str, str]:
    depth = 0
    for bracket in reversed(list(_BRACKETS.finditer(text))) if text.endswith(closing) else ():
        depth += 1 if bracket[0] in ")>" else -1
        if depth == 0:
            return text[: bracket.start()], text[bracket.start() :]
    return text, ""


_STAGES: tuple[Callable[[Name], Hashable], ...] = (
    lambda name: name,
    lambda name: (name.scope, name.base, name.template),
    lambda name: (name.base, name.template, name.parameters),
    lambda name: (name.scope, name.base),
    lambda name: name.base,
)
"""What two names must share, from the most to the least. Each stage pairs what the earlier ones left."""


def paired_kernels(before: Sequence[KernelRecord], after: Sequence[KernelReport]) -> list[Pair]:
    by_symbol = {new.name: new for new in after}
    pairs = [(old, by_symbol[old.name]) for old in before if old.name in by_symbol]
    pairs += _paired_variants([old for old in before if old.step is not None], after)
    taken = {old.name for old, _ in pairs} | {new.name for _, new in pairs}
    olds = [old for old in before if old.name not in taken and old.step is None]
    return pairs + _paired_by_name(olds, [new for new in after if new.name not in taken and new.step is None])


def _paired_by_name(before: Sequence[KernelRecord], after: Sequence[KernelReport]) -> list[Pair]:
    """Of other compilers' kernels whose symbols are gone."""
    olds, news = [(Name.of(old.name), old) for old in before], [(Name.of(new.name), new) for new in after]
    pairs: list[Pair] = []
    for key in _STAGES:
        found = _most_alike(olds, news, key)
        taken = {kernel.name for pair in found for kernel in pair}
        olds, news = [x for x in olds if x[1].name not in taken], [x for x in news if x[1].name not in taken]
        pairs += found
    return pairs + _renamed(olds, news)


def _renamed(olds: Sequence[tuple[Name, KernelRecord]], news: Sequence[tuple[Name, KernelReport]]) -> list[Pair]:
    """A kernel that is gone and one that is new are taken for one if they load and store the same parameters."""

    def uses(name: Name, accesses: Sequence[AccessRecord]) -> Hashable:
        return name.parameters, frozenset((each.kind, _OWNER.sub("", each.buffer)) for each in accesses)

    waiting = defaultdict(list)
    for name, new in news:
        waiting[uses(name, record_kernel(new).accesses)].append(new)
    return [(old, heirs.pop(0)) for name, old in olds if old.accesses and (heirs := waiting[uses(name, old.accesses)])]


def _paired_variants(before: Sequence[KernelRecord], after: Sequence[KernelReport]) -> list[Pair]:
    """Of a pipeline's kernels whose symbols are gone. If a step's best variant is, launches go to the best left."""
    symbols = {new.name for new in after}
    by_variant = {(new.step, new.variant): new for new in after}
    best_now = {new.step: new for new in reversed(after)}
    best_then = {old.step: old for old in sorted(before, key=lambda old: -_BEST_FIRST.get(old.variant, 2))}
    renamed = _renamed_steps(best_then, best_now)
    pairs = []
    for old in (each for each in before if each.name not in symbols):
        step = renamed.get(old.step, old.step)
        heir = best_now.get(step) if best_then[old.step] is old else None
        if new := by_variant.get((step, old.variant), heir):
            pairs.append((old, new))
    return pairs


def _renamed_steps(before: Mapping[_Step, KernelRecord], after: Mapping[_Step, KernelReport]) -> dict[_Step, _Step]:
    """A step is named after what it stores. One that is gone and one that is new are one if they load the same."""

    def role(kernel: KernelRecord) -> Hashable:
        """With its plan, since the steps of all plans load the same."""
        loads = frozenset(each.buffer for each in kernel.accesses if each.kind == "load" and each.space != "shared")
        return (loads, str(kernel.step).partition("_for_")[2]) if loads else kernel.step

    waiting = defaultdict(list)
    for step in sorted(after.keys() - before.keys(), key=str):
        waiting[role(record_kernel(after[step]))].append(step)
    gone = sorted(before.keys() - after.keys(), key=str)
    return {step: heirs.pop(0) for step in gone if (heirs := waiting[role(before[step])])}


def _most_alike(
    olds: Sequence[tuple[Name, KernelRecord]],
    news: Sequence[tuple[Name, KernelReport]],
    key: Callable[[Name], Hashable],
) -> list[Pair]:
    """Among overloads or instances with one key, those whose types have the most in common are paired first."""
    rivals = defaultdict(list)
    for name, new in news:
        rivals[key(name)].append((_traits(name), new))
    scored = []
    for name, old in olds:
        traits = _traits(name)
        scored += [(len(traits ^ theirs), old, new) for theirs, new in rivals[key(name)]]
    pairs, taken = [], set[str]()
    for _, old, new in sorted(scored, key=lambda each: each[0]):
        if taken.isdisjoint((old.name, new.name)):
            taken.update((old.name, new.name))
            pairs.append((old, new))
    return pairs


def _traits(name: Name) -> frozenset[Hashable]:
    """A template's arguments count by position. Parameters count in any order, and again by position."""
    parameters = name.parameters.strip("()").split(", ")
    words = _WORD.findall(name.parameters)
    return frozenset(
        (
            name.scope,
            *(("template", *each) for each in enumerate(_WORD.findall(name.template))),
            *(("parameter", *each) for each in enumerate(parameters)),
            *(("type", each, parameters[:n].count(each)) for n, each in enumerate(parameters)),
            *(("word", each, words[:n].count(each)) for n, each in enumerate(words)),
        )
    )
