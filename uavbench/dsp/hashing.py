"""Random numbers as pure functions of names and positions, so that no order or library version can move them."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike


def key(*parts: str | float | None) -> int:
    """A 64-bit key for a tuple of names and numbers."""
    return int.from_bytes(hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest(), "little")


def keys(names: Iterable[str]) -> np.ndarray:
    return np.array([key(name) for name in names], np.uint64)


def bits(seed: int, positions: ArrayLike) -> np.ndarray:
    """The uint64 values at `positions` of the SplitMix64 sequence that starts from `seed`."""
    x = np.array(positions, ndmin=1).astype(np.uint64, copy=False)
    x *= np.uint64(0x9E3779B97F4A7C15)
    x += np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    x ^= x >> np.uint64(31)
    return x


def uniform(seed: int, positions: ArrayLike) -> np.ndarray:
    """float64 in [0, 1)."""
    return (bits(seed, positions) >> np.uint64(11)) * 2.0**-53


def phasor(turns: np.ndarray) -> np.ndarray:
    """exp(2 pi j turns / 2**32) as complex64, for 32-bit integers. Whole turns wrap away exactly."""
    angle = turns.view(np.int32).astype(np.float32)
    angle *= np.float32(2 * np.pi / 2**32)
    out = np.empty(angle.shape, np.complex64)
    out.real, out.imag = np.cos(angle), np.sin(angle)
    return out


def gaussian(seed: int, positions: ArrayLike) -> np.ndarray:
    """Circular complex Gaussian values of unit power (Box-Muller), as complex64."""
    random = bits(seed, positions)
    out = phasor(random.astype(np.uint32))
    level = (random >> np.uint64(33)).astype(np.int32).astype(np.float32)
    level += np.float32(0.5)
    level *= np.float32(2.0**-31)
    out *= np.sqrt(-np.log(level))
    return out
