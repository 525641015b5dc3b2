import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import uavbench
from tests.evaluation.coverage import coverage
from tests.evaluation.verdicts import PROTOCOLS, measure_detection_rates
from uavbench.evaluation import scoring, statistics


@pytest.mark.parametrize("design", ["one run, 3 sessions", "five draws of 1 from 3"])
def test_intervals_over_sessions_cover_the_truth_and_those_over_segments_do_not(design):
    assert coverage(design, trials=200).between(0.91, 1 if design.startswith("five") else 0.995).all()
    assert (coverage(design, trials=30, by_segment=True) < 0.8).all()


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_leaving_a_session_out_equals_scoring_with_the_rest_of_its_class_repeated(seed):
    """With two sessions a class, the other one counts twice. Scores tie, and there are two runs."""
    random, size = np.random.default_rng(seed), 120
    session = np.r_[:8, random.integers(8, size=size - 8)]
    table = pd.DataFrame(
        {
            "run": random.integers(2, size=size),
            "session": session,
            "label": session // 2,
            "is_known": session < 4,
            "predicted": random.integers(2, size=size),
            "score": random.integers(8, size=size).astype(float),
            "rejected": random.random(size) < 0.3,
        }
    )
    replicates = [pd.concat([table[session != each], table[session == each ^ 1]]) for each in range(8)]
    without = [pd.DataFrame(scoring.run_metrics(run) for _, run in each.groupby("run")).mean() for each in replicates]
    for name, estimate in statistics.estimates(table).items():
        assert estimate.without == pytest.approx([each[name] for each in without])


def test_for_a_mean_of_equal_sessions_the_margin_is_students():
    hits = np.array([3, 9, 5, 7, 8])
    table = pd.DataFrame({"run": 0, "session": np.arange(50) // 10, "label": 0, "is_known": True, "score": 0.0})
    table["predicted"] = (np.arange(10) >= hits[:, None]).ravel().astype(int)
    expected = stats.ttest_1samp(hits / 10, 0).confidence_interval()
    assert 2 * statistics.estimates(table)["accuracy"].compute_session_margin() == pytest.approx(
        expected.high - expected.low
    )


def test_equal_entries_are_rarely_told_apart_and_a_gap_of_25_points_is_found():
    rates = pd.DataFrame([measure_detection_rates(name, trial_count=25) for name in PROTOCOLS])
    assert rates[0].mean() <= 0.07
    assert rates[0].max() <= 4 / 25  # the 99th percentile of 25 trials at 5 %
    assert rates[0.25].min() >= 0.9


def make_run_table(hit_counts):
    """Return runs of two identical sessions of 100 segments, of which `hit_counts[run]` are classified correctly."""
    run, session, position = np.indices((len(hit_counts), 2, 100)).reshape(3, -1)
    predicted = (position >= np.array(hit_counts)[run]).astype(int)
    return pd.DataFrame({"run": run, "session": session, "label": 0, "is_known": True, "predicted": predicted})


@given(st.lists(st.integers(1, 99), min_size=2, max_size=6, unique=True), st.booleans())
@settings(max_examples=10)
def test_without_session_noise_the_margin_is_students_over_trainings(hit_counts, is_single_split):
    estimate = statistics.estimates(make_run_table(hit_counts), len(hit_counts) if is_single_split else 1)["accuracy"]
    expected = stats.ttest_1samp(np.array(hit_counts) / 100, 0).confidence_interval()
    assert 2 * estimate.compute_margin() == pytest.approx(expected.high - expected.low)


def test_seeds_narrow_the_interval_only_where_they_differ():
    def compute_margin(hit_counts):
        return statistics.estimates(make_run_table(hit_counts), len(hit_counts) // 3)["accuracy"].compute_margin()

    assert compute_margin([50, 60, 70] * 2) == pytest.approx(compute_margin([50, 60, 70]))
    assert compute_margin([50, 60, 70, 60, 60, 60]) == pytest.approx(compute_margin([50, 60, 70]) / 2)


def test_one_training_gives_no_verdict():
    high, low = (statistics.estimates(make_run_table([count]))["accuracy"] for count in (90, 10))
    assert high.of_fraction() is None
    assert not (high - low).differs_from_zero()


def test_compare_pairs_results_on_the_same_segments(tones, cli):
    good, bad, twin = uavbench.evaluate("openset-4k2u", tones, ["psd-linear", "chance", "psd-linear+max-softmax"])
    gap = uavbench.compare(good, bad).differences["oscr"]
    assert gap.mean == pytest.approx(good.metrics["oscr"].mean - bad.metrics["oscr"].mean)
    assert gap.significant
    assert 0 < gap.interval[0] < gap.mean < gap.interval[1]
    assert not uavbench.compare(good, twin).differences["oscr"].significant
    assert "psd-linear against chance" in cli("compare", good.path, bad.path).stdout
    verdicts = [line.split("|")[5].strip() for line in uavbench.leaderboard().splitlines()[4:7]]
    assert verdicts == ["best", "tied", "worse"]
    other = uavbench.evaluate("openset-4k1u", tones, "chance")
    assert "not tested on the same segments" in cli("compare", good.path, other.path, code=1).stderr
