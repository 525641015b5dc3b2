"""`audit`: every check of a protocol on a store."""

from dataclasses import dataclass

from uavbench.evaluation.audit import Finding, leaks, shortcuts
from uavbench.evaluation.splits import applied_protocol
from uavbench.files import PathLike
from uavbench.recipes import Changes
from uavbench.store.reader import Store


@dataclass(frozen=True)
class Audit:
    title: str
    findings: list[Finding]

    @property
    def failed(self) -> bool:
        return any(each.status == "FAILED" for each in self.findings)

    def __str__(self) -> str:
        lines = (f"{each.status:11}  {each.check}. {each.detail}" for each in self.findings)
        limit = "No audit can tell whether different sessions came from one flight, place or unit."
        return "\n".join([self.title, *lines, limit])


def audit(protocol: PathLike, store: PathLike | Store | None = None, *, set: Changes = None) -> Audit:
    """A leak is "FAILED", and a shortcut a "warning". What could not be checked never counts as passed."""
    applied = applied_protocol(protocol, store, set)
    title = f"Audit of {applied.protocol.title} on {applied.store.name}{' (simulated data)' * applied.store.simulated}"
    return Audit(title, [*leaks.findings(applied), *shortcuts.findings(applied)])
