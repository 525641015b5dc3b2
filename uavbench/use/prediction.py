"""`predict`: a trained model's decision on each segment of new recordings."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from uavbench import console
from uavbench.datasets.base import Recording, Skipped
from uavbench.datasets.captures import Options, find_recordings
from uavbench.dsp.spectra import power_spectrogram
from uavbench.errors import DamagedError, UavbenchError, UsageError
from uavbench.files import PathLike, reserve_new, several
from uavbench.formats.adjusted import PASSBAND_FRACTION, BandLimited, Resampled
from uavbench.formats.base import Signal
from uavbench.models.base import Model
from uavbench.models.segments import InMemory
from uavbench.models.weights import Card
from uavbench.schema import BACKGROUND, UNKNOWN
from uavbench.sources import members, tree
from uavbench.store import work
from uavbench.use import timeline
from uavbench.use.timeline import IDLE, Timeline
from uavbench.use.trained import open_model

BATCH_POINTS = 1 << 18
PICTURE_COLUMNS = 1000


class PartialPredictionsError(UavbenchError):
    """Some recordings failed. `table` holds the predictions for the others, which were also written to `out`."""

    def __init__(self, message: str, table: pd.DataFrame) -> None:
        super().__init__(message)
        self.table = table


def predict(
    model: PathLike,
    captures: PathLike | Sequence[PathLike],
    *,
    run: int | None = None,
    format: str | None = None,
    sample_rate: float | None = None,
    variables: str | None = None,
    out: PathLike | Sequence[PathLike] = (),
    device: str = "auto",
) -> pd.DataFrame:
    """Classify each segment of `captures` as idle, a known class or unknown.

    Args:
        model: A file from `train`, or a result's directory.
        captures: Files, directories or archives.
        run: The index of the run, if `model` is a result.
        format: The sample format of raw captures.
        sample_rate: The rate in Hz of captures that state none.
        variables: The comma-separated variables to read from MAT files.
        out: New files to write: .csv, .sigmf-meta, .png, .pdf or .svg.
        device: cpu, cuda, cuda:N, mps or auto.

    Returns:
        A row for each segment and receiver.

    Raises:
        PartialPredictionsError: Some recordings cannot be used. The others were classified and written.
        UavbenchError: No recording can be used, or an output exists or cannot be written.
    """
    output_paths = list({(path := Path(name).expanduser()).resolve(): path for name in several(out)}.values())
    options = Options.parse(
        {"format": format, "sample_rate_hz": sample_rate, "variables": variables or ()}, "An option"
    )
    failures: list[UavbenchError] = []
    with ExitStack() as stack:
        stack.callback(members.close_archives)
        recordings = [
            entry
            for path in several(captures)
            for entry in _list_recordings(Path(path).expanduser(), options, failures)
        ]
        if not (recordings or failures):
            raise UsageError("There is no recording to predict on. Name a capture, or a folder or archive of them.")
        timeline.check_outputs(output_paths, len(recordings))
        for path in output_paths:
            stack.enter_context(reserve_new(path))
        needs_spectra = any(path.suffix.lower() in timeline.PICTURES for path in output_paths)
        predictor, timelines = _Predictor(*open_model(model, run, device), needs_spectra), []
        if (snr_db := predictor.card.snr_db) is not None:
            console.say(f"The model was trained with noise added at {snr_db:g} dB, so that is added here too.")
        for name, recording in recordings:
            try:
                timelines.append(predictor.timeline(name, recording))
            except DamagedError as error:
                failures.append(UavbenchError(f"{name}: {error}."))
        heading = f"{len(failures)} of {len(failures) + len(timelines)} recordings failed:"
        message = "\n  ".join([heading, *map(str, failures)])
        if not timelines:
            raise failures[0] if len(failures) == 1 else type(failures[0])(message)
        for path in output_paths:
            timeline.write(path, timelines)
    table = pd.concat([result.table for result in timelines], ignore_index=True)
    if failures:
        raise PartialPredictionsError(message, table)
    return table


def _list_recordings(path: Path, options: Options, failures: list[UavbenchError]) -> Iterator[tuple[str, Recording]]:
    """Yield the name and recording of each capture under `path`, and append an error to `failures` for each bad one."""
    try:
        if not path.exists():
            raise UavbenchError(f"{path} does not exist.")
        with work.as_damage():
            files = tree.survey(path)
            recordings, skipped, _ = find_recordings(files, options)
    except UavbenchError as error:
        failures.append(UavbenchError(f"{path}: {error}.") if isinstance(error, DamagedError) else error)
        return
    entries: list[Recording | Skipped] = [*(Skipped(*fault) for fault in files.faults.items()), *skipped, *recordings]
    for entry in entries:
        name = str(path / entry.name if path.is_dir() or files.archives else path)
        if isinstance(entry, Recording):
            yield name, entry
        elif entry.damaged:
            failures.append(UavbenchError(f"{name}: {entry.reason}."))
        else:
            console.say(f"Left out: {name}: {entry.reason}")


@dataclass
class _Predictor:
    model: Model
    card: Card
    drawn: bool  # whether a picture is wanted

    def timeline(self, name: str, recording: Recording) -> Timeline:
        with (
            # After an error, the traceback keeps an extracted file mapped, and Windows cannot delete it.
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            members.unpacked(recording.source.contents(), Path(scratch)),
        ):
            return self._read_timeline(name, recording)

    def _read_timeline(self, name: str, recording: Recording) -> Timeline:
        """No reference to the signal outlives this call, so its file is unmapped before it is deleted."""
        with work.as_damage(), recording.source.open() as signal:
            return self._timeline(name, recording, signal)

    def _timeline(self, name: str, recording: Recording, own: Signal) -> Timeline:
        signal, view = self._converted(name, own), self.card.view.model_copy(update={"per_recording": "all"})
        span = view.span(signal.sample_rate_hz)
        starts, tail = view.place(signal.runs, span)
        if not starts.size:
            raise DamagedError(f"it is shorter than one of the model's segments, {span / signal.sample_rate_hz:g} s")
        if tail:
            console.say(
                f"{name}: {tail / signal.sample_rate_hz:.3g} s at the ends fill no segment, and are not judged."
            )
        tables, spectra, rate_hz = [], [], signal.sample_rate_hz
        at_once, merged = max(BATCH_POINTS // view.samples_read(span), 1), -(-starts.size // PICTURE_COLUMNS)
        with console.progress(name, starts.size) as advance:
            for part in np.split(starts, range(at_once, starts.size, at_once)):
                x, _, active, blocks = work.segments(view, signal, part)
                if self.drawn:
                    power = power_spectrogram(blocks, blocks.shape[-1])[..., 0, :]
                    spectra.append(power if starts.size < PICTURE_COLUMNS / 4 else power.mean(axis=2, keepdims=True))
                if self.card.snr_db is not None:
                    band_fraction = view.compute_band_fraction(rate_hz, signal.passband_hz)
                    work.add_noise(x, recording.name, part, self.card.snr_db, view, band_fraction)
                tables += [each.assign(start_s=part / rate_hz) for each in self._decisions(x, active)]
                advance(part.size)
        table = pd.concat(tables).sort_values(["receiver", "start_s"], ignore_index=True)
        table = table.assign(capture=name, end_s=table["start_s"] + span / rate_hz)[timeline.COLUMNS]
        firsts = np.arange(0, starts.size, merged)
        picture = np.maximum.reduceat(np.concatenate(spectra), firsts).swapaxes(0, 1) if self.drawn else np.empty(0)
        return Timeline(table, picture, starts[::merged] / rate_hz, rate_hz, own.sample_rate_hz, recording.source)

    def _converted(self, name: str, signal: Signal) -> Signal:
        rate_hz, needed = self.card.sample_rate_hz, self.card.task.channels // 2
        if needed > 1 and signal.receivers != needed:
            raise DamagedError(f"the model takes {needed} receivers at once, and it has {signal.receivers}")
        passband_hz = self.card.passband_hz
        rates = f"{signal.sample_rate_hz:,.10g} Hz, and the model's is {rate_hz:,.10g} Hz"
        if signal.sample_rate_hz < rate_hz and (
            passband_hz is None or passband_hz > PASSBAND_FRACTION * signal.sample_rate_hz
        ):
            raise DamagedError(f"its sample rate is {rates}. Part of the band is missing; train at the lower rate")
        if signal.sample_rate_hz > rate_hz:
            console.say(f"{name}: its sample rate is {rates}. Only that much of the middle of its band is judged.")
        if passband_hz is not None:
            return BandLimited(signal, rate_hz, passband_hz)
        return signal if signal.sample_rate_hz == rate_hz else Resampled(signal, rate_hz)

    def _decisions(self, x: np.ndarray, active: np.ndarray) -> Iterator[pd.DataFrame]:
        """A model of one receiver judges each in turn. An idle segment never reaches the model."""
        task = self.card.task
        together = task.channels // 2
        for receiver in range(0, active.shape[1], together):
            busy = active[:, receiver : receiver + together].any(axis=1)
            nearest, score = np.full(len(x), None), np.full(len(x), np.nan)
            if busy.any():
                chosen = x[busy, 2 * receiver : 2 * receiver + task.channels]
                outputs = self.model.predict(InMemory(chosen, task.points, self.card.view.normalise)).averaged(
                    len(chosen)
                )
                best = (outputs.logits + self.card.logit_offsets()).argmax(axis=1)
                nearest[busy], score[busy] = np.array(task.classes)[best], outputs.score
            quiet = ~busy | (nearest == BACKGROUND)
            decision = np.where(quiet, IDLE, np.where(score >= self.card.threshold, nearest, UNKNOWN))
            yield pd.DataFrame(
                {
                    "receiver": receiver if together == 1 else -1,
                    "decision": decision,
                    "nearest": nearest,
                    "score": score,
                }
            )
