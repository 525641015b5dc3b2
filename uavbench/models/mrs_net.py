"""MRS-Net and its variants: a trunk for each STFT size, one embedding, cross-entropy or CosFace, and perhaps RSP.

docs/mrs-net.md lists what the paper leaves open.
"""

import time
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.errors import UavbenchError
from uavbench.models.base import Task, Workspace
from uavbench.models.conv_transformer import ConvTransformer
from uavbench.models.layers import Classifier, cosines
from uavbench.models.network import Batch, Forward, Network
from uavbench.models.rf_uavnet import RfUavTrunk
from uavbench.models.rsp.teacher import Teacher, alignment_loss
from uavbench.models.segments import Segments
from uavbench.models.stft import require_frames, stft
from uavbench.models.vgg import Vgg
from uavbench.schema import BACKGROUND, Schema

BACKBONES: dict[str, Any] = {"vgg11-bn": Vgg, "rf-uavnet": RfUavTrunk, "conv-transformer": ConvTransformer}


class Settings(Schema):
    fft_sizes: list[PositiveInt] = Field(min_length=1)
    fft_divisor: PositiveInt  # scales them all for shorter slices
    divide_by_size: bool  # the STFT's scale in Glüge et al., in place of Eq. 29's
    backbone: Literal["vgg11-bn", "rf-uavnet", "conv-transformer"]
    width: PositiveFloat
    embedding: PositiveInt
    dropout: Annotated[float, Field(ge=0, lt=1)]
    loss: Literal["cross-entropy", "cosface"]
    scale: PositiveFloat
    margin: NonNegativeFloat
    rsp: bool
    rsp_weight: NonNegativeFloat
    rsp_warm_up_epochs: PositiveFloat


def cosface_loss(logits: Tensor, labels: Tensor, scale: float, margin: float) -> Tensor:
    """Eq. 20, from logits that are `scale` times the cosines."""
    return F.cross_entropy(logits - scale * margin * F.one_hot(labels, logits.shape[1]), labels)


class MrsNet(Network):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.settings = settings = task.settings(Settings)
        self.sizes = [size // settings.fft_divisor for size in settings.fft_sizes]
        self.classes = task.classes
        self._check(task)
        # A narrow Transformer is faster on the float32 attention kernel.
        self.gains_from_bfloat16 = settings.backbone != "conv-transformer" or settings.width > 0.25
        self.trunks = nn.ModuleList(BACKBONES[settings.backbone](task.channels, settings.width) for _ in self.sizes)
        self.fuse = nn.Linear(sum(trunk.features for trunk in self.trunks), settings.embedding)  # type: ignore[misc]
        self.classifier = Classifier(settings.embedding, len(task.classes), bias=settings.loss == "cross-entropy")
        self.dropout = nn.Dropout(settings.dropout)
        for layer in (self.fuse, self.classifier):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        self.teacher_targets = torch.empty(0)
        self.gradient_share_sums = nn.Buffer(torch.zeros(2), persistent=False)  # of the shares, and of the steps

    def _check(self, task: Task) -> None:
        name = task.recipe.name
        require_frames(task, self.sizes, BACKBONES[self.settings.backbone].least_size)
        if self.settings.rsp and BACKGROUND not in task.classes:
            raise UavbenchError(
                f"{name} takes its noise reference from each fold's training background, but no training segment is "
                f"labelled {BACKGROUND!r}. Add such recordings and use a closed-set protocol, or use mr-spherical."
            )
        if self.settings.rsp and task.channels > 4:
            raise UavbenchError(f"RSP is defined for 1 or 2 receivers, not {task.channels // 2}. Use a -2ch model.")

    def forward(self, x: Tensor) -> Forward:
        """Eqs. 15-19. The cross-entropy head is that of Glüge et al."""
        settings = self.settings
        pooled = torch.cat([trunk(stft(x, n, settings.divide_by_size)) for trunk, n in zip(self.trunks, self.sizes)], 1)
        if settings.loss == "cross-entropy":
            embedding = self.fuse(pooled)
            return Forward(self.classifier(self.dropout(F.relu(embedding))), embedding)
        embedding = self.fuse(self.dropout(F.relu(pooled)))
        return Forward(settings.scale * cosines(embedding, self.classifier.weight), embedding)

    def get_recomputable_modules(self) -> Iterable[nn.Module]:
        """Return each VGG layer, or each trunk of another backbone."""
        return [layer for trunk in self.trunks for layer in (trunk.layers if isinstance(trunk, Vgg) else [trunk])]

    def loss(self, batch: Batch) -> Tensor:
        """Eqs. 23-24."""
        settings, (logits, embedding, _) = self.settings, self(batch.x)
        margin = settings.margin if settings.loss == "cosface" else 0
        loss = cosface_loss(logits.float(), batch.labels, settings.scale, margin)
        if not settings.rsp or len(embedding) < 2:
            return loss
        rsp = alignment_loss(self._track_gradient_share(embedding), self.teacher_targets[batch.positions])
        return loss + settings.rsp_weight * min(batch.epoch / settings.rsp_warm_up_epochs, 1) * rsp

    def _track_gradient_share(self, embedding: Tensor) -> Tensor:
        """Return a view of `embedding` for RSP to use. The backward pass then records RSP's share of the gradient.

        Every gradient that reaches the trunks passes through the embedding.
        """
        rsp_gradients: list[Tensor] = []

        def record_share(gradient: Tensor) -> None:
            rsp_gradient = rsp_gradients.pop().float()
            rsp_norm, classification_norm = rsp_gradient.norm(), (gradient - rsp_gradient).norm()
            self.gradient_share_sums[0].add_(rsp_norm / (rsp_norm + classification_norm + 1e-30))
            self.gradient_share_sums[1].add_(1)

        view = embedding.view_as(embedding)
        view.register_hook(rsp_gradients.append)
        embedding.register_hook(record_share)
        return view

    @property
    def teacher(self) -> Teacher:
        """The RSP teacher for the device that the network is on."""
        return Teacher(self.sizes, self.settings.divide_by_size, self.fuse.weight.device)

    def set_teacher_targets(self, targets: np.ndarray) -> None:
        """Copy the statistics of the training segments to the network's device. MPS has no float64."""
        device = self.fuse.weight.device
        self.teacher_targets = torch.from_numpy(targets.astype(float if device.type == "cpu" else np.float32)).to(
            device
        )

    def before_training(self, train: Segments, workspace: Workspace) -> None:
        if self.settings.rsp:
            self.set_teacher_targets(self.teacher.compute_targets(train, self.classes.index(BACKGROUND), workspace))

    def before_training_seconds(self, train: Segments) -> float:
        if not self.settings.rsp:
            return 0
        x = train.read(slice(self.teacher.get_batch_size(train.shape[1])))
        references = self.teacher.compute_mean_logarithms(x[:1])
        self.teacher.compute_vectors(x, references)  # the first call compiles
        start_time = time.perf_counter()
        vectors = self.teacher.compute_vectors(x, references)[:, 0]
        seconds_per_slice = (time.perf_counter() - start_time) / len(x)
        self.set_teacher_targets(np.resize(vectors, (len(train), vectors.shape[1])))
        return seconds_per_slice * len(train) / 2  # the folds share most of the work

    def epoch_notes(self) -> dict[str, Any]:
        share_sum, step_count = self.gradient_share_sums.tolist()
        self.gradient_share_sums.zero_()
        return {"rsp_gradient_share": share_sum / step_count} if step_count else {}
