"""The `cpu` oracle: a program is compiled here for each arch, and runs between fences in a child process."""

import signal
from functools import cache, partial
from itertools import product
from unittest import mock

import numpy as np
from msgspec.structs import replace

import vecc
from tests.fuzz.child import Died, in_child
from tests.fuzz.fences import FencedArray, FencedBytes, on_new_stack, span_of, stack_shifter
from tests.fuzz.outcomes import Failure, failure_of
from vecc.api.compiled import _Entries
from vecc.ir.expr import variables
from vecc.ir.stmt import SCRATCH_ALIGN_BYTES
from vecc.runtime.cpu.device import CpuDevice

MOST_CPU_SECONDS = 20
"""For one call. Its wall time may be 20 times this, which catches a deadlock."""


@cache
def host_archs():
    def can_run(arch):
        try:
            vecc.loads("out: Out[i32, 0]\nout[x] = 0", target="cpu", arch=arch)(device="cpu")
        except vecc.Error:
            return False
        return True

    return [*filter(can_run, ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")), "native"]


def shared_lowering():
    """CPU targets that differ only in name have the same kernels. LLVM still compiles those for each arch."""
    make, programs = _Entries.program, {}

    def program(entries, options):
        target = options.target
        key = entries.source, replace(options, target=replace(target, arch="") if target.name == "cpu" else target)
        if key not in programs:
            programs[key] = make(entries, options)
        return programs[key]

    return mock.patch.object(_Entries, "program", program)


class _Harness:
    """Stands between the `cpu` device and its kernels. Until it has a placement, a call only compiles."""

    def __init__(self):
        self.placement = None
        self._prepare = CpuDevice.prepare

    def installed(self):
        return mock.patch.multiple(
            CpuDevice, prepare=lambda device, job: self._runner(device, job), replayer=lambda *_: None
        )

    def _runner(self, device, job):
        # The device would put all scratch in one block, where a stray access lands in a neighbour.
        run = self._prepare(device, replace(job, launches=replace(job.launches, scratch_bytes=())))

        def run_fenced(words, *rest):
            if self.placement:
                side, stack_kib, shift_bytes = self.placement
                scratch = [FencedBytes(size, side, SCRATCH_ALIGN_BYTES) for size in job.launches.scratch_bytes]
                words = words + [each.address for each in scratch]
                on_new_stack(partial(run, words, *rest), stack_kib << 10, shift_bytes)
                assert all(each.is_clean_around() for each in scratch), "bytes around the scratch have changed"

        return run_fenced


class _FencedRun:
    """A run's arguments, with each array against an unmapped page."""

    def __init__(self, run, plan, side):
        self._run, (arguments, memory) = run, run.before
        constrained = variables(*(check.condition for check in plan.checks))
        self._fenced = {}
        for buffer in plan.buffers:
            align_bytes = 64 if buffer.address in constrained else buffer.type.bytes
            array, is_output = arguments[buffer.name], buffer.direction != "In"
            self._fenced[buffer.name] = FencedArray(array, memory[buffer.name], side, align_bytes, is_output)
        self._outputs = {each.name: self._fenced[each.name] for each in plan.buffers if each.direction != "In"}
        self.arguments = arguments | {name: each.array for name, each in self._fenced.items()}

    def check(self, pipeline):
        for output in self._outputs.values():
            output.reset()
        pipeline(**self.arguments)
        for name, output in self._outputs.items():
            assert output.is_clean_around(), f"bytes around {name} have changed"
        wanted, memory = self._run.wanted
        if not all(
            np.array_equal(own.span, span_of(wanted[name], memory[name])) for name, own in self._outputs.items()
        ):
            actual, memory = self._run.fresh()
            for name, output in self._outputs.items():
                span_of(actual[name], memory[name])[:] = output.span
            self._run.assert_right((actual, memory))


def check_on_cpu(case, runs, load):
    """`load(arch)` gives the pipeline. Gives the archs that it ran on."""
    archs = [arch for arch in host_archs() if arch in (case.cpu_archs or [arch])] or ["native"]
    harness, pipelines, calls = _Harness(), {arch: load(arch).on("cpu") for arch in archs}, []
    stack_shifter()
    with harness.installed():
        for run, placement in product(runs, case.placements):
            fenced = _FencedRun(run, pipelines[archs[0]].plan, placement[0])
            for arch, pipeline in pipelines.items():
                pipeline(**fenced.arguments)
                calls.append((f"{arch}, {run.scalars}, {placement}", placement, partial(fenced.check, pipeline)))
        try:
            failure = in_child(partial(_make_calls, harness, calls))
        except Died as death:
            how, occasion = death.args
            raise Failure("hang" if how in ("SIGPROF", "SIGALRM") else "crash", f"{how} on {occasion}") from None
    if failure:
        raise failure
    return archs


def _make_calls(harness, calls, note):
    for timeout in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(timeout, signal.SIG_DFL)  # A handler in Python would wait for the kernel.
    for occasion, harness.placement, check in calls:
        note(occasion)
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        signal.setitimer(signal.ITIMER_REAL, 20 * MOST_CPU_SECONDS)
        try:
            check()
        except Exception as fault:
            cause, detail = failure_of(fault).args
            return Failure(cause, f"{detail}on {occasion}")
    return None
