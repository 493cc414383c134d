"""Each row's estimates, made in a process of its own so that one which never finishes compiling can be ended."""

from __future__ import annotations

import multiprocessing
import os
import resource
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import click
from msgspec import Struct
from msgspec.structs import replace

from benchmarks import recipes
from benchmarks.estimates.model import MACHINE, Estimated, estimate
from benchmarks.gpu.rows import Row
from benchmarks.launches import vecc_contender
from vecc import Error
from vecc.cost.time import copy_seconds

MOST_SECONDS = 30
"""To compile and estimate vecc's code for a row. It is CPU time, so that a busy machine gives the same tables."""


class Result(Struct, frozen=True):
    row: Row
    vecc: Estimated | None = None
    failure: str = ""
    """Why vecc has no estimate."""
    copy_seconds: float = 0
    peers: Sequence[Estimated] = ()
    """Every variant of every peer."""

    @property
    def share_of_a_copy(self) -> float:
        return self.copy_seconds / self.vecc.seconds

    @property
    def speedup(self) -> float:
        return self.best_peer().seconds / self.vecc.seconds

    def best_peer(self, compiler: str | None = None) -> Estimated | None:
        variants = (each for each in self.peers if compiler in (None, recipes.compiler_of(each.name)))
        return min(variants, key=lambda each: each.seconds, default=None)


def results(rows: Sequence[Row], peer_folder: Path, most_seconds: int = MOST_SECONDS) -> Iterator[Result]:
    """In the rows' order."""
    multiprocessing.set_forkserver_preload([__name__, "vecc.driver", "vecc.cost.measure.call"])
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        yield from pool.map(partial(_in_a_process, peer_folder=peer_folder, most_seconds=most_seconds), rows)
    finally:
        pool.shutdown(cancel_futures=True)


def _in_a_process(row: Row, peer_folder: Path, most_seconds: int) -> Result:
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(sender, row, peer_folder, most_seconds))
    process.start()
    sender.close()
    try:
        with receiver, suppress(EOFError):
            return receiver.recv()
    finally:
        process.join()
    if process.exitcode != -signal.SIGXCPU:
        raise click.ClickException(f"the estimate of {row.label} ended with status {process.exitcode}")
    return Result(row, failure=f"did not finish in {most_seconds} s")


def _send_result(sender: Connection, row: Row, peer_folder: Path, most_seconds: int) -> None:
    case = row.case(is_trial=False)
    try:
        with _cpu_limit(most_seconds):
            result = Result(row, estimate(vecc_contender(case), case))
    except Error as error:
        sender.send(Result(row, failure=error.message))
        return
    # A peer that the model cannot follow is not caught: without it, vecc could seem better than it is.
    has_peers = not row.is_listed and recipes.compilers(row.workload, peer_folder)
    peers = [estimate(peer, case) for peer in recipes.load(case, peer_folder)] if has_peers else []
    sender.send(replace(result, copy_seconds=copy_seconds(row.moved_bytes or case.moved_bytes, MACHINE), peers=peers))


@contextmanager
def _cpu_limit(seconds: int) -> Iterator[None]:
    """SIGXCPU has no handler, so it ends the process even inside LLVM. ptxas inherits the limit."""
    before = resource.getrlimit(resource.RLIMIT_CPU)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_CPU, before)
