"""PROSER (Zhou et al., 2021): a dummy classifier, taught to come second on knowns and first on mixtures of them."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.network import Batch, Forward, Network
from uavbench.models.open_set.backbone import FEATURES, Backbone, BackboneSettings


class Settings(BackboneSettings):
    dummies: PositiveInt
    dummy_weight: NonNegativeFloat
    mix_weight: NonNegativeFloat
    fine_tune_epochs: PositiveInt  # the last ones; before them it is a plain classifier


class Proser(Network):
    """`extra` is the largest dummy logit, and the score is the largest known logit minus it."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.settings = task.settings(Settings)
        self.backbone = Backbone(task, self.settings)
        self.classifier, self.dummy = nn.Linear(FEATURES, len(task.classes)), nn.Linear(FEATURES, self.settings.dummies)
        self.pretraining_epochs = (
            task.recipe.training.epochs if task.recipe.training else 0
        ) - self.settings.fine_tune_epochs

    def forward(self, x: Tensor) -> Forward:
        return self._head(self.backbone.early(x))

    def _head(self, hidden: Tensor) -> Forward:
        features = self.backbone.late(hidden).mean(dim=1)
        return Forward(self.classifier(features), features, self.dummy(features).amax(dim=1))

    def may_keep(self, epoch: float) -> bool:
        return epoch > self.pretraining_epochs

    def loss(self, batch: Batch) -> Tensor:
        if not self.may_keep(batch.epoch):
            return super().loss(batch)
        half = len(batch.x) // 2
        hidden = self.backbone.early(batch.x)
        partner, share = torch.randperm(half, device=hidden.device), torch.rand((), device=hidden.device)  # Beta(1, 1)
        logits, _, dummy = self._head(torch.cat([share * hidden[:half] + (1 - share) * hidden[partner], hidden[half:]]))
        assert dummy is not None
        joint = torch.cat([logits, dummy[:, None]], dim=1).float()
        different = batch.labels[:half] != batch.labels[partner]
        return placeholder_loss(joint[half:], batch.labels[half:], joint[:half], different, self.settings)

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        assert out.extra is not None
        return out.logits, out.logits.amax(dim=1) - out.extra


def placeholder_loss(plain: Tensor, labels: Tensor, mixed: Tensor, different: Tensor, settings: Settings) -> Tensor:
    """From logits whose last column is the dummy's. Only mixtures of `different` classes count."""
    without_truth = plain.scatter(1, labels[:, None], -torch.inf)
    second = -without_truth.log_softmax(dim=1)[:, -1].mean()
    novel = -(mixed.log_softmax(dim=1)[:, -1] * different).sum() / different.sum().clamp(min=1)
    return F.cross_entropy(plain, labels) + settings.dummy_weight * second + settings.mix_weight * novel
