"""How often `compare` tells two simulated entries apart, on the splits of each family of protocol.

`python -m tests.evaluation.verdicts [TRIAL_COUNT]` prints the figures of docs/evaluation.md.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

from uavbench.evaluation import frozen, statistics
from uavbench.protocols.classes import Listed
from uavbench.protocols.recipe import load_protocol
from uavbench.protocols.split import make_runs

PROTOCOLS = ("closed-622", "cv5", "cross-distance", "cross-day", "openset-4k6u", "closed-622-paper", "cv5-paper")
CLASS_COUNT, SESSIONS_PER_CLASS, SEGMENTS_PER_SESSION = 10, 9, 20
SESSION_STD = 0.5  # of a session's effect on the latent quality of its segments, whose total deviation is 1


def make_test_table(protocol_name):
    """Return the test rows of the protocol's real splits, on an index with three distances and days."""
    session = np.arange(CLASS_COUNT * SESSIONS_PER_CLASS).repeat(SEGMENTS_PER_SESSION)
    index = pd.DataFrame(
        {
            "segment": np.arange(session.size),
            "label": (session // SESSIONS_PER_CLASS).astype(str),
            "session": session,
            "distance": (session % 3).astype(str),
            "distance_m": session % 3,
            "day": session // 3 % 3,
            "source_snr_db": np.nan,
            "receiver": 0,
            "active_0": True,
        }
    )
    keys = np.random.default_rng(0).integers(2**63, size=session.size, dtype=np.uint64)
    splits = frozen.freeze(index, make_runs(load_protocol(protocol_name), index, keys, Listed()))
    return splits.loc[splits["role"] == "test", ["run", "session", "label", "is_known"]].astype({"label": int})


def simulate_entry(random, table, level, seed_std, num_seeds, shared_effects):
    """Return the estimate of an entry's ranking metric, whose expected value is `level`.

    Each run's value deviates by `seed_std`. Half of a session's variance is `shared_effects`, and half the entry's own.
    """
    run, session, label = (table[name].to_numpy() for name in ("run", "session", "label"))
    effects = SESSION_STD * (shared_effects + random.normal(size=shared_effects.size)) / np.sqrt(2)
    quality = effects[session] + np.sqrt(1 - SESSION_STD**2) * random.normal(size=run.size)
    is_open_set = not table["is_known"].all()
    levels = random.normal(level, seed_std, run.max() + 1).clip(0.01, 0.99)[run]
    if is_open_set:  # every known segment is classified correctly, so the OSCR is the AUROC
        score = quality + np.sqrt(2) * special.ndtri(levels) * table["is_known"]
        table = table.assign(predicted=label, score=score)
    else:
        table = table.assign(predicted=np.where(quality < special.ndtri(levels), label, (label + 1) % CLASS_COUNT))
    return statistics.estimates(table, num_seeds)["oscr" if is_open_set else "balanced_accuracy"]


def measure_detection_rates(protocol_name, trial_count, seed_std=0.06, num_seeds=1, gaps=(0, 0.25)):
    """Return, for each true gap, the fraction of `trial_count` independent pairs that are told apart."""
    random, verdicts = np.random.default_rng(1), []
    table = frozen.repeat_for_seeds(make_test_table(protocol_name), num_seeds)
    for _ in range(trial_count):
        shared_effects = random.normal(size=CLASS_COUNT * SESSIONS_PER_CLASS)
        first, *others = (
            simulate_entry(random, table, 0.75 - gap, seed_std, num_seeds, shared_effects) for gap in (0, *gaps)
        )
        verdicts.append([(first - other).differs_from_zero() for other in others])
    return dict(zip(gaps, np.mean(verdicts, axis=0)))


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    for deviation, seeds in ((0.06, 1), (0, 1), (0.06, 3)):
        for name in PROTOCOLS:
            rates = measure_detection_rates(name, count, deviation, seeds, gaps=(0, 0.1, 0.25))
            cells = ", ".join(f"gap {100 * gap:.0f}: {rate:.1%}" for gap, rate in rates.items())
            print(f"{name}, seed_std={deviation}, num_seeds={seeds}: {cells}", flush=True)
