"""A small convolutional network on log power over the noise floor, shared between receivers."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models import ge_osr
from uavbench.models.base import Task
from uavbench.models.burstnet.augment import Augmentation, Augmenter, noise_floor, squared
from uavbench.models.burstnet.judge import BINS, Judge, spectrogram
from uavbench.models.layers import cosines
from uavbench.models.mrs_net import cosface_loss
from uavbench.models.network import Batch, Forward, Network, Passes
from uavbench.schema import BACKGROUND, Schema

FRAMES = 32


class Shared(Schema):
    augmentation: Augmentation
    place_share: float | None = Field(None, ge=0, le=1)  # of the distance; validation chooses it unless it is given


class Settings(Shared):
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    scale: PositiveFloat
    margin: NonNegativeFloat


class Judged(Network):
    """A network whose `extra` is the spectrum, and whose decisions are a `Judge`'s."""

    def equip(self, task: Task, settings: Shared, features: int, looks: int = 1) -> None:
        background = task.classes.index(BACKGROUND) if BACKGROUND in task.classes else None
        self.augmenter = Augmenter(settings.augmentation, len(task.classes), background, looks)
        self.judge = Judge(task, features, settings.place_share)

    def after_training(self, passes: Passes) -> None:
        self.judge.fit(passes)

    def calibrate(self, passes: Passes) -> None:
        self.judge.calibrate(passes)

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        return self.judge.decide(out)


def _layer(inputs: int, outputs: int, width: int, stride: tuple[int, int]) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, (3, width), stride, (1, width // 2), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class BurstNet(Judged):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.require_points(2 * BINS)
        self.settings = settings = task.settings(Settings)
        self.bins = min(BINS, task.block_length or BINS)
        self.hop = self.bins if task.block_length else self.bins // 2
        count = (task.points - self.bins) // self.hop + 1
        self.looks = max(count // FRAMES, 1)
        a, b, c, d = settings.widths
        first_stride = 1 if count <= FRAMES // 2 else 2
        layers = (
            _layer(3, a, 5, (first_stride, 2)),
            _layer(a, b, 3, (2, 2)),
            _layer(b, c, 5, (2, 2)),
            _layer(c, d, 5, (1, 2)),
        )
        self.trunk, self.norm = nn.Sequential(*layers), nn.BatchNorm1d(2 * d)
        self.prototypes = nn.Parameter(0.05 * torch.randn(len(task.classes) * settings.augmentation.variants, 2 * d))
        self.equip(task, settings, 2 * d, self.looks)

    def _power(self, x: Tensor) -> Tensor:
        """(n, receivers, frames, bins) over the floor, in ascending frequency. A long segment's frames are averaged."""
        power = spectrogram(x, self.bins, self.hop, self.looks)
        return (power / noise_floor(power)).roll(self.bins // 2, 3)

    def _embed(self, power: Tensor) -> Tensor:
        """The trunk sees each cell, its mean over ten bins, and its bin's mean over time."""
        cells = F.avg_pool2d(power.flatten(0, 1)[:, None], (1, 2))
        smooth = F.avg_pool2d(cells, (1, 5), 1, (0, 2), count_include_pad=False)
        image = (torch.cat([cells, smooth, cells.mean(dim=2, keepdim=True).expand_as(cells)], dim=1) + 0.5).log()
        maps = self.trunk(image.contiguous(memory_format=torch.channels_last)).mean(dim=2)
        pooled = torch.cat([maps.mean(dim=2), maps.amax(dim=2)], dim=1)
        return self.norm(pooled.unflatten(0, (-1, power.shape[1])).amax(dim=1))

    def forward(self, x: Tensor) -> Forward:
        power = self._power(x)
        features = self._embed(power)
        return Forward(
            cosines(features, self.prototypes[: self.augmenter.classes]), features, self.judge.spectrum(x, power)
        )

    def loss(self, batch: Batch) -> Tensor:
        cells, noise, labels = self.augmenter(self._power(batch.x).sqrt() + 0j, batch.labels)
        power, settings = squared(cells) + noise, self.settings
        similarity = cosines(self._embed(power / noise_floor(power)), self.prototypes)
        return cosface_loss(settings.scale * similarity, labels, settings.scale, settings.margin)


class AugmentedGeOsr(Judged):
    """For the ablation: GE-OSR's network and losses, with BurstNet's augmentation and decision."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.require_points(2 * BINS)
        table = dict(task.recipe.settings)
        settings = Shared.parse({name: table.pop(name) for name in Shared.model_fields if name in table}, "[settings]")
        own = {"recipe": task.recipe.model_copy(update={"settings": table})}
        self.inner = ge_osr.GeOsr(
            task.model_copy(update=own | {"classes": task.classes * settings.augmentation.variants})
        )
        self.equip(task, settings, self.inner.settings.embedding)

    def forward(self, x: Tensor) -> Forward:
        logits, features, _ = self.inner(x)
        return Forward(logits[:, : self.augmenter.classes], features, self.judge.spectrum(x))

    def loss(self, batch: Batch) -> Tensor:
        """The same changes are made to unwindowed spectra, which turn back into samples."""
        cells = torch.fft.fft(torch.complex(batch.x[:, 0::2], batch.x[:, 1::2]).unfold(2, BINS, BINS)).roll(
            BINS // 2, 3
        )
        cells, _, labels = self.augmenter(cells / noise_floor(squared(cells)).sqrt(), batch.labels)
        samples = torch.fft.ifft(cells.roll(BINS // 2, 3)).flatten(2)
        samples = samples / squared(samples).mean(dim=2, keepdim=True).sqrt().clamp(min=1e-12)
        x = torch.view_as_real(samples).transpose(2, 3).flatten(1, 2)
        return self.inner.loss(Batch(x, labels, batch.positions, batch.epoch))
