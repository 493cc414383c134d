"""The directive `scan`, which says how the steps of a recurrence run."""

from __future__ import annotations

from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.chains import reads_ahead
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.ir.errors import Error
from vecc.ir.expr import Op, variables
from vecc.ir.pipeline import Directive
from vecc.ir.recurrence import Scan
from vecc.ir.stage import Stage
from vecc.ir.stmt import LoopKind
from vecc.schedule.directives.loop_order import LoopOrder

_MOST_STEPS_IN_A_THREAD, _MOST_IN_A_MOVER = 64, 256
_USAGE = "write scan(k, 8), scan(k, 128, movers=128, width=16) or scan(k, 4, threads=256)"
_LIMITS = {"movers": 1024, "threads": 1024, "width": 32}
_OUTSIDE_THREADS = (LoopKind.BLOCK, LoopKind.GRID, LoopKind.SERIAL)


def checked_scan(directive: Directive | None, stage: Stage, order: LoopOrder) -> Scan:
    """`order` has the stage's other directives."""
    owner, steps = order.freedom.owner, order.roots[-1]
    span = directive.span if directive else order.span
    if not any(leaf.axis is steps and leaf.kind is LoopKind.SERIAL for leaf in order.leaves):
        raise Error(f"{steps.name} has the steps of a scan, so no other call can split it or place it", span, _USAGE)
    if directive is None:
        return Scan(1)
    scan = _parsed(directive, steps.name, owner)
    if scan.movers or scan.threads > 1:
        _check_cooperation(scan, directive, stage, order)
    if not scan.movers and scan.steps > _MOST_STEPS_IN_A_THREAD:
        message = f"a thread can take at most {_MOST_STEPS_IN_A_THREAD} steps at once"
        raise Error(message, directive.span, "use fewer, or add movers=128")
    return scan


def _parsed(directive: Directive, name: str, owner: str) -> Scan:
    match directive.arguments:
        case (str(loop), int(steps)) if steps > 0:
            if loop != name:
                raise Error(f"the ordered loop of {owner} is {name}, and not {loop}", directive.span, _USAGE)
        case _:
            raise Error("wrong arguments for scan", directive.span, _USAGE)
    options: dict[str, int] = {}
    for key, value in directive.options:
        if key not in _LIMITS:
            raise Error(f"scan has no option {key}", directive.span, _USAGE)
        if not isinstance(value, int) or not 1 <= value <= _LIMITS[key] or (key != "movers" and value.bit_count() > 1):
            kind = "a whole number" if key == "movers" else "a power of two"
            raise Error(f"{key} is {value!r}, and must be {kind} from 1 to {_LIMITS[key]}", directive.span)
        options[key] = value
    if ("width" in options and "movers" not in options) or {"movers", "threads"} <= options.keys():
        raise Error("scan takes either threads, or movers and their width", directive.span, _USAGE)
    return Scan(steps, options.get("movers", 0), options.get("threads", 1), options.get("width", 16))


def _check_cooperation(scan: Scan, directive: Directive, stage: Stage, order: LoopOrder) -> None:
    owner, span = order.freedom.owner, directive.span
    assert stage.recurrence
    if scan.threads > 1 and not stage.recurrence.composition:
        message = f"threads cannot share the steps of {owner}: another grouping of them may change its result"
        raise Error(message, span, "use movers, which keep the order")
    if scan.threads > 1 and reads_ahead(stage):
        message = f"threads cannot share the steps of {owner}: it reads ahead of what it stores"
        raise Error(message, span, "use movers, which keep the order")
    _check_equal_lengths(scan, directive, stage, order)
    kinds = [leaf.kind for leaf in order.leaves if leaf.axis is not order.roots[-1]]
    outside = kinds[: len(kinds) - kinds.count(LoopKind.THREAD)]
    if not set(outside) <= set(_OUTSIDE_THREADS):
        message = f"with movers or threads, the other loops of {owner} go on blocks, and the innermost on threads"
        raise Error(message, span, "remove vectorize and unroll, and reorder the loops")
    _check_tile_size(scan, directive, stage, order)


def _check_equal_lengths(scan: Scan, directive: Directive, stage: Stage, order: LoopOrder) -> None:
    owner, span = order.freedom.owner, directive.span
    in_bounds = variables(stage.loops[-1].start, stage.loops[-1].stop)
    differing = [leaf for leaf in order.leaves if any(each.variable in in_bounds for each in order.sources[leaf.axis])]
    is_shared = scan.threads > 1 or any(leaf.kind is LoopKind.THREAD for leaf in differing)
    if is_shared and not is_formula_loop(stage.loops[-1]):
        raise Error(f"the chains of {owner} differ in length, so they cannot share a block's tiles", span, _USAGE)


def _check_tile_size(scan: Scan, directive: Directive, stage: Stage, order: LoopOrder) -> None:
    owner, span = order.freedom.owner, directive.span
    extents = order.extents(stage.loops)
    chains = [simplify(extents[leaf.axis], Knowledge()) for leaf in order.leaves if leaf.kind is LoopKind.THREAD]
    if any(each.op is not Op.CONST for each in chains):
        raise Error(f"the loops of {owner} that are on threads need constant extents", span, "split them first")
    if scan.movers and (each := prod(c.integer for c in chains) * scan.steps // scan.movers) > _MOST_IN_A_MOVER:
        message = f"each mover would take {each:,} elements of a tile, and the limit is {_MOST_IN_A_MOVER}"
        raise Error(message, span, "use more movers, or fewer steps")
