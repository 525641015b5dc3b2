"""`inspect`: what a store holds."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from uavbench import files
from uavbench.dsp.levels import to_complex
from uavbench.dsp.spectra import power_spectrogram
from uavbench.errors import UsageError, some
from uavbench.protocols.split import by_receiver, is_active
from uavbench.reports.tables import Cell, Figure, Table
from uavbench.store.reader import Store

MAX_PANELS = 64
MAX_NOTES = 20
CREATOR = "uavbench inspect"


def _title(store: Store) -> str:
    recipe = store.manifest.recipe
    return f"{store.name}: {recipe.dataset.name}{' (simulated data)' * store.simulated}, view {recipe.view.name}"


def summary(store: Store) -> Table:
    manifest, index = store.manifest, store.index
    index = index.assign(active=is_active(index, "signal"))
    rows: list[list[Cell]] = [
        [
            label,
            part["recording"].nunique(),
            part["session"].nunique() or None,
            len(part),
            Figure(part["active"].mean()),
            ", ".join(part.sort_values("distance_m")["distance"].dropna().unique()),
        ]
        for label, part in index.groupby("label")
    ]
    noise = "no added noise" if manifest.recipe.snr_db is None else f"noise added at {manifest.recipe.snr_db:g} dB"
    missing_parts = store.list_missing_parts()
    state = "Complete" if manifest.complete and not missing_parts else "INCOMPLETE"
    notes = [
        f"{len(store):,} segments of {store.channels} channels x {store.points:,} points; sample rate "
        f"{manifest.sample_rate_hz / 1e6:g} MS/s ({manifest.sample_rate_hz:.0f} Hz); {noise}; "
        f"{manifest.tail_samples:,} samples left over in tails.",
        f"{state}; fingerprint {manifest.fingerprint}.",
    ]
    if missing_parts:
        notes.append(
            f"{len(missing_parts):,} parts are missing or cut short: {some(missing_parts, 3)}. "
            "Copy the store again, or run `uavbench prepare` again to rebuild them."
        )
    if (snr_db := index["source_snr_db"].dropna()).size:
        notes.append(f"The dataset's SNR labels run from {snr_db.min():g} to {snr_db.max():g} dB.")
    notes += [each.message() for each in sorted(manifest.excluded, key=lambda each: not each.blocks)[:MAX_NOTES]]
    if len(manifest.excluded) > MAX_NOTES:
        notes.append(f"manifest.json lists all {len(manifest.excluded):,} exclusions.")
    return Table(_title(store), ["Class", "Recordings", "Sessions", "Segments", "Active %", "Distances"], rows, notes)


def strongest(index: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The row of the strongest active segment, on the signal's receiver, for each value of the columns `by`."""
    power = by_receiver(index, "power", "signal")[:, 0]
    ranked = index.assign(active=is_active(index, "signal"), power=power).sort_values(
        ["active", "source_snr_db", "power"]
    )
    return ranked.drop_duplicates(by, keep="last").sort_values(by)


def plot(store: Store, path: Path) -> None:
    """A spectrogram for each class, of a strong active segment on the signal's receiver."""
    from matplotlib.figure import Figure as Canvas

    from uavbench.reports.images import is_created_by, save_figure

    index, manifest = store.index, store.manifest
    examples = strongest(index, ["label"]).head(MAX_PANELS)
    columns = min(len(examples), 4)
    lines = -(-len(examples) // columns)
    canvas = Canvas(figsize=(max(3.6 * columns, 8), max(2.8 * lines, 4.5)), layout="constrained")
    if path.suffix[1:].lower() not in canvas.canvas.get_supported_filetypes():
        raise UsageError(f"{path}: a plot's name must end in .png, .pdf or .svg.")
    files.require_replaceable(path, f"a plot from `{CREATOR}`", partial(is_created_by, CREATOR))

    view = manifest.recipe.view
    span = view.span(manifest.sample_rate_hz)
    step = 1 if manifest.block_length else view.stride(span) or span / store.points
    band_mhz = manifest.sample_rate_hz / step / 1e6
    covered = step * store.points if manifest.block_length is None else span
    block = manifest.block_length or store.points
    bins = block if block < store.points else min(2 ** round(np.log2(store.points) / 2), 512)
    for number, (row, example) in enumerate(examples.iterrows(), start=1):
        cells = power_spectrogram(to_complex(store.read([row], receiver=example["receiver"]))[0, 0], bins)
        level_db = 10 * np.log10(np.fft.fftshift(cells, axes=1).T + 1e-20)
        level_db -= level_db.max()
        axes = canvas.add_subplot(lines, columns, number)
        extent = (0, 1e3 * covered / manifest.sample_rate_hz, -band_mhz / 2, band_mhz / 2)
        floor_db = min(max(np.quantile(level_db, 0.2), -70), -1)
        image = axes.imshow(level_db, origin="lower", aspect="auto", extent=extent, vmin=floor_db, vmax=0)
        canvas.colorbar(image, ax=axes, pad=0.01).ax.tick_params(labelsize=7)
        axes.set_title(example["label"], fontsize=10, parse_math=False)
    shown = f"; the first {MAX_PANELS} classes" if index["label"].nunique() > MAX_PANELS else ""
    canvas.suptitle(f"{_title(store)}{shown}\ndB below each panel's peak", parse_math=False, fontsize=11)
    canvas.supxlabel("Time (ms)")
    canvas.supylabel("Frequency (MHz)" + (", folded by the sparse sampling" if step > 1 else ""), fontsize=11)
    save_figure(canvas, path, dpi=110, creator=CREATOR)
