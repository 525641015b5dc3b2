"""Figures drawn from results. Each returns the numbers behind it, where they differ from the item's table."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uavbench.evaluation.result import OUTPUTS, RUNS, Result
from uavbench.models.weights import read_arrays
from uavbench.reports.papers.canvas import class_colours, panels
from uavbench.reports.papers.values import Measured
from uavbench.schema import UNKNOWN

MARKERS = "osD^v<>Ph*"
MAX_TSNE_POINTS = 1000


def _series(measured: Measured) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Each row's label, means and deviations, as shown."""
    found = []
    for row in measured.item.rows:
        cells = (measured.measured(row, column) for column in measured.columns)
        values = np.array([(c.scale * c.mean, c.scale * (c.std or 0)) if c else (np.nan, 0) for c in cells])
        found.append((row.label, values[:, 0], values[:, 1]))
    return found


def _finish(axes: Axes, measured: Measured) -> None:
    axes.set(xlabel=measured.item.x_label, ylabel=measured.item.y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", linewidth=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def lines(figure: Figure, measured: Measured) -> None:
    axes, columns = figure.add_subplot(), measured.columns
    x = [number if column.x is None else column.x for number, column in enumerate(columns)]
    for number, (label, mean, std) in enumerate(_series(measured)):
        marker = MARKERS[number % len(MARKERS)]
        axes.errorbar(
            x, mean, std if std.any() else None, marker=marker, markersize=3.5, linewidth=1, capsize=2, label=label
        )
    if any(column.x is None for column in columns):
        axes.set_xticks(x, [column.label for column in columns])
    _finish(axes, measured)


def bars(figure: Figure, measured: Measured) -> None:
    axes, series, x = figure.add_subplot(), _series(measured), np.arange(len(measured.columns))
    width = 0.8 / len(series)
    for number, (label, mean, std) in enumerate(series):
        left = x + (number - (len(series) - 1) / 2) * width
        axes.bar(left, mean, width, yerr=std if std.any() else None, label=label, error_kw={"linewidth": 0.6})
    axes.set_xticks(x, [column.label.replace(", ", "\n") for column in measured.columns])
    _finish(axes, measured)


def _first_run(result: Result) -> pd.DataFrame:
    """Its predictions, with all unknown classes as one. Other runs have other known classes and other features."""
    table = result.predictions[result.predictions["run"] == 0]
    return table.assign(truth=table["label"].where(table["is_known"], UNKNOWN))


def _counts(result: Result) -> pd.DataFrame:
    if not result.protocol.known:
        return pd.DataFrame(result.confusion.counts, result.confusion.classes, result.confusion.classes)
    table, classes = _first_run(result), [*result.runs[0].known, UNKNOWN]
    counts = pd.crosstab(table["truth"], table["predicted"].mask(table["rejected"], UNKNOWN))
    return counts.reindex(index=classes, columns=classes, fill_value=0)


def confusion(figure: Figure, measured: Measured) -> pd.DataFrame:
    rows, tables = measured.item.rows, {}
    grid = panels(figure, len(rows), aspect=1.05)
    for number, (axes, row) in enumerate(zip(grid, rows)):
        counts = tables[row.label] = _counts(measured.result(row))
        shares = 100 * counts.to_numpy() / np.maximum(counts.to_numpy().sum(axis=1, keepdims=True), 1)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        small = min(7, 50 / len(counts))
        for (true, guess), share in np.ndenumerate(shares if len(counts) <= 12 else np.empty((0, 0))):
            if share >= 0.5:
                colour = "white" if share > 55 else "black"
                axes.text(guess, true, f"{share:.0f}", ha="center", va="center", fontsize=small, color=colour)
        ticks = range(len(counts))
        axes.set_xticks(ticks, counts.columns, rotation=90, fontsize=small + 1)
        axes.set_yticks(ticks, counts.index, fontsize=small + 1)
        axes.tick_params(length=0, labelleft=number % 3 == 0, labelbottom=number >= len(rows) - 3)
        axes.set(
            title=row.label,
            ylabel="True class" * (number % 3 == 0),
            xlabel="Predicted class" * (number >= len(rows) - 3),
        )
    figure.colorbar(image, ax=grid, shrink=0.6, aspect=30, label="Share of the true class (%)")
    return pd.concat(tables, names=["Method", "True class"]).reset_index()


def tsne(figure: Figure, measured: Measured) -> pd.DataFrame:
    from sklearn.manifold import TSNE

    rows, tables, handles = measured.item.rows, [], {}
    for axes, row in zip(panels(figure, len(rows), aspect=0.95), rows):
        result = measured.result(row)
        # Rows are in the order of their hashed ids, so the first are a random sample.
        table = _first_run(result).head(MAX_TSNE_POINTS)
        features = read_arrays(result.path / RUNS / f"0{OUTPUTS}")[0]["features"][: len(table)].astype(np.float64)
        start = "pca" if features.std(axis=0).any() else "random"
        points = TSNE(perplexity=min(30, (len(table) - 1) / 3), init=start, random_state=0).fit_transform(features)
        for name, colour in ({UNKNOWN: "0.65"} | class_colours(result.runs[0].known)).items():
            if (own := (table["truth"] == name).to_numpy()).any():
                marker = "x" if name == UNKNOWN else "o"
                x, y = points[own].T
                handles[name] = axes.scatter(x, y, s=4, color=colour, marker=marker, linewidths=0.4)
        axes.set(title=row.label, xticks=[], yticks=[])
        tables.append(
            pd.DataFrame({"Method": row.label, "Class": table["truth"], "x": points[:, 0], "y": points[:, 1]})
        )
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=6, markerscale=2)
    return pd.concat(tables)


def energy(figure: Figure, measured: Measured) -> pd.DataFrame:
    """The first row's energies, minus its scores, and what each threshold on them would give."""
    result = measured.result(measured.item.rows[0])
    assert result.runs[0].threshold is not None
    table, threshold = _first_run(result), -result.runs[0].threshold
    energies, known = -table["score"].to_numpy(), table["is_known"].to_numpy()
    right = energies[known & (table["label"] == table["predicted"]).to_numpy()]
    sweep = np.linspace(min(energies.min(), threshold), max(energies.max(), threshold), 201)
    curves = {
        "Knowns accepted and correct": np.searchsorted(np.sort(right), sweep, "right") / known.sum(),
        "Unknowns rejected": 1 - np.searchsorted(np.sort(energies[~known]), sweep, "right") / max((~known).sum(), 1),
    }
    histogram, trade_off = panels(figure, 2, aspect=0.8)
    for mask, label in ((known, "Known"), (~known, "Unknown")):
        histogram.hist(energies[mask], sweep[::4].tolist(), alpha=0.65, label=label)
    for label, curve in curves.items():
        trade_off.plot(sweep, 100 * curve, label=label)
    histogram.set(title="(a) Energies of the test segments", xlabel="Free energy", ylabel="Segments")
    trade_off.set(title="(b) Effect of the threshold", xlabel="Threshold on the free energy", ylabel="%")
    for axes in (histogram, trade_off):
        axes.axvline(threshold, color="black", linestyle="--", linewidth=0.8, label="Adaptive threshold")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    return pd.DataFrame({"Threshold": sweep, **curves})
