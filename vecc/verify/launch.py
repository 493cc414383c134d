"""What is true of a launch plan, and of each finished kernel with its launch."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from vecc.ir.arithmetic import can_compute
from vecc.ir.expr import LAUNCH_ROLES, Expr, Op, variables, walk
from vecc.ir.names import identifier
from vecc.ir.plan import FIRST_BLOCK, Kernel, Launch, Plan
from vecc.ir.stmt import Load, Store, all_operands, shared_allocations, statements
from vecc.ir.types import BOOL
from vecc.targets import Target
from vecc.verify.expressions import Expressions, empty_scope
from vecc.verify.forms import Form, require
from vecc.verify.pipeline import layout_of, parameters_of


class Launches:
    """Checks a plan, and then its kernels."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.target, self.expressions = target, Expressions()
        self.inputs = {buffer.address for buffer in plan.buffers if buffer.direction == "In"}
        given = [*parameters_of(plan), *layout_of(plan)]
        self.scope = empty_scope(Form.FINISHED) | self.expressions.bits(given)
        """What the launcher has a value for."""
        for check in plan.checks:
            require(check.condition.type is BOOL, "a condition is a bool", check.message)
            self._formulas((check.condition, *check.shown), check.message)
        for scratch in plan.scratch:
            self._formulas((scratch.size_bytes,), scratch.name)
        for step in plan.steps:
            require(step.variants, "a step has a variant", step.name)
            for merge in step.merges:
                self._formulas((merge.when, *(each for pair in merge.values for each in pair)), step.name)
        for scratch in plan.scratch:
            self.scope = self.expressions.bind(scratch.address, self.scope)
        self.scope |= self.expressions.bits(FIRST_BLOCK)

    def _formulas(self, formulas: Sequence[Expr], place: str) -> None:
        self.expressions.require_in_scope(formulas, self.scope, place)
        is_computable = all(can_compute(node.op, node.type) for node in walk(formulas) if node.args)
        require(is_computable, "a formula has only operations that the launcher can do", place)

    def check_kernel(self, kernel: Kernel) -> None:
        """The body is already known to be in the form `FINISHED`."""
        launch, stmts = kernel.launch, statements(kernel.body)
        self._check_launch(launch, kernel.max_threads)
        passed = {argument.variable for argument in launch.arguments}
        pointers = {stmt.storage.address for stmt in stmts if isinstance(stmt, Load | Store)} - {None}
        scalars = {each for each in variables(*all_operands(kernel.body)) if each.symbol.role in LAUNCH_ROLES}
        free = pointers | scalars
        require(passed == free, "a kernel's free variables are its arguments", passed ^ free)
        written = {stmt.storage.address for stmt in stmts if isinstance(stmt, Store)}
        require(self.inputs.isdisjoint(written), "an input is never written", self.inputs & written)
        fits = sum(shared_allocations(kernel.body).values()) == launch.shared_bytes <= self.target.shared_bytes
        require(fits, "a launch states its kernel's shared memory, which the target has", launch.shared_bytes)

    def _check_launch(self, launch: Launch, max_threads: int) -> None:
        require(identifier(launch.kernel) == launch.kernel, "a kernel's name is an identifier", launch.kernel)
        is_distinct = len({argument.variable for argument in launch.arguments}) == len(launch.arguments)
        require(is_distinct, "no argument is passed twice", launch.arguments)
        for argument in launch.arguments:
            require(argument.variable.type is argument.formula.type, "a value has the type of its place", argument)
            self._formulas((argument.formula,), argument.variable.symbol.name)
        for condition in launch.when:
            require(condition.formula.type is BOOL, "a condition is a bool", condition.text)
            self._formulas((condition.formula,), condition.text)
        self._formulas((*launch.grid, *launch.block), "the grid and the block")
        least_threads = prod(extent.integer for extent in launch.block if extent.op is Op.CONST)
        fits = 1 <= least_threads <= max_threads <= self.target.max_threads
        require(fits, "a block has no more threads than its kernel and the target allow", (least_threads, max_threads))
