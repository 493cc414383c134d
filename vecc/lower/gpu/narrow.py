"""Do integer arithmetic in 32 bits, a GPU's own width, wherever ranges show that the result is the same.

Indices come in as `i64` and pixels as `u8` or `u16`. Both go out as operations on `u32` words, with a cast only where
the original type is needed. A narrow value that may wrap is not masked at once: in the `u8` sum `a + b + c`, only the
low 8 bits of each step matter, so one mask at the end is enough.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.ranges import unwrapped_range
from vecc.ir.arithmetic import is_formula
from vecc.ir.build import add, binary, bitcast, cast, fold, refold
from vecc.ir.expr import BY_LOW_BITS, BY_VALUE, COMPARISONS, LAUNCH_LEVEL, Expr, Op, walk
from vecc.ir.stmt import Block, For, If, Let, Load, Marked, Stmt, Store, map_blocks, map_operands
from vecc.ir.types import BOOL, I32, I64, U32, Type, type_of
from vecc.lower.context import Context


def narrow_arithmetic(block: Block, context: Context) -> Block:
    return _Narrower(context, context.known).block(block)


def _is_integer(node: Expr) -> bool:
    return node.type.is_int and node.type.lanes == 1


def _needs_only_low_bits(node: Expr) -> bool:
    """Whether the low bits of its result depend only on the low bits of its operands, as in a sum."""
    if node.op is Op.SHL and node.args[1].op is Op.CONST and 0 <= node.args[1].integer < min(32, node.type.bits):
        return True
    return node.op in BY_LOW_BITS or (node.op is Op.CAST and _is_integer(node.args[0]))


class _Narrower:
    """Narrows one block. Each inner block gets a copy, since what holds under a branch does not hold after it."""

    def __init__(self, context: Context, known: Knowledge, outer: _Narrower | None = None) -> None:
        self.context, self.known = context, known
        self.low: dict[Expr, Expr] = dict(outer.low) if outer else {}
        """For each integer, a u32 that has its low 32 bits, unless it is in `wrapped`."""
        self.wrapped: set[Expr] = set(outer.wrapped) if outer else set()
        """The 8- and 16-bit values whose word may hold anything above their own bits."""
        self.whole: dict[Expr, Expr] = dict(outer.whole) if outer else {}
        """The new form, in its own type, of each value that is not computed in a word."""

    def block(self, block: Block) -> Block:
        return tuple(map(self._stmt, block))

    def _stmt(self, stmt: Stmt) -> Stmt:
        inner = self.context.inside(stmt, self.known)
        if isinstance(stmt, Load | Store):
            return self._access(stmt)
        if isinstance(stmt, Let) and _is_integer(stmt.variable) and self._word_type(stmt.variable):
            value = self._exact(self._visit(stmt.value))
            self.low[stmt.variable] = self.context.fresh(stmt.variable.symbol.name, stmt.variable.symbol.role, U32)
            # Its sign is settled here, since a branch below may not know its range.
            self.whole[stmt.variable] = self._own(stmt.variable)
            return Let(self.low[stmt.variable], value)
        body = _Narrower(self.context, inner, self) if isinstance(stmt, If | For | Marked) else self
        if isinstance(stmt, For) and self._can_count_in_i32(stmt):
            return self._counted_in_i32(stmt, body)
        # A mark's facts are about the variables that this pass replaces.
        new = replace(stmt, facts=()) if isinstance(stmt, Marked) else map_operands(stmt, self.value)
        if isinstance(stmt, If) and isinstance(new, If) and stmt.otherwise:
            other = _Narrower(self.context, self.context.assuming(self.known, stmt.condition, holds=False), self)
            return If(new.condition, body.block(stmt.body), other.block(stmt.otherwise))
        return map_blocks(new, body.block)

    def _access(self, stmt: Load | Store) -> Stmt:
        # The offset has rules of its own, so the predicate stands in for it while the other operands are narrowed.
        new = map_operands(replace(stmt, offset_bytes=stmt.predicate), self.value)
        assert isinstance(new, Load | Store)
        return replace(new, offset_bytes=self._offset(stmt.offset_bytes, stmt.storage.space in ("shared", "register")))

    def _can_count_in_i32(self, loop: For) -> bool:
        """The counter takes one step past `stop` before the loop ends, and must not wrap there either."""
        past_end = add(loop.stop, loop.step)
        if not self._word_type(loop.start, loop.stop, past_end):
            return False
        return max(self.known.range(past_end)[1], self.known.range(loop.start)[1]) <= I32.max

    def _counted_in_i32(self, loop: For, body: _Narrower) -> For:
        counter = self.context.fresh(loop.variable.symbol.name, type=I32)
        body.low[loop.variable] = cast(counter, U32)
        start, stop, step = (cast(self._exact(self._visit(e)), I32) for e in (loop.start, loop.stop, loop.step))
        return For(counter, start, stop, step, body.block(loop.body), is_rare=loop.is_rare)

    def _offset(self, offset: Expr, is_small: bool) -> Expr:
        """A global offset stays 64 bits wide, as a sum of products of words: each is one widening multiply-add."""
        has_constant = offset.op is Op.ADD and offset.args[1].op is Op.CONST
        varying, constant = (offset.args[0], offset.args[1].integer) if has_constant else (offset, 0)
        if is_small:
            return add(cast(self.low[self._visit(varying)], I32), constant)

        def widened(node: Expr, depth: int) -> Expr:
            if node.level > LAUNCH_LEVEL and node.op in (Op.ADD, Op.MUL) and depth < 8:
                if node.op is Op.MUL:
                    return self._wide(node)
                if not self._word_type(node):
                    return add(*(widened(arg, depth + 1) for arg in node.args))
            return self.value(node)

        return add(widened(self._visit(varying), 0), constant)

    def _word_type(self, *nodes: Expr) -> Type | None:
        """The 32-bit type that holds all their values."""
        lows, highs = zip(*map(self.known.range, nodes), strict=True)
        type = U32 if min(lows) >= 0 else I32
        return type if type.min <= min(lows) and max(highs) <= type.max else None

    def _exact(self, node: Expr) -> Expr:
        """The word of a visited node, with its upper bits masked off or filled with its sign if it is `wrapped`."""
        low = self.low[node]
        if node not in self.wrapped:
            return low
        if not node.type.is_signed:
            return binary(Op.AND, low, node.type.max)
        spare = 32 - node.type.bits
        return cast(binary(Op.SHR, cast(binary(Op.SHL, low, spare), I32), spare), U32)

    def value(self, node: Expr) -> Expr:
        return self._own(self._visit(node))

    def _own(self, node: Expr) -> Expr:
        """The new form of a visited node, in its original type."""
        if node in self.whole:
            return self.whole[node]
        if node.type.bits <= 32:
            return cast(self.low[node], node.type)
        return cast(cast(self.low[node], I32 if self.known.range(node)[1] <= I32.max else U32), node.type)

    def _visit(self, root: Expr) -> Expr:
        """Fill in `low` and `whole` for `root` and all under it, and give `root` back."""
        if root in self.low or root in self.whole:
            return root
        for node in walk([root], lambda node: node in self.low or node in self.whole):
            if not _is_integer(node):
                self.whole[node] = self._other(node)
            elif node.level <= LAUNCH_LEVEL or not node.args:
                self.whole[node], self.low[node] = node, cast(node, U32)
            else:
                low = self._in_a_word(node)
                if low is None or not self._word_type(node):
                    self.whole[node] = self._wide(node)
                self.low[node] = low or cast(self.whole[node], U32)
        return root

    def _wide(self, node: Expr) -> Expr:
        """The operation in its own type."""
        if node.op is Op.MUL and node.type is I64 and self._word_type(*node.args):
            type = I32 if all(self.known.range(arg)[1] <= I32.max for arg in node.args) else U32
            return binary(Op.MUL, *(self._extended(arg, type) for arg in node.args))
        return refold(node, tuple(map(self._own, node.args)))

    def _extended(self, node: Expr, type: Type) -> Expr:
        word = cast(self._exact(node), type)
        if node.level and is_formula(word):
            word = self.context.hand_over(word)
        return cast(word, I64)

    def _other(self, node: Expr) -> Expr:
        """For a node that is no integer. A comparison or cast of integers can still take them as words."""
        if (
            node.args
            and node.level > LAUNCH_LEVEL
            and _is_integer(node.args[0])
            and (node.op in COMPARISONS or node.op is Op.CAST)
        ):
            if type := self._word_type(*node.args):
                return refold(node, tuple(cast(self._exact(arg), type) for arg in node.args))
        return refold(node, tuple(map(self._own, node.args)))

    def _in_a_word(self, node: Expr) -> Expr | None:
        """The node's low 32 bits from operations on words, or None if they need a wider operation."""
        op, source = node.op, node.args[0]
        if _needs_only_low_bits(node):
            return self._from_low_bits(node)
        if op in (Op.SELECT, Op.TABLE):
            return fold(op, U32, (self._own(source), *map(self._exact, node.args[1:])), node.attr)
        if op is Op.EXTRACT and source.op is Op.BITCAST and source.type.bytes == 4 and node.type.bits < 32:
            return self._field_of_word(node)
        if op is Op.CAST and source.type is BOOL:
            return cast(self._own(source), U32)
        if op is Op.SHR and (type := self._word_type(source)):
            return cast(fold(op, type, (cast(self._exact(source), type), self._own(node.args[1]))), U32)
        return self._from_whole_values(node) if op in BY_VALUE else None

    def _from_low_bits(self, node: Expr) -> Expr:
        """If the result may wrap, it will be masked later, and its operands need no mask of their own."""
        exact = unwrapped_range(node, [self.known.range(arg) for arg in node.args])
        wraps = node.type.bits < 32 and not (exact and node.type.min <= exact[0] and exact[1] <= node.type.max)
        if wraps:
            self.wrapped.add(node)
        words = [self.low[a] if wraps and a.type.bits >= node.type.bits else self._exact(a) for a in node.args]
        return words[0] if node.op is Op.CAST else fold(node.op, U32, tuple(words))

    def _field_of_word(self, node: Expr) -> Expr:
        """A narrow lane of a word is shifted down, and the lanes above it stay until something needs them gone."""
        word = bitcast(self._own(node.args[0].args[0]), U32)
        if node.type.is_signed or (node.lane + 1) * node.type.bits < 32:
            self.wrapped.add(node)
        return binary(Op.SHR, word, node.lane * node.type.bits)

    def _from_whole_values(self, node: Expr) -> Expr | None:
        """For a division, a `min` and the like, whose operands and result must all fit one 32-bit type."""
        op, source, type = node.op, node.args[0], self._word_type(*node.args, node)
        if type is None:
            return None
        # The least value divided by -1, or its abs, wraps in a narrow type and not in a word.
        if op in (Op.ABS, Op.FLOORDIV) and self.known.range(source)[0] == type_of("i", min(node.type.bits, 32), 1).min:
            return None
        if op is Op.ABS and type is U32:
            return self._exact(source)
        return cast(fold(op, type, tuple(cast(self._exact(arg), type) for arg in node.args)), U32)
