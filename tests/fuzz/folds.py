"""Random uses of `reduce`, `topk` and `sorted`. Each helper is associative to the last bit, and not all commute."""

_HELPERS = {
    "a + b": "{}",
    "a ^ b": "{}",
    "b if b % 3 == 0 else a": "{}",
    "(a[0] * b[0], a[1] * b[0] + b[1])": "({} | 1, {})",
    "(a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])": "({} | 1, {} * 2)",
    "(a[0] + b[0], max(a[1], b[1]), a[2])": "({}, f16({}), u8({}))",
    "a if a[0] >= b[0] else b": "(u8({}) >> 5, f32({}))",
    "a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b": "(i8({}) >> 4, i64({}))",
    "(a[0] or b[0], b[1] if b[0] else a[1] + b[1])": "({} % 11 == 0, {})",
}
"""Each with the form of its arguments, in terms of integers of one type."""


def fold_of(draft, values, header, type, can_rank):
    """`values()` gives a term of a type, and `header` has the clauses. The result is a value of `type`."""
    dice = draft.dice
    if can_rank and dice.chance(0.4):
        places = dice.choice((1, 2, 3, 5, 8, 16, 17, 40))
        return f"{type}(topk(({values(None)} {header}), {places})[{dice.randrange(2)}][{dice.randrange(places)}])"
    result, form = dice.choice(list(_HELPERS.items()))
    integer, count = dice.choice(("u8", "i16", "i32", "u32", "i64")), form.count("{}")
    term = form.format(*(f"{integer}({values(integer)})" for _ in range(count)))
    initial = form.format(*(f"{integer}({dice.randrange(9)})" for _ in range(count)))
    element = f"[{dice.randrange(count)}]" * (count > 1)
    return f"{type}(reduce(lambda a, b: {result}, ({term} {header}), {initial}){element})"


def sorted_of(dice, value):
    count = dice.randint(2, 6)
    entries = ", ".join(value() for _ in range(count))
    return f"sorted([{entries}]{', reverse=True' * dice.chance(0.3)})[{dice.randrange(count)}]"
