"""ARPL (Chen et al., 2021): each class is what lies far from its reciprocal point."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.network import Batch, Forward, Network
from uavbench.models.open_set.backbone import FEATURES, Backbone, BackboneSettings


class Settings(BackboneSettings):
    radius_weight: NonNegativeFloat


class Arpl(Network):
    """logit_k = |f - P_k|^2 / d - f . P_k. The score is the largest logit."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.settings = task.settings(Settings)
        self.backbone = Backbone(task, self.settings)
        self.points = nn.Parameter(0.1 * torch.randn(len(task.classes), FEATURES))
        self.radius = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Forward:
        features = self.backbone(x).mean(dim=1)
        return Forward((features[:, None] - self.points).square().mean(dim=2) - features @ self.points.T, features)

    def loss(self, batch: Batch) -> Tensor:
        logits, features, _ = self(batch.x)
        to_own = (features - self.points[batch.labels]).square().mean(dim=1)
        beyond = F.relu(to_own - self.radius + 1).mean()
        return F.cross_entropy(logits.float(), batch.labels) + self.settings.radius_weight * beyond
