"""The matrix logarithm of every cell's local covariance (Eqs. 3-5), by Jacobi sweeps vectorised across cells.

A symmetric 4x4 matrix is its ten `PAIRS`. Two channels fill the upper left block, beside an identity whose logarithm
is zero; one rotation then diagonalises it, which is the closed form. The arithmetic is float64, since a strong signal
common to both receivers leaves eigenvalues 10 orders of magnitude apart.
"""

from typing import Any

import numpy as np
from numba import prange

from uavbench.models.kernels.common import Array, inline, launch, parallel, serial

WINDOW = 7
PAIRS = ((0, 0), (1, 1), (2, 2), (3, 3), (0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3))
CELLS = 64  # worked on together; constant offsets into one buffer let the compiler vectorise
VECTORS = 10 * CELLS  # where the eigenvectors start in that buffer
TOLERANCE = 1e-14  # on a squared off-diagonal entry over the product of its two diagonal ones
MAX_ROUNDS = 60


def get_regularizer(channels: int) -> float:
    """Return the epsilon that Eq. 3 adds to the diagonal of a covariance of `channels`."""
    return 1e-6 if channels == 2 else 1e-5


def log_field(spectrogram: np.ndarray) -> np.ndarray:
    """From (channels, bins, frames) to float32 (frames, 10, bins)."""
    channels, bins, frames = spectrogram.shape
    padded = np.zeros((frames + WINDOW - 1, channels, -(-bins // CELLS) * CELLS + WINDOW - 1), np.float32)
    edge = (WINDOW // 2, WINDOW // 2)
    padded[..., : bins + WINDOW - 1] = np.pad(spectrogram.transpose(2, 0, 1), (edge, (0, 0), edge), "reflect")
    out = np.empty((frames, len(PAIRS), bins), np.float32)
    launch(_field, padded, get_regularizer(channels), out)
    return out


@serial
def _window_sums(a: Array, b: Array, first: int, second: int, column: Array, out: Array) -> None:
    """The sum of a product of two channels over each 7x7 window."""
    for j in range(len(column)):
        total = 0.0
        for frame in range(WINDOW):
            total += np.float64(a[frame, first, j]) * np.float64(b[frame, second, j])
        column[j] = total
    for j in range(len(out)):
        total = 0.0
        for offset in range(WINDOW):
            total += column[j + offset]
        out[j] = total


@serial
def _covariances(rows: Array, ones: Array, epsilon: float) -> Array:
    channels, cells = rows.shape[1], rows.shape[2] - WINDOW + 1
    column, sums, out = np.empty(rows.shape[2]), np.empty((channels, cells)), np.zeros((len(PAIRS), cells))
    for channel in range(channels):
        _window_sums(rows, ones, channel, 0, column, sums[channel])
    for entry in range(len(PAIRS)):
        p, q = PAIRS[entry]
        if q < channels:
            _window_sums(rows, rows, p, q, column, out[entry])
            for j in range(cells):
                centred = out[entry, j] - sums[p, j] * sums[q, j] / WINDOW**2
                out[entry, j] = centred / (WINDOW**2 - 1) + epsilon * (p == q)
        elif p == q:
            out[entry] = 1
    return out


@inline
def _rotation(pp: float, qq: float, pq: float) -> tuple[float, float, float]:
    """The cosine and sine that zero `pq`, and the amount that moves between the diagonal entries."""
    half = 0.5 * (qq - pp)
    tangent = pq / (half + np.copysign(np.sqrt(half * half + pq * pq) + 1e-100, half))
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    return cosine, tangent * cosine, tangent * pq


@inline
def _turn(cosine: float, sine: float, a: float, b: float) -> tuple[float, float]:
    return cosine * a - sine * b, sine * a + cosine * b


@inline
def _turn_vectors(m: Array, at: int, c: float, s: float, d: float, t: float) -> None:
    v0, v1 = _turn(c, s, m[at], m[at + CELLS])
    v2, v3 = _turn(d, t, m[at + 2 * CELLS], m[at + 3 * CELLS])
    m[at], m[at + CELLS], m[at + 2 * CELLS], m[at + 3 * CELLS] = v0, v2, v3, v1


@serial
def _round(m: Array) -> Any:
    """Zero entries (0, 1) and (2, 3), then renumber 1, 2, 3 cyclically, so that three rounds meet every pair.

    Returns how many cells are not yet diagonal.
    """
    unfinished = 0
    for j in range(CELLS):
        c, s, moved = _rotation(m[j], m[CELLS + j], m[4 * CELLS + j])
        d, t, other = _rotation(m[2 * CELLS + j], m[3 * CELLS + j], m[9 * CELLS + j])
        a0, a1, a2, a3 = m[j] - moved, m[CELLS + j] + moved, m[2 * CELLS + j] - other, m[3 * CELLS + j] + other
        a02, a12 = _turn(c, s, m[5 * CELLS + j], m[7 * CELLS + j])
        a03, a13 = _turn(c, s, m[6 * CELLS + j], m[8 * CELLS + j])
        a02, a03 = _turn(d, t, a02, a03)
        a12, a13 = _turn(d, t, a12, a13)
        m[j], m[CELLS + j], m[2 * CELLS + j], m[3 * CELLS + j] = a0, a2, a3, a1
        m[4 * CELLS + j], m[5 * CELLS + j], m[6 * CELLS + j] = a02, a03, 0.0
        m[7 * CELLS + j], m[8 * CELLS + j], m[9 * CELLS + j] = 0.0, a12, a13
        _turn_vectors(m, VECTORS + j, c, s, d, t)
        _turn_vectors(m, VECTORS + 4 * CELLS + j, c, s, d, t)
        _turn_vectors(m, VECTORS + 8 * CELLS + j, c, s, d, t)
        _turn_vectors(m, VECTORS + 12 * CELLS + j, c, s, d, t)
        first = (a02 * a02 > TOLERANCE * a0 * a2) | (a03 * a03 > TOLERANCE * a0 * a3)
        unfinished += first | (a12 * a12 > TOLERANCE * a1 * a2) | (a13 * a13 > TOLERANCE * a1 * a3)
    return unfinished


@serial
def _logarithms(covariances: Array, epsilon: float, out: Array) -> None:
    buffer = np.empty(VECTORS + 16 * CELLS)
    matrix, vectors = buffer[:VECTORS].reshape(10, CELLS), buffer[VECTORS:].reshape(4, 4, CELLS)
    for first in range(0, out.shape[1], CELLS):
        for entry in range(10):
            source = covariances[entry, first:]
            for j in range(CELLS):
                matrix[entry, j] = source[j]
        buffer[VECTORS:] = 0
        for k in range(4):
            vectors[k, k] = 1
        for _ in range(MAX_ROUNDS):
            if not _round(buffer):
                break
        for j in range(4 * CELLS):
            buffer[j] = np.log(max(buffer[j], epsilon))
        for entry in range(10):
            left, right, target = vectors[PAIRS[entry][0]], vectors[PAIRS[entry][1]], out[entry, first : first + CELLS]
            for j in range(len(target)):
                total = 0.0
                for k in range(4):
                    total += left[k, j] * right[k, j] * matrix[k, j]
                target[j] = total


@parallel
def _field(padded: Array, epsilon: float, out: Array) -> None:
    ones = np.ones((WINDOW, 1, padded.shape[2]), np.float32)
    for frame in prange(len(out)):
        _logarithms(_covariances(padded[frame : frame + WINDOW], ones, epsilon), epsilon, out[frame])
