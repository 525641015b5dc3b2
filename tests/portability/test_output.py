"""What commands print when a user runs them, each in a process of its own."""

import os
import subprocess
import sys

import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

from tests import replicas
from uavbench.reports.images import save_figure

LABEL = "大疆 ±"


def run_command(*arguments):
    """Return standard output and error, redirected as on a Western European Windows."""
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONWARNINGS": "default"}
    command = [sys.executable, "-m", "uavbench", *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.decode("utf-8"), process.stderr.decode("utf-8")


def test_redirected_output_is_utf8_and_has_no_warning(tmp_path):
    source, store = replicas.tones(tmp_path / "source", classes=2, files=3), tmp_path / LABEL
    (source / "class0").rename(source / LABEL)
    options = ["--format=cf32", "--sample-rate=409600", "--workers=2"]
    _, stderr = run_command("prepare", "captures", "--source", source, "--out", store, *options)
    heading, sessions, summary = stderr.splitlines()
    assert heading.startswith("Sessions")
    assert sessions.startswith("  6 from 6")
    assert summary.startswith(f"{store}: 6 recordings")
    stdout, stderr = run_command("inspect", store, "--plot", tmp_path / "plot.png")
    assert LABEL in stdout
    assert "\r" not in stdout
    assert stderr in ("", "No installed font has 大, 疆, so the figure shows boxes in their place.\n")


def test_a_worker_may_print_any_character():
    program = f"from uavbench.jobs.local import Local; list(Local(2).run(print, [[{LABEL!a}], ['']]))"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)
    assert LABEL in process.stderr.decode("utf-8")


def test_train_and_export_print_only_their_own_messages(tones, tmp_path):
    model_path = tmp_path / "model.safetensors"
    _, stderr = run_command("train", "--store", tones.path, "--model=ge-osr", "--budget=smoke", "--out", model_path)
    assert stderr.splitlines()[-1].startswith(f"{model_path}: ge-osr for class0")
    assert "Warning" not in stderr
    assert run_command("export", model_path, "--out", tmp_path / "model.onnx") == ("", "")


@pytest.mark.parametrize("suffix", [".png", ".pdf", ".svg"])
def test_figures_use_any_font_that_has_a_character(tmp_path, capsys, suffix):
    character = "⌖"  # in the STIX font that Matplotlib ships, but not in its default font
    assert not font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_char_index(ord(character))
    figure = Figure(layout="constrained")
    figure.add_subplot().set_xticks([0, 1], [character, "\U00013000\U0010fff0"])
    save_figure(figure, tmp_path / f"figure{suffix}", dpi=50)
    stderr = capsys.readouterr().err
    assert character not in stderr
    assert "\U0010fff0, so the figure shows boxes" in stderr
