"""What must be true of every program."""

import re
import signal
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cached_property
from unittest import mock

import numpy as np
from msgspec.structs import replace

import vecc
from tests.fuzz.on_cpu import check_on_cpu, shared_lowering
from tests.fuzz.outcomes import Outcome, failure_of, without_names
from tests.fuzz.runs import Run
from tests.support import DEVICE, runnable_arch
from vecc.api.compiled import _Entries
from vecc.driver import compile_source
from vecc.explain.pipelines.build import build
from vecc.explain.pipelines.fixes import FixFinder
from vecc.explain.pipelines.trials import apply_edit
from vecc.ir.dump import show_block
from vecc.ptx.ptxas import assemble
from vecc.runtime.emulator import device as emulator_device
from vecc.sources import TextSource
from vecc.targets import Options, find_target, gpu_target

_FILE = "fuzz.vp"
_MOST_CPU_SECONDS = 60
_RETRY_SECONDS = 0.05
_MOST_FIXES = 3
_MEMORY_INSTRUCTION = re.compile(r"^\s*(?:@!?%\w+\s+)?((?:ld|ldu|st|atom|red)\.(?!param|const)\S+)", re.MULTILINE)


class _Refusal(Exception):
    pass


class _GaveUp(BaseException):
    pass


def judge(case):
    subject, oracle = _Subject(case), "compile"
    limit = _time_limit(_MOST_CPU_SECONDS, TimeoutError, signal.ITIMER_VIRTUAL, signal.SIGVTALRM)
    try:
        with _without_cache(), shared_lowering(), limit, np.errstate(all="ignore"):
            subject.prepare()
            for oracle in subject.oracles:
                getattr(subject, f"check_{oracle}")()
    except _Refusal as refusal:
        return Outcome("refused", without_names(refusal.args[0].message), str(refusal.args[0]))
    except Exception as fault:
        cause, detail = failure_of(fault).args
        return Outcome("failed", f"{oracle}: {cause}", detail)
    return Outcome("passed", checks=(*subject.oracles, *subject.reached))


def _without_cache():
    """The cache would hide a planted fault, and fill with kernels that never run again."""
    return mock.patch.object(_Entries, "_read_or_make", staticmethod(lambda key, make: make()))


@contextmanager
def _time_limit(cpu_seconds, exception, timer, timeout):
    """Python drops what is raised in a finalizer or a callback of the collector, so the timer repeats."""

    def stop(_, frame):
        # A second exception must not cut short the cleaning up after the first, nor this function's own.
        if not isinstance(sys.exception(), exception) and frame.f_code is not _time_limit.__wrapped__.__code__:
            raise exception

    def report(unraisable):
        if not isinstance(unraisable.exc_value, exception):
            report_before(unraisable)

    before, report_before = signal.signal(timeout, stop), sys.unraisablehook
    sys.unraisablehook = report
    signal.setitimer(timer, cpu_seconds, _RETRY_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)
        signal.signal(timeout, before)
        sys.unraisablehook = report_before


@contextmanager
def _emulating_at_most(cpu_seconds):
    """The emulator's time depends on the schedule too much to foresee. Compiling is never cut short."""
    launch = emulator_device.launch

    def limited(*args, **keywords):
        nonlocal cpu_seconds
        started = time.process_time()
        with _time_limit(max(cpu_seconds, 0.01), _GaveUp, signal.ITIMER_PROF, signal.SIGPROF):
            counts = launch(*args, **keywords)
        cpu_seconds -= time.process_time() - started
        return counts

    with suppress(_GaveUp), mock.patch.object(emulator_device, "launch", limited):
        yield


class _Subject:
    def __init__(self, case):
        self._case, self.oracles, self.reached = case, case.oracles, []
        self._options = Options(
            gpu_target("cuda", case.arch),
            specialize=case.specialize,
            sizes=tuple(case.typical.items()),
            random_picks=case.picks,
        )

    def _load(self, text, assume=()):
        options = replace(self._options, target=gpu_target("cuda", runnable_arch(self._case.arch)), assume=assume)
        return vecc.Pipeline(TextSource(_FILE, text), options, fits_the_gpu=False)

    def _load_for_cpu(self, arch):
        options = replace(self._options, target=find_target("cpu", arch))
        return vecc.Pipeline(TextSource(_FILE, self._case.text), options)

    def _load_for_any_oracle(self):
        """A CPU has room for tiles that a GPU refuses."""
        if self.oracles != ["cpu"]:
            try:
                return self._load(self._case.text)
            except vecc.Error:
                if "cpu" not in self.oracles:
                    raise
                self.oracles = ["cpu"]
        return self._load_for_cpu("native")

    def prepare(self):
        """Compile, and find the right answers. A program is refused if it does not compile or no run is accepted."""
        try:
            self._pipeline = self._load_for_any_oracle()
        except vecc.Error as error:
            raise _Refusal(error) from None
        self._small, self._large, refusals = [], [], []
        has_use_for_large = "cpu" in self.oracles or ("emulator" in self.oracles and self._case.emulator_seconds)
        for runs, choices in (
            (self._small, self._case.scalars),
            (self._large, self._case.large * bool(has_use_for_large)),
        ):
            for scalars in choices:
                try:
                    runs.append(Run(self._case, self._pipeline, scalars, self._case.layouts))
                except vecc.Error as error:
                    refusals.append(error)
        if refusals and not self._small and not self._large:
            raise _Refusal(refusals[0])

    def check_emulator(self):
        for run in self._small:
            run.check(self._pipeline.on(DEVICE))
        for run in self._large if self._case.emulator_seconds else ():
            with _emulating_at_most(self._case.emulator_seconds):
                run.check(self._pipeline.on(DEVICE))
                self._note_size("emulator", run)

    def check_cpu(self):
        archs = check_on_cpu(self._case, [*self._small, *self._large], self._load_for_cpu)
        self.reached += [f"cpu, for {arch}" for arch in archs]
        self.reached += ["cpu, with a sum that rounds"] * bool(self._case.sum_error)
        for run in self._large:
            self._note_size("cpu", run)

    def _note_size(self, oracle, run):
        arrays = [run.before[0][buffer.name] for buffer in self._pipeline.plan.buffers]
        longest, largest = max(max(each.shape, default=1) for each in arrays), max(each.size for each in arrays)
        self.reached += [f"{oracle}, with an axis past 2^{n}" for n in (10, 15, 20) if longest > 1 << n]
        self.reached += [f"{oracle}, with an array past 2^{n}" for n in (15, 20, 24) if largest > 1 << n]

    def _build(self, text, options):
        return build(compile_source(text, _FILE, options))

    @cached_property
    def _built(self):
        return self._build(self._case.text, self._options)

    def check_ptxas(self):
        assemble(self._built.module.assembly)

    def check_amdgcn(self):
        arch = ("gfx90a", "gfx942", "gfx1100")[self._case.seed % 3]
        built = self._build(self._case.text, replace(self._options, target=gpu_target("amdgcn", arch)))
        assert built.module.object_code or not built.kernels

    def check_report(self):
        ptx = self._built.module.assembly
        emitted = [(ptx.count("\n", 0, found.start(1)) + 1, found[1]) for found in _MEMORY_INSTRUCTION.finditer(ptx)]
        accesses = [each for kernel in self._built.report.kernels for each in kernel.accesses]
        listed = [(instruction.line, instruction.name) for each in accesses for instruction in each.instructions]
        assert sorted(listed) == emitted, f"listed or emitted, but not both: {sorted({*listed} ^ {*emitted})}"

    def check_fixes(self):
        report = self._built.report
        narrow = [each for kernel in report.kernels for each in kernel.accesses if each.is_narrow]
        chosen = [narrow[n] for n in np.random.default_rng(self._case.seed).permutation(len(narrow))[:_MOST_FIXES]]
        finder = FixFinder(self._case.text, self._options, report)
        fixed = finder.add_fixes(report, lambda _, access: any(access is each for each in chosen))
        for kernel in fixed.kernels:
            for each in (each for each in kernel.accesses if each.fix):
                text = apply_edit(self._case.text, each.fix.edit)
                self._assert_promise_kept(text, kernel.step, each)
                self._assert_same_values(self._load(text, each.fix.assume))

    def _assert_promise_kept(self, text, step, narrow):
        report = self._build(text, replace(self._options, assume=narrow.fix.assume)).report
        promised = Counter(instruction.width_bytes for instruction in narrow.fix.instructions)
        found = [
            Counter(each.widths)
            for each in next(kernel for kernel in report.kernels if kernel.step == step).accesses
            if (each.access.kind, each.access.buffer) == (narrow.access.kind, narrow.access.buffer)
        ]
        assert promised in found, f"{narrow.fix} for {narrow.access.buffer} gives {found}"

    def _assert_same_values(self, changed):
        """On the first arguments of which the new facts are true, if there are any."""
        given = [*self._case.scalars, *self._case.large][0]
        rounded = given | {name: -(-given[name] // 32) * 32 for name in ("W", "H", "p_i32") if name in given}
        for scalars, layout in ((each, layout) for each in (given, rounded) for layout in ("aligned", "dense")):
            try:
                Run(self._case, changed, scalars, layout)
            except vecc.Error:
                continue
            if not any(fact.owns_padding for fact in changed.facts):
                Run(self._case, self._pipeline, scalars, layout).check(changed.on(DEVICE))
            return

    def check_schedule(self):
        program = compile_source(self._case.text, _FILE, self._options)
        pasted = compile_source(f"{self._case.text}\n{program.schedule_text()}\n", _FILE, self._options)
        ours, theirs = (
            [show_block(each.kernel(step, step.variants[0]).body) for step in each.plan.steps]
            for each in (program, pasted)
        )
        # A kernel that may be merged is not told of bounds on the sizes, and a written schedule stops merges.
        is_comparable = not (program.pipeline.facts and any(step.merges for step in program.plan.steps))
        assert ours == theirs or not is_comparable, f"other kernels come of\n{program.schedule_text()}"
