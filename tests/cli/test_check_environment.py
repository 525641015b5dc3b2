import numpy as np
import pytest
import torch

import uavbench
from uavbench import recipes
from uavbench.environment import report
from uavbench.environment.modes import PeakMemory
from uavbench.environment.steps import build_task
from uavbench.models.kernels import depthwise


def test_it_prints_the_machine_and_each_models_measurements(cli):
    output = cli("check-environment", "--device", "cpu", "--model", "ge-osr", "--model", "psd-linear").stdout
    assert f"torch {torch.__version__.partition('+')[0]}" in output
    assert f"numpy {np.__version__}" in output
    assert "Archives   zip: Python's standard library; tar: " in output
    row = next(line for line in output.splitlines() if line.startswith("ge-osr")).split()
    assert (row[2], row[4], row[6]) == ("float32", "ms", "MB")
    assert 0 < float(row[7]) < 1e-3
    assert output.endswith("2 of 2 models passed.\n")


def test_a_wrong_kernel_is_named_and_the_other_models_still_run(cli, monkeypatch):
    correlate = depthwise._correlate
    monkeypatch.setattr(depthwise, "_correlate", lambda padded, weight: correlate(padded, weight.flip(1)))
    outcome = cli("check-environment", "--device", "cpu", "--model", "ge-osr", "--model", "burstnet", code=1)
    assert "FAILED: the difference of its" in outcome.stdout
    assert "1 of 2 models passed" in outcome.stdout
    assert "These failed: ge-osr." in outcome.stderr


def test_a_users_error_is_reported_without_their_directories(tmp_path):
    (tmp_path / "mine.py").write_text("import torch\nclass Mine(torch.nn.Module):\n    def forward(self, x): 1 / 0\n")
    result = uavbench.check_environment("cpu", f"{tmp_path}/mine.py:Mine")
    assert list(result.failures.values()) == ["ZeroDivisionError: division by zero (mine.py, line 3)"]
    assert str(tmp_path) not in str(result)


def test_a_missing_device_fails_after_the_machine_is_described(cli):
    outcome = cli("check-environment", "--device", "cuda:99", code=1)
    assert "Libraries" in outcome.stdout
    assert "These failed: cuda:99." in outcome.stderr


def test_an_unknown_model_is_a_usage_error(cli):
    assert "Did you mean 'ge-osr'" in cli("check-environment", "--model", "ge-osrr", code=2).stderr


def test_the_default_models_cover_every_network():
    def list_implementations(names):
        return {build_task(name, "cpu").recipe.implementation for name in names}

    unchecked = list_implementations(recipes.names("models")) - list_implementations(
        report.DEFAULT_MODELS + report.VISION_MODELS
    )
    assert unchecked == {"chance:Chance", "burstnet.network:AugmentedGeOsr"}  # the latter joins two checked ones


def test_peak_memory_counts_live_storages():
    with PeakMemory() as memory:
        x = torch.ones(1000)
        for _ in range(5):
            x = (x + 1).view(-1)
    assert memory.peak_bytes == pytest.approx(2 * 4000)
