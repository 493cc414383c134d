"""Calls a CPU kernel with the GIL released, and with a watcher that stops it for Ctrl-C.

`backends/llvm/cpu/polls.py` says what a watcher is. This one is native code, because an exception cannot pass through a
ctypes callback. It does what a C extension would: now and then it takes the GIL and runs Python's signal handlers. If
one raises, the kernel returns and the call raises the same; if none does, the kernel carries on.
"""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Caller = Callable[[bytes], None]
"""Takes 64-bit words: the address of `KERNEL.watched`, `first`, `last`, the address of a stop byte, and the slots.

ctypes takes 0.1 µs for each argument, and far less for a word. Only a worker thread has a stop byte. It runs no signal
handlers, and stops once the byte is not 0.
"""

_CALLER_TYPE = ctypes.PYFUNCTYPE(None, ctypes.c_char_p)
_PYTHON_FUNCTIONS = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
_CHECK_NANOSECONDS = 200_000_000
"""Taking the GIL from a busy thread takes 5 ms, so it is done seldom."""
_CLOCK = 6 if sys.platform == "linux" else time.CLOCK_MONOTONIC
"""CLOCK_MONOTONIC_COARSE is the quickest to read."""

_LLVM_IR = f"""
%Head = type {{ptr, i64, i64, ptr}}
%Watcher = type {{ptr, ptr, ptr, i64}} ; poll, the stop byte, the thread's state, when to check next

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @clock_gettime(i32, ptr)

define void @call(ptr %words) noinline optnone {{
  %watcher = alloca %Watcher
  %head = load %Head, ptr %words
  %kernel = extractvalue %Head %head, 0
  %first = extractvalue %Head %head, 1
  %last = extractvalue %Head %head, 2
  %stop = extractvalue %Head %head, 3
  %slots = getelementptr %Head, ptr %words, i32 1
  %thread = call ptr @PyEval_SaveThread()
  %with.stop = insertvalue %Watcher {{ptr @poll, ptr null, ptr null, i64 0}}, ptr %stop, 1
  %fields = insertvalue %Watcher %with.stop, ptr %thread, 2
  store %Watcher %fields, ptr %watcher
  call void %kernel(ptr %slots, i64 %first, i64 %last, ptr %watcher)
  call void @PyEval_RestoreThread(ptr %thread)
  ret void
}}

define internal i32 @poll(ptr %watcher) noinline optnone {{
  %time = alloca [2 x i64]
  %fields = load %Watcher, ptr %watcher
  %stop = extractvalue %Watcher %fields, 1
  %is.worker = icmp ne ptr %stop, null
  br i1 %is.worker, label %worker, label %caller
worker:
  %byte = load atomic i8, ptr %stop monotonic, align 1
  %stops = zext i8 %byte to i32
  ret i32 %stops
caller:
  call i32 @clock_gettime(i32 {_CLOCK}, ptr %time)
  %parts = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %parts, 0
  %rest = extractvalue [2 x i64] %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  %due = extractvalue %Watcher %fields, 3
  %is.early = icmp slt i64 %now, %due
  br i1 %is.early, label %carry.on, label %wind
wind:
  %next = add i64 %now, {_CHECK_NANOSECONDS}
  %due.field = getelementptr %Watcher, ptr %watcher, i32 0, i32 3
  store i64 %next, ptr %due.field
  %is.first = icmp eq i64 %due, 0
  br i1 %is.first, label %carry.on, label %check
check:
  %thread = extractvalue %Watcher %fields, 2
  call void @PyEval_RestoreThread(ptr %thread)
  %raised = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  ret i32 %raised
carry.on:
  ret i32 0
}}
"""


def link_caller(linker: Any) -> Caller:
    [address] = link_with_python(linker, _LLVM_IR, ["call"], _PYTHON_FUNCTIONS, {})
    caller: Caller = _CALLER_TYPE(address)
    return caller


def link_with_python(
    linker: Any, llvm_ir: str, exports: Sequence[str], python_functions: Sequence[str], symbols: Mapping[str, int]
) -> list[int]:
    """The address of each export, which stays loaded for good."""
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_ir(llvm_ir).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name in python_functions:
        builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    for name, address in symbols.items():
        builder.import_symbol(name, address)
    library = builder.link(linker, f"vecc.{exports[0]}")
    library.detach()
    return [library[name] for name in exports]
