"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a quarter of the multiplications.

Images are (batch, height, width, channels). Each 6x6 tile d becomes B'dB, 36 matrix products mix the channels with
GgG', and A'mA gives the 4x4 outputs. Torch's own float32 convolution already runs at a CPU's peak rate, so doing less
arithmetic is the only way to be faster.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from uavbench.models.kernels.common import Array, inline, launch, parallel, serial

TILES_AT_ONCE = 512
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_GG = torch.kron(_G, _G)
TWO, FOUR, FIVE, EIGHT = map(np.float32, (2, 4, 5, 8))


def transform_weight(weight: Tensor) -> Tensor:
    """From (outputs, inputs, 3, 3) to (36, inputs, outputs)."""
    outputs, inputs = weight.shape[:2]
    return (_GG @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, inputs, outputs)


def convolve(x: Tensor, transformed: Tensor) -> Tensor:
    """The convolution with padding 1 and no bias. It records no gradient."""
    out = x.new_empty(*x.shape[:3], transformed.shape[2])
    for first, count in _tile_ranges(x):
        launch(_scatter, torch.bmm(_gathered(x, first, count, True), transformed), first, out)
    return out


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return convolve(x, transform_weight(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        outputs, inputs = weight.shape[:2]
        total = x.new_zeros(36, inputs, outputs)
        for first, count in _tile_ranges(x):
            total.baddbmm_(_gathered(x, first, count, True).mT, _gathered(gradient, first, count, False))
        for_weight = (_GG.T @ total.view(36, -1)).view(3, 3, inputs, outputs).permute(3, 2, 0, 1)
        return convolve(gradient, transform_weight(weight.flip(2, 3).transpose(0, 1))), for_weight


def _tile_ranges(x: Tensor) -> Iterator[tuple[int, int]]:
    tiles = len(x) * -(-x.shape[1] // 4) * -(-x.shape[2] // 4)
    return ((first, min(TILES_AT_ONCE, tiles - first)) for first in range(0, tiles, TILES_AT_ONCE))


def _gathered(x: Tensor, first: int, count: int, is_input: bool) -> Tensor:
    # A spare tile keeps the 36 planes out of each other's cache sets.
    tiles = x.new_empty(36, count + 1, x.shape[3])
    launch(_gather, x, first, is_input, tiles)
    return tiles[:, :count]


@inline
def _locate(tile: int, image: Array) -> tuple[int, int, int]:
    down, across = (image.shape[1] + 3) // 4, (image.shape[2] + 3) // 4
    return tile // (down * across), 4 * (tile // across % down), 4 * (tile % across)


@serial
def _input_step(d: Any, out: Any) -> None:
    """B'd, for six rows of channels."""
    for c in range(len(out[0])):
        d0, d1, d2, d3, d4, d5 = d[0][c], d[1][c], d[2][c], d[3][c], d[4][c], d[5][c]
        out[0][c], out[5][c] = FOUR * d0 - FIVE * d2 + d4, FOUR * d1 - FIVE * d3 + d5
        out[1][c], out[2][c] = d4 - FOUR * d2 + (d3 - FOUR * d1), d4 - FOUR * d2 - (d3 - FOUR * d1)
        out[3][c], out[4][c] = d4 - d2 + TWO * (d3 - d1), d4 - d2 - TWO * (d3 - d1)


@serial
def _gradient_step(d: Any, out: Any) -> None:
    """Ad, for the middle four of six rows."""
    for c in range(len(out[0])):
        d0, d1, d2, d3 = d[1][c], d[2][c], d[3][c], d[4][c]
        out[0][c], out[5][c] = d0, d3
        out[1][c], out[2][c] = d0 + d2 + (d1 + d3), d0 + d2 - (d1 + d3)
        out[3][c], out[4][c] = d0 + FOUR * d2 + (TWO * d1 + EIGHT * d3), d0 + FOUR * d2 - (TWO * d1 + EIGHT * d3)


@inline
def _step(is_input: bool, d: Any, out: Any) -> None:
    if is_input:
        _input_step(d, out)
    else:
        _gradient_step(d, out)


@serial
def _output_step(m: Any, out: Any) -> None:
    """A'm, from six rows to four."""
    for c in range(len(out[0])):
        m0, m1, m2, m3, m4, m5 = m[0][c], m[1][c], m[2][c], m[3][c], m[4][c], m[5][c]
        out[0][c], out[2][c] = m0 + (m1 + m2) + (m3 + m4), m1 + m2 + FOUR * (m3 + m4)
        out[1][c], out[3][c] = m1 - m2 + TWO * (m3 - m4), m1 - m2 + EIGHT * (m3 - m4) + m5


@inline
def _six(a: Array) -> Any:
    return a[0], a[1], a[2], a[3], a[4], a[5]


@inline
def _planes(tiles: Array, first: int, tile: int) -> Any:
    a = tiles[first : first + 6]
    return a[0, tile], a[1, tile], a[2, tile], a[3, tile], a[4, tile], a[5, tile]


@parallel
def _gather(image: Array, first: int, is_input: bool, tiles: Array) -> None:
    _, height, width, channels = image.shape
    count = tiles.shape[1] - 1
    for group in prange((count + 15) // 16):
        padded, half = np.empty((6, 6 * channels), np.float32), np.empty((6, 6 * channels), np.float32)
        for tile in range(16 * group, min(16 * group + 16, count)):
            n, top, left = _locate(first + tile, image)
            flat = image[n].reshape(height, -1)
            if 0 < top < height - 4 and 0 < left < width - 4:
                a, b = (left - 1) * channels, (left + 5) * channels
                rows = (
                    flat[top - 1, a:b],
                    flat[top, a:b],
                    flat[top + 1, a:b],
                    flat[top + 2, a:b],
                    flat[top + 3, a:b],
                    flat[top + 4, a:b],
                )
            else:
                padded[:] = 0
                a, b = max(left - 1, 0) * channels, min(left + 5, width) * channels
                for y in range(max(top - 1, 0), min(top + 5, height)):
                    source, target = flat[y, a:b], padded[y - top + 1, a - (left - 1) * channels :]
                    for c in range(b - a):
                        target[c] = source[c]
                rows = _six(padded)
            _step(is_input, rows, _six(half))
            for i in range(6):
                _step(is_input, _six(half[i].reshape(6, channels)), _planes(tiles, 6 * i, tile))


@parallel
def _scatter(tiles: Array, first: int, image: Array) -> None:
    _, height, width, channels = image.shape
    count = tiles.shape[1]
    for group in prange((count + 15) // 16):
        half, spare = np.empty((6, 4 * channels), np.float32), np.empty((4, 4 * channels), np.float32)
        for tile in range(16 * group, min(16 * group + 16, count)):
            n, top, left = _locate(first + tile, image)
            for i in range(6):
                pixels = half[i].reshape(4, channels)
                _output_step(_planes(tiles, 6 * i, tile), (pixels[0], pixels[1], pixels[2], pixels[3]))
            flat, a, b = image[n].reshape(height, -1), left * channels, min(left + 4, width) * channels
            # Rows below the image go to `spare`.
            out = (
                flat[top, a:b],
                flat[top + 1, a:b] if top + 1 < height else spare[1],
                flat[top + 2, a:b] if top + 2 < height else spare[2],
                flat[top + 3, a:b] if top + 3 < height else spare[3],
            )
            _output_step(_six(half), out)
