"""Which segments each step sees, and at what learning rate. All of it follows from seeds and past validations."""

import math
from collections.abc import Sequence

import numpy as np

from uavbench.dsp import hashing
from uavbench.models.recipe import Budget, Training

WARM_UP_STEPS = 10


class Schedule:
    """Under a budget of steps, an "epoch" is one of the budget's rounds."""

    def __init__(self, settings: Training, budget: Budget, segments: int) -> None:
        self.settings, self.by_steps = settings, budget.steps is not None
        self.batch_size = min(settings.batch_size, segments)
        if budget.steps:
            self.lengths = [each.size for each in np.array_split(range(budget.steps), min(budget.rounds, budget.steps))]
        else:  # a last batch of one segment is left out, since batch norm cannot use it
            self.lengths = [math.ceil((segments - 1) / self.batch_size)] * settings.epochs
        self.steps = sum(self.lengths)

    def before(self, epoch: int) -> int:
        return sum(self.lengths[:epoch])

    def nominal_epoch(self, step: int) -> int:
        """From 1 to the recipe's epochs, however few the steps."""
        return ((step + 1) * self.settings.epochs - 1) // self.steps + 1

    def finished(self, scores: Sequence[float]) -> bool:
        """Return whether training ends after the epochs with these validation `scores`, where higher is better."""
        stop_after, merged_scores = None if self.by_steps else self.settings.stop_after, self._merge_epochs(scores)
        stale = len(merged_scores) - 1 - int(np.argmax(merged_scores)) if merged_scores else 0
        return len(scores) == len(self.lengths) or (stop_after is not None and stale >= stop_after)

    def _merge_epochs(self, scores: Sequence[float]) -> list[float]:
        """Return the best score in each complete group of epochs that has `min_epoch_steps` steps."""
        size = math.ceil(self.settings.min_epoch_steps / max(self.lengths[0], 1))
        return [max(scores[end - size : end]) for end in range(size, len(scores) + 1, size)]

    def draw(self, labels: np.ndarray, epoch: int, seed: int) -> list[np.ndarray]:
        """The positions in each batch of an epoch."""
        wanted = self.lengths[epoch] * self.batch_size
        wanted = wanted if self.by_steps else min(wanted, labels.size)
        if self.settings.balanced:
            edges = np.cumsum(1 / np.bincount(labels)[labels])
            order = np.searchsorted(edges, hashing.uniform(seed, np.arange(wanted)) * edges[-1])
        else:
            passes = np.arange(math.ceil(wanted / labels.size) * labels.size).reshape(-1, labels.size)
            order = hashing.bits(seed, passes).argsort(axis=1).ravel()[:wanted]
        return np.split(order, range(self.batch_size, wanted, self.batch_size))

    def learning_rate(self, step: int, scores: Sequence[float]) -> float:
        settings = self.settings
        if settings.schedule == "cosine":
            warmth = min(1, (step + 1) / WARM_UP_STEPS)
            return settings.learning_rate * warmth * (1 + math.cos(math.pi * step / self.steps)) / 2
        cuts = len(scores) // settings.patience if settings.schedule == "step" else 0
        best, stale = -math.inf, 0
        for score in self._merge_epochs(scores) if settings.schedule == "plateau" else ():
            best, stale = max(best, score), 0 if score > best else stale + 1
            if stale > settings.patience:
                cuts, stale = cuts + 1, 0
        return max(settings.learning_rate * settings.factor**cuts, settings.min_learning_rate)
