"""scikit-learn estimators, against their own predictions on the same arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold, KFold, LeaveOneGroupOut
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tests.models.tasks import make
from uavbench.errors import UavbenchError, UsageError
from uavbench.models.base import Workspace
from uavbench.models.own.estimator import move_maximum
from uavbench.models.segments import Feed, InMemory, Segments

PAIRWISE_SVC = SVC(decision_function_shape="ovo")


def fit_and_predict(estimator, class_count, directory):
    """Return our outputs, and the flattened training rows, their labels and the test rows."""
    labels = np.arange(120) % class_count
    x = (np.random.default_rng(0).normal(size=(120, 2, 4)) + 0.4 * labels[:, None, None]).astype(np.float32)
    model, train = make(estimator, classes=class_count, points=4), InMemory(x[:60], 4, "channel", labels[:60])
    model.fit(train, train, Workspace(directory, directory))
    return model.predict(InMemory(x[60:], 4, "channel")), x[:60].reshape(60, -1), labels[:60], x[60:].reshape(60, -1)


@pytest.mark.parametrize(
    ("estimator", "class_count"),
    [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.9), 2),
        *((PAIRWISE_SVC, class_count) for class_count in (2, 3, 5)),
        (OneVsRestClassifier(PAIRWISE_SVC), 3),
        (KNeighborsClassifier(2), 4),
        (GridSearchCV(SVC(), {"C": [1, 2]}, cv=KFold(2)), 3),
    ],
)
def test_the_class_is_the_estimators_own_prediction(estimator, class_count, tmp_path):
    outputs, x, y, test = fit_and_predict(estimator, class_count, tmp_path)
    np.testing.assert_array_equal(outputs.logits.argmax(axis=1), clone(estimator).fit(x, y).predict(test))


@pytest.mark.parametrize("class_count", [3, 4])
@pytest.mark.parametrize(
    "estimator",
    [PAIRWISE_SVC, make_pipeline(GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2))],
    ids=["alone", "nested"],
)
def test_pairwise_scores_become_scikit_learns_class_scores(estimator, class_count, tmp_path):
    outputs, x, y, test = fit_and_predict(estimator, class_count, tmp_path)
    np.testing.assert_allclose(outputs.score, SVC().fit(x, y).decision_function(test).max(axis=1))


@given(arrays(float, (5, 4), elements=st.integers(-2, 2)), arrays(int, 5, elements=st.integers(0, 3)))
def test_moving_the_maximum_keeps_each_rows_values(scores, columns):
    logits = move_maximum(scores, columns)
    np.testing.assert_array_equal(logits.argmax(axis=1), columns)
    np.testing.assert_allclose(np.sort(logits), np.sort(scores), atol=1e-8)


@pytest.mark.parametrize(
    "estimator", [KMeans(3), make_pipeline(StandardScaler(), KMeans(3)), GaussianMixture(3), LinearRegression()]
)
def test_what_is_not_a_classifier_is_refused_before_training(estimator):
    with pytest.raises(UsageError, match="is not a classifier"):
        make(estimator)


def test_an_estimator_without_a_type_must_predict_labels(tmp_path):
    class Mean(BaseEstimator):
        def fit(self, x, y):
            return self

        def predict(self, x):
            return x.mean(axis=1)

    with pytest.raises(UavbenchError, match="one of the labels 0 to 2"):
        fit_and_predict(Mean(), 3, tmp_path)


class UndeclaredSplitter:
    def split(self, x, y, groups):
        return GroupKFold(3).split(x, y, groups)

    def get_n_splits(self, x, y, groups):
        return 3


@pytest.mark.parametrize("splitter", [GroupKFold(3), LeaveOneGroupOut(), UndeclaredSplitter()])
@pytest.mark.parametrize("nesting", ["search", "pipeline", "calibration"])
def test_a_splitter_gets_the_sessions_as_groups(tones, tmp_path, monkeypatch, splitter, nesting):
    splitter_type = GroupKFold if isinstance(splitter, UndeclaredSplitter) else type(splitter)
    iterate_masks, received = splitter_type._iter_test_masks, []

    def record_groups(self, x, y, groups):
        received.append(groups)
        return iterate_masks(self, x, y, groups)

    monkeypatch.setattr(splitter_type, "_iter_test_masks", record_groups)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=splitter)
    estimator = {
        "search": search,
        "pipeline": make_pipeline(StandardScaler(), search),
        "calibration": CalibratedClassifierCV(KNeighborsClassifier(), cv=splitter),
    }[nesting]
    labels = tones.index["label"].str[-1].astype(int).to_numpy()
    rows = np.flatnonzero(labels < 2)
    train = Segments(Feed(tones, "signal", crop_points=128), rows, labels[rows]).every_crop()
    make(estimator, classes=2, points=128).fit(train, train, Workspace(tmp_path, tmp_path))
    sessions = tones.index["session"].to_numpy()[rows].repeat(2)
    np.testing.assert_array_equal(received[0][:, None] == received[0], sessions[:, None] == sessions)
