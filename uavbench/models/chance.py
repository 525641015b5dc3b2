"""The floor of every table."""

import numpy as np

from uavbench.dsp import hashing
from uavbench.models.base import Model, Outputs, Workspace
from uavbench.models.segments import Segments


class Chance(Model):
    """Uniformly random classes and scores."""

    parameters = 0

    def fit(self, train: Segments, val: Segments, workspace: Workspace) -> None:
        """There is nothing to learn."""

    def predict(self, data: Segments) -> Outputs:
        cells = np.arange(len(data) * (len(self.task.classes) + 1)).reshape(len(data), -1)
        random = hashing.uniform(hashing.key("chance", self.task.seed), cells)
        return Outputs(logits=random[:, 1:], score=random[:, 0], features=random[:, 1:])

    def state(self) -> dict[str, np.ndarray]:
        return {}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        """The seed is its whole state."""
