"""What every dataset shares."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, ClassVar

from uavbench.errors import DamagedError
from uavbench.formats.base import Source
from uavbench.schema import UNKNOWN, Recipe, Schema
from uavbench.sources import members
from uavbench.sources.members import Member
from uavbench.sources.tree import Tree

RESERVED_LABELS = (UNKNOWN, "(idle)")  # the decisions that are not classes


class Draw(Schema):
    VERSION_1_FIELDS = "known unknown"

    known: list[str]
    unknown: list[str]  # a protocol with N unknowns takes the first N


class Download(Schema):
    url: str
    size_gb: float
    licence: str


class Dataset(Recipe):
    VERSION_1_FIELDS = "reader simulated own_folder draws paper_classes options"
    DESCRIPTIVE: ClassVar[set[str]] = Recipe.DESCRIPTIVE | {"where_to_get", "download", "ungrouped_classes"}

    where_to_get: str = ""
    download: Download | None = None
    reader: str  # a module of this package, or an entry point
    simulated: bool = False
    own_folder: bool = False  # names mean nothing outside their folder, so a store belongs to one folder
    draws: list[Draw] = []  # noqa: RUF012
    paper_classes: list[str] = []  # noqa: RUF012
    ungrouped_classes: list[str] = []  # noqa: RUF012  # with too few sessions to be split by them
    options: dict[str, Any] = {}  # noqa: RUF012


class Labels(Schema):
    """What is known about a recording apart from its samples."""

    VERSION_1_FIELDS = "label session distance distance_m source_snr_db receiver"

    label: str
    session: str | None  # None where the dataset does not say what was recorded together
    distance: str | None = None
    distance_m: float | None = None  # orders the distances; the middle of a range
    source_snr_db: float | None = None
    receiver: int = 0  # the one that holds the signal
    day: int | None = None  # it only orders the days
    center_frequency_hz: float | None = None  # where the file states it


@dataclass(frozen=True)
class Recording:
    name: str  # the same on every machine
    labels: Labels
    source: Source


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str
    damaged: bool = True  # a damaged file leaves the store incomplete; any other is only recorded


def check_label(label: str) -> None:
    """Raise `DamagedError` if `label` cannot be the name of a class."""
    if not label:
        raise DamagedError("its class name is blank; rename the class")
    if label.casefold() in RESERVED_LABELS:
        raise DamagedError(
            f"the class name {label!r} is reserved for a decision of `predict`; rename the class, to `background` if "
            "no emitter is present"
        )


def list_unread_files(tree: Tree, read_names: Container[str], reason: str = "") -> Iterator[Skipped]:
    """Yield what `tree` excludes, and with `reason` each of its files that is not among `read_names`."""
    reasons = {name: reason for name in tree.files if name not in read_names} | tree.excluded
    for path, _, archive, file_name in tree.shadowed:
        reasons[f"{archive}/{path}"] = f"it is unpacked as {file_name}"
    return (Skipped(name, text, damaged=False) for name, text in reasons.items())


def each_file(
    tree: Tree,
    suffix: str,
    describe: Callable[[str, str], Recording | Skipped | None],
    metadata_names: Container[str] = (),
) -> Iterator[Recording | Skipped]:
    """Yield the result of `describe(path, stem)` for each file with `suffix`, and list the other files as left out.

    Of several recordings of one name the largest is read, since a smaller one is a download that stopped early.

    Args:
        tree: The files of the source.
        suffix: The lowercase extension of the recordings, with its dot.
        describe: Returns None for a file that is read as part of another's recording. Its `DamagedError` is reported
            with the file's name.
        metadata_names: The files with another suffix that the dataset reads.
    """
    paths = [path for path in tree.files if path.lower().endswith(suffix)]
    read_names = {*paths, *(path for path in tree.files if path in metadata_names)}
    yield from list_unread_files(tree, read_names, f"this dataset's recordings are {suffix} files")
    copies: dict[str, list[tuple[str, Recording]]] = {}
    for path in paths:
        try:
            found = describe(path, PurePosixPath(path).stem)
            if isinstance(found, Recording):
                check_label(found.labels.label)
        except DamagedError as error:
            found = Skipped(path, str(error))
        if isinstance(found, Recording):
            copies.setdefault(found.name, []).append((path, found))
        elif found:
            yield found

    def preference(copy: tuple[str, Recording]) -> tuple[int, bool]:
        return -members.size(tree.files[copy[0]]), isinstance(tree.files[copy[0]], Member)

    for name, each in copies.items():
        (_, recording), *others = sorted(each, key=preference) if each[1:] else each
        yield from (Skipped(path, f"a second copy of {name}", damaged=False) for path, _ in others)
        yield recording
