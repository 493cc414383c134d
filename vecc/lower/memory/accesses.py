"""Replace reads and writes by loads and stores that are as wide as the analysis allows.

Four lanes that read `a[4*x]` to `a[4*x + 3]` become one `Load` of a vector, if its address is known to be aligned, and
each read becomes a lane of it. Writes become `Store`s in the same way. Each instruction carries an `Access`, which
tells the report where it came from and why it is no wider.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import as_inequality, simplify, simplify_node
from vecc.ir.build import add, cast, clamp, conjuncts
from vecc.ir.constants import Constants
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, const, dependents, make, rewrite, walk
from vecc.ir.stmt import (
    Block,
    Exchange,
    For,
    Let,
    Marked,
    Site,
    Stmt,
    Storage,
    Store,
    Together,
    Write,
    all_operands,
    map_operands,
    operands,
    statements,
)
from vecc.lower.context import Context
from vecc.lower.memory.explanations import explained
from vecc.lower.memory.groups import AccessGroup, Coverer, Element
from vecc.lower.memory.loads import Loader, memory_type, transfer_alignment, transfer_offset

_FROM_MEMORY = frozenset((Op.READ, Op.TABLE, Op.LOOKUP))
_MOST_SELECTS = 4
"""A longer table of constants is read from memory."""


Loaded = dict[tuple[Storage, Poly], tuple[tuple[Expr, Expr], ...]]
"""Each predicate that an address was read under, with the value. It holds until the storage is first written."""


def choose_accesses(block: Block, context: Context) -> Block:
    return _AccessChooser(block, context).block(block, context.known, Marked("main", (), ()), {})


def _looked_up(values: dict[Expr, Expr], expr: Expr) -> Expr:
    return values.get(expr, expr)


def _is_lookup(node: Expr) -> bool:
    if node.op is Op.LOOKUP:
        return True
    return node.op is Op.TABLE and len(node.args) > 1 + _MOST_SELECTS and all(a.op is Op.CONST for a in node.args[1:])


def _written_by(stmts: Sequence[Stmt]) -> set[Storage]:
    return {write.site.storage for stmt in stmts if isinstance(stmt, Together) for write in stmt.writes}


def _bound_by(stmts: Sequence[Stmt]) -> list[Expr]:
    results = [write.result for stmt in stmts if isinstance(stmt, Together) for write in stmt.writes if write.result]
    return [*results, *(stmt.variable for stmt in stmts if isinstance(stmt, Let | Exchange))]


class _AccessChooser:
    def __init__(self, kernel: Block, context: Context) -> None:
        self.context = context
        self.written = {each for each in _written_by(statements(kernel)) if each.space != "global"}
        """Global storage is added at its first store, or at the loop around that. So a row that is updated in place is
        still loaded only once."""
        self.tables: dict[Constants | tuple[Expr, ...], Storage] = {}

    def block(self, block: Block, known: Knowledge, mark: Marked, loaded: Loaded) -> Block:
        result: list[Stmt] = []
        straight: list[Stmt] = []
        for stmt in block:
            straight.append(stmt)
            if not isinstance(stmt, Together | Let | Exchange) or stmt is block[-1]:
                result += _StraightCode(self, straight, known, mark, loaded).lower()
                straight = []
        return tuple(result)

    def table(self, node: Expr) -> Site:
        key, span = node.lookup if node.op is Op.LOOKUP else (node.args[1:], node.span)
        if key not in self.tables:
            table = key if isinstance(key, Constants) else Constants.of([e.value for e in key], node.type, (len(key),))
            shape, strides = tuple(map(const, table.shape)), tuple(map(const, table.strides))
            self.tables[key] = Storage(
                "table", node.type, "constant", shape, strides, None, len(table.data), table.data
            )
        return Site(self.tables[key], span)


class _StraightCode:
    """Statements with no branch, loop or barrier between them; the last may be one."""

    def __init__(
        self, owner: _AccessChooser, stmts: Sequence[Stmt], known: Knowledge, mark: Marked, loaded: Loaded
    ) -> None:
        self.owner, self.context, self.stmts, self.known, self.mark = owner, owner.context, stmts, known, mark
        self.loaded, self.updated_in_turn = loaded, set[Storage]()
        """What these statements both read and write, step after step. Its accesses cannot be grouped across steps."""
        self.stored: dict[Storage, dict[Poly, Expr]] = {}
        """What these statements have put at each address, so that a scan's next step need not wait for memory."""
        self.result: list[Stmt] = []
        self.unchanging: dict[Expr, Expr] = {}
        """The values that none of these statements can change."""

    def lower(self) -> list[Stmt]:
        self._load_early()
        for stmt in self.stmts:
            values = self._load(self._operands(stmt), dict(self.unchanging) if len(self.stmts) > 1 else self.unchanging)
            lowered = map_operands(stmt, partial(_looked_up, values))
            if isinstance(lowered, Together):
                self._store(lowered.writes)
            else:
                if isinstance(lowered, For):
                    self.owner.written |= _written_by(statements(lowered.body))
                self.result.append(self.context.map_bodies(lowered, self.known, partial(self._body, lowered)))
        return self.result

    def _body(self, owner: Stmt, body: Block, known: Knowledge) -> Block:
        if isinstance(owner, Marked):
            return self.owner.block(body, known, owner.within(self.mark), self.loaded)
        return self.owner.block(body, known, self.mark, dict(self.loaded))

    @staticmethod
    def _operands(stmt: Stmt) -> list[Expr]:
        return all_operands((stmt,)) if isinstance(stmt, Together) else list(operands(stmt))

    def _load_early(self) -> None:
        """Load first whatever none of these statements can change, so that such reads are grouped across them all."""
        if len(self.stmts) == 1:
            return
        nodes = walk(expr for stmt in self.stmts for expr in self._operands(stmt))
        reads, written = [node for node in nodes if node.op is Op.READ], _written_by(self.stmts)
        changing = [node for node in reads if node.site.storage in written]
        if sum(isinstance(stmt, Together) for stmt in self.stmts) > 1:
            self.updated_in_turn.update(node.site.storage for node in changing)
        late = dependents([*changing, *_bound_by(self.stmts)], nodes)
        self._load([node for node in reads if node not in late], self.unchanging)

    def _load(self, roots: Sequence[Expr], values: dict[Expr, Expr]) -> dict[Expr, Expr]:
        """Emit the loads that `roots` need, and give each root's value.

        Loads are grouped in waves. In `lut[a[x]]`, the reads of `a` are the first wave, and those of `lut` the second.
        """
        waves: list[list[Expr]] = []
        wave: dict[Expr, int] = {}
        for node in walk(roots, values.__contains__):
            ready, is_unchanged = 0, True
            for arg in node.args:
                if values.get(arg) is not arg:
                    ready, is_unchanged = max(ready, wave.get(arg, 0)), False
            if node.op in _FROM_MEMORY and (node.op is Op.READ or _is_lookup(node)):
                waves += [[]] if ready == len(waves) else []
                waves[ready].append(node)
                wave[node] = ready + 1
            elif is_unchanged:
                values[node] = node
            else:
                wave[node] = ready

        def loaded(node: Expr, args: tuple[Expr, ...]) -> Expr:
            new = simplify_node(node, args, self.known)
            if (limits := self.known.kernel_ranges.get(node)) and new.op is node.op and new.level >= DATA_LEVEL:
                self.known.kernel_ranges[new] = limits  # Such as a running sum's, which its operands do not show.
            return new

        def value(expr: Expr) -> Expr:
            return values.get(expr) or rewrite(expr, loaded, values)

        for reads in waves:
            elements = [self._element(node, [value(arg) for arg in node.args]) for node in reads]
            values.update(zip(reads, self._load_elements(elements), strict=True))
        return {root: value(root) for root in roots}

    def _load_elements(self, elements: list[Element]) -> list[Expr]:
        keys = [(element.site.storage, element.address, element.predicate) for element in elements]
        known = {key: value for key in keys if (value := self._known_value(key))}
        missing = [(key, element) for key, element in zip(keys, elements, strict=True) if key not in known]
        loader = Loader(Coverer("load", self.known, self.context, self.updated_in_turn), self.mark, self.context)
        fresh = dict(zip((key for key, _ in missing), loader.load([each for _, each in missing]), strict=True))
        self.result += loader.loads
        # On a CPU each block's vectors are packed from its own loads, so it must not reuse those of another.
        if not self.context.target.has_vector_registers:
            for (storage, address, predicate), value in fresh.items():
                if storage not in self.owner.written:
                    self.loaded[storage, address] = (*self.loaded.get((storage, address), ()), (predicate, value))
        return [fresh.get(key) or known[key] for key in keys]

    def _known_value(self, key: tuple[Storage, Poly, Expr]) -> Expr | None:
        storage, address, predicate = key
        if storage in self.owner.written:
            return self.stored.get(storage, {}).get(address)
        earlier = dict(self.loaded.get((storage, address), ()))
        alike = (value for other, value in earlier.items() if self._only_repeats(predicate, other))
        return earlier.get(predicate) or next(alike, None)

    def _only_repeats(self, predicate: Expr, other: Expr) -> bool:
        """Whether it is the other with more tests that follow from it, as `x < W` does from `x <= y < W`."""
        own, shared = conjuncts(predicate), conjuncts(other)
        if not shared or predicate.level >= DATA_LEVEL or not set(shared) <= set(own):
            return False
        known = self.context.assuming(self.known, other)
        given = [poly for each in shared if (poly := as_inequality(each, self.known))]
        more = (as_inequality(each, self.known) for each in own if each not in shared)
        return all(goal and any(known.proves(goal.minus(each)) for each in given) for goal in more)

    def _element(self, node: Expr, args: list[Expr]) -> Element:
        if node.op is Op.READ:
            return Element.at(node.site, args[1:], args[0], self.known)
        # A table is read even under a false condition, where its index may be anything, so the index is clamped.
        site = self.owner.table(node)
        axes = zip(args, site.storage.shape, strict=False)
        indices = [simplify(clamp(index, 0, extent.integer - 1), self.known) for index, extent in axes]
        return Element.at(site, indices, TRUE, self.known)

    def _remember(self, write: Write, address: Poly) -> None:
        """Note a stored value for later reads. A store from another base may overlap any earlier one, so those are
        lost.
        """
        stored = self.stored.setdefault(write.site.storage, {})
        if any(other.terms != address.terms for other in list(stored)[:1]):
            stored.clear()
        stored.pop(address, None)
        if write.predicate is TRUE and not write.combine and write.site.storage.space == "global":
            stored[address] = write.value

    def _store(self, writes: Sequence[Write]) -> None:
        self.owner.written.update(write.site.storage for write in writes)
        coverer = Coverer("atomic" if writes[0].combine else "store", self.known, self.context, self.updated_in_turn)
        elements = [Element.at(write.site, write.indices, write.predicate, self.known) for write in writes]
        groups: list[AccessGroup] = []
        open_groups: dict[object, AccessGroup] = {}
        written: dict[tuple[int, int], Write] = {}
        for write, element in zip(writes, elements, strict=True):
            key = (element.site.storage, element.address.terms, element.predicate)
            if key not in open_groups or element.address.constant in open_groups[key].elements:
                open_groups[key] = AccessGroup(element.site.storage, Poly(element.address.terms), element.predicate)
                groups.append(open_groups[key])
            open_groups[key].elements[element.address.constant] = element
            written[id(open_groups[key]), element.address.constant] = write
            self._remember(write, element.address)
        for group in groups:
            group.transfers = coverer.transfers(group, group.storage.owns_padding)
        for group, access in explained(elements, groups, coverer, self.mark):
            type, (varying, constant) = memory_type(group.storage.type), transfer_offset(group, 0, coverer)
            for transfer in group.transfers:
                parts = [written.get((id(group), at)) for at in range(transfer.offset_bytes, sum(transfer), type.bytes)]
                values = tuple(cast(part.value, type) if part else const(0, type) for part in parts)
                value = make(Op.VECTOR, type.vector(len(values)), values) if len(values) > 1 else values[0]
                offset, align = (
                    add(varying, constant + transfer.offset_bytes),
                    transfer_alignment(group, transfer, coverer),
                )
                atomic = (parts[0].combine, parts[0].result) if parts[0] else (None, None)
                self.result.append(Store(value, group.storage, offset, align, access, group.predicate, *atomic))
