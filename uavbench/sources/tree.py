"""All the files of a source, with archives standing in for the directories that they would unpack to."""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from uavbench import console
from uavbench.errors import DamagedError, UavbenchError
from uavbench.sources import directories, listing, members
from uavbench.sources.blobs import Blob, LocalFile
from uavbench.sources.libarchive_backend import MissingBackendError
from uavbench.sources.members import Content, Member, UnreadableMember
from uavbench.sources.volumes import ARCHIVE_NAME, VolumeSet, group_volumes
from uavbench.spreadsheets import clean

MAX_DEPTH = 3  # of archives inside one another, the outermost included
TOO_DEEP = f"it is an archive inside {MAX_DEPTH} others, which is the limit; unpack the outermost one"


class ShadowedMember(NamedTuple):
    """A member with the path and size of a file on disk, which may be its unpacked copy."""

    path: str
    member: Member
    archive: str
    file_name: str  # of the file on disk


@dataclass
class Tree:
    """The files of a source."""

    source: Path | str  # a str is a URL
    files: dict[str, Content] = field(default_factory=dict)  # by their path from the top, with forward slashes
    archives: dict[str, str] = field(default_factory=dict)  # the archive that each member's name came from
    faults: dict[str, str] = field(default_factory=dict)  # archives and members that cannot be read, and why
    links: list[str] = field(default_factory=list)  # members that hold no data of their own
    excluded: dict[str, str] = field(default_factory=dict)  # hidden files, redundant links and the like, and why
    shadowed: list[ShadowedMember] = field(default_factory=list)  # these are not in `files`
    unpacked_paths: dict[str, str] = field(default_factory=dict)  # of the members whose path another file has
    top: str = ""  # the name of the directory that the paths start from

    def folders(self, name: str) -> tuple[str, ...]:
        """Return the directories above the file `name`, the nearest first, the top one included."""
        return *self.get_path(name).parts[-2::-1], self.top

    def get_path(self, name: str) -> PurePosixPath:
        """Return the path that the file `name` would have if all archives were unpacked."""
        return PurePosixPath(self.unpacked_paths.get(name, name))

    def add_member(self, path: str, member: Member, archive: str) -> None:
        """Add `member` under the name `path`, prefixed with `archive` if another file has that name."""
        name = path
        while name in self.files:
            name = f"{archive}/{name}"
        self.files[name], self.archives[name] = member, archive
        if name != path:
            self.unpacked_paths[name] = path


class _Entry(NamedTuple):
    parts: tuple[str, ...]  # of its path in the archive, with nested archives expanded
    member: Member | UnreadableMember
    nested_archive: tuple[str, ...] = ()  # the path of the outermost nested archive that contains it


def is_url(source: object) -> bool:
    """Return whether `source` is an HTTP or HTTPS URL."""
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def stem(source: Path | str) -> str:
    """Return the last component of `source`, without an archive's extension or a URL's query."""
    name = source.name if isinstance(source, Path) else source.partition("?")[0].rpartition("/")[2]
    return match[1] if (match := ARCHIVE_NAME.fullmatch(name)) else name


def survey(source: Path | str) -> Tree:
    """List `source`: a directory, a file, an archive or any of its volumes, or the URL of an archive.

    Raises:
        UavbenchError: `source` is an archive of which nothing can be read.
    """
    tree = Tree(source, top=stem(source))
    try:
        if isinstance(source, str):
            from uavbench.sources.remote import RemoteFile

            console.say(f"Listing {source}")
            _add_source_archive(tree, lambda: [RemoteFile(source)])
        elif source.is_dir():
            _add_directory(tree, source)
        elif volumes := _find_volumes(source):
            tree.top = volumes.stem
            _add_source_archive(tree, partial(volumes.open_volumes, lambda name: LocalFile(source.with_name(name))))
        else:
            tree.files[clean(source.name)], tree.top = source, source.parent.name
    finally:
        members.close_archives()
    tree.files = dict(sorted(tree.files.items()))
    return tree


def _find_volumes(path: Path) -> VolumeSet | None:
    def group_names(names: Sequence[str]) -> Iterator[VolumeSet]:
        return group_volumes(names, lambda name: LocalFile(path.with_name(name)))

    if not any(group_names([path.name])):
        return None
    prefix = path.name.partition(".")[0]
    siblings = sorted({path.name, *(sibling.name for sibling in path.parent.glob(f"{glob.escape(prefix)}.*"))})
    return next((volumes for volumes in group_names(siblings) if path.name in volumes.names.values()), None)


def _add_directory(tree: Tree, source: Path) -> None:
    directory = directories.list_directory(source)
    paths, tree.excluded, tree.faults = directory.files, directory.excluded, directory.faults

    def open_file(name: str) -> Blob:
        return LocalFile(paths[name])

    archives = list(group_volumes(paths, open_file))
    volume_names = {name for volumes in archives for name in volumes.names.values()}
    tree.files |= {name: path for name, path in paths.items() if name not in volume_names}
    tree.excluded |= directories.find_redundant_links({volumes.name: paths[volumes.name] for volumes in archives})
    for volumes in (volumes for volumes in archives if volumes.name not in tree.excluded):
        reader = _ArchiveReader(str(paths[volumes.name]))
        entries, fault = reader.read(partial(volumes.open_volumes, open_file))
        tree.excluded |= {f"{volumes.name}/{name}": reason for name, reason in reader.excluded.items()}
        if fault:
            tree.faults[volumes.name] = fault
        elif not entries:
            tree.excluded[volumes.name] = "it is an archive with no file to read"
        parent, mount_point = volumes.stem.split("/")[:-1], _get_mount_point(volumes, entries)
        for parts, member, _ in entries:
            _add_member(tree, "/".join((*mount_point, *parts)), member, volumes.name, "/".join((*parent, *parts)))


def _add_source_archive(tree: Tree, open_volumes: Callable[[], Sequence[Blob]]) -> None:
    reader = _ArchiveReader(str(tree.source))
    entries, fault = reader.read(open_volumes)
    tree.excluded |= reader.excluded
    if fault and not entries:
        raise UavbenchError(f"{tree.source}: {fault.rstrip('.')}.")
    if fault:
        tree.faults[tree.top] = fault
    # A directory that only wraps the dataset is not a class of it. Each level of nesting may add one.
    depth = min((len(entry.member.indexes) for entry in entries if isinstance(entry.member, Member)), default=1)
    wrapper_count = 0
    while wrapper_count < depth and _has_wrapper([entry.parts[wrapper_count:] for entry in entries]):
        tree.top = entries[0].parts[wrapper_count]
        wrapper_count += 1
    for parts, member, nested_archive in entries:
        path = "/".join(parts[wrapper_count:])
        _add_member(tree, path, member, "/".join(nested_archive[wrapper_count:]) or tree.top, path)


def _has_single_directory(paths: Sequence[tuple[str, ...]]) -> bool:
    return len({parts[0] for parts in paths}) == 1 and all(len(parts) > 1 for parts in paths)


def _has_wrapper(paths: Sequence[tuple[str, ...]]) -> bool:
    return _has_single_directory(paths) and any(parts[2:] or parts[1].lower() == "labels.csv" for parts in paths)


def _get_mount_point(volumes: VolumeSet, entries: Sequence[_Entry]) -> tuple[str, ...]:
    """An archive stands for the single directory that it holds, or else for a directory of its own name."""
    parts = tuple(volumes.stem.split("/"))
    return parts[:-1] if _has_single_directory([entry.parts for entry in entries]) else parts


def _add_member(tree: Tree, path: str, member: Member | UnreadableMember, archive: str, in_place_path: str) -> None:
    if isinstance(member, UnreadableMember):
        if member.reason:
            tree.faults[path] = member.reason
        else:
            tree.links.append(path)
        return
    for name in (path, in_place_path):
        if isinstance(file := tree.files.get(name), Path) and members.size(file) == member.size:
            tree.shadowed.append(ShadowedMember(path, member, archive, name))
            return
    tree.add_member(path, member, archive)


class _ArchiveReader:
    """Lists one outermost archive, and the archives inside it."""

    def __init__(self, location: str) -> None:
        self.location, self.member_counter = location, count()
        self.excluded: dict[str, str] = {}  # the reason, by the path in the outermost archive

    def read(
        self, open_volumes: Callable[[], Sequence[Blob]], containers: Sequence[Member] = ()
    ) -> tuple[list[_Entry], str | None]:
        """Return the entries of an archive whose volumes are the members `containers`, and why any are missing."""
        parents = (*containers[0].parents, containers[0].name) if containers else ()
        indexes = containers[0].indexes if containers else ()
        entries, fault = [], None
        volumes: Sequence[Blob] = ()
        try:
            volumes = open_volumes()
            for member in listing.list_members(
                volumes, str(containers[0] if containers else self.location), containers
            ):
                if (index := next(self.member_counter)) >= listing.MAX_MEMBERS:
                    raise DamagedError(f"it has more than {listing.MAX_MEMBERS:,} members, the limit for an archive")
                parts = tuple(part for part in re.split(r"[/\\]", clean(member.name)) if part not in ("", ".", ".."))
                if isinstance(member, Member):
                    member = replace(member, archive=self.location, parents=parents, indexes=(*indexes, index))
                if parts and not self._exclude_hidden(parents, parts):
                    entries.append(_Entry(parts, member))
        except (DamagedError, MissingBackendError, OSError) as error:
            fault = str(error)
            for volume in volumes[:1]:
                members.discard_listing(volume)
        return self._expand_archives(entries, len(parents) + 1), fault

    def _exclude_hidden(self, parents: tuple[str, ...], parts: tuple[str, ...]) -> bool:
        """Record the first component of the path `parts` that is never read, and return whether there is one."""
        for length, part in enumerate(parts, start=1):
            if reason := directories.get_exclusion_reason(part):
                self.excluded["/".join((*parents, *parts[:length])) + "/" * (length < len(parts))] = reason
                return True
        return False

    def _expand_archives(self, entries: list[_Entry], depth: int) -> list[_Entry]:
        files = {"/".join(entry.parts): entry.member for entry in entries if isinstance(entry.member, Member)}
        get_blob = cache(lambda name: files[name].create_blob())
        archives = list(group_volumes(files, get_blob))
        volume_members = {files[name] for volumes in archives for name in volumes.names.values()}
        entries = [entry for entry in entries if entry.member not in volume_members]
        if archives and depth == 1:
            console.say(f"Listing the {len(archives):,} archive(s) inside {self.location}")
        for volumes in archives:
            path, containers = tuple(volumes.name.split("/")), [files[name] for name in volumes.names.values()]
            nested_entries, fault = (
                self.read(partial(volumes.open_volumes, get_blob), containers) if depth < MAX_DEPTH else ([], TOO_DEEP)
            )
            mount_point = _get_mount_point(volumes, nested_entries)
            entries += [_Entry((*mount_point, *entry.parts), entry.member, path) for entry in nested_entries]
            if fault:
                entries.append(_Entry(path, UnreadableMember(volumes.name, fault)))
        return entries
