"""Holds each alignment that LLVM IR claims against where the memory comes from, without compiling or running it.

Every allocation is put on its declared boundary and on no greater one. One pass over the text then works out each
address, for a launch's true arguments and for random indices, trips and data. It takes no notice of branches, so
it reaches every access.
"""

import operator
import random
import re

_FUNCTION = re.compile(r'^define [^@]*@"([^"]+)"\((.*?)\)[^()\n]*\{\n(.*?)^\}', re.MULTILINE | re.DOTALL)
_ACCESS = re.compile(r"\b(?:load|store|atomicrmw|cmpxchg) .*ptr(?: addrspace\(\d\))? ([%@][^,\s]+)(.*)")
_BINARY = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": lambda a, b: a << b % 64,
    "ashr": lambda a, b: a >> b % 64,
    "sdiv": lambda a, b: b and abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "smin": min,
    "smax": max,
    **{name: getattr(operator, name[-2:]) for name in ("eq", "ne", "slt", "sle", "sgt", "sge")},
}
_UNSIGNED = {
    "lshr": lambda a, b: a >> b % 64,
    "udiv": lambda a, b: b and a // b,
    "urem": lambda a, b: b and a % b,
    "umin": min,
    "umax": max,
    **{name: getattr(operator, name[-2:]) for name in ("ult", "ule", "ugt", "uge")},
}
_OPERATION = re.compile(r"(?:icmp |call i\d+ @llvm\.)?(\w+)(?: nuw| nsw|\.i\d+)*[ (]i(\d+) ([^,]+), (?:i\d+ )?([^,)]+)")


def false_claims(llvm_ir, kernel, arguments, samples=12):
    """The lines of `kernel` that claim too much, and how many claims were checked. `arguments` are a launch's bits."""
    functions = {name: (parameters, body) for name, parameters, body in _FUNCTION.findall(llvm_ir)}
    wrong, checked = set(), 0
    for seed in range(samples):
        trace = _Trace(llvm_ir, random.Random(seed))
        parameters, body = functions.get(f"{kernel}.blocks") or functions[kernel]
        trace.values |= zip(re.findall(r"%arg\.[\w.]+", parameters), arguments, strict=True)
        if tiles := re.findall(r"align (\d+) dereferenceable\(\d+\) (%[\w.]+)", parameters):
            caller = _Trace(llvm_ir, trace.random)
            caller.follow((functions.get(f"{kernel}.unpack") or functions[f"{kernel}.watched"])[1])
            for (claim, name), address in zip(tiles, caller.passed[-len(tiles) :], strict=True):
                trace.values[name] = address
                trace.check(address, int(claim), name)
        trace.follow(body)
        wrong |= trace.wrong
        checked = trace.checked
    return sorted(wrong), checked


class _Trace:
    def __init__(self, llvm_ir, generator):
        self.random, self.wrong, self.checked, self.passed = generator, set(), 0, []
        self.values = {"%watcher": 8, "true": 1, "false": 0}
        for name, align in re.findall(r"^(@\w+) = .*, align (\d+)$", llvm_ir, re.MULTILINE):
            self.values[name] = self.allocation(align)

    def allocation(self, align):
        return int(align) * (2 * self.random.randrange(1 << 20) + 1)

    def check(self, address, claim, line):
        self.checked += 1
        if address % claim:
            self.wrong.add(line)

    def __getitem__(self, ref):
        if re.fullmatch(r"-?\d+", ref):
            return int(ref)
        return self.values.setdefault(ref, self.random.randrange(1000))

    def follow(self, body):
        self.steps = dict(re.findall(r"add nsw i\d+ (%i\.\d+), ([^,]+), !dbg !\d+\n.*icmp slt", body))
        for line in body.splitlines():
            line = line.partition(", !")[0].strip()
            name, _, instruction = line.rpartition(" = ")
            if access := _ACCESS.search(line):
                # An atomic that names no alignment claims that of its type.
                claim = re.search(r"align (\d+)", access[2])
                size = int(claim[1]) if claim else 8 if re.match(", (i64|double)", access[2]) else 4
                self.check(self[access[1]], size, line)
            elif '.blocks"(' in line:
                self.passed = [self[ref] for ref in re.findall(r"ptr (%\w+)", line)]
            elif name and (value := self.result(name, instruction)) is not None:
                self.values[name] = value

    def result(self, name, instruction):
        """None for what may be anything."""
        verb, refs = (
            instruction.split()[0],
            re.findall(r"(?:\bi\d+|\bptr|addrspace\(\d\)) ([%@][\w.]+|-?\d+)", instruction),
        )
        if verb == "alloca":
            return self.allocation(re.search(r"align (\d+)", instruction)[1])
        if "implicitarg.ptr" in instruction:
            return self.allocation(8)
        if "<" in instruction:
            return None
        if verb == "phi" and name.startswith("%i."):
            first = self[re.search(r"\[([^,]+),", instruction)[1]]
            return first + self.random.randrange(9) * self[self.steps.get(name, "0")]
        if verb == "getelementptr":
            return self[refs[0]] + self[refs[1]]
        if '"mul.wide.' in instruction:
            return self[refs[0]] * self[refs[1]]
        if "llvm.ptrmask" in instruction:
            return self[refs[-2]] & self[refs[-1]]
        if verb in ("ptrtoint", "sext", "zext", "trunc") and refs:
            return self[refs[0]] % (1 << int(re.search(r"i(\d+)", instruction)[1])) if verb == "zext" else self[refs[0]]
        if verb == "select" and len(refs) == 3:
            return self[refs[1 if self[refs[0]] & 1 else 2]]
        return self.arithmetic(instruction)

    def arithmetic(self, instruction):
        if not (found := _OPERATION.match(instruction)) or found[1] not in _BINARY | _UNSIGNED:
            return None
        name, modulus = found[1], 1 << int(found[2])
        a, b = (self[ref] % modulus for ref in found.groups()[2:])
        if name in _BINARY:
            a, b = (each - modulus * (2 * each >= modulus) for each in (a, b))
        return int((_BINARY | _UNSIGNED)[name](a, b))
