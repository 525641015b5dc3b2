"""`train`: one model on all of a store's classes, for use on new recordings."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from uavbench import console, files, metrics, recipes
from uavbench.errors import UsageError
from uavbench.evaluation.planning import plan
from uavbench.evaluation.rehearsal import rehearse
from uavbench.evaluation.run import WEIGHTS, RunJob, trained_model
from uavbench.files import PathLike
from uavbench.models.base import Model
from uavbench.models.recipe import load_budget, load_model
from uavbench.models.segments import Segments
from uavbench.models.weights import read_card, save_model
from uavbench.protocols.split import is_active
from uavbench.recipes import Changes
from uavbench.schema import BACKGROUND
from uavbench.store.reader import Store, open_store

PROTOCOL = recipes.ROOT / "train.toml"
LEAST_SESSIONS = 3


def train(
    store: PathLike | Store,
    model: PathLike = "burstnet",
    *,
    out: PathLike,
    budget: PathLike = "paper",
    device: str = "auto",
    set: Changes = None,
) -> Path:
    """Fit a model to the active segments of every class, and save it with a threshold from held-out sessions.

    Args:
        store: A store, its path or its name.
        model: A built-in model's name, or a recipe file.
        out: The new file to write.
        budget: paper, cpu, smoke or a recipe file.
        device: cpu, cuda, cuda:N, mps or auto.
        set: Overrides of recipe fields.

    Returns:
        The path of the model file.

    Raises:
        UavbenchError: Before any training, if `out` exists, cannot be written or is being written.
    """
    store, out, overrides = open_store(store), Path(out).expanduser(), recipes.parse_changes(set)
    with files.reserve_new(out):
        # A budget crops every model's input alike for the sake of a comparison, and here there is none.
        own_crop = {"model.crop_points": load_model(model, load_budget(budget)).crop_points}
        defaults = {
            field: value
            for field, value in (_for_store(store) | own_crop).items()
            if not any(f".{field}".endswith(f".{key}") for key in overrides)
        }
        (job,) = plan(PROTOCOL, store, [model], None, budget, device, defaults | overrides)[0].jobs
        if job.setup.model.scorer or job.setup.model.code:
            raise UsageError(
                "train takes a built-in model or a recipe that extends one, without +SCORER or code of its own."
            )
        run = replace(job.run, train=np.concatenate([job.run.train, job.run.test]), test=job.run.test[:0])
        job = replace(job, run=run, runs=[run])
        rehearse([job], forecast=False)
        with trained_model(job) as fitted:
            card = read_card(job.trainings / job.key / WEIGHTS).model_copy(update=_calibrate_decisions(job, fitted))
            files.require_new(out)
            save_model(out, fitted, card)
    console.say(f"{out}: {job.setup.model.name} for {', '.join(run.known)}.")
    return out


def _calibrate_decisions(job: RunJob, model: Model) -> dict[str, float]:
    """Compute the card's `threshold` and `background_margin` from the validation segments.

    The threshold is the highest that accepts 95 % of every emitter's segments, however few it has. Background is no
    part of that, since it is idle at any score. The margin is the least that keeps 99 % of background idle.
    """
    rows = job.run.val
    outputs = model.predict(Segments(job.feed, rows).every_crop()).averaged(rows.size)
    labels = job.store.index["label"].iloc[rows].to_numpy()
    is_background, margin = labels == BACKGROUND, 0.0
    if is_background.any():
        logits = outputs.logits[is_background]
        leads = logits.max(axis=1) - logits[:, job.run.known.index(BACKGROUND)]
        margin = float(np.quantile(leads, 0.99, method="higher"))
    thresholds = pd.Series(outputs.score[~is_background]).groupby(labels[~is_background]).agg(metrics.threshold_at_95)
    return {"threshold": float(thresholds.min()), "background_margin": margin}


def _for_store(store: Store) -> recipes.Table:
    """`predict` calls a segment idle before any model sees it, so a background that is only noise needs no class."""
    index, changes = store.index, dict[str, object]()
    unit = "session"
    if index["session"].isna().any():
        console.say("The store names no sessions, so segments are held out, and the threshold will be too strict.")
        unit = changes["protocol.group_by"] = "segment"
    is_background = index["label"] == BACKGROUND
    busy = index[unit][is_background & is_active(index, "signal")].nunique()
    if busy < LEAST_SESSIONS:
        changes["protocol.exclude"] = [BACKGROUND] * bool(is_background.any())
        console.say(
            f"Fewer than {LEAST_SESSIONS} {unit}s of background have any signal, so the model gets no such class. "
            "Wi-Fi and the like can then only be rejected as unknown."
        )
    return changes
