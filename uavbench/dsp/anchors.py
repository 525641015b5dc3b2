"""Anchors: hashes of short windows that are located by their content, so that a copy has them at any offset."""

import numpy as np

from uavbench.dsp import hashing

DTYPE = np.dtype([("hash", "<u8"), ("position", "<i8")])
WINDOW_LENGTH = 16
LEVEL_COUNT = 81 * np.pi  # irrational, so that no ratio of integer samples is on a rounding boundary
MIN_CHANGED_VALUES = 8  # fewer in a window mean silence, clipping or the edge of either


def select_windows(samples: np.ndarray, block_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of the largest I or Q value in each block of `samples`, and the window that starts there.

    Overlapping blocks often have the same maximum, whatever their alignment and length.

    Args:
        samples: One receiver's complex64 samples.
        block_length: The number of samples for each window. The last block may be shorter.

    Returns:
        Indexes into `samples`, and float32 windows (positions, 2 * WINDOW_LENGTH) of interleaved I and Q.
    """
    values = np.ascontiguousarray(samples).view(np.float32)
    stop = samples.size // block_length * block_length
    positions = values[: 2 * stop].reshape(-1, 2 * block_length).argmax(axis=1) // 2 + np.arange(0, stop, block_length)
    if stop < samples.size:
        positions = np.append(positions, values[2 * stop :].argmax() // 2 + stop)
    positions = positions[positions <= samples.size - WINDOW_LENGTH]
    return positions, values[2 * positions[:, None] + np.arange(2 * WINDOW_LENGTH)]


def hash_windows(positions: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return an anchor of `DTYPE` for each result of `select_windows`, except where the signal is flat.

    A window is scaled to its own range and quantized, so its hash survives a gain, an offset and, in most cases, a
    conversion to 16-bit integers.
    """
    is_varied = (windows[:, 2:] != windows[:, :-2]).sum(axis=1) >= MIN_CHANGED_VALUES
    is_usable = is_varied & np.isfinite(windows).all(axis=1)
    windows = windows[is_usable].astype(np.float64)
    windows -= windows.min(axis=1, keepdims=True)
    levels = (windows * (LEVEL_COUNT / windows.max(axis=1, keepdims=True))).astype(np.uint8)
    anchors = np.zeros(len(windows), DTYPE)
    anchors["position"] = positions[is_usable]
    for word in levels.view("<u8").T:
        anchors["hash"] = hashing.bits(0, anchors["hash"] ^ word)
    return anchors
