"""What a program's facts tell the compiler, and how the launcher checks them."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.congruence import Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import all_of, eq
from vecc.ir.errors import Error
from vecc.ir.expr import FALSE, variables
from vecc.ir.layout import as_checked
from vecc.ir.pipeline import Buffer, Fact, Pipeline
from vecc.ir.plan import Check
from vecc.ir.printer import show


def knowledge_of(facts: Sequence[Fact], buffers: Sequence[Buffer]) -> Knowledge:
    known = Knowledge()
    known.congruences.update((buffer.address, Congruence(buffer.type.bytes)) for buffer in buffers)
    for n, fact in enumerate(facts):
        known = assuming(known, fact.conditions)
        broken = [e for e in facts[:n] if any(simplify(each, known) is FALSE for each in e.conditions)]
        if known.contradictory or broken:
            named = set(variables(*fact.conditions))
            related = broken or [e for e in facts[:n] if named.intersection(variables(*e.conditions))]
            cause = f"contradicts {' and '.join(each.text for each in related)}" if related else "is never true"
            raise Error(f"the fact {fact.text} {cause}", fact.span)
    return known


def facts_of(pipeline: Pipeline, specialize: bool) -> tuple[Fact, ...]:
    return pipeline.facts if specialize else (*pipeline.facts, *unit_stride_facts(pipeline))


def unit_stride_facts(pipeline: Pipeline) -> list[Fact]:
    """All that an unspecialized kernel assumes beyond the declared facts."""
    declared = variables(*(each for fact in pipeline.facts for each in fact.conditions))
    last = [(buffer, buffer.strides[-1]) for buffer in pipeline.buffers if buffer.shape]
    return [
        Fact(f"{show(stride)} == 1, which --no-specialize assumes,", (eq(stride, 1),), buffer.span)
        for buffer, stride in last
        if stride not in declared
    ]


def checks_of(facts: Sequence[Fact], buffers: Sequence[Buffer]) -> list[Check]:
    checks = []
    for fact in (fact for fact in facts if fact.conditions):
        named = tuple(variables(*fact.conditions))
        values = ", ".join(f"{show(variable)} is {{}}" for variable in named)
        message = f"the fact {fact.text.replace('{', '(').replace('}', ')')} is false: {values}"
        checks.append(Check(all_of(as_checked(each, buffers) for each in fact.conditions), message, named, fact.span))
    return checks
