"""What the passes over one kernel share."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.analysis.index.assume import assuming, within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.ranges import Range
from vecc.analysis.index.simplify import simplify
from vecc.ir.access import Edit
from vecc.ir.errors import Error, Span
from vecc.ir.expr import ONE, Expr, Op, Phase, Role, substitute, var
from vecc.ir.plan import Check
from vecc.ir.printer import Shown, show
from vecc.ir.stmt import WITHOUT_BLOCKS, Block, For, If, Let, Marked, Stmt, map_blocks
from vecc.ir.types import I64, Type
from vecc.targets import Options, Target


class Context(Struct, dict=True):
    """The state of one kernel's lowering. Passes add to it what the launch must do for them."""

    options: Options
    known: Knowledge
    """What holds in the whole kernel."""
    formulas: dict[Expr, Expr] = field(default_factory=dict)
    """How the launcher works out each variable that is not an argument of the pipeline."""
    checks: list[Check] = field(default_factory=list)
    grid: tuple[Expr, ...] = (ONE, ONE, ONE)
    block: tuple[Expr, ...] = (ONE, ONE, ONE)
    max_threads: int = 1
    shared_bytes: int = 0
    overlaps_loads: bool = False
    reduces_on_y: bool | None = None
    """Whether the threads that share a reduction run along y, and not x. None if no threads share one."""
    fuller_vectors: Edit | None = None
    """A change to the schedule that the report may suggest for an access with too few lanes."""
    may_decline: bool = False
    """A later variant is nearly as quick, so this one may leave it the sizes that do not meet `requires`."""
    may_limit_sizes: bool = False
    """There is a later variant, however slow, so `requires` may rule out sizes that hardly any call has."""
    requires: list[Expr] = field(default_factory=list)
    peeled_to: set[str] = field(default_factory=set)
    """The arrays whose addresses say where vectors start. What is known of those bears on every access."""

    def __post_init__(self) -> None:
        self.known = self.known.copy()
        self.known.kernel_ranges, self.known.plain_polys = {}, {}
        self._serials = count()
        self._handed_over: dict[Expr, Expr] = {}
        self._shown: Shown = {}
        self._derived: dict[tuple[str, Expr], Expr] = {}
        self._scopes: dict[tuple[object, ...], Knowledge] = {}

    @property
    def target(self) -> Target:
        return self.options.target

    def fresh(self, name: str, role: Role = Role.INDEX, type: Type = I64) -> Expr:
        return var(name, role, type, next(self._serials), Phase.LOWERING)

    def reserve_shared(self, size_bytes: int, what: str, span: Span | None, advice: str) -> None:
        others = f", beside {self.shared_bytes:,} for the rest of its kernel" if self.shared_bytes else ""
        self.shared_bytes += size_bytes
        if self.shared_bytes > self.target.shared_bytes:
            limit = f"{self.target.arch} allows {self.target.shared_bytes:,}"
            raise Error(f"{what} needs {size_bytes:,} bytes of shared memory{others}, and {limit}", span, advice)

    def declare(self, variable: Expr, range: Range) -> None:
        """Give a variable a range wherever it is met from now on."""
        self.known = self.known.copy()
        self.known.ranges[variable] = range

    def derive(self, name: str, formula: Expr) -> Expr:
        """A variable that the launcher works out, or the constant that it must be."""
        formula = simplify(formula, self.known)
        if formula.op is Op.CONST:
            return formula
        if (name, formula) not in self._derived:
            self._derived[name, formula] = self.fresh(name, Role.DERIVED)
            self.define(self._derived[name, formula], formula)
        return self._derived[name, formula]

    def hand_over(self, formula: Expr) -> Expr:
        """A kernel argument, which the launcher sets to the formula's value."""
        if formula not in self._handed_over:
            self._handed_over[formula] = self.fresh(show(formula, self._shown), Role.DERIVED, formula.type)
            self.formulas[self._handed_over[formula]] = formula
        return self._handed_over[formula]

    def define(self, variable: Expr, formula: Expr, range: Range | None = None) -> None:
        self.formulas[variable] = formula
        self.declare(variable, range or self.known.range(formula))

    def resolve(self, formula: Expr) -> Expr:
        """`formula` in terms of the pipeline's arguments alone."""
        while (resolved := substitute(formula, self.formulas)) is not formula:
            formula = resolved
        return formula

    def assuming(self, known: Knowledge, *conditions: Expr, holds: bool = True) -> Knowledge:
        """`known` with these conditions added.

        Results are cached, so that a pass finds what earlier ones have proved.
        """
        key = (known, conditions, holds)
        if key not in self._scopes:
            self._scopes[key] = assuming(known, conditions, holds)
        return self._scopes[key]

    def inside(self, stmt: Stmt, known: Knowledge) -> Knowledge:
        """What is known in a statement's first body or, for a `Let`, after it."""
        if type(stmt) is If:
            return self.assuming(known, stmt.condition)
        if type(stmt) is Marked:
            return self.assuming(known, *stmt.facts)
        if type(stmt) is For:
            key = (known, stmt.variable, stmt.start, stmt.stop)
            if key not in self._scopes:
                self._scopes[key] = within(known, stmt.variable, stmt.start, stmt.stop)
            return self._scopes[key]
        if type(stmt) is Let and stmt.variable.type.is_int:
            known.ranges.setdefault(stmt.variable, known.range(stmt.value))
        return known

    def map_straight_code(self, block: Block, change: Callable[[Block, Knowledge], Block]) -> Block:
        """`block` with each block in it changed, given what is known there, outermost first."""

        def visit(block: Block, known: Knowledge) -> Block:
            for stmt in block:
                if type(stmt) is Let:
                    self.inside(stmt, known)
            return tuple(self.map_bodies(stmt, known, visit) for stmt in change(block, known))

        return visit(block, self.known)

    def map_bodies(self, stmt: Stmt, known: Knowledge, change: Callable[[Block, Knowledge], Block]) -> Stmt:
        """`stmt` with each body changed, given what is known there."""
        inner = self.inside(stmt, known)
        if type(stmt) in WITHOUT_BLOCKS:
            return stmt
        if isinstance(stmt, If) and stmt.otherwise:
            otherwise = change(stmt.otherwise, self.assuming(known, stmt.condition, holds=False))
            return replace(stmt, body=change(stmt.body, inner), otherwise=otherwise)
        return map_blocks(stmt, lambda body: body and change(body, inner))
