"""Directives in the language's own syntax."""

from __future__ import annotations

from collections.abc import Container, Iterable
from textwrap import indent

from vecc.ir.pipeline import Directive, StageName


def show_stage(name: StageName) -> str:
    function, is_local, number = name.func.partition("#")
    text = f'local("{function}", {number})' if is_local else function
    text += "" if name.update is None else f".update({name.update})"
    return text + ("" if name.reduction is None else f".reduction({name.reduction})")


def show_directives(directives: Iterable[Directive], functions: Container[str]) -> str:
    """One line for each stage of the named functions. Stages that the compiler made cannot be scheduled."""
    lines: dict[StageName, str] = {}
    for directive in directives:
        if directive.stage.func in functions or directive.stage in lines:
            arguments = [show_stage(each) if isinstance(each, StageName) else str(each) for each in directive.arguments]
            arguments += [
                f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}" for key, value in directive.options
            ]
            stage = directive.stage
            # The call gives the copy, whose own directives follow it.
            if directive.name in ("stage_at", "pad_at") and isinstance(host := directive.arguments[0], StageName):
                stage = StageName(host.copy_of(stage.func))
            line = lines.get(stage, show_stage(directive.stage))
            lines[stage] = f"{line}.{directive.name}({', '.join(arguments)})"
    return "".join(line + "\n" for line in lines.values())


def for_target(lines: str, target: str) -> str:
    """The block that keeps a schedule from the other targets."""
    return f'with target("{target}"):\n{indent(lines, "    ")}' if lines else ""
