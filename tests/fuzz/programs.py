"""Random algorithms. Inputs and functions are made when an expression wants to read one, so none is dead."""

from msgspec import Struct, field
from msgspec.structs import replace

from tests.fuzz.draft import Extent, Scope, Source, Stage, Variable, affine, subscript
from tests.fuzz.expressions import NUMBER_WEIGHTS, TYPE_WEIGHTS, Expressions, binned, cast, is_float, is_fp8, rounded

INEXACT = ("rsqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "erf", "atan2")
INEXACT += ("sigmoid", "hypot", "tan", "atan", "asin", "acos", "cbrt")
_MOST_INPUT_ELEMENTS = 60_000


class _Nest(Struct):
    """An update that is being written. `moving` has the axes that have no pure variable."""

    scope: Scope
    indices: list[str]
    moving: list[int]
    lines: list[str] = field(default_factory=list)

    @property
    def target(self):
        return self.scope.stage.source

    def add(self, line):
        self.lines.append("    " * sum(each.endswith(":") for each in self.lines) + line)

    def reads(self, indices):
        """Of each element of the target, with its type."""
        text, types = subscript(self.target.name, indices), self.target.types
        return [(text + f"[{n}]" * (len(types) > 1), type) for n, type in enumerate(types)]


def _combined(symbol, a, b, type):
    return rounded(f"{symbol}({a}, {b})" if symbol.isalpha() else f"{a} {symbol} {b}", type)


class Algorithm(Expressions):
    def __init__(self, draft):
        super().__init__(draft)
        # A large program takes several times as long to compile, and is not that much likelier to find a fault.
        self._is_large = self.dice.chance(0.2) and draft.theme != "tiles"
        self._functions_left = self.dice.choice((0, 1, 1, 2, 2, 3) if self._is_large else (0, 0, 1))
        self._has_stages = draft.theme in ("stages", "tiles")
        # A chain of plain stencils is the kind that gets large tiles, and wide accesses to them.
        self._is_chain = draft.theme == "tiles"
        if self._has_stages:
            self._functions_left = self.dice.choice((1, 1, 2, 2, 3) if draft.theme == "stages" else (1, 1, 2))
        self._being_updated = []
        # The plain histogram is the kind that gets private copies without a schedule.
        self._counts = draft.theme == "histogram" and self.dice.chance(0.55)

    def write(self):
        dice, theme, shape = self.dice, self.draft.theme, self._output_shape()
        for _ in range(dice.choice((1, 2, 2, 3)) if self._is_large or theme == "siblings" else 1):
            shape = shape if dice.chance(0.7) else self._output_shape()
            direction, type = (
                dice.weighted({"Out": 6, "InOut": theme in ("anything", "histogram")}),
                dice.weighted(TYPE_WEIGHTS),
            )
            if self._counts:
                type = dice.choice(("u32", "u32", "i32", "i64", "u16"))
            output = self.draft.declare(direction, type, shape, "out")
            for size in "WHK":
                if size not in self.draft.declared_sizes and dice.chance(
                    0.8 if theme in ("reduction", "histogram") or not shape else 0.3
                ):
                    self._new_input(dice.weighted(TYPE_WEIGHTS), [Extent(0, size, 1)])
            if direction == "Out" and is_float(type) and not is_fp8(type) and dice.chance(0.06):
                self._define_inexact(output)
                continue
            always_updated = direction == "InOut" or theme == "histogram"
            updates = self._update_count(1 if always_updated else 0.25 if theme == "anything" else 0.1)
            if direction == "Out":
                self._define(
                    output, 0 if updates and dice.chance(0.7) else dice.choice((1, 1, 2, 2, 2 + self._is_large)), 1
                )
            self.draft.sources.append(output)
            for _ in range(updates):
                self._update(output, 1)

    def _update_count(self, probability):
        return self.dice.chance(probability) * (1 + self.dice.chance(0.4 if self._is_large else 0.1))

    def _output_shape(self):
        dice = self.dice
        height, width = (Extent(dice.choice((0,) * 8 + (1, -1, -2)), size, 1) for size in "HW")
        if dice.chance(0.12):
            width = Extent(dice.choice((1, 2, 5, 8, 16, 17, 32, 48, 64, 100, 256)))
        if self.draft.theme == "tiles":
            return dice.choice(((width,), (height, width), (height, width), (height, width)))
        if self.draft.theme == "histogram" and dice.chance(0.75 if self._counts else 0.3):
            bins = (1 << dice.randint(10, 17)) + dice.choice((0, 0, 0, 1, -24))
            return (Extent(bins),) if dice.chance(0.8) else (Extent(bins >> 8), Extent(256))
        if self.draft.theme == "histogram":
            return dice.choice(
                ((Extent(64),) * self._counts, (Extent(7),), (Extent(16),), (Extent(256),), (Extent(3), Extent(10)))
            )
        if self.draft.theme == "reduction" and dice.chance(0.7):
            return dice.choice(((), (), (Extent(3),), (height,), (height,), (width,)))
        channels, planes = Extent(dice.choice((1, 2, 3, 3, 4))), dice.choice((Extent(2), Extent(3), Extent(0, "K", 1)))
        shapes = {(): 0.7, (width,): 6, (height,): 1, (height, width): 9, (width, channels): 1.5, (width, height): 0.5}
        shapes |= {(height, width, channels): 2, (planes, height, width): 1}
        return dice.weighted({shape: n for shape, n in shapes.items() if self.draft.points(shape) < 12_000})

    def _pure_variables(self, shape):
        names = ("w", "z", "y", "x")[4 - len(shape) :]
        return tuple(
            Variable(name, extent, extent and extent.constant) for name, extent in zip(names, shape, strict=True)
        )

    def _begin(self, source, serial_trips):
        stage = Stage(source.name, source, self._pure_variables(source.shape))
        return Scope(stage, stage.pure, serial_trips)

    def _finish(self, scope, text):
        self.draft.lines.append(f"{subscript(scope.stage.source.name, [v.name for v in scope.stage.pure])} = {text}")
        self.draft.stages.append(scope.stage)

    def _define(self, source, depth, serial_trips):
        scope = self._begin(source, serial_trips)
        if depth > 1 and self.dice.chance(0.15):
            scope = self._with_name(scope, self.draft.lines.append)
        values = [rounded(self._themed_value(type, scope, depth), type) for type in source.types]
        self._finish(scope, values[0] if len(values) == 1 else f"({', '.join(values)})")

    def _themed_value(self, type, scope, depth):
        if type != "bool" and self.draft.theme == "reduction" and self.dice.chance(0.8):
            text = self.generator(type, scope, max(depth - 1, 0))
            return text if self.dice.chance(0.6) else f"{text} - {self.value(type, scope, 0)}"
        if type != "bool" and self._has_stages and self.dice.chance(0.25):
            return self.window(type, scope, depth - 1)
        if type != "bool" and self._has_stages and self.dice.chance(0.7 if self._is_chain else 0.5):
            return self.stencil(type, scope, depth - 1)
        return self.value(type, scope, depth)

    def _with_name(self, scope, add_line):
        name, type = self.draft.name("t"), self.dice.weighted(TYPE_WEIGHTS)
        add_line(f"{name} = {self.value(type, scope, 1)}")
        return replace(scope, extra=(*scope.extra, (name, type)))

    def _define_inexact(self, output):
        """Nothing reads this output, so its last few bits cannot grow into more."""
        scope, name = self._begin(output, 1), self.dice.choice(INEXACT)
        operands = [self.value(output.types[0], scope, 1) for _ in range(1 + (name in ("atan2", "hypot")))]
        self._finish(scope, f"{name}({', '.join(operands)})")

    def read(self, type, scope, depth):
        return self.read_of_source(type, scope, depth)[0]

    def read_of_source(self, type, scope, depth):
        dice, draft = self.dice, self.draft
        known = [each for each in draft.sources if each not in self._being_updated]
        known = [each for each in known if type in each.types] * 4 + known
        forms = {"known": 6 * bool(known), "input": 6 / 3 ** draft.count("In"), "function": 5 * self._functions_left}
        form = "function" if self._has_stages and self._functions_left else dice.weighted(forms)
        if form == "known" and not self._is_chain:
            source = dice.choice(known)
        elif form != "function":
            source = self._new_input(type if dice.chance(0.7) else dice.weighted(TYPE_WEIGHTS), self._shape_for(scope))
        else:
            source = self._new_function(type, scope)
        if source.shape and all(source.shape) and len(source.types) == 1 and (self._is_chain or dice.chance(0.15)):
            source = self._wrapped(source)
        return self.read_from(source, scope, depth), source

    def read_from(self, source, scope, depth):
        dice, indices, guards = self.dice, [], []
        (source.wraps or source).readers.append(scope.stage)
        (source.wraps or source).generators.add(scope.generator)
        unused = list(scope.stage.pure if self._is_chain else scope.variables)
        for axis, extent in reversed(list(enumerate(source.shape))):
            declared = (source.wraps or source).shape[axis]
            alike = [v for v in unused if not declared or (v.extent.size == declared.size if v.extent else not extent)]
            preferred = alike[-1] if alike else None
            unused = [each for each in unused if each is not preferred]
            if extent is None:
                near = preferred and dice.chance(0.95 if self._has_stages else 0.75)
                offset = dice.choice((0, 0, -1, 1, -2, 2)) * (not self._is_chain or dice.chance(0.5))
                index = affine(preferred.name, 1, offset) if near else self.any_index(scope, depth)
            elif not (index := dice.chance(0.88) and self.fitting_index(extent, scope, preferred)):
                if dice.chance(0.5) and extent.constant != 0:
                    index = self.index_within(extent, scope, depth)
                else:
                    near = preferred and dice.chance(0.6)
                    index = affine(preferred.name, 1, dice.randint(-3, 3)) if near else self.any_index(scope, depth)
                    index = index if not index.lstrip("-").isdigit() else self.draft.parameter("i32")
                    guards.append(
                        dice.choice(("0 <= {0} < {1}", "likely({0} >= 0 and {0} < {1})")).format(index, extent)
                    )
            indices.insert(0, index)
        (source.wraps or source).visits.append((scope, indices))
        element = dice.randrange(len(source.types))
        text, type = subscript(source.name, indices) + f"[{element}]" * (len(source.types) > 1), source.types[element]
        return (f"({text} if {' and '.join(guards)} else {self.literal(type)})" if guards else text), type

    def _shape_for(self, scope):
        """A shape that the variables in scope can index, perhaps with a margin or a stride."""
        dice, shape = self.dice, []
        if self._is_chain:
            return [v.extent or Extent(0, "W" if v.name == "x" else "H", 1) for v in scope.stage.pure]
        for variable in scope.variables:
            extent = variable.extent or Extent(0, dice.choice(self.draft.declared_sizes or ["W"]), 1)
            if dice.chance(0.88):
                step = dice.choice((1,) * 9 + (2, 2, 3, 4))
                margin = dice.choice((0, 0, 0, 0, 1, 2, 2, 4))
                shape.append(Extent(max(extent.offset, 0) * step + margin, extent.size, extent.scale * step))
        if dice.chance(0.12):
            dice.shuffle(shape)
        if dice.chance(0.08):
            shape.append(Extent(dice.randint(2, 4)))
        while len(shape) > 4 or self.draft.points(shape) > _MOST_INPUT_ELEMENTS:
            shape.pop(dice.randrange(len(shape)))
        return shape

    def _new_input(self, type, shape):
        self.draft.sources.append(source := self.draft.declare("In", type, shape, "a"))
        return source

    def _new_function(self, type, scope):
        dice = self.dice
        self._functions_left -= 1
        shape = [extent for extent in self._shape_for(scope) if extent.size in (None, *self.draft.declared_sizes)]
        if len(shape) <= 2 and (self._is_chain or dice.chance(0.7 if self._has_stages else 0.35)):
            shape = [None] * len(shape)
        types = (type, *(dice.weighted(TYPE_WEIGHTS) for _ in range(dice.choice((0, 0, 0, 0, 0, 1, 2)))))
        function = Source(self.draft.name("g"), types, tuple(shape), "function")
        updates = self._update_count(0.35)
        self._define(function, dice.randint(0, 1) if updates else dice.randint(1, 2), scope.serial_trips * 2)
        self.draft.sources.append(function)
        for _ in range(updates):
            self._update(function, scope.serial_trips)
        return function

    def _wrapped(self, source):
        kind = self.dice.choice(("clamp", "clamp", "mirror", "wrap", "constant"))
        arguments = [source.name, *([self.literal(source.types[0])] if kind == "constant" else [])]
        if (source.wraps or source).kind == "function":
            arguments.append(f"shape=({''.join(f'{extent}, ' for extent in source.shape)})")
        wrapper = Source(
            self.draft.name("edge"), source.types, (None,) * len(source.shape), "edges", source.wraps or source
        )
        self.draft.lines.append(f"{wrapper.name} = {kind}_edges({', '.join(arguments)})")
        self.draft.sources.append(wrapper)
        return wrapper

    def _update(self, target, serial_trips):
        dice, draft = self.dice, self.draft
        if dice.chance(0.2) and not self._counts:
            self._name_old_values(target)
        self._being_updated.append(target)
        kinds = {"pointwise": 2, "accumulate": 3, "recurrence": 2, "scan": 2, "scatter": 4}
        kind = "scatter" if draft.theme == "histogram" else dice.weighted(kinds)
        kind = kind if target.shape and not self._is_chain else "accumulate"
        variables = self._pure_variables(target.shape)
        count = {"pointwise": 0, "accumulate": 0, "scan": 1}.get(kind, dice.choice((1, 1, len(variables))))
        count = len(variables) if self._counts and target.kind != "function" else count
        moving = sorted(dice.sample(range(len(variables)), count))
        stage = Stage("", target, tuple(v for axis, v in enumerate(variables) if axis not in moving), is_update=True)
        nest = _Nest(Scope(stage, stage.pure, serial_trips), [v.name for v in variables], moving)
        writers = {"scan": self._scan, "recurrence": self._recurrence, "pointwise": self._assign}
        writers.get(kind, self._count if self._counts and target.kind != "function" else self._scatter)(nest)
        stage.loops, stage.kind = nest.scope.variables[len(stage.pure) :], kind
        stage.is_serial |= not stage.accumulates
        stage.handle = f"{target.name}.update({sum(each.source is target and each.is_update for each in draft.stages)})"
        draft.lines += nest.lines
        draft.stages.append(stage)
        self._being_updated.pop()

    def _name_old_values(self, target):
        if target.shape and all(target.shape) and len(target.types) == 1 and self.dice.chance(0.5):
            self._wrapped(target)
            return
        old = Source(self.draft.name("old"), target.types, target.shape, "alias", target)
        self.draft.lines.append(f"{old.name} = {target.name}")
        self.draft.sources.append(old)

    def _enter_loop(self, nest, extent=None):
        header, nest.scope = self.loop(nest.scope, "k", extent)
        nest.add(f"{header}:")
        return nest.scope.variables[-1].name

    def _scan(self, nest):
        """The plain form, which the compiler may run in parallel."""
        dice, target, (axis,) = self.dice, nest.target, nest.moving
        extent, first = target.shape[axis] or Extent(dice.choice((6, 40))), dice.choice((1, 1, 1, 3))
        if len(target.types) > 1 or extent.at(self.draft.sizes) * nest.scope.serial_trips > 600:
            self._recurrence(nest)
            return
        variable = Variable(self.draft.name("k"), extent)
        is_backwards = dice.chance(0.3)
        bounds = f"({extent}) - {first + 1}, -1, -1" if is_backwards else f"{first}, {extent}"
        nest.add(f"for {variable.name} in range({bounds}):")
        nest.scope = nest.scope.inside(variable, extent.at(self.draft.sizes))
        here, previous = (
            subscript(target.name, [*nest.indices[:axis], index, *nest.indices[axis + 1 :]])
            for index in (variable.name, f"{variable.name} {'-+'[is_backwards]} {dice.choice((1, 1, first))}")
        )
        symbol, term = self._accumulation(target.types[0], nest.scope)
        value = _combined(symbol, previous, dice.choice((here, term)), target.types[0])
        if dice.chance(0.3):
            value = f"({value}) if {self.condition(nest.scope, 1)} else {dice.choice((here, previous))}"
        nest.add(f"{here} = {value}")

    def _recurrence(self, nest):
        for axis in nest.moving:
            extent = nest.target.shape[axis] or Extent(6)
            fits = extent.at(self.draft.sizes) * nest.scope.serial_trips <= 400
            nest.indices[axis] = self._enter_loop(nest, extent) if fits else self.index_within(extent, nest.scope, 0)
        self._assign(nest, accumulates=0.2)

    def _count(self, nest):
        """Each element of an input goes to a bin."""
        dice, draft, stage = self.dice, self.draft, nest.scope.stage
        sizes = dice.choice(("W", "W", "HW" if draft.sizes["H"] * draft.sizes["W"] <= 640 else "W"))
        shape = [Extent(0, size, 1) for size in sizes]
        indices = [self._enter_loop(nest, extent) for extent in shape]
        for axis in nest.moving:
            source = self._new_input(type := dice.choice(("u16", "u32", "f32")), shape)
            source.readers.append(stage)
            source.generators.add(None)
            source.visits.append((nest.scope, indices))
            nest.indices[axis] = binned(subscript(source.name, indices), type, nest.target.shape[axis].constant)
        if dice.chance(0.5):
            nest.add(f"{subscript(nest.target.name, nest.indices)} += 1")
            stage.accumulates = stage.may_be_atomic = True
        else:
            self._assign(nest, accumulates=1)

    def _scatter(self, nest):
        """With no moving axis, it accumulates at each point."""
        dice, pure = self.dice, nest.scope.stage.pure
        has_name = False
        for _ in range(dice.choice((1, 1, 1, 2, 2, 0 if nest.moving else 3))):
            if not nest.moving and dice.chance(0.15):
                has_name, element = True, dice.randrange(len(nest.target.types))
                nest.add(f"{(name := self.draft.name('t'))} = {nest.reads(nest.indices)[element][0]}")
                nest.scope = replace(nest.scope, extra=(*nest.scope.extra, (name, nest.target.types[element])))
            self._enter_loop(nest)
        for axis in nest.moving:
            extent = nest.target.shape[axis]
            visible = (
                nest.scope if dice.chance(0.1) else replace(nest.scope, variables=nest.scope.variables[len(pure) :])
            )
            if pure and not extent and dice.chance(0.15):
                nest.indices[axis] = affine(dice.choice(pure).name, 1, dice.choice((0, 0, 1, -2)))
            else:
                nest.indices[axis] = self.index_within(extent, visible, 1) if extent else self.any_index(visible, 1)
        self._assign(nest)
        nest.scope.stage.may_be_atomic &= not has_name
        nest.scope.stage.is_serial |= has_name

    def _assign(self, nest, accumulates=0.7):
        dice, target, stage = self.dice, nest.target, nest.scope.stage
        if dice.chance(0.25):
            nest.add(f"if {self.condition(nest.scope, 1)}:")
        if dice.chance(0.1):
            nest.scope = self._with_name(nest.scope, nest.add)
        left, current = subscript(target.name, nest.indices), nest.reads(nest.indices)
        if dice.chance(accumulates):
            stage.accumulates = True
            parts = [self._accumulation(type, nest.scope) for type in target.types]
            rounds = any(
                is_fp8(type) or (is_float(type) and symbol in "+*")
                for type, (symbol, _) in zip(target.types, parts, strict=True)
            )
            stage.may_be_atomic = not rounds
            stage.is_serial = any(
                type == "bf16" or is_fp8(type) or (is_float(type) and symbol.isalpha())
                for type, (symbol, _) in zip(target.types, parts, strict=True)
            )
            if len(parts) == 1 and not parts[0][0].isalpha():
                nest.add(f"{left} {parts[0][0]}= {parts[0][1]}")
                return
            values = [
                _combined(symbol, old, term, type) for (old, type), (symbol, term) in zip(current, parts, strict=True)
            ]
        elif nest.moving and len(current) == 1 and dice.chance(0.2):
            # Whichever writer wins, the result is the same.
            stage.may_be_atomic = True
            values = [f"{target.types[0]}({self.literal(target.types[0])})"]
        else:
            nearby = list(nest.indices)
            for axis in (axis for axis in nest.moving if nearby[axis] not in [v.name for v in stage.pure]):
                moved, extent = f"{nearby[axis]} {dice.choice(('- 1', '- 1', '+ 1', '- 2'))}", target.shape[axis]
                nearby[axis] = f"clamp({moved}, 0, {extent.plus(-1)})" if extent else moved
            reads = current + 2 * nest.reads(nearby)
            scope = replace(nest.scope, extra=(*nest.scope.extra, *reads))
            values = [rounded(self._next_value(type, dice.choice(reads), scope), type) for type in target.types]
        nest.add(f"{left} = {values[0] if len(values) == 1 else '(' + ', '.join(values) + ')'}")

    def _next_value(self, type, read, scope):
        value = self.value(type, scope, self.dice.randint(0, 2))
        if self.dice.chance(0.3):
            return value
        return f"{cast(*read, type)} {self.dice.choice('+-*' if type in NUMBER_WEIGHTS else '^|')} {value}"

    def _accumulation(self, type, scope):
        dice = self.dice
        if type == "bool":
            return dice.choice("&|^"), self.condition(scope, 1)
        symbol = dice.choice(("+", "+", "+", "+", "*", "min", "max", *("&|^-" * (not is_float(type)))))
        return symbol, self.value(type, scope, dice.randint(0, 1))
