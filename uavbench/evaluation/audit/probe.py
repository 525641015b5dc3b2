"""A linear classifier of log power spectra, in closed form so that hundreds of classes take seconds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from uavbench import metrics
from uavbench.dsp.levels import to_complex
from uavbench.dsp.spectra import power_spectrogram
from uavbench.models.segments import Feed, Segments
from uavbench.protocols.split import Run

BIN_COUNT = 256
MAX_SEGMENTS_PER_CLASS = 100  # in each role of a run

Scores = list[tuple[float, int]]  # each run's balanced accuracy and number of classes


class SpectrumProbe:
    """Linear discriminant analysis of the segments of `feed`. Each segment's spectrum is computed once."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._labels = pd.Series(feed.store.index["label"].factorize()[0])
        self._spectra: dict[int, np.ndarray] = {}

    def score_runs(self, runs: Sequence[Run], is_usable: np.ndarray | None = None, min_train_count: int = 1) -> Scores:
        """Fit and test on each run's rows for which `is_usable` is true.

        Classes with fewer than `min_train_count` training segments or no test segment are left out, and so are runs
        in which fewer than two classes remain.
        """
        scores = []
        for run in runs:
            train, test = (
                self._labels.iloc[rows if is_usable is None else rows[is_usable[rows]]]
                for rows in (run.train, run.test)
            )
            counts = train.value_counts()
            classes = counts.index[counts >= min_train_count].intersection(test.unique())
            if len(classes) < 2:
                continue
            train, test = (
                labels[labels.isin(classes)].groupby(labels).head(MAX_SEGMENTS_PER_CLASS) for labels in (train, test)
            )
            predicted = _classify(self._load_spectra(train.index), train.to_numpy(), self._load_spectra(test.index))
            scores.append((metrics.balanced_accuracy(test, predicted), len(classes)))
        return scores

    def _load_spectra(self, index: pd.Index) -> np.ndarray:
        rows = index.tolist()
        if missing_rows := [row for row in rows if row not in self._spectra]:
            bin_count = min(BIN_COUNT, self._feed.store.manifest.block_length or self._feed.shape[1])
            batches = Segments(self._feed, np.array(missing_rows)).batches()
            power = np.concatenate([power_spectrogram(to_complex(x), bin_count).mean(axis=-2) for x in batches])
            self._spectra.update(zip(missing_rows, np.log(power.reshape(len(power), -1) + 1e-12)))
        return np.array([self._spectra[row] for row in rows], np.float64)


def _classify(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return the label of the class mean nearest to each row of `test`, under one Ledoit-Wolf covariance."""
    from sklearn.covariance import ledoit_wolf

    means = pd.DataFrame(train).groupby(labels).mean()
    covariance = ledoit_wolf(train - means.loc[labels].to_numpy(), assume_centered=True)[0]
    weights = np.linalg.solve(covariance + 1e-6 * np.eye(len(covariance)), means.to_numpy().T)
    logits = test @ weights - (means.to_numpy().T * weights).sum(axis=0) / 2
    return np.asarray(means.index[logits.argmax(axis=1)])
