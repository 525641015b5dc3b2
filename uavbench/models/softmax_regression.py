"""Multinomial logistic regression for many classes, on which scikit-learn's L-BFGS needs hundreds of iterations."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

GRADIENT_TOLERANCE = 1e-4  # scikit-learn's
MAX_ITERATIONS = 2000
MIN_LOGIT = -40  # relative to the largest; lower ones would only give denormal products


def iterate_fits(
    x: np.ndarray, labels: np.ndarray, inverse_penalties: Iterable[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the weight (classes, features) and bias of `LogisticRegression(C, class_weight="balanced")` for each C.

    The objective is the same. Each fit starts from the previous one, in the eigenbasis of the centered features `x`,
    where the L2 penalty is unchanged and the Hessian is nearly diagonal.
    """
    class_sizes = np.bincount(labels)
    variances, basis = np.linalg.eigh(x.T @ x / len(x))
    design = np.column_stack([x @ basis, np.ones(len(x))]).astype(np.float32)
    sample_weights = (1 / (class_sizes.size * class_sizes[labels])).astype(np.float32)
    coefficients = np.zeros((class_sizes.size, design.shape[1]))
    for inverse_penalty in inverse_penalties:
        penalties = np.append(np.full(x.shape[1], 1 / (inverse_penalty * len(x))), 0)
        probabilities = softmax(design @ coefficients.T, axis=1)
        curvature = max(np.mean(probabilities * (1 - probabilities)), 1e-9)
        scales = (curvature * np.append(variances.clip(min=0), 1) + penalties) ** -0.5
        coefficients = _minimize_loss(design, labels, sample_weights, penalties, coefficients, scales)
        yield coefficients[:, :-1] @ basis.T, coefficients[:, -1]


def _minimize_loss(
    design: np.ndarray,
    labels: np.ndarray,
    sample_weights: np.ndarray,
    penalties: np.ndarray,
    initial: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """Return the optimal coefficients. L-BFGS works on them divided by `scales`."""
    rows, weighted_design, max_gradient = np.arange(len(labels)), design * sample_weights[:, None], np.inf

    def compute_loss(variables: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal max_gradient
        coefficients = variables.reshape(initial.shape) * scales
        values = design @ coefficients.T.astype(np.float32)  # logits, and then in place the loss's gradient in them
        values -= values.max(axis=1, keepdims=True)
        target_logits = values[rows, labels].astype(np.float64)
        totals = np.exp(np.maximum(values, MIN_LOGIT, out=values), out=values).sum(axis=1)
        values /= totals[:, None]
        values[rows, labels] -= 1
        gradient = values.T @ weighted_design + penalties * coefficients
        max_gradient = np.abs(gradient).max()
        loss = (np.log(totals) - target_logits) @ sample_weights + (penalties * coefficients**2).sum() / 2
        return loss, (gradient * scales).ravel()

    def stop_if_converged(intermediate_result: Any) -> None:
        if max_gradient < GRADIENT_TOLERANCE:
            raise StopIteration

    options = {"maxiter": MAX_ITERATIONS, "gtol": 0}
    start = (initial / scales).ravel()
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", callback=stop_if_converged, options=options)
    return result.x.reshape(initial.shape) * scales
