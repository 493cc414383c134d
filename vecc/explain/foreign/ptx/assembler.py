"""What `ptxas` can prove of an address. It merges the neighbouring loads or stores that this shows to be aligned.

It sees masks and wide instructions, and knows where it puts each shared variable. It does not use `.ptr .align`,
cannot know the user's facts, and leaves single bytes as they are.
"""

from __future__ import annotations

from math import gcd

from vecc.analysis.index.congruence import Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.separation import Neighbourhood
from vecc.explain.foreign.ptx.values.signature import Signature

_WIDEST_BYTES = 16


def known_to_ptxas(signature: Signature) -> Knowledge:
    known = signature.known.copy()
    for argument in signature.arguments:
        known.congruences.pop(argument, None)
    shared = {symbol: variable for symbol, variable in signature.symbols.items() if variable.space == "shared"}
    for symbol, variable in shared.items():
        # In whatever order they are laid out, only the others come before it. Dynamic memory comes last.
        others = (each.bytes for each in shared.values() if each is not variable and each.bytes)
        placed = gcd(_WIDEST_BYTES, *others) if variable.count else _WIDEST_BYTES
        known.congruences[symbol] = Congruence(max(placed, variable.alignment))
    return known


def may_merge(lanes: list[Lane], around: Neighbourhood) -> bool:
    """It loses the low bits in a subtraction, and takes any two buffers to overlap."""
    if not all(lane.site.instruction.opcode in ("ld", "st") and lane.width > 1 for lane in lanes):
        return False
    is_subtracted = any(coefficient < 0 for _, coefficient in lanes[0].written.terms)
    return not is_subtracted and not any(around.obstacles(lanes, knows_buffers=False))
