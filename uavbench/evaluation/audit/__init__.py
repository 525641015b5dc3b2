"""Whether a protocol's figures on a store mean anything: leaks between roles, and shortcuts to the class."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["passed", "warning", "FAILED", "not checked"]
    detail: str
    value: float | None = None  # a count, or a balanced accuracy or its gain as a fraction
