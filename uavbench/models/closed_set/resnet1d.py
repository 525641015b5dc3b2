"""The residual network of O'Shea et al. (2018), on raw I/Q."""

from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.base import Task
from uavbench.models.network import Forward, Network

WIDTH, STACKS = 32, 6


def _unit() -> nn.Module:
    return nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.ReLU(), nn.Conv1d(WIDTH, WIDTH, 3, padding=1))


class Stack(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.project, self.units = nn.Conv1d(inputs, WIDTH, 1), nn.ModuleList([_unit(), _unit()])

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        for unit in self.units:
            x = x + unit(x)
        return F.max_pool1d(x, 2)


class ResNet1d(Network):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.require_points(2**STACKS)
        self.body = nn.Sequential(
            *(Stack(WIDTH if number else task.channels) for number in range(STACKS)), nn.Flatten()
        )
        for inputs in (WIDTH * (task.points >> STACKS), 128):
            self.body.extend([nn.Linear(inputs, 128), nn.SELU(), nn.AlphaDropout(0.1)])
        self.classifier = nn.Linear(128, len(task.classes))

    def forward(self, x: Tensor) -> Forward:
        features = self.body(x)
        return Forward(self.classifier(features), features)
