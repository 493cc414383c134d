"""One finished kernel's statements, as an LLVM function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, groupby

from vecc.backends.llvm.builder import Builder, ModuleText, Value, ascii_name, unsigned
from vecc.backends.llvm.machine import Atomic, GatherOperands, Geometry, LlvmMachine, LlvmParameter, LlvmPointer
from vecc.backends.llvm.operations import arithmetic
from vecc.backends.llvm.values import ExpressionEmitter
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, Expr, Op, Role, make, variables
from vecc.ir.plan import BLOCK_INDEX, BLOCK_SHAPE, THREAD_INDEX, Kernel
from vecc.ir.stmt import (
    Allocate,
    Barrier,
    Block,
    Exchange,
    For,
    If,
    Let,
    Load,
    Stmt,
    Storage,
    Store,
    all_operands,
    operands,
    shared_allocations,
    statements,
)
from vecc.ir.types import BOOL, I64, U8, U32

_MAX_ACCESSES = 2**16 - 1
"""LLVM keeps a debug location's column in 16 bits."""


def write_kernel(kernel: Kernel, module: ModuleText, machine: LlvmMachine) -> None:
    machine.fast_math = machine.options.fast_math and not kernel.needs_exact_floats
    writer = _KernelWriter(kernel, module, machine)
    machine.define(writer.code, kernel, writer.parameters, writer.write_body)


class _KernelWriter:
    def __init__(self, kernel: Kernel, module: ModuleText, machine: LlvmMachine) -> None:
        self.kernel = kernel
        self.machine = machine
        self.code = Builder(module, kernel.launch.kernel + machine.body_suffix)
        self.values = ExpressionEmitter(self.code, machine)
        self.columns = count(1)
        self.bases: dict[Storage, LlvmPointer] = {}
        self.shared_bytes = shared_allocations(kernel.body)
        self.pointers: dict[Expr, LlvmPointer] = {}
        everything = statements(kernel.body)
        self.written = {stmt.storage.address for stmt in everything if isinstance(stmt, Store)}
        module.widest_access_bytes = max([module.widest_access_bytes, *map(_access_bytes, everything)])
        module.most_parameters = max(module.most_parameters, len(kernel.launch.arguments))
        self.has_barrier = any(isinstance(stmt, Barrier) for stmt in everything)
        self.parameters = [self._parameter(argument.variable) for argument in kernel.launch.arguments]

    def _parameter(self, variable: Expr) -> LlvmParameter:
        ref = "%" + self.code.fresh("arg." + ascii_name(variable.symbol.name))
        if variable.symbol.role is not Role.ADDRESS:
            return LlvmParameter(self.code.type_name(U8 if variable.type is BOOL else variable.type), "", ref)
        pointer = self.pointers[variable] = LlvmPointer(ref, self.machine.address_spaces["global"])
        # `noalias` would let LLVM carry a value across a barrier, behind which another thread changes it.
        attributes = "noalias readonly" if variable not in self.written else "" if self.has_barrier else "noalias"
        return LlvmParameter(pointer.type_name, attributes, ref)

    def write_body(self, geometry: Geometry) -> None:
        code = self.code
        passed = {a.variable: p.ref for a, p in zip(self.kernel.launch.arguments, self.parameters, strict=True)}
        for variable in variables(*all_operands(self.kernel.body)):
            if variable in self.pointers:
                self.values.bind(variable, code.value(variable.type, f"ptrtoint {self.pointers[variable]} to i64"))
            elif variable in passed and variable.type is BOOL:
                self.values.bind(variable, Value(code, U8, passed[variable]).differs(0))
            elif variable in passed:
                self.values.bind(variable, Value(code, variable.type, passed[variable]))
            elif variable in (*THREAD_INDEX, *BLOCK_INDEX, *BLOCK_SHAPE):
                self.values.bind(variable, geometry(variable))
        self._block(self.kernel.body)

    def _block(self, block: Block) -> None:
        with self.values.scope():
            for predicate, run in groupby(block, lambda s: s.predicate if isinstance(s, Load | Store) else TRUE):
                if predicate is TRUE:
                    for stmt in run:
                        self._statement(stmt)
                else:
                    self._predicated(predicate, list(run))

    def _statement(self, stmt: Stmt) -> None:
        match stmt:
            case Load():
                self.values.bind(stmt.variable, self._load(stmt))
            case Store():
                self._store(stmt)
            case Let():
                self.values.bind(stmt.variable, self.values[stmt.value])
            case If():
                self._if(stmt)
            case For():
                self._for(stmt)
            case Allocate():
                self._allocate(stmt)
            case Barrier():
                self.machine.barrier(self.code)
            case Exchange():
                self.values.bind(stmt.variable, self._exchange(self.values[stmt.value], stmt.distance))
            case _:
                raise AssertionError(f"a finished kernel holds no {type(stmt).__name__}")

    def _predicated(self, predicate: Expr, run: Sequence[Stmt]) -> None:
        """One branch round all of `run`. What it binds is 0 if the branch is not taken."""
        code = self.code
        results = dict.fromkeys(variable for stmt in run if (variable := _bound_by(stmt)))
        condition = self.values[predicate]
        self.values.prepare([operand for stmt in run for operand in operands(stmt)], results)
        before, inside, after = code.block, code.fresh("masked"), code.fresh("join")
        code.branch(condition, inside, after, predicate.op is Op.LIKELY)
        code.start(inside)
        with self.values.scope():
            for stmt in run:
                self._statement(stmt)
            taken = [(self.values[variable], code.block) for variable in results]
        code.jump(after)
        code.start(after)
        for variable, edge in zip(results, taken, strict=True):
            self.values.bind(variable, code.phi(edge, (code.constant(0, variable.type), before)))

    def _if(self, stmt: If) -> None:
        code = self.code
        then, after = code.fresh("then"), code.fresh("join")
        otherwise = code.fresh("else") if stmt.otherwise else after
        code.branch(self.values[stmt.condition], then, otherwise, stmt.condition.op is Op.LIKELY)
        for label, block in ((then, stmt.body), (otherwise, stmt.otherwise)):
            if label != after:
                code.start(label)
                self._block(block)
                code.jump(after)
        code.start(after)

    def _for(self, loop: For) -> None:
        code = self.code
        start, stop, step = self.values[loop.start], self.values[loop.stop], self.values[loop.step]
        enter, after = code.fresh("for"), code.fresh("join")
        code.branch(start < stop, enter, after)
        code.start(enter)
        self.machine.write_loop(loop, start, stop, partial(self._repeat, loop, step))
        code.jump(after)
        code.start(after)

    def _repeat(self, loop: For, step: Value, start: Value, stop: Value, end_trip: Callable[[], object] | None) -> None:
        # With a longer step, the value after the last could wrap, so the test looks at the one before it.
        limit = None if step.known == 1 else stop.at_least(step + step.type.min) - step

        def iterate(index: Value) -> tuple[Value, Sequence[Value]]:
            with self.values.scope():
                self.values.bind(loop.variable, index)
                self._block(loop.body)
            if end_trip:
                end_trip()
            following = index.binary("add nsw", step)
            return following < stop if limit is None else index < limit, (following,)

        self.code.repeat((start,), iterate, self.kernel.overlaps_loads or loop.is_rare)

    def _allocate(self, stmt: Allocate) -> None:
        base = self._base(stmt.storage)
        if stmt.storage.space not in self.machine.private_spaces or stmt.storage in self.machine.off_stack:
            self._block(stmt.body)
            return
        # The lifetime tells LLVM that nothing is carried from one trip of an enclosing loop to the next.
        start, end = (
            self.code.declare(f"llvm.lifetime.{edge}.p{base.address_space}", "void", [base.type_name])
            for edge in ("start", "end")
        )
        self.code.do(f"call void {start}({base})")
        self._block(stmt.body)
        self.code.do(f"call void {end}({base})")

    def _exchange(self, value: Value, distance: int) -> Value:
        if value.type.bits == 64:
            words = value.bitcast(U32.vector(2))
            return self.code.lanewise(lambda word: self.machine.exchange(word, distance), words).bitcast(value.type)
        return self.machine.exchange(value.bits().to(U32), distance).to(unsigned(value.type)).bitcast(value.type)

    def _load(self, load: Load) -> Value:
        type, storage = load.variable.type, load.storage
        if gather := load.gather:
            next(self.columns)
            indices, mask = self.values[gather.indices], None if gather.mask is TRUE else self.values[gather.mask]
            return self.machine.gather(GatherOperands(type, self._address(load), indices, mask, gather))
        instruction = f"load {self.code.type_name(type)}, {self._address(load)}, align {load.align_bytes}"
        is_fixed = storage.space == "constant" or (storage.space == "global" and storage.address not in self.written)
        if is_fixed and self.machine.has_read_only_path:
            instruction += ", !invariant.load " + self.code.module.metadata("!{}")
        value = self.code.value(type, instruction, self._location(load))
        if storage.space != "register" and type.bytes > 1:
            self.machine.after_load(value)
        return value

    def _store(self, store: Store) -> None:
        code, value = self.code, self.values[store.value]
        pointer, location = self._address(store), self._location(store)
        old: Value | None = None
        if store.combine and store.storage.space not in self.machine.private_spaces:
            old = self.machine.atomic(Atomic(store.combine, pointer, value, location, store.result is not None))
        else:
            place = f"{pointer}, align {store.align_bytes}"
            if store.combine:
                old = code.value(value.type, f"load {code.type_name(value.type)}, {place}", location)
                value = arithmetic(store.combine, (old, value), self.machine)
            kind = "store volatile" if store.storage.is_volatile else "store"
            code.do(f"{kind} {value.to(U8) if value.type.element is BOOL else value}, {place}", location)
        if store.result is not None and old is not None:
            self.values.bind(store.result, old)

    def _location(self, stmt: Load | Store) -> str:
        span, column = stmt.access.span, next(self.columns)
        if column > _MAX_ACCESSES:
            message = f"the kernel {self.kernel.launch.kernel} has more than {_MAX_ACCESSES} loads and stores"
            raise Error(message, span, "unroll or vectorize less, or store a stage with compute_root()")
        return self.code.location(span.line, column, span.file) if span else self.code.location(1, column)

    def _address(self, stmt: Load | Store) -> LlvmPointer:
        """The constant comes last, after widening, so that neighbours share the register before it."""
        pointer, offset = self._base(stmt.storage), stmt.offset_bytes
        terms = list(offset.args) if offset.op is Op.ADD and offset.args[1].op is Op.CONST else [offset]
        # Each product that is added to a pointer is then one wide multiply-add.
        while terms[0].op is Op.ADD and terms[0].type is I64:
            terms[:1] = terms[0].args
        for term in terms:
            is_wide = term.type is I64 or term.op is Op.CONST or stmt.storage.space != "global"
            distance = self.values[term if is_wide else make(Op.CAST, I64, (term,))]
            if distance.known != 0:
                pointer = pointer._replace(ref=self.code.define(f"getelementptr i8, {pointer}, {distance}"))
        return pointer

    def _base(self, storage: Storage) -> LlvmPointer:
        if storage.address is not None:
            return self.pointers[storage.address]
        if storage in self.machine.off_stack:
            return self.machine.off_stack[storage]
        storage = storage.reuses or storage
        if storage not in self.bases:
            address_space = self.machine.address_spaces[storage.space]
            self.bases[storage] = LlvmPointer(self._reserve(storage, f"addrspace({address_space})"), address_space)
        return self.bases[storage]

    def _reserve(self, storage: Storage, where: str) -> str:
        module, name = self.code.module, ascii_name(storage.name)
        align = f"align {self.machine.options.target.allocation_align_bytes}"
        array = f"[{max(self.shared_bytes.get(storage, storage.size_bytes), 1)} x i8]"
        if storage.space in self.machine.private_spaces:
            return self.code.alloca(f"local.{name}", f"{array}, {align}, {where}")
        # No kernel's name ends in a digit.
        symbol = f"@{storage.space}_{name}_{len(module.definitions)}"
        if storage.space == "shared":
            module.definitions.append(f"{symbol} = internal {where} global {array} undef, {align}")
            return symbol
        data = storage.contents
        if data not in module.tables:
            module.tables[data] = symbol
            text = "\\" + data.hex("\\").upper()
            module.definitions.append(f'{symbol} = internal {where} constant [{len(data)} x i8] c"{text}", {align}')
        return module.tables[data]


def _bound_by(stmt: Stmt) -> Expr | None:
    return stmt.variable if isinstance(stmt, Load) else stmt.result if isinstance(stmt, Store) else None


def _access_bytes(stmt: Stmt) -> int:
    return (
        stmt.variable.type.bytes if isinstance(stmt, Load) else stmt.value.type.bytes if isinstance(stmt, Store) else 0
    )
