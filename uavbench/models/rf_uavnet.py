"""RF-UAVNet (Huynh-The et al., 2022): grouped 1-D convolutions with skip connections, pooled at every level."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.network import Forward, Network

WIDTH, UNITS = 64, 4


def _unit(*arguments: int, **options: int) -> nn.Module:
    return nn.Sequential(nn.Conv1d(*arguments, **options), nn.BatchNorm1d(WIDTH), nn.ELU())  # type: ignore[arg-type]


class RfUavTrunk(nn.Module):
    """From sequences (n, channels, length) to 320 features. A spectrogram is read frame by frame as one sequence."""

    least_size = 4
    features = (UNITS + 1) * WIDTH

    def __init__(self, channels: int, width: float = 1) -> None:
        """It is small already, so `width` does not narrow it."""
        super().__init__()
        self.stem = _unit(channels, WIDTH, 5, stride=5)
        self.units = nn.ModuleList(_unit(WIDTH, WIDTH, 3, stride=2, padding=1, groups=8) for _ in range(UNITS))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x.transpose(2, 3).flatten(2) if x.ndim == 4 else x)
        pooled = []
        for unit in self.units:
            grouped = unit(x)
            x = grouped + F.max_pool1d(x, 2, ceil_mode=True)
            pooled.append(grouped.mean(dim=2))
        return torch.cat([*pooled, x.mean(dim=2)], dim=1)


class RfUavNet(Network):
    """The published classifier, on raw I/Q."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.require_points(64)
        self.trunk, self.classifier = RfUavTrunk(task.channels), nn.Linear(RfUavTrunk.features, len(task.classes))

    def forward(self, x: Tensor) -> Forward:
        features = self.trunk(x)
        return Forward(self.classifier(features), features)
