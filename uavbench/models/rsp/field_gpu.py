"""`field.log_field` as one Triton kernel: the same float64 Jacobi sweeps, with one cell in each thread."""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from uavbench.models.rsp import field

CELLS_PER_PROGRAM = 64


def compute_log_fields(spectrograms: Tensor) -> Tensor:
    """Map spectrograms (n, channels, bins, frames) to the `field.PAIRS` of each logarithm, (n, 10, bins, frames)."""
    count, channels, bins, frames = spectrograms.shape
    out = spectrograms.new_empty(count, len(field.PAIRS), bins, frames, dtype=torch.float32)
    _compute_log_fields[triton.cdiv(bins * frames, CELLS_PER_PROGRAM), count](
        spectrograms.permute(0, 2, 3, 1).contiguous(), out, bins, frames, channels,
        field.get_regularizer(channels), field.WINDOW, field.TOLERANCE, field.MAX_ROUNDS, CELLS_PER_PROGRAM,
        num_warps=CELLS_PER_PROGRAM // 32,
        enable_fp_fusion=True,  # the default differs between Triton's releases
    )  # fmt: skip
    return out


@triton.jit
def _reflect_index(index, size):
    index = tl.abs(index)
    return tl.where(index < size, index, 2 * size - 2 - index)


@triton.jit
def _compute_rotation(pp, qq, pq):
    """Return the cosine and sine that zero `pq`, and the amount that moves between the diagonal entries."""
    half = 0.5 * (qq - pp)
    radius = tl.sqrt(half * half + pq * pq) + 1e-100
    tangent = pq / (half + tl.where(half < 0, -radius, radius))
    cosine = 1 / tl.sqrt(1 + tangent * tangent)
    return cosine, tangent * cosine, tangent * pq


@triton.jit
def _rotate_pair(cosine, sine, a, b):
    return cosine * a - sine * b, sine * a + cosine * b


@triton.jit
def _rotate_row(c, s, d, t, v0, v1, v2, v3):
    v0, v1 = _rotate_pair(c, s, v0, v1)
    v2, v3 = _rotate_pair(d, t, v2, v3)
    return v0, v2, v3, v1


@triton.jit
def _multiply_rows(left, right, logarithms):
    total = left[0] * right[0] * logarithms[0]
    for k in tl.static_range(1, 4):
        total += left[k] * right[k] * logarithms[k]
    return total.to(tl.float32)


@triton.jit(do_not_specialize=["bins", "frames"])
def _compute_log_fields(
    spectrograms, out, bins, frames, CHANNELS: tl.constexpr, EPSILON: tl.constexpr, WINDOW: tl.constexpr,
    TOLERANCE: tl.constexpr, MAX_ROUNDS: tl.constexpr, CELLS: tl.constexpr,
):  # fmt: skip
    cell_count, image = bins * frames, tl.program_id(1).to(tl.int64)
    cell = tl.minimum(tl.program_id(0) * CELLS + tl.arange(0, CELLS), cell_count - 1)
    zero = tl.zeros((CELLS,), tl.float64)
    s0, s1, s2, s3, a0, a1, a2, a3 = zero, zero, zero, zero, zero, zero, zero, zero
    a01, a02, a03, a12, a13, a23 = zero, zero, zero, zero, zero, zero
    for offset in range(WINDOW * WINDOW):
        row = _reflect_index(cell // frames + offset // WINDOW - WINDOW // 2, bins)
        column = _reflect_index(cell % frames + offset % WINDOW - WINDOW // 2, frames)
        source = spectrograms + (image * cell_count + row * frames + column) * CHANNELS
        x0, x1 = tl.load(source).to(tl.float64), tl.load(source + 1).to(tl.float64)
        s0, s1, a0, a1, a01 = s0 + x0, s1 + x1, a0 + x0 * x0, a1 + x1 * x1, a01 + x0 * x1
        if CHANNELS == 4:
            x2, x3 = tl.load(source + 2).to(tl.float64), tl.load(source + 3).to(tl.float64)
            s2, s3, a2, a3, a23 = s2 + x2, s3 + x3, a2 + x2 * x2, a3 + x3 * x3, a23 + x2 * x3
            a02, a03, a12, a13 = a02 + x0 * x2, a03 + x0 * x3, a12 + x1 * x2, a13 + x1 * x3
    n = zero + WINDOW * WINDOW
    epsilon = tl.full((CELLS,), EPSILON, tl.float64)
    a0, a1 = (a0 - s0 * s0 / n) / (n - 1) + epsilon, (a1 - s1 * s1 / n) / (n - 1) + epsilon
    a2, a3 = (a2 - s2 * s2 / n) / (n - 1) + epsilon, (a3 - s3 * s3 / n) / (n - 1) + epsilon
    a01, a02, a03 = (a01 - s0 * s1 / n) / (n - 1), (a02 - s0 * s2 / n) / (n - 1), (a03 - s0 * s3 / n) / (n - 1)
    a12, a13, a23 = (a12 - s1 * s2 / n) / (n - 1), (a13 - s1 * s3 / n) / (n - 1), (a23 - s2 * s3 / n) / (n - 1)
    if CHANNELS == 2:
        a2, a3 = zero + 1, zero + 1

    # The rows of the eigenvector matrix. The rounds are those of `field._round`.
    one = zero + 1
    u0, u1, u2, u3, v0, v1, v2, v3 = one, zero, zero, zero, zero, one, zero, zero
    w0, w1, w2, w3, z0, z1, z2, z3 = zero, zero, one, zero, zero, zero, zero, one
    rounds_left = tl.full((), MAX_ROUNDS, tl.int32)
    while rounds_left > 0:
        c, s, first_transfer = _compute_rotation(a0, a1, a01)
        d, t, second_transfer = _compute_rotation(a2, a3, a23)
        b1, b2, b3 = a1 + first_transfer, a2 - second_transfer, a3 + second_transfer
        a0 -= first_transfer
        b02, b12 = _rotate_pair(c, s, a02, a12)
        b03, b13 = _rotate_pair(c, s, a03, a13)
        b02, b03 = _rotate_pair(d, t, b02, b03)
        b12, b13 = _rotate_pair(d, t, b12, b13)
        a1, a2, a3, a01, a02, a03, a12, a13, a23 = b2, b3, b1, b02, b03, zero, zero, b12, b13
        u0, u1, u2, u3 = _rotate_row(c, s, d, t, u0, u1, u2, u3)
        v0, v1, v2, v3 = _rotate_row(c, s, d, t, v0, v1, v2, v3)
        w0, w1, w2, w3 = _rotate_row(c, s, d, t, w0, w1, w2, w3)
        z0, z1, z2, z3 = _rotate_row(c, s, d, t, z0, z1, z2, z3)
        is_unfinished = (b02 * b02 > TOLERANCE * a0 * b2) | (b03 * b03 > TOLERANCE * a0 * b3)
        is_unfinished |= (b12 * b12 > TOLERANCE * b1 * b2) | (b13 * b13 > TOLERANCE * b1 * b3)
        rounds_left = (rounds_left - 1) * tl.max(is_unfinished.to(tl.int32))

    logarithms = (
        tl.log(tl.maximum(a0, epsilon)), tl.log(tl.maximum(a1, epsilon)),
        tl.log(tl.maximum(a2, epsilon)), tl.log(tl.maximum(a3, epsilon)),
    )  # fmt: skip
    rows = (u0, u1, u2, u3), (v0, v1, v2, v3), (w0, w1, w2, w3), (z0, z1, z2, z3)
    target = out + image * 10 * cell_count + cell
    for p in tl.static_range(4):
        tl.store(target + p * cell_count, _multiply_rows(rows[p], rows[p], logarithms))
        for q in tl.static_range(p + 1, 4):
            tl.store(target + (3 + p * (5 - p) // 2 + q) * cell_count, _multiply_rows(rows[p], rows[q], logarithms))
