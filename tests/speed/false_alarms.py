"""`python -m tests.speed.false_alarms`: what `predict` makes of simulated background and of noise that it never saw."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import uavbench
from tests import replicas
from uavbench.use.timeline import IDLE, UNKNOWN

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["UAVBENCH_HOME"] = name
        model = uavbench.train(uavbench.prepare("simulated", view="blocks"), out=Path(name, "model"), budget="cpu")
        other = uavbench.prepare("simulated", out=Path(name, "other"), view="blocks", set={"seed": 1})
        index, rows = other.index, {}
        captures = {"white noise": replicas.noise(5000 * 4096)}
        for label, part in index.groupby("label"):
            x = other.read(part.index, receiver=part["receiver"])
            captures[label] = (x[:, 0] + 1j * x[:, 1]).ravel()
        for label, samples in captures.items():
            # A sparse recording that holds only the samples which the view reads.
            with (path := Path(name, "capture")).open("wb") as file:
                for number, block in enumerate(samples.astype(np.complex64).reshape(-1, 256)):
                    file.seek(8 * (number // 16 * 10**6 + number % 16 * (10**6 - 256) // 15))
                    file.write(block.tobytes())
            decision = uavbench.predict(model, path, format="cf32", sample_rate=100e6)["decision"]
            kinds = decision.where(decision.isin([IDLE, UNKNOWN]), np.where(decision == label, "right", "wrong class"))
            rows[label] = 100 * kinds.value_counts(normalize=True)
        table = pd.DataFrame(rows).T.fillna(0)
        table.loc["drones"] = table.drop(["white noise", "background"]).mean()
        print(table.round(1).to_string())
