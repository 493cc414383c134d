"""The host's processor, as a position-independent object that needs only libm.

Each kernel is the C function

    void KERNEL(const uint64_t *slots, int64_t first, int64_t last);

It runs the blocks numbered `first` up to but not including `last`, where block (x, y, z) has the number
`x + grid.x * (y + grid.y * z)`. `slots[0]` to `slots[2]` are the grid's extents along x, y and z, each within
`GRID_LIMITS`. One slot follows for each of `Launch.arguments`, with the value's bits at its low end; the rest of the
slot is ignored. Calls for different ranges may run at the same time. A block is one thread, and
`workspace.py` says where its shared memory is.

`KERNEL.watched` is the same with a fourth parameter, through which it can be stopped: see `polls.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import copysign

from vecc.backends.llvm import library, maths
from vecc.backends.llvm.builder import Builder, ModuleText, Value, ascii_name, select
from vecc.backends.llvm.cpu import avx512
from vecc.backends.llvm.cpu.gathers import write_gather
from vecc.backends.llvm.cpu.interleaves import interleaved
from vecc.backends.llvm.cpu.packs import saturated
from vecc.backends.llvm.cpu.polls import WATCHER, Polls
from vecc.backends.llvm.cpu.spills import with_few_spills
from vecc.backends.llvm.cpu.stack import call_on_own_stack, large_frames
from vecc.backends.llvm.cpu.workspace import Workspace
from vecc.backends.llvm.machine import GatherOperands, Geometry, LlvmMachine, LlvmParameter, LlvmPointer, LoopWriter
from vecc.backends.llvm.maths.angles import PERIODIC, periodic_of_f64
from vecc.backends.llvm.maths.exponentials import exp_by_even_powers, exp_by_scaling, sigmoid
from vecc.backends.llvm.maths.remainders import divided_as_floats, remainder
from vecc.ir.expr import Op
from vecc.ir.plan import BLOCK_INDEX, BLOCK_SHAPE, THREAD_INDEX, Kernel
from vecc.ir.stmt import For
from vecc.ir.types import BF16, F16, F32, F64, I32, I64, U32, Type
from vecc.targets import Options, processor

_RANGE = ("%first", "%last")
_GRID = ("%grid.x", "%grid.y", "%grid.z")
_PUBLIC = ("ptr %slots", *(f"i64 {ref}" for ref in _RANGE))
_WATCHED = (*_PUBLIC, f"ptr {WATCHER}")


class Cpu(LlvmMachine):
    private_spaces = ("register", "shared")
    body_suffix = ".blocks"  # only parameters can be `noalias`, so the entry point unpacks the slots and calls this

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.triple = library.host_triple()
        self.processor = processor(options.target.arch)
        self._has_avx512 = "+avx512bw" in self.processor.features
        self._is_narrow_x86 = self.triple.startswith("x86") and not self._has_avx512
        converts_f16 = "+f16c" in self.processor.features or not self.triple.startswith("x86")
        self.soft_floats = frozenset((BF16,) if converts_f16 else (BF16, F16))
        self.address_spaces = dict.fromkeys(("global", "constant", "shared", "register"), 0)
        self._large_frames: dict[str, int] = {}

    def define(
        self, code: Builder, kernel: Kernel, parameters: Sequence[LlvmParameter], write_body: Callable[[Geometry], None]
    ) -> None:
        from_slots = [*(LlvmParameter("i64", "", ref) for ref in _GRID), *parameters]
        align_bytes = self.options.target.allocation_align_bytes
        workspace = Workspace(kernel.body, align_bytes)
        self.off_stack = {
            each: LlvmPointer("%" + code.fresh("tile." + ascii_name(each.name)), 0) for each in workspace.arrays
        }
        tiles = [
            LlvmParameter("ptr", f"noalias align {align_bytes} dereferenceable({storage.size_bytes})", pointer.ref)
            for storage, pointer in self.off_stack.items()
        ]
        self._polls = Polls(code, kernel.body)
        _loop_over_blocks(code, write_body, self._polls.after_block)
        bits = 8 * self.options.target.vector_bytes
        # The frame is small, so it needs no stack probes. LLVM's inline ones overwrite %r11 even where it is live.
        # Without a frame pointer it does not align the frame, and each spilled vector may cross a cache line.
        attributes = 'noinline nounwind "frame-pointer"="all" "no-builtins"'
        attributes += f' "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        code.finish("internal", [*_WATCHED[1:], *map(str, from_slots + tiles)], attributes)
        self._define_entries(code, kernel.launch.kernel, from_slots, workspace)

    def _define_entries(
        self, body: Builder, name: str, from_slots: Sequence[LlvmParameter], workspace: Workspace
    ) -> None:
        frame_bytes = self._large_frames.get(name)
        unpack, arguments = (
            Builder(body.module, f"{name}.unpack" if frame_bytes else f"{name}.watched"),
            [*_WATCHED[1:]],
        )
        for index, parameter in enumerate(from_slots):
            slot = unpack.define(f"getelementptr i64, ptr %slots, i64 {index}")
            arguments.append(f"{parameter.type_name} {unpack.define(f'load {parameter.type_name}, ptr {slot}')}")
        with workspace.held(unpack) as pointers:
            arguments += [f"ptr {pointer}" for pointer in pointers]
            unpack.do(f'call void @"{body.name}"({", ".join(arguments)})')
        unpack.finish("internal" if frame_bytes else "dso_local", _WATCHED, "noinline nounwind")
        if frame_bytes:
            watched = Builder(body.module, f"{name}.watched")
            call_on_own_stack(watched, unpack.name, ", ".join(_PUBLIC), frame_bytes)
            watched.finish("dso_local", _WATCHED, "noinline nounwind")
        public = Builder(body.module, name)
        public.do(f'call void @"{name}.watched"({", ".join(_PUBLIC)}, ptr null)')
        public.finish("dso_local", _PUBLIC, "noinline nounwind optnone")  # The passes take 1 ms for any function.

    def gather(self, operands: GatherOperands) -> Value:
        return write_gather(operands, self.processor)

    def shuffle(self, a: Value, b: Value, lanes: tuple[int, ...]) -> Value:
        by_registers = self.triple.startswith("x86") and interleaved(a, b, lanes, self.options.target.vector_bytes)
        return by_registers or a.shuffle(b, lanes)

    def saturate(self, value: Value, element: Type) -> Value:
        by_packs = self.triple.startswith("x86") and saturated(value, element, self.options.target.vector_bytes)
        return by_packs or super().saturate(value, element)

    def write_loop(self, loop: For, start: Value, stop: Value, write: LoopWriter) -> None:
        self._polls.write_loop(loop, start, stop, write)

    def wants_second_try(self, assembly: str) -> bool:
        self._large_frames = large_frames(assembly)
        return bool(self._large_frames)

    def barrier(self, code: Builder) -> None:
        """One thread has no other to wait for."""

    def exchange(self, word: Value, distance: int) -> Value:
        raise AssertionError("a warp on the cpu has one lane")

    def after_load(self, loaded: Value) -> None:
        """LLVM loads one f16 into a register that it takes to be free, and so waits for whatever last wrote that.

        In a loop this can chain each trip to the one before, at eight times the cost. `vmovd` waits for nothing.
        """
        if loaded.type is F16 and "+f16c" in self.processor.features:
            convert = 'call float asm "vmovd $1, $0; vcvtph2ps $0, $0", "=x,r"'
            wide = loaded.code.value(F32, f"{convert}({loaded.bits().to(U32)}) nounwind willreturn memory(none)")
            loaded.code.widened[loaded.ref] = wide

    def extreme(self, op: Op, a: Value, b: Value) -> Value:
        """x86 gives its second operand for a NaN or a tie. LLVM works round that with about twice the instructions."""
        if not self.triple.startswith("x86"):
            return super().extreme(op, a, b)
        pick: Callable[[Value, Value], Value] = Value.at_most if op is Op.MIN else Value.at_least
        limit, other = (a, b) if a.known is not None else (b, a)
        if limit.known is not None and abs(limit.known) > 0:
            return pick(limit, other)
        if op is Op.MAX and limit.known == 0 and copysign(1, limit.known) > 0:
            return pick(limit, other + 0)  # the sum is never -0
        if self._has_avx512 and avx512.fills_registers(a):
            return avx512.extreme(op, a, b)
        if a.type is F32:
            pick = partial(_scalar_extreme, op)
        one, another = pick(a, b).bits(), pick(b, a).bits()
        if op is Op.MIN:
            return (one | another).bitcast(a.type)
        is_nan = a.is_nan() | b.is_nan()
        return (one & another | -is_nan.to(one.type.element)).bitcast(a.type)

    def math(self, function: str, *args: Value) -> Value:
        code, element = args[0].code, args[0].type.element
        from_library = partial(code.lanewise, partial(code.call, function, element))
        if function == "sigmoid" and element is F32:
            return sigmoid(args[0], partial(self.math, "exp"))
        if function == "exp" and element is F32 and not self._has_avx512:
            return exp_by_even_powers(args[0])
        if function == "exp" and self._has_avx512 and avx512.fills_registers(args[0]):
            return exp_by_scaling(args[0], avx512.scaled)
        if function in PERIODIC and element is F64:
            return periodic_of_f64(function, args[0], from_library)
        if function == "pow" and element is F64 and "+fma" not in self.processor.features:
            return from_library(*args)
        return maths.inline(function, *args) or from_library(*args)

    def remainder(self, a: Value, b: Value) -> Value:
        return remainder(a, b, super().remainder, has_fma="+fma" in self.processor.features)

    def divided(self, a: Value, b: Value, wants_remainder: bool, usual: Callable[[], Value]) -> Value:
        is_lane_by_lane = a.type.lanes > 1 and a.type.bits == 64 and b.known is None and b.type.lanes > 1
        return divided_as_floats(a, b, wants_remainder, usual) if is_lane_by_lane else usual()

    def compile(self, llvm_ir: str, text: ModuleText) -> tuple[str, bytes | None]:
        machine = library.target_machine(self.triple, self.processor.name, ",".join(self.processor.features), 2)
        module = library.parse(llvm_ir, machine)
        module.verify()
        # No later compiler hoists work out of loops here. The price is that an access may lose its debug location.
        library.optimize(module, machine, 2)
        assembly = with_few_spills(module, machine) if self._is_narrow_x86 else machine.emit_assembly(module)
        return assembly, library.assemble(assembly, machine)


def _scalar_extreme(op: Op, a: Value, b: Value) -> Value:
    """As a choice, LLVM would make it one between two `f16` where it can, and that is a branch."""
    return a.code.call(f"llvm.x86.sse.{op.name.lower()}.ps", F32.vector(4), a.broadcast(4), b.broadcast(4)).lane(0)


def _loop_over_blocks(code: Builder, write_body: Callable[[Geometry], None], end_block: Callable[[], None]) -> None:
    """Row by row, so that what depends on y and z alone leaves the inner loop."""
    first, last, columns, rows, _ = (Value(code, I64, ref) for ref in (*_RANGE, *_GRID))
    one_thread = dict.fromkeys(THREAD_INDEX, code.constant(0, I32)) | dict.fromkeys(BLOCK_SHAPE, code.constant(1, I32))

    def run_row(remaining: Value, start: Value, y: Value, z: Value) -> tuple[Value, Sequence[Value]]:
        stop = (start + remaining).at_most(columns)

        def run_block(x: Value) -> tuple[Value, Sequence[Value]]:
            index = [code.value(I32, f"trunc nuw nsw {position} to i32") for position in (x, y, z)]
            write_body((one_thread | dict(zip(BLOCK_INDEX, index, strict=True))).__getitem__)
            end_block()
            following = x.binary("add nuw nsw", 1)
            return following < stop, (following,)

        code.repeat((start,), run_block)
        remaining, wraps = remaining - (stop - start), (y + 1).equals(rows)
        return remaining > 0, (remaining, start.like(0), select(wraps, 0, y + 1), z + wraps.to(I64))

    enter, after = code.fresh("blocks"), code.fresh("join")
    code.branch(first < last, enter, after)
    code.start(enter)
    row = first / columns
    code.repeat((last - first, first - row * columns, row.binary("srem", rows), row / rows), run_row)
    code.jump(after)
    code.start(after)
