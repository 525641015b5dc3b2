"""A reduced MRS-Net on simulated data, trained on the fast path and as the paper writes it.

`python -m tests.speed.same_accuracy` prints each fold's balanced accuracy. Both start from the same weights and see the
same batches. The plain one uses stock float32 layers, and a teacher from `torch.linalg.eigh`.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import uavbench
from tests.models import plain_mrs_net as plain
from uavbench.evaluation.planning import plan
from uavbench.models.base import Workspace, build
from uavbench.models.network import Forward, Network
from uavbench.models.training import Trainer

SIZES = (128, 256, 512)


class Plain(Network):
    def __init__(self, task):
        super().__init__(task)
        self.background = task.classes.index("background")
        self.stock = plain.PlainMrsNet(task.channels, len(task.classes), SIZES, width=0.125, dropout=0)

    def forward(self, x):
        return Forward(*self.stock(x))

    def before_training(self, train, workspace):
        x = torch.from_numpy(train.read())
        quiet = x[train.labels == self.background]
        noise = [sum(plain.logarithms(each, size).mean(dim=(0, 1)) for each in quiet) / len(quiet) for size in SIZES]
        self.taught = torch.stack([plain.teacher(each, SIZES, noise) for each in x])

    def loss(self, batch):
        weight = 0.1 * min(batch.epoch / 10, 1)
        return plain.objective(*self.stock(batch.x), batch.labels, self.taught[batch.positions], weight)


def accuracies(job, folder):
    fast, slow = build(job.task, "cpu"), Trainer(job.task, "cpu", Plain)
    for ours, theirs in zip(fast.network.parameters(), slow.network.parameters(), strict=True):
        theirs.data.copy_(ours)
    train, val, test = (job.labelled(job.run, rows) for rows in job.run.roles().values())
    for name, model in (("fast", fast), ("plain", slow)):
        model.fit(train, val, Workspace(folder / f"{name}-{job.run.number}", folder))
        yield 100 * uavbench.metrics.balanced_accuracy(test.labels, model.predict(test).logits.argmax(axis=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = uavbench.prepare("simulated-noisy", out=folder / "store", set={"snrs_db": [-5, 0, 5, 10, 15]})
        (evaluation,) = plan("cv5-paper", store, ["mrs-net"], None, "cpu", "cpu", {"batch_size": 16}, folder)
        table = np.array([list(accuracies(job, folder)) for job in evaluation.jobs]).T
    for name, folds in zip(("fast", "plain", "difference"), (*table, table[0] - table[1])):
        print(f"{name:10} {folds.mean():.1f} ± {folds.std(ddof=1):.1f}  {folds.round(1)}")
