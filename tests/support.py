"""Run a program on arrays of many layouts, and hold the result against the reference."""

import os
from pathlib import Path

import numpy as np

import vecc
from vecc.driver import compile_source
from vecc.explain.pipelines.build import build
from vecc.ir.arithmetic import evaluate
from vecc.ir.layout import channel_count
from vecc.runtime.arguments.layout import aligned_bytes, as_numbers, numpy_type, truncated_to
from vecc.targets import Options, find_target, gpu_target

PIPELINES = Path(__file__).parents[1] / "testdata" / "pipelines"
DEVICE = os.environ.get("VECC_TEST_DEVICE", "emulator")
"""`make gpu-check` sets this to cuda."""
LAYOUTS = ("dense", "aligned", "offset", "odd", "reversed", "transposed")
GUARD = 0xA5


def runnable_arch(arch):
    """`arch`, or the GPU's own if the tests run on a GPU that is too old to load code for `arch`."""
    if DEVICE != "cuda":
        return arch
    return min(gpu_target("cuda", arch), find_target("cuda", "native"), key=lambda target: target.sm).arch


def laid_out(values, layout, channels=False):
    """A view with these values, and the bytes around and between its elements. `odd+5` starts 5 elements in."""
    shape, size = values.shape, values.itemsize
    layout, _, skipped = layout.partition("+")
    if layout == "transposed":
        view, memory = laid_out(values.T, "dense")
        return view.T, memory
    if layout == "reversed":
        view, memory = laid_out(np.flip(values), "dense")
        return (np.flip(view) if shape else view), memory
    strides, total = [], 2 if layout == "stepped" else 1
    for axis, extent in reversed(list(enumerate(shape))):
        strides.insert(0, total * size)
        total *= max(extent, 1)
        if axis == len(shape) - 1 - channels and layout != "dense":
            total = (total + 1) | 1 if layout == "odd" else total + -total % (256 // size)
    start = 256 + size * int(skipped or 3 * (layout in ("offset", "odd")))
    memory = aligned_bytes(start + total * size + 256)
    memory[:] = GUARD
    view = np.ndarray(shape, values.dtype, memory, start, strides)
    view[...] = values
    return view, memory


def stored_shape(shape, layout):
    """A layout such as `dense*0*2` is broadcast along the axes 0 and 2, and stores one element of each."""
    return tuple(min(extent, 1) if str(axis) in layout.split("*") else extent for axis, extent in enumerate(shape))


def random_values(type, shape, rng):
    if type.is_float:
        return truncated_to(type, np.asarray(rng.uniform(-1, 2, shape)))
    return rng.integers(type.min, type.max, shape, endpoint=True, dtype=numpy_type(type))


def arguments_for(pipeline, scalars, layout="dense", seed=0, given=None, fill=random_values):
    """Gives the arguments, and the memory around each array.

    `scalars` may name more sizes than the pipeline has. `layout` may be a dict, by buffer, with aligned as the default.
    """
    plan, rng = pipeline.plan, np.random.default_rng(seed)
    values = {p.variable: scalars.get(p.name, p.default) for p in plan.parameters}
    arguments = {p.name: scalars[p.name] for p in plan.parameters if p.name in scalars}
    memory = {}
    for buffer in plan.buffers:
        shape = tuple(max(extent, 0) for extent in evaluate(buffer.shape, values))
        own = layout if isinstance(layout, str) else layout.get(buffer.name, "aligned")
        stored = stored_shape(shape, own)
        contents = np.asarray(given[buffer.name] if buffer.name in (given or {}) else fill(buffer.type, stored, rng))
        view, memory[buffer.name] = laid_out(contents, own.partition("*")[0], bool(channel_count(buffer.shape)))
        arguments[buffer.name] = view if stored == shape else np.broadcast_to(view, shape)
    return arguments, memory


def assert_agrees(pipeline, scalars, layout="dense", tolerance=0, device=DEVICE, given=None):
    """Every output equals the reference's, bit for bit unless there is a tolerance, and no other byte changes."""
    actual, wanted = (arguments_for(pipeline, scalars, layout, given=given) for _ in "ab")
    pipeline.on("reference")(**wanted[0])
    pipeline.on(device)(**actual[0])
    assert_same_outputs(pipeline.plan.buffers, actual, wanted, tolerance, f"{scalars}, {layout}")
    return actual[0]


def assert_same_outputs(buffers, after_run, after_reference, tolerance, occasion):
    """Both are what `arguments_for` gave."""
    (actual, actual_memory), (wanted, wanted_memory) = after_run, after_reference
    for buffer in buffers:
        where = f"{buffer.name} at {occasion}"
        ours, theirs = (as_numbers(buffer.type, each[buffer.name]) for each in (actual, wanted))
        if buffer.type.is_float and tolerance:
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=where)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=where)
        if buffer.type.is_float:
            loose = np.isnan(theirs) | bool(tolerance)
            actual[buffer.name][...] = np.where(loose, wanted[buffer.name], actual[buffer.name])
        np.testing.assert_array_equal(
            actual_memory[buffer.name], wanted_memory[buffer.name], err_msg=f"bytes of {where}"
        )


def source_of(program):
    """A program's text, or that of a file such as `bench/blur`."""
    return program if "\n" in program else (PIPELINES / f"{program}.vp").read_text()


def built(program, arch="sm_80", **options):
    """One plan, for the usual sizes unless `options` has others."""
    return build(compile_source(source_of(program), "test.vp", Options(gpu_target("cuda", arch), **options)))


def widths(build, buffer, kind, variant="aligned", path="main", space="global"):
    """The bytes of each instruction that was emitted."""
    return [width for access in accesses_of(build, buffer, kind, variant, path, space) for width in access.widths]


def blockers(build, buffer, kind, variant="aligned", path="main"):
    found = accesses_of(build, buffer, kind, variant, path)
    return {blocker.code for access in found for blocker in access.access.blockers}


def accesses_of(build, buffer, kind, variant="aligned", path="main", space="global"):
    found = [each for kernel in build.report.kernels if kernel.variant == variant for each in kernel.accesses]
    wanted = (buffer, kind, path, space)
    return [a for a in found if (a.access.buffer, a.access.kind, a.access.path, a.access.space) == wanted]


def check_everywhere(program, sizes, layouts=("aligned", "odd", "transposed"), tolerance=0, **options):
    pipeline = vecc.loads(source_of(program), **options)
    for scalars in sizes:
        for layout in layouts:
            assert_agrees(pipeline, scalars, layout, tolerance)
    return pipeline


def profile_of(program, scalars, layout="aligned", **options):
    pipeline = vecc.loads(source_of(program), **options)
    return pipeline.profile(**arguments_for(pipeline, scalars, layout)[0])
