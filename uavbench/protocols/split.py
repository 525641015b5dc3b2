"""Make a protocol's runs from a segment index."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from uavbench.dsp import hashing
from uavbench.errors import UavbenchError, some
from uavbench.protocols.classes import Listed, choose
from uavbench.protocols.deal import Groups, deal
from uavbench.protocols.recipe import Protocol

ROLES = ("train", "val", "test")
TRAIN, VAL, TEST, UNUSED = 0, 1, 2, -1
SIX_TWO_TWO = (TRAIN, TEST, VAL, TRAIN, TRAIN)  # in this order, three groups give one to each role
FOUR_TO_ONE = (TRAIN, VAL, TRAIN, TRAIN, TRAIN)
# For the schemes that train on one side of a limit: the column, its plural, and how to say the limit.
AXES = {"distance": ("distance_m", "distances", "at up to {:g} m"), "day": ("day", "days", "on the first day")}


@dataclass(frozen=True)
class Run:
    """One class draw or fold. Rows are positions in the index, ordered by segment id, which hides their labels."""

    number: int
    seed: int
    known: list[str]
    unknown: list[str]
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def roles(self) -> dict[str, np.ndarray]:
        return dict(zip(ROLES, (self.train, self.val, self.test)))


def by_receiver(index: pd.DataFrame, name: str, receiver: str) -> np.ndarray:
    """The columns `name`_N, or only the value of each segment's own receiver: (segments, receivers or 1)."""
    values = index.filter(regex=rf"^{name}_\d+$").to_numpy()
    return values if receiver == "all" else values[np.arange(len(index)), index["receiver"].to_numpy(), None]


def is_active(index: pd.DataFrame, receiver: str) -> np.ndarray:
    return np.logical_or.reduce(by_receiver(index, "active", receiver), axis=1)


def idle_shares(protocol: Protocol, index: pd.DataFrame) -> pd.DataFrame:
    """The share of segments that screening drops, with a row for each class and distance."""
    idle = index[["label", "distance"]].assign(dropped=~is_active(index, protocol.receiver))
    return (
        idle.groupby(["label", "distance"], dropna=False)["dropped"].agg(segments="size", dropped="mean").reset_index()
    )


def make_runs(protocol: Protocol, index: pd.DataFrame, keys: np.ndarray, listed: Listed) -> list[Run]:
    """`keys` are the segments' ids as numbers."""
    if not protocol.leaky and index["session"].isna().any():
        base, at, snr = protocol.name.partition("@")
        twin = "cv5" if protocol.scheme in AXES else base
        raise UavbenchError(
            f"{protocol.name} keeps each session in one role, but this dataset does not say which segments were "
            f"recorded together. Use {twin}-paper{at}{snr}, which splits by segment and is labelled as leaky."
        )
    codes, names = index["label"].factorize(sort=True)
    draws = choose(protocol, list(names), listed)
    rows = np.argsort(keys)
    if protocol.active_only:
        rows = rows[is_active(index, protocol.receiver)[rows]]
    codes, keys = codes[rows], keys[rows]
    by_class = np.split(np.argsort(codes, kind="stable"), np.bincount(codes, minlength=len(names)).cumsum()[:-1])
    members = dict(zip(names, by_class))
    used = sorted({name for known, unknown in draws for name in known + unknown})
    group, groups = _groups(protocol, index, rows, keys, members)
    _require_groups(protocol, {name: groups.members[name].size for name in used})

    runs = []
    column = AXES.get(protocol.scheme, AXES["distance"])[0]
    places = index[column].to_numpy(float)[rows]
    for number, ((known, unknown), role) in enumerate(
        zip(draws, _roles(protocol, group, groups, places, members, used))
    ):
        seed = 1000 * protocol.seed + number
        kept = np.full(rows.size, UNUSED, np.int8)
        for name in known + unknown:
            own = role[members[name]]
            for code in (TRAIN, VAL, TEST) if name in known else (TEST,):
                chosen = members[name][own == code]
                if not chosen.size:
                    raise UavbenchError(
                        f"In run {number} of {protocol.name} the class {name!r} has no {ROLES[code]} segments: too few "
                        "of its sessions are free for that role. Add sessions that it shares with no other class."
                    )
                if protocol.max_per_class:
                    most = protocol.max_per_class * SIX_TWO_TWO.count(code) // len(SIX_TWO_TWO)
                    chosen = chosen[np.argsort(hashing.bits(hashing.key("cap", seed), keys[chosen]))[:most]]
                kept[chosen] = code
        runs.append(Run(number, seed, known, unknown, *(rows[kept == code] for code in (TRAIN, VAL, TEST))))
    return runs


def _hashed(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code and the hash of its value."""
    codes, values = column.factorize(use_na_sentinel=False)
    return codes, hashing.keys("" if pd.isna(value) else str(value) for value in values.tolist())[codes]


def _groups(
    protocol: Protocol, index: pd.DataFrame, rows: np.ndarray, keys: np.ndarray, members: dict[str, np.ndarray]
) -> tuple[np.ndarray, Groups]:
    """The group of each of `rows`, and the groups of each class."""
    stratum = (_hashed(index["distance"])[1] + hashing.bits(0, _hashed(index["source_snr_db"])[1]))[rows]
    if protocol.leaky:
        group = np.arange(rows.size)
        return group, Groups(group, keys, stratum, members)
    group, group_keys = (each[rows] for each in _hashed(index["session"]))
    firsts = {name: items[np.unique(group[items], return_index=True)[1]] for name, items in members.items()}
    return group, Groups(group, group_keys, stratum, firsts)


def _require_groups(protocol: Protocol, counts: dict[str, int]) -> None:
    least = max(protocol.runs, 4) if protocol.scheme == "folds" else 3
    if short := {name: count for name, count in counts.items() if count < least}:
        what = f"{protocol.group_by}s{' with activity' if protocol.active_only else ''}"
        raise UavbenchError(
            f"{protocol.name} needs at least {least} {what} in each class, but "
            f"{some((f'{name} has {count}' for name, count in short.items()), 30)}. Add recordings, or leave those "
            f'classes out with --set "exclude={list(short)[:3]}".'
            + " A -paper protocol needs no sessions, but is leaky."
            * (not protocol.leaky)
        )


def _roles(
    protocol: Protocol,
    group: np.ndarray,
    groups: Groups,
    places: np.ndarray,
    members: dict[str, np.ndarray],
    used: list[str],
) -> Iterator[np.ndarray]:
    """Each run's role for every segment. Classes outside a run are dealt too, so that its unknowns move nothing."""
    seeds = [hashing.key("roles", protocol.seed, number) for number in range(protocol.runs)]
    if protocol.scheme == "holdout":
        yield from (deal(groups, SIX_TWO_TWO, seed)[group] for seed in seeds)
    elif protocol.scheme == "folds":
        folds = deal(groups, range(protocol.runs), protocol.seed)
        for number, seed in enumerate(seeds):
            yield np.where(folds == number, TEST, deal(groups, FOUR_TO_ONE, seed, among=folds != number))[group]
    else:
        near, far = _near_and_far(protocol, group, places, {name: members[name] for name in used})
        has_near, has_far = (np.bincount(group[mask], minlength=groups.count) > 0 for mask in (near, far))
        # A class that has no distance or day at all, such as background, is dealt 6:2:2.
        unplaced = np.zeros(group.size, bool)
        for items in (each for each in members.values() if not np.isnan(places[each]).all()):
            unplaced[items] = np.isnan(places[items])
        for seed in seeds:
            placeless = deal(groups, SIX_TWO_TWO, seed, among=~has_near & ~has_far)
            role = np.where(
                has_near, deal(groups, FOUR_TO_ONE, seed, among=has_near), np.where(has_far, TEST, placeless)
            )
            yield np.where((far & has_near[group]) | unplaced, UNUSED, role[group])


def _near_and_far(
    protocol: Protocol, group: np.ndarray, places: np.ndarray, members: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    column, plural, side = AXES[protocol.scheme]
    levels = np.unique(np.concatenate([places[items] for items in members.values()]))
    levels = levels[~np.isnan(levels)]
    if levels.size <= protocol.near_distances:
        raise UavbenchError(
            f"{protocol.name} needs recordings at {protocol.near_distances + 1} or more {plural}, and the store has "
            f"{levels.size}. For your own captures, add a `{column}` column to labels.csv."
        )
    limit = levels[protocol.near_distances - 1]
    near, far = places <= limit, places > limit
    short = []
    for name, items in members.items():
        close = np.unique(group[items[near[items]]])
        distant = np.setdiff1d(group[items[far[items]]], close)
        if (close.size or distant.size) and (close.size < 2 or not distant.size):
            short.append(f"{name} has {close.size} and {distant.size}")
    if short:
        raise UavbenchError(
            f"{protocol.name} needs in each class 2 sessions {side.format(limit)} and 1 beyond, but {some(short)}. "
            f"Add recordings, leave classes out with --set exclude=[...], or train on N {plural} with --set "
            "near_distances=N."
        )
    return near, far
