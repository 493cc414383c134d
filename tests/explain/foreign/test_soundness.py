"""No address that the emulator sees may contradict what the analysis claims."""

import random
from collections import defaultdict

import numpy as np
import pytest

from tests.explain.foreign.reports import FOREIGN, kernel
from vecc import ptx
from vecc.explain.foreign.ptx.diagnose import Analysis, Context
from vecc.explain.foreign.ptx.facts import ParameterFact
from vecc.explain.foreign.ptx.sources import Sources
from vecc.runtime.emulator import AddressSpace, launch


def analyse(module, function, facts=()):
    context = Context(module, Sources(module, {}, shows_ptx=True), 16, [ParameterFact(str(fact)) for fact in facts])
    return Analysis(function, (), context)


def observe(module, function, arguments, memory, block, blocks=((0, 3, 0), (1, 1, 0))):
    seen = defaultdict(set)

    def observer(instruction, addresses):
        seen[instruction].update(np.ravel(addresses).tolist())

    for index in blocks:  # One at a time, since kernels that ignore their block would race.
        launch(module, function.name, (4, 4, 1), block, arguments, memory, blocks=[index], observer=observer)
    return seen


def count_claims_met(analysis, seen):
    count = 0
    for finding in analysis.findings:
        modulus, remainder = finding.alignment
        for lane in finding.lanes:
            if lane.written.terms == finding.lanes[0].written.terms:
                addresses = seen[lane.site.instruction]
                assert {(at - lane.offset) % modulus for at in addresses} <= {remainder}, finding.access
                count += bool(addresses) and modulus > 1
    return count


def arguments_meeting(analysis, facts, memory, rng):
    """Each argument is as badly aligned as the facts and its element type allow."""
    multiples = {fact.name: fact.of for fact in facts}
    natural = defaultdict(lambda: 4)
    for finding in analysis.findings:
        natural[finding.lanes[0].pointer] = max(natural[finding.lanes[0].pointer], *(x.width for x in finding.lanes))
    fields = defaultdict(bytearray)
    for argument in sorted(analysis.signature.arguments.values(), key=lambda each: each.field_offset or 0):
        multiple, variable = multiples.get(argument.names[0], 1), argument.variable
        if variable.symbol.role == "address":
            multiple = max(multiple, natural[variable])
            values = np.arange(1 << 18, dtype=np.int32) % 7
            value = memory.map(argument.buffer, values, writable=True) + 4096
            value += -value % 64 + multiple * rng.choice((1, 3))
        else:
            value = multiple * rng.choice((129, 131, 133))
        data = fields[argument.position]
        data += bytes((argument.field_offset or 0) - len(data)) + value.to_bytes(variable.type.bytes, "little")
    parameters = analysis.signature.function.parameters
    return [bytes(fields[n]).ljust(each.bytes, b"\0") for n, each in enumerate(parameters)]


@pytest.mark.parametrize("file", sorted(path.name for path in FOREIGN.glob("*.ptx") if "div16" not in path.name))
def test_compiled_kernels(file):
    module, rng, claims = ptx.parse((FOREIGN / file).read_text(), file), random.Random(1), 0
    for function in module.kernels:
        plain = analyse(module, function)
        fixes = [finding.remedy.facts if finding.remedy else () for finding in plain.findings]
        for facts in dict.fromkeys([*fixes, ()] if fixes else ()):
            memory = AddressSpace()
            arguments = arguments_meeting(plain, facts, memory, rng)
            seen = observe(module, function, arguments, memory, function.required_threads or (32, 1, 1))
            claims += count_claims_met(analyse(module, function, facts), seen)
    assert claims


_FORMS = """add.s32 D, R, X; sub.s32 D, R, X; mul.lo.s32 D, R, X; mad.lo.s32 D, R, X, X; shl.b32 D, R, S
shl.b32 D, R, S
and.b32 D, R, X; and.b32 D, R, X; or.b32 D, R, X; xor.b32 D, R, X; not.b32 D, R; neg.s32 D, R; abs.s32 D, R
shr.T32 D, R, S; shr.T32 D, R, R; shl.b32 D, R, R; min.T32 D, R, X; max.T32 D, R, X; mul.hi.T32 D, R, X; mov.b32 D, X
div.T32 D, R, P; rem.T32 D, R, P; bfe.T32 D, R, S, 4; setp.C.T32 %p1, R, X: selp.b32 D, X, X, %p1
setp.C.T32 %p1, R, X: @%p1 add.s32 D, R, X; cvt.u16.u32 %rs1, R: cvt.T32.T16 D, %rs1; cvt.T32.T8 D, R; popc.b32 D, R
bfi.b32 D, R, X, S, 3; prmt.b32 D, R, X, M; lop3.b32 D, R, X, X, L; shf.l.wrap.b32 D, R, X, S
shf.r.clamp.b32 D, R, X, S
mov.b32 %r9, R: shr.s32 %r8, %r9, 31: shr.u32 %r8, %r8, 28: add.s32 %r8, %r9, %r8: shr.T32 D, %r8, 4
mov.b32 %r9, R: shr.s32 %r8, %r9, 31: shr.u32 %r8, %r8, 28: add.s32 %r8, %r9, %r8: and.b32 D, %r8, -16
mov.b64 %rd9, {R, R}: shr.T64 %rd9, %rd9, S: mov.b64 {%r8, D}, %rd9; mul.hi.u32 %r8, R, -858993459: shr.u32 D, %r8, S
mul.wide.T32 %rd9, R, X: shr.T64 %rd9, %rd9, S: cvt.u32.u64 D, %rd9
cvt.T64.T32 %rd9, R: max.T64 %rd9, %rd9, 12: cvt.u32.u64 D, %rd9""".replace("\n", "; ").split("; ")
_PROBE = "and.b32 %r8, D, 255: cvt.u64.u32 %rd3, %r8: add.s64 %rd3, %rd1, %rd3: ld.volatile.global.u8 %r9, [%rd3]"
_CONSTANTS = (1, 2, 3, 4, 4, 8, 12, 16, 16, 24, 31, 48, 252, 1 << 30, -(1 << 31), -1, -4, -8, -16, 0)


def random_program(rng):
    """Arithmetic, branches and loops on four registers. Each probe loads a byte at a register's low bits."""
    labels = iter(range(10, 99))
    choices = {
        "D": lambda: f"%r{rng.randint(4, 7)}",
        "R": lambda: f"%r{rng.randint(1, 7)}",
        "X": lambda: rng.choice((choices["R"](), *map(str, rng.sample(_CONSTANTS, 2)))),
        "S": lambda: str(rng.choice((1, 2, 2, 3, 4, 28, 31))),
        "P": lambda: str(rng.choice((2, 3, 4, 8, 12))),
        "M": lambda: str(rng.getrandbits(16) & 0x7777),
        "L": lambda: str(rng.getrandbits(8)),
        "T": lambda: rng.choice("su"),
        "C": lambda: rng.choice(("lt", "le", "gt", "ge", "eq", "ne")),
    }

    def fill(form):
        return "".join(choices[c]() if c in choices else c for c in form).replace(":", ";") + ";"

    def block(depth):
        lines = []
        for _ in range(rng.randint(1, 6)):
            kind = rng.random()
            if kind < 0.12 and depth < 2:
                n = next(labels)
                lines += [fill("setp.C.T32 %p2, R, X"), f"@%p2 bra else{n};", *block(depth + 1), f"bra end{n};"]
                lines += [f"else{n}:", *block(depth + 1), f"end{n}:"]
            elif kind < 0.24 and depth < 2:
                n = next(labels)
                lines += [f"mov.b32 %r{n}, 0;", f"top{n}:", *block(depth + 1), f"add.s32 %r{n}, %r{n}, 1;"]
                lines += [f"setp.lt.s32 %p2, %r{n}, 3;", f"@%p2 bra top{n};"]
            elif kind < 0.4:
                register = choices["D"]()
                lines.append(f"add.s32 {register}, {register}, {choices['X']()};")
            else:
                lines.append(fill(rng.choice(_FORMS)))
            lines.append(fill(_PROBE))
        return lines

    start = ["shl.b32 %r4, %r3, 4; mul.lo.s32 %r5, %r3, -12; shl.b32 %r6, %r1, 3; mad.lo.s32 %r7, %r2, 16, 5;"]
    return kernel("\n".join(start + block(0) + block(0)))


def check_random_program(seed):
    rng = random.Random(seed)
    module = ptx.parse(random_program(rng), "random.ptx")
    (function,) = module.kernels
    analysis, claims = analyse(module, function, ["a % 16 == 0", "n % 4 == 0"]), 0
    for n, m in ((8, 3), (rng.randrange(0, 1 << 32, 4), rng.getrandbits(32)), (2**31 - 4, 2**32 - 1)):
        memory = AddressSpace()
        base = memory.map("a", np.zeros(512, np.uint8))
        arguments = [base + -base % 16, base, n.to_bytes(4, "little"), m.to_bytes(4, "little")]
        claims += count_claims_met(analysis, observe(module, function, arguments, memory, (32, 1, 1), [(0, 0, 0)]))
    return claims


def test_random_arithmetic_that_wraps_branches_and_loops():
    assert sum(map(check_random_program, range(60))) > 500
