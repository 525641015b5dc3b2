"""DroneRFa (Yu et al., 2024): class, distance, session and signal receiver all come from a file's name."""

import re
from collections.abc import Iterator

from pydantic import PositiveFloat, PositiveInt

from uavbench.datasets.base import Labels, Recording, Skipped, each_file
from uavbench.errors import DamagedError
from uavbench.formats.hdf5 import Hdf5File
from uavbench.schema import BACKGROUND, Schema
from uavbench.sources.tree import Tree

VARIABLES = ("RF0_I", "RF0_Q", "RF1_I", "RF1_Q")
NAME = re.compile(r"(T\d+)(?:_(D\d+))?_S([01]{4,5})")
INDOOR, INDOOR_M = "indoor", 2.0


class Model(Schema):
    VERSION_1_FIELDS = "label indoor receiver switch_at"

    label: str
    indoor: bool = False
    receiver: int = 0
    switch_at: int | None = None  # from this recording number on, the signal is on the other receiver


class Options(Schema):
    VERSION_1_FIELDS = "sample_rate_hz run_length distances_m classes"

    sample_rate_hz: PositiveFloat
    run_length: PositiveInt
    distances_m: dict[str, float]
    classes: dict[str, Model]


def parse_name(stem: str, options: Options) -> Labels:
    match = NAME.fullmatch(stem)
    if not match:
        raise DamagedError("its name is not T<class>[_D<distance>]_S<number>.mat; give it back its original name")
    code, distance, serial = match.groups()
    if code not in options.classes:
        raise DamagedError(f"unknown class code {code}; DroneRFa has T0000 to T1111 and T10000 to T11000")
    model = options.classes[code]
    if distance and distance not in options.distances_m:
        raise DamagedError(f"unknown distance code {distance}; DroneRFa has {', '.join(options.distances_m)}")
    if model.label == BACKGROUND:
        distance = None
    elif not distance and model.indoor:
        distance = INDOOR
    elif not distance:
        raise DamagedError(f"its name has no distance, although {code} was recorded outdoors")
    number = int(serial[0] + serial[-3:], 2)
    switched = model.switch_at is not None and number >= model.switch_at
    return Labels(
        label=model.label,
        session=stem,
        distance=distance,
        distance_m=options.distances_m.get(distance, INDOOR_M) if distance else None,
        receiver=model.receiver ^ switched,
    )


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    def describe(path: str, stem: str) -> Recording:
        file = Hdf5File(tree.files[path], VARIABLES, options.sample_rate_hz, options.run_length)
        return Recording(f"{stem.upper()}.mat", parse_name(stem.upper(), options), file)

    return each_file(tree, ".mat", describe)
