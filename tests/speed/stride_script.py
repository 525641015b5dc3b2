"""The baseline for DroneRFa: h5py slices and a stride, a file to each process. Usage: SOURCE OUT WORKERS."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np


def convert(path, out):
    segments = []
    with h5py.File(path) as file:
        vectors = [file[name] for name in ("RF0_I", "RF0_Q", "RF1_I", "RF1_Q")]
        for start in range(0, vectors[0].shape[1], 1_000_000):
            x = np.array([vector[0, start : start + 1_000_000][::244][:4096] for vector in vectors]).reshape(2, 2, -1)
            x -= x.mean(axis=2, keepdims=True)
            x /= np.sqrt(2 * np.mean(x**2, axis=(1, 2), keepdims=True))
            segments.append(x.reshape(4, -1).astype(np.float32))
    np.save(out / path.stem, segments)


if __name__ == "__main__":
    paths, out = sorted(Path(sys.argv[1]).glob("*.mat")), Path(sys.argv[2])
    out.mkdir()
    with ProcessPoolExecutor(int(sys.argv[3])) as pool:
        list(pool.map(convert, paths, [out] * len(paths)))
