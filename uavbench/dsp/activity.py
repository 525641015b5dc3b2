"""Whether anything stands above a receiver's noise floor."""

import numpy as np

from uavbench.dsp.spectra import spectra

BLOCKS = 16
BLOCK_LENGTH = 256
MIN_BLOCK_LENGTH = 128  # a short segment has fewer blocks, so that each still shows a spectrum
TILE_BINS = 16
FLOOR_QUANTILE = 0.3
RATIO = 10.0  # idle RTL-SDR recordings, with their spurs, mostly reach 4 to 9 dB
ROUNDING = 1e-12  # what float32 leaves of an offset's power


def layout(span: int) -> tuple[int, int]:
    """The number and length of the blocks that a segment of `span` samples is judged on."""
    count = min(max(span // MIN_BLOCK_LENGTH, 1), BLOCKS)
    return count, min(BLOCK_LENGTH, span // count // TILE_BINS * TILE_BINS)  # whole tiles, so that no bin is left out


def is_active(blocks: np.ndarray, band_fraction: float = 1.0) -> np.ndarray:
    """Judge complex blocks (..., count, length) of native-rate samples, with no reference to any other segment.

    Each block's Hann spectrum is summed into tiles of 16 bins. The segment is active if its strongest tile has more
    than 10 times the power of the tile at the 30th percentile. Tiles, not single bins, because receivers have spurs: a
    steady line that carries little power must not make an empty channel active. The percentile is taken within
    `band_fraction`, the fraction of the spectrum that a filter has left.
    """
    *shape, count, length = blocks.shape
    cells = spectra(blocks.reshape(-1, count * length), length)
    # The window confines a constant offset to three bins, where it is cheaper to remove than from every sample.
    offset = cells[:, :, [-1, 0, 1]].mean(axis=1, keepdims=True)
    cells[:, :, [-1, 0, 1]] -= offset
    values = cells.view(np.float32)
    tiles = np.square(values, out=values).reshape(len(cells), -1, 2 * TILE_BINS) @ np.ones(2 * TILE_BINS, np.float32)
    tiles.sort(axis=1)
    quantile = FLOOR_QUANTILE + (1 - FLOOR_QUANTILE) * (1 - band_fraction)
    floor = np.maximum(tiles[:, int(quantile * tiles.shape[1])], ROUNDING * np.abs(offset[:, 0, 1]) ** 2)
    return (tiles[:, -1] > RATIO * floor).reshape(shape)
