"""`NAME.launch.json`: all that a host program needs to check its arguments and launch the kernels."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from vecc.backends.host.formulas import HostFormulas, Substitution
from vecc.ir.arguments import exclusive_pairs, extents
from vecc.ir.build import select
from vecc.ir.expr import TRUE, Expr, Op, Role, walk
from vecc.ir.plan import FIRST_BLOCK, GRID_LIMITS, Check, Launch, Plan, Step
from vecc.ir.printer import Shown, show
from vecc.ir.stmt import SCRATCH_ALIGN_BYTES
from vecc.targets import Target

SCHEMA = 1
Json = dict[str, Any]


def launch_json(plan: Plan, launches: Mapping[str, Sequence[Launch]], target: Target) -> str:
    """`launches` has each step's variants in order, by the step's name."""
    host, table = HostFormulas(plan), _Table(plan)
    substitutions = {step.name: host.substitution_for(step) for step in plan.steps}
    document = {
        "schema": SCHEMA,
        "name": plan.name,
        "target": target.name,
        "arch": target.arch,
        "buffers": [
            {
                "name": buffer.name,
                "direction": buffer.direction,
                "type": str(buffer.type),
                "element_bytes": buffer.type.bytes,
                "shape": [table.refer(dimension, host.substitute) for dimension in buffer.shape],
                **({"leading_axes": buffer.leading} if buffer.leading else {}),
            }
            for buffer in plan.buffers
        ],
        "parameters": [
            {"name": each.name, "type": str(each.variable.type), "default": _number(each.default)}
            for each in host.passed
        ],
        "sizes": [
            {"name": show(size), "from": source, "formula": table.number(host.substitute(size))}
            for size, _, source in host.solutions
        ],
        "checks": [_check(check, table, host.substitute) for check in host.checks],
        "must_not_overlap": [[plan.buffers[n].name for n in pair] for pair in exclusive_pairs(plan.buffers)],
        "scratch": [
            {
                "name": each.name,
                "bytes": table.refer(each.size_bytes, host.substitute),
                "align_bytes": SCRATCH_ALIGN_BYTES,
            }
            for each in plan.scratch
        ],
        "grid_limits": GRID_LIMITS,
        "steps": [_step(step, launches[step.name], table, host.substitute) for step in plan.steps],
        "kernels": [
            _kernel(each, table, substitutions[step.name], host.substitute(step.when.formula) if step.when else TRUE)
            for step in plan.steps
            for each in launches[step.name]
        ],
        "formulas": table.rows,
    }
    return "{\n" + ",\n".join(f'  "{key}": {_lines(value)}' for key, value in document.items()) + "\n}\n"


def _check(check: Check, table: _Table, substitute: Substitution) -> Json:
    return {
        "message": check.message,
        "formula": table.number(substitute(check.condition)),
        "shown": [table.number(substitute(value)) for value in check.shown],
        "file": PurePath(check.span.file).name if check.span else None,
        "line": check.span.line if check.span else None,
    }


def _step(step: Step, launches: Sequence[Launch], table: _Table, substitute: Substitution) -> Json:
    when = step.when and {"when": {"text": step.when.text, "formula": table.number(substitute(step.when.formula))}}
    return {"name": step.name, **(when or {}), "kernels": [each.kernel for each in launches]}


def _kernel(launch: Launch, table: _Table, substitute: Substitution, is_chosen: Expr) -> Json:
    """A plan that is not chosen has empty grids, so a reader need not know of plans."""
    width = table.refer(launch.grid[0], lambda extent: select(is_chosen, substitute(extent), 0))
    return {
        "name": launch.kernel,
        "variant": launch.variant,
        "when": [{"text": each.text, "formula": table.number(substitute(each.formula))} for each in launch.when],
        "grid": [width, *(table.refer(extent, substitute) for extent in launch.grid[1:])],
        "block": [table.refer(extent, substitute) for extent in launch.block],
        "shared_bytes": launch.shared_bytes,
        "parameters": [
            {
                "name": show(each.variable),
                "type": "pointer" if each.variable.symbol.role is Role.ADDRESS else str(each.variable.type),
                **table.refer(each.formula, substitute),
            }
            for each in launch.arguments
        ],
    }


class _Table:
    """Every formula's nodes, each once and after its operands."""

    def __init__(self, plan: Plan) -> None:
        self.rows: list[Json] = []
        self._numbers: dict[Expr, int] = {}
        self._shown: Shown = {}
        self._inputs: dict[Expr, Json] = {
            **{each.variable: {"op": "parameter", "name": each.name} for each in plan.parameters},
            **{each.address: {"op": "scratch", "name": each.name} for each in plan.scratch},
            **{variable: {"op": "first_block", "axis": axis} for axis, variable in enumerate(FIRST_BLOCK)},
        }
        for buffer in plan.buffers:
            self._inputs[buffer.address] = {"op": "address", "name": buffer.name}
            for op, variables in (("shape", extents(buffer)), ("stride", buffer.strides)):
                self._inputs |= {each: {"op": op, "name": buffer.name, "axis": n} for n, each in enumerate(variables)}

    def number(self, formula: Expr) -> int:
        for node in walk([formula], self._numbers.__contains__):
            row: Json
            if node.op is Op.CONST:
                row = {"op": "const", "value": _number(node.value)}
            elif node.op is Op.VAR:
                row = self._inputs[node]
            else:
                row = {"op": node.op.name.lower(), "args": [self._numbers[arg] for arg in node.args]}
            self._numbers[node] = len(self.rows)
            self.rows.append({**row, "type": str(node.type)})
        return self._numbers[formula]

    def refer(self, formula: Expr, substitute: Callable[[Expr], Expr]) -> Json:
        return {"text": show(formula, self._shown), "formula": self.number(substitute(formula))}


def _number(value: float | None) -> float | str | None:
    """JSON has no infinities, and many of its readers keep only 53 bits of an integer."""
    if value is None or (math.isfinite(value) if isinstance(value, float) else abs(value) < 2**53):
        return value
    return str(value)


def _lines(value: object) -> str:
    """One item of a list on each line: short enough to read, and quick, since `indent` turns the C encoder off."""
    if not isinstance(value, list) or not value:
        return json.dumps(value)
    return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
