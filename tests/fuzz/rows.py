"""Random programs whose stages share rows or groups, or update them in place. Their results are exact."""

from tests.fuzz.draft import Extent, Source, Stage, Variable, subscript
from tests.fuzz.folds import fold_of

_H, _W, _K = (Extent(0, size, 1) for size in "HWK")
_TYPES = {"i32": 4, "u8": 1, "i16": 1, "f32": 4, "f16": 1, "bf16": 1}


def write_rows(draft):
    dice = draft.dice
    draft.sizes["H"], draft.sizes["K"] = min(draft.sizes["H"], 12), min(draft.sizes["K"], 5)
    if dice.chance(0.25):
        _write_norm(draft)
        return
    program = _Program(draft)
    for _ in range(dice.randint(1, 4)):
        dice.choice((program.add_statistic, program.add_statistic, program.add_points))()
    if dice.chance(0.15):
        program.add_total()
    program.add_points(is_last=True)
    if dice.chance(0.3):
        program.add_statistic(is_output=True)
    if dice.chance(0.35):
        program.add_column_total()
    if dice.chance(0.4):
        program.add_total()


def _write_norm(draft):
    """Statistics over any of the axes, as in a batch, group or channel norm."""
    dice = draft.dice
    axes = dict(list(zip("nzyx", (Extent(dice.choice((2, 5))), _K, _H, _W), strict=True))[-dice.randint(2, 4) :])
    kept = [name for name in axes if dice.chance(0.4)][: len(axes) - 1] or [next(iter(axes))]
    pure, shape = tuple(Variable(*each) for each in axes.items()), tuple(axes.values())
    loops = tuple(Variable(f"r{name}", extent) for name, extent in axes.items() if name not in kept)
    clauses = [f"for {each.name} in range({each.extent})" for each in loops]
    in_place, totals = dice.chance(0.4), []
    src = draft.declare("InOut" if in_place else "In", dice.choice(("i32", "i16", "u8")), shape, "a")
    term = f"i32({subscript(src.name, [name if name in kept else f'r{name}' for name in axes])})"
    for _ in range(dice.randint(1, 2)):
        own = tuple(each for each in pure if each.name in kept)
        total = draft.declare("Out", "i32", tuple(each.extent for each in own), "out")
        at = subscript(total.name, kept)
        if dice.chance(0.3):
            draft.lines += [f"{at} = 1", *("    " * n + f"{clause}:" for n, clause in enumerate(clauses))]
            draft.lines.append("    " * len(clauses) + f"{at} += {term}")
            draft.stages.append(Stage(total.name, total, own))
        else:
            draft.lines.append(f"{at} = i32({dice.choice(('sum', 'max'))}({term} {' '.join(clauses)}))")
            draft.stages.append(Stage(total.name, total, own, nests=[loops]))
        term, totals = f"({term} ^ {at})", [*totals, at]
    out = src if in_place else draft.declare("Out", "i32", shape, "out")
    value = " - ".join([f"i32({subscript(src.name, axes)})", *totals])
    draft.lines.append(f"{subscript(out.name, axes)} = {out.types[0]}({value})")
    draft.stages.append(Stage(out.name, out, pure, nests=[()], is_update=in_place))


class _Program:
    def __init__(self, draft):
        self.draft, self.dice = draft, draft.dice
        dice = draft.dice
        self.type = dice.weighted(_TYPES)
        self.is_float = self.type[0] in "fb"
        self.wide = "f32" if self.is_float else "i32"
        self.outer = dice.weighted({("y",): 5, ("z", "y"): 2})
        self.group = dice.weighted({0: 5, 2: 0.5, 8: 1, 16: 1, 32: 1, 40: 0.5, 64: 1})
        self.is_ragged = self.group and dice.chance(0.3)
        if self.group and not self.is_ragged:
            draft.sizes["W"] = max(1, draft.sizes["W"] // self.group)
        self.scale = 1 if self.is_ragged else self.group or dice.choice((1, 1, 2))
        self.outer_shape = (_K, _H)[-len(self.outer) :]
        self.shape = (*self.outer_shape, _W._replace(scale=self.scale))
        self.width = f"({self.shape[-1]})"
        self.points = [draft.declare("In", self.type, self.shape, "a").name]
        self.updated = draft.declare("InOut", self.type, self.shape, "u") if dice.chance(0.5) else None
        self.points += [self.updated.name] if self.updated else []
        self.weights = draft.declare("In", self.type, self.shape[-1:], "w").name
        self.lengths = draft.declare("In", "u8", self.outer_shape, "n").name
        self.of_rows, self.of_groups = [], []

    def _at(self, name, *last):
        return f"{self.wide}({subscript(name, [*self.outer, *last])})"

    def _value(self, x, group, depth=2):
        """`group` is None where only a row's statistics can be used."""
        dice = self.dice
        if depth and dice.chance(0.75):
            a, b = (self._value(x, group, depth - 1) for _ in "ab")
            forms = [
                "({} - {})",
                "max({}, {})",
                "({} * {})",
                "({} + {})",
                "({} / {})" if self.is_float else "({} ^ {})",
            ]
            forms += [
                f"({{}} if {x} < {self._at(self.lengths)} else {{}})",
                f"({{}} if {self._at(self.lengths)} > 99 else {{}})",
            ]
            return dice.choice(forms).format(a, b)
        leaves = [
            self._at(dice.choice(self.points), x),
            self._at(self.points[-1], x),
            f"{self.wide}({self.weights}[{x}])",
        ]
        leaves += [self._at(name) for name in self.of_rows[-2:]]
        return dice.choice(leaves + [self._at(name, group) for name in self.of_groups[-2:] if group])

    def _define(self, source, last, text, loops=(), is_update=False):
        names = [*self.outer, *last][-len(source.shape) :]
        self.draft.lines.append(f"{subscript(source.name, names)} = {text}")
        pure = tuple(Variable(*each) for each in zip(names, source.shape, strict=True))
        self.draft.stages.append(Stage(source.name, source, pure, nests=[loops], is_update=is_update))
        return source.name

    def _source(self, shape, type, is_output):
        if is_output:
            return self.draft.declare("Out", type, shape, "out")
        return Source(self.draft.name("f"), (type,), shape, "function")

    def _reduction(self, term, clause):
        if self.draft.has_folds and self.dice.chance(0.75):
            return fold_of(self.draft, lambda _: term, clause, self.wide, can_rank=True)
        kind = self.dice.choice(("max", "min", "argmax", *["sum"] * (not self.is_float)))
        term = f"abs({term})" if kind == "max" and self.dice.chance(0.5) else term
        return f"{self.wide}({kind}({term} {clause}))"

    def add_statistic(self, is_output=False):
        dice, is_output = self.dice, is_output or self.dice.chance(0.5)
        if self.group and dice.chance(0.75):
            x = f"(g * {self.group} + k)"
            clause = f"for k in range({self.group})" + f" if {x} < W" * self.is_ragged
            text, loop = self._reduction(self._value(x, "g"), clause), Variable("k", Extent(self.group))
            source = self._source((*self.outer_shape, _W), self.wide, is_output and not self.is_ragged)
            self.of_groups.append(self._define(source, ["g"], text, (loop,)))
            return
        stop = dice.choice((self.width, self.width, f"min({self._at(self.lengths)}, {self.width})"))
        text = self._reduction(self._value("k", None), f"for k in range({stop if not self.is_float else self.width})")
        if dice.chance(0.3):
            picked = self._at(self.points[-1], f"min({subscript(self.lengths, self.outer)}, {self.width} - 1)")
            text = f"({text} - {picked} if {self.width} > 0 else 0)"
        source = self._source(self.outer_shape, self.wide, is_output)
        self.of_rows.append(self._define(source, [], text, (Variable("k", self.shape[-1]),)))

    def _partner(self):
        half = f"({self.width} // 2)"
        found = [f"{self.width} - 1 - x", f"x + {half} if x < {half} else x - {half}", "max(x - 1, 0)"]
        return self.dice.choice(found + ["x ^ 1", f"(x + {half}) % {self.width}"] * (self.scale % 2 == 0))

    def add_points(self, is_last=False):
        dice = self.dice
        group = f"x >> {self.group.bit_length() - 1}" if self.group in (8, 32) else f"x // {self.group}"
        text = self._value("x", group)
        if is_last:
            used = [*(self._at(name) for name in self.of_rows), *(self._at(name, group) for name in self.of_groups)]
            text = " + ".join([text, *used])
        if self.updated and dice.chance(0.6):
            if dice.chance(0.5):
                old = self._define(self._source(self.shape, self.wide, False), ["x"], self._at(self.updated.name, "x"))
                text += f" - {self._at(old, self._partner())}"
            self._define(self.updated, ["x"], f"{self.type}({text})", is_update=True)
        else:
            source = self._source(self.shape, self.type, is_last or dice.chance(0.5))
            self.points.append(self._define(source, ["x"], f"{self.type}({text})"))

    def add_column_total(self):
        loops = tuple(Variable(*each) for each in zip(self.outer, self.outer_shape, strict=True))
        clauses = " ".join(f"for {each.name} in range({each.extent})" for each in loops)
        kind = self.dice.choice(("max", "min") if self.is_float else ("sum", "sum", "max"))
        text = f"{self.wide}({kind}({self._value('x', None)} {clauses}))"
        self._define(self._source(self.shape[-1:], self.wide, True), ["x"], text, loops)

    def add_total(self):
        """Of all points, or of each plane."""
        kept = self.outer[: self.dice.randint(0, len(self.outer) - 1)]
        loops = tuple(Variable(*each) for each in zip((*self.outer, "x"), self.shape, strict=True))
        clauses = " ".join(f"for {each.name} in range({each.extent})" for each in loops[len(kept) :])
        clauses += f" if {self._at(self.points[0], 'x')} > 1" * self.dice.chance(0.2)
        kind = self.dice.choice(("max", "min") if self.is_float else ("sum", "sum", "max"))
        source = self._source(self.shape[: len(kept)], self.wide, True)
        value = self._value("x", f"x // {self.group}")
        self.draft.lines.append(f"{subscript(source.name, kept)} = {self.wide}({kind}({value} {clauses}))")
        self.draft.stages.append(Stage(source.name, source, loops[: len(kept)], nests=[loops[len(kept) :]]))
