"""RFUAV: the folder gives the class, since the XML's `Drone` is sometimes wrong, and a pack is a session."""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import PurePosixPath
from xml.etree import ElementTree

from pydantic import PositiveFloat

from uavbench.datasets.base import Labels, Recording, Skipped, each_file
from uavbench.errors import DamagedError
from uavbench.formats.raw import RawFile
from uavbench.schema import Schema
from uavbench.sources import members
from uavbench.sources.tree import Tree
from uavbench.spreadsheets import clean_name

NAME = re.compile(r"(pack[0-9]+)_[0-9.]+-[0-9.]+s", re.IGNORECASE)


class Options(Schema):
    VERSION_1_FIELDS = "sample_rate_hz"

    sample_rate_hz: PositiveFloat  # for a pack without XML


def parse_xml(xml: str) -> tuple[float, float | None]:
    """Return a pack's sample rate and, if `xml` states it, its center frequency, both in Hz."""
    try:
        fields = {each.tag: (each.text or "").strip() for each in ElementTree.fromstring(xml).iter()}
        rate = float(fields["SampleRate"])
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"it has no readable SampleRate ({error})") from error
    if not 0 < rate < math.inf or "float" not in fields.get("DataType", "float").lower():
        raise ValueError(f"it states {rate:g} samples a second of {fields.get('DataType')!r}, and not float I/Q")
    try:
        frequency_hz = float(fields.get("CenterFrequency", ""))
    except ValueError:
        return rate, None
    return rate, frequency_hz if 0 < frequency_hz < math.inf else None


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    described = [PurePosixPath(path) for path in tree.files if path.lower().endswith(".xml")]

    @cache
    def read_settings(folder: PurePosixPath, pack: str) -> tuple[float, float | None]:
        """One folder has another pack's XML."""
        for path in sorted((each for each in described if each.parent == folder), key=lambda p: p.stem.lower() != pack):
            try:
                return parse_xml(members.read_text(tree.files[path.as_posix()], 1))
            except ValueError as error:
                raise DamagedError(f"{path.name} is not usable: {error}") from error
        return options.sample_rate_hz, None

    def describe(path: str, stem: str) -> Recording:
        folders = tree.folders(path)
        bandwidth = [each for each in folders[:1] if each.upper().startswith("VTSBW")]
        if not (match := NAME.fullmatch(stem)) or len(folders) == len(bandwidth):
            raise DamagedError("its path is not <class>/[VTSBW=<n>/]pack<k>_<a>-<b>s.iq")
        label, pack = folders[len(bandwidth)], match[1].lower()
        place = "/".join([label, *bandwidth])
        rate_hz, frequency_hz = read_settings(PurePosixPath(path).parent, pack)
        labels = Labels(label=clean_name(label), session=f"{place}/{pack}", center_frequency_hz=frequency_hz)
        return Recording(f"{place}/{stem}.iq", labels, RawFile(tree.files[path], "cf32", rate_hz))

    return each_file(tree, ".iq", describe, {path.as_posix() for path in described})
