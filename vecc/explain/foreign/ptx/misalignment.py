"""Instructions whose address is no multiple of their width, on which a GPU faults.

An instruction is called misaligned only with a witness: a thread that runs it in a typical launch, at an address that
is off the boundary whatever values the facts leave open. Nothing need be known of the pointer if a second witness is
a wrong distance from the first: no `a` puts both `a` and `a + 516` on a multiple of 16.

Without such a proof, an instruction that some launch would put off the boundary gets the facts that it requires.
A pointer parameter that is used as it comes, as in `((float4 *)a)[i]`, is taken to suit that use.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from math import prod
from typing import NamedTuple

from vecc.analysis.index.poly import Monomial, Poly
from vecc.analysis.index.simplify import simplify_node
from vecc.analysis.memory.blockers import alignment_blockers, show_address
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.sampling import Sampler, Scope, Thread, Values
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.ir.access import Blocker, Edit, Multiple
from vecc.ir.build import conjuncts
from vecc.ir.expr import Expr, Op, const, make, rewrite, substitute, variables, walk
from vecc.ptx import Integer

_MAX_WITNESSES = 6
"""How many threads of an instruction, and how many other instructions on its pointer, are tried in a proof."""
_MAX_SUSPECTS = 12
"""How many threads with a bad address a guard must stop, in each launch, to count as the test that protects it."""
_MAX_NODES, _MAX_SHOWN_DEPTH = 32, 6
"""A requirement on a larger expression, such as a compiler's own peeling, would tell a reader nothing."""
_CURE = Edit("use narrower accesses, or lay the data out so that each wide one starts on a multiple of its size")


class Verdict(NamedTuple):
    misaligned: Blocker | None = None
    requires: tuple[str, ...] = ()
    """Facts that are not known, and without which it faults."""


class Misalignment:
    def __init__(self, lanes: Sequence[Lane], evaluator: Evaluator, facts: Sequence[Expr]) -> None:
        self._known, self._symbols = evaluator.known, evaluator.signature.symbols
        self._special = evaluator.signature.special
        self._arguments, self._flow = evaluator.signature.arguments, evaluator.graph.flow
        self._sampler, self._facts = Sampler(evaluator, facts), facts
        self._verdicts: dict[Hashable, Verdict] = {}
        self._on_pointer: defaultdict[Expr | None, list[Lane]] = defaultdict(list)
        """Widest first."""
        for lane in sorted(lanes, key=lambda lane: -lane.width):
            self._on_pointer[lane.pointer].append(lane)

    def verdict(self, lanes: Sequence[Lane]) -> Verdict:
        requires: dict[str, None] = {}
        for lane in lanes:
            key = (
                lane.written.terms,
                lane.offset % lane.width,
                lane.width,
                self._flow.region[lane.site.block],
                lane.site.guard,
            )
            if key not in self._verdicts:
                self._verdicts[key] = self._judge(lane)
            if self._verdicts[key].misaligned:
                return self._verdicts[key]
            requires |= dict.fromkeys(self._verdicts[key].requires)
        return Verdict(None, tuple(requires))

    def _judge(self, lane: Lane) -> Verdict:
        if lane.width == 1 or self._known.alignment(lane.written, lane.width) == (lane.width, 0):
            return Verdict()
        doubtful = self._doubtful(lane)
        if lane.pointer and doubtful == Poly.atom(lane.pointer):
            return Verdict(None, self._of_declaration(lane))
        if _reads_nothing(lane) or (launch := self._sampler.typical_launch(lane.site, doubtful.atoms())) is None:
            return Verdict()
        if message := self._proof(lane, doubtful, launch):
            return Verdict(Blocker("misaligned", message, edit=_CURE))
        return Verdict(None, (*self._of_declaration(lane), *self._requirements(lane, doubtful, launch)))

    def _doubtful(self, lane: Lane) -> Poly:
        """The terms of the address whose remainder by the width is not known, plus the remainder of all others."""
        known, width = self._known, lane.width
        loose, rest = lane.written.partition(lambda *term: known.alignment(Poly((term,)), width).modulus < width)
        return loose.shifted(known.alignment(rest, width).remainder)

    def _of_declaration(self, lane: Lane) -> tuple[str, ...]:
        """A variable is aligned as it is declared, and no better."""
        symbol = self._symbols.get(lane.pointer) if lane.pointer else None
        if lane.pointer and symbol and symbol.alignment < lane.width:
            return (f"{lane.pointer.symbol.name} is declared with __align__({lane.width})",)
        return ()

    def _proof(self, lane: Lane, doubtful: Poly, launch: Values) -> str | None:
        claim = f"it must start on a multiple of {lane.width} bytes"
        is_always_off = bool(self._known.alignment(lane.written, lane.width).remainder)
        if is_always_off:
            suspects = self._possible_threads(lane, doubtful, launch)
        else:
            suspects = self._sure_threads(lane, doubtful, launch, off_only=True)
        others = cache(lambda: list(dict.fromkeys(self._other_addresses(lane, launch))))
        witnesses = (each for x in islice(suspects, _MAX_WITNESSES) for each in self._witnesses(lane, x, launch))
        for where, address in witnesses:
            place = f"{claim}, but {where}it is at {show_address(address)}"
            if is_always_off or self._known.alignment(address, lane.width).remainder:
                past = self._known.alignment(Poly(address.terms), lane.width).remainder
                return f"{place}, and the facts put that off one" if past else place
            for other, width in others():
                if self._known.alignment(address.minus(other), width).remainder:
                    return f"{place}; no pointer aligns both that and {show_address(other)}, which is used too"
        return None

    def _witnesses(self, lane: Lane, thread: Thread, launch: Values) -> Iterator[tuple[str, Poly]]:
        """Words for the thread, and its address: by its indices, and then by its place in the whole grid.

        The second settles `i / 100` for `i = blockIdx.x * blockDim.x + threadIdx.x`, whatever the size of a block.
        """
        named = {index.symbol.name: value for index, value in thread.indices.items()}
        yield _describe(named), self._at(lane, thread)
        for axis in "xyz":
            block, size, index = (self._special[f"{name}.{axis}"] for name in ("%ctaid", "%ntid", "%tid"))
            if thread.indices.get(block) and index in thread.indices:
                place = thread.indices[block] * launch[size] + thread.indices[index]
                start = Poly.atom(block).times(Poly.atom(size))
                in_grid = {block: block, Poly.atom(index).expr(): start.scaled(-1).shifted(place).expr()}
                rest = {name: x for name, x in named.items() if name not in (block.symbol.name, index.symbol.name)}
                words = f"{block.symbol.name} * {size.symbol.name} + {index.symbol.name}"
                yield _describe({words: place, **rest}), self._at(lane, thread, in_grid)

    def _other_addresses(self, lane: Lane, launch: Values) -> Iterator[tuple[Poly, int]]:
        """Some that the same launch uses, each with the boundary that it and the lane both need."""
        others = self._on_pointer[lane.pointer][:_MAX_WITNESSES] if lane.pointer else []
        for other in dict.fromkeys((lane, *others)):
            if other.width > 1 and not _reads_nothing(other):
                for thread in islice(self._sure_threads(other, self._doubtful(other), launch), _MAX_WITNESSES):
                    yield self._at(other, thread), min(lane.width, other.width)

    def _sure_threads(self, lane: Lane, doubtful: Poly, launch: Values, off_only: bool = False) -> Iterator[Thread]:
        """Those that certainly run it. There are none if data, which differs between threads, moves the address."""
        if all(self._is_followed(atom, lane) for atom in doubtful.atoms()):
            threads = self._threads(lane, doubtful, launch, off_only, "proof")
            yield from (each for each in threads if self._sampler.runs(lane.site, each, launch))

    def _possible_threads(self, lane: Lane, address: Poly, launch: Values, off_only: bool = False) -> Iterator[Thread]:
        """Also those that data may stop, unless such a guard looks at the address and so may be what protects it."""
        guards = None
        threads = self._threads(lane, address, launch, off_only, "guards")
        for thread in islice(threads, _MAX_SUSPECTS if off_only else None):
            if (runs := self._sampler.runs(lane.site, thread, launch)) is None and guards is None:
                shared = {x for x in (*variables(*address.atoms()), lane.pointer) if x and self._sampler.is_shared(x)}
                guards = [x for x in conjuncts(self._sampler.path(lane.site)) if not shared.isdisjoint(variables(x))]
            if runs or (runs is None and all(map(thread.value, guards or ()))):
                yield thread

    def _threads(self, lane: Lane, address: Poly, launch: Values, off_only: bool, scope: Scope) -> Iterator[Thread]:
        """Addresses cost less to work out than guards, so those that are not off the boundary can be dropped first."""
        if not off_only:
            return self._sampler.threads(lane.site, address, launch, scope)
        loose = _unsettled(address, launch, lane.width)
        at = loose.expr()
        varied = self._sampler.threads(lane.site, loose, launch, "address")
        if not any((each.value(at) or 0) % lane.width for each in varied):
            return iter(())
        threads = self._sampler.threads(lane.site, address, launch, scope)
        return (each for each in threads if (each.value(at) or 0) % lane.width)

    def _is_followed(self, atom: Expr, lane: Lane) -> bool:
        return all(self._sampler.is_shared(x) or self._sampler.is_index(x, lane.site) for x in variables(atom))

    def _at(self, lane: Lane, thread: Thread, instead: Mapping[Expr, Expr] | None = None) -> Poly:
        """The address in that thread. An index that bears on neither its alignment nor its guards is 0."""
        used = (each for each in variables(*lane.written.atoms()) if self._sampler.is_index(each, lane.site))
        indices = {index: const(thread.indices.get(index, 0), index.type) for index in used} | dict(instead or {})
        return self._known.poly(rewrite(substitute(lane.written.expr(), indices), self._settled, {}))

    def _settled(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        """PTX's division is `//` once its operands are known not to be negative."""
        if node.op is Op.MATH and all(self._known.range(each)[0] >= 0 for each in args):
            node = make(Op.FLOORDIV if node.function == "div" else Op.MOD, node.type, args)
        return simplify_node(node, args, self._known)

    def _requirements(self, lane: Lane, doubtful: Poly, launch: Values) -> tuple[str, ...]:
        """Nothing, if the guards let no thread come with a bad address, or if data alone may move it."""
        offset = doubtful.partition(lambda monomial, _: monomial != (lane.pointer,))[0].shifted(doubtful.constant)
        if len(walk(offset.atoms())) > _MAX_NODES or (probe := self._without_data(lane, offset)) is None:
            return ()
        blockers = alignment_blockers(offset, self._known, lane.width)
        facts = [fact for blocker in blockers for fact in blocker.multiples if fact.subject.op is Op.VAR]
        if facts and len(facts) == len(blockers):
            required, movable = tuple(map(self._as_assumed, facts)), [fact.subject for fact in facts]
            if not self._may_be_protected(lane, offset):
                return required
        elif all(atom.depth <= _MAX_SHOWN_DEPTH for atom in offset.atoms()):
            required, movable = (f"({show_address(doubtful)}) % {lane.width} == 0",), variables(*probe.atoms())
        else:
            return ()
        address = probe.plus(doubtful.minus(offset)) if lane.pointer in launch else probe
        moved = (other for each in movable if each in launch for other in self._sampler.neighbours(launch, each))
        for each in chain([launch], moved):
            if any(next(self._possible_threads(lane, x, each, off_only=True), None) for x in self._clamped(address)):
                return required
        return ()

    def _may_be_protected(self, lane: Lane, offset: Poly) -> bool:
        """Whether a guard tests the low bits or the exact value of something in the offset, or a fact speaks of it.

        Sampling threads is slow, and a guard such as `i < n` can make no difference.
        """
        used = set(variables(*offset.atoms(), *[lane.pointer] if lane.pointer else ()))
        tests = list(filter(_pins_a_value, walk([self._sampler.path(lane.site)])))
        return not used.isdisjoint(variables(*tests, *self._facts))

    def _clamped(self, address: Poly) -> Iterator[Poly]:
        """The address, and where each clamp in it can put it, which in a typical launch few threads reach."""
        yield address
        for atom in (each for each in address.atoms() if each.op in (Op.MIN, Op.MAX)):
            yield from (self._known.poly(substitute(address.expr(), {atom: limit})) for limit in atom.args)

    def _as_assumed(self, fact: Multiple) -> str:
        """In a name that `--assume` takes."""
        argument = self._arguments.get(fact.subject)
        return str(argument.multiple(fact.of) if argument else fact)

    def _without_data(self, lane: Lane, offset: Poly) -> Poly | None:
        """In `4*row[i]*pitch` the row may as well be 1. None if a term has data and no such factor as `pitch`."""
        terms = []
        for atoms, coefficient in offset.terms:
            followed = tuple(atom for atom in atoms if self._is_followed(atom, lane))
            if followed != atoms and not any(map(self._sampler.is_shared, variables(*followed))):
                return None
            terms.append((followed, coefficient))
        return Poly.collect(terms, offset.constant)


def _pins_a_value(node: Expr) -> bool:
    """Like `n % 4 == 0`, or `row < 1`."""
    is_below_two = node.op in (Op.LT, Op.LE) and node.args[1].op is Op.CONST and abs(node.args[1].integer) < 2
    return is_below_two or node.op in (Op.EQ, Op.NE)


def _unsettled(address: Poly, launch: Values, width_bytes: int) -> Poly:
    """Without the terms that this launch puts on the boundary in every thread, such as `pitch * row`."""

    def is_loose(monomial: Monomial, coefficient: int) -> bool:
        return bool(coefficient * prod(launch.get(atom, 1) for atom in monomial) % width_bytes)

    return address.partition(is_loose)[0].shifted(address.constant)


def _reads_nothing(lane: Lane) -> bool:
    """A `cp.async` with a source size of 0 only fills with zeros."""
    instruction = lane.site.instruction
    return (
        instruction.opcode == "cp" and lane.site.operation.kind == "load" and instruction.operands[3:4] == (Integer(0),)
    )


def _describe(indices: Mapping[str, int]) -> str:
    named = [f"{name} is {value}" for name, value in indices.items() if value]
    return f"where {' and '.join(named)} " if named else ""
