"""Time two ways of doing one job side by side."""

import compileall
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import uavbench


@dataclass
class Comparison:
    work: str
    baseline: str
    baseline_s: float
    ours_s: float
    target: float | None


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def best(*functions, rounds=3, before=lambda: None):
    """Each function's shortest time, taking turns so that a slow spell of the machine hits them alike."""
    times = []
    for _ in range(rounds):
        times.append([])
        for function in functions:
            before()
            times[-1].append(seconds(function))
    return [min(column) for column in zip(*times)]


def python(*words):
    """Run a new interpreter and return what it prints."""
    return subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, text=True).stdout


def isolated(module, *calls, rounds=1):
    """The shortest time that each call returns, each in a process of its own.

    uavbench tunes the allocator of the process that it trains in, which a plain script does not.
    """
    times = [[float(python("-c", f"from {module} import *; print({call})")) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times)]


def compile_package():
    """As an installation does. A checkout under PYTHONDONTWRITEBYTECODE would be compiled at every start."""
    compileall.compile_dir(Path(uavbench.__file__).parent, quiet=1)
