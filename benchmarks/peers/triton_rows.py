"""Norms, softmax, cross-entropy and a quantiser in Triton, for dense rows of any length.

A block takes ROWS rows, BLOCK elements at a time. With WHOLE those are the whole rows, which then stay in registers.
Each entry takes its pipeline's buffers in order, and then the height and the width.
"""

import triton
import triton.language as tl


@triton.jit
def tile(height, width, first, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    y = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    x = first + tl.arange(0, BLOCK)[None, :]
    return y * width + x, (y < height) & (x < width), x


@triton.jit
def peak_and_total(src, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """In one pass, with the total scaled whenever the peak rises."""
    peak, total = tl.full([ROWS, 1], -1e30, tl.float32), tl.zeros([ROWS, 1], tl.float32)
    for first in range(0, width, BLOCK):
        at, mask, _ = tile(height, width, first, ROWS, BLOCK)
        row = tl.load(src + at, mask, other=-float("inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(row, 1, keep_dims=True))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(row - higher), 1, keep_dims=True)
        peak = higher
    return peak, total


@triton.jit
def softmax(src, out, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    if WHOLE:
        at, mask, _ = tile(height, width, 0, ROWS, BLOCK)
        row = tl.load(src + at, mask, other=-float("inf")).to(tl.float32)
        powers = tl.exp(row - tl.max(row, 1, keep_dims=True))
        tl.store(out + at, powers / tl.sum(powers, 1, keep_dims=True), mask)
    else:
        peak, total = peak_and_total(src, height, width, ROWS, BLOCK)
        for first in range(0, width, BLOCK):
            at, mask, _ = tile(height, width, first, ROWS, BLOCK)
            tl.store(out + at, tl.exp(tl.load(src + at, mask).to(tl.float32) - peak) / total, mask)


@triton.jit
def layer_norm(src, gamma, beta, out, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    if WHOLE:
        at, mask, x = tile(height, width, 0, ROWS, BLOCK)
        row = tl.load(src + at, mask, other=0.0).to(tl.float32)
        centred = tl.where(mask, row - tl.sum(row, 1, keep_dims=True) / width, 0.0)
        scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / width + 1e-5)
        tl.store(out + at, centred * scale * tl.load(gamma + x, x < width) + tl.load(beta + x, x < width), mask)
    else:
        sums, squares = tl.zeros([ROWS, BLOCK], tl.float32), tl.zeros([ROWS, BLOCK], tl.float32)
        for first in range(0, width, BLOCK):
            at, mask, _ = tile(height, width, first, ROWS, BLOCK)
            sums += tl.load(src + at, mask, other=0.0).to(tl.float32)
        mean = tl.sum(sums, 1, keep_dims=True) / width
        for first in range(0, width, BLOCK):
            at, mask, _ = tile(height, width, first, ROWS, BLOCK)
            centred = tl.where(mask, tl.load(src + at, mask).to(tl.float32) - mean, 0.0)
            squares += centred * centred
        scale = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / width + 1e-5)
        for first in range(0, width, BLOCK):
            at, mask, x = tile(height, width, first, ROWS, BLOCK)
            centred = tl.load(src + at, mask).to(tl.float32) - mean
            tl.store(out + at, centred * scale * tl.load(gamma + x, x < width) + tl.load(beta + x, x < width), mask)


@triton.jit
def add_rms_norm(a, r, w, s, rstd, out, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    y = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    if WHOLE:
        at, mask, x = tile(height, width, 0, ROWS, BLOCK)
        added = tl.load(a + at, mask, other=0.0) + tl.load(r + at, mask, other=0.0)
        tl.store(s + at, added, mask)
        row = added.to(tl.float32)
        scale = tl.rsqrt(tl.sum(row * row, 1, keep_dims=True) / width + 1e-6)
        tl.store(out + at, (row * scale).to(tl.bfloat16) * tl.load(w + x, x < width), mask)
    else:
        squares = tl.zeros([ROWS, BLOCK], tl.float32)
        for first in range(0, width, BLOCK):
            at, mask, _ = tile(height, width, first, ROWS, BLOCK)
            added = tl.load(a + at, mask, other=0.0) + tl.load(r + at, mask, other=0.0)
            tl.store(s + at, added, mask)
            squares += added.to(tl.float32) * added.to(tl.float32)
        scale = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / width + 1e-6)
        for first in range(0, width, BLOCK):
            at, mask, x = tile(height, width, first, ROWS, BLOCK)
            row = tl.load(s + at, mask).to(tl.float32)
            tl.store(out + at, (row * scale).to(tl.bfloat16) * tl.load(w + x, x < width), mask)
    tl.store(rstd + y, scale, y < height)


@triton.jit
def cross_entropy(logits, target, loss, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    y = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    wanted = tl.load(target + y, y < height, other=0)
    picked = tl.load(logits + y * width + tl.minimum(tl.maximum(wanted, 0), width - 1), y < height).to(tl.float32)
    if WHOLE:
        at, mask, x = tile(height, width, 0, ROWS, BLOCK)
        row = tl.load(logits + at, mask, other=-float("inf")).to(tl.float32)
        peak = tl.max(row, 1, keep_dims=True)
        lse = peak + tl.log(tl.sum(tl.exp(row - peak), 1, keep_dims=True))
        tl.store(logits + at, tl.where(wanted == -100, 0.0, tl.exp(row - lse) - (x == wanted)), mask)
    else:
        peak, total = peak_and_total(logits, height, width, ROWS, BLOCK)
        lse = peak + tl.log(total)
        for first in range(0, width, BLOCK):
            at, mask, x = tile(height, width, first, ROWS, BLOCK)
            row = tl.load(logits + at, mask).to(tl.float32)
            tl.store(logits + at, tl.where(wanted == -100, 0.0, tl.exp(row - lse) - (x == wanted)), mask)
    tl.store(loss + y, tl.where(wanted == -100, 0.0, lse - picked), y < height)


@triton.jit
def quantize_fp8_groups(a, scale, q, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr, WHOLE: tl.constexpr):
    """Each group is a row. It rounds by hand, as the pipeline does."""
    y = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    at, mask, _ = tile(height, width, 0, ROWS, BLOCK)
    row = tl.load(a + at, mask, other=0.0).to(tl.float32)
    step = tl.maximum(tl.max(tl.abs(row), 1, keep_dims=True), 1e-10) / 448
    tl.store(scale + y, step, y < height)
    value = row / step
    size = tl.minimum(tl.abs(value), 448.0)
    bits = size.to(tl.uint32, bitcast=True)
    normal = (bits + 0x7FFFF + ((bits >> 20) & 1) - (120 << 23)) >> 20
    tiny = (size + 16384.0).to(tl.uint32, bitcast=True) - 0x46800000
    sign = (value.to(tl.uint32, bitcast=True) >> 24) & 0x80
    tl.store(q + at, (tl.where(size < 0.015625, tiny, normal) | sign).to(tl.uint8), mask)
