"""Enums whose members are as quick to name as any other attribute of a class.

In Python 3.11 the metaclass of enums has a `__getattr__`, which makes `Op.ADD` take ten times as long. The compiler
names an operation at almost every node that it visits.
"""

from __future__ import annotations

from enum import EnumType
from typing import TypeVar

_Enum = TypeVar("_Enum", bound=EnumType)


class _FinishedEnumType(type):
    """What an enum still needs once its members exist."""

    __iter__, __getitem__ = EnumType.__iter__, EnumType.__getitem__


def with_quick_members(enum: _Enum) -> _Enum:
    if hasattr(EnumType, "__getattr__"):
        type.__setattr__(enum, "__class__", _FinishedEnumType)
    return enum
