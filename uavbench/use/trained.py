"""Open a trained model: a file from `train`, or one run of a result."""

from pathlib import Path

from uavbench.errors import UavbenchError, UsageError
from uavbench.evaluation.result import RUNS, open_result
from uavbench.files import PathLike
from uavbench.models.base import Model
from uavbench.models.weights import Card, load_trained, read_card


def open_model(model: PathLike, run: int | None, device: str) -> tuple[Model, Card]:
    path = Path(model).expanduser()
    if path.is_dir():
        result = open_result(path)
        if run not in range(len(result.runs)):
            raise UsageError(
                f"{path} is a result. Choose one of its runs with --run, from 0 to {len(result.runs) - 1}."
            )
        if result.model.scorer:
            raise UavbenchError(f"{path} has a post-hoc scorer, which is not saved. Use the model's own result.")
        path = path / RUNS / f"{run}.safetensors"
    elif run is not None:
        raise UsageError(f"--run chooses a run of a result, and {path} is not a result's folder.")
    if not path.is_file():
        raise UavbenchError(
            f"{path} does not exist. `uavbench train` makes a model; published results have no weights."
        )
    return load_trained(path, device), read_card(path)
