import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from distributed import Client

from tests.commands import until

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Dask:
    """`dask scheduler` and two `dask worker`s, whose current folder is not the tests'."""

    def __init__(self, folder):
        self.folder, self.file, self.processes = folder, folder / "scheduler.json", []
        self.start("scheduler", "--port=0")
        until(self.file.exists)
        self.client = Client(scheduler_file=self.file, set_as_default=False)
        self.address = self.client.scheduler.address

    def start(self, *words):
        command = [sys.executable, "-m", "dask", *words, *LOOPBACK, "--scheduler-file", self.file]
        with (self.folder / "log").open("a") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, stderr=log, start_new_session=True))

    def two_workers(self):
        for _ in range(2 - len(self.client.nthreads())):
            self.start("worker", "--nthreads=1")
        self.client.wait_for_workers(2, timeout=60)

    def close(self):
        self.client.close()
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture(scope="module")
def _dask(tmp_path_factory):
    found = Dask(tmp_path_factory.mktemp("dask"))
    yield found
    found.close()


@pytest.fixture
def dask(_dask):
    _dask.two_workers()
    return _dask


SPY = """
import os, time
from pathlib import Path
import numpy as np

class Spy:
    '''It notes each fit, and then waits for a file named go.'''

    def __init__(self, seed, classes, device):
        self.seed, self.classes = seed, classes

    def fit(self, train, val):
        here = Path(__file__).parent
        (here / f"fit {self.seed} {os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
        print("a model may print")
        while not (here / "go").exists():
            time.sleep(0.02)

    def predict(self, data):
        return np.random.rand(len(data), self.classes)
"""


@pytest.fixture
def spy(tmp_path):
    class Spy:
        model = f"{tmp_path}/spy.py:Spy"

        def fits(self):
            """The seed, process and visible GPUs of each."""
            return sorted(path.name.split()[1:] for path in tmp_path.glob("fit *"))

        def go(self):
            (tmp_path / "go").touch()

    (tmp_path / "spy.py").write_text(SPY)
    return Spy()
