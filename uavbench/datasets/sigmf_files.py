"""Match the SigMF metadata and collections of a source with its data files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePosixPath

from uavbench.datasets.base import Skipped
from uavbench.errors import DamagedError, some
from uavbench.formats import sigmf
from uavbench.sources.members import Content
from uavbench.sources.tree import Tree
from uavbench.spreadsheets import clean

MAX_GAP_S = 1e-3  # between consecutive files, since many writers round `core:datetime` to milliseconds


@dataclass
class SigmfFiles:
    """The SigMF files of a source. A recording is named by its data file."""

    metadata: dict[str, sigmf.Meta | DamagedError] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # the recording of each metadata file and base name
    collections: list[tuple[str, str]] = field(default_factory=list)  # pairs of a recording and its collection
    skipped: list[Skipped] = field(default_factory=list)


def extract_sigmf_files(tree: Tree, files: dict[str, Content]) -> SigmfFiles:
    """Parse the metadata and collections among `files`, and remove them from it.

    If the source is a single SigMF file, the other files of its recordings are added to `files`.
    """
    if isinstance(tree.source, Path) and tree.source.is_file():
        files |= {clean(path.name): path for path in _list_companions(tree.source) if path.exists()}
    result = SigmfFiles()
    candidates: dict[str, dict[str, sigmf.Meta | DamagedError]] = defaultdict(dict)
    unpacked_names = {f"{item.archive}/{item.path}" for item in tree.shadowed}
    for meta_name in [name for name in files if name.endswith(sigmf.META)]:
        content, name = files.pop(meta_name), meta_name.removesuffix(sigmf.META) + sigmf.DATA
        meta: sigmf.Meta | DamagedError
        try:
            meta = sigmf.read(content)
            name = name if name in files else clean(meta.data_name(meta_name))
        except sigmf.PredictionFileError as error:
            result.skipped.append(Skipped(meta_name, str(error), damaged=False))
            continue
        except DamagedError as error:
            meta = error
        if isinstance(content, Path) and (sibling := content.with_name(PurePosixPath(name).name)).is_file():
            files.setdefault(name, sibling)
        if name in unpacked_names and name not in files:
            result.skipped.append(Skipped(meta_name, "its data file is unpacked with other metadata", damaged=False))
        elif name not in files and isinstance(meta, sigmf.Meta) and meta.global_.metadata_only is True:
            result.skipped.append(Skipped(meta_name, "it is metadata without samples", damaged=False))
        else:
            candidates[name][meta_name] = meta
    for name, metadata in candidates.items():
        _select_metadata(result, name, metadata)
    _read_collections(result, {name: files.pop(name) for name in list(files) if name.endswith(sigmf.COLLECTION)})
    return result


def find_continuations(sigmf_files: SigmfFiles, files: dict[str, Content]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of recordings, adjacent by name, of which the second starts where the first ends."""
    metadata = {
        name: meta for name, meta in sigmf_files.metadata.items() if isinstance(meta, sigmf.Meta) and name in files
    }
    names = sorted(metadata, key=lambda name: re.sub(r"[0-9]+", lambda match: match[0].zfill(20), name))
    for first_name, second_name in pairwise(names):
        if posixpath.dirname(first_name) != posixpath.dirname(second_name):
            continue
        first, second = metadata[first_name], metadata[second_name]
        sample_count, rate_hz = first.count_samples(files[first_name]), first.global_.sample_rate
        first_time, second_time = first.get_start_time(), second.get_start_time()
        is_continued = second.global_.offset == first.global_.offset + sample_count
        if rate_hz and first_time and second_time and first_time < second_time:
            is_continued |= abs((second_time - first_time).total_seconds() - sample_count / rate_hz) <= MAX_GAP_S
        if is_continued:
            yield first_name, second_name


def _list_companions(path: Path) -> list[Path]:
    stems = [path.stem] if path.suffix in (sigmf.META, sigmf.DATA) else []
    if path.suffix == sigmf.COLLECTION:
        try:
            stems = [posixpath.basename(name) for name in sigmf.read_stream_names(path)]
        except DamagedError:
            return []  # `_read_collections` reports it
    return [path.with_name(stem + suffix) for stem in stems for suffix in (sigmf.META, sigmf.DATA)]


def _select_metadata(result: SigmfFiles, name: str, metadata: dict[str, sigmf.Meta | DamagedError]) -> None:
    """Of several metadata files that describe the data file `name`, only the one with its base name is read."""
    selected = [key for key in metadata if posixpath.splitext(key)[0] == posixpath.splitext(name)[0]] or list(metadata)
    if len(selected) > 1:
        result.metadata[name] = DamagedError(f"{some(selected)} all describe it; remove all but one")
    else:
        result.metadata[name] = metadata[selected[0]]
    for meta_name in metadata:
        if meta_name in selected:
            result.aliases |= {meta_name: name, meta_name.removesuffix(sigmf.META): name, name: name}
        else:
            result.skipped.append(Skipped(meta_name, f"{selected[0]} describes the same data file", damaged=False))


def _read_collections(result: SigmfFiles, collections: dict[str, Content]) -> None:
    by_base_name: dict[str, list[str]] = defaultdict(list)
    for alias, name in result.aliases.items():
        by_base_name[posixpath.basename(alias)].append(name)
    for collection, content in collections.items():
        try:
            streams = sigmf.read_stream_names(content)
        except DamagedError as error:
            result.skipped.append(Skipped(collection, str(error)))
            continue
        directory = collection[: collection.rfind("/") + 1]
        for stream in map(clean, streams):
            if exact_name := result.aliases.get(posixpath.normpath(directory + stream)):
                names = [exact_name]
            else:  # an archive keeps each recording in a directory of its own
                names = by_base_name.get(posixpath.basename(stream), [])
                names = [name for name in names if name.startswith(directory)] or names
            result.collections += [(name, collection) for name in names]
            if not names:
                result.skipped.append(Skipped(f"{collection}#{stream}", "it is not in the source", damaged=False))
    for name, meta in result.metadata.items():
        if isinstance(meta, sigmf.Meta) and isinstance(stated := meta.global_.collection, str) and stated.strip():
            file_name = clean(stated).removesuffix(sigmf.COLLECTION) + sigmf.COLLECTION
            paths = [(parent / file_name).as_posix() for parent in PurePosixPath(name).parents]
            result.collections.append((name, next((path for path in paths if path in collections), paths[0])))
