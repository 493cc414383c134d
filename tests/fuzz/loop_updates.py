"""Random updates written as loops over parts of an array: shifted, stepped, mirrored or ragged. Results are exact."""

from typing import NamedTuple

from tests.fuzz.draft import Extent, Source, Stage, Variable, subscript

_H, _W = (Extent(0, size, 1) for size in "HW")


class _Walk(NamedTuple):
    """Along one axis. Every index is inside it."""

    headers: list[str]
    stored: str
    read: list[str]


def write_loop_updates(draft):
    dice = draft.dice
    draft.sizes["H"], draft.sizes["W"] = min(draft.sizes["H"], 9), min(draft.sizes["W"], 150)
    shapes = {(_H, _W): 6, (_W,): 1.5, (_H, _W, Extent(dice.choice((2, 3, 4)))): 2, (_W, _W): 1}
    shape = dice.weighted(shapes)
    if shape == (_W, _W):
        draft.sizes["W"] = min(draft.sizes["W"], 36)
    program = _Program(draft, shape)
    for _ in range(dice.choice((1, 1, 2, 2, 3))):
        program.update()
    program.finish()


class _Program:
    def __init__(self, draft, shape):
        self.draft, self.dice, self.shape = draft, draft.dice, shape
        self.type = self.dice.choice(("i32", "u8", "u8", "i16", "f32", "i64"))
        self.names = "x" if len(shape) == 1 else "yxc"[: len(shape)]
        self.points = tuple(
            Variable(name, extent, extent.constant) for name, extent in zip(self.names, shape, strict=True)
        )
        self.source = draft.declare("In", self.type, shape, "a").name
        self.keys = draft.declare("In", "u8", shape, "b").name
        kind = self.dice.choice(("InOut", "InOut", "Out", "function"))
        if kind == "function":
            self.array = Source(draft.name("f"), (self.type,), shape, kind)
        else:
            self.array = draft.declare(kind, self.type, shape, "f")
        if kind != "InOut":
            self._define(self.array, self.dice.choice(("1", subscript(self.source, self.names))))

    def _define(self, source, value):
        self.draft.lines.append(f"{subscript(source.name, self.names)} = {self.type}({value})")
        self.draft.stages.append(Stage(source.name, source, self.points, nests=[()]))

    def _parameter(self, low, high):
        return f"clamp(i64({self.draft.parameter('i32')}), {low}, {high})"

    def _walk(self, v, size, outer):
        """`outer` is the walk of the first axis, if that has a loop."""
        kinds = {self._margins: 4, self._pairs: 2, self._half: 1, self._shifted: 2, self._digits: 1, self._ends: 0.5}
        kinds |= {self._ragged: 4} if outer else {}
        return self.dice.weighted(kinds)(v, size, outer)

    def _margins(self, v, size, outer):
        before, after, step = (self.dice.choice(each) for each in ((0, 0, 1, 2, 5), (0, 0, 1, 3), (1, 1, 1, 2, 3)))
        bounds = (before, f"{size} - {after}", step)
        if self.dice.chance(0.25):
            bounds = (f"{size} - {after + 1}", before - 1, -step)
        read = [f"{v} + {n}" for n in range(-before, after + 1)]
        return _Walk([f"for {v} in range({', '.join(map(str, bounds))}):"], v, [*read, f"{size} - 1 - {v}", "0"])

    def _pairs(self, v, size, outer):
        step = self.dice.choice((2, 2, 3))
        read = [f"{step} * {v} + {n}" for n in range(step + 1)]
        return _Walk([f"for {v} in range(({size} - 1) // {step}):"], self.dice.choice(read), [*read, v])

    def _half(self, v, size, outer):
        read = [v, f"{size} - 1 - {v}", f"{v} + {size} // 2"]
        return _Walk([f"for {v} in range({size} // 2):"], self.dice.choice(read), read)

    def _shifted(self, v, size, outer):
        reach = self.dice.choice((1, 3, 16))
        read = [v, f"{v} + {reach}", f"{v} + {self._parameter(0, reach)}"]
        return _Walk([f"for {v} in range({size} - {reach}):"], self.dice.choice(read), read)

    def _digits(self, v, size, outer):
        stride = self.dice.choice((2, 4, 8, self._parameter(1, 9)))
        count = f"{stride} + {self.dice.choice((0, 0, 0, -1, 1))}"
        headers = [f"for {v} in range(({size} - 1) // {stride}):", f"for {v}i in range({count}):"]
        read = [f"{stride} * {v} + {v}i", f"{stride} * {v}", f"{stride} * ({v} + 1) - {v}i"]
        return _Walk(headers[:: self.dice.choice((1, 1, -1))], self.dice.choice((read[0], *read[::2])), read)

    def _ends(self, v, size, outer):
        read = ["0", f"{size} - 1", f"{size} // 2"]
        return _Walk([], self.dice.choice(read), read)

    def _ragged(self, v, size, outer):
        y, key = outer.stored, f"i64({self._key_of_row(outer)})"
        bounds = [f"min({y} + 1, {size})", f"{y} + 1, {size}", f"({y}) % 2, {size}, 2", f"min({key}, {size})"]
        bounds += [f"{key} % 7, {size}", f"{size} - 1, {y}, -1", f"{key} % 5, min({key}, {size}), 3"]
        bounds += [f"max({y} - {self._parameter(0, 9)}, 0), min({y} + 4, {size})"]
        read = [v, f"{size} - 1 - {v}", f"max({v} - 1, 0)", f"min({v} + 1, {size} - 1)", f"min({y}, {size} - 1)"]
        return _Walk([f"for {v} in range({self.dice.choice(bounds)}):"], self.dice.choice((v, v, v, read[1])), read)

    def _key_of_row(self, outer):
        return subscript(self.keys, [outer.stored, *"00"[: len(self.shape) - 1]])

    def _guard(self, walks):
        y, x = walks[0].stored, walks[min(1, len(walks) - 1)].stored
        here = [each.stored for each in walks]
        tests = [f"({x} + {y}) % 2 == {self.dice.randrange(2)}", f"{x} <= {y}", f"2 * ({y}) + 3 < {x}"]
        tests += [f"{x} < {self._key_of_row(walks[0])}", f"{x} >= {self._parameter(0, 99)}"]
        tests += [f"{subscript(self.keys, here)} > 99", f"{self._read(self.array.name, walks)} > 1"]
        return f"if {' and '.join(self.dice.sample(tests, self.dice.choice((1, 1, 2))))}:"

    def _read(self, name, walks):
        indices = [self.dice.choice(each.read) if self.dice.chance(0.5) else each.stored for each in walks]
        is_square = self.shape == (_W, _W) and all(each.headers for each in walks)
        return subscript(name, indices[:: -1 if is_square and self.dice.chance(0.4) else 1])

    def update(self):
        dice, walks, pure = self.dice, [], []
        for point in self.points:
            if dice.chance(0.25) and self.array.kind != "function":
                pure.append(point)
                walks.append(_Walk([], point.name, [point.name]))
            else:
                outer = walks[0] if walks and walks[0].headers else None
                walks.append(self._walk(point.name, str(point.extent), outer))
        if len(walks) > 1 and walks[0].headers and walks[1].headers and dice.chance(0.1):
            walks[0] = walks[0]._replace(stored=f"({walks[1].stored}) % {self.shape[0]}")
        names = dice.choices((self.array.name, self.source), (dice.choice((0, 1, 3)), 1), k=dice.randint(1, 3))
        value = dice.choice((" + ", " - ")).join(self._read(name, walks) for name in names)
        headers = [line for each in walks for line in each.headers] + [self._guard(walks)] * dice.chance(0.35)
        lines = [*headers, f"{subscript(self.array.name, [each.stored for each in walks])} = {self.type}({value})"]
        self.draft.lines += ["    " * n + line for n, line in enumerate(lines)]
        loops = tuple(each for each in self.points if each not in pure)
        stage = Stage(self.array.name, self.array, tuple(pure), loops, is_update=True, is_serial=True, nests=[loops])
        self.draft.stages.append(stage)

    def finish(self):
        if self.array.kind == "function" or self.dice.chance(0.2):
            mirrored = [*self.names[:-1], f"{self.shape[-1]} - 1 - {self.names[-1]}"]
            reads = (subscript(self.array.name, each) for each in (self.names, mirrored)[: self.dice.randint(1, 2)])
            self._define(self.draft.declare("Out", self.type, self.shape, "out"), " - ".join(reads))
