"""A second order of the instructions, for x86 code whose values do not fit its 16 vector registers.

In the IR, each operation on a vector of several registers ends before the next starts. That interleaves their chains,
which hides latency, but it also keeps several times as many values live as going register by register does.
"""

from __future__ import annotations

import re

from vecc.backends.llvm import library

_ON_VECTORS = re.compile(r"^\t.*%[xy]mm.*", re.MULTILINE)
_ON_THE_STACK = re.compile(r"\(%r[sb]p\)")
_MOST_SPILLED_SHARE, _MOST_KEPT_SHARE = 0.25, 0.9


def with_few_spills(module: library.ModuleRef, machine: library.TargetMachine) -> str:
    """The module's assembly."""
    first = str(machine.emit_assembly(module))
    if (spills := _spills(first)) <= _MOST_SPILLED_SHARE * len(_ON_VECTORS.findall(first)):
        return first
    second = library.assembly_with_fewest_live(module, machine)
    return second if _spills(second) < _MOST_KEPT_SHARE * spills else first


def _spills(assembly: str) -> int:
    return sum(bool(_ON_THE_STACK.search(each)) for each in _ON_VECTORS.findall(assembly))
