"""`vecc.load`, and the callable pipeline that it gives."""

from __future__ import annotations

import copy
import os
import reprlib
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import TYPE_CHECKING, Any, Never, TypedDict, Unpack, cast

import numpy as np
from msgspec.structs import replace

from vecc.api.devices import DeviceName, Devices, device_name
from vecc.files import display_name, read_pipeline
from vecc.ir.errors import Error
from vecc.ir.pipeline import Fact
from vecc.ir.plan import Interface, Plan
from vecc.nvidia.driver import LEGACY_STREAM
from vecc.runtime.call import Launcher, argument_names
from vecc.runtime.instances import Define, chosen_types, options_with
from vecc.runtime.libraries.lookup import type_named_by
from vecc.runtime.record import Profile, Record
from vecc.runtime.scalars import scalar_values
from vecc.sources import PipelineSource, TextSource
from vecc.targets import Options, TargetName, find_target

if TYPE_CHECKING:
    from vecc.api.estimate import Estimate
    from vecc.api.signature import Signature


class LoadOptions(TypedDict, total=False):
    assume: str | Iterable[str]
    """Facts about the arguments, as `assume(...)` would state them."""
    define: Mapping[str, object]
    """New values of top-level constants and types: numbers, lists, NumPy dtypes, or source text."""
    target: TargetName
    arch: str | None
    specialize: bool
    no_specialize: bool
    fast_math: bool
    device: DeviceName
    """Where a call runs if it names no device."""


_MOST_ENTRIES = 1_000_000
"""More cannot fit in the longest text that the front end reads."""
_OPTION_FORMS: dict[str, tuple[type, object]] = {
    "assume": (Iterable, ["W % 4 == 0"]),
    "define": (Mapping, {"R": 3}),
    "target": (str, "cuda"),
    "arch": (str, "sm_90"),
}


def load(path: str | os.PathLike[str], **options: Unpack[LoadOptions]) -> Pipeline:
    """Read and check a `.vp` file. Kernels are compiled when a call first needs them."""
    file = _file_name(path)
    return loads(read_pipeline(file), display_name(file), **options)


def loads(text: str, file: str | os.PathLike[str] = "pipeline.vp", **options: Unpack[LoadOptions]) -> Pipeline:
    """Like `load`, from the program's text. `file` names the pipeline, and imports are read from its folder."""
    if not isinstance(text, str):
        raise Error(f"a program's text must be a str, not {type(text).__name__}", help="use vecc.load for a file")
    _check_options(options)
    device, arch, facts = options.get("device") or "auto", options.get("arch"), options.get("assume") or ()
    compiled_with = Options(
        find_target(options.get("target") or ("cpu" if str(device) == "cpu" else "cuda"), arch),
        define=tuple((str(key), _source_text(key, value)) for key, value in (options.get("define") or {}).items()),
        assume=(facts,) if isinstance(facts, str) else tuple(map(str, facts)),
        specialize=options.get("specialize", True) and not options.get("no_specialize", False),
        fast_math=bool(options.get("fast_math", False)),
    )
    source = TextSource.with_imports(_file_name(file), text)
    return Pipeline(source, compiled_with, device, fits_the_gpu=arch in (None, "native"))


def _file_name(path: object) -> str:
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not name or "\0" in name:
        raise Error(f"{reprlib.repr(path)} is not the name of a file")
    return name


def _check_options(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if name not in LoadOptions.__annotations__:
            raise Error(f"unknown option {name}", help=f"the options are {', '.join(LoadOptions.__annotations__)}")
        kind, example = _OPTION_FORMS.get(name, (object, None))
        if value is not None and not isinstance(value, kind):
            raise Error(f"{name} cannot be {reprlib.repr(value)}", help=f"write it like {name}={example!r}")


def _least_entries(table: Any) -> int:
    return int(table.size) if isinstance(table, np.ndarray) else len(table)


def _source_text(name: str, value: object) -> str:
    if isinstance(value, np.ndarray | list | tuple) and _least_entries(value) > _MOST_ENTRIES:
        raise Error(f"cannot define {name} with more than {_MOST_ENTRIES:,} entries", help="pass it as an input buffer")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str | int | float):
        return hex(value) if type(value) is int and value.bit_length() > 64 else str(value)  # `str` has a limit.
    if isinstance(value, list | tuple):
        items = "".join(f"{_source_text(name, item)}," for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if (element := type_named_by(value)) is None:
        help = "give a number, a list, the dtype of an element type, or source text"
        raise Error(f"cannot define {name} as {reprlib.repr(value)}", help=help)
    return str(element)


class Pipeline:
    """A program to call with its arguments by name. Threads may share one, and it can be pickled."""

    def __init__(
        self, source: PipelineSource, options: Options, device: DeviceName = "auto", fits_the_gpu: bool = True
    ) -> None:
        self._made_from = (source, options)
        self._fits_the_gpu = fits_the_gpu
        self._devices = Devices(source, options, fits_the_gpu)
        self._launch = Launcher(self._devices.of_instance)
        self._device: str = device_name(device)
        self._stream: int | None = None
        declared = argument_names(self.plan)
        self._declares_device, self._declares_stream = "device" in declared, "stream" in declared

    @property
    def interface(self) -> Interface:
        return self._devices.checked.interface

    @property
    def plan(self) -> Plan:
        """The `name`, `buffers`, `parameters` and `checks`. The steps depend on a call's sizes, so it has none.

        A generic pipeline has here the first of each choice of types, and one axis for `...`.
        """
        return self.interface.plan

    @cached_property
    def signature(self) -> Signature:
        """What it declares, and the shapes and types of the outputs of a call."""
        from vecc.api.signature import Signature

        return Signature(self._devices)

    @property
    def identity(self) -> str:
        """All that decides what a call does, in a text that is the same in any folder, process and version."""
        source, options = self._made_from
        program = source.text_digest if isinstance(source, TextSource) else source.digest
        target = options.target.name, None if self._fits_the_gpu else options.target.arch
        how = options.define, options.assume, options.specialize, options.fast_math, self._device, self._stream
        return ascii((program, *target, *how))

    @property
    def facts(self) -> tuple[Fact, ...]:
        return self.interface.facts

    def __call__(self, /, *unnamed: Never, **arguments: Any) -> Any:
        """Run, and give the output, or a tuple of several in file order. An `Out` that is not passed is allocated.

        `device=` and `stream=` are as in `on`, unless the program has arguments of those names.
        """
        if not _is_hidden_from_dynamo and "torch._dynamo" in sys.modules:
            _hide_from_dynamo()
            return self(*unnamed, **arguments)
        if unnamed:
            raise self._needs_names()
        device, stream, shortcuts = self._device, self._stream, self._launch.shortcuts
        if "device" in arguments and not self._declares_device:
            device = str(arguments.pop("device") or device)
        if "stream" in arguments and not self._declares_stream and (given := arguments.pop("stream")) is not None:
            stream = _stream_handle(given)
        shortcut = shortcuts.by_key.get(key := shortcuts.key_of(arguments, device))
        if shortcut is not None and (result := shortcut(arguments)) is not None:
            return result
        outputs = self._launch(arguments, device, stream, None, key)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def on(self, device: DeviceName | None = None, stream: object = None) -> Pipeline:
        """The same pipeline, with a device or a CUDA stream for its calls."""
        bound = copy.copy(self)
        if device is not None:
            bound._device = device_name(device)
        if stream is not None:
            bound._stream = _stream_handle(stream)
        return bound

    def profile(self, /, *unnamed: Never, **arguments: Any) -> Profile:
        """Run the PTX in the emulator, and give what it counted."""
        if unnamed:
            raise self._needs_names()
        if not self._declares_device and (device := arguments.pop("device", "emulator")) != "emulator":
            raise Error(f"only the emulator can profile, not the {device} device")
        record = Record()
        self._launch(arguments, "emulator", None, record)
        assert record.profile is not None
        return record.profile

    def estimate(self, /, *unnamed: Never, **arguments: Any) -> Estimate:
        """Estimate a call's time on a GPU, without one. Sizes can stand in for arrays, and nothing is run or allocated.

        `gpu=` names the GPU, unless the program has an argument of that name.
        """
        if unnamed:
            raise self._needs_names()
        declared = argument_names(self.plan)
        gpu, _, _ = (None if name in declared else arguments.pop(name, None) for name in ("gpu", "device", "stream"))
        return self.estimate_for(None if gpu is None else str(gpu), arguments)

    def estimate_for(self, gpu: str | None, arguments: Mapping[str, Any]) -> Estimate:
        """Like `estimate`, whatever the program's arguments are named."""
        from vecc.api.estimate import estimate_call

        source, options = self._made_from
        is_for_cpu = options.target.name == "cpu"  # As in the emulator, such a pipeline gets the default arch.
        options = replace(options, target=find_target("cuda")) if is_for_cpu else options
        is_arch_chosen = not (self._fits_the_gpu or is_for_cpu)
        return estimate_call(source, options, gpu, is_arch_chosen, arguments)

    def halo(self, /, **scalars: Any) -> dict[str, tuple[tuple[int, int] | None, ...]]:
        """For each axis of each input, how many elements before and after it a chunk needs to give the same results.

        None stands for an axis that must not be cut. The answer may depend on scalars, which are passed as in a call.
        It holds for every type of a choice that is not passed.
        """
        from vecc.analysis.bounds.halo import find_halos, widest_halos

        declared = {each.name for each in self.plan.parameters} | {each.name for each in self.plan.choices}
        if unknown := sorted(scalars.keys() - declared):
            raise Error(f"{self.plan.name} has no size or scalar named {unknown[0]}")
        instances = [self._devices.of_instance(chosen_types(self.plan.choices, {}, scalars))]
        left_open = {each.name: each.types for each in self.plan.choices if scalars.get(each.name) is None}
        for types in islice(product(*left_open.values()), 1, None):
            define = chosen_types(self.plan.choices, {}, scalars | dict(zip(left_open, types, strict=True)))
            with suppress(Error):  # No call can have types that the program is wrong for.
                instances.append(self._devices.of_instance(define))
        pipelines = (each.checked.pipeline for each in instances)
        return widest_halos([find_halos(each, scalar_values(each.parameters, scalars)) for each in pipelines])

    def run(self, arguments: Mapping[str, Any], record: Record | None = None) -> list[Any]:
        """A call that always gives a list, and tells `record` of its progress, device, variants and traces."""
        return self._launch(arguments, self._device, self._stream, record)

    def instance(self, define: Define) -> Pipeline:
        """The pipeline whose `plan` has these types and leading axes."""
        if not define:
            return self
        self._devices.of_instance(define)
        source, options = self._made_from
        return Pipeline(source, options_with(options, define), fits_the_gpu=self._fits_the_gpu).on(
            cast(DeviceName, self._device)
        )

    def _needs_names(self) -> Error:
        return Error("a pipeline takes its arguments by name", help=f"write {self.plan.buffers[0].name}=...")

    def __copy__(self) -> Pipeline:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[object, ...]:
        # A stream means nothing in another process.
        return _unpickle, (*self._made_from, self._device, self._fits_the_gpu)

    def __repr__(self) -> str:
        return f"<vecc.Pipeline {self.plan.name}({', '.join(argument_names(self.plan))})>"


_is_hidden_from_dynamo = False


def _hide_from_dynamo() -> None:
    """Makes `torch.compile` break its graph at a call, instead of compiling the launcher's own Python.

    A decorator cannot do this, since it would import PyTorch.
    """
    global _is_hidden_from_dynamo
    call = sys.modules["torch"].compiler.disable(Pipeline.__call__)
    # This is what `reason=` sets, which older versions of PyTorch do not take.
    call._torchdynamo_disable_msg = "to put a vecc call in a graph, make the pipeline an op, with vecc.torch.op"
    Pipeline.__call__ = call  # type: ignore[method-assign]
    _is_hidden_from_dynamo = True


_unpickled = lru_cache(maxsize=32)(Pipeline)


def _unpickle(*recipe: Any) -> Pipeline:
    """A worker that is sent one pipeline with each task sets it up once."""
    return _unpickled(*recipe)


def _stream_handle(stream: Any) -> int:
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle).__name__ == "CUstream":
        handle = int(handle)
    if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise Error(f"a {type(stream).__name__} is not a CUDA stream", help="pass a stream object, or its handle")
    return handle or LEGACY_STREAM
