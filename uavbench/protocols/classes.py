"""Which classes a protocol uses, and which are known in each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import comb

from uavbench.dsp import hashing
from uavbench.errors import UavbenchError, UsageError, some, suggestion
from uavbench.protocols.recipe import Protocol
from uavbench.schema import BACKGROUND

KnownAndUnknown = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Listed:
    """What a dataset fixes for everyone who uses it."""

    paper_classes: Sequence[str] = ()
    draws: Sequence[Mapping[str, Sequence[str]]] = ()
    ungrouped_classes: Sequence[str] = ()


def choose(protocol: Protocol, present: Sequence[str], listed: Listed) -> list[KnownAndUnknown]:
    """The known and the unknown classes of each run."""
    for name in set(protocol.exclude) - set(present):
        raise UsageError(f"There is no class {name!r} to exclude. {suggestion(name, present)}")
    usual = listed.paper_classes or [name for name in present if name not in listed.ungrouped_classes]
    wanted = {"all": present, "paper": usual}.get(str(protocol.classes), protocol.classes)
    classes = sorted(set(wanted) - set(protocol.exclude))
    if missing := sorted(set(classes) - set(present)):
        raise UavbenchError(
            f"{protocol.name} uses {len(classes)} classes, and the store lacks {len(missing)}: {some(missing)}. "
            "Add their files, or use the classes that it has with --set classes=all."
        )
    if not protocol.known:
        if len(classes) < 2:
            raise UavbenchError(f"{protocol.name} needs at least 2 classes, and has {len(classes)}: {some(classes)}.")
        return [(classes, [])] * protocol.runs
    emitters = [name for name in classes if name != BACKGROUND]
    if protocol.draws == "listed" and listed.draws:
        return _listed_draws(protocol, emitters, listed)
    if len(emitters) < protocol.known + protocol.unknown:
        raise UavbenchError(
            f"{protocol.name} needs {protocol.known + protocol.unknown} classes besides background ({protocol.known} "
            f"known, {protocol.unknown} unknown), and the store has {len(emitters)}: {some(emitters)}. "
            "Add classes, or choose a protocol with fewer unknowns."
        )
    return _hashed_draws(protocol, emitters)


def _hashed_draws(protocol: Protocol, emitters: list[str]) -> list[KnownAndUnknown]:
    """Known sets do not repeat until all have been used, and do not depend on the number of unknowns."""
    draws: list[KnownAndUnknown] = []
    possible = comb(len(emitters), protocol.known)
    for attempt in count():
        order = sorted(emitters, key=lambda name: hashing.key("draw", protocol.seed, attempt, name))
        known = sorted(order[: protocol.known])
        if all(known != other for other, _ in draws[len(draws) // possible * possible :]):
            draws.append((known, order[protocol.known :][: protocol.unknown]))
        if len(draws) == protocol.runs:
            break
    return draws


def _listed_draws(protocol: Protocol, emitters: list[str], listed: Listed) -> list[KnownAndUnknown]:
    draws = [(sorted(draw["known"]), list(draw["unknown"][: protocol.unknown])) for draw in listed.draws]
    draws = draws[: protocol.runs]
    remedy = "draw from the classes that the store has with --set draws=hashed (such a result is not ranked)."
    sizes = [(len(set(known)), len(set(unknown) - set(known))) for known, unknown in draws]
    if sizes != [(protocol.known, protocol.unknown)] * protocol.runs:
        raise UavbenchError(
            f"The dataset does not list {protocol.runs} draws of {protocol.known} known and {protocol.unknown} "
            f"unknown classes; {remedy}"
        )
    if missing := sorted({name for known, unknown in draws for name in known + unknown} - set(emitters)):
        raise UavbenchError(
            f"The dataset's fixed draws for {protocol.name} need {len(missing)} classes that the store lacks: "
            f"{some(missing, 30)}. Add their files, or {remedy}"
        )
    return draws
