import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import uavbench
from tests.commands import until
from uavbench.jobs import gpus


@pytest.fixture
def two_gpus(monkeypatch):
    """Stand-ins."""
    monkeypatch.setattr(gpus, "list_visible", lambda: {name: {gpus.CUDA_VARIABLE: name} for name in "25"})


def test_every_gpu_is_used_by_default(tones, spy, two_gpus):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(uavbench.evaluate, "closed-622", tones, spy.model)
        try:
            assert {gpu for _, _, gpu in until(lambda: len(spy.fits()) == 2 and spy.fits())} == {"2", "5"}
        finally:
            spy.go()
    assert len(running.result().runs) == 5
    assert len({(pid, gpu) for _, pid, gpu in spy.fits()}) == 2


def test_models_are_checked_in_a_process_that_exits_before_the_workers_start(tones, tmp_path, two_gpus):
    (tmp_path / "recording.py").write_text(RECORDING_MODEL)
    uavbench.evaluate("closed-622", tones, f"{tmp_path}/recording.py:Recording", set={"max_runs": 2})
    first_pid, *worker_pids = map(int, (tmp_path / "pids").read_text().split())
    assert len(worker_pids) == 2
    assert os.getpid() not in [first_pid, *worker_pids]


RECORDING_MODEL = """
import os, psutil
from pathlib import Path
import numpy as np

class Recording:
    def __init__(self, device):
        self.log = Path(__file__).with_name("pids")
        with self.log.open("a") as file:
            print(os.getpid(), file=file)

    def fit(self, train, val):
        assert not psutil.pid_exists(int(self.log.read_text().split()[0]))

    def predict(self, data):
        return np.random.rand(len(data), 6)
"""

SCRIPT = """
import sys, numpy as np, uavbench

class Mine:
    def fit(self, train, val):
        if FAIL:
            raise KeyError("my own bug")

    def predict(self, data):
        return np.random.rand(len(data), 6)

FAIL = sys.argv[2] == "fail"
print(len(uavbench.evaluate("closed-622", sys.argv[1], Mine, workers=2).runs))
"""


def test_a_script_needs_no_guard_and_sees_its_own_errors(tones, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    failed, passed = (
        subprocess.run([sys.executable, tmp_path / "script.py", tones.path, word], capture_output=True, text=True)
        for word in ("fail", "pass")
    )
    assert "KeyError: 'my own bug'" in failed.stderr
    assert "in fit" in failed.stderr
    assert passed.stdout == "5\n"
