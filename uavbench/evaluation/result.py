"""A result: `result.json`, `predictions.parquet` and `splits.parquet` in one folder."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import pandas as pd
from pydantic import Field, PositiveInt, PrivateAttr

from uavbench.errors import UavbenchError
from uavbench.evaluation import frozen, names, statistics
from uavbench.evaluation.parquet import read_parquet, write_parquet
from uavbench.files import PathLike
from uavbench.models.recipe import Budget, ModelRecipe
from uavbench.models.versions import SCORER_VERSIONS
from uavbench.protocols.recipe import Protocol
from uavbench.protocols.split import Run
from uavbench.recipes import Table
from uavbench.schema import Document, Schema

FILE = "result.json"
PREDICTIONS = "predictions.parquet"
SPLITS = "splits.parquet"
RUNS = "runs"
SETUP = f"{RUNS}/setup.json"
SUPERSEDED = "superseded"  # inside a result's directory: the earlier results that it replaced
MAX_SEEDS = 100
OUTDATED_REASON = "its code or recipes differ from those of the same name in this release"
OUTPUTS = ".outputs.safetensors"  # after a run's number: its test logits and features


class StoreFacts(Schema):
    name: str
    dataset: str
    view: str
    simulated: bool
    fingerprint: str
    checksum: str
    noise_version: int = 1  # of the noise that the protocol adds; see `Store.get_noise_version`


class Setup(Document):
    """What a result was made with. It is written first, to claim the folder."""

    FORMAT: ClassVar[str] = "uavbench result setup"
    VERSION: ClassVar[int] = 2

    store: StoreFacts
    protocol: Protocol
    model: ModelRecipe
    budget: Budget
    changes: list[str]  # made with --set
    origin: Literal["run", "submitted"] = "run"  # by uavbench, or scored from predictions made elsewhere
    commands: list[str] = []  # noqa: RUF012  # that make it again, without local paths
    num_seeds: int = Field(1, ge=1, le=MAX_SEEDS)  # runs for each split; run N uses the split N modulo their number
    points: PositiveInt | None = None  # of a segment in the store; None in format version 1
    # These are None for a model that they do not affect, and in format version 1.
    threads: PositiveInt | None = None
    device: str | None = None  # as requested; None also for "auto"

    def identity(self) -> Table:
        store = self.store.model_dump(include={"fingerprint", "checksum", "noise_version"}, exclude_defaults=True)
        parts = {part: getattr(self, part).identity() for part in ("protocol", "model", "budget")}
        return {"store": store, **parts} | self.model_dump(include={"num_seeds"}, exclude_defaults=True)

    @property
    def ranked(self) -> bool:
        return self.budget.ranked and not self.changes

    def list_outdated_parts(self) -> list[str]:
        """Return those of "model", "protocol" and "budget" whose code or built-in recipe differs in this release."""
        model, scorer, is_unchanged = self.model, self.model.scorer, not self.changes
        points = self.points or names.get_default_points(self.store.dataset, self.store.view)
        is_model_outdated = (
            model.version < model.current_version
            or (scorer is not None and scorer.version < SCORER_VERSIONS.get(scorer.method, 1))
            or (is_unchanged and names.is_model_misnamed(model, self.budget, points))
        )
        parts = [part for part in ("protocol", "budget") if is_unchanged and names.is_misnamed(getattr(self, part))]
        return ["model"] * (self.origin == "run" and is_model_outdated) + parts

    @property
    def is_outdated(self) -> bool:
        return bool(self.list_outdated_parts())


class Statistic(Schema):
    mean: float
    std: float  # over the runs, with n - 1; 0 for a single run
    runs: list[float]
    interval: tuple[float, float] | None = None  # 95 %, over sessions and trainings


class RunRecord(Schema):
    run: int
    seed: int
    known: list[str]
    unknown: list[str]
    segments: dict[str, int]
    # The rest is unknown for submitted predictions.
    training: str | None = None  # the key of its training, which other protocols may share
    train_seconds: float | None = None
    inference_ms: float | None = None  # a segment, in a batch
    parameters: int | None = None
    threshold: float | None = None
    precision: str | None = None
    hardware: dict[str, Any] = {}  # noqa: RUF012
    notes: dict[str, Any] = {}  # noqa: RUF012

    @classmethod
    def of(cls, run: Run, **measured: Any) -> RunRecord:
        segments = {role: rows.size for role, rows in run.roles().items()}
        return cls(run=run.number, seed=run.seed, known=run.known, unknown=run.unknown, segments=segments, **measured)


class Confusion(Schema):
    """Closed-set counts over all runs: a row for each true class, a column for each predicted one."""

    classes: list[str]
    counts: list[list[int]]


class Result(Setup):
    FORMAT: ClassVar[str] = "uavbench result"

    leaky: bool
    metrics: dict[str, Statistic]
    by_distance: dict[str, Statistic]  # balanced accuracy over the classes present, nearest first
    by_snr_db: dict[str, Statistic]  # the same, by the dataset's own SNR labels
    confusion: Confusion
    idle_dropped: list[dict[str, Any]]
    train_seconds: float | None  # all runs together
    inference_ms: float | None
    parameters: int | None
    precision: str | None
    hardware: dict[str, Any]
    versions: dict[str, str]
    runs: list[RunRecord]
    splits: str  # a hash of the splits and labels
    checksum: str = ""  # of this file and the predictions

    intervals_cover_trainings: bool = True  # false in format version 1

    _path: Path = PrivateAttr()

    @classmethod
    def migrate(cls, table: Table, version: int) -> Table:
        return table | {"intervals_cover_trainings": False} if version == 1 else table

    @property
    def path(self) -> Path:
        return self._path

    @property
    def splits_path(self) -> Path:
        """The entries of a board share its file."""
        own = self.path / SPLITS
        return own if own.exists() else self.path.resolve().parent.parent / SPLITS

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return read_parquet(self.path / PREDICTIONS)

    @cached_property
    def estimates(self) -> dict[str, statistics.Estimate]:
        return statistics.estimates(self.predictions, self.num_seeds, self.intervals_cover_trainings)

    @property
    def has_own_threshold(self) -> bool:
        """Whether `rejected` follows a threshold other than the validation one: a method's own, or a submitter's."""
        table = self.predictions
        return "rejected" in table and not table["rejected"].equals(table.get("rejected_val95"))

    @property
    def successor_path(self) -> Path | None:
        """The directory of the result that replaced this one, if any did."""
        path = self.path.resolve()
        return path.parents[1] if path.parent.name == SUPERSEDED and (path.parents[1] / RUNS).is_dir() else None

    def save(self, folder: Path, predictions: pd.DataFrame) -> None:
        """`result.json` comes last, since it marks the result as finished."""
        write_parquet(folder / PREDICTIONS, predictions)
        checksum = frozen.checksum(json.loads(self.dumps()), predictions)
        self.model_copy(update={"checksum": checksum}).write(folder / FILE)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value.mean:.4f}" for name, value in self.metrics.items())
        return f"Result({self.model.name} on {self.protocol.title}: {figures})"

    __str__ = __repr__


def read_setup(directory: Path) -> Setup | None:
    """Return the finished result in `directory`, or else the setup of an unfinished one, if there is either."""
    if (directory / FILE).exists():
        return read_result(directory)
    return Setup.read(directory / SETUP) if (directory / SETUP).exists() else None


def read_result(path: PathLike) -> Result:
    """Return the result in the directory `path` with its figures as they are stored."""
    file = Path(path) if Path(path).name == FILE else Path(path, FILE)
    if not file.is_file():
        raise UavbenchError(
            f"{path} is not a finished result: it has no {FILE}. `uavbench evaluate` makes or ends one."
        )
    result = Result.read(file)
    result._path = file.parent
    return result


def open_result(path: PathLike) -> Result:
    """Open the result in the directory `path`.

    The intervals of format version 1 cover only sessions, so they are recomputed. The files are not modified.

    Raises:
        UavbenchError: If `path` holds no finished result, or one that cannot be read.
    """
    return upgrade_intervals(read_result(path))


def upgrade_intervals(stored: Result) -> Result:
    """Return `stored` with intervals that cover the variance between trainings."""
    if stored.intervals_cover_trainings:
        return stored
    estimates = statistics.estimates(stored.predictions, stored.num_seeds)
    metrics = {
        name: statistic.model_copy(update={"interval": estimates[name].of_fraction() if name in estimates else None})
        for name, statistic in stored.metrics.items()
    }
    upgraded = stored.model_copy(update={"metrics": metrics, "intervals_cover_trainings": True})
    upgraded.__dict__["estimates"] = estimates
    return upgraded
