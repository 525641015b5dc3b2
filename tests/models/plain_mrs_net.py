"""MRS-Net as the paper writes it, in stock torch: the oracle for ours, and the baseline of its benchmarks."""

import math

import torch
from torch import nn
from torch.nn import functional as F

VGG11 = (64, "pool", 128, "pool", 256, 256, "pool", 512, 512, "pool", 512, 512, "pool")


def spectrogram(x, size):
    signals = torch.complex(x[:, 0::2], x[:, 1::2])
    window = torch.hann_window(size, dtype=x.dtype, device=x.device)
    spectra = torch.stft(signals.flatten(0, 1), size, size // 2, window=window, center=False, return_complex=True)
    return torch.stack([spectra.real, spectra.imag], dim=1).reshape(len(x), -1, *spectra.shape[1:])


def trunk(channels, width):
    layers = []
    for item in VGG11:
        if item == "pool":
            layers.append(nn.MaxPool2d(2))
        else:
            outputs = round(item * width)
            layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            channels = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class PlainMrsNet(nn.Module):
    def __init__(self, channels=4, classes=10, sizes=(1024, 2048, 4096), width=1, dropout=0.5):
        super().__init__()
        self.sizes, self.dropout = sizes, nn.Dropout(dropout)
        self.trunks = nn.ModuleList(trunk(channels, width) for _ in sizes)
        self.fuse, self.classifier = (
            nn.Linear(round(512 * width) * len(sizes), 256),
            nn.Linear(256, classes, bias=False),
        )

    def forward(self, x):
        pooled = torch.cat([each(spectrogram(x, size)) for each, size in zip(self.trunks, self.sizes)], dim=1)
        embedding = self.fuse(self.dropout(F.relu(pooled)))
        return F.normalize(embedding) @ F.normalize(self.classifier.weight).T, embedding


def covariances(s):
    """Eq. 3: from (channels, bins, frames) to (bins, frames, channels, channels)."""
    channels = len(s)

    def window_mean(x):
        return F.avg_pool2d(F.pad(x, (3, 3, 3, 3), "reflect"), 7, stride=1)

    mean = window_mean(s)
    products = window_mean((s[:, None] * s).flatten(0, 1)).unflatten(0, (channels, channels))
    epsilon = 1e-6 if channels == 2 else 1e-5
    return ((products - mean[:, None] * mean) * 49 / 48).permute(2, 3, 0, 1) + epsilon * torch.eye(channels).to(
        s
    ), epsilon


def logarithms(x, size):
    """Eq. 5, for one slice."""
    matrices, epsilon = covariances(spectrogram(x[None], size)[0])
    values, vectors = torch.linalg.eigh(matrices)
    return vectors * values.clamp(min=epsilon).log()[..., None, :] @ vectors.mT


def scale_statistics(field, reference):
    """Eqs. 6-10."""

    def slope(axis):
        steps = torch.linalg.matrix_norm(field.diff(dim=axis))
        return torch.cat([steps, steps.narrow(axis, -1, 1)], dim=axis)

    def standard(v):
        return (v - v.mean()) / v.std(correction=0) if v.std() > 1e-6 else v * torch.nan

    d = torch.log(1 + torch.linalg.matrix_norm(field - reference)).flatten()
    kappa = torch.log(1 + slope(0) + slope(1)).flatten()
    g = field.diagonal(dim1=2, dim2=3).sum(dim=2)
    zd, zk, p = standard(d), standard(kappa), d / d.sum()
    about_d = [d.mean(), d.std(correction=0), d.max(), d.quantile(0.5), (zd**3).mean(), (zd**4).mean() - 3]
    about_d += [-torch.xlogy(p, p).sum() / math.log(len(d)), (zd > 1).to(d).mean()]
    about_kappa = [kappa.mean(), kappa.std(correction=0), kappa.max(), (zk**3).mean()]
    return torch.stack([*about_d, *about_kappa, (zd * zk).mean(), g.mean(), g.std(correction=0)])


def teacher(x, sizes, references):
    """Eqs. 11-13, for one slice."""
    z = [scale_statistics(logarithms(x, size), reference) for size, reference in zip(sizes, references)]
    q = [z[high][mean] / (z[low][mean] + 1e-8) for mean in (0, 8) for high, low in ((1, 0), (2, 1), (2, 0))]
    return torch.cat([*z, torch.stack(q)]).nan_to_num(0, 0, 0)


def objective(cosines, embeddings, labels, vectors, weight):
    """Eqs. 14 and 20-23."""
    target = 8 * (cosines.gather(1, labels[:, None]) - 0.2)
    cosface = -(target[:, 0] - (8 * cosines).scatter(1, labels[:, None], target).exp().sum(dim=1).log()).mean()
    distances = torch.cdist(vectors, vectors, compute_mode="donot_use_mm_for_euclid_dist")
    k_r = torch.exp(-(distances**2) / (2 * torch.pdist(vectors).quantile(0.5).clamp(min=1e-8) ** 2))
    k_e = F.cosine_similarity(embeddings[:, None], embeddings, dim=2)
    return cosface + weight * ((k_r.softmax(dim=1) - k_e.softmax(dim=1)) ** 2).sum() / len(labels) ** 2
