"""Fresh changes to a batch of spectrograms at every step. Cells are complex, (n, receivers, frames, bins)."""

from dataclasses import dataclass

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor
from torch.nn import functional as F

from uavbench.schema import Schema

NOISE_RANGE_DB = 15
SLOTS = 16  # an interferer is on or off in each of this many parts of a segment


class Augmentation(Schema):
    shift: bool  # in frequency, with mirroring in frequency and time
    noise_db: float  # the most white noise that is added, against the floor
    interferers: NonNegativeInt
    background: bool  # add one of the batch's own background segments
    stretch: float = Field(ge=1)  # of the bandwidth, for the decoy classes; 1 for none

    @property
    def variants(self) -> int:
        """How many classes the network learns for each real one."""
        return 3 if self.stretch > 1 else 1


@dataclass
class Augmenter:
    """Cells are scaled to a noise floor of 1. Each may stand for the mean power of `looks` frames."""

    settings: Augmentation
    classes: int
    background: int | None
    looks: int = 1

    def __call__(self, cells: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The cells, the noise power to add to their squares, and the labels."""
        settings, (count, receivers, frames, bins) = self.settings, cells.shape

        def dice(*shape: int) -> Tensor:
            return torch.rand(count, receivers, *shape, device=cells.device)

        places = torch.arange(bins, device=cells.device).expand(count, bins)
        noise = torch.zeros(count, receivers, 1, bins, device=cells.device)
        if settings.shift:
            places = (places + (bins * dice(1)[:, 0]).long()) % bins
            places = torch.where(dice(1)[:, 0] < 0.5, places, bins - 1 - places)
            cells = torch.where(dice(1, 1)[:, :1] < 0.5, cells, cells.flip(2))
        if settings.variants > 1:
            places, labels = self._stretched(cells, places, labels)
        inside = ((places >= 0) & (places < bins))[:, None, None]
        cells = cells.gather(3, places.clamp(0, bins - 1)[:, None, None].expand_as(cells)) * inside
        noise += ~inside
        if settings.background and self.background is not None:
            cells = cells + self._backgrounds(cells, labels) * dice(1, 1)
        noise += 10 ** ((settings.noise_db - NOISE_RANGE_DB * dice(1, 1)) / 10)
        frequency = torch.linspace(0, 1, bins, device=cells.device)
        for _ in range(settings.interferers):
            band = (frequency - dice(1, 1)).abs() < 0.004 + 0.12 * dice(1, 1) ** 2
            on = dice(SLOTS, 1)[:, :, torch.arange(frames, device=cells.device) * SLOTS // frames] < 0.35 * dice(1, 1)
            noise = noise + band * (on * 10 ** (1.5 * dice(1, 1)) * (dice(1, 1) < 0.6))
        # One look's worth of the noise is drawn and the rest added as its mean, which gives the right variance.
        return cells + torch.randn_like(cells) * (noise / self.looks).sqrt(), noise * (1 - 1 / self.looks), labels

    def _stretched(self, cells: Tensor, places: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Half the emitters become wider or narrower around their strongest band, and so another, decoy class."""
        variant = (4 * torch.rand(len(labels), device=labels.device)).long() % 3
        variant *= labels != (-1 if self.background is None else self.background)
        factor = self.settings.stretch ** torch.where(variant == 2, -1, variant)[:, None]
        centre = F.avg_pool1d(squared(cells).mean(dim=(1, 2)), 15, 1, 7).argmax(dim=1, keepdim=True)
        return (centre + (places - centre) * factor).floor().long(), labels + self.classes * variant

    def _backgrounds(self, cells: Tensor, labels: Tensor) -> Tensor:
        """In quadrature, so that powers add even where cells are real amplitudes. Zeros if the batch has none."""
        quiet = labels.eq(self.background or 0)
        chosen = torch.multinomial(quiet + 1e-9, len(labels), replacement=True)
        bins = cells.shape[3]
        rolled_bins = (torch.arange(bins, device=cells.device) - torch.randint(bins, (), device=cells.device)) % bins
        return cells[chosen].index_select(3, rolled_bins) * (1j * quiet.any())


def squared(cells: Tensor) -> Tensor:
    return cells.real.square() + cells.imag.square()


def noise_floor(power: Tensor) -> Tensor:
    """(n, receivers, 1, 1): the 40th percentile of the mean spectrum, but no less than -40 dB of its mean."""
    spectrum = power.mean(dim=2, keepdim=True)
    low = spectrum.topk(power.shape[3] * 2 // 5, dim=3, largest=False).values[..., -1:]
    return torch.maximum(low, 1e-4 * spectrum.mean(dim=3, keepdim=True) + 1e-12)
