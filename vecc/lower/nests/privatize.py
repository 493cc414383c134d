"""Give each block its own copy, in shared memory, of what an atomic update writes.

The block sets the copy to the operation's identity, runs its updates on it, and then merges it into the array with one
atomic for each element. The copy has only the box that the block can reach, such as one tile's histogram.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.assume import within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import LARGEST_SMALL_COUNT, is_formula_loop, is_small_count
from vecc.ir.access import Blocker
from vecc.ir.build import (
    add,
    all_of,
    binary,
    bitcast,
    cast,
    clamp,
    floordiv,
    le,
    lt,
    maximum,
    minimum,
    mod,
    mul,
    ne,
    product,
    sub,
)
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, ONE, TRUE, ZERO, Expr, Op, const
from vecc.ir.plan import LINEAR_THREAD
from vecc.ir.stage import Private, Region, Stage, identity
from vecc.ir.stmt import (
    Barrier,
    Block,
    For,
    If,
    LoopKind,
    Marked,
    Site,
    Stmt,
    Storage,
    Together,
    Write,
    allocated,
    blocks_of,
    map_blocks,
    statements,
)
from vecc.ir.types import I32, type_of
from vecc.lower.context import Context
from vecc.lower.nests.regions import box_of_loops
from vecc.lower.nests.slots import MOST_ELEMENTS, Slots
from vecc.lower.storage import local_storage, read

_LONGEST_AXIS = 1 << 16
"""An index that is bounded only by its type says less than the extent of its axis."""
_MANY = I32.max // LARGEST_SMALL_COUNT
_ONCE = Blocker("slower", "a block clears and merges its private copy once, an element for each thread")


class _Copy(Struct, frozen=True):
    """Of one element of the array's tuple. Its replicas lie side by side, and so in different banks."""

    target: Storage
    storage: Storage
    combine: Op
    replicas: int

    @property
    def nothing(self) -> Expr:
        type = self.storage.type
        return const(-0.0, type) if type.is_float and self.combine is Op.ADD else identity(self.combine, type)

    def place(self, element: Expr, replica: Expr) -> tuple[Expr]:
        return (add(mul(element, self.replicas), mod(replica, self.replicas)) if self.replicas > 1 else element,)


def privatize(
    body: Block,
    targets: Sequence[Storage],
    combines: Sequence[Op],
    private: Private,
    stage: Stage,
    known: Knowledge,
    context: Context,
) -> Block:
    span, writes = stage.span, _writes(body)
    if private.slots and not context.target.has_threads:
        return body  # A core's cache already keeps what it meets often.
    slots = Slots(private.slots, span, context) if private.slots else None
    own = [] if slots else [each for each in writes if each.site.storage is targets[0]]
    box = _reached(body, own, targets[0], known)
    count = simplify(product(size for _, size in box), known)
    most = max(known.range(count)[1], 1) if known.fits(known.poly(count)) else 2**63
    limit = MOST_ELEMENTS if slots else private.elements
    fits, in_words = _when_copies_fit(body, targets, count, limit, stage, known)
    if fits is FALSE:
        return body
    room, replicas = private.slots or min(most, limit or most), private.replicas if context.target.has_threads else 1
    elements = min(room, 2**40) * replicas
    copies = [
        _Copy(target, _reserved(target, target in in_words, elements, stage, context), combine, replicas)
        for target, combine in zip(targets, combines, strict=True)
    ]
    if slots:
        context.reserve_shared(slots.owners.size_bytes, "the table of these slots' elements", span, "use fewer slots")
    return _through_copies(body, copies, box, count, fits, slots, stage, context)


def _when_copies_fit(
    body: Block, targets: Sequence[Storage], count: Expr, limit: int, stage: Stage, known: Knowledge
) -> tuple[Expr, set[Storage]]:
    """The condition for using copies of `count` elements, and the targets whose copies are in words."""
    fits = simplify(le(count, limit), known) if limit else TRUE
    # Shared memory has no 64-bit atomic addition. Counts take words, in launches where those cannot overflow.
    in_words, inside = _counted(_writes(body), stage, known) if limit else set(), box_of_loops(body, known).known
    fits = all_of([fits, *(lt(_most_updates(body, each, inside), _MANY) for each in targets if each in in_words)])
    return fits, in_words


def _writes(body: Block) -> list[Write]:
    return [stmt for stmt in statements(body) if isinstance(stmt, Write)]


def _reserved(target: Storage, in_words: bool, elements: int, stage: Stage, context: Context) -> Storage:
    """Shared memory for a copy of the target."""
    storage = local_storage(target.name, I32 if in_words else target.type, [elements], shared=True)
    advice = "give privatize() a number of elements, or leave it out"
    context.reserve_shared(storage.size_bytes, f"at its largest, a copy of {target.name}", stage.span, advice)
    return storage


def _through_copies(
    body: Block,
    copies: Sequence[_Copy],
    box: Region,
    count: Expr,
    fits: Expr,
    slots: Slots | None,
    stage: Stage,
    context: Context,
) -> Block:
    """Clears the copies, runs the body on them, and merges them into their targets."""
    span, replicas = stage.span, copies[0].replicas

    def for_each(number: Expr, count: Expr, block: Block) -> Stmt:
        return If(fits, (Marked("main", (_ONCE,), (For(number, ZERO, count, ONE, block, LoopKind.ALL_THREADS),)),))

    word, place, places = context.fresh("word"), context.fresh("element"), const(slots.count) if slots else count
    clear = [Write(Site(each.storage, span), (word,), each.nothing) for each in copies]
    clear += [slots.freed(word)] if slots else []
    merges = tuple(_merge(each, place, slots.element_in(place) if slots else place, box, stage) for each in copies)
    body = _redirected(body, {each.target: each for each in copies}, box, fits, slots)
    body = (for_each(word, mul(places, replicas), (Together(tuple(clear)),)), Barrier(), *body, Barrier())
    body += (for_each(place, places, merges), Barrier())
    return allocated([*(each.storage for each in copies), *([slots.owners] if slots else [])], body)


def _counted(writes: Sequence[Write], stage: Stage, known: Knowledge) -> set[Storage]:
    """The arrays to which every write adds a small count, a number of times that the launcher can bound."""
    if not all(map(is_formula_loop, stage.loops)):
        return set()
    others = (each for each in writes if not each.combine or not is_small_count(each.combine, each.value, known))
    return {each.site.storage for each in writes} - {each.site.storage for each in others}


def _most_updates(block: Block, target: Storage, known: Knowledge) -> Expr:
    """A launch formula that bounds how often the block writes the target, or else is `_MANY`."""
    total = ZERO
    for stmt in block:
        in_loop = within(known, stmt.variable, stmt.start, stmt.stop) if isinstance(stmt, For) else known
        inside = [_most_updates(body, target, in_loop) for body in blocks_of(stmt)]
        times = reduce(add, inside, const(isinstance(stmt, Write) and stmt.site.storage is target))
        if isinstance(stmt, For):
            trips = sub(stmt.stop, stmt.start)
            if trips.level > LAUNCH_LEVEL:
                poly = known.poly(simplify(trips, known))
                trips = const(min(known.greatest(poly), _MANY) if known.fits(poly) else _MANY)
            times = mul(times, clamp(trips, 0, _MANY))
        total = minimum(add(total, times), _MANY)
    return total


def _reached(body: Block, writes: Sequence[Write], target: Storage, known: Knowledge) -> Region:
    """Along each axis, what the writes can reach if a constant bounds that, and else the whole."""
    loops, box = box_of_loops(body, known), []
    for axis, extent in enumerate(target.shape):
        reach = loops.footprint(write.indices[axis] for write in writes) if writes else None
        if reach and reach.size and reach.size < min(known.range(extent)[1], _LONGEST_AXIS):
            left = maximum(sub(extent, reach.low), 0) if reach.low.level <= LAUNCH_LEVEL else reach.size
            box.append((reach.low, minimum(reach.size, left)))
        else:
            box.append((ZERO, maximum(extent, 0)))
    return tuple(box)


def _redirected(block: Block, copies: dict[Storage, _Copy], box: Region, fits: Expr, slots: Slots | None) -> Block:
    """Where the copy is too small for this launch's array, the updates go to the array itself."""

    def number_of(write: Write) -> Expr:
        element = ZERO
        for index, (start, size) in zip(write.indices, box, strict=True):
            element = add(mul(element, size), sub(index, start))
        return element

    def to_copy(write: Write, element: Expr) -> Write:
        copy = copies[write.site.storage]
        site, value = Site(copy.storage, write.site.span), cast(write.value, copy.storage.type)
        return replace(write, site=site, indices=copy.place(element, LINEAR_THREAD), value=value)

    def on_copy(stmt: Together) -> Block:
        if slots is None:
            return (replace(stmt, writes=tuple(to_copy(each, number_of(each)) for each in stmt.writes)),)
        names, stmt = slots.with_named_operands(stmt)
        claim, slot, is_own = slots.claim(number_of(stmt.writes[0]))
        return (
            *names,
            *claim,
            If(is_own, (replace(stmt, writes=tuple(to_copy(w, slot) for w in stmt.writes)),), (stmt,)),
        )

    def visit(stmt: Stmt) -> Block:
        if not isinstance(stmt, Together) or stmt.writes[0].site.storage not in copies:
            return (map_blocks(stmt, visit_all),)
        return on_copy(stmt) if fits is TRUE else (If(fits, on_copy(stmt), (stmt,)),)

    def visit_all(body: Block) -> Block:
        return tuple(new for stmt in body for new in visit(stmt))

    return visit_all(block)


def _merge(copy: _Copy, place: Expr, element: Expr, box: Region, stage: Stage) -> Stmt:
    """The copy holds the box's `element` at `place`."""
    point, rest = [], element
    for n, (start, size) in reversed(list(enumerate(box))):
        point.append(add(start, mod(rest, size) if n else rest))
        rest = floordiv(rest, size)
    # Each thread starts at another replica, so that a warp's reads fall in different banks.
    values = [read(copy.storage, copy.place(place, add(place, n)), stage.span) for n in range(copy.replicas)]
    while len(values) > 1:
        values = [*values[2:], binary(copy.combine, *values[:2])]
    # An element that nothing reached is skipped, which also keeps the merge inside the array's true extent.
    # Bits are compared, since terms that add up to +0 must still replace a -0.
    value, word = values[0], type_of("u", copy.storage.type.bits, 1)
    was_reached = (
        ne(bitcast(value, word), bitcast(copy.nothing, word)) if value.type.is_float else ne(value, copy.nothing)
    )
    write = Write(
        Site(copy.target, stage.span), tuple(reversed(point)), cast(value, copy.target.type), combine=copy.combine
    )
    return If(was_reached, (Together((write,)),))
