"""The run-time tests that a loop makes the turns that its text seems to say, and skips none."""

from __future__ import annotations

from collections.abc import Iterator

from vecc.explain.foreign.cuda.source.loops import Guard, SourceLoop
from vecc.explain.foreign.cuda.source.sums import as_operand, integer, is_signed, terms_of


def entry_test(loop: SourceLoop) -> str:
    """That it goes round at all."""
    limit = as_operand(loop.function, loop.limit)
    return f"{loop.value_text(loop.first)} {'<=' if loop.is_inclusive else '<'} {limit}"


def constant_trips_tests(loop: SourceLoop) -> list[str]:
    """From `i` to `i + 4` is four turns only if the sum does not wrap, and the counter can hold `i`."""
    ends = (loop.first, loop.limit)
    if all(integer(loop.code, each) is not None for each in ends):
        return []
    type = loop.counter_type
    variables = filter(None, map(loop.function.variable, (*loop.first, *loop.limit)))
    if all(is_signed(loop.function, x) for x in ends) and all(loop.function.plain_type(x) == type for x in variables):
        return []
    return [entry_test(loop), f"{loop.trips_text()} == {loop.constant_trips}"]


def guard_tests(loop: SourceLoop, guard: Guard) -> Iterator[str]:
    """That it passes on the first turn and on the last, and that nothing in it wraps between them."""
    joiner = "||" if guard.is_exit else "&&"
    parts, first = loop.code.split(guard.condition, joiner), loop.value_text(loop.first, is_compared=True)
    lasts = [_last_value(loop, guard, part) for part in parts]
    for counters in ([first] * len(parts), lasts):
        text = f" {joiner} ".join(map(loop.text_at, parts, counters))
        yield f"!({text})" if guard.is_exit else text
    for part, last in zip(parts, lasts, strict=True):
        if (sides := loop.compared(part)) and _may_wrap(loop, guard, *sides):
            moving, bound = sides
            # A negative index becomes a large one where it is compared with an unsigned bound.
            converts = not is_signed(loop.function, bound) and not _has_type_of(loop, moving, bound)
            zero = f" + 0 * ({loop.text_at(bound, first)})" * converts
            yield f"{loop.text_at(moving, first)}{zero} <= {loop.text_at(moving, last)}"


def _last_value(loop: SourceLoop, guard: Guard, part: range) -> str:
    """A loop that the guard ends may never get that far, so a signed sum with it must not overflow."""
    last = loop.value_text(loop.limit, loop.is_inclusive - 1, is_compared=True)
    if not _ends_loop(loop, guard) or not is_signed(loop.function, part):
        return last
    return f"{last}LL" if last.isdigit() else f"(long long){last}"


def _ends_loop(loop: SourceLoop, guard: Guard) -> bool:
    return not guard.run or (guard.is_exit and "continue" not in loop.code.words_of(guard.run))


def _may_wrap(loop: SourceLoop, guard: Guard, moving: range, bound: range) -> bool:
    if loop.code.words_of(moving) == [loop.counter.name] and integer(loop.code, loop.first) is not None:
        return False
    is_narrowed = _ends_loop(loop, guard) and any(map(loop.definition, moving))
    return is_narrowed or not (is_signed(loop.function, bound) and is_signed(loop.function, moving))


def _has_type_of(loop: SourceLoop, total: range, other: range) -> bool:
    """Whether a term of the sum is a variable of the same type as the other."""
    runs = (other, *(term.run for term in terms_of(loop.code, total)))
    variables = (loop.function.variable(run.start) if len(run) == 1 else None for run in runs)
    wanted, *types = (each and loop.function.plain_type(each) for each in variables)
    return wanted not in (None, "auto") and wanted in types
