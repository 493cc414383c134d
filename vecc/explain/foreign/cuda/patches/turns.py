"""The run-time tests that a loop makes the turns that its text seems to say, and skips none."""

from __future__ import annotations

from collections.abc import Iterator

from vecc.explain.foreign.cuda.source.loops import Guard, Loop
from vecc.explain.foreign.cuda.source.sums import as_operand, integer, is_signed, terms_of


def entry_test(loop: Loop) -> str:
    """That it goes round at all."""
    limit = as_operand(loop.function, loop.limit)
    return f"{loop.value_text(loop.first)} {'<=' if loop.is_inclusive else '<'} {limit}"


def constant_trips_tests(loop: Loop) -> list[str]:
    """From `i` to `i + 4` is four turns only if the sum does not wrap, and the counter can hold `i`."""
    ends = (loop.first, loop.limit)
    if all(integer(loop.code, each) is not None for each in ends):
        return []
    type = loop.counter_type
    variables = filter(None, map(loop.function.variable, (*loop.first, *loop.limit)))
    if all(is_signed(loop.function, x) for x in ends) and all(loop.function.plain_type(x) == type for x in variables):
        return []
    return [entry_test(loop), f"{loop.trips_text()} == {loop.constant_trips}"]


def guard_tests(loop: Loop, guard: Guard) -> Iterator[str]:
    """That it passes on the first turn and on the last, and that nothing in it wraps between them."""
    first = loop.value_text(loop.first, is_compared=True)
    last = loop.value_text(loop.limit, loop.is_inclusive - 1, is_compared=True)
    for counter in (first, last):
        text = loop.text_at(guard.condition, counter)
        yield f"!({text})" if guard.is_exit else text
    parts = loop.code.split(guard.condition, "||" if guard.is_exit else "&&")
    for moving, bound in filter(None, map(loop.compared, parts)):
        if is_signed(loop.function, bound) and is_signed(loop.function, moving):
            continue
        if loop.code.words_of(moving) == [loop.counter.name] and integer(loop.code, loop.first) is not None:
            continue
        # A negative index becomes a large one where it is compared with an unsigned bound.
        converts = not is_signed(loop.function, bound) and not _has_type_of(loop, moving, bound)
        zero = f" + 0 * ({loop.text_at(bound, first)})" * converts
        yield f"{loop.text_at(moving, first)}{zero} <= {loop.text_at(moving, last)}"


def _has_type_of(loop: Loop, total: range, other: range) -> bool:
    """Whether a term of the sum is a variable of the same type as the other."""
    runs = (other, *(term.run for term in terms_of(loop.code, total)))
    variables = (loop.function.variable(run.start) if len(run) == 1 else None for run in runs)
    wanted, *types = (each and loop.function.plain_type(each) for each in variables)
    return wanted not in (None, "auto") and wanted in types
