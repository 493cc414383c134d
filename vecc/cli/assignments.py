"""The `NAME=VALUE` arguments of `run`, `bench` and `explain`."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vecc.ir.errors import Error
from vecc.ir.pipeline import LEADING
from vecc.ir.plan import Plan
from vecc.ir.types import BOOL, I64, Type

if TYPE_CHECKING:
    from vecc.runtime.instances import Instance

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def parse_assignments(given: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given:
        name, _, value = text.partition("=")
        if not name or not value:
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE")
        if (name := unicodedata.normalize("NFKC", name)) in found:
            raise click.BadParameter(f"{name!r} is given twice")
        found[name] = value
    return found


def read_values(plan: Plan, assignments: Mapping[str, str]) -> dict[str, Any]:
    """As a call from Python would pass them, with the array in each input's file. An `Out` buffer's is left out."""
    from vecc.cli.files.arrays import read_array
    from vecc.runtime.call import argument_names, unknown_argument

    buffers = {buffer.name: buffer for buffer in plan.buffers}
    parameters = {parameter.name: parameter for parameter in plan.parameters}
    for name in assignments:
        if name not in parameters and name not in argument_names(plan):
            raise unknown_argument(plan, name)
    types = {
        name: [type for type in choice.types if assignments.get(choice.name, str(type)) == str(type)]
        for choice in plan.choices
        for name in choice.arguments
    }

    def value(name: str, text: str) -> object:
        if name in parameters:
            return _scalar(types.get(name) or [parameters[name].variable.type], text)
        if name in buffers:
            return read_array(path_of(text), buffers[name], types.get(name, ()))
        return tuple(_scalar([I64], part) for part in text.split(",")) if name == LEADING else text

    outputs = {buffer.name for buffer in plan.buffers if buffer.direction == "Out"}
    return {name: value(name, text) for name, text in assignments.items() if name not in outputs}


def read_call(plan: Plan, assignments: Mapping[str, str]) -> tuple[Instance, dict[str, Any]]:
    """The instance that the values pick, and the values as its plan declares them, with the leading axes merged."""
    from vecc.runtime.instances import instance_for_values, without_types

    values = read_values(plan, assignments)
    instance, values = instance_for_values(plan, values), without_types(plan, values)
    if leading := instance.leading:
        values.pop(LEADING, None)
        values |= {size.symbol.name: extent for size, extent in instance.sizes(plan.buffers).items()}
        for name in (buffer.name for buffer in plan.buffers if buffer.leading and buffer.name in values):
            values[name] = values[name].reshape(*leading.extents, *values[name].shape[len(leading.shape) :])
    return instance, values


def path_of(text: str) -> Path:
    """Few shells expand the `~` of `src=~/photo.png`."""
    if text.endswith(("/", os.sep)):
        raise Error(f"{text} names a folder, and a buffer needs a file")
    return Path(os.path.expanduser(text))


def _scalar(types: Sequence[Type], text: str) -> object:
    """Text that is no number stays text, for the launcher to refuse in its own words."""
    if all(type is BOOL for type in types):
        return _TRUTHS.get(text.lower(), text)
    readers = (float,) if all(type.is_float for type in types) else (int, partial(int, base=0), float)
    for read in readers:
        with suppress(ValueError):
            return read(text)
    return text
