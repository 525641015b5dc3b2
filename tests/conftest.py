import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import uavbench
from tests import replicas
from uavbench.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

os.environ["PYTHONWARNINGS"] = "error"  # for the processes that tests start, as `filterwarnings` is for this one
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # threads that spin would starve the tests that run beside them

# These inject faults with POSIX signals, sessions and resource limits.
collect_ignore = ["faults", "jobs/test_cluster.py"] if sys.platform == "win32" else []

RATE = 409_600  # 10 ms is then exactly 4096 samples


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("UAVBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def captures():
    """Real recordings, whose licences keep them out of the project."""
    folder = Path(os.environ.get("UAVBENCH_CAPTURES", "not set"))
    if not folder.is_dir():
        pytest.skip("UAVBENCH_CAPTURES names no folder of real captures")
    return folder


@pytest.fixture
def cli():
    def run(*words, code=0):
        outcome = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert outcome.exit_code == code, outcome.output
        return outcome

    return run


@pytest.fixture
def prepare(tmp_path):
    """Prepare the cf32 files under tmp_path/source into tmp_path/store."""

    def run(**options):
        usual = {"source": tmp_path / "source", "out": tmp_path / "store", "workers": 1}
        return uavbench.prepare("captures", **usual | {"format": "cf32", "sample_rate": RATE} | options)

    return run


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """Six classes of three sessions, ten 256-point segments each."""
    folder = tmp_path_factory.mktemp("tones")
    source = replicas.tones(folder / "source", samples=2560)
    changes = {"points": 256, "duration_s": 256 / RATE}
    return uavbench.prepare(
        "captures", source, folder / "tones", format="cf32", sample_rate=RATE, workers=1, set=changes
    )
