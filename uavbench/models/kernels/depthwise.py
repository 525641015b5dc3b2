"""Depthwise convolution along (batch, length, channels). Torch's CPU weight gradient for long kernels is slow."""

from typing import Any

import torch
from numba import prange
from torch.nn import functional as F

from uavbench.models.kernels.common import Array, launch, parallel, supports_cpu_kernel


def depthwise(x: torch.Tensor, layer: torch.nn.Conv1d) -> torch.Tensor:
    """Apply a depthwise layer with an odd kernel and "same" padding, channels last."""
    if not supports_cpu_kernel(x):
        return layer(x.transpose(1, 2)).transpose(1, 2)
    return _Depthwise.apply(x, layer.weight[:, 0]) + layer.bias


def _padded_rows(x: torch.Tensor, taps: int) -> torch.Tensor:
    return F.pad(x.transpose(1, 2), (taps // 2, taps // 2)).contiguous()


def _correlate(padded: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    out = padded.new_zeros(*padded.shape[:2], padded.shape[2] - weight.shape[1] + 1)
    launch(_forward, padded, weight.contiguous(), out)
    return out.transpose(1, 2).contiguous()


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        padded = _padded_rows(x, weight.shape[1])
        ctx.save_for_backward(padded, weight)
        return _correlate(padded, weight)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        padded, weight = ctx.saved_tensors
        gradient = _padded_rows(gradients[0], weight.shape[1])
        per_sample = weight.new_empty(len(padded), *weight.shape)
        launch(_weight_gradient, padded, gradient, per_sample)
        return _correlate(gradient, weight.flip(1)), per_sample.sum(dim=0)


@parallel
def _forward(padded: Array, weight: Array, out: Array) -> None:
    for b in prange(len(out)):
        for c in range(out.shape[1]):
            for tap in range(weight.shape[1]):
                row, shifted, w = out[b, c], padded[b, c, tap:], weight[c, tap]
                for t in range(len(row)):
                    row[t] += w * shifted[t]


@parallel
def _weight_gradient(padded: Array, gradient: Array, out: Array) -> None:
    taps = out.shape[2]
    for b in prange(len(out)):
        for c in range(out.shape[1]):
            for tap in range(taps):
                row, shifted = gradient[b, c, taps // 2 :], padded[b, c, tap:]
                total = row[0] * shifted[0]
                for t in range(1, padded.shape[2] - taps + 1):
                    total += row[t] * shifted[t]
                out[b, c, tap] = total
