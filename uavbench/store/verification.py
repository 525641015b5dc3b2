"""`verify` for a store: its checksums and, if asked, every sample of its source. It writes nothing in the store."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from uavbench import console, jobs
from uavbench.datasets.base import Recording, Skipped
from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError, require_none
from uavbench.files import PathLike
from uavbench.formats.base import Signal
from uavbench.jobs.local import Local
from uavbench.sources import members
from uavbench.store import integrity, overlap, parts, work
from uavbench.store.discovery import discover, find_sources
from uavbench.store.manifest import Entry, Manifest
from uavbench.store.plan import Planned, assign_receivers
from uavbench.store.reader import Store

READ_SAMPLES = 1 << 18
TOLERANCE = 1e-3  # of unit RMS. Processors round differently


def verify_store(path: Path, sources: bool, source: PathLike | Sequence[PathLike] | None, workers: int | None) -> str:
    pool, condition = Local(workers or jobs.cores()), integrity.read_manifest(path)
    integrity.examine(path, condition, pool)
    require_none(
        [f"{path / name}: {cause}" for name, cause in condition.faults.items()],
        "Run the `uavbench prepare` that made the store again, which mends it.",
    )
    store = Store(path)
    store.require_all_recordings()
    simulated = " (simulated data)" * store.simulated
    summary = (
        f"Verified {path}{simulated}: {len(store):,} segments in {len(condition.sound):,} parts match their checksums"
    )
    if not (sources or source):
        return f"{summary}."
    store.require_current_processing()
    require_none(
        sorted(_source_faults(path, store.manifest, condition.sound, source, pool)),
        "Restore those files, or run `uavbench prepare` again, with --prune to replace their segments.",
    )
    return f"{summary}, and follow from their {len(store.manifest.recordings):,} recordings."


def _source_faults(
    path: Path,
    manifest: Manifest,
    rows: Mapping[str, parts.Rows],
    source: PathLike | Sequence[PathLike] | None,
    pool: jobs.Pool,
) -> Iterator[str]:
    found = {
        each.name: each for each in discover(manifest.recipe, find_sources(manifest.recipe, source or manifest.sources))
    }
    labels = {name: item.labels for name, item in found.items() if isinstance(item, Recording)}
    stated = {
        name: Planned(labels.get(name, entry.labels), entry.survey, list(entry.parts))
        for name, entry in manifest.recordings.items()
    }
    for name, receiver in assign_receivers(manifest.recipe, stated, rows).corrected.items():
        labels[name] = stated[name].labels.model_copy(update={"receiver": receiver})
    sessions = {name: planned.labels.session for name, planned in stated.items()}
    for name, session in overlap.merge_sessions(sessions, overlap.find_overlapping(manifest.recordings, rows)).items():
        labels[name] = labels.get(name, stated[name].labels).model_copy(update={"session": session})
    if manifest.content_version == 1:  # it has no center frequency, and formed its sessions by other rules
        for name in labels.keys() & manifest.recordings.keys():
            stored_values = manifest.recordings[name].labels.model_dump(include={"session", "center_frequency_hz"})
            labels[name] = labels[name].model_copy(update=stored_values)
    recordings = []
    for name, entry in manifest.recordings.items():
        each = found.get(name, Skipped(name, "it is not in the source, so it was not checked"))
        if isinstance(each, Skipped) or labels[name] != entry.labels:
            yield f"{name}: {each.reason if isinstance(each, Skipped) else 'its labels have changed'}"
        else:
            recordings.append(each)
    todo = [[(each, manifest.recordings[each.name]) for each in group] for group in work.by_contents(recordings)]
    check = partial(_check, work.Target.of(path, manifest.recipe, manifest.passband_hz))
    try:
        with console.progress("Reading the source", len(recordings)) as advance:
            for group, faults in pool.run(check, pool.batched(todo), lightweight=True):
                yield from faults
                advance(len(group))
    finally:
        members.close_archives()


def _check(target: work.Target, group: list[tuple[Recording, Entry]]) -> list[str]:
    faults, contents = [], group[0][0].source.contents()
    try:
        with members.unpacked(contents, Path(tempfile.gettempdir())):
            for recording, entry in group:
                try:
                    with work.kept_open(recording) as (opened, signal):
                        _compare(target, opened, entry)
                        if contents:
                            _read_whole(signal)
                except DamagedError as error:
                    faults.append(f"{recording.name}: {error}")
    except DamagedError as error:
        return [f"{recording.name}: {error}" for recording, _ in group]
    return faults


def _compare(target: work.Target, recording: Recording, entry: Entry) -> None:
    found = work.survey(target.view, recording)
    if isinstance(found, DamagedError):
        raise found
    survey, starts = found
    changed = "it is not the recording that was prepared"
    if survey.stamp == entry.survey.stamp:
        changed += ", although its size and time are"
    if survey.model_copy(update={"stamp": entry.survey.stamp, "file_id": entry.survey.file_id}) != entry.survey:
        raise DamagedError(changed)
    segment_digests = []
    for job in target.part_jobs(recording, survey, starts):
        stored = parts.mapped(target.store, job.part, (job.starts.size, 2 * survey.receivers, target.view.points))
        for x, facts in work.batches(job):
            segment_digests.append(facts.digest)
            if not np.abs(x - stored[: len(x)]).max() <= TOLERANCE:
                raise DamagedError(changed)
            stored = stored[len(x) :]
    if entry.digest and entry.digest != work.combine_digests(segment_digests):
        raise DamagedError(changed)


def _read_whole(signal: Signal) -> None:
    for start, stop in signal.runs.tolist():
        for first in range(start, stop, READ_SAMPLES):
            with work.as_damage(), np.errstate(all="ignore"):
                (samples,) = signal.read([Pick(np.array([first]), min(READ_SAMPLES, stop - first))])
            if not (finite := np.isfinite(samples[0]).all(axis=0)).all():
                raise DamagedError(f"a non-finite value at sample {first + finite.argmin():,}")
