"""`splits`: a protocol's runs as a table, and as arrays for models in other frameworks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from uavbench import console, recipes
from uavbench.errors import UavbenchError
from uavbench.evaluation.choice import Applied, choose
from uavbench.files import PathLike, atomic, list_names, pending, require_replaceable, write_text
from uavbench.models.recipe import load_budget, load_model
from uavbench.models.segments import Segments
from uavbench.protocols.recipe import Protocol, load_protocol
from uavbench.protocols.split import ROLES
from uavbench.recipes import Changes
from uavbench.schema import Document
from uavbench.store.reader import Store

ALL_RECEIVERS = -1
COLUMNS = ["run", "segment", "role", "is_known", "receiver", "snr_db", "noise_seed", "seed"]


class Header(Document):
    FORMAT = "uavbench splits"
    VERSION = 1

    protocol: Protocol
    leaky: bool
    simulated: bool
    fingerprint: str


def applied_protocol(protocol: PathLike, store: PathLike | Store | None, changes: Changes) -> Applied:
    """Without a store, the one that the protocol's reference model would take."""
    table = recipes.change({"protocol": load_protocol(protocol).table()}, changes)["protocol"]
    resolved = Protocol.parse(table, "The protocol")
    return choose(resolved, store, [], load_model(resolved.reference_model, load_budget("paper")).views[0])


def splits(
    protocol: PathLike,
    store: PathLike | Store | None = None,
    out: PathLike | None = None,
    *,
    arrays: PathLike | None = None,
    set: Changes = None,
) -> pd.DataFrame:
    """Return a row for each segment of each run of `protocol` on `store`.

    Args:
        protocol: A name or a recipe file.
        store: By default, the one prepared store that fits.
        out: A Parquet file to write. It may replace only a file that `splits` wrote.
        arrays: A directory for the model inputs. It must be new, empty, or from the same splits.
        set: Overrides of the protocol's fields.
    """
    output_path, array_directory = (None if path is None else Path(path).expanduser() for path in (out, arrays))
    if output_path:
        require_replaceable(output_path, "a file from `uavbench splits`", _is_splits_file)
    applied = applied_protocol(protocol, store, set)
    applied.announce()
    resolved = applied.protocol
    manifest = applied.store.manifest
    header = Header(
        protocol=resolved, leaky=resolved.leaky, simulated=applied.store.simulated, fingerprint=manifest.fingerprint
    )
    table = split_table(applied)
    if array_directory:
        _claim_directory(array_directory, header)
    if output_path:
        saved = pa.Table.from_pandas(table, preserve_index=False)
        with atomic(output_path) as draft:
            pq.write_table(saved.replace_schema_metadata({**saved.schema.metadata, b"uavbench": header.dumps()}), draft)
    if array_directory:
        _write_arrays(applied, array_directory)
    return table


def _is_splits_file(path: Path) -> bool:
    """A table that was read, extended and saved again may keep the header, so the columns must match too."""
    try:
        schema = pq.read_schema(path)
        return schema.names == COLUMNS and json.loads(schema.metadata[b"uavbench"])["format"] == Header.FORMAT
    except pa.ArrowException, OSError, LookupError, TypeError, ValueError:
        return False


def split_table(applied: Applied) -> pd.DataFrame:
    index, protocol = applied.store.index, applied.protocol
    codes, names = index["label"].factorize()
    pieces = [(run, role, rows) for run in applied.runs for role, rows in enumerate(run.roles().values())]
    rows = np.concatenate([rows for _, _, rows in pieces])
    counts = [rows.size for _, _, rows in pieces]
    snr_db = applied.store.manifest.recipe.snr_db if protocol.snr_db is None else protocol.snr_db
    columns = {
        "run": np.repeat([run.number for run, _, _ in pieces], counts),
        "segment": index["segment"].array.take(rows),
        "role": pd.array(ROLES, dtype=index["segment"].dtype).take(np.repeat([role for _, role, _ in pieces], counts)),
        "is_known": np.concatenate([names.isin(run.known)[codes[rows]] for run, _, rows in pieces]),
        "receiver": index["receiver"].to_numpy()[rows] if protocol.receiver == "signal" else ALL_RECEIVERS,
        "snr_db": np.nan if snr_db is None else snr_db,
        "noise_seed": protocol.noise_seed,
        "seed": np.repeat([run.seed for run, _, _ in pieces], counts),
    }
    return pd.DataFrame(columns, copy=False)


def _save_array(path: Path, array: np.ndarray) -> None:
    """Replace `path` atomically: truncating it in place would break a reader that has mapped it."""
    with atomic(path) as draft:
        np.save(draft, array)


def _claim_directory(directory: Path, header: Header) -> None:
    header_path = directory / "splits.json"
    is_occupied = directory.is_file() or list_names(directory) - {pending(header_path).name}
    if is_occupied and not (header_path.exists() and Header.read(header_path) == header):
        raise UavbenchError(f"{directory} holds other files. Give --arrays a new or empty folder.")
    header.write(header_path)


def _write_arrays(applied: Applied, folder: Path) -> None:
    index = applied.store.index
    feed = applied.feed()
    total = sum(rows.size for run in applied.runs for rows in run.roles().values())
    with console.progress("Writing arrays", total) as advance:
        for run in applied.runs:
            write_text(folder / f"run-{run.number}" / "classes.json", pd.Series(run.known).to_json(orient="values"))
            for role, rows in run.roles().items():
                stem = folder / f"run-{run.number}" / role
                with atomic(Path(f"{stem}_x.npy")) as draft, draft.open("wb") as file:
                    shape = (rows.size, *feed.shape)
                    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
                    for batch in Segments(feed, rows).batches():
                        file.write(batch.data)
                        advance(len(batch))
                _save_array(Path(f"{stem}_segment.npy"), index["segment"].iloc[rows].to_numpy(str))
                if role != "test":
                    _save_array(Path(f"{stem}_y.npy"), applied.store.class_numbers(rows, run.known))
