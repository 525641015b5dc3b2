"""The measured value of a cell, and an item's table of measured beside reported values."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from uavbench.errors import UsageError
from uavbench.evaluation import machine, scoring
from uavbench.evaluation.result import Result
from uavbench.models.base import Task, build
from uavbench.models.recipe import Budget, load_budget, load_model
from uavbench.reports.papers.item import COSTS, Cell, Column, Item, Row, Size
from uavbench.reports.reported import printed_value
from uavbench.reports.tables import Cell as TableCell
from uavbench.reports.tables import Figure, Table
from uavbench.schema import BACKGROUND
from uavbench.store.reader import Store


@dataclass
class Measured:
    """An item with all that it needs."""

    item: Item
    budget: Budget
    device: str
    store: Store | None
    results: Mapping[tuple[str, str | None], Result]  # by model and protocol

    @cached_property
    def columns(self) -> list[Column]:
        return self.item.all_columns(self.budget)

    def result(self, row: Row) -> Result:
        """That of the row's first cell."""
        cell = self.item.cell(row, self.columns[0])
        return self.results[cell.model, cell.protocol]

    def conditions(self) -> str:
        """What every table and figure of the item is labelled with."""
        if self.store is None:
            return "untrained models at the paper's sizes"
        parts = [f"{self.store.name}{' (simulated data)' * self.store.simulated}"]
        if self.results:
            protocols = [each.protocol for each in self.results.values()]
            for names in ({each.name for each in protocols}, {each.name.partition("@")[0] for each in protocols}):
                if len(names) == 1:
                    parts += names
                    break
            parts.append("leaky: split by segment" if any(each.leaky for each in protocols) else "split by session")
            parts.append(f"{self.budget.name} budget")
        return ", ".join(parts) + ", changed with --set" * any(each.changes for each in self.results.values())

    def is_papers_own(self) -> bool:
        """Whether data and budget are those of the paper, so that a difference from its values means something."""
        data, store = self.item.data, self.store
        if store is None or store.simulated or store.manifest.recipe.snr_db is not None or not self.results:
            return False
        return all(
            (each.store.dataset, each.budget.steps, each.ranked) == (data.own, None, True)
            and sum(each.runs[0].segments.values()) == data.own_segments
            for each in self.results.values()
        )

    def runs(self, row: Row, column: Column) -> np.ndarray:
        """The cell's value in each run; none where the store lacks its distance or SNR."""
        if column.difference:
            first, second = (
                self.runs(row, next(c for c in self.columns if c.label == label)) for label in column.difference
            )
            return first - second if first.size == second.size else np.empty(0)
        cell = self.item.cell(row, column)
        if self.item.costs_at:
            return np.array([_costs(cell.model, row.channels, self.item.costs_at, self.device)[cell.metric]])
        return np.array(_of_result(self.results[cell.model, cell.protocol], cell))

    def unit(self, row: Row, column: Column) -> float:
        """What a value is multiplied by to be shown."""
        return 1 if not column.difference and self.item.cell(row, column).metric in COSTS else 100

    def measured(self, row: Row, column: Column) -> Figure | None:
        runs = self.runs(row, column)
        if not runs.size:
            return None
        return self._figure(row, column, runs.mean(), runs.std(ddof=1) if runs.size > 1 else None)

    def reported(self, row: Row, column: Column) -> Figure | None:
        text = dict(zip((each.label for each in self.item.all_columns()), row.reported)).get(column.label)
        if not text:
            return None
        (mean, std), unit = printed_value(text), self.unit(row, column)
        return self._figure(row, column, round(mean / unit, 12), std and round(std / unit, 12))

    def _figure(self, row: Row, column: Column, mean: float, std: float | None) -> Figure:
        unit = self.unit(row, column)
        return Figure(float(mean), None if std is None else float(std), scale=unit, digits=2 if unit == 100 else 3)

    def table(self) -> Table:
        item, own = self.item, self.is_papers_own()
        beside = item.kind == "table" or any(row.reported for row in item.rows)
        source = "measured" + " (simulated)" * bool(self.store and self.store.simulated)
        rows: list[list[TableCell]] = []
        for row in item.rows:
            ours, theirs = ([get(row, column) for column in self.columns] for get in (self.measured, self.reported))
            rows.append([row.label, source, *ours])
            if beside:
                rows.append([row.label, "reported", *theirs])
            if beside and own:
                gaps = (a and b and Figure(a.mean - b.mean, None, a.scale, a.digits) for a, b in zip(ours, theirs))
                rows.append([row.label, "difference", *gaps])
        notes = [f"Measured: {self.conditions()}."]
        if item.costs_at:
            from uavbench.models.devices import choose_device

            hardware = machine.hardware(str(choose_device(self.device)))
            notes.append(
                f"Timed in batches of one on: {hardware.get('gpu') or '{cores} cores of {cpu}'.format(**hardware)}."
            )
        else:
            count = max(len(each.runs) for each in self.results.values())
            notes.append(
                f"Per cent, mean ± standard deviation over {count} runs." if count > 1 else "Per cent, one run."
            )
        if beside and not own and any(row.reported for row in item.rows):
            notes.append("The data, budget or hardware are not the paper's, so no difference is given.")
        return Table(
            item.description, ["Method", "Source", *(each.label for each in self.columns)], rows, notes + item.notes
        )


def _of_result(result: Result, cell: Cell) -> list[float]:
    kind, _, level = cell.metric.partition(":")
    if kind == "parameters":
        return [] if result.parameters is None else [result.parameters / 1e6]
    if kind == "distance-all-classes":
        return scoring.at_distance_over_all_classes(result.predictions, level)
    if kind == "snr":
        low, _, high = level.partition("..")
        found = [
            each.runs for snr_db, each in result.by_snr_db.items() if float(low) <= float(snr_db) <= float(high or low)
        ]
        if len({len(runs) for runs in found}) > 1:  # some run lacks a level, so only the means can be combined
            found = [[float(np.mean(runs))] for runs in found]
        return list(np.mean(found, axis=0)) if found else []
    statistic = result.by_distance.get(level) if kind == "distance" else result.metrics.get(kind)
    return statistic.runs if statistic else []


@cache
def _costs(name: str, channels: int, size: Size, device: str) -> dict[str, float]:
    """Millions of parameters, and the time for one segment, STFT included."""
    import torch

    from uavbench.models.training import Trainer

    budget, classes = load_budget("paper"), [BACKGROUND, *map(str, range(1, size.classes))]
    recipe = load_model(name, budget, size.points)
    task = Task(
        recipe=recipe, budget=budget, classes=classes, channels=channels, points=size.points, block_length=None, seed=0
    )
    model = build(task, device)
    if not isinstance(model, Trainer):
        raise UsageError(f"Costs are measured on untrained networks, and {name} is not a network.")
    x, times = torch.randn(1, channels, size.points, device=model.target), [time.perf_counter()]
    while len(times) < 5 or times[-1] - times[1] < 1:
        model.infer(x)
        times.append(time.perf_counter())
    seconds = float(np.median(np.diff(times[1:])))
    return {"parameters": model.parameters / 1e6, "inference_ms": 1e3 * seconds, "throughput": 1 / seconds}
