"""Self-attention with heads of 8 values. Torch's CPU kernel is built for wide heads, and is three times slower here.

Keys and values are held transposed, so that every inner loop runs along the sequence and is vectorised.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch.nn import functional as F

from uavbench.models.kernels.common import Array, inline, launch, parallel, serial, supports_cpu_kernel

WIDTH = 8
PAD = 8  # keeps rows of a power-of-two length out of each other's cache sets
SCALE = np.float32(WIDTH**-0.5)
SCALE_BASE_2 = np.float32(SCALE * math.log2(math.e))
ZERO = np.float32(0)
Eight = Any  # a tuple of eight float32, which the compiler keeps in registers


def self_attention(qkv: torch.Tensor) -> torch.Tensor:
    """softmax(q k' / sqrt(width)) v, from (batch, length, 3, heads, width) to (batch, length, heads, width)."""
    if supports_cpu_kernel(qkv) and qkv.shape[-1] == WIDTH and qkv.shape[1] % WIDTH == 0:
        return _Attention.apply(qkv.contiguous())
    return F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: torch.Tensor) -> torch.Tensor:
        batch, length, _, heads, _ = qkv.shape
        out, log_sums = qkv.new_empty(batch, length, heads, WIDTH), qkv.new_empty(batch, heads, length)
        launch(_forward, qkv, out, log_sums)
        ctx.save_for_backward(qkv, out, log_sums)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> torch.Tensor:
        qkv, out, log_sums = ctx.saved_tensors
        result = torch.empty_like(qkv)
        launch(_backward, qkv, out, log_sums, gradients[0].contiguous(), result)
        return result


@inline
def _column(m: Array, j: int) -> Eight:
    return m[0, j], m[1, j], m[2, j], m[3, j], m[4, j], m[5, j], m[6, j], m[7, j]


@inline
def _times(v: Eight, s: float) -> Eight:
    return v[0] * s, v[1] * s, v[2] * s, v[3] * s, v[4] * s, v[5] * s, v[6] * s, v[7] * s


@inline
def _plus(a: Eight, b: Eight) -> Eight:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7]


@inline
def _dot(a: Eight, b: Eight) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7]


@inline
def _exp2(x: Any) -> Any:
    """2**x for x <= 0, to 2e-7, in operations that vectorise. The floor keeps products clear of slow denormals."""
    x = max(x, np.float32(-60))
    whole = np.floor(x)
    f = x - whole
    p = np.float32(1.8775767e-3) * f + np.float32(8.9893397e-3)
    p = (p * f + np.float32(5.5826318e-2)) * f + np.float32(2.4015361e-1)
    p = (p * f + np.float32(6.9315308e-1)) * f + np.float32(9.9999994e-1)
    return p * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@serial
def _transposed(rows: Array) -> Array:
    out = np.zeros((WIDTH, len(rows) + PAD), np.float32)
    for j in range(len(rows)):
        for d in range(WIDTH):
            out[d, j] = rows[j, d]
    return out


@serial
def _mix(weights: Array, m: Array, length: int) -> Eight:
    total = (ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO)
    for j in range(length):
        total = _plus(total, _times(_column(m, j), weights[j]))
    return total


@serial
def _project(v: Eight, m: Array, out: Array, length: int) -> None:
    for j in range(length):
        out[j] = _dot(v, _column(m, j))


@serial
def _accumulate(v: Eight, m: Array, out: Array, length: int) -> None:
    for j in range(length):
        out[j] += _dot(v, _column(m, j))


@serial
def _head_forward(qkv: Array, out: Array, log_sums: Array) -> None:
    length = len(qkv)
    q, k, v = _transposed(qkv[:, 0]), _transposed(qkv[:, 1]), _transposed(qkv[:, 2])
    weights = np.empty(length, np.float32)
    for i in range(length):
        _project(_times(_column(q, i), SCALE_BASE_2), k, weights, length)
        top, total = weights[0], ZERO
        for j in range(length):
            top = max(top, weights[j])
        for j in range(length):
            weight = _exp2(weights[j] - top)
            weights[j] = weight
            total += weight
        mixed = _mix(weights, v, length)
        for d in range(WIDTH):
            out[i, d] = mixed[d] / total
        log_sums[i] = top + np.log2(total)


@serial
def _head_backward(qkv: Array, out: Array, log_sums: Array, gradient: Array, result: Array) -> None:
    length = len(qkv)
    q, k, v = _transposed(qkv[:, 0]), _transposed(qkv[:, 1]), _transposed(qkv[:, 2])
    o, g = _transposed(out), _transposed(gradient)
    # Eight queries at a time: their attention weights, and the gradients of their scores.
    weights, slopes, dk, dv = np.zeros_like(q), np.zeros_like(q), np.zeros_like(q), np.zeros_like(q)
    for first in range(0, length, WIDTH):
        for row in range(WIDTH):
            i, p, s = first + row, weights[row], slopes[row]
            _project(_times(_column(q, i), SCALE_BASE_2), k, p, length)
            _project(_column(g, i), v, s, length)
            log_sum, mean = log_sums[i], _dot(_column(g, i), _column(o, i))
            for j in range(length):
                weight = _exp2(p[j] - log_sum)
                p[j] = weight
                s[j] = weight * (s[j] - mean)
            mixed = _mix(s, k, length)
            for d in range(WIDTH):
                result[i, 0, d] = mixed[d] * SCALE
        for d in range(WIDTH):
            _accumulate(_times(q[d, first:], SCALE), slopes, dk[d], length)
            _accumulate(_times(g[d, first:], np.float32(1)), weights, dv[d], length)
    for j in range(length):
        for d in range(WIDTH):
            result[j, 1, d], result[j, 2, d] = dk[d, j], dv[d, j]


@parallel
def _forward(qkv: Array, out: Array, log_sums: Array) -> None:
    for b in prange(len(qkv)):
        for h in range(qkv.shape[3]):
            _head_forward(qkv[b, :, :, h], out[b, :, h], log_sums[b, h])


@parallel
def _backward(qkv: Array, out: Array, log_sums: Array, gradient: Array, result: Array) -> None:
    for b in prange(len(qkv)):
        for h in range(qkv.shape[3]):
            _head_backward(qkv[b, :, :, h], out[b, :, h], log_sums[b, h], gradient[b, :, h], result[b, :, :, h])
