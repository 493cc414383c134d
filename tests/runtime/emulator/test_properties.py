"""Random programs and operands, against the plainest way to get the answer."""

import random

import numpy as np
import pytest

from vecc.ptx import TYPE_BITS
from vecc.runtime.emulator.arrays import all_ones, unsigned
from vecc.runtime.emulator.forms import find_form

BLOCKS, FUEL = 8, 25


@pytest.mark.parametrize("seed", range(25))
def test_any_graph_of_branches_gives_what_each_thread_would_alone(run_ptx, seed):
    choose = random.Random(seed).randrange
    blocks = [(choose(3), choose(3), 1 << choose(5), choose(BLOCKS + 1), choose(BLOCKS + 1)) for _ in range(BLOCKS)]

    def alone(thread):
        r, at, turns = [thread, 1, 2], 0, 0
        while at < BLOCKS:
            target, source, bit, taken, otherwise = blocks[at]
            r[target] = (r[source] * 5 + r[0]) % 2**32
            turns += 1
            if r[target] & bit:
                r[source] ^= 7
            at = BLOCKS if turns > FUEL else taken if r[target] & bit else otherwise
        return r[0] ^ r[1] ^ r[2]

    body = "mov.u32 %r0, %t; mov.u32 %r1, 1; mov.u32 %r2, 2; mov.u32 %r8, 0;"
    for at, (target, source, bit, taken, otherwise) in enumerate(blocks):
        test = f"and.b32 %r9, %r{target}, {bit}; setp.eq.u32 %p0, %r9, 0;"
        body += f"""
            B{at}: mad.lo.u32 %r{target}, %r{source}, 5, %r0; {test} @!%p0 xor.b32 %r{source}, %r{source}, 7;
            add.u32 %r8, %r8, 1; setp.gt.u32 %p1, %r8, {FUEL}; @%p1 bra B{BLOCKS};
            {test} @!%p0 bra B{taken}; bra B{otherwise};
        """
    body += f"B{BLOCKS}: lop3.b32 %r0, %r0, %r1, %r2, 0x96; st.global.u32 [%out], %r0;"
    assert run_ptx(body, block=50)[:50].tolist() == [alone(thread) for thread in range(50)]


@pytest.mark.parametrize(
    "mnemonic",
    [
        *("add.u32", "sub.s16", "mul.lo.u32", "mul.lo.u16", "mad.lo.u64", "mul.wide.s16", "mad.wide.u32", "mul.hi.u32"),
        *("and.b32", "or.pred", "xor.b16", "not.b64", "shl.b32", "shr.s16", "shf.l.wrap.b32", "prmt.b32", "selp.b32"),
        *("bfe.s32", "bfi.b32", "brev.b32", "szext.wrap.s32", "cvt.s32.s8", "dp4a.s32.u32", "dp2a.hi.u32.s32"),
        *("min.s16x2", "fma.rn.f16x2", "cvt.rn.bf16x2.f32", "copysign.f32", "neg.s32"),
        *("cvt.rn.satfinite.e4m3x2.f32", "cvt.rn.satfinite.relu.e5m2x2.f16x2", "cvt.rn.f16x2.e4m3x2"),
    ],
)
def test_no_poisoned_bit_reaches_a_clean_one(mnemonic):
    opcode, *modifiers = mnemonic.split(".")
    form, generator, count = find_form(opcode, tuple(modifiers), ()), np.random.default_rng(1), 20_000

    def noise(type):
        """Short runs of bits, so that many results are partly clean."""
        bits = TYPE_BITS[type]
        low, high = generator.integers(0, bits + 1, (2, count), np.uint64)
        return (generator.integers(0, 2**bits, count, np.uint64) >> high << low).astype(unsigned(bits))

    values = [noise(type) for type in form.sources]
    masks = [noise(type) * (generator.random(count) < 0.4) for type in form.sources]
    with np.errstate(all="ignore"):
        result, spoilt = form.compute(*values), form.taint(form.compute, values, masks)
        clean = ~(spoilt * all_ones(result.dtype) if spoilt.dtype == bool else spoilt)
        for _ in range(4):
            flips = [generator.integers(0, 2 ** TYPE_BITS[type], count, np.uint64) for type in form.sources]
            others = [v ^ mask & flip.astype(v.dtype) for v, mask, flip in zip(values, masks, flips, strict=True)]
            assert not ((form.compute(*others) ^ result) & clean).any()
    assert clean.any()
