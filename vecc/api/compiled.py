"""A pipeline compiled for one target, one cache entry at a time as calls need them."""

from __future__ import annotations

import base64
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from vecc.api import cache
from vecc.ir import codec
from vecc.ir.code import Code
from vecc.ir.collector import without_cycle_collection
from vecc.ir.interning import forget_nodes_after
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Interface, Launch, Plan, Step, Variant
from vecc.runtime.arguments.binding import BoundArguments
from vecc.runtime.classes import plan_for_call
from vecc.sources import PipelineSource
from vecc.targets import Options

if TYPE_CHECKING:
    from vecc.driver import Program

compiling = threading.RLock()
"""The compiler and LLVM's options are shared by the whole process."""


class _Entries:
    """What has been made of one pipeline for one target, in memory and on disk."""

    def __init__(self, source: PipelineSource, options: Options, machine: str) -> None:
        self.source, self._options = source, options
        self._key = cache.key_for(source.digest, options, machine)
        self._entries: dict[tuple[object, ...], Any] = {}
        self._pipeline: Pipeline | None = None
        self._latest: Program | None = None
        forget_nodes_after(self)

    @property
    def pipeline(self) -> Pipeline:
        with compiling:
            self._pipeline = self._pipeline or self.source.pipeline(self._options)
            return self._pipeline

    def program(self, options: Options) -> Program:
        """Only the latest is kept, since a class of calls seldom needs more than its first call did."""
        from vecc.driver import Program

        if self._latest is None or self._latest.options != options:
            self._latest = Program(self.pipeline, options)
        return self._latest

    def get(self, name: tuple[object, ...], make: Callable[[], object]) -> Any:
        if name not in self._entries:
            with compiling:
                if name not in self._entries:
                    self._entries[name] = self._read_or_make(cache.key_for(self._key, name), make)
        return self._entries[name]

    @staticmethod
    def _read_or_make(key: str, make: Callable[[], object]) -> object:
        if (data := cache.read(key)) is not None:
            return codec.decode(data)
        with without_cycle_collection():
            entry = make()
        cache.write(key, codec.encode(entry))
        return entry


class CachedPipeline:
    """When every entry is in the cache, neither the compiler nor LLVM is even imported."""

    def __init__(self, source: PipelineSource, options: Options, machine: str = "") -> None:
        """`machine` is whatever else the code depends on."""

        def check() -> Interface:
            from vecc.driver import interface_of

            return interface_of(self.pipeline, options)

        self._entries, self._options = _Entries(source, options, machine), options
        self._programs: dict[Options, CachedProgram] = {}
        self.interface: Interface = self._entries.get(("interface",), check)

    @property
    def pipeline(self) -> Pipeline:
        return self._entries.pipeline

    def for_call(self, bound: BoundArguments) -> CachedProgram:
        return plan_for_call(self.program, self._options, self.interface, bound)

    def program(self, options: Options) -> CachedProgram:
        if options not in self._programs:
            self._programs[options] = CachedProgram(self._entries, options)
        return self._programs[options]


class CachedProgram:
    """The plan for one class of calls. A kernel is filed under all that decides it, so classes share equal ones."""

    def __init__(self, entries: _Entries, options: Options) -> None:
        self._entries, self._options = entries, options
        self._codes: dict[tuple[object, ...], Code] = {}
        self.plan: Plan = entries.get(("plan", options), lambda: self._program.plan)

    @property
    def _program(self) -> Program:
        return self._entries.program(self._options)

    def _kernel_key(self, step: Step, variant: Variant) -> tuple[object, ...]:
        """Where lowering refuses the loops that classes share, each class falls back to its own."""

        def shared_launch() -> Launch | None:
            return self._program.launch(step, variant) if self._program.is_first_choice(step, variant) else None

        name = ("kernel", self._options, step.name, variant)
        key = self._entries.get(name, lambda: self._program.kernel_key(step, variant))
        return (key,) if self._entries.get(("launch", key), shared_launch) else (key, self._options)

    def launch(self, step: Step, variant: Variant) -> Launch:
        name = ("launch", *self._kernel_key(step, variant))
        launch: Launch = self._entries.get(name, lambda: self._program.launch(step, variant))
        return launch

    def code(self, step: Step, variant: Variant) -> Code:
        def emit() -> tuple[str, str, str]:
            from vecc import backends

            kernel = self._program.kernel(step, variant)
            module = backends.emit([kernel], self.plan.name, self._entries.source.file, self._options)
            return module.llvm_ir, module.assembly, base64.b64encode(module.object_code or b"").decode()

        if (key := self._kernel_key(step, variant)) not in self._codes:
            llvm_ir, assembly, object_code = self._entries.get(("code", *key), emit)
            self._codes[key] = Code(llvm_ir, assembly, base64.b64decode(object_code) or None)
        return self._codes[key]
