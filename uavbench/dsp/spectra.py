"""Short-time spectra."""

import functools

import numpy as np


@functools.cache
def _window(bins: int, frames: int) -> np.ndarray:
    """Hann windows sampled between their zeros, so that no sample is lost, laid out for interleaved I and Q."""
    return np.tile((np.sin(np.pi * (np.arange(bins, dtype=np.float32) + 0.5) / bins) ** 2).repeat(2), frames)


def spectra(samples: np.ndarray, bins: int) -> np.ndarray:
    """(..., frames, bins) of complex64 samples, in Hann frames without overlap and in the FFT's order of bins."""
    frames = samples.shape[-1] // bins
    values = np.ascontiguousarray(samples[..., : frames * bins]).view(np.float32)
    windowed = (values * _window(bins, frames)).view(np.complex64).reshape(*samples.shape[:-1], frames, bins)
    return np.fft.fft(windowed, norm="forward", out=windowed)


def power_spectrogram(samples: np.ndarray, bins: int) -> np.ndarray:
    return np.abs(spectra(samples, bins)) ** 2
