"""The decision: how far a segment is from each class, in the shape of its bursts and in their place in the band."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench import metrics
from uavbench.models.base import Task
from uavbench.models.burstnet.augment import noise_floor
from uavbench.models.kernels.common import supports_cpu_kernel
from uavbench.models.network import Forward, Passes

BINS, FINE_BINS = 256, 1024  # the finer spectrum is for a view whose band is folded
CACHE_VALUES = 1 << 18
SHRINKAGE = 0.1
SHARES = (0.5, 0.25, 0.75, 0.0, 1.0)  # in order of preference
TOLERANCE = 0.002


def spectrogram(x: Tensor, size: int, hop: int, looks: int = 1) -> Tensor:
    """Hann power spectra (n, receivers, frames, bins) of I/Q channels, each the mean of `looks`, in the FFT's order."""
    if supports_cpu_kernel(x) and len(x) > 1 and x.numel() > CACHE_VALUES:
        return torch.cat(
            [spectrogram(part, size, hop, looks) for part in x.split(max(CACHE_VALUES // x[0].numel(), 1))]
        )
    window = torch.sin(torch.pi * torch.arange(size, device=x.device) / size).square()
    i, q = (x[:, first::2].unfold(2, size, hop) * window for first in (0, 1))
    squares = torch.view_as_real(torch.fft.fft(torch.complex(i, q))).square()
    squares = squares[:, :, : squares.shape[2] // looks * looks].unflatten(2, (-1, looks)).mean(dim=3)
    return squares[..., 0] + squares[..., 1]


class Judge(nn.Module):
    """The logit of a class is minus the weighted mean of the logarithms of two distances, and the score the largest.

    One is the Mahalanobis distance of the network's normalised features. The other is that between the segment's log
    spectrum and the class's mean one, both centred and normalised. Validation sessions set the second one's share.
    """

    means: Tensor
    whitener: Tensor
    templates: Tensor
    share: Tensor

    def __init__(self, task: Task, features: int, share: float | None) -> None:
        super().__init__()
        self.size = min(BINS, task.block_length) if task.block_length else min(FINE_BINS, task.points)
        self.hop = self.size if task.block_length else self.size // 2
        self.is_fixed = share is not None
        self.register_buffer("means", torch.zeros(len(task.classes), features))
        self.register_buffer("whitener", torch.eye(features))
        self.register_buffer("templates", torch.zeros(len(task.classes), self.size * task.channels // 2))
        self.register_buffer("share", torch.tensor(share or 0.0))

    def spectrum(self, x: Tensor, power: Tensor | None = None) -> Tensor:
        """`power` spares the FFT where the caller has one of the right size."""
        if power is None or power.shape[3] != self.size:
            power = spectrogram(x, self.size, self.hop)
        level = (power.mean(dim=2, keepdim=True) / noise_floor(power)).flatten(1, 2)
        if self.size == FINE_BINS:  # a carrier drifts by a bin or so between sessions
            level = F.avg_pool1d(level, 3, 1, 1)
        level = (level + 0.5).log().flatten(1)
        return F.normalize(level - level.mean(dim=1, keepdim=True))

    def _log_distances(self, features: Tensor, spectra: Tensor) -> tuple[Tensor, Tensor]:
        in_shape = ((F.normalize(features) @ self.whitener)[:, None] - self.means @ self.whitener).square().sum(dim=2)
        in_place = (spectra[:, None] - self.templates).square().sum(dim=2)
        return (in_shape + 1e-6).log() / 2, (in_place + 1e-6).log() / 2

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        assert out.extra is not None
        in_shape, in_place = self._log_distances(out.features, out.extra)
        logits = -(1 - self.share) * in_shape - self.share * in_place
        return logits, logits.amax(dim=1)

    def fit(self, passes: Passes) -> None:
        features, spectra, labels = _gathered(passes)
        features, members = F.normalize(features).cpu().double(), F.one_hot(labels, len(self.means)).T.float()
        means = F.normalize(members.cpu().double(), p=1) @ features
        covariance = (features - means[labels.cpu()]).T.cov(correction=0)
        values, vectors = torch.linalg.eigh(covariance)
        self.means.copy_(means.float())
        self.whitener.copy_((vectors / values.lerp(values.mean(), SHRINKAGE).clamp(min=1e-12).sqrt()).float())
        self.templates.copy_(F.normalize(members @ spectra))

    def calibrate(self, passes: Passes) -> None:
        """Each validation segment also stands in for an unknown, by its distance to the other classes."""
        if self.is_fixed:
            return
        features, spectra, labels = _gathered(passes)
        in_shape, in_place = (each.cpu().numpy() for each in self._log_distances(features, spectra))
        own = labels.cpu().numpy()[:, None] == np.arange(len(self.means))
        merits = []
        for share in SHARES:
            logits = -(1 - share) * in_shape - share * in_place
            as_unknown = np.where(own, -np.inf, logits).max(axis=1)
            merits.append(metrics.oscr(logits[own], logits[own] > as_unknown, as_unknown))
        self.share.fill_(next(share for share, merit in zip(SHARES, merits) if merit >= max(merits) - TOLERANCE))


def _gathered(passes: Passes) -> tuple[Tensor, ...]:
    return tuple(map(torch.cat, zip(*((out.features, out.extra, labels) for out, labels in passes()))))
