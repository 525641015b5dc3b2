"""Vectors in an HDF5 file, which is what MATLAB's v7.3 files are."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import deflate
import h5py
import numpy as np

from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError
from uavbench.formats import variables
from uavbench.formats.base import FileSource, Signal, gather, runs_between
from uavbench.sources.members import local

PLAIN_READ_SAMPLES = 1 << 16
FEW_CHUNKS = 1000


@dataclass(frozen=True)
class Hdf5File(FileSource):
    variables: tuple[str, ...]  # complex ones, or I and Q of each receiver in turn; none to find them
    sample_rate_hz: float | None  # where the file states none
    run_length: int | None = None  # the signal is continuous only within blocks of this many samples
    texts: dict[str, str] = field(default_factory=dict)  # what these variables must say, if it has them

    @contextmanager
    def open(self) -> Iterator[Signal]:
        path = local(self.content)
        try:
            # Locking is for writers, and fails on many cluster file systems.
            with path.open("rb", buffering=0) as raw, h5py.File(path, "r", locking=False) as file:
                yield _Hdf5Signal(self, file, raw)
        except (OSError, RuntimeError, KeyError) as error:
            if getattr(error, "errno", None):
                raise
            raise DamagedError(f"truncated, corrupt or not a MAT v7.3 file: {error}") from error


def _arrays(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Its variables and the fields of its structs. Data that it says is in other files is never read."""
    found = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None and not (item.external or item.is_virtual):
            found[name.replace("/", ".")] = item

    file.visititems(note)
    return {name: each for name, each in found.items() if not name.startswith("#")}


def _described(dataset: h5py.Dataset) -> variables.Variable:
    is_text = dataset.dtype.kind == "u" and dataset.attrs.get("MATLAB_class") in (b"char", b"logical")
    kind = "c" if dataset.dtype.names in (("real", "imag"), ("r", "i")) else dataset.dtype.kind
    return variables.Variable(dataset.shape, "U" if is_text else kind)


class _Hdf5Signal(Signal):
    def __init__(self, source: Hdf5File, file: h5py.File, raw: io.RawIOBase) -> None:
        arrays = _arrays(file)
        described = {name: _described(each) for name, each in arrays.items()}
        chosen = variables.choose(described, source.variables)
        length, self.receivers = variables.measure({name: described[name] for name in chosen})
        self.vectors = [_Vector(arrays[name], raw) for name in chosen]
        self.sample_rate_hz = variables.sample_rate(described, lambda name: arrays[name][()], source.sample_rate_hz)
        self.runs = runs_between(range(0, length, source.run_length or length), length)
        for name, expected in source.texts.items():
            if name in arrays and arrays[name].dtype == np.uint16 and arrays[name].size < 1000:
                text = "".join(map(chr, arrays[name][()].ravel())).strip()
                if text.casefold() != expected.casefold():
                    raise DamagedError(f"its name says {expected}, but its field {name} says {text!r}")

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        return gather(picks, self._at)

    def _at(self, positions: np.ndarray) -> np.ndarray:
        plans = {size: _by_chunk(positions, size) for size in {vector.chunk_length for vector in self.vectors}}
        samples = np.empty((self.receivers, positions.size), np.complex64)
        variables.fill(samples, (vector.values(plans[vector.chunk_length]) for vector in self.vectors))
        return samples


def _by_chunk(positions: np.ndarray, chunk_length: int) -> list[tuple[int, np.ndarray]]:
    """The first sample of each chunk that the ascending `positions` touch, with the places inside it."""
    firsts = positions // chunk_length * chunk_length
    inside = positions - firsts
    edges = [0, *(np.flatnonzero(np.diff(firsts)) + 1).tolist(), positions.size]
    return [(first, inside[start:stop]) for first, start, stop in zip(firsts[edges[:-1]].tolist(), edges, edges[1:])]


class _Vector:
    """A variable, along its long side, a chunk at a time. libdeflate is 3 to 4 times as fast as h5py."""

    def __init__(self, dataset: h5py.Dataset, raw: io.RawIOBase) -> None:
        self.dataset, self.raw, self.dtype = dataset, raw, dataset.dtype
        self.axis = int(np.argmax(dataset.shape))
        self.columns = dataset.size // dataset.shape[self.axis]
        self.chunk_length = dataset.chunks[self.axis] if dataset.chunks else PLAIN_READ_SAMPLES
        self.chunk_bytes = self.chunk_length * self.dtype.itemsize

    @cached_property
    def _deflated(self) -> dict[int, tuple[int, int]]:
        """The place and size in the file of each written chunk that is nothing but a zlib stream."""
        stored: list[Any] = []
        axis, layout = self.axis, self.dataset.id.get_create_plist()
        filters = [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]
        if filters == [h5py.h5z.FILTER_DEFLATE] and np.prod(self.dataset.chunks) * self.columns == self.chunk_length:
            self.dataset.id.chunk_iter(stored.append)
        return {origin[axis]: (place, size) for origin, filters_skipped, place, size in stored if not filters_skipped}

    def values(self, plan: list[tuple[int, np.ndarray]]) -> np.ndarray:
        # Listing thousands of chunks does not pay for a glance at one or two.
        places = self._deflated if len(plan) > 2 or self.dataset.size < FEW_CHUNKS * self.chunk_length else {}
        found, seek, read, inflate = [], self.raw.seek, self.raw.read, deflate.zlib_decompress
        try:
            for first, inside in plan:
                if place := places.get(first):
                    seek(place[0])
                    data = inflate(read(place[1]), self.chunk_bytes)
                    found.append(np.frombuffer(data, self.dtype, self.chunk_length)[inside])
                else:
                    stretch = (slice(None),) * self.axis + (slice(first, first + self.chunk_length),)
                    chunk = np.moveaxis(self.dataset[stretch], self.axis, 0).reshape(-1, self.columns)
                    found.append(chunk[inside].ravel())
        except (deflate.DeflateError, ValueError, OSError) as error:
            raise DamagedError(f"a hole or corrupt bytes in {self.dataset.name[1:]} near sample {first:,}") from error
        return np.concatenate(found).reshape(-1, self.columns)
