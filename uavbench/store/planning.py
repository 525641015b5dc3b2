"""Turn the arguments of `prepare` into a plan for one store."""

from dataclasses import dataclass
from pathlib import Path

from uavbench import console, jobs
from uavbench.errors import UavbenchError, some
from uavbench.formats.adjusted import PASSBAND_FRACTION
from uavbench.jobs.local import Local
from uavbench.store import integrity, journal
from uavbench.store.integrity import Condition
from uavbench.store.plan import Plan, make_plan, require_same_folder, require_uniform
from uavbench.store.recipe import StoreRecipe
from uavbench.store.retention import retain_recordings
from uavbench.store.selection import Selection


@dataclass(frozen=True)
class Request:
    """The arguments of `prepare` that all views share."""

    sources: list[Path | str]
    selection: Selection
    dry_run: bool
    skip_damaged: bool
    prune: bool
    local_pool: Local
    scheduler: jobs.Scheduler


def build_plan(
    request: Request, out: Path, recipe: StoreRecipe, condition: Condition, passband_hz: float | None = None
) -> Plan:
    """Check the store `out` and plan what it lacks. `passband_hz` replans a store that was already checked."""
    old = condition.manifest
    if passband_hz is None:
        integrity.examine(out, condition, request.local_pool)
        widest_passband_hz = recipe.common_rate_hz and PASSBAND_FRACTION * recipe.common_rate_hz
        passband_hz = old.passband_hz if old else widest_passband_hz
    plan = make_plan(
        recipe, request.sources, out, condition, request.selection, request.local_pool, request.dry_run, passband_hz
    )
    if old and not request.prune:
        require_same_folder(plan, old, request.sources)
    require_uniform(plan)
    return narrow_passband(request, plan) or plan


def narrow_passband(request: Request, plan: Plan) -> Plan | None:
    """Return a new plan if a recording's own rate is too low for the passband of `plan`, which all must share."""
    if (passband_hz := plan.find_narrower_passband()) is None:
        return None
    if plan.before.manifest and plan.before.manifest.recordings:
        raise UavbenchError(
            f"The recordings in {plan.out} have a passband of {plan.passband_hz:,.10g} Hz, but the sample rate of a "
            f"new one allows only {passband_hz:,.10g} Hz. Prepare them all with another --out."
        )
    journal.clear(plan.out)
    return build_plan(request, plan.out, plan.recipe, plan.before, passband_hz)


def settle_plan(request: Request, plan: Plan) -> None:
    """Complete `plan` with the recordings that the store retains, once all the others have been read."""
    retain_recordings(plan, request.prune, request.skip_damaged)
    plan.sort()
    require_uniform(plan)
    require_segments(plan)


def require_segments(plan: Plan) -> None:
    """Raise `UavbenchError` if no recording of `plan` gives a segment."""
    if plan.recordings or plan.unopened:
        return
    report_plan(plan)
    short = any("shorter" in each.reason for each in plan.excluded)
    remedy = (
        "For short recordings use --view slices, with --set points=N if need be." if short else "See above for why."
    )
    raise UavbenchError(f"No recording gives a segment. {remedy}")


def report_plan(plan: Plan) -> None:
    """Print the files that are left out, and the recordings that are retained."""
    for each in plan.excluded:
        console.say(each.message())
    if absent_names := [name for name in plan.retained_names if name not in plan.conflicts]:
        console.say(f"Kept, although no longer in the source (--prune removes them): {some(absent_names)}")
