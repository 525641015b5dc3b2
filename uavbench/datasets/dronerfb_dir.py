"""DroneRFb-DIR: three units of each of six models. Test files are numbered, and a list gives their original names."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveFloat

from uavbench.datasets.base import Labels, Recording, Skipped, each_file
from uavbench.errors import DamagedError
from uavbench.formats.hdf5 import Hdf5File
from uavbench.schema import BACKGROUND, Schema
from uavbench.sources import members
from uavbench.sources.tree import Tree
from uavbench.spreadsheets import blaming

NAME = re.compile(r"(background|B|([A-Z])([1-3]))((?:_IN|_OUT)?(?:_S[0-9])?)_slice_[0-9]+", re.IGNORECASE)
LIST = "test_labels.txt"


class Options(Schema):
    VERSION_1_FIELDS = "sample_rate_hz label_by models"

    sample_rate_hz: PositiveFloat
    label_by: Literal["model", "unit"]
    models: dict[str, str]


def parse_name(stem: str, options: Options) -> Labels:
    """The slices of one capture are a session, whichever of the dataset's two folders they are in."""
    match = NAME.fullmatch(stem)
    if not match or (match[2] and match[2].upper() not in options.models):
        raise DamagedError(
            f"{stem} is not a name like A1_IN_S0_slice_1, with a model among {', '.join(options.models)}"
        )
    if not match[2]:
        return Labels(label=BACKGROUND, session=BACKGROUND + match[4].upper())
    model, unit = options.models[match[2].upper()], match[1].upper()
    return Labels(label=f"{model} ({unit})" if options.label_by == "unit" else model, session=unit + match[4].upper())


def original_names(text: str) -> dict[str, str]:
    """By file number. The number on a line is not a class."""
    found: dict[str, str] = {}
    for count, line in enumerate(text.splitlines(), start=1):
        match = re.fullmatch(r"\s*(\S+)\.mat[\s,]+([0-9]+)\s*", line)
        if line.strip() and (not match or found.setdefault(match[2], match[1]) != match[1]):
            raise ValueError(f"line {count} is not an original name followed by a file number of its own.")
    return found


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    originals = {}
    lists = {path: content for path, content in tree.files.items() if path.rpartition("/")[2] == LIST}
    for content in lists.values():
        with blaming(content):
            originals = original_names(members.read_text(content, 16))

    def describe(path: str, stem: str) -> Recording:
        if stem.isdecimal() and stem not in originals:
            raise DamagedError(f"{LIST} does not name it; give as the source the folder that holds that list")
        file = Hdf5File(tree.files[path], ("I", "Q"), options.sample_rate_hz)
        name = f"{'test' if stem.isdecimal() else 'train'}/{stem}.mat"
        return Recording(name, parse_name(originals.get(stem, stem), options), file)

    return each_file(tree, ".mat", describe, lists)
