"""A program with all that is needed to run it again: options, sizes, layouts and the seed of its data."""

import json
import re

from msgspec import Struct, field, to_builtins

from tests.fuzz.draft import THEMES, Dice, Draft
from tests.fuzz.expressions import is_float
from tests.fuzz.loop_updates import write_loop_updates
from tests.fuzz.programs import Algorithm
from tests.fuzz.rows import write_rows
from tests.fuzz.schedules import write_schedule
from tests.fuzz.self_reads import write_self_reads
from tests.fuzz.sizes import Cost, large_sizes
from tests.fuzz.sums import RELATIVE_ERROR, write_sum
from vecc.ir.types import ELEMENT_TYPES

_ARCHS = {"sm_80": 4, "sm_75": 1, "sm_86": 0.5, "sm_89": 0.5, "sm_90": 2, "sm_100": 2, "sm_120": 1}
_SHARES = {"report": 0.04, "ptxas": 0.02, "amdgcn": 0.015, "fixes": 0.008, "schedule": 0.04}
"""The oracles that are too slow for every program, each with the share of programs that it sees."""
ORACLES = ("emulator", "cpu", *_SHARES)
_EFFORTS = {1: 0.87, 6: 0.11, 36: 0.019, 220: 0.001}
"""How much larger than usual a program's large run is, with the share of programs."""
_MOST_PRIVATE_ELEMENTS = 2e10
"""Past this, a schedule that clears a large histogram in every small block would be taken for a hang."""
_SCHEDULED = {"anything": 0.5, "tiles": 0.6, "sums": 0.25, "histogram": 0.4}
_WRITERS = {"rows": write_rows, "self_reads": write_self_reads, "loop_updates": write_loop_updates}
"""Of the themes that get no written schedule."""
PERIODS = {"self_reads": 12, "folds": 40, "loop_updates": 23}
"""One seed in so many has that theme."""
_THEMES_WITH_FOLDS = {"reduction": 5, "rows": 3, "anything": 1, "stages": 1, "siblings": 1}
_SMALL_STACK_KIB, _USUAL_STACK_KIB = 128, 8192
_USUAL_CHARACTERS = 190
_SETTINGS = re.compile(r"^# fuzz: (.*)\n", re.MULTILINE)


class Case(Struct, frozen=True):
    text: str
    scalars: list[dict]
    """The sizes and parameters of each run."""
    layouts: dict[str, str] = field(default_factory=dict)
    """A buffer that is not named is aligned."""
    arch: str = "sm_80"
    specialize: bool = True
    oracles: list[str] = field(default_factory=lambda: ["emulator", "cpu"])
    seed: int = 0
    large: list[dict] = field(default_factory=list)
    """More runs, which the emulator gives up after `emulator_seconds` of CPU time."""
    emulator_seconds: float = 0
    cpu_archs: list[str] = field(default_factory=list)
    """With none, all that the host can run."""
    placements: list[list] = field(
        default_factory=lambda: [["end", _USUAL_STACK_KIB, 0], ["start", _SMALL_STACK_KIB, 32]]
    )
    """Each CPU run is made in all of these. One has the side of the arrays that touches an unmapped page, the KiB of
    the calling thread's stack, and the bytes by which its stack pointer is moved."""
    sum_error: float = 0
    """The relative error that each output may have. With one, no input is negative or infinite."""

    typical: dict[str, int] = field(default_factory=dict)
    """The sizes that it is scheduled for. With none, each run is scheduled for its own."""
    picks: int | None = None
    """A seed for the search, which then takes any candidate and not the cheapest."""

    def __str__(self):
        """A `.vp` file, with the rest in a comment."""
        plain = to_builtins(Case("", None))
        settings = {key: value for key, value in to_builtins(self).items() if key != "text" and value != plain[key]}
        return f"{self.text.rstrip()}\n# fuzz: {json.dumps(settings)}\n"

    @classmethod
    def parse(cls, text):
        return cls(_SETTINGS.sub("", text), **json.loads(_SETTINGS.search(text)[1]))


def _write_algorithm(dice, theme):
    """Compile time grows with the text, and five archs pay it. So the longer a program, the likelier it is redrawn."""
    while True:
        widest = dice.choice((dice.randint(1, 20), dice.randint(20, 80), dice.randint(60, 150), dice.randint(130, 600)))
        tallest = dice.randint(1, 9) if widest > 80 or dice.chance(0.6) else dice.randint(10, 70)
        sizes = {"W": widest, "H": tallest, "K": dice.choice((2, 3, 5, 9, 33))}
        own = dice.weighted(_THEMES_WITH_FOLDS) if theme == "folds" else theme or dice.weighted(THEMES)
        draft = Draft(dice, sizes, own, has_folds=theme == "folds")
        if draft.theme == "sums":
            write_sum(draft)
        elif draft.theme in _WRITERS:
            _WRITERS[draft.theme](draft)
            return draft
        else:
            Algorithm(draft).write()
        length = sum(len(line) for line in draft.lines if not line.startswith("TABLE"))
        if dice.chance((_USUAL_CHARACTERS / length) ** 2):
            return draft


def generate(seed, is_automatic=False, theme=None):
    """With `is_automatic`, the program has no schedule of its own."""
    dice = Dice(seed)
    theme = theme or next((name for name, period in PERIODS.items() if (seed + 1) % period == 0), None)
    draft = _write_algorithm(dice, theme)
    is_scheduled = dice.chance(0 if draft.theme in _WRITERS else _SCHEDULED.get(draft.theme, 0.8))
    schedule = write_schedule(draft) if is_scheduled and not is_automatic else []
    specialize = dice.chance(0.85)
    layouts = _layouts(draft, specialize)
    (effort,) = dice.choices(list(_EFFORTS), list(_EFFORTS.values()))
    choices = (draft.sizes, _smaller(dice, draft.sizes), large_sizes(draft, layouts, effort))
    runs = [_scalars(draft, sizes) for sizes in choices]
    facts = _facts(draft, layouts, runs) if dice.chance(0.25 if specialize else 0.7) else []
    text = "\n".join([*draft.declarations, *(f"assume({fact})" for fact in facts), *draft.lines, *schedule]) + "\n"
    oracles = ["emulator", "cpu", *(name for name, share in _SHARES.items() if dice.chance(share))]
    cost = Cost(draft, layouts, choices[2])
    is_for_emulator = cost.points() <= 300_000 * effort and dice.chance(0.5)
    is_too_slow = "privatize(" in text and cost.private_elements() > _MOST_PRIVATE_ELEMENTS
    return Case(
        text,
        runs[:2],
        layouts,
        dice.weighted(_ARCHS),
        specialize,
        # One thread of the emulator would take minutes to walk a CPU's tile.
        oracles if draft.shortest_tile == 1 else ["cpu"],
        seed,
        large=[] if is_too_slow else runs[2:],
        emulator_seconds=round(0.1 * min(effort, 15), 1) * is_for_emulator,
        placements=_placements(dice),
        sum_error=RELATIVE_ERROR * (draft.theme == "sums"),
        typical=_typical_sizes(dice, draft) if dice.chance(0.9 if draft.theme == "self_reads" else 0.5) else {},
        picks=dice.randrange(1000) if dice.chance(0.6) else None,
    )


def _typical_sizes(dice, draft):
    """They have nothing to do with the real ones. Together they make an array that a GPU could hold."""
    names, doublings, sizes = dice.sample(draft.declared_sizes, len(draft.declared_sizes)), dice.randint(8, 28), {}
    for name in names:
        own = doublings if name is names[-1] else dice.randint(0, doublings)
        sizes[name], doublings = 1 << own, doublings - own
    return sizes | {name: 1 << dice.randint(0, 8) for name in {"p_i32"} & draft.parameters.keys()}


def _placements(dice):
    """The shifts are 32 bytes apart, so a stack array on a multiple of 32 is off a multiple of 64 in one of them."""
    stacks, shift = dice.sample((_SMALL_STACK_KIB, _USUAL_STACK_KIB), 2), dice.choice((0, 16))
    return [list(each) for each in zip(dice.sample(("start", "end"), 2), stacks, (shift, shift + 32), strict=True)]


def _smaller(dice, sizes):
    """An empty array is often refused, and then tests little, so it is rare."""
    return {name: 0 if dice.chance(0.06) else dice.randint(1, dice.choice((min(n, 5), n))) for name, n in sizes.items()}


def _scalars(draft, sizes):
    dice, scalars = draft.dice, {name: sizes[name] for name in draft.declared_sizes}
    for name, type in draft.parameters.items():
        limits = ELEMENT_TYPES[type]
        if is_float(type):
            scalars[name] = dice.choice((0.0, 0.5, -1.25, 3.0, 100.0))
        elif type == "bool":
            scalars[name] = dice.chance(0.5)
        elif type == "i32":
            # This one also moves indices.
            scalars[name] = dice.randint(-9, 17)
        else:
            scalars[name] = dice.choice((0, 1, 3, limits.min, limits.max, dice.randint(limits.min, limits.max)))
    return scalars


def _layouts(draft, specialize):
    dice = draft.dice
    contiguous = ["aligned", "dense", "offset", "odd", *(f"{name}+{dice.randint(1, 15)}" for name in ("dense", "odd"))]
    families = {("aligned",): 5, ("dense",): 1.5, tuple(contiguous): 4}
    is_often_strided = draft.theme in ("sums", "histogram")
    families[(*contiguous, "reversed", "transposed", "stepped", "stepped")] = (
        4 if is_often_strided else 1.2
    ) * specialize
    families[("reversed", "stepped")] = 3 * is_often_strided * specialize
    family = dice.weighted(families)
    layouts = {buffer.name: dice.choice(family) for buffer in draft.buffers}
    if dice.chance(0.7 if draft.theme == "sums" else 0.05):
        for buffer in (each for each in draft.buffers if each.kind == "In"):
            # Without variants, rows must be contiguous.
            axes = range(len(buffer.shape) - 2 * (not specialize))
            layouts[buffer.name] += "".join(f"*{axis}" for axis in axes if dice.chance(0.6))
    return {name: layout for name, layout in layouts.items() if layout != "aligned"}


def _facts(draft, layouts, runs):
    """Facts that hold in every run. Sizes are rounded to make some of them so."""
    dice, facts = draft.dice, []
    for name in [*draft.declared_sizes, *({"p_i32"} & draft.parameters.keys())]:
        form = dice.weighted({"none": 3, "multiple": 3, "fixed": 1, "range": 1})
        modulus = dice.choice((2, 4, 4, 8, 16) if name in ("W", "p_i32") else (2, 4))
        remainder = dice.choice((0, 0, 0, dice.randrange(modulus)))
        if form == "multiple":
            facts.append(f"{name} % {modulus} == {remainder}")
            for run in runs:
                run[name] += (remainder - run[name]) % modulus
        elif form == "fixed":
            value = _fixed_value(draft, layouts, runs, name)
            facts.append(f"{name} == {value}")
            for run in runs:
                run[name] = value
        elif form == "range":
            facts.append(f"{min(run[name] for run in runs)} <= {name} <= {max(run[name] for run in runs)}")
    for buffer in dict.fromkeys([*draft.sources, *(stage.source for stage in draft.stages)]):
        if buffer.kind in ("function", "edges", "alias") or not buffer.shape or dice.chance(0.3):
            continue
        name, last = buffer.name, len(buffer.shape) - 1
        true_of = {
            "aligned": [f"aligned({name}, {dice.choice((8, 16, 16, 16, 32))})", f"{name}.address % 16 == 0"],
            "dense": [f"dense({name})", f"dense({name}), {name}.address % 32 == 0"],
            "odd": [f"{name}.stride({last}) == 1"],
        }
        if options := true_of.get(layouts.get(name, "aligned")):
            facts.append(dice.choice(options))
    return facts


def _fixed_value(draft, layouts, runs, name):
    """Some thresholds apply only to a size that is a constant. Every run must then be able to afford it."""
    small, large = runs[0][name], runs[-1][name]
    cost = Cost(draft, layouts, draft.sizes | runs[0] | {name: large})
    if large < small or (cost.points() <= 100_000 and cost.longest_loops() <= 2100):
        return large
    return small
