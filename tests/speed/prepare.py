"""Whole commands, start-up included, on files in the page cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests import replicas
from tests.speed.timing import Comparison, best, python
from uavbench import jobs


def compare(folder):
    out, workers = folder / "out", jobs.cores()

    def clear():
        shutil.rmtree(out, ignore_errors=True)
        os.sync()

    def ours(*words):
        return lambda: python("-m", "uavbench", "prepare", *words, "--out", out)

    source = folder / "dronerfa"
    for number in range(2 * workers):
        replicas.dronerfa(
            source / f"T{1 + number // 16 % 9:04b}_D00_S{number % 16:04b}.mat",
            160_000_000,
            seed=number,
            distinct_chunks=500,
        )
    views = {"resampled": 3, "blocks": 12}
    baseline, *times = best(
        lambda: python(Path(__file__).with_name("stride_script.py"), source, out, workers),
        *(ours("dronerfa", "--source", source, "--view", view, "--workers", workers) for view in views),
        before=clear,
        rounds=2,
    )
    for (view, target), time in zip(views.items(), times):
        work = f"prepare {2 * workers} full-size DroneRFa replicas, `{view}`, {workers} workers"
        yield Comparison(work, "h5py slices + stride", baseline, time, target)
    shutil.rmtree(source)

    source = folder / "sigmf"
    for number in range(8):
        samples = np.random.default_rng(number).integers(-900, 900, 2 * 2**24, np.int16)
        replicas.sigmf(source / "ab"[number % 2] / str(number), samples, "ci16_le", 10e6)
    iqforge = [Path(sys.executable).with_name("iqforge"), "build", source, "-o", out, "--labels=dirname"]
    slices = ("captures", "--source", source, "--view", "slices", "--set", "points=4096", "--workers")
    baseline, alone, together = best(
        lambda: subprocess.run([*iqforge, "--window=4096", "--stride=4096"], check=True, capture_output=True),
        ours(*slices, 1),
        ours(*slices, workers),
        before=clear,
        rounds=5,
    )
    yield Comparison(
        "prepare 0.5 GB of SigMF ci16, 4096-sample `slices`, 1 worker", "`iqforge build`", baseline, alone, 3
    )
    yield Comparison(f"the same, {workers} workers", "`iqforge build`, which has one", baseline, together, None)
