"""Check the receiver that a dataset assigns to each recording against the activity measured on all receivers."""

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from uavbench.datasets.base import Labels
from uavbench.schema import BACKGROUND

MIN_ACTIVE_SHARE = 0.25  # a hopping control link alone is active in about a third of 1.3 ms slices
IDLE_MARGIN = 0.1  # over the ambient share, for false alarms and stray packets
MAX_IDLE_SHARE = 0.5
MIN_POWER_RATIO = 2.0
MIN_UNUSED_SHARE = 0.75  # of recordings


class Activity(NamedTuple):
    """A recording's measurements, with one value for each receiver."""

    share: np.ndarray  # of its segments that are active
    power: np.ndarray  # the median over its segments


class Assignment(NamedTuple):
    """The outcome for the recordings whose stated receiver is idle while another is active."""

    corrected: dict[str, int]  # the receiver that holds the signal
    unconfirmed: list[str]  # the other receiver's activity may be ambient, so the stated one is kept


def assign_receivers(labels: Mapping[str, Labels], activity: Mapping[str, Activity]) -> Assignment:
    """Find the recordings whose signal is not on the receiver that their labels state.

    Wi-Fi is activity too, and a distant drone may be too weak to count. So a recording moves to an active receiver only
    if that receiver exceeds its ambient level, or if the class is known to use it and not the stated one.

    Args:
        labels: Each recording's labels, by name, as its dataset states them.
        activity: Each recording's measurements, by name.
    """
    ambient = _estimate_ambient(labels, activity)
    exceeds_ambient, is_idle = {}, {}
    for name, (share, power) in activity.items():
        is_above = (share >= ambient.share + MIN_ACTIVE_SHARE) | (power > MIN_POWER_RATIO * ambient.power)
        exceeds_ambient[name] = (share >= MIN_ACTIVE_SHARE) & is_above
        is_idle[name] = (share <= np.minimum(ambient.share + IDLE_MARGIN, MAX_IDLE_SHARE)) & ~exceeds_ambient[name]
    classes: dict[str, dict[str, Labels]] = {}
    for name, stated in labels.items():
        if stated.label != BACKGROUND:
            classes.setdefault(stated.label, {})[name] = stated
    assignment = Assignment({}, [])
    for recordings in classes.values():
        idle = {name: stated for name, stated in recordings.items() if is_idle[name][stated.receiver]}
        confirmed_receivers = {stated.receiver for name, stated in recordings.items() if name not in idle}
        unused_receivers = _find_unused_receivers(recordings, idle)
        for name, stated in idle.items():
            share = activity[name].share
            active = [index for index in np.flatnonzero(share >= MIN_ACTIVE_SHARE).tolist() if index != stated.receiver]
            candidates = [
                index
                for index in active
                if exceeds_ambient[name][index]
                or (stated.receiver in unused_receivers and index in confirmed_receivers)
            ]
            if candidates:
                assignment.corrected[name] = max(candidates, key=share.__getitem__)
            elif active:
                assignment.unconfirmed.append(name)
    return assignment


def _find_unused_receivers(recordings: Mapping[str, Labels], idle: Container[str]) -> set[int]:
    """Return the receivers that are idle in nearly all of a class's nearest recordings, where no signal is weak."""
    min_distance_m = min(stated.distance_m or 0 for stated in recordings.values())
    idle_flags: dict[int, list[bool]] = {}
    for name, stated in recordings.items():
        if (stated.distance_m or 0) == min_distance_m:
            idle_flags.setdefault(stated.receiver, []).append(name in idle)
    return {receiver for receiver, flags in idle_flags.items() if np.mean(flags) > MIN_UNUSED_SHARE}


def _estimate_ambient(labels: Mapping[str, Labels], activity: Mapping[str, Activity]) -> Activity:
    """Take the median over background recordings or, without any, over those that are active on another receiver."""
    receiver_count = len(next(iter(activity.values())).share)
    ambient = Activity(np.zeros(receiver_count), np.full(receiver_count, np.inf))
    background = [name for name, stated in labels.items() if stated.label == BACKGROUND]
    for index in range(receiver_count):
        references = background or [
            name
            for name, stated in labels.items()
            if stated.receiver != index and activity[name].share[stated.receiver] > MAX_IDLE_SHARE
        ]
        if references:
            ambient.share[index] = np.median([activity[name].share[index] for name in references])
            ambient.power[index] = np.median([activity[name].power[index] for name in references])
    return ambient
