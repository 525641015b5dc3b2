"""Figures as papers print them. They cannot be recomputed, so they stand in tables of their own, without ranks."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import Field

from uavbench import recipes
from uavbench.reports.tables import Cell, Figure, Table
from uavbench.schema import Schema

FILE = "reported.toml"
NUMBER = r"[-+]?\d+(?:\.\d+)?"
PRINTED = re.compile(rf"({NUMBER})(?:\s*(?:±|\+-)\s*({NUMBER}))?")


class Entry(Schema):
    model: str
    value: Annotated[str, Field(pattern=f"^{PRINTED.pattern}$")]  # per cent, such as "90.30 ± 1.46"
    source: str


class Reported(Schema):
    name: str
    title: str
    metric: str
    notes: list[str] = []  # noqa: RUF012
    entries: list[Entry]


def printed_value(text: str) -> tuple[float, float | None]:
    match = PRINTED.fullmatch(text)
    assert match
    return float(match[1]), float(match[2]) if match[2] else None


def table(path: Path) -> Table:
    found = Reported.parse(recipes.load("papers", path), str(path))
    rows: list[list[Cell]] = []
    for entry in sorted(found.entries, key=lambda each: -printed_value(each.value)[0]):
        mean, std = printed_value(entry.value)
        rows.append(
            [entry.model, Figure(round(mean / 100, 12), std and round(std / 100, 12)), "reported", entry.source]
        )
    notes = ["Per cent. Origin 'reported': as a paper prints it, neither run nor checked by uavbench.", *found.notes]
    return Table(f"{found.title}, as reported", ["Model", found.metric, "Origin", "Source"], rows, notes)
