"""Decide which of a store's recordings a later `prepare` keeps, so that no segment is lost without `--prune`."""

from collections import defaultdict
from pathlib import PurePosixPath

import numpy as np

from uavbench import console
from uavbench.datasets import grouping
from uavbench.errors import UavbenchError
from uavbench.store import overlap, parts
from uavbench.store.manifest import Entry
from uavbench.store.plan import Plan

POWER_TOLERANCE = 1e-5  # relative. Processors round differently


def retain_recordings(plan: Plan, prune: bool, skip_damaged: bool) -> None:
    """Put back into `plan` each stored recording that it would lose, in place of any new recording of that name.

    A recording is not lost if its samples were read again, under its name or another. With `prune` it is kept only
    while a damaged file may be its replacement.

    Raises:
        UavbenchError: A recording that must be kept has a damaged part, and `skip_damaged` is false.
    """
    accepted_names = plan.before.skipped_names
    damage = {
        exclusion.name: exclusion.reason
        for exclusion in plan.excluded
        if exclusion.damaged and exclusion.name not in plan.missing_names | accepted_names and not skip_damaged
    }
    unread_names = {recording.name for recording in plan.unopened}  # only a dry run has any
    outdated = {name: entry for name, entry in plan.stored.items() if name not in plan.unchanged_names | unread_names}
    if prune:
        lost_names = {name for name in outdated if name not in plan.recordings and damage}
    else:
        lost_names = _find_lost_names(plan, outdated)
    for name in sorted(lost_names):
        entry, is_replaced = outdated[name], name in plan.recordings
        plan.discard(name)
        if plan.adopt(name, entry.labels, entry):
            plan.retained_names.append(name)
            if is_replaced:
                plan.conflicts[name] = "it now has other samples"
        elif skip_damaged and not is_replaced:
            plan.excluded = [exclusion for exclusion in plan.excluded if exclusion.name != name]
            plan.exclude(name, "its file is missing or damaged, and so were its segments in the store")
        else:
            remedy = "--prune to replace" if is_replaced else "--skip-damaged to remove"
            raise UavbenchError(
                f"In {plan.out} some segments of {name} are damaged, and the source no longer has their samples. Put "
                f"the file back, or add {remedy} the recording."
            )
    # A recording that is one label of an annotated file is named FILE#LABEL.
    retained_files = {file for name in plan.retained_names for file in (name, name.rpartition("#")[0])}
    plan.conflicts |= {name: reason for name, reason in damage.items() if name in retained_files}
    for exclusion in plan.excluded:
        if exclusion.name in retained_files and exclusion.name not in plan.conflicts:
            console.say(f"Not read again: {exclusion.name}: {exclusion.reason}")
    plan.excluded = [exclusion for exclusion in plan.excluded if exclusion.name not in retained_files]


def link_retained_sessions(plan: Plan) -> overlap.Pairs:
    """Return the pairs that tie retained recordings, which have their stored labels, to those recorded with them."""
    retained_names = set(plan.retained_names)
    groups: dict[object, list[str]] = defaultdict(list)
    for name in plan.stored.keys() & plan.recordings.keys():
        groups[plan.stored[name].labels.session].append(name)
    linked = [names for names in groups.values() if not retained_names.isdisjoint(names)]
    # Format version 1 made each of a user's files a session, unless a table stated one.
    ungrouped_names = {
        name
        for name in retained_names
        if plan.stored[name].labels.session in (name, name.rpartition("#")[0]) and not plan.stored[name].digest
    }
    if ungrouped_names and plan.recipe.dataset.own_folder:
        files = {
            name: grouping.File(PurePosixPath(name), [item.labels.label]) for name, item in plan.recordings.items()
        }
        groups = defaultdict(list)
        for name, session in grouping.assign_sessions(files, (), has_class_directories=False).items():
            groups[session].append(name)
        for names in groups.values():
            other_names = [name for name in names if name not in ungrouped_names]
            linked.append([*ungrouped_names.intersection(names), *other_names[:1]])
    return overlap.chain_groups(linked)


def _find_lost_names(plan: Plan, outdated: dict[str, Entry]) -> set[str]:
    names_by_content: dict[str, list[str]] = defaultdict(list)
    for name in plan.recordings.keys() - plan.unchanged_names if outdated else ():
        names_by_content[plan.recordings[name].survey.probe].append(name)
        if plan.is_finished(name) and (digest := plan.entry(name).digest):
            names_by_content[digest].append(name)

    lost_names: set[str] = set()

    def find_successor(name: str) -> str | None:
        entry = outdated[name]
        stored_rows = plan.list_stored_rows(name)
        for candidate in (name, *names_by_content[entry.digest or entry.survey.probe]):
            is_available = candidate in plan.recordings and candidate not in lost_names
            if is_available and _contains_segments(plan, candidate, entry, stored_rows):
                return candidate
        return None

    # Keeping a recording discards the new one of its name, which may have been the successor of another.
    predecessors: dict[str, list[str]] = defaultdict(list)
    pending_names = list(outdated)
    while pending_names:
        name = pending_names.pop()
        if successor := find_successor(name):
            predecessors[successor].append(name)
        else:
            lost_names.add(name)
            pending_names += predecessors.pop(name, [])
    return lost_names


def _contains_segments(plan: Plan, name: str, entry: Entry, stored_rows: list[parts.Rows]) -> bool:
    """Return whether the planned recording `name` has every segment in `stored_rows`, the intact parts of `entry`."""
    planned = plan.recordings[name]
    has_same_probe = planned.survey.probe == entry.survey.probe
    if not stored_rows:
        return True
    if not plan.is_finished(name):  # a dry run reads no segment
        return has_same_probe
    old = parts.Facts.joined(rows.facts for rows in stored_rows)
    new = parts.Facts.joined(plan.finished[part].facts for part in planned.parts)
    if old.digest.all() and new.digest.all():
        has_same_rate = planned.survey.sample_rate_hz == entry.survey.sample_rate_hz
        return has_same_rate and bool(np.isin(old.digest, new.digest).all())
    # Format version 1 has no digests. Equal probes mean equal runs, and so equal segment positions.
    return has_same_probe and np.allclose(new.power[np.isin(new.start, old.start)], old.power, POWER_TOLERANCE, 0)
