"""Take the taps of a stencil as one access, although each happens only in an image that is wide or tall enough.

Under `constant_edges`, `f[x - 1]` reads `0..W - 2` if `W >= 2`, and `f[x + 1]` reads `1..W - 1`. The exact hull of such
cases is a formula that doubles with each stencil of a chain. Together they read `0..W - 1` at most, which is too much
only in an image that is smaller than the stencil.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from vecc.analysis.bounds.accesses import BoundedAccess
from vecc.analysis.bounds.conditions import NEVER, When
from vecc.analysis.bounds.intervals import hull
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.ir.expr import Op, Role
from vecc.ir.pipeline import Func


def merge_taps(accesses: Sequence[BoundedAccess], when: When, known: Knowledge) -> list[BoundedAccess]:
    """`when` is that of the stage which makes the accesses. Those of buffers are kept as they are."""
    groups: dict[object, list[BoundedAccess]] = {}
    for n, each in enumerate(accesses):
        is_tap = isinstance(each.target, Func) and not each.target.buffer and each.verb == "read"
        is_tap = is_tap and each.when is not NEVER and all(p in when or _is_least_size(p) for p in each.when)
        ends = [end.terms for index in each.box for end in (index.low, index.high)]
        groups.setdefault((each.target, *ends) if is_tap else n, []).append(each)
    merged: list[BoundedAccess] = []
    for taps in groups.values():
        if len({each.when for each in taps}) == 1:
            merged += taps
        else:
            axes = zip(*(each.box for each in taps), strict=True)
            box = tuple(reduce(lambda a, b: hull(known, a, b), axis) for axis in axes)
            merged.append(taps[0]._replace(box=box, when=when))
    return merged


def _is_least_size(condition: Poly) -> bool:
    """As `W - 2 >= 0` is."""
    atoms = condition.atoms()
    return len(atoms) == 1 and atoms[0].op is Op.VAR and atoms[0].symbol.role is Role.SIZE and condition.terms[0][1] > 0
