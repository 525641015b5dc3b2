"""Whole commands on a board of 200 entries, each with as many predictions as an open-set protocol can have."""

import os

import numpy as np

import uavbench
from tests.speed.timing import Comparison, python, seconds

ENTRIES, LIMIT_S = 200, 30


def compare(folder):
    os.environ["UAVBENCH_HOME"] = str(folder)
    store = uavbench.prepare("simulated", view="blocks", set={"session_s": 0.7})
    table = uavbench.evaluate("openset-4k6u", store, "chance").predictions
    random = np.random.default_rng(0)
    for number in range(1, ENTRIES):
        skill = random.random()
        predicted = table["label"].where(table["is_known"] & (random.random(len(table)) < skill), table["predicted"])
        entry = table.assign(predicted=predicted, score=random.normal(3 * skill * table["is_known"]))
        uavbench.evaluate("openset-4k6u", store, predictions=entry, name=f"entry-{number}")
    uavbench.publish(folder / "results", boards := folder / "boards")
    commands = ("verify", boards), ("leaderboard", boards, "--format", "html")
    spent = seconds(lambda: [python("-m", "uavbench", *words) for words in commands])
    work = f"`verify` and the site, {ENTRIES} entries of {len(table):,} predictions"
    yield Comparison(work, "the time allowed", LIMIT_S, spent, 1)
