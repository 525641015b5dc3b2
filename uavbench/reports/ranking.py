"""Rankings. Only results on the same data, splits and budget share one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from uavbench import recipes
from uavbench.evaluation.result import OUTDATED_REASON, Result, Statistic
from uavbench.reports.tables import Cell, Figure, Interval, Table

# The first of each ranks.
OPEN_SET = ("oscr", "auroc", "fpr95", "accuracy", "known_accuracy_val95", "unknown_rejection_val95")
OWN_THRESHOLD = ("known_accuracy", "unknown_rejection")
CLOSED_SET = ("balanced_accuracy", "accuracy", "macro_f1")
HEADINGS = {
    "oscr": "OSCR",
    "auroc": "AUROC",
    "fpr95": "FPR95",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced acc.",
    "macro_f1": "Macro-F1",
    "known_accuracy_val95": "Known acc.",
    "unknown_rejection_val95": "Unknown rej.",
    "known_accuracy": "Known acc., own threshold",
    "unknown_rejection": "Unknown rej., own threshold",
}
THRESHOLD_NOTE = "Known acc. and Unknown rej. are at the threshold that accepts 95 % of the validation segments."
ORIGINS = {"run": "run by uavbench", "submitted": "scored from submitted predictions"}
BREAKDOWNS = {"by_distance": "Distance", "by_snr_db": "SNR (dB)"}


def figure(statistic: Statistic | None) -> Figure | None:
    return Figure(statistic.mean, statistic.std if len(statistic.runs) > 1 else None) if statistic else None


def interval(statistic: Statistic) -> Interval | None:
    return Interval(*statistic.interval) if statistic.interval else None


def conditions(result: Result) -> str:
    data = f"{result.store.name} (simulated data)" if result.store.simulated else result.store.name
    return f"{data}, {result.protocol.title}, {result.budget.name} budget"


def resampling(result: Result) -> str:
    """Return the sentence that says what the intervals of `result` cover."""
    if len(result.runs) == 1:
        return "One training gives no interval and no verdict: evaluate with --num-seeds 3 or more."
    if result.predictions["session"].isna().any():
        return "Intervals cover training seeds and test segments. The data names no sessions, so they are too narrow."
    return "Intervals cover training seeds and test sessions."


@dataclass
class Ranking:
    """Results on the same data, splits and budget, ordered by their first metric."""

    results: list[Result]
    outdated_names: Collection[str] | None = None  # as a board recorded them; by default, those outdated now

    def __post_init__(self) -> None:
        self.first = self.results[0]
        self.metrics: tuple[str, ...] = OPEN_SET if self.first.protocol.known else CLOSED_SET
        self.title = conditions(self.first)
        main = self.metrics[0]
        self.results.sort(key=lambda entry: (not self.is_ranked(entry), -entry.metrics[main].mean, entry.model.name))

    def _get_exclusion_reason(self, result: Result) -> str:
        if result.is_outdated if self.outdated_names is None else result.model.name in self.outdated_names:
            return f"{OUTDATED_REASON}, so evaluate it again"
        return "a later result replaced it" if result.successor_path else "; ".join(result.changes)

    def is_ranked(self, result: Result) -> bool:
        """Return whether `result` gets a rank and a verdict."""
        return result.ranked and not self._get_exclusion_reason(result)

    def _against_best(self, result: Result) -> str | None:
        best, metric = self.results[0], self.metrics[0]
        if not self.is_ranked(result) or len(self.results) == 1:
            return None
        if result is best:
            return "best"
        return "worse" if (result.estimates[metric] - best.estimates[metric]).differs_from_zero() else "tied"

    def _get_metric_columns(self) -> dict[str, list[Cell]]:
        """Return the columns after the first metric. Each has one rule, and is empty where that does not apply."""
        columns: dict[str, list[Cell]] = {
            HEADINGS[name]: [figure(entry.metrics.get(name)) for entry in self.results] for name in self.metrics[1:]
        }
        has_own = [bool(entry.protocol.known) and entry.has_own_threshold for entry in self.results]
        for name in OWN_THRESHOLD if any(has_own) else ():
            columns[HEADINGS[name]] = [
                figure(entry.metrics[name]) if is_shown else None for entry, is_shown in zip(self.results, has_own)
            ]
        if any(entry.num_seeds > 1 for entry in self.results):
            columns["Seeds"] = [entry.num_seeds for entry in self.results]
        return columns

    def _get_method_notes(self) -> tuple[str, list[str]]:
        """Return the sentence on the intervals, and any further notes on how the figures are computed."""
        fewest_runs = min(self.results, key=lambda entry: len(entry.runs))
        return resampling(fewest_runs), [THRESHOLD_NOTE] * bool(self.first.protocol.known)

    @cached_property
    def table(self) -> Table:
        main, metric_columns = self.metrics[0], self._get_metric_columns()
        means = [entry.metrics[main].mean for entry in self.results]
        rows: list[list[Cell]] = [
            [
                means.index(entry.metrics[main].mean) + 1 if self.is_ranked(entry) else None,
                entry.model.name,
                figure(entry.metrics[main]),
                interval(entry.metrics[main]),
                self._against_best(entry),
                *cells,
                entry.parameters,
                entry.inference_ms and float(f"{entry.inference_ms:.2g}"),
                entry.train_seconds and round(entry.train_seconds / len(entry.runs)),
                entry.origin,
            ]
            for entry, *cells in zip(self.results, *metric_columns.values())
        ]
        columns = ["Rank", "Model", HEADINGS[main], "95 % interval", "vs best", *metric_columns]
        run_counts = " or ".join(map(str, sorted({len(entry.runs) for entry in self.results})))
        runs = "one run" if run_counts == "1" else f"mean ± standard deviation over {run_counts} runs"
        origins = sorted({entry.origin for entry in self.results})
        interval_note, method_notes = self._get_method_notes()
        notes = [
            f"Per cent, {runs}. {interval_note} Tied: the paired interval cannot tell it from the best.",
            *method_notes,
            "; ".join(f"Origin {origin!r}: {ORIGINS[origin]}" for origin in origins) + ".",
        ]
        if not self.first.budget.ranked:
            notes.append(f"The {self.first.budget.name} budget is never ranked.")
        reasons = ((entry.model.name, self._get_exclusion_reason(entry)) for entry in self.results)
        notes += [f"{name} is not ranked: {reason}." for name, reason in reasons if reason]
        return Table(self.title, [*columns, "Parameters", "ms/segment", "Train s/run", "Origin"], rows, notes)

    def tables(self) -> list[Table]:
        """The ranking and, for a closed set, its accuracy by distance and by SNR."""
        tables = [self.table]
        for field, name in BREAKDOWNS.items():
            levels = [] if self.first.protocol.known else list(getattr(self.first, field))
            if len(levels) > 1:
                rows: list[list[Cell]] = [
                    [each.model.name, *(figure(getattr(each, field).get(level)) for level in levels)]
                    for each in self.results
                ]
                title = f"{self.title}: balanced accuracy over the classes present. {name}"
                tables.append(Table(title, ["Model", *levels], rows))
        return tables


def rankings(results: Sequence[Result]) -> list[Ranking]:
    """Group `results` into rankings. One that another of them has replaced is left out."""
    groups: dict[str, list[Result]] = {}
    paths = {entry.path.resolve() for entry in results}
    for each in (entry for entry in results if entry.successor_path not in paths):
        data = each.store.fingerprint, each.store.noise_version
        key = recipes.digest(*data, each.splits, each.protocol.identity(), each.budget.identity())
        groups.setdefault(key, []).append(each)
    return list(map(Ranking, groups.values()))
