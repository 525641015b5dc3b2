"""One shuffled pass over the same values, warm, on one thread."""

import h5py
import numpy as np

import uavbench
from tests import replicas
from tests.speed.timing import Comparison, best


def compare(folder):
    for number in range(40):
        replicas.raw(folder / "source" / "a" / f"{number}.iq", replicas.noise(2**21, number))
    for points, batch in ((4096, 128), (131_072, 16)):
        options = {"view": "slices", "format": "cf32", "sample_rate": 1e6, "set": {"points": points}}
        store = uavbench.prepare("captures", folder / "source", folder / str(points), **options)
        yield _compare(store, folder / f"{points}.h5", batch)


def _compare(store, path, batch):
    batches = np.random.default_rng(0).permutation(len(store)).reshape(-1, batch)
    with h5py.File(path, "w") as file:
        file["x"] = store.read(slice(None))
    with h5py.File(path) as file:
        dataset = file["x"]

        def baseline():
            for rows in batches:
                np.stack([dataset[row] for row in rows.tolist()])

        def ours():
            for rows in batches:
                store.read(rows)

        work = f"shuffled `store.read`, {len(store):,} segments of 2 x {store.points:,}"
        return Comparison(work, "h5py, item by item", *best(baseline, ours, rounds=7), 2)
