import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from uavbench import metrics

tied_scores = st.lists(st.integers(-4, 4), min_size=1, max_size=40)


@pytest.mark.parametrize(
    ("known", "correct", "unknown", "expected"),
    [
        ([2], [1], [1], 1),
        ([3, 4], [1, 1], [1, 2], 1),
        ([1, 2], [1, 1], [3, 4], 0),
        ([2, 4], [1, 1], [1, 3], 0.75),
        ([2, 4], [1, 0], [1, 3], 0.25),
        ([1, 1], [1, 1], [1, 1], 0.5),
        ([0.9, 0.8, 0.4, 0.3], [1, 0, 1, 1], [0.8, 0.4, 0.1], 11 / 24),
    ],
)
def test_oscr_vectors(known, correct, unknown, expected):
    assert metrics.oscr(known, correct, unknown) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans()), min_size=1, max_size=40), tied_scores)
def test_oscr_is_the_area_under_its_curve(pairs, unknown):
    known, correct = map(np.array, zip(*pairs))
    thresholds = range(5, -6, -1)
    ccr = [np.mean(correct & (known >= threshold)) for threshold in thresholds]
    fpr = [np.mean(np.array(unknown) >= threshold) for threshold in thresholds]
    assert metrics.oscr(known, correct, unknown) == pytest.approx(np.trapezoid(ccr, fpr))


@given(tied_scores, tied_scores)
def test_auroc_and_fpr95_match_scikit_learn(known, unknown):
    truth = [1] * len(known) + [0] * len(unknown)
    assert metrics.auroc(known, unknown) == pytest.approx(oracle.roc_auc_score(truth, known + unknown))
    fpr, tpr, _ = oracle.roc_curve(truth, known + unknown, drop_intermediate=False)
    assert metrics.fpr95(known, unknown) == pytest.approx(fpr[np.argmax(tpr >= 0.95)])


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcde")), min_size=1, max_size=40))
def test_closed_set_metrics_match_scikit_learn(pairs):
    labels, predicted = zip(*pairs)
    assert metrics.accuracy(labels, predicted) == pytest.approx(oracle.accuracy_score(labels, predicted))
    mean_recall = oracle.recall_score(labels, predicted, labels=sorted(set(labels)), average="macro")
    assert metrics.balanced_accuracy(labels, predicted) == pytest.approx(mean_recall)
    expected = oracle.f1_score(labels, predicted, labels=sorted(set(labels)), average="macro")
    assert metrics.macro_f1(labels, predicted) == pytest.approx(expected)


@pytest.mark.parametrize(
    "arguments", [([], [], [1]), ([1], [1], []), ([np.nan], [1], [0]), ([1, 2], [1], [0]), ([1], [3], [0])]
)
def test_oscr_refuses_bad_input(arguments):
    with pytest.raises(ValueError, match="must"):
        metrics.oscr(*arguments)


CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "uint8": lambda values: np.array(values, np.uint8),
    "float": lambda values: np.array(values, float),
    "object": lambda values: np.array(values, object),
    "series": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "categorical": lambda values: pd.Series(values, dtype="category"),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("correct", [[1, 0, 1, 1], [True, False, True, True]], ids=["integers", "booleans"])
def test_every_metric_accepts_every_container(convert, correct):
    known, correct, unknown = map(convert, ([9, 8, 4, 3], correct, [8, 4, 1]))
    false_rates, true_rates = metrics.oscr_curve(known, correct, unknown)
    assert (3 * false_rates).tolist() == pytest.approx([0, 0, 1, 2, 2, 3])
    assert (4 * true_rates).tolist() == [0, 1, 1, 2, 3, 3]
    assert metrics.oscr(known, correct, unknown) == pytest.approx(11 / 24)
    assert metrics.auroc(known, unknown) == pytest.approx(8 / 12)
    assert metrics.threshold_at_95(known) == 3
    assert metrics.fpr95(known, unknown) == pytest.approx(2 / 3)
    labels, predicted = convert([2, 2, 2, 10]), [2, 2, 10, 10]
    assert [array.tolist() for array in metrics.confusion(labels, predicted)] == [[2, 10], [[2, 1], [0, 1]]]
    assert metrics.accuracy(labels, predicted) == 3 / 4
    assert metrics.balanced_accuracy(labels, predicted) == pytest.approx(5 / 6)
    assert metrics.macro_f1(labels, predicted) == pytest.approx((4 / 5 + 2 / 3) / 2)


@pytest.mark.parametrize("correct", [[1], [1, 2], [True, None], pd.Series([True, pd.NA], dtype="boolean")])
def test_oscr_curve_refuses_invalid_flags(correct):
    with pytest.raises(ValueError, match="correct must"):
        metrics.oscr_curve([1, 2], correct, [0])


@pytest.mark.parametrize(
    ("labels", "predicted"),
    [
        (["a", "b"], [0, 1]),
        (["a", np.nan], ["a", np.nan]),
        ([1, np.nan], [1, np.nan]),
        (pd.Series(["a", None]), ["a", "b"]),
        (pd.Series([1, None], dtype="Int64"), [1, 2]),
    ],
)
def test_missing_or_incomparable_labels_are_refused(labels, predicted):
    with pytest.raises(ValueError, match="must"):
        metrics.accuracy(labels, predicted)
