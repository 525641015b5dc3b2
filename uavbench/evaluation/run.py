"""One run of one model: train it, or find its training, and test it."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from uavbench import files, metrics, recipes
from uavbench.errors import UavbenchError
from uavbench.evaluation import frozen, machine
from uavbench.evaluation.failures import Failure, call_isolated
from uavbench.evaluation.parquet import write_parquet
from uavbench.evaluation.result import OUTPUTS, RUNS, RunRecord, Setup
from uavbench.evaluation.threads import use_thread_count
from uavbench.models.base import Model, Outputs, Task, Workspace, build
from uavbench.models.own.plain import takes_device
from uavbench.models.scorers import fit_scorer
from uavbench.models.segments import Feed, Segments
from uavbench.models.weights import Card, load_trained, read_arrays, read_card, save_model, write_arrays
from uavbench.protocols.split import Run
from uavbench.store.reader import Store

TRAINING_VERSION = "0.1.0"  # salts every training's key, so it is fixed; see models/versions.py
WEIGHTS = "weights.safetensors"
UNFINISHED = "unfinished"
TIMED_POINTS = 1 << 17


@dataclass
class RunJob:
    setup: Setup
    store: Store
    run: Run
    runs: list[Run]  # one for each split of the evaluation
    folder: Path  # of the result
    trainings: Path
    device: str

    @property
    def title(self) -> str:
        return f"{self.setup.model.name}, run {self.run.number}"

    def file(self, suffix: str) -> Path:
        return self.folder / RUNS / f"{self.run.number}{suffix}"

    @property
    def finished(self) -> bool:
        # A listing, unlike a look-up, is not answered from a network file system's memory of a missing file.
        names = os.listdir(self.folder / RUNS) if (self.folder / RUNS).is_dir() else ()  # noqa: PTH208
        return all(self.file(suffix).name in names for suffix in (".json", ".parquet"))

    @property
    def takes_device(self) -> bool:
        """Whether the model runs on `device`: it is a network, or a user's class that asks for one."""
        model = self.setup.model
        return bool(model.training or (model.code and takes_device(model.code.load())))

    @property
    def may_use_gpu(self) -> bool:
        return self.device in ("auto", "cuda") and self.takes_device

    @property
    def trained(self) -> bool:
        weights = self.trainings / self.key / WEIGHTS
        return weights.exists() and read_card(weights).restorable

    @cached_property
    def feed(self) -> Feed:
        protocol, model = self.setup.protocol, self.setup.model
        receiver = "signal" if protocol.receiver == "signal" else model.receivers
        return Feed(self.store, receiver, protocol.snr_db, protocol.noise_seed, model.crop_points)

    @property
    def task(self) -> Task:
        channels, points = self.feed.shape
        block_length = self.store.manifest.block_length
        return Task(
            recipe=self.setup.model.model_copy(update={"scorer": None}),
            budget=self.setup.budget,
            classes=self.run.known,
            channels=channels,
            points=points,
            block_length=block_length and min(block_length, points),
            seed=self.run.seed + 1_000_003 * self.setup.model.seed,
        )

    @cached_property
    def key(self) -> str:
        """Of all that the training depends on. The unknown classes and the scorer are no part of that."""
        data = [self.store.keys[rows].tolist() for rows in (self.run.train, self.run.val)]
        inputs = self.feed.identity(), self.run.known, self.run.seed, data
        training = self.task.recipe.identity(), self.setup.budget.steps, self.setup.budget.rounds
        environment: list[object] = [self.device]
        if self.setup.threads:
            environment += [self.setup.threads, machine.get_library_versions()]
        if not self.setup.model.is_reusable:
            environment.append(uuid.uuid4().hex)
        return recipes.digest(TRAINING_VERSION, inputs, training, *environment)

    def labelled(self, run: Run, rows: np.ndarray) -> Segments:
        return Segments(self.feed, rows, self.store.class_numbers(rows, run.known))


@contextmanager
def trained_model(job: RunJob) -> Iterator[Model]:
    """Its training's folder stays locked while the model is in use."""
    folder = job.trainings / job.key
    with files.locked(folder), use_thread_count(job.setup.model, job.setup.threads or 1):
        model = load_trained(folder / WEIGHTS, job.device, job.task) if job.trained else _train(job, folder)
        shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
        yield model


def execute(job: RunJob) -> RunRecord | Failure:
    """Save the run's weights, predictions and record in the result's folder. A failure is returned, not raised."""
    return call_isolated(_execute, job)


def _execute(job: RunJob) -> RunRecord:
    try:
        with trained_model(job) as model:
            return _save_run(job, model)
    finally:
        if not job.setup.model.is_reusable:
            shutil.rmtree(job.trainings / job.key, ignore_errors=True)


def _save_run(job: RunJob, model: Model) -> RunRecord:
    folder = job.trainings / job.key
    card, outputs = _test(job, folder, model)
    predictions = frozen.facts(job.store.index, job.run, job.run.test).assign(
        predicted=np.array(job.run.known)[outputs.logits.argmax(axis=1)],
        score=outputs.score,
        rejected=outputs.score < card.threshold,
        rejected_val95=outputs.score < card.threshold_val95,
    )
    record = RunRecord.of(
        job.run,
        training=job.key,
        inference_ms=_inference_ms(job, model),
        **card.model_dump(include={"train_seconds", "parameters", "threshold", "precision", "hardware", "notes"}),
    )
    with files.atomic(job.file(".safetensors")) as draft:
        shutil.copyfile(folder / WEIGHTS, draft)
    write_arrays(job.file(OUTPUTS), {"logits": outputs.logits, "features": outputs.features})
    write_parquet(job.file(".parquet"), predictions)
    files.write_text(job.file(".json"), record.model_dump_json(indent=1))
    return record


def _train(job: RunJob, folder: Path) -> Model:
    model = build(job.task, job.device)
    folds = [job.labelled(run, run.train).every_crop() for run in job.runs]
    workspace, began = Workspace(folder / UNFINISHED, job.trainings, job.title, folds), time.perf_counter()
    model.fit(folds[job.run.number % len(folds)], job.labelled(job.run, job.run.val), workspace)
    seconds = time.perf_counter() - began + workspace.earlier_seconds
    for stale in folder.glob("outputs-*"):
        stale.unlink()
    val95 = metrics.threshold_at_95(_outputs(job, job.run.val, model).score)
    card = Card(
        task=job.task,
        view=job.store.manifest.recipe.view,
        sample_rate_hz=job.store.manifest.sample_rate_hz,
        passband_hz=job.store.manifest.passband_hz,
        receiver=job.feed.receiver,
        snr_db=job.store.manifest.recipe.snr_db if job.feed.snr_db is None else job.feed.snr_db,
        threshold=val95 if model.threshold is None else model.threshold,
        threshold_val95=val95,
        parameters=model.parameters,
        restorable=model.restorable,
        train_seconds=seconds,
        precision=model.precision,
        hardware=machine.hardware(model.device),
        notes=workspace.notes,
    )
    save_model(folder / WEIGHTS, model, card)
    return model


def _test(job: RunJob, folder: Path, model: Model) -> tuple[Card, Outputs]:
    """The test outputs, and the card with the thresholds that go with their scores."""
    card, test = read_card(folder / WEIGHTS), _outputs(job, job.run.test, model)
    if job.setup.model.scorer is None:
        return card, test
    labels = job.labelled(job.run, job.run.train).labels
    score = fit_scorer(job.setup.model.scorer, lambda: _outputs(job, job.run.train, model).features, labels)
    val95 = metrics.threshold_at_95(score(_outputs(job, job.run.val, model)))
    return card.model_copy(update={"threshold": val95, "threshold_val95": val95}), test._replace(score=score(test))


def _outputs(job: RunJob, rows: np.ndarray, model: Model) -> Outputs:
    """The model's outputs for these rows, averaged over any crops. They are saved for every scorer to use."""
    path = job.trainings / job.key / f"outputs-{recipes.digest(job.store.keys[rows].tolist())}.safetensors"
    if not path.exists():
        outputs = model.predict(Segments(job.feed, rows).every_crop()).averaged(rows.size)
        if not all(np.isfinite(each).all() for each in outputs):
            raise UavbenchError("the model gave non-finite logits or scores; try a lower learning_rate")
        write_arrays(path, outputs._replace(score=outputs.score.astype(np.float64))._asdict())
    return Outputs(**read_arrays(path)[0])


def _inference_ms(job: RunJob, model: Model) -> float:
    """A segment's share of the time for a small batch, with all its crops, once they are in memory."""
    rows = job.run.val[: max(TIMED_POINTS // job.store.points, 1)]
    data, times = Segments(job.feed, rows).every_crop(), [time.perf_counter()]
    while len(times) < 3 or (len(times) < 6 and times[-1] - times[0] < 0.2):
        model.predict(data)
        times.append(time.perf_counter())
    return float(1e3 * np.diff(times).min() / rows.size)
