"""A file's content is a path or an archive's member. A member is extracted only while it is in use."""

import io
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from uavbench import console, recipes
from uavbench.errors import DamagedError, UavbenchError
from uavbench.sources import streams
from uavbench.sources.blobs import Blob, Chunks, LocalFile, open_headers
from uavbench.sources.checksums import Checksum

ENCRYPTED = "it needs a password; unpack it yourself"


@dataclass(frozen=True)
class Member:
    """A regular file in an archive."""

    name: str
    size: int
    version: tuple[int, ...]  # its checksum or modification time, which reveals a replacement
    packed: Blob = field(compare=False, repr=False)  # its data, or the input of `decoder`
    decoder: streams.Decoder | None = field(default=None, compare=False, repr=False)
    checksum: Checksum | None = None
    archive: str = ""  # the path or URL of the outermost archive
    parents: tuple[str, ...] = ()  # the names of the nested archives that contain it, outermost first
    indexes: tuple[int, ...] = ()  # of each of those, and then of itself, in the containing archive

    def __str__(self) -> str:
        return " in ".join([self.name, *self.parents[::-1], self.archive])

    def create_blob(self) -> Blob:
        """Return its data for range reads, which do not verify its checksum."""
        return streams.DecodedStream(self.packed, self.decoder, self.size) if self.decoder else self.packed


class UnreadableMember(NamedTuple):
    """An entry of an archive whose data cannot be read."""

    name: str
    reason: str | None  # None for a link or special file, which has no data of its own


Content = Path | Member
Listing = Iterator[Member | UnreadableMember]

_extracted_paths: dict[Member, Path] = {}


def build_truncation_error(cause: object) -> DamagedError:
    """Return the error for an archive whose headers cannot be parsed because of `cause`."""
    return DamagedError(f"it is cut short or corrupt ({cause}); finish or repeat its download")


def size(content: Content) -> int:
    """Return the size of `content` in bytes, or -1 for a broken link."""
    return content.size if isinstance(content, Member) else content.stat().st_size if content.exists() else -1


def paths(content: Content) -> tuple[Path, ...]:
    """Return the local files that `content` is read from."""
    return (content,) if isinstance(content, Path) else content.packed.paths


def order(content: Content) -> tuple[str, tuple[int, ...]]:
    """Return a sort key that puts members in the order of their data."""
    return (content.archive, content.indexes) if isinstance(content, Member) else (str(content), ())


def stamp(content: Content) -> tuple[int, ...]:
    """Return values that change when `content` is replaced."""
    if isinstance(content, Member):
        return content.size, *content.version
    status = content.stat()
    return status.st_size, status.st_mtime_ns


def require_small(content: Content, max_mib: int) -> None:
    """Raise `ValueError` if `content` is larger than `max_mib` MiB."""
    if size(content) > max_mib << 20:
        raise ValueError(f"it is larger than {max_mib} MiB, the limit for such a file.")


def read_text(content: Content, max_mib: int) -> str:
    """Return a UTF-8 file of at most `max_mib` MiB, such as labels or metadata."""
    require_small(content, max_mib)
    data = content.read_bytes() if isinstance(content, Path) else b"".join(read_verified(content))
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()


def open_content(content: Content) -> io.BufferedReader:
    """Open `content` as a seekable file. A member outside `unpacked` is read in place, without its checksum."""
    if isinstance(content, Member) and content not in _extracted_paths:
        return open_headers(content.create_blob())
    return local(content).open("rb")


def local(content: Content) -> Path:
    """Return a path to read `content` from. A member has one only inside `unpacked`."""
    if isinstance(content, Member) and content not in _extracted_paths:
        raise UavbenchError(f"{content} holds its own labels, so it cannot be read in its archive. Unpack it first.")
    return content if isinstance(content, Path) else _extracted_paths[content]


@contextmanager
def unpacked(contents: Iterable[Content], scratch: Path, download_directory: Path | None = None) -> Iterator[None]:
    """Extract the members among `contents` for the duration of the block, and verify their checksums.

    Args:
        contents: The files that `local` is to give paths for.
        scratch: The directory to extract into. Files are numbered, so no name in an archive can lead out of it.
        download_directory: Where an interrupted download is kept, for a later call to resume. None keeps nothing.

    Raises:
        DamagedError: A member is corrupt.
    """
    # Windows cannot delete a file that an exception's traceback keeps mapped. It then goes with `scratch`.
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as directory, ExitStack() as stack:
        for index, member in enumerate(sorted({item for item in contents if isinstance(item, Member)}, key=order)):
            path, source = Path(directory, str(index)), member
            if member.packed.cache_directory and not member.packed.is_sequential:
                download = stack.enter_context(_download_member(member, download_directory or Path(directory)))
                source = replace(member, packed=LocalFile(download))
                path = path if member.decoder else download
            if path in source.packed.paths:
                verify_checksum(source)
            else:
                with path.open("wb") as file:
                    file.writelines(read_verified(source))
            _extracted_paths[member] = path
            stack.callback(_extracted_paths.pop, member, None)
        yield


@contextmanager
def _download_member(member: Member, directory: Path) -> Iterator[Path]:
    """Yield a file with `member.packed`, resuming any earlier attempt. Delete it once used or found corrupt."""
    from filelock import FileLock

    packed = member.packed
    assert packed.cache_directory
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / recipes.digest(packed.cache_directory.name, member.indexes, stamp(member), packed.size)[:32]
    with FileLock(path.with_suffix(".lock")):  # a cluster may run one job twice at once
        with path.open("ab") as file, closing(packed.read_chunks(file.tell(), packed.size)) as chunks:
            for data in chunks:
                file.write(data)
                file.flush()
        try:
            yield path
        except DamagedError:
            _delete_download(path)
            discard_listing(packed)
            raise
        _delete_download(path)


def _delete_download(path: Path) -> None:
    with suppress(PermissionError):  # it is still mapped, on Windows, and goes with its directory
        path.unlink()


def discard_listing(blob: Blob) -> None:
    """Delete the cached headers of the remote file that `blob` is read from, if any, because they may be wrong."""
    if blob.cache_directory:
        shutil.rmtree(blob.cache_directory, ignore_errors=True)


def read_verified(member: Member) -> Chunks:
    """Yield the first `member.size` bytes of its data. Raise `DamagedError` if it has fewer, or a wrong checksum."""
    algorithm, expected_digest = member.checksum or (None, b"")
    checksum, remaining = algorithm() if algorithm else None, member.size
    chunks = member.decoder(member.packed) if member.decoder else member.packed.read_chunks(0, member.size)
    with closing(chunks):
        while remaining and (data := next(filter(None, chunks), b"")[:remaining]):
            remaining -= len(data)
            if checksum:
                checksum.update(data)
            yield data
        if remaining:
            raise DamagedError(f"it does not unpack to the {console.size(member.size)} that its archive states")
        if checksum and checksum.digest() != expected_digest:
            raise DamagedError(f"its {checksum.name} is wrong, so its archive is corrupt there")


def verify_checksum(member: Member) -> None:
    """Read `member` and discard its data. Raise `DamagedError` if it is corrupt."""
    deque(read_verified(member), maxlen=0)


def has_same_data(member: Member, path: Path) -> bool:
    """Return whether the file at `path`, which has the size of `member`, also has its checksum or else its bytes."""
    try:
        if member.checksum:
            verify_checksum(replace(member, packed=LocalFile(path), decoder=None))
            return True
        with path.open("rb") as file, closing(read_verified(member)) as chunks:
            return all(file.read(len(data)) == data for data in chunks)
    except DamagedError, OSError:
        return False


def close_archives() -> None:
    """Close the decoders that this process keeps open between members."""
    streams.close_streams()
