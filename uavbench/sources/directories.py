"""List the files below a directory. A link never hides or renames what is also reachable without it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from uavbench.spreadsheets import clean

MAX_LINK_DEPTH = 40


@dataclass
class DirectoryListing:
    """The entries below a directory, by their relative path with forward slashes."""

    files: dict[str, Path] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)  # the reason; a directory's name ends with a slash
    faults: dict[str, str] = field(default_factory=dict)  # the reason


def get_exclusion_reason(name: str) -> str | None:
    """Return why a file or directory called `name` is never read, or None if it may be."""
    if name.startswith("."):
        return "it is hidden"
    return {"__MACOSX": "it holds macOS metadata", "uavbench-data": "it is uavbench's own output"}.get(name)


def list_directory(source: Path) -> DirectoryListing:
    """List everything below `source`, following the links to directories that are not listed otherwise."""
    walker = _Walker(source)
    walker.visit_directory(source)
    while walker.links:
        links, walker.links = walker.links, []
        followed: dict[Path, Path] = {}
        for link in sorted(links, key=lambda path: (len(_resolve_path(path).parts), _rank_link(path), path)):
            if _resolve_path(link.parent).is_relative_to(target := _resolve_path(link)):
                walker.exclude_directory(link, "it is a link to a directory that contains it")
                continue
            other_link = followed.setdefault(target, link)
            if other_link != link and _rank_link(other_link) == _rank_link(link) and walker.names[target][1]:
                walker.listing.faults[f"{walker.get_name(link)}/"] = (
                    f"it and {walker.get_name(other_link)} are links to one directory, whose name is therefore "
                    "ambiguous; remove one of them"
                )
            else:
                walker.visit_directory(link)
    return walker.listing


def find_redundant_links(paths: Mapping[str, Path]) -> dict[str, str]:
    """Return the exclusion reason of each link among `paths` whose file has a more direct name among them."""
    if not any(path.is_symlink() for path in paths.values()):
        return {}
    ranks = {name: _rank_link(path) for name, path in paths.items()}
    preferred_names: dict[Path, str] = {}
    reasons = {}
    for name in sorted(paths, key=ranks.__getitem__):
        preferred_name = preferred_names.setdefault(_resolve_path(paths[name]), name)
        if ranks[preferred_name] < ranks[name]:
            reasons[name] = f"it is a link to the same file as {preferred_name}"
    return reasons


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _rank_link(path: Path) -> tuple[int, bool]:
    """Return a key that sorts first the fewest links to follow, and then a link that has its target's name."""
    target, depth = path, 0
    while depth < MAX_LINK_DEPTH and (target.is_symlink() or target.is_junction()):
        target, depth = target.parent / target.readlink(), depth + 1
    return depth, target.name != path.name


class _Walker:
    def __init__(self, source: Path) -> None:
        self.source, self.listing = source, DirectoryListing()
        self.links: list[Path] = []  # to directories, not followed yet
        self.names: dict[Path, tuple[str, bool]] = {}  # by real path: the listed name, and whether that is a link

    def get_name(self, path: Path) -> str:
        return path.relative_to(self.source).as_posix()

    def exclude_directory(self, path: Path, reason: str) -> None:
        self.listing.excluded[f"{self.get_name(path)}/"] = reason

    def visit_directory(self, directory: Path) -> None:
        name = self.get_name(directory)
        is_link = directory.is_symlink() or directory.is_junction()
        first_name, _ = self.names.setdefault(_resolve_path(directory), (name, is_link))
        if first_name != name:
            return self.exclude_directory(directory, f"it is the same directory as {first_name}/")
        if (directory / "iq.zarr").is_dir():
            return self.exclude_directory(directory, "it is a uavbench store")
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: (clean(entry.name) != entry.name, entry.name))
        for entry in entries:
            path, is_link = Path(entry.path), entry.is_symlink() or entry.is_junction()
            is_directory = path.is_dir() if is_link else entry.is_dir()
            if reason := get_exclusion_reason(entry.name):
                self.listing.excluded[self.get_name(path) + "/" * is_directory] = reason
            elif is_directory:
                (self.links.append if is_link else self.visit_directory)(path)
            elif path.exists() and not path.is_file() if is_link else not entry.is_file():
                self.listing.excluded[self.get_name(path)] = "it is not a regular file"
            else:
                self._add_file(path)

    def _add_file(self, path: Path) -> None:
        """Names that differ only in Unicode normalization or outer whitespace belong to different files."""
        name = self.get_name(path)
        self.listing.files[name if clean(name) in self.listing.files else clean(name)] = path
