"""A scikit-learn classifier as a user's model."""

from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.model_selection import BaseCrossValidator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from uavbench.errors import UavbenchError, UsageError
from uavbench.models.base import Task

if TYPE_CHECKING:
    from uavbench.models.own.plain import Data

# Where a fitted meta-estimator keeps the estimator whose `decision_function` it returns.
DELEGATE_ATTRIBUTES = ("best_estimator_", "final_estimator_", "estimator_", "estimator")


class Estimator:
    """Fits a clone to flattened segments. The class is its `predict`'s, and the score its largest class score.

    Raises:
        UsageError: If `estimator` declares itself as something other than a classifier.
    """

    def __init__(self, estimator: Any, task: Task) -> None:
        self.name, self.class_count = task.recipe.name, len(task.classes)
        kind = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None
        if kind not in ("classifier", None):
            raise UsageError(f"{self.name} is not a classifier: its estimator type is {kind!r}. Give a classifier.")
        self.estimator, self.uses_sessions = clone(estimator), False
        for name, value in self.estimator.get_params().items():
            if name.endswith("random_state") and value is None:
                self.estimator.set_params(**{name: task.seed % 2**32})
            elif hasattr(value, "split") and hasattr(value, "get_n_splits"):
                if not type(value).__module__.startswith("sklearn."):
                    self.estimator.set_params(**{name: (value := _GroupRequestingSplitter(value))})
                self.uses_sessions |= bool(get_routing_for_object(value).consumes("split", ["groups"]))

    def fit(self, train: Data, val: Data) -> None:
        """Fit to `train`. Metadata routing takes its sessions, as `groups`, to splitters at any depth."""
        x = train.read().reshape(len(train), -1)
        if self.uses_sessions:
            with sklearn.config_context(enable_metadata_routing=True):
                self.estimator.fit(x, train.labels, groups=train.sessions)
        else:
            self.estimator.fit(x, train.labels)

    def predict(self, data: Data) -> np.ndarray:
        """Return logits (len(data), classes) whose largest is at the class that the estimator predicts."""
        return np.concatenate([self._compute_logits(x.reshape(len(x), -1)) for x in data.batches()])

    def _compute_logits(self, x: np.ndarray) -> np.ndarray:
        predicted = np.ravel(self.estimator.predict(x))
        if predicted.size != len(x) or not np.isin(predicted, range(self.class_count)).all():
            raise UavbenchError(
                f"{self.name} is not a classifier: its `predict` must return one of the labels 0 to "
                f"{self.class_count - 1} for each row."
            )
        predicted = predicted.astype(int)
        if hasattr(self.estimator, "predict_proba"):
            scores = np.log(np.asarray(self.estimator.predict_proba(x), np.float64) + 1e-300)
        elif hasattr(self.estimator, "decision_function"):
            scores = np.asarray(self.estimator.decision_function(x), np.float64)
            if scores.ndim == 1:
                scores = np.column_stack([-scores, scores])
            elif _is_pairwise(self.estimator):
                scores = combine_pairwise_scores(scores, self.class_count)
        else:
            scores = np.eye(self.class_count)[predicted]
        if scores.shape != (len(x), self.class_count):
            raise UavbenchError(
                f"{self.name} gave scores of shape {scores.shape} for {len(x)} rows. It must give one for each of "
                f"the {self.class_count} classes."
            )
        return move_maximum(scores, predicted)


class _GroupRequestingSplitter(BaseCrossValidator):
    """Requests `groups` for a user's splitter, which need not declare that it uses them."""

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, splitter: Any) -> None:
        self.splitter = splitter

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Any]:
        return self.splitter.split(X, y, groups)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.splitter.get_n_splits(X, y, groups)


def _is_pairwise(estimator: Any) -> bool:
    """Return whether a fitted estimator's `decision_function` has a column for each pair of classes."""
    if isinstance(estimator, Pipeline):
        return _is_pairwise(estimator[-1])
    if hasattr(estimator, "estimators_") and not hasattr(estimator, "final_estimator_"):
        return False  # it combines its members' scores itself, as OneVsRestClassifier does
    for name in DELEGATE_ATTRIBUTES:
        if (delegate := vars(estimator).get(name)) is not None:
            return _is_pairwise(delegate)
    return getattr(estimator, "decision_function_shape", None) == "ovo"


def combine_pairwise_scores(scores: np.ndarray, class_count: int) -> np.ndarray:
    """Return class scores from one-vs-one `scores`, as `decision_function_shape="ovr"` gives them.

    A class's score is its number of votes, plus its summed margins scaled into (-1/3, 1/3).
    """
    votes, margins = np.zeros((2, len(scores), class_count))
    for column, (first, second) in zip(scores.T, combinations(range(class_count), 2)):
        votes[:, first] += column >= 0
        votes[:, second] += column < 0
        margins[:, first] += column
        margins[:, second] -= column
    return votes + margins / (3 * (np.abs(margins) + 1))


def move_maximum(scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `scores` with each row's maximum swapped into its entry of `columns`, so that `argmax` gives that."""
    rows, best_columns, logits = np.arange(len(scores)), scores.argmax(axis=1), scores.copy()
    logits[rows, best_columns], logits[rows, columns] = scores[rows, columns], scores[rows, best_columns]
    is_tied = logits.argmax(axis=1) != columns
    logits[rows[is_tied], columns[is_tied]] += 1e-9 * np.maximum(np.abs(logits[is_tied].max(axis=1)), 1)
    return logits
