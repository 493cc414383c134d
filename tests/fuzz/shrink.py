"""Make a failing case smaller for as long as it fails in the same way."""

import ast
import os

from msgspec.structs import replace

from tests.fuzz.on_cpu import host_archs
from tests.fuzz.oracles import judge

_OPERATORS = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Subscript, ast.GeneratorExp)


def cpu_seconds():
    """Of this process and the children that have ended."""
    return sum(os.times()[:4])


def shrink(case, cause, most_cpu_seconds=30):
    deadline, tried = cpu_seconds() + most_cpu_seconds, set()
    case = replace(case, text=ast.unparse(ast.parse(case.text)))
    before = None
    while case != before:
        before = case
        for simpler in (_simpler_settings, _simpler_texts, _smaller_sizes):
            # After a success, go on from the same position: what came before it has just been tried.
            position, candidates = 0, list(simpler(case))
            while position < len(candidates) and cpu_seconds() < deadline:
                candidate = _tidied(candidates[position], case)
                if candidate and str(candidate) not in tried and judge(candidate).cause == cause:
                    case, candidates = candidate, list(simpler(candidate))
                else:
                    position += 1
                tried.add(str(candidate))
    return case


def _simpler_settings(case):
    for name in ("oracles", "placements") if "cpu" in case.oracles else ("oracles",):
        if len(choices := getattr(case, name)) > 1:
            yield from (replace(case, **{name: [each]}) for each in reversed(choices))
    if "cpu" in case.oracles and len(case.cpu_archs) != 1:
        yield from (replace(case, cpu_archs=[arch]) for arch in reversed(host_archs()))
    if len(case.scalars + case.large) > 1:
        yield from (replace(case, scalars=[each], large=[]) for each in reversed(case.scalars))
        yield from (replace(case, scalars=[], large=[each]) for each in case.large)
    yield from (replace(case, layouts=_without(case.layouts, name)) for name in case.layouts)
    if case.arch != "sm_80":
        yield replace(case, arch="sm_80")
    if not case.specialize:
        yield replace(case, specialize=True)
    if case.typical:
        yield replace(case, typical={})
    if case.picks is not None:
        yield replace(case, picks=None)


def _without(mapping, unwanted):
    return {key: value for key, value in mapping.items() if key != unwanted}


def _smaller_sizes(case):
    runs = "scalars" if case.scalars else "large"
    scalars = getattr(case, runs)[0]
    for name, value in scalars.items():
        if name not in case.text:
            yield replace(case, **{runs: [_without(scalars, name)]})
        elif name.isupper():
            yield from (replace(case, **{runs: [scalars | {name: n}]}) for n in (1, value // 2) if 0 < n < value)


def _simpler_texts(case):
    """Whole statements go first, then parts of expressions from the outside in."""
    tree = ast.parse(case.text)
    lines = case.text.split("\n")

    def edited(node, text):
        before = "\n".join([*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]])
        after = "\n".join([lines[node.end_lineno - 1][node.end_col_offset :], *lines[node.end_lineno :]])
        return before + text + after

    names = dict.fromkeys(name for statement in reversed(tree.body) for name in _names_set(statement))
    texts = [_unparse(s for s in tree.body if name not in _names_in(s)) for name in names]
    texts += [edited(statement, "") for statement in reversed(tree.body)]
    texts += [edited(node, text) for node in ast.walk(tree) for text in _replacements(node)]
    return [replace(case, text=text) for text in texts]


def _tidied(candidate, case):
    """None if an edit has made the text longer, or no longer Python."""
    if candidate.text == case.text:
        return candidate
    try:
        text = _without_dead_code(ast.parse(candidate.text))
    except SyntaxError:
        return None
    return replace(candidate, text=text) if len(text) < len(case.text) else None


def _replacements(node):
    if isinstance(node, ast.If | ast.For):
        yield ("\n" + " " * node.col_offset).join(_unparse(node.body).split("\n"))
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield ast.unparse(node.func.value)
        yield ast.unparse(ast.Call(node.func, node.args, []))
    elif isinstance(node, _OPERATORS) and not isinstance(getattr(node, "ctx", None), ast.Store):
        yield "1"
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr) and child is not getattr(node, "func", None):
                yield f"({ast.unparse(child)})"
                if isinstance(node, ast.Call) and len(node.args) == 1:
                    inner = [each for each in ast.walk(child) if isinstance(each, ast.Subscript)]
                    yield from (f"{ast.unparse(node.func)}({ast.unparse(each)})" for each in inner[:3])


def _unparse(statements):
    return "\n".join(map(ast.unparse, statements))


def _names_in(node):
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} | _names_set(node)


def _names_set(statement):
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    if isinstance(statement, ast.For | ast.If):
        return _names_set(statement.body[-1])
    targets = getattr(statement, "targets", [statement.target] if hasattr(statement, "target") else [])
    return {name.id for target in targets if isinstance(name := getattr(target, "value", target), ast.Name)}


def _without_dead_code(tree):
    """Drops each name that only its own statements and the schedule mention, unless it is an output or has a size."""
    body, mentioned = tree.body, {each: _names_in(each) for each in tree.body}
    for name in [name for statement in reversed(body) for name in _names_set(statement)]:
        own = [
            each
            for each in body
            if name in _names_set(each) or (isinstance(each, ast.Expr) and name in mentioned[each])
        ]
        rest = [each for each in body if each not in own]
        declared = {n for each in rest if isinstance(each, ast.AnnAssign) for n in mentioned[each]}
        sizes = {n for each in own if isinstance(each, ast.AnnAssign) for n in mentioned[each] & {*"WHK"}} - declared
        if not name.startswith("out") and not any({name, *sizes} & mentioned[each] for each in rest):
            body = rest
    return _unparse(body)
