"""GE-OSR: "Open-Set UAV Signal Identification Using Learnable Embeddings and Energy-Based Inference" (the preprint).

docs/ge-osr.md lists what the paper leaves open.
"""

from collections.abc import Iterator

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.ct_trunk import WIDTH, CtTrunk
from uavbench.models.layers import cosines
from uavbench.models.network import Batch, Forward, Network
from uavbench.schema import Schema


class Settings(Schema):
    tffm: bool
    dcel: bool
    feal: bool
    embedding: PositiveInt
    dropout: float = Field(ge=0, lt=1)
    alpha: PositiveFloat
    delta: float
    temperature: PositiveFloat
    target_energy: float
    dcel_weight: NonNegativeFloat
    feal_weight: NonNegativeFloat
    beta: float
    eta: float = Field(gt=0, le=1)


def dual_constraint_loss(similarity: Tensor, labels: Tensor, alpha: float, delta: float) -> Tensor:
    """Eqs. 4-6 for each class k: the pull averaged over the classes in the batch, the push over all classes."""
    own = labels[:, None] == torch.arange(similarity.shape[1], device=labels.device)

    def log_one_plus_sum(exponents: Tensor, included: Tensor) -> Tensor:
        return F.pad(exponents.masked_fill(~included, -torch.inf), (0, 0, 1, 0)).logsumexp(dim=0)

    pull = log_one_plus_sum(-alpha * (similarity - delta), own)
    push = log_one_plus_sum(alpha * (similarity + delta), ~own)
    return pull.sum() / own.any(dim=0).sum() + push.mean()


def free_energy(similarity: Tensor, temperature: float) -> Tensor:
    """Eqs. 7-9. It is low for knowns."""
    return -(-temperature * (1 - similarity)).logsumexp(dim=1) / temperature


def alignment_loss(energy: Tensor, target: float) -> Tensor:
    """Eq. 10, over the batch."""
    return (energy - target).square().mean()


class EnergyThreshold(nn.Module):
    """Eqs. 12-14: moving averages of the training energies, started from the first batch."""

    moments: Tensor
    started: Tensor

    def __init__(self, eta: float, beta: float) -> None:
        super().__init__()
        self.eta, self.beta = eta, beta
        self.register_buffer("moments", torch.zeros(2))
        self.register_buffer("started", torch.zeros(()))

    @torch.no_grad()
    def update(self, energy: Tensor) -> None:
        self.moments.lerp_(torch.stack([energy.mean(), energy.var(correction=0)]), 1 - self.started * (1 - self.eta))
        self.started.fill_(1)

    def tau(self) -> float:
        return (self.moments[0] + self.beta * self.moments[1].sqrt()).item()


class GeOsr(Network):
    """The logits are cosines to the class embeddings, and the score is minus the free energy."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.settings = settings = task.settings(Settings)
        self.trunk = CtTrunk(task, settings.dropout, settings.tffm)
        self.head = nn.Linear(WIDTH, settings.embedding)
        self.embeddings = nn.Parameter(F.normalize(torch.randn(len(task.classes), settings.embedding)))  # Eq. 3
        self.threshold = EnergyThreshold(settings.eta, settings.beta)

    def forward(self, x: Tensor) -> Forward:
        features = F.normalize(self.head(self.trunk(x).mean(dim=1)).float())
        return Forward(cosines(features, self.embeddings), features)

    def loss(self, batch: Batch) -> Tensor:
        """Eq. 11. Without DCEL, cross-entropy on the cosines times alpha takes its place."""
        settings, similarity = self.settings, self(batch.x).logits
        energy = free_energy(similarity, settings.temperature)
        self.threshold.update(energy)
        if settings.dcel:
            loss = settings.dcel_weight * dual_constraint_loss(similarity, batch.labels, settings.alpha, settings.delta)
        else:
            loss = F.cross_entropy(settings.alpha * similarity, batch.labels)
        return loss + settings.feal_weight * alignment_loss(energy, settings.target_energy) if settings.feal else loss

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        return out.logits, -free_energy(out.logits.cpu().double(), self.settings.temperature)

    def own_threshold(self) -> float:
        return -self.threshold.tau()

    def undecayed(self) -> Iterator[nn.Parameter]:
        yield self.embeddings
