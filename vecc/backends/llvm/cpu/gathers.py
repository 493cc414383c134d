"""The code for a gather: permutes of a few registers where its lanes lie that close, and else a load for each lane."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vecc.backends.llvm.builder import Builder, Value, mangled, select
from vecc.backends.llvm.cpu.avx512 import joined, parts
from vecc.backends.llvm.machine import GatherOperands
from vecc.ir.types import BOOL, I32, I64, U8, U32, U64, Type, type_of
from vecc.targets import Processor

_REGISTER = U8.vector(64)
_WINDOW_BYTES, _WINDOW_LANES = 2 * _REGISTER.bytes, 16


def write_gather(gather: GatherOperands, processor: Processor) -> Value:
    writer = _GatherWriter(gather.indices.code, gather)
    if "+avx512vbmi" in processor.features and gather.type.bytes * 4 >= _REGISTER.bytes:
        if gather.form.table_bytes:
            return writer.from_table()
        if gather.form.is_ordered and gather.indices.type.bits == 32:
            return writer.from_windows()
    if "+avx512bw" in processor.features:
        return writer.lane_by_lane(gather.indices, U32)
    return writer.lane_by_lane(gather.indices, U8) if gather.mask else writer.from_scalars()


class _GatherWriter(NamedTuple):
    code: Builder
    gather: GatherOperands

    def lane_by_lane(self, indices: Value, least: Type) -> Value:
        """Each lane loads a word of at least this type, which may be longer than the bytes that it wants.

        The word is moved back so that it stays within the aligned words that hold those bytes, which cannot fault.
        """
        code, gather, lanes = self.code, self.gather, indices.type.lanes
        word = max(gather.type.element, least, key=lambda type: type.bytes)
        offsets, back = indices.to(I64) * gather.form.scale, None
        if spare_bytes := word.bytes - gather.form.span_bytes:
            base = code.value(U32, f"ptrtoint {gather.pointer} to i32").broadcast(lanes)
            back = (base + indices.to(U32) * gather.form.scale & word.bytes - 1).at_most(spare_bytes)
            is_short = indices.type.element is I32 and gather.form.scale == 1 and gather.form.has_room
            offsets = (indices - back).to(I64) if is_short else offsets - back.to(I64)
        pointers, type = f"<{lanes} x ptr>", word.vector(lanes)
        places = code.define(f"getelementptr i8, {gather.pointer}, {offsets}")
        mask = gather.mask or code.constant(True, BOOL.vector(lanes))
        name = code.type_name(type)
        callee = code.declare(
            f"llvm.masked.gather.{mangled(type)}.v{lanes}p0", name, [pointers, code.type_name(mask.type), name]
        )
        words = code.value(type, f"call {name} {callee}({pointers} align 1 {places}, {mask}, {code.constant(0, type)})")
        return (words if back is None else words >> (back << 3).to(word)).to(gather.type.element)

    def from_scalars(self) -> Value:
        """For a machine with no quick instruction. A span that is not a whole word is two halves that overlap."""
        word, form = self.gather.type.element, self.gather.form
        offsets = [index * form.scale for index in _scalars(self.gather.indices)]
        if not (spare_bytes := word.bytes - form.span_bytes):
            return self._each_loaded(offsets, 0, word)
        half = type_of("u", word.bits // 2, 1)
        low, high = (self._each_loaded(offsets, at, half) for at in (0, half.bytes - spare_bytes))
        in_turn = [side + lane for lane in range(len(offsets)) for side in (0, len(offsets))]
        return low.shuffle(high >> 8 * spare_bytes, in_turn).bitcast(self.gather.type)

    def _each_loaded(self, offsets: Sequence[Value], further: int, word: Type) -> Value:
        code = self.code
        places = (code.define(f"getelementptr i8, {self.gather.pointer}, {each + further}") for each in offsets)
        return code.vector([code.value(word, f"load {code.type_name(word)}, ptr {each}, align 1") for each in places])

    def from_table(self) -> Value:
        """The whole table is in registers."""
        size = self.gather.form.table_bytes
        starts = range(0, size + -size % _WINDOW_BYTES, _REGISTER.bytes)
        masks = (self.code.constant(2 ** min(max(size - at, 0), 64) - 1, U64) for at in starts)
        table = [self._load(self.code.constant(at, I64), mask) for at, mask in zip(starts, masks, strict=True)]
        return self._permuted(table, self.gather.indices * self.gather.form.scale)

    def from_windows(self) -> Value:
        lanes = max(_REGISTER.bytes // self.gather.type.element.bytes, _WINDOW_LANES)
        return joined([self._from_window(part) for part in parts(self.gather.indices, lanes)])

    def _from_window(self, indices: Value) -> Value:
        """If the lanes lie between the first and the last, and those are close, it loads just the bytes between."""
        code, gather, lanes = self.code, self.gather, indices.type.lanes
        first = indices.lane(0)
        distances = (indices - first.broadcast(lanes)).to(U32)
        furthest = distances.lane(lanes - 1)
        most = furthest.at_most((_WINDOW_BYTES - gather.form.span_bytes) // gather.form.scale)
        near, far, after = map(code.fresh, ("near", "far", "join"))
        code.branch(~(distances > most.broadcast(lanes)).any(), near, far, likely=True)
        code.start(near)
        start, length = (
            first.to(I64) * gather.form.scale,
            (furthest * gather.form.scale + gather.form.span_bytes).to(U64),
        )
        window = [self._load(start + at, _low_bits(length.at_least(at) - at)) for at in (0, _REGISTER.bytes)]
        from_near = self._permuted(window, distances * gather.form.scale), code.block
        code.jump(after)
        code.start(far)
        from_far = self.lane_by_lane(indices, U32), code.block
        code.jump(after)
        code.start(after)
        return code.phi(from_near, from_far)

    def _load(self, offset: Value, mask: Value) -> Value:
        """The bytes whose bits are set in the mask. No others are touched."""
        code, name, bits = self.code, self.code.type_name(_REGISTER), "<64 x i1>"
        place = code.define(f"getelementptr i8, {self.gather.pointer}, {offset}")
        callee = code.declare("llvm.masked.load.v64i8.p0", name, ["ptr", bits, name])
        wanted = code.define(f"bitcast {mask} to {bits}")
        return code.value(
            _REGISTER, f"call {name} {callee}(ptr align 1 {place}, {bits} {wanted}, {name} zeroinitializer)"
        )

    def _permuted(self, table: Sequence[Value], offsets: Value) -> Value:
        """The word at each offset in two or four registers."""
        word, lanes = self.gather.type.element, offsets.type.lanes
        if lanes * word.bytes > _REGISTER.bytes:
            return joined([self._permuted(table, part) for part in parts(offsets, _REGISTER.bytes // word.bytes)])
        every_byte = (2**word.bits - 1) // 255
        counting = int.from_bytes(bytes(range(word.bytes)), "little")
        picks = (offsets.to(word) * every_byte + counting).bitcast(U8.vector(lanes * word.bytes))
        used = picks.type.lanes
        picks = picks.shuffle(picks, [n % used for n in range(_REGISTER.lanes)])
        halves = [
            self.code.call("llvm.x86.avx512.vpermi2var.qi.512", _REGISTER, low, picks, high)
            for low, high in zip(table[::2], table[1::2], strict=True)
        ]
        found = select(picks < _WINDOW_BYTES, halves[0], halves[1]) if halves[1:] else halves[0]
        return found.shuffle(found, range(used)).bitcast(word.vector(lanes))


def _scalars(indices: Value) -> list[Value]:
    """Each lane as an `i64`. Two of 32 bits leave their vector together, which LLVM would undo if it could see it."""
    if indices.type.bits == 64:
        return [indices.lane(lane) for lane in range(indices.type.lanes)]
    code, pairs, found = indices.code, indices.bitcast(I64.vector(indices.type.lanes // 2)), []
    for lane in range(pairs.type.lanes):
        pair = code.value(I64, f'call i64 asm "", "=r,0"({pairs.lane(lane)}) nounwind willreturn memory(none)')
        found += [half.to(indices.type.element).to(I64) for half in (pair, pair >> 32)]
    return found


def _low_bits(count: Value) -> Value:
    """A count of 64 to 255 gives all of them."""
    return count.code.call("llvm.x86.bmi.bzhi.64", U64, count.like(-1), count)
