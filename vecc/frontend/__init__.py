"""From the text of a `.vp` file to a typed, checked `Pipeline`. The text is read as Python syntax, and never run.

`syntax` parses it, and `interpreter` walks the tree and calls a `PipelineBuilder`, with the types that `values` gives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vecc.frontend import limits
from vecc.frontend.interpreter.declarations import Overrides
from vecc.frontend.interpreter.facts import assume_option
from vecc.frontend.interpreter.scope import CallFrame, NameScope
from vecc.frontend.interpreter.statements import Interpreter
from vecc.frontend.syntax.outline import Outline
from vecc.frontend.syntax.source import SourceText
from vecc.ir.errors import Error, Span
from vecc.ir.pipeline import Pipeline
from vecc.ir.pipeline_builder.builder import HOW_TO_ADD_AN_OUTPUT, PipelineBuilder

__all__ = ["parse"]


def parse(
    text: str, file: str, *, define: Mapping[str, str] = {}, assume: Sequence[str] = (), target: str = "cuda"
) -> Pipeline:
    """`define` and `assume` hold the texts of `-D` and `--assume`, and `target` picks the schedule.

    Any fault in the input raises `Error`.
    """
    source = SourceText(text, file)
    overrides = Overrides(define)
    facts = [SourceText(fact.strip(), "--assume") for fact in assume]

    builder, outline = PipelineBuilder(file, limits.spend), Outline(source.statements)
    interpreter, scope = Interpreter(builder, overrides, target), NameScope(CallFrame(source, outline))
    with limits.enforced():
        interpreter.run(source.statements, scope)
        overrides.check_all_used(builder, outline)
        for fact in facts:
            assume_option(interpreter.evaluator, scope.reading(fact))
    if not source.statements:
        raise Error("the file is empty", Span(file, 1), HOW_TO_ADD_AN_OUTPUT)
    return builder.finish()
