"""MCLDNN (Xu et al., 2020): convolutions on I/Q together and apart, two LSTM layers, and a dense head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.errors import UavbenchError
from uavbench.models.base import Task
from uavbench.models.closed_set.recurrent import initialise_as_keras, last_state
from uavbench.models.network import Forward, Network

HALO = 10  # how far the convolutions look to either side


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.joint, self.on_i, self.on_q = nn.Conv2d(1, 50, (2, 8)), nn.Conv1d(1, 50, 8), nn.Conv1d(1, 50, 8)
        self.apart, self.merge = nn.Conv2d(50, 50, (1, 8)), nn.Conv2d(100, 100, (2, 5))
        self.lstm = nn.LSTM(100, 128, num_layers=2)

    def convolve(self, x: Tensor) -> Tensor:
        """From (n, 2, L) to (n, 100, L - 4). Even kernels are padded as Keras does."""
        joint = self.joint(F.pad(x[:, None], (3, 4, 0, 1))).relu_()
        causal = F.pad(x, (7, 0))
        rows = torch.stack([self.on_i(causal[:, :1]), self.on_q(causal[:, 1:])], dim=2).relu_()
        return self.merge(torch.cat([joint, self.apart(F.pad(rows, (3, 4))).relu_()], dim=1)).relu_()[:, :, 0]

    def forward(self, x: Tensor) -> Tensor:
        def advance(start: int, stop: int, state: Tensor | None) -> Tensor:
            first = max(start - HALO, 0)
            steps = self.convolve(x[..., first : stop + HALO])[..., start - first : stop - first]
            return torch.stack(self.lstm(steps.permute(2, 0, 1), None if state is None else state.unbind())[1])

        return last_state(advance, x.shape[2] - 4, x, self)[0, -1]


class Mcldnn(Network):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.require_points(16)
        if task.channels != 2:
            raise UavbenchError(f"{task.recipe.name} takes one receiver. Use --set receivers=signal.")
        self.body = nn.Sequential(Encoder())
        for _ in range(2):
            self.body.extend([nn.Linear(128, 128), nn.SELU(), nn.Dropout(0.5)])
        self.classifier = nn.Linear(128, len(task.classes))
        initialise_as_keras(self)

    def forward(self, x: Tensor) -> Forward:
        features = self.body(x)
        return Forward(self.classifier(features), features)
