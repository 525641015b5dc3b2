"""S3R (Yu et al., 2024): texture and position features of a spectrogram, judged by per-class Mahalanobis distance."""

import math
from itertools import pairwise

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.layers import EncoderLayer, sinusoids
from uavbench.models.network import Batch, Forward, Network, Passes, collected, full_precision
from uavbench.schema import Schema

SEMANTIC = 128
TOWER = (4, 8, 16, 32, 64, 128)
MAX_FRAMES = 512  # the source's


class Settings(Schema):
    bins: PositiveInt | None = None  # the FFT size; with None, as in version 1, the spectrogram is square
    centre_weight: NonNegativeFloat
    cluster_weight: NonNegativeFloat
    cross_entropy_weight: NonNegativeFloat
    margin: NonNegativeFloat
    shrinkage: float = Field(ge=0, le=1)  # of each covariance towards its mean variance; the source has none


def _dense(*sizes: int, bias: bool) -> nn.Sequential:
    layers = ((nn.Linear(a, b, bias=bias), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise(sizes))
    return nn.Sequential(*(module for layer in layers for module in layer))


def _tower(channels: int, dilation: int) -> nn.Module:
    tower = nn.Sequential()
    for inputs, outputs in pairwise((channels, *TOWER)):
        last = outputs == TOWER[-1]
        spread = 1 if last else dilation
        tower.extend(
            [nn.Conv2d(inputs, outputs, 3, padding=spread, dilation=spread), nn.BatchNorm2d(outputs), nn.ReLU()]
        )
        tower.append((nn.AvgPool2d if last else nn.MaxPool2d)(2, ceil_mode=True))
    return tower


class Position(nn.Module):
    """Each row of the spectrogram is a token."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(columns, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.encoder = nn.Sequential(*(EncoderLayer(64, 8, 256, 0.1) for _ in range(3)), nn.Flatten())
        self.project = _dense(64 * rows, 512, SEMANTIC, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.embed(x.transpose(1, 2).flatten(2))
        return self.project(self.encoder(tokens + sinusoids(tokens)))


class S3r(Network):
    """After training, logit_k = theta_k - d_k. The score is the largest, and the source rejects below zero."""

    means: Tensor
    whiteners: Tensor
    radii: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.require_points(64 * 64)
        self.settings, classes, receivers = task.settings(Settings), len(task.classes), task.channels // 2
        if self.settings.bins is None:
            self.block_length = task.points
            self.bins = self.hop = self.frame_count = min(2 ** int(math.log2(task.points) / 2), MAX_FRAMES)
            self.averaged_frames = task.points // self.bins // self.frame_count
        else:  # no frame spans two blocks, and frames overlap by half unless there are enough without
            self.block_length = task.block_length or task.points
            self.bins = min(self.settings.bins, self.block_length)
            self.hop = self.bins if task.points >= MAX_FRAMES * self.bins else max(self.bins // 2, 1)
            total_frames = task.points // self.block_length * ((self.block_length - self.bins) // self.hop + 1)
            self.averaged_frames = math.ceil(total_frames / MAX_FRAMES)
            self.frame_count = total_frames // self.averaged_frames
        self.towers = nn.ModuleList(_tower(receivers, dilation) for dilation in (1, 3, 5))
        self.texture = _dense(3 * TOWER[-1], 256, SEMANTIC, bias=True)
        self.in_time = Position(self.frame_count, receivers * self.bins)
        self.in_frequency = Position(self.bins, receivers * self.frame_count)
        self.fuse, self.classifier = _dense(3 * SEMANTIC, SEMANTIC, SEMANTIC, bias=False), nn.Linear(SEMANTIC, classes)
        self.centres = nn.Parameter(torch.randn(classes, SEMANTIC))
        self.register_buffer("means", torch.zeros(classes, SEMANTIC))
        self.register_buffer("whiteners", torch.zeros(classes, SEMANTIC, SEMANTIC))
        self.register_buffer("radii", torch.zeros(classes))

    def spectrogram(self, x: Tensor) -> Tensor:
        """Return the standardized log power (n, receivers, frame_count, bins)."""
        with full_precision(x):
            blocks = torch.complex(x[:, 0::2], x[:, 1::2]).unfold(2, self.block_length, self.block_length)
            frames = blocks.unfold(3, self.bins, self.hop).flatten(2, 3)
            power = torch.fft.fft(frames * torch.hann_window(self.bins, device=x.device)).abs().square()
            power = F.avg_pool2d(power, (self.averaged_frames, 1))[:, :, : self.frame_count]
            levels = torch.fft.fftshift(power + 1e-10, dim=3).log()
            return F.layer_norm(levels, levels.shape[1:])

    def forward(self, x: Tensor) -> Forward:
        image = self.spectrogram(x)
        pixels = image.to(memory_format=torch.channels_last)
        texture = self.texture(torch.cat([tower(pixels).mean(dim=(2, 3)) for tower in self.towers], dim=1))
        semantic = self.fuse(torch.cat([texture, self.in_time(image), self.in_frequency(image.mT)], dim=1))
        return Forward(self.classifier(semantic), semantic)

    def loss(self, batch: Batch) -> Tensor:
        settings, (logits, semantic, _) = self.settings, self(batch.x)
        distances = (semantic.float()[:, None] - self.centres).norm(dim=2)
        own = F.one_hot(batch.labels, len(self.centres))
        pull = (distances * own).sum() / own.sum()
        push = (F.relu(settings.margin - distances) * (1 - own)).sum() / (1 - own).sum()
        entropy = F.cross_entropy(logits.float(), batch.labels)
        return settings.centre_weight * pull + settings.cluster_weight * push + settings.cross_entropy_weight * entropy

    def distances(self, semantic: Tensor) -> Tensor:
        offsets = semantic.cpu().double() - self.means.cpu().double()[:, None]
        return (offsets @ self.whiteners.cpu().double()).norm(dim=2).T

    def after_training(self, passes: Passes) -> None:
        _, semantic, labels = collected(passes)
        for label in range(len(self.means)):
            own = semantic[labels == label]
            values, vectors = torch.linalg.eigh(own.T.cov(correction=0))
            values = values.lerp(values.mean(), self.settings.shrinkage)
            self.means[label] = own.mean(dim=0).float()
            self.whiteners[label] = (vectors * torch.where(values > 1e-10 * values.max(), values.rsqrt(), 0)).float()
            distances = self.distances(own)[:, label]
            self.radii[label] = distances[distances <= 3 * distances.square().mean().sqrt()].max().item()

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        margins = self.radii.cpu() - self.distances(out.features)
        return margins, margins.amax(dim=1)

    def own_threshold(self) -> float:
        return 0.0
