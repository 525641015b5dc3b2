"""The one backbone of OpenMax, ARPL, PROSER and CSSR: GE-OSR's own, so that a table compares the methods alone."""

from pydantic import Field
from torch import Tensor, nn

from uavbench.models.base import Task
from uavbench.models.ct_trunk import WIDTH, CtTrunk
from uavbench.models.layers import BatchNorm
from uavbench.schema import Schema

FEATURES = 128


class BackboneSettings(Schema):
    dropout: float = Field(ge=0, lt=1)


class Backbone(CtTrunk):
    """Ends in a map (n, positions, 128) that is non-negative, as those of the methods' own image networks are."""

    def __init__(self, task: Task, settings: BackboneSettings) -> None:
        super().__init__(task, settings.dropout)
        self.widen = nn.Sequential(nn.Linear(WIDTH, FEATURES, bias=False), BatchNorm(FEATURES), nn.ReLU())

    def late(self, x: Tensor) -> Tensor:
        return self.widen(super().late(x))
