"""Makes a plan's checks, given the values of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vecc.ir.arithmetic import Scalar, evaluate
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.plan import Check


def make_checks(checks: Sequence[Check], values: Mapping[Expr, Scalar]) -> None:
    for check, holds in zip(checks, evaluate([check.condition for check in checks], values), strict=True):
        if not holds:
            first, *rest = check.message.split("{}", len(check.shown))
            shown = "".join(f"{value}{text}" for value, text in zip(evaluate(check.shown, values), rest, strict=False))
            raise Error(first + shown, check.span, check.help)
