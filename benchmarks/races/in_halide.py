"""The CPU workloads in Halide, with no schedule, and each of its CPU autoschedulers applied to them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path

import halide as hl

from benchmarks.peers.halide_apps import APPS
from benchmarks.peers.halide_kernels import Built, value_of
from benchmarks.races.in_numpy import CHAIN_WEIGHTS, PYRAMID_TAPS
from benchmarks.workloads import Array, Case

x, y, c = map(hl.Var, "xyc")
_TYPES = {"u8": hl.UInt(8), "u16": hl.UInt(16), "i32": hl.Int(32), "f16": hl.Float(16), "f32": hl.Float(32)}
_AUTOSCHEDULERS: dict[str, dict[str, str]] = {"Adams2019": {}, "Mullapudi2016": {}, "Li2018": {}}
_EXCEPTIONS = {
    # On both, Adams2019's own beam takes minutes. The grid's code from a narrow one then ends the process.
    "pyramid_blend": _AUTOSCHEDULERS | {"Adams2019": {"beam_size": "1"}},
    "bilateral_grid": {"Mullapudi2016": {}, "Li2018": {}},
}


def _func(value: hl.Expr, *variables: hl.Var) -> hl.Func:
    func = hl.Func()
    func[variables or (x, y)] = value
    return func


def _interleaved(buffer: hl.OutputImageParam) -> None:
    buffer.dim(0).set_bounds(0, 3)
    buffer.dim(1).set_stride(3)


def gray() -> Built:
    src = hl.ImageParam(hl.UInt(8), 3, "src")
    _interleaved(src)
    return Built(_func(hl.u8(sum(w * hl.u16(src[n, x, y]) for n, w in enumerate((77, 150, 29))) >> 8)), [src])


def blur() -> Built:
    src = hl.ImageParam(hl.UInt(8), 2, "src")
    edge = hl.BoundaryConditions.repeat_edge(src)
    rows = _func(hl.u16(edge[x - 1, y]) + edge[x, y] + edge[x + 1, y])
    return Built(_func(hl.u8((rows[x, y - 1] + rows[x, y] + rows[x, y + 1]) // 9)), [src])


def row_sum() -> Built:
    src = hl.ImageParam(hl.Float(32), 2, "src")
    total = _func(hl.f32(0), y)
    total[y] += src[hl.RDom([(0, src.width())]).x, y]
    return Built(total, [src])


def histogram() -> Built:
    src = hl.ImageParam(hl.UInt(8), 2, "src")
    counts, r = _func(hl.u32(0), x), hl.RDom([(0, src.width()), (0, src.height())])
    counts[hl.i32(src[r.x, r.y])] += 1
    return Built(counts, [src])


def median3x3() -> Built:
    def median(a: hl.Expr, b: hl.Expr, c: hl.Expr) -> hl.Expr:
        return hl.max(hl.min(a, b), hl.min(hl.max(a, b), c))

    src = hl.ImageParam(hl.UInt(8), 2, "src")
    edge = hl.BoundaryConditions.repeat_edge(src)
    lows, middles, highs = (_func(pick(*(edge[x, y + k] for k in (-1, 0, 1)))) for pick in (hl.min, median, hl.max))
    picks = ((hl.max, lows), (median, middles), (hl.min, highs))
    return Built(_func(median(*(pick(*(f[x + k, y] for k in (-1, 0, 1))) for pick, f in picks))), [src])


def demosaic() -> Built:
    raw = hl.ImageParam(hl.UInt(16), 2, "raw")
    edge = hl.BoundaryConditions.mirror_interior(raw)

    def mean(*offsets: tuple[int, int]) -> hl.Expr:
        return hl.u16((sum(hl.u32(edge[x + i, y + j]) for i, j in offsets) + len(offsets) // 2) // len(offsets))

    sides, ends = ((-1, 0), (1, 0)), ((0, -1), (0, 1))
    here, across, down, cross = raw[x, y], mean(*sides), mean(*ends), mean(*sides, *ends)
    corners = mean((-1, -1), (1, -1), (-1, 1), (1, 1))
    sites = zip((here, cross, corners), (across, here, down), (down, here, across), (corners, cross, here), strict=True)
    rgb = [hl.select(y % 2 == 0, hl.select(x % 2 == 0, p, q), hl.select(x % 2 == 0, r, s)) for p, q, r, s in sites]
    out = _func(hl.mux(c, rgb), c, x, y).bound(c, 0, 3)
    _interleaved(out.output_buffer())
    return Built(out, [raw])


def stencil_chain() -> Built:
    def step(f: hl.Func, _: int) -> hl.Func:
        taps = [(w, i - 2, j - 2) for j, row in enumerate(CHAIN_WEIGHTS) for i, w in enumerate(row)]
        return _func(sum(w * f[x + i, y + j] for w, i, j in taps) / 64)

    src = hl.ImageParam(hl.Float(32), 2, "src")
    return Built(reduce(step, range(8), hl.BoundaryConditions.repeat_edge(src)), [src])


def pyramid_blend() -> Built:
    taps = [(k, hl.f32(w)) for k, w in enumerate(PYRAMID_TAPS, -2)]

    def down(f: hl.Func) -> hl.Func:
        rows = _func(sum(w * f[2 * x + k, y] for k, w in taps))
        return _func(sum(w * rows[x, 2 * y + k] for k, w in taps))

    def up(f: hl.Func) -> hl.Expr:
        rows = _func((f[x // 2, y] + f[(x + 1) // 2, y]) / 2)
        return _func((rows[x, y // 2] + rows[x, (y + 1) // 2]) / 2)[x, y]

    def blend(p: hl.Func, q: hl.Func, t: hl.Func, levels: int) -> hl.Func:
        if levels == 1:
            return _func(q[x, y] + t[x, y] * (p[x, y] - q[x, y]))
        small_p, small_q = down(p), down(q)
        band_p, band_q = p[x, y] - up(small_p), q[x, y] - up(small_q)
        return _func(up(blend(small_p, small_q, down(t), levels - 1)) + (band_q + t[x, y] * (band_p - band_q)))

    inputs = [hl.ImageParam(hl.Float(32), 2, name) for name in ("a", "b", "mask")]
    a, b, mask = map(hl.BoundaryConditions.repeat_edge, inputs)
    return Built(blend(a, b, _func(hl.clamp(mask[x, y], hl.f32(0), hl.f32(1))), 4), inputs)


_BUILDERS: dict[str, Callable[[], Built]] = APPS | {
    build.__name__: build
    for build in (gray, blur, row_sum, histogram, median3x3, demosaic, stencil_chain, pyramid_blend)
}


def _build(case: Case) -> Built:
    name = case.workload.name
    if name in _BUILDERS:
        return _BUILDERS[name]()
    type = _TYPES[str(case.workload.buffer("out").type)]
    src = hl.ImageParam(type, 2, case.workload.pipeline.plan.buffers[0].name)
    value, more = value_of(name, src, type)
    return Built(_func(value), [src] * (name != "ramp") + more)


def autoscheduled(case: Case, arrays: dict[str, Array], cores: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each autoscheduler's name, and a call that fills `arrays["out"]`. It is told the true sizes and cores."""
    target = hl.get_host_target()
    for name, settings in _EXCEPTIONS.get(case.workload.name, _AUTOSCHEDULERS).items():
        hl.load_plugin(str(next(Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{name.lower()}.*"))))
        built, values = _build(case), []
        built.out.set_estimates([hl.Range(0, extent) for extent in reversed(case.shape("out"))])
        for each in built.arguments:
            own_name = each.name().partition("$")[0]
            if isinstance(each, hl.Param):
                values.append(case.scalars[own_name])
                each.set_estimate(values[-1])
            else:
                values.append(hl.Buffer(arrays[own_name]))
                each.set_estimates([hl.Range(0, extent) for extent in reversed(case.shape(own_name))])
        pipeline = hl.Pipeline(built.out)
        pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(name, {"parallelism": str(cores), **settings}))
        compiled, out = pipeline.compile_to_callable(built.arguments, target), hl.Buffer(arrays["out"])
        with suppress(hl.HalideError):  # a schedule may need more memory than Halide allows
            compiled(*values, out)
            yield name, partial(compiled, *values, out)
