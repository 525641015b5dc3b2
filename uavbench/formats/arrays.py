"""Formats that a library gives as arrays: `.npy`, MAT files and WAV."""

import re
import tokenize
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError
from uavbench.formats import variables
from uavbench.formats.base import FileSource, Signal, runs_between
from uavbench.sources.members import local

MAX_WAV_EXTRAS = 1 << 14  # bytes of headers and tags


@dataclass
class Sliced(Signal):
    """One unbroken stretch, from a function that gives arrays (samples, columns) for a slice of it."""

    at: Callable[[slice], Sequence[np.ndarray]]
    length: int
    receivers: int
    sample_rate_hz: float

    def __post_init__(self) -> None:
        self.runs = runs_between((), self.length)

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        found = [np.empty((pick.starts.size, self.receivers, pick.count), np.complex64) for pick in picks]
        for pick, samples in zip(picks, found):
            for out, start in zip(samples, pick.starts.tolist()):
                variables.fill(out, self.at(slice(start, start + (pick.count - 1) * pick.step + 1, pick.step)))
        return found


def _of_arrays(arrays: Mapping[str, np.ndarray], wanted: Sequence[str], sample_rate_hz: float | None) -> Sliced:
    described = {name: variables.Variable(each.shape, each.dtype.kind) for name, each in arrays.items()}
    chosen = variables.choose(described, wanted)
    length, receivers = variables.measure({name: described[name] for name in chosen})
    columns = [np.moveaxis(arrays[name], int(np.argmax(arrays[name].shape)), 0).reshape(length, -1) for name in chosen]
    rate = variables.sample_rate(described, arrays.__getitem__, sample_rate_hz)
    return Sliced(lambda part: [each[part] for each in columns], length, receivers, rate)


@dataclass(frozen=True)
class NpyFile(FileSource):
    sample_rate_hz: float | None

    @contextmanager
    def open(self) -> Iterator[Signal]:
        try:
            array = np.lib.format.open_memmap(local(self.content), "r")  # it refuses pickled objects
        except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise DamagedError(f"truncated, or not a .npy file of numbers: {error}") from error
        signal = _of_arrays({"an array": np.asarray(array)}, (), self.sample_rate_hz)
        try:
            yield signal
        finally:
            del array, signal.at  # unmaps the file, which Windows requires before it is deleted


@dataclass(frozen=True)
class MatFile(FileSource):
    """Any version. Before v7.3 a file can only be loaded whole."""

    variables: tuple[str, ...]
    sample_rate_hz: float | None

    def is_slow_to_open(self) -> bool:
        import h5py

        return not h5py.is_hdf5(local(self.content))

    @contextmanager
    def open(self) -> Iterator[Signal]:
        from uavbench.formats.hdf5 import Hdf5File

        if self.is_slow_to_open():
            yield _of_arrays(self._load(), self.variables, self.sample_rate_hz)
            return
        with Hdf5File(self.content, self.variables, self.sample_rate_hz).open() as signal:
            yield signal

    def _load(self) -> dict[str, np.ndarray]:
        from scipy.io import matlab

        with local(self.content).open("rb") as file:
            try:
                classes = {name: kind for name, _, kind in matlab.whosmat(file)}
                loaded = matlab.loadmat(file)
            except (matlab.MatReadError, ValueError, TypeError, LookupError, NotImplementedError, zlib.error) as error:
                raise DamagedError(f"truncated, corrupt or not a MAT file: {error}") from error
        found: dict[str, object] = {}
        for name, kind in classes.items():
            if kind == "struct" and loaded[name].size == 1:
                found |= {f"{name}.{field}": loaded[name].flat[0][field] for field in loaded[name].dtype.names or ()}
            elif kind in ("double", "single") and loaded[name].dtype.kind in "iu":
                found[name] = loaded[name].astype(kind)  # MATLAB stores whole numbers in the smallest type
            elif re.fullmatch(r"int\d+", kind) and loaded[name].dtype.kind == "c":
                found[name] = loaded[name] / 2 ** (int(kind[3:]) - 1)
            elif kind != "logical":
                found[name] = loaded.get(name)
        return {name: each for name, each in found.items() if isinstance(each, np.ndarray)}


@dataclass(frozen=True)
class WavFile(FileSource):
    """Its channels are I and Q of each receiver in turn."""

    @contextmanager
    def open(self) -> Iterator[Signal]:
        import soundfile

        try:
            with local(self.content).open("rb") as raw, soundfile.SoundFile(raw) as file:
                width = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}.get(file.subtype)
                if not width or file.channels % 2:
                    raise DamagedError(f"it has {file.channels} {file.subtype} channels; I/Q needs pairs, uncompressed")
                if re.search(r"data : \d+ \(should be|does not match", file.extra_info):
                    raise DamagedError("truncated: it is shorter than its header says")
                if local(self.content).stat().st_size - file.frames * file.channels * width > MAX_WAV_EXTRAS:
                    raise DamagedError("it is much longer than its header says; the recorder may not have closed it")

                def at(part: slice) -> list[np.ndarray]:
                    file.seek(part.start)
                    values = file.read(part.stop - part.start, "float32")[:: part.step]
                    return [values + np.float32(1 / 256) if width == 1 else values]  # zero is at 127.5, as in cu8

                yield Sliced(at, file.frames, file.channels // 2, float(file.samplerate))
        except soundfile.LibsndfileError as error:
            raise DamagedError(f"truncated, corrupt or not a WAV file: {error.error_string}") from error
