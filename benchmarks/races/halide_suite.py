"""The simple kernels and seven apps, against Halide's autoschedulers. All must agree with NumPy."""

from __future__ import annotations

import inspect
import os

from benchmarks.races import in_numpy
from benchmarks.races.race import Call, Race
from benchmarks.workloads import KERNELS, WORKLOADS, Case

_APPS = ("harris", "unsharp", "bilateral_grid", "demosaic", "median3x3", "pyramid_blend", "stencil_chain")
CASES = (*(kernel.name for kernel in KERNELS), *_APPS)


def race(name: str, height: int, width: int) -> Race:
    case = Case(WORKLOADS[name], "aligned", height, width, judge="cpu")
    arrays, definition = case.arrays(), getattr(in_numpy, name)

    def check(call: Call) -> None:
        call()
        case.check("vecc", arrays["out"])
        arguments = {each: (case.scalars | arrays)[each] for each in inspect.signature(definition).parameters}
        case.check("NumPy", definition(**arguments))

    def peers() -> dict[str, Call]:
        os.environ["HL_NUM_THREADS"] = "1"
        from benchmarks.races.in_halide import autoscheduled

        calls = dict(autoscheduled(case, arrays, cores=1))
        for autoscheduler, call in calls.items():
            arrays["out"][...] = 1
            call()
            case.check(autoscheduler, arrays["out"])
        return calls

    return Race(case.workload.path, arrays, peers, check)
