"""The numbers of the site's line charts, placed on a canvas that a template draws as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uavbench import metrics, recipes
from uavbench.evaluation.result import Result
from uavbench.reports.ranking import BREAKDOWNS, HEADINGS, Ranking

MAX_LINES = 8
MAX_TICKS = 7
LEFT, RIGHT, TOP, BOTTOM = 46, 404, 10, 214


@dataclass
class Chart:
    title: str
    x_label: str
    y_label: str
    ticks: Mapping[float, str]
    lines: Sequence[tuple[str, Mapping[float, float]]]  # fractions by x
    dots: bool = True

    def x(self, value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (value - min(self.ticks)) / (max(self.ticks) - min(self.ticks)), 1)

    def y(self, fraction: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * fraction, 1)

    def shown_ticks(self) -> list[tuple[float, str]]:
        return sorted(self.ticks.items())[:: -(-len(self.ticks) // MAX_TICKS)]

    def points(self, line: Mapping[float, float]) -> list[tuple[float, float]]:
        return [(self.x(x), self.y(y)) for x, y in sorted(line.items())]


def oscr_curve(result: Result) -> dict[float, float]:
    """The runs' mean correct classification rate at each false positive rate."""
    grid, curves = np.linspace(0, 1, 101), []
    for _, run in result.predictions.groupby("run"):
        known, score = run["is_known"].to_numpy(), run["score"].to_numpy()
        correct = (run["label"] == run["predicted"]).to_numpy()[known]
        curves.append(np.interp(grid, *metrics.oscr_curve(score[known], correct, score[~known])))
    return dict(zip(grid.tolist(), np.mean(curves, axis=0).tolist()))


def of_results(results: Sequence[Result]) -> list[Chart]:
    results, charts = results[:MAX_LINES], []
    if results[0].protocol.known:
        curves = [(each.model.name, oscr_curve(each)) for each in results]
        ticks = {share / 100: str(share) for share in range(0, 101, 20)}
        charts.append(Chart("OSCR curve", "Unknowns accepted (%)", "Knowns correct (%)", ticks, curves, dots=False))
    for field, name in BREAKDOWNS.items():
        levels = list(getattr(results[0], field))
        if len(levels) > 1:
            places = {level: float(level if field == "by_snr_db" else place) for place, level in enumerate(levels)}
            lines = [
                (each.model.name, {places[level]: value.mean for level, value in getattr(each, field).items()})
                for each in results
            ]
            title = f"Accuracy against {'SNR' if field == 'by_snr_db' else 'distance'}"
            charts.append(Chart(title, name, "Balanced accuracy (%)", {x: level for level, x in places.items()}, lines))
    return charts


def against_added_noise(ranking: Ranking, all_rankings: Sequence[Ranking]) -> list[Chart]:
    """From the boards that differ from this one only in the SNR of the protocol."""

    def family(each: Ranking) -> str:
        first = each.first
        return recipes.digest(first.store.fingerprint, first.budget.identity(), first.protocol.identity() | no_snr)

    no_snr = {"snr_db": None}
    by_snr = {
        snr_db: {result.model.name: result for result in each.results if each.is_ranked(result)}
        for each in all_rankings
        if family(each) == family(ranking) and (snr_db := each.first.protocol.snr_db) is not None
    }
    names = [each.model.name for each in ranking.results if sum(each.model.name in at for at in by_snr.values()) > 1]
    return [
        Chart(
            f"{HEADINGS[metric]} against added noise",
            "SNR (dB)",
            f"{HEADINGS[metric]} (%)",
            {snr_db: f"{snr_db:g}" for snr_db in by_snr},
            [
                (name, {snr_db: at[name].metrics[metric].mean for snr_db, at in by_snr.items() if name in at})
                for name in names[:MAX_LINES]
            ],
        )
        for metric in (("oscr", "accuracy") if ranking.first.protocol.known else ("balanced_accuracy",))
        if names
    ]
