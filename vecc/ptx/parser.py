"""PTX text to a `Module`, one statement at a time. Instructions are not checked against any list."""

from __future__ import annotations

import re

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.ir.errors import Error, Span
from vecc.ptx.declarations import parse_header, parse_variables
from vecc.ptx.operands import NAME, parse_operand, split
from vecc.ptx.syntax import (
    TYPE_BITS,
    Address,
    Function,
    Identifier,
    Instruction,
    Module,
    Operand,
    Register,
    SourceLocation,
    Variable,
)

MAX_SCOPE_DEPTH = 100

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf'({_STRING}|"[^\n]*+)|//[^\n]*+|(/\*)(?s:.*?)(\*/|\Z)')
_STATEMENT = re.compile(
    rf"""\s*+(?:
      (?P<label>{NAME})\s*+:(?!:)
    | (?P<instruction>(?:@\s*+(?P<predicate>!?\s*+{NAME})\s++)?
        (?P<mnemonic>[a-z_]\w*+(?:\s*+\.\w[\w:]*+)*+)(?P<operands>[^;]*+);)
    | (?P<location>\.loc\s[^\n]*+)
    | (?P<open>\{{) | (?P<close>\}}) | (?P<empty>;)
    | (?P<setting>\.version\s++[0-9.]++|\.target\s++\w++(?:\s*+,\s*+\w++)*+|\.address_size\s++\w++|\.file\s[^\n]*+)
    | (?P<debug>\.section\s[^{{}}]*+\{{[^{{}}]*+\}}|@@DWARF[^\n]*+)
    | (?P<header>(?:\.(?:visible|weak|extern)\s++){{0,2}}\.(?:entry|func)\b(?:\.pragma[^;]*+;|[^;{{])*+)(?P<body>[;{{])
    | (?P<directive>\.(?:{_STRING}|[^;"])++);
    | (?P<end>\Z)
    | (?P<unknown>.)
    )""",
    re.VERBOSE,
)
_POSITION = r"([0-9]{1,10})\s+([0-9]{1,10})(?:\s+([0-9]{1,10}))?"
_LOCATION = re.compile(rf"\.loc\s+{_POSITION}(?:.*?inlined_at\s+{_POSITION})?")
_FILE = re.compile(rf"\.file\s+([0-9]{{1,10}})\s+({_STRING})(?:\s+({_STRING}))?")
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2})|(.))")
_IGNORED_DIRECTIVE = re.compile(r"\.(?:pragma|alias|callprototype|calltargets)\b")
_UNTYPED_OPCODES = ("bra", "call", "ret", "exit", "trap", "brkpt")


def parse(text: str, file: str) -> Module:
    """A whole module, or a bare listing of instructions, which becomes one kernel."""
    return _Parser(text.removeprefix("\ufeff").replace("\r\n", "\n"), file).parse()


class _Braces(Struct):
    """The names that are declared between one `{` and its `}`."""

    parent: _Braces | None
    suffix: str
    depth: int
    declared: dict[str, Variable] = field(default_factory=dict)
    operands: dict[str, Operand] = field(default_factory=dict)
    """What the text of each operand has meant here so far; most are seen again."""


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.module = Module(file, text.split("\n"))
        self.line = 1
        self.function: Function | None = None
        self.scope = _Braces(None, "", 0)
        self.scope_count = 0
        self.label = ""
        self.branches: list[tuple[Instruction, _Braces]] = []
        self.location: SourceLocation | None = None
        self.locations: dict[tuple[int, ...], SourceLocation] = {}
        self.mnemonics: dict[str, tuple[str, tuple[str, ...]]] = {}

    def parse(self) -> Module:
        text = _COMMENT.sub(self._blank_comment, self.text)
        counted = 0
        for statement in _STATEMENT.finditer(text):
            kind = "header" if statement.lastgroup == "body" else statement.lastgroup or ""
            if kind == "end":
                break
            self.line += text.count("\n", counted, statement.start(kind))
            counted = statement.start(kind)
            try:
                self._statement(kind, statement)
            except ValueError as fault:
                raise self._error(str(fault)) from None
        if self.function and not self.function.is_listing:
            raise self._error(f"the file ends inside {self.function.name}", "it may have been cut short")
        self._end_function()
        if not self.module.version and not any(function.instructions for function in self.module.functions.values()):
            raise Error("there is no PTX in this file", Span(self.module.file, 1))
        return self.module

    def _blank_comment(self, match: re.Match[str]) -> str:
        if match[2] and not match[3]:
            self.line = self.text.count("\n", 0, match.start()) + 1
            raise self._error("this comment is never closed")
        return match[1] or " " + "\n" * match[0].count("\n")

    def _error(self, message: str, help: str | None = None) -> Error:
        if not self.module.version and not self.function and not self.module.functions:
            message = f"this is not PTX: {message}"
        return Error(message, self.module.span(self.line), help)

    def _statement(self, kind: str, statement: re.Match[str]) -> None:
        match kind:
            case "instruction":
                self._instruction(statement["predicate"], statement["mnemonic"], statement["operands"])
            case "location":
                self._location(statement[kind])
            case "label":
                self._label(statement[kind])
            case "open":
                self._open_scope()
            case "close":
                self._close_scope()
            case "setting":
                self._setting(statement[kind])
            case "header":
                self._header(statement[kind].strip(), has_body=statement["body"] == "{")
            case "directive":
                self._directive(statement[kind])
            case "unknown" if self.module.version or self.function:
                cut_short = statement.string.find(";", statement.end()) < 0
                raise ValueError("the file ends inside this statement" if cut_short else "this is not a PTX statement")
            case "unknown":
                raise ValueError("expected a directive, a label, or an instruction that ends in ';'")

    def _setting(self, text: str) -> None:
        directive, value, *_ = (*text.replace(",", " ").split(), "")
        if directive == ".version":
            self.module.version = value
        elif directive == ".target":
            self.module.target = value
        elif directive == ".file":
            if not (file := _FILE.match(text)):
                raise ValueError("expected a number and a quoted path after .file")
            self.module.files[int(file[1])] = "/".join(unquote(part) for part in file.groups()[1:] if part)

    def _location(self, text: str) -> None:
        if not (match := _LOCATION.match(text)):
            raise ValueError("expected a file, a line and a column after .loc")
        numbers = tuple(map(int, match.groups("0")))
        # `inlined_at` names only the next caller. That caller's own `.loc` came earlier and has the rest of the chain.
        caller = (
            self.locations.get(numbers[3:]) or SourceLocation(numbers[3], numbers[4], numbers[5]) if match[4] else None
        )
        self.location = self.locations[numbers[:3]] = SourceLocation(numbers[0], numbers[1], numbers[2], caller)

    def _header(self, text: str, has_body: bool) -> None:
        if self.function and not self.function.is_listing:
            raise ValueError(f"{self.function.name} has no closing '}}' before this function")
        self._end_function()
        function = parse_header(text, self.line)
        if has_body:
            if function.name in self.module.functions:
                raise ValueError(f"{function.name} is defined twice")
            self.function, self.location = function, None
            self.scope.declared = {variable.name: variable for variable in function.parameters + function.results}

    def _body(self) -> Function:
        """The function being read. A statement outside any starts a listing, unless the file has a module's header."""
        if self.function is None:
            if self.module.version:
                raise ValueError("this statement is outside any function")
            self.function = Function("listing", is_kernel=True, line=self.line, is_listing=True)
        return self.function

    def _open_scope(self) -> None:
        self._body()
        if self.scope.depth == MAX_SCOPE_DEPTH:
            raise ValueError(f"braces are nested more than {MAX_SCOPE_DEPTH} deep")
        self.scope_count += 1
        self.scope = _Braces(self.scope, f"#{self.scope_count}", self.scope.depth + 1)

    def _close_scope(self) -> None:
        if self.function is None:
            raise ValueError("this '}' closes nothing")
        if self.scope.parent:
            self.scope = self.scope.parent
        elif not self.function.is_listing:
            self._end_function()

    def _end_function(self) -> None:
        if function := self.function:
            for instruction, scope in self.branches:
                self._resolve_branch(function, instruction, scope)
            if function.is_listing:
                _infer_signature(function)
            self.module.functions[function.name] = function
        self.function, self.scope, self.scope_count, self.branches = None, _Braces(None, "", 0), 0, []

    def _resolve_branch(self, function: Function, branch: Instruction, scope: _Braces) -> None:
        """A branch may come before its label, so the label's scope is known only at the function's end."""

        def find(name: str) -> str:
            inner: _Braces | None = scope
            while inner and name + inner.suffix not in function.labels:
                inner = inner.parent
            if not inner and not function.is_listing:
                raise Error(f"{function.name} has no label {name}", self.module.span(branch.line))
            return name + inner.suffix if inner else name

        target = branch.operands[-1] if branch.operands else None
        if not isinstance(target, Identifier | Register):
            raise Error("a branch needs a label", self.module.span(branch.line))
        label = find(target.name)
        branch.operands = (*branch.operands[:-1], Identifier(label))
        if label in function.branch_targets:
            function.branch_targets[label] = tuple(map(find, function.branch_targets[label]))

    def _label(self, name: str) -> None:
        function = self._body()
        self.label = name + self.scope.suffix
        if self.label in function.labels:
            raise ValueError(f"the label {name} is defined twice")
        function.labels[self.label] = len(function.instructions)

    def _directive(self, text: str) -> None:
        if _IGNORED_DIRECTIVE.match(text):
            return
        if text.startswith(".branchtargets"):
            self._body().branch_targets[self.label] = tuple(split(text.removeprefix(".branchtargets")))
            return
        for variable in parse_variables(text, self.line, self._resolve):
            if self.function is None and variable.space in ("global", "const", "shared"):
                self.module.variables[variable.name] = variable
                continue
            function = self._body()
            self.scope.declared[variable.name] = variable
            self.scope.operands.clear()
            if variable.space != "reg":
                name = variable.name + self.scope.suffix
                function.variables[name] = replace(variable, name=name)

    def _instruction(self, predicate: str | None, mnemonic: str, operands: str) -> None:
        if mnemonic not in self.mnemonics:
            opcode, *modifiers = "".join(mnemonic.split()).split(".")
            self.mnemonics[mnemonic] = opcode, tuple(modifiers)
        opcode, parts = self.mnemonics[mnemonic]
        if not parts and opcode not in _UNTYPED_OPCODES and (self.function is None or self.function.is_listing):
            raise ValueError(f"{opcode[:40]!r} is not an instruction")
        function = self._body()
        guard = None
        if predicate:
            guard = Register(self._resolve(predicate.lstrip("!").strip()).name, negated=predicate[0] == "!")
        instruction = Instruction(
            opcode, parts, tuple(map(self._operand, split(operands))), guard, self.line, self.location
        )
        function.instructions.append(instruction)
        if opcode in ("bra", "brx"):
            self.branches.append((instruction, self.scope))

    def _operand(self, text: str) -> Operand:
        operand = self.scope.operands.get(text)
        if operand is None:
            is_register = text[:1] == "%" and text.isascii() and text[1:].isalnum()  # As most new operands are.
            operand = self._resolve(text) if is_register else parse_operand(text, self._resolve)
            self.scope.operands[text] = operand
        return operand

    def _resolve(self, name: str) -> Register | Identifier:
        stem, dot, component = name.partition(".")
        numbered = stem.rstrip("0123456789") + "<>"
        scope: _Braces | None = self.scope
        while scope and self.function:
            variable = scope.declared.get(stem)
            if not variable and (family := scope.declared.get(numbered)):
                number = stem[len(numbered) - 2 :]
                variable = family if 0 < len(number) < 10 and int(number) < family.count else None
            if variable:
                unique = stem + scope.suffix + dot + component
                if variable.space != "reg":
                    return Identifier(unique)
                self.function.registers[unique] = variable.type
                return Register(unique)
            scope = scope.parent
        return Register(name) if name[0] == "%" else Identifier(name)


def unquote(string: str) -> str:
    """Compilers write the bytes of a path's accented letters in octal."""
    raw = string[1:-1].encode(errors="replace")
    return _ESCAPE.sub(lambda match: match[2] or bytes([int(match[1], 8)]), raw).decode(errors="replace")


def _infer_signature(listing: Function) -> None:
    """Compilers name parameters `KERNEL_param_N`, which gives a listing its name and its parameters' order."""
    found: dict[str, Variable] = {}
    for instruction in listing.instructions:
        match instruction:
            case Instruction("ld", ("param", *_, type), (_, Address(Identifier(name)))) if type in TYPE_BITS:
                if name not in listing.variables:
                    alignment = max(1, TYPE_BITS[type] // 8)
                    found.setdefault(name, Variable(name, "param", type, 1, alignment, instruction.line))
    listing.parameters = tuple(found[name] for name in sorted(found, key=lambda name: (len(name), name)))
    if listing.parameters:
        listing.name = listing.parameters[0].name.rpartition("_param_")[0] or listing.name
