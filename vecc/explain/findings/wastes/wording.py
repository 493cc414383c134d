"""Parts of an address, in a sentence."""

from __future__ import annotations

import re

from vecc.explain.report.model import ThreadStep

_LONGEST_TERMS = 80
_REGISTER = re.compile(r"%[a-z]+\d|steps_of_|from_block|reset\d")
_CAST = re.compile(r"\b[ui](?:32|64)\((?:([\w.]+)\))?")


def _as_in_c(terms: str) -> str:
    """Without the casts that the compiler added, which say nothing of why threads are apart."""
    return _CAST.sub(lambda cast: cast[1] or "(", terms).replace(" // ", " / ")


def is_readable(terms: str, longest: int = _LONGEST_TERMS) -> bool:
    """Whether its author would know it: short, and without the compiler's own names."""
    return len(terms) <= longest and not _REGISTER.search(terms)


def is_named(step: ThreadStep) -> bool:
    return is_readable(_as_in_c(step.terms))


def culprit(step: ThreadStep) -> str:
    """What moves the address from thread to thread. The access's `address` always has it in full."""
    if is_named(step):
        return f"the term {_as_in_c(step.terms)}"
    strides = [name for name in step.run_time if is_readable(name)]
    return f"the index, with its factor {' * '.join(strides)}," if 0 < len(strides) <= 3 else "the index"
