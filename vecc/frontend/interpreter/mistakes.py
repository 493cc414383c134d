"""What to say about a misspelt name, a habit from another language, or Python that is not part of this one."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.files import HOW_TO_IMPORT
from vecc.frontend.syntax.source import Node
from vecc.frontend.values.builtins import BUILTINS
from vecc.ir.errors import Error
from vecc.ir.types import ELEMENT_TYPES, FLOAT_FORMATS

_HABITS = {
    **{f"{'' if t.is_signed else 'u'}int{t.bits}": f"write `{t}`" for t in ELEMENT_TYPES.values() if t.is_int},
    **{format.dtype_name: f"write `{format.name}`" for format in FLOAT_FORMATS},
    "int": "write `i32` or `i64`",
    "float": "write `f32` or `f64`",
    "double": "write `f64`",
    "true": "write `True`",
    "false": "write `False`",
    "pow": "write `a ** b`",
    "cast": "a type is its own cast, as in `u8(value)`",
    "saturating_cast": "write `sat(u8, value)`",
    "reinterpret": "write `bitcast(u32, value)`",
    "minimum": "write `min`",
    "maximum": "write `max`",
    "clip": "write `clamp`",
    "RDom": "write a generator, `sum(a[k] for k in range(N))`, or an update in a `for` loop",
    "range": "`range` can only follow `for ... in`",
    "assume": "`assume(...)` is a statement of its own",
    "local": 'write `local("helper.function", n)`',
    "print": "`vecc run --trace f` prints the values of a function",
    **dict.fromkeys(("select", "where"), "write `a if condition else b`"),
    **dict.fromkeys(("Var", "Func"), "functions and index variables need no declaration: write `f[y, x] = ...`"),
    **dict.fromkeys(("np", "numpy", "math", "hl", "tl", "torch"), "there are no modules: write `sqrt(v)`, `u8(v)`"),
    **dict.fromkeys(("In", "Out", "InOut"), "declare a buffer with a colon, as in `src: In[f32, H, W]`"),
    **dict.fromkeys(("aligned", "dense", "owns_padding"), "this is a fact, so it goes inside `assume(...)`"),
}

_GENERATOR_HELP = "reduce it at once, as in `sum(a[k] for k in range(N))`"
_CONSTRUCTS: dict[type[ast.AST], tuple[str, str | None]] = {
    ast.Import: ("a plain `import`", f"the maths functions are built in; for your own, {HOW_TO_IMPORT}"),
    ast.ImportFrom: ("an import inside another statement", "move it to the top of the file"),
    ast.While: ("`while`", "write `for k in range(N)` with an `if` inside it"),
    ast.Break: ("`break`", "guard the update with an `if`"),
    ast.Continue: ("`continue`", "guard the update with an `if`"),
    ast.Assert: ("`assert`", "state a fact about the arguments with `assume(...)`"),
    ast.ClassDef: ("`class`", None),
    ast.Delete: ("`del`", None),
    ast.Lambda: ("`lambda`", "write a helper with `def`; only `reduce` takes a `lambda`"),
    ast.NamedExpr: ("`:=`", "give the value a name on a line of its own"),
    ast.Slice: ("a slice", "index each axis with a variable, as in `a[y, x + 1]`"),
    ast.Starred: ("unpacking with `*`", "write each element"),
    ast.Dict: ("a dictionary", "write a table, `[a, b, c]`"),
    ast.Set: ("a set", "write a table, `[a, b, c]`"),
    ast.JoinedStr: ("a formatted string", None),
    ast.GeneratorExp: ("a generator on its own", _GENERATOR_HELP),
    ast.ListComp: ("a list comprehension", "define a function, `w[k] = ...`, or drop the brackets inside `sum(...)`"),
    ast.SetComp: ("a set comprehension", None),
    ast.DictComp: ("a dictionary comprehension", None),
    ast.AsyncFor: ("`async`", None),
    ast.AsyncWith: ("`async`", None),
    ast.AsyncFunctionDef: ("`async`", None),
    ast.YieldFrom: ("`yield`", None),
}


def suggestion(name: str, candidates: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_lower_case = {candidate.lower(): candidate for candidate in sorted(candidates) if candidate != name}
    matches = get_close_matches(name.lower(), by_lower_case, 1)
    return f"did you mean `{by_lower_case[matches[0]]}`?" if matches else None


def unknown_name(node: ast.Name, scope: NameScope) -> Error:
    name, outline = node.id, scope.frame.outline
    line = outline.defined_at.get(name, 0)
    if line > node.lineno or (line and scope.frame.helper):
        help = "a statement can use only what is defined above it, so definitions cannot form a cycle"
        return scope.error(f"`{name}` is used before its definition on line {line}", node, help)
    if name in outline.generator_names:
        help = f"a generator's variable exists only inside it, so write this as a helper that takes `{name}`"
        return scope.error(f"`{name}` is not defined", node, help)
    visible = [known for outer in scope.chain() for known in outer.names]
    hint = _HABITS.get(name) or suggestion(name, [*BUILTINS, "assume", *visible, *outline.index_names])
    return scope.error(f"`{name}` is not defined", node, hint)


def unsupported(node: Node, scope: NameScope) -> Error:
    """Other constructs are named after their keyword."""
    what, help = _CONSTRUCTS.get(type(node), (f"`{type(node).__name__.lower()}`", None))
    return scope.error(f"{what} is not part of the pipeline language", node, help)
