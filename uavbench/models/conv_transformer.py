"""A convolutional stem before a Transformer. MRS-Net's Table 8 names one without describing it: every size is ours."""

from itertools import pairwise

from torch import Tensor, nn

from uavbench.models.layers import EncoderLayer, sinusoids

STEM = (32, 64, 128, 256)
DEPTH, HEADS = 4, 4


class ConvTransformer(nn.Module):
    """From spectrograms (n, channels, bins, frames) to the mean of the tokens, each of 16 x 16 cells."""

    least_size = 16

    def __init__(self, channels: int, width: float) -> None:
        super().__init__()
        widths = [HEADS * max(round(each * width / HEADS), 1) for each in STEM]
        self.features = widths[-1]
        self.stem = nn.Sequential()
        for inputs, outputs in pairwise((channels, *widths)):
            self.stem.extend([nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
        self.encoder = nn.Sequential(
            *(EncoderLayer(self.features, HEADS, 2 * self.features, 0.1) for _ in range(DEPTH))
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.stem(x).flatten(2).transpose(1, 2)
        return self.encoder(tokens + sinusoids(tokens)).mean(dim=1)
