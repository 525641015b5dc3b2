"""How BurstNet's designs are compared without test data or unknown classes.

`python -m tests.speed.burstnet_development STORE [KEY=VALUE]...` leaves a known class of each `openset-4k6u` run out
of training, and prints the OSCR on the others' validation segments, with that class standing in for an unknown.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from uavbench import metrics
from uavbench.evaluation.planning import plan
from uavbench.models.base import Workspace, build

if __name__ == "__main__":
    (evaluation,) = plan("openset-4k6u", sys.argv[1], ["burstnet"], None, "cpu", "cpu", sys.argv[2:])
    labels, found = evaluation.applied.store.index["label"].to_numpy(), []
    for job in evaluation.jobs:
        left_out, seen = job.run.known[job.run.number % 4], np.r_[job.run.train, job.run.val]
        run = replace(job.run, known=[name for name in job.run.known if name != left_out])
        train, val = (job.labelled(run, rows[labels[rows] != left_out]) for rows in (run.train, run.val))
        model = build(job.task.model_copy(update={"classes": run.known}), "cpu")
        with tempfile.TemporaryDirectory() as folder:
            model.fit(train, val, Workspace(Path(folder), Path(folder)))
        known, unknown = model.predict(val), model.predict(job.labelled(run, seen[labels[seen] == left_out]))
        oscr = metrics.oscr(known.score, known.logits.argmax(axis=1) == val.labels, unknown.score)
        found.append((100 * oscr, model.network.judge.share.item()))
    oscr, shares = np.transpose(found)
    print(*sys.argv[1:], f"OSCR {oscr.mean():.1f} {oscr.round(1)}, place shares {shares}")
