"""What each paper would cost on this machine at the `paper` budget: `python -m tests.speed.costs`.

It times a step of each model as `reproduce` does, on simulated stores whose segments have the real ones' shape, and
scales the forecast to the real number of segments. GE-OSR's data is private, so its figure is the stand-in's own.
"""

import os
import tempfile
from itertools import groupby

import uavbench
from uavbench import console
from uavbench.evaluation.rehearsal import rehearse
from uavbench.reports.papers import reproduce
from uavbench.reports.papers.item import load_items

STORES = {"simulated": {"view": "slices", "set": {"per_recording": 4}}, "simulated-noisy": {}, "simulated-units": {}}

if __name__ == "__main__":
    print("| Paper | Data | Trainings | Time |\n|---|---|--:|--:|")
    for paper in ("ge-osr", "mrs-net"):
        items = sorted((each for each in load_items(paper)[1] if each.trains), key=lambda each: each.data.stand_in)
        for data, same in groupby(items, key=lambda each: each.data):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["UAVBENCH_HOME"] = folder
                store = uavbench.prepare(data.stand_in, **STORES[data.stand_in])
                planned = [reproduce._plan(item, store, "paper", "auto", {}) for item in same]
                jobs = [job for each in planned for evaluation in each.values() for job in evaluation.jobs]
                seconds = rehearse(jobs, forecast=True) * (data.own_segments / len(store) or 1)
                trainings = len({job.key for job in jobs})
                print(
                    f"| {paper} | {data.own or data.stand_in} | {trainings} | {console.duration(seconds)} |", flush=True
                )
