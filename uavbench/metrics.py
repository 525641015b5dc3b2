"""Closed-set and open-set metrics, as fractions. A score is always higher for "more likely known".

Arguments may be lists, arrays or Series, and are paired by position. `correct` holds booleans, or 0 and 1. Empty
arguments, unequal lengths and missing values raise `ValueError`.
"""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike


def _parse_scores(values: ArrayLike, name: str) -> np.ndarray:
    message = f"{name} must be a non-empty, one-dimensional list of numbers without NaN"
    try:
        scores = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
    if scores.ndim != 1 or not scores.size or np.isnan(scores).any():
        raise ValueError(message)
    return scores


def _select_correct(known: np.ndarray, correct: ArrayLike) -> np.ndarray:
    flags = _parse_scores(correct, "correct")
    if flags.shape != known.shape or not np.isin(flags, (0, 1)).all():
        raise ValueError("correct must hold one true or false value for each known score")
    return known[flags == 1]


def _parse_labels(values: ArrayLike, name: str) -> tuple[np.ndarray, bool]:
    """Return the labels as an array, and whether they are strings."""
    # NumPy would turn the numbers and NaNs in a list of strings into strings.
    labels = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"{name} must be a non-empty, one-dimensional list")
    types = set(map(type, labels)) if labels.dtype == object else {labels.dtype.type}
    is_text = all(issubclass(label_type, str | bytes) for label_type in types)
    is_numeric = all(issubclass(label_type, Real | np.bool_) for label_type in types)
    if not (is_text or is_numeric) or (labels != labels).any():
        raise ValueError(f"{name} must hold only strings or only numbers, without missing values")
    return np.array(labels.tolist()) if labels.dtype == object else labels, is_text


def oscr(known_scores: ArrayLike, correct: ArrayLike, unknown_scores: ArrayLike) -> float:
    """Area under the curve of correct classification rate against false positive rate (GE-OSR, Eqs. 21-23).

    With straight lines across ties, that is the share of (known, unknown) pairs in which the known is classified
    correctly and scores higher, a tie counting half. `correct` refers to the closed-set prediction, before rejection.
    """
    known = _parse_scores(known_scores, "known_scores")
    unknown, hits = np.sort(_parse_scores(unknown_scores, "unknown_scores")), _select_correct(known, correct)
    twice_wins = np.searchsorted(unknown, hits, "left").sum() + np.searchsorted(unknown, hits, "right").sum()
    return float(twice_wins / (2 * known.size * unknown.size))


def oscr_curve(known_scores: ArrayLike, correct: ArrayLike, unknown_scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The false positive and correct classification rates as the threshold falls, from (0, 0) to (1, accuracy)."""
    known, unknown = _parse_scores(known_scores, "known_scores"), _parse_scores(unknown_scores, "unknown_scores")
    thresholds = np.unique(-np.concatenate([known, unknown]))
    false_counts, true_counts = (
        np.r_[0, np.searchsorted(np.sort(-scores), thresholds, "right")]
        for scores in (unknown, _select_correct(known, correct))
    )
    return false_counts / unknown.size, true_counts / known.size


def auroc(known_scores: ArrayLike, unknown_scores: ArrayLike) -> float:
    """The probability that a known outscores an unknown, a tie counting half (Eqs. 19-20)."""
    return oscr(known_scores, np.ones(np.shape(known_scores), bool), unknown_scores)


def threshold_at_95(known_scores: ArrayLike) -> float:
    """The highest threshold that accepts (score >= threshold) at least 95 % of the knowns."""
    known = np.sort(_parse_scores(known_scores, "known_scores"))
    return float(known[known.size // 20])


def fpr95(known_scores: ArrayLike, unknown_scores: ArrayLike) -> float:
    """The share of unknowns accepted when 95 % of knowns are. Lower is better."""
    return float(np.mean(_parse_scores(unknown_scores, "unknown_scores") >= threshold_at_95(known_scores)))


def confusion(labels: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and counts with a row for each true class and a column for each predicted one."""
    (truth, is_text), (guess, is_predicted_text) = (
        _parse_labels(labels, "labels"),
        _parse_labels(predicted, "predicted"),
    )
    if truth.shape != guess.shape or is_text != is_predicted_text:
        raise ValueError("labels and predicted must have the same length, and both hold strings or both hold numbers")
    classes, codes = np.unique(np.concatenate([truth, guess]), return_inverse=True)
    cells = codes[: truth.size] * classes.size + codes[truth.size :]
    return classes, np.bincount(cells, minlength=classes.size**2).reshape(classes.size, -1)


def _per_class(labels: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hits, true counts and predicted counts of the classes present among the labels."""
    counts = confusion(labels, predicted)[1]
    present = counts.any(axis=1)
    return counts.diagonal()[present], counts.sum(axis=1)[present], counts.sum(axis=0)[present]


def accuracy(labels: ArrayLike, predicted: ArrayLike) -> float:
    """The share of `predicted` that equals `labels`."""
    hits, true, _ = _per_class(labels, predicted)
    return float(hits.sum() / true.sum())


def balanced_accuracy(labels: ArrayLike, predicted: ArrayLike) -> float:
    """Mean recall over the classes present among the labels (MRS-Net, Eq. 32)."""
    hits, true, _ = _per_class(labels, predicted)
    return float(np.mean(hits / true))


def macro_f1(labels: ArrayLike, predicted: ArrayLike) -> float:
    """Mean F1 over the classes present among the labels."""
    hits, true, guessed = _per_class(labels, predicted)
    return float(np.mean(2 * hits / (true + guessed)))
