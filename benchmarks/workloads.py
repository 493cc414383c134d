"""The pipelines that are measured, and the arrays that they run on."""

from __future__ import annotations

from functools import cached_property, lru_cache
from math import prod
from pathlib import Path
from typing import Any, Literal

import click
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

import vecc
from vecc.api.devices import DeviceName
from vecc.ir.arithmetic import evaluate
from vecc.ir.layout import channel_count
from vecc.ir.pipeline import Buffer
from vecc.ir.types import BF16, I32, I64, Type
from vecc.runtime.arguments.layout import PAGE_BYTES, Layout, aligned_bytes, numpy_type

ROOT = Path(__file__).parents[1]
TRANSFORMER = ROOT / "examples" / "transformer"
ARCH = "sm_90"
Array = np.ndarray[Any, Any]
LayoutName = Literal["aligned", "odd", "dense"]
LAYOUTS: tuple[LayoutName, ...] = ("aligned", "odd")
ODD_OFFSET_ELEMENTS = 3
GPU_INPUT_BYTES = 128 << 20
_FLOAT_TOLERANCE_BY_BYTES = {2: 2e-2, 4: 1e-3, 8: 1e-9}


class WrongResult(click.ClickException):
    """A compiler's output is not the one that the pipeline defines."""


class Workload(Struct, frozen=True, dict=True):
    name: str
    folder: str = "bench"
    per: str = "out"
    """The buffer that a peer's grid covers."""
    tolerance: float | None = 0
    """How far a result may be from the reference's: compilers order and fuse float operations as they please.

    None leaves it to each output's type.
    """

    @property
    def path(self) -> Path:
        return ROOT / "testdata" / "pipelines" / self.folder / f"{self.name}.vp"

    @cached_property
    def pipeline(self) -> vecc.Pipeline:
        return vecc.loads(self.path.read_text(), self.path.name)

    def buffer(self, name: str) -> Buffer:
        return next(buffer for buffer in self.pipeline.plan.buffers if buffer.name == name)

    @property
    def outputs(self) -> list[str]:
        return [buffer.name for buffer in self.pipeline.plan.buffers if buffer.direction != "In"]


KERNELS = (
    Workload("ramp"),
    Workload("saxpy", tolerance=1e-6),
    Workload("bias_relu"),
    Workload("brighten"),
    Workload("difference"),
    Workload("blur"),
    Workload("jacobi", tolerance=1e-6),
    Workload("gray"),
    Workload("downsample"),
    Workload("transpose"),
    Workload("row_sum", per="src", tolerance=1e-4),
    Workload("histogram", per="src"),
)
APPS = (
    Workload("harris", "apps", tolerance=1e-4),
    Workload("unsharp", "apps"),
    Workload("bilateral_grid", "apps", tolerance=1e-4),
    Workload("softmax", "apps", tolerance=1e-2),
    Workload("layer_norm", "apps", tolerance=2e-3),
    Workload("demosaic", "apps"),
    Workload("dequantize_int4", "apps"),
    Workload("equalize", "apps"),
    Workload("heat3d", "apps", tolerance=1e-12),
    Workload("matvec", "apps", per="matrix", tolerance=2e-3),
    Workload("median3x3", "apps"),
    Workload("nv12_to_planar", "apps", tolerance=2e-3),
    Workload("pyramid_blend", "apps", tolerance=1e-4),
    Workload("rotary", "apps", tolerance=2e-3),
    Workload("stencil_chain", "apps", tolerance=1e-4),
)
WORKLOADS = {workload.name: workload for workload in (*KERNELS, *APPS)}
HAND_WRITTEN = (*(kernel.name for kernel in KERNELS), "softmax", "layer_norm")
"""Those that are also written in Triton and in PyTorch."""


class Case(Struct, frozen=True, dict=True):
    """A workload at one size and layout, which every compiler's code is given."""

    workload: Workload
    layout: LayoutName
    height: int = 0
    width: int = 0
    judge: DeviceName = "reference"
    """The device whose result is taken to be right."""
    given: tuple[tuple[str, int], ...] = ()
    """Sizes and parameters by name, in place of those that follow from `height` and `width`."""

    @property
    def is_timed(self) -> bool:
        """Whether it is for a clock or the time model, and not only for the emulator."""
        return self.judge != "reference"

    @cached_property
    def scalars(self) -> dict[str, Any]:
        """The value of each size and parameter."""
        sizes = {"H": self.height, "W": self.width, "SH": self.height * 3 // 2, "SW": self.width * 3 // 2}
        if self.workload.name == "heat3d":
            sizes |= {"D": 8, "H": self.height // 8}
        if self.workload.name == "rotary":
            sizes |= {"N": self.width // 128, "W": 128 + 2 * (self.width % 2), "P": 64}
        sizes |= dict(self.given)
        return {each.name: sizes.get(each.name, each.default) for each in self.workload.pipeline.plan.parameters}

    def shape(self, name: str) -> tuple[int, ...]:
        values = {each.variable: self.scalars[each.name] for each in self.workload.pipeline.plan.parameters}
        return tuple(map(int, evaluate(self.workload.buffer(name).shape, values)))

    @property
    def elements(self) -> int:
        return prod(self.shape(self.workload.per))

    def data_bytes(self, name: str) -> int:
        return prod(self.shape(name)) * self.workload.buffer(name).type.bytes

    @property
    def moved_bytes(self) -> int:
        """With each input read once and each output written once."""
        buffers = self.workload.pipeline.plan.buffers
        return sum(self.data_bytes(each.name) * (1 + (each.direction == "InOut")) for each in buffers)

    def span_bytes(self, name: str) -> int:
        return Layout(self.workload.buffer(name).type, self.shape(name), self.strides(name)).span_bytes

    def strides(self, name: str) -> tuple[int, ...]:
        """In elements. Rows start on `PAGE_BYTES` in the aligned layout, and an odd number apart in the odd one."""
        buffer, shape = self.workload.buffer(name), self.shape(name)
        row_axis = len(shape) - 1 - bool(channel_count(buffer.shape))
        strides, total = [], 1
        for axis in reversed(range(len(shape))):
            strides.append(total)
            total *= shape[axis]
            if axis == row_axis and self.layout != "dense":
                total = (total + 1) | 1 if self.layout == "odd" else total + -total % (PAGE_BYTES // buffer.type.bytes)
        return tuple(reversed(strides))

    def offset_bytes(self, name: str) -> int:
        """How far past a multiple of `PAGE_BYTES` the array starts."""
        return ODD_OFFSET_ELEMENTS * self.workload.buffer(name).type.bytes if self.layout == "odd" else 0

    def empty(self, name: str) -> Array:
        type, shape, offset = self.workload.buffer(name).type, self.shape(name), self.offset_bytes(name)
        strides = [stride * type.bytes for stride in self.strides(name)]
        size_bytes = offset + (shape[0] * strides[0] if shape else type.bytes)
        return np.ndarray(shape, numpy_type(type), aligned_bytes(size_bytes).data, offset, strides)

    def storage(self, name: str, array: Array) -> Array:
        """The flat, aligned array of which `array`, one of `empty`'s, is a slice."""
        type, offset = self.workload.buffer(name).type, self.offset_bytes(name)
        flat = Layout(type, ((offset + self.span_bytes(name)) // type.bytes,), (1,))
        return flat.view(array.ctypes.data - offset, array)

    def arrays(self) -> dict[str, Array]:
        """Fresh ones, the same each time. Outputs hold noise too, so that an element left unwritten shows."""
        generator, arrays = np.random.default_rng(0), {}
        for buffer in self.workload.pipeline.plan.buffers:
            arrays[buffer.name] = array = self.empty(buffer.name)
            array[...] = _noise(generator, array.shape, buffer.type)
        return arrays

    def check(self, contender: str, result: Array, name: str = "out") -> None:
        """`result` is what the contender left in the output `name`."""
        if not are_close(result, _expected(self)[name], self.workload, name):
            raise WrongResult(f"{contender} gives a wrong result for {self.workload.name} on {self.layout} rows")


def emulated_case(workload: Workload, layout: LayoutName) -> Case:
    return Case(workload, layout, 128, 4096) if layout == "aligned" else Case(workload, layout, 127, 4099)


def gpu_case(workload: Workload, layout: LayoutName) -> Case:
    """As wide as the emulated one, and too tall for a GPU's cache, and for the reference device."""
    small = emulated_case(workload, "aligned")
    buffers = workload.pipeline.plan.buffers
    read = [buffer for buffer in buffers if buffer.direction == "In"] or buffers
    height = small.height * -(-GPU_INPUT_BYTES // sum(map(small.data_bytes, (buffer.name for buffer in read))))
    return replace(emulated_case(workload, layout), height=height - (layout == "odd"), judge="cpu")


def trial_case(workload: Workload, layout: LayoutName) -> Case:
    """A few rows of `gpu_case`, which take the same kernels."""
    return replace(emulated_case(workload, layout), height=16 - (layout == "odd"), judge="cpu")


def are_close(actual: Array, wanted: Array, workload: Workload, name: str = "out") -> bool:
    type, tolerance = workload.buffer(name).type, workload.tolerance
    if np.array_equal(actual, wanted):
        return True
    if tolerance is None:
        tolerance = _FLOAT_TOLERANCE_BY_BYTES[type.bytes] if type.is_float else 0
    if type is BF16:
        actual, wanted = ((bits.astype(np.uint32) << 16).view(np.float32) for bits in (actual, wanted))
    if not tolerance:
        return np.array_equal(actual, wanted, equal_nan=True)
    largest = np.abs(wanted).max(initial=0, where=np.isfinite(wanted))
    return np.allclose(actual, wanted, rtol=tolerance, atol=tolerance * largest, equal_nan=True)


@lru_cache(maxsize=2)
def _expected(case: Case) -> dict[str, Array]:
    arrays = case.arrays()
    case.workload.pipeline(**arrays, **case.scalars, device=case.judge)
    return {name: arrays[name] for name in case.workload.outputs}


def _noise(generator: np.random.Generator, shape: tuple[int, ...], type: Type) -> Array:
    if type in (I32, I64) and len(shape) == 1:  # Such a vector holds tokens or slots, which are distinct indices.
        return generator.permutation(shape[0])
    if not type.is_float:
        return generator.integers(type.min, type.max, shape, numpy_type(type), endpoint=True)
    values = generator.random(shape, np.float32) * 1.5 - 0.25
    return values.view(np.uint32) >> 16 if type is BF16 else values
