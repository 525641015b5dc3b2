"""GE-OSR's feature extractor (section 2.1), which the open-set baselines share. Sequences are (n, length, channels)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.kernels.depthwise import depthwise
from uavbench.models.layers import BatchNorm, EncoderLayer
from uavbench.models.network import full_precision

WIDTH, STRIDE, KERNEL, BLOCKS = 32, 8, 15, 3


def stretch_sequence(x: Tensor, length: int) -> Tensor:
    """Interpolate (n, steps, channels) linearly to `length` steps."""
    if x.device.type == "cpu":
        return F.interpolate(x.transpose(1, 2), length, mode="linear").transpose(1, 2).contiguous()
    return multiply_by_interpolation_matrix(x, length)


def multiply_by_interpolation_matrix(x: Tensor, length: int) -> Tensor:
    """`stretch_sequence` for an accelerator, where the backward pass of `F.interpolate` is not deterministic."""
    matrix = F.interpolate(torch.eye(x.shape[1], device=x.device)[None], length, mode="linear")
    return matrix.mT.to(x.dtype).expand(len(x), -1, -1) @ x


class Branch(nn.Module):
    """A strided convolution, stretched to `length` steps, then a residual 1x1 convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv, self.norm, self.mix = nn.Linear(channels * KERNEL, WIDTH), BatchNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, length: int | None = None) -> Tensor:
        patches = F.pad(x, (KERNEL // 2, KERNEL // 2)).unfold(2, KERNEL, STRIDE).transpose(1, 2).flatten(2)
        x = F.gelu(self.norm(self.conv(patches)))
        if length:
            x = stretch_sequence(x, length)
        return x + self.mix(x)


class Tffm(nn.Module):
    """Time-frequency feature merging (section 2.1.2)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.time, self.frequency = Branch(channels), Branch(channels)
        self.weigh = nn.Sequential(nn.Linear(2 * WIDTH, 16), nn.GELU(), nn.Linear(16, 2))

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x):
            spectrum = torch.fft.rfft(x)[..., : x.shape[-1] // 2].abs().log1p()
        time = self.time(x)
        frequency = self.frequency(spectrum, time.shape[1])
        weights = self.weigh(torch.cat([time, frequency], dim=2))
        # A softmax over two values is the sigmoid of their difference.
        return frequency + (weights[..., :1] - weights[..., 1:]).sigmoid() * (time - frequency)


class Pointwise(nn.Module):
    """The ablation's stand-in for TFFM: a 1x1 convolution, pooled to the same length."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Linear(channels, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.avg_pool1d(x, STRIDE).transpose(1, 2))


class CtBlock(nn.Module):
    """A large-kernel convolution and a Transformer layer in parallel, behind a learnt gate (section 2.1.3)."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, 31, padding=15, groups=WIDTH)
        self.pointwise = nn.Sequential(BatchNorm(WIDTH), nn.Linear(WIDTH, 128), nn.GELU(), nn.Linear(128, WIDTH))
        self.transformer = EncoderLayer(WIDTH, heads=4, hidden=64, dropout=dropout)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        local, distant = self.pointwise(depthwise(x, self.depthwise)), self.transformer(x)
        return x + distant + self.gate.sigmoid() * (local - distant)


class CtTrunk(nn.Module):
    """TFFM and three CTBlocks, the length halving between them. `early` and `late` are its two halves."""

    def __init__(self, task: Task, dropout: float, tffm: bool = True) -> None:
        super().__init__()
        task.require_points(STRIDE * 2**BLOCKS)
        self.front = (Tffm if tffm else Pointwise)(task.channels)
        self.blocks = nn.ModuleList(CtBlock(dropout) for _ in range(BLOCKS))

    def early(self, x: Tensor) -> Tensor:
        return self.blocks[1](_halve(self.blocks[0](self.front(x))))

    def late(self, x: Tensor) -> Tensor:
        return self.blocks[2](_halve(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.late(self.early(x))


def _halve(x: Tensor) -> Tensor:
    return (x[:, 0:-1:2] + x[:, 1::2]) / 2
