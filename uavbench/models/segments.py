"""The data that a model is given."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from uavbench import memory
from uavbench.dsp import levels
from uavbench.store.reader import Store

SMALL_BYTES = 128 << 20  # segments of up to this size in all are always cached
BATCH_BYTES = 16 << 20

type Gather = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Feed:
    """How a store's rows become a model's inputs."""

    store: Store
    receiver: str  # "signal", "first" or "all"
    snr_db: float | None = None
    noise_seed: int = 0
    crop_points: int | None = None
    tiles: int = 1  # with 1 a row is its middle crop; otherwise row * tiles + k is its k-th crop

    @property
    def shape(self) -> tuple[int, int]:
        points = self.store.points
        return self.store.channels if self.receiver == "all" else 2, min(points, self.crop_points or points)

    @property
    def transforms_samples(self) -> bool:
        """Whether reading a row costs more than copying it from the store."""
        return self.store.noise_to_add(self.snr_db) is not None or self.shape[1] < self.store.points

    def identity(self) -> list[object]:
        noise_version = self.store.get_noise_version(self.snr_db)
        noise = self.snr_db, self.noise_seed, *[noise_version] * (noise_version > 1)
        return [self.store.manifest.fingerprint, self.store.checksum, self.receiver, noise, self.shape, self.tiles]

    @cached_property
    def _signal_receivers(self) -> np.ndarray:
        return self.store.index["receiver"].to_numpy()

    def read(self, rows: np.ndarray) -> np.ndarray:
        rows, tiles = np.divmod(rows, self.tiles)
        receiver = {"all": None, "first": 0, "signal": self._signal_receivers[rows]}[self.receiver]
        x = self.store.read(rows, self.snr_db, self.noise_seed, receiver=receiver)
        points = self.shape[1]
        if points < self.store.points:
            firsts = tiles * points + (self.store.points - self.tiles * points) // 2
            x = np.array([each[:, first : first + points] for each, first in zip(x, firsts)])
            levels.normalise(x, self.store.manifest.recipe.view.normalise)
        return x


class Segments:
    """The segments of one role. They are read from the store on demand.

    Rows are cached once read if all are small together, or if they are labelled (so read in every epoch), costly to
    read, and fit in memory.
    """

    def __init__(self, feed: Feed, rows: np.ndarray, labels: np.ndarray | None = None) -> None:
        self.feed, self.rows, self._labels = feed, rows, labels
        self.shape = feed.shape  # channels, points

    def __len__(self) -> int:
        return self.rows.size

    @property
    def labels(self) -> np.ndarray:
        """Each segment's position in the list of known classes."""
        if self._labels is None:
            raise AttributeError("test segments have no labels")
        return self._labels

    @property
    def sessions(self) -> np.ndarray:
        """An integer for each segment, equal within a session. A segment without a session has one of its own."""
        if self._labels is None:
            raise AttributeError("test segments have no sessions")
        store_rows = self.rows // self.feed.tiles
        codes = self.feed.store.index["session"].iloc[store_rows].factorize()[0]
        return np.unique(np.where(codes < 0, -1 - store_rows, codes), return_inverse=True)[1]

    def every_crop(self) -> Segments:
        """Each segment's crops in turn, so that a model that crops still uses all of it."""
        tiles = self.feed.store.points // self.shape[1]
        rows = (self.rows[:, None] * tiles + np.arange(tiles)).ravel()
        labels = None if self._labels is None else self._labels.repeat(tiles)
        return Segments(replace(self.feed, tiles=tiles), rows, labels)

    def read(
        self, positions: np.ndarray | slice = slice(None), *, fill_cache: bool = True, gather: Gather = operator.getitem
    ) -> np.ndarray:
        """Return a new float32 array (len(positions), channels, points). Several threads may read at once.

        Args:
            positions: The segments to read.
            fill_cache: Whether to cache those that are not cached yet.
            gather: Copies the rows of the cache at an array of indices.
        """
        indices = self._indices[positions]
        if (cache := self._cache) is None:
            return self.feed.read(self.rows[indices])
        samples, is_cached = cache
        missing = indices[~is_cached[indices]]
        if missing.size:
            # Other processes fill their caches too, so the free memory is checked at each miss.
            if not fill_cache or (samples.nbytes > SMALL_BYTES and memory.get_spare_bytes() <= 0):
                return self.feed.read(self.rows[indices])
            missing = np.unique(missing)
            step = max(1, BATCH_BYTES // (4 * self.feed.store.channels * self.feed.store.points))
            for part in np.split(missing, range(step, missing.size, step)):
                samples[part] = self.feed.read(self.rows[part])
                is_cached[part] = True
        return gather(samples, indices)

    def batches(self, size: int | None = None) -> Iterator[np.ndarray]:
        """All the segments, in order."""
        size = size or max(1, BATCH_BYTES // self.row_bytes)
        return (self.read(slice(first, first + size)) for first in range(0, len(self), size))

    @property
    def row_bytes(self) -> int:
        """The size of one segment as `read` returns it."""
        return 4 * self.shape[0] * self.shape[1]

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cache"}

    @cached_property
    def _indices(self) -> np.ndarray:
        return np.arange(len(self))

    @cached_property
    def _cache(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The samples, and which rows of them have been filled. Unfilled rows take no physical memory."""
        byte_count = len(self) * self.row_bytes
        is_worthwhile = self._labels is not None and self.feed.transforms_samples
        if byte_count > SMALL_BYTES and not (is_worthwhile and byte_count <= memory.get_spare_bytes()):
            return None
        return np.empty((len(self), *self.shape), np.float32), np.zeros(len(self), bool)


class InMemory(Segments):
    """Every crop of segments that come from no store."""

    def __init__(self, x: np.ndarray, points: int, normalise: str, labels: np.ndarray | None = None) -> None:
        if points < x.shape[2]:
            tiles, spare = divmod(x.shape[2], points)
            crops = x[..., spare // 2 :][..., : tiles * points].reshape(*x.shape[:2], tiles, points)
            x = crops.swapaxes(1, 2).reshape(-1, x.shape[1], points).copy()
            levels.normalise(x, normalise)
        self.x, self.rows, self.shape, self._labels = x, np.arange(len(x)), (x.shape[1], points), labels

    def read(self, positions: np.ndarray | slice = slice(None), **cache_options: Any) -> np.ndarray:
        return self.x[positions]
