"""Checks a size or a scalar argument, and gives its bits."""

from __future__ import annotations

import operator
import reprlib
import struct
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from vecc.ir.arithmetic import Scalar, from_bits, is_too_large, round_to, to_bits
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.pipeline import Parameter
from vecc.ir.types import BOOL, F32, F64
from vecc.runtime.libraries.lookup import FIND_ERRORS, KINDS, cannot_use, kind_of

_PACKERS = {F32: struct.Struct("<f").pack, F64: struct.Struct("<d").pack}
_SURELY_FINITE = 1e38


def word_maker(parameter: Parameter) -> Callable[[Any], int]:
    """A function from a value to its bits, with a short way for the plain Python numbers of a warm call."""
    element = parameter.variable.type
    pack, low, high, mask = _PACKERS.get(element), element.min, element.max, (1 << element.bits) - 1

    def from_float(value: Any) -> int:
        if pack and type(value) is float and abs(value) < _SURELY_FINITE:
            return int.from_bytes(pack(value), "little")
        return to_bits(_as_float(parameter, _plain(parameter, value)), element)

    def from_integer(value: Any) -> int:
        if type(value) is int and low <= value <= high:
            return value & mask
        return to_bits(_as_integer(parameter, _plain(parameter, value)), element)

    return from_float if element.is_float else from_integer


def scalar_values(parameters: Iterable[Parameter], arguments: Mapping[str, Any]) -> dict[Expr, Scalar]:
    """Of each parameter that is passed or has a default."""
    return {
        each.variable: from_bits(word_maker(each)(value), each.variable.type)
        for each in parameters
        if (value := arguments.get(each.name, each.default)) is not None
    }


def _plain(parameter: Parameter, value: Any) -> Any:
    """The Python number in a NumPy scalar, or in an array of no axes that can be read without waiting for a GPU."""
    if isinstance(value, np.generic):
        return value.item()
    try:
        if not hasattr(value, "shape"):
            return value
        # What makes an array unusable, such as a gradient or a mask, would be lost with a scalar too.
        (KINDS.get(type(value)) or kind_of(value)).find(value, None)
    except FIND_ERRORS as error:
        raise cannot_use(parameter, value, error) from None
    is_on_host = isinstance(value, np.ndarray) or getattr(value, "is_cpu", False)
    return value.item() if is_on_host and value.shape == () else value


def _as_float(parameter: Parameter, value: Any) -> float:
    element = parameter.variable.type
    if not isinstance(value, Real):
        raise Error(f"{parameter.name} must be a number ({element}), not {_describe(value)}", parameter.span)
    number = value if isinstance(value, int) else float(value)
    if is_too_large(number, element):
        raise Error(f"{parameter.name} is too large for {element}", parameter.span)
    return round_to(number, element)


def _as_integer(parameter: Parameter, value: Any) -> int:
    element = parameter.variable.type
    wanted = "True or False" if element is BOOL else f"an integer ({element})"
    try:
        number = operator.index(value) if not hasattr(value, "shape") else None
    except TypeError:
        number = None
    if number is None or (element is BOOL and number not in (0, 1)):
        raise Error(f"{parameter.name} must be {wanted}, not {_describe(value)}", parameter.span)
    if not element.min <= number <= element.max:
        shown = number if number.bit_length() < 200 else "huge"
        message = f"{parameter.name} is {shown}, outside the range of {element}, {element.min} to {element.max}"
        raise Error(message, parameter.span)
    return number


def _describe(value: Any) -> str:
    return "an array" if hasattr(value, "shape") else reprlib.repr(value)
