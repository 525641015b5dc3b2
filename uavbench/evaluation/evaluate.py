"""`evaluate`: run models on a protocol, skipping what is finished."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from uavbench import console, files, jobs, recipes
from uavbench.errors import UavbenchError, UsageError
from uavbench.evaluation import frozen, machine, result, scoring
from uavbench.evaluation.arguments import make_directory_allocator, select_loadable, validate_arguments
from uavbench.evaluation.choice import require_view
from uavbench.evaluation.directories import check_directory, claim_directory, has_result_files
from uavbench.evaluation.failures import Failure, call_isolated, combine_failures, report_failure
from uavbench.evaluation.parquet import write_parquet
from uavbench.evaluation.planning import Evaluation, plan, plan_submitted
from uavbench.evaluation.rehearsal import rehearse
from uavbench.evaluation.result import RUNS, Result, RunRecord, Setup, open_result
from uavbench.evaluation.run import RunJob, execute
from uavbench.files import PathLike
from uavbench.recipes import Changes
from uavbench.store.reader import Store


class PartialResults(UavbenchError):
    """Some models failed. `results` holds those of the models that finished."""

    def __init__(self, message: str, results: Sequence[Result] = ()) -> None:
        super().__init__(message)
        self.results = results


def evaluate(
    protocol: PathLike | Sequence[PathLike],
    store: PathLike | Store | Sequence[PathLike | Store] | None = None,
    model: Any = None,
    out: PathLike | None = None,
    *,
    predictions: PathLike | pd.DataFrame | None = None,
    name: str | None = None,
    budget: PathLike = "paper",
    num_seeds: int = 1,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    scheduler: jobs.Scheduler = None,
    set: Changes = None,
) -> Result | list[Result]:
    """Evaluate every model on every protocol and store. Finished runs are reused.

    Args:
        protocol: A name or a recipe file, or a list of them.
        store: A store or a list of stores. By default, the one prepared store that fits each protocol.
        model: A name, recipe file, `file.py:Class`, class or estimator, or a list of them. By default, each
            protocol's reference model.
        out: Results go to `out/MODEL` or, with several protocols or stores, to `out/STORE/PROTOCOL/MODEL`.
        predictions: A file or table of predictions made elsewhere, to score in place of a model.
        name: The name of the result of a single model, or of `predictions`.
        budget: A name or a recipe file.
        num_seeds: How many times each split is trained, each time with another seed.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        threads: The CPU threads of each run of a network or a user's model. By default, the number that the result
            was begun with, or else the number that this process has.
        workers: How many runs execute at once on this machine.
        scheduler: A Dask scheduler's address or file, a client or a cluster.
        set: Overrides of recipe fields, as a mapping or as `KEY=VALUE` strings.

    Returns:
        The result or, if `protocol`, `store` or `model` is a list, the results ordered by protocol, store and model.

    Raises:
        PartialResults: If a model failed. The others have finished.
        UavbenchError: If the arguments are invalid, or no model can run. Nothing has been trained.
    """
    is_single = not any(isinstance(argument, list | tuple) for argument in (protocol, store, model))
    protocols = files.several(protocol)
    stores = files.several([] if store is None else store, Store) or [None]
    models = [] if model is None else list(model) if isinstance(model, list | tuple) else [model]
    validate_arguments(protocols, models, name, num_seeds, threads)
    if workers is not None and scheduler is not None:
        raise UsageError("--workers is for this machine, and a cluster has its own. Give it or --scheduler.")
    get_directory = make_directory_allocator(out, is_nested=len(protocols) * len(stores) > 1)
    changes, pairs = recipes.parse_changes(set), list(product(protocols, stores))
    if predictions is None:
        failures: dict[str, Failure] = {}
        loadable_models, evaluations = select_loadable(models, budget, failures), []
        if models and not loadable_models:
            raise combine_failures(failures)
        for pair in pairs:
            options: dict[str, Any] = {"name": name, "num_seeds": num_seeds, "threads": threads, "checks_views": False}
            evaluations += plan(*pair, loadable_models, get_directory, budget, device, changes, **options)
            evaluations[-1].applied.announce()
        results = carry_out(evaluations, workers, scheduler, failures=failures)
    elif models or not name:
        raise UsageError("--predictions needs --name, and takes the place of --model.")
    elif (device, threads, workers, scheduler) != ("auto", None, None, None):
        raise UsageError("--predictions runs no model, so it takes no --device, --threads, --workers or --scheduler.")
    else:
        planned = [
            plan_submitted(*pair, predictions, name, get_directory, budget, changes, num_seeds) for pair in pairs
        ]
        for evaluation, _ in planned:
            check_directory(evaluation)
        results = [_save_submitted(evaluation, table) for evaluation, table in planned]
    return results[0] if is_single else list({entry.path: entry for entry in results}.values())


def carry_out(
    evaluations: Sequence[Evaluation],
    workers: int | None = None,
    scheduler: jobs.Scheduler = None,
    forecast: bool = False,
    failures: dict[str, Failure] | None = None,
) -> list[Result]:
    """Execute `evaluations`, and return their results. Every model is checked before any is trained.

    How long it will take is said first where models train as published, and with `forecast` always. `failures` are
    those of models that could not be planned, by their titles.

    Raises:
        PartialResults: If a model failed. The others have finished.
        UavbenchError: If a directory holds other files, or every model fails its check.
    """
    by_directory = {evaluation.folder.absolute(): evaluation for evaluation in evaluations}
    for evaluation in evaluations:
        if by_directory[evaluation.folder.absolute()].setup.identity() != evaluation.setup.identity():
            raise UavbenchError(
                f"Two different models are named {evaluation.setup.model.name}. Rename one of the recipes, or evaluate "
                "each with its own --name."
            )
    failures = dict(failures or {})
    with jobs.pool(workers, scheduler) as pool, ExitStack() as locks:
        runnable = _select_runnable(list(by_directory.values()), forecast, pool, failures)
        if failures and not runnable:
            raise combine_failures(failures)
        for evaluation in sorted(runnable, key=lambda evaluation: evaluation.folder.absolute()):
            locks.enter_context(files.locked(evaluation.folder))
            claim_directory(evaluation)
        todo = [job for evaluation in runnable for job in evaluation.jobs if not job.finished]
        if finished_count := sum(len(evaluation.jobs) for evaluation in runnable) - len(todo):
            console.say(f"{finished_count} finished runs are kept; {len(todo)} are left.")
        _run(todo, pool, failures)
        failed_run_count = sum(not job.finished for job in todo)
        finished = {
            evaluation.folder.absolute(): _finish(evaluation)
            for evaluation in runnable
            if all(job.finished for job in evaluation.jobs)
        }
    results = [finished[path] for evaluation in evaluations if (path := evaluation.folder.absolute()) in finished]
    if failures:
        lines = [f"{title} failed: {failure.message}" for title, failure in failures.items()]
        heading = f"{failed_run_count} runs failed. " * bool(failed_run_count) + "These models have no result:"
        raise PartialResults("\n  ".join([heading, *lines]), results)
    return results


def _get_title(setup: Setup) -> str:
    return f"{setup.model.name} on {setup.store.name}, {setup.protocol.name}"


def _check_jobs(evaluation: Evaluation) -> list[tuple[bool, bool]]:
    """Read what scheduling reads of each job, which loads the model's code and any cached training."""
    require_view(evaluation.applied.store, [evaluation.setup.model])
    return [(job.trained, job.may_use_gpu) for job in evaluation.jobs if not job.finished]


def _select_runnable(
    evaluations: list[Evaluation], forecast: bool, pool: jobs.Pool, failures: dict[str, Failure]
) -> list[Evaluation]:
    """Return the evaluations whose models pass every check before training, and add the others to `failures`."""
    is_announced, pending = len(evaluations) + len(failures) > 1, []
    for evaluation in evaluations:
        is_superseded = bool(check_directory(evaluation))
        if isinstance(outcome := call_isolated(_check_jobs, evaluation), Failure):
            report_failure(failures, _get_title(evaluation.setup), outcome, is_announced)
        else:
            pending.append((evaluation, [job for job in evaluation.jobs if is_superseded or not job.finished]))
    by_training: dict[str, Failure] = {}
    if pending:
        rehearse([job for _, todo in pending for job in todo], forecast, pool, by_training)
    runnable = []
    for evaluation, todo in pending:
        if failure := next((by_training[job.key] for job in todo if job.key in by_training), None):
            report_failure(failures, _get_title(evaluation.setup), failure, is_announced)
        else:
            runnable.append(evaluation)
    return runnable


def _run(todo: list[RunJob], pool: jobs.Pool, failures: dict[str, Failure]) -> None:
    """Add each model's first failure to `failures`. Runs that share a training go to one worker, so none waits."""
    by_training: dict[str, list[RunJob]] = {}
    for job in todo:
        by_training.setdefault(job.key, []).append(job)

    def needs(job: RunJob) -> list[Path]:
        return [job.store.path, job.folder / RUNS]

    batches, gpu, failed_directories = list(by_training.values()), any(job.may_use_gpu for job in todo), []
    for count, (job, outcome) in enumerate(pool.run(execute, batches, needs=needs, gpu=gpu), start=1):
        if not isinstance(outcome, Failure) and not job.finished:
            outcome = Failure(f"its worker has another {job.folder}")
        if not isinstance(outcome, Failure):
            console.say(f"[{count}/{len(todo)}] {job.title}: trained in {console.duration(outcome.train_seconds or 0)}")
            continue
        if job.folder not in failed_directories:
            failed_directories.append(job.folder)
            report_failure(failures, f"{_get_title(job.setup)}, run {job.run.number}", outcome, is_announced=False)
        console.say(f"{job.title} failed: {outcome.message}")


def _finish(evaluation: Evaluation) -> Result:
    if has_result_files(evaluation):
        return open_result(evaluation.folder)
    records = [RunRecord.model_validate_json(job.file(".json").read_bytes()) for job in evaluation.jobs]
    predictions = pd.concat([pd.read_parquet(job.file(".parquet")) for job in evaluation.jobs], ignore_index=True)
    return _save(evaluation, predictions, records)


def _save_submitted(evaluation: Evaluation, predictions: pd.DataFrame) -> Result:
    with files.locked(evaluation.folder):
        claim_directory(evaluation)
        return _save(evaluation, predictions, list(map(RunRecord.of, evaluation.list_seeded_runs())))


def _save(evaluation: Evaluation, predictions: pd.DataFrame, records: list[RunRecord]) -> Result:
    splits = frozen.freeze(evaluation.applied.store.index, evaluation.runs)
    write_parquet(evaluation.folder / result.SPLITS, splits)
    ran = evaluation.setup.origin == "run"
    Result(
        **dict(evaluation.setup),
        **scoring.summarise(predictions, evaluation.setup.num_seeds),
        leaky=evaluation.setup.protocol.leaky,
        idle_dropped=evaluation.applied.idle_dropped(),
        train_seconds=sum(record.train_seconds or 0 for record in records) if ran else None,
        inference_ms=min(record.inference_ms or 0 for record in records) if ran else None,
        parameters=records[0].parameters,
        precision=", ".join(sorted({str(record.precision) for record in records})) if ran else None,
        hardware=records[0].hardware,
        versions=machine.versions(),
        runs=records,
        splits=frozen.digest(splits),
    ).save(evaluation.folder, predictions)
    return open_result(evaluation.folder)
