"""IQFormer (Shao et al.): I/Q fused with a short STFT, a bidirectional LSTM, then stages with linear attention.

After the stems, sequences are (n, length, channels).
"""

from collections.abc import Iterable

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.kernels.depthwise import depthwise
from uavbench.models.layers import BatchNorm, Classifier
from uavbench.models.network import Forward, Network, full_precision
from uavbench.schema import Schema

WIDTH, WINDOW, FFT_SIZE, BINS = 64, 31, 128, 32


class Settings(Schema):
    depths: list[PositiveInt] = Field(min_length=1)
    drop_path: float = Field(ge=0, lt=1)  # of the last block; as in the source, only attention blocks have any


def _initialize_convolution[Layer: nn.Linear | nn.Conv1d](layer: Layer) -> Layer:
    """Initialize `layer` as the source does every 1-D convolution, and return it."""
    assert layer.bias is not None
    nn.init.trunc_normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


def _pointwise(inputs: int, outputs: int) -> nn.Linear:
    """A 1x1 convolution."""
    return _initialize_convolution(nn.Linear(inputs, outputs))


def _feed_forward(hidden: int) -> nn.Module:
    return nn.Sequential(BatchNorm(WIDTH), _pointwise(WIDTH, hidden), nn.GELU(), _pointwise(hidden, WIDTH))


def _drop_path(x: Tensor, rate: float, training: bool) -> Tensor:
    return x * F.dropout(x.new_ones(len(x), 1, 1), rate) if training and rate else x


class ConvBlock(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.depthwise, self.mix = nn.Conv1d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH), _feed_forward(hidden)
        self.scale = nn.Parameter(torch.ones(WIDTH))
        _initialize_convolution(self.depthwise)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale * self.mix(depthwise(x, self.depthwise))


class AttentionBlock(nn.Module):
    """Additive attention with one head. Its weights are L2-normalised over the sequence, not softmaxed."""

    def __init__(self, drop_path: float) -> None:
        super().__init__()
        self.local, self.mix, self.drop_path = ConvBlock(WIDTH), _feed_forward(4 * WIDTH), drop_path
        self.query, self.key, self.inner, self.outer = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.probe = nn.Parameter(torch.randn(WIDTH, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.local(x)
        query, key = F.normalize(self.query(x), dim=2), F.normalize(self.key(x), dim=2)
        summary = F.normalize(query @ self.probe / WIDTH**0.5, dim=1).mT @ query
        x = x + _drop_path(self.outer(self.inner(summary * key) + query), self.drop_path, self.training)
        return x + _drop_path(self.mix(x), self.drop_path, self.training)


class IqFormer(Network):
    gains_from_bfloat16 = True
    cosines: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        settings = task.settings(Settings)
        # The source keeps only the real part of the STFT of I, which is a bank of windowed cosines.
        window = np.blackman(WINDOW + 1)[:-1]
        bank = window / window.sum() * np.cos(2 * np.pi * np.outer(range(BINS), range(WINDOW)) / FFT_SIZE)
        self.register_buffer("cosines", torch.tensor(bank[:, None], dtype=torch.float32), persistent=False)
        stem = _initialize_convolution(nn.Conv1d(task.channels, 8, 5, padding=2, groups=2))
        self.iq_stem = nn.Sequential(nn.BatchNorm1d(task.channels), stem, nn.BatchNorm1d(8))
        self.stft_norm = nn.BatchNorm2d(1)
        self.stft_stem = nn.Sequential(nn.Linear(BINS, 8), BatchNorm(8), nn.ReLU())
        self.fuse = nn.Sequential(_pointwise(16, 32), BatchNorm(32), nn.GELU(), _pointwise(32, 32), nn.Dropout(0.2))
        self.lstm = nn.LSTM(32, WIDTH // 2, num_layers=2, bidirectional=True, dropout=0.2, batch_first=True)
        ends_stage = [number == depth - 1 for depth in settings.depths for number in range(depth)]
        rates = np.linspace(0, settings.drop_path, len(ends_stage)).tolist()
        blocks = (AttentionBlock(rate) if last else ConvBlock(4 * WIDTH) for last, rate in zip(ends_stage, rates))
        self.stages = nn.Sequential(*blocks, BatchNorm(WIDTH))
        self.classifier = Classifier(WIDTH, len(task.classes))

    def get_recomputable_modules(self) -> Iterable[nn.Module]:
        """Return the convolution and attention blocks."""
        return self.stages[:-1]

    def real_stft(self, x: Tensor) -> Tensor:
        with full_precision(x):
            return F.conv1d(x[:, :1], self.cosines, padding=WINDOW // 2)

    def forward(self, x: Tensor) -> Forward:
        spectra = self.stft_stem(self.stft_norm(self.real_stft(x)[:, None])[:, 0].mT)
        sequence = self.lstm(self.fuse(torch.cat([self.iq_stem(x).mT, spectra], dim=2)))[0].contiguous()
        # For prediction a CPU takes one segment at a time, so that it stays in the cache.
        parts = [sequence] if self.training or x.device.type != "cpu" else sequence.split(1)
        features = torch.cat([self.stages(part).mean(dim=1) for part in parts])
        return Forward(self.classifier(features), features)
