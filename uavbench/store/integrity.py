"""Find what is damaged in a store. `verify` reports it, and `prepare` makes it again."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa

from uavbench import console, jobs
from uavbench.errors import NewerFormatError, UavbenchError
from uavbench.store import index, manifest, parts, work
from uavbench.store.manifest import Manifest


@dataclass
class Condition:
    manifest: Manifest | None = None
    sound: dict[str, parts.Rows] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # by the path within the store

    @property
    def skipped_names(self) -> set[str]:
        """The damaged files whose exclusion an earlier `--skip-damaged` has accepted."""
        return self.manifest.skipped_names if self.manifest else set()


def read_manifest(store: Path) -> Condition:
    """The spare in the index takes the place of a damaged manifest."""
    path, spare = store / manifest.FILE, index.spare_manifest(store / index.FILE)
    try:
        found = Manifest.read(path)
        if (
            spare is None
            or found.state != "ready"
            or spare == path.read_bytes()
            or found == Manifest.loads(spare, path)
        ):
            return Condition(found)
    except UavbenchError as error:
        if spare is None or isinstance(error, NewerFormatError):
            raise
    return Condition(Manifest.loads(spare, path), faults={manifest.FILE: f"it differs from its copy in {index.FILE}"})


def examine(store: Path, condition: Condition, pool: jobs.Pool) -> None:
    """Read every part, and set the parts, the index and the manifest against each other."""
    names = parts.names(store)
    with console.progress("Checking parts", len(names)) as advance:
        for part, rows in pool.run(partial(parts.checked, store), pool.batched(names), lightweight=True):
            condition.sound |= {part: rows} if rows else {}
            advance(1)
    found = condition.manifest
    if found is None or found.state != "ready":
        return
    if found.compute_fingerprint() != found.fingerprint:
        condition.faults[manifest.FILE] = "its fingerprint does not follow from its recordings"
    if not parts.has_group(store):
        condition.faults[f"{parts.GROUP}/zarr.json"] = "it is missing or malformed"
    target = work.Target.of(store, found.recipe, found.passband_hz)
    whole: dict[str, parts.Rows] = {}
    for name, entry in found.recordings.items():
        key, digests = target.key(name, entry.survey), []
        for part, crc32 in entry.parts.items():
            if (rows := condition.sound.get(part)) and (rows.key, rows.crc32) == (key, crc32):
                digests.append(rows.facts.digest)
            else:
                _blame(condition, part, f"this part of {name} is missing, or differs from its checksum")
        if len(digests) == len(entry.parts) and work.combine_digests(digests) != entry.digest:
            for part in entry.parts:
                _blame(condition, part, f"this part of {name} differs from its digest in {manifest.FILE}")
        whole |= {part: condition.sound[part] for part in entry.parts if part in condition.sound}
    _compare_index(store, condition, found, whole)


def _blame(condition: Condition, part: str, cause: str) -> None:
    condition.sound.pop(part, None)
    condition.faults[f"{parts.GROUP}/{part}"] = cause


def _compare_index(store: Path, condition: Condition, found: Manifest, whole: dict[str, parts.Rows]) -> None:
    """A part's attributes have no checksum, so where they and a readable index disagree, both are made again."""

    def agree(rows: pa.Table, subset: Manifest) -> bool:
        return rows.equals(index.build(subset, whole))

    try:
        table = index.read((store / index.FILE).read_bytes())
    except (FileNotFoundError, ValueError) as error:
        condition.faults[index.FILE] = f"it cannot be read: {error}"
        return
    if len(whole) == sum(len(entry.parts) for entry in found.recordings.values()) and agree(table, found):
        return
    first, differing = 0, []
    for name, entry in found.recordings.items():
        alone = found.model_copy(update={"recordings": {name: entry}})
        if entry.parts.keys() <= whole.keys() and not agree(table.slice(first, entry.survey.segments), alone):
            differing.append(name)
        first += entry.survey.segments
    if differing or first != table.num_rows:
        condition.faults[index.FILE] = "it disagrees with the parts or the manifest"
    for name in differing if len(differing) < len(found.recordings) or len(differing) == 1 else ():
        for part in found.recordings[name].parts:
            _blame(condition, part, f"this part of {name} disagrees with {index.FILE}")
