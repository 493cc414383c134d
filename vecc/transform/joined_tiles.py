"""`compute_with` between two functions at one loop: they become one, which holds a tuple, and so share their reads."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.ir.copies import redirect
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, substitute
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Array, Assignment, Ref, Stage


def tile_joins(directives: Sequence[Directive]) -> list[Directive]:
    """Each `compute_with` whose two functions are computed at the same loop."""
    places = {each.stage: each.arguments for each in directives if each.name == "compute_at"}
    requests = (each for each in directives if each.name == "compute_with" and len(each.arguments) == 1)
    return [
        each
        for each in dict.fromkeys(requests)
        if isinstance(other := each.arguments[0], StageName) and places.get(each.stage, 0) == places.get(other)
    ]


def with_tiles_joined(request: Directive, stages: Sequence[Stage], traced: Sequence[str]) -> list[Stage]:
    """The result has the name, and so the loops, of the function in the brackets, and the place of the later one."""
    pair = [
        stage for name in (request.arguments[0], request.stage) for stage in stages if stage.array.name == _func(name)
    ]
    if len(pair) != 2 or pair[0] is pair[1] or any(each.array.name in traced for each in pair):
        message = "functions that are computed together at a loop must have no updates, traces or other partners"
        raise Error(message, request.span, "name the same function in each compute_with, or leave them apart")
    (leader, follower), (first, last) = pair, sorted(map(stages.index, pair))
    if leader.array.region != follower.array.region or len(leader.pure) != len(follower.pure):
        raise Error(f"{leader.array.name} and {follower.array.name} are needed at different points", request.span)
    if early := next((s for s in stages[first + 1 : last + 1] if s.reads(stages[first].array)), None):
        message = f"{early.array.name} needs {stages[first].array.name} before {stages[last].array.name} is computed"
        raise Error(message, request.span, "leave them apart")
    types = leader.array.types + follower.array.types
    names = tuple(each.array.element_name(n) for each in pair for n in range(len(each.array.types)))
    both = Array(leader.array.name, types, leader.array.span, leader.array.region, element_names=names)
    first_elements = {leader.array: 0, follower.array: len(leader.array.types)}

    def moved(ref: Ref) -> Ref:
        return (
            ref._replace(func=both, element=ref.element + first_elements[ref.func])
            if ref.func in first_elements
            else ref
        )

    point = leader.assignments[0].indices
    renamed: dict[Expr, Expr] = dict(zip(follower.assignments[0].indices, point, strict=True))
    values = [(each.target, each.value) for each in leader.assignments]
    values += [(each.target, substitute(each.value, renamed)) for each in follower.assignments]
    joined = replace(leader, assignments=tuple(Assignment(moved(target), point, value) for target, value in values))
    later = [redirect(s, lambda call: moved(call.ref)) if s.reads(*first_elements) else s for s in stages[last + 1 :]]
    return [*stages[:first], *stages[first + 1 : last], joined, *later]


def _func(name: object) -> str:
    assert isinstance(name, StageName)
    return name.func
