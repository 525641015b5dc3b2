"""The three maps of a logarithm field (Eqs. 6-9), and the 51 statistics of a slice (Eqs. 10-13)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import prange

from uavbench.models.kernels.common import Array, launch, parallel, serial

RATIO_EPSILON = 1e-8
FLAT = 1e-6  # a map with a smaller deviation is constant, and its shape statistics are 0
MEAN_D, MEAN_KAPPA = 0, 8


def distance_map(field: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Eqs. 6-7, as (frames, bins). `reference` holds the ten entries of the noise's mean logarithm."""
    out = np.empty_like(field[:, 0])
    launch(_distances, field, reference.astype(np.float32), out)
    return np.log(out, out=out)


def variation_map(field: np.ndarray) -> np.ndarray:
    """Eq. 8, by forward differences, the last of which is repeated."""
    out = np.empty_like(field[:, 0])
    launch(_variations, field, out)
    return np.log(out, out=out)


def log_determinant_map(field: np.ndarray) -> np.ndarray:
    """Eq. 9."""
    return field[:, :4].sum(axis=1)


def vectors(fields: Sequence[np.ndarray], references: np.ndarray) -> np.ndarray:
    """The statistics (references, 51) of one slice, from its field at each scale and references (n, scales, 10)."""
    return append_ratios(np.stack([_of_scale(field, references[:, scale]) for scale, field in enumerate(fields)], 1))


def append_ratios(z: np.ndarray) -> np.ndarray:
    """Flatten the statistics of each scale, (references, scales, 15), and append the ratios between scales."""
    scale_count = z.shape[1]
    pairs = [(low + gap, low) for gap in range(1, scale_count) for low in range(scale_count - gap)]
    ratios = [
        z[:, high, mean] / (z[:, low, mean] + RATIO_EPSILON) for mean in (MEAN_D, MEAN_KAPPA) for high, low in pairs
    ]
    return np.nan_to_num(np.column_stack([z.reshape(len(z), -1), *ratios]), posinf=0, neginf=0)


class _Moments(NamedTuple):
    mean: float
    deviation: float
    skewness: float
    kurtosis: float  # excess


def _moments(values: np.ndarray) -> _Moments:
    mean, second, third, fourth = _central_moments(values)
    deviation = second**0.5
    return (
        _Moments(mean, 0, 0, 0)
        if deviation < FLAT
        else _Moments(mean, deviation, third / deviation**3, fourth / second**2 - 3)
    )


def _of_scale(field: np.ndarray, references: np.ndarray) -> np.ndarray:
    kappa = variation_map(field).ravel()
    of_kappa, of_g = _moments(kappa), _moments(log_determinant_map(field).ravel())
    rows = []
    for reference in references:
        d = distance_map(field, reference).ravel()
        of_d = _moments(d)
        entropy = correlation = high = 0.0
        if of_d.mean > FLAT:
            total = of_d.mean * d.size
            entropy = (np.log(total) - _mean_product(d, 0.0, np.log(d + np.float32(1e-30))) / of_d.mean) / np.log(
                d.size
            )
        if of_d.deviation:
            high = np.count_nonzero(d > of_d.mean + of_d.deviation) / d.size
        if of_d.deviation and of_kappa.deviation:
            correlation = _mean_product(d, of_d.mean, kappa) / (of_d.deviation * of_kappa.deviation)
        half = d.size // 2
        d.partition(half)
        median = d[half] if d.size % 2 else (d[half] + d[:half].max()) / 2
        about_d = *of_d[:2], d.max(), median, *of_d[2:], entropy, high
        rows.append([*about_d, *of_kappa[:2], kappa.max(), of_kappa.skewness, correlation, *of_g[:2]])
    return np.array(rows, np.float64)


@serial
def _central_moments(values: Array) -> tuple[float, float, float, float]:
    mean = second = third = fourth = 0.0
    for j in range(len(values)):
        mean += values[j]
    mean /= len(values)
    for j in range(len(values)):
        x = values[j] - mean
        second, third, fourth = second + x * x, third + x * x * x, fourth + x * x * x * x
    return mean, second / len(values), third / len(values), fourth / len(values)


@serial
def _mean_product(a: Array, centre: float, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += (a[j] - centre) * b[j]
    return total / len(a)


@serial
def _add_squares(a: Array, b: Array, entry: int, out: Array) -> None:
    """An entry off the diagonal counts twice in the Frobenius norm."""
    weight = np.float32(1 if entry < 4 else 2)
    for j in range(len(out)):
        out[j] += weight * (a[j] - b[j]) * (a[j] - b[j])


@parallel
def _distances(field: Array, reference: Array, out: Array) -> None:
    flat = np.repeat(reference, field.shape[2]).reshape(10, -1)
    for frame in prange(len(field)):
        row = out[frame]
        row[:] = 0
        for entry in range(10):
            _add_squares(field[frame, entry], flat[entry], entry, row)
        for j in range(len(row)):
            row[j] = np.float32(1) + np.sqrt(row[j])


@parallel
def _variations(field: Array, out: Array) -> None:
    frames, _, bins = field.shape
    for frame in prange(frames):
        earlier = min(np.int64(frame), frames - 2)
        in_time, in_frequency = np.zeros(bins, np.float32), np.zeros(bins, np.float32)
        for entry in range(10):
            _add_squares(field[earlier + 1, entry], field[earlier, entry], entry, in_time)
            _add_squares(field[frame, entry, 1:], field[frame, entry], entry, in_frequency[:-1])
        in_frequency[-1] = in_frequency[-2]
        for j in range(bins):
            out[frame, j] = np.float32(1) + np.sqrt(in_time[j]) + np.sqrt(in_frequency[j])
