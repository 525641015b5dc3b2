"""GE-OSR's network from torch's stock layers: the oracle for ours, and the baseline of its benchmark."""

import torch
from torch import nn
from torch.nn import functional as F


class Branch(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.mix = nn.Conv1d(2, 32, 15, 8, 7), nn.BatchNorm1d(32), nn.Conv1d(32, 32, 1)

    def forward(self, x, length=None):
        x = F.gelu(self.norm(self.conv(x)))
        x = F.interpolate(x, length, mode="linear") if length else x
        return x + self.mix(x)


class Front(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.frequency = Branch(), Branch()
        self.weigh = nn.Sequential(nn.Conv1d(64, 16, 1), nn.GELU(), nn.Conv1d(16, 2, 1))

    def forward(self, x):
        time = self.time(x)
        frequency = self.frequency(torch.log(torch.fft.rfft(x)[..., : x.shape[-1] // 2].abs() + 1), time.shape[-1])
        weights = self.weigh(torch.cat([time, frequency], dim=1)).softmax(dim=1)
        return weights[:, :1] * time + weights[:, 1:] * frequency


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.depthwise = nn.Conv1d(32, 32, 31, padding=15, groups=32)
        self.pointwise = nn.Sequential(nn.BatchNorm1d(32), nn.Conv1d(32, 128, 1), nn.GELU(), nn.Conv1d(128, 32, 1))
        self.transformer = nn.TransformerEncoderLayer(32, 4, 64, dropout, batch_first=True)
        self.transformer.self_attn.dropout = 0.0
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        gate = self.gate.sigmoid()
        distant = self.transformer(x.transpose(1, 2)).transpose(1, 2)
        return x + gate * self.pointwise(self.depthwise(x)) + (1 - gate) * distant


class PlainGeOsr(nn.Module):
    def __init__(self, classes, dropout):
        super().__init__()
        self.front, self.blocks = Front(), nn.ModuleList(Block(dropout) for _ in range(3))
        self.head, self.embeddings = nn.Linear(32, 64), nn.Parameter(torch.randn(classes, 64))

    def forward(self, x):
        x = self.front(x)
        for number, block in enumerate(self.blocks):
            x = block(F.avg_pool1d(x, 2) if number else x)
        return F.normalize(self.head(x.mean(dim=2))) @ F.normalize(self.embeddings).T
