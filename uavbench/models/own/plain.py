"""A user's short class or scikit-learn estimator as a model."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from uavbench.errors import UavbenchError, UsageError
from uavbench.models.base import Model, Outputs, Task, Workspace, explain_memory_errors
from uavbench.models.seeding import seed_host_generators
from uavbench.models.segments import Segments
from uavbench.models.state import decode_state, encode_state


class Data:
    """All that a user's model is given: samples and, in training, labels and sessions. It hides the store's index."""

    def __init__(self, segments: Segments) -> None:
        self.__segments = segments
        self.shape = (len(segments), *segments.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def labels(self) -> np.ndarray:
        return self.__segments.labels.copy()

    @property
    def sessions(self) -> np.ndarray:
        return self.__segments.sessions

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.__segments.read(positions)

    def batches(self, size: int | None = None) -> Iterator[np.ndarray]:
        return self.__segments.batches(size)


def construct(kind: Callable[..., Any], task: Task, **more: Any) -> Any:
    """Call `kind` with the recipe's settings, and with those facts of the task that it names."""
    facts = {"classes": len(task.classes), "class_names": list(task.classes)} | more
    facts |= task.model_dump(include={"channels", "points", "block_length", "seed"})
    signature = inspect.signature(kind)
    arguments = {name: facts[name] for name in facts.keys() & signature.parameters.keys()} | task.recipe.settings
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UsageError(
            f"{task.recipe.name} cannot be constructed: {error}. It may ask for {', '.join(sorted(facts))}; any other "
            "argument needs a default, or a value under [settings] in a recipe."
        ) from error
    return kind(**arguments)


def takes_device(kind: Any) -> bool:
    return isinstance(kind, type) and "device" in inspect.signature(kind).parameters


class Plain(Model):
    precision = "its own"

    def __init__(self, task: Task, device: str) -> None:
        assert task.recipe.code
        kind = task.recipe.code.load()
        if takes_device(kind):
            from uavbench.models.devices import choose_device

            device = str(choose_device(device))
        super().__init__(task, "cpu" if device == "auto" else device)
        with self._seed_generators():
            self.own = construct(kind, task, device=self.device) if isinstance(kind, type) else kind
        if hasattr(self.own, "get_params"):
            from uavbench.models.own.estimator import Estimator

            self.own = Estimator(self.own, task)
        self.restorable = hasattr(self.own, "state") and hasattr(self.own, "load_state")

    @contextmanager
    def _seed_generators(self) -> Iterator[None]:
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self.task.seed)
        with seed_host_generators(self.task.seed):
            yield

    @property
    def parameters(self) -> int | None:
        count = getattr(self.own, "parameters", None)
        return int(count) if isinstance(count, int | np.integer) else None

    def fit(self, train: Segments, val: Segments, workspace: Workspace) -> None:
        self.task.require_current_version()
        with explain_memory_errors(self.task.recipe), self._seed_generators():
            self.own.fit(Data(train), Data(val))

    def predict(self, data: Segments) -> Outputs:
        with explain_memory_errors(self.task.recipe), self._seed_generators():
            found = self.own.predict(Data(data))
        arrays = [np.asarray(each, np.float64) for each in (found if isinstance(found, tuple) else [found])]
        shapes, count = [each.shape for each in arrays], len(data)
        wanted = [(count, len(self.task.classes)), (count,), (count, *(shapes[-1][-1:] or [1]))]
        if shapes != wanted[: len(shapes)]:
            raise UavbenchError(
                f"predict returned the shapes {shapes} for {count} segments. It must return logits {wanted[0]}, or a "
                f"tuple of logits, scores {wanted[1]} and perhaps features ({count}, any)"
            )
        logits = arrays[0]
        return Outputs(*arrays, *(logits, logits.max(axis=1), logits)[len(arrays) :])

    def state(self) -> dict[str, np.ndarray]:
        return encode_state(self.own.state()) if self.restorable else {}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        if not self.restorable:
            raise UavbenchError(f"{self.task.recipe.name} saved no weights: it has no `state` and `load_state`.")
        self.own.load_state(decode_state(state))
