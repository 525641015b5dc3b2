"""Batch norm, ReLU and optional 2x2 max pooling in one pass, on (batch, height, width, channels).

Done apart they move each image through memory three times as often, and keep twice as much for the backward pass.
Per-channel values are repeated along a row, so that inner loops are long however few the channels.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from uavbench.models.kernels.common import Array, launch, parallel, serial

SLABS = 32  # sums are taken over this many fixed ranges of rows, so that they do not depend on the threads
ZERO = np.float32(0)


def affine_relu_pool(x: Tensor, scale: Tensor, shift: Tensor, pool: bool) -> Tensor:
    """max_pool(relu(x * scale + shift)). It records no gradient."""
    batch, height, width, channels = x.shape
    out = x.new_empty(batch, height >> pool, width >> pool, channels)
    launch(_forward, x.flatten(2), _along_row(width, scale, shift), channels, pool, out.flatten(2))
    return out


class NormReluPool(torch.autograd.Function):
    """Training mode. Returns the output, and the batch's mean and biased variance."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float, pool: bool) -> tuple[Tensor, ...]:
        sums = torch.zeros(SLABS, 2, x.shape[2] * x.shape[3], dtype=torch.float64)
        launch(_moments, x.view(-1, sums.shape[2]), sums)
        mean, square = _channel_sums(sums, x) / (x.numel() // x.shape[3])
        mean, variance = mean.float(), (square - mean**2).clamp(min=0).float()
        inverse = (variance + eps).rsqrt()
        scale = weight * inverse
        shift = bias - mean * scale
        ctx.save_for_backward(x, scale, shift, mean, inverse)
        ctx.pool = pool
        ctx.mark_non_differentiable(mean, variance)
        return affine_relu_pool(x, scale, shift, pool), mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, shift, mean, inverse = ctx.saved_tensors
        width, channels = x.shape[2:]
        result, sums = torch.empty_like(x), torch.zeros(SLABS, 2, width * channels, dtype=torch.float64)
        rows = x.flatten(2), gradients[0].contiguous().flatten(2)
        launch(_route, *rows, _along_row(width, scale, shift, mean), channels, ctx.pool, result.flatten(2), sums)
        for_bias, centred = _channel_sums(sums, x).float()
        count = x.numel() // channels
        slope = -scale * inverse**2 * centred / count
        terms = _along_row(width, scale, slope, -scale * for_bias / count - slope * mean)
        launch(_combine, x.view(-1, width * channels), terms, result.view(-1, width * channels))
        return result, centred * inverse, for_bias, None, None


def _along_row(width: int, *values: Tensor) -> Tensor:
    return torch.stack(values).repeat(1, width)


def _channel_sums(sums: Tensor, x: Tensor) -> Tensor:
    return sums.view(SLABS, 2, *x.shape[2:]).sum(dim=(0, 2))


@parallel
def _moments(rows: Array, sums: Array) -> None:
    for slab in prange(SLABS):
        first, second = sums[slab, 0], sums[slab, 1]
        for row in rows[slab * len(rows) // SLABS : (slab + 1) * len(rows) // SLABS]:
            for j in range(len(row)):
                value = np.float64(row[j])
                first[j] += value
                second[j] += value * value


@serial
def _larger(upper: Array, lower: Array, terms: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = max(upper[j] * terms[0, j] + terms[1, j], lower[j] * terms[0, j] + terms[1, j], ZERO)


@parallel
def _forward(x: Array, terms: Array, channels: int, pool: bool, out: Array) -> None:
    count = out.shape[0] * out.shape[1]
    for slab in prange(SLABS):
        columns = np.empty(x.shape[2], np.float32)
        for row in range(slab * count // SLABS, (slab + 1) * count // SLABS):
            n, y = divmod(row, out.shape[1])
            if not pool:
                _larger(x[n, y], x[n, y], terms, out[n, y])
                continue
            _larger(x[n, 2 * y], x[n, 2 * y + 1], terms, columns)
            for first in range(0, out.shape[2], channels):
                target, left, right = out[n, y, first:], columns[2 * first :], columns[2 * first + channels :]
                for c in range(channels):
                    target[c] = max(left[c], right[c])


@serial
def _pass_back(x: Array, other: Array, wins_ties: bool, passed: Array, terms: Array, out: Array, sums: Array) -> None:
    """Give one row the gradient of the columns in which it is positive and beats the other row."""
    for j in range(len(x)):
        own, rival = x[j] * terms[0, j] + terms[1, j], other[j] * terms[0, j] + terms[1, j]
        value = passed[j]
        out[j] = value if (own > ZERO) & ((own > rival) | (wins_ties & (own == rival))) else ZERO
    for j in range(len(x)):
        sums[0, j] += out[j]
        sums[1, j] += out[j] * (x[j] - terms[2, j])


@parallel
def _route(x: Array, gradient: Array, terms: Array, channels: int, pool: bool, out: Array, sums: Array) -> None:
    """The gradient at the batch norm's output, and its sums alone and against the centred input."""
    count = gradient.shape[0] * gradient.shape[1]
    for slab in prange(SLABS):
        columns, passed = np.empty(x.shape[2], np.float32), np.zeros(x.shape[2], np.float32)
        for row in range(slab * count // SLABS, (slab + 1) * count // SLABS):
            n, y = divmod(row, gradient.shape[1])
            if not pool:
                _pass_back(x[n, y], x[n, y], True, gradient[n, y], terms, out[n, y], sums[slab])
                continue
            upper, lower = x[n, 2 * y], x[n, 2 * y + 1]
            _larger(upper, lower, terms, columns)
            for first in range(0, gradient.shape[2], channels):
                source, left, right = gradient[n, y, first:], columns[2 * first :], columns[2 * first + channels :]
                to_left, to_right = passed[2 * first :], passed[2 * first + channels :]
                for c in range(channels):
                    value = source[c]
                    share = value if left[c] >= right[c] else ZERO
                    to_left[c], to_right[c] = share, value - share
            _pass_back(upper, lower, True, passed, terms, out[n, 2 * y], sums[slab])
            _pass_back(lower, upper, False, passed, terms, out[n, 2 * y + 1], sums[slab])
            if 2 * y + 3 == x.shape[1]:
                out[n, 2 * y + 2] = 0


@parallel
def _combine(rows: Array, terms: Array, gradient: Array) -> None:
    for row in prange(len(rows)):
        x, out = rows[row], gradient[row]
        for j in range(len(x)):
            out[j] = out[j] * terms[0, j] + x[j] * terms[1, j] + terms[2, j]
