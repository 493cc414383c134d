"""Runs each task in a process of its own, so that no crash or fault in one touches the others."""

from __future__ import annotations

import os
import pickle
import selectors
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NamedTuple, NoReturn, TypeVar

from vecc.ir.errors import Error

_Result = TypeVar("_Result")
Progress = Callable[[int, list[int]], None]
"""Is told, several times a second, how many tasks are done and the numbers of those that run."""

_TICK_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Worker(NamedTuple):
    number: int
    process: int
    """Also the id of its process group, which holds the programs that it starts."""
    chunks: list[bytes]


def run_apart(
    tasks: Sequence[Callable[[], _Result]], jobs: int, as_error: Callable[[Exception], Error], progress: Progress
) -> list[_Result | Error]:
    """The results, in the order of the tasks. They must pickle, but the tasks need not."""
    results: dict[int, _Result | Error] = {}
    with _signals_as_exceptions(), tempfile.TemporaryDirectory(prefix="vecc.", ignore_cleanup_errors=True) as scratch:
        pool = _Pool(scratch, as_error)
        try:
            while len(results) < len(tasks):
                while len(pool.running) < jobs and (number := len(results) + len(pool.running)) < len(tasks):
                    pool.start(number, tasks[number])
                progress(len(results), [worker.number for worker in pool.running.values()])
                results.update(pool.finished())
        finally:
            pool.stop()
    return [results[number] for number in range(len(tasks))]


class _Pool:
    def __init__(self, scratch: str, as_error: Callable[[Exception], Error]) -> None:
        self.scratch, self.as_error = scratch, as_error
        self.running: dict[int, _Worker] = {}
        """By the pipe that each writes its result to."""
        self.selector = selectors.PollSelector()

    def start(self, number: int, task: Callable[[], object]) -> None:
        with _signals_held() as mask:  # So that no worker goes unrecorded.
            reader, writer = os.pipe()
            if not (process := os.fork()):
                self.work(task, reader, writer, mask)
            with suppress(OSError):  # Whichever of the two comes first makes the group.
                os.setpgid(process, process)
            os.close(writer)
            self.running[reader] = _Worker(number, process, [])
            self.selector.register(reader, selectors.EVENT_READ)

    def work(self, task: Callable[[], object], reader: int, writer: int, mask: set[Any]) -> NoReturn:
        try:
            os.setpgid(0, 0)
            for pipe in (reader, *self.running):
                os.close(pipe)
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.environ["TMPDIR"] = tempfile.tempdir = self.scratch
            try:
                answer = pickle.dumps(task())
            except Exception as fault:
                answer = pickle.dumps(self.as_error(fault))
            with open(writer, "wb") as stream:
                pickle.dump((answer, [name for name in sys.modules if name.startswith("vecc.")]), stream)
            os._exit(0)
        finally:
            os._exit(1)

    def finished(self) -> Iterator[tuple[int, Any]]:
        for key, _ in self.selector.select(_TICK_SECONDS):
            worker = self.running[key.fd]
            if chunk := os.read(key.fd, 1 << 20):
                worker.chunks.append(chunk)
            elif (status := self.reap(key.fd)) or not worker.chunks:
                yield worker.number, _crash(status)
            else:
                answer, modules = pickle.loads(b"".join(worker.chunks))
                for name in modules:  # Later workers then start with them.
                    import_module(name)
                yield worker.number, pickle.loads(answer)

    def reap(self, pipe: int) -> int:
        """Ends the worker and all that it started. One that has closed its pipe is let finish, for its status."""
        with _signals_held():
            worker = self.running.pop(pipe)
            self.selector.unregister(pipe)
            os.close(pipe)
            status = os.waitstatus_to_exitcode(os.waitpid(worker.process, 0)[1])
            if status:
                _kill_group(worker.process)
            return status

    def stop(self) -> None:
        with _signals_held():
            for worker in self.running.values():
                _kill_group(worker.process)
            for pipe in list(self.running):
                self.reap(pipe)


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _crash(status: int) -> Error:
    if status == -signal.SIGKILL:
        return Error("its process was killed, perhaps for lack of memory", help="try fewer --jobs")
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    return Error(f"its process crashed ({cause})", help="please report this bug, with the input")


@contextmanager
def _signals_held() -> Iterator[set[Any]]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _signals_as_exceptions() -> Iterator[None]:
    """`kill` and a closed terminal then clean up as Ctrl-C does. No signal reaches the workers' groups by itself."""
    fatal = [number for number in _STOP_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    changed = []
    with suppress(ValueError):  # Only the main thread may.
        changed = [(number, signal.signal(number, lambda number, _: sys.exit(128 + number))) for number in fatal]
    try:
        yield
    finally:
        for number, handler in changed:
            signal.signal(number, handler)
