"""Name the terms of an address that keep an access narrow. Lowering and the foreign analysis both ask here."""

from __future__ import annotations

from collections.abc import Container, Sequence
from math import gcd
from typing import NamedTuple

from vecc.analysis.index.congruence import ANY, Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Monomial, Poly
from vecc.analysis.memory.width import Transfer, cover
from vecc.ir.access import Blocker, Edit, Multiple
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, Role, const, make, rewrite, variables, walk
from vecc.ir.interning import cache_of_nodes
from vecc.ir.printer import show
from vecc.ir.types import I32, I64

Term = tuple[Monomial, int]


def show_address(address: Poly) -> str:
    """As in `out + 4*y*out.stride(0) + 16*xo + 4`."""
    terms = _in_reading_order(address)
    parts = [(_show_term(monomial, abs(coefficient)), coefficient) for monomial, coefficient in terms]
    if address.constant or not parts:
        parts.append((str(abs(address.constant)), address.constant))
    text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for part, sign in parts)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def _in_reading_order(address: Poly) -> list[tuple[Monomial, int]]:
    return sorted(address.terms, key=lambda term: (not _has_role(term[0], Role.ADDRESS), term[0][0].level))


def _show_term(monomial: Monomial, coefficient: int = 1) -> str:
    names = [
        f"({show_index(a)})" if a.op in _INFIX or _is_truncating(a) else show_index(a).removesuffix(".address")
        for a in monomial
    ]
    return "*".join([str(coefficient)] * (coefficient != 1) + names)


@cache_of_nodes
def show_index(expr: Expr) -> str:
    """As a user would have written it: without the casts that only widen an index or fit it to an `int`."""
    return show(rewrite(expr, _as_written, {}))


def _is_truncating(node: Expr) -> bool:
    """PTX's division and remainder, which round as C's do."""
    return node.op is Op.MATH and node.function in ("div", "rem")


def _as_written(node: Expr, args: tuple[Expr, ...]) -> Expr:
    if _is_truncating(node):
        return make(Op.DIV if node.function == "div" else Op.MOD, node.type, args)
    if node.op is Op.CAST and node.args[0].type.is_int and (node.type, node.args[0].type.bits) in _SILENT_CASTS:
        return args[0]
    if node.op is not Op.ADD or node.type is not I64 or args[1].op is not Op.CONST:
        return node.with_args(args)
    rest, amount = args[0], args[1].integer
    if rest.op in (Op.ADD, Op.SUB) and rest.type is I64 and rest.args[1].op is Op.CONST:
        rest, amount = rest.args[0], amount + rest.args[1].integer * (1 if rest.op is Op.ADD else -1)
    return make(Op.ADD if amount > 0 else Op.SUB, I64, (rest, const(abs(amount)))) if amount else rest


_SILENT_CASTS = frozenset([*((I64, bits) for bits in (8, 16, 32, 64)), (I32, 64)])
_INFIX = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.MOD, Op.SHL, Op.SHR, Op.AND, Op.OR, Op.XOR, Op.SELECT))
_CHOICES = frozenset((Op.SELECT, Op.MIN, Op.MAX))
_MAX_CHOICES = 32


def _has_role(monomial: Monomial, role: Role) -> bool:
    return any(atom.op is Op.VAR and atom.symbol.role is role for atom in monomial)


class Diagnosis(NamedTuple):
    attainable_bytes: int
    blockers: list[Blocker]


def diagnose_run(
    base: Poly,
    offsets_bytes: Sequence[int],
    element_bytes: int,
    known: Knowledge,
    limit_bytes: int,
    spare: Container[int],
    proven: Congruence = ANY,
) -> Diagnosis:
    """Why elements at constant offsets from one address take more instructions than they would on a boundary.

    `proven` is what is known of `base` as a whole, though perhaps of none of its terms.
    """

    def transfers(alignment: Congruence) -> list[Transfer]:
        return cover(offsets_bytes, element_bytes, alignment, limit_bytes, spare)

    actual = transfers(max(known.alignment(base, limit_bytes), proven))
    # A thread's own step, such as 12 bytes, limits the width whatever the arguments are.
    steps = {term: known.alignment(Poly((term,)), limit_bytes).modulus for term in _constant_steps(base)}
    step = max(gcd(limit_bytes, *steps.values()), element_bytes, proven.modulus)
    first = min(offsets_bytes)
    in_place = transfers(Congruence.of(step, base.constant))
    ideal = min(in_place, transfers(Congruence.of(step, -first)), key=len)
    attainable = max(transfer.size_bytes for transfer in ideal)
    if len(actual) > len(ideal):
        wanted = base.shifted(first) if len(ideal) < len(in_place) else Poly(base.terms)
        if proven.modulus >= attainable:
            wanted = Poly((), wanted.constant - base.constant + proven.remainder)
        return Diagnosis(attainable, alignment_blockers(wanted, known, attainable, to_widen=True))
    span = max(offsets_bytes) + element_bytes - first
    if len(actual) > -(-span // limit_bytes) and attainable < limit_bytes:
        count = len(set(offsets_bytes))
        if span >= 2 * count * element_bytes or (span > count * element_bytes and attainable == element_bytes):
            apart = "a thread's elements are not neighbours in memory"
            return Diagnosis(attainable, [Blocker("not-contiguous", apart)])
        if steps and span > step and len(actual) > len(transfers(Congruence.of(limit_bytes, -first))):
            return Diagnosis(attainable, [_blame_step(steps, span, min(limit_bytes, 1 << span.bit_length() - 1))])
        gaps = ", with gaps between some of them," * (span > count * element_bytes)
        message = f"{count} elements of {element_bytes} bytes{gaps} do not fill one instruction"
        return Diagnosis(attainable, [Blocker("lane-count", message)])
    return Diagnosis(attainable, [])


def _constant_steps(base: Poly) -> list[Term]:
    """`4*y` is none in `4*y*n + 4*y`, where rows are `n + 1` long."""
    alone = (term for term in base.terms if len(term[0]) == 1 and _is_an_index(term[0][0]))
    return [term for term in alone if not _with_same_index(term, base.terms)]


def _is_an_index(atom: Expr) -> bool:
    is_part_of_one = atom.op in (Op.FLOORDIV, Op.MOD) and atom.args[1].op is Op.CONST and atom.args[0].op is Op.CAST
    inner = atom.args[0].args[0] if is_part_of_one else atom
    is_late = inner.op is Op.VAR and LAUNCH_LEVEL < inner.level < DATA_LEVEL
    return is_late and inner.symbol.role is not Role.BLOCK_SHAPE


def _with_same_index(term: Term, terms: Sequence[Term]) -> list[Term]:
    """Those that are this term's atoms times a scalar argument."""
    return [each for each in terms if each[0][:-1] == term[0] and _has_role(each[0][-1:], Role.PARAMETER)]


def _blame_step(steps: dict[Term, int], span_bytes: int, width_bytes: int) -> Blocker:
    """A step no longer than what the thread itself uses comes from its lanes. A longer one is a row or a record."""
    own = [term for term in steps if abs(term[1]) <= span_bytes and steps[term] < width_bytes]
    monomial, size = term = min(own or steps, key=lambda x: (steps[x], not _has_role(x[0], Role.THREAD)))
    moves = f"the address moves by {_show_term(monomial, abs(size))} bytes"
    where = f"only on multiples of {steps[term]}" if steps[term] > 1 else "on no boundary"
    message = f"{moves}, which keeps it {where}"
    if own or steps[term] >= width_bytes:
        return Blocker("lane-count", message)
    padded_bytes = abs(size) + -abs(size) % width_bytes
    cure = Edit(f"pad each row or record from {abs(size)} to {padded_bytes} bytes, a multiple of {width_bytes}")
    return Blocker("stride-alignment", message, edit=cure)


def alignment_blockers(address: Poly, known: Knowledge, width_bytes: int, to_widen: bool = False) -> list[Blocker]:
    """One blocker for each term that is not known to be a multiple of the width, and one only for each fact.

    `to_widen` says that the width is that of several elements, and not of an instruction that is there already.
    """
    terms = _with_sums_as_factors(list(dict.fromkeys(_loose_terms(address, known, width_bytes))))
    # The term that asks most of a variable speaks for it, and `stride * y` also for `stride * first_row`.
    asked: dict[Expr, int] = {}
    blamed = set()
    for term in sorted(terms, key=lambda term: (gcd(term[1], width_bytes), len(_settable(term[0])), -len(term[0]))):
        needs = [(atom, _needed_multiple(atom, *term, known, width_bytes)) for atom in _settable(term[0])]
        if not any(asked.get(atom, 1) % multiple == 0 for atom, multiple in needs):
            asked.update(needs[:1])
            blamed.add(term)
    blockers = [
        (to_widen and _blame_divisor(*term, known, width_bytes)) or _blame(*term, known, width_bytes)
        for term in terms
        if term in blamed
    ]
    drift = address.constant + sum(known.alignment(Poly((term,)), width_bytes).remainder for term in address.terms)
    if drift % width_bytes:
        message = f"it starts {drift % width_bytes} bytes past a multiple of {width_bytes}"
        blockers.append(Blocker("offset", message))
    return blockers


def _with_sums_as_factors(terms: list[Term]) -> list[Term]:
    """`4*y*(n + 1)` for `4*y*n + 4*y`. To ask that `n` be a multiple of 4 would rule out the very case that works."""
    for term in terms:
        if others := _with_same_index(term, terms):
            common = gcd(term[1], *(coefficient for _, coefficient in others))
            length = Poly.collect(
                [(each[-1:], coefficient // common) for each, coefficient in others], term[1] // common
            )
            joined = ((*term[0], length.expr()), common)
            return _with_sums_as_factors([joined if x == term else x for x in terms if x not in others])
    return terms


def _settable(monomial: Monomial) -> list[Expr]:
    """The factors that a fact can speak of, strides first."""
    settable = [atom for atom in monomial if atom.level <= LAUNCH_LEVEL]
    return sorted(settable, key=lambda atom: not _has_role((atom,), Role.STRIDE))


def _needed_multiple(atom: Expr, monomial: Monomial, coefficient: int, known: Knowledge, width_bytes: int) -> int:
    others = list(monomial)
    others.remove(atom)
    return width_bytes // gcd(width_bytes, known.congruence(Poly.collect([(tuple(others), coefficient)])).divisor)


def _loose_terms(address: Poly, known: Knowledge, width_bytes: int) -> list[tuple[Monomial, int]]:
    """Those that may be off the boundary. A choice stands for the terms of its sides, since a fact can name them."""
    found = []
    waiting, choices = _in_reading_order(address)[::-1], 0
    while waiting:
        term = (atom, *others), coefficient = waiting.pop()
        if known.alignment(Poly((term,)), width_bytes).modulus == width_bytes:
            continue
        is_index = atom.op is Op.CAST and atom.type.bits >= 32 and atom.args[0].type is I64
        if others or not (atom.op in _CHOICES or is_index) or (choices := choices + 1) > _MAX_CHOICES:
            found.append(term)
            continue
        sides = [known.poly(side).scaled(coefficient) for side in atom.args[-2:]]
        if any(known.alignment(side, width_bytes).remainder or side.constant % width_bytes for side in sides):
            found.append(term)
        waiting += [inner for side in sides[::-1] for inner in _in_reading_order(side)[::-1]]
    return found


def _blame(monomial: Monomial, coefficient: int, known: Knowledge, width_bytes: int) -> Blocker:
    term = _show_term(monomial, abs(coefficient))
    settable = _settable(monomial)
    if not settable:
        if monomial[0].level >= DATA_LEVEL:
            message = f"{term} comes from data, so it may be off the boundary"
            return Blocker("data-dependent", message, culprit=monomial[0])
        return Blocker("offset", f"{term} need not be a multiple of {width_bytes} bytes")
    atom = settable[0]
    multiple = _needed_multiple(atom, monomial, coefficient, known, width_bytes)
    if atom.op is Op.FLOORDIV and atom.args[1].op is Op.CONST and atom.args[1].integer > 0:
        inner = known.poly(atom.args[0])
        if len(inner.atoms()) == 1 and inner == Poly.atom(inner.atoms()[0]):
            atom, multiple = inner.atoms()[0], multiple * atom.args[1].integer
    name = show_index(atom)
    fact = (multiple_of(atom, multiple),)
    if _has_role(monomial, Role.ADDRESS):
        present = gcd(width_bytes, known.congruence(Poly.atom(atom)).divisor)
        extent, start = ("only", present) if present > 1 else ("not", multiple)
        message = f"{_show_term((atom,))} is {extent} known to start on a multiple of {start} bytes"
        return Blocker("base-alignment", message, fact, culprit=atom)
    if len(settable) < len(monomial) or _has_role(monomial, Role.STRIDE):
        message = f"the address moves by {term} bytes, and {name} need not be a multiple of {multiple}"
        return Blocker("stride-alignment", message, fact, culprit=atom)
    message = f"it is {term} bytes in, and {name} need not be a multiple of {multiple}"
    return Blocker("offset", message, fact, culprit=atom)


def _blame_divisor(monomial: Monomial, coefficient: int, known: Knowledge, width_bytes: int) -> Blocker | None:
    """For `i % n`, where `i` itself is on the boundary.

    It comes before any other factor. That would be the stride of an element, which is no multiple of a whole vector.
    """
    atom, multiple = monomial[0], width_bytes // gcd(width_bytes, coefficient)
    if atom.op is not Op.MOD and not (_is_truncating(atom) and atom.function == "rem"):
        return None
    lengths = [each for each in variables(atom.args[1]) if each.symbol.role is Role.PARAMETER]
    if len(lengths) != 1 or show_index(atom.args[1]) != show(length := lengths[0]):
        return None
    hoped = known.copy()
    hoped.congruences[length] = Congruence(multiple)
    if hoped.congruence(Poly.atom(atom)).divisor % multiple:
        return None
    message = f"the index starts again after {show(length)}, which need not be a multiple of {multiple}"
    return Blocker("stride-alignment", message, (multiple_of(length, multiple),), culprit=length)


def multiple_of(subject: Expr, factor: int) -> Multiple:
    name = show_index(subject)
    return Multiple(subject, factor, name if subject.op is Op.VAR else f"({name})")


def diagnose_scattered(addresses: Sequence[Poly]) -> Blocker:
    """Why lanes whose addresses differ by more than constants are not neighbours."""
    gap = next(gap for other in addresses[1:] if (gap := other.minus(addresses[0])).terms)
    atoms = gap.atoms()
    if data := [atom for atom in atoms if atom.level >= DATA_LEVEL]:
        sources = [node for node in walk(data) if node.op is Op.READ] or variables(data[0]) or data
        name = sources[0].site.storage.name if sources[0].op is Op.READ else show(sources[0])
        return Blocker("data-dependent", f"each lane's index comes from {name}, so its address is anywhere")
    if wrapping := [atom for atom in atoms if atom.type.bits < 64 and atom.op in (Op.ADD, Op.SUB, Op.MUL, Op.CAST)]:
        return Blocker("index-wrap", f"{show_index(wrapping[0])} is {wrapping[0].type}, and may wrap between two lanes")
    if all(atom.level <= LAUNCH_LEVEL for atom in atoms):
        return Blocker("not-contiguous", f"neighbouring lanes are {show_address(gap)} bytes apart")
    culprit = max(atoms, key=lambda atom: atom.level)
    name = "the clamp " * (culprit.op in (Op.MIN, Op.MAX)) + show_index(culprit)
    return Blocker("not-contiguous", f"{name} need not step by one from lane to lane")
