"""Parts of an address, in a sentence."""

from __future__ import annotations

import re

from vecc.explain.report.model import ThreadStep

_LONGEST_TERMS = 80
_REGISTER = re.compile(r"%[a-z]+\d|steps_of_|from_block|reset\d")


def is_readable(terms: str, longest: int = _LONGEST_TERMS) -> bool:
    """Whether its author would know it: short, and without the compiler's own names."""
    return len(terms) <= longest and not _REGISTER.search(terms)


def culprit(step: ThreadStep) -> str:
    """What moves the address from thread to thread. The access's `address` always has it in full."""
    if is_readable(step.terms):
        return f"the term {step.terms}"
    strides = [name for name in step.run_time if is_readable(name)]
    return f"the index, with its factor {' * '.join(strides)}," if 0 < len(strides) <= 3 else "the index"
