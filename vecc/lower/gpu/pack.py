"""Compute two narrow lanes in one 32-bit register, and store narrow vectors as words.

Two `f16` or `bf16` lanes use the GPU's own paired instructions. Two small unsigned integers go in the halves of a word,
and one ordinary instruction serves both if ranges show that nothing carries from one half to the other: `a0 + b0` and
`a1 + b1` become `(a0 | a1 << 16) + (b0 | b1 << 16)`. The search starts at each vector store, and follows neighbouring
lanes up through their operands.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.ranges import distance_operands, unwrapped_range
from vecc.ir.build import binary, bitcast, cast, fold, refold, select
from vecc.ir.expr import DATA_LEVEL, Expr, Op, make, rewrite
from vecc.ir.stmt import Block, Stmt, Store, map_operands
from vecc.ir.types import F16, F32, F64, U16, U32
from vecc.lower.context import Context
from vecc.lower.gpu.words import ZERO_BYTE, Byte, byte_of, gather, loaded_bytes
from vecc.lower.memory.loads import lane_of
from vecc.targets import Target

_BITWISE = (Op.AND, Op.OR, Op.XOR)
_FLOAT_PAIRS = (Op.ADD, Op.SUB, Op.MUL, Op.FMA, Op.MIN, Op.MAX, Op.NEG, Op.ABS)
_DEEPEST = 150
"""The search recurses, so deeper expressions are left alone."""
_GREATEST_FINITE_HALF, _EVENLY_SPACED_HALVES = 0x7BFF, 0x800
_FEWEST_EXCHANGES = 16
_GREATEST_EVEN_HALF = 0x7FF
"""Up to these bits, each `f16` is the same step above the one before, so they subtract as integers do."""


def pack_lanes(block: Block, context: Context) -> Block:
    def change(block: Block, known: Knowledge) -> Block:
        packer = _PairPacker(known, context.target)
        for stmt in block:
            if isinstance(stmt, Store) and stmt.value.op is Op.VECTOR:
                packer.find_pairs(stmt.value.args)
        return _sharing_the_load(tuple(map(packer.store_words, block)), packer.small_extremes)

    return context.map_straight_code(block, change)


def _sharing_the_load(block: Block, extremes: list[Expr]) -> Block:
    """A sorting network takes the `min` and `max` of the same operands, on a unit that has half the rate of arithmetic.

    With `d = max(a - b, 0)` they are `a - d` and `b + d`. That is one more instruction, but all three run on the float
    unit, which is idle, so two exchanges in five go there. Then neither unit waits for the other.
    """
    made = set(extremes)
    exchanges = [
        each for each in dict.fromkeys(extremes) if each.op is Op.MIN and make(Op.MAX, each.type, each.args) in made
    ]
    if len(exchanges) < _FEWEST_EXCHANGES:
        return block
    moved = {each.args for each in (*exchanges[1::5], *exchanges[3::5])}

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node not in made or node.args not in moved:
            return node.with_args(args)
        excess = make(Op.EXCESS, node.type, args)
        return binary(Op.SUB, args[0], excess) if node.op is Op.MIN else binary(Op.ADD, args[1], excess)

    done: dict[Expr, Expr] = {}
    return tuple(map_operands(s, lambda expr: rewrite(expr, rule, done)) if isinstance(s, Store) else s for s in block)


class _PairPacker:
    def __init__(self, known: Knowledge, target: Target) -> None:
        self.known, self.target = known, target
        self._operations: dict[tuple[Expr, Expr], int | None] = {}
        self._words: dict[tuple[Expr, Expr], Expr] = {}
        self._packed_at: dict[Expr, Byte] = {}
        """For each value that is already half of some word, where its low byte is."""
        self._seen: set[tuple[Expr, Expr]] = set()
        self._replaced: dict[Expr, Expr] = {}
        self.small_extremes: list[Expr] = []
        """Each paired `min` and `max` of integers so small that `f16` also adds and subtracts their bits exactly."""

    def find_pairs(self, lanes: tuple[Expr, ...]) -> None:
        """Pair neighbouring lanes, and then their operands in turn, until a pair is cheaper to compute together."""
        stack = list(zip(lanes[::2], lanes[1::2], strict=False))[::-1]
        while stack:
            a, b = pair = stack.pop()
            if pair in self._seen or a is b or a.level < DATA_LEVEL or (a in self._replaced and b in self._replaced):
                continue
            self._seen.add(pair)
            if (self._count(a, b) or 0) >= (1 if a.type.is_float else 2):
                word = self._word(a, b)
                for half, value in enumerate(pair):
                    self._replaced.setdefault(value, self._half(word, half, value))
            elif _are_alike(a, b):
                stack += zip(a.args, b.args, strict=True)

    def _half(self, word: Expr, half: int, value: Expr) -> Expr:
        if value.type.is_float:
            return lane_of(make(Op.BITCAST, value.type.vector(2), (word,)), half)
        bits = lane_of(make(Op.BITCAST, U16.vector(2), (word,)), half)
        self.known.ranges.setdefault(bits, self.known.range(value))
        return cast(bits, value.type)

    def _count(self, a: Expr, b: Expr) -> int | None:
        """How many operations the two can share, or None if they cannot be the halves of a word."""
        if (a, b) not in self._operations:
            self._operations[a, b] = self._count_float(a, b) if a.type.is_float else self._count_integer(a, b)
        return self._operations[a, b]

    def _count_float(self, a: Expr, b: Expr) -> int | None:
        if a.type.bits != 16 or a.type is not b.type:
            return None
        if not _are_alike(a, b) or a.depth > _DEEPEST or a.op not in _FLOAT_PAIRS:
            return 0
        return min(1 + sum(self._count(*args) or 0 for args in zip(a.args, b.args, strict=True)), 100)

    def _count_integer(self, a: Expr, b: Expr) -> int | None:
        if not (self._fits_half(a) and self._fits_half(b)):
            return None
        if _is_leaf(a) and _is_leaf(b):
            return 0
        if pairs := self._distance_pairs(a, b):
            return 2 + sum(self._count(*pair) or 0 for pair in pairs)
        if not _are_alike(a, b) or a.depth > _DEEPEST or not all(map(self._stays_in_its_half, (a, b))):
            return None
        pairs = _operands_to_pair(a, b)
        if pairs is None:
            return None
        counts = [self._count(*pair) for pair in pairs]
        if None in counts or any(x.type.is_float for x, _ in pairs):
            return None
        return min((a.op is not Op.CAST) + sum(filter(None, counts)), 100)

    def _distance_pairs(self, a: Expr, b: Expr) -> list[tuple[Expr, Expr]] | None:
        """If both are the distance between two small numbers that can be paired: those pairs."""
        ours, theirs = _distance_between(a), _distance_between(b)
        if not ours or not theirs or a.depth > _DEEPEST:
            return None
        are_small = all(low >= 0 and high <= _GREATEST_EVEN_HALF for low, high in map(self.known.range, ours + theirs))
        pairs = list(zip(ours, theirs, strict=True))
        return pairs if are_small and all(self._count(*pair) is not None for pair in pairs) else None

    def _fits_half(self, value: Expr) -> bool:
        return value.type.is_int and value.type.lanes == 1 and self._is_half(self.known.range(value))

    @staticmethod
    def _is_half(range: tuple[int, int] | None) -> bool:
        return range is not None and range[0] >= 0 and range[1] <= U16.max

    def _unwrapped(self, value: Expr) -> tuple[int, int] | None:
        """If it cannot wrap, more may be known of it than its operands show, as of a running sum."""
        found = unwrapped_range(value, [self.known.range(arg) for arg in value.args])
        return self.known.range(value) if found and value.type.min <= found[0] and found[1] <= value.type.max else found

    def _stays_in_its_half(self, value: Expr) -> bool:
        """Whether the operation can be done on a whole word with no carry or borrow between the halves."""
        if value.op in (Op.MIN, Op.MAX):
            are_finite = (self.known.range(arg)[1] <= _GREATEST_FINITE_HALF for arg in value.args)
            return self.target.has_paired_min_max and all(are_finite)
        exact = self._unwrapped(value)
        simple = value.op in (Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.SHR, Op.CAST, *_BITWISE)
        return (
            simple
            and exact is not None
            and self._is_half(exact)
            and (exact[1] <= value.type.max or value.type.kind == "u")
        )

    def _word(self, a: Expr, b: Expr) -> Expr:
        """The word with `a` in its low half and `b` in its high half."""
        if (a, b) not in self._words:
            is_computed = bool(self._count(a, b)) and not (a in self._packed_at and b in self._packed_at)
            word = self._words[a, b] = self._computed(a, b) if is_computed else self._gathered(a, b)
            self._packed_at.setdefault(a, Byte(word, 0))
            self._packed_at.setdefault(b, Byte(word, 2))
        return self._words[a, b]

    def _gathered(self, a: Expr, b: Expr) -> Expr:
        """The word from bytes that exist already: where the values came from, or in other pairs' words."""
        are_packed = a in self._packed_at and b in self._packed_at
        if a.type.is_float and not are_packed:
            return _float_word(a, b)
        direct = [*self._bytes(a), *self._bytes(b)]
        if are_packed and (self._count(a, b) or len({part.word for part in direct}) > 2):
            lows = self._packed_at[a], self._packed_at[b]
            return gather([Byte(low.word, low.position + n) for low in lows for n in (0, 1)])
        return gather(direct)

    def _bytes(self, value: Expr) -> list[Byte]:
        is_float = value.type.is_float
        return [byte_of(value, n) if is_float or self.known.range(value)[1] >> 8 * n else ZERO_BYTE for n in (0, 1)]

    def _computed(self, a: Expr, b: Expr) -> Expr:
        """The word from one operation on the words of the operands."""
        if a.type.is_int and (pairs := self._distance_pairs(a, b)):
            # The float pipe has this for two lanes at once, and is otherwise idle.
            difference = make(Op.SUB, F16.vector(2), tuple(bitcast(self._word(*pair), F16.vector(2)) for pair in pairs))
            return bitcast(make(Op.ABS, difference.type, (difference,)), U32)
        pairs = list(zip(a.args, b.args, strict=True))
        if a.type.is_float or a.op in (Op.MIN, Op.MAX):
            # Small integers keep their order when their bits are read as f16, and more GPUs have a paired f16 min
            # and max than an integer one.
            type = (a.type if a.type.is_float else F16).vector(2)
            both = make(a.op, type, tuple(bitcast(self._word(*pair), type) for pair in pairs))
            if a.type.is_int and all(self.known.range(arg)[1] < _EVENLY_SPACED_HALVES for arg in (*a.args, *b.args)):
                self.small_extremes.append(both)
            return bitcast(both, U32)
        if a.op is Op.CAST:
            word = self._word(*pairs[0])
        elif a.op in (Op.MUL, Op.SHL, Op.SHR):
            (factor, _), lanes = pairs if pairs[1][0] is not pairs[1][1] else pairs[::-1]
            word = binary(a.op, self._word(*lanes), cast(factor, U32))
            if a.op is Op.SHR:
                word = binary(Op.AND, word, (U16.max >> factor.integer) * 0x10001)
        else:
            word = binary(a.op, self._word(*pairs[0]), self._word(*pairs[1]))
        wraps = any((self._unwrapped(v) or (0, 0))[1] > v.type.max for v in (a, b))
        return binary(Op.AND, word, a.type.max * 0x10001) if wraps else word

    def store_words(self, stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Store) or stmt.value.op is not Op.VECTOR:
            return stmt
        vector = rewrite(stmt.value, refold, self._replaced)
        lanes, size = vector.args, vector.type.element.bytes
        if size >= 4:
            return replace(stmt, value=vector)
        if vector.type.bytes == 2:
            return replace(stmt, value=cast(_narrow_word(lanes * 2), U16))
        words = tuple(_narrow_word(lanes[n : n + 4 // size]) for n in range(0, len(lanes), 4 // size))
        return replace(stmt, value=make(Op.VECTOR, U32.vector(len(words)), words) if len(words) > 1 else words[0])


def _are_alike(*lanes: Expr) -> bool:
    first = lanes[0]
    return all(lane.op is first.op and lane.type is first.type and len(lane.args) == len(first.args) for lane in lanes)


def _distance_between(value: Expr) -> tuple[Expr, ...] | None:
    """`a` and `b`, if it is `absd(a, b)` or, in a signed type, `abs(a - b)`."""
    if value.op is Op.ABS and value.args[0].op is Op.SUB and value.type.is_signed:
        return value.args[0].args
    return distance_operands(value)


def _is_leaf(value: Expr) -> bool:
    """Whether it is simply there to be packed: loaded, named, or made of indices alone."""
    return bool(loaded_bytes(value)) or not value.args or value.level < DATA_LEVEL


def _operands_to_pair(a: Expr, b: Expr) -> list[tuple[Expr, Expr]] | None:
    """A product or a shift applies one factor to the whole word, so both lanes must have the same, or it is None."""
    pairs = list(zip(a.args, b.args, strict=True))
    if a.op is Op.MUL:
        same = [n for n, (x, y) in enumerate(pairs) if x is y]
        return [pairs[1 - same[-1]]] if same else None
    if a.op in (Op.SHL, Op.SHR):
        count = a.args[1]
        is_plain = count is b.args[1] and count.op is Op.CONST and 0 <= count.integer < min(16, a.type.bits)
        return pairs[:1] if is_plain else None
    return pairs


def _float_word(a: Expr, b: Expr) -> Expr:
    if _are_alike(a, b) and a.op is Op.CAST and a.args[0].type is b.args[0].type is F32:
        return bitcast(make(Op.CAST, a.type.vector(2), (make(Op.VECTOR, F32.vector(2), (a.args[0], b.args[0])),)), U32)
    if all(loaded_bytes(v) or v.op is Op.CONST for v in (a, b)):
        return gather([byte_of(v, n) for v in (a, b) for n in (0, 1)])
    return bitcast(make(Op.VECTOR, a.type.vector(2), (a, b)), U32)


def _narrow_word(lanes: tuple[Expr, ...], depth: int = 0) -> Expr:
    """One word of four bytes or two halves. A choice or bitwise operation that all end in is done once, on words."""
    first = lanes[0]
    if _choose_by_one_condition(lanes) and depth < 4:
        sides = (_narrow_word(tuple(lane.args[n] for lane in lanes), depth + 1) for n in (1, 2))
        return select(first.args[0], *sides)
    if first.type.is_float and len(lanes) == 2:
        return _float_word(*lanes)
    if first.op in (*_BITWISE, Op.NOT) and _are_alike(*lanes) and depth < 4:
        columns = zip(*(lane.args for lane in lanes), strict=True)
        return fold(first.op, U32, tuple(_narrow_word(column, depth + 1) for column in columns))
    return _gathered_word(lanes)


def _choose_by_one_condition(lanes: tuple[Expr, ...]) -> bool:
    first = lanes[0]
    return first.op is Op.SELECT and _are_alike(*lanes) and all(lane.args[0] is first.args[0] for lane in lanes)


def _gathered_word(lanes: tuple[Expr, ...]) -> Expr:
    if len(lanes) == 4 and (low := _fp8_pair(*lanes[:2])) and (high := _fp8_pair(*lanes[2:])):
        return gather([Byte(pair, n) for pair in (low, high) for n in (0, 1)])
    return gather([byte_of(lane, n) for lane in lanes for n in range(lanes[0].type.bytes)])


def _fp8_pair(*lanes: Expr) -> Expr | None:
    """If both are rounded to one fp8 type, a word with them in its low half. One instruction may round both."""
    a, b = (lane.args[0] if lane.op is Op.BITCAST else lane for lane in lanes)
    if not (a.op is Op.CAST and a.type.is_fp8 and _are_alike(a, b)) or F64 in (a.args[0].type, b.args[0].type):
        return None
    sources = make(Op.VECTOR, F32.vector(2), (cast(a.args[0], F32), cast(b.args[0], F32)))
    return cast(bitcast(make(Op.CAST, a.type.vector(2), (sources,)), U16), U32)
