"""Work out a costly function of one byte for all 256 values first, and look it up.

`out[y, x] = sat(u8, (a[y, x] / 255.0) ** g * 255)` becomes `out.table0[_0] = sat(u8, (_0 / 255.0) ** g * 255)` and
`out[y, x] = out.table0[a[y, x]]`. The table's kernel runs the same operations, so the results have the same bits.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from vecc.analysis.stages.reads import reduction_loops
from vecc.ir.build import add, cast, sub
from vecc.ir.expr import LAUNCH_LEVEL, ZERO, Expr, Op, const, make, rewrite, substitute, var, walk
from vecc.ir.pipeline import StageName
from vecc.ir.stage import Array, Assignment, Ref, Stage, as_pure, level_expressions
from vecc.ir.staged import StagedProgram
from vecc.ir.types import BOOL, I8, I64, U8
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.schedule import Schedule

_ENTRIES = 256
# Costs are in operations on a vector of `f32`.
_COST_OF_MATH, _COST_OF_POWER, _COST_OF_DIVISION = 20, 100, 6
_COST_OF_GATHER = 48
_INDEX = var("_0")


def tabulate_bytes(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    tables: dict[Expr, Ref] = {}

    def expand(stage: Stage) -> tuple[list[Stage], Stage, list[Stage]]:
        made, looked_up = [], {}
        for node, byte in _costly_functions(stage, schedule):
            entry = substitute(node, {byte: cast(add(_INDEX, byte.type.min), byte.type)})
            if entry not in tables:
                region = ((ZERO, const(_ENTRIES, I64)),)
                array = Array(f"{stage.array.name}.table{len(tables)}", (node.type,), stage.span, region)
                tables[entry] = Ref(array, 0, 1, stage.span)
                assignment = Assignment(tables[entry], (_INDEX,), entry)
                made.append(Stage(StageName(array.name), as_pure([_INDEX]), (), (assignment,)))
            looked_up[node] = make(Op.REF, node.type, (sub(cast(byte, I64), byte.type.min),), tables[entry])
        return made, stage.map(lambda expr: rewrite(expr, Expr.with_args, looked_up)) if looked_up else stage, []

    return program.expand_roots(expand)


def _costly_functions(stage: Stage, schedule: Schedule) -> Iterator[tuple[Expr, Expr]]:
    """Each largest expression of one loaded byte and of the call's scalars, with that byte."""
    nodes, fewest = walk(stage.expressions()), schedule.rules.prices.table_uses
    if not any(node.op is Op.MATH for node in nodes) or _uses(stage, nodes, schedule.sizes) < fewest:
        return
    byte_of = _functions_of_a_byte(stage, nodes)
    entries = set(filter(_suits_a_table, byte_of))
    outside = walk(stage.expressions(), entries.__contains__)
    largest: dict[Expr, list[Expr]] = {}
    for node in dict.fromkeys([*stage.expressions(), *(arg for each in outside for arg in each.args)]):
        if node in entries and _is_costly(node):
            largest.setdefault(byte_of[node], []).append(node)
    for byte, found in largest.items():
        yield from ((node, byte) for node in _fewest(found, entries))


def _functions_of_a_byte(stage: Stage, nodes: list[Expr]) -> dict[Expr, Expr]:
    """The nodes that depend on one loaded byte and otherwise only on the call's scalars, each with that byte."""
    placing = _in_indices_and_bounds(stage, nodes)
    byte_of: dict[Expr, Expr] = {}
    for node in nodes:
        if node.op is Op.REF and node.type in (U8, I8) and node not in placing:
            byte_of[node] = node
        elif node.op not in (Op.REF, Op.REDUCTION, Op.TUPLE):
            sources = {byte_of.get(arg) for arg in node.args if arg.level > LAUNCH_LEVEL}
            if len(sources) == 1 and (byte := sources.pop()) and _always_reads(node, byte_of):
                byte_of[node] = byte
    return byte_of


def _fewest(functions: list[Expr], entries: Container[Expr]) -> list[Expr]:
    """Functions of one byte, or the one part of them all that has their maths, as in a matrix of linear colours."""
    common = set.intersection(*(set(walk([each])) for each in functions))
    core = next((node for node in reversed(walk(functions)) if node in common and node in entries), None)
    is_enough = all(_cost(node) == 1 for node in walk(functions, lambda node: node is core))
    return [core] if core and is_enough and _is_costly(core) else functions


def _always_reads(node: Expr, of_a_byte: Container[Expr]) -> bool:
    """A lookup reads the byte, which may not exist where a condition on scalars picks another side."""
    is_lazy = node.op in (Op.SELECT, Op.TABLE)
    return not is_lazy or node.args[0] in of_a_byte or all(side in of_a_byte for side in node.args[1:])


def _suits_a_table(node: Expr) -> bool:
    """A condition, or a cast to a wider type, is better worked out from tables of its operands."""
    return node.type is not BOOL and not (node.op is Op.CAST and node.args[0].type.bytes < node.type.bytes)


def _uses(stage: Stage, nodes: list[Expr], sizes: TypicalSizes) -> int:
    terms = (sizes.iterations(reduction_loops(node)) for node in nodes if node.op is Op.REDUCTION)
    return sizes.iterations(stage.all_loops()) * max(terms, default=1) if stage.array.region is not None else 0


def _in_indices_and_bounds(stage: Stage, nodes: list[Expr]) -> set[Expr]:
    """What is known of these keeps accesses inside their arrays, and a table would hide it."""
    roots = [arg for node in nodes if node.op in (Op.REF, Op.LOOKUP) for arg in node.args]
    roots += [node.args[0] for node in nodes if node.op is Op.TABLE]
    roots += [arg for node in nodes if node.op is Op.REDUCTION for arg in node.args[2:]]
    roots += [expr for level in stage.nest for expr in level_expressions(level)]
    return set(walk([*roots, *(index for each in stage.assignments for index in each.indices)]))


def _is_costly(value: Expr) -> bool:
    """Bytes are looked up more cheaply than wider entries, which need a gather."""
    operations = walk([value], lambda node: node.op is Op.REF or node.level <= LAUNCH_LEVEL)
    has_math = any(node.op is Op.MATH for node in operations)
    return has_math and (value.type.bytes == 1 or sum(map(_cost, operations)) >= _COST_OF_GATHER)


def _cost(node: Expr) -> float:
    if node.op is Op.MATH:
        return (_COST_OF_POWER if node.function == "pow" else _COST_OF_MATH) * node.type.bytes / 4
    return _COST_OF_DIVISION if node.op in (Op.DIV, Op.SQRT) else 1
