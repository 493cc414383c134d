"""Staged programs and kernels as text, for `--dump-after` and the goldens.

The text depends on the code's structure alone. Variables and storage that share a name are numbered as they appear:
`a`, `a.2`, `a.3`. A long value, or one that a statement uses twice, gets a line of its own: `t0`, `t1`...
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from vecc.ir.expr import TRUE, Expr, Op, Role, walk
from vecc.ir.pipeline import Guard, Loop, StageName
from vecc.ir.printer import ATOM, Shown, show, show_node, show_range
from vecc.ir.recurrence import Recurrence
from vecc.ir.stage import RUNNING, Array, Level, Ref, Stage, level_expressions
from vecc.ir.staged import StagedProgram
from vecc.ir.stmt import (
    CLAIM,
    OVERWRITE,
    Allocate,
    Barrier,
    Block,
    Exchange,
    For,
    If,
    Let,
    Load,
    Marked,
    Stmt,
    Storage,
    Store,
    Together,
    Write,
    operands,
    statements,
)

_LONGEST_SHARED, _LONGEST_UNSHARED = 24, 100
"""In characters: how long a value may be before it gets a line of its own."""
_ON_BYTES = (Op.PERMUTE, Op.DOT4, Op.DOT2, Op.DOT4_SIGNED, Op.DOT2_SIGNED)
"""Their constants are easier to read in hexadecimal."""


def show_block(block: Block) -> str:
    """`{W - 1}` is an argument that the launcher works out. `main:` and `edge:` are marks."""
    return "\n".join(_BlockPrinter(block).lines(block, {}))


def show_staged(program: StagedProgram) -> str:
    """`f'2[x]` is `f[x]` after two of its stages have run, and `f'[x]` is what the running update has left there."""
    printer = _StagePrinter(program)
    kernels = ([line for stage in kernel for line in printer.lines(stage, "")] for kernel in program.kernels)
    return "\n".join(line for lines in kernels for line in ("kernel:", *_indented(lines)))


def _indented(lines: Iterator[str] | Sequence[str]) -> Iterator[str]:
    return ("  " + line for line in lines)


def _subscript(indices: Sequence[Expr], shown: Shown) -> str:
    return f"[{', '.join(shown[index][0] for index in indices) or '()'}]"


class _Values:
    """Gives the expressions of one dump their text."""

    def __init__(self) -> None:
        self._names: dict[Expr | Storage, str] = {}
        self._namesakes: Counter[str] = Counter()
        self._temporaries = 0

    def name(self, thing: Expr | Storage) -> str:
        if isinstance(thing, Expr) and thing.symbol.role is Role.DERIVED:
            return f"{{{thing.symbol.name}}}"
        if thing not in self._names:
            name = thing.symbol.name if isinstance(thing, Expr) else thing.name
            self._namesakes[name] += 1
            self._names[thing] = name if self._namesakes[name] == 1 else f"{name}.{self._namesakes[name]}"
        return self._names[thing]

    def text(self, node: Expr, shown: Shown) -> tuple[str, int]:
        if node.op is Op.VAR:
            return self.name(node), ATOM
        if node.op is Op.READ:
            read = f"{self.name(node.site.storage)}{_subscript(node.args[1:], shown)}"
            return (read if node.args[0] is TRUE else f"({read} when {shown[node.args[0]][0]})"), ATOM
        if node.op in _ON_BYTES:
            texts = [hex(arg.integer) if arg.op is Op.CONST and arg.integer > 9 else shown[arg][0] for arg in node.args]
            return f"{node.op.name.lower()}({', '.join(texts)})", ATOM
        return show_node(node, shown)

    def evaluate(self, roots: Sequence[Expr], shown: Shown) -> Iterator[str]:
        """Adds the text of each root to `shown`, and yields the lines that must come before a use of that text."""
        nodes = walk(roots, shown.__contains__)
        uses = Counter(arg for node in nodes for arg in node.args)
        for node in nodes:
            shown[node] = self.text(node, shown)
            if node.args and len(shown[node][0]) > (_LONGEST_SHARED if uses[node] > 1 else _LONGEST_UNSHARED):
                yield f"t{self._temporaries} = {shown[node][0]}"
                shown[node] = (f"t{self._temporaries}", ATOM)
                self._temporaries += 1


class _BlockPrinter(_Values):
    def __init__(self, block: Block) -> None:
        super().__init__()
        # An accumulator is named for the array that it ends up in, which should keep the plain name.
        for stmt in statements(block):
            if isinstance(stmt, Write | Store):
                storage = stmt.site.storage if isinstance(stmt, Write) else stmt.storage
                if storage.space == "global":
                    self.name(storage)

    def lines(self, block: Block, outer: Shown) -> Iterator[str]:
        shown = dict(outer)
        for stmt in block:
            if isinstance(stmt, Together):
                yield from self.evaluate([operand for write in stmt.writes for operand in operands(write)], shown)
                writes = [self._access(write, shown) for write in stmt.writes]
                header = "in order:" if stmt.in_order else "together:"
                yield from writes if len(writes) == 1 and not stmt.in_order else (header, *_indented(writes))
                continue
            yield from self.evaluate(stmt.facts if isinstance(stmt, Marked) else operands(stmt), shown)
            yield self._headline(stmt, shown)
            if isinstance(stmt, If | For | Allocate | Marked):
                yield from _indented(self.lines(stmt.body, shown))
            if isinstance(stmt, If) and stmt.otherwise:
                yield "else:"
                yield from _indented(self.lines(stmt.otherwise, shown))

    def _headline(self, stmt: Stmt, shown: Shown) -> str:
        texts = [shown[operand][0] for operand in operands(stmt)]
        match stmt:
            case Let():
                return f"{self.name(stmt.variable)} = {texts[0]}"
            case If():
                return f"if {texts[0]}:"
            case For():
                bound = f", at most {stmt.most_trips} trips" if stmt.most_trips < 2**64 else ""
                return f"{stmt.kind} {self.name(stmt.variable)} in {show_range(*texts)}{bound}:"
            case Allocate():
                storage = stmt.storage
                return f"{storage.space} {self.name(storage)}: {storage.type}[{', '.join(map(show, storage.shape))}]"
            case Barrier():
                return "barrier"
            case Marked():
                words = [stmt.path, *["unguarded"] * stmt.unguarded, *["sum"] * stmt.sums]
                words += [blocker.code for blocker in stmt.blockers]
                return ", given ".join([" ".join(words), *(shown[fact][0] for fact in stmt.facts)]) + ":"
            case Exchange():
                return f"{self.name(stmt.variable)} = exchange({texts[0]}, {stmt.distance})"
        assert isinstance(stmt, Write | Load | Store)
        return self._access(stmt, shown)

    def _access(self, stmt: Write | Load | Store, shown: Shown) -> str:
        guard = "" if stmt.predicate is TRUE else f"when {shown[stmt.predicate][0]}: "
        if isinstance(stmt, Write):
            place = f"{self.name(stmt.site.storage)}{_subscript(stmt.indices, shown)}"
        else:
            place = f"{self.name(stmt.storage)} at {shown[stmt.offset_bytes][0]} align {stmt.align_bytes}"
        if isinstance(stmt, Load) and (gather := stmt.gather):
            guard = "" if gather.mask is TRUE else f"where {shown[gather.mask][0]}: "
            place += f", {gather.span_bytes} bytes at each of {gather.scale} * ({shown[gather.indices][0]})"
        if isinstance(stmt, Load):
            return f"{guard}{self.name(stmt.variable)}: {stmt.variable.type} = {place}"
        if not stmt.combine:
            return f"{guard}{place} = {shown[stmt.value][0]}"
        found = f"{self.name(stmt.result)} = " if stmt.result else ""
        combine = {OVERWRITE: "exchange", CLAIM: "claim"}.get(stmt.combine, stmt.combine.name.lower())
        return f"{guard}{found}{place} atomic {combine} {shown[stmt.value][0]}"


class _StagePrinter(_Values):
    def __init__(self, program: StagedProgram) -> None:
        super().__init__()
        self._program = program
        stages = [each for root in program.roots for each in program.stages_with(root)]
        refs = [ref for s in stages for ref in (*(a.target for a in s.assignments), *(c.ref for c in s.calls()))]
        versions = Counter(array for array, _ in {(ref.func, ref.version) for ref in refs})
        self._changing: set[Array] = {array for array, count in versions.items() if count > 1}

    def text(self, node: Expr, shown: Shown) -> tuple[str, int]:
        """Each stage has variables of its own, so numbering them would only be noise."""
        return (self._place(node.ref, node.args, shown), ATOM) if node.op is Op.REF else show_node(node, shown)

    def _place(self, ref: Ref, indices: Sequence[Expr], shown: Shown) -> str:
        version = "'" if ref.version == RUNNING else f"'{ref.version}" * (ref.func in self._changing)
        element = f"[{ref.element}]" * (len(ref.func.types) > 1)
        return f"{ref.func.name}{version}{_subscript(indices, shown)}{element}"

    def lines(self, stage: Stage, placement: str) -> Iterator[str]:
        region, tile = stage.array.region, self._program.tiles.get(stage)
        loops = [self._level(loop, {}) for loop in stage.pure_loops(region)] if region else []
        tiles = [f"in tiles of {tile[0]} x {tile[1]}"] if tile else []
        if patches := self._program.patches.get(stage.name):
            tiles += [f"in patches of {' x '.join(map(str, patches.points))}"]
        yield " ".join(filter(None, ["stage", _stage_name(stage.name), placement, *loops, *tiles])) + ":"
        for attachment in self._program.inside(stage):
            for each in attachment.stages:
                yield from _indented(self.lines(each, f"at {attachment.loop}"))
        yield from _indented(self._nest(stage.nest, stage, {}))

    def _nest(self, levels: Sequence[Level], stage: Stage, shown: Shown) -> Iterator[str]:
        if stage.recurrence and not levels:
            yield from self._recurrence(stage.recurrence, shown)
        own = [each for each in stage.assignments if each.depth == (len(stage.nest) - len(levels) if levels else None)]
        yield from self.evaluate([expr for each in own for expr in (*each.indices, each.value)], shown)
        for each in own:
            yield f"{self._place(each.target, each.indices, shown)} = {shown[each.value][0]}"
        if levels:
            yield from self.evaluate(level_expressions(levels[0]), shown)
            yield self._level(levels[0], shown) + ":"
            yield from _indented(self._nest(levels[1:], stage, shown))

    def _recurrence(self, recurrence: Recurrence, shown: Shown) -> Iterator[str]:
        """All carries change at once."""
        shown.update((each.variable, (f"carry{n}", ATOM)) for n, each in enumerate(recurrence.carries))
        carried = [expr for each in recurrence.carries for expr in (each.initial, each.following)]
        yield from self.evaluate([recurrence.active, *carried], shown)
        if recurrence.active is not TRUE:
            yield f"only if {shown[recurrence.active][0]}"
        for variable, initial, following in recurrence.carries:
            yield f"{shown[variable][0]} = {shown[following][0]}, from {shown[initial][0]}"

    def _level(self, level: Level, shown: Shown) -> str:
        texts = [shown[expr][0] if expr in shown else show(expr) for expr in level_expressions(level)]
        if isinstance(level, Loop):
            return f"for {show(level.variable)} in {show_range(texts[0], texts[1], str(level.step))}"
        return f"if {texts[0]}" if isinstance(level, Guard) else f"with {show(level.variable)} = {texts[0]}"


def _stage_name(name: StageName) -> str:
    return name.func if name.update is None else f"{name.func}.update({name.update})"
