"""Interleaved I/Q, or real samples, with no structure of their own."""

import io
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError
from uavbench.formats.base import FileSource, Signal, runs_between, scaled
from uavbench.sources.members import local

FORMATS: tuple[str, ...] = ("cf32", "ci16", "ci8", "cu8", "cf64", "ci32", "cu16", "cu32")
FORMATS += tuple(f"r{name[1:]}" for name in FORMATS)  # real samples, read as I with a Q of zero
DENSE_BYTES = 1 << 16  # pieces closer than this are not worth a system call each


def component_type(name: str) -> np.dtype:
    """The type of I and of Q for a format named as SigMF does. Without `_be` it is little-endian."""
    match = re.fullmatch(r"(\w+?)(?:_(le|be))?", name.strip().lower())
    if not match or match[1] not in FORMATS:
        raise ValueError(f"{name!r} is not a sample format; use one of {', '.join(FORMATS)}")
    return np.dtype(f"{'>' if match[2] == 'be' else '<'}{match[1][1]}{int(match[1][2:]) // 8}")


def read_into(file: io.BufferedIOBase, offset: int, out: np.ndarray) -> None:
    file.seek(offset)
    if file.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
        raise DamagedError(f"truncated: it ends before byte {offset + out.nbytes:,}")


@dataclass(frozen=True)
class RawFile(FileSource):
    format: str
    sample_rate_hz: float
    receivers: int = 1
    boundaries: tuple[int, ...] = ()  # samples before which the signal is discontinuous
    least_samples: int = 0  # what its metadata promises
    headers: tuple[tuple[int, int], ...] = ()  # a boundary, and how many other bytes stand before that sample
    trailing_bytes: int = 0

    @contextmanager
    def open(self) -> Iterator[Signal]:
        with local(self.content).open("rb") as file:
            yield _RawSignal(file, self)


class _RawSignal(Signal):
    def __init__(self, file: io.BufferedIOBase, source: RawFile) -> None:
        self.file, self.headers = file, sorted(source.headers)
        self.header_starts = np.array([start for start, _ in self.headers], np.int64)
        self.dtype = component_type(source.format)
        self.sample_rate_hz, self.receivers = source.sample_rate_hz, source.receivers
        self.is_real = source.format.strip().lower().startswith("r")
        self.values = self.receivers * (1 if self.is_real else 2)
        self.frame = np.dtype(f"V{self.values * self.dtype.itemsize}")
        size = file.seek(0, io.SEEK_END) - source.trailing_bytes - sum(count for _, count in self.headers)
        length, extra = divmod(size, self.frame.itemsize)
        if size <= 0:
            raise DamagedError("truncated: the file is empty")
        if extra:
            raise DamagedError(f"truncated, or not {source.format}: {size:,} bytes is not a whole number of samples")
        if length < source.least_samples:
            raise DamagedError(f"truncated: it has {length:,} samples, its metadata at least {source.least_samples:,}")
        self.runs = runs_between(source.boundaries, length)
        self.header_totals = np.cumsum([0, *(count for _, count in self.headers)])  # in bytes

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        offsets = [self._offsets(pick.starts) for pick in picks]
        first = min(int(each.min()) for each in offsets)
        stop = max(int(each.max()) + self._extent(pick) for each, pick in zip(offsets, picks))
        pieces = sum(pick.starts.size * (pick.count if pick.step > 1 else 1) for pick in picks)
        if any(pick.step > 1 for pick in picks) or (pieces > 1 and stop - first < pieces * DENSE_BYTES):
            found = self._through_map(picks, offsets, first - first % mmap.ALLOCATIONGRANULARITY, stop)
        else:
            found = list(map(self._piece_by_piece, picks, offsets))
        values = (scaled(each.view(self.dtype).reshape(len(each), -1, self.values)) for each in found)
        return [
            (each.astype(np.complex64) if self.is_real else each.view(np.complex64)).swapaxes(1, 2) for each in values
        ]

    def _offsets(self, samples: np.ndarray) -> np.ndarray:
        return samples * self.frame.itemsize + self.header_totals[np.searchsorted(self.header_starts, samples, "right")]

    def _extent(self, pick: Pick) -> int:
        return ((pick.count - 1) * pick.step + 1) * self.frame.itemsize

    def _piece_by_piece(self, pick: Pick, offsets: np.ndarray) -> np.ndarray:
        out = np.empty((offsets.size, pick.count), self.frame)
        for row, offset in zip(out, offsets.tolist()):
            read_into(self.file, offset, row)
        return out

    def _through_map(self, picks: Sequence[Pick], offsets: list[np.ndarray], first: int, stop: int) -> list[np.ndarray]:
        """For samples that lie on nearly every page. Only those that are wanted are copied."""
        try:
            mapped = mmap.mmap(self.file.fileno(), stop - first, access=mmap.ACCESS_READ, offset=first)
        except ValueError as error:
            raise DamagedError(f"truncated: it ends before byte {stop:,}") from error

        def windows(pick: Pick) -> np.ndarray:
            """A row for each byte at which the pick could start."""
            item, count = (self.frame, pick.count) if pick.step > 1 else (np.dtype(f"V{self._extent(pick)}"), 1)
            shape = stop - first - self._extent(pick) + 1, count
            return np.ndarray(shape, item, mapped, strides=(1, pick.step * self.frame.itemsize))

        with mapped:
            return [windows(pick)[each - first] for pick, each in zip(picks, offsets)]
