"""The usual way to prepare each dataset's `resampled` view: `python dataset_scripts.py KIND SOURCE OUT WORKERS`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

POINTS = 4096


def from_mat(path, names, span):
    with h5py.File(path) as file:
        i, q = (file[name] for name in names)
        for first in range(0, i.size - span + 1, span):
            where = np.s_[first : first + span] if i.shape[1] == 1 else np.s_[:, first : first + span]
            yield [(i[where].ravel()[:: span // POINTS] + 1j * q[where].ravel()[:: span // POINTS])[:POINTS]]


def from_raw(path, span):
    with path.open("rb") as file:
        while (x := np.fromfile(file, np.complex64, span)).size == span:
            yield [x[:: span // POINTS][:POINTS].copy()]


def from_csv(path, span):
    bands = [np.loadtxt(each, np.float32, delimiter=",") for each in (path, str(path).replace("L_", "H_"))]
    for first in range(0, bands[0].size - span + 1, span):
        yield [each[first : first + span : span // POINTS][:POINTS] for each in bands]


KINDS = {
    "drff-r2": ("*.mat", lambda path: from_mat(path, ("RF0_I", "RF0_Q"), 1_000_000)),
    "dronerfb-dir": ("*.mat", lambda path: from_mat(path, "IQ", 800_000)),
    "rfuav": ("*.iq", lambda path: from_raw(path, 1_000_000)),
    "dronedetect": ("*.dat", lambda path: from_raw(path, 600_000)),
    "dronerf": ("*L_*.csv", lambda path: from_csv(path, 400_000)),
}


def prepare(kind, path, out):
    x = np.array(list(KINDS[kind][1](path)), np.complex64)
    x -= x.mean(axis=-1, keepdims=True)
    x /= np.sqrt(np.mean(np.abs(x) ** 2, axis=-1, keepdims=True))
    np.save(out / f"{path.parent.name}-{path.stem}", np.stack([x.real, x.imag], axis=2))


if __name__ == "__main__":
    kind, source, out, workers = sys.argv[1:]
    Path(out).mkdir()
    with ProcessPoolExecutor(int(workers)) as pool:
        for each in [pool.submit(prepare, kind, path, Path(out)) for path in Path(source).rglob(KINDS[kind][0])]:
            each.result()
