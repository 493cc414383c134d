"""The nest of a row stage: its loops, and before each a name for every value that the loop's iterations share.

A named value is computed once, whatever conditions it stood under. All of a row's named values come before the row's
stores, so they may read what those overwrite.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.laziness import always_evaluated, reads_stay_inside
from vecc.analysis.stages.reads import calls_in
from vecc.ir.build import all_of, mul
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, TRUE, Expr, Op, Phase, Role, rewrite, var, walk
from vecc.ir.pipeline import Binding, Guard
from vecc.ir.stage import RUNNING, Array, Assignment, Level, Ref
from vecc.transform.reindexing import inside_loops
from vecc.transform.rows.tiers import CannotJoin, Tier


class OldValues(Struct, frozen=True):
    """What a stage overwrites."""

    versions: Mapping[Array, int]

    def are_read_by(self, call: Expr) -> bool:
        return self.versions.get(call.ref.func) == call.ref.version

    def reads_in(self, *exprs: Expr) -> list[Expr]:
        return list(filter(self.are_read_by, calls_in(*exprs)))

    def as_running(self, call: Expr) -> Ref:
        return call.ref._replace(version=RUNNING) if self.are_read_by(call) else call.ref

    def stray_reads(self, stores: Sequence[Assignment], exprs: Iterable[Expr]) -> list[Expr]:
        """Those that are of no element which these assignments write."""
        written = {(each.target.func, each.indices) for each in stores}
        return [call for call in self.reads_in(*exprs) if (call.ref.func, call.args) not in written]


def nest_of(
    tiers: Sequence[Tier],
    stores: Sequence[Sequence[Assignment]],
    pure: Container[Expr],
    old: OldValues,
    declared: Knowledge,
) -> tuple[tuple[Level, ...], tuple[Assignment, ...]]:
    """`stores` has the assignments of each tier. The loops over `pure` are left out."""
    nest, outer, known = _Nest(tiers, stores, old), list[Assignment](), declared
    entries = [simplify(all_of(tier.entry), declared) for tier in tiers]
    for n, tier in enumerate(tiers):
        nest.levels += [*(loop for loop in tier.loops if loop.variable not in pure), *map(Guard, tier.guards)]
        if tier is tiers[-1]:
            break
        known = inside_loops(tier.loops, (), known)
        if values := [each.value for each in stores[n]]:
            own_old = [call for call in old.reads_in(*nest.roots) if not old.stray_reads(stores[n], [call])]
            nest.name_shared(n, [*own_old, *values], [*own_old, *values], known, is_before_stores=True)
            outer += [replace(each, value=nest.named(each.value), depth=len(nest.levels)) for each in stores[n]]
        # What only the inner loops need is not covered by the bounds checks if those are empty.
        nest.levels += [Guard(entries[n + 1])] if entries[n + 1] is not TRUE else []
        known = assuming(known, [entries[n + 1]])
        reached = next((m for m in range(n + 2, len(tiers)) if entries[m] is not TRUE), len(tiers))
        inner, certain = ([a.value for own in stores[n + 1 : stop] for a in own] for stop in (None, reached))
        nest.name_shared(n, inner, certain, known)
    innermost = [replace(each, value=nest.named(each.value)) for each in stores[-1]]
    if stray := old.stray_reads(innermost, (each.value for each in innermost)):
        raise CannotJoin(f"it reads old values of {stray[0].ref.func.name} that another iteration overwrites")
    return tuple(nest.levels), (*innermost, *outer)


class _Nest:
    def __init__(self, tiers: Sequence[Tier], stores: Sequence[Sequence[Assignment]], old: OldValues) -> None:
        self.tiers, self.stores, self.old = tiers, stores, old
        self.roots = [each.value for own in stores for each in own]
        self.levels: list[Level] = []
        self._names: dict[Expr, Expr] = {}
        self._tier_of = _first_tiers(self.roots, tiers)

    def named(self, expr: Expr) -> Expr:
        return rewrite(expr, Expr.with_args, dict(self._names))

    def name_shared(
        self,
        tier: int,
        roots: Sequence[Expr],
        certain: Sequence[Expr],
        known: Knowledge,
        is_before_stores: bool = False,
    ) -> None:
        """Name the reads, the reductions and the largest parts of `roots` that the tier has all the variables of.

        `certain` are sure to be evaluated here or further in. Before the tier's own stores, that goes for all of
        `roots`, and they may read the elements that those stores overwrite.
        """
        sure = always_evaluated(certain)

        def can_name(node: Expr) -> bool:
            return self._tier_of[node] <= tier and (node in sure or reads_stay_inside(node, known))

        nodes = walk(roots, lambda node: node.level < DATA_LEVEL or node in self._names)
        # Plain reads come first, so that they are in flight while the reductions run.
        found = {node for node in nodes if node.op in (Op.REF, Op.REDUCTION) and can_name(node)}

        def is_largest(node: Expr) -> bool:
            if node.level < DATA_LEVEL or node in self._names or node.op is Op.REDUCTION:
                return True
            found.update([node] if (is_shared := can_name(node)) else [])
            return is_shared

        walk(roots, is_largest)
        # Reductions that need none of one another come side by side, so that they can share their loops.
        waits: dict[Expr, int] = {}
        for node in nodes:
            waits[node] = max((waits.get(arg, 0) for arg in node.args), default=0) + (node.op is Op.REDUCTION)
        for node in sorted(filter(found.__contains__, nodes), key=lambda n: (waits[n], n.op is not Op.REDUCTION)):
            self._name(node, tier, is_before_stores, known)

    def _name(self, node: Expr, tier: int, is_before_stores: bool, known: Knowledge) -> None:
        value = self.named(node)
        for call in self.old.reads_in(value):
            is_own = is_before_stores and not self.old.stray_reads(self.stores[tier], [call])
            if not is_own and not self._is_in_row(call, self.tiers[tier], inside_loops((), [value], known)):
                raise CannotJoin(f"it reads old values of {call.ref.func.name} that another row overwrites")
        name = node.reduction.name.func if node.op is Op.REDUCTION else node.ref.func.name if node.op is Op.REF else "t"
        self._names[node] = var(name, Role.DATA, node.type, len(self._names), Phase.SCHEDULING)
        self.levels.append(Binding(self._names[node], value))

    def _is_in_row(self, call: Expr, tier: Tier, known: Knowledge) -> bool:
        """Whether only the innermost loops inside this tier's iteration write the element."""
        for axis, size in tier.grain.items() if any(a.target.func is call.ref.func for a in self.stores[-1]) else ():
            offset = known.poly(call.args[axis]).minus(known.poly(mul(size, tier.index[axis])))
            if not (known.proves(offset) and known.proves(known.poly(size).minus(offset).shifted(-1))):
                return False
        return any(each.target.func is call.ref.func for each in self.stores[-1])


def _first_tiers(roots: Sequence[Expr], tiers: Sequence[Tier]) -> dict[Expr, float]:
    """For each node, the outermost tier that has all its variables. There is none for a term of a reduction."""
    of_variable = {loop.variable: n for n, tier in enumerate(tiers) for loop in tier.loops}
    free: dict[Expr, frozenset[Expr]] = {}
    for node in walk(roots):
        own = [node] if node.op is Op.VAR and node.level > LAUNCH_LEVEL else []
        free[node] = frozenset(own).union(*(free[arg] for arg in node.args))
        if node.op is Op.REDUCTION:
            free[node] -= set(node.reduction.variables)
    return {node: max((of_variable.get(each, inf) for each in own), default=0) for node, own in free.items()}
