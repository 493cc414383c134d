"""A repeated call leaves the launcher out, and no argument that the launcher would treat otherwise gets past."""

import gc
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import vecc
from vecc.runtime import shortcuts
from vecc.runtime.arguments.layout import aligned_copy
from vecc.runtime.call import Launcher
from vecc.runtime.cpu import kernels

SCALED = "a: In[f32, H, W]\ns: f32 = 2\nout: Out[f32, H, W]\nout[y, x] = a[y, x] * s\n"


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """The calls that reach the launcher. Every kernel counts as short, however busy the machine is."""
    made, launch = [], Launcher.__call__
    monkeypatch.setattr(Launcher, "__call__", lambda *given: made.append(1) or launch(*given))
    monkeypatch.setattr(kernels, "SHORT_SECONDS", 100.0)
    monkeypatch.setattr(shortcuts, "CALLS_BEFORE_REPLAY", 1)
    return made


def warm(text, launches, **arguments):
    pipeline = vecc.loads(text)
    for _ in range(4):
        pipeline(**arguments)
    launches.clear()
    pipeline(**arguments)
    assert not launches
    return pipeline


def floats(*shape):
    return aligned_copy(np.random.default_rng().random(shape, np.float32))


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, 1::2], np.s_[:0]])
def test_other_arrays_of_the_same_layout_take_the_shortcut(launches, view):
    pipeline = warm(SCALED, launches, out=floats(5, 37)[view], s=3.0, a=floats(5, 37)[view])
    a, out = floats(5, 37)[view], floats(5, 37)[view]
    assert pipeline(out=out, s=3.0, a=a) is out
    assert not launches
    assert np.array_equal(out, a * 3)


def test_each_call_gets_new_outputs_and_scratch_of_its_own(launches):
    text = """a: In[f32, N]
n: i32
less: Out[f32, N]
same: InOut[f32, N]
top = max(a[k] for k in range(N))
less[x] = a[x] - top + n
same[x] += 0
"""
    pipeline = warm(text, launches, a=floats(3001), n=-2, same=floats(3001), less=None)
    arrays, same = [floats(3001) for _ in range(200)], floats(3001)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda a: pipeline(a=a, n=-2, same=same, less=None), arrays))
    assert not launches
    for a, (less, given) in zip(arrays, results, strict=True):
        assert given is same
        assert np.array_equal(less, a - a.max() + np.float32(-2))


def test_a_call_that_differs_in_anything_is_looked_at_again(launches):
    a, out = floats(8, 8), floats(8, 8)
    pipeline = warm(SCALED, launches, a=a, s=0.0, out=out)
    assert np.signbit(pipeline(a=a, s=-0.0, out=out)).all()
    assert np.array_equal(pipeline(a=a, s=True, out=out), a)
    assert np.array_equal(pipeline(a=a, s=2**70, out=out), a * 2.0**70)
    pipeline = warm(SCALED, launches, a=a, out=out)
    assert np.array_equal(pipeline(a=a.T, out=out), a.T * 2)
    assert np.array_equal(pipeline(out=a, a=out), out * 2)
    assert np.array_equal(pipeline(a=(shifted := floats(65)[1:].reshape(8, 8)), out=out), shifted * 2)
    assert len(launches) == 3
    pipeline(a=a, out=out, device="reference")
    assert len(launches) == 4
    locked = floats(8, 8)
    locked.flags.writeable = False
    for wrong in ({"a": a.view(np.int32)}, {"a": a[:7]}, {"out": locked}, {"a": np.ma.masked_less(a, 9)}, {"b": 1}):
        with pytest.raises(vecc.Error):
            pipeline(**{"a": a, "out": out} | wrong)
    a.shape = (4, 16)
    with pytest.raises(vecc.Error):
        pipeline(a=a, out=out)


@pytest.mark.parametrize("name", ["N", "s"])
def test_a_size_or_a_scalar_in_an_array_is_read_in_each_call(name):
    pipeline, held = vecc.loads("out: Out[i32, N]\ns: i32\nout[x] = i32(x) * s\n"), np.array(0)
    for value in [3] * 6 + [5]:
        held[...] = value
        given = {"N": 4, "s": 2, name: held}
        assert np.array_equal(pipeline(**given), np.arange(given["N"]) * given["s"])


@pytest.mark.parametrize("rows", [-3, 0, 3])
def test_arrays_that_overlap_are_refused(launches, rows):
    block = floats(16, 64)
    pipeline = warm(SCALED, launches, a=block[4:8], out=block[8:12])
    with pytest.raises(vecc.Error, match="may overlap"):
        pipeline(a=block[4:8], out=block[4 + rows : 8 + rows])


def test_a_fact_about_a_whole_address_is_checked_in_each_call():
    pipeline, block = vecc.loads(SCALED + "assume(aligned(a, 512))\n"), floats(3, 64)
    good, bad = (block[:1], block[1:2])[:: -1 if block.ctypes.data % 512 else 1]
    for _ in range(5):
        pipeline(a=good)
    with pytest.raises(vecc.Error):
        pipeline(a=bad)


def test_new_scalars_are_launched_by_native_code(monkeypatch):
    text = """a: In[i32, N]
n: i32
s: f32
out: Out[f32, N]
top = max(a[k] for k in range(N))
out[x] = f32(a[x] - top + n * n) * (s + 1) + n
"""
    pipeline, a = vecc.loads(text), np.arange(3001, dtype=np.int32)
    for n in range(-20, 20):
        assert np.array_equal(pipeline(a=a, n=n, s=n / 2), (a - 3000 + n * n) * (n / 2 + 1) + n)
        if n == 0:
            monkeypatch.delattr(kernels.CpuKernel, "__call__")


LOOP = "n: In[i32, 1]\nout: Out[f32, 1]\nout[x] = sum(sin(f32(j ^ k)) for j in range(n[0]) for k in range(n[0]))\n"


def test_a_call_that_has_become_long_goes_back_to_the_launcher(launches, monkeypatch):
    monkeypatch.setattr(kernels, "SHORT_SECONDS", 1e-12)
    monkeypatch.setattr(kernels.CpuKernel, "was_short", lambda *_: True)
    pipeline = warm(LOOP, launches, n=(n := np.ones(1, np.int32)))
    pipeline(n=n)
    assert launches


def test_a_signal_stops_a_shortcut(launches):
    pipeline = warm(LOOP, launches, n=(n := np.ones(1, np.int32)))
    n[0], before = 1 << 30, signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            pipeline(n=n)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert not launches


def test_names_and_dtypes_that_are_new_in_each_call_make_no_shortcuts():
    pipeline, a = vecc.loads(SCALED), floats(2, 2)
    for _ in range(30):
        pipeline(a=a.view(np.dtype("f4", copy=True)))
    for _ in range(30):
        pipeline(a=a, **{"OUT".lower(): None})
    assert not pipeline._launch.shortcuts.by_key


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_linked", [False, True])
def test_warm_calls_go_on_in_a_child_that_was_forked_while_another_thread_linked(monkeypatch, is_linked):
    pipeline, a = vecc.loads(SCALED), floats(2, 2)
    pipeline(a=a)
    if not is_linked:
        monkeypatch.setattr(kernels, "_native", cache(kernels._native.__wrapped__))
    meeting = threading.Barrier(2)

    def link():
        with kernels._linking:
            meeting.wait()
            meeting.wait()

    (thread := threading.Thread(target=link)).start()
    meeting.wait()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            os._exit(any((pipeline(a=a) != a * 2).any() for _ in range(40)))
        finally:
            os._exit(2)
    meeting.wait()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_shortcut_keeps_no_array_alive(launches):
    pipeline = warm(SCALED, launches, a=(a := floats(2, 2)))
    alive = [weakref.ref(a), weakref.ref(pipeline(a=a))]
    del a
    gc.collect(0)
    assert not any(each() is not None for each in alive)
