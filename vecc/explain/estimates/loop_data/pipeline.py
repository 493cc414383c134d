"""The arrays that a pipeline's loop bounds read, and the extents that those loops run over."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from vecc.cost.calls import Ramp, VirtualBuffer
from vecc.explain.estimates.loop_data.roles import TYPICAL_TURNS, Read, Role, made_up_note, ramp_for, roles_of
from vecc.explain.report.phrases import listing
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.pipeline import Func, Loop, Pipeline, generator_nest
from vecc.runtime.arguments.layout import Layout

_Reads = dict[Read, Expr]
"""With the call that makes each."""


class _Reach(NamedTuple):
    """How far a loop's variable can go in one index."""

    extent: int
    starts: _Reads
    """The data that is added to it, as in `values[starts[r] + t]`."""


def with_loop_data(
    pipeline: Pipeline, layouts: Mapping[str, Layout], buffers: list[VirtualBuffer]
) -> list[VirtualBuffer]:
    """`layouts` has those of the arguments, and of any scratch whose layout is known."""
    ramps: dict[str, Ramp] = {}
    for loop, nodes in _loops(pipeline):
        ramps = _ramps(loop, nodes, layouts) | ramps
    return [replace(each, ramp=ramps.get(each.name, each.ramp)) if each.contents is None else each for each in buffers]


def loop_data_notes(pipeline: Pipeline, buffers: Collection[VirtualBuffer]) -> tuple[str, ...]:
    """What an earlier launch writes is made up even if the inputs are at hand."""
    funcs = _funcs_behind([bound for loop, _ in _loops(pipeline) for bound in (loop.start, loop.stop)])
    made_up = {each.name: each.ramp for each in buffers if each.contents is None}
    ramps = {func.name: made_up[func.name] for func in funcs if func.name in made_up}
    inputs = listing(func.name for func in funcs if func.name in ramps and not func.expressions())
    return (made_up_note(ramps) + (inputs and f": give an array for {inputs}"),) if ramps else ()


def _loops(pipeline: Pipeline) -> Iterator[tuple[Loop, list[Expr]]]:
    """Each with all the nodes of the function that it is in."""
    for func in pipeline.funcs:
        nodes = walk(func.expressions())
        of_generators = (level for node in nodes if node.op is Op.GENERATOR for level in generator_nest(node))
        levels = (*(func.update.nest if func.update else ()), *of_generators)
        yield from ((level, nodes) for level in levels if isinstance(level, Loop))


def _funcs_behind(exprs: list[Expr]) -> list[Func]:
    """Those that they read, directly or through other functions."""
    found: dict[Func, None] = {}
    earlier: list[Func] = []
    while exprs or earlier:
        called = (node.call.func for node in walk(exprs) if node.op is Op.CALL)
        new = dict.fromkeys(func for func in (*called, *earlier) if func not in found)
        found |= new
        exprs = [expr for func in new for expr in func.expressions()]
        earlier = [func.previous for func in new if func.previous]
    return list(found)


def _ramps(loop: Loop, nodes: list[Expr], layouts: Mapping[str, Layout]) -> dict[str, Ramp]:
    low, high = (loop.start, loop.stop) if loop.step > 0 else (loop.stop, loop.start)
    added, subtracted = _terms([(high, True), (low, False)])
    if not added and not subtracted:
        return {}
    reaches = _reaches(loop.variable, nodes, layouts, {})
    reach = max(reaches, key=lambda each: (bool(each.starts), each.extent), default=_Reach(0, {}))
    # `starts[r] + t` for `t in range(n[r])` is `range(starts[r], starts[r] + n[r])`.
    moved = {read: call for read, call in reach.starts.items() if read not in added and read not in subtracted}
    added, subtracted = added | moved, subtracted | moved
    roles = {name: role for name, role in roles_of(added, subtracted).items() if name in layouts}
    calls = {name: [call for read, call in (added | subtracted).items() if read.array == name] for name in roles}
    axes = {name: _rising_axes(calls[name], layouts[name]) for name in roles}
    loops = max((_loop_count(role, axes[name]) for name, role in roles.items()), default=1)
    turns = reach.extent / loops if reach.extent else TYPICAL_TURNS
    return {name: ramp_for(role, turns, axes[name]) for name, role in roles.items()}


def _terms(signed: list[tuple[Expr, bool]]) -> tuple[_Reads, _Reads]:
    """The integers that a sum adds and those that it subtracts, also where it reads them through other functions."""
    terms: dict[bool, _Reads] = {True: {}, False: {}}
    pending: list[tuple[Expr, bool, tuple[Expr, ...]]] = [(expr, is_added, ()) for expr, is_added in signed]
    seen = set()
    while pending:
        node, is_added, via = pending.pop()
        if not node.type.is_int or (node, is_added) in seen:
            continue
        seen.add((node, is_added))
        if node.op is Op.CALL:
            func = node.call.func
            terms[is_added][Read(func.name, tuple(map(_meaning, (node, *via))))] = node
            pending += [(value, is_added, (node, *via)) for value in func.values]
        elif node.op is not Op.GENERATOR:
            negated = {Op.SUB: 1, Op.NEG: 0}.get(node.op)
            pending += [(arg, is_added != (n == negated), via) for n, arg in enumerate(node.args)]
    return terms[True], terms[False]


def _meaning(expr: Expr) -> int:
    """A hash that leaves out where in the source each call is."""
    hashes: dict[Expr, int] = {}
    for node in walk([expr]):
        head = node.call.func if node.op is Op.CALL else node.op if node.args else node
        hashes[node] = hash((head, *(hashes[arg] for arg in node.args)))
    return hashes[expr]


def _reaches(
    variable: Expr, nodes: list[Expr], layouts: Mapping[str, Layout], extents: dict[tuple[Func, int], int]
) -> Iterator[_Reach]:
    """One for each index that the variable runs along. `extents` remembers those of functions' axes."""
    for call in (node for node in nodes if node.op is Op.CALL):
        func = call.call.func
        for axis, index in enumerate(call.args):
            for scale, starts in _uses(variable, index):
                if (func, axis) not in extents:
                    extents[func, axis] = _extent(func, axis, layouts, extents)
                yield _Reach(int(extents[func, axis] * scale), starts)


def _extent(func: Func, axis: int, layouts: Mapping[str, Layout], extents: dict[tuple[Func, int], int]) -> int:
    """0 if it is unknown."""
    while func.previous:
        func = func.previous
    if func.buffer:
        return layouts[func.name].shape[axis]
    return max((each.extent for each in _reaches(func.indices[axis], walk(func.values), layouts, extents)), default=0)


def _uses(variable: Expr, index: Expr) -> Iterator[tuple[float, _Reads]]:
    """How many turns one step of the index takes, and the data that is added. A window, `x + k`, gives nothing."""
    if index is variable:
        yield 1, {}
    for n, arg in enumerate(index.args):
        if variable not in walk([arg]):
            continue
        other = index.args[-1 - n]
        factor = other.integer if other.op is Op.CONST and other.type.is_int else 0
        if index.op in (Op.CAST, Op.MIN, Op.MAX, Op.SELECT) or (index.op, n, factor) == (Op.MOD, 0, 0):
            yield from _uses(variable, arg)
        elif index.op in (Op.MUL, Op.FLOORDIV) and factor > 0:
            by = 1 / factor if index.op is Op.MUL else factor
            yield from ((scale * by, starts) for scale, starts in _uses(variable, arg))
        elif index.op is Op.ADD and ((data := _terms([(other, True)])[0]) or other.op is Op.CONST):
            yield from ((scale, starts | data) for scale, starts in _uses(variable, arg))


def _rising_axes(calls: list[Expr], layout: Layout) -> tuple[tuple[int, int], ...]:
    """First the axis from one loop to the next. In `range(span[r, 0], span[r, 1])`, that within a pair follows."""
    axes = [n for n, stride in enumerate(layout.strides) if stride and layout.shape[n] and n < len(calls[0].args)]
    differing = [n for n in axes if len({_meaning(call.args[n]) for call in calls}) > 1]
    paired = [n for n in differing if all(call.args[n].op is Op.CONST for call in calls)]
    others = [n for n in differing if n not in paired] or [n for n in axes if n not in paired]
    longest = sorted(others, key=layout.shape.__getitem__)[-1:]
    return tuple((abs(layout.strides[n]), layout.shape[n]) for n in (*longest, *paired))


def _loop_count(role: Role, axes: tuple[tuple[int, int], ...]) -> int:
    """How many loops share the extent. Lengths by themselves each have all of it, as in a padded batch."""
    if role == "lengths" or not axes:
        return 1
    return max(1, axes[0][1] - (role == "offsets" and len(axes) == 1))
