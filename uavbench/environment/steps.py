"""Train one model for a few steps on random segments, compare them with the CPU's, and measure them."""

import math
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uavbench.environment.modes import HostRandomness, PeakMemory, disable_dropout, disable_tf32
from uavbench.errors import UavbenchError
from uavbench.models import devices
from uavbench.models.base import Model, Task, Workspace, build
from uavbench.models.kernels.common import use_stock_operators
from uavbench.models.loading import Loader
from uavbench.models.network import Batch
from uavbench.models.recipe import load_budget, load_model
from uavbench.models.segments import InMemory
from uavbench.models.training import Trainer
from uavbench.schema import BACKGROUND

CLASSES = [BACKGROUND, "a", "b", "c"]
SEGMENT_POINTS, SLICE_POINTS = 4096, 131_072
COMPARED_POINTS = {"gru": 512, "mcldnn": 512, "iqformer": 512}  # a CPU is slow on their whole segments
COMPARED_BATCH_SIZE, COMPARED_STEPS, COMPARED_LEARNING_RATE = 4, 3, 1e-5
# Relative differences from the CPU's. Rounding can move a maximum or the sign before a ReLU, and so a gradient.
LOSS_TOLERANCES, GRADIENT_TOLERANCE = {"float32": 0.01, "bfloat16": 0.15}, 0.04


@dataclass(frozen=True)
class ModelCheck:
    """The measurements of a model that passed. Those that apply only to a network are otherwise None."""

    input_shape: tuple[int, ...]
    precision: str
    step_seconds: float
    peak_bytes: int | None = None
    difference: float | None = None  # the largest relative one from the CPU, of a float32 loss or gradient
    remarks: tuple[str, ...] = ()


def build_task(model: Any, budget_name: str, **training_overrides: Any) -> Task:
    """Return a task with the input shape of the model's own view: two receivers' slices, or one's segments."""
    budget = load_budget(budget_name)
    channels, points = (4, SLICE_POINTS) if load_model(model, budget).views[0] == "slices" else (2, SEGMENT_POINTS)
    recipe = load_model(model, budget, points)
    training = recipe.training and recipe.training.model_copy(update=training_overrides)
    return Task(
        recipe=recipe.model_copy(update={"training": training}),
        budget=budget,
        classes=CLASSES,
        channels=channels if recipe.receivers == "all" else 2,
        points=min(points, recipe.crop_points or points),
        block_length=None,
        seed=0,
    )


def _build_compared_task(model: Any, **training_overrides: Any) -> Task:
    task = build_task(model, "cpu", **training_overrides)
    points = task.points if task.recipe.code else COMPARED_POINTS.get(task.recipe.name, task.points)
    return task.model_copy(update={"points": points})


def generate_segments(task: Task, count: int) -> InMemory:
    """Return `count` labelled segments: noise, and a tone whose frequency depends on the class."""
    labels = np.arange(count) % len(task.classes)
    x = np.random.default_rng(0).standard_normal((count, task.channels, task.points), np.float32)
    x += np.cos(np.outer(labels + 1, 0.4 * np.arange(task.points)), dtype=np.float32)[:, None]
    return InMemory(x, task.points, "channel", labels)


def check_model(name: Any, device: torch.device) -> ModelCheck:
    """Compare a model's steps on `device` with those of torch's stock operators on the CPU, and measure them.

    An accelerator is measured at the `paper` budget's sizes, and a CPU on the small batch of the comparison.

    Raises:
        UavbenchError: If the steps differ from the CPU's, or a loss is not finite.
    """
    task = _build_compared_task(name, precision="float32")
    model = build(task, str(device))
    if not isinstance(model, Trainer):
        return _check_fit(model)
    segments = generate_segments(task, COMPARED_BATCH_SIZE)
    with use_stock_operators():
        expected_losses, expected_gradient = _run_compared_steps(build(task, "cpu"), segments)
    losses, gradient = _run_compared_steps(model, segments)
    difference = max(
        _require_close("losses", losses, expected_losses, LOSS_TOLERANCES["float32"]),
        _require_close("gradient", gradient, expected_gradient, GRADIENT_TOLERANCE),
    )
    if (default_model := build(_build_compared_task(name), str(device))).precision == "bfloat16":
        losses, _ = _run_compared_steps(default_model, segments)
        _require_close("bfloat16 losses", losses, expected_losses, LOSS_TOLERANCES["bfloat16"])
    del model, default_model
    if device.type != "cpu":
        task = build_task(name, "paper")
        assert task.recipe.training
        segments = generate_segments(task, task.recipe.training.batch_size)
    else:
        task = _build_compared_task(name)
    return _measure_steps(build(task, str(device)), segments, difference)


def _load_batch(model: Trainer, segments: InMemory) -> Batch:
    """The last epoch is the one in which every term of a loss is active."""
    model.network.before_training_seconds(segments)
    model.network.train()
    (tensors,) = Loader(segments, model.target).iterate_batches([segments.rows])
    return Batch(*tensors, model.settings.epochs)


def _run_compared_steps(model: Model, segments: InMemory) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's loss, and the first step's gradient."""
    assert isinstance(model, Trainer)
    disable_dropout(model.network)
    with model.use_device(), disable_tf32():
        batch = _load_batch(model, segments)
        with devices.seed_generators(0, model.target), HostRandomness():
            losses = [model.step(batch, COMPARED_LEARNING_RATE).item()]
            # A bias before a batch norm has no effect, and a fused kernel leaves it without a gradient.
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.network.parameters()]
            gradient = torch.cat([tensor.flatten() for tensor in gradients]).cpu().numpy()
            losses += [model.step(batch, COMPARED_LEARNING_RATE).item() for _ in range(COMPARED_STEPS - 1)]
    return np.array(losses), gradient


def _require_close(quantity: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    difference = float(np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30))
    if not difference <= tolerance:
        raise UavbenchError(
            f"the difference of its {quantity} from the CPU's is {difference:.1%}, over {tolerance:.0%}"
        )
    return difference


def _measure_steps(model: Model, segments: InMemory, difference: float) -> ModelCheck:
    assert isinstance(model, Trainer)
    is_cuda = model.target.type == "cuda"
    with model.use_device():
        if is_cuda:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        batch = _load_batch(model, segments)
        model.plan_memory(segments, len(segments))
        with nullcontext(PeakMemory()) if is_cuda else PeakMemory() as tensor_memory:
            loss = model.step(batch, model.settings.learning_rate).item()
        if not math.isfinite(loss):
            raise UavbenchError(f"its loss is {loss}")
        step_seconds, _ = model.time_step(segments, len(segments))
        if not all(np.isfinite(array).all() for array in model.infer(batch.x)):
            raise UavbenchError("its predictions are not finite")
        peak_bytes = torch.cuda.max_memory_allocated() if is_cuda else tensor_memory.peak_bytes
    remarks = {
        "recomputes activations": model.recomputes_activations,
        "not deterministic": model.determinism.failure,
    }
    applicable = tuple(remark for remark, applies in remarks.items() if applies)
    return ModelCheck(segments.x.shape, model.precision, step_seconds, peak_bytes, difference, applicable)


def _check_fit(model: Model) -> ModelCheck:
    """A model that is not a network has no steps, so all of its `fit` is timed."""
    segments = generate_segments(model.task, 16 * len(CLASSES))
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        model.fit(segments, segments, Workspace(Path(directory), Path(directory)))
        seconds = time.perf_counter() - start_time
    if not all(np.isfinite(array).all() for array in model.predict(segments)):
        raise UavbenchError("its predictions are not finite")
    return ModelCheck(segments.x.shape, model.precision, seconds, remarks=("a whole fit",))
