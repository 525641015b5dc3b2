"""Identify an archive's format by its signature, and list its members."""

from collections.abc import Sequence
from itertools import islice

from uavbench import console
from uavbench.errors import DamagedError
from uavbench.sources import libarchive_backend, members, streams, tar_format, zip_format
from uavbench.sources.blobs import Blob
from uavbench.sources.members import Listing, Member

MAX_MEMBERS = 1_000_000
SEVEN_ZIP_SIGNATURE = b"7z\xbc\xaf\x27\x1c"


def list_members(volumes: Sequence[Blob], description: str, containers: Sequence[Member] = ()) -> Listing:
    """Yield the members of an archive in the order of their data.

    Only headers are read, except from a 7z, a compressed tar or a nested tar.

    Args:
        volumes: The whole archive, or the volumes of a RAR or zip.
        description: The archive's name in messages.
        containers: The members of another archive that `volumes` are the data of.

    Raises:
        DamagedError: The archive is corrupt or incomplete. Any members yielded before are sound.
    """
    archive = volumes[0]
    signature = archive.read_header(0, 512)
    if signature.startswith(b"Rar!"):
        from uavbench.sources import rar_format

        yield from rar_format.list_members(volumes)
    elif signature[257:262] == b"ustar":
        for container in containers:  # a tar has no checksums of its own
            members.verify_checksum(container)
        yield from tar_format.list_members(archive)
    elif signature.startswith(b"PK"):
        yield from zip_format.list_members(volumes)
    elif signature.startswith((SEVEN_ZIP_SIGNATURE, *streams.COMPRESSORS)):
        console.say(f"{description} is read through once to list it.")
        is_7z = signature.startswith(SEVEN_ZIP_SIGNATURE)
        yield from _list_stream(archive, libarchive_backend.convert_7z_to_tar if is_7z else streams.decompress_file)
    else:
        raise DamagedError("it is not a RAR, zip, 7z or tar archive")


def _list_stream(archive: Blob, decoder: streams.Decoder) -> Listing:
    """Yield nothing until the whole stream is decoded, since its checksum is verified only at its end."""
    stream = streams.DecodedStream(archive, decoder)
    if stream.read_header(0, 4) in (b"Rar!", b"PK\x03\x04"):
        stream.size = sum(map(len, stream.read_chunks(0, stream.size)))
        yield from list_members([stream], "")
        return
    entries = list(islice(tar_format.scan_members(stream), MAX_MEMBERS + 1))
    if len(entries) <= MAX_MEMBERS:
        stream.read_bytes(stream.size - 1, stream.size)
    yield from entries
