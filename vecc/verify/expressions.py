"""What each expression needs from the place where it stands."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Sequence
from functools import cache

from vecc.ir.expr import Expr, Op, Role, walk
from vecc.ir.pipeline import Call, Current, Generator
from vecc.ir.stage import Reduction, Ref
from vecc.ir.stmt import Site, Storage
from vecc.verify.forms import BrokenInvariant, Form, require
from vecc.verify.operations import check_node

Needs = int
"""A set of things, with one bit for each: variables, storage, functions and versions of arrays.

The lowest bits stand for the forms that an expression must not be in. A scope is the set of what it offers: the things
that are bound there, and every form but its own. So `needs & ~scope` is all that is wrong with a use.
"""
_FORM_BITS = max(Form) + 1
_ALL_FORMS = (1 << _FORM_BITS) - 1
BOUND_ANEW = "what is bound is a variable that is not yet in scope"


@cache
def _other_forms(forms: frozenset[Form]) -> Needs:
    return sum(1 << form for form in Form if form not in forms)


def empty_scope(form: Form) -> Needs:
    return _other_forms(frozenset([form]))


class Expressions:
    """Checks each node once, however many passes keep it."""

    def __init__(self, given_roles: Container[Role] = ()) -> None:
        self._given_roles = given_roles
        """Variables with these roles are in scope everywhere."""
        self._needs: dict[Expr, Needs] = {}
        self._bound: dict[Expr, Needs] = {}
        """The variables of the reductions in each expression."""
        self._bits: dict[Hashable, Needs] = {}

    def bit(self, thing: Hashable) -> Needs:
        return self._bits.get(thing) or self._bits.setdefault(thing, 1 << _FORM_BITS + len(self._bits))

    def bits(self, things: Iterable[Hashable]) -> Needs:
        return sum(map(self.bit, set(things)))

    def things(self, needs: Needs) -> list[Hashable]:
        return [thing for thing, bit in self._bits.items() if bit & needs]

    def needs(self, roots: Iterable[Expr]) -> Needs:
        known, total = self._needs, 0
        for root in roots:
            if root not in known:
                for node in walk((root,), known.__contains__):
                    needs, bound = _other_forms(check_node(node)), 0
                    for arg in node.args:
                        needs |= known[arg]
                        bound |= self._bound[arg]
                    self._bound[node] = bound
                    known[node] = needs if node.attr is None else self._with_attribute(node, needs)
            total |= known[root]
        return total

    def _with_attribute(self, node: Expr, needs: Needs) -> Needs:
        if node.op is Op.VAR:
            return needs if node.symbol.role in self._given_roles else needs | self.bit(node)
        match node.attr:
            case Site(storage=storage):
                return needs | self.storage_needs(storage)
            case Call(func=func):
                return needs | self.bit(func)
            case Current(element=element):
                return needs | self.bit((Current, element, node.type, len(node.args)))
            case Ref(func=array, element=element, version=version):
                return needs | self.bit((array, element, version))
            case Generator(variables=variables) | Reduction(variables=variables):
                return needs & _ALL_FORMS | self._outside_reduction(node, variables)
        return needs

    def _outside_reduction(self, node: Expr, variables: Sequence[Expr]) -> Needs:
        """Each variable is in scope in its own condition, in the loops inside its own, and in the term."""
        first = int(node.op is Op.REDUCTION)  # which starts with a predicate
        term, *levels = (self._needs[arg] for arg in node.args[first:])
        # Substitution knows nothing of scopes, so it would change the uses of an inner variable of the same name too.
        own = self.bits(variables)
        require(not own & self._bound[node.args[first]], BOUND_ANEW, node)
        self._bound[node] |= own
        needs = term
        for n, variable in reversed(list(enumerate(variables))):
            start, stop, condition = levels[3 * n : 3 * n + 3]
            needs = (needs | condition) & ~self.bit(variable) | start | stop
        return needs | self.needs([*node.args[:first], *node.args[first + 1 + 3 * len(variables) :]])

    def bind(self, variable: Expr, scope: Needs) -> Needs:
        """`scope` with the variable in it."""
        is_own = variable.op is Op.VAR and variable.symbol.role not in self._given_roles
        require(is_own and not scope & self.bit(variable), BOUND_ANEW, variable)
        return scope | self.bit(variable)

    def storage_needs(self, storage: Storage) -> Needs:
        """Global memory and tables outlive the kernel. Any other storage must be allocated around its uses."""
        return 0 if storage.space in ("global", "constant") else self.bit(storage)

    def require_in_scope(self, roots: Sequence[Expr], scope: Needs, place: object) -> Needs:
        needs = self.needs(roots)
        if needs & ~scope:
            raise self.out_of_scope(needs & ~scope, roots, place)
        return needs

    def out_of_scope(self, missing: Needs, roots: Iterable[Expr], place: object) -> BrokenInvariant:
        if forms := [form for form in Form if missing >> form & 1]:
            node = next(node for node in walk(roots) if forms[0] not in check_node(node))
            return BrokenInvariant(f"the form {forms[0].name} has only its own operations", f"{node!r} in {place}")
        thing = self.things(missing)[0]
        if isinstance(thing, Expr):
            return BrokenInvariant("a variable is bound where it is used", f"{thing.symbol.name} in {place}")
        if isinstance(thing, Storage):
            return BrokenInvariant("storage is allocated where it is used", f"{thing.name} in {place}")
        return BrokenInvariant("only values that exist at that point are read", f"{thing} in {place}")
