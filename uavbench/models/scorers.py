"""Post-hoc open-set scores, from any trained model's logits and features. Higher means more likely known."""

from collections.abc import Callable

import numpy as np

from uavbench.models.base import Outputs
from uavbench.models.recipe import Scorer


def max_softmax(logits: np.ndarray) -> np.ndarray:
    """log(p / (1 - p)) of the top softmax probability p: the same order as p, without saturating at 1."""
    ordered = np.sort(logits, axis=1)
    return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)


_OF_LOGITS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "max-softmax": max_softmax,
    "max-logit": lambda logits: logits.max(axis=1),
    "energy": lambda logits: np.logaddexp.reduce(logits, axis=1),
}


def fit_scorer(
    scorer: Scorer, features: Callable[[], np.ndarray], labels: np.ndarray
) -> Callable[[Outputs], np.ndarray]:
    """`features` gives those of the training segments, and is called only if the method needs them."""
    if scorer.method in _OF_LOGITS:
        return lambda outputs: _OF_LOGITS[scorer.method](outputs.logits.astype(np.float64))
    train = _unit(features())
    distance = _to_neighbour(train, scorer.neighbours or 1) if scorer.method == "knn" else _to_mean(train, labels)
    return lambda outputs: -distance(_unit(outputs.features))


def _unit(features: np.ndarray) -> np.ndarray:
    features = features.astype(np.float64)
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)


def _to_neighbour(train: np.ndarray, k: int) -> Callable[[np.ndarray], np.ndarray]:
    """The distance to the k-th nearest training feature (Sun et al., 2022)."""
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(n_neighbors=min(k, len(train))).fit(train)
    return lambda x: index.kneighbors(x)[0][:, -1]


def _to_mean(train: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The Mahalanobis distance to the nearest class mean, under one Ledoit-Wolf covariance (Lee et al., 2018)."""
    from scipy.spatial.distance import cdist
    from sklearn.covariance import ledoit_wolf

    means = np.array([train[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    values, vectors = np.linalg.eigh(ledoit_wolf(train - means[labels], assume_centered=True)[0])
    whiten = vectors / np.sqrt(np.maximum(values, 1e-18))
    return lambda x: cdist(x @ whiten, means @ whiten).min(axis=1)
