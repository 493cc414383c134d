"""Join outputs of different shapes that read the same data, such as the planes of a video frame.

    luma[y, x] = f(a[y, x])                           for y, x in the points of chroma:
    chroma[y, x] = g(a[y, 2 * x], a[y, 2 * x + 1])        luma[y, 2 * x] = f(a[y, 2 * x])
                                                          luma[y, 2 * x + 1] = f(a[y, 2 * x + 1])
                                                          chroma[y, x] = g(a[y, 2 * x], a[y, 2 * x + 1])

The leader is the one with the fewest points. A *cell* is what each has for one value of the leader's loops: a few
neighbours along each axis that has a size, and all of each short constant axis. It is written out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import add, eq, mul
from vecc.ir.expr import TRUE, ZERO, Expr, const
from vecc.ir.stage import Assignment, Stage
from vecc.transform.reindexing import inside_loops, reindexed
from vecc.transform.rows.tiers import CannotJoin, point_of, region_of

_MOST_NEIGHBOURS, _MOST_STORES = 4, 24


def has_cells(stage: Stage) -> bool:
    """Whether it only defines outputs, each from 0 on, and has an axis with a size."""
    is_output = all(each.target.func.buffer for each in stage.assignments)
    if not is_output or not stage.is_plain or stage.by_rows:
        return False
    region = region_of(stage)
    return all(start is ZERO and size is not ZERO for start, size in region) and any(size.level for _, size in region)


def loops_of_cells(leader: Stage) -> tuple[tuple[Expr, int], ...]:
    return tuple((variable, axis) for variable, axis in leader.pure if region_of(leader)[axis][1].level)


def join_cells(members: Sequence[Stage], leader: Stage, declared: Knowledge) -> Stage:
    """Raises `CannotJoin`."""
    written = [each.target.func for member in members for each in member.assignments]
    if not all(map(has_cells, members)) or any(member.reads(*written) for member in members):
        raise CannotJoin("they must be outputs that have no generators, and that do not read one another")
    pure, stores = loops_of_cells(leader), list[Assignment]()
    joined = Stage(leader.name, pure, (), leader.assignments)
    known = inside_loops(joined.all_loops(), [], declared)
    for member in sorted(members, key=lambda each: each is leader):
        for point in product(*_indices(member, leader, declared)):
            at = dict(zip(point_of(member), point, strict=True))
            for each in member.assignments:
                *indices, value = reindexed([*each.indices, each.value], at, known)
                stores.append(Assignment(each.target, tuple(indices), value))
            if len(stores) > _MOST_STORES:
                raise CannotJoin(f"each point of {leader.array.name} would have more than {_MOST_STORES} stores")
    return Stage(leader.name, pure, (), tuple(stores), by_rows=True)


def _indices(member: Stage, leader: Stage, declared: Knowledge) -> Iterator[list[Expr]]:
    """Those that a cell has, on each of the member's axes."""
    loops = [(variable, region_of(leader)[axis][1]) for variable, axis in loops_of_cells(leader)]
    if len(loops) != len(loops_of_cells(member)):
        raise CannotJoin(f"{member.array.name} and {leader.array.name} differ in how many sizes they have")
    for _, size in region_of(member):
        if not size.level:
            yield [const(n) for n in range(min(size.integer, _MOST_STORES + 1))]
            continue
        variable, extent = loops.pop(0)
        counts = range(1, _MOST_NEIGHBOURS + 1)
        if not (count := next((n for n in counts if simplify(eq(size, mul(n, extent)), declared) is TRUE), 0)):
            raise CannotJoin(f"{member.array.name} has no few values for each point of {leader.array.name}")
        yield [add(mul(count, variable), n) for n in range(count)]
