"""Random schedules, nearly all of them legal."""

import re
from itertools import pairwise
from math import prod

from msgspec import Struct

from vecc.ir.types import ELEMENT_TYPES

_MOST_COPIES = 32
"""Of a body, by lanes and unrolling together. Compile time grows with it."""


class _Loop(Struct, eq=False):
    name: str | None
    """None for the inner part of `vectorize(v, n)` or `unroll(v, n)`."""
    trips: int | None
    is_ordered: bool = False
    is_ragged: bool = False
    role: str | None = None
    is_whole: bool = True


class _Loops:
    """One stage's loops, and the calls that have made them so."""

    def __init__(self, draft, stage, place, is_generator=False):
        self.draft, self.dice, self.place, self.calls = draft, draft.dice, place, []
        self.is_atomic = stage.may_be_atomic and bool(stage.loops) and self.dice.chance(0.7 if place == "root" else 0.2)
        self._stage, self._is_generator = stage, is_generator
        ordered = not (self.is_atomic or is_generator)
        # A function is computed only where it is read, so the extents of its loops are not known here.
        self.loops = [_Loop(v.name, None if stage.source.kind == "function" else v.trips) for v in stage.pure]
        self.loops += [_Loop(v.name, v.trips, ordered, v.is_ragged) for v in stage.loops]
        self._keeps_order = any(loop.is_ragged for loop in self.loops)
        self._has_own_tail = self._is_fused = False
        self._large_tile = None
        if self.is_atomic:
            self.calls.append("atomic()")

    def _tail(self, loop, factor):
        tails = {"": 5, ', tail="guard"': 1}
        if not self._stage.is_update and not self._is_generator:
            tails[', tail="shift_inwards"'] = 3
        divides = loop.trips is not None and loop.trips % factor == 0
        if divides or (self._stage.source.kind == "function" and not self._stage.loops):
            tails[', tail="round_up"'] = 1.5
        return self.dice.weighted(tails)

    def _divide(self, loop, factor):
        trips = None if loop.trips is None else -(-loop.trips // factor)
        parts = [
            _Loop(self.draft.name("v"), n, loop.is_ordered, loop.is_ragged, is_whole=False) for n in (trips, factor)
        ]
        position = self.loops.index(loop)
        self.loops[position : position + 1] = parts
        return parts

    def _split(self, loop, factor, tail=None):
        tail = self._tail(loop, factor) if tail is None else tail
        outer, inner = self._divide(loop, factor)
        self.calls.append(f"split({loop.name}, {outer.name}, {inner.name}, {factor}{tail})")
        return outer, inner

    def _free(self):
        return [loop for loop in self.loops if not loop.role and not loop.is_ordered and not loop.is_ragged]

    def _reorder(self, loops):
        ordered = iter([loop for loop in self.loops if loop.is_ordered])
        loops = [next(ordered) if loop.is_ordered else loop for loop in loops]
        named = [loop for loop in loops if loop.name]
        hides_order = any(loop.is_ordered and not loop.name for loop in loops)
        if named != [loop for loop in self.loops if loop.name] and not self._keeps_order and not hides_order:
            self.calls.append(f"reorder({', '.join(loop.name for loop in named)})")
            self.loops = [named.pop(0) if loop.name else loop for loop in self.loops]

    def _copy(self, role, loop):
        """Vectorize or unroll a loop, or a piece of it."""
        dice = self.dice
        room = _MOST_COPIES // prod(each.trips for each in self.loops if each.role in ("vectorize", "unroll"))
        if loop.trips and loop.trips <= min(room, 16 if role == "vectorize" else 4) and dice.chance(0.7):
            loop.role = role
            self.calls.append(f"{role}({loop.name})")
            return
        factor = min(
            room, dice.choice((1, 2, 2, 3, 4, 4, 4, 4, 5, 6, 8, 8, 16) if role == "vectorize" else (2, 2, 3, 4))
        )
        tail = self._tail(loop, factor)
        is_first = not any(each.role for each in self.loops) and loop.is_whole and not self._keeps_order
        if role == "vectorize" and is_first and self.place == "root" and not self._is_generator and dice.chance(0.3):
            tail, self._has_own_tail = f', tail="{dice.choice(("spread", "peel"))}"', True
        if dice.chance(0.5):
            inner = self._split(loop, factor, tail)[1]
            self.calls.append(f"{role}({inner.name})")
        else:
            outer, inner = self._divide(loop, factor)
            outer.name, inner.name = loop.name, None
            self.calls.append(f"{role}({loop.name}, {factor}{tail})")
        inner.role = role

    def _slide(self, loop):
        inner = self._split(loop, self.dice.choice((2, 3, 5, 8)))[1]
        self.calls.append(f"slide({inner.name})")
        inner.role = "slide"

    def _shuffle(self):
        dice, plain = self.dice, [loop for loop in self.loops if not loop.role]
        action = dice.choice(("split", "fuse", "reorder", "tile"))
        free = self._free()
        if action == "split":
            self._split(dice.choice(plain), dice.choice((1, 2, 3, 4, 5, 8, 16)))
        elif action == "reorder":
            self._reorder(dice.sample(self.loops, len(self.loops)))
        elif len(free) >= 2 and not self._keeps_order:
            position = dice.randrange(len(free) - 1)
            outer, inner = free[position : position + 2]
            if action == "tile":
                self._tile("tile", [outer, inner], [dice.choice((2, 3, 4, 8)) for _ in "ab"])
                return
            trips = None if None in (outer.trips, inner.trips) else outer.trips * inner.trips
            self.loops[self.loops.index(outer)] = fused = _Loop(self.draft.name("v"), trips, is_whole=False)
            self.loops.remove(inner)
            self._is_fused = True
            self.calls.append(f"fuse({outer.name}, {inner.name}, {fused.name})")

    def _tile(self, call, loops, factors):
        may_shift = not (self._stage.is_update or self._is_generator or self._has_own_tail)
        tail = ', tail="shift_inwards"' * (may_shift and self.dice.chance(0.25))
        outers, inners = zip(*map(self._divide, loops, factors), strict=True)
        parts = iter([*outers, *inners])
        self.loops = [next(parts) if loop in (*outers, *inners) else loop for loop in self.loops]
        self.calls.append(
            f"{call}({', '.join([*(v.name for v in (*loops, *outers, *inners)), *map(str, factors)])}{tail})"
        )
        return outers, inners

    def _mark(self, role, loops, options=""):
        for loop in loops:
            loop.role = role
        if loops:
            self.calls.append(f"gpu_{role}({', '.join(loop.name for loop in loops)}{options})")

    def _map_to_gpu(self):
        dice = self.dice
        chosen = self._free()[-dice.choice((1, 2, 2, 3)) :]
        if self._is_generator:
            chosen = chosen[-1:]
        factors = [dice.choice((1, 2, 3, 4)) for _ in chosen[1:]] + [dice.choice((2, 4, 7, 8, 16, 32, 32, 64))]
        has_blocks = self.place == "root" and (not self._is_generator or dice.chance(0.3))
        if has_blocks and len(chosen) <= 2 and not self._keeps_order and dice.chance(0.4):
            for role, loops in zip(("blocks", "threads"), self._tile("gpu_tile", chosen, factors), strict=True):
                for loop in loops:
                    loop.role = role
        else:
            if self.place == "block" and dice.chance(0.5):
                threads = chosen
            else:
                tail = "" if self._has_own_tail else None
                threads = [self._split(loop, factor, tail)[1] for loop, factor in zip(chosen, factors, strict=True)]
            steps = f", steps={dice.randint(2, 4)}" * (len(threads) == 1 and dice.chance(0.2))
            if not steps and dice.chance(0.25):
                steps = f", threads={dice.choice((1, 2, 3, 8, 32))}, unroll={dice.choice((1, 2, 3))}"
                steps += ', order="backwards"' * dice.chance(0.4)
            self._mark("threads", threads, steps + ', axis="y"' * (self._is_generator and dice.chance(0.3)))
            if has_blocks:
                self._mark("blocks", self._free()[:3] if dice.chance(0.9) else self._free()[-1:])
        if (not self._is_generator or has_blocks) and not (self._has_own_tail and self._stage.loops):
            rank = {
                "blocks": 0,
                "threads": 2,
                None: dice.choice((1, 3, 3)),
                "slide": 3.5,
                "unroll": 4,
                "vectorize": dice.choice((4, 5)),
            }
            self._reorder(sorted(self.loops, key=lambda loop: rank[loop.role]))

    def _tile_for_cpu(self):
        """Tiles far larger than a GPU's, which one thread walks."""
        dice, loops = self.dice, self._free()[-2:]
        factors = [dice.choice((4, 8, 32, 64, 128)) for _ in loops[1:]] + [dice.choice((64, 100, 256, 512, 1024))]
        if len(loops) == 1:
            outers, inners = zip(self._split(loops[0], factors[0] * dice.choice((4, 16, 64))), strict=True)
        else:
            outers, inners = self._tile("tile", loops, factors)
        if dice.chance(0.8):
            self.calls.append(f"vectorize({inners[-1].name}, {dice.choice((4, 8, 16, 16))})")
        self._mark("blocks", outers)
        self.draft.shortest_tile, self._large_tile = 64, outers[-1].name

    def schedule(self):
        dice = self.dice
        if self.draft.theme == "tiles" and self._free() and not self._stage.loops:
            if self.place == "root":
                self._tile_for_cpu()
            elif dice.chance(0.8):
                self.calls.append(f"vectorize({self._free()[-1].name}, {dice.choice((4, 8, 16, 16))})")
            return
        for _ in range(dice.choice((0, 0, 0, 1, 1, 2))):
            self._shuffle()
        for probability in (0.7, 0.15):
            if (free := self._free()) and dice.chance(probability) and not self._has_own_tail:
                self._copy("vectorize", free[-1] if dice.chance(0.8) else dice.choice(free))
        plain = [loop for loop in self.loops if not loop.role and (loop.is_whole or not self._has_own_tail)]
        if plain and dice.chance(0.25):
            self._copy("unroll", dice.choice(plain))
        plain = [loop for loop in plain if loop in self.loops and not loop.role]
        if plain and dice.chance(0.2):
            self._slide(dice.choice(plain))
        if self._free() and self.place != "thread" and dice.chance(0.75 if self.place == "root" else 0.5):
            self._map_to_gpu()
        blocks = [loop for loop in self.loops if loop.role == "blocks"]
        small = all(extent and extent.constant for extent in self._stage.source.shape)
        if self.is_atomic and self._stage.accumulates and blocks and small and dice.chance(0.7):
            sizes = (", elements=3", ", elements=300, replicas=32", ", elements=1024, replicas=3", ", slots=8")
            options = dice.choice(("", *sizes))
            self.calls.append(f"privatize({blocks[-1].name}{options})")

    def sites(self):
        """The loops at which something of a bounded size can be computed, each with where that would be."""
        if self._large_tile:
            return [(self._large_tile, "thread")]
        found = []
        for n, loop in enumerate(self.loops):
            around, within = self.loops[: n + 1], self.loops[n + 1 :]
            if loop.name and all(each.trips and each.role != "blocks" and not self._is_fused for each in within):
                is_shared = any(each.role == "threads" for each in within)
                in_thread = any(each.role == "threads" for each in around)
                if not (is_shared and in_thread) and prod(each.trips for each in within) <= (4096 if is_shared else 32):
                    found.append((loop.name, "block" if is_shared and self.place != "thread" else "thread"))
        return found


def write_schedule(draft):
    """The lines of a schedule for the algorithm in `draft`. Consumers are scheduled before what they read."""
    dice, lines, sites = draft.dice, [], {}
    for source in reversed(dict.fromkeys(stage.source for stage in draft.stages)):
        stages = [stage for stage in draft.stages if stage.source is source]
        place = _place(draft, source, stages, sites, lines)
        for stage in stages if place else ():
            lines += _schedule_stage(draft, stage, place, sites)
    for source in (each for each in draft.sources if each.kind == "In" and each.shape):
        if (site := _site_for(dice, source, sites)) and dice.chance(0.35):
            lines.append(_stage_copy(draft, source, *site[:2]))
    for first, second in pairwise(draft.stages):
        are_outputs = "function" not in (first.source.kind, second.source.kind)
        shared = first.source is second.source or second in first.source.readers
        if are_outputs and not shared and dice.chance(0.6):
            lines.append(f"{second.handle}.compute_with({first.handle})")
    return lines


def _keep_order(draft, stage):
    """The calls for a scan or a scatter."""
    dice, calls = draft.dice, []
    if stage.kind == "scatter":
        return dice.choice(
            ("sort()", "sort(sparse=True)", "invert()", "sort()" if stage.accumulates else "last_writer()")
        )
    step = stage.loops[0].name
    if dice.chance(0.2):
        return f"chunk({step}, {draft.name('v')}, {dice.choice((1, 5, 64))})"
    if stage.pure and dice.chance(0.7):
        chain, inner = dice.choice(stage.pure).name, draft.name("v")
        calls.append(f"split({chain}, {chain}, {inner}, {dice.choice((1, 3, 8, 40))}).gpu_threads({inner})")
        others = [each.name for each in stage.pure]
        calls.append(f"reorder({', '.join([*others, *dice.sample([step, inner], 2)])})")
    options = ("", f", movers={dice.choice((7, 32, 96))}", ", movers=64, width=2", f", threads={dice.choice((2, 16))}")
    scan = f"scan({step}, {dice.choice((1, 3, 8, 16))}{dice.choice(options)})"
    return ".".join([*calls, scan])


def _schedule_stage(draft, stage, place, sites):
    is_plain = len(stage.loops) == 1 and not stage.generators and not stage.loops[0].is_ragged
    if stage.kind in ("scan", "scatter") and is_plain and place == "root" and draft.dice.chance(0.3):
        return [f"{stage.handle}.{_keep_order(draft, stage)}"]
    dice, loops = draft.dice, _Loops(draft, stage, place)
    generator = stage.generators[0] if len(stage.generators) == 1 and dice.chance(0.85) else None
    shares = generator and place == "root" and not stage.is_update and dice.chance(0.7)
    if loops.loops and dice.chance(0.3 if shares else 0.85 if place == "root" else 0.6):
        loops.schedule()
        sites[stage] = loops.sites()
    chains = [[stage.handle, *loops.calls]]
    if generator:
        generator.handle = f"{stage.handle}.reduction(0)"
        inner = _Loops(draft, generator, "root" if shares else "thread", is_generator=True)
        inner.schedule()
        whole = [each for each in generator.loops if not each.is_ragged]
        if shares and whole and not any("gpu_blocks" in call or "gpu_tile" in call for call in inner.calls):
            runs = f"{dice.choice(whole).name}, {dice.choice((2, 5, 16, 40))}, multiple={dice.choice((1, 3, 16))}"
            if dice.chance(0.4) and not any(each.is_ragged for each in generator.loops):
                return [f"{generator.handle}.partials({runs})", *(".".join(each) for each in chains if len(each) > 1)]
        sites[generator] = [(loop, "thread") for loop, _ in inner.sites()]
        chains.append([generator.handle, *inner.calls])
    return [".".join(chain) for chain in chains if len(chain) > 1]


def _is_read_nearby(source, host):
    """Whether a tile of `host` is likely to read a tile of `source` whose size is a constant."""
    loops = [loop for stage in (host, *host.generators) for loop in stage.loops]
    long_loops = {loop.name for stage in host.generators for loop in stage.loops if loop.extent.size}
    for extent, indices in zip(source.shape, zip(*(each for _, each in source.visits), strict=True), strict=True):
        moving = {re.sub(r" [+-] \d+\b", "", index) for index in indices}
        words = set(re.findall(r"\w+|%", " ".join(moving)))
        if not (extent and extent.constant) and (len(moving) > 1 or words & {"%", *long_loops}):
            return False
    return not any(loop.is_ragged for loop in loops)


def _site_for(dice, source, sites):
    """A stage or generator that makes all reads of `source`, one of its loops, and where that loop runs; or None."""
    hosts = [*set(source.readers)]
    if len(hosts) != 1 or any(loop.is_ragged for loop in hosts[0].loops):
        return None
    hosts += source.generators - {None} if len(source.generators) == 1 else ()
    found = [(host, *site) for host in hosts if _is_read_nearby(source, host) for site in sites.get(host, ())]
    return dice.choices(found, [4 if place == "block" else 1 for *_, place in found])[0] if found else None


def _place(draft, source, stages, sites, lines):
    """Where the function is computed, or None if it has no loops to schedule."""
    dice = draft.dice
    if source.kind != "function":
        return "root"
    is_pointwise = all(len(stage.pure) == len(source.shape) for stage in stages)
    is_small = all(extent and extent.constant for extent in source.shape)
    has_old_names = any(each.wraps is source for each in draft.sources) and len(stages) > 1
    site = _site_for(dice, source, sites)
    if site and (is_pointwise or is_small) and not has_old_names and dice.chance(0.9):
        host, loop, place = site
        lines.append(f"{source.name}.compute_at({host.handle}, {loop})")
        source.is_recomputed = True
        return place
    if len(stages) == 1 and dice.chance(0.5):
        source.is_recomputed = dice.chance(0.6) and draft.theme != "sums"
        lines += [f"{source.name}.inline()"] * source.is_recomputed
        return None
    lines.append(f"{source.name}.compute_root()")
    if len(source.shape) > 1 and dice.chance(0.2):
        names = [each.name for each in stages[0].pure]
        lines.append(f"{source.name}.store_order({', '.join(dice.sample(names, len(names)))})")
    return "root"


def _stage_copy(draft, source, host, loop):
    text = f"{source.name}.{draft.dice.choice(('stage_at', 'stage_at', 'pad_at'))}({host.handle}, {loop})"
    if draft.dice.chance(0.5):
        return text
    lanes = max(2, 16 // ELEMENT_TYPES[source.types[0]].bytes >> draft.dice.randint(0, 1))
    tail = draft.dice.choice(("guard", "shift_inwards"))
    return f'{text}.vectorize(_{len(source.shape) - 1}, {lanes}, tail="{tail}")'
