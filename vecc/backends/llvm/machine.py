"""What the emitter asks of a target, with the answers that serve any target."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from vecc.backends.llvm import fp8
from vecc.backends.llvm.builder import Builder, ModuleText, Value
from vecc.backends.llvm.instruction_set import InstructionSet
from vecc.backends.llvm.operations import arithmetic
from vecc.ir.expr import Expr, Op
from vecc.ir.plan import BLOCK_SHAPE, GRID_LIMITS, THREAD_INDEX, Kernel
from vecc.ir.stmt import CLAIM, OVERWRITE, For, Gather, Storage
from vecc.ir.types import F16, I32, U16, U32, Type
from vecc.targets import Options


class LlvmPointer(NamedTuple):
    ref: str
    address_space: int

    @property
    def type_name(self) -> str:
        return f"ptr addrspace({self.address_space})" if self.address_space else "ptr"

    def __str__(self) -> str:
        return f"{self.type_name} {self.ref}"


class LlvmParameter(NamedTuple):
    type_name: str
    attributes: str
    ref: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


class Atomic(NamedTuple):
    """A relaxed update of global or shared memory."""

    op: Op
    pointer: LlvmPointer
    value: Value
    location: str
    wants_result: bool


class GatherOperands(NamedTuple):
    type: Type
    pointer: LlvmPointer
    """With the load's own offset added."""
    indices: Value
    mask: Value | None
    form: Gather


Geometry = Callable[[Expr], Value]
"""Gives the value of one of `THREAD_INDEX`, `BLOCK_INDEX` and `BLOCK_SHAPE`."""
LoopWriter = Callable[[Value, Value, Callable[[], object] | None], None]
"""Writes a loop from one index to another that is greater. The function, if any, writes the end of each trip."""


class LlvmMachine(InstructionSet):
    triple: str
    soft_floats: frozenset[Type]
    """The 16-bit float types that it has no conversions for."""
    address_spaces: Mapping[str, int]
    """For each `Storage.space`."""
    private_spaces: Collection[str] = ("register",)
    """The spaces that only one thread sees."""
    atomic_scope = ""
    has_read_only_path = True
    """Whether loads from memory that the kernel never writes are marked as such."""
    reassociates_extremes = False
    """Whether its code generator rearranges nests of integer `min` and `max`, which may never end."""
    body_suffix = ""
    """Added to a kernel's name for the function that holds its statements, if that is not the entry point."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.fast_math = options.fast_math
        self.off_stack: Mapping[Storage, LlvmPointer] = {}
        """The current kernel's private arrays for which `define` has found another place than the stack."""

    @abstractmethod
    def define(
        self, code: Builder, kernel: Kernel, parameters: Sequence[LlvmParameter], write_body: Callable[[Geometry], None]
    ) -> None:
        """Finish `code` around what `write_body` writes, and define the kernel's entry point."""

    @abstractmethod
    def compile(self, llvm_ir: str, text: ModuleText) -> tuple[str, bytes | None]:
        """Assembly and object code."""

    @abstractmethod
    def barrier(self, code: Builder) -> None: ...

    @abstractmethod
    def exchange(self, word: Value, distance: int) -> Value:
        """The u32 that the warp's lane `own lane ^ distance` passes."""

    @abstractmethod
    def after_load(self, loaded: Value) -> None:
        """Whatever keeps LLVM from making a poor instruction of a load from memory."""

    def gather(self, operands: GatherOperands) -> Value:
        raise AssertionError("a GPU's threads each load for themselves")

    def write_loop(self, loop: For, start: Value, stop: Value, write: LoopWriter) -> None:
        write(start, stop, None)

    def wants_second_try(self, assembly: str) -> bool:
        """Whether the assembly has taught it to `define` some kernel in another way."""
        return False

    def atomic(self, update: Atomic) -> Value | None:
        """Carry out `update`. Gives the old value, at least if that is wanted."""
        op, pointer, value, location, _ = update
        if op is CLAIM:
            return self._swap_if(value.like(0), value, update)
        if not has_atomic_instruction(update):
            return self._compare_and_swap(update)
        name = op.name.lower()
        prefix = "f" if value.type.is_float else "u" if op in (Op.MIN, Op.MAX) and not value.type.is_signed else ""
        operation = "xchg" if op is OVERWRITE else prefix + name
        instruction = f"atomicrmw {operation} {pointer}, {value} {self.atomic_scope}monotonic"
        return value.code.value(value.type, instruction, location)

    def _swap_if(self, guess: Value, wanted: Value, update: Atomic) -> Value:
        """Gives what was there."""
        code, order = guess.code, f"{self.atomic_scope}monotonic monotonic"
        pair = code.define(f"cmpxchg {update.pointer}, {guess}, {wanted} {order}", update.location)
        return code.value(guess.type, f"extractvalue {{{code.type_name(guess.type)}, i1}} {pair}, 0")

    def _compare_and_swap(self, update: Atomic) -> Value:
        """Starts from a guess and not from a load, so that the update is still one memory instruction."""
        op, value = update.op, update.value
        code, zero = value.code, value.bits().like(0)
        found = zero

        def updated(bits: Value) -> Value:
            return arithmetic(op, (bits.bitcast(value.type), value), self).bits()

        def attempt(guess: Value, wanted: Value) -> tuple[Value, Sequence[Value]]:
            nonlocal found
            found = self._swap_if(guess, wanted, update)
            wanted = updated(found)
            return found.differs(guess) & found.differs(wanted), (found, wanted)

        code.repeat((zero, updated(zero)), attempt)
        return found.bitcast(value.type)


def has_atomic_instruction(update: Atomic) -> bool:
    return update.op in (Op.ADD, OVERWRITE) if update.value.type.is_float else update.op is not Op.MUL


class Gpu(LlvmMachine):
    """A machine whose hardware runs the grid."""

    calling_convention: str
    reassociates_extremes = True

    @abstractmethod
    def attributes(self, kernel: Kernel) -> str: ...

    @abstractmethod
    def position(self, code: Builder, variable: Expr, axis: str, within: str) -> Value:
        """A thread or block index or a block extent. `within` is a `range` attribute that is true of it."""

    def define(
        self, code: Builder, kernel: Kernel, parameters: Sequence[LlvmParameter], write_body: Callable[[Geometry], None]
    ) -> None:
        def geometry(variable: Expr) -> Value:
            axis = "xyz".index(variable.symbol.name[-1])
            extent = kernel.launch.block[axis]
            low, high = (extent.value,) * 2 if extent.op is Op.CONST else (1, kernel.max_threads)
            if variable not in BLOCK_SHAPE:
                low, high = 0, (high if variable in THREAD_INDEX else GRID_LIMITS[axis]) - 1
            if low >= high:
                return code.constant(low, I32)
            return self.position(code, variable, "xyz"[axis], f"range(i32 {low}, {high + 1}) ")

        write_body(geometry)
        code.finish(
            self.calling_convention, list(map(str, parameters)), f"convergent nounwind {self.attributes(kernel)}"
        )

    def to_fp8(self, value: Value, element: Type) -> Value:
        """Of one lane or a pair."""
        encode = super().to_fp8
        if value.type.lanes == 1:
            return encode(value, element)
        low, high = (encode(value.lane(n), element).bits().to(U16) for n in (0, 1))
        return (low | high << 8).bitcast(element.vector(2))

    def from_fp8(self, value: Value) -> tuple[Value, float]:
        """Of one lane or a pair, which shares each step."""
        if value.type.lanes == 1:
            return super().from_fp8(value)
        word = value.bitcast(U16).to(U32)
        in_high_bytes = self.packed(Op.PERMUTE, word, word.like(0), word.like(0x1404))
        bits, scale = fp8.as_scaled_halves(in_high_bytes, value.type.format)
        halves = bits.bitcast(F16.vector(2))
        return halves if scale == 1 else halves * scale, 1

    def has_vectors_of(self, type: Type) -> bool:
        # The hardware has only pairs of halves. LLVM aborts on some other vectors, such as a u8x4 divided by 255.
        return type.bits in (1, 16)

    def after_load(self, loaded: Value) -> None:
        """Stop LLVM from shrinking the load to the part of it that is used."""
        loaded.code.do(f"call void (...) {loaded.code.declare('llvm.fake.use', 'void', ['...'])}({loaded})")
