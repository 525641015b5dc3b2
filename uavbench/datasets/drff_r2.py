"""DRFF-R2: 26 units of eight models, over several days and receivers. A file's name gives its labels."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveFloat

from uavbench.datasets.base import Labels, Recording, Skipped, each_file
from uavbench.errors import DamagedError
from uavbench.formats.hdf5 import Hdf5File
from uavbench.schema import BACKGROUND, Schema
from uavbench.sources.tree import Tree

NAME = re.compile(r"([a-z0-9]+)_([0-9]+)((?:_[^_]+)*?)(?:_u[0-9]+)?(?:_d([0-9]{1,4}))?", re.IGNORECASE)
SUBSET = re.compile(r"dataset[1-7](?=-|$)", re.IGNORECASE)
MIXED = "dataset2"


class Options(Schema):
    VERSION_1_FIELDS = "sample_rate_hz label_by models"

    sample_rate_hz: PositiveFloat
    label_by: Literal["model", "unit"]
    models: list[str]


def parse_name(stem: str, subset: str, options: Options) -> tuple[Labels, dict[str, str]]:
    """Its labels, and what its fields must say. One background file has a drone's fields, so those are not checked."""
    if re.fullmatch(r"(in|out)door_environment", stem, re.IGNORECASE):
        return Labels(label=BACKGROUND, session=stem.lower()), {}
    match, models = NAME.fullmatch(stem), {name.lower(): name for name in options.models}
    if not match or match[1].lower() not in models:
        raise DamagedError(
            f"its name does not start with <model>_<unit>, for a model among {', '.join(options.models)}"
        )
    model, day = models[match[1].lower()], int(match[4]) if match[4] else None
    unit = f"{model}_{match[2]}"
    # Receivers may have recorded one flight together, so they share its session.
    session = "/".join(filter(None, [subset, unit + match[3] + f"_d{day}" * bool(match[4])]))
    return Labels(label=unit if options.label_by == "unit" else model, session=session, day=day), {"TD": unit}


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    def describe(path: str, stem: str) -> Recording | Skipped:
        subset = next((match[0].lower() for each in tree.folders(path) if (match := SUBSET.match(each))), "")
        if subset == MIXED:
            return Skipped(path, "it has several drones at once, and so no single label", damaged=False)
        labels, texts = parse_name(stem, subset, options)
        name = f"{stem}.mat" if labels.label == BACKGROUND else f"{subset}/{stem}.mat" if subset else path
        return Recording(
            name, labels, Hdf5File(tree.files[path], ("RF0_I", "RF0_Q"), options.sample_rate_hz, texts=texts)
        )

    return each_file(tree, ".mat", describe)
