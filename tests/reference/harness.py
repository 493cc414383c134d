"""Run a program on the reference alone, with no launcher."""

from pathlib import Path

import numpy as np

from vecc.frontend import parse
from vecc.ir.arithmetic import evaluate as work_out
from vecc.reference import evaluate
from vecc.runtime.arguments.layout import numpy_type

PIPELINES = Path(__file__).parents[2] / "testdata" / "pipelines"


def run(text, **arguments):
    """The outputs, in file order. Sizes go by name, unless one is a whole dimension of an input."""
    pipeline = parse(text, "test.vp")
    values = {each.variable: arguments.get(each.name, each.default) for each in pipeline.parameters}
    for buffer in pipeline.buffers:
        if buffer.name in arguments:
            values |= {d: n for d, n in zip(buffer.shape, arguments[buffer.name].shape, strict=True) if d in values}
    arrays = {}
    for buffer in pipeline.buffers:
        shape = [max(extent, 0) for extent in work_out(buffer.shape, values)]
        dtype = numpy_type(buffer.type)
        arrays[buffer.name] = arguments.get(buffer.name, np.ones(shape, dtype))
    evaluate(pipeline, values, arrays)
    outputs = [arrays[buffer.name] for buffer in pipeline.buffers if buffer.direction != "In"]
    return outputs[0] if len(outputs) == 1 else outputs


def run_file(name, **arguments):
    return run((PIPELINES / f"{name}.vp").read_text(encoding="utf-8"), **arguments)
