"""Expressions as text, in the language's own syntax where it has one."""

from __future__ import annotations

from vecc.ir.expr import TRUE, Expr, Op, walk
from vecc.ir.folds import Fold, Largest
from vecc.ir.types import BOOL

_INFIX = {
    Op.LT: ("<", 4),
    Op.LE: ("<=", 4),
    Op.EQ: ("==", 4),
    Op.NE: ("!=", 4),
    Op.OR: ("|", 5),
    Op.XOR: ("^", 6),
    Op.AND: ("&", 7),
    Op.SHL: ("<<", 8),
    Op.SHR: (">>", 8),
    Op.ADD: ("+", 9),
    Op.SUB: ("-", 9),
    Op.MUL: ("*", 10),
    Op.DIV: ("/", 10),
    Op.FLOORDIV: ("//", 10),
    Op.MOD: ("%", 10),
}
_LOGICAL = {Op.OR: ("or", 1), Op.AND: ("and", 2)}
_REDUCTIONS = {Op.ADD: "sum", Op.MUL: "prod", Op.MIN: "min", Op.MAX: "max", Op.OR: "any", Op.AND: "all", Op.XOR: "xor"}
_UNARY, ATOM = 11, 12
_LONGEST = 400
"""Written out in full, a DAG can be exponentially long."""

Shown = dict[Expr, tuple[str, int]]
"""The text of each node, and how tightly it binds."""


def show(expr: Expr, shown: Shown | None = None) -> str:
    """Calls that are given the same `shown` work out the text of a shared operand once."""
    shown = {} if shown is None else shown
    for node in walk([expr], shown.__contains__):
        text, binding = show_node(node, shown)
        shown[node] = (text, binding) if len(text) <= _LONGEST else (f"({text[: _LONGEST // 2]}...)", ATOM)
    return shown[expr][0]


def show_node(node: Expr, shown: Shown) -> tuple[str, int]:
    """`shown` has its operands."""
    return _show_operator(node, shown) or _show_atom(node, shown)


def _bracketed(node: Expr, least: int, shown: Shown) -> str:
    """In brackets, unless it binds at least this tightly."""
    text, binding = shown[node]
    return text if binding >= least else f"({text})"


def _show_operator(node: Expr, shown: Shown) -> tuple[str, int] | None:
    def operand(n: int, least: int) -> str:
        return _bracketed(node.args[n], least, shown)

    if node.op is Op.ADD and node.args[1].op is Op.CONST and operand(1, 0).startswith("-"):
        return f"{operand(0, 9)} - {operand(1, 0)[1:]}", 9
    if infix := (node.type is BOOL and _LOGICAL.get(node.op)) or _INFIX.get(node.op):
        symbol, binding = infix
        return f"{operand(0, binding + (binding == 4))} {symbol} {operand(1, binding + 1)}", binding
    match node.op:
        case Op.NOT if node.type is BOOL:
            return f"not {operand(0, 3)}", 3
        case Op.NEG | Op.NOT:
            return ("-" if node.op is Op.NEG else "~") + operand(0, _UNARY), _UNARY
        case Op.SELECT:
            return f"{operand(1, 1)} if {operand(0, 1)} else {operand(2, 0)}", 0
    return None


def _show_atom(node: Expr, shown: Shown) -> tuple[str, int]:
    """A name, a number, or something with brackets of its own."""
    texts = [shown[arg][0] for arg in node.args]
    match node.op:
        case Op.CONST:
            return repr(node.value), _UNARY
        case Op.VAR:
            return node.symbol.name, ATOM
        case Op.CALL | Op.CURRENT | Op.REF:
            return f"{_name_of(node)}[{', '.join(texts) or '()'}]", ATOM
        case Op.READ:
            read = f"{node.site.storage.name}[{', '.join(texts[1:]) or '()'}]"
            return (
                (read, ATOM) if node.args[0] is TRUE else (f"{read} if {_bracketed(node.args[0], 1, shown)} else 0", 0)
            )
        case Op.TABLE:
            return f"[{', '.join(texts[1:])}][{texts[0]}]", ATOM
        case Op.LOOKUP:
            return f"{node.lookup.constants}[{', '.join(texts)}]", ATOM
        case Op.EXTRACT:
            return f"{_bracketed(node.args[0], ATOM, shown)}[{node.lane}]", ATOM
        case Op.TUPLE:
            return f"({', '.join(texts)},)", ATOM
        case Op.PART:
            return f"{texts[0]}[{texts[1]}][{node.part.element}]", ATOM
        case Op.GENERATOR | Op.REDUCTION:
            return _show_reduction(node, texts), ATOM
        case Op.BITCAST:
            texts.insert(0, str(node.type))
        case Op.SHUFFLE:
            texts.append(str(node.lanes))
    return f"{_name_of(node)}({', '.join(texts)})", ATOM


def _name_of(node: Expr) -> str:
    match node.op:
        case Op.CAST:
            return str(node.type)
        case Op.MATH:
            return node.function
        case Op.CALL:
            return node.call.func.name
        case Op.REF:
            return node.ref.func.name
        case Op.GENERATOR:
            return node.generator.kind
        case Op.REDUCTION:
            prefix = "shared " * node.reduction.is_shared + "arg" * node.reduction.finds_position
            return prefix + (
                _name_of_fold(fold) if (fold := node.reduction.fold) else _REDUCTIONS[node.reduction.combine]
            )
    return node.op.name.lower()


def _name_of_fold(fold: Fold) -> str:
    return f"top{fold.places}" if isinstance(fold, Largest) else "reduce" if fold.commutes else "ordered reduce"


def show_range(start: str, stop: str, step: str) -> str:
    if step != "1":
        return f"range({start}, {stop}, {step})"
    return f"range({stop})" if start == "0" else f"range({start}, {stop})"


def _show_reduction(node: Expr, texts: list[str]) -> str:
    """As a generator. A stage's reduction has a predicate too, and may cover only one block's terms."""
    loops = node.generator if node.op is Op.GENERATOR else node.reduction
    predicate, term, *rest = ["True", *texts] if node.op is Op.GENERATOR else texts
    clauses = [term]
    for variable, step in zip(loops.variables, loops.steps, strict=True):
        start, stop, condition, *rest = rest
        clauses.append(f"for {variable.symbol.name} in {show_range(start, stop, str(step))}")
        clauses += [f"if {condition}"] * (condition != "True")
    options = [f"block={each}" for each in rest] + [f"where={predicate}"] * (predicate != "True")
    return f"{_name_of(node)}({', '.join([' '.join(clauses), *options])})"
