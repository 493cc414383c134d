"""Turn the scalar expressions of several lanes into one vector expression, from the top down.

Lanes with the same operation become one vector operation on their packed operands. Integers are computed in the
narrowest type that their ranges allow, so that a register holds the most lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from itertools import takewhile

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.ranges import Range
from vecc.ir.build import cast
from vecc.ir.expr import BY_LOW_BITS, BY_VALUE, DATA_LEVEL, Expr, Op, const, make, walk
from vecc.ir.trampoline import finish
from vecc.ir.types import BOOL, F32, I8, I16, I32, I64, U8, U16, U32, U64, Type, type_of
from vecc.lower.context import Context
from vecc.lower.cpu.cheaper_forms import cheaper_form
from vecc.lower.cpu.gathers import Gatherer
from vecc.lower.cpu.reloads import LoadIndex, Location
from vecc.lower.cpu.running_totals import Chain, chain_of
from vecc.lower.cpu.shuffles import Pick, converted, gathered, shuffled, vector_of
from vecc.lower.cpu.transposes import column_of_pixels
from vecc.lower.memory.loads import lane_of

Lanes = tuple[Expr, ...]
Request = tuple[Lanes, Type]
"""Lanes of one type, and the element type to have them in. Integers may ask for any other, as with a cast."""
Packing = Generator[Request, Expr, Expr]
"""Yields each vector that it needs and is sent it, which keeps a long chain of operations off Python's stack."""

LEAST_LANES = 4
"""Fewer are not worth the shuffles that it takes to set them apart."""

POLYNOMIAL = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.NEG))
_INTEGERS = (U8, I8, U16, I16, I32, U32, I64, U64)
"""Narrowest first and, of each size, the one that a CPU has more instructions for."""
_PACKS_PER_SCALAR = 4
"""Lanes that regroup at every step could otherwise make a number of vectors that grows faster than the program."""


class VectorPacker:
    """For one block. `names` has the value of each variable that a `Let` gave to data."""

    def __init__(self, known: Knowledge, loads: LoadIndex, names: Mapping[Expr, Expr], context: Context) -> None:
        self._known, self._loads, self._names = known, loads, names
        self._fast_math = context.options.fast_math
        self.gatherer = Gatherer(known, context, self.pack)
        self._packed: dict[Request, Expr] = {}
        self.scalars: dict[Expr, Expr] = {}
        """A quicker way to the last step of each chain that was packed, which a scan carries on."""
        self._shapes: dict[Expr, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def pack(self, lanes: Lanes, element: Type) -> Expr:
        return finish(self._packing((lanes, element)), self._packing)

    def _packing(self, request: Request) -> Packing | Expr:
        return self._packed.get(request) or self._pack_and_keep(request)

    def _pack_and_keep(self, request: Request) -> Packing:
        vector = self._packed[request] = yield from self._vector(*request)
        return vector

    def holding(self, lanes: Lanes, *more: Range) -> Type:
        """The narrowest type that has all their values."""
        lows, highs = zip(*map(self._known.range, lanes), *more, strict=True)
        low, high = min(lows), max(highs)
        return next((type for type in _INTEGERS if type.min <= low and high <= type.max), lanes[0].type)

    def shape(self, scalar: Expr) -> int:
        """A number that two scalars share if their expressions differ only in constants and in which lane they load."""
        shapes = self._shapes
        if scalar not in shapes:
            for node in walk([scalar], shapes.__contains__):
                key: Hashable
                if location := self._loads.location(node):
                    key = self._shape_of_load(location)
                elif node.level < DATA_LEVEL and (not node.args or (node.op in POLYNOMIAL and node.type.is_int)):
                    key = node.type
                elif node in self._names:
                    key = node.type, node.symbol.name
                else:
                    key = node.op, node.type, node.attr, *[shapes[arg] for arg in node.args]
                shapes[node] = self._numbers.setdefault(key, len(self._numbers))
        return shapes[scalar]

    def _shape_of_load(self, location: Location) -> Hashable:
        """The same element of each lane's own pixel has one shape, so that a gather's channels are packed apart."""
        run, position = location
        return (run.first.storage, run.wave, position - run.start) if run.is_scattered else run

    def _vector(self, lanes: Lanes, element: Type) -> Packing:
        distinct = tuple(dict.fromkeys(lanes))
        if len(distinct) == 1:
            return vector_of([cast(lanes[0], element)] * len(lanes))
        if all(lane.op is Op.CONST for lane in distinct):
            return vector_of([cast(lane, element) for lane in lanes])
        if element.is_int and (cheaper := self._cheaper_element(distinct, element)):
            return converted((yield lanes, cheaper), element)
        if len(distinct) < len(lanes):
            position = {lane: n for n, lane in enumerate(distinct)}
            return shuffled((yield distinct, element), [position[lane] for lane in lanes])
        if not self._names.keys().isdisjoint(lanes):
            return (yield tuple(self._names.get(lane, lane) for lane in lanes), element)
        if len(locations := list(filter(None, map(self._loads.location, lanes)))) == len(lanes):
            return converted(self._loaded(locations), element)
        if element.is_int and (ramp := self._ramp(lanes, element)):
            return ramp
        if chain := chain_of(lanes):
            return converted((yield from self._running_totals(lanes, chain)), element)
        return (yield from self._computed(lanes, element))

    def _loaded(self, locations: Sequence[Location]) -> Expr:
        if picks := self.gatherer.picks(locations):
            return gathered(picks)
        return column_of_pixels(locations) or gathered(self._loads.picks(locations))

    def _running_totals(self, lanes: Lanes, chain: Chain) -> Packing:
        type, last = lanes[0].type, 0 if chain.runs_down else len(lanes) - 1
        totals = chain.without_start((yield chain.terms, type))
        self.scalars[lanes[last]] = make(chain.op, type, (chain.start, lane_of(totals, last)))
        return make(chain.op, totals.type, (vector_of([chain.start] * len(lanes)), totals))

    def _cheaper_element(self, lanes: Lanes, element: Type) -> Type | None:
        """Integers are computed unsigned, and no wider than their values need. None if `element` is that already."""
        narrowest = self.holding(lanes)
        if narrowest.bits < element.bits:
            return narrowest
        return type_of("u", element.bits, 1) if element.is_signed else None

    def _ramp(self, lanes: Lanes, element: Type) -> Expr | None:
        """Index arithmetic, such as `8 * x + lane`, as broadcast terms times constant vectors, plus a
        constant vector.
        """
        if any(lane.level >= DATA_LEVEL for lane in lanes):
            return None
        polys = [self._known.poly(lane) for lane in lanes]
        factors = [dict(poly.terms) for poly in polys]
        monomials = dict.fromkeys(monomial for each in factors for monomial in each)
        if len(monomials) > max(map(len, factors)):
            return None
        total = vector_of([const(poly.constant, element) for poly in polys])
        for monomial in monomials:
            shared = vector_of([cast(Poly(((monomial, 1),)).expr(), element)] * len(lanes))
            scale = vector_of([const(each.get(monomial, 0), element) for each in factors])
            total = make(Op.ADD, total.type, (total, make(Op.MUL, total.type, (shared, scale))))
        return total

    def _computed(self, lanes: Lanes, element: Type) -> Packing:
        """Lanes of different kinds, such as red, green and blue, are packed kind by kind, and then interleaved.

        Kinds are told apart by their whole expression if that leaves enough lanes in each, and otherwise by their
        outermost operation only.
        """
        kinds = grouped_by(self.shape, lanes)
        if len(kinds) == 1 or min(map(len, kinds)) < LEAST_LANES or self._takes_a_whole_load(lanes):
            kinds = grouped_by(self._operation_of, lanes)
        if len(self._packed) > _PACKS_PER_SCALAR * len(self._shapes) or (len(kinds) == 1 and not lanes[0].args):
            return vector_of([cast(lane, element) for lane in lanes])
        if len(kinds) == 1:
            return converted((yield from self._operation(lanes, element)), element)
        picks: dict[Expr, Pick] = {}
        for kind in kinds:
            vector = yield kind, element
            picks.update((lane, (vector, n)) for n, lane in enumerate(kind))
        return gathered([picks[lane] for lane in lanes])

    def _takes_a_whole_load(self, lanes: Lanes) -> bool:
        """As when each adds to a total of its own, which should not be taken apart and interleaved again."""
        if len(set(map(self._operation_of, lanes))) > 1 or self._loads.location(lanes[0]):
            return False
        size = lanes[0].args[0].type.bytes if lanes[0].args else 0
        for operand in zip(*(lane.args for lane in lanes), strict=True):
            first, *others = map(self._loads.location, operand)
            if first and all(each == (first.run, first.position + n * size) for n, each in enumerate(others, 1)):
                return True
        return False

    def _operation_of(self, lane: Expr) -> Hashable:
        if self._loads.location(lane):
            return Op.READ
        return lane.op, lane.function if lane.op is Op.MATH else None, *[arg.type for arg in lane.args]

    def _operation(self, lanes: Lanes, element: Type) -> Packing:
        first, operands = lanes[0], list(zip(*(lane.args for lane in lanes), strict=True))
        if first.op is Op.LIKELY or (first.op is Op.CAST and first.type.is_int and first.args[0].type.is_int):
            return (yield operands[0], element)
        forms = tuple(takewhile(bool, (cheaper_form(lane, element, self._known, self._fast_math) for lane in lanes)))
        if len(forms) == len(lanes):
            return (yield tuple(filter(None, forms)), element)
        result, types = self._types(lanes, operands, element)
        args: list[Expr] = []
        for operand, type in zip(operands, types, strict=True):
            is_one_choice = first.op is Op.SELECT and not args and len(set(operand)) == 1
            args.append(operand[0] if is_one_choice else (yield operand, type))
        return make(first.op, result.vector(len(lanes)), tuple(args), first.attr)

    def _types(self, lanes: Lanes, operands: list[Lanes], element: Type) -> tuple[Type, list[Type]]:
        """The narrowest types of the result and of each operand that still give the `element`."""
        op, own, source = lanes[0].op, lanes[0].type, operands[0][0].type
        if op in (Op.SELECT, Op.TABLE):
            choice = BOOL if op is Op.SELECT else self.holding(operands[0], (0, len(operands)))
            return element, [choice, *[element] * (len(operands) - 1)]
        if op is Op.CAST and source is BOOL:
            return element, [BOOL]
        if source.is_int:
            if op in BY_LOW_BITS:
                return element, [element] * len(operands)
            if op is Op.SHL:
                return element, [element, self.holding(operands[1])]
            if op is Op.SHR:
                return (type := self.holding(operands[0])), [type, self.holding(operands[1])]
            if op is Op.CAST:
                narrowest = self.holding(operands[0])
                return own, [I32 if own is F32 and narrowest.bits < 32 else narrowest]
            if op in BY_VALUE:
                type = self.holding(sum(operands, () if own is BOOL else lanes))
                return BOOL if own is BOOL else type, [type] * len(operands)
        return own, [operand[0].type for operand in operands]


def grouped_by(key: Callable[[Expr], Hashable], lanes: Iterable[Expr]) -> list[Lanes]:
    kinds: dict[Hashable, list[Expr]] = {}
    for lane in lanes:
        kinds.setdefault(key(lane), []).append(lane)
    return [tuple(kind) for kind in kinds.values()]
