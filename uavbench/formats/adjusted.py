"""Another source, cut to some spans or brought to another sample rate."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError
from uavbench.formats.base import Signal, Source
from uavbench.sources.members import Content

MAX_TERM = 10_000  # of the ratio between two rates
HALF_WIDTH = 24  # of the filter, in samples at the lower rate
PASSBAND_FRACTION = 0.85  # of the lowest rate. The stopband starts at 0.9, below the roll-off of `Resampled`
PASSBAND_HALF_WIDTH = 96  # of the common filter, in periods of its two-sided width
PASSBAND_KAISER_BETA = 16.0  # 150 dB, below float32 rounding, since a log spectrum shows whatever a stopband leaves


@dataclass(frozen=True)
class Adjusted(Source):
    inner: Source
    listed_rate_hz: float | None = None  # the rate that it must have
    spans: tuple[tuple[int, int], ...] | None = None  # ascending and disjoint
    common_rate_hz: float | None = None

    def is_slow_to_open(self) -> bool:
        return self.inner.is_slow_to_open()

    def contents(self) -> tuple[Content, ...]:
        return self.inner.contents()

    def stamp(self) -> Any:
        return self.inner.stamp(), self.listed_rate_hz, self.spans

    @contextmanager
    def open(self) -> Iterator[Signal]:
        with self.inner.open() as signal:
            if self.listed_rate_hz not in (None, signal.sample_rate_hz):
                rates = f"{self.listed_rate_hz:g} samples a second, its metadata {signal.sample_rate_hz:g}"
                raise DamagedError(f"labels.csv gives {rates}")
            if self.spans is not None:
                signal.runs = _within(signal.runs, np.array(self.spans, np.int64).reshape(-1, 2))
            yield signal if self.common_rate_hz is None else BandLimited(signal, self.common_rate_hz)


def _within(runs: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the intersections of `runs` and `spans`, both ascending and disjoint, in linear memory."""
    firsts, stops = np.searchsorted(spans[:, 1], runs[:, 0], "right"), np.searchsorted(spans[:, 0], runs[:, 1])
    cut = np.concatenate([spans[first:stop].clip(*run) for run, first, stop in zip(runs, firsts, stops)])
    return cut[cut[:, 1] > cut[:, 0]]


def get_unfiltered(signal: Signal) -> Signal:
    """Return the file's own samples behind `signal`."""
    return signal.inner if isinstance(signal, BandLimited) else signal


@cache
def _design_passband(band_fraction: float) -> np.ndarray:
    from scipy.signal import firwin

    tap_count = 2 * math.ceil(PASSBAND_HALF_WIDTH / band_fraction) + 1
    return firwin(tap_count, band_fraction, window=("kaiser", PASSBAND_KAISER_BETA))


class BandLimited(Signal):
    """A signal at a common rate, behind a low-pass filter that is the same whatever its own rate was.

    Args:
        inner: The signal at its own rate.
        rate_hz: The common rate.
        passband_hz: The filter's two-sided width. The default is the widest that both rates allow.
    """

    passband_hz: float

    def __init__(self, inner: Signal, rate_hz: float, passband_hz: float | None = None) -> None:
        self.inner, self.sample_rate_hz, self.receivers = inner, rate_hz, inner.receivers
        self.resampled = inner if inner.sample_rate_hz == rate_hz else Resampled(inner, rate_hz)
        self.runs = self.resampled.runs
        self.passband_hz = passband_hz or PASSBAND_FRACTION * min(rate_hz, inner.sample_rate_hz)

    def probe(self) -> str:
        return self.inner.probe()  # filtered values differ between processors

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        from scipy.signal import oaconvolve

        taps, results = _design_passband(self.passband_hz / self.sample_rate_hz), []
        for pick in picks:
            length = (pick.count - 1) * pick.step + taps.size
            padded = np.zeros((pick.starts.size, self.receivers, length), np.complex128)
            runs = self.runs[np.searchsorted(self.runs[:, 1], pick.starts, "right")]
            for row, first, (low, high) in zip(padded, (pick.starts - taps.size // 2).tolist(), runs.tolist()):
                low, high = max(low, first), min(high, first + length)
                row[:, low - first : high - first] = self.resampled.read([Pick(np.array([low]), high - low)])[0][0]
            filtered = oaconvolve(padded, taps[None, None], "valid", axes=-1)
            results.append(filtered[..., :: pick.step].astype(np.complex64))
        return results


class Resampled(Signal):
    """A polyphase filter over each run, with zeros beyond its ends. Any stretch has the values of the whole."""

    def __init__(self, inner: Signal, rate_hz: float) -> None:
        from scipy.signal import firwin

        exact = rate_hz / inner.sample_rate_hz
        ratio = Fraction(exact).limit_denominator(MAX_TERM)
        if not math.isclose(ratio, exact, rel_tol=1e-6) or ratio.numerator > MAX_TERM:
            raise DamagedError(f"its rate of {inner.sample_rate_hz:.10g} Hz has no simple ratio to the common one")
        self.inner, self.up, self.down = inner, ratio.numerator, ratio.denominator
        self.sample_rate_hz, self.receivers = rate_hz, inner.receivers
        self.runs = -(-inner.runs * self.up // self.down)
        widest = max(self.up, self.down)
        self.taps = firwin(2 * HALF_WIDTH * widest + 1, 1 / widest - 1e-12, window=("kaiser", 7.0)).astype(np.float32)
        self.halo = HALF_WIDTH * widest // self.up + 1

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        return [np.array([self._stretch(start, pick) for start in pick.starts.tolist()]) for pick in picks]

    def _stretch(self, start: int, pick: Pick) -> np.ndarray:
        from scipy.signal import resample_poly

        stop = start + (pick.count - 1) * pick.step + 1
        low, high = self.inner.runs[np.searchsorted(self.runs[:, 1], start, "right")].tolist()
        first = (start * self.down // self.up - self.halo) // self.down * self.down  # it lies on both grids
        last = stop * self.down // self.up + self.halo
        low, high = max(low, first), min(high, last)
        (samples,) = self.inner.read([Pick(np.array([low]), high - low)])
        padded = np.pad(samples[0], ((0, 0), (low - first, last - high)))
        origin = first * self.up // self.down
        whole = resample_poly(padded, self.up, self.down, axis=1, window=self.taps)
        return whole[:, start - origin : stop - origin : pick.step].astype(np.complex64)
