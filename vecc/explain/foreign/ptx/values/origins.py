"""What each register's value comes from, through any instruction and whether or not its arithmetic is followed."""

from __future__ import annotations

from collections import defaultdict
from enum import IntFlag, auto

from vecc.explain.foreign.ptx.values.ssa import Graph, SsaValue
from vecc.ptx import Identifier, Register, memory_operations

_READS_MEMORY = frozenset(("tex", "tld4", "suld", "wmma", "atom", "tcgen05"))
_SAME_IN_A_WARP = ("%ctaid", "%nctaid", "%ntid", "%cluster", "%ncluster", "%smid", "%nsmid", "%warpid", "%gridid")


class ValueSources(IntFlag):
    """With none of these, it follows from the arguments and the block's place alone."""

    THREAD = auto()
    """It may differ between the threads of a warp."""
    SHARED_DATA = auto()
    """Something that they all load from the same address."""
    OWN_DATA = auto()
    """Something that each of them loads for itself."""


NOTHING = ValueSources(0)


class Origins:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._found: dict[SsaValue, ValueSources] = {}

    def of(self, wanted: SsaValue) -> ValueSources:
        found = self._found
        users: defaultdict[SsaValue, list[SsaValue]] = defaultdict(list)
        fresh = [] if wanted in found else [wanted]
        found.setdefault(wanted, NOTHING)
        for value in fresh:
            for source in self.sources(value):
                users[source].append(value)
                if source not in found:
                    found[source] = NOTHING
                    fresh.append(source)
        waiting = sorted(fresh, key=lambda value: -value.order)
        while waiting:
            value = waiting.pop()
            if (origin := self._own(value)) != found[value]:
                found[value] = origin
                waiting += users[value]
        return found[wanted]

    def sources(self, value: SsaValue) -> list[SsaValue]:
        """Where branches meet, the tests that chose between them count too. Local memory has what is stored there."""
        if value.kind == "load" and value.instruction and "local" in value.instruction.modifiers:
            return [*value.inputs, self._graph.local_memory]
        if value.kind != "join" or any(source >= value.part for source in value.sources):
            return value.inputs
        forks = (self._graph.flow.dominator[value.part], *value.sources)
        return [*value.inputs, *(self._graph.branches[each].value for each in forks if each in self._graph.branches)]

    def _own(self, value: SsaValue) -> ValueSources:
        origin = NOTHING
        for source in self.sources(value):
            origin |= self._found[source]
        if value.kind == "operand":
            is_private = isinstance(value.operand, Register) and not value.operand.name.startswith(_SAME_IN_A_WARP)
            return ValueSources.THREAD if is_private else NOTHING
        if not (instruction := value.instruction):
            return origin
        if instruction.opcode in _READS_MEMORY:
            return origin | ValueSources.THREAD | ValueSources.OWN_DATA
        if value.kind != "load":
            return origin if value.inputs and instruction.opcode != "call" else origin | ValueSources.THREAD
        space = memory_operations(instruction)[0].space
        if space == "param" and not origin:
            return NOTHING if self._graph.function.is_kernel and not self._is_returned(value) else ValueSources.THREAD
        if space == "local":
            return origin | ValueSources.THREAD
        return origin | (ValueSources.OWN_DATA if ValueSources.THREAD in origin else ValueSources.SHARED_DATA)

    def _is_returned(self, load: SsaValue) -> bool:
        base = load.inputs[0].operand
        return isinstance(base, Identifier) and base.name in self._graph.function.variables
