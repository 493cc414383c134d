"""The schedules that `vecc tune` tries: those that come of overruling the search's decisions, one more at a time."""

from __future__ import annotations

import heapq
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from vecc.driver import Program, interface_of
from vecc.ir.errors import Error
from vecc.schedule.auto.search import Ranking
from vecc.schedule.directives.text import for_target
from vecc.sources import TextSource
from vecc.targets import Options

Picks = tuple[tuple[str, str], ...]

_HOPELESS = 8
"""An option that is predicted to take this many times as long as the chosen one is not worth the time to try."""


class Candidate(NamedTuple):
    block: str
    """Its directives, as they would stand in the file."""
    picks: Picks
    rankings: dict[str, Ranking]

    @property
    def label(self) -> str:
        return "; ".join(f"{question}: {label}" for question, label in self.picks) or "the compiler's choice"


class Candidates:
    """The most promising come first. Each schedule comes once, and is valid at every size."""

    def __init__(self, source: TextSource, options: Options) -> None:
        """`options` has the class of the call."""
        self._source, self._options, self._pipeline = source, options, source.pipeline(options)
        self._order = count()
        self._waiting: list[tuple[float, int, Picks]] = [(0, next(self._order), ())]
        self._seen_picks: set[frozenset[tuple[str, str]]] = set()
        self._seen_blocks: set[str] = set()

    def __len__(self) -> int:
        """At most so many are left, unless `build_on` adds more."""
        return len(self._waiting)

    def take(self) -> Candidate | None:
        """None if the next is refused, or the same as an earlier one."""
        picks = heapq.heappop(self._waiting)[-1]
        for constants in dict.fromkeys([self._options.constants, ()]):
            with suppress(Error):
                return self._if_new(self._candidate(replace(self._options, constants=constants, picks=picks)))
        return None

    def _candidate(self, options: Options) -> Candidate:
        program = Program(self._pipeline, options)
        block = for_target(program.first_choices_text(), options.target.name)
        if options.constants:  # The directives may rely on one, and the file must take any size.
            pasted = replace(self._source, text=f"{self._source.text}\n{block}")
            interface_of(pasted.pipeline(options), replace(options, constants=(), picks=()))
        return Candidate(block, options.picks, program.rankings)

    def _if_new(self, candidate: Candidate) -> Candidate | None:
        is_new = candidate.block not in self._seen_blocks
        self._seen_blocks.add(candidate.block)
        return candidate if is_new else None

    def build_on(self, candidate: Candidate) -> None:
        """Adds each that differs from it in one decision."""
        for question, ranking in candidate.rankings.items():
            (_, chosen_seconds), *others = ranking.items()
            for label, seconds in others:
                picks = tuple((dict(candidate.picks) | {question: label}).items())
                if frozenset(picks) not in self._seen_picks and seconds <= _HOPELESS * chosen_seconds:
                    self._seen_picks.add(frozenset(picks))
                    ratio = seconds / chosen_seconds if chosen_seconds else 1
                    heapq.heappush(self._waiting, (ratio, next(self._order), picks))
