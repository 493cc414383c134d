"""A kernel's report, with the `Usage` of each access and the cost of its arithmetic."""

from __future__ import annotations

import re
from collections.abc import Mapping
from math import gcd
from typing import Literal

from msgspec.structs import replace

from vecc.analysis.index.poly import Monomial, Poly
from vecc.analysis.memory.blockers import show_address
from vecc.explain.foreign.ptx.diagnose import Analysis, Context
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.usage.frequency import Frequency
from vecc.explain.foreign.ptx.values.ssa import SsaValue
from vecc.explain.report.model import KernelReport
from vecc.explain.report.usage import LocalIndex, Usage
from vecc.ir.expr import Expr, Op, Role, variables, walk
from vecc.ptx import Identifier, Instruction, Register

_WIDEST_BYTES = 16
_ISSUE_CYCLES = 0.25
"""An SM issues four warps' instructions in a cycle."""
_CYCLES = {
    **dict.fromkeys(("mov", "cvta", "ld", "st"), 0.0),
    **dict.fromkeys(("ex2", "lg2", "sin", "cos", "tanh", "rsqrt", "rcp", "mma"), 2.0),
    **dict.fromkeys(("tex", "tld4", "suld", "sust", "wmma", "wgmma", "call"), 10.0),
    **dict.fromkeys(("div", "rem", "sqrt"), 4.0),
    "shfl": 1.0,
}
"""Of an SM, for one warp. Moves are mostly assembled away, and accesses are priced by themselves."""
_SYSTEM_HEADER = re.compile(
    r"(^/usr/include/|/(site|dist)-packages/|/cuda[-\d.]*/(.*/)?include/|/cccl/).*\.(cuh|h|hpp|inl)$"
)
_ALGORITHM_HEADER = re.compile(r"/(cub|cooperative_groups)/|/curand\w*\.h$")
"""Unlike `__ldg` or `__half`'s operators, these choose the layout of what they access."""


def with_usage(kernel: KernelReport, analysis: Analysis, context: Context) -> KernelReport:
    if not kernel.accesses:
        return kernel
    describer = _Describer(analysis, context.module.files)
    pairs = zip(kernel.accesses, analysis.findings, strict=True)
    accesses = tuple(replace(each, usage=describer.usage(finding)) for each, finding in pairs)
    span = context.sources.span(analysis.evaluator.graph.function.instructions[:1])
    return replace(kernel, accesses=accesses, arithmetic_cycles=describer.arithmetic_cycles(), span=span)


class _Describer:
    def __init__(self, analysis: Analysis, files: Mapping[int, str]) -> None:
        self._evaluator, self._threads, self._graph = analysis.evaluator, analysis.threads, analysis.evaluator.graph
        self._frequency = Frequency(self._evaluator, self._threads.shape)
        paths = {number: path.replace("\\", "/") for number, path in files.items()}
        self._system = {number for number, path in paths.items() if _SYSTEM_HEADER.search(path)}
        self._algorithms = {number for number, path in paths.items() if _ALGORITHM_HEADER.search(path)}
        self._has_grid = any(self._graph.reads(f"%ctaid.{axis}") for axis in "xyz")
        lanes = [lane for each in analysis.findings for lane in each.lanes]
        stores = [each for each in lanes if (each.site.operation.space, each.site.operation.kind) == ("local", "store")]
        self._copies = self._copied_parameters(stores)
        is_filled_once = stores and not any(each.written.without(each.pointer).terms for each in stores if each.pointer)
        stored = set(self._graph.local_memory.inputs) - {each.site.base for each in stores}
        self._has_only_tables = is_filled_once and all(map(_is_a_literal, stored))

    def arithmetic_cycles(self) -> float:
        blocks = enumerate(self._graph.flow.instructions)
        return sum(self._frequency.of_block(block) * sum(map(_cycles, code)) for block, code in blocks)

    def usage(self, finding: Finding) -> Usage:
        lane, lanes = finding.lanes[0], finding.lanes
        used = variables(*lane.written.atoms())
        is_placed = any(each.symbol.role in (Role.BLOCK, Role.DATA) or self._is_irregular(each) for each in used)
        steps = [(atom, abs(step)) for atom, step in lane.written.linear_terms() if atom.op is Op.VAR]
        turns = [step for atom, step in steps if self._counts_steps(atom)]
        others = [(atom.symbol.name, step) for atom, step in steps if self._is_across_warps(atom)]
        return Usage(
            runs=sum(self._frequency.of_site(each.site) for each in lanes) / len(lanes),
            turn_bytes=min(turns, default=None),
            across=min(others, key=lambda pair: pair[1], default=None),
            boundary_bytes=gcd(
                _WIDEST_BYTES, *(abs(step) for _, step in lane.written.linear_terms() if abs(step) > lane.width)
            ),
            shift_bytes=gcd(*(step for each in lanes for step in _shifts(each.written))),
            moves_along_rows=any(self._is_along_a_row(monomial, lane.written) for monomial, _ in lane.written.terms),
            has_changing_stride=any(self._scales_threads_by_turn(monomial) for monomial, _ in lane.written.terms),
            has_changing_pattern=any(map(self._mixes_thread_and_turn, lane.written.atoms())),
            is_same_in_all_blocks=self._has_grid and not is_placed,
            is_in_library=self._is_in_library(lane) or (finding.access.element_type or "").startswith("curandState"),
            local_index=self._local_index(lane) if finding.access.space == "local" else None,
            has_source_line=bool(lane.statement),
        )

    def _is_along_a_row(self, monomial: Monomial, address: Poly) -> bool:
        """An index with no run-time stride for a factor, or an argument that picks the column."""
        if len(monomial) == 1 and monomial[0].op is Op.VAR and monomial[0].symbol.role is Role.PARAMETER:
            return address.atoms().count(monomial[0]) == 1
        if any(set(monomial) < set(other) and self._is_a_stride_more(monomial, other) for other, _ in address.terms):
            return False  # A diagonal.
        if any(atom.op in (Op.SELECT, Op.CAST) and _has_a_stride(atom) for atom in monomial):
            return False
        roles = [{each.symbol.role for each in variables(atom)} - {Role.BLOCK_SHAPE} for atom in monomial]
        return any(roles) and not any(each and each <= {Role.PARAMETER, Role.ADDRESS} for each in roles)

    def _is_a_stride_more(self, index: Monomial, product: Monomial) -> bool:
        """Only of a plain index: a quotient may be in both terms only because a remainder was simplified."""
        extra = variables(*(atom for atom in product if atom not in index))
        return all(atom.op is Op.VAR for atom in index) and all(each.symbol.role is Role.PARAMETER for each in extra)

    def _scales_threads_by_turn(self, monomial: Monomial) -> bool:
        """Like `threadIdx.x * k` where `k` doubles, or `threadIdx.x << turn`."""
        shifts = [atom.args for atom in monomial if atom.op is Op.SHL]
        factors = [*monomial, *(side for sides in shifts for side in sides)]
        has_thread = any(x.op is Op.VAR and x.symbol.role is Role.THREAD for x in factors)
        return has_thread and any(self._is_counter(x) and (shifts or self._is_irregular(x)) for x in factors)

    def _mixes_thread_and_turn(self, atom: Expr) -> bool:
        """Like `threadIdx.x & (k - 1)` where `k` halves."""
        used = variables(atom)
        has_thread = any(x.symbol.role is Role.THREAD for x in used)
        return has_thread and any(self._is_counter(x) and self._is_irregular(x) for x in used)

    def _is_irregular(self, variable: Expr) -> bool:
        return variable in self._evaluator.unknowns and variable not in self._evaluator.turns

    def _is_counter(self, variable: Expr) -> bool:
        unknown = self._evaluator.unknowns.get(variable)
        return unknown is not None and unknown.cause == "changing" and variable.type.bits > 1

    def _counts_steps(self, variable: Expr) -> bool:
        """Unlike a register that stands for a long offset, or starts at the thread's index: it may step by anything."""
        unknown = self._evaluator.unknowns.get(variable)
        if unknown and unknown.like and unknown.like.coefficient(self._evaluator.signature.special["%tid.x"]) == 1:
            return False
        return self._is_counter(variable) and unknown is not None and unknown.loop is not None

    def _is_across_warps(self, variable: Expr) -> bool:
        is_index = variable.symbol.role in (Role.THREAD, Role.BLOCK)
        return is_index and self._threads.is_uniform(Poly.atom(variable))

    def _is_in_library(self, lane: Lane) -> bool:
        if not lane.statement:
            return self._graph.function.name.startswith(("__internal_", "__cuda_"))
        own = lane.statement[-1].file
        return own in self._system or any(each.file in self._algorithms and each.file != own for each in lane.statement)

    def _local_index(self, lane: Lane) -> LocalIndex | None:
        index = Poly(lane.written.without(lane.pointer).terms) if lane.pointer else Poly()
        if not index.terms:
            return None
        size = lane.site.operation.element_bytes
        if all(coefficient % size == 0 for _, coefficient in index.terms):
            index = Poly(tuple((monomial, coefficient // size) for monomial, coefficient in index.terms))
        frame_bytes = sum(each.bytes for each in self._graph.function.variables.values() if each.space == "local")
        cause = self._cause(variables(*index.atoms()))
        return LocalIndex(show_address(index), cause, self._copies.get(lane.pointer), frame_bytes)

    def _cause(self, used: list[Expr]) -> Literal["loop", "run-time-loop", "value", "walk", "table"]:
        turns = self._evaluator.turns
        if self._has_only_tables:
            return "table"
        if all(each in turns for each in used):
            return "loop" if all(turns[each] in self._frequency.fixed_loops for each in used) else "run-time-loop"
        unknowns = (self._evaluator.unknowns.get(each) for each in used if each not in turns)
        is_a_cursor = any(each and (each.loop is not None) for each in unknowns)
        return "walk" if is_a_cursor or any(self._is_counter(x) and x not in turns for x in used) else "value"

    def _copied_parameters(self, stores: list[Lane]) -> dict[Expr | None, str]:
        """For each local array that a structure's fields are stored to, the name of that parameter."""
        structures = {each.name for each in self._graph.function.parameters if each.count > 1}
        fields = {}
        for load in self._graph.parameter_loads:
            root = load.inputs[0].root
            if root and isinstance(root.operand, Identifier) and root.operand.name in structures:
                fields[load.operand] = self._evaluator.signature.address_of(root.operand.name).symbol.name
        return {x.pointer: fields[value] for x in stores for value in x.site.operation.values if value in fields}


def _cycles(instruction: Instruction) -> float:
    cycles = _CYCLES.get(instruction.opcode, _ISSUE_CYCLES)
    return 4 * cycles if "f64" in instruction.modifiers else cycles


def _shifts(address: Poly) -> list[int]:
    return [step for atom, step in address.linear_terms() if atom.op is Op.VAR and atom.symbol.role is Role.PARAMETER]


def _is_a_literal(value: SsaValue) -> bool:
    sources = value.inputs if value.opcode == "mov" else [value]
    return all(each.kind == "operand" and not isinstance(each.operand, Register) for each in sources)


def _has_a_stride(atom: Expr) -> bool:
    """A choice or a wrapping sum may hold a whole offset, with the strides of all its axes."""
    factors = (side for node in walk([atom]) if node.op is Op.MUL for side in node.args)
    return any(each.symbol.role is Role.PARAMETER for each in variables(*factors))
