"""About how many registers `ptxas` gives a thread. It was fitted, roughly, to the sample pipelines."""

from __future__ import annotations

MOST_REGISTERS = 255
WORDS_IN_FLIGHT = 96
"""What a thread loads before it first waits."""
_BASE_REGISTERS, _LIVE_SHARE = 18, 0.7


def registers_for(words: float, later_share: float) -> float:
    """For code that handles so many words. Of those past `WORDS_IN_FLIGHT`, `later_share` are alive at once."""
    first = min(words, WORDS_IN_FLIGHT)
    return _BASE_REGISTERS + _LIVE_SHARE * first + later_share * (words - first)
