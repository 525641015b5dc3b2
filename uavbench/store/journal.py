"""The recordings that an unfinished `prepare` has made whole, so that it need not unpack them again."""

import shutil
from contextlib import suppress
from pathlib import Path

from uavbench import files, recipes
from uavbench.schema import Schema
from uavbench.store.manifest import Entry

FOLDER = ".journal"
STAGING = f"{FOLDER}/staging"  # laid out as a store. New parts of stored recordings wait here until they are accepted


class _Note(Schema):
    name: str
    entry: Entry


def write(store: Path, name: str, entry: Entry) -> None:
    files.write_text(store / FOLDER / f"{recipes.digest(name)}.json", _Note(name=name, entry=entry).model_dump_json())


def read(store: Path) -> dict[str, Entry]:
    found = {}
    for path in (store / FOLDER).glob("[!.]*.json"):
        with suppress(ValueError):  # the recording is then made again
            note = _Note.model_validate_json(path.read_bytes())
            found[note.name] = note.entry
    return found


def clear(store: Path) -> None:
    shutil.rmtree(store / FOLDER, ignore_errors=True)
