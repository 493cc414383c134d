"""How far chunks of an array must overlap, so that a pipeline gives on each what it gives on the whole.

Cutting along a size `N` runs the pipeline on a window of each buffer that has it. In the window, the index `x` is
less by what was cut off before it, and `N` is less by what was cut off on both sides. So every integer has a `_Shift`,
and the results are right if nothing that is stored has one.

Such integers may still be compared, as a clamp does. `x - 1 >= 0` tests the left edge. If that is the array's own
edge, nothing was cut off there, and the test is the same. If it is a cut, the halo must be wide enough for the test
to come out as it does far from any edge. A read tests both edges.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vecc.analysis.bounds.boxes import Box
from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.bounds.values import Values, pure_axes
from vecc.analysis.index.assume import assuming, within
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.ranges import Range
from vecc.ir import build
from vecc.ir.arithmetic import Scalar
from vecc.ir.edges import moved_inside
from vecc.ir.errors import Error
from vecc.ir.expr import COMPARISONS, ZERO, Expr, Op, Phase, Role, const, rewrite, var, variables, walk
from vecc.ir.pipeline import Binding, Buffer, Func, Guard, Loop, Pipeline, generator_nest
from vecc.ir.stage import Level, level_expressions, map_level
from vecc.ir.trampoline import finish
from vecc.ir.types import I64

Reach = tuple[int, int] | None
"""The number of elements before and after a chunk along one axis, or None if the axis must not be cut."""

_WIDEST = 1 << 20
_ANYWHERE = (I64.min, I64.max)
_POINT = var("point", phase=Phase.BOUNDS)
"""The index of the output element that is being computed."""


class _Shift(NamedTuple):
    """How much less an integer is in a chunk, for each element that was cut off on the left and on the right."""

    left: int
    right: int


_STILL, _POSITION, _SIZE = _Shift(0, 0), _Shift(1, 0), _Shift(1, 1)


class _CannotCut(Exception):
    pass


def find_halos(pipeline: Pipeline, scalars: Mapping[Expr, Scalar]) -> dict[str, tuple[Reach, ...]]:
    """Inputs that share a size are cut together, so they have one halo."""
    inputs = [buffer for buffer in pipeline.buffers if buffer.direction != "Out"]
    values = Values(pipeline)
    halos: dict[Expr, Reach] = {}
    for size in dict.fromkeys(extent for buffer in inputs for extent in buffer.shape):
        try:
            halos[size] = _Cut(pipeline, values, size, scalars).halo() if _lines_up(pipeline.buffers, size) else None
        except _CannotCut:
            halos[size] = None
    return {buffer.name: tuple(halos[extent] for extent in buffer.shape) for buffer in inputs}


def widest_halos(halos: Sequence[Mapping[str, tuple[Reach, ...]]]) -> dict[str, tuple[Reach, ...]]:
    """Those that suit several forms of one pipeline."""

    def widest(*reaches: Reach) -> Reach:
        found = [each for each in reaches if each]
        return (max(x[0] for x in found), max(x[1] for x in found)) if len(found) == len(reaches) else None

    return {name: tuple(map(widest, *(each[name] for each in halos))) for name in halos[0]}


def _lines_up(buffers: Sequence[Buffer], size: Expr) -> bool:
    """Whether it is the extent of one axis of every output, of the same axis of some inputs, and of nothing else."""
    if size.op is not Op.VAR or size.symbol.role is not Role.SIZE:
        return False
    cut = [buffer for buffer in buffers if buffer.direction != "In" or size in variables(*buffer.shape)]
    if any([extent for extent in buffer.shape if size in variables(extent)] != [size] for buffer in cut):
        return False
    return all(_is_same_axis(a.shape, b.shape, size) for a in cut for b in cut if b.direction != "In")


def _is_same_axis(a: Sequence[Expr], b: Sequence[Expr], size: Expr) -> bool:
    """A buffer of another rank may add or drop axes, as `W` and `H, W, 3` do beside `H, W`, but not reorder them."""
    if len(a) != len(b):
        a, b = ([extent for extent in shape if extent.level and extent in a and extent in b] for shape in (a, b))
    return a.index(size) == b.index(size)


class _Cut:
    """Follows the outputs back to the inputs, along one size."""

    def __init__(self, pipeline: Pipeline, values: Values, size: Expr, scalars: Mapping[Expr, Scalar]) -> None:
        self.pipeline, self.values, self.size = pipeline, values, size
        self.known = within(assuming(values.facts, [build.lt(0, size)]), _POINT, ZERO, size)
        self.constants = {each: const(value, each.type) for each, value in scalars.items() if each is not size}
        self.before = self.after = 0
        self._needs: dict[Func, dict[frozenset[int], list[Range]]] = {}

    def halo(self) -> Reach:
        results = {func.name: func for func in self.pipeline.funcs if func.buffer and func.buffer.direction != "In"}
        for func in results.values():
            moving = self.cut_axes(func)
            self.need(func, moving, [(0, 0) if axis in moving else _ANYWHERE for axis in range(func.rank)])
        for func in reversed(self.pipeline.funcs):
            for moving, box in self._needs.pop(func, {}).items():
                if func.expressions():
                    _Stage(self, func, moving, box).follow()
        # Overlapping chunks of an array that is changed in place would each change the overlap.
        in_place = any(buffer.direction == "InOut" for buffer in self.pipeline.buffers)
        return None if in_place and (self.before or self.after) else (self.before, self.after)

    def cut_axes(self, func: Func) -> frozenset[int]:
        return frozenset(n for n, extent in enumerate(func.buffer.shape if func.buffer else ()) if extent is self.size)

    def need(self, func: Func, moving: frozenset[int], box: list[Range]) -> None:
        """Along the `moving` axes, the box is relative to `_POINT`."""
        uses = self._needs.setdefault(func, {})
        pairs = zip(uses.get(moving, box), box, strict=True)
        uses[moving] = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs]


class _Stage:
    """One definition or update, over the box that is needed of it."""

    def __init__(self, cut: _Cut, func: Func, moving: frozenset[int], box: list[Range]) -> None:
        self._cut, self._func, self._moving, self._needed = cut, func, moving, box
        self._pure = pure_axes(func)
        self._shifts = {cut.size: _SIZE}
        self._mirrored: list[Expr] = []
        self._wrapped: list[Expr] = []
        loops = []
        for axis, variable in self._pure.items():
            (first, last), origin = box[axis], _POINT if axis in moving else ZERO
            if last < I64.max:
                loops.append(Loop(variable, build.add(origin, first), build.add(origin, last + 1)))
            self._shifts[variable] = _POSITION if axis in moving else _STILL
        self._box = Box(cut.known, loops, self._pure.values())
        self._done: dict[Expr, Expr] = {}
        nest = [map_level(level, self._plain) for level in (func.update.nest if func.update else ())]
        self._results = [*map(self._plain, self._stored()), *(g.condition for g in nest if isinstance(g, Guard))]
        nodes = walk([*self._results, *(expr for level in nest for expr in level_expressions(level))])
        self._levels = _levels_in(nest, nodes)
        known = cut.known.copy()
        known.ranges.update((n, self._range_of_read(n)) for n in nodes if n.op is Op.CALL and n.type.is_int)
        self._box = Box(known, [*loops, *self._levels], self._pure.values())

    def _stored(self) -> list[Expr]:
        """The values, and the indices that are not pure variables."""
        if update := self._func.update:
            return [*update.values, *(index for axis, index in enumerate(update.indices) if axis not in self._pure)]
        return list(self._func.values)

    def _plain(self, expr: Expr) -> Expr:
        """With the scalars that were given, and with `min` and `max` for the other ways to turn at an edge."""
        folded = rewrite(expr, build.refold, dict(self._cut.constants))
        return rewrite(self._box.with_extremes(folded), self._without_wrappers, self._done)

    def _without_wrappers(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        size = self._cut.size
        if node.op is Op.ABS and node.type is I64:
            return _distance_from_zero(args[0])
        if node.op is Op.SELECT and node.type is I64 and node is moved_inside("mirror", node.args[1], size):
            # It reflects only once, since the halo is made to hold what it gives.
            inside = _distance_from_zero(args[1])
            self._mirrored.append(build.minimum(inside, build.sub(build.mul(build.sub(size, 1), 2), inside)))
            return self._mirrored[-1]
        if node.op is Op.SELECT and node.type is I64 and node is moved_inside("wrap", node.args[1], size):
            self._wrapped.append(args[1])
            return args[1]
        return node.with_args(args)

    def _range_of_read(self, node: Expr) -> Range:
        values, everywhere = self._cut.values, [Interval.whole(I64)] * len(node.args)
        found: Interval = finish(values.value_range(node.call.func, everywhere, node.call.element))
        return found.constant_range(values.facts)

    def follow(self) -> None:
        _require(self._moving <= self._pure.keys())
        for level in self._levels:
            first, *others = map(self._shift, level_expressions(level))
            _require(others == [first] if isinstance(level, Loop) else first == _STILL)
            self._shifts[level.variable] = first
        _require(all(self._shift(each) == _STILL for each in self._results))
        for index in self._mirrored:
            self._keep_inside(index)
        for index in self._wrapped:  # The far side is in another chunk, so only an index that never wraps will do.
            _require(self._shift(index) == _POSITION and self._offsets(index, True) == (0, 0))
        if self._func.previous:
            box = [each if axis in self._pure else _ANYWHERE for axis, each in enumerate(self._needed)]
            self._cut.need(self._func.previous, self._moving, box)

    def _shift(self, expr: Expr) -> _Shift:
        for node in walk([expr], self._shifts.__contains__):
            self._shifts[node] = self._shift_of_operation(node)
        return self._shifts[expr]

    def _shift_of_operation(self, node: Expr) -> _Shift:
        operands = [self._shifts[arg] for arg in node.args]
        if node.op is Op.CALL:
            self._read(node, operands)
            return _STILL
        if all(each == _STILL for each in operands):
            return _STILL
        if node.type.is_int and (poly := self._box.known.poly(node)) != Poly.atom(node):
            return self._shift_of_poly(poly)
        if node.op in COMPARISONS or node.op in (Op.MIN, Op.MAX):
            return self._compare(node, *operands)
        if node.op is Op.SELECT and operands[1] == operands[2]:
            return operands[1]
        if node.op is Op.GENERATOR:  # Its loops may move, if that does not show in its result.
            _require(operands[0] == _STILL and node.generator.kind not in ("argmin", "argmax", "topk"))
            return _STILL
        # An update reads itself at its own pure variables.
        _require(node.op is Op.CURRENT and all(s == _STILL or n in self._moving for n, s in enumerate(operands)))
        return _STILL

    def _shift_of_poly(self, poly: Poly) -> _Shift:
        _require(all(self._shifts[atom] == _STILL for monomial, _ in poly.terms if monomial[1:] for atom in monomial))
        terms = [(self._shifts[atom], factor) for atom, factor in poly.linear_terms()]
        return _Shift(sum(s.left * factor for s, factor in terms), sum(s.right * factor for s, factor in terms))

    def _compare(self, node: Expr, first: _Shift, second: _Shift) -> _Shift:
        """A comparison, a `min` or a `max`."""
        if not self._box.known.operands(node):  # One of them may wrap.
            self._ask_for_scalars(node)
            raise _CannotCut
        if first != second:
            gap = _Shift(second.left - first.left, second.right - first.right)
            _require(not (gap.left and gap.right))
            # Far from the edges, the side that has more of the distance to one of them is the greater.
            rising = gap.left + gap.right > 0
            lesser, greater = (build.cast(arg, I64) for arg in (node.args if rising else node.args[::-1]))
            may_equal = node.op in (Op.MIN, Op.MAX) or node.op is (Op.LE if rising else Op.LT)
            self._keep_nonnegative(build.sub(build.sub(greater, lesser), int(not may_equal)), gap)
            first = first if rising == (node.op is Op.MIN) else second
        return _STILL if node.op in COMPARISONS else first

    def _read(self, node: Expr, shifts: list[_Shift]) -> None:
        func, moving = node.call.func, frozenset(axis for axis, shift in enumerate(shifts) if shift != _STILL)
        _require(all(shifts[axis] == _POSITION for axis in moving))
        if func.buffer:
            _require(moving == self._cut.cut_axes(func))
            for axis in moving:
                self._keep_inside(node.args[axis])
        if func.expressions():
            self._cut.need(func, moving, [self._offsets(index, n in moving) for n, index in enumerate(node.args)])

    def _offsets(self, index: Expr, moves: bool) -> Range:
        if not moves:
            least, greatest = self._box.interval(index).constant_range(self._box.known)
            return max(least, I64.min), min(greatest, I64.max)
        point = Poly.atom(_POINT)
        return -self._shortfall(index, point), self._shortfall(build.sub(0, index), point.scaled(-1))

    def _keep_inside(self, index: Expr) -> None:
        if self._shift(index) != _STILL:
            self._keep_nonnegative(index, _POSITION)
            self._keep_nonnegative(build.sub(build.sub(self._cut.size, 1), index), _Shift(0, 1))

    def _keep_nonnegative(self, margin: Expr, shift: _Shift) -> None:
        """Widen the halo. The margin grows with the distance from one edge, by `shift` for each element."""
        cut, pace = self._cut, abs(shift.left + shift.right)
        distance = Poly.atom(_POINT) if shift.left else Poly.atom(cut.size).minus(Poly.atom(_POINT)).shifted(-1)
        width = -(-self._shortfall(margin, distance.scaled(pace)) // pace)
        if shift.left:
            cut.before = max(cut.before, width)
        else:
            cut.after = max(cut.after, width)

    def _shortfall(self, expr: Expr, mark: Poly) -> int:
        """The most by which `expr` is less than `mark`."""
        low = self._box.interval(expr).low
        found = self._box.known.greatest(mark.minus(low))
        self._ask_for_scalars(*low.atoms(), *([expr] if abs(found) > _WIDEST else []))
        _require(abs(found) <= _WIDEST)
        return found

    def _ask_for_scalars(self, *exprs: Expr) -> None:
        used = set(variables(*exprs))
        for level in reversed(self._levels):
            used.update(variables(*level_expressions(level)) if level.variable in used else ())
        for each in self._cut.pipeline.parameters:
            if each.variable.symbol.role is Role.PARAMETER and each.variable in used:
                raise Error(f"the halo depends on {each.name}", each.span, f"pass {each.name}=...")


def _levels_in(nest: Sequence[Level], nodes: Sequence[Expr]) -> list[Loop | Binding]:
    """Those of the nest and of all generators, each after those that it depends on."""
    levels = [*nest, *(level for node in nodes if node.op is Op.GENERATOR for level in generator_nest(node))]
    found = list(dict.fromkeys(level for level in levels if not isinstance(level, Guard)))
    _require(len({level.variable for level in found}) == len(found))
    return sorted(found, key=lambda level: level.variable.symbol.rank)


def _distance_from_zero(index: Expr) -> Expr:
    return build.maximum(index, build.sub(0, index))


def _require(condition: bool) -> None:
    if not condition:
        raise _CannotCut
