"""Random programs whose updates read their own array and its older versions. Their results are exact."""

from tests.fuzz.draft import Extent, Source, Stage, Variable, subscript

_H, _W = (Extent(0, size, 1) for size in "HW")
_Y, _X = Variable("y", _H), Variable("x", _W)
_WRAPPERS = ("clamp_edges({}, shape=(H, W))", "mirror_edges({}, shape=(H, W))", "wrap_edges({}, shape=(H, W))")
_WRAPPERS += ("constant_edges({}, 3, shape=(H, W))",)


def write_self_reads(draft):
    dice = draft.dice
    draft.sizes["H"], draft.sizes["W"] = min(draft.sizes["H"], 6), min(draft.sizes["W"], 150)
    program = _Program(draft)
    image_updates = (program.stencil, program.window, program.recurrence, program.recurrence, program.scatter)
    updates = dice.choice((image_updates, image_updates, (*image_updates, program.total), (program.total,)))
    for _ in range(dice.choice((1, 2, 2, 3))):
        if dice.chance(0.6):
            program.name_old_values()
        dice.choice(updates)()
    program.finish()


class _Program:
    """It updates an image, and a total for each row."""

    def __init__(self, draft):
        self.draft, self.dice = draft, draft.dice
        self.type = self.dice.choice(("i32", "i32", "i64", "u8", "f32"))
        self.keys = draft.declare("In", "u8", (_H, _W), "b").name
        # These can be read at every point.
        self.planes = [self._wrapped(draft.declare("In", self.type, (_H, _W), "a").name)]
        self.old_totals, self.arrays = [], {}

    def _wrapped(self, name):
        self.draft.lines.append(f"{(edge := self.draft.name('edge'))} = {self.dice.choice(_WRAPPERS).format(name)}")
        return edge

    def _array(self, *pure):
        if pure not in self.arrays:
            shape, kind = tuple(each.extent for each in pure), self.dice.choice(("InOut", "InOut", "Out", "function"))
            if kind == "function":
                source = Source(self.draft.name("f"), (self.type,), shape, kind)
            else:
                source = self.draft.declare(kind, self.type, shape, "f")
            if kind != "InOut":
                self._define(source, pure, self.dice.choice(("0", "2", self._tap("y", "x" if _X in pure else "0"))))
            self.arrays[pure] = source
        return self.arrays[pure]

    def _define(self, source, pure, value):
        self.draft.lines.append(f"{subscript(source.name, [each.name for each in pure])} = {self.type}({value})")
        self.draft.stages.append(Stage(source.name, source, pure, nests=[()]))

    def _update(self, source, pure, headers, point, value, extent=_W):
        """`extent` is how many steps or terms each point takes."""
        lines = [*headers, f"{source.name}[{point}] = {self.type}({value})"]
        self.draft.lines += ["    " * n + line for n, line in enumerate(lines)]
        loops = (Variable("k", extent),)
        self.draft.stages.append(Stage(source.name, source, pure, loops, is_update=True, is_serial=True, nests=[loops]))

    def _plane(self):
        return self.dice.choice((*self.planes, self.planes[-1]))

    def _tap(self, y, x, plane=None):
        dy, dx = (self.dice.choice((0, 0, 0, 1, -1, 2, -3)) for _ in "yx")
        return f"{plane or self._plane()}[{y} + {dy}, {x} + {dx}]"

    def _combined(self, a, b):
        forms = ("({} + {})", "({} + {})", "({} + {})", "({} - {})", "max({}, {})", "min({}, {})", "({} * {} + 1)")
        return self.dice.choice(forms).format(a, b)

    def _generator(self, term, clause):
        """Never a float sum, whose order is the compiler's to choose."""
        kind = self.dice.choice(("max", "min", *["sum"] * 3 * (self.type != "f32")))
        return f"{self.type}({kind}({term} {clause}))"

    def _row_term(self, y, x):
        return self.dice.choice((self._tap(y, x), self._tap(y, x), *(f"{each}[{y}]" for each in self.old_totals)))

    def name_old_values(self):
        if (_Y,) in self.arrays:
            self.draft.lines.append(f"{(old := self.draft.name('old'))} = {self.arrays[_Y,].name}")
            self.old_totals.append(old)
            if (_Y, _X) not in self.arrays:
                return
        self.planes.append(self._wrapped(self._array(_Y, _X).name))
        for _ in range(self.dice.choice((0, 0, 1, 2))):
            derived = Source(self.draft.name("g"), (self.type,), (_H, _W), "function")
            taps = [self._tap("y", "x", self.planes[-1]) for _ in range(self.dice.randint(1, 4))]
            window = self._generator(f"{self.planes[-1]}[y, x + j]", "for j in range(-4, 5)")
            self._define(derived, (_Y, _X), window if self.dice.chance(0.3) else " + ".join(taps))
            self.planes.append(self._wrapped(derived.name) if self.dice.chance(0.4) else derived.name)

    def stencil(self):
        image = self._array(_Y, _X)
        value = " + ".join(self._row_term("y", "x") for _ in range(self.dice.randint(1, 4)))
        guard = [f"if {self.keys}[y, x] > 99:"] * self.dice.chance(0.2) * (image.kind != "function")
        self._update(image, (_Y, _X), guard, "y, x", self._combined(f"{image.name}[y, x]", value), Extent(1))

    def window(self):
        dice, image = self.dice, self._array(_Y, _X)
        here, length = f"{image.name}[y, x]", dice.choice((3, 9, 12, 17))
        term = f"{self._plane()}[{dice.choice(('y, x + k', 'y, x - k', 'y + k - 4, x'))}]"
        term, clause = self._combined(here, term) if dice.chance(0.3) else term, f"for k in range({length})"
        headers, value = ([], self._generator(term, clause)) if dice.chance(0.5) else ([f"{clause}:"], term)
        self._update(image, (_Y, _X), headers, "y, x", self._combined(here, value), Extent(length))

    def recurrence(self):
        dice, image = self.dice, self._array(_Y, _X)
        is_down, sign = dice.chance(0.25), dice.choice((1, 1, -1))
        size, point, pure = ("H", "{}, x", _X) if is_down else ("W", "y, {}", _Y)
        lags = dice.choice(((1,), (1,), (1,), (2,), (1, 2), (1, 3), (20,), (20, 40), (20, 1)))
        lags += dice.choice(((), (), (0,), (0,), (-1,), (-lags[0],)))
        reads = [f"{image.name}[{point.format(f'k - {sign * lag}')}]" for lag in lags]
        value = self._tap(*point.format("k").split(", "))
        if dice.chance(0.2):
            value = self._generator(
                f"{image.name}[{point.format(f'k - {sign} * j')}]", f"for j in range({lags[0] + 1})"
            )
        for read in reads:
            value = self._combined(read, value)
        behind, ahead = max(lags), max(0, -min(lags))
        if dice.chance(0.3):
            counted = "k" if sign > 0 else f"{size} - 1 - k"
            is_first = f"{counted} == 0" if behind == 1 else f"{counted} < {behind}"
            behind, value = 0, f"{self._tap(*point.format('k').split(', '))} if {is_first} else {value}"
        bounds = f"{behind}, {size} - {ahead}" if sign > 0 else f"{size} - {behind + 1}, {ahead - 1}, -1"
        self._update(image, (pure,), [f"for k in range({bounds}):"], point.format("k"), value, _H if is_down else _W)

    def scatter(self):
        dice, image = self.dice, self._array(_Y, _X)
        key = dice.choice((f"min(i64({self.keys}[y, k]) % 16, W - 1)", "k // 3", "W - 1 - k"))
        headers = ["for k in range(W):"]
        if image.kind == "function":
            headers.insert(0, "for y in range(H):")
        value = self._tap("y", "k") if dice.chance(0.7) else f"{image.name}[y, k]"
        value = self._combined(f"{image.name}[y, {key}]", value) if dice.chance(0.7) else value
        self._update(image, (_Y,), headers, f"y, {key}", value)

    def total(self):
        dice, totals = self.dice, self._array(_Y)
        here, term = f"{totals.name}[y]", self._combined(self._tap("y", "k"), self._row_term("y", "k"))
        first, stop = dice.choice((0, 0, 2)), dice.choice(("W", "W", "W - 3", f"min(W, {self._key_of_row()})"))
        clause, test = f"for k in range({first}, {stop})", f"if {self._tap('y', 'k')} > {dice.choice((here, '1'))}"
        term, is_filtered = self._combined(here, term) if dice.chance(0.3) else term, dice.chance(0.3)
        if dice.chance(0.4):
            value = self._generator(term, f"{clause} {test}" if is_filtered else clause)
            self._update(totals, (_Y,), [], "y", self._combined(here, value))
        else:
            value = f"{term} if k == {first} else " * dice.chance(0.4) + self._combined(here, term)
            self._update(totals, (_Y,), [f"{clause}:", *[f"{test}:"] * is_filtered], "y", value)

    def _key_of_row(self):
        return f"(i64({self.keys}[clamp(y, 0, H - 1), 0]) % 9 if W > 0 and H > 0 else 0)"

    def finish(self):
        """A later stage reads the last version at other points, beside older ones."""
        if all(each.kind != "function" for each in self.arrays.values()) and self.dice.chance(0.3):
            return
        terms = [self._tap("y", "x", plane) for plane in self.planes[1:] if self.dice.chance(0.7)]
        terms += [f"{each}[y]" for each in self.old_totals]
        for pure, source in self.arrays.items():
            if _X in pure:
                edge = self._wrapped(source.name)
                terms += [self._tap("y", "x", edge) for _ in range(self.dice.randint(1, 3))]
            else:
                terms.append(f"{source.name}[{self.dice.choice(('y', 'y', 'H - 1 - y'))}]")
        self._define(self.draft.declare("Out", self.type, (_H, _W), "out"), (_Y, _X), " - ".join(terms))
