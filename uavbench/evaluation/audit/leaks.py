"""What training and test have in common."""

from collections.abc import Iterator

import pandas as pd

from uavbench.errors import some
from uavbench.evaluation import frozen
from uavbench.evaluation.audit import Finding
from uavbench.evaluation.choice import Applied
from uavbench.store import copies


def findings(applied: Applied) -> Iterator[Finding]:
    store = applied.store
    splits = frozen.freeze(store.index, applied.runs, ["recording"])
    yield _sessions(splits)

    identical = copies.identical_recordings(store)
    overlapping, searched = copies.overlapping_sources(store)
    related = identical | overlapping | copies.sharing_segments(store)
    roles = splits[["recording", "run", "role"]].drop_duplicates()
    pairs = pd.DataFrame(sorted(related), columns=["recording", "other"], dtype=roles["recording"].dtype)
    met = pairs.merge(roles).merge(roles.rename(columns={"recording": "other"}), on=["other", "run"])
    leaking = set(map(tuple, met.loc[met["role_x"] != met["role_y"], ["recording", "other"]].to_numpy()))

    check, whole = "Source samples shared between roles", searched == 1 or store.simulated
    if leaking:
        remedy = "Give them one session, or remove one."
        yield Finding(check, "FAILED", f"These recordings share samples: {_named(leaking)}. {remedy}", len(leaking))
    elif whole:
        yield Finding(check, "passed", "No samples are in two roles of a run.", 0)
    else:
        why = (
            "the rest is too large, packed, changed or gone" if searched else "they are packed, changed, moved or gone"
        )
        detail = f"No stored segment is in two roles, but shifted copies were sought in only {searched:.1%}"
        yield Finding(check, "not checked", f"{detail} of the source files' samples: {why}.")

    check = "Duplicate recordings"
    if related:
        kinds = {"Identical": identical, "Partly the same": related - identical}
        detail = " ".join(f"{kind}: {_named(each)}." for kind, each in kinds.items() if each)
        yield Finding(check, "warning", detail, len(related))
    else:
        yield Finding(check, "passed", "No two recordings are identical or share a stored segment.", 0)


def _sessions(splits: pd.DataFrame) -> Finding:
    check = "Sessions shared between roles"
    if splits["session"].isna().any():
        return Finding(check, "not checked", "The dataset does not say which segments were recorded together.")
    if shared := frozen.shared_between_roles(splits, "session"):
        detail = f"{len(shared)} of {splits['session'].nunique()} sessions are in several roles: {some(shared, 3)}."
        return Finding(check, "FAILED", detail, len(shared))
    return Finding(check, "passed", f"None of the {splits['session'].nunique()} sessions is in two roles of a run.", 0)


def _named(pairs: copies.Pairs) -> str:
    return some((f"{a} and {b}" for a, b in sorted(pairs)), 5)
