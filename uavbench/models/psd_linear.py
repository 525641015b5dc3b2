"""Logistic regression on the log power spectrum: what a network has to beat."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from uavbench import metrics
from uavbench.dsp.levels import to_complex
from uavbench.dsp.spectra import power_spectrogram
from uavbench.models.base import Model, Outputs, Task, Workspace
from uavbench.models.scorers import max_softmax
from uavbench.models.segments import Segments
from uavbench.schema import Schema

MAX_SCIKIT_LEARN_CLASSES = 32  # with more, a preconditioned solver minimizes the same objective


class Settings(Schema):
    bins: PositiveInt
    inverse_penalties: list[PositiveFloat] = Field(min_length=1)


class PsdLinear(Model):
    """Welch's spectrum of each receiver, standardised. Validation picks the L2 penalty; the score is max softmax."""

    def __init__(self, task: Task, device: str) -> None:
        super().__init__(task, device)
        self.settings = task.settings(Settings)
        self.bins = min(self.settings.bins, task.block_length or task.points)
        self.arrays: dict[str, np.ndarray] = {}

    @property
    def parameters(self) -> int:
        return len(self.task.classes) * (self.bins * self.task.channels // 2 + 1)

    def _spectra(self, data: Segments) -> np.ndarray:
        power = [power_spectrogram(to_complex(x), self.bins).mean(axis=-2) for x in data.batches()]
        return np.log(np.concatenate(power).reshape(len(data), -1).astype(np.float64) + 1e-12)

    def fit(self, train: Segments, val: Segments, workspace: Workspace) -> None:
        import scipy.optimize  # noqa: F401  # so that its BLAS is loaded when the limit is set
        from threadpoolctl import threadpool_limits

        self.task.require_current_version()
        x = self._spectra(train)
        mean, scale = x.mean(axis=0), x.std(axis=0) + 1e-6
        x, held_out = (x - mean) / scale, (self._spectra(val) - mean) / scale
        best_accuracy = -1.0
        # NumPy and SciPy each bring a BLAS. The solver alternates between them, and their threads starve each other.
        with threadpool_limits(1, "blas"):
            for inverse_penalty, (weight, bias) in zip(self.settings.inverse_penalties, self._iterate_fits(x, train)):
                accuracy = metrics.balanced_accuracy(val.labels, (held_out @ weight.T + bias).argmax(axis=1))
                if accuracy > best_accuracy:
                    best_accuracy, workspace.notes["inverse_penalty"] = accuracy, inverse_penalty
                    self.arrays = {"mean": mean, "scale": scale, "weight": weight, "bias": bias}
                if accuracy == 1:  # no later penalty can be chosen
                    break

    def _iterate_fits(self, x: np.ndarray, train: Segments) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the weight and bias for each of `inverse_penalties`."""
        from sklearn.linear_model import LogisticRegression

        from uavbench.models import softmax_regression

        if len(self.task.classes) > MAX_SCIKIT_LEARN_CLASSES:
            yield from softmax_regression.iterate_fits(x, train.labels, self.settings.inverse_penalties)
            return
        for inverse_penalty in self.settings.inverse_penalties:
            # Weighting every sample's loss by c divides the L2 penalty by c, in every release of scikit-learn.
            fit = LogisticRegression(class_weight="balanced", max_iter=2000)
            fit.fit(x, train.labels, np.full(len(x), inverse_penalty))
            weight, bias = fit.coef_, fit.intercept_
            if len(self.task.classes) == 2:
                weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
            yield weight, bias

    def predict(self, data: Segments) -> Outputs:
        features = (self._spectra(data) - self.arrays["mean"]) / self.arrays["scale"]
        logits = features @ self.arrays["weight"].T + self.arrays["bias"]
        return Outputs(logits, max_softmax(logits), features)

    def state(self) -> dict[str, np.ndarray]:
        return self.arrays

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self.arrays = state
