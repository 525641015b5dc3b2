"""A prediction as a table, CSV, SigMF annotations and a picture."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from uavbench import files
from uavbench.errors import UsageError
from uavbench.formats.base import Source
from uavbench.formats.raw import RawFile
from uavbench.formats.sigmf import META
from uavbench.reports.tables import Cell, Table, render
from uavbench.schema import UNKNOWN

IDLE = "(idle)"
COLUMNS = ["capture", "start_s", "end_s", "receiver", "decision", "nearest", "score"]
PICTURES = (".png", ".pdf", ".svg")


@dataclass
class Timeline:
    table: pd.DataFrame
    spectra: np.ndarray  # power (receivers, columns, blocks, bins)
    columns_s: np.ndarray  # when each column starts
    judged_rate_hz: float
    own_rate_hz: float
    source: Source


def stretches(table: pd.DataFrame) -> pd.DataFrame:
    """Adjoining segments with one decision as one row, with their mean score."""
    keys = table[["capture", "receiver", "decision"]]
    apart = (keys != keys.shift()).any(axis=1) | ~np.isclose(
        table["start_s"], table["end_s"].shift(), rtol=1e-12, atol=0
    )
    kept = dict.fromkeys(["capture", "receiver", "start_s"], "first")
    return table.groupby(apart.cumsum()).agg(kept | {"end_s": "last", "decision": "first", "score": "mean"})


def as_text(table: pd.DataFrame) -> str:
    tables = []
    for capture, part in stretches(table).groupby("capture", sort=False):
        rows: list[list[Cell]] = [
            [
                "all" if receiver < 0 else receiver,
                f"{start:.4f}",
                f"{end:.4f}",
                decision,
                None if np.isnan(score) else round(score, 3),
            ]
            for _, receiver, start, end, decision, score in part.itertuples(index=False)
        ]
        tables.append(Table(capture, ["Receiver", "From (s)", "To (s)", "Decision", "Mean score"], rows))
    return render(tables)


def check_outputs(paths: Sequence[Path], recordings: int) -> None:
    for path in paths:
        if path.suffix.lower() not in (".csv", META, *PICTURES):
            raise UsageError(f"{path}: an output's name must end in .csv, {META}, {', '.join(PICTURES)}.")
        if path.suffix.lower() != ".csv" and recordings > 1:
            raise UsageError(f"{path} can hold one recording, and there are {recordings}. Use .csv, or name one.")


def write(path: Path, timelines: Sequence[Timeline]) -> None:
    files.require_new(path)
    if path.suffix.lower() in PICTURES:
        _draw(path, timelines[0])
    elif path.suffix.lower() == META:
        files.write_text(path, json.dumps(_annotations(path, timelines[0]), indent=1) + "\n")
    else:
        table = pd.concat([each.table for each in timelines])
        files.write_text(path, render([Table.of_frame("", table)], "csv"))


def _annotations(path: Path, timeline: Timeline) -> dict[str, object]:
    """In the capture's own samples. Beside a raw or SigMF capture, the file also names it as its dataset."""
    rate_hz, file = timeline.own_rate_hz, getattr(timeline.source, "inner", None)
    about: dict[str, object] = {"core:datatype": "cf32_le", "core:sample_rate": rate_hz, "core:version": "1.2.0"}
    if (
        isinstance(file, RawFile)
        and isinstance(file.content, Path)
        and file.content.parent.resolve() == path.parent.resolve()
        and not (file.headers or file.trailing_bytes)
    ):
        datatype = file.format if "_" in file.format or file.format.endswith("8") else f"{file.format}_le"
        about |= {"core:datatype": datatype, "core:num_channels": file.receivers, "core:dataset": file.content.name}
    else:
        about["core:metadata_only"] = True
    found = stretches(timeline.table).sort_values("start_s", kind="stable")
    annotations = [
        {
            "core:sample_start": round(each.start_s * rate_hz),
            "core:sample_count": round(each.end_s * rate_hz) - round(each.start_s * rate_hz),
            "core:label": each.decision,
            "core:comment": f"receiver {'all' if each.receiver < 0 else each.receiver}, mean score {each.score:.4g}",
            "core:generator": "uavbench predict",
        }
        for each in found[found["decision"] != IDLE].itertuples()
    ]
    return {"global": about, "captures": [{"core:sample_start": 0}], "annotations": annotations}


def _draw(path: Path, timeline: Timeline) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    from uavbench.reports.images import save_figure
    from uavbench.reports.papers.canvas import class_colours

    found, (receivers, _, blocks, bins) = stretches(timeline.table), timeline.spectra.shape
    names = sorted(set(found["decision"]) - {IDLE, UNKNOWN})
    colours = class_colours(names)
    colours |= {UNKNOWN: (0.0, 0.0, 0.0, 1.0), IDLE: (0.9, 0.9, 0.9, 1.0)}
    edges = np.append(timeline.columns_s, found["end_s"].max())
    times = np.interp(np.arange(blocks * (edges.size - 1) + 1) / blocks, np.arange(edges.size), edges)
    band = np.linspace(-0.5, 0.5, bins + 1) * timeline.judged_rate_hz / 1e6
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, 1 + 3.2 * receivers), layout="constrained")
        grid = figure.subplots(2 * receivers, sharex=True, height_ratios=[1, 9] * receivers)
        for receiver, (strip, axes) in enumerate(zip(grid[0::2], grid[1::2])):
            level_db = 10 * np.log10(np.fft.fftshift(timeline.spectra[receiver].reshape(-1, bins), axes=1).T + 1e-30)
            axes.pcolormesh(times, band, level_db, vmin=np.quantile(level_db, 0.3), rasterized=True)
            axes.set_ylabel(f"Receiver {receiver}: frequency (MHz)")
            own = found[found["receiver"].isin([receiver, -1])]
            strip.broken_barh(
                list(zip(own["start_s"], own["end_s"] - own["start_s"])),
                (0, 1),
                color=[colours[each] for each in own["decision"]],
            )
            strip.set_axis_off()
        axes.set_xlabel("Time (s)")
        figure.suptitle(found["capture"].iloc[0])
        figure.legend(
            [Patch(color=each) for each in colours.values()],
            colours,
            loc="outside lower center",
            ncols=7,
            frameon=False,
        )
        save_figure(figure, path, dpi=120)
