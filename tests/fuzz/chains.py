"""Random chains of stencils, which the automatic schedule puts in tiles. `python -m tests.fuzz.chains FIRST COUNT`."""

import os
import random
import sys

import vecc
from tests.support import DEVICE, assert_agrees
from vecc.driver import compile_source
from vecc.sources import TextSource
from vecc.targets import Options, find_target, gpu_target

_WRAPPERS = ("clamp_edges({}, shape={})", "mirror_edges({}, shape={})", "wrap_edges({}, shape={})")
_WRAPPERS += ("constant_edges({}, 3, shape={})", "{0}", "{0}")
_SIZES = {"z": "D", "y": "H", "x": "W", "c": "3"}


def random_chain(dice, has_updates=False):
    axes = dice.choice(("yx", "yx", "yx", "x", "yxc", "zyx"))
    point, shape = ", ".join(axes), ", ".join(_SIZES[axis] for axis in axes)
    type, usual = dice.choice(("u8", "i16", "f32", "f32", "i32", "f64")), dice.choice(_WRAPPERS)
    lines = [f"src: In[{type}, {shape}]", f"f0 = {dice.choice(_WRAPPERS[:4]).format('src', f'({shape},)')}"]
    count = dice.randint(2, 5)
    lines += [f"u: InOut[{type}, {shape}]"] * has_updates
    for n in range(1, count + 1):
        source = (usual if dice.random() < 0.7 else dice.choice(_WRAPPERS)).format(f"f{n - 1}", f"({shape},)")
        taps = _taps(dice, "f0" if n == 1 else source, axes)
        taps += [f"f{dice.randrange(n)}[{point}]"] * (dice.random() < 0.3)
        value = " + ".join(taps) if dice.random() < 0.8 else f"{taps[0]} if {taps[1]} > 1 else {' - '.join(taps)}"
        if dice.random() < 0.25:
            value = _window(dice, "f0" if n == 1 else source, axes, type)
        if n > 1 and dice.random() < 0.25:
            lines += [f"p{n}[{point}] = {value}", f"q{n}[{point}] = {' * '.join(taps[:2])}"]
            value = " + ".join(tap + " - " + tap.replace("p", "q") for tap in _taps(dice, f"p{n}", axes))
        if has_updates and dice.random() < 0.4:
            lines.append(f"u{n} = {dice.choice(_WRAPPERS[:4]).format('u', f'({shape},)')}")
            value = f"({value}) + {' + '.join(_taps(dice, dice.choice(('f0', f'u{n}')), axes))}"
        lines.append(f"f{n}[{point}] = {value}")
        if has_updates and dice.random() < 0.6:
            lines += _side_effect(dice, n, axes, f"Out[{type}, {shape}]")
    for n in range(dice.choice((1, 1, 2))):
        lines += [f"out{n}: Out[{type}, {shape}]", f"out{n}[{point}] = f{count}[{point}] * {n + 1}"]
    return "\n".join(lines) + "\n"


def _side_effect(dice, n, axes, declaration):
    """An update in place, or one more output, in the middle of the chain."""
    point, source = ", ".join(axes), f"f{dice.randint(max(n - 1, 0), n)}"
    value = " + ".join(_taps(dice, source, axes)) if dice.random() < 0.6 else f"{source}[{point}]"
    if dice.random() < 0.6:
        return [f"u[{point}] += {value}"]
    return [f"side{n}: {declaration}", f"side{n}[{point}] = {value}"]


def _taps(dice, source, axes):
    forms = {}
    for axis in axes.replace("c", ""):
        low = dice.choice((-3, -2, -1, -1, 0, 2))
        offsets = range(low, dice.choice((abs(low), abs(low), low + 2)) + 1) if dice.random() < 0.7 else [0]
        scaled = dice.choice(("{} + {}",) * 10 + ("2 * {} + {}", "({} + {}) // 2"))
        forms[axis] = [scaled.format(axis, offset) for offset in offsets]
    points = [[dice.choice(forms.get(axis, [axis])) for axis in axes] for _ in range(dice.randint(2, 6))]
    return [f"{source}[{', '.join(point)}]" for point in points]


def _window(dice, source, axes, type):
    """Never a float sum, whose order is the compiler's to choose."""
    slid = dice.sample(axes.replace("c", ""), dice.randint(1, min(2, len(axes))))
    point = ", ".join(f"{axis} + k{axis}" if axis in slid else axis for axis in axes)
    loops = " ".join(f"for k{axis} in range({dice.choice((-4, -4, -7, 0))}, {dice.choice((5, 5, 9))})" for axis in slid)
    return f"{type}({dice.choice(('max', 'min' if type[0] == 'f' else 'sum'))}({source}[{point}] {loops}))"


def check_chain(seed, device=DEVICE):
    dice = random.Random(seed)
    text = random_chain(dice, has_updates=seed % 3 == 2)
    typical = {"D": 128, "H": dice.choice((64, 512, 2048)), "W": dice.choice((64, 512, 4096))}
    target = find_target("cpu") if device == "cpu" else gpu_target("cuda", "sm_90")
    options = Options(target, sizes=tuple(typical.items()), random_picks=seed)
    pipeline = vecc.Pipeline(TextSource("chain.vp", text), options)
    program = compile_source(text, "chain.vp", options)
    pasted = compile_source(text + program.schedule_text(), "chain.vp", options)
    # On a CPU, a schedule keeps short windows from getting functions of their own.
    is_alike = len(pasted.plan.steps) == len(program.plan.steps) or (device == "cpu" and " in range(" in text)
    assert is_alike, f"seed {seed}:\n{text}{program.schedule_text()}"
    for layout in ("aligned", "aligned", dice.choice(("odd", "reversed"))):
        sizes = {name: dice.choice((1, 2, 3, 17, 33, 65, 130)) for name in "HW"} | {"D": dice.choice((1, 2, 9))}
        try:
            assert_agrees(pipeline, sizes, layout, device=device)
        except Exception as error:
            error.add_note(f"seed {seed}, {device}, {sizes}, {layout}:\n{text}")
            raise


if __name__ == "__main__":
    os.environ["VECC_VERIFY"] = "1"
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check_chain(seed)
        check_chain(seed, "cpu")
