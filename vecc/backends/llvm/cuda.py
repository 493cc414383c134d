"""NVIDIA GPUs, as PTX."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from vecc.backends.llvm import libdevice, library
from vecc.backends.llvm.builder import Builder, ModuleText, Value
from vecc.backends.llvm.machine import Atomic, Gpu, has_atomic_instruction
from vecc.backends.llvm.maths.exponentials import sigmoid
from vecc.ir.errors import Error
from vecc.ir.expr import COMPARISONS, Expr, Op, Role
from vecc.ir.plan import Kernel
from vecc.ir.stmt import OVERWRITE
from vecc.ir.types import BF16, BOOL, F16, F32, I32, U8, U16, U32, Type
from vecc.targets import Options

_SPECIAL_REGISTERS = {Role.THREAD: "tid", Role.BLOCK: "ctaid", Role.BLOCK_SHAPE: "ntid"}
_PACKED = {Op.PERMUTE: "prmt", Op.DOT4: "idp4a.u.u", Op.DOT2: "idp2a.u.u"}
_PACKED |= {Op.DOT4_SIGNED: "idp4a.u.s", Op.DOT2_SIGNED: "idp2a.u.s"}
_ONE_INSTRUCTION = {"rsqrt": "llvm.nvvm.rsqrt.approx.f", "exp2": "llvm.nvvm.ex2.approx.f32"}
"""Within 2 ulp, and all that libdevice does for them, so it need not be loaded."""
_HAS_FAST_FORM = frozenset(("exp", "log", "log2", "sin", "cos", "pow"))
_OLDER_THAN_32_BYTE_ACCESSES = (100, 120)
"""Archs that have them, but appeared before PTX 8.8 could say so."""
_FIRST_WITH_FP8 = 89
"""This arch has the conversions from PTX 8.1 on, and later ones always."""
_MOST_PARAMETERS, _MOST_PARAMETERS_BEFORE_PTX_81 = 32764 // 8, 4096 // 8
"""The limits are in bytes, and a parameter takes at most 8."""
_LEAST_TERM_UNHARMED_BY_FLUSHING = 2.0**-100
"""An f32 subnormal is lost in the rounding beside this, and no sum that has it as a term is subnormal."""
_HALF_ARITHMETIC = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.FMA, Op.NEG, Op.ABS))


def _assembly(instruction: str, type: Type, constraints: str, *args: Value) -> Value:
    """One PTX instruction that touches no memory."""
    code, operands = args[0].code, ", ".join(map(str, args))
    callee = f'{code.type_name(type)} asm "{instruction}", "{constraints}"'
    return code.value(type, f"call {callee}({operands}) nounwind memory(none)")


def _to_narrow_integer(type: Type, value: Value) -> Value:
    """LLVM cannot ask for this form, which from sm_86 on makes a byte without the slow conversion unit."""
    instruction = f"cvt.rzi.{'s' if type.is_signed else 'u'}{type.bits}.f32 $0, $1;"
    word = _assembly(instruction, I32 if type.is_signed else U32, "=r,f", value)
    result = word.to(type)
    value.code.widened[result.ref] = word
    return result


def _reciprocal(value: Value) -> Value:
    """Within 1 ulp."""
    return value.code.call("llvm.nvvm.rcp.approx.ftz.f", F32, value)


def _divide_by_moderate(a: Value, b: Value) -> Value:
    """For `b` from 1 to 2. That needs none of the tests and branches of `div.rn`."""
    reciprocal = _reciprocal(b)
    rough = a * reciprocal
    return (-b).apply("fma", rough, a).apply("fma", reciprocal, rough)


class Cuda(Gpu):
    triple = "nvptx64-nvidia-cuda"
    calling_convention = "ptx_kernel"
    atomic_scope = 'syncscope("device") '

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.sm = options.target.sm
        self.soft_floats = frozenset(() if self.sm >= 80 else (BF16,))
        self.address_spaces = {"global": 1, "constant": 1, "shared": 3, "register": 0}
        self._has_converted_fp8 = False

    def attributes(self, kernel: Kernel) -> str:
        # Up to 256 threads fit whatever their registers, and a bound only tempts ptxas to spill for occupancy.
        # But without one it also saves registers by waiting for each load before it starts the next.
        is_bounded = kernel.max_threads > 256 or kernel.overlaps_loads
        return f'"nvvm.maxntid"="{kernel.max_threads}" "nvvm.minctasm"="1"' if is_bounded else ""

    def position(self, code: Builder, variable: Expr, axis: str, within: str) -> Value:
        return code.call(
            f"llvm.nvvm.read.ptx.sreg.{_SPECIAL_REGISTERS[variable.symbol.role]}.{axis}", I32, flags=within
        )

    def barrier(self, code: Builder) -> None:
        code.do(f"call void {code.declare('llvm.nvvm.barrier.cta.sync.aligned.all', 'void', ['i32'])}(i32 0)")

    def exchange(self, word: Value, distance: int) -> Value:
        every_lane, last_lane = word.like(-1), word.like(31)
        return word.code.call("llvm.nvvm.shfl.sync.bfly.i32", U32, every_lane, word, word.like(distance), last_lane)

    def wide_product(self, a: Value, b: Value, word: Type) -> Value:
        """LLVM often loses sight of the words, and a row's address then takes five instructions and not one."""
        instruction = f"mul.wide.{'s' if word.is_signed else 'u'}32 $0, $1, $2;"
        return _assembly(instruction, a.type, "=l,r,r", a.to(word), b.to(word))

    def excess(self, a: Value, b: Value) -> Value:
        return _assembly("sub.rn.sat.f16x2 $0, $1, $2;", U32, "=r,r,r", a.bitcast(U32), b.bitcast(U32)).bitcast(a.type)

    def trade(self, words: Value, is_second: Value) -> Value:
        """Only whole warps trade: ptxas puts several instructions around each shuffle whose mask is no constant."""
        code = words.code
        running, before = code.call("llvm.nvvm.activemask", U32), code.block
        every_lane, last_lane = running.like(-1), running.like(31)
        with code.when(running.equals(every_lane)):
            lane = code.call("llvm.nvvm.read.ptx.sreg.laneid", U32)
            seconds = code.call("llvm.nvvm.vote.ballot.sync", U32, every_lane, is_second)
            pairs = ~seconds & seconds >> 1  # A bit for the first lane of each.
            source = lane + (pairs >> lane & 1) - (pairs << 1 >> lane & 1)
            shuffle = partial(code.call, "llvm.nvvm.shfl.sync.idx.i32", U32, every_lane)
            traded, end = code.lanewise(lambda word: shuffle(word, source, last_lane), words), code.block
        return code.phi((words, before), (traded, end))

    def half_operations(self, element: Type) -> Collection[Op]:
        if self.sm < 80:
            return _HALF_ARITHMETIC | COMPARISONS if element is F16 else ()
        return _HALF_ARITHMETIC | {Op.MIN, Op.MAX} | (COMPARISONS if element is F16 or self.sm >= 90 else set())

    def saturate(self, value: Value, element: Type) -> Value:
        if value.type.element is not F32 or element.bits == 64:
            return super().saturate(value, element)
        # From f32 to 32 bits or fewer, `cvt` itself saturates and turns NaN into 0.
        if element.bits < 32:
            return value.code.lanewise(partial(_to_narrow_integer, element), value)
        convert = ("llvm.nvvm.f2i.rz", I32) if element.is_signed else ("llvm.nvvm.f2ui.rz", U32)
        return value.code.lanewise(partial(value.code.call, *convert), value)

    def to_fp8(self, value: Value, element: Type) -> Value:
        if self.sm < _FIRST_WITH_FP8:
            return super().to_fp8(value, element)
        self._has_converted_fp8 = True
        low, high = value.lane(0), value.lane(value.type.lanes - 1)
        pair = _assembly(f"cvt.rn.satfinite.{element.kind}x2.f32 $0, $1, $2;", U16, "=h,f,f", high, low)
        return (pair.to(U8) if value.type.lanes == 1 else pair).bitcast(element.vector(value.type.lanes))

    def from_fp8(self, value: Value) -> tuple[Value, float]:
        if self.sm < _FIRST_WITH_FP8:
            return super().from_fp8(value)
        self._has_converted_fp8 = True
        is_pair = value.type.lanes == 2
        pair = value.bitcast(U16) if is_pair else value.bits().to(U16)
        halves = _assembly(f"cvt.rn.f16x2.{value.type.kind}x2 $0, $1;", U32, "=r,h", pair).bitcast(F16.vector(2))
        return halves if is_pair else halves.lane(0), 1

    def packed(self, op: Op, *args: Value) -> Value:
        code = args[0].code
        if op in (Op.DOT2, Op.DOT2_SIGNED):
            uses_high_bytes = code.constant(False, BOOL)
            args = (*args[:2], uses_high_bytes, args[2])
        return code.call(f"llvm.nvvm.{_PACKED[op]}", U32, *args)

    def math(self, function: str, *args: Value) -> Value:
        code, element = args[0].code, args[0].type.element
        if function == "sigmoid":
            return self._sigmoid(args[0])
        if element is F32 and function in _ONE_INSTRUCTION:
            return code.call(_ONE_INSTRUCTION[function], F32, *args)
        if element is F32:
            function = f"fast_{function}f" if self.fast_math and function in _HAS_FAST_FORM else f"{function}f"
        return code.lanewise(partial(code.call, libdevice.PREFIX + function, element), *args)

    def _sigmoid(self, x: Value) -> Value:
        exp = partial(self.math, "exp")
        if x.type.element is not F32:
            return sigmoid(x, exp)
        return _reciprocal(exp(-x) + 1) if self.fast_math else sigmoid(x, exp, _divide_by_moderate)

    def remainder(self, a: Value, b: Value) -> Value:
        return self.math("fmod", a, b)  # LLVM's `frem` on this target rounds the quotient

    def atomic(self, update: Atomic) -> Value | None:
        if update.wants_result or update.op is OVERWRITE or not has_atomic_instruction(update):
            return super().atomic(update)
        space = "global" if update.pointer.address_space == self.address_spaces["global"] else "shared"
        if update.value.type is F32 and space == "global" and not self.fast_math:
            self._add_keeping_subnormals(update)
        else:
            self._reduce(update, space)
        return None

    def _add_keeping_subnormals(self, update: Atomic) -> None:
        """The instruction flushes subnormal operands and results to 0, so tiny terms take a loop instead."""
        code = update.value.code
        tiny, usual, after = code.fresh("tiny"), code.fresh("usual"), code.fresh("join")
        code.branch(abs(update.value) >= _LEAST_TERM_UNHARMED_BY_FLUSHING, usual, tiny, likely=True)
        code.start(usual)
        self._reduce(update, "global")
        code.jump(after)
        code.start(tiny)
        self._compare_and_swap(update)
        code.jump(after)
        code.start(after)

    def _reduce(self, update: Atomic, space: str) -> None:
        op, pointer, value, location, _ = update
        # LLVM has no way to ask for `red`.
        type = value.type
        kind = "b" if op in (Op.AND, Op.OR, Op.XOR) else "s" if type.is_signed and op is not Op.ADD else type.kind
        instruction = f"red.relaxed.gpu.{space}.{op.name.lower()}.{kind.replace('i', 'u')}{type.bits} [$0], $1;"
        constraints = f"l,{'r' if type.bits == 32 else 'l'},~{{memory}}"
        value.code.do(f'call void asm sideeffect "{instruction}", "{constraints}"({pointer}, {value.bits()})', location)

    def _ptx_version(self, text: ModuleText) -> str:
        """By itself LLVM takes the oldest version that knows the arch, so that the most drivers accept it."""
        if text.most_parameters > _MOST_PARAMETERS:
            message = f"a kernel needs {text.most_parameters:,} scalars, addresses and strides"
            raise Error(f"{message}, and CUDA passes at most {_MOST_PARAMETERS:,}", help="put the scalars in a buffer")
        if text.widest_access_bytes > 16 and self.sm in _OLDER_THAN_32_BYTE_ACCESSES:
            return "+ptx88"
        if self._has_converted_fp8 and self.sm == _FIRST_WITH_FP8:
            return "+ptx81"
        return "+ptx81" if text.most_parameters > _MOST_PARAMETERS_BEFORE_PTX_81 and self.sm <= 90 else ""

    def compile(self, llvm_ir: str, text: ModuleText) -> tuple[str, bytes | None]:
        # Lowering has simplified and ptxas optimises again: all of `-O2` takes twice as long for 1% less SASS.
        machine = library.target_machine(self.triple, self.options.target.arch, self._ptx_version(text), 1)
        context = library.new_context()
        module = library.parse(llvm_ir, machine, context)
        module.verify()
        if wanted := frozenset(name for name in text.declarations if name.startswith(libdevice.PREFIX)):
            module.link_in(library.parse(libdevice.extract(wanted, machine), machine, context))
            library.run_passes(module, machine, "always_inliner")  # It also deletes what it has inlined.
        return machine.emit_assembly(module), None
