"""The statistics of `statistics.py` for a batch of slices, in torch operators that do not wait for the host."""

import math

import torch
from torch import Tensor

from uavbench.models.rsp.statistics import FLAT


def compute_scale_statistics(fields: Tensor, references: Tensor) -> Tensor:
    """Return Eq. 10 at one scale as float64 (n, references, 15).

    `fields` is (n, 10, bins, frames), and `references` holds the noise's mean logarithms, (references, 10).
    """
    in_frequency, in_time = (_compute_norms(fields.diff(dim=axis)) for axis in (2, 3))
    kappa = torch.cat([in_frequency, in_frequency[:, -1:]], dim=1) + torch.cat([in_time, in_time[..., -1:]], dim=2)
    kappa = kappa.log1p().flatten(1)[:, None].double()
    distances = [_compute_norms(fields - reference[:, None, None]) for reference in references]
    d = torch.stack(distances, dim=1).log1p().flatten(2)
    cell_count = d.shape[2]
    median = d.sort().values[..., (cell_count - 1) // 2 : cell_count // 2 + 1].double().mean(dim=2)
    d = d.double()
    d_mean, d_deviation, d_standard = _standardize(d)
    kappa_mean, kappa_deviation, kappa_standard = _standardize(kappa)
    g_mean, g_deviation, _ = _standardize(fields[:, :4].sum(dim=1).flatten(1)[:, None].double())
    entropy = ((d_mean * cell_count).log() - d.xlogy(d).mean(dim=2) / d_mean) / math.log(cell_count)
    columns = (
        d_mean,
        d_deviation,
        d.amax(dim=2),
        median,
        d_standard.pow(3).mean(dim=2),
        (d_standard.square().square().mean(dim=2) - 3) * (d_deviation > 0),
        entropy.where(d_mean > FLAT, 0),
        (d_standard > 1).mean(dim=2, dtype=torch.float64),
        kappa_mean,
        kappa_deviation,
        kappa.amax(dim=2),
        kappa_standard.pow(3).mean(dim=2),
        (d_standard * kappa_standard).mean(dim=2),
        g_mean,
        g_deviation,
    )
    return torch.stack(torch.broadcast_tensors(*columns), dim=2)


def _compute_norms(entries: Tensor) -> Tensor:
    """Return Frobenius norms from (n, 10, bins, frames). An entry off the diagonal counts twice."""
    squares = entries.square()
    return squares[:, :4].sum(dim=1).add_(squares[:, 4:].sum(dim=1), alpha=2).sqrt_()


def _standardize(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the deviation and the standard scores along the last axis. A flat map has scores of 0."""
    deviation, mean = torch.std_mean(maps, dim=2, correction=0)
    is_varying = deviation >= FLAT
    return mean, deviation * is_varying, (maps - mean[..., None]) * (1 / deviation).where(is_varying, 0)[..., None]
