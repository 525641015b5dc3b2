"""Find samples that a store holds twice, whatever the names of their recordings."""

import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uavbench import console, jobs
from uavbench.datasets.base import Recording
from uavbench.dsp import anchors, hashing
from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError, UavbenchError
from uavbench.jobs.local import Local
from uavbench.store import overlap, parts, work
from uavbench.store.discovery import discover
from uavbench.store.overlap import Pairs
from uavbench.store.plan import unchanged
from uavbench.store.reader import Store

MAX_SCANNED = 1 << 29  # source samples, shared evenly among the recordings
CHUNK = 1 << 16
WINDOW = 256
ANCHOR_SPACING = 512
SIGNS = 2048
MIN_SIGNS = 1024


def identical_recordings(store: Store) -> Pairs:
    """Return pairs of recordings that are equal in all the samples that `prepare` read, unless those are silent."""
    entries = store.manifest.recordings
    rows = {
        part: rows for entry in entries.values() for part in entry.parts if (rows := parts.describe(store.path, part))
    }
    return overlap.find_identical(
        {name: entry for name, entry in entries.items() if entry.parts.keys() <= rows.keys()}, rows
    )


def sharing_segments(store: Store) -> Pairs:
    """Recordings with a stored segment in common, whatever their gain."""
    at_once, names = max(CHUNK * 16 // store.points, 1), store.index["recording"]
    hashes = [
        hash(bits.tobytes())
        for first in range(0, len(store), at_once)
        for bits in _outlines(store, slice(first, first + at_once))
    ]
    table = pd.DataFrame({"hash": hashes, "name": names}).drop_duplicates()
    # Silence or a clean tone repeats itself, and would match by chance.
    return overlap.chain_groups(
        same["name"]
        for _, same in table[table.duplicated("hash", keep=False)].groupby("hash")
        if len(zlib.compress(bits := _outlines(store, same.index[:1]).tobytes())) > 0.9 * len(bits)
    )


def _outlines(store: Store, rows: Any) -> np.ndarray:
    """The signs of the samples. A short segment has too few to tell it from another, so it keeps a byte of each."""
    x = store.read(rows, receiver=0)[..., :SIGNS]
    return np.packbits(x > 0, axis=2) if store.points >= MIN_SIGNS else (x * 512).round().astype(int).astype(np.uint8)


def overlapping_sources(store: Store) -> tuple[Pairs, float]:
    """Recordings whose source files share a stretch at any offset, and the share of all samples that was searched."""
    manifest = store.manifest
    if not manifest.sources or not all(Path(source).is_dir() for source in manifest.sources):
        return set(), 0
    anchors_by_name, searched = {}, 0
    try:
        found = list(discover(manifest.recipe, list(map(Path, manifest.sources))))
    except UavbenchError:
        return set(), 0
    recordings = [each for each in found if isinstance(each, Recording) and each.name in manifest.recordings]
    todo = [
        each
        for each in recordings
        if not work.is_packed(each) and unchanged(each, manifest.recordings[each.name].survey)
    ]
    pool, search = Local(jobs.cores()), partial(_search, MAX_SCANNED // max(len(recordings), 1))
    with console.progress("Searching the sources for shared samples", len(todo)) as advance:
        for recording, (hashes, places, count) in pool.run(search, pool.batched(todo), lightweight=True):
            anchors_by_name[recording.name] = np.rec.fromarrays([hashes, places], anchors.DTYPE)
            searched += count
            advance(1)
    total = sum(entry.survey.samples for entry in manifest.recordings.values())
    return overlap.match_anchors(anchors_by_name), searched / total


def _search(most: int, recording: Recording) -> tuple[np.ndarray, np.ndarray, int]:
    try:
        return _anchors(recording, most)
    except DamagedError, OSError:
        return np.empty(0, np.uint64), np.empty(0, int), 0


def _anchors(recording: Recording, most: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Hashes of windows that are chosen by their content, so that the same ones are chosen at any offset."""
    hashes, places, searched = [np.empty(0, np.uint64)], [np.empty(0, int)], 0
    with recording.source.open() as signal:
        for start, stop in signal.runs.tolist():
            stop = min(stop, start + most - searched)
            for first in range(start, stop - WINDOW + 1, CHUNK):
                (samples,) = signal.read([Pick(np.array([first]), min(CHUNK + WINDOW - 1, stop - first))])
                sums = np.cumsum(hashing.bits(0, np.ascontiguousarray(samples[0, 0]).view(np.uint64)))
                windows = sums[WINDOW - 1 :] - np.r_[np.uint64(0), sums[:-WINDOW]]
                chosen = np.flatnonzero(windows % np.uint64(ANCHOR_SPACING) == 0)
                hashes.append(windows[chosen])
                places.append(first + chosen)
            searched += stop - start
    found, firsts, counts = np.unique(np.concatenate(hashes), return_index=True, return_counts=True)
    return found[counts == 1], np.concatenate(places)[firsts[counts == 1]], searched  # silence and clipping repeat
