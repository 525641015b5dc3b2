"""Confidence intervals that cover the variance between test sessions and between trainings.

Sessions: segments of a session are alike, so it is sessions that count as independent. Their variance comes from the
delete-one jackknife, stratified by class. A session is left out of every run at once, because runs share their test
sessions. With the handful of sessions that a class usually has, a bootstrap's intervals are too narrow.

Trainings: each split of a protocol is trained with its own seeds, so the variance between splits contains that between
seeds. It also contains the session noise that the splits do not share, which is subtracted from the jackknife's
variance so that it counts once. The two terms are combined as in Banerjee's interval, each with its own Student's t.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

LEVEL = 0.95
MAX_GROUPS = 2000  # beyond this, the sessions of a class are left out several at a time


def compute_student_margin(values: np.ndarray) -> float:
    """Return the half-width of Student's interval for the mean of `values`, which is infinite for a single value."""
    if values.size < 2:
        return math.inf
    return float(special.stdtrit(values.size - 1, (1 + LEVEL) / 2) * values.std(ddof=1) / math.sqrt(values.size))


@dataclass(frozen=True)
class Estimate:
    """A metric's mean over runs, with the replicates that its interval is computed from."""

    value: float
    without: np.ndarray  # (groups,): its value with each group of segments left out
    strata: np.ndarray  # (groups,)
    by_split: np.ndarray  # (splits, groups + 1): each split's mean over seeds without each group and, last, with all
    seed_margin: float  # from the variance between seeds alone; used only where there is a single split
    covers_trainings: bool = True  # false for the intervals that format version 1 stored

    def __sub__(self, other: Self) -> Estimate:
        """Return the paired difference. Both must come from the same test segments."""
        return Estimate(
            self.value - other.value,
            self.without - other.without,
            self.strata,
            self.by_split - other.by_split,
            math.hypot(self.seed_margin, other.seed_margin),
            self.covers_trainings,
        )

    def _compute_stratum_variances(self, without: np.ndarray, value: float) -> np.ndarray:
        sizes = np.bincount(self.strata)
        centers = np.where(sizes > 1, np.bincount(self.strata, without) / sizes, value)
        return np.bincount(self.strata, (without - centers[self.strata]) ** 2) * np.maximum(sizes - 1, 1) / sizes

    def compute_session_margin(self) -> float:
        """Return the interval's half-width for fixed trained models, with Satterthwaite's degrees of freedom."""
        variances = self._compute_stratum_variances(self.without, self.value)
        if (total := variances.sum()) < 1e-24:
            return 0
        degrees_of_freedom = total**2 / (variances**2 / np.maximum(np.bincount(self.strata) - 1, 1)).sum()
        return float(special.stdtrit(degrees_of_freedom, (1 + LEVEL) / 2) * np.sqrt(total))

    def compute_margin(self) -> float:
        """Return the interval's half-width. It is infinite for a single training, whose variance is unknown."""
        session_margin, split_count = self.compute_session_margin(), len(self.by_split)
        if not self.covers_trainings:
            return session_margin
        if split_count == 1:
            return math.hypot(session_margin, self.seed_margin)
        deviations = self.by_split - self.by_split.mean(axis=0)
        unshared_variance = sum(self._compute_stratum_variances(row[:-1], row[-1]).sum() for row in deviations)
        unshared_variance /= split_count * (split_count - 1)
        session_variance = self._compute_stratum_variances(self.without, self.value).sum()
        shared_fraction = max(1 - unshared_variance / session_variance, 0) if session_margin else 0
        split_margin = compute_student_margin(self.by_split[:, -1])
        return max(session_margin, math.hypot(session_margin * math.sqrt(shared_fraction), split_margin))

    def of_fraction(self) -> tuple[float, float] | None:
        """Symmetric in log odds, so that it stays between 0 and 1. None if the variance is zero or unknown."""
        if not (0 < self.value < 1 and 1e-12 < (margin := self.compute_margin()) < math.inf):
            return None
        reach = margin / (self.value * (1 - self.value))
        low, high = special.expit(special.logit(self.value) + np.array([-reach, reach]))
        return float(low), float(high)

    def of_difference(self) -> tuple[float, float]:
        margin = self.compute_margin()
        return max(self.value - margin, -1), min(self.value + margin, 1)

    def differs_from_zero(self) -> bool:
        return abs(self.value) > self.compute_margin() + 1e-12


def coded(predictions: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index]:
    """The table with `label` and `predicted` as positions in the sorted class names."""
    codes, names = pd.concat([predictions["label"], predictions["predicted"]]).factorize(sort=True)
    return predictions.assign(label=codes[: len(predictions)], predicted=codes[len(predictions) :]), names


def estimates(predictions: pd.DataFrame, num_seeds: int = 1, covers_trainings: bool = True) -> dict[str, Estimate]:
    """Return the mean over runs of each metric that has an interval. Without sessions, each segment stands for one.

    Args:
        predictions: A result's table. Its runs are ordered by seed, and then by split.
        num_seeds: How many runs each split has.
        covers_trainings: If false, the estimates are those of format version 1, which treats trained models as fixed.
    """
    table, names = coded(predictions)
    group, strata = _groups(table)
    columns = {name: table[name].to_numpy() for name in table.columns.intersection(_USED)} | {"group": group}
    numbers = table["run"].to_numpy()
    runs = [
        _leave_out({name: each[numbers == number] for name, each in columns.items()}, strata, len(names))
        for number in np.unique(numbers)
    ]
    found = {}
    for name in runs[0]:
        values = np.array([run[name] for run in runs])
        # A run that is left with nothing to score drops out of the mean.
        scored = np.isfinite(values).sum(axis=0)
        means = np.where(scored, np.nansum(values, axis=0) / np.maximum(scored, 1), values[:, -1].mean())
        by_seed = np.where(np.isfinite(values), values, values[:, -1:]).reshape(num_seeds, -1, strata.size + 1)
        seed_margin = compute_student_margin(by_seed[..., -1].mean(axis=1))
        if covers_trainings or not name.endswith("_val95"):
            found[name] = Estimate(
                float(means[-1]), means[:-1], strata, by_seed.mean(axis=0), seed_margin, covers_trainings
            )
    return found


_USED = ["label", "predicted", "is_known", "score", "rejected", "rejected_val95"]


def _groups(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and each group's stratum."""
    units = table["segment" if table["session"].isna().any() else "session"].factorize(sort=True)[0]
    strata = table["label"].groupby(units).min().factorize(sort=True)[0]
    most = max(MAX_GROUPS // (strata.max() + 1), 2)
    kept, merged = np.unique(strata * most + pd.Series(strata).groupby(strata).cumcount() % most, return_inverse=True)
    return merged[units], kept // most


def _leave_out(run: dict[str, np.ndarray], strata: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """One run's metrics without each group and, last, with all of them."""
    group, known, right = run["group"], run["is_known"], run["is_known"] & (run["label"] == run["predicted"])
    others = np.bincount(strata)[strata, None] - 1

    def totals(own: np.ndarray) -> np.ndarray:
        """Each column's sum without each group, whose stratum is scaled up to make good the loss."""
        by_stratum = np.zeros((strata.max() + 1, own.shape[1]))
        np.add.at(by_stratum, strata, own)
        change = (by_stratum[strata] - own) / np.maximum(others, 1) - own
        return own.sum(axis=0) + np.pad(change, ((0, 1), (0, 0)))

    def rest(values: np.ndarray) -> np.ndarray:
        return totals(np.bincount(group, values, strata.size)[:, None])[:, 0]

    def by_class(values: np.ndarray, column: str) -> np.ndarray:
        return np.bincount(group * classes + run[column], values, strata.size * classes).reshape(-1, classes)

    own = by_class(known, "label")
    hits, true, guessed = totals(by_class(right, "label")), totals(own), totals(by_class(known, "predicted"))
    # A class counts by what is left of its groups. That is 1 unless the runs test different groups.
    left, present = totals(np.sign(own)), true > 0
    share = left / np.maximum(left[-1], 1)
    with np.errstate(all="ignore"):
        found = {
            "accuracy": rest(right) / rest(known),
            "balanced_accuracy": np.sum(share * hits / true, axis=1, where=present) / share.sum(axis=1),
            "macro_f1": np.sum(share * 2 * hits / (true + guessed), axis=1, where=present) / share.sum(axis=1),
        }
        if known.all():
            return found
        for name, counted in (("auroc", known), ("oscr", right)):
            # The changes on the two sides are added, which is exact unless one stratum has both.
            wins = _wins(run["score"], counted, ~known)
            sides = [rest(wins * side) / rest(side) / (~side).sum() for side in (known, ~known)]
            found[name] = sides[0] + (sides[1] - sides[1][-1])
        for suffix in ("", "_val95"):
            if (rejected := run.get(f"rejected{suffix}")) is not None:
                found[f"known_accuracy{suffix}"] = rest(right & ~rejected) / rest(known)
                found[f"unknown_rejection{suffix}"] = rest(~known & rejected) / rest(~known)
    return found


def _wins(score: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """For each segment, its (known, unknown) pairs in which the known scores higher, a tie counting half."""

    def below(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        among = np.sort(among)
        return (np.searchsorted(among, values, "left") + np.searchsorted(among, values, "right")) / 2

    wins = np.zeros(score.size)
    wins[known], wins[unknown] = below(score[known], score[unknown]), below(-score[unknown], -score[known])
    return wins
