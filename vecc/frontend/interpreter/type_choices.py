"""`T = f16 | bf16 | f32`. The file is read with one of the types, and again for each other that is called."""

from __future__ import annotations

import ast

from msgspec.structs import replace

from vecc.frontend.interpreter.declarations import check_not_declared, element_type
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.overrides import Overrides
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.files import DefinedName
from vecc.frontend.syntax.outline import subscript_indices
from vecc.frontend.values.builtins import BUILTINS
from vecc.ir.errors import Error
from vecc.ir.pipeline import TypeChoice
from vecc.ir.types import Type
from vecc.ir.wording import alternatives


def is_union(node: ast.expr, scope: NameScope) -> bool:
    """The last operand tells, since a chain of `|` leans to the left."""
    match node:
        case ast.BinOp(_, ast.BitOr(), ast.Name(name)):
            return isinstance(scope.get(name) if scope.owner(name) else BUILTINS.get(name), Type)
    return False


class TypeChoices:
    """A chosen type is an ordinary `Type` in its scope. This knows which top-level names stand for which choice."""

    def __init__(self, evaluator: SyntaxEvaluator, overrides: Overrides) -> None:
        self._evaluator, self._overrides = evaluator, overrides
        self._choices: dict[str, TypeChoice] = {}
        self._declared: dict[str, tuple[Type, ...]] = {}
        """The types of each choice before `define` narrowed it."""
        self._named: dict[DefinedName, str] = {}

    @property
    def open(self) -> tuple[TypeChoice, ...]:
        """Those that still have several types."""
        return tuple(each for each in self._choices.values() if len(each.types) > 1)

    def assign(self, target: ast.Name, value: ast.expr, scope: NameScope) -> bool:
        """False, with nothing done, unless the value is a choice or names one."""
        if scope.frame.helper:
            return False
        origin, known = DefinedName(scope.frame.module, target.id), self._choice_named(value, scope)
        if is_union(value, scope):
            known = self._add(origin, target, value, scope)
        elif known is None or self._overrides.has(origin):
            return False
        check_not_declared(self._evaluator.builder, target.id, scope)
        scope.bind(target.id, known.types[0])
        self._named[origin] = known.name
        return True

    def rebind(self, name: DefinedName, like: DefinedName | None = None) -> None:
        """The name has got a new value, which is that of `like` if it was imported."""
        self._named.pop(name, None)
        if like in self._named:
            self._named[name] = self._named[like]

    def note_declaration(self, node: ast.AnnAssign, scope: NameScope) -> None:
        element = (
            subscript_indices(node.annotation)[0] if isinstance(node.annotation, ast.Subscript) else node.annotation
        )
        if (choice := self._choice_named(element, scope)) and isinstance(node.target, ast.Name):
            self._choices[choice.name] = replace(choice, arguments=(*choice.arguments, node.target.id))

    def _add(self, origin: DefinedName, target: ast.Name, union: ast.expr, scope: NameScope) -> TypeChoice:
        name, types = self._overrides.name_for(origin), self._types(union, scope)
        if target.id in scope.names or name in self._choices:
            raise scope.error(f"`{target.id}` is already defined", target, "give the choice of types a new name")
        self._declared[name] = types
        if given := self._overrides.take(origin):
            node = given.source.only_expression(f"a type for `{name}`, as in `-D {name}={types[0]}`")
            reading = scope.reading(given.source)
            chosen = other.types if (other := self._choice_named(node, reading)) else self._types(node, reading)
            for wrong in (each for each in chosen if each not in types):
                raise Error(f"`{name}` can be {alternatives(types)}, but not {wrong}", scope.span(target))
            types = chosen
        has_own_names = any(isinstance(each, ast.Name) and scope.owner(each.id) for each in ast.walk(union))
        depends = has_own_names or target.col_offset > 0  # One that is indented stands under an `if`.
        self._choices[name] = TypeChoice(name, types, scope.span(target), depends_on_others=depends)
        return self._choices[name]

    def _choice_named(self, node: ast.expr, scope: NameScope) -> TypeChoice | None:
        if isinstance(node, ast.Name) and isinstance(scope.get(node.id), Type):
            return self._choices.get(self._named.get(DefinedName(scope.frame.module, node.id), ""))
        return None

    def _types(self, node: ast.expr, scope: NameScope) -> tuple[Type, ...]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            return tuple(dict.fromkeys((*self._types(node.left, scope), *self._types(node.right, scope))))
        if choice := self._choice_named(node, scope):
            return (*choice.types, *self._declared[choice.name])
        return (self._evaluator.expect(element_type, node, scope),)
