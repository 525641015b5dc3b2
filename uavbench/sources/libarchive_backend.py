"""Decode RAR, 7z and rare zip methods with the libarchive library or, where there is none, with a bsdtar program."""

import ctypes
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, cast

from uavbench.errors import DamagedError, UavbenchError
from uavbench.sources.blobs import CHUNK_SIZE, Blob, Chunks, LocalFile, open_stream

MIN_VERSION = 3_004_000  # the first that reads RAR5
EMPTY_7Z_SIZE = 32
INSTALL_INSTRUCTIONS = (
    "On Windows 11, install the updates to 23H2 or later, whose tar.exe is a bsdtar; on older Windows, run "
    "`conda install -c conda-forge libarchive` and put its bsdtar.exe on PATH. On macOS, use the tar of version 12 "
    "or later, or run `brew install libarchive` and put its bin directory on PATH. On Debian and Ubuntu, run "
    "`apt install libarchive-tools`; on Fedora and RHEL, `dnf install bsdtar`. Or unpack the archive yourself."
)
_HARMLESS_WARNING = re.compile(r"default locale|Removing leading")

Entries = Generator[tuple[tarfile.TarInfo, Iterator[bytes]]]


class MissingBackendError(UavbenchError):
    """This machine has neither the library nor the program."""


def load_library() -> Any:
    """Return the `libarchive` module, or None if the shared library is absent or older than `MIN_VERSION`."""
    try:
        import libarchive
    except ImportError, OSError, AttributeError, TypeError:  # the last is what Windows raises without the library
        return None
    return libarchive if libarchive.ffi.version_number() >= MIN_VERSION else None


def find_program(needs_lzma: bool = False) -> str | None:
    """Return the path of a bsdtar of at least `MIN_VERSION`, or None.

    Args:
        needs_lzma: Whether it must be built with liblzma, as 7z requires. Windows 10's is not.
    """
    # A GNU tar, such as Git's or Homebrew's, may precede the system's on PATH.
    system_paths = {"win32": rf"{os.environ.get('SYSTEMROOT')}\System32\tar.exe", "darwin": "/usr/bin/tar"}
    for path in filter(None, map(shutil.which, ("bsdtar", "tar", system_paths.get(sys.platform, "tar")))):
        description = _read_version(path)
        match = re.search(r"libarchive (\d+)\.(\d+)", description)
        is_recent = match and int(match[1]) * 1_000_000 + int(match[2]) * 1000 >= MIN_VERSION
        if is_recent and ("liblzma" in description or not needs_lzma):
            return path
    return None


@cache
def _read_version(program: str) -> str:
    with suppress(OSError):
        process = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True)
        return process.stdout.decode("utf-8", "replace")
    return ""


def describe_support() -> dict[str, str | None]:
    """Return, for "zip", "tar", "RAR" and "7z", what decodes it on this machine, or None if nothing does."""
    library = load_library()
    version = library.ffi.version_number() if library else 0
    library_name = f"libarchive {version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}" if library else None
    return dict.fromkeys(("zip", "tar"), "Python's standard library") | {
        "RAR": library_name or find_program(),
        "7z": library_name or find_program(needs_lzma=True),
    }


def _require_program(needs_lzma: bool) -> str:
    if program := find_program(needs_lzma):
        return program
    raise MissingBackendError(
        "Reading RAR, 7z or a rare zip method needs libarchive 3.4 or later, as a library or as the program bsdtar, "
        f"and this machine has neither. {INSTALL_INSTRUCTIONS}"
    )


def decode_members(archive: Blob) -> Chunks:
    """Yield the data of all members of `archive`, a RAR or zip, end to end.

    The caller must verify checksums, and stop at the total size: after that, libarchive reports a false error for a
    RAR5 member whose last block has no output (libarchive's issue 3352).
    """
    if library := load_library():
        with closing(_read_with_library(library, archive, is_seekable=False)) as entries:
            for _, chunks in entries:
                yield from chunks
    else:
        with _run_program([_require_program(needs_lzma=False), "-xOf", "-"], archive) as output:
            yield from iter(partial(output.read1, CHUNK_SIZE), b"")


def convert_7z_to_tar(archive: Blob) -> Chunks:
    """Yield a tar with the members of the 7z `archive`. It raises `DamagedError` by its end if a CRC is wrong."""
    library = load_library()
    entries = _read_with_library(library, archive, is_seekable=True) if library else _read_7z_with_program(archive)
    is_empty = True
    with closing(entries):
        for info, chunks in entries:
            is_empty = False
            yield _build_tar_header(info)
            yield from chunks
            yield bytes(-info.size % tarfile.BLOCKSIZE)
    if is_empty and archive.size > EMPTY_7Z_SIZE:  # which is what an unfinished 7z looks like to libarchive
        raise DamagedError("its index is missing")
    yield bytes(2 * tarfile.BLOCKSIZE)


def _build_tar_header(info: tarfile.TarInfo) -> bytes:
    """Omit all other fields, so that a member has the same offset with either backend."""
    header = tarfile.TarInfo(info.name.rstrip("/"))
    header.size = info.size
    header.type = tarfile.REGTYPE if info.isfile() else tarfile.DIRTYPE if info.isdir() else tarfile.SYMTYPE
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _read_with_library(library: Any, archive: Blob, is_seekable: bool) -> Entries:
    file, buffer = open_stream(archive), ctypes.create_string_buffer(CHUNK_SIZE)
    callback_errors: list[BaseException] = []

    def call_safely(function: Callable[..., int], *args: Any) -> int:
        try:
            return function(*args)
        except BaseException as error:  # it cannot propagate through the C library
            callback_errors.append(error)
            return -1

    def build_error(cause: str) -> BaseException:
        return callback_errors[0] if callback_errors else DamagedError(f"it cannot be unpacked: {cause.strip()}")

    def read_data(handle: int, size: int) -> Iterator[bytes]:
        # The wrapper's reader only logs a failed CRC, and loses the last bytes if the read after them fails.
        read = library.ffi.libarchive["archive_read_data"]
        read.argtypes, read.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t], ctypes.c_ssize_t
        # Without the read after `size`, a solid RAR5 member that ends at the window's end corrupts the next one.
        while 0 < (count := read(handle, buffer, min(size, CHUNK_SIZE) or 1)) <= size:
            size -= count
            yield ctypes.string_at(buffer, count)
        if count or size:
            cause = library.ffi.error_string(handle) or b"it is corrupt or cut short"
            raise build_error(cause.decode("utf-8", "replace"))

    methods = {name: partial(call_safely, getattr(file, name)) for name in ("readinto", "seek", "tell")}
    stream = SimpleNamespace(**methods, seekable=lambda: is_seekable)
    try:
        with library.stream_reader(stream, filter_name="none", block_size=CHUNK_SIZE) as reader:
            for entry in reader:
                name = entry.pathname or ""
                info = tarfile.TarInfo(name if isinstance(name, str) else name.decode("utf-8", "replace"))
                info.type = tarfile.REGTYPE if entry.isfile else tarfile.DIRTYPE if entry.isdir else tarfile.SYMTYPE
                info.size = (entry.size or 0) if entry.isfile else 0
                yield info, read_data(reader._pointer, info.size)
    except library.ArchiveError as error:
        raise build_error(str(error.msg or "it is corrupt or cut short")) from None
    if callback_errors:
        raise callback_errors[0]


def _read_7z_with_program(archive: Blob) -> Entries:
    """bsdtar needs a 7z as one seekable file, so any other is copied to the temporary directory."""
    program = _require_program(needs_lzma=True)
    with ExitStack() as stack:
        if isinstance(archive, LocalFile):
            path = archive.paths[0].absolute()
        else:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "archive.7z")
            with path.open("wb") as file:
                file.writelines(archive.read_chunks(0, archive.size))
        # Conversion ignores a wrong CRC and does not give the cause of a failure. Extraction, below, does both.
        conversion_error = None
        try:
            with (
                _run_program([program, "-cf", "-", "--format", "pax", f"@{path}"]) as output,
                tarfile.open(fileobj=output, mode="r|", bufsize=CHUNK_SIZE, encoding="utf-8") as tar,
            ):
                for info in tar:
                    yield info, _read_tar_data(tar, info)
        except (DamagedError, tarfile.TarError) as error:
            conversion_error = error
        with _run_program([program, "-xOf", str(path)]):
            pass
        if conversion_error:
            raise DamagedError(f"bsdtar cannot convert it: {conversion_error}")


def _read_tar_data(tar: tarfile.TarFile, info: tarfile.TarInfo) -> Iterator[bytes]:
    try:
        if info.isfile() and (file := tar.extractfile(info)):
            yield from iter(partial(file.read, CHUNK_SIZE), b"")
    except tarfile.TarError as error:
        raise DamagedError("it cannot be unpacked: it is corrupt or cut short") from error


@contextmanager
def _run_program(command: list[str], standard_input: Blob | None = None) -> Iterator[io.BufferedReader]:
    """Run bsdtar and yield its output. After the block, discard the rest and raise `DamagedError` if it failed."""
    input_errors: list[Exception] = []

    def write_input(pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # the program may exit before it has read everything
            for data in read_input():
                pipe.write(data)

    def read_input() -> Iterator[bytes]:
        try:
            if standard_input:
                yield from iter(partial(open_stream(standard_input).read, CHUNK_SIZE), b"")
        except Exception as error:
            input_errors.append(error)

    environment = os.environ | {"LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment
        ) as process,
    ):
        writer = threading.Thread(target=write_input, args=(process.stdin,), daemon=True)
        writer.start()
        try:
            yield (output := cast(io.BufferedReader, process.stdout))
            while output.read(CHUNK_SIZE):
                pass
            process.wait()
        finally:
            process.kill()
            writer.join()
        if input_errors:
            raise input_errors[0]
        log.seek(0)
        lines = [line for line in log.read().decode("utf-8", "replace").splitlines() if line.strip()]
        messages = [line for line in lines if not _HARMLESS_WARNING.search(line)]
        if messages or process.returncode:
            cause = (
                messages[0].removeprefix("0: ") if messages else f"{command[0]} exited with status {process.returncode}"
            )
            raise DamagedError(f"it cannot be unpacked: {cause}")
