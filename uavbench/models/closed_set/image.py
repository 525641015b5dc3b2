"""torchvision's ResNet-18 and Swin-T, from scratch, on SR-CNN's spectrogram."""

from collections.abc import Iterable
from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from uavbench.errors import UavbenchError
from uavbench.models.base import Task
from uavbench.models.layers import Classifier
from uavbench.models.network import Forward, Network
from uavbench.models.stft import require_frames, stft
from uavbench.schema import Schema


class Settings(Schema):
    architecture: Literal["resnet18", "swin_t"]
    fft_size: PositiveInt
    fft_divisor: PositiveInt


class ImageNetwork(Network):
    gains_from_bfloat16 = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        settings = task.settings(Settings)
        try:
            from torchvision import models
        except ImportError as error:
            raise UavbenchError(f"{task.recipe.name} needs torchvision: install uavbench's `vision` extra.") from error
        self.fft_size = settings.fft_size // settings.fft_divisor
        require_frames(task, [self.fft_size], 32)
        self.body = getattr(models, settings.architecture)(num_classes=len(task.classes))
        if settings.architecture == "resnet18":
            self.body.conv1 = nn.Conv2d(task.channels, 64, 7, stride=2, padding=3, bias=False)
            nn.init.kaiming_normal_(self.body.conv1.weight, mode="fan_out", nonlinearity="relu")
            head, self.body.fc = self.body.fc, nn.Identity()
        else:
            self.body.features[0][0] = nn.Conv2d(task.channels, 96, 4, stride=4)
            head, self.body.head = self.body.head, nn.Identity()
        self.classifier = Classifier(head.in_features, head.out_features)
        self.classifier.load_state_dict(head.state_dict())

    def get_recomputable_modules(self) -> Iterable[nn.Module]:
        """Return the residual or Transformer blocks."""
        return [module for module in self.body.modules() if type(module).__name__.endswith("Block")]

    def forward(self, x: Tensor) -> Forward:
        features = self.body(stft(x, self.fft_size))
        return Forward(self.classifier(features), features)
