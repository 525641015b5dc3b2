"""OpenMax (Bendale and Boult, 2016): a cross-entropy classifier whose logits are discounted far from their means."""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.network import Forward, Network, Passes, collected
from uavbench.models.open_set.backbone import FEATURES, Backbone, BackboneSettings


class Settings(BackboneSettings):
    tail: PositiveInt
    ranks: PositiveInt


def distances(logits: Tensor, means: Tensor) -> Tensor:
    """(n, means): the source's Euclidean distance / 200 plus the cosine distance."""
    return (logits[:, None] - means).norm(dim=2) / 200 + 1 - F.cosine_similarity(logits[:, None], means, dim=2)


def fit_tail(tail: np.ndarray) -> tuple[float, float]:
    """Location and scale of a minimum-type Gumbel: the limit of the source's Weibull, shifted by 10,000."""
    from scipy.stats import gumbel_l

    centre, spread = tail.mean(), tail.std()
    if spread < 1e-9:
        return centre, 1e-6
    location, scale = gumbel_l.fit((tail - centre) / spread)
    return centre + spread * location, spread * scale


def recalibrate(logits: Tensor, outlying: Tensor, ranks: int) -> Tensor:
    """Log probabilities of the known classes and, last, of "unknown"."""
    ranks = min(ranks, logits.shape[1])
    rank = logits.argsort(dim=1, descending=True).argsort(dim=1)
    removed = logits * outlying * (ranks - rank).clamp(min=0) / ranks
    return torch.cat([logits - removed, removed.sum(dim=1, keepdim=True)], dim=1).log_softmax(dim=1)


class OpenMax(Network):
    """The class is the network's. The score is the log odds of the likeliest known class after recalibration."""

    means: Tensor
    tails: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.settings, classes = task.settings(Settings), len(task.classes)
        self.predicts_from_recalibration = task.recipe.version == 1
        self.backbone, self.classifier = Backbone(task, self.settings), nn.Linear(FEATURES, classes)
        self.register_buffer("means", torch.zeros(classes, classes))
        self.register_buffer("tails", torch.ones(classes, 2))

    def forward(self, x: Tensor) -> Forward:
        features = self.backbone(x).mean(dim=1)
        return Forward(self.classifier(features), features)

    def after_training(self, passes: Passes) -> None:
        logits, _, labels = collected(passes)
        for label in range(len(self.means)):
            own = logits[labels == label]
            right = own[own.argmax(dim=1) == label]
            own = right if len(right) else own
            mean = own.mean(dim=0, keepdim=True)
            tail = distances(own, mean)[:, 0].sort().values[-self.settings.tail :]
            self.means[label], self.tails[label] = mean[0].float(), torch.tensor(fit_tail(tail.numpy())).float()

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        logits, (location, scale) = out.logits.cpu().double(), self.tails.cpu().double().T
        outlying = -torch.expm1(-((distances(logits, self.means.cpu().double()) - location) / scale).exp())
        revised = recalibrate(logits, outlying, self.settings.ranks)
        top, where = revised[:, :-1].max(dim=1, keepdim=True)
        score = top[:, 0] - revised.scatter(1, where, -torch.inf).logsumexp(dim=1)
        return revised[:, :-1] if self.predicts_from_recalibration else logits, score
