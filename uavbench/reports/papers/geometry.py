"""Figures of the RSP teacher's maps and statistics. They describe the data, and need no training."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from uavbench.errors import UavbenchError
from uavbench.models.recipe import load_budget, load_model
from uavbench.models.rsp import statistics
from uavbench.models.rsp.teacher import Teacher
from uavbench.reports.inspection import strongest
from uavbench.reports.papers.canvas import panels
from uavbench.reports.papers.figures import MARKERS
from uavbench.reports.papers.values import Measured
from uavbench.schema import BACKGROUND
from uavbench.store.reader import Store

SLICES_PER_CLASS = 24
MAPS = {"distance": "Riemannian distance map", "variation": "Local variation", "log-determinant": "Log-determinant"}
# Positions among the 51 statistics: eleven of the middle scale, and the two ratios of the outer scales.
PROFILE = {"mean D": 15, "std D": 16, "max D": 17, "skew D": 19, "entropy D": 21, "high share D": 22, "mean K": 23}
PROFILE |= {"std K": 24, "corr D, K": 27, "mean G": 28, "std G": 29, "D3 / D1": 47, "K3 / K1": 50}


@dataclass
class _Subject:
    store: Store
    teacher: Teacher
    reference: np.ndarray

    def fields(self, row: int) -> list[np.ndarray]:
        return self.teacher.compute_cpu_fields(self.store.read([row])[0])


def _sample(store: Store, label: str) -> np.ndarray:
    rows = np.flatnonzero(store.index["label"] == label)
    return rows[np.argsort(store.keys[rows])[:SLICES_PER_CLASS]]


def _subject(measured: Measured) -> _Subject:
    store = measured.store
    assert store is not None
    settings = load_model(str(measured.item.model), load_budget("paper"), store.points).settings
    sizes = [size // settings["fft_divisor"] for size in settings.get("fft_sizes", ())]
    quiet = _sample(store, BACKGROUND)
    if len(sizes) != 3 or not quiet.size or store.channels > 4 or store.points < 4 * max(sizes):
        raise UavbenchError(
            "Riemannian maps need a model with three STFT sizes, and a store with background, at most 2 receivers and "
            "slices of at least 4 times the largest size."
        )
    teacher = Teacher(sizes, settings["divide_by_size"])
    return _Subject(store, teacher, teacher.compute_mean_logarithms(store.read(quiet)).mean(axis=0))


def _classes(measured: Measured, index: pd.DataFrame) -> list[str]:
    wanted, present = measured.item.classes, sorted(index["label"].unique())
    if wanted and set(wanted) <= set(present):
        return wanted
    emitters = [name for name in present if name != BACKGROUND]
    return ([BACKGROUND] * (BACKGROUND in wanted) + emitters)[: len(wanted) or 2]


def _pooled(image: np.ndarray, lines: int, columns: int) -> np.ndarray:
    """The means of about `lines` x `columns` blocks."""
    a, b = max(image.shape[0] // lines, 1), max(image.shape[1] // columns, 1)
    return (
        image[: image.shape[0] // a * a, : image.shape[1] // b * b]
        .reshape(-1, a, image.shape[1] // b, b)
        .mean(axis=(1, 3))
    )


def maps(figure: Figure, measured: Measured) -> pd.DataFrame:
    """One map at the middle scale, for the strongest slice of each class and distance."""
    subject, kind = _subject(measured), measured.item.map
    index, rate_hz = subject.store.index, subject.store.manifest.sample_rate_hz
    examples = strongest(index[index["label"].isin(_classes(measured, index))], ["label", "distance_m"])
    examples = examples.groupby("label").head(3)
    images = []
    for row in examples.index:
        field = subject.fields(row)[1]
        image = {
            "distance": statistics.distance_map(field, subject.reference[1]),
            "variation": statistics.variation_map(field),
            "log-determinant": statistics.log_determinant_map(field),
        }[kind]
        images.append(np.fft.fftshift(image, axes=1).T)
    shown = [_pooled(image, *((48, 16) if kind == "log-determinant" else (256, 128))) for image in images]
    low, high = np.quantile(shown, [0.002, 0.998])
    extent = (0, 1e3 * subject.store.points / rate_hz, -rate_hz / 2e6, rate_hz / 2e6)
    grid = panels(figure, len(images), aspect=0.75)
    for axes, image, (_, example) in zip(grid, shown, examples.iterrows()):
        drawn = axes.imshow(
            image, origin="lower", aspect="auto", extent=extent, vmin=low, vmax=high, interpolation="nearest"
        )
        if kind == "variation":
            along_frequency, along_time = np.gradient(_pooled(image, 16, 12))
            x, y = (
                np.linspace(a, b, 2 * n + 1)[1::2]
                for (a, b), n in zip((extent[:2], extent[2:]), along_time.shape[::-1])
            )
            axes.quiver(x, y, along_time, along_frequency, color="white", width=0.005, scale=4 * (high - low))
        axes.set_title(", ".join(example[["label", "distance"]].dropna()))
    figure.supxlabel("Time (ms)", fontsize=8)
    figure.supylabel("Frequency (MHz)", fontsize=8)
    figure.colorbar(drawn, ax=grid, aspect=35, label=MAPS[kind])
    table = examples[["label", "distance", "segment"]]
    return table.assign(mean=[float(image.mean()) for image in images], std=[float(image.std()) for image in images])


def profile(figure: Figure, measured: Measured) -> pd.DataFrame:
    """Each class's mean statistics, scaled from the lowest class to the highest."""
    subject = _subject(measured)
    means = {
        label: np.mean(
            [
                statistics.vectors(subject.fields(row), subject.reference[None])[0]
                for row in _sample(subject.store, label)
            ],
            axis=0,
        )
        for label in _classes(measured, subject.store.index)
    }
    table = pd.DataFrame(means).iloc[list(PROFILE.values())].set_axis(list(PROFILE)).T
    axes = figure.add_subplot()
    for marker, (label, values) in zip(
        MARKERS, ((table - table.min()) / (table.max() - table.min())).fillna(0).iterrows()
    ):
        axes.plot(values.to_numpy(), marker=marker, markersize=3.5, linewidth=1, label=label)
    axes.set_xticks(range(len(PROFILE)), list(PROFILE), rotation=45, ha="right")
    axes.set(
        ylabel="Mean, scaled from lowest to highest class",
        xlabel="D: distance map, K: local variation, G: log-determinant",
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return table.rename_axis("Class").reset_index()
