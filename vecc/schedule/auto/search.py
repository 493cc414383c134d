"""Every decision of the automatic schedule: the cheapest of some options, unless the caller has picked another."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from typing import TypeVar

from vecc.targets import Options

T = TypeVar("T")
Ranking = dict[str, float]
"""The predicted seconds of each option, by its label, with the one that was taken first."""

NOTICEABLE = 0.97
"""A later option must take less than this share of an earlier one's time, so that noise decides nothing."""


class Search:
    def __init__(self, options: Options) -> None:
        self._picks, self._seed = dict(options.picks), options.random_picks
        self.rankings: dict[str, Ranking] = {}
        """For each question that had several answers."""

    def cheapest(self, question: str, options: Mapping[str, T], seconds: Callable[[T], float]) -> T:
        """List the simplest option first. The question and the labels must be the same in every process."""
        labels = list(options)
        if len(labels) == 1:
            return options[labels[0]]
        times = {label: seconds(option) for label, option in options.items()}
        best = labels[0]
        for label in labels:
            best = label if times[label] < NOTICEABLE * times[best] else best
        if self._seed is not None:
            best = labels[zlib.crc32(f"{self._seed} {question}".encode()) % len(labels)]
        if self._picks.get(question) in options:
            best = self._picks[question]
        self.rankings[question] = {label: times[label] for label in (best, *sorted(labels, key=times.__getitem__))}
        return options[best]
