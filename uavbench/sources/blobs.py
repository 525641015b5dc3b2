"""Byte sequences that are read by range. They are picklable and hold no open file.

An archive, a volume and a member's data are all blobs, so the reader of a format also works on a nested archive.
"""

import io
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

CHUNK_SIZE = 1 << 18
HEADER_BUFFER_SIZE = 2048  # one member's header, and little of its data

Chunks = Generator[bytes]


class Blob(ABC):
    """A sequence of bytes."""

    size: int
    paths: tuple[Path, ...] = ()  # the local files that it is read from
    cache_directory: Path | None = None  # set if it is read from a URL; the name identifies the remote file's version
    is_sequential = False  # reading at an offset decompresses everything before that offset
    read_size = CHUNK_SIZE  # the number of bytes to request at once when streaming

    @abstractmethod
    def read_chunks(self, start: int, stop: int) -> Chunks:
        """Yield the bytes from offset `start` to `stop`, or to the end of the blob if that comes first.

        The generator may hold a file or a connection, so the caller must exhaust or close it promptly.
        """

    def read_bytes(self, start: int, stop: int) -> bytes:
        """Return the bytes from offset `start` to `stop`, or to the end of the blob if that comes first."""
        return b"".join(self.read_chunks(start, stop))

    def read_header(self, start: int, stop: int) -> bytes:
        """Like `read_bytes`, for an archive's headers, which a remote blob caches on disk."""
        return self.read_bytes(start, stop)

    def _inherit_origin(self, sources: Iterable[Blob]) -> None:
        for source in dict.fromkeys(sources):
            if source.paths and source.paths is not self.paths:
                self.paths = tuple(dict.fromkeys(self.paths + source.paths)) if self.paths else source.paths
            self.cache_directory = self.cache_directory or source.cache_directory
            self.is_sequential = self.is_sequential or source.is_sequential
            self.read_size = max(self.read_size, source.read_size)


class LocalFile(Blob):
    """A file on a disk."""

    def __init__(self, path: Path) -> None:
        self.paths, self.size = (path,), path.stat().st_size

    def read_chunks(self, start: int, stop: int) -> Chunks:
        with self.paths[0].open("rb", buffering=0) as file:
            position, stop = file.seek(min(start, self.size)), min(stop, self.size)
            while position < stop and (data := file.read(min(stop - position, CHUNK_SIZE))):
                position += len(data)
                yield data


class InMemory(Blob):
    """A `bytes` object."""

    def __init__(self, data: bytes) -> None:
        self.data, self.size = data, len(data)

    def read_chunks(self, start: int, stop: int) -> Chunks:
        if data := self.data[start:stop]:
            yield data


class Zeros(Blob):
    """A hole in a sparse file."""

    def __init__(self, size: int) -> None:
        self.size = size

    def read_chunks(self, start: int, stop: int) -> Chunks:
        stop = min(stop, self.size)
        for offset in range(start, stop, CHUNK_SIZE):
            yield bytes(min(CHUNK_SIZE, stop - offset))


class Extent(NamedTuple):
    """`size` bytes of `blob`, from `offset` on."""

    blob: Blob
    offset: int
    size: int


class Concatenation(Blob):
    """Extents and whole blobs, end to end."""

    def __init__(self, *parts: Extent | Blob) -> None:
        self.extents = [Extent(part, 0, part.size) if isinstance(part, Blob) else part for part in parts]
        self.offsets = [0, *accumulate(extent.size for extent in self.extents)]
        self.size = self.offsets[-1]
        self._inherit_origin(extent.blob for extent in self.extents)

    def _map_range(self, start: int, stop: int) -> Iterator[tuple[Blob, int, int]]:
        for index in range(bisect_right(self.offsets, start) - 1, len(self.extents)):
            (blob, offset, size), base = self.extents[index], self.offsets[index]
            if max(base, start) >= stop:
                return
            yield blob, offset + max(start - base, 0), offset + min(stop - base, size)

    def read_chunks(self, start: int, stop: int) -> Chunks:
        for blob, blob_start, blob_stop in self._map_range(start, stop):
            yield from blob.read_chunks(blob_start, blob_stop)

    def read_header(self, start: int, stop: int) -> bytes:
        return b"".join(blob.read_header(*bounds) for blob, *bounds in self._map_range(start, stop))


class _BlobFile(io.RawIOBase):
    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self.read_range, self.size, self.position = read_range, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (self.size if whence == io.SEEK_END else whence * self.position)
        if position < 0:
            raise OSError(f"cannot seek to the negative offset {position}")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self.read_range(self.position, self.position + len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def open_headers(blob: Blob) -> io.BufferedReader:
    """Return a seekable file for small, scattered reads of `blob`."""
    return io.BufferedReader(_BlobFile(blob.read_header, blob.size), HEADER_BUFFER_SIZE)


def open_stream(blob: Blob) -> io.BufferedReader:
    """Return a seekable file for long, sequential reads of `blob`. It holds no connection between reads."""
    return io.BufferedReader(_BlobFile(blob.read_bytes, blob.size), min(blob.read_size, blob.size + 1))
