"""From the text of a `.vp` file to a typed, checked `Pipeline`. The text is read as Python syntax, and never run.

`syntax` parses it, and `interpreter` walks the tree and calls a `PipelineBuilder`, with the types that `values` gives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from vecc.files import ImportedFile
from vecc.frontend import limits
from vecc.frontend.interpreter.facts import assume_option
from vecc.frontend.interpreter.leading_axes import LeadingAxes
from vecc.frontend.interpreter.overrides import Overrides
from vecc.frontend.interpreter.statements import Interpreter
from vecc.frontend.syntax.files import parse_files
from vecc.frontend.syntax.source import SourceText
from vecc.ir.errors import Error, Span
from vecc.ir.pipeline import Pipeline
from vecc.ir.pipeline_builder.builder import HOW_TO_ADD_AN_OUTPUT, PipelineBuilder

__all__ = ["parse"]


def parse(
    text: str,
    file: str,
    *,
    imports: Sequence[ImportedFile] = (),
    define: Mapping[str, str] = {},
    assume: Sequence[str] = (),
    target: str = "cuda",
) -> Pipeline:
    """`define` and `assume` hold the texts of `-D` and `--assume`, and `target` picks the schedule.

    No file is read: `imports` has all that may be imported. Any fault in the input raises `Error`.
    """
    files = parse_files(text, file, imports)
    overrides = Overrides(define, files)
    facts = [SourceText(fact.strip(), "--assume") for fact in assume]

    builder, leading = PipelineBuilder(file, limits.spend), LeadingAxes(overrides.leading_axes, files)
    interpreter = Interpreter(builder, overrides, leading, target)
    with limits.enforced():
        *_, scope = map(interpreter.run_file, files)
        overrides.check_all_used(builder)
        for fact in facts:
            assume_option(interpreter.evaluator, scope.reading(fact))
    if not files[-1].source.statements:
        raise Error("the file is empty", Span(file, 1), HOW_TO_ADD_AN_OUTPUT)
    pipeline = builder.finish()
    # A written schedule knows `...` as one loop, and says nothing of where several would go.
    return replace(pipeline, schedule=pipeline.schedule if leading.count == 1 else (), choices=interpreter.choices.open)
