"""Execute a plan: make its parts, and then write the store's index and manifest."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from uavbench import console, files, jobs
from uavbench.datasets.base import Recording
from uavbench.errors import DamagedError, UavbenchError, some
from uavbench.sources import members
from uavbench.store import index, journal, manifest, overlap, parts, work
from uavbench.store.manifest import Manifest
from uavbench.store.plan import Plan, assign_receivers, unchanged
from uavbench.store.planning import Request, narrow_passband, report_plan, settle_plan
from uavbench.store.retention import link_retained_sessions


def execute_plan(request: Request, plan: Plan, pool: jobs.Pool) -> Plan:
    """Make the missing parts, and only then change what the store had. Until then an existing store stays usable."""
    out, old, staging = plan.out, plan.before.manifest, plan.out / journal.STAGING
    if plan.bytes_needed > (free := shutil.disk_usage(out).free):
        needed = console.size(plan.bytes_needed)
        raise UavbenchError(
            f"{out} needs {needed} more, but its disk has {console.size(free)}. Free some, or choose another --out."
        )
    draft = _build_draft(plan, request.sources)
    for name, cause in plan.before.faults.items():
        console.say(f"Mending {name}: {cause}")
    if old is None or old.passband_hz != plan.passband_hz:
        draft.write(out / manifest.FILE)
    parts.create_group(out)
    if plan.stored and (plan.todo or plan.unopened):
        parts.create_group(staging)
        shutil.rmtree(staging / parts.SCRATCH, ignore_errors=True)
        (staging / parts.SCRATCH).mkdir(exist_ok=True)
    reused_count = len(plan.finished)
    if plan.unopened:
        _make_unopened(plan, pool)
        if narrower_plan := narrow_passband(request, plan):
            return execute_plan(request, narrower_plan, pool)
    if plan.todo:
        _make_parts(plan, pool)
    made_count = len(plan.finished) - reused_count
    settle_plan(request, plan)
    _correct_receivers(plan)
    _merge_sessions(plan)
    final = _final(plan, draft, request.skip_damaged)
    staged_parts = [
        part
        for name, planned in plan.recordings.items()
        for part in planned.parts
        if name in plan.stored and plan.finished[part] is not plan.before.sound.get(part)
    ]
    if staged_parts or plan.before.faults or final != old:
        if old:
            draft.write(out / manifest.FILE)
        for part in staged_parts:
            parts.move(staging, out, part)
        index.write(out / index.FILE, final, plan.finished, text := final.dumps())
        files.write_text(out / manifest.FILE, text)
    journal.clear(out)
    _remove_others(out, (part for entry in final.recordings.values() for part in entry.parts))
    report_plan(plan)
    console.say(f"{out}: {plan.summary()}; {made_count:,} parts made in this run.")
    return plan


def _build_draft(plan: Plan, sources: list[Path | str]) -> Manifest:
    """Return the manifest of the store while it is being changed, which still lists what it had."""
    locations = list(map(str, sources))
    draft = Manifest(
        recipe=plan.recipe,
        source=next(iter(locations), None),
        other_sources=locations[1:],
        passband_hz=plan.passband_hz,
    )
    if (old := plan.before.manifest) is None:
        return draft
    # Format version 1 read parts without checking them, so its trainings may have come from the damaged ones.
    stored_paths = {f"{parts.GROUP}/{part}" for entry in old.recordings.values() for part in entry.parts}
    has_damaged_part = not stored_paths.isdisjoint(plan.before.faults)
    inherited = {name: getattr(old, name) for name in ("excluded", "recordings", "fingerprint", "content_version")}
    is_repaired = old.is_repaired or (old.content_version == 1 and has_damaged_part)
    return draft.model_copy(update=inherited | {"is_repaired": is_repaired})


def _remove_others(out: Path, keep: Iterable[str]) -> None:
    for part in set(parts.names(out)).difference(keep):
        parts.remove(out, part)


def _needs(out: Path, recording: Recording) -> list[Path]:
    return [out / parts.SCRATCH, *(path for each in recording.source.contents() for path in members.paths(each))]


def _make_unopened(plan: Plan, pool: jobs.Pool) -> None:
    if plan.packed_bytes:
        console.say(f"Unpacking {console.size(plan.packed_bytes)}, one file a worker at a time.")
    make, todo = partial(work.make_whole, plan.target), pool.batched(work.by_contents(plan.unopened))
    try:
        with console.progress("Preparing recordings", len(plan.unopened)) as advance:
            for recordings, outcomes in pool.run(
                make, todo, needs=lambda job: _needs(plan.out, job[0]), lightweight=True
            ):
                for recording, (surveyed, made) in zip(recordings, outcomes):
                    plan.finished |= made
                    plan.add(recording, surveyed)
                    if recording.name in plan.recordings and recording.name not in plan.stored:
                        journal.write(plan.out, recording.name, plan.entry(recording.name))
                    advance(1)
    finally:
        members.close_archives()
    plan.unopened = []


def _make_parts(plan: Plan, pool: jobs.Pool) -> None:
    damage: dict[str, list[tuple[int, str]]] = defaultdict(list)
    left, todo = sum(job.starts.size for job in plan.todo), pool.batched(plan.todo)
    with console.progress("Preparing segments", plan.segments, plan.segments - left) as advance:
        for job, outcome in pool.run(
            work.make_part, todo, needs=lambda job: _needs(plan.out, job.recording), lightweight=True
        ):
            if isinstance(outcome, DamagedError):
                damage[job.recording.name].append((job.starts[0], str(outcome)))
            else:
                plan.finished[job.part] = outcome
            advance(job.starts.size)
    for name, recording in {job.recording.name: job.recording for job in plan.todo}.items():
        if not unchanged(recording, plan.recordings[name].survey):
            plan.exclude(name, "it changed while it was being read")
        elif name in damage:
            plan.exclude(name, min(damage[name])[1])
    plan.todo = []


def _correct_receivers(plan: Plan) -> None:
    corrected, unconfirmed = assign_receivers(plan.recipe, plan.recordings, plan.finished)
    for name, receiver in corrected.items():
        planned = plan.recordings[name]
        planned.labels = planned.labels.model_copy(update={"receiver": receiver})
    if corrected:
        names = some(f"{name} (receiver {receiver})" for name, receiver in corrected.items())
        console.say(f"The dataset states an idle receiver for these, so the store uses the active one: {names}")
    if unconfirmed:
        console.say(
            "These keep their stated receiver although it is idle, because the others show only ambient activity. "
            f"Protocols that screen for activity skip their idle segments: {some(unconfirmed)}"
        )


def _merge_sessions(plan: Plan) -> None:
    if plan.recipe.dataset.simulated:
        return
    copies = overlap.find_overlapping({name: plan.entry(name) for name in plan.recordings}, plan.finished)
    sessions = {name: planned.labels.session for name, planned in plan.recordings.items()}
    pairs = copies | link_retained_sessions(plan)
    for name, session in overlap.merge_sessions(sessions, pairs).items():
        plan.recordings[name].labels = plan.recordings[name].labels.model_copy(update={"session": session})
    if merged := [f"{first} and {second}" for first, second in sorted(copies) if sessions[first] != sessions[second]]:
        console.say(f"These recordings share samples, so their sessions are merged: {some(merged, 5)}")


def _final(plan: Plan, draft: Manifest, skip_damaged: bool) -> Manifest:
    recordings, view, typical = {name: plan.entry(name) for name in plan.recordings}, plan.recipe.view, plan.typical
    accepted = draft.skipped_names
    plan.excluded = [
        each.model_copy(update={"skipped": each.damaged and (skip_damaged or each.name in accepted)})
        for each in sorted(plan.excluded, key=lambda each: each.name)
    ]
    outcome = {
        "state": "ready",
        "complete": not any(each.blocks for each in plan.excluded),
        "sample_rate_hz": typical.sample_rate_hz,
        "channels": 2 * typical.receivers,
        "block_length": view.contiguous_points(view.span(typical.sample_rate_hz)),
        "segments": plan.segments,
        "tail_samples": sum(entry.survey.tail_samples for entry in recordings.values()),
        "excluded": plan.excluded,
        "recordings": recordings,
    }
    final = draft.model_copy(update=outcome)
    # A store of format version 1 keeps its fingerprint, and so its results, until its content changes.
    if final.content_version == 1:
        old_crc32s, new_crc32s = ([entry.parts for entry in version.recordings.values()] for version in (draft, final))
        if final.compute_fingerprint() != draft.fingerprint or old_crc32s != new_crc32s:
            final = final.model_copy(update={"content_version": 2})
    return final.model_copy(update={"fingerprint": final.compute_fingerprint()})
