"""What a network gives the training loop, and the model that wraps it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Model, Task, Workspace
from uavbench.models.segments import Segments


class Forward(NamedTuple):
    logits: Tensor
    features: Tensor
    extra: Tensor | None = None  # for the method's own loss or score


@dataclass(frozen=True)
class Batch:
    x: Tensor
    labels: Tensor
    positions: Tensor  # in the training segments
    epoch: float  # from 1, on the scale of the recipe's epochs even under a budget of steps


# Each call goes over the training segments once more, and yields each batch's outputs and labels.
Passes = Callable[[], Iterator[tuple[Forward, Tensor]]]


class Network(nn.Module):
    """Maps float32 (n, channels, points) to a `Forward`. A method overrides what it does differently."""

    gains_from_bfloat16 = False

    def __init__(self, task: Task) -> None:
        super().__init__()

    @classmethod
    def create(cls, task: Task, device: str) -> Model:
        from uavbench.models.training import Trainer

        return Trainer(task, device, cls)

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self(batch.x).logits.float(), batch.labels)

    def get_recomputable_modules(self) -> Iterable[nn.Module]:
        """Return the modules whose activations are recomputed in the backward pass if device memory is short."""
        return ()

    def decide(self, out: Forward) -> tuple[Tensor, Tensor]:
        """The logits that give the class, and a score that is higher for more likely known."""
        return out.logits, out.logits.amax(dim=1)

    def seed_own_generators(self, seed: int) -> None:
        """Seed any generators that the network holds. It is called before each epoch and each prediction."""

    def may_keep(self, epoch: float) -> bool:
        """Whether the weights after this epoch make a whole model."""
        return True

    def after_training(self, passes: Passes) -> None:
        """Fit statistics, held in buffers, to the outputs of the kept weights on the training segments."""

    def calibrate(self, passes: Passes) -> None:
        """After that, make any choices that need the validation segments."""

    def own_threshold(self) -> float | None:
        return None

    def undecayed(self) -> Iterator[nn.Parameter]:
        """Parameters exempt from weight decay."""
        return iter(())

    def before_training(self, train: Segments, workspace: Workspace) -> None:
        """Work that does not depend on the weights. It runs again when a training resumes."""

    def before_training_seconds(self, train: Segments) -> float:
        """Estimate that work, and do enough of it for `loss` to run."""
        return 0

    def epoch_notes(self) -> dict[str, Any]:
        """JSON values for the history of the epoch that has just ended."""
        return {}


def full_precision(x: Tensor) -> torch.autocast:
    """A block in which float32 stays float32, for FFTs, losses and scores."""
    return torch.autocast(x.device.type, enabled=False)


def collected(passes: Passes) -> tuple[Tensor, Tensor, Tensor]:
    """All logits and features in float64, and the labels, on the CPU."""
    logits, features, labels = zip(*((out.logits.cpu(), out.features.cpu(), labels.cpu()) for out, labels in passes()))
    return torch.cat(logits).double(), torch.cat(features).double(), torch.cat(labels)
