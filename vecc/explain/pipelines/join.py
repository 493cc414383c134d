"""Join a pipeline's loads and stores to the instructions that came out of the code generator."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.analysis.memory.warp import Request
from vecc.explain.assembly.emitted import Emitted, Origin
from vecc.explain.pipelines.requests import warp_requests, width_bytes
from vecc.explain.report.model import AccessReport, Instruction, KernelReport
from vecc.ir.access import Access, AccessKind, AddressSpace, Blocker
from vecc.ir.expr import Op
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Kernel, Launch
from vecc.ir.stmt import Load, Store, statements
from vecc.targets import Target

_SPACES: dict[str, AddressSpace] = {"global": "global", "constant": "global", "shared": "shared", "register": "local"}
_WIDEST_SHARED_BYTES = 16
_WIDENING = re.compile(r"v?pmov[sz]x")
_CPU_REGISTER_BYTES = 512
"""A larger array on a CPU's stack is a block's tile, which was never meant for registers."""


class _Planned(Struct, eq=False):
    """A statement, and the instructions that turn out to be its own."""

    stmt: Load | Store
    request: Request | None
    parameter: int | None
    emitted: list[Emitted] = field(default_factory=list)

    def could_be(self, emitted: Emitted) -> bool:
        stmt = self.stmt
        is_update = isinstance(stmt, Store) and stmt.combine is not None  # In private memory, a load and a store.
        if not is_update and emitted.kind != ("load" if isinstance(stmt, Load) else "store"):
            return False
        if emitted.space not in (_SPACES[stmt.storage.space], "generic"):
            return False
        return not emitted.origins or any(map(self._starts_from, emitted.origins))

    def _starts_from(self, origin: Origin) -> bool:
        if isinstance(origin, int) or self.parameter is not None:
            return origin == self.parameter
        return self.stmt.storage.space != "constant" or not origin.startswith("__")  # Those tables are libdevice's.


def report_kernel(
    kernel: Kernel, step: str, emitted: Sequence[Emitted], pipeline: Pipeline, target: Target
) -> KernelReport:
    """On a GPU, each of `emitted` ends up in exactly one access."""
    launch = kernel.launch
    parameters = {argument.variable: n for n, argument in enumerate(launch.arguments)}
    stmts = [stmt for stmt in statements(kernel.body) if isinstance(stmt, Load | Store)]
    requests = [None] * len(stmts) if target.name == "cpu" else warp_requests(kernel, pipeline, target.warp_threads)
    planned = [
        _Planned(stmt, request, parameters.get(stmt.storage.address) if stmt.storage.address else None)
        for stmt, request in zip(stmts, requests, strict=True)
    ]
    if target.name == "cpu":
        _match_on_cpu(emitted, planned)
        strays = []
    else:
        strays = _match_by_address(_match_by_location(emitted, planned), planned)
    by_access: defaultdict[Access, list[_Planned]] = defaultdict(list)
    for each in planned:
        if each.emitted:
            by_access[each.stmt.access].append(each)
    accesses = [_report_access(access, parts, target) for access, parts in by_access.items()]
    accesses += _report_strays(strays, launch)
    return KernelReport(launch.kernel, tuple(accesses), launch.variant, launch.when, step=step)


def _match_by_location(emitted: Sequence[Emitted], planned: list[_Planned]) -> list[Emitted]:
    """A debug location's column is the statement's position. Gives back the instructions that have none."""
    lost = []
    for each in emitted:
        position = each.source_column - 1
        if 0 <= position < len(planned) and planned[position].could_be(each):
            planned[position].emitted.append(each)
        else:
            lost.append(each)
    return lost


def _match_by_address(lost: list[Emitted], planned: list[_Planned]) -> list[Emitted]:
    """LLVM drops the location of what it hoists or merges. The owner is then among the statements left with nothing."""
    unmatched = [each for each in planned if not each.emitted and each.stmt.storage.space != "register"]
    strays = []
    for emitted in lost:
        width = emitted.instruction.width_bytes
        owners = [each for each in unmatched if width_bytes(each.stmt) == width and each.could_be(emitted)]
        if len({each.stmt.storage.name for each in owners}) == 1:
            owner = max(owners, key=lambda each: _likeness(each.stmt, emitted))
            owner.emitted.append(emitted)
            unmatched.remove(owner)
        else:
            strays.append(emitted)
    return strays


def _match_on_cpu(emitted: Sequence[Emitted], planned: list[_Planned]) -> None:
    """Much of a CPU's traffic is its own stack, and many a load has no instruction: it is another's operand."""
    for each in emitted:
        if 0 < each.source_column <= len(planned):
            owner = planned[each.source_column - 1]
            space = _SPACES[owner.stmt.storage.space]
            if (each.space != "local" or space != "global") and owner.could_be(own := replace(each, space=space)):
                owner.emitted.append(own)
    for part in planned:
        stmt, asked = part.stmt, width_bytes(part.stmt)
        if isinstance(stmt, Load) and stmt.gather:
            one_lane = Instruction(f"gather {stmt.variable.type}", stmt.access.element_bytes, 0)
            part.emitted = [Emitted(one_lane, "load", _SPACES[stmt.storage.space], 0, 0)]
        elif _space_on_cpu(stmt) != "local" and sum(each.instruction.width_bytes for each in part.emitted) < asked:
            kind: AccessKind = "load" if isinstance(stmt, Load) else "atomic" if stmt.combine else "store"
            verb = "update" if kind == "atomic" and stmt.storage.space != "global" else kind  # One thread owns it.
            name = f"{verb} {(stmt.variable if isinstance(stmt, Load) else stmt.value).type}"
            part.emitted = [Emitted(Instruction(name, asked, 0), kind, _SPACES[stmt.storage.space], 0, 0)]


def _space_on_cpu(stmt: Load | Store) -> AddressSpace:
    is_tile = stmt.storage.space == "register" and stmt.storage.size_bytes > _CPU_REGISTER_BYTES
    return "shared" if is_tile else _SPACES[stmt.storage.space]


def _likeness(stmt: Load | Store, emitted: Emitted) -> tuple[bool, ...]:
    last_term = stmt.offset_bytes.args[1] if stmt.offset_bytes.op is Op.ADD else stmt.offset_bytes
    constant = last_term.value if last_term.op is Op.CONST else 0
    same_line = stmt.access.span is not None and stmt.access.span.line == emitted.source_line
    return stmt.access.path == "main", constant == emitted.offset_bytes, same_line


def _report_access(access: Access, parts: list[_Planned], target: Target) -> AccessReport:
    space = _space_on_cpu(parts[0].stmt) if target.name == "cpu" else _SPACES[parts[0].stmt.storage.space]
    blockers = (*access.blockers, *_backend_blockers(parts, space, target))
    if all(emitted.space == "generic" for part in parts for emitted in part.emitted):
        space = "generic"
    instructions = sorted((e.instruction for part in parts for e in part.emitted), key=lambda each: each.line)
    requests = [request for part in parts for request in _as_emitted(part)]
    report = AccessReport.of(replace(access, space=space, blockers=blockers), instructions, requests)
    is_limited = (target.name, target.vector_bytes, space) == ("cuda", 16, "global")
    starts = {each.addresses[0] for each in requests if is_limited and each and each.width_bytes == 16}
    return replace(report, is_at_width_limit=any(at is not None and at + 16 in starts for at in starts))


def _backend_blockers(parts: list[_Planned], space: AddressSpace, target: Target) -> list[Blocker]:
    limit = target.vector_bytes if space == "global" else min(target.vector_bytes, _WIDEST_SHARED_BYTES)
    whole = [part for part in parts if not (isinstance(part.stmt, Load) and part.stmt.gather)]
    for part in whole if space != "local" else ():
        asked, got = min(width_bytes(part.stmt), limit), max(each.instruction.width_bytes for each in part.emitted)
        # A load that widens its lanes fills a register from fewer bytes.
        if got < asked and not any(_WIDENING.match(each.instruction.name) for each in part.emitted):
            return [Blocker("backend", f"LLVM was asked for {asked} bytes at once, and emitted at most {got}")]
    return []


def _as_emitted(part: _Planned) -> list[Request | None]:
    """The statement's request, cut up as the code generator cut the statement. None if it did something else."""
    widths = [each.instruction.width_bytes for each in part.emitted]
    if (request := part.request) is None or set(widths) == {request.width_bytes}:
        return [request] * len(widths)
    if sum(widths) != request.width_bytes:
        return [None]
    return [
        Request(width, tuple(None if at is None else at + start for at in request.addresses))
        for width, start in zip(widths, accumulate(widths, initial=0), strict=False)
    ]


def _report_strays(strays: list[Emitted], launch: Launch) -> list[AccessReport]:
    """Instructions that no statement asked for: libdevice's tables and stack, and spills."""
    groups: defaultdict[tuple[str, ...], list[Emitted]] = defaultdict(list)
    for each in strays:
        groups[_origin_name(each, launch), each.kind, each.space].append(each)
    reports = []
    for (buffer, *_), group in groups.items():
        widths = [each.instruction.width_bytes for each in group]
        access = Access(group[0].kind, group[0].space, buffer, None, "main", min(widths), max(widths), "")
        reports.append(AccessReport.of(access, [each.instruction for each in group]))
    return reports


def _origin_name(emitted: Emitted, launch: Launch) -> str:
    if emitted.space == "local":
        return "the stack"
    if len(emitted.origins) != 1:
        return "an unknown buffer"
    (origin,) = emitted.origins
    return origin if isinstance(origin, str) else launch.arguments[origin].variable.symbol.name.removesuffix(".address")
