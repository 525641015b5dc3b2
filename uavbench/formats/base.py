"""What the store needs from any source of samples."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from uavbench.dsp.views import Pick
from uavbench.sources import members
from uavbench.sources.members import Content

PROBES = 8
PROBE_LENGTH = 64


class Signal(ABC):
    """An open recording. Damage found in what is read raises `DamagedError`."""

    sample_rate_hz: float
    receivers: int
    runs: np.ndarray  # int64 (n, 2): the start and stop of each stretch without a discontinuity
    passband_hz: float | None = None  # the two-sided width of the filter that it has passed, if any

    @abstractmethod
    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        """One complex64 array (starts, receivers, count) for each pick, with integers scaled to +-1."""

    def probe(self) -> str:
        """A hash of the runs and of the samples at fixed positions in them."""
        lengths = self.runs[:, 1] - self.runs[:, 0]
        ends = np.cumsum(lengths)
        digest = hashlib.sha256(self.runs.astype("<i8").tobytes())
        if lengths.any():
            offsets = np.linspace(0, max(ends[-1] - PROBE_LENGTH, 0), PROBES).astype(np.int64)
            for offset, run in zip(offsets, np.searchsorted(ends, offsets, "right")):
                left = int(ends[run] - offset)
                (samples,) = self.read([Pick(self.runs[run, 1:] - left, min(left, PROBE_LENGTH))])
                digest.update(samples.astype("<c8").tobytes())
        return digest.hexdigest()[:32]


class Source(ABC):
    """A recording that is not open yet: small, and safe to send to a worker."""

    def is_slow_to_open(self) -> bool:
        """Such a recording is opened once, by one worker."""
        return False

    def contents(self) -> tuple[Content, ...]:
        """The files that `open` reads."""
        return ()

    @abstractmethod
    def stamp(self) -> Any:
        """JSON values that change when the samples, or the way that they are read, may have."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Signal]: ...


@dataclass(frozen=True)
class FileSource(Source):
    """One file. A subclass's fields say how it is read, and are JSON values."""

    content: Content

    def contents(self) -> tuple[Content, ...]:
        return (self.content,)

    def stamp(self) -> Any:
        return members.stamp(self.content), {name: value for name, value in vars(self).items() if name != "content"}


def scaled(raw: np.ndarray) -> np.ndarray:
    """Real values as float32, integers scaled to +-1. Floats of that type are not copied."""
    values, half = raw.astype(np.float32, copy=False), 2 ** (8 * raw.dtype.itemsize - 1)
    if raw.dtype.kind == "u":
        values -= np.float32(half - 0.5)
    if raw.dtype.kind != "f":
        values *= np.float32(1 / half)
    return values


def runs_between(boundaries: Sequence[int], length: int) -> np.ndarray:
    edges = np.array(sorted({0, length, *boundaries}), np.int64)
    return np.column_stack([edges[:-1], edges[1:]])


def gather(picks: Sequence[Pick], at: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
    """Serve all picks with one call of `at`, which maps ascending positions to samples (receivers, positions)."""
    wanted = [pick.positions() for pick in picks]
    positions = np.concatenate([each.ravel() for each in wanted])
    if (positions[1:] >= positions[:-1]).all():
        samples = at(positions)
    else:
        order = np.argsort(positions, kind="stable")
        back = np.empty_like(order)
        back[order] = np.arange(order.size)
        samples = at(positions[order]).take(back, axis=1)
    pieces = np.split(samples, np.cumsum([each.size for each in wanted])[:-1], axis=1)
    return [piece.reshape(-1, *each.shape).swapaxes(0, 1) for piece, each in zip(pieces, wanted)]
