"""Programs that chain the idioms which have rewrites of their own. `python -m tests.fuzz.idioms FIRST COUNT`.

Each rewrite is tested alone elsewhere. Here two or three meet: on one array, twice in a row, and through old values.
"""

import os
import random
import re
import sys

import vecc
from tests.support import assert_agrees
from vecc.sources import TextSource
from vecc.targets import Options, find_target, gpu_target

_SHAPES = {"image": "H, W", "row": "H", "column": "W", "cell": "H, 8", "bin": "256"}
_POINTS = {"image": "y, x", "row": "y", "column": "x", "cell": "y, i", "bin": "i"}
_SQUARE = "for j in range(-2, 3) for k in range(-3, 4)"
# `{a}` and `{b}` are images, `{r}` has a value for each row, `{c}` for each column, `{e}` for each cell and `{h}` for
# each bin. All can be read at any point. `{f}` is the array that is written.
_VALUES = {
    "image": (
        "{a}[y, x] * 3 - {b}[y, x]",
        "{a}[y - 1, x] + {a}[y + 1, x] + {a}[y, x - 2] - {b}[y, x + 1]",
        "{a}[y, x] - {r}[y] + {c}[x]",
        "{a}[y, x] + {h}[u8({b}[y, x])] + {e}[y, x % 8]",
        "{a}[y, x] - max({a}[y, k] for k in range(W))",
        "{a}[y, x] + sum({b}[k, x] for k in range(H))",
        "{a}[y, x ^ 1] - {a}[y, W - 1 - x]",
        "{a}[x, y]",
        " + ".join(f"{{a}}[y, x + {k}]" for k in range(-3, 4)),
        f"max({', '.join(f'{{a}}[y + {k}, x]' for k in range(8))})",
        "sum({a}[y, k] for k in range(x + 1))",
        "min({a}[k, x] for k in range(y, H))",
        "sum({a}[y, x + k] for k in range(-20, 21))",
        "max({a}[y + k, x] for k in range(-R, R + 1))",
        f"sum({{a}}[y + j, x + k] {_SQUARE})",
        f"argmin(sum(absd(u8({{a}}[y + j, x + k]), u8({{b}}[y + j, x + k - d])) {_SQUARE}) for d in range(9))",
    ),
    "row": (
        "{r}[y - 1] + {e}[y, 3]",
        "sum({a}[y, k] for k in range(W))",
        "{r}[argmin({r}[k] ^ y for k in range(H))]",
        "argmax({a}[y, k] - {c}[k] for k in range(W))",
        "sum({a}[y, k] - {r}[y] for k in range(W) if {b}[y, k] > 0)",
    ),
    "column": ("{c}[x + 1] + 2", "sum({a}[k, x] * {r}[k] for k in range(H))", "max({a}[k, x] for k in range(H))"),
    "cell": ("{r}[y] + i", "{e}[y, 7 - i]", "sum({a}[y, k] for k in range(W) if {b}[y, k] % 8 == i)"),
    "bin": (
        "{h}[i - 1] + 1",
        "sum(1 for j in range(H) for k in range(W) if u8({a}[j, k]) == i)",
        "max({c}[k] for k in range(W) if u8({a}[0, k]) == i)",
        "sum({h}[k] for k in range(i + 1))",
    ),
}
_UPDATES = {
    "image": (
        ("k in range(1, W)", "{f}[y, k] += {f}[y, k - 1] + {a}[y, k]"),
        ("k in range(H - 2, -1, -1)", "{f}[k, x] = max({f}[k + 1, x], {f}[k, x]) - {r}[k]"),
        ("k in range(1, H)", "{f}[k, x] = {f}[k - 1, x] + sum({a}[k, j] for j in range(W))"),
        ("k in range(H, 0, -1)", "{f}[y, x] = {f}[y, x] * 3 + k"),
        ("k in range(-4, 5)", "{f}[y, x] += {a}[y, x + k]"),
        ("k in range(W)", "{f}[y, {a}[y, k] % W] = {b}[y, k]"),
        ("k in range(H)", "{f}[{r}[k] % H, x] = {f}[{r}[k] % H, x] * 3 + {a}[k, x]"),
        ("j in range(1, H)", "k in range(1, W)", "{f}[j, k] += {f}[j - 1, k] + {f}[j, k - 1] - {f}[j - 1, k - 1]"),
    ),
    "row": (
        ("k in range(W)", "{f}[y] += {a}[y, k]"),
        ("k in range(W)", "{f}[y] = max({f}[y], {a}[y, k] - {r}[y])"),
        ("k in range(W)", "{f}[y] = {f}[y] * 31 + {a}[y, k]"),
        ("k in range(H)", "{f}[y] = min({f}[y], sum({a}[y, j] ^ {b}[k, j] for j in range(W)))"),
    ),
    "column": (("k in range(H)", "{f}[x] += {a}[k, x]"), ("k in range(1, W)", "{f}[k] += {f}[k - 1]")),
    "cell": (
        ("k in range(W)", "{f}[y, {a}[y, k] % 8] = {f}[y, {a}[y, k] % 8] * 3 + {e}[y, 1]"),
        ("k in range(W)", "{f}[y, {a}[y, k] % 8] += {r}[y]"),
    ),
    "bin": (
        ("j in range(H)", "k in range(W)", "{f}[u8({a}[j, k])] += 1"),
        ("k in range(W)", "{f}[u8({c}[k])] = {f}[u8({c}[k])] * 3 + k"),
        ("k in range(W)", "{f}[u8({c}[k])] = {h}[k]"),
        ("j in range(H)", "d in range(2)", "k in range(W)", "{f}[0] = {f}[0] * 3 + shape[j, k] + d"),
        ("k in range(1, 256)", "{f}[k] += {f}[k - 1]"),
    ),
}
_MADE_NAMES = ("part", "block", "cells", "cell", "other", "tap", "_0", "_1", "step", "copy", "x_block")
_KINDS = {"a": "image", "b": "image", "r": "row", "c": "column", "e": "cell", "h": "bin"}


class _Program:
    def __init__(self, dice):
        self.dice, self.type = dice, dice.choice(("i32", "i32", "i64"))
        self.lines = ["R: i32", "shape: In[u8, H, W]", "assume(H > 0, W > 0)"]
        self.arrays = {kind: [] for kind in _SHAPES}
        self.readable = {kind: [] for kind in _SHAPES}
        self.functions, self.updated = [], set()

    def _name(self, prefix):
        return f"{prefix}{len(self.lines)}"

    def _declare(self, direction, kind):
        self.lines.append(f"{(name := self._name('v'))}: {direction}[{self.type}, {_SHAPES[kind]}]")
        return name

    def _keep(self, name, kind):
        """Later statements may read it as it stands now."""
        edges = self.dice.choice(("clamp_edges({}", "clamp_edges({}", "mirror_edges({}", "constant_edges({}, 3"))
        self.lines.append(f"{(kept := self._name('e'))} = {edges.format(name)}, shape=({_SHAPES[kind]},))")
        self.readable[kind].append(kept)

    def _filled(self, template, target):
        names = {"f": target}
        for key, kind in _KINDS.items():
            if f"{{{key}}}" in template:
                if not self.readable[kind]:
                    self._keep(self._declare("In", kind), kind)
                names[key] = self.dice.choice([*self.readable[kind], self.readable[kind][-1]])
        return re.sub(
            r"(\w) in range\((?:(-\d+), )?(\w+)\)", lambda loop: self._respelled(loop, template), template
        ).format(**names)

    def _respelled(self, loop, template):
        """Sometimes backwards, in longer steps or from another start, unless it indexes an array with no edges."""
        variable, start, stop = loop.groups("0")
        is_bounded = any(each in template for each in (f"{{f}}[{variable}", f"{{f}}[y, {variable}", "shape["))
        if self.dice.random() < 0.6 or is_bounded:
            return loop[0]
        bounds = self.dice.choice(
            ("{1} - 1, {0} - 1, -1", "{1}, {0}, -1", "{0}, {1}, 2", "{0} + 1, {1}", "{0}, R", "{1}, {0}, -3")
        )
        return f"{variable} in range({bounds.format(start, stop)})"

    def _assign(self, name, kind, operator, value):
        self.lines.append(self._filled(f"{{f}}[{_POINTS[kind]}] {operator} {self.type}({value})", name))

    def _update(self, name, kind, idiom):
        if isinstance(idiom, str):
            self._assign(name, kind, self.dice.choice(("=", "+=")), idiom)
            return
        *loops, (target, operator, value) = *idiom[:-1], idiom[-1].partition(" += " if "+=" in idiom[-1] else " = ")
        lines = [*(f"for {loop}:" for loop in loops), f"{target}{operator}{self.type}({value})"]
        self.lines.append(self._filled("\n".join("    " * n + line for n, line in enumerate(lines)), name))

    def step(self, kind, idiom):
        role = self.dice.choice(("Out", "Out", "InOut", *["function"] * 3, *["old"] * 6 * bool(self.arrays[kind])))
        if role == "old":
            name = self.dice.choice(self.arrays[kind])
        else:
            self.arrays[kind].append(name := self._name("f") if role == "function" else self._declare(role, kind))
            self.functions += [(name, kind)] * (role == "function")
        if role in ("Out", "function"):
            self._assign(
                name, kind, "=", idiom if isinstance(idiom, str) else self.dice.choice(("0", _VALUES[kind][0]))
            )
        if role in ("InOut", "old") or not isinstance(idiom, str):
            if self.dice.random() < 0.4:
                self._keep(name, kind)
            self._update(name, kind, idiom)
            self.updated.add(name)
        if self.dice.random() < 0.8:
            self._keep(name, kind)

    def text(self):
        for name, kind in self.functions:
            self._assign(self._declare("Out", kind), kind, "=", f"{name}[{_POINTS[kind]}] + 1")
            if name not in self.updated and self.dice.random() < 0.6:
                self.lines.append(f"{name}.{self.dice.choice(('inline', 'inline', 'compute_root'))}()")
        # The compiler gives such names to loops of its own.
        names = dict(zip("ijkd", self.dice.sample(_MADE_NAMES, 4), strict=True)) if self.dice.random() < 0.3 else {}
        return re.sub(r"\b[ijkd]\b", lambda found: names.get(found[0], found[0]), "\n".join(self.lines) + "\n")


def random_idioms(dice):
    program, kinds, idiom = _Program(dice), dice.choices([*_SHAPES, "image", "image"], k=2), None
    for _ in range(dice.choice((2, 3, 3, 4, 5))):
        if idiom is None or dice.random() < 0.75:
            kind = dice.choice(kinds)
            idiom = dice.choice((*_VALUES[kind], *_UPDATES[kind]))
        program.step(kind, idiom)
    return program.text()


def check_idioms(seed):
    dice = random.Random(seed)
    text, on_cpu = random_idioms(dice), dice.random() < 0.35
    typical = {"H": dice.choice((16, 1024, 2048, 1 << 16)), "W": dice.choice((64, 1024, 4096)), "R": 32}
    target = find_target("cpu", "native") if on_cpu else gpu_target("cuda", "sm_90")
    options = Options(target, sizes=tuple(typical.items()), random_picks=dice.choice((None, seed)))
    sizes = {"H": dice.choice((1, 3, 9)), "W": dice.choice((1, 7, 37, 70)), "R": dice.choice((-1, 2, 40))}
    try:
        pipeline = vecc.Pipeline(TextSource("idioms.vp", text), options)
        assert_agrees(pipeline, sizes, dice.choice(("aligned", "dense")), device="cpu" if on_cpu else "emulator")
    except Exception as error:
        error.add_note(f"seed {seed}, {target.name}, {typical}, picks {options.random_picks}, {sizes}:\n{text}")
        raise


if __name__ == "__main__":
    os.environ["VECC_VERIFY"] = "1"
    first, count = map(int, sys.argv[1:])
    for each in range(first, first + count):
        check_idioms(each)
