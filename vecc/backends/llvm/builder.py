"""Writes LLVM IR as text, which is many times quicker than building it with `llvmlite.ir`.

A `Value`'s operators are LLVM's own instructions, undefined cases included. The language's rules are built on them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath

from vecc.ir.arithmetic import from_bits, round_to, to_bits
from vecc.ir.types import BF16, BOOL, F16, F32, F64, FLOAT_TYPES, I32, Type, type_of

_FLOAT_NAMES = {F16: "half", BF16: "bfloat", F32: "float", F64: "double"}


def ascii_name(text: str) -> str:
    """A user's name, made harmless to LLVM and to every assembler. Different names may give the same result."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", text)[:64]


def unsigned(type: Type) -> Type:
    return type_of("u", type.bits, type.lanes)


def signed(type: Type) -> Type:
    return type_of("i", type.bits, type.lanes)


class ModuleText:
    def __init__(self, name: str, file: str, triple: str, soft_floats: frozenset[Type]) -> None:
        self.name = ascii_name(name)
        self.soft_floats = soft_floats.union(type for type in FLOAT_TYPES if type not in _FLOAT_NAMES)
        """Held as `i16`, so that LLVM cannot reach for a support library to convert them."""
        self.definitions = [f'source_filename = "{self.name}"\ntarget triple = "{triple}"']
        self.declarations: dict[str, str] = {}
        self.tables: dict[bytes, str] = {}
        self.hides_extremes = False
        """Whether an integer `min` or `max` is kept from seeing that its operand is one too."""
        self.has_allocas = False
        self.widest_access_bytes = 0
        self.most_parameters = 0
        self._type_names: dict[Type, str] = {}
        self._metadata: dict[str, str] = {}
        self._source, self._file = file, self._file_node(file)
        # Any fuller kind of debug information marks the PTX `debug`, and ptxas then stops optimising.
        self._unit = self.metadata(
            f'distinct !DICompileUnit(language: DW_LANG_C, file: {self._file}, producer: "vecc", isOptimized: true, '
            "emissionKind: DebugDirectivesOnly)"
        )

    def metadata(self, node: str) -> str:
        return self._metadata.setdefault(node, f"!{len(self._metadata)}")

    def _file_node(self, file: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_.+-]", "_", PurePath(file).name)
        return self.metadata(f'!DIFile(filename: "{name}", directory: "")')

    def scope_in(self, file: str, subprogram: str) -> str:
        """For code of that function whose lines may be those of an imported file."""
        if file == self._source:
            return subprogram
        return self.metadata(
            f"!DILexicalBlockFile(scope: {subprogram}, file: {self._file_node(file)}, discriminator: 0)"
        )

    def loop_hint(self, name: str) -> str:
        """A loop's own node, which LLVM wants to start with itself."""
        hint = self.metadata(f'!{{!"{name}"}}')
        return self.metadata(f"distinct !{{!{len(self._metadata)}, {hint}}}")

    def subprogram(self, name: str) -> str:
        signature = self.metadata("!DISubroutineType(types: !{})")
        return self.metadata(
            f'distinct !DISubprogram(name: "{name}", file: {self._file}, line: 1, type: {signature}, '
            f"spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {self._unit})"
        )

    def type_name(self, type: Type) -> str:
        if (name := self._type_names.get(type)) is None:
            element = type.element
            name = _FLOAT_NAMES[element] if type.is_float and element not in self.soft_floats else f"i{type.bits}"
            name = self._type_names[type] = name if type.lanes == 1 else f"<{type.lanes} x {name}>"
        return name

    def finish(self) -> str:
        version = self.metadata('!{i32 2, !"Debug Info Version", i32 3}')
        nodes = [f"!llvm.dbg.cu = !{{{self._unit}}}", f"!llvm.module.flags = !{{{version}}}"]
        nodes += [f"{number} = {node}" for node, number in self._metadata.items()]
        return "\n\n".join([*self.definitions, "\n".join(self.declarations.values()), "\n".join(nodes)]) + "\n"


class Builder:
    """The text of one function."""

    def __init__(self, module: ModuleText, name: str) -> None:
        self.module = module
        self.name = name
        self.type_name = module.type_name
        self.block = "entry"
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._scope = module.subprogram(name)
        self._nowhere = self.location(1, 0)
        self.widened: dict[str, Value] = {}
        """By its `ref`, the 32-bit form of each narrow value that a machine has converted in a way of its own."""
        self.unrounded: dict[str, Value] = {}
        """By the `ref` of each result of `round`, its operand."""
        self.compared: dict[str, set[str]] = {}
        """By the `ref` of each comparison of integers, those of its operands."""
        self._extremes: set[str] = set()

    def location(self, line: int, column: int, file: str | None = None) -> str:
        scope = self._scope if file is None else self.module.scope_in(file, self._scope)
        return self.module.metadata(f"!DILocation(line: {line}, column: {column}, scope: {scope})")

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}.{self._count}"

    def do(self, instruction: str, location: str | None = None) -> None:
        self._lines.append(f"  {instruction}, !dbg {location or self._nowhere}")

    def define(self, instruction: str, location: str | None = None) -> str:
        self._count += 1
        ref = f"%v{self._count}"
        self._lines.append(f"  {ref} = {instruction}, !dbg {location or self._nowhere}")
        return ref

    def value(self, type: Type, instruction: str, location: str | None = None) -> Value:
        return Value(self, type, self.define(instruction, location))

    def alloca(self, hint: str, description: str) -> str:
        ref = "%" + self.fresh(hint)
        self._allocas.append(f"  {ref} = alloca {description}")
        self.module.has_allocas = True
        return ref

    def constant(self, value: float, type: Type) -> Value:
        """`value`, in every lane."""
        element = type.element
        if not type.is_float:
            text = str(bool(value)).lower() if element is BOOL else str(signed(element).wrap(int(value)))
        else:
            value = round_to(value, element)
            bits = to_bits(value, element)
            if element in self.module.soft_floats:
                text = str(signed(element).wrap(bits))
            elif type.bits == 16:
                text = f"0x{'H' if element is F16 else 'R'}{bits:04X}"
            else:
                text = f"0x{to_bits(from_bits(bits, element), F64):016X}"
        return Value(self, type, text if type.lanes == 1 else f"splat ({self.type_name(element)} {text})", value)

    def declare(self, function: str, result: str, parameters: Sequence[str]) -> str:
        if function not in self.module.declarations:
            self.module.declarations[function] = f"declare {result} @{function}({', '.join(parameters)})"
        return "@" + function

    def call(self, function: str, type: Type, *args: Value, flags: str = "") -> Value:
        result = self.type_name(type)
        callee = self.declare(function, result, [self.type_name(arg.type) for arg in args])
        return self.value(type, f"call {flags}{result} {callee}({', '.join(map(str, args))})")

    def intrinsic(self, name: str, *args: Value, flags: str = "") -> Value:
        """A call of `llvm.NAME`, which has its first operand's type."""
        return self.call(f"llvm.{name}.{mangled(args[0].type)}", args[0].type, *args, flags=flags)

    def extreme(self, pick: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
        """`pick` gives the lesser or the greater of two integers.

        On some nests of those, the n-ary reassociation that LLVM runs for a GPU never ends, and it has no switch. It
        does not see through `llvm.expect`, which leaves no instruction.
        """
        result = pick(*(each.apply("expect", 0) if each.ref in self._extremes else each for each in (a, b)))
        if self.module.hides_extremes and result.type.lanes == 1:
            self._extremes.add(result.ref)
        return result

    def vector(self, lanes: Sequence[Value]) -> Value:
        first = lanes[0]
        if len(lanes) == 1:
            return first
        type = first.type.vector(len(lanes))
        if all(lane.ref == first.ref for lane in lanes):
            return first.broadcast(len(lanes))
        fixed = [f"{self.type_name(lane.type)} poison" if lane.known is None else str(lane) for lane in lanes]
        result = Value(self, type, f"<{', '.join(fixed)}>")
        for index, lane in enumerate(lanes):
            if lane.known is None:
                result = self.value(type, f"insertelement {result}, {lane}, i32 {index}")
        return result

    def lanewise(self, scalar: Callable[..., Value], *args: Value) -> Value:
        """`scalar` applied to each lane. A scalar operand serves all lanes."""
        lanes = max(arg.type.lanes for arg in args)
        return self.vector([scalar(*[arg.lane(index) for arg in args]) for index in range(lanes)])

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str, likely: bool = False) -> None:
        weights = ", !prof " + self.module.metadata('!{!"branch_weights", i32 2000, i32 1}') if likely else ""
        self.do(f"br {condition}, label %{if_true}, label %{if_false}{weights}")

    def phi(self, *incoming: tuple[Value, str]) -> Value:
        type = incoming[0][0].type
        edges = ", ".join(f"[{value.ref}, %{block}]" for value, block in incoming)
        return self.value(type, f"phi {self.type_name(type)} {edges}")

    @contextmanager
    def when(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        """The code that is written meanwhile runs only if the condition holds."""
        inside, after = self.fresh("then"), self.fresh("join")
        if is_rare:
            self.branch(~condition, after, inside, likely=True)
        else:
            self.branch(condition, inside, after)
        self.start(inside)
        yield
        self.jump(after)
        self.start(after)

    def return_if(self, condition: Value) -> None:
        leave, after = self.fresh("leave"), self.fresh("join")
        self.branch(condition, leave, after)
        self.start(leave)
        self.do("ret void")
        self.start(after)

    def only_if(self, condition: Value, compute: Callable[[], Value], type: Type) -> Value:
        """0 if the condition does not hold."""
        before = self.block
        with self.when(condition):
            taken = compute(), self.block
        return self.phi(taken, (self.constant(0, type), before))

    def repeat(
        self, initial: Sequence[Value], step: Callable[..., tuple[Value, Sequence[Value]]], stays_rolled: bool = False
    ) -> None:
        """A loop that runs at least once. `step` takes the state, and gives whether to go on and the next state.

        If it `stays_rolled`, `ptxas` is told not to unroll it.
        """
        before, head, after = self.block, self.fresh("loop"), self.fresh("done")
        self.jump(head)
        self.start(head)
        position = len(self._lines)
        state = [Value(self, value.type, "%" + self.fresh("i")) for value in initial]
        again, following = step(*state)
        self._lines[position:position] = [
            f"  {now.ref} = phi {self.type_name(now.type)} [{first.ref}, %{before}], [{then.ref}, %{self.block}]"
            for now, first, then in zip(state, initial, following, strict=True)
        ]
        hint = ", !llvm.loop " + self.module.loop_hint("llvm.loop.unroll.disable") if stays_rolled else ""
        self.do(f"br {again}, label %{head}, label %{after}{hint}")
        self.start(after)

    def finish(self, prefix: str, parameters: Sequence[str], attributes: str, result: Value | None = None) -> None:
        self.do(f"ret {result or 'void'}")
        type_name = self.type_name(result.type) if result else "void"
        header = (
            f'define {prefix} {type_name} @"{self.name}"({", ".join(parameters)}) {attributes} !dbg {self._scope} {{'
        )
        self.module.definitions.append("\n".join([header, "entry:", *self._allocas, *self._lines, "}"]))


def mangled(type: Type) -> str:
    """As in an intrinsic's name."""
    return f"{f'v{type.lanes}' if type.lanes > 1 else ''}{type.kind if type.is_float else 'i'}{type.bits}"


def _arithmetic(on_unsigned: str, on_signed: str, on_floats: str = "") -> Callable[[Value, Value | float], Value]:
    def method(a: Value, b: Value | float) -> Value:
        return a.binary(on_floats if a.type.is_float else on_signed if a.type.is_signed else on_unsigned, b)

    return method


def _comparison(on_unsigned: str, on_signed: str, on_floats: str) -> Callable[[Value, Value | float], Value]:
    def method(a: Value, b: Value | float) -> Value:
        test = f"fcmp {on_floats}" if a.type.is_float else f"icmp {on_signed if a.type.is_signed else on_unsigned}"
        other = a.like(b).ref
        result = a.code.value(BOOL.vector(a.type.lanes), f"{test} {a}, {other}")
        if not a.type.is_float:
            a.code.compared[result.ref] = {a.ref, other}
        return result

    return method


class Value:
    __slots__ = ("code", "known", "ref", "type")

    def __init__(self, code: Builder, type: Type, ref: str, known: float | None = None) -> None:
        self.code = code
        self.type = type
        self.ref = ref
        self.known = known
        """The constant in every lane, if there is one."""

    def __str__(self) -> str:
        return f"{self.code.type_name(self.type)} {self.ref}"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.code.constant(other, self.type)

    def binary(self, instruction: str, other: Value | float) -> Value:
        return self.code.value(self.type, f"{instruction} {self}, {self.like(other).ref}")

    __add__ = _arithmetic("add", "add", "fadd")
    __sub__ = _arithmetic("sub", "sub", "fsub")
    __mul__ = _arithmetic("mul", "mul", "fmul")
    __truediv__ = _arithmetic("udiv", "sdiv", "fdiv")
    __and__ = _arithmetic("and", "and")
    __or__ = _arithmetic("or", "or")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rshift__ = _arithmetic("lshr", "ashr")
    __lt__ = _comparison("ult", "slt", "olt")
    __le__ = _comparison("ule", "sle", "ole")
    __gt__ = _comparison("ugt", "sgt", "ogt")
    __ge__ = _comparison("uge", "sge", "oge")
    equals = _comparison("eq", "eq", "oeq")
    differs = _comparison("ne", "ne", "une")

    def __neg__(self) -> Value:
        return self.code.value(self.type, f"fneg {self}") if self.type.is_float else self.like(0) - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.is_float:
            return self.apply("fabs")
        return self.apply("abs", self.code.constant(False, BOOL)) if self.type.is_signed else self

    def apply(self, intrinsic: str, *others: Value | float) -> Value:
        return self.code.intrinsic(intrinsic, self, *map(self.like, others))

    def at_most(self, limit: Value | float) -> Value:
        """A NaN gives the limit."""
        if self.type.is_float:
            return select(self < limit, self, limit)
        return self._integer_extreme("min", limit)

    def at_least(self, limit: Value | float) -> Value:
        if self.type.is_float:
            return select(self > limit, self, limit)
        return self._integer_extreme("max", limit)

    def _integer_extreme(self, name: str, limit: Value | float) -> Value:
        intrinsic = ("s" if self.type.is_signed else "u") + name
        return self.code.extreme(partial(self.code.intrinsic, intrinsic), self, self.like(limit))

    def is_nan(self) -> Value:
        return self.differs(self)

    def any(self) -> Value:
        """Whether a lane of this condition is true."""
        return (
            self if self.type.lanes == 1 else self.code.call(f"llvm.vector.reduce.or.{mangled(self.type)}", BOOL, self)
        )

    def to(self, element: Type) -> Value:
        """Each lane converted by one instruction."""
        source, type = self.type, element.vector(self.type.lanes)
        if source.is_float and type.is_float:
            instruction = "fpext" if type.bits > source.bits else "fptrunc"
        elif source.is_float:
            instruction = "fptosi" if type.is_signed else "fptoui"
        elif type.is_float:
            instruction = "sitofp" if source.is_signed else "uitofp"
        else:
            instruction = "trunc" if type.bits < source.bits else "sext" if source.is_signed else "zext"
        name = self.code.type_name(type)
        if name == self.code.type_name(source):
            return Value(self.code, type, self.ref)
        return self.code.value(type, f"{instruction} {self} to {name}")

    def bitcast(self, type: Type) -> Value:
        name = self.code.type_name(type)
        if name == self.code.type_name(self.type):
            return Value(self.code, type, self.ref)
        return self.code.value(type, f"bitcast {self} to {name}")

    def bits(self) -> Value:
        return self.bitcast(unsigned(self.type))

    def lane(self, index: int) -> Value:
        if self.known is not None:
            return self.code.constant(self.known, self.type.element)
        return (
            self if self.type.lanes == 1 else self.code.value(self.type.element, f"extractelement {self}, i32 {index}")
        )

    def shuffle(self, other: Value, lanes: Sequence[int]) -> Value:
        width = self.type.lanes
        if width == 1 or len(lanes) == 1:
            return self.code.vector([(self, other)[lane // width].lane(lane % width) for lane in lanes])
        mask = f"{self.code.type_name(I32.vector(len(lanes)))} <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.code.value(self.type.vector(len(lanes)), f"shufflevector {self}, {other}, {mask}")

    def broadcast(self, lanes: int) -> Value:
        type = self.type.vector(lanes)
        if self.known is not None:
            return self.code.constant(self.known, type)
        first = self.code.value(type, f"insertelement {self.code.type_name(type)} poison, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)


def select(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    """At least one side must be a `Value`."""
    typed = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(typed, Value)
    code, a, b = typed.code, typed.like(if_true), typed.like(if_false)

    def pick(a: Value, b: Value) -> Value:
        return code.value(a.type, f"select {condition}, {a}, {b}")

    return code.extreme(pick, a, b) if code.compared.get(condition.ref) == {a.ref, b.ref} else pick(a, b)
