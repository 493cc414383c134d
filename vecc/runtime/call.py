"""The path of a call: find the arrays, look up what was prepared for their layout, allocate outputs, and run."""

from __future__ import annotations

import operator
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from vecc.ir.arguments import exclusive_pairs
from vecc.ir.arithmetic import from_bits
from vecc.ir.code import Code
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.pipeline import LEADING, Buffer
from vecc.ir.plan import Plan
from vecc.nvidia.driver import LEGACY_STREAM, current_gpu
from vecc.runtime.address_bits import depend_on_addresses
from vecc.runtime.arguments.binding import Binder, BoundArguments, require_inputs, unsolved_sizes
from vecc.runtime.arguments.kind import Allocator, Description, Found, Kind
from vecc.runtime.arguments.layout import OverlapTest
from vecc.runtime.arguments.leading import given_shape
from vecc.runtime.arguments.outputs import Placement, no_room_for
from vecc.runtime.device import BoundCall, Device, Replayer, ReplayingDevice, Runner
from vecc.runtime.formulas import moving_parts
from vecc.runtime.instances import Define, Instance, as_type, generic_names, instance_for, leading_sizes
from vecc.runtime.libraries.lookup import FIND_ERRORS, KINDS, cannot_use, gist, kind_of
from vecc.runtime.libraries.numpy_arrays import NUMPY
from vecc.runtime.memo import Key, Memo
from vecc.runtime.planning import CheckedPipeline, PlannedLaunches, moving_words, plan_launches
from vecc.runtime.record import Record
from vecc.runtime.scalars import word_maker
from vecc.runtime.shortcuts import Recipe, Shortcuts

_ABSENT = -1
"""The word of a size or a parameter that has no value yet."""
_MOST_ROUTES = 1024


class _Prepared(Struct, frozen=True):
    """All the work of a call that another call with the same layout need not repeat."""

    device: str
    variants: tuple[str, ...]
    overlap_tests: tuple[tuple[int, int, OverlapTest], ...]
    output_kind: Kind
    allocators: tuple[tuple[int, Allocator], ...]
    run: Runner
    followers: tuple[Callable[[int], None], ...]
    """See `Kind.follower`."""
    recipe: Recipe | None


class DeviceSet(Protocol):
    """The devices of one instance of a pipeline."""

    @property
    def checked(self) -> CheckedPipeline: ...

    def open(self, name: str, gpu: int | None) -> Device: ...


class _InstanceState:
    def __init__(self, devices: DeviceSet) -> None:
        self.devices, self.plan = devices, devices.checked.interface.plan
        self.scalars = [
            (each.name, make := word_maker(each), _ABSENT if each.default is None else make(each.default))
            for each in self.plan.parameters
        ]
        self.memo = Memo[_Prepared](devices.checked.interface)


class _Route(Struct, frozen=True, eq=False):
    """Where the calls with one set of array signatures go. In a memo's key, it stands for those signatures."""

    instance: Instance
    state: _InstanceState


class Launcher:
    """Calls one pipeline."""

    def __init__(self, devices_for: Callable[[Define], DeviceSet]) -> None:
        self._devices_for = devices_for
        self._states: dict[Define, _InstanceState] = {(): (first := _InstanceState(devices_for(())))}
        self._plan = plan = first.plan
        self._generic_names = generic_names(plan)
        self._names = set(argument_names(plan))
        self._plain_names = self._names.difference(self._generic_names)
        self._only_route = None if self._generic_names else _Route(Instance(), first)
        self._routes: dict[Key, _Route] = {}
        self._buffers = [(n, buffer.name) for n, buffer in enumerate(plan.buffers)]
        self._outputs = [(n, buffer.name) for n, buffer in enumerate(plan.buffers) if buffer.direction != "In"]
        self._binders: dict[CheckedPipeline, Binder] = {}
        self.shortcuts = Shortcuts()

    def __call__(
        self,
        arguments: Mapping[str, Any],
        device: str,
        stream: int | None,
        record: Record | None,
        shortcut_key: bytes | None = None,
    ) -> list[Any]:
        """The outputs, in file order. `shortcut_key` is what `shortcuts` gave for these arguments."""
        key: list[object] = [device]
        if not self._plain_names.issuperset(arguments):
            arguments = self._by_declared_name(arguments)
            key += [_as_key(name, arguments.get(name)) for name in self._generic_names]
        words: list[int] = []
        found: dict[int, Found] = {}
        kinds: dict[int, Kind] = {}
        for position, name in self._buffers:
            if (array := arguments.get(name)) is None:
                key.append(None)
                words.append(0)
                continue
            kinds[position] = kind = KINDS.get(type(array)) or kind_of(array)
            try:
                address, signature, own_stream, _ = found[position] = kind.find(array, stream)
            except FIND_ERRORS as error:
                raise cannot_use(self._plan.buffers[position], array, error) from None
            key += (kind, signature, not address)
            words.append(address)
            stream = stream or own_stream
        if (route := self._only_route) is None:
            route = self._routes.get(signatures := tuple(key)) or self._route(signatures, arguments, kinds, found)
            key = [route]
        for name, make_word, default in route.state.scalars:
            words.append(default if (value := arguments.get(name)) is None else make_word(value))
        memo = route.state.memo
        key += map(operator.and_, words, memo.masks)
        key.append(words.count(_ABSENT))
        for position, most_exact in memo.lengths:
            key.append(-length if (length := words[position]) <= most_exact else (length - 1).bit_length())
        if device == "cuda" and _are_on_host(found):
            key.append(current_gpu())
        prepared = (
            memo.undecided.get(whole_key := tuple(key))
            or memo.decided(whole_key, words)
            or self._prepare(route, whole_key, device, kinds, found, words)
        )
        outputs = self._run(prepared, arguments, kinds, found, words, stream or LEGACY_STREAM, record)
        if prepared.recipe is not None:
            self.shortcuts.learn(shortcut_key, arguments, device, prepared.recipe, words)
        return outputs

    def _run(
        self,
        prepared: _Prepared,
        arguments: Mapping[str, Any],
        kinds: Mapping[int, Kind],
        found: Mapping[int, Found],
        words: list[int],
        stream: int,
        record: Record | None,
    ) -> list[Any]:
        """What depends on the arrays' whole addresses, and so is done again in every call."""
        for first, second, may_overlap in prepared.overlap_tests:
            if words[second] - words[first] in may_overlap.near and may_overlap(words[first], words[second]):
                raise overlapping(self._plan.buffers[first], self._plan.buffers[second])
        allocated = {}
        for position, allocate in prepared.allocators:
            try:
                allocated[position], words[position] = allocate(stream)
            except (MemoryError, RuntimeError) as error:
                raise no_room_for(self._plan.buffers[position]) from error
        if record is not None:
            record.device, record.variants = prepared.device, list(prepared.variants)
        prepared.run(words, found, stream, record)
        for follow in prepared.followers:
            follow(stream)
        outputs = []
        for position, name in self._outputs:
            if position in allocated:
                try:
                    outputs.append(prepared.output_kind.finish(allocated[position]))
                except (BufferError, RuntimeError, TypeError, ValueError) as error:
                    raise _not_taken(self._plan.buffers[position], error) from None
            else:
                kinds[position].mark_written(arguments[name])
                outputs.append(arguments[name])
        return outputs

    def _by_declared_name(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._names.issuperset(arguments):
            return arguments
        # Python's parser normalises names in this way, so the declared ones are.
        renamed = {unicodedata.normalize("NFKC", name): value for name, value in arguments.items()}
        for name in renamed:
            if name not in self._names:
                raise unknown_argument(self._plan, name)
        return renamed

    def _route(
        self, key: Key, arguments: Mapping[str, Any], kinds: Mapping[int, Kind], found: Mapping[int, Found]
    ) -> _Route:
        buffers = self._plan.buffers
        arrays = {buffers[n].name: kind.describe(*found[n][:2]) for n, kind in kinds.items()}
        instance = instance_for(self._plan, arrays, arguments)
        if instance.leading is None and leading_sizes(buffers):
            require_inputs(replace(self._plan, parameters=()), arrays, {})
            raise unsolved_sizes(self._plan.parameters)
        if instance.define not in self._states:
            self._states[instance.define] = _InstanceState(self._devices_for(instance.define))
        if len(self._routes) >= _MOST_ROUTES:
            self._routes = {}
        return self._routes.setdefault(key, _Route(instance, self._states[instance.define]))

    def _prepare(
        self,
        route: _Route,
        key: Key,
        device_name: str,
        kinds: Mapping[int, Kind],
        found: Mapping[int, Found],
        words: Sequence[int],
    ) -> _Prepared:
        instance, state, buffers = route.instance, route.state, route.state.plan.buffers
        arrays = {n: instance.merged(buffers[n], kind.describe(*found[n][:2])) for n, kind in kinds.items()}
        scalars = {
            parameter.variable: from_bits(word, parameter.variable.type)
            for parameter, word in zip(state.plan.parameters, words[len(buffers) :], strict=True)
            if word != _ABSENT
        }
        scalars |= instance.sizes(buffers)
        gpu = _common_gpu(buffers, arrays, device_name)
        device = state.devices.open(device_name, gpu)
        interface = device.checked.interface
        binder = self._binders.setdefault(device.checked, Binder(interface.plan, interface.facts))
        binding = binder.bind({buffers[n].name: array for n, array in arrays.items()}, scalars)
        plan, codes, launches = _compile_for(device, binding)
        on_host = tuple((arrays[n].gpu if n in arrays else gpu) is None for n in range(len(buffers)))
        kind = _output_kind(list(arrays.values()))
        owns_outputs = gpu is not None and kind.needs_our_allocator and bool(binding.placements)
        bound = BoundCall(plan, codes, binding, launches, on_host, owns_outputs)
        overlap_tests = tuple(
            (first, second, OverlapTest(binding.layouts[first], binding.layouts[second]))
            for first, second in exclusive_pairs(buffers)
            if first in arrays and second in arrays
        )
        allocators = tuple(
            (n, _allocator(kind, buffers, n, instance.split(buffers[n], placement), gpu, arrays))
            for n, placement in binding.placements.items()
        )
        checks = moving_parts((each.condition for each in interface.plan.checks), binding.values, moving_words(plan))
        deciding = (*checks.values(), *launches.deciding)
        may_replay = {*kinds.values()} <= {NUMPY} and -1 not in state.memo.masks[: len(buffers)]
        replayer = _replayer(device, bound, deciding) if may_replay else None
        prepared = _Prepared(
            device.name,
            tuple(call.launch.variant for call in launches.calls),
            overlap_tests,
            kind,
            allocators,
            device.prepare(bound),
            tuple({follow for each in arrays.values() if (follow := each.kind.follower(each.gpu))}),
            Recipe(buffers, overlap_tests, allocators, replayer) if replayer else None,
        )
        state.memo.add(key, words, deciding, prepared)
        return prepared


def _replayer(device: Device, bound: BoundCall, deciding: Sequence[Expr]) -> Replayer | None:
    return device.replayer(bound) if isinstance(device, ReplayingDevice) and not depend_on_addresses(deciding) else None


def _compile_for(device: Device, binding: BoundArguments) -> tuple[Plan, tuple[Code, ...], PlannedLaunches]:
    if not device.runs_kernels:
        return device.checked.interface.plan, (), PlannedLaunches((), (), ())
    compiled = device.checked.for_call(binding)
    launches = plan_launches(compiled, binding.values)
    return compiled.plan, tuple(compiled.code(call.step, call.launch.variant) for call in launches.calls), launches


def argument_names(plan: Plan) -> list[str]:
    """All that a call may pass."""
    parameters = [each.name for each in plan.parameters if each.variable not in leading_sizes(plan.buffers)]
    return [*(each.name for each in plan.buffers), *parameters, *generic_names(plan)]


def _as_key(name: str, value: Any) -> object:
    """For a type or a shape that is passed by name. What cannot be one is refused when it finds no route."""
    if value is None:
        return None
    return given_shape(value) if name == LEADING else as_type(value) or object()


def unknown_argument(plan: Plan, name: str) -> Error:
    from difflib import get_close_matches

    names = argument_names(plan)
    close = get_close_matches(name, names, 1)
    help = f"did you mean {close[0]}?" if close else f"its arguments are {', '.join(names)}"
    return Error(f"{plan.name} has no argument named {name}", help=help)


def _are_on_host(found: Mapping[int, Found]) -> bool:
    for _, signature, _, _ in found.values():  # noqa: SIM110 (a generator would slow each call)
        if signature[-1] is not None:
            return False
    return True


def _not_taken(output: Buffer, reason: Exception) -> Error:
    return Error(f"the library of the inputs cannot take the output {output.name}: {gist(reason)}", output.span)


def overlapping(output: Buffer, other: Buffer) -> Error:
    help = "pass separate arrays, or declare one InOut buffer to work in place"
    return Error(f"the output {output.name} may overlap {other.name}", output.span, help)


def _common_gpu(buffers: Sequence[Buffer], arrays: Mapping[int, Description], device: str) -> int | None:
    placed = [(buffers[position], array.gpu) for position, array in arrays.items() if array.gpu is not None]
    for buffer, gpu in placed:
        if device in ("cpu", "emulator", "reference"):
            message = f"{buffer.name} is on a GPU, which the {device} device cannot read"
            raise Error(message, buffer.span, "copy it to the host, or use the cuda device")
        if gpu != placed[0][1]:
            raise Error(f"{buffer.name} is on GPU {gpu}, but {placed[0][0].name} is on GPU {placed[0][1]}", buffer.span)
    return placed[0][1] if placed else None


def _output_kind(arrays: Sequence[Description]) -> Kind:
    """That of the first array on a GPU, or else of the first that is not NumPy's."""
    return min(arrays, key=lambda array: (array.gpu is None, array.kind.allocates_numpy)).kind if arrays else NUMPY


def _allocator(
    kind: Kind,
    buffers: Sequence[Buffer],
    position: int,
    placement: Placement,
    gpu: int | None,
    arrays: Mapping[int, Description],
) -> Allocator:
    type = buffers[position].type
    like = [array.native_type for n, array in arrays.items() if buffers[n].type is type and array.kind is kind]
    try:
        return kind.allocator(placement, gpu, like[0] if like else None)
    except BufferError as error:
        raise Error(
            f"cannot allocate {buffers[position].name} as the facts ask: {error}", buffers[position].span
        ) from None
