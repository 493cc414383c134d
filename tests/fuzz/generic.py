"""Random programs made generic: `python -m tests.fuzz.generic FIRST COUNT`.

Each gets `...` on every array, a choice of types, and an imported file for its helpers and tables. One call on a batch
must give what the program as it was gives on each member.
"""

import ast
import math
import os
import random
import sys
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

import vecc
from tests.fuzz.cases import generate
from tests.fuzz.runs import Run
from tests.support import DEVICE, laid_out
from vecc.files import ImportedFile
from vecc.frontend.values.builtins import BUILTINS
from vecc.sources import TextSource
from vecc.targets import Options

_SHAPES = ((), (1,), (3,), (2, 3), (2, 3), (3, 1, 2), (2, 2, 2), (2, 0))
_LAYOUTS = ("dense", "dense", "aligned", "odd", "reversed", "transposed", "stepped")


def _arrays(tree):
    """The names of buffers, functions, edge wrappers and old values."""
    names = set()
    for node in sorted((node for node in ast.walk(tree) if isinstance(node, ast.stmt)), key=lambda node: node.lineno):
        match node:
            case ast.AnnAssign(ast.Name(name), ast.Subscript()) | ast.Assign([ast.Subscript(ast.Name(name))]):
                names.add(name)
            case ast.Assign([ast.Name(name)], ast.Name(other) | ast.Call(_, [ast.Name(other), *_])) if other in names:
                names.add(name)
    return names


def _with_leading_axes(tree):
    arrays = _arrays(tree)
    for node in [node for node in ast.walk(tree) if isinstance(node, ast.Subscript)]:
        base = node.value
        while isinstance(base, ast.Call) and base.args:
            base = base.args[0]
        if isinstance(base, ast.Name) and (base.id in arrays or base.id in ("In", "Out", "InOut")):
            parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            parts.insert(base.id not in arrays, ast.Constant(...))
            node.slice = ast.Tuple(parts)


def _stands_alone(node):
    names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
    own = {part.id for part in names if isinstance(part.ctx, ast.Store)}
    own |= {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    is_named = isinstance(node, ast.FunctionDef) or (
        isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    )
    return is_named and all(part.id in own or part.id in BUILTINS for part in names)


def made_generic(text, other_type_first, has_schedule):
    """Facts are left out, since the batch is laid out anew."""
    tree = ast.parse("".join(line for line in text.splitlines(keepends=True) if not line.startswith("assume(")))
    tree.body = [node for node in tree.body if has_schedule or not isinstance(node, ast.Expr)]
    _with_leading_axes(tree)
    declared = [n.annotation.slice.elts[0] for n in tree.body if isinstance(getattr(n, "annotation", 0), ast.Subscript)]
    type = declared[0].id
    for element in (each for each in declared if each.id == type):
        element.id = "Chosen"
    other = "f32" if type == "f64" else "f64" if "f" in type else "i32" if type == "i64" else "i64"
    moved = [node for node in tree.body if _stands_alone(node)]
    names = ["Chosen", *(node.name if isinstance(node, ast.FunctionDef) else node.targets[0].id for node in moved)]
    choice = f"Chosen = {other} | {type}" if other_type_first else f"Chosen = {type} | {other}"
    parts = "\n".join([choice, *map(ast.unparse, moved)])
    main = [f"from parts import {', '.join(names)}", *(ast.unparse(node) for node in tree.body if node not in moved)]
    return TextSource("generic.vp", "\n".join(main), (ImportedFile("parts", "parts.vp", parts),))


def _load(case, device, rng):
    typical = case.typical and {**case.typical, "len(...)": rng.choice((2, 64, 4096))}
    options = Options(sizes=tuple(typical.items()), random_picks=case.picks)
    # It may not be well typed with the other type, and its schedule may not suit one more axis.
    for other_type_first in (True, False):
        with suppress(vecc.Error):
            return vecc.Pipeline(source := made_generic(case.text, other_type_first, True), options, device), source
    return vecc.Pipeline(source := made_generic(case.text, False, False), options, device), source


def check(seed):
    """False if the program as it was is refused."""
    rng, case = random.Random(seed), generate(seed)
    shape, device = rng.choice(_SHAPES), rng.choice(("cpu", DEVICE))
    try:
        plain = vecc.loads(case.text, target="cpu" if device == "cpu" else "cuda")
        runs = [Run(replace(case, seed=n), plain, case.scalars[0], case.layouts) for n in range(math.prod(shape) or 1)]
    except vecc.Error:
        return False
    arguments = dict(runs[0].before[0])
    for name in (buffer.name for buffer in plain.plan.buffers):
        members = np.stack([run.before[0][name] for run in runs])[: math.prod(shape)]
        arguments[name] = laid_out(members.reshape((*shape, *members.shape[1:])), rng.choice(_LAYOUTS))[0]
    pipeline, source = _load(case, device, rng)
    try:
        pipeline(**arguments)
        for run, place in zip(runs, np.ndindex(shape), strict=False):
            member = run.fresh()
            for name in (buffer.name for buffer in plain.plan.buffers if buffer.direction != "In"):
                member[0][name][...] = arguments[name][place]
            run.assert_right(member)
    except Exception as fault:
        raise AssertionError(f"seed {seed}, {device}, {shape}, {case.scalars[0]}:\n{source.text}") from fault
    return True


if __name__ == "__main__":
    os.environ["VECC_VERIFY"] = "1"
    first, count = map(int, sys.argv[1:])
    with np.errstate(all="ignore"):
        print(f"{sum(map(check, range(first, first + count)))} programs passed")
