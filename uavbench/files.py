"""Default folders, and writes that a crash cannot leave half done."""

import errno
import os
import re
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from uavbench.console import say
from uavbench.errors import UavbenchError

type PathLike = str | os.PathLike[str]
LOCK_NAME = ".lock"
RENAME_TIMEOUT_S = 5.0

_WINDOWS_IN_USE_ERRORS = (5, 32)  # ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|(com|lpt)[0-9¹²³])(\..*)?", re.IGNORECASE)
_FILE_MANAGER_METADATA = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini", re.IGNORECASE)


def home() -> Path:
    return Path(os.environ.get("UAVBENCH_HOME") or "uavbench-data").expanduser()


def several(given: Any, *single: type) -> list[Any]:
    """An argument that is one path, one of the `single` types, or any number of them, as a list."""
    return [given] if isinstance(given, (str, os.PathLike, *single)) else list(given)


def find(directory: Path, name: str) -> list[Path]:
    """Return the files called `name` at any depth of `directory`, except in the drafts that a crash left.

    Symbolic links are followed, unless they lead to an ancestor. Each directory is searched once, and under its own
    path if it has one in `directory`.
    """
    matches, visited, roots = [], set(), deque([directory])
    while roots:
        for parent, subdirectory_names, file_names in os.walk(roots.popleft()):
            resolved = Path(parent).resolve()
            if resolved in visited or re.fullmatch(r"\..*\.pending(\..*)?", Path(parent).name):
                subdirectory_names.clear()
                continue
            visited.add(resolved)
            if name in file_names:
                matches.append(Path(parent, name))
            links = filter(Path.is_symlink, (Path(parent, child) for child in sorted(subdirectory_names)))
            roots.extend(link for link in links if not resolved.is_relative_to(link.resolve()))
    return sorted(matches)


def list_names(directory: Path) -> set[str]:
    """Return the names in `directory`, if it exists, except those that Finder and Explorer create by themselves."""
    names = (path.name for path in directory.iterdir()) if directory.is_dir() else ()
    return {name for name in names if not _FILE_MANAGER_METADATA.fullmatch(name)}


def safe_name(text: str) -> str:
    """Return a path component for `text` that every system accepts. One that had to change ends in a hash of `text`."""
    name = re.sub(r"[^\w@+.-]", "_", text).strip(".").lstrip("-")[:60]
    if _WINDOWS_DEVICE_NAME.fullmatch(name):
        name = f"_{name}"
    return name if name == text != "" else f"{name}_{zlib.crc32(text.encode(errors='backslashreplace')):08x}"


def require_new(path: Path) -> None:
    """Raise `UavbenchError` if `path` exists, even as a dangling link."""
    if os.path.lexists(path):
        raise UavbenchError(f"{path} exists, and is never overwritten. Choose another --out, or delete it.")


def require_replaceable(path: Path, kind: str, is_same_kind: Callable[[Path], bool]) -> None:
    """Raise `UavbenchError` unless `path` is absent, an empty file, or a file for which `is_same_kind` is true.

    `kind` describes such a file in the message, as in "a leaderboard".
    """
    if os.path.lexists(path) and not (path.is_file() and (not path.stat().st_size or is_same_kind(path))):
        raise UavbenchError(f"{path} exists and is not {kind}, so it is not replaced. Choose another name.")


@contextmanager
def reserve_new(path: Path) -> Iterator[None]:
    """Reserve the name `path` for a file that the block computes and then writes.

    Raises:
        UavbenchError: Before the block starts, if `path` exists, cannot be written, or is reserved by another command.
    """
    require_new(path)
    lock_path = path.with_name(f".{path.name}.reserved{LOCK_NAME}")  # longer than the draft's name, so it fails first
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = acquire_lock(lock_path, timeout_s=0)
    except TimeoutError as error:
        raise UavbenchError(f"Another uavbench command is writing {path}. Choose another --out.") from error
    except OSError as error:
        raise UavbenchError(f"{path} cannot be written: {error.strerror}. Choose another --out.") from error
    with lock:
        try:
            require_new(path)
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and filelock deletes it on release
                lock_path.unlink()


def pending(path: Path) -> Path:
    """Where `atomic` builds `path`. The name is fixed, so a rerun reuses what a crash left."""
    return path.with_name(f".{path.stem}.pending{path.suffix}")


def rename(source: Path, destination: Path) -> None:
    """Rename the file or directory `source` to `destination`, replacing a file of that name.

    Windows refuses while either is open, as it briefly is for a reader or a virus scanner, so that error is retried.

    Raises:
        UavbenchError: Windows still refuses after `RENAME_TIMEOUT_S`.
    """
    deadline = time.monotonic() + RENAME_TIMEOUT_S
    while True:
        try:
            source.replace(destination)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_IN_USE_ERRORS:
                raise
            if time.monotonic() >= deadline:
                raise UavbenchError(
                    f"{destination if destination.exists() else source} is open in another program, or is read-only. "
                    "Close it or make it writable, and run the command again; finished work is kept."
                ) from error
        time.sleep(0.05)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name to write to; it becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = pending(path)
    try:
        yield draft
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 with LF line endings on every system."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def acquire_lock(path: Path, timeout_s: float = -1) -> AbstractContextManager[object]:
    """Acquire the lock file `path`, and return a context manager that releases it.

    The system releases the lock when its holder dies. A negative `timeout_s` waits without limit.

    Raises:
        TimeoutError: Another holder still has the lock after `timeout_s`.
        UavbenchError: The file system has no locks.
    """
    from filelock import FileLock

    try:
        # filelock's fallback is a marker file, which outlives a holder that is killed.
        return FileLock(path, fallback_to_soft=False).acquire(timeout=timeout_s)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
        raise UavbenchError(
            f"{path.parent} is on a file system without working locks (flock: {error.strerror}). "
            "Mount it with locks (on Lustre, the `flock` option), or use a directory on another file system."
        ) from error


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Be the only writer of `directory`, waiting for any other."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = acquire_lock(directory / LOCK_NAME, timeout_s=1)
    except TimeoutError:
        say(f"Waiting for another uavbench command that is writing {directory}")
        lock = acquire_lock(directory / LOCK_NAME)
    with lock:
        yield
