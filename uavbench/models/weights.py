"""A trained model as one safetensors file, with the preprocessing and class order that it needs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from uavbench.dsp.views import View
from uavbench.errors import UavbenchError
from uavbench.files import atomic
from uavbench.models.base import Model, Task, build
from uavbench.schema import BACKGROUND, Document


class Card(Document):
    FORMAT: ClassVar[str] = "uavbench model"
    VERSION: ClassVar[int] = 2

    task: Task
    view: View
    sample_rate_hz: float
    passband_hz: float | None = None  # the two-sided width of the store's --common-rate filter
    receiver: str
    snr_db: float | None
    threshold: float  # lower scores are rejected; from `train`, it accepts 95 % of each emitter's validation segments
    threshold_val95: float  # accepts 95 % of the validation segments
    background_margin: float = 0  # by how much an emitter's logit must beat that of background
    parameters: int | None
    restorable: bool = True
    train_seconds: float
    precision: str
    hardware: dict[str, Any]
    notes: dict[str, Any]

    def logit_offsets(self) -> np.ndarray:
        return self.background_margin * (np.array(self.task.classes) == BACKGROUND)


def write_arrays(path: Path, arrays: dict[str, np.ndarray], metadata: str = "{}") -> None:
    with atomic(path) as draft:
        # In C order, since safetensors copies an array's memory as it lies.
        draft.write_bytes(
            save({name: np.asarray(each, order="C") for name, each in arrays.items()}, {"uavbench": metadata})
        )


def read_arrays(path: Path, arrays: bool = True) -> tuple[dict[str, np.ndarray], str]:
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys() if arrays else []
            return {name: file.get_tensor(name) for name in names}, (file.metadata() or {})["uavbench"]
    except (SafetensorError, KeyError) as error:
        raise UavbenchError(f"{path} is damaged or was not written by uavbench ({error}). Delete it.") from error


def cached_array(path: Path, rows: Iterable[np.ndarray]) -> np.ndarray:
    """The array saved at `path`. Only if there is none are the lazy `rows` computed, and saved."""
    if not path.exists():
        write_arrays(path, {"array": np.array(list(rows))})
    return read_arrays(path)[0]["array"]


def save_model(path: Path, model: Model, card: Card) -> None:
    write_arrays(path, model.state(), card.dumps())


def read_card(path: Path) -> Card:
    return Card.loads(read_arrays(path, arrays=False)[1], path)


def load_trained(path: Path, device: str = "cpu", task: Task | None = None) -> Model:
    """A user's own model needs its `task`: code is never run because a weights file names it."""
    state, text = read_arrays(path)
    saved = Card.loads(text, path).task
    if saved.recipe.code and not task:
        raise UavbenchError(f"{path} belongs to the model {saved.recipe.name}, whose own code must load it.")
    model = build(task or saved, device)
    model.load_state(state)
    return model
