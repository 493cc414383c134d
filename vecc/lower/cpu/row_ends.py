"""Short, masked vectors for the end of a row whose elements may not be computed twice, as in a sum or an update.

The last of them overlaps what is already done, and each of its lanes there stores the value that it found.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.period import period
from vecc.ir.build import add, ceildiv, clamp, le, minimum, mul, select, sub
from vecc.ir.expr import DATA_LEVEL, ONE, ZERO, Expr, const
from vecc.ir.stmt import Allocate, Block, For, Let, Marked, Write, all_operands, map_blocks, statements, substitute_in
from vecc.lower.context import Context
from vecc.lower.edges.spread import Vectors
from vecc.lower.nests.regions import map_writes
from vecc.lower.storage import read

_LEAST_LANES = 8
_SHORT_VECTORS = 4
"""In one whole vector."""


def short_lanes(vectors: Vectors, known: Knowledge) -> int:
    """How many lanes they have. It is 0 unless each lane has elements of its own, which it always stores."""
    lanes = max(vectors.lanes // _SHORT_VECTORS, _LEAST_LANES)
    if lanes > vectors.lanes or period(all_operands(vectors.body), vectors.shift) > 1:
        return 0
    if (
        known.congruence(known.poly(vectors.extent)).divisor % vectors.lanes == 0
        or known.range(vectors.extent)[1] < lanes
    ):
        return 0
    inside = list(statements(vectors.body))
    # A lane that runs again sees the new values, which must not decide how long it runs.
    if any(isinstance(stmt, For) and max(stmt.start.level, stmt.stop.level) >= DATA_LEVEL for stmt in inside):
        return 0

    def is_own(index: Expr) -> bool:
        poly = known.poly(index)
        return bool(poly.coefficient(vectors.lane)) and poly.level < DATA_LEVEL

    return lanes if all(not w.combine and any(map(is_own, w.indices)) for w in outer_writes(vectors.body)) else 0


def cover_row_end(vectors: Vectors, lanes: int, done: Expr, known: Knowledge, context: Context) -> For:
    """The elements from `done` on, unless the whole row is shorter than `lanes`."""
    trip, position, repeated = map(context.fresh, ("end", "position", "repeated"))
    extent, outer = vectors.extent, {write.site.storage for write in outer_writes(vectors.body)}

    def masked(write: Write) -> Write:
        if write.site.storage not in outer:
            return write
        old = read(write.site.storage, write.indices, write.site.span)
        return replace(write, value=select(le(repeated, vectors.lane), write.value, old))

    body = map_writes(_with_lanes(vectors.body, vectors.lane, lanes), masked)
    body = substitute_in(body, {vectors.number: ZERO, vectors.shift: position})
    first, last = add(done, mul(lanes, trip)), sub(extent, lanes)
    names = (
        Let(position, clamp(minimum(first, last), 0, known.range(extent)[1] - lanes)),
        Let(repeated, clamp(sub(first, position), 0, lanes - 1)),
    )
    trips = select(le(lanes, extent), ceildiv(sub(extent, done), lanes), 0)
    marked = Marked("edge", (), body, (le(position, last),))
    return For(trip, ZERO, minimum(trips, -(-vectors.lanes // lanes)), ONE, (*names, marked))


def outer_writes(body: Block) -> list[Write]:
    inside = list(statements(body))
    own = {stmt.storage for stmt in inside if isinstance(stmt, Allocate)}
    return [stmt for stmt in inside if isinstance(stmt, Write) and stmt.site.storage not in own]


def _with_lanes(block: Block, lane: Expr, count: int) -> Block:
    return tuple(
        replace(stmt, stop=const(count))
        if isinstance(stmt, For) and stmt.variable is lane
        else map_blocks(stmt, lambda body: _with_lanes(body, lane, count))
        for stmt in block
    )
