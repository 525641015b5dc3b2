"""DroneDetect V2 (Swinney and Woods): seven drones in three flight modes under four kinds of interference."""

import re
from collections.abc import Iterator

from pydantic import PositiveFloat

from uavbench.datasets.base import Labels, Recording, Skipped, each_file
from uavbench.errors import DamagedError
from uavbench.formats.raw import RawFile
from uavbench.schema import Schema
from uavbench.sources.tree import Tree

NAME = re.compile(r"([A-Z0-9]{3})_([01]{2}(?:00|01|10))_[0-9]+")
FOLDER = re.compile(r"([A-Z0-9]{3})_(?:ON|HO|FY)")


class Options(Schema):
    VERSION_1_FIELDS = "sample_rate_hz drones prefixes"

    sample_rate_hz: PositiveFloat
    drones: dict[str, str]  # by the code of their folders
    prefixes: dict[str, str]  # where a file's name starts with another code than its folder's


def parse_name(stem: str, folder: str, options: Options) -> Labels:
    """The files of one drone, interference and mode may be consecutive, so they are one session."""
    match = NAME.fullmatch(stem.upper())
    if not match or (code := options.prefixes.get(match[1], match[1])) not in options.drones:
        raise DamagedError(f"its name is not <drone>_<ii><mm>_<nn>.dat, for a drone among {', '.join(options.drones)}")
    if (beside := FOLDER.fullmatch(folder.upper())) and beside[1] != code:
        raise DamagedError(f"its name says {code}, but its folder {beside[1]}")
    return Labels(label=options.drones[code], session=f"{code}_{match[2]}")


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    def describe(path: str, stem: str) -> Recording:
        file = RawFile(tree.files[path], "cf32", options.sample_rate_hz)
        return Recording(f"{stem.upper()}.dat", parse_name(stem, tree.folders(path)[0], options), file)

    return each_file(tree, ".dat", describe)
