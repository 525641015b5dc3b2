"""The VGG11-BN trunk of Glüge et al., which each branch of MRS-Net is."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.kernels import winograd
from uavbench.models.kernels.common import supports_cpu_kernel
from uavbench.models.kernels.norm_pool import NormReluPool, affine_relu_pool

LAYERS = ((64, True), (128, True), (256, False), (256, True), (512, False), (512, True), (512, False), (512, True))
WINOGRAD_MIN_CHANNELS = 64  # below this its transforms cost more than they save
INFERENCE_PIXELS = 1 << 19  # a CPU takes this many at a time, so that they stay in its cache


class Layer(nn.Module):
    """A 3x3 convolution, batch norm, ReLU and perhaps 2x2 max pooling."""

    def __init__(self, inputs: int, outputs: int, pool: bool) -> None:
        super().__init__()
        self.conv, self.norm, self.pool = nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), pool
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")
        nn.init.zeros_(self.get_parameter("conv.bias"))
        self._transformed: tuple[int, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not supports_cpu_kernel(x) or (torch.is_grad_enabled() and not self.training):
            x = self.norm(self.conv(x))
            # Pooling and ReLU commute, and in this order the ReLU has a quarter of the values.
            return F.relu(F.max_pool2d(x, 2) if self.pool else x, inplace=True)
        # The convolution's bias only moves the mean that batch norm removes, so it is applied to that mean.
        y, bias, norm = self._convolve(x), self.get_parameter("conv.bias").detach(), self.norm
        means, variances = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        if self.training:
            out, mean, variance = NormReluPool.apply(y, norm.weight, norm.bias, norm.eps, self.pool)
            count = y.numel() // y.shape[3]
            means.lerp_(mean + bias, norm.momentum or 0.0)
            variances.lerp_(variance * count / (count - 1), norm.momentum or 0.0)
        else:
            scale = norm.weight * (variances + norm.eps).rsqrt()
            out = affine_relu_pool(y, scale, norm.bias + (bias - means) * scale, self.pool)
        return out.permute(0, 3, 1, 2)

    def _convolve(self, x: Tensor) -> Tensor:
        """To (batch, height, width, channels)."""
        weight = self.conv.weight
        if x.shape[1] < WINOGRAD_MIN_CHANNELS:
            return F.conv2d(x, weight, padding=1).permute(0, 2, 3, 1).contiguous()
        x = x.permute(0, 2, 3, 1).contiguous()
        if self.training:
            self._transformed = None
            return winograd.Convolution.apply(x, weight)
        if self._transformed is None or self._transformed[0] != weight._version:
            self._transformed = weight._version, winograd.transform_weight(weight)
        return winograd.convolve(x, self._transformed[1])


class Vgg(nn.Module):
    """From spectrograms (n, channels, bins, frames), channels last, to pooled features."""

    least_size = 32

    def __init__(self, channels: int, width: float) -> None:
        super().__init__()
        widths = [max(round(outputs * width), 1) for outputs, _ in LAYERS]
        pools = (pool for _, pool in LAYERS)
        self.layers = nn.Sequential(*map(Layer, (channels, *widths), widths, pools))
        self.features = widths[-1]

    def forward(self, x: Tensor) -> Tensor:
        at_once = len(x) if self.training or not supports_cpu_kernel(x) else max(INFERENCE_PIXELS // x[0, 0].numel(), 1)
        return torch.cat([self.layers(part).mean(dim=(2, 3)) for part in x.split(at_once)])
