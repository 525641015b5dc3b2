"""Deal groups of segments into buckets, so that every class is in every bucket in the stated shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uavbench.dsp import hashing

ATTEMPTS = 50


@dataclass(frozen=True)
class Groups:
    """One item for each class in each group. A group, such as a session, may hold several classes."""

    number: np.ndarray
    key: np.ndarray  # a hash of the group's name
    stratum: np.ndarray  # a hash of its distance and SNR
    members: dict[str, np.ndarray]  # class -> its items

    @cached_property
    def count(self) -> int:
        return int(self.number.max()) + 1


def deal(groups: Groups, pattern: Sequence[int], seed: int, among: np.ndarray | None = None) -> np.ndarray:
    """A bucket for each group number; -1 for those not `among` the groups to deal.

    Each class lines its groups up by stratum, in hashed order, and hands them out in the repeating `pattern`. Where
    groups hold several classes, one class's choices can starve another, so other orders are tried.
    """
    members = {
        name: items if among is None else items[among[groups.number[items]]] for name, items in groups.members.items()
    }
    buckets = len(set(pattern))
    attempts = []
    for attempt in range(ATTEMPTS):
        dealt = _deal_once(groups, members, np.array(pattern), hashing.key("deal", seed, attempt))
        filled = [np.count_nonzero(np.bincount(dealt[groups.number[items]])) for items in members.values()]
        starved = sum(count < min(buckets, items.size) for count, items in zip(filled, members.values()))
        if not starved:
            return dealt
        attempts.append((starved, dealt))
    return min(attempts, key=lambda each: each[0])[1]


def _deal_once(groups: Groups, members: dict[str, np.ndarray], pattern: np.ndarray, seed: int) -> np.ndarray:
    dealt = np.full(groups.count, -1, np.int16)
    for name in sorted(members, key=lambda name: (members[name].size, hashing.key(seed, name))):
        items, salt = members[name], hashing.key(seed, name)
        # The top 24 bits order the strata, and the rest the groups within one.
        rank = hashing.bits(salt, groups.stratum[items]) >> np.uint64(40) << np.uint64(40)
        rank |= hashing.bits(salt, groups.key[items]) >> np.uint64(24)
        numbers = groups.number[items[np.argsort(rank)]]
        # Equal buckets are folds. Starting each class at another one evens out their sizes.
        start = salt % pattern.size if np.unique(pattern).size == pattern.size else 0
        wanted = pattern[(start + np.arange(numbers.size)) % pattern.size]
        held = dealt[numbers]
        for bucket, already in enumerate(np.bincount(held[held >= 0])):
            wanted = np.delete(wanted, np.flatnonzero(wanted == bucket)[:already])
        free = numbers[held < 0]
        dealt[free] = wanted[: free.size]
    return dealt
