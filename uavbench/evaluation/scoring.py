"""Every figure of a result, from its predictions alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uavbench import metrics
from uavbench.evaluation import statistics
from uavbench.evaluation.result import Confusion, Statistic
from uavbench.schema import BACKGROUND

CLOSED_SET_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")
OPEN_SET_METRICS = (
    "auroc",
    "oscr",
    "fpr95",
    "known_accuracy",
    "unknown_rejection",
    "known_accuracy_val95",
    "unknown_rejection_val95",
)


def statistic(values: Sequence[float], estimate: statistics.Estimate | None = None) -> Statistic:
    mean, std = float(np.mean(values)), float(np.std(values, ddof=len(values) > 1))
    return Statistic(mean=mean, std=std, runs=list(values), interval=estimate.of_fraction() if estimate else None)


def run_metrics(table: pd.DataFrame) -> dict[str, float]:
    """`table` is one run, with `label` and `predicted` as codes."""
    known, unknown = table[table["is_known"]], table[~table["is_known"]]
    found = {name: getattr(metrics, name)(known["label"], known["predicted"]) for name in CLOSED_SET_METRICS}
    if len(unknown):
        correct = known["label"] == known["predicted"]
        found["auroc"] = metrics.auroc(known["score"], unknown["score"])
        found["oscr"] = metrics.oscr(known["score"], correct, unknown["score"])
        found["fpr95"] = metrics.fpr95(known["score"], unknown["score"])
        for suffix in (each for each in ("", "_val95") if f"rejected{each}" in table):
            found[f"known_accuracy{suffix}"] = float((correct & ~known[f"rejected{suffix}"]).mean())
            found[f"unknown_rejection{suffix}"] = float(unknown[f"rejected{suffix}"].mean())
    return found


def _balanced_by(known: pd.DataFrame, column: str, order: str) -> dict[str, Statistic]:
    return {
        value if isinstance(value, str) else f"{value:g}": statistic(
            [metrics.balanced_accuracy(run["label"], run["predicted"]) for _, run in part.groupby("run")]
        )
        for value, part in known.sort_values(order, kind="stable").groupby(column, sort=False)
    }


def at_distance_over_all_classes(predictions: pd.DataFrame, distance: str) -> list[float]:
    """Each run's mean recall at a distance, as we reconstruct it from MRS-Net's Table 4.

    Background is filed under the nearest distance, and at the others it still counts, as a class with zero recall.
    """
    known = predictions[predictions["is_known"]]
    here = known["distance"] == distance
    if not here.any():
        return []
    if known["distance_m"][here].min() == known["distance_m"].min():
        here |= known["label"] == BACKGROUND
    recalls = (known["label"] == known["predicted"])[here].groupby([known["run"], known["label"]]).mean()
    return (recalls.groupby("run").sum() / known.groupby("run")["label"].nunique()).dropna().tolist()


def summarise(predictions: pd.DataFrame, num_seeds: int = 1, covers_trainings: bool = True) -> dict[str, Any]:
    """Return the fields of a `Result` that follow from its predictions. The arguments are those of `estimates`."""
    table, names = statistics.coded(predictions)
    estimates = statistics.estimates(predictions, num_seeds, covers_trainings)
    per_run = [run_metrics(run) for _, run in table.groupby("run")]
    known = table[table["is_known"]]
    present, counts = metrics.confusion(known["label"], known["predicted"])
    return {
        "metrics": {name: statistic([run[name] for run in per_run], estimates.get(name)) for name in per_run[0]},
        "by_distance": _balanced_by(known, "distance", order="distance_m"),
        "by_snr_db": _balanced_by(known, "source_snr_db", order="source_snr_db"),
        "confusion": Confusion(classes=list(names[present]), counts=counts.tolist()),
    }
