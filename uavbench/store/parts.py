"""Parts on disk: Zarr v3 arrays of one uncompressed chunk, which is therefore also a plain C array to map."""

import base64
import json
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numpy as np

from uavbench import files, recipes
from uavbench.errors import UavbenchError

GROUP = "iq.zarr"
CHUNK = "c.0.0.0"
DTYPE = np.dtype("<f4")
MAX_BYTES = 64 << 20

SCRATCH = ".scratch"
_GROUP_METADATA = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}})
_REQUIRED_KEYS = ("chunk_grid", "chunk_key_encoding", "data_type")  # those whose value may be an object
_NAME = re.compile(r"[0-9a-f]{16}-\d+")


class Facts(NamedTuple):
    """An item a segment."""

    start: np.ndarray  # int64
    active: np.ndarray  # bool, by receiver
    power: np.ndarray  # float32, by receiver
    digest: np.ndarray  # uint64, of the source samples that were read; 0 if simulated or of format version 1

    @classmethod
    def joined(cls, pieces: Iterable[Facts]) -> Facts:
        return cls(*map(np.concatenate, zip(*pieces)))


class Rows(NamedTuple):
    """What a part says about itself, in its Zarr attributes."""

    key: str  # of the recipe and source that it was made from
    crc32: int
    facts: Facts
    anchors: bytes = b""  # an array of `dsp.anchors.DTYPE`, from this part's portion of the source


def name(recording: str, number: int) -> str:
    return f"{recipes.digest(recording)[:16]}-{number}"


def has_group(store: Path) -> bool:
    try:
        found = json.loads((store / GROUP / "zarr.json").read_bytes())
        extensions = (found[key] for key in found.keys() - {"zarr_format", "node_type", "attributes"})
        is_readable = all(value is None or value["must_understand"] is False for value in extensions)
        return is_readable and (found["zarr_format"], found["node_type"]) == (3, "group")
    except FileNotFoundError, ValueError, KeyError, TypeError, AttributeError:
        return False


def create_group(store: Path) -> None:
    if not has_group(store):
        files.write_text(store / GROUP / "zarr.json", _GROUP_METADATA)


@contextmanager
def scratch(store: Path) -> Iterator[None]:
    """Provide the folder in which parts are built, and remove it along with whatever a crash left there."""
    shutil.rmtree(store / SCRATCH, ignore_errors=True)
    (store / SCRATCH).mkdir(exist_ok=True)
    try:
        yield
    finally:
        shutil.rmtree(store / SCRATCH, ignore_errors=True)


def _spare(store: Path) -> Path:
    """A name of one's own, since a cluster may run one job twice at once."""
    return store / SCRATCH / uuid.uuid4().hex


def write(store: Path, part: str, key: str, batches: Iterable[tuple[np.ndarray, Facts]], anchors: bytes) -> Rows:
    """Stream `batches` into a part that appears whole or not at all."""
    draft, crc32, pieces = _spare(store), 0, []
    draft.mkdir()
    with (draft / CHUNK).open("wb") as file:
        for batch, piece in batches:
            data = batch.astype(DTYPE, copy=False).data
            file.write(data)
            crc32 = deflate.crc32(data, crc32)
            pieces.append(piece)
    facts = Facts.joined(pieces)
    own = {"key": key, "crc32": crc32} | {name: each.tolist() for name, each in facts._asdict().items()}
    if not facts.digest.any():
        del own["digest"]
    if anchors:
        own["anchors"] = base64.b64encode(zlib.compress(anchors, 1)).decode()  # zlib adds a checksum
    metadata = _layout([len(facts.start), *batch.shape[1:]]) | {"attributes": {"uavbench": own}}
    (draft / "zarr.json").write_text(json.dumps(metadata), encoding="utf-8")
    remove(store, part)
    files.rename(draft, store / GROUP / part)
    return Rows(key, crc32, facts, anchors)


def move(source_store: Path, store: Path, part: str) -> None:
    """Move `part` from `source_store` into `store`, replacing any part of that name."""
    remove(store, part)
    files.rename(source_store / GROUP / part, store / GROUP / part)


def _layout(shape: list[int]) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": "float32",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        "fill_value": 0.0,
        "dimension_names": ["segment", "channel", "point"],
    }


def _normalize_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return an array's Zarr metadata without the optional entries that do not affect how its chunk is decoded."""

    def is_ignorable(key: str, value: Any) -> bool:
        if key == "dimension_names":
            return value is None or len(value) == len(metadata["shape"])
        if key == "storage_transformers":
            return value == []
        return key not in _REQUIRED_KEYS and isinstance(value, dict) and value.get("must_understand") is False

    def normalize_extension(extension: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in extension.items() if key != "must_understand"}

    normalized = {key: value for key, value in metadata.items() if not is_ignorable(key, value)}
    normalized |= {key: normalize_extension(metadata[key]) for key in ("chunk_grid", "chunk_key_encoding")}
    return normalized | {"codecs": [normalize_extension(codec) for codec in metadata["codecs"]]}


def describe(store: Path, part: str) -> Rows | None:
    """The part's rows, if its metadata is well formed and its chunk has the right size."""
    folder = store / GROUP / part
    try:
        metadata = json.loads((folder / "zarr.json").read_bytes())
        own, shape = metadata.pop("attributes")["uavbench"], metadata["shape"]
        own.setdefault("digest", [0] * len(own["start"]))
        anchors = zlib.decompress(base64.b64decode(own["anchors"])) if "anchors" in own else b""
        with np.errstate(over="ignore"):
            facts = Facts(
                *map(np.array, (own[name] for name in Facts._fields), (np.int64, bool, np.float32, np.uint64))
            )
        rows = Rows(own["key"], own["crc32"], facts, anchors)
        has_layout = _normalize_metadata(metadata) == _normalize_metadata(_layout(shape))
        whole = (folder / CHUNK).stat().st_size == prod(shape) * DTYPE.itemsize
    except FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, OverflowError, zlib.error:
        return None
    fitting = has_layout and facts.start.shape == facts.digest.shape == tuple(shape[:1])
    return rows if whole and fitting and facts.active.shape == facts.power.shape == (shape[0], shape[1] // 2) else None


def checked(store: Path, part: str) -> Rows | None:
    """The same, if its samples also have their checksum."""
    if not (rows := describe(store, part)):
        return None
    crc32 = 0
    with (store / GROUP / part / CHUNK).open("rb", buffering=0) as file:
        while data := file.read(1 << 18):
            crc32 = deflate.crc32(data, crc32)
    return rows if crc32 == rows.crc32 else None


def names(store: Path) -> list[str]:
    return [folder.name for folder in (store / GROUP).glob("*") if _NAME.fullmatch(folder.name)]


def remove(store: Path, part: str) -> None:
    """Take `part` out of the store, if it is there. A reader that has mapped it keeps its samples.

    Windows lets a mapped file be renamed, but neither deleted nor moved with its directory. So the chunk is moved out
    first, and if it cannot be deleted it stays in the scratch directory until a later `prepare`.
    """
    directory = store / GROUP / part
    if not directory.exists():
        return
    with suppress(FileNotFoundError):
        files.rename(directory / CHUNK, removed_chunk := _spare(store))
        with suppress(PermissionError):
            removed_chunk.unlink()
    files.rename(directory, removed_directory := _spare(store))
    shutil.rmtree(removed_directory, ignore_errors=True)


def mapped(store: Path, part: str, shape: tuple[int, int, int]) -> np.ndarray:
    """The part as a read-only array. Arrow's maps, unlike Python's, hold no file open, so there may be thousands."""
    import pyarrow

    path = store / GROUP / part / CHUNK
    try:
        with pyarrow.memory_map(str(path)) as file:
            return np.frombuffer(file.read_buffer(), DTYPE).reshape(shape)
    except (FileNotFoundError, ValueError) as error:
        raise UavbenchError(f"{path} is missing or cut short. Run `uavbench prepare` again to mend it.") from error
