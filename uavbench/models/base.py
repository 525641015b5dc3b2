"""The model contract."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from uavbench.errors import NewerFormatError, UavbenchError, UsageError
from uavbench.models.recipe import Budget, ModelRecipe
from uavbench.models.segments import Segments
from uavbench.schema import Schema, resolve

Settings = TypeVar("Settings", bound=Schema)


class Task(Schema):
    """Everything that defines a model before it is trained. It is saved with the weights."""

    recipe: ModelRecipe
    budget: Budget
    classes: list[str]
    channels: int
    points: int
    block_length: int | None  # of the unbroken native-rate stretches in a segment
    seed: int

    def require_points(self, least: int) -> None:
        if self.points < least:
            raise UavbenchError(
                f"{self.recipe.name} needs segments of at least {least:,} points, not {self.points:,}. "
                f"Prepare the store with --set points={least} or more."
            )

    def require_current_version(self) -> None:
        """Refuse to train under another version's identity. Earlier versions can only be loaded."""
        if self.recipe.version != self.recipe.current_version:
            raise UsageError(
                f"This release trains version {self.recipe.current_version} of {self.recipe.name}, not version "
                f"{self.recipe.version}. Leave `version` unset."
            )

    def settings(self, schema: type[Settings]) -> Settings:
        return schema.parse(self.recipe.settings, f"[settings] of the model {self.recipe.name}")


class Outputs(NamedTuple):
    logits: np.ndarray  # (n, classes); the largest is the closed-set prediction
    score: np.ndarray  # (n,); higher means more likely known
    features: np.ndarray  # (n, d)

    def averaged(self, segments: int) -> Outputs:
        """From the outputs of each segment's crops in turn."""
        return Outputs(*(each.reshape(segments, -1, *each.shape[1:]).mean(axis=1) for each in self))


@dataclass
class Workspace:
    """Where one training happens."""

    folder: Path  # for checkpoints; it outlives a crash
    shared: Path  # for what other trainings on the same data can use too
    title: str = "Training"
    folds: Sequence[Segments] = ()  # the training segments of every run of the evaluation, this one included
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values that the model wants in the result
    earlier_seconds: float = 0  # spent on it before it was resumed


class Model(ABC):
    """Constructing one checks that it suits the task, and raises `UavbenchError` if not."""

    precision = "float64"
    restorable = True  # whether `state` holds all that it has learnt
    threshold: float | None = None  # a method's own; scores below it are rejected

    def __init__(self, task: Task, device: str) -> None:
        self.task, self.device = task, device

    @classmethod
    def create(cls, task: Task, device: str) -> Model:
        return cls(task, device)

    @abstractmethod
    def fit(self, train: Segments, val: Segments, workspace: Workspace) -> None: ...

    @abstractmethod
    def predict(self, data: Segments) -> Outputs: ...

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def load_state(self, state: dict[str, np.ndarray]) -> None: ...

    @property
    @abstractmethod
    def parameters(self) -> int | None: ...

    def estimate_seconds(self, train: Segments, val: Segments, tested: int) -> float:
        """Roughly how long `fit` and `tested` predictions would take. It may spoil the weights."""
        return 0


@contextmanager
def explain_memory_errors(recipe: ModelRecipe) -> Iterator[None]:
    """Turn a failed allocation of NumPy, torch or a GPU library into a `UavbenchError` with the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_device_error = re.search("out of memory|ALLOC_FAILED|ALLOCATION_FAILED", str(error))
        if not (is_device_error or isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        remedy = "Close other programs that use it, or run fewer --workers."
        if recipe.training:
            remedy += (
                f" Otherwise give --set batch_size={max(recipe.training.batch_size // 2, 2)} in place of "
                f"{recipe.training.batch_size}, which changes the batch statistics and leaves the result unranked."
            )
        raise UavbenchError(
            f"{recipe.name} ran out of {'GPU' if is_device_error else 'main'} memory. {remedy}"
        ) from error


def build(task: Task, device: str) -> Model:
    """Return the untrained model for `task` on `device`.

    Raises:
        NewerFormatError: If the task comes from a release with a later version of the method.
    """
    if task.recipe.version > task.recipe.current_version:
        raise NewerFormatError(
            f"{task.recipe.name} has version {task.recipe.version}, and this release implements version "
            f"{task.recipe.current_version}. Upgrade uavbench."
        )
    return resolve(task.recipe.implementation, "uavbench.models").create(task, device)
