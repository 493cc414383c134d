"""The causes in the words of a Triton user, each with its cure if there is one.

Inductor writes its kernels itself, so there only the model's tensors can be changed.
"""

from __future__ import annotations

from math import prod

from vecc.cost.resources import WARP_THREADS
from vecc.explain.foreign.triton.axes import HINT, constant_of
from vecc.explain.foreign.triton.causes import Culprit, Inquiry
from vecc.explain.foreign.triton.ttir import TtirValue
from vecc.ir.access import Blocker, BlockerCode, Edit
from vecc.ir.wording import plural

_CODES: dict[str, BlockerCode] = {
    "base": "base-alignment",
    "stride": "stride-alignment",
    "offset": "offset",
    "mask": "masked",
}


_TO_MULTIPLE = {
    "stride": "pad the rows so that {name} is a multiple of {multiple}",
    "offset": "pass a multiple of {multiple} for {name}",
    "mask": "pad the tensors so that {name} is a multiple of {multiple}",
}
_SIGNS = {"arith.divsi": "//", "arith.remsi": "%"}


class Words:
    def __init__(self, inquiry: Inquiry, buffer: str, is_inductor: bool) -> None:
        self._inquiry, self._buffer, self._is_inductor = inquiry, buffer, is_inductor
        self._causes = causes = inquiry.causes
        self.lanes = min(causes.lanes, inquiry.elements_each) if is_inductor and causes.culprits else causes.lanes
        """How many elements an instruction would move after the cures. Inductor chooses its blocks itself."""

    def blockers(self) -> list[Blocker]:
        inquiry, causes = self._inquiry, self._causes
        if prod(inquiry.transfer.shape) == 1:
            return [Blocker("uniform", "it is one element for the whole program")]
        if causes.factor:
            return [self._not_contiguous(causes.factor)]
        found = list(map(self._not_a_multiple, causes.culprits)) if self.lanes > 1 else []
        if inquiry.elements_each < (self.lanes if found else causes.lanes):
            found.append(self._small_block())
        return found or [self._incurable()]

    def _incurable(self) -> Blocker:
        if self._inquiry.is_gathered:
            return Blocker("data-dependent", "each element's address comes from a loaded value")
        if self._inquiry.is_only_masked:
            return Blocker("masked", "Triton cannot tell that the mask is the same for neighbouring elements")
        if self._causes.lanes > 1:
            return Blocker("not-contiguous", f"the elements are neighbours only {self._causes.lanes} at a time")
        return Blocker("not-contiguous", "Triton cannot tell that the elements are neighbours along any axis")

    def _not_contiguous(self, factor: TtirValue) -> Blocker:
        buffer, step = f"`{self._buffer}`", constant_of(factor)
        if step is None:
            was = "was not 1 in this launch" if factor.op == "argument" and not self._is_inductor else "need not be 1"
            cure = (
                f"give the block an axis that runs along the contiguous axis of {buffer}; "
                "if that is a strided view, pass it through .contiguous()"
            )
            return _blocker("not-contiguous", f"{_named(factor)} {was}, so the elements are not neighbours", cure)
        if self._is_inductor:
            cure = ""
        elif step == 2:
            cure = (
                "if both halves are used, move them as one block: "
                "tl.split(tl.reshape(x, (n, 2))) parts what is loaded, and tl.interleave joins what is stored"
            )
        else:
            cure = f"give the block an axis that runs along the contiguous axis of {buffer}, or store it transposed"
        return _blocker("not-contiguous", f"the elements are {step} apart", cure if step > 1 else "")

    def _not_a_multiple(self, culprit: Culprit) -> Blocker:
        value, code, lanes = culprit.value, _CODES[culprit.role], self._causes.lanes
        where = {"masked": " in the mask", "offset": " in the address"}.get(code, "")
        if value.op == "argument":
            return self._argument(culprit)
        if (number := constant_of(value)) is not None:
            is_size = code != "offset" and number > lanes
            cure = self._or_unmasked(f"pad that size from {number} to {number + -number % lanes}", culprit) * is_size
            return _blocker(code, f"the constant {number}{where} is not a multiple of {lanes}", cure)
        if value.op != "tt.load":
            return Blocker(code, f"{_named(value)}{where} need not be a multiple of {lanes}")
        name, multiple = value.name or "x", HINT if culprit.role == "base" else lanes
        cure = (
            f"only if every value of it is a multiple of {multiple}, as after padding, "
            f"say so: {name} = tl.multiple_of({name}, {multiple})"
        )
        message = f"{_named(value)}{where} is loaded, so need not be a multiple of {multiple}"
        return _blocker(code, message, "" if self._is_inductor else cure)

    def _argument(self, culprit: Culprit) -> Blocker:
        name, code, lanes = _named(culprit.value), _CODES[culprit.role], self._causes.lanes
        if culprit.role == "base":
            cure = f"pass a tensor for {name} that starts on a multiple of {HINT} bytes, as .clone() of a slice does"
            fact = "was not known to start" if self._is_inductor else "did not start"
            return _blocker(code, f"{name} {fact} on a multiple of {HINT} bytes in this launch", cure)
        effect = ", so the mask may differ from one element to the next" if code == "masked" else ""
        if self._is_inductor:
            cure = f"keep that size a multiple of {lanes} and static, as with torch.compile(dynamic=False)"
            return _blocker(code, f"inductor did not know that {name} is a multiple of {HINT}{effect}", cure)
        cure = self._or_unmasked(_TO_MULTIPLE[culprit.role].format(name=name, multiple=HINT), culprit)
        if lanes < HINT:
            cure += f"; as a tl.constexpr, it need only be a multiple of {lanes}"
        return _blocker(code, f"{name} was not a multiple of {HINT} in this launch{effect}", cure)

    def _or_unmasked(self, cure: str, culprit: Culprit) -> str:
        """Where the mask is all that is wrong, there is a cure that suits every size."""
        is_alone = culprit.role == "mask" and len(self._causes.culprits) == 1 and not self._is_inductor
        if is_alone and self._inquiry.has_whole_blocks(culprit.value):
            return f"give the blocks that are wholly inside the mask a branch without it, or {cure}"
        return cure

    def _small_block(self) -> Blocker:
        inquiry, lanes = self._inquiry, self._causes.lanes
        elements, warps = prod(inquiry.transfer.shape), inquiry.threads // WARP_THREADS
        message = (
            f"a block of {elements} elements over {plural(warps, 'warp')} "
            f"gives each thread {'only ' * (inquiry.elements_each > 1)}{inquiry.elements_each}"
        )
        cure = f"make the block {lanes * inquiry.threads} elements, with a larger BLOCK or more rows in each program"
        if (fewer := max(1, elements // (lanes * WARP_THREADS))) < warps and elements > WARP_THREADS:
            cure += f"; or launch with num_warps={fewer}"
        return _blocker("lane-count", message, "" if self._is_inductor else cure)


def _blocker(code: BlockerCode, message: str, cure: str) -> Blocker:
    return Blocker(code, message, edit=Edit(cure) if cure else None)


def _named(value: TtirValue) -> str:
    """Every value of a statement has the name of the variable that it assigns, so only some may go by it."""
    if value.name and value.op in ("argument", "tt.load", "tt.get_program_id"):
        return f"`{value.name}`"
    if value.op in _SIGNS and len(value.operands) == 2 and value.operands[0].op == "argument":
        if (divisor := constant_of(value.operands[1])) is not None:
            return f"`{value.operands[0].name} {_SIGNS[value.op]} {divisor}`"
    return "the program's id" if value.op == "tt.get_program_id" else "a value"
