"""Each value that an address needs, as a polynomial over arguments, indices and unknowns."""

from __future__ import annotations

from collections.abc import Generator
from functools import reduce
from math import gcd
from operator import or_
from typing import Literal, NamedTuple

from vecc.analysis.index.congruence import Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Monomial, Poly
from vecc.analysis.index.simplify import simplify
from vecc.explain.foreign.ptx.values.divisions import as_division, wide_division_arm
from vecc.explain.foreign.ptx.values.induction import Recurrence, recurrence
from vecc.explain.foreign.ptx.values.integers import choose, constant, signed, wrapped
from vecc.explain.foreign.ptx.values.origins import NOTHING, Origins, ValueSources
from vecc.explain.foreign.ptx.values.semantics import INTEGER_TYPES, as_condition, is_understood, quotient, result_of
from vecc.explain.foreign.ptx.values.signature import Element, Signature, is_pointer
from vecc.explain.foreign.ptx.values.ssa import Graph, MemoryUse, SsaValue, Test
from vecc.ir.build import cast, negate
from vecc.ir.expr import FIRST_INDEX_LEVEL, Expr, Op, Role, var, walk
from vecc.ir.trampoline import finish
from vecc.ir.types import BOOL, I64, Type
from vecc.ptx import TYPE_BITS, Identifier, Integer, Register, memory_operations

_MAX_TERMS, _MAX_DEGREE, _MAX_DEPTH, _MAX_ARMS = 20, 4, 24, 8
"""Past these a value is kept only as a name, with its alignment, so that each instruction costs a bounded time."""

Steps = Generator[SsaValue, Poly, Poly]
"""Asks for the values that it needs, one by one, so that a long chain needs no recursion."""


class Unknown(NamedTuple):
    """What a variable stands for that is neither an argument nor a place in the launch."""

    cause: Literal["loaded", "opaque", "changing"]
    line: int
    like: Poly | None = None
    """For a load, its address. For what changes, something with the same value when loops begin."""
    mnemonic: str = ""
    compares_float_arguments: bool = False
    """Like `alpha != 0`: every thread has the same answer, and it says nothing of any address."""
    in_shared_memory: bool = False
    """For a load: each block has its own value at that address, and may replace it on each turn of a loop."""
    element: Element | None = None
    """For a pointer that is picked from an array: what it points to."""
    origin: ValueSources = NOTHING
    """What else than `like` it comes from."""
    loop: int | None = None
    """The first block of the loop in which it changes."""


class Evaluator:
    def __init__(self, graph: Graph, signature: Signature, known: Knowledge) -> None:
        self.graph, self.signature, self.known = graph, signature, known
        self.origins = Origins(graph)
        self.unknowns: dict[Expr, Unknown] = {}
        self.turns: dict[Expr, int] = {}
        """The variables that count how often a loop has gone round, each with the loop's first block."""
        self._values: dict[SsaValue, Poly] = {}
        self._begun_joins: set[SsaValue] = set()
        self._results: dict[tuple[object, ...], Poly | None] = {}

    def address(self, site: MemoryUse) -> Poly:
        base = site.operation.address.base
        poly = self.value(site.base).shifted(site.operation.address.offset)
        is_short = isinstance(base, Register) and self._type(base).bits == 32
        return Poly(poly.terms, signed(32 if is_short else 64).wrap(poly.constant))

    def condition(self, test: Test) -> Expr:
        condition = as_condition(self.value(test.value))
        return condition if test.holds else negate(condition)

    def value(self, wanted: SsaValue) -> Poly:
        return finish(self._needed(wanted), self._needed)

    def _needed(self, value: SsaValue) -> Steps | Poly:
        if (known := self._values.get(value)) is not None:
            return known
        if value in self._begun_joins and self._closes_loop(value):
            self._values[value] = self._unknown(value, "opaque")  # Its step depends on it.
            return self._values[value]
        if value.kind == "join":
            self._begun_joins.add(value)
        return self._work_out_and_keep(value)

    def _work_out_and_keep(self, value: SsaValue) -> Steps:
        poly = yield from self._work_out(value)
        return self._values.setdefault(value, self._bounded(poly, value))

    def _work_out(self, value: SsaValue) -> Steps:
        if value.kind == "operand":
            return self._operand(value)
        if value.kind == "load":
            return (yield from self._load(value))
        if value.kind == "join":
            return (yield from self._loop(value) if self._closes_loop(value) else self._merge(value))
        if value.opcode == "shfl" and value.part == 0 and value.inputs:
            return (yield from self._shuffle(value))
        if value.instruction and not is_understood(value.instruction):
            return self._unknown(value, "opaque")
        if division := as_division(value):
            dividend = yield division.dividend
            return quotient(dividend, constant(division.divisor), division.type, self.known).scaled(division.factor)
        operands = []
        for source in value.inputs:
            operands.append((yield source))
        if not value.instruction:
            return choose(as_condition(operands[0]), operands[1], operands[2], self.known)
        key = (value.opcode, value.instruction.modifiers, value.part, *operands)  # Unrolled code repeats itself.
        if key not in self._results:
            self._results[key] = result_of(value.instruction, value.part, operands, self.known)
        if (result := self._results[key]) is None:
            return self._unknown(value, "opaque")
        return (
            self._extended(result, INTEGER_TYPES[value.instruction.types[0]], value)
            if value.opcode == "cvt"
            else result
        )

    def _shuffle(self, value: SsaValue) -> Steps:
        """Another lane's value has the remainders that every lane's has, and is the thread's own if all agree."""
        own = yield value.inputs[0]
        if _is_same_in_a_warp(own, self.signature):
            return own
        result = self._unknown(value, "opaque")
        self.known.congruences[result.atoms()[0]] = self.known.congruence(own).modulo(1 << 31)
        return result

    def _operand(self, value: SsaValue) -> Poly:
        match value.operand:
            case Integer(number):
                return constant(I64.wrap(number))
            case Identifier(name, offset):
                return Poly.atom(self.signature.address_of(name)).shifted(offset)
            case Register(name) if name in self.signature.special:
                return self._given(self.signature.special[name])
        return self._unknown(value, "opaque")

    def _given(self, variable: Expr) -> Poly:
        low, high = self.known.range(variable)
        return constant(low) if low == high else self.known.poly(simplify(variable, self.known))

    def _load(self, value: SsaValue) -> Steps:
        assert value.instruction
        type = INTEGER_TYPES.get(value.instruction.types[-1]) if value.instruction.types else None
        if type is None or type is BOOL:
            return self._unknown(value, "opaque")
        if argument := self.signature.loaded(value):
            return self._extended(self._given(argument), type, value)
        operation = memory_operations(value.instruction)[0]
        address = (yield value.inputs[0]).shifted(operation.address.offset + value.part * operation.element_bytes)
        buffers = list(filter(is_pointer, address.atoms()))
        field = self.signature.array_at(buffers[0], address.constant) if buffers else None
        if self._is_opaque_load(value, operation.space, type, buffers):
            return self._unknown(value, "opaque")
        # With a guard or in local memory, equal addresses do not mean equal values.
        is_shared = operation.kind == "load" and operation.space != "local" and not value.instruction.predicate
        # Under a guard it may keep what the register held, which need not fit the load's type.
        own_type = self._type(value.operand) if value.instruction.predicate else type
        name, element = self._name_and_element(value, buffers, field)
        variable = var(name, Role.DATA, signed(own_type.bits) if own_type.bits >= 32 else own_type, value.order)
        like, in_shared_memory = address if is_shared else None, operation.space == "shared"
        line = value.instruction.line
        self.unknowns[variable] = Unknown("loaded", line, like, in_shared_memory=in_shared_memory, element=element)
        return self._extended(Poly.atom(variable), own_type, value)

    def _is_opaque_load(self, value: SsaValue, space: str, type: Type, buffers: list[Expr]) -> bool:
        if space == "param":
            return not (buffers and self.signature.is_parameter(buffers[0]))  # What a call returned.
        # An index or an argument that was only kept there.
        return space == "local" and type.bits < 64 and ValueSources.OWN_DATA not in self.origins.of(value)

    def _name_and_element(
        self, value: SsaValue, buffers: list[Expr], field: tuple[str, Element | None] | None
    ) -> tuple[str, Element | None]:
        """What to call a loaded value and, if it is a pointer, what it points to."""
        name, element = field or (f"{buffers[0].symbol.name}[...]" if buffers else _name(value), None)
        if buffers and (table := self.signature.arguments.get(buffers[0])) and table.element:
            element = table.element.target
        return name, element

    def _extended(self, poly: Poly, type: Type, value: SsaValue) -> Poly:
        """A load or a conversion fills a register that is wider than its type."""
        return wrapped(poly, type, self.known) if self._type(value.operand).bits > type.bits else poly

    def _closes_loop(self, join: SsaValue) -> bool:
        return any(source >= join.part for source in join.sources)

    def _merge(self, join: SsaValue) -> Steps:
        if (general := wide_division_arm(join, self.graph)) is not None:
            return (yield general)
        arms = []
        for source in join.inputs:
            arms.append((yield source))
        if len(arms) == 2 and arms[0] != arms[1] and (test := self._test_for_first(join)):
            condition = as_condition((yield test.value))
            return choose(condition, arms[not test.holds], arms[test.holds], self.known)
        return self._any_of({f"from_block{n}": arm for n, arm in zip(join.sources, arms, strict=True)}, join)

    def _test_for_first(self, join: SsaValue) -> Test | None:
        """The branch that decides between a join's two inputs, with the outcome that leads to the first."""
        flow = self.graph.flow
        fork = flow.dominator[join.part]
        sides = []
        for source in join.sources:
            behind = (each for each in flow.successors[fork] if flow.entrances(each) == [fork])
            side = join.part if source == fork else next((b for b in behind if flow.dominates(b, source)), None)
            sides.append(None if side is None else flow.decision(fork, side))
        if set(sides) != {True, False} or not (guard := self.graph.branches.get(fork)):
            return None
        return Test(guard.value, guard.holds == sides[0])

    def _any_of(self, arms: dict[str, Poly], join: SsaValue) -> Poly:
        """Each arm is keyed by a name for the condition that it is the one taken."""
        if not arms:
            return self._unknown(join, "opaque")
        if len(arms) > _MAX_ARMS and len(set(arms.values())) > 1:
            return self._summary(list(arms.values()), join)
        result = next(iter(arms.values()))
        for name, arm in arms.items():
            if arm != result:
                taken = var(name, Role.INDEX, BOOL, join.order)
                self.unknowns[taken] = Unknown("changing", self._line(join), constant(0))
                result = choose(taken, arm, result, self.known)
        return result

    def _loop(self, join: SsaValue) -> Steps:
        flow = self.graph.flow
        is_natural = all(flow.dominates(join.part, source) for source in join.sources if source >= join.part)
        found = recurrence(join) if is_natural else None
        if found is None:
            entering = [each for each, source in zip(join.inputs, join.sources, strict=True) if source < join.part]
            is_followed = len(entering) == 1 and is_natural and ValueSources.OWN_DATA not in self.origins.of(join)
            first = (yield entering[0]) if is_followed else None
            return self._unknown(join, "opaque" if first is None else "changing", first)
        starts = {}
        for number, start in enumerate(found.starts):
            starts[f"reset{number}_{_name(join).lstrip('%')}"] = yield start
        return self._any_of(starts, join).plus((yield from self._travelled(join, found)))

    def _travelled(self, join: SsaValue, found: Recurrence) -> Steps:
        """The sum of the steps so far: each one's fixed factors, times a count."""
        step, is_fixed = Poly(), True
        factors: dict[Monomial, int] = {}
        for each in found.steps:
            assert each.instruction
            operands = []
            for source in each.inputs:
                operands.append(Poly() if source in found.carriers else (yield source))
            if (amount := result_of(each.instruction, 0, operands, self.known)) is None:
                return self._unknown(join, "opaque")
            amount = Poly(amount.terms, self._type(join.operand).wrap(amount.constant))
            is_old = all(source.order < join.order for source in each.inputs if source not in found.carriers)
            step = step.plus(amount)
            for monomial, coefficient in (*amount.terms, ((), amount.constant)):
                fixed = tuple(atom for atom in monomial if is_old or atom.level < FIRST_INDEX_LEVEL + join.order)
                varying = Poly.collect([(tuple(atom for atom in monomial if atom not in fixed), coefficient)])
                is_fixed &= fixed == monomial
                factors[fixed] = gcd(factors.get(fixed, 0), self.known.congruence(varying).divisor)
        if found.is_regular and is_fixed:
            turn = self._count(f"turn{self._loop_number(join)}", join, 0)
            self.turns[turn.atoms()[0]] = join.part
            return step.times(turn)
        parts = (Poly.collect([factor]) for factor in factors.items())
        name, origin = f"steps_of_{_name(join).lstrip('%')}", self._data_in_steps(found)
        counts = (self._count(name, join, n + 1, origin) for n in range(len(factors)))
        return reduce(Poly.plus, map(Poly.times, parts, counts), Poly())

    def _data_in_steps(self, found: Recurrence) -> ValueSources:
        """Whether each thread's own data decides which steps it takes, or how long they are."""
        sources = (x for each in found.carriers for x in self.origins.sources(each) if x not in found.carriers)
        is_data = any(ValueSources.OWN_DATA in self.origins.of(each) for each in sources if each not in found.starts)
        return ValueSources.THREAD | ValueSources.OWN_DATA if is_data else NOTHING

    def _loop_number(self, join: SsaValue) -> str:
        number = self.graph.flow.headers[join.part]
        return str(number) if len(self.graph.flow.headers) > 1 else ""

    def _count(self, name: str, join: SsaValue, number: int, origin: ValueSources = NOTHING) -> Poly:
        variable = var(name + "'" * max(0, number - 1), Role.INDEX, I64, join.order)
        self.unknowns[variable] = Unknown("changing", self._line(join), constant(0), origin=origin, loop=join.part)
        return Poly.atom(variable)

    def _bounded(self, poly: Poly, value: SsaValue) -> Poly:
        too_large = len(poly.terms) > _MAX_TERMS or any(
            len(monomial) > _MAX_DEGREE or abs(factor) >> 64 or any(atom.depth > _MAX_DEPTH for atom in monomial)
            for monomial, factor in poly.terms
        )
        if too_large:
            return self._summary([poly], value)
        return poly if abs(poly.constant) >> 63 == 0 else Poly(poly.terms, I64.wrap(poly.constant))

    def _summary(self, arms: list[Poly], value: SsaValue) -> Poly:
        """A name for something that equals one of `arms`. Only a pointer that they share, and its low bits, stay."""
        shared = (term for term in arms[0].terms if all(term in arm.terms for arm in arms))
        pointer = Poly(tuple(term for term in shared if len(term[0]) == 1 and is_pointer(term[0][0])))
        arms = [arm.minus(pointer) for arm in arms]
        rest = self._unknown(value, "changing", arms[0])
        if (variable := rest.atoms()[0]).type is not BOOL:
            low_bits = reduce(Congruence.either, map(self.known.congruence, arms))
            self.known.congruences[variable] = low_bits.modulo(1 << variable.type.bits - 1)
        return pointer.plus(rest)

    def _unknown(self, value: SsaValue, cause: Literal["opaque", "changing"], like: Poly | None = None) -> Poly:
        origin = self.origins.of(value)
        role = (
            Role.DATA
            if cause == "opaque" and origin & (ValueSources.OWN_DATA | ValueSources.SHARED_DATA)
            else Role.INDEX
        )
        variable = var(_name(value), role, self._type(value.operand), value.order)
        mnemonic = value.instruction.mnemonic if value.instruction else ""
        loop = value.part if value.kind == "join" and self._closes_loop(value) else None
        is_of_floats = _compares_float_arguments(value)
        self.unknowns[variable] = Unknown(
            cause, self._line(value), like, mnemonic, is_of_floats, origin=origin, loop=loop
        )
        return Poly.atom(variable)

    def _type(self, register: object) -> Type:
        """A listing declares no registers. Compilers call the 32-bit ones `%r1`, and 64 bits hold any other."""
        name = register.name if isinstance(register, Register) else ""
        bits = TYPE_BITS.get(
            self.graph.function.registers.get(name, ""), 32 if name[2:].isdecimal() and name[:2] == "%r" else 64
        )
        return BOOL if bits == 1 else signed(min(bits, 64))

    def _line(self, value: SsaValue) -> int:
        code = self.graph.flow.instructions[value.part] if value.kind == "join" else ()
        return value.instruction.line if value.instruction else code[0].line if code else self.graph.function.line


def _name(value: SsaValue) -> str:
    return value.operand.name.partition("#")[0] if isinstance(value.operand, Register) else "?"


def _compares_float_arguments(value: SsaValue) -> bool:
    if value.opcode != "setp" or not value.instruction or value.instruction.types[-1:] not in (("f32",), ("f64",)):
        return False
    is_argument = (x.instruction is not None and x.instruction.modifiers[:1] == ("param",) for x in value.inputs)
    is_constant = (x.kind == "operand" and not isinstance(x.operand, Register) for x in value.inputs)
    return all(map(or_, is_argument, is_constant))


def _is_same_in_a_warp(poly: Poly, signature: Signature) -> bool:
    """Takes `threadIdx.x // 32` to be, as the code that broadcasts it does."""
    thread = signature.special["%tid.x"]
    for node in walk(poly.atoms(), lambda node: _is_warp_number(node, thread)):
        if node.op is Op.VAR and node.symbol.role in (Role.THREAD, Role.DATA, Role.INDEX):
            return False
    return True


def _is_warp_number(node: Expr, thread: Expr) -> bool:
    if node.op is not Op.FLOORDIV or node.args[1].op is not Op.CONST or node.args[1].integer % 32:
        return False
    return node.args[0] in (thread, cast(thread, I64))
