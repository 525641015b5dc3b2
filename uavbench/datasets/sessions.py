"""The schedule that the simulated drone datasets share: several sessions of each class at each distance."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from uavbench.datasets.base import Labels
from uavbench.datasets.radio import Dice, Link, Scene
from uavbench.formats.base import Signal, Source
from uavbench.schema import Schema


class Simulation(Schema):
    VERSION_1_FIELDS = "version seed sample_rate_hz"

    version: Literal[1]  # raised whenever the same recipe would give other samples
    seed: int
    sample_rate_hz: float = Field(ge=10e6)

    def dice(self, *name: str | int) -> Dice:
        return Dice("simulator", self.version, self.seed, *name)


class Schedule(Simulation):
    VERSION_1_FIELDS = (
        "version seed sample_rate_hz sessions_per_distance session_s distances_m level_at_30_m_db shadowing_db"
    )

    sessions_per_distance: PositiveInt
    session_s: PositiveFloat
    distances_m: dict[str, PositiveFloat]
    level_at_30_m_db: float
    shadowing_db: float

    def sessions(self, label: str) -> Iterator[tuple[int, Labels]]:
        for distance, distance_m in self.distances_m.items():
            for number in range(self.sessions_per_distance):
                name = f"{label}_{distance}_S{number:02d}"
                yield number, Labels(label=label, session=name, distance=distance, distance_m=distance_m)

    def level_db(self, dice: Dice, distance_m: float) -> float:
        """Free-space loss, and shadowing that lasts for the session."""
        return (
            self.level_at_30_m_db - 20 * math.log10(distance_m / 30) + dice.between("shadow", -1, 1) * self.shadowing_db
        )

    def scene(self, dice: Dice, links: list[list[Link]]) -> Scene:
        return Scene(dice, self.sample_rate_hz, np.array([[0, round(self.session_s * self.sample_rate_hz)]]), links)


@dataclass(frozen=True)
class Simulated(Source):
    """A source that is built when opened."""

    build: Callable[[], Scene]

    def stamp(self) -> Any:
        return None

    def open(self) -> AbstractContextManager[Signal]:
        return nullcontext(self.build())
