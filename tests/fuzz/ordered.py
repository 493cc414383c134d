"""Random scans and scatters, under random choices of the search: `python -m tests.fuzz.ordered FIRST COUNT`."""

import os
import random
import sys
import traceback

import vecc
from tests.transform.ordered.programs import check, compiled, planned

_EXTENTS = ("M", "N", "3", "5", "N + 1")


def _point(indices):
    return f"[{', '.join(indices)}]"


def _step(dice, type, previous, term, condition):
    steps = [
        f"{previous} + {term}",
        f"{term} - {previous}",
        f"max({previous}, {term})",
        f"{term} if {condition} else {previous}",
        f"{term} + ({previous} if {condition} else 0)",
        f"{previous} * {term} + 1",
        f"{term} if {term} >= {previous} else {previous}",
        f"min({previous}, {term}) if {condition} else {term}",
    ]
    return f"{type}({dice.choice(steps)})"


def _scan(dice, name, type, shape, pure):
    axis = dice.randrange(len(shape))
    extent, sign, lag = shape[axis], dice.choice((1, 1, -1)), dice.choice((1, 1, 1, 1, 2, 19))

    def at(index):
        return _point([index if n == axis else each for n, each in enumerate(pure)])

    first = dice.choice((lag, lag, lag + 2, f"({extent}) * 2 // 3 + {lag}", 0))
    stop = dice.choice((extent, extent, f"{extent} - 1", f"({extent}) // 2"))
    position = "k" if sign > 0 else f"{extent} - 1 - k"
    header = f"range({first}, {stop})"
    if sign < 0 and dice.random() < 0.6:
        header, position = f"range({extent} - 1 - ({first}), {extent} - 1 - ({stop}), -1)", "k"
    counted = "k" if header.endswith(f"{stop})") else f"{extent} - 1 - k"
    previous = f"{name}{at(f'{position} - {sign * lag}')}"
    previous = previous if first else f"({previous} if {counted} >= {lag} else {type}(1))"
    term = dice.choice((f"a{at(position)}", f"{name}{at(position)}", f"{type}(b{at(position)} + k % 3)"))
    condition = dice.choice((f"b{at(position)} % 4 != 0", "k % 5 != 0", f"b{at(position)} > 9"))
    guard = dice.choice(("", "", f"if {condition}: "))
    return [f"for k in {header}:", f"  {guard}{name}{at(position)} = {_step(dice, type, previous, term, condition)}"]


def _scatter(dice, name, type, shape, pure):
    axis = dice.randrange(len(shape))
    source = _point(["t" if n == axis else dice.choice((each, each, "0")) for n, each in enumerate(pure)])
    whole = _point(["t" if n == axis else each for n, each in enumerate(pure)])
    key = dice.choice((f"i64(b{source}) % 7", f"i64(b{source}) - 3", "t // 3", "2 * t + u", "t - u"))
    place = f"{name}{_point(['v' if n == axis else each for n, each in enumerate(pure)])}"
    value = dice.choice((f"a{whole}", _step(dice, type, place, f"a{whole}", f"b{whole} % 2 == 0")))
    loops = [f"for t in range({dice.choice((shape[axis], f'{shape[axis]} - 1, -1, -1'))}):", "for u in range(3):"]
    lines = [
        *dice.sample(loops, 2),
        f"if 0 <= {key} < {shape[axis]}:",
        f"{place.replace('v', key)} = {value.replace('v', key)}",
    ]
    return ["  " * n + line for n, line in enumerate(lines)]


def program(seed):
    dice = random.Random(seed)
    shape = [*dice.sample(_EXTENTS[:2], 2), dice.choice(_EXTENTS[2:])][: dice.choice((1, 2, 2, 2, 3))]
    shape = dice.sample(shape, len(shape)) if dice.random() < 0.3 else shape
    type, pure, sizes = (
        dice.choice(("f32", "f32", "i32", "u8", "i64", "f16")),
        ["p", "q", "r"][: len(shape)],
        ", ".join(shape),
    )
    name, is_defined = dice.choice((("out", True), ("out", False), ("f", True)))
    point = _point(pure)
    lines = [
        f"a: In[{type}, {sizes}]",
        f"b: In[u8, {sizes}]",
        f"out: {'Out' if is_defined else 'InOut'}[{type}, {sizes}]",
    ]
    if is_defined:
        inside = " and ".join(f"0 <= {v} < {extent}" for v, extent in zip(pure, shape, strict=True))
        lines.append(f"{name}{point} = {dice.choice((f'{type}(2)', f'a{point} if {inside} else {type}(0)'))}")
    for _ in range(dice.choice((1, 1, 2))):
        lines += dice.choice((_scan, _scan, _scatter))(dice, name, type, shape, pure)
    if name == "f":
        lines.append(f"out{point} = f{point} + a{point}")
    if dice.random() < 0.3:
        lines += [f"more: Out[f32, {sizes}]", f"more{point} = f32({name}{point}) + p"]
    return "\n".join(lines) + "\n"


def run(seed):
    dice, text = random.Random(-seed), program(seed)
    names = [each for each in "MN" if each in text]
    typical = {each: dice.choice((3, 40, 4096, 1 << 18)) for each in names}
    automatic = planned(text, typical)
    assert len(planned(text + automatic.schedule_text(), typical).plan.steps) == len(automatic.plan.steps)
    pipeline, layout = compiled(text, typical, seed), dice.choice(("aligned", "aligned", "odd", "reversed"))
    for lengths in ((1, 1), (2, 4), (dice.randint(5, 12), dice.randint(100, 300))):
        sizes = dict(zip("MN", lengths if "N + 1" in text else dice.sample(lengths, 2), strict=True))
        sizes = {each: min(value, 40) if "N + 1" in text else value for each, value in sizes.items()}
        for device in ("emulator", "cpu"):
            check(pipeline, sizes, layout, device)


if __name__ == "__main__":
    os.environ.setdefault("VECC_VERIFY", "1")
    start, count = map(int, sys.argv[1:])
    failed = 0
    for seed in range(start, start + count):
        try:
            run(seed)
        except (AssertionError, vecc.Error, LookupError, ValueError, TypeError, AttributeError):
            failed += 1
            print(f"seed {seed}:\n{program(seed)}{traceback.format_exc(-3)}")
    sys.exit(f"{failed} of {count} failed" if failed else 0)
