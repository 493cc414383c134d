"""The two steps of a shortcut (see `runtime/shortcuts.py`) as native code, since Python takes ten times as long.

They are what a C extension would hold, and read the fields of a NumPy array as its C API does.

`key_of(arguments, device)` gives bytes that are equal only for calls with the same names in the same order, the same
scalars, and arrays with the same dtypes, flags, shapes, strides and low bytes of their addresses. It gives None if an
argument is anything but a plain `ndarray`, `float`, `int`, `bool` or None. Strings and dtypes go by their addresses,
so whoever keeps a key must keep those alive.

`replay(table, *values)` runs the kernels of a `pack_table` on those of the values that the table names, which must be
arrays or integers. It gives whether that took less than the table's limit, or None if two arrays are too near to start.
"""

from __future__ import annotations

import ctypes
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from vecc.runtime.arguments.layout import PAGE_BYTES
from vecc.runtime.cpu.watcher import Caller, link_with_python

MOST_WORDS, _MOST_KEY_WORDS = 256, 1024
"""Of one launch, and of a key. Both are put together on the stack, where a launch's stay while its kernel runs."""

_HEAD_BYTES = object.__basicsize__
"""Each object starts with these, of which the last 8 are its type."""
_METH_FASTCALL = 0x80
_PYTHON_FUNCTIONS = (
    *("PyBool_FromLong", "PyBytes_AsString", "PyBytes_FromStringAndSize", "PyDict_Next", "PyErr_Occurred"),
    *("PyFloat_AsDouble", "PyLong_AsLongLongAndOverflow", "PyLong_AsUnsignedLongLongMask", "Py_IncRef"),
)
_OBJECTS = {"ndarray": np.ndarray, "float": float, "int": int, "bool": bool, "None": None}
_END, _KEEP_APART, _COPY, _ADD_WORD, _RUN = range(5)

_LLVM_IR = f"""
; After its head, an array has its data, rank, shape, strides, base, dtype and flags.
%Array = type {{[{_HEAD_BYTES} x i8], i64, i32, ptr, ptr, ptr, ptr, i32}}
%Entry = type {{ptr, ptr, i64, i64}} ; of a key: the name, the type or dtype, and two words of the value

@ndarray = external global i8
@float = external global i8
@int = external global i8
@bool = external global i8
@None = external global i8
declare ptr @PyBool_FromLong(i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare i32 @PyDict_Next(ptr, ptr, ptr, ptr)
declare ptr @PyErr_Occurred()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare void @Py_IncRef(ptr)
declare i32 @clock_gettime(i32, ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare void @call(ptr)

define ptr @key_of(ptr %self, ptr %given, i64 %count) noinline optnone {{
start:
  %key = alloca [{_MOST_KEY_WORDS} x i64]
  %cursor = alloca i64
  %name.place = alloca ptr
  %value.place = alloca ptr
  %overflow.place = alloca i32
  %arguments = load ptr, ptr %given
  %device.place = getelementptr ptr, ptr %given, i64 1
  %device = load ptr, ptr %device.place
  store ptr %device, ptr %key
  store i64 0, ptr %cursor
  br label %next
next:
  %size = phi i64 [8, %start], [%array.end, %array], [%entry.end, %scalar]
  %more = call i32 @PyDict_Next(ptr %arguments, ptr %cursor, ptr %name.place, ptr %value.place)
  %is.done = icmp eq i32 %more, 0
  br i1 %is.done, label %done, label %room
room:
  %is.full = icmp ugt i64 %size, {8 * _MOST_KEY_WORDS - 32 - 16 * 64} ; An array has at most 64 axes.
  br i1 %is.full, label %none, label %entry
entry:
  %here = getelementptr i8, ptr %key, i64 %size
  %type.field = getelementptr %Entry, ptr %here, i32 0, i32 1
  %first.field = getelementptr %Entry, ptr %here, i32 0, i32 2
  %second.field = getelementptr %Entry, ptr %here, i32 0, i32 3
  %entry.end = add i64 %size, 32
  %name = load ptr, ptr %name.place
  store ptr %name, ptr %here
  %value = load ptr, ptr %value.place
  %type.place = getelementptr i8, ptr %value, i64 {_HEAD_BYTES - 8}
  %type = load ptr, ptr %type.place
  %is.array = icmp eq ptr %type, @ndarray
  br i1 %is.array, label %array, label %not.array
array:
  %data.place = getelementptr %Array, ptr %value, i32 0, i32 1
  %rank.place = getelementptr %Array, ptr %value, i32 0, i32 2
  %shape.place = getelementptr %Array, ptr %value, i32 0, i32 3
  %strides.place = getelementptr %Array, ptr %value, i32 0, i32 4
  %dtype.place = getelementptr %Array, ptr %value, i32 0, i32 6
  %flags.place = getelementptr %Array, ptr %value, i32 0, i32 7
  %dtype = load ptr, ptr %dtype.place
  store ptr %dtype, ptr %type.field
  %data = load i64, ptr %data.place
  %low = and i64 %data, {PAGE_BYTES - 1}
  %is.null = icmp eq i64 %data, 0
  %low.or.null = select i1 %is.null, i64 -1, i64 %low
  store i64 %low.or.null, ptr %first.field
  %rank = load i32, ptr %rank.place
  store i32 %rank, ptr %second.field
  %flags = load i32, ptr %flags.place
  %flags.field = getelementptr i32, ptr %second.field, i64 1
  store i32 %flags, ptr %flags.field
  %axes = zext i32 %rank to i64
  %axes.bytes = shl i64 %axes, 3
  %shape = load ptr, ptr %shape.place
  %shape.field = getelementptr i8, ptr %key, i64 %entry.end
  call ptr @memcpy(ptr %shape.field, ptr %shape, i64 %axes.bytes)
  %shape.end = add i64 %entry.end, %axes.bytes
  %strides = load ptr, ptr %strides.place
  %strides.field = getelementptr i8, ptr %key, i64 %shape.end
  call ptr @memcpy(ptr %strides.field, ptr %strides, i64 %axes.bytes)
  %array.end = add i64 %shape.end, %axes.bytes
  br label %next
not.array:
  %is.float = icmp eq ptr %type, @float
  br i1 %is.float, label %a.float, label %not.float
a.float:
  %real = call double @PyFloat_AsDouble(ptr %value)
  %real.bits = bitcast double %real to i64
  br label %scalar
not.float:
  %is.int = icmp eq ptr %type, @int
  br i1 %is.int, label %an.int, label %not.int
an.int:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %value, ptr %overflow.place)
  %overflow = load i32, ptr %overflow.place
  %fits = icmp eq i32 %overflow, 0
  br i1 %fits, label %scalar, label %none
not.int:
  %identity = ptrtoint ptr %value to i64
  %is.bool = icmp eq ptr %type, @bool
  %is.none = icmp eq ptr %value, @None
  %is.unique = or i1 %is.bool, %is.none
  br i1 %is.unique, label %scalar, label %none
scalar:
  %bits = phi i64 [%real.bits, %a.float], [%integer, %an.int], [%identity, %not.int]
  store ptr %type, ptr %type.field
  store i64 %bits, ptr %first.field
  store i64 0, ptr %second.field
  br label %next
done:
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %key, i64 %size)
  ret ptr %bytes
none:
  call void @Py_IncRef(ptr @None)
  ret ptr @None
}}

; A table is a list of steps. Each has four words, of which the first says what it does.
define ptr @replay(ptr %self, ptr %given, i64 %count) noinline optnone {{
start:
  %words = alloca [{MOST_WORDS} x i64]
  %table = load ptr, ptr %given
  %first = call ptr @PyBytes_AsString(ptr %table)
  %started = call i64 @nanoseconds()
  br label %next
next:
  %step = phi ptr [%first, %start], [%after, %keep.apart], [%after.words, %copy], [%after, %add.word], [%after, %run]
  %a.place = getelementptr i64, ptr %step, i64 1
  %b.place = getelementptr i64, ptr %step, i64 2
  %c.place = getelementptr i64, ptr %step, i64 3
  %after = getelementptr i64, ptr %step, i64 4
  %kind = load i64, ptr %step
  %a = load i64, ptr %a.place
  %b = load i64, ptr %b.place
  switch i64 %kind, label %end [
    i64 {_KEEP_APART}, label %keep.apart
    i64 {_COPY}, label %copy
    i64 {_ADD_WORD}, label %add.word
    i64 {_RUN}, label %run
  ]
keep.apart:
  %one.position = and i64 %a, 65535
  %other.position = lshr i64 %a, 16
  %one = call i64 @word_of(ptr %given, i64 %one.position)
  %other = call i64 @word_of(ptr %given, i64 %other.position)
  %distance = sub i64 %other, %one
  %past.least = sub i64 %distance, %b
  %c = load i64, ptr %c.place
  %is.near = icmp ult i64 %past.least, %c
  br i1 %is.near, label %none, label %next
copy:
  call ptr @memcpy(ptr %words, ptr %after, i64 %a)
  %after.words = getelementptr i8, ptr %after, i64 %a
  br label %next
add.word:
  %word = getelementptr i64, ptr %words, i64 %a
  %offset = load i64, ptr %word
  %base = call i64 @word_of(ptr %given, i64 %b)
  %sum = add i64 %base, %offset
  store i64 %sum, ptr %word
  br label %next
run:
  call void @call(ptr %words)
  %error = call ptr @PyErr_Occurred()
  %is.well = icmp eq ptr %error, null
  br i1 %is.well, label %next, label %raise
end:
  %ended = call i64 @nanoseconds()
  %taken = sub i64 %ended, %started
  %is.quick = icmp slt i64 %taken, %a
  %truth = zext i1 %is.quick to i64
  %answer = call ptr @PyBool_FromLong(i64 %truth)
  ret ptr %answer
none:
  call void @Py_IncRef(ptr @None)
  ret ptr @None
raise:
  ret ptr null
}}

define internal i64 @word_of(ptr %given, i64 %position) noinline optnone {{
  %values = getelementptr ptr, ptr %given, i64 1
  %place = getelementptr ptr, ptr %values, i64 %position
  %value = load ptr, ptr %place
  %type.place = getelementptr i8, ptr %value, i64 {_HEAD_BYTES - 8}
  %type = load ptr, ptr %type.place
  %is.array = icmp eq ptr %type, @ndarray
  br i1 %is.array, label %array, label %integer
integer:
  %bits = call i64 @PyLong_AsUnsignedLongLongMask(ptr %value)
  ret i64 %bits
array:
  %data.place = getelementptr %Array, ptr %value, i32 0, i32 1
  %data = load i64, ptr %data.place
  ret i64 %data
}}

define internal i64 @nanoseconds() noinline optnone {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)
  %seconds = load i64, ptr %time
  %rest.place = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %rest.place
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  ret i64 %now
}}
"""


class TableLaunch(NamedTuple):
    words: Sequence[int]
    """What a `Caller` takes, before anything is added."""
    added: Sequence[tuple[int, int]]
    """Places among the words, each with the position of the value whose bits or address is added there."""


def pack_table(apart: Sequence[tuple[int, int, range]], launches: Sequence[TableLaunch], most_seconds: float) -> bytes:
    """`apart` has pairs of positions among the values, and the distances between their addresses that are too near."""
    steps: list[Sequence[int]] = [
        (_KEEP_APART, one | other << 16, near.start % (1 << 64), min(near.stop - near.start, (1 << 64) - 1))
        for one, other, near in apart
    ]
    for launch in launches:
        steps.append((_COPY, 8 * len(launch.words), 0, 0, *launch.words))
        steps += [(_ADD_WORD, word, position, 0) for word, position in launch.added]
        steps.append((_RUN, 0, 0, 0))
    words = [*chain.from_iterable(steps), _END, int(1e9 * most_seconds), 0, 0]
    return struct.pack(f"{len(words)}Q", *words)


class Native(NamedTuple):
    key_of: Callable[[Mapping[str, Any], str], bytes | None]
    replay: Callable[..., bool | None]


def link_native(linker: Any, caller: Caller) -> Native | None:
    """None if the arrays of this NumPy are not laid out as those of NumPy 2 are."""
    if not _knows_arrays():
        return None
    symbols = {name: id(each) for name, each in _OBJECTS.items()}
    symbols["call"] = ctypes.cast(caller, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    addresses = link_with_python(linker, _LLVM_IR, Native._fields, _PYTHON_FUNCTIONS, symbols)
    return Native(*map(_builtin, Native._fields, addresses))


def _knows_arrays() -> bool:
    probe = np.zeros((3, 5), np.int16)[::-1, ::2]
    fields = struct.Struct("PiPPPPi")
    data, rank, _, _, base, dtype, flags = fields.unpack(ctypes.string_at(id(probe) + _HEAD_BYTES, fields.size))
    return (data, rank, base, dtype, flags) == (probe.ctypes.data, 2, id(probe.base), id(probe.dtype), probe.flags.num)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _builtin(name: str, address: int) -> Any:
    """Python calls one of its own built-in functions in a tenth of the time that it takes through ctypes."""
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL, None)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # It stays for good, as the code does.
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), None, None)
