"""The short-time Fourier transform that the spectrogram networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from uavbench.errors import UavbenchError
from uavbench.models.base import Task
from uavbench.models.network import full_precision


def stft(x: Tensor, fft_size: int, divide_by_size: bool = False) -> Tensor:
    """MRS-Net's Eqs. 29-31: Hann, hop of half a window, two-sided, no centring, no shift.

    From I/Q (n, channels, points) to Re and Im of each receiver, (n, channels, bins, frames), channels last.
    """
    with full_precision(x):
        windows = torch.complex(x[:, 0::2], x[:, 1::2]).unfold(2, fft_size, fft_size // 2)
        window = torch.hann_window(fft_size, device=x.device, dtype=x.dtype)
        spectra = torch.fft.fft(windows * window, norm="forward" if divide_by_size else "backward")
        return torch.view_as_real(spectra.permute(0, 3, 2, 1).contiguous()).flatten(3).permute(0, 3, 1, 2)


def require_frames(task: Task, fft_sizes: Sequence[int], least: int) -> None:
    """Refuse a task whose spectrograms would have fewer than `least` bins or frames."""
    name, size = task.recipe.name, max(fft_sizes)
    if min(fft_sizes) < least:
        raise UavbenchError(f"{name} needs FFT sizes of at least {least}, not {fft_sizes}.")
    if (found := max((task.points - size) // (size // 2) + 1, 0)) < least:
        raise UavbenchError(
            f"Slices of {task.points:,} points are too short for {name}: an FFT of {size} gives {found} frames, and "
            f"it needs {least}. Prepare slices of at least {(least + 1) * (size // 2):,} points, or choose smaller "
            "FFTs with --set fft_divisor=N."
        )
