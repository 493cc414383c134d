"""What the `cuda` device asks of the driver. `test_mock_driver.py` runs this in a process whose driver is the mock."""

import gc
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import vecc
from tests.cli.commands import vecc as command
from tests.runtime.cuda.mock_driver import MockDriver
from tests.runtime.cuda.mock_jax import MockJax
from tests.runtime.cuda.test_device import (  # noqa: F401
    IMAGE,
    TWO_STAGES,
    expected,
    fetch,
    pipeline,
    test_bench_captures_the_call_in_a_graph,
    test_device_arrays_give_device_arrays,
    test_host_arrays_keep_their_layout_and_their_gaps,
    test_threads,
    test_trace,
)
from vecc.nvidia.driver import LEGACY_STREAM, OnGpu, api, call, load_kernel
from vecc.runtime.arguments.kind import Kind
from vecc.runtime.cuda import memory
from vecc.runtime.libraries.lookup import KINDS
from vecc.runtime.timing import GpuTimer
from vecc.targets import find_target

DRIVER = MockDriver("libcuda.so.1")
DRIVER.emulate_launches()
ONE_STAGE = "src: In[f32, H, W]\ngain: f32 = 2.0\nout: Out[f32, H, W]\nout[y, x] = src[y, x] * gain"

needs_pools = pytest.mark.skipif(not DRIVER.get("has_pools"), reason="the GPU has no memory pools")


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


class WithStream(Kind):
    """As PyTorch's and CuPy's arrays are found: with a stream, and with no need to be held."""

    class Array(OnlyInterface):
        pass

    def find(self, array, stream):
        facts = array.__cuda_array_interface__
        return facts["data"][0], (np.dtype("f4"), facts["shape"], facts["strides"], True, 0), facts["stream"], None


KINDS[WithStream.Array] = WithStream()


@pytest.fixture(scope="module")
def scale():
    return vecc.loads(ONE_STAGE)


@pytest.fixture(autouse=True)
def nothing_faults():
    yield
    assert not int(call("cuCtxGetCurrent")), "a context was left current"
    try:
        settle()
    finally:
        DRIVER.set("fault", 0)


@pytest.fixture
def context():
    with OnGpu(0):
        yield


@pytest.fixture
def machine():
    before = {}

    def change(**settings):
        for name, value in settings.items():
            before.setdefault(name, DRIVER.get(name))
            DRIVER.set(name, value)

    yield change
    change(**before)


def settle():
    for gpu in (0, 1):
        with OnGpu(gpu):
            call("cuCtxSynchronize")


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


def on_gpu(gpu):
    with OnGpu(gpu):
        timer = GpuTimer()
    return timer.place(IMAGE, False), timer.place(IMAGE, False), timer.stream


def new_stream(is_blocking=False):
    return int(call("cuStreamCreate", int(not is_blocking)))


def upload(array, values, stream):
    call("cuMemcpyHtoDAsync", array.address, values.ctypes.data, values.nbytes, stream)


@contextmanager
def captured(stream):
    """Gives a function that replays the graph, once the block has ended."""
    call("cuStreamBeginCapture", stream, api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield lambda: call("cuGraphLaunch", call("cuGraphInstantiate", graph, 0), stream)
    finally:
        graph = call("cuStreamEndCapture", stream)


def test_the_mock_runs_only_what_a_wait_depends_on(context):
    src, _, stream = on_gpu(0)
    upload(src, IMAGE + 1, stream)
    np.testing.assert_array_equal(fetch(src, new_stream()), IMAGE)
    np.testing.assert_array_equal(fetch(src, stream), IMAGE + 1)


def test_the_mock_spoils_a_capture_for_an_unsafe_call_on_another_thread(context):
    def allocate():
        with OnGpu(0):
            return api().cuMemAlloc(1)[0].name

    with pytest.raises(vecc.Error, match="CAPTURE_INVALIDATED"), captured(new_stream()), ThreadPoolExecutor(1) as pool:
        assert pool.submit(allocate).result() == "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"


def test_the_mock_gives_a_kernel_the_dynamic_shared_memory_that_its_launch_asks_for(context):
    ptx = """.version 7.0\n.target sm_80\n.address_size 64\n.extern .shared .align 4 .b8 tile[];
    .visible .entry fill() { st.shared.u32 [tile+60], 1; ret; }"""

    def launch(shared_bytes):
        call("cuLaunchKernel", load_kernel(ptx, "fill"), 1, 1, 1, 1, 1, 1, shared_bytes, 0, 0, 0)
        call("cuCtxSynchronize")

    launch(64)
    for shared_bytes, status in ((49 << 10, "INVALID_VALUE"), (60, "ILLEGAL_ADDRESS")):
        with pytest.raises(vecc.Error, match=status):
            launch(shared_bytes)
    DRIVER.set("fault", 0)


@needs_pools
def test_a_call_on_device_arrays_neither_copies_nor_waits():
    src, out, stream = on_gpu(1)
    DRIVER.log()
    vecc.loads(TWO_STAGES, assume="W > 1")(src=OnlyInterface(src), out=OnlyInterface(out))
    log = DRIVER.log()
    assert [line[:2] for line in log if line[0] == "load"] == [["load", "sm_90"]] * 2
    assert [line[0] for line in log if str(stream) in line[1:4]] == ["allocate", "launch", "launch", "free"]
    assert not {"upload", "download", "synchronize"} & {line[0] for line in log}
    assert [line[2:4] for line in log if line[0] == "launch"] == [["1", str(stream)]] * 2
    np.testing.assert_array_equal(fetch(out, stream), expected(IMAGE))


@needs_pools
def test_the_driver_calls_of_a_warm_call(scale, pipeline, context):
    def calls_of(function, **arguments):
        for _ in range(3):
            DRIVER.calls()
            function(**arguments)
        return DRIVER.calls()

    src, out, _ = on_gpu(0)
    ours = {"src": WithStream.Array(src), "out": WithStream.Array(out)}
    assert calls_of(scale, **ours) == ["cuCtxGetCurrent", "cuLaunchKernel"]
    assert len(calls_of(pipeline, **ours)) == 7
    assert len(calls_of(scale, **ours, stream=new_stream())) == 10
    assert len(calls_of(scale, src=src, out=out)) == 5


@pytest.mark.parametrize("wrap", [OnlyInterface, WithStream.Array, lambda array: array])
def test_another_stream_is_ordered_before_and_after(scale, context, wrap):
    src, out, stream = on_gpu(0)
    upload(src, IMAGE + 1, stream)
    scale(src=wrap(src), out=wrap(out), stream=new_stream())
    upload(src, IMAGE + 2, stream)
    np.testing.assert_array_equal(fetch(out, stream), 2 * (IMAGE + 1))


def test_a_thread_without_a_context_makes_no_call_that_fails(pipeline):
    before = DRIVER.get("refusals")
    pipeline(src=IMAGE, device="cuda")
    pipeline(src=on_gpu(1)[0])
    assert DRIVER.get("refusals") == before


def test_a_warm_call_runs_on_its_arrays_gpu_whichever_is_current(scale):
    src, out, stream = on_gpu(1)
    fetch(out, stream)
    for current in (1, 0):
        with OnGpu(current):
            scale(src=OnlyInterface(src, stream=None), out=OnlyInterface(out, stream=None), gain=current + 3)
        settle()
        np.testing.assert_array_equal(fetch(out, stream), (current + 3) * IMAGE)


def test_host_arrays_go_to_the_gpu_that_is_current_at_each_call(scale):
    DRIVER.log()
    for current in (0, 1, 0, 1):
        with OnGpu(current):
            np.testing.assert_array_equal(scale(src=IMAGE, device="cuda"), 2 * IMAGE)
    assert [line[2] for line in DRIVER.log() if line[0] == "launch"] == ["0", "1", "0", "1"]


def test_a_stream_of_another_gpu_is_refused(scale):
    (src, out, _), (_, _, elsewhere) = on_gpu(0), on_gpu(1)
    with pytest.raises(vecc.Error, match="stream belongs to GPU 1, but the call runs on GPU 0"):
        scale(src=src, out=out, stream=elsewhere)


def test_a_borrowed_array_lives_until_its_kernel_is_done_and_needs_no_later_call(scale):
    src, out, stream = on_gpu(0)
    borrowed = OnlyInterface(src)
    watch = weakref.ref(borrowed)
    scale(src=borrowed, out=out)
    del borrowed
    time.sleep(0.02)
    assert watch() is not None
    fetch(out, stream)
    assert soon(lambda: watch() is None and DRIVER.get("events") == 0)


@pytest.fixture
def jax(monkeypatch, context):
    monkeypatch.setitem(sys.modules, "jax", mock := MockJax())
    return mock


def test_an_output_is_not_reused_while_jax_reads_it(scale, jax, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_DROPPED_BLOCKS", 1)
    src = jax.array(IMAGE)
    copies = [jax.copy(scale(src=src, gain=gain)) for gain in range(5)]
    call("cuStreamSynchronize", LEGACY_STREAM)
    for gain, copy in enumerate(copies):
        np.testing.assert_array_equal(jax.fetch(copy), gain * IMAGE)


def test_jax_can_donate_an_input_at_once(scale, jax):
    src = jax.array(IMAGE)
    out = scale(src=src)
    jax.fetch(jax.donate(src))
    np.testing.assert_array_equal(jax.fetch(out), 2 * IMAGE)


def test_dropped_outputs_are_freed_in_batches_or_when_memory_runs_out(scale, machine, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_DROPPED_BLOCKS", 4)
    src, _, stream = on_gpu(0)
    for _ in range(9):
        scale(src=src)
        assert len(memory.memory_of(0).dropped) <= 4
    machine(memory_mib=8)
    for _ in range(3):
        memory.DeviceBlock(5 << 20, 0, stream)
    with pytest.raises(vecc.Error, match="not enough memory on the GPU"):
        memory.DeviceBlock(9 << 20, 0, stream)


@needs_pools
def test_scratch_stays_in_the_pool_across_waits(pipeline):
    src, out, stream = on_gpu(0)
    counts = set()
    for _ in range(3):
        pipeline(src=src, out=out)
        fetch(out, stream)
        counts.add(DRIVER.get("blocks_from_the_system"))
    assert len(counts) == 1


@needs_pools
@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("asked_for", ["nothing", "a side stream", "the default stream"])
def test_a_replay_runs_the_call_whichever_stream_it_names(pipeline, context, is_blocking, asked_for):
    (src, out, _), stream = on_gpu(0), new_stream(is_blocking)
    option = {"nothing": None, "a side stream": new_stream(), "the default stream": 0}[asked_for]
    with captured(stream) as replay:
        pipeline(src=OnlyInterface(src, stream=stream), out=OnlyInterface(out, stream=stream), stream=option)
    for step in (1, 2):
        upload(src, IMAGE + step, stream)
        replay()
        np.testing.assert_array_equal(fetch(out, stream), expected(IMAGE + step))


@needs_pools
def test_a_capture_touches_nothing_that_is_not_its_own(pipeline, context, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_DROPPED_BLOCKS", 1)
    src, out, stream = on_gpu(0)
    warm_up = [pipeline(src=src)]
    with captured(stream):
        DRIVER.log()
        warm_up.clear()
        pipeline(src=OnlyInterface(src, stream=1), out=out, stream=stream)
        time.sleep(0.02)  # The arrays of the first call are being watched.
        assert [line[0] for line in DRIVER.log()] == ["allocate", "launch", "launch", "free"]
        for option in (stream, new_stream()):
            with pytest.raises(vecc.Error, match="cannot be allocated in a CUDA graph"):
                pipeline(src=src, stream=option)
        with pytest.raises(vecc.Error, match="cannot capture a call that has host arrays"):
            pipeline(src=IMAGE, out=out, stream=new_stream())


def test_calls_on_another_thread_leave_a_capture_whole(context):
    src, out, stream = on_gpu(0)
    fresh = vecc.loads(TWO_STAGES.replace("2.0", "3.0"), "fresh.vp")
    with captured(new_stream()), ThreadPoolExecutor(1) as pool:
        on_host = pool.submit(fresh, src=IMAGE, device="cuda").result()
        pool.submit(fresh, src=src, out=out).result()
    np.testing.assert_array_equal(on_host, expected(IMAGE, 3))
    np.testing.assert_array_equal(fetch(out, stream), on_host)


def test_dropped_outputs_are_not_lost_when_waiting_for_all_streams_fails(scale, context, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_DROPPED_BLOCKS", 1)
    src, _, stream = on_gpu(0)
    block = memory.DeviceBlock(8, 0, stream)
    address = block.address
    with pytest.raises(vecc.Error, match="CAPTURE_INVALIDATED"), captured(new_stream()):
        del block
        with pytest.raises(vecc.Error, match="CAPTURE_UNSUPPORTED"):
            scale(src=src)
    assert (address, 8) in memory.memory_of(0).dropped


def test_arrays_are_let_go_after_a_thread_could_not_be_started(scale, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    src, out, stream = on_gpu(0)
    assert soon(lambda: all(thread.name != "vecc-cuda-holder" for thread in threading.enumerate()))
    watch = weakref.ref(borrowed := OnlyInterface(src))
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        scale(src=borrowed, out=out)
    del borrowed
    scale(src=src, out=out)
    fetch(out, stream)
    assert soon(lambda: watch() is None)


def test_the_default_stream_is_not_silently_skipped_during_a_blocking_capture(scale, context):
    src, out, stream = on_gpu(0)
    with captured(new_stream(is_blocking=True)), pytest.raises(vecc.Error, match="the default stream cannot be used"):
        scale(src=OnlyInterface(src, stream=1), out=out, stream=stream)


@pytest.mark.skipif(DRIVER.get("has_pools"), reason="the GPU has memory pools")
def test_without_pools_a_graph_takes_only_calls_that_need_no_memory(scale, pipeline, context):
    src, out, stream = on_gpu(0)
    with captured(stream) as replay:
        scale(src=src, out=out)
        with pytest.raises(vecc.Error, match="no memory pools"):
            pipeline(src=src, out=out)
    replay()
    np.testing.assert_array_equal(fetch(out, stream), 2 * IMAGE)


def test_a_pinned_input_has_been_read_when_the_call_returns(scale, machine):
    machine(host_is_pinned=1)
    (_, out, stream), src = on_gpu(0), IMAGE.copy()
    scale(src=src, out=out)
    src[:] = 0
    np.testing.assert_array_equal(fetch(out, stream), 2 * IMAGE)


@pytest.mark.parametrize(
    ("sm", "version", "arch", "loaded"),
    [
        (100, 12090, None, "sm_100 8.8"),
        (100, 12080, None, "sm_100 8.6"),
        (120, 12080, "sm_120", "sm_120 8.7"),
        (150, 12040, None, "sm_90 7.8"),
    ],
)
def test_the_ptx_is_what_the_driver_accepts(machine, sm, version, arch, loaded):
    machine(sm=sm, version=version)
    DRIVER.log()
    src = np.ones((2, 64), np.float32)
    fitted = vecc.loads(ONE_STAGE, arch=arch, device="cuda", assume=["aligned(src, 32)", "aligned(out, 32)"])
    aligned = vecc.loads("out: Out[f32, 2, 64]\nout[y, x] = 1", device="reference")()
    np.testing.assert_array_equal(fitted(src=aligned), 2 * src)
    assert [" ".join(line[1:]) for line in DRIVER.log() if line[0] == "load"] == [loaded]


def test_the_native_arch_is_that_of_the_current_gpu():
    with OnGpu(1):
        assert find_target("cuda", "native").arch == "sm_90"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_cuda_started_is_told_so(scale):
    src, out, _ = on_gpu(0)
    if not (child := os.fork()):
        status = 1
        try:
            for arguments in ({"src": IMAGE, "device": "cuda"}, {"src": OnlyInterface(src), "out": out}):
                with pytest.raises(vecc.Error) as caught:
                    scale(**arguments)
                assert "forked" in caught.value.help
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_arrays_that_cannot_be_used(pipeline):
    (first, out, _), (second, _, _) = on_gpu(0), on_gpu(1)
    with pytest.raises(vecc.Error, match="out is on GPU 0, but src is on GPU 1"):
        pipeline(src=second, out=out)
    with pytest.raises(vecc.Error, match="read-only"):
        pipeline(src=first, out=OnlyInterface(out, data=(out.address, True)))
    with pytest.raises(vecc.Error, match="has a mask"):
        pipeline(src=OnlyInterface(first, mask=first))


def test_a_failed_launch_is_an_error_and_leaks_nothing(pipeline, machine):
    gc.collect()
    before, out = DRIVER.blocks(), np.zeros_like(IMAGE)
    machine(launch_status=701)
    with pytest.raises(vecc.Error, match="CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
        pipeline(src=IMAGE, out=out, device="cuda")
    settle()
    assert DRIVER.blocks() == before and not out.any()


@needs_pools
def test_the_timer_gives_the_error_of_the_work_that_spoilt_its_capture():
    timer = GpuTimer()
    with pytest.raises(vecc.Error, match="cuStreamSynchronize failed"):
        timer.seconds(lambda: call("cuStreamSynchronize", timer.stream))
    assert timer.copy_seconds(64) == 0.25


@pytest.mark.parametrize(
    ("name", "said"), [("NVIDIA H100 80GB HBM3", "the estimate is for the H100"), ("NVIDIA H100 NVL", "no figures")]
)
def test_bench_estimates_only_for_a_gpu_that_the_model_knows(name, said, tmp_path, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_NAME", name)
    (tmp_path / "two.vp").write_text(TWO_STAGES)
    output = command("bench", tmp_path / "two.vp", "H=4", "W=64", "--device", "cuda").stdout
    assert said in output and ("GB/s    estimated" in output) == ("H100" in said)


def test_tune_times_on_the_gpu_that_is_there(tmp_path):
    (tmp_path / "two.vp").write_text(TWO_STAGES)
    output = command("tune", tmp_path / "two.vp", "H=4", "W=64", "--device=cuda", "--seconds=0").stdout
    assert "timed on cuda" in output and 'with target("cuda"):' in output and "estimate" not in output
