"""Files laid out as the real ones are, for tests and benchmarks."""

import json
import zlib

import h5py
import numpy as np

DRONERFA_VARIABLES = ("RF0_I", "RF0_Q", "RF1_I", "RF1_Q")
CHUNK = 8191
BLOCK = 10_000_000
MAT_HEADER = b"MATLAB 7.3 MAT-file, Platform: PCWIN64, Created on: Mon May  8 21:00:00 2023 HDF5 schema 1.00 ."


def dronerfa(path, samples=2_000_000, seed=0, distinct_chunks=23):
    """MAT v7.3 with four gzipped (1, N) float64 vectors of integers / 32768, zero at the start of each 10 M block.

    Compressing is slow, so a few distinct chunks are written over and over in a random order.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    pool = np.round(random.normal(0, 25, (distinct_chunks, CHUNK))) / 32768
    packed = [zlib.compress(chunk.tobytes(), 3) for chunk in pool]
    with h5py.File(path, "w", userblock_size=512) as file:
        for name in DRONERFA_VARIABLES:
            vector = file.create_dataset(name, (1, samples), "<f8", chunks=(1, CHUNK), compression=3)
            vector.attrs["MATLAB_class"] = np.bytes_("double")
            for first in range(0, samples, CHUNK):
                vector.id.write_direct_chunk((0, first), packed[random.integers(distinct_chunks)])
            for first in range(0, samples, BLOCK):
                vector[0, first : first + 25] = 0
    with path.open("r+b") as file:
        file.write(MAT_HEADER.ljust(124) + b"\x00\x02IM")
    return path


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(2 * count, np.float32).view(np.complex64) / np.float32(2**0.5)


def tone(count, cycles_per_sample):
    return np.exp(2j * np.pi * cycles_per_sample * np.arange(count)).astype(np.complex64)


def raw(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples.tofile(path)
    return path


def sigmf(stem, samples, datatype="cf32_le", rate=1e6, starts=(0,), **fields):
    raw(stem.with_suffix(".sigmf-data"), samples)
    meta = {
        "global": {"core:datatype": datatype, "core:sample_rate": rate, "core:version": "1.0.0"}
        | {f"core:{name}": value for name, value in fields.items()},
        "captures": [{"core:sample_start": start} for start in starts],
        "annotations": [],
    }
    stem.with_suffix(".sigmf-meta").write_text(json.dumps(meta))
    return stem


def update_sigmf(stem, **sections):
    """Replace sections of the metadata of the recording `stem`, and return the metadata's path."""
    path = stem.with_suffix(".sigmf-meta")
    path.write_text(json.dumps(json.loads(path.read_text()) | sections))
    return path


def tones(folder, classes=6, files=3, samples=40_960):
    """An easy problem: a folder for each class, each a tone of its own in noise, as cf32."""
    for label in range(classes):
        for number in range(files):
            signal = tone(samples, 0.03 + 0.07 * label) + 0.3 * noise(samples, seed=100 * label + number)
            raw(folder / f"class{label}" / f"{number}.iq", signal)
    return folder


def mat73(path, compression=3, **variables):
    """MAT v7.3, from arrays in h5py's shapes. Text is uint16, and complex numbers are a compound type."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            is_text = isinstance(value, str)
            value = np.array([[ord(each)] for each in value], np.uint16) if is_text else np.atleast_2d(value)
            if value.dtype.kind == "c":
                value = np.rec.fromarrays([value.real, value.imag], names="real,imag")
            chunks = tuple(min(size, 16_384) for size in value.shape)
            layout = {"chunks": chunks, "compression": compression} if value.size > 1000 and compression else {}
            file.create_dataset(name, data=value, **layout).attrs["MATLAB_class"] = np.bytes_(
                "char" if is_text else "single"
            )
    with path.open("r+b") as file:
        file.write(MAT_HEADER.ljust(124) + b"\x00\x02IM")
    return path


def real_row(path, values):
    """One of DroneRF's files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(",".join(f"{each:.6f}" for each in values.tolist()) + "\n")
    return path
