"""Run the discovery of `captures` without preparing a store."""

from collections import defaultdict

from tests import replicas
from uavbench.datasets import captures
from uavbench.datasets.base import Recording
from uavbench.sources import tree


def write_captures(source, names):
    """Write a different cf32 file of one segment under each of `names`."""
    for seed, name in enumerate(names):
        replicas.raw(source / name, replicas.noise(4096, seed))
    return source


def discover_captures(source, **options):
    """Return the recordings and the reasons for the skipped files, both by name."""
    items = list(captures.discover(tree.survey(source), captures.Options(format="cf32", sample_rate_hz=1e6, **options)))
    recordings = {item.name: item for item in items if isinstance(item, Recording)}
    return recordings, {item.name: item.reason for item in items if not isinstance(item, Recording)}


def get_labels(source, field="label", **options):
    """Return one field of each recording's labels, by name."""
    return {name: getattr(item.labels, field) for name, item in discover_captures(source, **options)[0].items()}


def group_by_session(source, **options):
    """Return the sorted names of the recordings of each session."""
    groups = defaultdict(list)
    for name, session in get_labels(source, "session", **options).items():
        groups[session].append(name)
    return sorted(map(sorted, groups.values()))
