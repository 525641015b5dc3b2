"""How often intervals hold the true value, on simulated predictions whose sessions differ.

`python -m tests.evaluation.coverage` prints the figures of docs/evaluation.md.
"""

import numpy as np
import pandas as pd

from uavbench.evaluation import statistics

METRICS = ("balanced_accuracy", "auroc", "oscr")

# The sessions of a class, and which of them each run tests.
DESIGNS = {
    "one run, 1 session": [[0]],
    "one run, 2 sessions": [[0, 1]],
    "one run, 3 sessions": [[0, 1, 2]],
    "one run, 10 sessions": [range(10)],
    "five draws of 1 from 3": [[0], [1], [2], [0], [1]],
    "five overlapping draws of 3": [[0, 1, 2], [2, 3, 4], [0, 5, 6], [1, 6, 7], [3, 8, 9]],
    "five folds of 1": np.arange(5).reshape(5, 1),
    "five folds of 3": np.arange(15).reshape(5, 3),
}


def predictions(random, runs, segments=30, knowns=4, unknowns=6):
    """Two models on the same sessions. A session's own effect on the score is as large as a segment's."""
    sessions = np.max(runs) + 1
    label = np.repeat(np.arange(knowns + unknowns), sessions * segments)
    session, known = np.arange(label.size) // segments, label < knowns

    def effect():
        return random.normal(size=session[-1] + 1)[session]

    shared, tables = effect(), []
    for skill in (1.5, 1.0):
        quality = 0.8 * shared + 0.6 * effect() + random.normal(size=label.size)
        right = known & (quality + skill > 0)
        columns = {"predicted": np.where(right, label, (label + 1) % knowns), "score": quality + skill * known}
        table = pd.DataFrame({"session": session, "label": label, "is_known": known} | columns)
        tested = (table[np.isin(session % sessions, each)].assign(run=run) for run, each in enumerate(runs))
        tables.append(pd.concat(tested))
    return tables


def truth():
    """From one very large sample of independent segments."""
    random, found = np.random.default_rng(0), []
    for skill in (1.5, 1.0):
        known, unknown = random.normal([[skill], [0]], 2**0.5, (2, 2_000_000))
        found.append(np.mean([known > 0, known > unknown, (known > 0) & (known > unknown)], axis=1))
    return dict(zip(METRICS, np.transpose(found)))


def coverage(design, trials, by_segment=False):
    """The share of intervals that hold each metric, and its paired difference. A missing interval counts as a miss."""
    random, true, hits = np.random.default_rng(1), truth(), []
    for _ in range(trials):
        tables = predictions(random, DESIGNS[design])
        if by_segment:
            tables = [table.assign(session=None, segment=table.index) for table in tables]
        # These models have no training noise, so a single run is scored as a fixed model.
        has_several_runs = len(DESIGNS[design]) > 1 and not by_segment
        first, second = (statistics.estimates(table, covers_trainings=has_several_runs) for table in tables)
        hits.append({})
        for name, (a, b) in true.items():
            low, high = first[name].of_fraction() or (1, 0)
            hits[-1][name] = low <= a <= high
            low, high = (first[name] - second[name]).of_difference()
            hits[-1][f"{name} difference"] = low <= a - b <= high
    return pd.DataFrame(hits).mean()


if __name__ == "__main__":
    rows = {design: coverage(design, 1000) for design in DESIGNS}
    rows["five folds of 3, by segment"] = coverage("five folds of 3", 1000, by_segment=True)
    print((100 * pd.DataFrame(rows).T).round(1).to_string())
