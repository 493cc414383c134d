"""Functions that are imported when they first run, since importing takes over half of a small compile."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_demand(module: str, function: str) -> Callable[..., Any]:
    """`module` is named from inside `vecc`."""
    return lambda *arguments: getattr(import_module(f"vecc.{module}"), function)(*arguments)
