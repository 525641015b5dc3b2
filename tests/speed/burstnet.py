"""BurstNet's costs beside those of the papers' models on our own fast paths, and `predict` beside real time."""

import os

import numpy as np

import uavbench
from tests import replicas
from tests.speed import mrs_net
from tests.speed.timing import Comparison, best, python
from uavbench.models.base import build
from uavbench.models.recipe import load_model

RECORDING_S = 10


def compare(folder):
    os.environ["UAVBENCH_HOME"] = str(folder)
    store = uavbench.prepare("simulated", view="blocks")
    theirs, ours = uavbench.evaluate("openset-4k6u", store, ["ge-osr", "burstnet"], budget="cpu", set={"max_runs": 1})
    yield Comparison("`burstnet`, one `cpu` training", "`ge-osr`", theirs.train_seconds, ours.train_seconds, 3)

    large, x = mrs_net._model(), mrs_net._slices(1)
    task = large.task.model_copy(update={"recipe": load_model("burstnet", large.task.budget), "block_length": 131_072})
    small = build(task, large.device)
    times = [best(lambda model=model: model.infer(x), rounds=rounds)[0] for model, rounds in ((large, 5), (small, 100))]
    yield Comparison(f"`burstnet` ({small.parameters:,} parameters), one slice", "full-size `mrs-net`", *times, 50)

    model = uavbench.train(store, out=folder / "model", budget="smoke")
    busy = replicas.tone(10**7, 0.1) + replicas.noise(10**7)  # no segment is idle, so each reaches the model
    with (folder / "capture").open("wb") as file:
        file.writelines([(1000 * busy.view(np.float32)).astype(np.int16).tobytes()] * 10 * RECORDING_S)
    words = "predict", model, folder / "capture", "--format", "ci16", "--sample-rate", 100e6
    (time,) = best(lambda: python("-m", "uavbench", *words), rounds=2)
    yield Comparison(
        f"`predict`, {RECORDING_S} s of ci16 at 100 MS/s, start-up included", "real time", RECORDING_S, time, 1
    )
