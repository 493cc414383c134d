"""What still keeps an access narrow on a CPU, once its vectors are packed.

The `accesses` pass gave each access its blockers as for a GPU. Here those about alignment are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.ir.access import Access, Blocker
from vecc.ir.expr import DATA_LEVEL
from vecc.ir.stmt import Block, Load, Store, map_blocks, statements
from vecc.ir.types import U32
from vecc.lower.cpu.packer import LEAST_LANES
from vecc.lower.cpu.reloads import split_offset

_ALIGNMENT = ("base-alignment", "stride-alignment", "offset")
"""A CPU's vectors may start anywhere."""
_FROM_DATA = Blocker("data-dependent", "each lane's few elements lie at an index that comes from data")
_APART = Blocker("not-contiguous", "each lane's few elements lie apart from those of the next")


def with_cpu_blockers(block: Block, vector_bytes: int) -> Block:
    members: dict[Access, list[Load | Store]] = {}
    for stmt in statements(block):
        if isinstance(stmt, Load | Store):
            members.setdefault(stmt.access, []).append(stmt)
    revised = {access: replace(access, blockers=_blockers(stmts, vector_bytes)) for access, stmts in members.items()}

    def change(block: Block) -> Block:
        return tuple(
            replace(stmt, access=revised[stmt.access]) if isinstance(stmt, Load | Store) else map_blocks(stmt, change)
            for stmt in block
        )

    return change(block)


def _blockers(stmts: Sequence[Load | Store], vector_bytes: int) -> tuple[Blocker, ...]:
    """Nothing is left to gain if every instruction fills a register, as it is or once its lanes are words."""
    if gathers := [stmt.gather for stmt in stmts if isinstance(stmt, Load) and stmt.gather]:
        return (_FROM_DATA if gathers[0].indices.level >= DATA_LEVEL else _APART,)
    types = [(stmt.variable if isinstance(stmt, Load) else stmt.value).type for stmt in stmts]
    if all(max(type.bytes, type.lanes * U32.bytes) >= vector_bytes for type in types):
        return ()
    kept = tuple(blocker for blocker in stmts[0].access.blockers if blocker.code not in _ALIGNMENT)
    starts = {split_offset(stmt.offset_bytes)[0] for stmt in stmts}
    lanes = max(type.lanes for type in types)
    if kept or lanes > LEAST_LANES or len(starts) < max(2 * lanes, LEAST_LANES):
        return kept
    return (_FROM_DATA if any(start.level >= DATA_LEVEL for start in starts) else _APART,)
