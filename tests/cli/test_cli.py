import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests import replicas

ROOT = Path(__file__).parents[2]


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "uavbench", *map(str, words)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.split("|")[-1].strip() for line in log.splitlines()}


@pytest.mark.parametrize("word", ["--help", "list"])
def test_help_and_list_import_nothing_heavy(word):
    assert imported_by(word) & {"click", "numpy", "pydantic", "rich"} == {"click"}


def test_prepare_imports_neither_torch_nor_pandas(tmp_path):
    replicas.dronerfa(tmp_path / "raw" / "T0001_D00_S0000.mat")
    modules = imported_by("prepare", "dronerfa", "--source", tmp_path / "raw")
    assert modules & {"h5py", "torch", "pandas"} == {"h5py"}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("prepare dronerfaa", 2, "Did you mean 'dronerfa'"),
        ("prepare simulated --view block", 2, "Did you mean 'blocks'"),
        ("prepare simulated --set sessions=2", 2, "Did you mean"),
        ("prepare simulated --set session_s=-1", 2, "session_s"),
        ("prepare simulated --snr nan", 2, "snr_db"),
        ("prepare captures --format wav", 2, "sample format"),
        ("prepare missing.toml", 2, "missing.toml"),
        ("evaluate --protocol openset-4k6u --model geosr", 2, "Did you mean 'ge-osr'"),
        ("evaluate --protocol openset-4k6u --store nowhere", 1, "not a store"),
        ("inspect nowhere", 1, "not a store"),
    ],
)
def test_errors_name_the_cause_on_standard_error(cli, words, code, message):
    outcome = cli(*words.split(), code=code)
    assert message in outcome.stderr
    assert not outcome.stdout


def test_inspect_prints_and_plots(cli, tones, tmp_path):
    text = cli("inspect", tones.path, "--plot", tmp_path / "plot.png").stdout
    assert "class5" in text
    assert "409600 Hz" in text
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path, home):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    # -S keeps the editable install out of the way.
    paths = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    command = [sys.executable, "-S", "-m", "uavbench", "demo"]
    table = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, encoding="utf-8")
    assert all(word in table for word in ("simulated data", "ge-osr", "psd-linear", "chance"))
    assert [path.name for path in home.iterdir()] == ["demo"]
