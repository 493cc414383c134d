"""One set of arguments for a program, with the reference's answer."""

import re

import numpy as np

from tests.fuzz.programs import INEXACT
from tests.support import arguments_for, assert_same_outputs, random_values
from vecc.runtime.arguments.layout import aligned_copy, numpy_lacks, truncated_to

_INEXACT_CALL = re.compile(rf"\b({'|'.join(INEXACT)})\(")


class Run:
    """The launch checks may raise `vecc.Error`. `before` and `wanted` are as `arguments_for` gives."""

    def __init__(self, case, pipeline, scalars, layouts):
        self.scalars, self._case = scalars, case
        self._outputs = [buffer for buffer in pipeline.plan.buffers if buffer.direction != "In"]
        fill = _ordinary_values if case.sum_error else _awkward_values
        self.before = arguments_for(pipeline, scalars, layouts, case.seed, fill=fill)
        self.wanted = self.fresh()
        pipeline.on("reference")(**self.wanted[0])

    def fresh(self):
        """The arguments as they were at first. Only the outputs are copies."""
        arguments, memory = map(dict, self.before)
        for name in (buffer.name for buffer in self._outputs):
            array, old = arguments[name], memory[name]
            memory[name] = aligned_copy(old)
            offset = array.ctypes.data - old.ctypes.data
            arguments[name] = np.ndarray(array.shape, array.dtype, memory[name], offset, array.strides)
        return arguments, memory

    def check(self, pipeline):
        actual = self.fresh()
        pipeline(**actual[0])
        self.assert_right(actual)

    def assert_right(self, actual):
        tolerance = 0
        if self._case.sum_error:
            self._assert_near_sums(actual[0])
        elif _INEXACT_CALL.search(self._case.text):
            tolerance = 1e-2 if re.search(r"Out\[b?f16", self._case.text) else 1e-6
        assert_same_outputs(self._outputs, actual, self.wanted, tolerance, str(self.scalars))

    def _assert_near_sums(self, arguments):
        """The reference adds in f64. Each result that is near enough becomes the reference's, for the test of bytes."""
        for name in (buffer.name for buffer in self._outputs):
            wanted = self.wanted[0][name]
            np.testing.assert_allclose(
                arguments[name], wanted, self._case.sum_error, err_msg=f"{name} at {self.scalars}"
            )
            arguments[name][...] = wanted


def _ordinary_values(type, shape, rng):
    values = np.asarray(random_values(type, shape, rng))
    return values & type.format.sign_mask - 1 if numpy_lacks(type) else abs(values)


def _awkward_values(type, shape, rng):
    """Random values, among which are those where arithmetic tends to go wrong."""
    values = np.asarray(random_values(type, shape, rng))
    if type.is_float:
        special = np.array([0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 255.0, 3e4, -7e9, 1e-7, 1e-40, np.inf, -np.inf, np.nan])
        special = truncated_to(type, special)
    else:
        special = np.array([0, 1, min(2, type.max), type.min, type.max, max(-1, type.min)], values.dtype)
    return np.where(
        rng.random(shape) < rng.choice((0, 0.03, 0.3)), rng.choice(special.astype(values.dtype), shape), values
    )
