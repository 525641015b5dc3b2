"""Commands in processes of their own, and what they leave on the disk."""

import gc
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from uavbench.cli import main

# Forked from a process that has done the imports, so that a kill lands in the work and not in Python's start-up.
FORKS = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
_OURS = ["use.training", "evaluation.evaluate", "store.preparation", "datasets.captures", "models.own.module"]
_OURS += ["models.training", "reports.leaderboard", "reports.boards.publishing"]
FORKS.set_forkserver_preload([__name__, "torch._dynamo", "filelock", "pytest", *(f"uavbench.{each}" for each in _OURS)])
MEASURED = {"train_seconds", "inference_ms", "seconds", "checksum"}


def _main(folder, words, before):
    gc.freeze()
    os.setsid()
    os.chdir(folder)
    os.environ["UAVBENCH_HOME"] = "home"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Path(f"{folder}.log").open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    before()
    main(words)


class Command:
    """It runs in `folder`, and writes its messages beside that."""

    def __init__(self, folder, *words, before=int):
        folder.mkdir(exist_ok=True)
        self.folder, self.process = folder, FORKS.Process(target=_main, args=(folder, list(map(str, words)), before))
        self.process.start()

    @property
    def log(self):
        return Path(f"{self.folder}.log").read_text(encoding="utf-8")

    def wait(self, seconds=200):
        """Its exit code, or None if it is still running."""
        self.process.join(seconds)
        return self.process.exitcode

    def succeed(self):
        assert self.wait() == 0, self.log


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def alive(session):
    """The processes of a session, such as a command and all that it has started."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def contents(folder):
    """Every file's bytes, without the times that a result has measured."""
    import safetensors.numpy

    def untimed(pairs):
        return {key: value for key, value in pairs if key not in MEASURED}

    def content(path):
        if path.suffix == ".json":
            return json.loads(path.read_bytes(), object_pairs_hook=untimed)
        if path.suffix == ".safetensors":
            return {name: each.tobytes() for name, each in safetensors.numpy.load_file(path).items()}
        return path.read_bytes()

    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.name != ".lock"}
    assert found
    return {name: path.is_file() and content(path) for name, path in found.items()}
