"""List a tar, plain or inside a compressed stream."""

import tarfile
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from uavbench.errors import DamagedError
from uavbench.sources.blobs import Blob, Concatenation, Extent, InMemory, Zeros, open_headers
from uavbench.sources.checksums import Crc32
from uavbench.sources.members import Listing, Member, UnreadableMember, build_truncation_error, read_verified

# Listing a compressed tar retains its small metadata files, so that reading them takes no further pass.
METADATA_SUFFIXES = (".sigmf-meta", ".xml", ".txt", ".csv")
MAX_METADATA_SIZE, MAX_TOTAL_METADATA_SIZE = 1 << 20, 128 << 20


def list_members(archive: Blob) -> Listing:
    """Yield the members of the tar `archive`, reading only its headers. `DamagedError` follows the sound members."""
    try:
        with tarfile.open(fileobj=open_headers(archive), mode="r:", encoding="utf-8", errors="replace") as file:
            for info in file:
                if info.isfile():
                    yield Member(info.name, info.size, (int(info.mtime),), _locate_data(archive, info))
                elif not info.isdir():
                    yield UnreadableMember(info.name, None)
            # tarfile takes a corrupt or missing header for the end.
            if archive.read_header(file.offset, file.offset + tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end mark")
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise build_truncation_error(error) from error


def _locate_data(archive: Blob, info: tarfile.TarInfo) -> Blob:
    parts: list[Extent | Blob] = []
    position, data_offset = 0, info.offset_data
    for start, size in cast(Iterable[tuple[int, int]], [(0, info.size)] if info.sparse is None else info.sparse):
        if size < 0 or (size and start < position):
            raise tarfile.ReadError(f"{info.name} has an invalid size or sparse map")
        if size:
            parts += [*[Zeros(start - position)] * (start > position), Extent(archive, data_offset, size)]
            position, data_offset = start + size, data_offset + size
    return Concatenation(*parts, *[Zeros(info.size - position)] * (info.size > position))


def scan_members(stream: Blob) -> Listing:
    """Yield the members of the tar in the sequential blob `stream`, with the CRC of each as its version."""
    capacity = MAX_TOTAL_METADATA_SIZE
    for member in list_members(stream):
        if isinstance(member, Member):
            is_retained = member.name.lower().endswith(METADATA_SUFFIXES)
            is_retained &= member.size <= min(MAX_METADATA_SIZE, capacity)
            crc32, chunks = Crc32(), []
            try:
                for data in read_verified(member):
                    crc32.update(data)
                    chunks += [data] * is_retained
            except DamagedError as error:
                raise build_truncation_error(f"at its member {member.name}, {error}") from error
            capacity -= member.size * is_retained
            packed = InMemory(b"".join(chunks)) if is_retained else member.packed
            member = replace(member, version=(crc32.value,), packed=packed, checksum=(Crc32, crc32.digest()))
        yield member
