"""The recipe of one table or figure: a grid of cells, each a metric of one model on one protocol."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from uavbench import recipes
from uavbench.errors import UsageError, suggestion
from uavbench.evaluation.scoring import CLOSED_SET_METRICS, OPEN_SET_METRICS
from uavbench.files import PathLike
from uavbench.models.recipe import Budget
from uavbench.reports.reported import NUMBER, PRINTED
from uavbench.schema import Recipe, Schema

OF_DATA = ("maps", "profile")  # kinds that describe a store, and have no cells
COSTS = ("parameters", "inference_ms", "throughput")
_BREAKDOWN = re.compile(rf"distance(-all-classes)?:.+|snr:{NUMBER}(\.\.{NUMBER})?")


class Data(Schema):
    """Which stores an item can run on."""

    needs: Literal["nothing", "ten-classes", "distances", "snr-labels"] = "nothing"
    own: str | None = None  # the paper's dataset, if it is public
    own_segments: int = 0  # how many segments the protocol uses when all of it is there
    stand_in: str = "simulated"  # prepared for the smoke budget when no store fits


class Choice(Schema):
    """What a cell takes from its row, else its column, else the item."""

    model: str | None = None
    protocol: str | None = None
    metric: str | None = None
    model_suffix: str = ""  # those of the row and the column are both appended


class Row(Choice):
    label: str
    reported: list[str] = []  # noqa: RUF012  # as printed, by column, such as "96.39 ± 0.56"; "" where unknown
    channels: PositiveInt = 2  # for costs


class Column(Choice):
    label: str
    x: float | None = None  # its place on a plot's axis
    protocol_suffix: str = ""
    difference: tuple[str, str] | None = None  # the labels of two other columns: the first minus the second


class Size(Schema):
    classes: int = Field(ge=2)
    points: PositiveInt


@dataclass(frozen=True)
class Cell:
    model: str
    protocol: str | None
    metric: str


class Item(Recipe, Choice):
    kind: Literal["table", "lines", "bars", "confusion", "tsne", "energy", "maps", "profile"] = "table"
    data: Data = Data()
    notes: list[str] = []  # noqa: RUF012
    rows: list[Row] = []  # noqa: RUF012
    columns: list[Column] = []  # noqa: RUF012
    added_snrs_db: list[float] = []  # noqa: RUF012  # a column for each, with that much noise added
    source_snrs_db: list[float] = []  # noqa: RUF012  # a column for each of the dataset's own SNR labels
    costs_at: Size | None = None  # measure full-size untrained models in place of running a protocol
    x_label: str = ""
    y_label: str = ""
    map: Literal["distance", "variation", "log-determinant"] = "distance"
    classes: list[str] = []  # noqa: RUF012  # for maps and profiles; the store's first ones where it lacks these

    @property
    def trains(self) -> bool:
        return self.costs_at is None and self.kind not in OF_DATA

    def all_columns(self, budget: Budget | None = None) -> list[Column]:
        """A budget that limits sweeps keeps the SNR nearest to 0 dB, and others spread evenly."""
        added = self.added_snrs_db
        if budget and budget.max_snrs and len(added) > budget.max_snrs:
            nearest = min(added, key=abs)
            others, gaps = [each for each in added if each != nearest], budget.max_snrs - 2
            added = sorted([nearest, *(others[step * (len(others) - 1) // gaps] for step in range(gaps + 1))])
        return [
            *self.columns,
            *(Column(label=f"{x:g} dB", x=x, protocol_suffix=f"@{x:g}dB") for x in added),
            *(Column(label=f"{x:g} dB", x=x, metric=f"snr:{x:g}") for x in self.source_snrs_db),
        ]

    def cell(self, row: Row, column: Column) -> Cell:
        model, protocol, metric = (
            getattr(row, name) or getattr(column, name) or getattr(self, name)
            for name in ("model", "protocol", "metric")
        )
        if not (model and metric and (protocol or not self.trains)):
            raise ValueError(f"the cell {row.label!r}, {column.label!r} needs a model, a protocol and a metric")
        return Cell(
            model + row.model_suffix + column.model_suffix + self.model_suffix,
            protocol and protocol + column.protocol_suffix,
            metric,
        )

    def cells(self, budget: Budget | None = None) -> list[Cell]:
        return [
            self.cell(row, column) for row in self.rows for column in self.all_columns(budget) if not column.difference
        ]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.kind in OF_DATA:
            if not self.model:
                raise ValueError("it needs the model whose STFT sizes to use")
            return self
        columns = self.all_columns()
        plain = [column.label for column in columns if not column.difference]
        if not (plain and self.rows) or len({column.label for column in columns}) < len(columns):
            raise ValueError("it needs at least one row and one column, each column with a label of its own")
        for label in (label for column in columns for label in column.difference or () if label not in plain):
            raise ValueError(f"a difference names the column {label!r}. {suggestion(label, plain)}")
        for row in self.rows:
            if len(row.reported) > len(columns) or not all(PRINTED.fullmatch(each) for each in row.reported if each):
                raise ValueError(f'`reported` of {row.label!r} must have at most one value a column, like "90.3 ± 1.4"')
        known = COSTS if self.costs_at else (*CLOSED_SET_METRICS, *OPEN_SET_METRICS, "parameters")
        for metric in (cell.metric for cell in self.cells()):
            if metric not in known and (self.costs_at or not _BREAKDOWN.fullmatch(metric)):
                raise ValueError(f"there is no metric {metric!r}. {suggestion(metric, known)}")
        return self


def load_items(paper: PathLike) -> tuple[str, list[Item]]:
    """A paper's name and items, from its name, that of one item, a recipe file, or a folder of them."""
    text, built_in = os.fspath(paper), recipes.names("papers")
    papers = {name.partition("/")[0] for name in built_in}
    if text.lower() in papers:
        name, sources = text.lower(), [each for each in built_in if each.startswith(f"{text.lower()}/")]
    elif text.lower() in built_in:
        name, sources = text.lower().partition("/")[0], [text]
    elif recipes.is_file(text):
        name, sources = Path(text).stem, [text]
    else:
        name, sources = Path(text).resolve().name, sorted(map(str, Path(text).glob("[!_.]*.toml")))
    if not sources:
        raise UsageError(f"There is no paper or item named {text!r}. {suggestion(text, [*papers, *built_in])}")
    return name, [Item.parse(recipes.load("papers", each), f"The recipe {each}") for each in sources]
