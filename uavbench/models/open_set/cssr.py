"""CSSR (Huang et al., 2022): an auto-encoder for each class reconstructs the unpooled feature map."""

import math

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.network import Forward, Network, Passes
from uavbench.models.open_set.backbone import FEATURES, Backbone, BackboneSettings

GRAM_ORDER = 8


class Settings(BackboneSettings):
    latent: PositiveInt
    gamma: PositiveFloat


def gram(maps: Tensor) -> Tensor:
    powers = maps**GRAM_ORDER
    return (powers.mT @ powers) ** (1 / GRAM_ORDER)


class Cssr(Network):
    """The logits are log probabilities averaged over positions, and `extra` is the feature map.

    The score adds three standardised terms for the predicted class: the reconstruction error relative to the
    activations, and the match of the activations and of their Gram matrix to those of its training segments.
    """

    templates: Tensor
    grams: Tensor
    moments: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.settings = settings = task.settings(Settings)
        self.backbone = Backbone(task, settings)
        self.coders = nn.ModuleList(
            nn.Sequential(
                nn.Linear(FEATURES, settings.latent, bias=False),
                nn.Tanh(),
                nn.Linear(settings.latent, FEATURES, bias=False),
            )
            for _ in task.classes
        )
        self.register_buffer("templates", torch.zeros(len(task.classes), FEATURES))
        self.register_buffer("grams", torch.zeros(len(task.classes), FEATURES, FEATURES))
        self.register_buffer("moments", torch.ones(2, 3))

    def local_logits(self, maps: Tensor) -> Tensor:
        errors = torch.stack([(coder(maps) - maps).abs().sum(dim=2) for coder in self.coders], dim=2)
        return (-self.settings.gamma * errors).clamp(min=-100)

    def forward(self, x: Tensor) -> Forward:
        maps = self.backbone(x)
        logits = self.local_logits(maps).log_softmax(dim=2).logsumexp(dim=1) - math.log(maps.shape[1])
        return Forward(logits, maps.mean(dim=1), maps)

    def terms(self, out: Forward) -> Tensor:
        """(n, 3), in float64."""
        assert out.extra is not None
        predicted, maps = out.logits.argmax(dim=1).cpu(), out.extra.cpu().double()
        own = self.local_logits(out.extra.float()).cpu()[torch.arange(len(maps)), :, predicted]
        relative = (own / maps.mean(dim=2).square().clamp(min=1e-12)).mean(dim=1)
        first_order = (self.templates.cpu()[predicted] * maps.mean(dim=1)).mean(dim=1)
        return torch.stack([relative, first_order, (gram(maps) * self.grams.cpu()[predicted]).sum(dim=(1, 2))], dim=1)

    def after_training(self, passes: Passes) -> None:
        classes = len(self.templates)
        counts, levels, grams = (torch.zeros(classes, size, dtype=torch.float64) for size in (1, FEATURES, FEATURES**2))
        for out, _ in passes():
            assert out.extra is not None
            members, maps = F.one_hot(out.logits.argmax(dim=1), classes).T.cpu().double(), out.extra.cpu().double()
            counts += members.sum(dim=1, keepdim=True)
            levels += members @ maps.mean(dim=1)
            grams += members @ gram(maps).flatten(1)
        levels /= counts.clamp(min=1)
        self.templates.copy_((levels / levels.sum(dim=0).clamp(min=1e-12)).float())
        self.grams.copy_((grams / counts.clamp(min=1)).view_as(self.grams).float())
        terms = torch.cat([self.terms(out) for out, _ in passes()])
        self.moments.copy_(torch.stack([terms.mean(dim=0), terms.std(dim=0).clamp(min=1e-12)]).float())

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        mean, deviation = self.moments.cpu()
        return out.logits, ((self.terms(out) - mean) / deviation).sum(dim=1)
