"""Two GRU layers on raw I/Q (Hong et al., 2017)."""

from torch import Tensor, nn

from uavbench.models.base import Task
from uavbench.models.closed_set.recurrent import initialise_as_keras, last_state
from uavbench.models.network import Forward, Network


class Gru(Network):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.gru, self.classifier = nn.GRU(task.channels, 128, num_layers=2), nn.Linear(128, len(task.classes))
        initialise_as_keras(self)

    def forward(self, x: Tensor) -> Forward:
        def advance(start: int, stop: int, state: Tensor | None) -> Tensor:
            return self.gru(x[..., start:stop].permute(2, 0, 1).contiguous(), state)[1]

        features = last_state(advance, x.shape[2], x, self.gru)[-1]
        return Forward(self.classifier(features), features)
