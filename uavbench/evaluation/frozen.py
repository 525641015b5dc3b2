"""The splits and labels that a result is scored against, and the checks that need nothing else."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from uavbench import recipes
from uavbench.errors import UavbenchError, some
from uavbench.protocols.split import Run

FACTS = ["label", "is_known", "session", "distance", "distance_m", "source_snr_db"]
KEY = ["run", "segment"]
HASHED_ROWS = 1 << 16


def facts(index: pd.DataFrame, run: Run, rows: np.ndarray, more: Sequence[str] = ()) -> pd.DataFrame:
    columns = [*KEY, *FACTS, *more]
    table = index.filter(columns).iloc[rows].reset_index(drop=True)
    return table.assign(run=run.number, is_known=table["label"].isin(run.known))[columns]


def freeze(index: pd.DataFrame, runs: Sequence[Run], more: Sequence[str] = ()) -> pd.DataFrame:
    parts = (facts(index, run, rows, more).assign(role=role) for run in runs for role, rows in run.roles().items())
    return pd.concat(parts, ignore_index=True)


def repeat_for_seeds(splits: pd.DataFrame, num_seeds: int) -> pd.DataFrame:
    """Return `splits` once for each seed. With R splits, the run `seed_index * R + r` uses the split `r`."""
    split_count = splits["run"].max() + 1
    copies = [splits.assign(run=splits["run"] + seed_index * split_count) for seed_index in range(num_seeds)]
    return pd.concat(copies, ignore_index=True)


def digest(table: pd.DataFrame) -> str:
    """A hash of the values alone, which no library's way of storing them can move."""
    found = hashlib.sha256()
    for name, column in sorted(table.items()):
        found.update(name.encode())
        if column.dtype.kind in "biuf":
            found.update(np.nan_to_num(column.to_numpy(float), nan=-math.pi).astype("<f8").tobytes())
        else:
            for piece in _as_json(column):
                found.update(piece)
    return found.hexdigest()[:32]


def _as_json(column: pd.Series) -> Iterator[bytes | memoryview]:
    """What `json.dumps` makes of its values as a list, with each distinct one encoded once."""
    codes, values = column.factorize()
    lines = json.dumps([None, *values.to_numpy(object).tolist()], separators=("\n, ", ""), default=repr)
    texts = pa.array(f", {lines[1:-1]}".split("\n"), pa.large_binary())
    yield b"["
    for first in range(0, codes.size, HASHED_ROWS):
        taken = texts.take(codes[first : first + HASHED_ROWS] + 1)
        yield memoryview(taken.buffers()[2])[0 if first else 2 : taken.total_values_length]
    yield b"]"


def checksum(result: recipes.Table, predictions: pd.DataFrame) -> str:
    """Of all of `result.json` but the checksum itself, and of the predictions."""
    return recipes.digest({name: value for name, value in result.items() if name != "checksum"}, digest(predictions))


def known_classes(splits: pd.DataFrame) -> dict[int, list[str]]:
    known = splits[["run", "label", "is_known"]].drop_duplicates().query("is_known")
    return {run: sorted(labels) for run, labels in known.groupby("run")["label"]}


def align(table: pd.DataFrame, splits: pd.DataFrame) -> pd.DataFrame:
    """`table` in the order of the test segments, if it has one valid prediction for each and nothing else."""
    test = splits[splits["role"] == "test"]
    given, wanted = (pd.MultiIndex.from_frame(each[KEY]) for each in (table, test))
    classes = {(run, name) for run, names in known_classes(splits).items() for name in names}
    invalid = ~pd.MultiIndex.from_frame(table[["run", "predicted"]]).isin(classes) & given.isin(wanted)
    faults = {
        "missing": test[~wanted.isin(given)],
        "repeated": table[given.duplicated()],
        "foreign, not in their run's test set": table[~given.isin(wanted)],
        f"given a class that is not known in their run ({some(map(repr, table['predicted'][invalid].unique()), 5)})": (
            table[invalid]
        ),
        "given a score that is not a finite number": table[~np.isfinite(table["score"].to_numpy(float))],
    }
    problems = [
        f"{len(rows):,} segments are {fault}: "
        + some((f"{segment} (run {run})" for run, segment in rows[KEY].head(3).to_numpy()), 3)
        + ", ..." * (len(rows) > 3)
        for fault, rows in faults.items()
        if len(rows)
    ]
    if problems:
        raise UavbenchError("; ".join(problems))
    return table.iloc[given.get_indexer(wanted)].reset_index(drop=True)


def shared_between_roles(splits: pd.DataFrame, column: str) -> list[str]:
    """The values of `column` that some run has in more than one role."""
    roles = splits.groupby(["run", column])["role"].nunique()
    return sorted(set(roles.index[roles > 1].get_level_values(1)))
