"""The user's own recordings, labelled by their folders, by `labels.csv`, or by SigMF annotations."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import PositiveFloat, field_validator

from uavbench import console
from uavbench.datasets import grouping, labels_csv
from uavbench.datasets.base import Labels, Recording, Skipped, check_label, list_unread_files
from uavbench.datasets.grouping import Rule, Session
from uavbench.datasets.labels_csv import Row
from uavbench.datasets.sigmf_files import extract_sigmf_files, find_continuations
from uavbench.errors import DamagedError, UavbenchError, UsageError
from uavbench.formats import sigmf
from uavbench.formats.adjusted import Adjusted
from uavbench.formats.arrays import MatFile, NpyFile, WavFile
from uavbench.formats.base import Signal, Source
from uavbench.formats.raw import FORMATS, RawFile, component_type
from uavbench.schema import BACKGROUND, Schema
from uavbench.sources import members
from uavbench.sources.directories import find_redundant_links
from uavbench.sources.members import Content
from uavbench.sources.tree import Tree
from uavbench.spreadsheets import clean_name

DOCUMENT_NAMES = ("readme", "license", "licence", "copying", "changelog", "notes", "thumbs.db", "desktop.ini")
DOCUMENTS = {".md", ".txt", ".pdf", ".png", ".jpg", ".jpeg", ".json", ".toml", ".yaml", ".yml", ".xml", ".csv", ".log"}
DOCUMENTS |= {".py", ".ipynb", ".sh", ".grc", ".xlsx", ".docx", ".html", ".parquet", ".svg", ".safetensors", ".onnx"}
DOCUMENTS |= {".rst", ".rtf", ".tex", ".tsv", ".xls", ".ods", ".doc", ".odt", ".pptx", ".ini", ".cfg", ".m", ".bat"}
DOCUMENTS |= {".md5", ".sha256", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".mp4", ".mov", ".gpx", ".kml", ".lnk"}
# Reading one of these as raw samples would yield noise without any error.
CONTAINERS = {".npz", ".pt", ".pkl", ".gz", ".bz2", ".xz", ".zst", ".flac", ".mp3", ".sdriq", ".tdms"}


class Options(Schema):
    VERSION_1_FIELDS = "format sample_rate_hz common_rate_hz labels variables"

    format: str | None = None
    sample_rate_hz: PositiveFloat | None = None
    common_rate_hz: PositiveFloat | None = None
    labels: Literal["files", "annotations"] = "files"
    variables: tuple[str, ...] = ()  # in MAT files

    @field_validator("format")
    @classmethod
    def _normalize_format(cls, name: str | None) -> str | None:
        if name is None:
            return None
        component_type(name)
        return name.strip().lower().removesuffix("_le")

    @field_validator("variables", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> Any:
        return names.replace(",", " ").split() if isinstance(names, str) else names


@dataclass(frozen=True)
class _ReceiverCheck(Source):
    """A source that must have the channel that `labels.csv` names."""

    inner: Source
    receiver: int

    def is_slow_to_open(self) -> bool:
        return self.inner.is_slow_to_open()

    def contents(self) -> tuple[Content, ...]:
        return self.inner.contents()

    def stamp(self) -> Any:
        return self.inner.stamp(), self.receiver

    @contextmanager
    def open(self) -> Iterator[Signal]:
        with self.inner.open() as signal:
            if self.receiver >= signal.receivers:
                raise DamagedError(
                    f"labels.csv gives receiver {self.receiver}, but the file has {signal.receivers} channel(s), "
                    "numbered from 0; if the column names devices, call it 'note_receiver'"
                )
            yield signal


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    """Yield the labelled recordings of `tree` and the files that are left out, and print how sessions were formed.

    Raises:
        UavbenchError: The labels or sessions are ambiguous, or a class has a reserved name.
    """
    recordings, skipped, sessions = find_recordings(tree, options)
    for recording in recordings:
        try:
            check_label(recording.labels.label)
        except DamagedError as error:
            raise UavbenchError(f"{recording.name}: {error}.") from error
    _check_spellings("labels", (recording.labels.label for recording in recordings))
    _check_spellings("sessions", (session.name for session in sessions if session.rule == Rule.TABLE))
    if options.labels == "annotations":
        console.say("Only samples under the annotations of exactly one label are used.")
    if len(sessions) > 1:
        console.say(grouping.describe_sessions(sessions))
    yield from skipped
    yield from recordings


def find_recordings(tree: Tree, options: Options) -> tuple[list[Recording], list[Skipped], list[Session]]:
    """Return the recordings of `tree`, the files that are not read, and the session of each file that is."""
    _restore_shadowed_members(tree)
    files, skipped = dict(tree.files), list(list_unread_files(tree, tree.files))
    table = _extract_table(tree, files, skipped)
    sigmf_files = extract_sigmf_files(tree, files)
    skipped += sigmf_files.skipped
    if table:
        rows = _match_rows(table, files, sigmf_files.aliases, tree)
        reasons = dict.fromkeys((files.keys() | sigmf_files.metadata.keys()) - rows.keys(), "not listed in labels.csv")
    else:
        paths = {name: tree.get_path(name) for name in [*files, *sigmf_files.metadata]}
        rows = {
            name: Row(name, clean_name(path.parts[0] if path.parts[1:] else path.stem)) for name, path in paths.items()
        }
        reasons = {name: "not a recording" for name, content in files.items() if _is_document(name, content)}
        reasons |= find_redundant_links(
            {name: content for name, content in files.items() if isinstance(content, Path) and name not in reasons}
        )
    skipped += [Skipped(name, reason, damaged=False) for name, reason in sorted(reasons.items())]
    recordings: dict[str, list[Recording]] = {}
    for name in sorted(rows.keys() - reasons.keys()):
        try:
            if name not in files and name not in sigmf_files.metadata:
                raise DamagedError("listed in labels.csv, but there is no such file in the source")
            recordings[name] = _build_recordings(
                name, files.get(name), sigmf_files.metadata.get(name), rows[name], options
            )
        except DamagedError as error:
            skipped.append(Skipped(name, str(error)))
    relations = [(name, Session(Rule.COLLECTION, collection)) for name, collection in sigmf_files.collections]
    relations += [
        (name, Session(Rule.PIECES, pair[0])) for pair in find_continuations(sigmf_files, files) for name in pair
    ]
    sessions = grouping.assign_sessions(
        {
            name: grouping.File(tree.get_path(name), [item.labels.label for item in items], rows[name].session)
            for name, items in recordings.items()
        },
        relations,
        has_class_directories=not table and options.labels == "files",
    )
    labelled = [
        replace(item, labels=item.labels.model_copy(update={"session": sessions[name].name}))
        for name, items in recordings.items()
        for item in items
    ]
    return labelled, skipped, list(sessions.values())


def _restore_shadowed_members(tree: Tree) -> None:
    """Add the members whose data differs from that of the file on disk: recorders reuse both names and sizes."""
    shadowed, tree.shadowed = tree.shadowed, []
    stems = {
        (tree.archives[name], posixpath.splitext(path)[0])
        for name, path in tree.unpacked_paths.items()
        if not path.endswith(sigmf.META)
    }
    for item in sorted(shadowed, key=lambda item: item.path.endswith(sigmf.META)):
        stem, file = (item.archive, posixpath.splitext(item.path)[0]), tree.files[item.file_name]
        assert isinstance(file, Path)
        # Metadata is needed exactly if its data file is.
        if stem in stems if item.path.endswith(sigmf.META) else not members.has_same_data(item.member, file):
            tree.add_member(item.path, item.member, item.archive)
            stems.add(stem)
        else:
            tree.shadowed.append(item)


def _extract_table(tree: Tree, files: dict[str, Content], skipped: list[Skipped]) -> Content | None:
    """Remove `labels.csv` from `files` and return it. Predictions of that name are moved to `skipped`."""
    names = []
    for name in [name for name in files if PurePosixPath(name).name.lower() == "labels.csv"]:
        if labels_csv.is_prediction_table(files[name]):
            del files[name]
            skipped.append(Skipped(name, "it holds the output of `uavbench predict`, which is not ground truth", False))
        else:
            names.append(name)
    top_names = [name for name in names if "/" not in name]
    if len(top_names) > 1:
        raise UsageError(f"{tree.source} has both {top_names[0]} and {top_names[1]}. Remove one of them.")
    if names and not top_names:
        raise UsageError(
            f"{names[0]} is not at the top of {tree.source}, so its labels and sessions would be ignored. "
            "Give its folder or archive as --source, or move it to the top and adjust its paths."
        )
    return files.pop(top_names[0]) if top_names else None


def _is_document(name: str, content: Content) -> bool:
    """A name such as `LICENSE-MIT` marks a document only if the file is text, unlike `licensed_band.iq`."""
    path = PurePosixPath(name.lower())
    if path.suffix in DOCUMENTS or path.name in DOCUMENT_NAMES:
        return True
    if path.name.startswith(DOCUMENT_NAMES):
        with suppress(DamagedError, OSError), members.open_content(content) as file:
            data = file.read(4096)
            is_ascii = len(re.findall(rb"[\x80-\xff]", data)) <= len(data) // 10  # apart from a few accents
            return is_ascii and not re.search(rb"[\x00-\x08\x0e-\x1f\x7f]", data)
    return False


def _match_rows(table: Content, files: dict[str, Content], aliases: dict[str, str], tree: Tree) -> dict[str, Row]:
    """Return the table's rows by recording.

    A path may differ in letter case, lead through a link, or name SigMF's metadata or an archive.
    """
    names = {name: name for name in files} | aliases
    folded = {alias.casefold(): [name] for alias, name in names.items()}
    for member in (name for name in dict.fromkeys(names.values()) if name in tree.archives):
        folded.setdefault(tree.archives[member].casefold(), []).append(member)
    root = f"{table.parent.absolute().as_posix()}/" if isinstance(table, Path) else ""
    real_names: dict[str, str] = {}
    rows: dict[str, Row] = {}
    for row in labels_csv.read(table):
        path = row.path.removeprefix(root)
        matches: Sequence[str] = [names[path]] if path in names else folded.get(path.casefold(), [])
        if not matches and root and "\0" not in path:
            real_names = real_names or {
                os.path.realpath(file): names[name]
                for name, file in (tree.files | files).items()
                if isinstance(file, Path) and name in names
            }
            matches = [real_names.get(os.path.realpath(root + path), path)]
        for name in matches or [path]:
            if replace(rows.setdefault(name, row), path=row.path) != row:
                raise UavbenchError(f"{table} lists {name} twice, with different values. Remove one of the lines.")
    return rows


def _build_labels(row: Row, label: str, center_frequency_hz: float | None) -> Labels:
    return Labels(
        label=BACKGROUND if label.lower() == BACKGROUND else label,
        session=None,
        distance=None if row.distance_m is None else f"{row.distance_m:g} m",
        distance_m=row.distance_m,
        source_snr_db=row.snr_db,
        receiver=row.receiver,
        day=row.day,
        center_frequency_hz=row.center_frequency_hz or center_frequency_hz,
    )


def _build_recordings(
    name: str, content: Content | None, meta: sigmf.Meta | DamagedError | None, row: Row, options: Options
) -> list[Recording]:
    """Return the file's one recording, or one for each label of its annotations, without their session."""
    if isinstance(meta, DamagedError):
        raise meta
    if content is None:
        raise DamagedError(f"its data file {PurePosixPath(name).name} is missing")
    rate = row.sample_rate or options.sample_rate_hz

    def adjust_source(file: Source, spans: sigmf.Spans | None = None) -> Source:
        checked = _ReceiverCheck(file, row.receiver) if row.receiver else file
        return Adjusted(checked, row.sample_rate, spans, common_rate_hz=options.common_rate_hz)

    if options.labels == "files":
        file = (
            meta.source(content, rate)
            if meta
            else _create_source(name, content, row.format or options.format, rate, options)
        )
        return [
            Recording(
                name,
                _build_labels(row, row.label, meta.get_center_frequency_hz() if meta else None),
                adjust_source(file),
            )
        ]
    if not (meta and (spans_by_label := meta.labelled_spans())):
        raise DamagedError(
            "it has no SigMF annotation with a label, description or comment, apart from predictions and any that "
            "end before its core:offset"
        )
    # The spans carry the capture boundaries, so that a label's cost does not grow with the whole file's captures.
    raw_file = meta.source(content, rate)
    raw_file = replace(raw_file, boundaries=raw_file.boundaries[:1])
    return [
        Recording(
            f"{name}#{label}",
            _build_labels(row, label, meta.get_center_frequency_hz(spans)),
            adjust_source(raw_file, meta.split_at_captures(spans)),
        )
        for label, spans in spans_by_label.items()
    ]


def _create_source(
    name: str, content: Content, sample_format: str | None, rate: float | None, options: Options
) -> Source:
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in (".wav", ".rf64"):
        return WavFile(content)
    if suffix in (".mat", ".h5", ".hdf5"):
        return MatFile(content, options.variables, rate)
    if suffix == ".npy":
        return NpyFile(content, rate)
    if suffix == sigmf.DATA:
        raise DamagedError(f"its metadata {PurePosixPath(name).stem}{sigmf.META} is missing")
    if suffix in CONTAINERS or suffix in DOCUMENTS:
        raise DamagedError(f"{suffix} files are not read; save its samples as SigMF, WAV, MAT, .npy or raw I/Q")
    if sample_format is None or rate is None:
        raise UsageError(
            f"{content} is raw I/Q, whose format and sample rate are never guessed. Give --format "
            f"({', '.join(FORMATS[:4])}) and --sample-rate, or the columns `format` and `sample_rate` in labels.csv."
        )
    return RawFile(content, sample_format.strip().lower().removesuffix("_le"), rate)


def _check_spellings(kind: str, names: Iterable[str]) -> None:
    """Refuse two `names` that are probably spellings of one, such as `Mini 2` and `mini_2`."""
    spellings: dict[tuple[str, ...], str] = {}
    for name in dict.fromkeys(names):
        key = re.sub(r"([0-9]{4})-([0-9]{2})-([0-9]{2})", r"\1\2\3", name.casefold())
        if (other_name := spellings.setdefault(tuple(re.findall(r"[0-9]+|[^ _]", key)), name)) != name:
            raise UavbenchError(
                f"The {kind} {other_name!r} and {name!r} differ only in letter case or separators. Rename one of them."
            )
