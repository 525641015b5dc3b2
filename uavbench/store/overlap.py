"""Find the recordings that share source samples, and merge their sessions."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import pairwise

import numpy as np

from uavbench.dsp import anchors
from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError
from uavbench.formats.base import Signal
from uavbench.store import parts
from uavbench.store.manifest import Entry

MAX_ANCHORS = 512  # of one recording
MIN_BLOCK_LENGTH = 64
READ_LENGTH = 1 << 16  # small enough to stay in a core's cache
MIN_MATCHES = 3  # anchors that two recordings must share at one offset
MAX_PARTNERS = 8  # an anchor is compared with this many others of its hash, which keeps the time linear

Pairs = set[tuple[str, str]]


def scan_anchors(signal: Signal, portion_index: int = 0, portion_count: int = 1) -> np.ndarray:
    """Return the anchors of the first receiver in one of `portion_count` equal portions of `signal`."""
    block_length = max(MIN_BLOCK_LENGTH, -(-int(np.diff(signal.runs).sum()) // MAX_ANCHORS))
    step = max(READ_LENGTH // block_length, 1) * block_length
    ranges = [
        (first, min(first + step, stop)) for start, stop in signal.runs.tolist() for first in range(start, stop, step)
    ]
    low, high = (len(ranges) * index // portion_count for index in (portion_index, portion_index + 1))
    results = []
    for start, stop in ranges[low:high]:
        candidates = []
        for first in range(start, stop, READ_LENGTH):
            # Damage outside the samples that the view reads does not affect the store.
            with suppress(DamagedError), np.errstate(all="ignore"):
                (samples,) = signal.read([Pick(np.array([first]), min(READ_LENGTH, stop - first))])
                positions, windows = anchors.select_windows(samples[0, 0], block_length)
                candidates += [(positions + first, windows)] if positions.size else []
        # There are several only if one block takes several reads.
        results += sorted(candidates, key=lambda candidate: candidate[1][0, :2].max())[-1:]
    return anchors.hash_windows(*map(np.concatenate, zip(*results))) if results else np.empty(0, anchors.DTYPE)


def match_anchors(anchors_by_name: Mapping[str, np.ndarray]) -> Pairs:
    """Return pairs of recordings that have `MIN_MATCHES` anchors in common at one offset.

    Many copies of one recording are connected by a chain of pairs, not by every pair.
    """
    names, tables = sorted(anchors_by_name), [np.empty(0, anchors.DTYPE)]
    for name in names:
        _, indexes, counts = np.unique(anchors_by_name[name]["hash"], return_index=True, return_counts=True)
        tables.append(anchors_by_name[name][indexes[counts == 1]])  # a periodic signal repeats its anchors
    table = np.concatenate(tables)
    order = np.argsort(table["hash"], kind="stable")
    table, owners = table[order], np.repeat(np.arange(len(names)), [len(rows) for rows in tables[1:]])[order]
    matches: Counter[tuple[int, int, int]] = Counter()
    for distance in range(1, MAX_PARTNERS + 1):
        left = np.flatnonzero(table["hash"][distance:] == table["hash"][:-distance])
        offsets = table["position"][left] - table["position"][left + distance]
        matches.update(zip(owners[left].tolist(), owners[left + distance].tolist(), offsets.tolist()))
    return {(names[first], names[second]) for (first, second, _), count in matches.items() if count >= MIN_MATCHES}


def chain_groups(groups: Iterable[Iterable[str]]) -> Pairs:
    """Return the pairs of consecutive names in each sorted group, which connect it with a linear number of pairs."""
    return {pair for names in groups for pair in pairwise(sorted(names))}


def find_identical(entries: Mapping[str, Entry], rows: Mapping[str, parts.Rows]) -> Pairs:
    """Return pairs of recordings that are equal in all the samples that were read, unless those are silent."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, entry in entries.items():
        if any(rows[part].facts.power.any() for part in entry.parts):
            content = entry.digest or tuple(entry.parts.values())
            groups[entry.survey.probe, content, _join_anchors(entry, rows).tobytes()].append(name)
    return chain_groups(groups.values())


def find_overlapping(entries: Mapping[str, Entry], rows: Mapping[str, parts.Rows]) -> Pairs:
    """Return pairs of recordings that are identical, or whose stored anchors show a shared range of samples."""
    anchors_by_name = {name: _join_anchors(entry, rows) for name, entry in entries.items()}
    return find_identical(entries, rows) | match_anchors(anchors_by_name)


def _join_anchors(entry: Entry, rows: Mapping[str, parts.Rows]) -> np.ndarray:
    return np.frombuffer(b"".join(rows[part].anchors for part in entry.parts), anchors.DTYPE)


def merge_sessions(sessions: Mapping[str, str | None], pairs: Pairs) -> dict[str, str]:
    """Return the new session of each recording whose session changes when those of all `pairs` are merged.

    Args:
        sessions: The session of each recording, or None where the dataset has none.
        pairs: Recordings that must share a session. It takes the smallest of the merged names.
    """
    parents: dict[str, str] = {}

    def find_root(session: str) -> str:
        while (parent := parents.get(session, session)) != session:
            parents[session] = parents.get(parent, parent)
            session = parents[session]
        return session

    for pair in pairs:
        roots = sorted(find_root(session) for name in pair if (session := sessions[name]) is not None)
        if len(roots) == 2:
            parents[roots[1]] = roots[0]
    return {name: find_root(session) for name, session in sessions.items() if session and find_root(session) != session}
