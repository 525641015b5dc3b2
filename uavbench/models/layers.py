"""Layers on (batch, length, channels), where a 1x1 convolution is one matrix product."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uavbench.models.kernels.attention import self_attention
from uavbench.models.network import full_precision


class BatchNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.reshape(-1, input.shape[-1])).view(input.shape)


class Dropout(nn.Dropout):
    """On a CPU, takes four 16-bit draws from each random number: torch's one draw a value is a tenth of a step."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.device.type == "cpu"):
            return super().forward(input)
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = draws[: input.numel()].view(input.shape).to(input.dtype).ge_(round((self.p - 0.5) * 2**16))
        return input * kept.mul_(1 / (1 - self.p))


class EncoderLayer(nn.Module):
    """`nn.TransformerEncoderLayer` (post-norm, ReLU) without dropout on the attention weights."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.out.bias)

    def forward(self, x: Tensor) -> Tensor:
        attended = self_attention(self.qkv(x).unflatten(-1, (3, self.heads, -1))).flatten(2)
        x = self.norm1(x + self.dropout(self.out(attended)))
        return self.norm2(x + self.dropout(self.contract(self.dropout(F.relu(self.expand(x))))))


class Classifier(nn.Linear):
    """Float32 even under autocast: logits are scores, and bfloat16 would tie them."""

    def forward(self, input: Tensor) -> Tensor:
        with full_precision(input):
            return super().forward(input.float())


def cosines(features: Tensor, prototypes: Tensor) -> Tensor:
    """(n, classes) cosine similarities, in float32 even under autocast."""
    with full_precision(features):
        return F.normalize(features.float(), dim=1) @ F.normalize(prototypes, dim=1).T


def sinusoids(tokens: Tensor) -> Tensor:
    """The Transformer's fixed position codes for (batch, length, width), the width being even."""
    _, length, width = tokens.shape
    positions, even_channels = (
        torch.arange(length, device=tokens.device),
        torch.arange(0, width, 2, device=tokens.device),
    )
    angles = torch.outer(positions.float(), 10_000 ** (-even_channels / width))
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1).to(tokens)
