"""List a RAR4 or RAR5 archive, in one or several volumes.

A stored member is read directly. A compressed one, or a solid run of them, is given to libarchive as a single-volume
archive with new headers, so libarchive never handles volumes, names or service blocks.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import rarfile

from uavbench.errors import DamagedError
from uavbench.sources.blobs import Blob, Chunks, Concatenation, Extent, InMemory, open_headers
from uavbench.sources.checksums import Blake2sp, Checksum, Crc32
from uavbench.sources.libarchive_backend import decode_members
from uavbench.sources.members import ENCRYPTED, Listing, Member, UnreadableMember, build_truncation_error
from uavbench.sources.streams import DecodedStream

RAR4_SIGNATURE, RAR5_SIGNATURE = b"Rar!\x1a\x07\x00", b"Rar!\x1a\x07\x01\x00"
PADDING = InMemory(bytes(16))  # libarchive reads a few bytes past a header
RAR3_METHOD_VERSION = 29
UNSUPPORTED = "libarchive reads neither a solid RAR4 nor the compression of RAR 2 and earlier; unpack it yourself"
SIGNATURE_READ_SIZE = 128  # includes the main header


class _HeadersOnly:
    def process_entry(self, file: object, header: object) -> None:
        """Skip rarfile's handling of comments, which runs an external program."""


class _Rar4Parser(_HeadersOnly, rarfile.RAR3Parser):
    pass


class _Rar5Parser(_HeadersOnly, rarfile.RAR5Parser):
    pass


class _Payload(NamedTuple):
    """A compressed RAR5 file."""

    packed: Blob
    size: int
    compression_flags: int


@dataclass
class _File:
    header: Any  # that of its last part, which has the checksum of the whole file
    extents: list[Extent]
    is_solid: bool

    @property
    def is_compressed(self) -> bool:
        header = self.header
        return header.compress_type != rarfile.RAR_M0 and header.file_size > 0 and not header.file_redir

    def create_payload(self) -> _Payload:
        return _Payload(Concatenation(*self.extents), self.header.file_size, self.header.file_compress_flags)


def _parse_headers(volume: Blob) -> tuple[list[Any], Any]:
    """Return the headers of one volume up to the first error, and the parser."""
    headers: list[Any] = []
    parser_class = _Rar5Parser if volume.read_header(0, 8) == RAR5_SIGNATURE else _Rar4Parser
    parser = parser_class(open_headers(volume), None, True, rarfile.DEFAULT_CHARSET, False, headers.append, 0, True)
    try:
        parser.parse()
    except (rarfile.Error, ValueError, OverflowError, IndexError) as error:
        raise build_truncation_error(error) from error
    return headers, parser


def is_volume(blob: Blob) -> bool:
    """Return whether `blob` is a volume of a multi-volume RAR, according to its main header."""
    try:
        headers, _ = _parse_headers(InMemory(blob.read_header(0, SIGNATURE_READ_SIZE)))
    except DamagedError:
        return False
    return any(header.type == rarfile.RAR_BLOCK_MAIN and header.flags & rarfile.RAR_MAIN_VOLUME for header in headers)


def list_members(volumes: Sequence[Blob]) -> Listing:
    """Yield the members of the RAR in `volumes`, reading only its headers. `DamagedError` follows the sound members."""
    run: list[_File] = []  # a compressed file that does not depend on earlier ones, and the files up to the next such
    try:
        for file in _join_parts(volumes):
            if file.is_compressed and not file.is_solid:
                yield from _list_run(run)
                run = []
            run.append(file)
    except DamagedError:
        yield from _list_run(run)
        raise
    yield from _list_run(run)


def _join_parts(volumes: Sequence[Blob]) -> Iterator[_File]:
    remedy = "put all volumes, under their original names, in one directory and give that as --source"
    unfinished: _File | None = None
    has_next_volume = False
    for index, volume in enumerate(volumes):
        headers, parser = _parse_headers(volume)
        if parser.needs_password():
            raise DamagedError(ENCRYPTED)
        for header in headers:
            if getattr(header, "main_volume_number", None) not in (None, index):
                raise DamagedError(f"volume {index + 1} of this RAR is missing; {remedy}")
            if header.type != rarfile.RAR_BLOCK_FILE or header.is_dir():
                continue
            expected_name = unfinished.header.filename if unfinished else None
            if expected_name != (header.filename if header.flags & rarfile.RAR_FILE_SPLIT_BEFORE else None):
                raise DamagedError(f"a volume with part of {expected_name or header.filename} is missing; {remedy}")
            file = unfinished or _File(header, [], bool(header.flags & rarfile.RAR_FILE_SOLID))
            file.header = header
            file.extents.append(Extent(volume, header.data_offset, header.add_size))
            unfinished = file if header.flags & rarfile.RAR_FILE_SPLIT_AFTER else None
            if not unfinished and header.data_offset + header.add_size <= volume.size:
                yield file
        last = headers[-1] if headers else None
        has_end = last and last.type == rarfile.RAR_BLOCK_ENDARC
        # RAR4 needs no end block.
        is_exact = last and isinstance(parser, _Rar4Parser) and last.data_offset + last.add_size == volume.size
        if parser.strerror() or not (has_end or is_exact):
            raise build_truncation_error(f"members may be missing from volume {index + 1} of {len(volumes)}")
        has_next_volume = bool(has_end and headers[-1].flags & rarfile.RAR_ENDARC_NEXT_VOLUME)
    if unfinished or has_next_volume:
        raise DamagedError(f"volume {len(volumes) + 1} of this RAR is missing; {remedy}")


def _list_run(run: list[_File]) -> Listing:
    is_rar5 = bool(run) and isinstance(run[0].header, rarfile.Rar5Info)
    payloads = [file.create_payload() for file in run if file.is_compressed and is_rar5]
    archive = _build_rar5(payloads)
    stream = DecodedStream(archive, partial(_decode_solid, payloads), sum(payload.size for payload in payloads))
    offset = 0
    for file in run:
        header, decoder = file.header, None
        packed: Blob = Concatenation(*file.extents)
        if file.is_compressed and len(payloads) > 1:
            packed = Concatenation(Extent(stream, offset, header.file_size))
            offset += header.file_size
        elif file.is_compressed:
            packed, decoder = archive if is_rar5 else _build_rar4(header, packed), decode_members
        if getattr(header, "file_version", None):
            continue
        if not header.is_file() or header.file_redir:
            yield UnreadableMember(header.filename, None)
        elif file.is_compressed and not is_rar5 and (file.is_solid or header.extract_version < RAR3_METHOD_VERSION):
            yield UnreadableMember(header.filename, UNSUPPORTED)
        else:
            version = header.CRC or 0, int.from_bytes(header.blake2sp_hash or b"")
            yield Member(header.filename, header.file_size, version, packed, decoder, _get_checksum(header))


def _decode_solid(payloads: list[_Payload], archive: Blob) -> Chunks:
    """Yield the data of the solid run `payloads`, of which `archive` is built.

    If a file's last block has no output, libarchive fails at that file's end (its issue 3352). Decoding then restarts
    with that block, which may hold Huffman tables, moved to the start of the next file.
    """
    indexes_by_end = {end: index for index, end in enumerate(accumulate(payload.size for payload in payloads[:-1]))}
    payloads, position = list(payloads), 0
    while True:
        try:
            with closing(decode_members(archive)) as chunks:
                offset = 0
                for data in chunks:
                    if (offset := offset + len(data)) > position:
                        data, position = data[max(len(data) - (offset - position), 0) :], offset
                        yield data
        except DamagedError:
            if position not in indexes_by_end:
                raise
        if (index := indexes_by_end.pop(position, None)) is None:
            return
        current, following = payloads[index : index + 2]
        split = _find_last_block(current.packed)
        last_block = Extent(current.packed, split, current.packed.size - split)
        payloads[index] = current._replace(packed=Concatenation(Extent(current.packed, 0, split)))
        payloads[index + 1] = following._replace(packed=Concatenation(last_block, following.packed))
        archive = _build_rar5(payloads)


def _find_last_block(packed: Blob) -> int:
    """Return the offset of the last block. A block starts with flags, a checksum, and its size in 1 to 3 bytes."""
    start = end = 0
    while len(header := packed.read_bytes(end, end + 5)) > 2:
        width = 1 + (header[0] >> 3 & 3)
        start, end = end, end + 2 + width + int.from_bytes(header[2 : 2 + width], "little")
    return start


def _get_checksum(header: Any) -> Checksum | None:
    if header.blake2sp_hash:
        return Blake2sp, header.blake2sp_hash
    return None if header.CRC is None else (Crc32, header.CRC.to_bytes(4))


def _encode_vint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_vint(value >> 7)


def _build_rar5(payloads: list[_Payload]) -> Blob:
    def build_block(*fields: int) -> Blob:
        body = b"".join(map(_encode_vint, fields))
        block = _encode_vint(len(body)) + body
        return InMemory(struct.pack("<I", zlib.crc32(block)) + block)

    main_flags = rarfile.RAR5_MAIN_FLAG_SOLID if len(payloads) > 1 else 0
    parts = [InMemory(RAR5_SIGNATURE), build_block(rarfile.RAR5_BLOCK_MAIN, 0, main_flags)]
    for index, (packed, size, compression_flags) in enumerate(payloads):
        common_fields = rarfile.RAR5_BLOCK_FILE, rarfile.RAR5_BLOCK_FLAG_DATA_AREA, packed.size
        compression_flags &= ~(0 if index else rarfile.RAR5_COMPR_SOLID)
        # No time or checksum; the size; the mode of a regular file; the method; written on Unix; the name "0".
        parts += [build_block(*common_fields, 0, size, 0o100644, compression_flags, 1, 1, ord("0")), packed]
    return Concatenation(*parts, build_block(rarfile.RAR5_BLOCK_ENDARC, 0, 0), PADDING)


def _build_rar4(header: Any, packed: Blob) -> Blob:
    def build_block(block_type: int, flags: int, body: bytes) -> Blob:
        block = struct.pack("<BHH", block_type, flags, 7 + len(body)) + body
        return InMemory(struct.pack("<H", zlib.crc32(block) & 0xFFFF) + block)

    high_words, low_words = zip(divmod(packed.size, 1 << 32), divmod(header.file_size, 1 << 32))
    flags = header.flags & rarfile.RAR_FILE_DICTMASK | rarfile.RAR_FILE_LARGE | rarfile.RAR_LONG_BLOCK
    method = header.extract_version, header.compress_type
    fields = struct.pack(
        "<IIBI4xBBHIII", *low_words, rarfile.RAR_OS_UNIX, header.CRC, *method, 1, 0o100644, *high_words
    )
    return Concatenation(
        InMemory(RAR4_SIGNATURE),
        build_block(rarfile.RAR_BLOCK_MAIN, 0, bytes(6)),
        build_block(rarfile.RAR_BLOCK_FILE, flags, fields + b"0"),
        packed,
        build_block(rarfile.RAR_BLOCK_ENDARC, 0, b""),
        PADDING,
    )
