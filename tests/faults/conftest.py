import time
from dataclasses import dataclass

import pytest

import uavbench
from tests import replicas
from tests.commands import Command, contents

NETWORK = """
from torch import nn

class Small(nn.Sequential):
    def __init__(self, channels, classes):
        super().__init__(nn.Conv1d(channels, 8, 16, 4), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1))
        self.extend([nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, classes)])
"""


@dataclass
class Case:
    """A command, and what it makes when nothing goes wrong."""

    words: list
    output: str
    seconds: float = 0
    expected: dict | None = None

    def start(self, folder, **options):
        return Command(folder, *self.words, **options)

    def assert_finishes(self, folder):
        self.start(folder).succeed()
        assert contents(folder / self.output) == self.expected


def _prepare(folder, tones):
    source = replicas.tones(folder / "source", classes=4, files=4, samples=200_000)
    words = ["captures", "--source", source, "--format=cf32", "--sample-rate=409600", "--snr=5", "--workers=2"]
    return Case(["prepare", *words, "--out=store"], "store")


def _evaluate(folder, tones):
    (folder / "small.py").write_text(NETWORK)
    words = ["--protocol=openset-4k2u", "--store", tones.path, "--model", f"{folder}/small.py:Small", "--model=chance"]
    short = ["--budget=cpu", "--set=steps=40", "--set=rounds=4", "--set=max_runs=2"]
    return Case(["evaluate", *words, *short, "--out=results"], "results")


def _publish(folder, tones):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAVBENCH_HOME", str(folder))
        for protocol in ("openset-4k2u", "closed-622"):
            uavbench.evaluate(protocol, tones, ["chance", "chance+energy"])
    return Case(["publish", folder / "results", "--to=boards"], "boards")


@pytest.fixture(scope="session", params=[_prepare, _evaluate, _publish], ids=["prepare", "evaluate", "publish"])
def case(request, tmp_path_factory, tones):
    folder = tmp_path_factory.mktemp("case")
    case = request.param(folder, tones)
    case.start(folder / "first").succeed()
    command, began = case.start(folder / "timed"), time.monotonic()
    command.succeed()
    case.seconds, case.expected = time.monotonic() - began, contents(folder / "first" / case.output)
    return case
