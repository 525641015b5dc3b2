"""What `prepare` has to do: the recordings of the source, set against what the store already holds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from uavbench import console, jobs
from uavbench.datasets import receivers
from uavbench.datasets.base import Labels, Recording, Skipped
from uavbench.errors import DamagedError, UavbenchError, some
from uavbench.sources import members
from uavbench.store import journal, parts, work
from uavbench.store.discovery import MissingFile, discover
from uavbench.store.integrity import Condition
from uavbench.store.manifest import Entry, Exclusion, Manifest, Survey
from uavbench.store.recipe import StoreRecipe
from uavbench.store.selection import Selection


@dataclass
class Planned:
    labels: Labels
    survey: Survey
    parts: list[str]


@dataclass
class Plan:
    out: Path
    recipe: StoreRecipe
    before: Condition  # of the store as it was found
    recordings: dict[str, Planned] = field(default_factory=dict)
    excluded: list[Exclusion] = field(default_factory=list)
    finished: dict[str, parts.Rows] = field(default_factory=dict)
    todo: list[work.PartJob] = field(default_factory=list)
    # Those that are packed or slow to open. They are surveyed only as their parts are made.
    unopened: list[Recording] = field(default_factory=list)
    passband_hz: float | None = None
    stored: dict[str, Entry] = field(default_factory=dict)  # the recordings that the store had
    unchanged_names: set[str] = field(default_factory=set)  # those of them whose files and parts are as they were
    missing_names: set[str] = field(default_factory=set)  # files that a table or metadata lists, but that are absent
    retained_names: list[str] = field(default_factory=list)  # recordings kept although the source lacks their samples
    conflicts: dict[str, str] = field(default_factory=dict)  # files that do not replace a stored recording, and why

    @property
    def segments(self) -> int:
        return sum(each.survey.segments for each in self.recordings.values())

    @property
    def typical(self) -> Survey:
        return next(iter(self.recordings.values())).survey

    @property
    def bytes_needed(self) -> int:
        return sum(job.starts.size * self.target.segment_bytes(self.typical) for job in self.todo)

    @property
    def packed_bytes(self) -> int:
        """How much is still to be unpacked."""
        contents = {content for each in self.unopened for content in each.source.contents()}
        return sum(each.size for each in contents if isinstance(each, members.Member))

    def summary(self) -> str:
        classes = len(
            {each.labels.label for each in self.recordings.values()} | {each.labels.label for each in self.unopened}
        )
        kind = "simulated recordings" if self.recipe.dataset.simulated else "recordings"
        total = sum(each.survey.segments * self.target.segment_bytes(each.survey) for each in self.recordings.values())
        text = f"{len(self.recordings) + len(self.unopened):,} {kind}, {classes} classes, "
        text += f"{self.segments:,} segments, {console.size(total)}"
        if self.unopened:
            packed = f"{len(self.unopened):,} recordings ({console.size(self.packed_bytes)})"
            text += f", and whatever the {packed} that are still packed will give"
        return text

    def discard(self, name: str) -> None:
        """Remove the recording `name` from the plan, if it is there, with the parts that were made for it."""
        if planned := self.recordings.pop(name, None):
            for part in planned.parts:
                self.finished.pop(part, None)

    def is_finished(self, name: str) -> bool:
        """Return whether every part of the planned recording `name` exists."""
        return all(part in self.finished for part in self.recordings[name].parts)

    def list_stored_rows(self, name: str) -> list[parts.Rows]:
        """Return the intact parts of the stored recording `name`."""
        key = self.target.key(name, self.stored[name].survey)
        return [rows for part in self.stored[name].parts if (rows := self._held(part, key))]

    def exclude(self, name: str, reason: str, damaged: bool = True) -> None:
        self.recordings.pop(name, None)
        self.excluded.append(Exclusion(name=name, reason=reason, damaged=damaged))

    @cached_property
    def target(self) -> work.Target:
        return replace(work.Target.of(self.out, self.recipe, self.passband_hz), staged_names=frozenset(self.stored))

    def entry(self, name: str) -> Entry:
        planned = self.recordings[name]
        crc32s = {part: self.finished[part].crc32 for part in planned.parts}
        digest = work.combine_digests(self.finished[part].facts.digest for part in planned.parts)
        return Entry(labels=planned.labels, survey=planned.survey, parts=crc32s, digest=digest)

    def _held(self, part: str, key: str) -> parts.Rows | None:
        candidates = self.finished.get(part), self.before.sound.get(part)
        return next((rows for rows in candidates if rows and rows.key == key), None)

    def adopt(self, name: str, labels: Labels, entry: Entry) -> bool:
        """Take a recording over from the existing store, if all its parts are there."""
        key = self.target.key(name, entry.survey)
        found = {part: rows for part in entry.parts if (rows := self._held(part, key))}
        if len(found) < len(entry.parts):
            return False
        self.finished |= found
        self.recordings[name] = Planned(labels, entry.survey, list(found))
        return True

    def add(self, recording: Recording, surveyed: work.Surveyed) -> None:
        if isinstance(surveyed, DamagedError):
            return self.exclude(recording.name, str(surveyed))
        survey, starts = surveyed
        if not starts.size:
            reason = f"shorter than one segment: no unbroken {self.recipe.view.span(survey.sample_rate_hz):,} samples"
            return self.exclude(recording.name, f"{reason} among its {survey.samples:,}", damaged=False)
        planned = self.recordings[recording.name] = Planned(recording.labels, survey, [])
        for job in self.target.part_jobs(recording, survey, starts):
            planned.parts.append(job.part)
            if rows := self._held(job.part, job.key):
                self.finished[job.part] = rows
            else:
                self.todo.append(job)

    def sort(self) -> None:
        """Put the recordings and jobs in the order of their names, and drop the jobs of discarded recordings."""
        self.recordings = dict(sorted(self.recordings.items()))
        jobs = (job for job in self.todo if job.recording.name in self.recordings and job.part not in self.finished)
        self.todo = sorted(jobs, key=lambda job: job.recording.name)

    def find_narrower_passband(self) -> float | None:
        """Return the passband that the recording of the lowest rate allows, if it is narrower than `passband_hz`."""
        limits = (planned.survey.max_passband_hz for planned in self.recordings.values())
        return min((limit for limit in limits if limit and limit < (self.passband_hz or 0)), default=None)


def make_plan(
    recipe: StoreRecipe,
    sources: Sequence[Path | str],
    out: Path,
    found: Condition,
    selection: Selection,
    pool: jobs.Pool,
    dry_run: bool,
    passband_hz: float | None,
) -> Plan:
    """Plan the recordings of `sources`. Nothing is unpacked, and those that only the store has are not included."""
    stored = journal.read(out) | (found.manifest.recordings if found.manifest else {})
    plan, loose_recordings, recordings = Plan(out, recipe, found, passband_hz=passband_hz, stored=stored), [], []
    for item in discover(recipe, sources):
        if isinstance(item, Skipped):
            plan.exclude(item.name, item.reason, item.damaged)
            plan.missing_names |= {item.name} if isinstance(item, MissingFile) else set()
        else:
            recordings.append(item)
    if not (recordings or plan.excluded or stored):
        locations = some(map(str, sources))
        raise UavbenchError(f"{locations} holds no {recipe.dataset.name} recordings. {recipe.dataset.where_to_get}")
    selected_names = selection.names(recordings, recipe.dataset) | stored.keys()

    def adopt_unchanged(recording: Recording) -> bool:
        entry = stored.get(recording.name)
        # Format version 1 has neither file ids nor anchors, which a user's own files need.
        is_current = entry and (entry.digest or not recipe.dataset.own_folder) and unchanged(recording, entry.survey)
        if entry and is_current and plan.adopt(recording.name, recording.labels, entry):
            plan.unchanged_names.add(recording.name)
        return recording.name in plan.unchanged_names

    for recording in (recording for recording in recordings if recording.name in selected_names):
        is_costly = work.is_packed(recording) or recording.source.is_slow_to_open()
        if (is_costly or recipe.dataset.simulated) and adopt_unchanged(recording):
            continue
        if work.is_packed(recording) or (is_costly and not dry_run):
            plan.unopened.append(recording)
        else:
            loose_recordings.append(recording)
    survey = partial(work.survey, recipe.view)
    with console.progress("Opening recordings", len(loose_recordings)) as advance:
        for recording, outcome in pool.run(survey, pool.batched(loose_recordings), lightweight=True):
            # A memory card in a device without a clock repeats sizes, times and inodes, so the probes must agree too.
            entry = stored.get(recording.name)
            has_same_probe = entry and isinstance(outcome, tuple) and outcome[0].probe == entry.survey.probe
            if not (has_same_probe and adopt_unchanged(recording)):
                plan.add(recording, outcome)
            advance(1)
    return plan


def assign_receivers(
    recipe: StoreRecipe, recordings: Mapping[str, Planned], rows: Mapping[str, parts.Rows]
) -> receivers.Assignment:
    """Check each recording's stated receiver against the activity in its parts, whose `rows` are given by name.

    A simulator's labels are exact, so they are not checked.
    """
    if recipe.dataset.simulated or all(planned.survey.receivers == 1 for planned in recordings.values()):
        return receivers.Assignment({}, [])
    activity = {}
    for name, planned in recordings.items():
        facts = parts.Facts.joined(rows[part].facts for part in planned.parts)
        activity[name] = receivers.Activity(facts.active.mean(axis=0), np.median(facts.power, axis=0))
    return receivers.assign_receivers({name: planned.labels for name, planned in recordings.items()}, activity)


def unchanged(recording: Recording, survey: Survey) -> bool:
    try:
        return survey.stamp == work.stamp(recording) and survey.file_id in (None, work.compute_file_id(recording))
    except DamagedError:
        return False


def require_same_folder(plan: Plan, old: Manifest, sources: Sequence[Path | str]) -> None:
    """In another folder the same names may mean other recordings."""
    probes = {each.survey.probe for each in plan.recordings.values()}
    moved = plan.recipe.dataset.own_folder and not set(old.sources) <= set(map(str, sources))
    if moved and any(entry.survey.probe not in probes for entry in old.recordings.values()):
        raise UavbenchError(
            f"{plan.out} was made from another folder, {some(old.sources)}, with other recordings. Choose another "
            "--out, give that as a --source too, or give --prune to replace them."
        )


def require_uniform(plan: Plan) -> None:
    """A model could tell classes apart by a difference in rate alone."""
    kinds = {name: (each.survey.sample_rate_hz, each.survey.receivers) for name, each in plan.recordings.items()}
    counts = Counter(kinds.values())
    if len(counts) > 1:
        example = {kind: name for name, kind in kinds.items()}
        found = (
            f"{n} at {kind[0]:,.10g} Hz with {kind[1]} receiver(s) ({example[kind]})" for kind, n in counts.items()
        )
        raise UavbenchError(
            f"A store has one sample rate and one number of receivers, but the recordings are: {some(found)}. "
            "Prepare each kind from a folder of its own."
            + " Or name one rate with --common-rate."
            * plan.recipe.dataset.own_folder
        )
