"""The jobs of `prepare`: survey a recording, make one of its parts, or do both while it is unpacked."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from uavbench import recipes
from uavbench.datasets.base import Recording
from uavbench.dsp import activity, hashing, levels
from uavbench.dsp.views import Pick, View
from uavbench.errors import DamagedError
from uavbench.formats.adjusted import BandLimited, get_unfiltered
from uavbench.formats.base import Signal, Source
from uavbench.memory import reuse_freed_memory
from uavbench.sources import members
from uavbench.store import journal, overlap, parts
from uavbench.store.manifest import Survey
from uavbench.store.recipe import NOISE_SEED, StoreRecipe

BATCH_SAMPLES = 1 << 17  # small enough to stay in a core's cache


def segment_keys(recording: str, starts: np.ndarray) -> np.ndarray:
    """A segment's identity as a number. It is opaque, so that an id gives no label away."""
    return hashing.bits(hashing.key("segment", recording), starts)


@contextmanager
def as_damage() -> Iterator[None]:
    """Blame the recording for a failure to read it. Failures to write must stay outside this block."""
    try:
        yield
    except OSError as error:
        raise DamagedError(f"it cannot be read: {error.strerror or error}") from error


def stamp(recording: Recording) -> str:
    with as_damage():
        return recipes.digest(recording.source.stamp())


def compute_file_id(recording: Recording) -> str | None:
    """Hash the inode and change time of each file, which differ even between files of equal size and modification time.

    An archive's member that has a checksum needs neither, since its stamp includes that.
    """
    contents = (content for content in recording.source.contents() if not getattr(content, "checksum", None))
    with as_damage():
        statuses = [path.stat() for content in contents for path in members.paths(content)]
    return recipes.digest([(status.st_ino, status.st_ctime_ns) for status in statuses]) if statuses else None


def combine_digests(segment_digests: Iterable[np.ndarray]) -> str | None:
    """Hash the digests of a recording's segments, given in any number of arrays. Return None if it has none."""
    digests = np.concatenate(list(segment_digests))
    return xxhash.xxh3_128_hexdigest(digests.astype("<u8").tobytes()) if digests.all() else None


def is_packed(recording: Recording) -> bool:
    return any(isinstance(each, members.Member) for each in recording.source.contents())


def by_contents(recordings: Iterable[Recording]) -> list[list[Recording]]:
    """Those of the same files together, in the order of their archives, since some can only be read forwards."""
    groups: dict[object, list[Recording]] = {}
    for each in sorted(recordings, key=lambda each: [*map(members.order, each.source.contents())]):
        groups.setdefault(each.source.contents() if is_packed(each) else each.name, []).append(each)
    return list(groups.values())


Surveyed = tuple[Survey, np.ndarray] | DamagedError


def survey(view: View, recording: Recording) -> Surveyed:
    """The recording's facts and the first sample of each of its segments."""
    try:
        before, file_id = stamp(recording), compute_file_id(recording)
        with as_damage(), recording.source.open() as signal, np.errstate(all="ignore"):
            starts, tail_samples = view.place(signal.runs, view.span(signal.sample_rate_hz))
            return Survey(
                stamp=before,
                probe=signal.probe(),
                file_id=file_id,
                samples=int(np.diff(signal.runs).sum()),
                sample_rate_hz=signal.sample_rate_hz,
                receivers=signal.receivers,
                segments=starts.size,
                tail_samples=tail_samples,
                max_passband_hz=signal.passband_hz,
            ), starts
    except DamagedError as error:
        return error


@dataclass(frozen=True)
class PartJob:
    target: Target
    store: Path  # the target's store, or its staging directory
    key: str
    recording: Recording
    starts: np.ndarray
    part_index: int
    part_count: int

    @property
    def part(self) -> str:
        return parts.name(self.recording.name, self.part_index)


@dataclass(frozen=True)
class Target:
    """The store that parts are made for."""

    store: Path
    recipe_key: str
    view: View
    snr_db: float | None
    passband_hz: float | None
    hashes_samples: bool  # a simulator's samples follow from the recipe, and their rounding from the processor
    scans_anchors: bool  # only a user's own files may be copies of each other at any offset
    staged_names: frozenset[str] = frozenset()  # the recordings whose parts must not overwrite those in the store

    @classmethod
    def of(cls, store: Path, recipe: StoreRecipe, passband_hz: float | None) -> Target:
        key, dataset = recipes.digest(recipe.identity()), recipe.dataset
        return cls(store, key, recipe.view, recipe.snr_db, passband_hz, not dataset.simulated, dataset.own_folder)

    def key(self, name: str, survey: Survey) -> str:
        later_fields = filter(None, (survey.file_id, self.passband_hz))  # format version 1 has neither
        return recipes.digest(self.recipe_key, name, survey.stamp, survey.probe, *later_fields)

    def segment_bytes(self, survey: Survey) -> int:
        return 2 * survey.receivers * self.view.points * parts.DTYPE.itemsize

    def part_jobs(self, recording: Recording, survey: Survey, starts: np.ndarray) -> Iterator[PartJob]:
        key, per_part = self.key(recording.name, survey), max(1, parts.MAX_BYTES // self.segment_bytes(survey))
        store = self.store / journal.STAGING if recording.name in self.staged_names else self.store
        target, firsts = replace(self, staged_names=frozenset()), range(0, starts.size, per_part)
        for part_index, first in enumerate(firsts):
            yield PartJob(target, store, key, recording, starts[first : first + per_part], part_index, len(firsts))


@dataclass(frozen=True)
class _Open(Source):
    source: Source
    signal: Signal

    def contents(self) -> tuple[members.Content, ...]:
        return self.source.contents()

    def stamp(self) -> Any:
        return self.source.stamp()

    def open(self) -> AbstractContextManager[Signal]:
        return nullcontext(self.signal)


@contextmanager
def kept_open(recording: Recording) -> Iterator[tuple[Recording, Signal]]:
    """The recording with a source that is opened only this once."""
    with ExitStack() as stack:
        with as_damage():
            signal = stack.enter_context(recording.source.open())
        yield replace(recording, source=_Open(recording.source, signal)), signal


Made = tuple[Surveyed, dict[str, parts.Rows]]


def make_whole(target: Target, recordings: list[Recording]) -> list[Made]:
    """Survey the recordings of the same files and make their parts, unpacking those files once."""
    download_directory = target.store / journal.FOLDER / "downloads"  # unlike the scratch directory, it survives a kill
    try:
        with members.unpacked(recordings[0].source.contents(), target.store / parts.SCRATCH, download_directory):
            return [_whole(target, each) for each in recordings]
    except DamagedError as error:
        return [(error, {})] * len(recordings)


def _whole(target: Target, recording: Recording) -> Made:
    try:
        with kept_open(recording) as (opened, _):
            found = survey(target.view, opened)
            todo = () if isinstance(found, DamagedError) else target.part_jobs(opened, *found)
            return found, {job.part: _part(job) for job in todo}
    except DamagedError as error:
        return error, {}


def make_part(job: PartJob) -> parts.Rows | DamagedError:
    try:
        return _part(job)
    except DamagedError as error:
        return error


def _part(job: PartJob) -> parts.Rows:
    rows = parts.checked(job.store, job.part)
    if rows and rows.key == job.key:
        return rows
    reuse_freed_memory()
    anchors = b""
    if job.target.scans_anchors:
        with as_damage(), job.recording.source.open() as signal:
            anchors = overlap.scan_anchors(get_unfiltered(signal), job.part_index, job.part_count).tobytes()
    return parts.write(job.store, job.part, job.key, batches(job), anchors)


class _HashingSignal(Signal):
    """Hashes what is read from `inner`. The rows of each pick are divided evenly among `hashers`, one a segment."""

    def __init__(self, inner: Signal) -> None:
        self.inner, self.runs = inner, inner.runs
        self.sample_rate_hz, self.receivers = inner.sample_rate_hz, inner.receivers
        self.hashers: list[xxhash.xxh3_64] = []

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        results = self.inner.read(picks)
        for samples in results if self.hashers else ():
            for hasher, row in zip(self.hashers, np.ascontiguousarray(samples, "<c8").reshape(len(self.hashers), -1)):
                hasher.update(row.data)
        return results


def batches(job: PartJob) -> Iterator[tuple[np.ndarray, parts.Facts]]:
    """Yield the part's segments and their facts, a few at a time."""
    target, view = job.target, job.target.view
    with as_damage(), job.recording.source.open() as signal:
        source = _HashingSignal(get_unfiltered(signal))
        if isinstance(signal, BandLimited):  # it reads one range at a time, so a batch must be one segment
            signal, batch_size = BandLimited(source, signal.sample_rate_hz, target.passband_hz), 1
        else:
            signal, batch_size = source, max(1, BATCH_SAMPLES // view.samples_read(view.span(signal.sample_rate_hz)))
        for first in range(0, job.starts.size, batch_size):
            starts = job.starts[first : first + batch_size]
            source.hashers = [xxhash.xxh3_64() for _ in range(starts.size)] if target.hashes_samples else []
            x, power, active, _ = segments(view, signal, starts)
            digests = np.array([hasher.intdigest() for hasher in source.hashers] or [0] * starts.size, np.uint64)
            if target.snr_db is not None:
                band_fraction = view.compute_band_fraction(signal.sample_rate_hz, signal.passband_hz)
                add_noise(x, job.recording.name, starts, target.snr_db, view, band_fraction)
            yield x, parts.Facts(starts, active, power, digests)


def segments(view: View, signal: Signal, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The normalised segments; each receiver's power and activity; and the native-rate blocks that show the latter."""
    with np.errstate(all="ignore"):
        samples, blocks = view.fetch(signal.read, starts, view.span(signal.sample_rate_hz))
        x = levels.to_channels(samples)
        power = levels.normalise(x, view.normalise)
        block_values = np.ascontiguousarray(blocks).reshape(len(blocks), -1).view(np.float32)
        broken = ~(np.isfinite(power).all(axis=1) & np.isfinite(np.vecdot(block_values, block_values)))
        if broken.any():
            raise DamagedError(
                f"non-finite values (NaN, infinite, or too large to square) in the segment at sample "
                f"{starts[broken.argmax()]:,}; if the file is sound, its format is not the one stated"
            )
        band_fraction = (signal.passband_hz or signal.sample_rate_hz) / signal.sample_rate_hz
        return x, power, activity.is_active(blocks, band_fraction), blocks


def add_noise(
    x: np.ndarray, recording: str, starts: np.ndarray, snr_db: float, view: View, band_fraction: float = 1.0
) -> None:
    """Add to the segments `x` of `recording` the noise that `prepare --snr` stores. See `levels.add_noise`."""
    receivers = np.indices((len(x), x.shape[1] // 2))[1]
    levels.add_noise(x, segment_keys(recording, starts), receivers, snr_db, NOISE_SEED, view.normalise, band_fraction)
