"""DroneRF (Al-Sa'd et al., 2019): real samples as text. The two halves of the band become two receivers."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pydantic import PositiveFloat, PositiveInt

from uavbench.datasets.base import Labels, Recording, Skipped, each_file
from uavbench.errors import DamagedError
from uavbench.formats.csv_rows import CsvRows
from uavbench.schema import Schema
from uavbench.sources import members
from uavbench.sources.tree import Tree

NAME = re.compile(r"([01]{5})([LH])_([0-9]+)")


class Options(Schema):
    VERSION_1_FIELDS = "sample_rate_hz length classes"

    sample_rate_hz: PositiveFloat
    length: PositiveInt
    classes: dict[str, str]  # by the first three digits of the BUI


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    by_size = sorted(tree.files.items(), key=lambda each: members.size(each[1]))
    halves = {PurePosixPath(path).name.upper(): content for path, content in by_size}

    def describe(path: str, stem: str) -> Recording | None:
        match = NAME.fullmatch(stem.upper())
        if not match or match[1][:3] not in options.classes:
            raise DamagedError(
                f"its name is not <BUI><L|H>_<n>.csv, with a BUI that starts {', '.join(options.classes)}"
            )
        bui, half, number = match.groups()
        pair = [f"{bui}{each}_{number}.CSV" for each in "LH"]
        if missing := [name for name in pair if name not in halves]:
            raise DamagedError(f"the other half of its band, {missing[0][:-4]}.csv, is missing")
        # The files of one BUI are probably one recording.
        labels = Labels(label=options.classes[bui[:3]], session=bui)
        files = CsvRows(tuple(halves[name] for name in pair), options.sample_rate_hz, options.length)
        return Recording(f"{bui}_{number}", labels, files) if half == "L" else None

    return each_file(tree, ".csv", describe)
