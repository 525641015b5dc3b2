"""Normalisation and added noise, on float32 (segments, channels, points) with I and Q of each receiver in turn."""

import numpy as np

from uavbench.dsp import hashing

NEGLIGIBLE_DC_FRACTION = 0.01  # of a channel's power. It changes the SNR by less than 0.05 dB


def to_channels(samples: np.ndarray) -> np.ndarray:
    """Complex (segments, receivers, points) as real channels."""
    out = np.empty((*samples.shape[:2], 2, samples.shape[2]), np.float32)
    out[:, :, 0], out[:, :, 1] = samples.real, samples.imag
    return out.reshape(len(out), -1, out.shape[-1])


def to_complex(channels: np.ndarray) -> np.ndarray:
    return channels[..., 0::2, :] + 1j * channels[..., 1::2, :]


def normalise(x: np.ndarray, by: str) -> np.ndarray:
    """Normalise in place, and return each receiver's power beforehand, (segments, receivers). Zeros stay zeros.

    By "receiver": remove the complex mean and scale to unit complex RMS; the power is that without the mean.
    By "channel": scale I and Q each to unit RMS (MRS-Net, Eq. 28).
    """
    if by == "receiver":
        x -= x.mean(axis=-1, keepdims=True, dtype=np.float64).astype(np.float32)
    power = np.vecdot(x, x) / np.float32(x.shape[-1])
    per_receiver = power[:, 0::2] + power[:, 1::2]
    if by == "receiver":
        power = per_receiver.repeat(2, axis=1)
    x *= (1 / np.sqrt(np.where(power > 0, power, np.float32(1))))[..., None]
    return per_receiver


def compute_dc_fraction(x: np.ndarray) -> np.ndarray:
    """Return the fraction of each channel's power that is in its mean, or 0 for a channel of zeros."""
    power = np.vecdot(x, x) / np.float32(x.shape[-1])
    return np.square(x.mean(axis=-1)) / np.where(power > 0, power, np.float32(1))


def add_noise(
    x: np.ndarray,
    segments: np.ndarray,
    receivers: np.ndarray,
    snr_db: float,
    seed: int,
    by: str,
    band_fraction: float = 1.0,
) -> None:
    """Add complex Gaussian noise to `x` in place, `snr_db` below each receiver's power without DC, and normalize again.

    Args:
        x: Normalized segments.
        segments: Each segment's key. The noise depends only on it, `seed`, `snr_db` and the receiver's index.
        receivers: The indexes (segments, receivers), so that reading one receiver gives what reading both would.
        snr_db: The ratio of the signal's power to that of the added noise.
        seed: The noise seed.
        by: The normalization, as in `normalise`.
        band_fraction: The central fraction of the spectrum that the signal can occupy. The noise is white in that band
            and zero outside it, where a model could filter it out.
    """
    point_count = x.shape[-1]
    positions = np.arange(point_count, dtype=np.uint64)
    if band_fraction < 1:
        is_in_band = np.abs(np.fft.fftfreq(point_count)) <= band_fraction / 2
        response = (is_in_band / np.sqrt(is_in_band.mean())).astype(np.float32)
    for channels, segment, indexes in zip(x, segments.tolist(), receivers.tolist()):
        for iq, receiver in zip(channels.reshape(-1, 2, point_count), indexes):
            noise = hashing.gaussian(hashing.key("noise", int(seed), snr_db + 0.0, segment, receiver), positions)
            if band_fraction < 1:
                noise = np.fft.ifft(np.fft.fft(noise) * response)
            if by == "channel" and compute_dc_fraction(iq).max() > NEGLIGIBLE_DC_FRACTION:
                # The offset gave I and Q different gains, which noise in the receiver would have had too.
                gains = np.sqrt(2 * iq.var(axis=1) / 10 ** (snr_db / 10))
                noise.real *= gains[0]
                noise.imag *= gains[1]
            else:
                noise *= np.sqrt(np.vecdot(iq, iq).sum() / np.float32(point_count * 10 ** (snr_db / 10)))
            iq[0] += noise.real
            iq[1] += noise.imag
    normalise(x, by)
