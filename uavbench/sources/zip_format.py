"""List a zip from its central directory, and decode its members."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate

from uavbench.errors import DamagedError
from uavbench.sources import libarchive_backend
from uavbench.sources.blobs import CHUNK_SIZE, Blob, Chunks, Concatenation, Extent, InMemory, open_headers, open_stream
from uavbench.sources.checksums import Crc32
from uavbench.sources.members import ENCRYPTED, Listing, Member, UnreadableMember, build_truncation_error
from uavbench.sources.streams import Decoder, report_corruption

LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, name length, extra field length
# Signature, last volume, and the central directory's volume, entry count, size and offset.
END_RECORD = struct.Struct("<4sHH2xHII2x")
ZIP64_LOCATOR = struct.Struct("<4sIQI")  # signature, the ZIP64 end record's volume and offset, volume count
ZIP64_END_RECORD = struct.Struct("<20xI8xQQQ")  # the central directory's volume, entry count, size and offset
END_SIGNATURE = b"PK\x05\x06"
DEFLATE64 = 9
INPUT_SIZE = 4096  # ZipExtFile decodes a whole read of bzip2 or LZMA input at once, at any compression ratio


class _MemberData(Blob):
    """The bytes after a local header. The header's length is read on first use, so listing does not need it."""

    def __init__(self, archive: Blob, header_offset: int, size: int) -> None:
        self.archive, self.header_offset, self.size = archive, header_offset, size
        self._inherit_origin([archive])

    @cached_property
    def data(self) -> Blob:
        header = self.archive.read_bytes(self.header_offset, self.header_offset + LOCAL_HEADER.size)
        signature, name_length, extra_length = LOCAL_HEADER.unpack(header.ljust(LOCAL_HEADER.size))
        if signature != b"PK\x03\x04":
            raise DamagedError("its header is missing, so its archive is corrupt or cut short there")
        offset = self.header_offset + LOCAL_HEADER.size + name_length + extra_length
        return Concatenation(Extent(self.archive, offset, self.size))

    def read_chunks(self, start: int, stop: int) -> Chunks:
        yield from self.data.read_chunks(start, stop)

    def read_header(self, start: int, stop: int) -> bytes:
        return self.data.read_header(start, stop)


def list_members(volumes: Sequence[Blob]) -> Listing:
    """Yield the members of a zip in the order of their data.

    Args:
        volumes: The whole archive, or `.z01`, `.z02` and so on, followed by `.zip`.

    Raises:
        DamagedError: The central directory is corrupt, or a volume is missing.
    """
    archive = Concatenation(*volumes)
    volume_offsets = [0, *accumulate(volume.size for volume in volumes[:-1])]
    try:
        central_directory, entry_count = _locate_central_directory(volumes, archive, volume_offsets)
        with zipfile.ZipFile(open_headers(central_directory or archive)) as file:
            entries = [
                (info.header_offset + (volume_offsets[info.volume] if central_directory else 0), info)
                for info in file.infolist()
            ]
        # zipfile does not notice entries lost to a corrupt length. Some writers let the 16-bit count wrap around.
        if entry_count != 0xFFFF and (len(entries) - entry_count) % 0x10000:
            raise zipfile.BadZipFile(f"it lists {len(entries):,} of its {entry_count:,} entries")
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError, IndexError, struct.error) as error:
        raise build_truncation_error(error) from error
    for offset, info in sorted(entries, key=lambda entry: entry[0]):
        if info.filename.endswith(("/", "\\")):
            continue
        if info.flag_bits & 1:
            yield UnreadableMember(info.filename, ENCRYPTED)
        elif stat.S_ISLNK(info.external_attr >> 16):
            yield UnreadableMember(info.filename, None)
        elif info.compress_type == DEFLATE64:
            yield UnreadableMember(info.filename, "it is compressed with Deflate64; unpack it yourself")
        elif offset < 0:
            raise build_truncation_error(f"{info.filename} has the offset {offset}")
        else:
            packed, checksum = _MemberData(archive, offset, info.compress_size), (Crc32, info.CRC.to_bytes(4))
            yield Member(info.filename, info.file_size, (info.CRC,), packed, _select_decoder(info), checksum)


def _locate_central_directory(
    volumes: Sequence[Blob], archive: Blob, volume_offsets: list[int]
) -> tuple[Blob | None, int]:
    """Return a split zip's central directory as a zip of its own (`zipfile` refuses volumes), and the entry count."""
    last = volumes[-1]
    for search_size in (128, 66_000):  # without a comment, and with the longest one
        tail = last.read_header(max(last.size - search_size, 0), last.size)
        if (index := tail.rfind(END_SIGNATURE, 0, len(tail) - END_RECORD.size + 4)) >= 0:
            break
    else:
        raise zipfile.BadZipFile("it has no end record")
    _, last_volume, volume, entry_count, size, offset = END_RECORD.unpack_from(tail, index)
    locator = tail[max(index - ZIP64_LOCATOR.size, 0) : index].rjust(ZIP64_LOCATOR.size)
    signature, record_volume, record_offset, volume_count = ZIP64_LOCATOR.unpack(locator)
    is_zip64 = signature == b"PK\x06\x07"
    volume_count = max(volume_count, 1) if is_zip64 else last_volume + 1
    if volume_count == 1:
        return None, entry_count
    if volume_count != len(volumes):
        raise DamagedError(
            f"it is a zip in {volume_count} volumes, but {len(volumes)} are there; download .z01 to "
            f".z{volume_count - 1:02} and the .zip into one directory"
        )
    if is_zip64:
        start = volume_offsets[record_volume] + record_offset
        record = archive.read_header(start, start + ZIP64_END_RECORD.size)
        volume, entry_count, size, offset = ZIP64_END_RECORD.unpack(record)
    end_record = InMemory(END_RECORD.pack(END_SIGNATURE, 0, 0, 0, size, 0))
    return Concatenation(Extent(archive, volume_offsets[volume] + offset, size), end_record), entry_count


def _select_decoder(info: zipfile.ZipInfo) -> Decoder | None:
    if info.compress_type == zipfile.ZIP_STORED:
        return None
    if info.compress_type == zipfile.ZIP_DEFLATED:
        return _inflate
    decoder = _decode_with_zipfile if info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA) else _decode_rare
    return partial(decoder, info.compress_type, info.file_size, info.CRC)


def _inflate(packed: Blob) -> Chunks:
    file, decompressor = open_stream(packed), zlib.decompressobj(-zlib.MAX_WBITS)
    with report_corruption():
        while not decompressor.eof:
            compressed = decompressor.unconsumed_tail or file.read(CHUNK_SIZE // 4)
            if not (data := decompressor.decompress(compressed, CHUNK_SIZE)) and not compressed:
                return
            yield data


def _decode_with_zipfile(method: int, size: int, crc32: int, packed: Blob) -> Chunks:
    info = zipfile.ZipInfo()
    info.compress_type, info.compress_size, info.file_size, info.CRC = method, packed.size, size, crc32
    try:
        with report_corruption(), zipfile.ZipExtFile(open_stream(packed), "r", info) as file:
            while data := file.read1(INPUT_SIZE):
                yield data
    except zipfile.BadZipFile as error:
        raise DamagedError("its CRC is wrong, so its archive is corrupt there") from error


def _decode_rare(method: int, size: int, crc32: int, packed: Blob) -> Chunks:
    """Decode xz, Zstandard or PPMd, as the only member of a ZIP64 stream."""
    header = struct.pack("<4sHHH4xIIIHH", b"PK\x03\x04", 63, 0, method, crc32, 0xFFFFFFFF, 0xFFFFFFFF, 1, 20)
    header += b"0" + struct.pack("<HHQQ", 1, 16, size, packed.size)
    end_record = END_RECORD.pack(END_SIGNATURE, 0, 0, 0, 0, 0)
    return libarchive_backend.decode_members(Concatenation(InMemory(header), packed, InMemory(end_record)))
