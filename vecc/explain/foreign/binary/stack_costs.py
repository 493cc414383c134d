"""What a kernel's spills and local arrays are estimated to cost, from its SASS alone."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from vecc.explain.foreign.binary.frames import spills_in
from vecc.explain.foreign.binary.sass import USES, SourceFiles
from vecc.explain.report.model import StackUse
from vecc.ptx.sass import SassInstruction

_INSTRUCTION_BYTES = 16
_TURNS, _DEEPEST = 8, 3
"""A guess at how often a loop goes round, and the most nested loops that count."""
_OTHER_CYCLES = 0.25
_CYCLES = {"local": (2, 1.25), "shared": (0, 0.25), "global": (2, 2.75), "generic": (2, 2.75)}
"""An SM's, for a warp's instruction and for each byte of its width. Round figures, of which only ratios are told."""
_OF_A_SINE = re.compile(r"\b(?:105615|2\.147483648\d*e\+09)\b")
"""The angles past which the library's `sin` and `cos` take a rare path, which has an array of its own."""
_SINES_BYTES = 48


def stack_uses(code: Sequence[SassInstruction], stack_bytes: int, files: SourceFiles) -> tuple[StackUse, ...]:
    """Memory that is never loaded, such as the arguments of `printf`, is not counted."""
    local = [each for each in code if each.opcode in ("LDL", "STL") and not each.never_runs]
    if not local:
        return ()
    cycles = {id(each): runs * _cycles(each) for each, runs in zip(code, _runs(code), strict=True)}
    spills = spills_in(code)
    spilled = set(map(id, spills))
    arrays = [each for each in local if id(each) not in spilled]
    is_of_a_sine = (spills or stack_bytes <= _SINES_BYTES) and any(_OF_A_SINE.search(each.operands) for each in code)
    uses = []
    for group in (spills, [] if is_of_a_sine else arrays):
        by_place = Counter[tuple[tuple[str, int], ...]]()
        for each in (x for x in group if x.opcode == "LDL"):
            by_place[each.places] += round(cycles[id(each)])
        if by_place:
            cost = sum(cycles[id(each)] for each in group) / sum(cycles.values())
            uses.append(StackUse(group is spills, cost, files.span(by_place.most_common(1)[0][0])))
    return tuple(uses)


def _cycles(instruction: SassInstruction) -> float:
    if instruction.opcode not in USES or instruction.never_runs:
        return _OTHER_CYCLES
    request, each_byte = _CYCLES[USES[instruction.opcode][0][1]]
    return request + each_byte * instruction.width_bytes


def _runs(code: Sequence[SassInstruction]) -> list[int]:
    """A branch back closes a loop. nvdisasm names its target by a label, and cuobjdump by its address."""
    labelled = {label: index for index, each in enumerate(code) for label in each.labels}
    ends = {}
    for index, each in enumerate(code):
        if each.opcode == "BRA":
            address = re.search(r"0x([0-9a-f]+)", each.operands)
            start = labelled.get(each.target, int(address[1], 16) // _INSTRUCTION_BYTES if address else index)
            if start < index:
                ends[start] = index
    steps = [0] * (len(code) + 1)
    for start, end in ends.items():
        steps[start] += 1
        steps[end + 1] -= 1
    return [_TURNS ** min(depth, _DEEPEST) for depth in accumulate(steps[:-1])]
