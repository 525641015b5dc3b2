"""Real samples as comma-separated text, a file for each receiver."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError
from uavbench.formats.base import Signal, Source, gather, runs_between
from uavbench.sources import members
from uavbench.sources.members import Content

MAX_MIB = 256
MAX_DIGITS = 40
BLOCK = 1 << 18


@dataclass(frozen=True)
class CsvRows(Source):
    """The values are read as I, with a Q of zero."""

    files: tuple[Content, ...]
    sample_rate_hz: float
    length: int

    def is_slow_to_open(self) -> bool:
        return True

    def contents(self) -> tuple[Content, ...]:
        return self.files

    def stamp(self) -> Any:
        return list(map(members.stamp, self.files))

    @contextmanager
    def open(self) -> Iterator[Signal]:
        yield _CsvSignal([_Row(file, self.length) for file in self.files], self)


class _CsvSignal(Signal):
    def __init__(self, rows: list[_Row], source: CsvRows) -> None:
        self.rows, self.receivers = rows, len(rows)
        self.sample_rate_hz, self.runs = source.sample_rate_hz, runs_between((), source.length)

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        return gather(picks, lambda positions: np.array([row.at(positions) for row in self.rows], np.complex64))


class _Row:
    """Finding the commas is ten times as fast as parsing the values, so only those that are asked for are parsed."""

    def __init__(self, file: Content, length: int) -> None:
        self.name = file.name.rpartition("/")[2]
        if members.size(file) > MAX_MIB << 20:
            raise DamagedError(f"{self.name} is larger than {MAX_MIB} MiB, the limit for samples as text")
        text = np.fromfile(members.local(file), np.uint8)
        self.text = text[: text[:-16].size + len(text[-16:].tobytes().rstrip(b", \r\n"))]
        blocks = range(0, self.text.size, BLOCK)
        commas = [(np.flatnonzero(self.text[at : at + BLOCK] == ord(",")) + at).astype(np.int32) for at in blocks]
        self.edges = np.concatenate([[-1], *commas, [self.text.size]], dtype=np.int32)
        if self.edges.size - 1 != length:
            raise DamagedError(f"truncated or altered: {self.name} has {self.edges.size - 1:,} values, not {length:,}")

    def at(self, positions: np.ndarray) -> np.ndarray:
        import pyarrow as pa

        starts = self.edges[positions] + 1
        lengths = self.edges[positions + 1] - starts
        try:
            if lengths.max() > MAX_DIGITS:
                raise ValueError(f"one has over {MAX_DIGITS} characters")
            offsets = np.r_[0, np.cumsum(lengths)]
            cells = self.text[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])]
            texts = pa.Array.from_buffers(
                pa.large_string(), positions.size, [None, *map(pa.py_buffer, (offsets, cells))]
            )
            return np.from_dlpack(texts.cast(pa.float32()))
        except ValueError as error:
            raise DamagedError(f"{self.name} is not a row of numbers: {error}") from error
