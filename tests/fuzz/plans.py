"""Schedule and lower programs for large and odd sizes, and run nothing: `python -m tests.fuzz.plans FIRST COUNT`.

The search must give every valid program kernels that lowering and the verifier accept. Without runs, that can be tried
on twenty times as many programs, and with constant sizes that no run could afford.
"""

import os
import random
import re
import sys

import vecc
from tests.fuzz.cases import generate
from vecc.driver import Program, interface_of
from vecc.sources import TextSource
from vecc.targets import Options, find_target, gpu_target

_SHORT_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16)


def _sizes(dice, names):
    """Together they make an array that a GPU could hold. Also gives the names of those that are constants."""
    doublings, sizes, constants = dice.randint(14, 26), {}, []
    for name in dice.sample(names, len(names)):
        is_last = len(sizes) == len(names) - 1
        if not is_last and dice.random() < 0.4:
            sizes[name], is_constant = dice.choice(_SHORT_EXTENTS), True
        else:
            power = 1 << max(1, doublings if is_last else dice.randint(0, max(doublings, 0)))
            is_constant = dice.random() < 0.3
            sizes[name] = dice.choice((power, power * 3 // 4, power * 3 // 4 + 1)) if is_constant else power
        doublings -= sizes[name].bit_length() - 1
        constants += [name] * is_constant
    return sizes, constants


def check_plan(seed):
    case, dice = generate(seed, is_automatic=True), random.Random(seed)
    sizes, constants = _sizes(dice, [name for name in case.scalars[0] if not name.startswith("p_")])
    text = re.sub(r"^assume\(.*\n", "", case.text, flags=re.MULTILINE)
    text += "".join(f"assume({name} == {sizes[name]})\n" for name in constants)
    others = [find_target("cpu", "x86-64-v3"), find_target("cpu", "x86-64-v4"), gpu_target("amdgcn", "gfx90a")]
    target = dice.choice([gpu_target("cuda", case.arch)] * 4 + others)
    options = Options(target, sizes=tuple(sizes.items()), random_picks=dice.choice((None, seed)))
    try:
        interface_of(pipeline := TextSource("plan.vp", text).pipeline(options), options)
    except vecc.Error:
        return  # The program is wrong under any schedule.
    try:
        program = Program(pipeline, options)
        for step in program.plan.steps:
            program.kernel(step, dice.choice((step.variants[0], dice.choice(step.variants))))
    except Exception as error:
        error.add_note(f"seed {seed}, {target.name} {target.arch}, {sizes}, picks {options.random_picks}:\n{text}")
        raise


if __name__ == "__main__":
    os.environ["VECC_VERIFY"] = "1"
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check_plan(seed)
