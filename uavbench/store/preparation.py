"""`prepare`: turn a dataset into a store, doing only what is missing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uavbench import console, files, jobs, recipes
from uavbench.errors import UavbenchError, UsageError, some
from uavbench.files import PathLike
from uavbench.jobs.local import Local
from uavbench.recipes import Changes
from uavbench.store import integrity, manifest, parts
from uavbench.store.discovery import find_sources
from uavbench.store.execution import execute_plan
from uavbench.store.integrity import Condition
from uavbench.store.manifest import Manifest
from uavbench.store.plan import Plan
from uavbench.store.planning import Request, build_plan, report_plan, require_segments, settle_plan
from uavbench.store.reader import Store
from uavbench.store.recipe import StoreRecipe, resolve_recipe
from uavbench.store.selection import Selection


def prepare(
    dataset: PathLike,
    source: PathLike | Sequence[PathLike] | None = None,
    out: PathLike | None = None,
    *,
    view: PathLike | Sequence[PathLike] | None = None,
    snr: float | None = None,
    format: str | None = None,
    sample_rate: float | None = None,
    common_rate: float | None = None,
    labels: str | None = None,
    classes: str | Sequence[str] = (),
    per_class: int | None = None,
    download: bool = False,
    dry_run: bool = False,
    skip_damaged: bool = False,
    prune: bool = False,
    workers: int | None = None,
    scheduler: jobs.Scheduler = None,
    set: Changes = None,
) -> Any:
    """Prepare `dataset`, a name or a recipe file, and return the `Store`; with `dry_run`, the `Plan` instead.

    The keywords mirror the options of `uavbench prepare`. All the recordings of several sources go into one store.
    Several views give a list with a store for each, and `out` is then the directory that holds them.

    Raises:
        UavbenchError: A recording is damaged and `skip_damaged` is false, or a stored recording's file has other
            samples and `prune` is false. All the other recordings and views are finished first.
    """
    stated = {"options.format": format, "options.sample_rate_hz": sample_rate}
    stated |= {"options.common_rate_hz": common_rate, "options.labels": labels}
    changes = recipes.parse_changes(set) | {key: value for key, value in stated.items() if value is not None}
    store_recipes = [resolve_recipe(dataset, name, snr, changes) for name in files.several(view or ()) or [None]]
    sources = find_sources(store_recipes[0], source, download)
    selection = Selection([classes] if isinstance(classes, str) else classes, per_class)
    local_pool = Local(jobs.cores() if workers is None else workers)
    request = Request(sources, selection, dry_run, skip_damaged, prune, local_pool, scheduler)
    outputs = _assign_outputs(store_recipes, sources, Path(out).expanduser() if out else None)
    if len(store_recipes) == 1:
        return _prepare_store(request, *next(iter(outputs.items())))
    results, failures = [], []
    for path, recipe in outputs.items():
        try:
            results.append(_prepare_store(request, path, recipe))
        except UsageError:
            raise
        except UavbenchError as error:
            failures.append(f"The view {recipe.view.name}: {error}")
    if failures:
        raise UavbenchError("\n".join(failures))
    return results


def _assign_outputs(
    store_recipes: list[StoreRecipe], sources: list[Path | str], out: Path | None
) -> dict[Path, StoreRecipe]:
    if out and len(store_recipes) > 1 and (out.is_file() or (out / manifest.FILE).exists()):
        raise UsageError(f"With several views --out is a directory for their stores, but {out} is a file or a store.")
    outputs: dict[Path, StoreRecipe] = {}
    for recipe in store_recipes:
        if out is None:
            path = files.home() / "stores" / recipe.default_name(sources)
        else:
            path = out / files.safe_name(recipe.view.name) if len(store_recipes) > 1 else out
        if outputs.setdefault(path, recipe) != recipe:
            raise UsageError(f"Two different views are named {recipe.view.name}. Rename the file of one.")
    return outputs


def _prepare_store(request: Request, out: Path, recipe: StoreRecipe) -> Store | Plan:
    condition = _existing(out, recipe)
    # A new store is planned before its directory is made, so that a wrong request leaves nothing behind.
    plan = build_plan(request, out, recipe, condition) if request.dry_run or condition.manifest is None else None
    if request.dry_run and plan:
        settle_plan(request, plan)
        report_plan(plan)
        if plan.conflicts:
            console.say(_describe_conflicts(plan))
        return plan
    if plan:
        require_segments(plan)
    with jobs.pool(request.local_pool.workers, request.scheduler) as pool, files.locked(out), parts.scratch(out):
        condition = _existing(out, recipe)
        plan = plan if plan and condition.manifest is None else build_plan(request, out, recipe, condition)
        plan = execute_plan(request, plan, pool)
        store = Store(out)
    if plan.conflicts:
        raise UavbenchError(_describe_conflicts(plan))
    store.require_all_recordings()
    return store


def _describe_conflicts(plan: Plan) -> str:
    conflicts = some((f"{name} ({reason})" for name, reason in sorted(plan.conflicts.items())), 5)
    return (
        f"{plan.out} keeps the segments that it had of these files, and has none of their present samples: "
        f"{conflicts}. Restore a damaged file. Rename a new recording to store both, or add --prune to replace the old."
    )


def _existing(out: Path, recipe: StoreRecipe) -> Condition:
    ours = {files.LOCK_NAME, parts.SCRATCH, files.pending(out / manifest.FILE).name}
    names = files.list_names(out)
    if not (out / manifest.FILE).exists():
        has_foreign_scratch = files.LOCK_NAME not in names and files.list_names(out / parts.SCRATCH)
        if (out.exists() and not out.is_dir()) or names - ours or has_foreign_scratch:
            raise UavbenchError(f"{out} exists and is not a store. Choose a new or empty folder with --out.")
        return Condition()
    found = integrity.read_manifest(out)
    assert found.manifest
    if not (found.manifest.recordings or parts.names(out)):
        return Condition()  # an attempt that made nothing, such as one with the wrong format
    if differences := recipes.differences(found.manifest.recipe.identity(), recipe.identity()):
        raise UavbenchError(
            f"{out} was made with another recipe ({some(differences, 4)}), and is never overwritten. "
            "Choose another --out, or delete it."
        )
    if found.manifest.content_version == 1 and (recipe.common_rate_hz or recipe.snr_db is not None):
        _require_current_processing(out, found.manifest)
    return found


def _require_current_processing(out: Path, old: Manifest) -> None:
    """Refuse to add to a store of format version 1 whose samples this release would filter or noise differently."""
    if old.state == "ready":
        Store(out).require_current_processing()
    elif not old.fingerprint:  # otherwise this release wrote it, after the check above
        raise UavbenchError(
            f"{out} was left unfinished in format version 1, whose --common-rate and --snr gave other samples. "
            "Choose another --out, or delete it."
        )
