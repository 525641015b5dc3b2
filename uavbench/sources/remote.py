"""A file on a web server, read with range requests."""

import re
import shutil
import ssl
import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from uavbench import console, files, recipes
from uavbench.errors import UavbenchError
from uavbench.sources.blobs import CHUNK_SIZE, Blob, Chunks

MAX_CONNECTIONS = 4
TIMEOUT_S = 60
RETRY_DELAYS_S = (0, 1, 2, 4, 8, 15, 30)  # counted from the last attempt that received a byte
POLL_INTERVAL_S = 0.02
SAMPLE_SIZE = 4096  # of the file's first and last bytes, which are part of its version
VALIDATORS = ("ETag", "Last-Modified")

_REMEDY = "Check the address, or download the archive in a browser and give it as --source."

Version = dict[str, str | None]  # the file's size and its `VALIDATORS`, as one response states them


class RemoteFile(Blob):
    """The file at `url`. Construction requests its first and last bytes, and deletes the cache of any other version."""

    cache_directory: Path
    read_size = 16 << 20

    def __init__(self, url: str) -> None:
        self.url, self.lock_directory = url, files.home().absolute() / "downloads"
        self.url_directory = self.lock_directory / recipes.digest(url)[:16]
        first_version, head = self._sample(0, SAMPLE_SIZE)
        self.size = int(str(first_version["size"]))
        last_version, tail = self._sample(max(self.size - SAMPLE_SIZE, 0), self.size)
        # Some servers generate a new validator for each response.
        self.version = dict(first_version.items() & last_version.items()) | {"size": first_version["size"]}
        version_key = recipes.digest(url, sorted(self.version.items()), head.hex(), tail.hex())[:16]
        self.cache_directory = self.url_directory / version_key
        for directory in self.url_directory.glob("*/"):
            if directory.is_dir() and directory != self.cache_directory:
                console.say(f"{url} has changed since it was last listed.")
                shutil.rmtree(directory, ignore_errors=True)

    def _sample(self, start: int, stop: int) -> tuple[Version, bytes]:
        versions, chunks = zip(*self._fetch_range(start, stop))
        return versions[0], b"".join(chunks)

    def read_chunks(self, start: int, stop: int) -> Chunks:
        for version, data in self._fetch_range(start, min(stop, self.size)):
            if not self.version.items() <= version.items():
                raise UavbenchError(f"{self.url} changed while it was being read. Run the command again.")
            yield data

    def read_header(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        path = self.cache_directory / f"{start}-{stop}"
        with suppress(FileNotFoundError):
            if len(data := path.read_bytes()) == stop - start:
                return data
        if data := self.read_bytes(start, stop):
            self.cache_directory.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)  # an interrupted write fails the length check above
        return data

    def _fetch_range(self, start: int, stop: int) -> Generator[tuple[Version, bytes]]:
        """Yield each chunk with its response's version. After a failure, request only the bytes not yet received."""
        failure_count = 0
        while start < stop:
            try:
                with _acquire_connection(self.lock_directory), self._request_range(start, stop) as response:
                    version = _validate_response(self.url, response, start)
                    stop = min(stop, int(str(version["size"])))
                    while start < stop and (data := response.raw.read1(min(stop - start, CHUNK_SIZE))):
                        start, failure_count = start + len(data), 0
                        yield version, data
                cause: object = "the connection was closed"
            except ValueError as error:
                raise UavbenchError(f"{self.url} is not a valid address: {error}.") from error
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                cause = error
            if start < stop:
                if failure_count == len(RETRY_DELAYS_S):
                    raise UavbenchError(
                        f"{self.url} cannot be read: {cause}. Run the command again; finished work is kept."
                    )
                time.sleep(RETRY_DELAYS_S[failure_count])
                failure_count += 1

    @contextmanager
    def _request_range(self, start: int, stop: int) -> Iterator[requests.Response]:
        # An idle connection would count towards MAX_CONNECTIONS, so none is kept alive.
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity", "Connection": "close"}
        self._wait_for_retry_time()
        with requests.Session() as session:
            session.headers["User-Agent"] = "uavbench"
            session.mount("https://", _SystemTrustAdapter())
            with session.get(self.url, headers=headers, stream=True, timeout=TIMEOUT_S) as response:
                if not response.ok:
                    self._record_retry_time(response)
                yield response

    def _record_retry_time(self, response: requests.Response) -> None:
        """Put the time that `Retry-After` gives in a file name, so that all workers and later commands obey it."""
        with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            if delay_s := urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0")):
                self.url_directory.mkdir(parents=True, exist_ok=True)
                (self.url_directory / f"retry_{time.time() + delay_s}_{uuid.uuid4().hex}").touch()

    def _wait_for_retry_time(self) -> None:
        while True:
            retry_times = {path: float(path.name.split("_")[1]) for path in self.url_directory.glob("retry_*")}
            if (delay_s := max(retry_times.values(), default=0) - time.time()) <= 0:
                break
            console.say(f"The server of {self.url} asks for a delay. Continuing in {console.duration(delay_s)}.")
            time.sleep(delay_s)
        for path in retry_times:
            with suppress(OSError):  # another worker is deleting it
                path.unlink()


class _SystemTrustAdapter(HTTPAdapter):
    """Trusts the operating system's certificates, such as an institution's proxy's, as well as certifi's."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host_parameters, pool_parameters = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host_parameters, {**pool_parameters, "ssl_context": _create_ssl_context()}


_create_ssl_context = cache(ssl.create_default_context)


@contextmanager
def _acquire_connection(lock_directory: Path) -> Iterator[None]:
    """Hold one of `MAX_CONNECTIONS` file locks. The system releases the lock of a process that is killed."""
    lock_directory.mkdir(parents=True, exist_ok=True)
    while True:
        for index in range(MAX_CONNECTIONS):
            try:
                lock = files.acquire_lock(lock_directory / f"connection-{index}.lock", timeout_s=0)
            except TimeoutError:
                continue
            with lock:
                yield
            return
        time.sleep(POLL_INTERVAL_S)


def _validate_response(url: str, response: requests.Response, start: int) -> Version:
    status = response.status_code
    if status >= 500 or status in (408, 429) or "Retry-After" in response.headers:
        response.raise_for_status()
    if not response.ok:
        raise UavbenchError(f"{url} answered {status} {response.reason}. {_REMEDY}")
    if response.headers.get("Content-Type", "").lower().startswith("text/html"):
        raise UavbenchError(f"{url} gives a web page, perhaps one to log in, and not an archive. {_REMEDY}")
    match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if status != 206 or not match or int(match[1]) != start or int(match[2]) <= start:
        raise UavbenchError(f"{url} ignores range requests, so it cannot be read a member at a time. {_REMEDY}")
    return {"size": match[2]} | {name: response.headers.get(name) for name in VALIDATORS}
