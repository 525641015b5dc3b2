"""Noisy segments a second that reach a model which does nothing: `python -m tests.speed.loading`."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import uavbench
from tests import replicas
from tests.speed.timing import best, seconds

SEGMENT_COUNT, EPOCH_COUNT = 50_000, 100


class Idle(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(classes))

    def forward(self, x):
        return self.bias.expand(len(x), -1)


def measure_loading(directory):
    replicas.tones(directory / "source", classes=4, files=5, samples=4096 * SEGMENT_COUNT // 20)
    options = {"format": "cf32", "sample_rate": 409_600}
    store = uavbench.prepare("captures", directory / "source", directory / "store", **options)
    overrides = {"runs": 1, "snr_db": 0}
    model = f"{__file__}:Idle"
    result = uavbench.evaluate("closed-622", store, model, directory / "out", set=overrides | {"epochs": EPOCH_COUNT})
    (run,) = result.runs
    count = run.segments["train"] + run.segments["val"]
    epoch_seconds = [epoch["seconds"] for epoch in run.notes["history"]]
    print(f"{count:,} training and validation segments, {count * 4 * 2 * 4096 / 1e9:.1f} GB, {result.hardware}")
    print(f"first epoch: {count / epoch_seconds[0]:,.0f} segments/s")
    print(f"later epochs, median: {count / np.median(epoch_seconds[1:]):,.0f} segments/s")
    print(f"all {EPOCH_COUNT} epochs: {count * EPOCH_COUNT / run.train_seconds:,.0f} segments/s")
    dataset = uavbench.torch_dataset("closed-622", store, set=overrides)

    def iterate_epoch():
        for _ in DataLoader(dataset, batch_size=128, shuffle=True):
            pass

    seconds(iterate_epoch)
    print(f"torch_dataset in a DataLoader, later epochs: {len(dataset) / best(iterate_epoch)[0]:,.0f} segments/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["UAVBENCH_HOME"] = name
        measure_loading(Path(name))
