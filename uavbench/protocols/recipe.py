"""What a protocol fixes."""

import os
import re
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from uavbench import recipes
from uavbench.files import PathLike
from uavbench.schema import Recipe, SnrDb


class Protocol(Recipe):
    VERSION_1_FIELDS = (
        "scheme group_by runs seed classes exclude known unknown draws near_distances receiver active_only "
        "max_per_class snr_db noise_seed"
    )
    DESCRIPTIVE: ClassVar[set[str]] = Recipe.DESCRIPTIVE | {"reference_model"}

    reference_model: str
    scheme: Literal[
        "holdout", "folds", "distance", "day"
    ]  # 6:2:2; each segment tested once; near or first against the rest
    group_by: Literal["session", "segment"] = "session"
    runs: int = Field(5, ge=1, le=1000)
    seed: NonNegativeInt = 0
    classes: Literal["all", "paper"] | list[str] = "all"  # "paper": those that the dataset lists, if it lists any
    exclude: list[str] = []  # noqa: RUF012
    known: NonNegativeInt = 0  # 0 makes it closed-set
    unknown: NonNegativeInt = 0
    draws: Literal["listed", "hashed"] = "listed"  # "listed": the dataset's own, if it has any
    near_distances: PositiveInt = 1  # how many of the nearest distances, or of the first days, train
    receiver: Literal["signal", "all"] = "all"
    active_only: bool = False
    max_per_class: int | None = Field(None, ge=5)
    snr_db: SnrDb | None = None
    noise_seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.known or self.unknown) and not (self.known >= 2 and self.unknown >= 1):
            raise ValueError("an open-set protocol needs at least 2 known classes and 1 unknown")
        if self.scheme == "folds" and (self.runs < 2 or self.max_per_class):
            raise ValueError("folds test every segment once, so they need at least 2 runs and no max_per_class")
        return self

    @property
    def leaky(self) -> bool:
        return self.group_by == "segment"

    @property
    def title(self) -> str:
        return f"{self.name} (leaky: split by segment)" if self.leaky else self.name


def load_protocol(name: PathLike) -> Protocol:
    """A protocol by name or file. A suffix such as `@-10dB` picks another SNR."""
    name = os.fspath(name)
    suffix = re.fullmatch(r"(.*)@([-+]?\d+(?:\.\d+)?)\s*(?:dB)?", name, re.IGNORECASE)
    table = recipes.load("protocols", suffix[1] if suffix else name)
    if suffix and (snr_db := float(suffix[2]) + 0.0) != table.get("snr_db"):
        table |= {"name": f"{table['name']}@{snr_db:g}dB", "snr_db": snr_db}
    return Protocol.parse(table, f"The protocol {name}")
