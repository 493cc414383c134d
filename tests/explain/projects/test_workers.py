import os
import signal
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import pytest

from vecc.cli import as_error
from vecc.explain.projects.workers import run_apart


def test_results_keep_their_order_whatever_happens_to_the_others():
    def last_to_finish():
        while not Path("done").exists():
            time.sleep(0.01)
        return "x" * 1_000_000

    def die(number):
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    faults = [partial(die, signal.SIGKILL), partial(die, signal.SIGUSR1), partial(os._exit, 0), lambda: 1 / 0]
    running = []
    first, *errors, last = run_apart(
        [last_to_finish, *faults, Path("done").touch], 2, as_error, lambda _, numbers: running.append(len(numbers))
    )
    assert (len(first), last, max(running)) == (1_000_000, None, 2)
    for error, words in zip(errors, ("killed", "crashed", "crashed", "ZeroDivisionError"), strict=True):
        assert words in error.message


@pytest.mark.parametrize(("number", "leaving"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_leaves_no_process_or_file(number, leaving, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    reader, writer = os.pipe()

    def task():
        tempfile.mkdtemp()
        subprocess.run(["sh", "-c", "touch $TMPDIR/started; sleep 600; true"], pass_fds=[writer])

    def interrupt(*_):
        if any(tmp_path.glob("*/started")):
            signal.raise_signal(number)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    try:
        with pytest.raises(leaving):
            run_apart([task] * 3, 2, as_error, interrupt)
    finally:
        signal.signal(signal.SIGINT, before)
    os.close(writer)
    assert os.read(reader, 1) == b""  # It would wait for any process that still lives.
    os.close(reader)
    assert not list(tmp_path.iterdir())
