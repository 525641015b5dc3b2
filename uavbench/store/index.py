"""`segments.parquet`: a row for each segment. Its pages have checksums, and its footer a spare manifest."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uavbench.files import atomic
from uavbench.store.manifest import Manifest
from uavbench.store.parts import Facts, Rows
from uavbench.store.work import segment_keys

FILE = "segments.parquet"
_SPARE = b"uavbench manifest"


def write(path: Path, manifest: Manifest, rows: Mapping[str, Rows], manifest_text: str) -> None:
    table = build(manifest, rows)
    repeating = [name for name in table.column_names if not name.startswith(("segment", "power_"))]
    with (
        atomic(path) as draft,
        pq.ParquetWriter(draft, table.schema, write_page_checksum=True, use_dictionary=repeating) as writer,
    ):
        writer.write_table(table)
        writer.add_key_value_metadata({_SPARE: base64.b64encode(zlib.compress(manifest_text.encode(), 1))})


def read(data: bytes, columns: list[str] | None = None) -> pa.Table:
    """Raises `ValueError` if it is damaged."""
    try:
        table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read(columns)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(str(error).strip()) from error
    if columns is None and "center_frequency_hz" not in table.column_names:  # format version 1
        position = table.schema.get_field_index("receiver") + 1
        return table.add_column(position, "center_frequency_hz", pa.nulls(table.num_rows, pa.float64()))
    return table


def spare_manifest(path: Path) -> bytes | None:
    """None if it is damaged, or the store was made before 0.2.0."""
    try:
        return zlib.decompress(base64.b64decode(pq.read_metadata(path).metadata[_SPARE]))
    except pa.ArrowException, OSError, ValueError, KeyError, TypeError, zlib.error:
        return None


def build(manifest: Manifest, rows: Mapping[str, Rows]) -> pa.Table:
    parts = [(name, entry.labels, part) for name, entry in manifest.recordings.items() for part in entry.parts]
    names, labels, part_names = zip(*parts)
    starts = [rows[part].facts.start for part in part_names]
    counts = [each.size for each in starts]
    keys = np.concatenate([segment_keys(name, each) for name, each in zip(names, starts)])
    start, active, power, _ = Facts.joined(rows[part].facts for part in part_names)

    def optional(values: Sequence[float | None]) -> pa.Array:
        numbers = np.repeat(np.array(values, np.float64), counts)
        return _numbers(numbers, valid=~np.isnan(numbers))

    # The prefix keeps a spreadsheet from reading an id as a number.
    ids = ("s" + keys.astype(">u8").tobytes().hex(" ", 8).replace(" ", "s")).encode()
    columns = {
        "segment": _text(ids, np.full(keys.size, 17)),
        "part": _repeated_text(part_names, counts),
        "row": _numbers(np.concatenate([np.arange(count) for count in counts])),
        "label": _repeated_text([each.label for each in labels], counts),
        "recording": _repeated_text(names, counts),
        "session": _repeated_text([each.session for each in labels], counts),
        "start": _numbers(start),
        "distance": _repeated_text([each.distance for each in labels], counts),
        "distance_m": optional([each.distance_m for each in labels]),
        "day": optional([each.day for each in labels]),
        "source_snr_db": optional([each.source_snr_db for each in labels]),
        "added_snr_db": optional([manifest.recipe.snr_db] * len(parts)),
        "receiver": _numbers(np.repeat([each.receiver for each in labels], counts)),
        "center_frequency_hz": optional([recording.center_frequency_hz for recording in labels]),
    }
    for receiver in range(active.shape[1]):
        columns[f"active_{receiver}"] = pa.Array.from_buffers(pa.bool_(), keys.size, [None, _bits(active[:, receiver])])
        columns[f"power_{receiver}"] = _numbers(np.ascontiguousarray(power[:, receiver]))
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


# Columns are built from buffers because `pa.array` imports pandas, which would double the time of a small `prepare`.


def _bits(flags: np.ndarray | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def _numbers(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [_bits(valid), pa.py_buffer(values)])


def _text(data: bytes, lengths: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    return pa.Array.from_buffers(pa.large_string(), lengths.size, [_bits(valid), *map(pa.py_buffer, (offsets, data))])


def _repeated_text(values: Sequence[str | None], counts: list[int]) -> pa.Array:
    encoded = [(value or "").encode(errors="backslashreplace") for value in values]
    lengths = np.repeat([len(each) for each in encoded], counts)
    return _text(b"".join(each * count for each, count in zip(encoded, counts)), lengths, valid=lengths > 0)
