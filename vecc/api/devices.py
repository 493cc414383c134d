"""Chooses the device for a call, and the target that the pipeline is compiled for on it."""

from __future__ import annotations

from typing import Literal, get_args

from msgspec.structs import replace

from vecc.api.compiled import CachedPipeline
from vecc.ir.errors import Error
from vecc.nvidia import driver
from vecc.runtime.device import Device
from vecc.runtime.instances import Define, check_same_arguments, naming_instance, options_with
from vecc.sources import PipelineSource
from vecc.targets import Options, Target, find_target, gpu_target, processor, target_of_gpu

DeviceName = Literal["auto", "cuda", "cpu", "emulator", "reference"]


def device_name(device: object) -> str:
    """PyTorch's devices print as their names."""
    if (name := str(device)) not in get_args(DeviceName):
        raise Error(f"unknown device {name!r}", help=f"use one of {', '.join(get_args(DeviceName))}")
    return name


def best_device(target: Target) -> DeviceName:
    """What `auto` means for arrays in host memory. Even to look for a GPU would keep forked children from using one."""
    if target.name not in ("cuda", "cpu"):
        message = f"vecc compiles for {target.name}, but cannot launch on it"
        raise Error(message, help="leave the target out, or name a device")
    return "cpu"


class Devices:
    """The devices of one pipeline, each set up when a call first needs it."""

    def __init__(self, source: PipelineSource, options: Options, fits_the_gpu: bool) -> None:
        """With `fits_the_gpu`, the `cuda` device compiles for the arch of the GPU, and not for that of `options`."""
        self._source, self._options, self._fits_the_gpu = source, options, fits_the_gpu
        self._for_target: dict[Options, CachedPipeline] = {}
        self._opened: dict[tuple[str, int | None], Device] = {}
        self._instances: dict[Define, Devices] = {}
        self.checked = self._checked(options.target)

    def of_instance(self, define: Define) -> Devices:
        """Those of the pipeline with other types or more leading axes, which is checked when first asked for."""
        if define and define not in self._instances:
            with naming_instance(define):
                other = Devices(self._source, options_with(self._options, define), self._fits_the_gpu)
                check_same_arguments(self.checked.interface.plan, other.checked.interface.plan)
            self._instances.setdefault(define, other)
        return self._instances[define] if define else self

    def open(self, name: str, gpu: int | None) -> Device:
        """`gpu` is where the arrays are, if any is on a GPU."""
        if device_name(name) == "auto":
            name = best_device(self._options.target) if gpu is None else "cuda"
        if name == "cuda" and gpu is None:
            gpu = driver.current_gpu()
        if (name, gpu) not in self._opened:
            self._opened[name, gpu] = self._make(name, gpu or 0)
        return self._opened[name, gpu]

    def _make(self, name: str, gpu: int) -> Device:
        chosen = self._options.target
        if name == "cuda":
            from vecc.runtime.cuda.device import CudaDevice

            arch = chosen.arch if chosen.name == "cuda" and not self._fits_the_gpu else None
            return CudaDevice(self._checked(target_of_gpu(gpu, arch), name_in_model(gpu)), gpu)
        if name == "emulator":
            from vecc.runtime.emulator.device import EmulatorDevice

            return EmulatorDevice(self._checked(chosen if chosen.name == "cuda" else gpu_target("cuda")))
        if name == "cpu":
            from vecc.runtime.cpu.device import CpuDevice

            target = chosen if chosen.name == "cpu" else find_target("cpu", None)
            _require_runnable(target)
            return CpuDevice(self._checked(target))
        from vecc.reference import evaluate
        from vecc.runtime.reference import ReferenceDevice

        return ReferenceDevice(self.checked, evaluate)

    def _checked(self, target: Target, gpu: str | None = None) -> CachedPipeline:
        options = replace(self._options, target=target, gpu=gpu or self._options.gpu)
        if options not in self._for_target:
            # Two machines may share a home folder and a processor's name, and still differ in their features.
            machine = ",".join(_cpu_features(target.arch)) if target.name == "cpu" else ""
            self._for_target[options] = CachedPipeline(self._source, options, machine)
        return self._for_target[options]


def name_in_model(gpu: int) -> str | None:
    """Its name in the time model, which schedules for the usual GPU of the arch where it has none."""
    from vecc.cost.machines import find_machine

    try:
        return find_machine(driver.gpu_name(gpu)).name
    except Error:
        return None


def _cpu_features(arch: str | None) -> tuple[str, ...]:
    return processor(arch).features


def _require_runnable(target: Target) -> None:
    if lacking := {
        feature[1:] for feature in {*_cpu_features(target.arch)} - {*_cpu_features(None)} if feature[0] == "+"
    }:
        raise Error(f"this processor cannot run code for {target.arch}: it lacks {', '.join(sorted(lacking))}")
