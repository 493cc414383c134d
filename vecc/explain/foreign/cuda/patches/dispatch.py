"""The change that promises facts about a kernel's arguments to nvcc, which then merges the accesses itself.

The body becomes a lambda that is inlined twice: with the facts promised where a test at run time shows that they
hold, and as it was otherwise. The test is of the kernel's arguments alone, so all threads take the same side and
barriers stay whole. There is still one lambda, so there is still one of each `__shared__` and `static` variable.

    __global__ void fill(float *out, int pitch) {
      auto body = [&](bool aligned, float *out, int pitch) __attribute__((always_inline)) {
      if (aligned) {
        out = (decltype(out))__builtin_assume_aligned(out, 16);
        pitch &= ~3;
      }
      ...
      };
      if ((size_t)out % 16 == 0 && pitch % 4 == 0) {
        body(true, out, pitch);
      } else {
        body(false, out, pitch);
      }
    }

The promises are inside the lambda, and `__restrict__` pointers are its parameters, because each simpler form loses
`__restrict__` on some arch.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from vecc.explain.foreign.cuda.patches.changes import MARK, Change, Line, above, below, if_lines, with_commas, wrapped
from vecc.explain.foreign.cuda.source.declarations import Variable
from vecc.explain.foreign.cuda.source.functions import SourceFunction
from vecc.ir.access import Access

_OWN_NAMES = frozenset(("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__"))
"""In a lambda these would name the lambda."""
_PATH = re.compile(r"(\w+)(?:\.\w+(?:\[\d+\])*)*")


class TestedFact(NamedTuple):
    subject: str
    """A parameter, or a field of one, as `image.pitch`."""
    multiple: int
    is_pointer: bool


def parameter_of(kernel: SourceFunction, subject: str) -> Variable | None:
    """None unless the lambda can have a copy of it to assign to."""
    path = _PATH.fullmatch(subject)
    parameter = next((each for each in kernel.parameters if path and each.name == path[1]), None)
    return None if not parameter or kernel.says(parameter, "&", "&&", "__grid_constant__") else parameter


def dispatch(
    file: str, kernel: SourceFunction, facts: Sequence[TestedFact], aims: frozenset[Access], keeps_cached_loads: bool
) -> Change | None:
    """None if the body cannot become a lambda. `keeps_cached_loads` is for a kernel that has `ld.global.nc`."""
    code, indent = kernel.code, kernel.indent
    if not _OWN_NAMES.isdisjoint(code.words_of(kernel.body)) or not code.is_whole(kernel.body):
        return None
    if any(word[0] == "#" for word in code.words[kernel.whole.start : kernel.body.start]):
        return None
    promised = {parameter_of(kernel, fact.subject) for fact in facts}
    passed = [each for each in kernel.parameters if each in promised or kernel.is_restricted(each)]
    body, flag = (code.unused_name(name, kernel.whole) for name in ("body", "aligned"))
    outer = code.margin(kernel.body.stop) if code.starts_its_line(kernel.body.stop) else code.margin(kernel.whole.start)
    margin, tests = outer + indent, [_test(fact) for fact in facts]
    declared = with_commas([f"bool {flag}", *(_declared(kernel, each, each in promised) for each in passed)])
    opening = [
        f"{margin}{MARK} the body is inlined twice, and has wide accesses where the arguments are aligned.",
        *wrapped(f"{margin}auto {body} = [&](", declared, ") __attribute__((always_inline)) {", margin + 2 * indent),
        f"{margin}if ({flag}) {{  // No value changes, but nvcc learns the alignment.",
        *(f"{margin}{indent}{_promise(fact, keeps_cached_loads)};" for fact in facts),
        f"{margin}}}",
    ]

    def call(side: str) -> list[str]:
        arguments = with_commas([side, *(each.name for each in passed)])
        return wrapped(f"{margin}{indent}{body}(", arguments, ");", margin + 3 * indent)

    closing: list[str | Line] = [f"{margin}}};", *if_lines(tests, margin), *(Line(line, aims) for line in call("true"))]
    closing += [f"{margin}}} else {{", *call("false"), f"{margin}}}"]
    return Change(
        file,
        code,
        range(code.line(kernel.whole.start), code.line(kernel.body.stop) + 1),
        (
            *below(code, kernel.body.start - 1, margin, opening),
            *above(code, kernel.body.stop, outer, closing),
        ),
        f"test at run time that {' && '.join(tests)}; if so, run the body with that promised, and if not, as it is",
        aims,
        wraps_body=True,
    )


def _declared(kernel: SourceFunction, parameter: Variable, is_assigned: bool) -> str:
    code = kernel.code
    if parameter.dimensions:
        return f"decltype({parameter.name}) {parameter.name}"
    dropped = dict.fromkeys(kernel.own_consts(parameter) if is_assigned else (), "")
    return " ".join(code.on_one_line(range(parameter.type.start, parameter.at + 1), dropped).split())


def _test(fact: TestedFact) -> str:
    return f"{'(size_t)' * fact.is_pointer}{fact.subject} % {fact.multiple} == 0"


def _promise(fact: TestedFact, keeps_cached_loads: bool) -> str:
    """nvcc follows a mask further than it does `__builtin_assume`."""
    name, mask = fact.subject, f"~{fact.multiple - 1}"  # nvcc warns of a negative mask on an unsigned value.
    if not fact.is_pointer:
        return f"{name} &= {mask}"
    if keeps_cached_loads:  # Before sm_100, a pointer that is assumed to be aligned loses them, on both sides.
        return f"{name} = (decltype({name}))__cvta_global_to_generic(__cvta_generic_to_global({name}) & {mask})"
    return f"{name} = (decltype({name}))__builtin_assume_aligned({name}, {fact.multiple})"
