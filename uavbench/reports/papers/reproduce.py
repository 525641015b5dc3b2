"""`reproduce`: plan every run that a paper's items need, train each once, and write the tables and figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from uavbench import console, files, jobs, recipes
from uavbench.errors import UavbenchError, UsageError, some
from uavbench.evaluation import result
from uavbench.evaluation.choice import NoStoreFits, apply, best_store, require_view
from uavbench.evaluation.evaluate import PartialResults, carry_out
from uavbench.evaluation.planning import Evaluation, changed_name, plan
from uavbench.files import PathLike, safe_name
from uavbench.models.recipe import Budget, load_budget, load_model
from uavbench.protocols.recipe import Protocol, load_protocol
from uavbench.recipes import Changes
from uavbench.reports.papers import figures
from uavbench.reports.papers.canvas import drawing
from uavbench.reports.papers.item import OF_DATA, Item, load_items
from uavbench.reports.papers.provenance import Provenance
from uavbench.reports.papers.values import Measured
from uavbench.reports.tables import Table, render
from uavbench.schema import BACKGROUND
from uavbench.store.preparation import prepare
from uavbench.store.reader import Store, default_stores, open_store

FORMATS = {".md": "markdown", ".csv": "csv", ".tex": "latex"}


@dataclass
class _Planned:
    item: Item
    store: Store | None
    evaluations: dict[tuple[str, str | None], Evaluation]
    provenance: Provenance


def reproduce(
    paper: PathLike,
    store: PathLike | Store | Sequence[PathLike | Store] = (),
    out: PathLike | None = None,
    *,
    budget: PathLike = "paper",
    device: str = "auto",
    workers: int | None = None,
    scheduler: jobs.Scheduler = None,
    set: Changes = None,
    show: Callable[[str], object] | None = None,
) -> Path:
    """Write the items of `paper` into a folder, and return it. `show` is given each table as Markdown.

    An item replaces only files that were made from the same store, budget and overrides. If the directory has others
    of its name, an explicit `out` is refused, and the default directory gets a suffix that names the stores.

    An item that no store fits, or whose runs fail, raises `UavbenchError` after the others are written.
    """
    name, items = load_items(paper)
    limits, changes = load_budget(budget), recipes.parse_changes(set)
    given = [open_store(each) for each in files.several(store, Store)]
    planned, problems = [], []
    for item in items:
        try:
            chosen = None if item.costs_at else _choose_store(item, given, limits, changes)
        except NoStoreFits as error:
            problems.append(str(error))
            continue
        provenance = Provenance(
            paper=Path(paper).resolve().parent.name if recipes.is_file(paper) else name,
            item=item.name,
            store=None
            if chosen is None
            else recipes.digest(chosen.manifest.fingerprint, chosen.manifest.recipe.identity()),
            settings=recipes.digest(limits.identity(), changes),
        )
        planned.append(_Planned(item, chosen, _plan(item, chosen, budget, device, changes), provenance))
    for problem in problems:
        console.say(problem)
    default_directory = files.home() / "papers" / safe_name(name) / changed_name(limits.name, changes)
    folder = Path(out).expanduser() if out else _choose_directory(default_directory, planned)
    if planned:
        _require_options_used(planned, given, changes)
        _require_no_conflicts(folder, planned)
        with files.locked(folder):  # an unwritable directory fails here, before any training
            pass
    try:
        carry_out([each for entry in planned for each in entry.evaluations.values()], workers, scheduler, True)
    except PartialResults as error:
        console.say(str(error))
    made, device = [], device if scheduler is None else "auto"  # what is left runs on this machine
    for entry in planned:
        if all((each.folder / result.FILE).exists() for each in entry.evaluations.values()):
            results = {key: result.open_result(each.folder) for key, each in entry.evaluations.items()}
            with files.locked(folder):
                _require_no_conflicts(folder, [entry])
                entry.provenance.write(entry.provenance.get_path(folder))
                text = _write(Measured(entry.item, limits, device, entry.store, results), folder)
            made.append(entry.item)
            if show and text:
                show(text)
    if made:
        console.say(f"Wrote {len(made)} of {len(items)} items to {folder}")
    if missing := [item.name for item in items if item not in made]:
        raise UavbenchError(f"Not made, for the reasons above: {', '.join(missing)}.")
    return folder


def _choose_directory(default_directory: Path, planned: list[_Planned]) -> Path:
    if not any(entry.provenance.list_conflicts(default_directory) for entry in planned):
        return default_directory
    store_names = sorted({entry.store.name for entry in planned if entry.store is not None})
    key = recipes.digest(sorted({(entry.provenance.store or "", entry.provenance.settings) for entry in planned}))
    return default_directory.with_name(f"{safe_name('-'.join([default_directory.name, *store_names]))}-{key[:8]}")


def _require_no_conflicts(directory: Path, planned: list[_Planned]) -> None:
    if names := [path.name for entry in planned for path in entry.provenance.list_conflicts(directory)]:
        raise UavbenchError(
            f"{directory} holds {some(names, 4)}, not made from this paper, store and budget, so nothing is replaced. "
            "Choose another --out, or delete them."
        )


def _require_options_used(planned: list[_Planned], stores: list[Store], overrides: recipes.Table) -> None:
    used_paths = {entry.store.path.resolve() for entry in planned if entry.store is not None}
    if unused_names := [store.name for store in stores if store.path.resolve() not in used_paths]:
        raise UsageError(
            f"No item would use --store {some(unused_names)}: each takes the one store that fits it best. "
            "Run `reproduce` separately for it, or leave it out."
        )
    if overrides and not any(entry.evaluations for entry in planned):
        raise UsageError("--set changes trainings, and these items have none. Leave it out.")


def _choose_store(item: Item, given: list[Store], budget: Budget, changes: recipes.Table) -> Store:
    """Prefer the paper's own dataset, then real data, then the stand-in and the view of the last model."""
    models = [
        load_model(name, budget) for name in dict.fromkeys(cell.model for cell in item.cells()) or [str(item.model)]
    ]
    names = dict.fromkeys(cell.protocol for cell in item.cells(budget) if cell.protocol and item.trains)
    protocols = [load_protocol(name).table() for name in names]
    data, view = item.data, models[-1].views[0]

    def fit(store: Store) -> Store:
        index = store.index
        if not {
            "nothing": True,
            "ten-classes": index["label"][index["label"] != BACKGROUND].nunique() >= 10,
            "distances": index["distance"].nunique() > 1,
            "snr-labels": index["source_snr_db"].nunique() > 1,
        }[data.needs]:
            raise UavbenchError(f"it lacks {data.needs.replace('-', ' ')}")
        store.require_complete()
        require_view(store, models)
        for table in recipes.change_all([{"protocol": each} for each in protocols], changes, strict=False):
            apply(Protocol.parse(table["protocol"], "The protocol"), store)
        return store

    def rank(store: Store) -> tuple[bool, ...]:
        dataset = store.manifest.recipe.dataset.name
        return dataset != data.own, store.simulated, dataset != data.stand_in, store.view != view

    try:
        return best_store(given or default_stores(), item.name, fit, rank)
    except NoStoreFits as error:
        if budget.ranked or given:
            commands = (f"`uavbench prepare {each} --view {view}`" for each in (data.own, data.stand_in) if each)
            raise NoStoreFits(f"{error}\n  Make one with {' or '.join(commands)}.") from error
    console.say(f"No store fits {item.name}, so the {budget.name} budget prepares {data.stand_in}.")
    prepared = prepare(data.stand_in, view=view)
    assert isinstance(prepared, Store)
    return fit(prepared)


def _plan(
    item: Item, store: Store | None, budget: PathLike, device: str, changes: recipes.Table
) -> dict[tuple[str, str | None], Evaluation]:
    by_protocol: dict[str, dict[str, None]] = {}
    for cell in item.cells(load_budget(budget)) if item.trains else ():
        by_protocol.setdefault(str(cell.protocol), {})[cell.model] = None
    return {
        (model, protocol): evaluation
        for protocol, models in by_protocol.items()
        for model, evaluation in zip(models, plan(protocol, store, list(models), None, budget, device, changes))
    }


def _write(measured: Measured, folder: Path) -> str:
    """Write one item's files, and return its table as Markdown if it is one."""
    item = measured.item
    stem, numbers = folder / safe_name(item.name), None
    if item.kind != "table":
        from uavbench.reports.papers import geometry

        with drawing(stem, item.description, measured.conditions()) as figure:
            numbers = getattr(figures if item.trains else geometry, item.kind)(figure, measured)
    if numbers is not None:
        plotted = Table.of_frame(f"{item.description}: {measured.conditions()}", numbers)
        files.write_text(Path(f"{stem}-plotted.csv"), render([plotted], "csv"))
    if item.kind in OF_DATA:
        return ""
    table = measured.table()
    for suffix, format in FORMATS.items():
        files.write_text(Path(f"{stem}{suffix}"), render([table], format))
    return render([table]) if item.kind == "table" else ""
