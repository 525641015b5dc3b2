"""Recognize archives by their file names, and group the volumes of each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from uavbench.errors import DamagedError
from uavbench.sources.blobs import Blob, Concatenation

ARCHIVE_NAME = re.compile(r"(.*?)\.(?:rar|zip|7z|tgz|tar|sigmf)(?:\.gz|\.bz2|\.xz)?(?:\.\d{3})?", re.IGNORECASE)
_NUMBERED_PIECE = re.compile(r"(.*)\.(\d{3})")
_RAR_PART = re.compile(r"(.*)\.part(\d+)\.rar", re.IGNORECASE)
_OLD_RAR_VOLUME = re.compile(r"(.*)\.(?:rar|([r-z])(\d\d))", re.IGNORECASE)
_ZIP_VOLUME = re.compile(r"(.*)\.(?:zip|z(\d\d+))", re.IGNORECASE)
_LAST = 1 << 62  # the number of a split zip's `.zip`


@dataclass(frozen=True)
class VolumeSet:
    """The files that make up one archive."""

    stem: str  # their common path, without extensions
    scheme: str  # "single", "pieces" (x.zip.001), "zip" (x.z01), "part" (x.part1.rar) or "old" (x.r00)
    names: dict[int, str]  # by volume number, from 1, in order

    @property
    def name(self) -> str:
        """The name of the file that a user would open."""
        return self.names.get(_LAST) or next(iter(self.names.values()))

    def open_volumes(self, get_blob: Callable[[str], Blob]) -> list[Blob]:
        """Return the volumes, given the blob of each name. Raise `DamagedError` if their numbers have a gap."""
        numbers = [number for number in self.names if number != _LAST]
        remedy = "put all volumes in one directory"
        if missing := [expected for expected, number in enumerate(numbers, start=1) if number != expected]:
            raise DamagedError(f"volume {missing[0]} of this archive is missing; {remedy}")
        if self.scheme == "zip" and _LAST not in self.names:
            raise DamagedError(f"it is a volume of a zip whose .zip file is missing; {remedy}")
        blobs = list(map(get_blob, self.names.values()))
        return [Concatenation(*blobs)] if self.scheme == "pieces" else blobs


def group_volumes(names: Iterable[str], get_blob: Callable[[str], Blob]) -> Iterator[VolumeSet]:
    """Yield the archives among the files `names`, in the order of their first files.

    Args:
        names: Paths with forward slashes.
        get_blob: Gives a file's data. Only a file that may be a RAR volume is read.
    """
    names = list(names)
    old_rar_stems = {match[1] for name in names if (match := _OLD_RAR_VOLUME.fullmatch(name)) and match[2]}
    groups: dict[tuple[str, str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        archive = ARCHIVE_NAME.fullmatch(name)
        if archive and (match := _NUMBERED_PIECE.fullmatch(name)):
            groups[archive[1], "pieces", match[1]][int(match[2])] = name
        elif match := _ZIP_VOLUME.fullmatch(name):
            groups[match[1], "zip", name[len(match[1]) + 1]][int(match[2] or _LAST)] = name
        elif (match := _RAR_PART.fullmatch(name)) and _is_rar_volume(name, get_blob):
            groups[match[1], "part", ""][int(match[2])] = name
        elif (
            (match := _OLD_RAR_VOLUME.fullmatch(name)) and match[1] in old_rar_stems and _is_rar_volume(name, get_blob)
        ):
            number = 2 + 100 * (ord(match[2].lower()) - ord("r")) + int(match[3]) if match[2] else 1
            groups[match[1], "old", ""][number] = name
        elif archive:
            groups[archive[1], "single", name][1] = name
    for (stem, scheme, _), volume_names in groups.items():
        yield VolumeSet(stem, scheme, dict(sorted(volume_names.items())))


def _is_rar_volume(name: str, get_blob: Callable[[str], Blob]) -> bool:
    """Independent archives and recordings may have the names of volumes."""
    from uavbench.sources import rar_format

    try:
        return rar_format.is_volume(get_blob(name))
    except OSError:
        return False
