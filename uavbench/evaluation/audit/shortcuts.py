"""How well the known classes are predicted from what should say nothing about them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from uavbench import metrics
from uavbench.errors import UavbenchError, some
from uavbench.evaluation.audit import Finding
from uavbench.evaluation.audit.probe import Scores, SpectrumProbe
from uavbench.evaluation.choice import Applied, apply
from uavbench.protocols.split import by_receiver, is_active

HEADROOM = 0.2  # a shortcut that closes this share of the gap between chance and certainty is flagged
GAIN = 0.05
MOST_PER_CLASS_IN_A_TREE = 10_000
LEAST_IDLE = 5
TUNING_TOLERANCE = 1e-3  # of the sample rate; closer center frequencies count as one


def findings(applied: Applied) -> Iterator[Finding]:
    index = applied.store.index
    receivers = index["receiver"].to_numpy()
    own = by_receiver(index, "power", applied.protocol.receiver).astype(float)
    hint = "Segments are normalised, but gain or distance goes with the class, and shows in the noise level."
    yield _judged("Class from raw power", _tree(applied, np.log(own + 1e-300)), hint)
    if applied.store.channels == 2:
        why = "The store has one receiver, and does not say which radio made each recording."
        yield Finding("Class from the receiver", "not checked", why)
    else:
        hint = "The band that holds the signal goes with the class."
        yield _judged("Class from the receiver", _tree(applied, receivers[:, None]), hint)
    yield from _check_center_frequencies(applied)
    probe = SpectrumProbe(applied.feed())
    yield _idle(applied, probe)
    yield _gain(applied, probe)


def _check_center_frequencies(applied: Applied) -> Iterator[Finding]:
    """Compare each class's distribution of stated center frequencies with the mean of the other classes'.

    Unknown classes count too, since they could be rejected by their tuning. A store that states none has no finding.
    """
    check, index = "Class from the centre frequency", applied.store.index
    class_names = {name for run in applied.runs for name in run.known + run.unknown}
    stated = index.loc[index["label"].isin(class_names), ["label", "center_frequency_hz"]].dropna()
    if stated.empty:
        return
    frequencies_hz, codes = np.unique(stated["center_frequency_hz"], return_inverse=True)
    is_new_tuning = np.diff(frequencies_hz, prepend=-np.inf) > TUNING_TOLERANCE * applied.store.manifest.sample_rate_hz
    tunings_hz = frequencies_hz[is_new_tuning][is_new_tuning.cumsum() - 1][codes]
    shares = stated.assign(tuning_hz=tunings_hz).groupby("label")["tuning_hz"].value_counts(normalize=True)
    class_count = stated["label"].nunique()
    other_shares = (shares.groupby("tuning_hz").transform("sum") - shares) / max(class_count - 1, 1)
    overlaps = np.minimum(shares, other_shares).groupby("label").sum().sort_values(kind="stable")
    if class_count > 1 and len(outliers := overlaps.index[overlaps < 0.5 - 1e-9]):
        modes_hz = shares[shares.groupby("label").idxmax()].reset_index("tuning_hz")["tuning_hz"]
        listed = some((f"{name} mostly at {modes_hz[name] / 1e6:.10g} MHz" for name in outliers), 5)
        hint = "The band's noise and traffic, and the radio's response, then go with the class."
        yield Finding(check, "warning", f"Tuned unlike the other classes: {listed}. {hint}", len(outliers))
    elif unstated := sorted(class_names - set(overlaps.index)):
        yield Finding(check, "not checked", f"The files of {some(unstated, 5)} state no centre frequency.")
    else:
        yield Finding(check, "passed", "The classes were recorded at the same centre frequencies.", 0)


def _judged(check: str, scores: Scores, hint: str) -> Finding:
    accuracy, chance = np.mean([(accuracy, 1 / classes) for accuracy, classes in scores], axis=0)
    detail = f"Balanced accuracy {accuracy:.1%}; chance is {chance:.1%}."
    if accuracy - chance > HEADROOM * (1 - chance):
        return Finding(check, "warning", f"{detail} {hint}", float(accuracy))
    return Finding(check, "passed", detail, float(accuracy))


def _tree(applied: Applied, features: np.ndarray) -> Scores:
    from sklearn.tree import DecisionTreeClassifier

    labels, scores = applied.store.index["label"].factorize()[0], []
    for run in applied.runs:
        tree = DecisionTreeClassifier(max_leaf_nodes=4 * len(run.known), class_weight="balanced", random_state=0)
        test = run.test[np.isin(labels[run.test], labels[run.train])]
        train = run.train[pd.Series(run.train).groupby(labels[run.train]).cumcount() < MOST_PER_CLASS_IN_A_TREE]
        predicted = tree.fit(features[train], labels[train]).predict(features[test])
        scores.append((metrics.balanced_accuracy(labels[test], predicted), len(run.known)))
    return scores


def _variant(applied: Applied, **changes: object) -> Applied:
    return apply(applied.protocol.model_copy(update=changes), applied.store)


def _idle(applied: Applied, probe: SpectrumProbe) -> Finding:
    check, idle = "Class from idle segments", ~is_active(applied.store.index, applied.protocol.receiver)
    scores = probe.score_runs(_variant(applied, active_only=False, max_per_class=None).runs, idle, LEAST_IDLE)
    if not scores:
        return Finding(check, "not checked", "Fewer than two known classes have idle segments in training and test.")
    return _judged(check, scores, "The room, the radio or a signal too weak to count as active goes with the class.")


def _gain(applied: Applied, probe: SpectrumProbe) -> Finding:
    check = "Gain from a leaky split"
    try:
        variants = [_variant(applied, group_by=unit) for unit in ("session", "segment")]
    except UavbenchError:
        return Finding(check, "not checked", "The store has no sessions, or too few, for a split by session.")
    grouped, leaky = (float(np.mean(probe.score_runs(variant.runs), axis=0)[0]) for variant in variants)
    detail = f"A linear classifier of spectra reaches {grouped:.1%} split by session, and {leaky:.1%} split by segment."
    test_rows = np.unique(np.concatenate([run.test for run in variants[0].runs]))
    counts = applied.store.index["label"].iloc[test_rows].value_counts()
    standard_error = np.sqrt((grouped * (1 - grouped) + leaky * (1 - leaky)) * (1 / counts).mean() / len(counts))
    if leaky - grouped <= max(GAIN, 2 * standard_error):
        return Finding(check, "passed", detail, leaky - grouped)
    detail += " Figures from a split by segment overstate what a model does on a new session."
    return Finding(check, "warning", detail, leaky - grouped)
