"""Views: which source samples make a segment. Readers decode nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator

from uavbench.dsp import activity
from uavbench.errors import UsageError
from uavbench.schema import Recipe

MIN_STRIDE_SPAN = 0.98
MIN_SPAN = 16


@dataclass(frozen=True)
class Pick:
    """`count` samples, `step` apart, from each of `starts`."""

    starts: np.ndarray
    count: int
    step: int = 1

    def positions(self) -> np.ndarray:
        return self.starts[:, None] + np.arange(self.count) * self.step


# One complex64 array (starts, receivers, count) for each pick.
Read = Callable[[Sequence[Pick]], list[np.ndarray]]


class View(Recipe):
    VERSION_1_FIELDS = "method points duration_s block_length per_recording normalise"

    method: Literal["resampled", "blocks", "slices"]
    points: PositiveInt
    duration_s: PositiveFloat | None = None  # slices have none: they span `points` samples at any rate
    block_length: PositiveInt | None = None
    per_recording: PositiveInt | Literal["all"] = "all"
    normalise: Literal["receiver", "channel"]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.duration_s is None) != (self.method == "slices"):
            raise ValueError("duration_s is needed by `resampled` and `blocks`, and not allowed for `slices`")
        if self.method == "blocks" and (self.block_length is None or self.points % self.block_length):
            raise ValueError("points must be a multiple of block_length")
        return self

    def span(self, sample_rate_hz: float) -> int:
        """How many source samples one segment covers."""
        span = self.points if self.duration_s is None else round(self.duration_s * sample_rate_hz)
        if span < MIN_SPAN:
            raise UsageError(
                f"At {sample_rate_hz:g} samples a second a segment has {span} samples, fewer than {MIN_SPAN}. "
                "Give the sample rate in Hz, such as 2.4e6."
            )
        return span

    def contiguous_points(self, span: int) -> int | None:
        """The length of the unbroken native-rate stretches in a segment, if it is made of such."""
        if self.method == "slices":
            return self.points
        return self.block_length if self.method == "blocks" and span > self.points else None

    def place(self, runs: np.ndarray, span: int) -> tuple[np.ndarray, int]:
        """The first sample of each segment, and the samples left over at the ends of the (start, stop) `runs`."""
        counts, tails = np.divmod(runs[:, 1] - runs[:, 0], span)
        total = int(counts.sum())
        wanted = total if self.per_recording == "all" else min(total, self.per_recording)
        slots = (2 * np.arange(wanted) + 1) * total // max(2 * wanted, 1)
        ends = np.cumsum(counts)
        run = np.searchsorted(ends, slots, "right")
        return runs[run, 0] + (slots - (ends - counts)[run]) * span, int(tails.sum())

    def stride(self, span: int) -> int | None:
        """The whole-number step that covers the segment, or None where the points must be interpolated."""
        step = span // self.points
        return step if step * self.points >= MIN_STRIDE_SPAN * span else None

    def compute_band_fraction(self, sample_rate_hz: float, passband_hz: float | None = None) -> float:
        """Return the central fraction of a segment's spectrum that the source can occupy.

        It is below 1 if the view upsamples, or if the source was filtered to the two-sided width `passband_hz`.
        """
        span = self.span(sample_rate_hz)
        step = 1 if self.contiguous_points(span) else self.stride(span) or span / self.points
        return min(1.0, step * (passband_hz or sample_rate_hz) / sample_rate_hz)

    def samples_read(self, span: int) -> int:
        return self.points if self.contiguous_points(span) or self.stride(span) else max(span, self.points)

    def fetch(self, read: Read, starts: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
        """Segments (n, receivers, points), and the blocks (n, receivers, count, length) that activity is judged on."""
        count, length = activity.layout(span)
        offsets = _spread(span, count, length)
        judged = Pick((starts[:, None] + offsets).ravel(), length)
        if self.method == "blocks" and (block := self.contiguous_points(span)):
            own = Pick((starts[:, None] + _spread(span, self.points // block, block)).ravel(), block)
            same = (own.count, own.starts.size) == (judged.count, judged.starts.size)
            found = [_regroup(each, starts.size) for each in read([own] if same else [own, judged])]
            return found[0].reshape(starts.size, -1, self.points), found[-1]
        step = self.stride(span)
        if step and step > 1:
            segments, blocks = read([Pick(starts, self.points, step), judged])
            return segments, _regroup(blocks, starts.size)
        (whole,) = read([Pick(starts, span)])
        if span == count * length:
            blocks = whole.reshape(*whole.shape[:2], count, length)
        else:
            blocks = whole.take(Pick(offsets, length).positions(), axis=-1)
        return whole[..., : self.points] if step else interpolate(whole, self.points), blocks


def _spread(span: int, count: int, length: int) -> np.ndarray:
    """Offsets of `count` blocks, from the start of a segment to its end."""
    return np.arange(count) * (span - length) // max(count - 1, 1)


def _regroup(blocks: np.ndarray, segments: int) -> np.ndarray:
    return np.ascontiguousarray(blocks.reshape(segments, -1, *blocks.shape[1:]).swapaxes(1, 2))


def interpolate(samples: np.ndarray, points: int) -> np.ndarray:
    """The band-limited signal's values at `points` evenly spaced times, with nothing filtered out.

    Sampling more sparsely folds the spectrum, so each bin is added at its signed frequency modulo `points`.
    """
    span = samples.shape[-1]
    spectrum = np.fft.fft(samples, norm="forward")
    padded = np.zeros((*samples.shape[:-1], -(-span // points) * points), spectrum.dtype)
    negative = span // 2
    padded[..., : span - negative] = spectrum[..., : span - negative]
    padded[..., -negative:] = spectrum[..., -negative:]
    return np.fft.ifft(padded.reshape(*samples.shape[:-1], -1, points).sum(axis=-2)) * np.float32(points)
