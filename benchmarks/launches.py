"""One description of a run for every compiler's code, for the emulator, the time model and a GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from msgspec import Struct, field

from benchmarks.workloads import ARCH, Case, Workload
from vecc.api.compiled import CachedPipeline
from vecc.cost.calls import VirtualBuffer, numbered
from vecc.ir.arithmetic import to_bits
from vecc.runtime.arguments.binding import Binder
from vecc.runtime.libraries.numpy_arrays import NUMPY
from vecc.runtime.planning import Extents, plan_launches, word_variables
from vecc.runtime.scalars import scalar_values
from vecc.sources import TextSource
from vecc.targets import Options, Target, gpu_target


class Launch(Struct, frozen=True):
    ptx: str
    entry: str
    grid: Extents
    block: Extents
    arguments: tuple[bytes, ...] = ()
    shared_bytes: int = 0
    """Of dynamic shared memory."""


class Contender(Struct, frozen=True):
    """What one compiler does for one case."""

    name: str
    scratch_bytes: Mapping[str, int]
    launches: Callable[[Mapping[str, int]], list[Launch]]
    """Given the address of each array and scratch buffer."""
    tables: Mapping[str, VirtualBuffer] = field(default_factory=dict)
    """The scratch whose contents steer later launches, as an estimate should make them up."""


def vecc_contender(case: Case, target: Target | None = None, gpu: str | None = None) -> Contender:
    """The launches that a call makes, in the same form as a peer's."""
    checked = _checked(case.workload, target or gpu_target("cuda", ARCH), gpu)
    plan = checked.interface.plan
    empty = {buffer.name: case.empty(buffer.name) for buffer in plan.buffers}
    arrays = {name: NUMPY.describe(*NUMPY.find(array, None)[:2]) for name, array in empty.items()}
    binding = Binder(plan, checked.interface.facts).bind(arrays, scalar_values(plan.parameters, case.scalars))
    program = checked.for_call(binding)
    plan, bound = program.plan, binding.values
    planned = plan_launches(program, bound)

    def launches(addresses: Mapping[str, int]) -> list[Launch]:
        values = {**bound, **{each.address: addresses[each.name] for each in (*plan.buffers, *plan.scratch)}}
        words = [to_bits(values[variable], variable.type) for variable in word_variables(plan)]
        return [
            Launch(
                program.code(call.step, call.launch.variant).assembly,
                call.launch.kernel,
                call.grid,
                call.block,
                tuple(
                    word.to_bytes(argument.variable.type.bytes, "little")
                    for word, argument in zip(call.arguments(words), call.launch.arguments, strict=True)
                ),
            )
            for call in planned.calls
        ]

    sizes = {each.name: size for each, size in zip(plan.scratch, planned.scratch_bytes, strict=True)}
    tables = {
        each.name: numbered(VirtualBuffer(each.name, sizes[each.name], is_scratch=True), each.holds, bound)
        for each in plan.scratch
        if each.holds
    }
    return Contender("vecc", sizes, launches, tables)


@cache
def _checked(workload: Workload, target: Target, gpu: str | None) -> CachedPipeline:
    return CachedPipeline(TextSource(workload.path.name, workload.path.read_text()), Options(target, gpu=gpu))
