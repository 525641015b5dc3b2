"""Deliver batches of segments to a device without making it wait."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from uavbench import jobs
from uavbench.models.devices import copy_to_device
from uavbench.models.segments import BATCH_BYTES, Segments

MAX_READER_THREADS = 4


def prefetch_batches[Samples](
    read: Callable[[np.ndarray], Samples], batches: Iterable[np.ndarray]
) -> Iterator[Samples]:
    """Yield `read(batch)` for each of `batches` in order, while threads read the next few."""
    thread_count, remaining = min(jobs.cores(), MAX_READER_THREADS), iter(batches)
    with ThreadPoolExecutor(thread_count) as threads:
        pending: deque[Future[Samples]] = deque(
            threads.submit(read, batch) for batch in islice(remaining, thread_count)
        )
        while pending:
            samples = pending.popleft().result()
            pending.extend(threads.submit(read, batch) for batch in islice(remaining, 1))
            yield samples


def gather_rows(samples: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `samples[indices]`, copied on all of torch's threads. One core cannot saturate the memory."""
    return torch.from_numpy(samples).index_select(0, torch.from_numpy(indices)).numpy()


class Loader:
    """Reads `segments` onto `device`: from a copy there after `make_resident`, and otherwise from the host."""

    def __init__(self, segments: Segments, device: torch.device) -> None:
        self.segments, self.device = segments, device
        self._resident: Tensor | None = None

    @property
    def byte_count(self) -> int:
        """The device memory that `make_resident` takes."""
        return len(self.segments) * self.segments.row_bytes

    def make_resident(self) -> None:
        """Copy all segments to the device, with their noise, so that an epoch reads nothing from the host."""
        resident = torch.empty(len(self.segments), *self.segments.shape, device=self.device)
        batch_size = max(BATCH_BYTES // self.segments.row_bytes, 1)
        for part, x in zip(resident.split(batch_size), self._stream(self._split(batch_size), fill_cache=False)):
            part.copy_(x)
        self._resident = resident

    def iterate_samples(self, batch_size: int) -> Iterator[Tensor]:
        """Yield all segments in order, `batch_size` at a time."""
        return self._read(self._split(batch_size))

    def iterate_batches(self, batches: Sequence[np.ndarray]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the samples, the labels and the positions of each array of positions in `batches`."""
        positions, sizes = np.concatenate(batches), [batch.size for batch in batches]
        columns = (copy_to_device(column, self.device) for column in (self.segments.labels[positions], positions))
        label_batches, position_batches = (column.split(sizes) for column in columns)
        return zip(self._read(batches, position_batches), label_batches, position_batches)

    def _split(self, batch_size: int) -> list[np.ndarray]:
        return np.split(np.arange(len(self.segments)), range(batch_size, len(self.segments), batch_size))

    def _read(self, batches: Sequence[np.ndarray], device_batches: Sequence[Tensor] = ()) -> Iterator[Tensor]:
        if (resident := self._resident) is None:
            return self._stream(batches, fill_cache=True)
        indices = device_batches or [copy_to_device(batch, self.device) for batch in batches]
        return (resident.index_select(0, index) for index in indices)

    def _stream(self, batches: Sequence[np.ndarray], fill_cache: bool) -> Iterator[Tensor]:
        is_pinned = self.device.type == "cuda"
        # A CPU's cores are busy with the network, so reading ahead would gain nothing.
        is_serial = self.device.type == "cpu" or len(batches) == 1
        gather = gather_rows if is_serial else operator.getitem

        def read(positions: np.ndarray) -> Tensor:
            x = torch.from_numpy(self.segments.read(positions, fill_cache=fill_cache, gather=gather))
            if not is_pinned:
                return x
            with torch.cuda.device(self.device):  # a new thread would otherwise open a context on GPU 0
                return x.pin_memory()

        for x in map(read, batches) if is_serial else prefetch_batches(read, batches):
            yield x.to(self.device, non_blocking=is_pinned)
