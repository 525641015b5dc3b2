"""Range reads of a compressed stream, which can only be decoded from its start.

Each process keeps a few decoders open. A read continues the one that is nearest before its offset, so reading the
members of a solid or nested archive in order decodes the stream once, and needs no disk.
"""

import atexit
import bz2
import gzip
import lzma
import pickle
import threading
import uuid
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from uavbench.errors import DamagedError
from uavbench.sources.blobs import CHUNK_SIZE, Blob, Chunks, open_stream

MAX_CURSORS = 8
HISTORY_SIZE = 8 << 20  # covers the backward seeks from a zip's end to its central directory
UNKNOWN_SIZE = 1 << 62
COMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}

Decoder = Callable[[Blob], Chunks]  # picklable; it raises DamagedError for corrupt data


@contextmanager
def report_corruption() -> Iterator[None]:
    """Convert the errors of the standard library's decompressors to `DamagedError`."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):
            raise
        raise DamagedError(f"it is corrupt or cut short: {error}") from error


def decompress_file(source: Blob) -> Chunks:
    """Yield the contents of `source`, which starts with a key of `COMPRESSORS`. Its checksum is verified at the end."""
    signature = source.read_header(0, 8)
    open_file = next(function for magic, function in COMPRESSORS.items() if signature.startswith(magic))
    with report_corruption(), open_file(open_stream(source)) as file:
        while data := file.read(CHUNK_SIZE):
            yield data


class DecodedStream(Blob):
    """What `decoder` yields for `source`."""

    is_sequential = True

    def __init__(self, source: Blob, decoder: Decoder, size: int = UNKNOWN_SIZE) -> None:
        self.size = size
        self.start_decoder: Callable[[], Chunks] = partial(decoder, source)
        self.key = uuid.uuid4().hex  # identifies the stream after pickling
        self._inherit_origin([source])
        self.read_size = CHUNK_SIZE

    @cached_property
    def _pickled_decoder(self) -> bytes:
        return pickle.dumps(self.start_decoder)

    def __getstate__(self) -> dict[str, Any]:
        """A solid archive's source describes all its members, so it is not pickled and unpickled again for each job."""
        start_decoder = partial(_start_pickled_decoder, self._pickled_decoder)
        return vars(self) | {"start_decoder": start_decoder}

    def read_chunks(self, start: int, stop: int) -> Chunks:
        stop = min(stop, self.size)
        if start >= stop:
            return
        error_offset, message = _errors.get(self.key, (UNKNOWN_SIZE, ""))
        if stop > error_offset:
            raise DamagedError(message)
        cursor = _take_cursor(self, start)
        try:
            yield from cursor.read_chunks(start, stop)
        except GeneratorExit:
            pass
        except BaseException as error:
            if isinstance(error, DamagedError):  # otherwise each later member would decode up to it again
                _errors[self.key] = cursor.position, str(error)
            cursor.chunks.close()
            raise
        _return_cursor(cursor)


def _start_pickled_decoder(pickled_decoder: bytes) -> Chunks:
    return pickle.loads(pickled_decoder)()


class _Cursor:
    """A suspended decoder, and its latest output."""

    def __init__(self, stream: DecodedStream) -> None:
        self.key, self.chunks = stream.key, stream.start_decoder()
        self.history: deque[bytes] = deque()
        self.history_start = self.position = 0

    def read_chunks(self, start: int, stop: int) -> Iterator[bytes]:
        offset, retained = self.position, deque[bytes]()
        for data in reversed(self.history):
            if offset <= start:
                break
            offset -= len(data)
            retained.appendleft(data)
        while offset < stop and (data := retained.popleft() if retained else self._decode_chunk()):
            if offset + len(data) > start:
                yield data[max(start - offset, 0) : stop - offset]
            offset += len(data)

    def _decode_chunk(self) -> bytes:
        if data := next(filter(None, self.chunks), b""):
            self.history.append(data)
            self.position += len(data)
            while self.position - self.history_start - len(self.history[0]) >= HISTORY_SIZE:
                self.history_start += len(self.history.popleft())
        return data


_idle_cursors: list[_Cursor] = []  # least recently used first
_errors: dict[str, tuple[int, str]] = {}  # by stream: the offset at which decoding fails, and the message
_lock = threading.Lock()  # the input of a bsdtar process is read in a thread


def _take_cursor(stream: DecodedStream, start: int) -> _Cursor:
    with _lock:
        candidates = [cursor for cursor in _idle_cursors if cursor.key == stream.key and cursor.history_start <= start]
        if not candidates:
            return _Cursor(stream)
        _idle_cursors.remove(nearest := max(candidates, key=lambda cursor: cursor.position))
        return nearest


def _return_cursor(cursor: _Cursor) -> None:
    with _lock:
        _idle_cursors.append(cursor)
    _evict_cursors(MAX_CURSORS)


def _evict_cursors(max_count: int) -> None:
    while True:
        with _lock:
            if len(_idle_cursors) <= max_count:
                return
            cursor = _idle_cursors.pop(0)
        cursor.chunks.close()


@atexit.register
def close_streams() -> None:
    """Close this process's suspended decoders, and free their memory."""
    _evict_cursors(0)
    _errors.clear()
