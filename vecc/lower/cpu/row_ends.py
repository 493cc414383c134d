"""Short, masked vectors for the end of a row whose elements may not be computed twice, as in a sum or an update.

The last of them overlaps what is already done, and each of its lanes there stores the value that it found.
"""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.period import period
from vecc.ir.build import le, select
from vecc.ir.expr import DATA_LEVEL, Expr, const
from vecc.ir.stmt import Allocate, Block, For, Write, all_operands, map_blocks, statements
from vecc.ir.types import U32
from vecc.lower.context import Context
from vecc.lower.edges.spread import Vectors
from vecc.lower.nests.regions import map_writes
from vecc.lower.storage import read

_LEAST_LANES = 8
_SHORT_VECTORS = 4
"""In one whole vector, unless that would leave them less than a register of words."""


class ShortVectors(NamedTuple):
    vectors: Vectors
    repeated: Expr
    """The variable that says how many of a vector's first lanes are already done."""


def short_vectors(vectors: Vectors, known: Knowledge, context: Context) -> ShortVectors | None:
    """None unless each lane has elements of its own, which it can store again."""
    lanes = min(max(vectors.lanes // _SHORT_VECTORS, context.target.vector_bytes // U32.bytes), vectors.lanes)
    if vectors.lanes < _LEAST_LANES or known.range(vectors.extent)[1] < lanes or not _can_mask(vectors, known):
        return None
    if known.congruence(known.poly(vectors.extent)).divisor % vectors.lanes == 0:
        return None
    repeated, outer = context.fresh("repeated"), {write.site.storage for write in outer_writes(vectors.body)}

    def masked(write: Write) -> Write:
        if write.site.storage not in outer:
            return write
        old = read(write.site.storage, write.indices, write.site.span)
        return replace(write, value=select(le(repeated, vectors.lane), write.value, old))

    body = map_writes(with_lanes(vectors.body, vectors.lane, lanes), masked)
    return ShortVectors(replace(vectors, body=body, lanes=lanes), repeated)


def _can_mask(vectors: Vectors, known: Knowledge) -> bool:
    def is_own(index: Expr) -> bool:
        poly = known.poly(index)
        return bool(poly.coefficient(vectors.lane)) and poly.level < DATA_LEVEL

    # A lane that runs again sees the new values, which must not decide how long it runs.
    loops = [stmt for stmt in statements(vectors.body) if isinstance(stmt, For)]
    if any(max(loop.start.level, loop.stop.level) >= DATA_LEVEL for loop in loops):
        return False
    has_own = all(not write.combine and any(map(is_own, write.indices)) for write in outer_writes(vectors.body))
    return has_own and period(all_operands(vectors.body), vectors.shift) == 1


def outer_writes(body: Block) -> list[Write]:
    inside = statements(body)
    own = {stmt.storage for stmt in inside if isinstance(stmt, Allocate)}
    return [stmt for stmt in inside if isinstance(stmt, Write) and stmt.site.storage not in own]


def with_lanes(block: Block, lane: Expr, count: int) -> Block:
    return tuple(
        replace(stmt, stop=const(count))
        if isinstance(stmt, For) and stmt.variable is lane
        else map_blocks(stmt, lambda body: with_lanes(body, lane, count))
        for stmt in block
    )
