"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uavbench import console, metrics
from uavbench.dsp import hashing
from uavbench.errors import UavbenchError, UsageError
from uavbench.memory import reuse_freed_memory
from uavbench.models import activations, devices, optimizers
from uavbench.models.base import Model, Outputs, Task, Workspace, explain_memory_errors
from uavbench.models.loading import Loader
from uavbench.models.network import Batch, Forward, Network
from uavbench.models.schedule import Schedule
from uavbench.models.segments import Segments
from uavbench.models.state import decode_state, encode_state

CHECKPOINT = "checkpoint.safetensors"
# An accelerator's epoch can be shorter than writing its checkpoint. A CPU writes one after every epoch.
ACCELERATOR_CHECKPOINT_INTERVAL_S = 30
INFERENCE_POINTS = 1 << 17  # small training batches are enlarged to this for prediction
MAX_SHARE_WITHOUT_RECOMPUTATION = 0.55  # of an accelerator's available memory, for the saved activations


class Trainer(Model):
    """Trains a network, and keeps the weights of the latest epoch with the best validation balanced accuracy."""

    def __init__(self, task: Task, device: str, network: type[Network]) -> None:
        if task.recipe.training is None:
            raise UsageError(f"The model {task.recipe.name} is a network, so its recipe needs a [training] table.")
        self.settings = task.recipe.training
        self.target = devices.choose_device(device)
        super().__init__(task, str(self.target))
        reuse_freed_memory()
        with self.use_device(), devices.seed_generators(task.seed, self.target):
            self.network = network(task)
            devices.move_module(self.network, self.target)
        is_faster = self.network.gains_from_bfloat16 and devices.has_native_bfloat16(self.target)
        self.precision = {"auto": "bfloat16" if is_faster else "float32"}.get(
            self.settings.precision, self.settings.precision
        )
        self.determinism = devices.Determinism(self.target)
        self.recomputes_activations = False
        self._optimizer: torch.optim.Optimizer | None = None

    @property
    def parameters(self) -> int:
        return sum(tensor.numel() for tensor in self.network.parameters())

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """The optimizer, which is built on first use and dropped when a training ends."""
        if self._optimizer is None:
            self._optimizer = optimizers.build_optimizer(self.network, self.settings)
        return self._optimizer

    @contextmanager
    def use_device(self) -> Iterator[None]:
        """Make the model's device the current one within the block, and explain running out of memory."""
        with explain_memory_errors(self.task.recipe), devices.select_device(self.target):
            yield

    @contextmanager
    def _seed_generators(self, seed: int) -> Iterator[None]:
        self.network.seed_own_generators(seed)
        with devices.seed_generators(seed, self.target):
            yield

    def state(self) -> dict[str, np.ndarray]:
        return encode_state(self.network.state_dict(), as_tensors=True)

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self.network.load_state_dict(decode_state(state, as_tensors=True))
        self.threshold = self.network.own_threshold()

    def predict(self, data: Segments) -> Outputs:
        with self.use_device(), self._seed_generators(self.task.seed):
            batches = Loader(data, self.target).iterate_samples(self._inference_batch_size)
            return Outputs(*map(np.concatenate, zip(*map(self.infer, batches))))

    @torch.no_grad()
    def infer(self, x: Tensor) -> Outputs:
        """Return the outputs for one batch that is on the model's device."""
        with self.use_device():
            out = self._forward(x)
            return Outputs(*(tensor.cpu().numpy() for tensor in (*self.network.decide(out), out.features)))

    @torch.no_grad()
    def _forward(self, x: Tensor) -> Forward:
        self.network.eval()
        with self._autocast():
            out = self.determinism.run(self.network, x)
        return Forward(out.logits.float(), out.features.float(), out.extra)

    @property
    def _inference_batch_size(self) -> int:
        return max(self.settings.batch_size, INFERENCE_POINTS // self.task.points)

    def _iterate_outputs(self, loader: Loader) -> Iterator[tuple[Forward, Tensor]]:
        labels = devices.copy_to_device(loader.segments.labels, self.target).split(self._inference_batch_size)
        return zip(map(self._forward, loader.iterate_samples(self._inference_batch_size)), labels)

    def _predict_logits(self, x: Tensor) -> Tensor:
        return self._forward(x).logits

    def fit(self, train: Segments, val: Segments, workspace: Workspace) -> None:
        self.task.require_current_version()
        with self.use_device():
            self.network.before_training(train, workspace)
            plan = Schedule(self.settings, self.task.budget, len(train))
            train_loader, val_loader = Loader(train, self.target), Loader(val, self.target)
            spare_bytes = self.plan_memory(train, plan.batch_size)
            # A training that draws fewer segments than there are would not repay copying them all.
            for loader in [train_loader] * (plan.steps * plan.batch_size >= len(train)) + [val_loader]:
                if loader.byte_count <= spare_bytes:
                    loader.make_resident()
                    spare_bytes -= loader.byte_count
            try:
                history = self._train(train_loader, val_loader, plan, workspace)
            finally:
                self.end_training()
            with torch.no_grad():
                self.network.after_training(lambda: self._iterate_outputs(train_loader))
                self.network.calibrate(lambda: self._iterate_outputs(val_loader))
        workspace.notes |= {"steps": plan.before(len(history)), "history": history}
        workspace.notes["deterministic"] = self.determinism.failure is None
        if self.determinism.failure:
            workspace.notes["nondeterminism"] = self.determinism.failure

    def plan_memory(self, train: Segments, batch_size: int) -> float:
        """Turn on recomputation if the activations would not fit otherwise. It does not change the results.

        Returns the bytes of device memory that are left for segments, which is 0 on a CPU.
        """
        if self.target.type == "cpu":
            return 0
        # The gradients, two moments, and the best epoch's weights.
        available_bytes = devices.get_available_memory(self.target) - 4 * 4 * self.parameters
        activation_bytes = self.estimate_activation_bytes(train, batch_size)
        if activation_bytes > MAX_SHARE_WITHOUT_RECOMPUTATION * available_bytes:
            self.recomputes_activations = True
            for module in self.network.get_recomputable_modules():
                activations.enable_recomputation(module)
        if self.target.type != "cuda":
            return 0  # MPS shares the host's memory
        return 0.6 * (available_bytes - 4 * activation_bytes)

    def estimate_activation_bytes(self, train: Segments, batch_size: int) -> float:
        """Extrapolate what a step saves for its backward pass from two small batches. The model does not change."""
        sizes = sorted({min(size, batch_size) for size in (2, 4)})
        batches = Loader(train, self.target).iterate_batches([np.arange(size) for size in sizes])
        self.network.train()
        with devices.seed_generators(0, self.target), activations.preserve_buffers(self.network), self._autocast():
            losses = (partial(self.network.loss, Batch(*tensors, self.settings.epochs)) for tensors in batches)
            byte_counts = [self.determinism.run(activations.count_saved_bytes, loss) for loss in losses]
        bytes_per_segment = (byte_counts[-1] - byte_counts[0]) / max(sizes[-1] - sizes[0], 1)
        return byte_counts[-1] + bytes_per_segment * (batch_size - sizes[-1])

    def end_training(self) -> None:
        """Release the optimizer's state and the gradients."""
        self.network.zero_grad()
        self._optimizer = None

    def _train(self, train: Loader, val: Loader, plan: Schedule, workspace: Workspace) -> optimizers.History:
        """Run the remaining epochs, load the best weights, and return the history."""
        path = workspace.folder / CHECKPOINT
        history, best_state = optimizers.read_checkpoint(path, self.network, self.optimizer)
        workspace.earlier_seconds = sum(epoch["seconds"] for epoch in history)
        for epoch in history:
            self.determinism.failure = epoch.get("nondeterminism", self.determinism.failure)
        interval_s = 0 if self.target.type == "cpu" else ACCELERATOR_CHECKPOINT_INTERVAL_S
        checkpoint_time = time.perf_counter()
        with console.progress(f"{workspace.title}, steps", plan.steps, plan.before(len(history))) as advance:
            while not plan.finished(scores := [self._get_monitored_score(epoch) for epoch in history]):
                start_time = time.perf_counter()
                record = self._run_epoch(train, val, plan, scores, advance)
                record["eligible"] = self.network.may_keep(plan.nominal_epoch(plan.before(len(history) + 1) - 1))
                previous_accuracies = [epoch["val_balanced_accuracy"] for epoch in history if epoch["eligible"]]
                if record["val_balanced_accuracy"] >= max(previous_accuracies, default=0):
                    best_state = deepcopy(self.network.state_dict())
                if self.determinism.failure:
                    record["nondeterminism"] = self.determinism.failure
                history.append(record | self.network.epoch_notes() | {"seconds": time.perf_counter() - start_time})
                if time.perf_counter() - checkpoint_time >= interval_s:
                    optimizers.write_checkpoint(path, self.network, self.optimizer, history, best_state)
                    checkpoint_time = time.perf_counter()
        self.network.load_state_dict(best_state)
        self.threshold = self.network.own_threshold()
        return history

    def _get_monitored_score(self, record: dict[str, Any]) -> float:
        return -record["val_loss"] if self.settings.monitor == "loss" else record["val_balanced_accuracy"]

    def _run_epoch(
        self, train: Loader, val: Loader, plan: Schedule, scores: list[float], advance: Callable[[int], None]
    ) -> dict[str, Any]:
        """Train and validate. Each epoch has seeds of its own, so a resumed training continues exactly."""
        epoch, losses = len(scores), []
        seed = hashing.key("epoch", self.task.seed, epoch)
        batches = train.iterate_batches(plan.draw(train.segments.labels, epoch, seed))
        self.network.train()
        with self._seed_generators(seed):
            for step, tensors in zip(count(plan.before(epoch)), batches):
                learning_rate = plan.learning_rate(step, scores)
                losses.append(self.step(Batch(*tensors, plan.nominal_epoch(step)), learning_rate))
                advance(1)
            logits = torch.cat([self._predict_logits(x) for x in val.iterate_samples(self._inference_batch_size)]).cpu()
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss):
            raise UavbenchError(f"the loss became {loss} in epoch {epoch + 1}; try a lower learning_rate")
        accuracy = metrics.balanced_accuracy(val.segments.labels, logits.argmax(dim=1))
        record = {"loss": loss, "learning_rate": learning_rate, "val_balanced_accuracy": accuracy}
        if self.settings.monitor == "loss":
            record["val_loss"] = torch.nn.functional.cross_entropy(
                logits, torch.tensor(val.segments.labels).long()
            ).item()
        return record

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        """Update the weights from `batch`, and return the loss without waiting for the device."""

        def update_weights() -> Tensor:
            self.optimizer.zero_grad()
            with self._autocast():
                loss = self.network.loss(batch)
            loss.backward()
            if self.settings.clip_norm:
                torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_norm)
            self.optimizer.step()
            return loss.detach()

        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        return self.determinism.run(update_weights)

    def time_step(self, train: Segments, batch_size: int) -> tuple[float, float]:
        """Return the seconds of a training step and of a validation step on the first `batch_size` segments.

        Runs optimizer steps, so it modifies the weights.
        """
        (tensors,) = Loader(train, self.target).iterate_batches([np.arange(batch_size)])
        rounds: list[np.ndarray] = []
        # The first step of a size allocates and chooses kernels.
        while len(rounds) < 3 and (self.target.type != "cpu" or np.sum(rounds) < 0.3):
            times = [time.perf_counter()]
            self.network.train()
            self.step(Batch(*tensors, self.settings.epochs), 0).item()
            times.append(time.perf_counter())
            self._predict_logits(tensors[0]).cpu()
            rounds.append(np.diff([*times, time.perf_counter()]))
        train_seconds, validation_seconds = np.min(rounds, axis=0).tolist()
        return train_seconds, validation_seconds

    def estimate_seconds(self, train: Segments, val: Segments, tested: int) -> float:
        plan = Schedule(self.settings, self.task.budget, len(train))
        with self.use_device():
            extra_seconds, batch_size = self.network.before_training_seconds(train), plan.batch_size
            self.plan_memory(train, batch_size)
            # A first step also compiles and allocates. A CPU that would take long for a batch is timed on less.
            if self.target.type == "cpu" and self.time_step(train, 2)[0] * batch_size / 2 >= 30:
                batch_size = 2
            train_seconds, predict_seconds = np.array(self.time_step(train, batch_size)) / batch_size
        self.end_training()
        predicted_count = len(plan.lengths) * len(val) + tested
        return extra_seconds + train_seconds * plan.steps * plan.batch_size + predict_seconds * predicted_count

    def _autocast(self) -> torch.autocast:
        """Cached casts of the weights would make a recomputation differ from the first pass."""
        is_enabled = self.precision == "bfloat16"
        return torch.autocast(self.target.type, torch.bfloat16, is_enabled, cache_enabled=self.target.type == "cpu")
