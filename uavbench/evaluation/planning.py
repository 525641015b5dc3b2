"""Resolve a request into evaluations: their recipes, store, runs and folders."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uavbench import console, files, recipes
from uavbench.errors import UavbenchError, UsageError
from uavbench.evaluation import frozen, names, submitted
from uavbench.evaluation.choice import Applied, choose
from uavbench.evaluation.result import Setup, StoreFacts, read_setup
from uavbench.evaluation.run import RunJob
from uavbench.evaluation.splits import applied_protocol
from uavbench.evaluation.threads import get_default_thread_count, is_multithreaded
from uavbench.files import PathLike, safe_name
from uavbench.models.recipe import Budget, ModelRecipe, load_budget, load_model
from uavbench.protocols.recipe import Protocol, load_protocol
from uavbench.protocols.split import Run
from uavbench.recipes import Changes, Table
from uavbench.store.reader import Store

SEED_STRIDE = 10_007  # between the seeds of one split; `MAX_SEEDS` of them stay below the stride of a model's `seed`

type Output = PathLike | Callable[[Setup], Path] | None  # the parent of the models' directories, or its function


@dataclass
class Evaluation:
    """One model on one protocol and store."""

    setup: Setup
    applied: Applied
    runs: list[Run]  # one for each split
    folder: Path
    jobs: list[RunJob]  # one for each seed and split
    has_explicit_threads: bool = False

    def list_seeded_runs(self) -> list[Run]:
        """Return a run for each seed and split, numbered as `frozen.repeat_for_seeds` numbers them."""
        return [
            replace(run, number=seed_index * len(self.runs) + run.number, seed=run.seed + SEED_STRIDE * seed_index)
            for seed_index in range(self.setup.num_seeds)
            for run in self.runs
        ]


def plan(
    protocol: PathLike,
    store: PathLike | Store | None,
    models: Sequence[Any],
    out: Output,
    budget: PathLike,
    device: str,
    changes: Changes = None,
    home: Path | None = None,
    name: str | None = None,
    *,
    num_seeds: int = 1,
    threads: int | None = None,
    checks_views: bool = True,
) -> list[Evaluation]:
    """Return an evaluation for each distinct model. Nothing is written. The arguments are those of `evaluate`.

    Without `checks_views`, a model that does not accept the view of `store` is left for `carry_out` to report.
    """
    home = home or files.home()
    usual_protocol = names.rename_if_misnamed(load_protocol(protocol))
    usual_budget = names.rename_if_misnamed(load_budget(budget))
    if not models:
        models = [usual_protocol.reference_model]
        console.say(f"Using {models[0]}, the reference model of {usual_protocol.name}")
    models = list(dict.fromkeys(models))
    if name and len(models) > 1:
        raise UsageError("--name takes a single model.")
    changes = recipes.parse_changes(changes)

    def resolved(points: int | None) -> tuple[list[Table], list[Table]]:
        """Each model's recipes as they usually are, and as changed."""

        def tables(budget: Budget) -> list[Table]:
            shared = {"protocol": usual_protocol.table(), "budget": usual_budget.table()}
            loaded = (names.name_model(load_model(model, budget, points), budget, points, name) for model in models)
            return [shared | {"model": recipe.table()} for recipe in loaded]

        usual = tables(usual_budget)
        changed_budget = Budget.parse(recipes.change_all(usual, changes)[0]["budget"], "The budget")
        return usual, recipes.change_all(tables(changed_budget), changes)

    changed = resolved(None)[1]
    wanted = [ModelRecipe.parse(each["model"], "The model") for each in changed]
    checked = wanted if checks_views or store is None else []
    applied = choose(Protocol.parse(changed[0]["protocol"], "The protocol"), store, checked, wanted[0].views[0])
    evaluations = []
    for model, usual, table in zip(models, *resolved(applied.store.points)):
        words = ["--model", format_argument(model), *[f"--name={name}"] * bool(name)]
        options = {"origin": "run", "num_seeds": num_seeds}
        evaluation = _evaluation(applied, protocol, budget, usual, table, words, out, home, options)
        if is_multithreaded(evaluation.setup.model):
            _record_execution_options(evaluation, threads, device)
        evaluation.jobs = [
            RunJob(evaluation.setup, applied.store, run, evaluation.runs, evaluation.folder, home / "trainings", device)
            for run in evaluation.list_seeded_runs()
        ]
        evaluations.append(evaluation)
    _require_distinct_directories(evaluations)
    return evaluations


def _record_execution_options(evaluation: Evaluation, threads: int | None, device: str) -> None:
    """Put the thread count and the device in the setup and its commands. A resumed result keeps its thread count."""
    setup, evaluation.has_explicit_threads = evaluation.setup, threads is not None
    with suppress(UavbenchError):  # `carry_out` reports an unreadable file
        if threads is None and (earlier := read_setup(evaluation.folder)) and earlier.identity() == setup.identity():
            threads = earlier.threads
    threads = threads or get_default_thread_count(setup.model)
    requested_device = None if device == "auto" else device
    words = ["--threads", str(threads), *["--device", device] * bool(requested_device)]
    commands = [*setup.commands[:-1], f"{setup.commands[-1]} {shlex.join(words)}"]
    evaluation.setup = setup.model_copy(update={"threads": threads, "device": requested_device, "commands": commands})


def _require_distinct_directories(evaluations: Sequence[Evaluation]) -> None:
    """Windows and macOS ignore case in file names, where two such models would write to one directory."""
    spellings: dict[str, str] = {}
    for name in (evaluation.setup.model.name for evaluation in evaluations):
        if (other_name := spellings.setdefault(name.casefold(), name)) != name:
            raise UsageError(f"The model names {other_name} and {name} differ only in case. Rename one of them.")


def _thinned(run: Run, store: Store, budget: Budget, tests_too: bool) -> Run:
    """Test segments are kept at every distance and SNR, so that each table and figure can still be made."""
    if budget.max_fitted_per_class is None:
        return run

    def few(rows: np.ndarray, *columns: str) -> np.ndarray:
        groups = store.index[["label", *columns]].iloc[rows].groupby(["label", *columns], dropna=False)
        return rows[groups.cumcount() < budget.max_fitted_per_class]

    test = few(run.test, "distance", "source_snr_db") if tests_too else run.test
    return replace(run, train=few(run.train), val=few(run.val), test=test)


def changed_name(budget: str, changes: list[str] | Table) -> str:
    """Output made with --set has a default folder of its own."""
    return safe_name(budget + (f"-set-{recipes.digest(changes)[:8]}" if changes else ""))


def get_default_directory(home: Path, setup: Setup) -> Path:
    """Return the parent of the models' directories where no `out` is given."""
    budget = changed_name(setup.budget.name, setup.changes) + f"-{setup.num_seeds}-seeds" * (setup.num_seeds > 1)
    return home.joinpath("results", *map(safe_name, (setup.store.name, setup.protocol.name, budget)))


def plan_submitted(
    protocol: PathLike,
    store: PathLike | Store | None,
    predictions: PathLike | pd.DataFrame,
    name: str,
    out: Output,
    budget: PathLike,
    changes: Changes,
    num_seeds: int = 1,
) -> tuple[Evaluation, pd.DataFrame]:
    """The evaluation, which has no jobs, and its checked predictions. The budget is the submitter's word."""
    applied, limits = applied_protocol(protocol, store, changes), names.rename_if_misnamed(load_budget(budget))
    model = {"name": name, "implementation": "submitted", "views": [applied.store.view]}
    names.name_model(ModelRecipe.parse(model, "The model"), limits, None, name)
    source = predictions if isinstance(predictions, pd.DataFrame) else Path(predictions).expanduser()
    splits = frozen.freeze(applied.store.index, applied.runs[: limits.max_runs])
    table = submitted.read(source, frozen.repeat_for_seeds(splits, num_seeds))
    usual_protocol = names.rename_if_misnamed(load_protocol(protocol))
    usual = {
        "protocol": usual_protocol.table(),
        "budget": limits.table(),
        "model": model | {"settings": {"predictions": frozen.digest(table)}},
    }
    words = ["--predictions", "predictions.parquet", f"--name={name}"]
    changed = usual | recipes.change({"protocol": usual_protocol.table()}, changes)
    options = {"origin": "submitted", "num_seeds": num_seeds}
    return _evaluation(applied, protocol, budget, usual, changed, words, out, files.home(), options), table


def _evaluation(
    applied: Applied,
    protocol: PathLike,
    budget: PathLike,
    usual: Table,
    changed: Table,
    words: list[str],
    out: Output,
    home: Path,
    options: Table,
) -> Evaluation:
    """`words` are those that name the model on a command line, and `options` are further fields of the setup."""
    store, manifest = applied.store, applied.store.manifest
    facts = StoreFacts(
        name=store.name,
        dataset=manifest.recipe.dataset.name,
        view=manifest.recipe.view.name,
        simulated=store.simulated,
        fingerprint=manifest.fingerprint,
        checksum=store.checksum,
    )
    protocol, budget = (
        format_argument(argument) if ".toml" in os.fspath(argument).lower() else usual[kind]["name"]
        for kind, argument in (("protocol", protocol), ("budget", budget))
    )
    seed_words = ["--num-seeds", str(options["num_seeds"])] * (options["num_seeds"] > 1)
    words = [
        "--protocol",
        os.fspath(protocol),
        "--store",
        store.name,
        "--budget",
        os.fspath(budget),
        *words,
        *seed_words,
    ]
    commands = [
        f"{manifest.command()} --out {shlex.quote(store.name)}",
        shlex.join(["uavbench", "evaluate", *words, *recipes.set_options(usual, changed)]),
    ]
    about = {"store": facts, "changes": recipes.differences(usual, changed), "commands": commands}
    setup = Setup.parse(changed | about | options | {"points": store.points}, "The changed recipe")
    tests_too = setup.origin == "run" and not setup.budget.ranked
    runs = [_thinned(run, store, setup.budget, tests_too) for run in applied.runs[: setup.budget.max_runs]]
    parent = out(setup) if callable(out) else Path(out).expanduser() if out else get_default_directory(home, setup)
    return Evaluation(setup, applied, runs, parent / safe_name(setup.model.name), [])


def format_argument(model: Any) -> str:
    """Return a model or a recipe file as a command line names it, without directories."""
    if isinstance(model, str | os.PathLike):
        return "+".join(
            re.split(r"[/\\]", part)[-1] for part in re.split(r"(?<=\w)\+(?![^:]*:(?![/\\]))", os.fspath(model))
        )
    return f"MODEL.py:{getattr(model, '__name__', 'model')}"
