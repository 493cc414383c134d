"""Random expressions of a given type, whose value no schedule may change."""

import re

from msgspec.structs import replace

from tests.fuzz.draft import Extent, Stage, Variable, affine
from tests.fuzz.folds import fold_of, sorted_of
from vecc.frontend.values.promotion import promote
from vecc.ir.types import ELEMENT_TYPES

TYPE_WEIGHTS = {"u8": 8, "i8": 2, "u16": 4, "i16": 3, "u32": 2, "i32": 5, "u64": 1, "i64": 1.5}
TYPE_WEIGHTS |= {"f8e4m3": 0.8, "f8e5m2": 0.8, "f16": 2, "bf16": 1.5, "f32": 7, "f64": 1, "bool": 1}
INTEGER_WEIGHTS = {name: weight for name, weight in TYPE_WEIGHTS.items() if ELEMENT_TYPES[name].is_int}
NUMBER_WEIGHTS = {name: weight for name, weight in TYPE_WEIGHTS.items() if name != "bool"}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MOST_SERIAL_TRIPS = 160
_MOST_POINTS = 40_000


def is_float(type):
    return ELEMENT_TYPES[type].is_float


def is_fp8(type):
    return ELEMENT_TYPES[type].is_fp8


def rounded(text, type):
    """For the result of an operation on values of `type`, which is f32 if those are fp8."""
    return f"{type}({text})" if is_fp8(type) else text


def cast(text, type, wanted):
    return text if type == wanted else f"{wanted}({text})"


def binned(value, type, count):
    """An index that reaches all over a large histogram or table."""
    return f"clamp(i32({value} * {count}), 0, {count - 1})" if type == "f32" else f"(u32({value}) % {count})"


class Expressions:
    """A subclass supplies `read(type, scope, depth)`, which gives the text of a read and its own type."""

    def __init__(self, draft):
        self.draft, self.dice = draft, draft.dice

    def value(self, type, scope, depth):
        if depth <= 0:
            return self._leaf(type, scope, depth)
        if type == "bool":
            return self.condition(scope, depth)
        forms = {self._leaf: 2, self._arithmetic: 9, self._conversion: 3, self._select: 2, self._extreme: 2}
        forms |= {self._table: 1, self.generator: 1.2, self.stencil: 1.5, self._helper: 0.3, self._bitcast: 0.3}
        forms[self.window] = 0.5
        forms |= {self._float_function: 2} if is_float(type) else {self._bits: 3, self._widened: 3}
        return rounded(self.dice.weighted(forms)(type, scope, depth - 1), type)

    def literal(self, type):
        dice, limits = self.dice, ELEMENT_TYPES[type]
        if type == "bool":
            return dice.choice(("True", "False"))
        if limits.is_float:
            return dice.choice(
                ("0.0", "-0.0", "1.0", "-1.0", "0.5", "2.0", "0.1", "3.0", "255.0", "-2.5", "1e-3", "inf")
            )
        if dice.chance(0.15):
            return str(dice.choice((limits.min, limits.max, limits.max // 2 + 1, dice.randint(limits.min, limits.max))))
        return str(
            dice.choice((0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 100, 127, *((-1, -2, -3, -8) * limits.is_signed)))
        )

    def _leaf(self, type, scope, depth):
        form = self.dice.weighted(
            {"read": 12, "index": 2, "parameter": 1, "literal": 0.4, "extra": 8 * bool(scope.extra)}
        )
        if form == "read":
            return cast(*self.read(type, scope, depth), type)
        if form == "extra":
            return cast(*self.dice.choice(scope.extra), type)
        if form == "parameter":
            return self.draft.parameter(type)
        return f"{type}({self.any_index(scope, depth) if form == 'index' else self.literal(type)})"

    def _operand(self, type, scope, depth):
        """Something that gives `type` when it meets `type`."""
        if self.dice.chance(0.35):
            return f"({self.literal(type)})"
        if self.dice.chance(0.04):
            return f"({self.literal(type)} if {self.condition(scope, 0)} else {self.literal(type)})"
        other = self.dice.weighted(TYPE_WEIGHTS)
        fits = promote(ELEMENT_TYPES[type], ELEMENT_TYPES[other]) is ELEMENT_TYPES[type]
        return self.value(other if fits and self.dice.chance(0.4) else type, scope, depth - self.dice.randint(0, 1))

    def _pair(self, type, scope, depth):
        pair = self.value(type, scope, depth), self._operand(type, scope, depth)
        return pair[::-1] if self.dice.chance(0.2) else pair

    def _arithmetic(self, type, scope, depth):
        weights = {"+": 8, "-": 5, "*": 5, "neg": 0.5, "**": 0.3}
        symbol = self.dice.weighted(
            weights | ({"/": 2, "//": 0.15, "%": 0.15} if is_float(type) else {"//": 3, "%": 2})
        )
        if symbol == "neg":
            return f"(-{self.value(type, scope, depth)})"
        if symbol == "**":
            return f"({self.value(type, scope, depth)} ** {self.dice.randint(0, 3)})"
        return "({} {symbol} {})".format(*self._pair(type, scope, depth), symbol=symbol)

    def _bits(self, type, scope, depth):
        dice, symbol = (
            self.dice,
            self.dice.weighted({"&": 3, "|": 2, "^": 2, "<<": 2, ">>": 4, "~": 1, "popcount": 0.5}),
        )
        if symbol in ("~", "popcount"):
            return f"({symbol}({self.value(type, scope, depth)}))"
        if symbol in ("<<", ">>"):
            count = dice.randint(0, ELEMENT_TYPES[type].bits)
            if dice.chance(0.25):
                count = f"({self.value(dice.weighted(INTEGER_WEIGHTS), scope, 0)} % 70 - {dice.randint(0, 2)})"
            return f"({self.value(type, scope, depth)} {symbol} {count})"
        return "({} {symbol} {})".format(*self._pair(type, scope, depth), symbol=symbol)

    def _widened(self, type, scope, depth):
        """Fixed-point arithmetic on narrow data, whose ranges let the compiler narrow and pack it."""
        dice, wide = self.dice, self.dice.choice(("u16", "u16", "i16", "i32", "u32", "i64"))
        narrow = type if ELEMENT_TYPES[type].bits <= 16 else dice.choice(("u8", "u8", "i8", "u16", "i16"))
        terms = [f"{wide}({self.value(narrow, scope, depth - 1)})" for _ in range(dice.randint(1, 3))]
        text = terms[0]
        for term in terms[1:]:
            weight = dice.choice(("", "", f" * {dice.choice((2, 3, 4, 6, 29, 77, 150, 255))}"))
            text = dice.choice(("{} + {}", "{} + {}", "{} - {}", "({}) * {}", "max({}, {})")).format(
                text, term + weight
            )
        scaling = dice.choice(("", f" >> {dice.randint(1, 8)}", f" // {dice.choice((3, 5, 9, 16, 255))}", " % 7"))
        text = f"({text} + {dice.choice((0, 0, 1, 2, 8, 128))}){scaling}"
        return f"sat({type}, {text})" if dice.chance(0.4) else f"{type}({text})"

    def _conversion(self, type, scope, depth):
        text = self.value(self.dice.weighted(TYPE_WEIGHTS), scope, depth)
        return f"sat({type}, {text})" if not is_float(type) and self.dice.chance(0.3) else f"{type}({text})"

    def _bitcast(self, type, scope, depth):
        other = self.dice.choice([t for t in NUMBER_WEIGHTS if ELEMENT_TYPES[t].bits == ELEMENT_TYPES[type].bits])
        text = self.value(other, scope, depth)
        if is_float(other):
            # A NaN's payload is the one thing that may differ.
            text = f"{self._define_helper('a', '0.0 if isnan(a) else a')}({text})"
        return f"bitcast({type}, {text})"

    def _select(self, type, scope, depth):
        return "({} if {condition} else {})".format(
            *self._pair(type, scope, depth), condition=self.condition(scope, depth)
        )

    def _extreme(self, type, scope, depth):
        if self.draft.has_folds and self.dice.chance(0.5):
            return sorted_of(self.dice, lambda: self.value(type, scope, 0))
        name = self.dice.choice(("min", "max", "min", "max", "abs", "absd", "clamp", "sign"))
        if name in ("abs", "sign"):
            return f"{name}({self.value(type, scope, depth)})"
        operands = [*self._pair(type, scope, depth), *([self._operand(type, scope, 0)] if name == "clamp" else [])]
        text = f"{name}({', '.join(operands)})"
        return f"{type}({text})" if name == "absd" else text

    def _float_function(self, type, scope, depth):
        name = self.dice.choice(("sqrt", "fma", "lerp", "floor", "ceil", "round", "trunc"))
        more = [self._operand(type, scope, 0) for _ in range(2 * (name in ("fma", "lerp")))]
        return f"{name}({', '.join([self.value(type, scope, depth), *more])})"

    def _define_helper(self, parameters, result):
        name = self.draft.name("helper")
        self.draft.lines.append(f"def {name}({parameters}):\n    return {result}")
        return name

    def _helper(self, type, scope, depth):
        name = self._define_helper(
            "a, b=2", self.dice.choice(("a * b + a", "a - b if a > b else b - a", "max(a, b) * a"))
        )
        return f"{name}({', '.join(self.value(type, scope, depth) for _ in range(self.dice.randint(1, 2)))})"

    def _table(self, type, scope, depth):
        dice, length = self.dice, self.dice.choice((2, 3, 3, 4, 5, 16))
        if dice.chance(0.45):
            return self._large_table(type, scope, depth)
        index = self.index_within(Extent(length), scope, depth)
        if length <= 4 and dice.chance(0.5):
            return f"({', '.join(self.value(type, scope, depth - 1) for _ in range(length))})[{index}]"
        rows = [f"[{', '.join(self.literal(type) for _ in range(length))}]" for _ in range(dice.choice((1, 1, 3)))]
        name = self.draft.name("TABLE")
        if len(rows) == 1:
            self.draft.lines.append(f"{name} = {type}({rows[0]})")
            return f"{name}[{index}]"
        self.draft.lines.append(f"{name} = {type}([{', '.join(rows)}])")
        return f"{name}[{self.index_within(Extent(3), scope, 0)}][{index}]"

    def _large_table(self, type, scope, depth):
        length = self.dice.choice((255, 256, 256, 257, 1024, 1024, 4096, 4096, 20_000))
        index, name = self.index_within(Extent(length), scope, depth), self.draft.name("TABLE")
        self.draft.lines.append(f"{name} = {type}({self.dice.choices(range(128), k=length)})")
        return f"{name}[{index}]"

    def stencil(self, type, scope, depth):
        """Several reads of one source."""
        first, source = self.read_of_source(type, scope, depth)
        taps = [first, *(self.read_from(source, scope, 0) for _ in range(self.dice.randint(1, 3)))]
        return f"({self.dice.choice((' + ', ' - ')).join(cast(*tap, type) for tap in taps)})"

    def condition(self, scope, depth):
        dice = self.dice
        forms = {"data": 5, "index": 5, "leaf": 1} | ({"logic": 4, "generator": 0.5, "other": 1.5} if depth > 0 else {})
        form = dice.weighted(forms)
        if form == "data":
            left, right = self._pair(dice.weighted(NUMBER_WEIGHTS), scope, depth - 1)
            return f"({left} {dice.choice(COMPARISONS)} {right})"
        if form == "index":
            return self._index_condition(scope)
        if form == "logic":
            symbol = dice.choice(("and", "and", "or", "or", "&", "|", "^", "=="))
            return f"({self.condition(scope, depth - 1)} {symbol} {self.condition(scope, depth - 1)})"
        if form == "generator":
            header, inner = self._generator_loops(scope, 2)
            return f"{dice.choice(('any', 'all'))}({self.condition(inner, depth - 1)} {header})"
        if form == "leaf":
            return self._leaf("bool", scope, 0)
        if dice.chance(0.2):
            return f"isnan({self.value(dice.choice(('f32', 'f16', 'bf16', 'f64', 'f8e4m3')), scope, depth - 1)})"
        return dice.choice(("(not {})", "likely({})")).format(self.condition(scope, depth - 1))

    def _index_condition(self, scope):
        dice = self.dice
        if not scope.variables:
            return f"({self.draft.parameter('i32')} > 0)"
        variable = dice.choice(scope.variables)
        end = (variable.extent or Extent(20)).plus(-dice.randint(0, 3))
        left = variable.name if dice.chance(0.7) else self.any_index(scope, 0)
        form = dice.weighted({"bound": 4, "chain": 2, "residue": 2})
        if form == "chain":
            return f"({dice.randint(0, 3)} <= {left} < {end})"
        if form == "residue":
            return f"(({left}) % {dice.choice((2, 3, 4, 8))} {dice.choice(COMPARISONS)} {dice.randint(0, 2)})"
        right = dice.choice((dice.randint(0, 9), end, f"({end}) // 2", self.any_index(scope, 0)))
        return f"({left} {dice.choice(COMPARISONS)} {right})"

    def loop(self, scope, stem, extent=None):
        """The text of a `for`, and the scope inside it."""
        dice, draft = self.dice, self.draft
        room = min(
            _MOST_SERIAL_TRIPS * (4 if stem == "r" else 1) // scope.serial_trips,
            _MOST_POINTS // max(1, draft.points(each.extent for each in scope.variables)),
        )
        affordable = [Extent(0, size, 1) for size in draft.declared_sizes if draft.sizes[size] <= room]
        if extent is None and affordable and dice.chance(0.55 if draft.theme == "anything" else 0.8):
            extent = dice.choice(affordable)
        extent = extent or Extent(min(dice.choice((0, 1, 2, 3, 3, 3, 4, 5, 8, 12, 32, 40)), max(room, 2)))
        form = dice.weighted({"whole": 12, "part": 3, "backwards": 1.5, "ragged": 2.5})
        if form == "ragged":
            ends = [self.index_within(extent.plus(1), scope, 1) for _ in range(dice.randint(1, 2))]
            bounds, trips = ", ".join(ends + dice.choice(([], [], ["2"])) * (len(ends) - 1)), None
        else:
            first, step = (dice.randint(0, 3), dice.randint(1, 3)) if form != "whole" else (0, 1)
            backwards = f"{extent.plus(-1)}, {first - 1}, {-step}"
            bounds = {"whole": str(extent), "part": f"{first}, {extent}, {step}", "backwards": backwards}[form]
            trips = None if extent.size else len(range(first, extent.offset, step))
        variable = Variable(draft.name(stem), extent, trips, form == "ragged")
        return f"for {variable.name} in range({bounds})", scope.inside(variable, extent.at(draft.sizes))

    def _generator_loops(self, scope, most):
        inner, headers = replace(scope, generator=Stage("", scope.stage.source)), []
        for _ in range(self.dice.choice((1, 1, 1, most))):
            header, inner = self.loop(inner, "r")
            headers.append(header)
        inner.generator.loops = inner.variables[len(scope.variables) :]
        scope.stage.generators.append(inner.generator)
        if self.dice.chance(0.2):
            headers.append(f"if {self.condition(inner, 0)}")
        return " ".join(headers), inner

    def generator(self, type, scope, depth):
        if self.draft.has_folds and self.dice.chance(0.75):
            return self._fold(type, scope, depth)
        name = self.dice.weighted({"sum": 6, "prod": 1, "min": 2, "max": 2, "argmin": 1, "argmax": 1})
        header, inner = self._generator_loops(scope, 1 if name.startswith("arg") else 2)
        own = self.dice.weighted(NUMBER_WEIGHTS) if name.startswith("arg") else type
        term = self.exact_term(own, name, inner, depth) if name in ("sum", "prod") else self.value(own, inner, depth)
        term = f"abs({term})" if name == "max" and self.dice.chance(0.4) else term
        return f"{type}({name}({term} {header}))"

    def _fold(self, type, scope, depth):
        header, inner = self._generator_loops(scope, 2)

        def value(own):
            return self.value(own or self.dice.weighted(TYPE_WEIGHTS), inner, min(depth, 1))

        return fold_of(self.draft, value, header, type, can_rank=len(inner.generator.loops) == 1)

    def window(self, type, scope, depth):
        """A term that slides along one or two pure variables, as a generator or a chain."""
        dice, name = self.dice, self.dice.weighted({"sum": 3, "min": 1, "max": 1})
        if not scope.stage.pure or scope.serial_trips > 8 or scope.extra:
            return self.generator(type, scope, depth)
        inner = replace(scope, serial_trips=scope.serial_trips * 32)
        term = self.exact_term(type, name, inner, 0) if name == "sum" else self.value(type, inner, min(depth, 1))
        # Counted twice, since only a stage's one generator is given a schedule, and this would then be no window.
        scope.stage.generators += [Stage("", scope.stage.source)] * 2
        sides = dice.sample(scope.stage.pure, min(len(scope.stage.pure), dice.choice((1, 1, 2))))
        headers, guards = [], []
        for variable in sides:
            counter, start = self.draft.name("k"), dice.randint(-9, 2)
            count = dice.choice((2, 7, 8, 9) if sides[1:] else (7, 9, 16, 31, 70))
            count = f"{self.draft.parameter('i32')} % 13" if dice.chance(0.25) else count
            at = f"({variable.name} {dice.choice('++-')} {counter})"
            if variable.extent and dice.chance(0.3):
                guards.append(f"if 0 <= {at} < {variable.extent}")
            elif variable.extent:
                at = f"clamp({at}, 0, {variable.extent.plus(-1)})"
            term = re.sub(rf"\b{variable.name}\b", at, term)
            headers.append(f"for {counter} in range({start}, {start} + {count})")
        if name == "sum" and len(sides) == 1 and not guards and count in (7, 9):
            return f"({' + '.join(re.sub(rf'{counter}(?![0-9])', f'({start + n})', term) for n in range(count))})"
        return f"{type}({name}({term} {' '.join(headers + guards)}))"

    def exact_term(self, type, operation, scope, depth):
        """A term whose sum or product is the same in any order."""
        if not is_float(type):
            return self.value(type, scope, depth)
        self.draft.most_terms = 2**24 // 8
        whole = self.value(self.dice.choice(("u8", "i16", "i32")), scope, depth)
        return f"{type}({whole} & 7)" if operation == "sum" else f"({type}({whole} & 2) - 1)"

    def any_index(self, scope, depth):
        """An index that stays within a small multiple of the sizes."""
        dice = self.dice
        forms = {
            "shifted": 8,
            "scaled": 2,
            "two": 1.5,
            "divided": 1.5,
            "reversed": 1,
            "moved": 1,
            "bits": 0.7,
            "bent": 1,
        }
        form = dice.weighted((forms if scope.variables else {}) | {"constant": 0.7, "data": 1.5 * (depth > 0)})
        if form == "constant":
            return str(dice.randint(-1, 5))
        if form == "data":
            if dice.chance(0.2):
                return f"i32(clamp({self.value('f32', scope, depth - 1)} * 4, -2, 9))"
            type = dice.weighted(INTEGER_WEIGHTS | {"u64": 0})
            return f"({self.value(type, scope, depth - 1)} {dice.choice(('& 15', '% 11'))})"
        name, other = (dice.choice((scope.variables[-1], *scope.variables)).name for _ in "ab")
        shifted, small = affine(name, 1, dice.choice((0, 0, -1, 1, -2, 2, -3, 4, -8))), dice.randint(2, 4)
        return {
            "shifted": lambda: shifted,
            "scaled": lambda: affine(name, small, dice.randint(-2, 3)),
            "two": lambda: f"{shifted} {dice.choice('+-')} {other}",
            "divided": lambda: f"({shifted}) {dice.choice(('//', '//', '%'))} {dice.choice((small, small, 8, -small))}",
            "reversed": lambda: f"{dice.choice([small, *self.draft.declared_sizes])} - {name}",
            "moved": lambda: f"{name} + {self.draft.parameter('i32')}",
            "bits": lambda: f"({name} {dice.choice(('>> 1', '& 7', '& -4', '^ 1', '| 1', '<< 1'))})",
            "bent": lambda: dice.choice(("min({}, {})", "max({}, {})", "abs({} - {})")).format(
                shifted, dice.choice((other, 5))
            ),
        }[form]()

    def fitting_index(self, extent, scope, preferred=None):
        """An affine or divided index that needs no guard, or None."""
        dice = self.dice
        if extent.constant and dice.chance(0.25):
            return str(dice.randrange(extent.constant))
        fitting = [
            (each, step, slack)
            for each in scope.variables
            for step in (1, 2, 3, 4)
            if each.extent and each.extent.size in (extent.size, None) and step * each.extent.scale <= extent.scale
            if (slack := extent.offset - 1 - step * (each.extent.offset - 1)) >= 0
        ]
        if not fitting:
            return None
        weights = [
            (8 if each is preferred else 1) * (6 if step * each.extent.scale == extent.scale else 1) / step
            for each, step, _ in fitting
        ]
        variable, step, slack = dice.choices(fitting, weights)[0]
        taps = [each for each in scope.variables if each.extent and 0 < (each.extent.constant or 0) <= slack + 1]
        text = affine(variable.name, step, dice.randint(0, slack))
        if taps and dice.chance(0.7):
            text = f"{affine(variable.name, step, 0)} + {dice.choice(taps).name}"
        return dice.weighted({text: 12, f"{extent.plus(-1)} - ({text})": 1, f"({text}) // {dice.randint(2, 4)}": 0.7})

    def index_within(self, extent, scope, depth):
        if (extent.constant or 0) >= 255 and depth > 0 and self.dice.chance(0.7):
            type = self.dice.choice(("u16", "u32", "f32"))
            return binned(cast(*self.read(type, scope, 0), type), type, extent.constant)
        if self.dice.chance(0.7) and (index := self.fitting_index(extent, scope)):
            return index
        index = self.any_index(scope, depth)
        return f"({index}) % ({extent})" if self.dice.chance(0.25) else f"clamp({index}, 0, {extent.plus(-1)})"
