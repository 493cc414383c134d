"""What keeps the source readable, and that no linter checks."""

import ast
from collections import Counter
from pathlib import Path

SOURCES = {path: ast.parse(path.read_text()) for path in (Path(__file__).parents[1] / "vecc").rglob("*.py")}
_MOST_BRANCHES = 19
_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.ExceptHandler, ast.match_case)


def _branches(node):
    """With each `and`, `or` and clause of a comprehension, which ruff's count leaves out."""
    own = isinstance(node, _BRANCHES)
    own += len(node.values) - 1 if isinstance(node, ast.BoolOp) else 0
    own += 1 + len(node.ifs) if isinstance(node, ast.comprehension) else 0
    return own + sum(_branches(each) for each in ast.iter_child_nodes(node) if not isinstance(each, ast.FunctionDef))


def test_no_function_is_dense():
    functions = ((path, n) for path, tree in SOURCES.items() for n in ast.walk(tree) if isinstance(n, ast.FunctionDef))
    assert not [f"{path}: {each.name}" for path, each in functions if _branches(each) > _MOST_BRANCHES]


def test_no_public_class_has_the_name_of_two_others():
    names = Counter(node.name for tree in SOURCES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 2 and not name.startswith("_")]
